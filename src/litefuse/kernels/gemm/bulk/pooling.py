"""A convolution and the 2×2 max pool of its result. A thread has two rows of a square, and its neighbour the
next column, so the pool needs no memory."""

from collections.abc import Sequence
from dataclasses import replace

from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.window import Window
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import Destination, Epilogue, OutputSlot, operands_of
from litefuse.kernels.gemm.bulk.results import UnitSlot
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

    def slot(
        self, k: Builder, slots: Sequence[OutputSlot], pixel: Sequence[Expr], column: Expr, where: Expr
    ) -> UnitSlot:
        """`slots` are the convolution's, for 8 channels of this pixel and of the one below."""
        (number, y, x), shape = pixel, self._pool.shape
        at, is_odd = (number, y // 2, x // 2), (x % 2).equals(1)
        where &= (number < shape[0]) & (at[1] < shape[1]) & (at[2] < shape[2])
        channels = [column + x % 2 * 4 + i for i in range(4)]
        pooled = [self._pool.outputs[0].slot(k, shape, (*at, c), where & (c < shape[3])) for c in channels]

        def write(sums: Sequence[Expr]) -> None:
            values = self._collector.values = []
            for slot, value in zip(slots, sums, strict=True):
                slot.write(value)
            larger = list(map(k.max, values[:8], values[8:]))
            # Each of two neighbours finishes half of the channels.
            halves = list(zip(larger[:4], larger[4:], strict=True))
            theirs = [k.shuffle(k.select(is_odd, first, second), 4) for first, second in halves]
            for slot, (first, second), other in zip(pooled, halves, theirs, strict=True):
                largest = k.max(k.select(is_odd, second, first), other)
                slot.write(k.max(largest, float("-inf")))  # which a pool of nothing but NaN gives

        return UnitSlot(operands_of([*slots, *pooled]), write)
