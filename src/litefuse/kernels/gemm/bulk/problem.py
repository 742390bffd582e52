"""What the pipeline needs to know of a task: a convolution, perhaps with a max pool or a head after it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litefuse._support.numeric import round_up
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.byte_memory import bytes_under
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.bulk.boxed import SHORTEST_LINE, tensors_to_box
from litefuse.kernels.gemm.bulk.halves import HalvesLayout, column_scales, halved
from litefuse.kernels.gemm.bulk.head import ConvAndHead, Head
from litefuse.kernels.gemm.bulk.inputs import Image, Input, Squares, TapByTap
from litefuse.kernels.gemm.bulk.results import UnitSlot
from litefuse.kernels.gemm.bulk.schedule import Product
from litefuse.kernels.gemm.bulk.weights import SwizzledLayout, swizzled
from litefuse.kernels.gemm.operands import FP16, TF32, operands_for
from litefuse.kernels.gemm.pooling import ConvAndPool, Pooling
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.spill import spill_microseconds, tensor_bytes
from litefuse.kernels.views import Memory, Reshaped, View
from litefuse.lang import Builder, Expr


class Problem:
    """Raises Refusal."""

    def __init__(self, task: Task) -> None:
        has_copies = task.capabilities.clusters > 0 and task.capabilities.warpgroup_mma
        insist(has_copies, "the device has no bulk copies")
        parts = task.op.parts if isinstance(task.op, FusionPattern) else (task,)
        self.conv, self.pool = parts[0], parts[1] if isinstance(task.op, ConvAndPool) else None
        self.head = parts[1] if isinstance(task.op, ConvAndHead) else None
        conv, view = self.conv, self.conv.inputs[0]
        self.gemm = gemm = operands_for(conv).insist_on(conv)
        self.of_floats = operands_for(conv) is TF32
        insist(gemm.weights is not None and gemm.batch == 1, "it takes constant floats, and no groups")
        assert isinstance(conv.op, Conv)
        stored = _stored_input(view, gemm, conv.op.window)
        insist(view.shape[3] * stored.dtype.itemsize % 16 == 0, "the input's channels aren't whole vectors")
        window, padding = conv.op.window, [n for pair in conv.op.window.padding for n in pair]
        insist(is_fixed(*padding), "it assumes a fixed padding")
        is_small = max(window.extent(0), window.extent(1), *padding) <= 127 and max(window.stride) <= 8
        insist(is_small and min(padding) >= 0, "the window is too large for the copy engine")
        self.image = Image(stored, view.shape, window, conv.shape[:3])
        self.hint = Image(stored, tuple(map(hint, view.shape)), window, tuple(map(hint, conv.shape[:3])))
        operands = [x for each in conv.outputs[0].ops for x in each.inputs if isinstance(x, View)]
        self.tensor_bytes, self.spill = tensor_bytes(task), spill_microseconds(task)
        self.epilogue_cost = conv.outputs[0].cost * (2 if gemm.as_bytes else 1)
        self.operand_registers = sum(x.cost for x in operands if not x.constant) * gemm.result_bytes / 4
        self._tensors = None if parts[1:] else tensors_to_box(_unbiased(conv))

    def can_box(self, source: Input, columns: int, split: int) -> bool:
        """Whether the copy engine can write the results, for one setting or many."""
        return (
            (self._tensors is not None and isinstance(source, TapByTap))
            & (split == 1)
            & (columns * self.gemm.result_bytes % SHORTEST_LINE == 0)
        )

    def weights(self, source: Input, columns: int) -> Memory:
        gemm, filters = self.gemm, self.conv.inputs[1].constant
        assert filters
        if self.of_floats:
            shape = gemm.n, gemm.taps, self.image.shape[3], round_up(gemm.n, columns)
            return halved(filters, HalvesLayout(*shape, source.channels, source.taps))
        sizes = gemm.n, gemm.taps, self.image.shape[3], np.dtype(np.int8) if gemm.as_bytes else FP16.dtype
        return swizzled(
            filters, SwizzledLayout(*sizes, round_up(gemm.n, columns), source.line_bytes, source.taps)
        )

    def product(self, k: Builder, source: Input, columns: int, is_boxed: bool) -> Product:
        pooling = Pooling(self.conv, self.pool) if self.pool else None
        head = Head(self.conv, self.head) if self.head else None
        conv, n = (pooling or head or self).conv, self.gemm.n
        unbiased, bias = as_gemm(_unbiased(conv)), conv.inputs[2:]

        def start(column: Expr) -> Expr:
            return bias[0].at(k, (n,), (column,), column < n) if bias else k.constant(0, self.gemm.sum_type)

        def scaled(slot: OutputSlot, column: Expr) -> OutputSlot:
            assert self.gemm.weights
            scale, term = (
                column_scales(self.gemm.weights, n).at(k, (n,), (column,), column < n),
                start(column),
            )
            return OutputSlot([scale, term, *slot.operands], lambda value: slot.write(value * scale + term))

        def slot(tile: Expr, row: Expr, column: Expr, where: Expr) -> UnitSlot:
            places = [source.place(tile, row + lower) for lower in (0, 8)]
            columns = [column + i for i in range(8)]
            if self.of_floats:
                columns = [column - k.thread % 4 * 4 + (i // 4 * 16 + i % 4) for i in range(8)]
            slots = [
                unbiased.slot(k, k.value(0), place, each, where & exists)
                for place, exists in places
                for each in columns
            ]
            if self.of_floats:
                slots = list(map(scaled, slots, 2 * columns))
            if head:
                return head.slot(k, slots, [(place, where & exists) for place, exists in places], columns)
            if pooling:
                assert isinstance(source, Squares)
                return _pooled(k, pooling, slots, source.pixel(tile, row), columns, where)

            def write(sums: Sequence[Expr]) -> None:
                for each, value in zip(slots, sums, strict=True):
                    each.write(value)

            return UnitSlot(operands_of(slots), write)

        if is_boxed:
            return Product(source, self.weights(source, columns), start, slot, 0, self._tensors)
        return Product(source, self.weights(source, columns), start, slot, self.operand_registers)


def _pooled(
    k: Builder,
    pooling: Pooling,
    slots: list[OutputSlot],
    pixel: Sequence[Expr],
    columns: Sequence[Expr],
    where: Expr,
) -> UnitSlot:
    """`slots` are for 8 channels of this pixel and of the one below. A neighbour has the next two."""
    (number, y, x), is_odd = pixel, (pixel[2] % 2).equals(1)
    channels = [first + x % 2 * (columns[4].offset - columns[0].offset) for first in columns[:4]]
    pooled = [pooling.pooled_slot(k, (number, y // 2, x // 2, each), where) for each in channels]

    def write(sums: Sequence[Expr]) -> None:
        values = pooling.results(slots, sums)
        larger = list(map(k.max, values[:8], values[8:]))
        # Each of two neighbours finishes half of the channels.
        halves = list(zip(larger[:4], larger[4:], strict=True))
        theirs = [k.shuffle(k.select(is_odd, first, second), 4) for first, second in halves]
        for slot, (first, second), other in zip(pooled, halves, theirs, strict=True):
            pooling.write(k, slot, k.max(k.select(is_odd, second, first), other))

    return UnitSlot(operands_of([*slots, *pooled]), write)


def _unbiased(conv: Task) -> Task:
    return replace(conv, inputs=conv.inputs[:2], notes={})


def _stored_input(view: View, gemm: Gemm, window: Window) -> Memory:
    stored: View | None = view.inner if isinstance(view, Reshaped) else view
    if gemm.as_bytes:
        insist(not gemm.shift, "the weights have a zero point")
        insist(not (gemm.as_bytes.zero and window.is_padded), "the copy engine pads only with the byte 0")
        stored = bytes_under(view, gemm.as_bytes.zero)
        insist(stored is not None, "the input isn't stored as bytes")
    else:
        dtype = FP16.dtype if gemm.may_round else TF32.dtype
        insist(type(stored) is Memory and stored.dtype == dtype, f"the input isn't stored as {dtype}")
    assert isinstance(stored, Memory)
    return stored


def problem_of(task: Task) -> Problem:
    if Problem not in task.notes:
        task.notes[Problem] = Problem(task)
    problem: Problem = task.notes[Problem]
    return problem
