"""Results that leave by the copy engine, as their residual comes.

A warp's own stores would each touch 8 rows for only 32 or 64 bytes, and take longer than a shallow layer's
MMAs. So it has boxes of 16 rows in shared memory, where the residual arrives and the results take its place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from litefuse.kernels.byte_memory import ByteMemory
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import Epilogue, operands_of
from litefuse.kernels.fused.parts import sole_result, unshaped
from litefuse.kernels.gemm.bulk.results import OwnResults, Unit, UnitSlot
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.views import Index, Memory, View
from litefuse.lang import Builder, Expr, Shared, Space, clusters
from litefuse.lang.packed_bytes import from_byte, to_byte

ROWS, SHORTEST_LINE = 16, 64
"""Of a box. Its lines have twice as many bytes if the tile's columns allow."""


class Tensors(NamedTuple):
    task: Task
    result: Memory
    residual: Memory | None


def tensors_to_box(task: Task) -> Tensors | None:
    """None unless the task fills one tensor of bytes or fp16 values, whose rows are whole vectors."""
    result = sole_result(task)
    if result is None or not (isinstance(result, ByteMemory) or result.dtype == np.float16):
        return None
    if task.shape[-1] * result.dtype.itemsize % 16:
        return None
    operands = (unshaped(x) for each in task.outputs[0].ops for x in each.inputs if isinstance(x, View))
    alike = (x for x in operands if isinstance(x, Memory) and type(x) is type(result) and not x.contents)
    whole = (x for x in alike if x.dtype == result.dtype and x.size == math.prod(task.shape))
    return Tensors(task, result, next(whole, None))


@dataclass
class _Place:
    """Of the element whose slot is being traced."""

    shared: Shared
    index: Expr


@dataclass(eq=False, kw_only=True)
class _InBox(Memory):
    place: _Place

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return k.load(self.place.shared.buffer, self.place.index)

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        self.place.shared[self.place.index] = value


@dataclass(eq=False, kw_only=True)
class _BytesInBox(_InBox, ByteMemory):
    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return from_byte(k, super().read(k, index, where), self.zero)

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        super().write(k, index, to_byte(k, value, self.zero), where)


class ResultBoxes:
    """Declare it before the group's first barrier. The rows of all the teams' tiles come to `rows`."""

    def __init__(self, k: Builder, tensors: Tensors, rows: int, columns: int, warps: int) -> None:
        task, result, residual = tensors
        self._k, self._columns, self._itemsize = k, columns, result.dtype.itemsize
        self._line = math.gcd(columns, 2 * SHORTEST_LINE // self._itemsize)
        self._place = place = _Place(k.shared(result.dtype, rows * columns), k.value(0))
        sizes, box = (as_gemm(task).m, task.shape[-1]), (ROWS, self._line)

        def boxes(memory: Memory, space: Space) -> clusters.Boxes:
            return clusters.Boxes(
                k, k.parameter(memory, memory.dtype, memory.size, space), sizes, sizes[1:], box
            )

        def boxed(memory: Memory, view: View) -> _InBox:
            if isinstance(memory, ByteMemory):
                return _BytesInBox(view.shape, memory.dtype, zero=memory.zero, place=place)
            return _InBox(view.shape, memory.dtype, place=place)

        def given(x: View | int) -> View | int:
            return boxed(residual, x) if residual and isinstance(x, View) and unshaped(x) is residual else x

        self._results = boxes(result, Space.OUTPUT)
        self._residual = (boxes(residual, Space.INPUT), clusters.Barriers(k, warps, 1)) if residual else None
        (epilogue,) = task.outputs
        ops = [each._replace(inputs=list(map(given, each.inputs))) for each in epilogue.ops]
        destination = epilogue.destinations[0]._replace(memory=boxed(result, result))
        self._gemm = as_gemm(replace(task, outputs=[Epilogue([destination], ops)], notes={}))

    def start(
        self, corner: tuple[Expr, Expr], first_row: Expr, warp: Expr, lap: Expr, units: list[Unit]
    ) -> None:
        """Before a tile's MMAs. Its boxes are from `first_row` on, and it is this warp's so manyth."""
        self._corner, self._first_row, self._phase, self._units = corner, first_row, (warp, lap), units
        strips = dict.fromkeys(unit.strip for unit in units)
        self._boxes = [(x * ROWS, column) for x in strips for column in range(0, self._columns, self._line)]
        if self._residual:
            residual, arrived = self._residual
            clusters.await_stores(self._k, 0)
            arrived.arrive(warp, len(self._boxes) * ROWS * self._line * self._itemsize)
            for box in self._boxes:
                residual.load(*self._ends(*box), arrived[warp])

    def write(self) -> None:
        k = self._k
        if self._residual:
            self._residual[1].wait(*self._phase)
        else:
            clusters.await_stores(k, 0)
        OwnResults(k, self._slot, self._units, 0).write()
        clusters.async_fence(k)
        for box in self._boxes:
            self._results.store(*self._ends(*box))

    def finish(self) -> None:
        clusters.await_stores(self._k, 0)

    def _ends(self, row: Expr, column: int) -> tuple[tuple[Expr, Expr], Shared, Expr]:
        """Where a box is in its tensor, and in shared memory."""
        start = (self._first_row + row) * self._columns + column * ROWS
        return (self._corner[0] + row, self._corner[1] + column), self._place.shared, start

    def _index(self, row: Expr, column: Expr) -> Expr:
        (strip, line), (box, along) = divmod(self._first_row + row, ROWS), divmod(column, self._line)
        vector, line_bytes = 16 // self._itemsize, self._line * self._itemsize
        chunk, lane = divmod(along, vector)
        swizzled = chunk ^ line // (128 // line_bytes) % (line_bytes // 16)
        return (
            (strip * self._columns + box * self._line) * ROWS + line * self._line + swizzled * vector + lane
        )

    def _slot(self, first_row: Expr, first_column: Expr, where: Expr) -> UnitSlot:
        k, (top, left), slots = self._k, self._corner, []
        for row, column in ((first_row + lower, first_column + i) for lower in (0, 8) for i in range(8)):
            self._place.index = self._index(row, column)
            slots.append((self._place.index, self._gemm.slot(k, k.value(0), top + row, left + column, where)))

        def write(sums: Sequence[Expr]) -> None:
            for (self._place.index, slot), value in zip(slots, sums, strict=True):
                slot.write(value)

        return UnitSlot(operands_of(slot for _, slot in slots), write)
