"""Attention whose keys are shared out among a cluster's groups, each of which holds all of its own.

So a few sequences still fill the device, and no group reads all of a head. No warpgroup waits for another
until the end, so some multiply while others weigh their scores.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.attention.lazy_softmax import LazyRow, block_logits, of_row, steps_of, weigh
from litefuse.kernels.attention.problem import Heads, heads_of
from litefuse.kernels.attention.softmax import Row
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.fused.parts import parts_of
from litefuse.kernels.gemm.fragments import own_columns
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.stages import SwizzledStages
from litefuse.kernels.resident.matrices import Matrices
from litefuse.kernels.resident.shares import RUN, Shares, shares_bytes
from litefuse.kernels.resident.units import (
    FEW_ROWS,
    SMALL_BUFFERS,
    clusters_at_once,
    insist_on_bulk_copies,
)
from litefuse.kernels.teams import combine_in_team
from litefuse.lang import Builder, Expr, Variable, clusters
from litefuse.lang.cluster_ir import Element
from litefuse.lang.ir import WARP, Lines

LINE = 64
"""Elements in a line of shared memory, and rows of a warpgroup."""
MOST_BLOCKS = 32
"""Each has a barrier, which one thread sets up."""


def _operands(task: Task) -> list[Matrices]:
    """The queries, keys and values."""
    if Matrices not in task.notes:
        first, _, last = parts_of(task)
        views = (first.inputs[0], False), (first.inputs[1], True), (last.inputs[1], False)
        task.notes[Matrices] = [Matrices.of(*each, task.capabilities) for each in views]
    insist(None not in task.notes[Matrices], "its copies need fp16 operands of fixed sizes, in whole vectors")
    found: list[Matrices] = task.notes[Matrices]
    return found


@dataclass(frozen=True)
class ClusterAttention(Candidate):
    keys: int
    """Of one block."""
    split: int
    """The groups of a cluster."""
    warpgroups: int
    """Along the queries."""
    name = "cluster attention"

    @classmethod
    def propose(cls, task: Task) -> Iterator[ClusterAttention]:
        heads, capabilities = heads_of(task), task.capabilities
        insist_on_bulk_copies(capabilities)
        insist(task.fp16, "tensor cores round their inputs to fp16")
        _operands(task)
        insist(max(heads.depth, heads.width) <= 2 * LINE, "the heads are too deep for the registers")
        for split, warpgroups in product((1, 2, 3, 4, 8), (1, 2, 3, 4)):
            share = ceil_div(heads.length, split)
            for keys in sorted({round_up(ceil_div(share, ceil_div(share, n)), 16) for n in (64, 96, 128)}):
                each = cls(keys, split, warpgroups)
                blocks = each.blocks(heads)
                is_idle = (split - 1) * blocks * keys >= heads.length or (warpgroups - 1) * LINE >= heads.rows
                registers = 32 + heads.depth / 4 + heads.width / 2 + keys * (0.75 + mask_loads(heads) / 2)
                fits = registers <= min(255, 512 // warpgroups) and blocks <= MOST_BLOCKS
                if not is_idle and fits and each._shared_bytes(heads) <= capabilities.shared_bytes:
                    yield each

    def blocks(self, heads: Heads) -> int:
        """Of one group."""
        return ceil_div(heads.length, self.keys * self.split)

    def _shared_bytes(self, heads: Heads) -> int:
        rows, depth, width = LINE * self.warpgroups, round_up(heads.depth, LINE), round_up(heads.width, LINE)
        operands = 2 * (rows * depth + self.blocks(heads) * self.keys * (depth + width))
        return operands + shares_bytes(rows, heads.width, self.split) + SMALL_BUFFERS

    def _clusters(self, heads: Heads) -> int:
        return heads.batch * ceil_div(heads.rows, LINE * self.warpgroups)

    def _waves(self, task: Task) -> int:
        return ceil_div(self._clusters(heads_of(task)), clusters_at_once(task.capabilities, self.split))

    def estimate(self, task: Task) -> float:
        """Among a transformer's other layers."""
        heads = heads_of(task)
        blocks, crowd = self.blocks(heads), self.warpgroups * self._waves(task)
        scoring = [blocks * self.keys / LINE * x for x in (1, heads.depth / LINE, mask_loads(heads))]
        filled = self._clusters(heads) * self.split / task.capabilities.compute_units
        terms = [
            1,
            blocks > 1,
            max(0, 1 - filled),  # where units stay idle, the next kernel's groups crowd onto them
            *scoring,
            *(crowd * x for x in scoring),
            (self.split > 1) * crowd * heads.width / LINE,
            self.split > 2,  # larger clusters have fewer places to go
        ]
        return weighted(self.name, terms, task.capabilities)

    def is_default(self, task: Task) -> bool:
        """It reads all that a mask hides, and nothing overlaps its groups' first copies."""
        heads = heads_of(task)
        return heads.margins is None and heads.rows >= FEW_ROWS and self._waves(task) == 1

    def trace(self, task: Task) -> Sequence[Builder]:
        return [_Kernel(task, self).trace()]


def mask_loads(heads: Heads) -> float:
    """For each score. A scale and the store that never happens also count towards the cost of its steps."""
    return max(0, heads.step_cost - 2) / 2


class _Kernel:
    def __init__(self, task: Task, settings: ClusterAttention) -> None:
        self._k = k = Builder(task.capabilities, spends_registers=True)
        self._task, self._settings, self._heads = _, s, heads = task, settings, heads_of(task)
        rows, self._blocks, self._columns = LINE * s.warpgroups, s.blocks(heads), round_up(heads.width, RUN)
        self._batch, down, rank = k.grid(2 * rows, heads.batch, ceil_div(heads.rows, rows), s.split)
        self._top, self._first_key = down * rows, rank * (self._blocks * s.keys)
        self._cluster, self._warp = clusters.Cluster(k, s.split), clusters.uniform(k, k.thread // WARP)
        depth, width = round_up(heads.depth, LINE), round_up(heads.width, LINE)
        self._queries = SwizzledStages(k, FP16.dtype, s.warpgroups, LINE, depth)
        self._keys = SwizzledStages(k, FP16.dtype, self._blocks, s.keys, depth)
        self._values = SwizzledStages(k, FP16.dtype, self._blocks, s.keys, width)
        self._shares = Shares(k, heads, self._cluster, rows) if s.split > 1 else None
        self._has_queries = clusters.Barriers(k, s.warpgroups, 1)
        self._has_block = clusters.Barriers(k, self._blocks, 1)

    def trace(self) -> Builder:
        k, heads = self._k, self._heads
        k.barrier()
        if self._shares:
            self._cluster.barrier(releases=False)
        with k.when(self._warp < 1):
            self._copy()
            k.start_next_kernel()
        k.wait_for_earlier_kernels()
        rows = [self._warp * 16 + k.thread % WARP // 4 + lower for lower in (0, 8)]
        states = self._attend([self._top + row for row in rows])
        totals = combine_in_team(k, [state.total.get() for state in states], operator.add, 4)
        if self._shares:
            for row, state, total in zip(rows, states, totals, strict=True):
                self._shares.send(row, state, total)
            self._shares.write(self._batch, self._top)
            return k
        columns = own_columns(k.thread % 4, self._columns)
        for row, state, total in zip(rows, states, totals, strict=True):
            for column, value in zip(columns, [x.get() * (1.0 / total) for x in state.sums], strict=True):
                heads.mix.slot(k, self._batch, self._top + row, column).write(value)
        return k

    def _copy(self) -> None:
        k, s, heads, zero = self._k, self._settings, self._heads, self._k.value(0)
        sides, operands = (self._queries, self._keys, self._values), _operands(self._task)
        sizes, counts = (heads.depth, heads.depth, heads.width), (LINE, s.keys, s.keys)
        boxes = [each.boxes(k, count, LINE) for each, count in zip(operands, counts, strict=True)]
        batch = k.unravel(self._batch, parts_of(self._task)[-1].shape[:-2])
        nbytes = [2 * count * round_up(size, LINE) for count, size in zip(counts, sizes, strict=True)]

        def load(side: int, stage: Expr, first: Expr, barrier: Element) -> None:
            for left in map(k.value, range(0, sizes[side], LINE)):
                corner = operands[side].corner(batch, first + stage * counts[side], left)
                place = sides[side].lines(stage, zero, left // 8).start
                boxes[side].load(corner, sides[side].shared, place, barrier)

        def load_block(block: Expr) -> None:
            for side in (1, 2):
                load(side, block, self._first_key, self._has_block[block])

        for number in k.range(s.warpgroups):
            self._has_queries.arrive(number, nbytes[0])
        for block in k.range(self._blocks):
            self._has_block.arrive(block, nbytes[1] + nbytes[2])
        if self._shares:
            self._shares.expect()
        k.wait_for_earlier_kernels()
        for number in map(k.value, range(s.warpgroups)):
            load(0, number, self._top, self._has_queries[number])
            if number is zero:
                load_block(zero)
        for block in k.range(self._blocks - 1):
            load_block(block + 1)

    def _attend(self, rows: Sequence[Expr]) -> Sequence[Row]:
        k, keys, heads, zero = self._k, self._settings.keys, self._heads, self._k.value(0)
        span, own, warpgroup = heads.whole(k), own_columns(k.thread % 4, keys), self._warp // 4
        sums, dots = ([k.variable(0.0) for _ in range(n // 2)] for n in (self._columns, keys))

        def logits(block: Expr, queries: Sequence[list[Expr] | Lines]) -> list[list[Expr]]:
            first = self._first_key + block * keys
            slots = [heads.slot(k, span, self._batch, row, first + n) for row in rows for n in own]
            k.start_loads(operands_of(slots))
            self._has_block.wait(block, 0)
            pairs = [(a, self._keys.lines(block, zero, k.value(2 * i))) for i, a in enumerate(queries)]
            if self._blocks == 1:
                self._has_queries.wait(warpgroup, 0)
            k.warpgroup_mma(dots, pairs, adds=False)
            k.warpgroup_wait(0, dots + sums)
            return block_logits(k, heads, span, self._batch, rows, first, own, dots)

        chunks = [k.value(depth // 8) for depth in range(0, heads.depth, 16)]
        if self._blocks == 1:
            once = [Row(k, heads, of_row(sums, i), 4, is_once=True) for i in range(2)]
            scores = logits(zero, [self._queries.lines(warpgroup, zero, x) for x in chunks])
            self._mix(
                zero, [FP16.registers(k, x.admit(row)) for x, row in zip(once, scores, strict=True)], sums
            )
            k.warpgroup_wait(0, sums)
            return once
        states = [LazyRow(k, heads, of_row(sums, i)) for i in range(2)]
        self._has_queries.wait(warpgroup, 0)
        later, line = divmod(k.thread % WARP, 16)
        starts = [self._queries.index(warpgroup, self._warp % 4 * 16 + line, x + later) for x in chunks]
        queries = [k.load_matrices(self._queries.shared, start) for start in starts]
        for block in k.range(self._blocks):
            scores = logits(block, queries)
            with k.when(block < 1):
                for state, row in zip(states, scores, strict=True):
                    state.start(row)
            self._mix(block, weigh(k, states, scores, []), sums)
        k.warpgroup_wait(0, sums)
        return states

    def _mix(self, block: Expr, powers: list[list[Expr]], sums: list[Variable]) -> None:
        k = self._k
        for left in range(0, self._columns, LINE):
            pairs = [
                (a, self._values.lines(block, k.value(16 * i), k.value(left // 8))._replace(transposed=True))
                for i, a in enumerate(steps_of(powers))
            ]
            k.warpgroup_mma(sums[left // 2 :][: LINE // 2], pairs)
