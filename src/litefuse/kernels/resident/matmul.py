"""A dense layer whose groups fetch their weights while the kernel before still runs.

What is left after that wait is short: one warp starts the copies of a few rows, and the tensor cores follow.
The weights are the MMAs' left operand, so a tile has any multiple of 8 rows, and 64 columns a warpgroup.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.fused.parts import unshaped
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.resident.weights import LINE, form_for
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space, Variable, clusters
from litefuse.lang.ir import WARP, Lines


@dataclass(frozen=True)
class Tiling:
    rows: int
    """Of a *band*, which is a warpgroup's part of the tile's rows."""
    down: int
    """Warpgroups along the rows."""
    across: int
    split: int
    """The groups of a cluster, which share out the depth."""
    lines: int
    """Of each row, in one *turn*. A turn fills one stage."""
    stages: int
    """Fewer than the turns make a ring."""

    @property
    def warps(self) -> int:
        """Those that multiply."""
        return 4 * self.down * self.across

    def turns(self, depth: int) -> int:
        return ceil_div(depth, LINE * self.lines * self.split)

    @property
    def stage_bytes(self) -> int:
        return 2 * LINE * self.lines * (self.rows * self.down + LINE * self.across)

    @property
    def board_bytes(self) -> int:
        """For the sums of a split."""
        return (self.split > 1) * 4 * 16 * self.rows * self.warps

    @property
    def shared_bytes(self) -> int:
        """But for barriers and the like."""
        return self.stages * self.stage_bytes + self.board_bytes


class Placing(NamedTuple):
    """A kernel's groups are placed while the kernel before it runs. Two often land on a unit that is idle."""

    spreads: bool
    """They can't: see `Kernel.spreads`."""
    fills: bool
    """Further groups, past the last row, leave no unit idle for the next kernel's."""
    is_short: bool
    """The next kernel starts at once, and not when this one's copies are under way."""


class Matmul:
    def __init__(self, task: Task, tiling: Tiling, placing: Placing, helpers: int = 0) -> None:
        """`helpers` are further warps that read the inputs."""
        self.k, self.gemm, self.tiling = k, gemm, t = Builder(task.capabilities), as_gemm(task), tiling
        self._placing, self._helpers, self._stored = placing, helpers, unshaped(task.inputs[0])
        tiles = ceil_div(gemm.m, t.rows * t.down), ceil_div(gemm.n, LINE * t.across), t.split
        k.grid(WARP * (t.warps + helpers + 1), *((k.capabilities.compute_units,) if placing.fills else tiles))
        down, self.across, self._rank = k.unravel(k.group, tiles)
        self.top, self._left = down * (t.rows * t.down), self.across * (LINE * t.across)
        self._cluster, self.turns, self._step = clusters.Cluster(k, t.split), t.turns(gemm.k), t.lines * LINE
        self._is_ring = t.stages < self.turns
        self._weights = form_for(gemm)(k, gemm, t.stages, self._step, t.across)
        self.inputs = k.shared(np.float16, t.stages * self._step * t.rows * t.down)
        if t.split > 1:
            self._board = k.shared(np.float32, t.board_bytes // 4)
            self._has_sums = clusters.Barriers(k, 1, 1)
        self._has_weights = clusters.Barriers(k, t.stages, 1)
        self._has_inputs = clusters.Barriers(k, t.down * t.stages, 1)
        if self._is_ring:
            self._is_free = clusters.Barriers(k, t.stages, t.warps + helpers)

    def trace(self) -> Builder:
        k, t, is_short = self.k, self.tiling, self._placing.is_short
        k.spreads = self._placing.spreads
        if is_short:
            k.start_next_kernel()
        k.barrier()
        if t.split > 1:
            self._cluster.arrive(releases=False)
        with clusters.role(k, t.warps + self._helpers, 1):
            self._copy()
            if not is_short:  # its copies then don't compete with ours
                k.start_next_kernel()
            if t.split > 1:
                self._cluster.wait()
        if self._helpers:
            with clusters.role(k, t.warps, self._helpers):
                self.help()
        with clusters.role(k, 0, t.warps):
            self._multiply()
        return k

    def help(self) -> None:
        """What the helping warps do while the others multiply."""

    def await_help(self, band: Expr) -> None:
        """Before a band's results are written."""

    def slot(self, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        """The row counts from the tile's top."""
        return self.gemm.slot(self.k, self.k.value(0), self.top + row, column, where)

    def line_start(self, band: Expr, turn: Expr, line: int) -> Expr:
        """Of a band's first row."""
        t = self.tiling
        return ((band * t.stages + turn % t.stages) * t.lines + line) * (t.rows * LINE)

    def await_inputs(self, band: Expr, turn: Expr) -> None:
        lap, stage = divmod(turn, self.tiling.stages)
        self._has_inputs.wait(band * self.tiling.stages + stage, lap)

    def release(self, turn: Expr) -> None:
        """A helper has loaded all that it needs from the turn's stage."""
        if self._is_ring:
            clusters.async_fence(self.k)  # or the next copy may overtake those loads
            self._is_free.arrive(turn % self.tiling.stages)

    def _copy(self) -> None:
        k, gemm, t, stored = self.k, self.gemm, self.tiling, self._stored
        assert isinstance(stored, Memory)
        tensor = k.parameter(stored, stored.dtype, stored.size, Space.INPUT)
        sizes = (gemm.k // LINE, gemm.m, LINE) if t.lines > 1 else (1, gemm.m, gemm.k)
        inputs = clusters.Boxes(k, tensor, sizes, (LINE, gemm.k), (t.lines, t.rows, LINE))

        def first_depth(turn: Expr) -> Expr:
            return (self._rank * self.turns + turn) * self._step

        def prepare(turn: Expr) -> None:
            """All that doesn't need the input."""
            stage = turn % t.stages
            self._has_weights.arrive(stage, self._weights.stage_bytes)
            self._weights.load(stage, self._left, first_depth(turn), self._has_weights[stage])
            for band in range(t.down):
                self._has_inputs.arrive(band * t.stages + stage, 2 * self._step * t.rows)

        def load(band: Expr, turn: Expr) -> None:
            depth, top = first_depth(turn), self.top + band * t.rows
            corner = (depth // LINE, top, 0) if t.lines > 1 else (0, top, depth)
            barrier = self._has_inputs[band * t.stages + turn % t.stages]
            inputs.load(corner, self.inputs, self.line_start(band, turn, 0), barrier)

        for turn in k.range(t.stages):
            prepare(turn)
        if t.split > 1:
            self._has_sums.arrive(0, t.board_bytes)
        k.wait_for_earlier_kernels()
        if not self._is_ring:  # one band writes its results while the next still multiplies
            for band in k.range(t.down):
                for number in range(self.turns):
                    load(band, k.value(number))
            return
        for turn in k.range(self.turns):
            with k.when(turn >= t.stages):
                self._is_free.wait(turn % t.stages, turn // t.stages - 1)
                prepare(turn)
            for number in range(t.down):
                load(k.value(number), turn)

    def _slots(self, warp: Expr, fragment: Expr, where: Expr) -> list[OutputSlot]:
        """Of a thread's four sums among 8 of a warp's rows."""
        t, (line, quarter) = self.tiling, divmod(self.k.thread % WARP, 4)
        band, strip = divmod(warp, 4 * t.across)
        row, column = band * t.rows + fragment * 8 + quarter * 2, self._left + strip * 16 + line * 2
        return [self.slot(row + lower, column + odd, where) for odd in range(2) for lower in range(2)]

    def _multiply(self) -> None:
        k, t = self.k, self.tiling
        warp, fragments = k.min(clusters.uniform(k, k.thread // WARP), t.warps - 1), t.rows // 8
        band, side, _ = k.unravel(warp, (t.down, t.across, 4))
        # In a split, a group ends the sums of every so manyth warp, and its own warps share those out.
        ended, wanted = warp // t.split * t.split + self._rank, range(0, fragments, t.split)
        own = [k.min(warp % t.split + i, fragments - 1) for i in wanted]
        exist = [warp % t.split + i < fragments for i in wanted]
        slots = [x for each in zip(own, exist, strict=True) for x in self._slots(ended, *each)]
        k.prefetch(operands_of(slots))
        sums = [k.variable(0.0) for _ in range(4 * fragments)]
        if t.split > 1:
            self._cluster.wait()
        k.wait_for_earlier_kernels()
        k.start_loads(operands_of(slots))
        for turn in k.range(self.turns):
            lap, stage = divmod(turn, t.stages)
            self._has_weights.wait(stage, lap)
            self.await_inputs(band, turn)
            pairs = []
            for depth in range(0, self._step, 16):
                start = self.line_start(band, turn, depth // LINE) + depth % LINE
                pairs.append((self._weights.lines(stage, side, depth), Lines(self.inputs.buffer, start)))
            k.warpgroup_mma(sums, pairs)
            if self._is_ring:
                k.warpgroup_wait(1, [])
                with k.when(turn > 0):
                    self._is_free.arrive(k.max(turn - 1, 0) % t.stages)
        self.await_help(band)
        k.warpgroup_wait(0, sums)
        values = self._added_up(sums, warp, own) if t.split > 1 else [x.get() for x in sums]
        for slot, value in zip(slots, values, strict=True):
            slot.write(value)

    def _added_up(self, sums: Sequence[Variable], warp: Expr, own: Sequence[Expr]) -> list[Expr]:
        k, t = self.k, self.tiling
        lap, owner = divmod(warp, t.split)

        def start(rank: Expr | int, fragment: Expr | int) -> Expr:
            return (((lap * t.split + rank) * (t.rows // 8) + fragment) * WARP + k.thread % WARP) * 4

        for i in range(t.rows // 8):
            values = [x.get() for x in sums[4 * i : 4 * i + 4]]
            self._cluster.store(self._board, start(self._rank, i), owner, values, self._has_sums[0])
        self._has_sums.wait(0, 0)
        return [
            pairwise(operator.add, [k.load(self._board.buffer, start(n, x) + i) for n in range(t.split)])
            for x in own
            for i in range(4)
        ]
