"""A convolution and the 2×2 max pool of its result, which a kernel takes from its sums in registers."""

from collections.abc import Sequence
from dataclasses import replace

from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.window import Window
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import Destination, Epilogue, OutputSlot
from litefuse.kernels.views import Index, Memory
from litefuse.lang import Builder, Expr

TWO_BY_TWO = Window((2, 2), (2, 2))


class ConvAndPool(FusionPattern):
    length = 2
    keeps_other_results = True

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        conv, pool = parts
        if not (isinstance(conv.op, Conv) and isinstance(pool.op, MaxPool) and pool.op.window == TWO_BY_TWO):
            return False
        (epilogue,), (image,) = conv.outputs, pool.inputs
        is_whole = any(x.memory is image and x.part is None for x in epilogue.destinations)
        in_place = all(isinstance(each.op, Elementwise) for each in epilogue.ops)
        return is_whole and in_place and image.shape == conv.shape


class _Collector(Memory):
    """It keeps what is written to it."""

    values: list[Expr]

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        self.values.append(value)


class Pooling:
    def __init__(self, conv: Task, pool: Task) -> None:
        (epilogue,), (image,) = conv.outputs, pool.inputs
        assert isinstance(image, Memory)
        self._pool, self._collector = pool, _Collector(image.shape, image.dtype)
        places = [
            Destination(x.result, self._collector) if x.memory is image else x for x in epilogue.destinations
        ]
        self.conv = replace(conv, outputs=[Epilogue(places, epilogue.ops)], notes={})
        """The same convolution, whose result for the pool stays in registers."""

    def pooled_slot(self, k: Builder, at: Sequence[Expr], where: Expr) -> OutputSlot:
        shape = self._pool.shape
        for coordinate, size in zip(at, shape, strict=True):
            where &= coordinate < size
        return self._pool.outputs[0].slot(k, shape, at, where)

    def results(self, slots: Sequence[OutputSlot], sums: Sequence[Expr]) -> list[Expr]:
        """Writes the convolution's slots, and gives what the pool would read there."""
        values = self._collector.values = []
        for slot, value in zip(slots, sums, strict=True):
            slot.write(value)
        return values

    def write(self, k: Builder, slot: OutputSlot, largest: Expr) -> None:
        slot.write(k.max(largest, float("-inf")))  # which a pool of nothing but NaN gives
