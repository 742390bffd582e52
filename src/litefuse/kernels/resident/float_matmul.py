"""A dense layer in fp32 whose groups fetch all their weights while the kernel before still runs.

Floats are pairs of fp16 values, as `gemm/bulk/halves.py` has it. Each warp copies its own *strip* of the
rows, and splits it in registers. Two warpgroups share out the depth, and take turns at the tensor cores.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import ceil_div, even_share, round_up
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.fused.parts import unshaped
from litefuse.kernels.gemm.bulk.halves import STEP, ScaledRows, column_scales, growth, three_products
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.resident.float_weights import LINE_BYTES, in_steps
from litefuse.kernels.resident.matmul import Placing
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space, clusters
from litefuse.lang.cluster_ir import Element
from litefuse.lang.ir import WARP, Floats, Lines
from litefuse.lang.tracer import Shared

STRIPS, WARPGROUPS = 4, 2
"""A third warpgroup would leave no registers for the next kernel's group."""
WARPS = STRIPS * WARPGROUPS
VECTOR, LINE = 4, 32
"""Floats in one load, and in a line of shared memory."""
ROOMY, CRAMPED = 120, 134
"""Up to so many registers, half of a unit's will do: with addresses worked out early, and without."""


@dataclass(frozen=True)
class FloatTiling:
    rows: int
    """Of a strip: up to 16."""
    columns: int
    split: int
    """The groups of a cluster, which share out the depth too. Each then ends some of the strips."""
    steps: int
    """In one *turn*, for which a row has one scale, and after which the sums leave the tensor cores."""

    def turns(self, depth: int) -> int:
        """Of each warpgroup."""
        return ceil_div(depth, STEP * self.steps * WARPGROUPS * self.split)

    @property
    def pitch(self) -> int:
        """Of the sums in shared memory. They are padded or swizzled, so that their stores meet in no bank."""
        return self.columns | 8 if self.columns % LINE else self.columns

    @property
    def owned(self) -> int:
        """The rows that each group of a cluster ends."""
        return STRIPS // self.split * self.rows

    @property
    def stage(self) -> int:
        """The floats of one warp's, which a turn fills. At the end it holds the warp's sums."""
        return round_up(self.rows * max(self.steps * STEP, self.pitch), LINE)

    def weight_bytes(self, depth: int) -> int:
        return self.turns(depth) * WARPGROUPS * self.steps * self.columns * LINE_BYTES

    def shared_bytes(self, depth: int) -> int:
        """But for barriers and the like."""
        return self.weight_bytes(depth) + 4 * WARPS * self.stage


class FloatMatmul:
    def __init__(self, task: Task, tiling: FloatTiling, placing: Placing, registers: int) -> None:
        """`registers` are about what a thread needs."""
        self.k = k = Builder(task.capabilities, spends_registers=registers <= ROOMY or registers > CRAMPED)
        k.spreads, k.leaves_registers = placing.spreads, registers <= CRAMPED
        self.gemm, self.tiling, self._placing = gemm, t, _ = as_gemm(task), tiling, placing
        tiles = ceil_div(gemm.m, STRIPS * t.rows), ceil_div(gemm.n, t.columns), t.split
        k.grid(WARP * WARPS, *((k.capabilities.compute_units,) if placing.fills else tiles))
        down, across, self.rank = k.unravel(k.group, tiles)
        self.top, self._left, self._turns = down * (STRIPS * t.rows), across * t.columns, t.turns(gemm.k)
        self.cluster, self.warp = clusters.Cluster(k, t.split), clusters.uniform(k, k.thread // WARP)
        self.warpgroup = self.warp // STRIPS
        self.lines = [k.thread % WARP // 4 + lower for lower in range(0, t.rows, 8)]
        """This thread's rows within its strip. They may lie beyond it."""
        self._weights = k.shared(np.float32, t.weight_bytes(gemm.k) // 4)
        self._stages = k.shared(np.float32, WARPS * t.stage)
        self._has_weights = clusters.Barriers(k, self._turns * WARPGROUPS, t.steps)
        self._has_inputs = clusters.Barriers(k, WARPS, 1)
        if t.split > 1:  # the cluster's sums take the place of the first turn's weights
            self._has_room = clusters.Barriers(k, 1, t.split * WARPS)
            self.has_sums = clusters.Barriers(k, 1, 1)
        stored = unshaped(task.inputs[0])
        assert isinstance(stored, Memory)
        tensor = k.parameter(stored, stored.dtype, stored.size, Space.INPUT)
        self._boxes = clusters.Boxes(k, tensor, (gemm.m, gemm.k), (gemm.k,), (t.rows, LINE))

    def trace(self) -> Builder:
        k, t = self.k, self.tiling
        k.barrier()
        self._fetch_weights()
        if t.split > 1:
            with k.when(self.warp < 1):
                self.has_sums.arrive(0, self.sent_bytes())
            self.cluster.barrier(releases=False)
        vectors = list(self._vectors())
        slots = [
            self.slot(line, self._left + column + i, exists)
            for line, column, exists in vectors
            for i in range(VECTOR)
        ]
        k.prefetch(operands_of(slots))
        totals = self._multiply(operands_of(slots))
        for i, total in enumerate(totals):
            fragment, lower = divmod(i // 2, len(self.lines))
            line, column = self.lines[lower], fragment * 8 + k.thread % 4 * 2 + i % 2
            index = k.thread // WARP * t.stage + self._place(line, column)
            k.store(self._stages.buffer, index, total, line < t.rows)
        k.barrier()
        if t.split > 1:
            self._send(vectors)
        values = []
        for line, column, _ in vectors:
            shares = self._shares(self.rank, line, column)
            shares += [(self._weights, (n * t.owned + line) * t.columns + column) for n in range(t.split - 1)]
            values += self._added(shares)
        for slot, value in zip(slots, values, strict=True):
            slot.write(value)
        return k

    def sent_bytes(self) -> int:
        """What each group of a cluster gets from the others."""
        t = self.tiling
        return 4 * (t.split - 1) * t.owned * t.columns

    def slot(self, line: Expr, column: Expr, where: Expr) -> OutputSlot:
        """The line counts the rows that this group ends."""
        k, gemm = self.k, self.gemm
        assert gemm.weights
        slot = self.unscaled_slot(line, column, where)
        scale = column_scales(gemm.weights, gemm.n).at(k, (gemm.n,), [column], column < gemm.n)
        factor = scale * growth(self.tiling.steps, gemm.b_floats is Floats.SHORT)
        return OutputSlot([*slot.operands, scale], lambda value: slot.write(value * factor))

    def unscaled_slot(self, line: Expr, column: Expr, where: Expr) -> OutputSlot:
        row = self.top + self.rank * self.tiling.owned + line
        return self.gemm.slot(self.k, self.k.value(0), row, column, where)

    def start(self) -> None:
        """While the first inputs come."""

    def admit(self, row: int, values: list[Expr], first_depth: Expr) -> list[Expr]:
        """What is multiplied in place of a row's inputs, which are every fourth."""
        return values

    def finish(self) -> None:
        """While the last MMAs run."""

    def _fetch_weights(self) -> None:
        k, t, gemm, form = self.k, self.tiling, self.gemm, in_steps(self.gemm)
        source = k.parameter(form, form.dtype, form.size, Space.CONSTANT)
        count, steps = t.columns * STEP, self._turns * WARPGROUPS * t.steps
        for lap in k.range(ceil_div(steps, WARPS)):
            with k.when(lap * WARPS + self.warp < steps):
                step = k.min(lap * WARPS + self.warp, steps - 1)
                # Beyond the last depth the input is zero, so any weights will do.
                line = k.min(self.rank * steps + step, ceil_div(gemm.k, STEP) - 1) * round_up(gemm.n, 8)
                start, turn = Element(source, (line + self._left) * STEP), step // t.steps
                self._has_weights.arrive(turn, 4 * count)
                clusters.bulk_copy(k, self._weights, step * count, start, count, self._has_weights[turn])

    def _first_depth(self, turn: Expr) -> Expr:
        t = self.tiling
        return ((self.rank * self._turns + turn) * WARPGROUPS + self.warpgroup) * (t.steps * STEP)

    def _first_line(self, depth: int) -> Expr:
        return self.warp * (self.tiling.stage // LINE) + depth // LINE * self.tiling.rows

    def _expect(self) -> None:
        self._has_inputs.arrive(self.warp, 4 * self.tiling.rows * self.tiling.steps * STEP)

    def _copy(self, turn: Expr) -> None:
        for depth in range(0, self.tiling.steps * STEP, LINE):
            corner = self.top + self.warp % STRIPS * self.tiling.rows, self._first_depth(turn) + depth
            self._boxes.load(
                corner, self._stages, self._first_line(depth) * LINE, self._has_inputs[self.warp]
            )

    def _inputs(self, turn: Expr) -> list[Expr]:
        """Of a thread's two rows in turn. Where a strip has no second one, it is zeros."""
        k, t, count = self.k, self.tiling, len(self.lines)
        self._has_inputs.wait(self.warp, turn)
        (piece, row), loaded = divmod(k.thread % WARP, 8 * count), []
        for depth in range(0, t.steps * STEP, LINE):
            line = self._first_line(depth) + k.min(row, t.rows - 1)
            for chunk in range(0, 8, 4 // count):
                loaded += k.load_matrices(self._stages, line * LINE + ((piece + chunk) ^ line % 8) * VECTOR)
        rows = [self.admit(i, loaded[i::count], self._first_depth(turn)) for i in range(count)]
        rows += [[k.value(0.0)] * len(rows[0])] * (2 - count)
        return [x for pair in zip(*rows, strict=True) for x in pair]

    def _multiply(self, operands: list[Expr]) -> list[Expr]:
        """Returns the sums of the rows that exist."""
        k, t = self.k, self.tiling
        self._expect()
        with k.when(self.warpgroup > 0):
            clusters.named_barrier(k, 1, WARPS, waits=False)
        k.wait_for_earlier_kernels()
        self._copy(k.value(0))
        self.start()
        if self._placing.is_short:
            k.start_next_kernel()
        k.start_loads(operands)
        sums = [k.variable(0.0) for _ in range(t.columns // 2)]
        totals = {i: k.variable(0.0) for i in range(len(sums)) if i // 2 % 2 < len(self.lines)}
        for turn in k.range(self._turns):
            rows, number = ScaledRows(k, self._inputs(turn)), turn * WARPGROUPS + self.warpgroup
            starts = [(number * t.steps + step) * (t.columns * STEP) for step in range(t.steps)]
            weights = [
                [Lines(self._weights.buffer, x + i, False, LINE_BYTES) for i in (0, 8)] for x in starts
            ]
            products = three_products(rows.split(), weights)
            clusters.async_fence(k)  # or what comes into the stage next may overtake our loads
            if self._turns > 1:
                with k.when(turn + 1 < self._turns):
                    self._expect()
                    self._copy(turn + 1)
            self._has_weights.wait(number, 0)
            clusters.named_barrier(k, 1 + self.warpgroup, WARPS)
            k.warpgroup_mma(sums, products, adds=False)
            clusters.named_barrier(k, 2 - self.warpgroup, WARPS, waits=False)
            if not self._placing.is_short:  # the next kernel's weights would else delay our inputs
                k.start_next_kernel()
            with k.when(turn.equals(self._turns - 1)):
                self.finish()
            k.warpgroup_wait(0, sums)
            if t.split > 1:
                with k.when(turn < 1):
                    for rank in range(t.split):
                        self._has_room.arrive(0, rank=rank)
            for i, total in totals.items():
                term = sums[i].get() * rows.factors[i // 2 % 2]
                total.set(term + total.get() if self._turns > 1 else term)
        return [total.get() for total in totals.values()]

    def _vectors(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Of a group's rows: the line and the first column of each of our vectors, and whether it exists."""
        k, rows, vectors = self.k, self.tiling.owned, self.tiling.columns // VECTOR
        down = even_share(rows, WARP * WARPS // vectors)
        first, vector = divmod(k.thread, vectors)
        for row in (k.min(first, down - 1) + start for start in range(0, rows, down)):
            yield k.min(row, rows - 1), vector * VECTOR, (first < down) & (row < rows)

    def _place(self, row: Expr, column: Expr) -> Expr:
        """Of a sum within its warp's stage."""
        if self.tiling.columns % LINE == 0:
            column = column // LINE * LINE + (column // 8 % 4 ^ row % 4) * 8 + column % 8
        return row * self.tiling.pitch + column

    def _shares(self, owner: Expr, line: Expr, column: Expr) -> list[tuple[Shared, Expr]]:
        """Where each of our warpgroups has left its sums of a vector."""
        t = self.tiling
        strip, row = divmod(line, t.rows)
        start = (owner * (STRIPS // t.split) + strip) * t.stage + self._place(row, column)
        return [(self._stages, start + n * STRIPS * t.stage) for n in range(WARPGROUPS)]

    def _added(self, shares: Sequence[tuple[Shared, Expr]]) -> list[Expr]:
        return [
            pairwise(operator.add, [self.k.load(shared.buffer, start + i) for shared, start in shares])
            for i in range(VECTOR)
        ]

    def _send(self, vectors: Sequence[tuple[Expr, Expr, Expr]]) -> None:
        k, t = self.k, self.tiling
        owners = [(self.rank + 1 + n) % t.split for n in range(t.split - 1)]
        sums = [[self._added(self._shares(x, line, column)) for x in owners] for line, column, _ in vectors]
        k.evaluate(x for each in sums for vector in each for x in vector)
        self._has_room.wait(0, 0)
        for (line, column, exists), each in zip(vectors, sums, strict=True):
            with k.when(exists):
                for n, (owner, values) in enumerate(zip(owners, each, strict=True)):
                    index = (n * t.owned + line) * t.columns + column
                    self.cluster.store(self._weights, index, owner, values, self.has_sums[0])
        self.has_sums.wait(0, 0)
