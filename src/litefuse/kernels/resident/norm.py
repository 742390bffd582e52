"""A deferred norm before the matmul. Further warps add up each row while the tensor cores multiply it.

They use plain multiply-adds: a warp's own MMAs would queue behind those of the warpgroups.
"""

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.kernels.epilogue import OutputSlot
from litefuse.kernels.fused.deferred_norm import Deferred
from litefuse.kernels.resident.matmul import Matmul, Placing, Tiling
from litefuse.kernels.resident.weights import LINE
from litefuse.lang import Expr, clusters
from litefuse.lang.ir import WARP

VECTOR = 8
MOST_THREADS = 320


def team_for(tiling: Tiling) -> int:
    """The threads that add up one row."""
    return next((size for size in (8, 4, 2) if tiling.rows * tiling.down * size <= MOST_THREADS), 1)


def helpers_for(tiling: Tiling) -> int:
    """The warps that add up one band's rows."""
    return ceil_div(tiling.rows * team_for(tiling), WARP)


class NormalisingMatmul(Matmul):
    def __init__(self, deferred: Deferred, tiling: Tiling, placing: Placing) -> None:
        super().__init__(deferred.dense, tiling, placing, tiling.down * helpers_for(tiling))
        self._deferred, self._team = deferred, team_for(tiling)
        self._board_of_moments = self.k.shared(np.float32, 2 * tiling.rows * tiling.down).buffer
        self._has_moments = clusters.Barriers(self.k, tiling.down, helpers_for(tiling))
        self._moments: dict[Expr, list[Expr]] = {}
        """Of the rows that a thread writes."""

    def slot(self, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        slot, weights = super().slot(row, column, where), self._deferred.sum_of_weights(self.k, column)
        self._moments[row] = []

        def write(value: Expr) -> None:
            mean, scale = self._moments[row]
            slot.write((value - mean * weights) * scale)

        return OutputSlot([*slot.operands, weights], write)

    def await_help(self, band: Expr) -> None:
        self._has_moments.wait(band, 0)
        for row, moments in self._moments.items():
            moments += [self.k.load(self._board_of_moments, row * 2 + i) for i in range(2)]

    def help(self) -> None:
        k, t = self.k, self.tiling
        warp = k.max(clusters.uniform(k, k.thread // WARP) - t.warps, 0)
        band, warp = divmod(k.min(warp, t.down * helpers_for(t) - 1), helpers_for(t))
        row, member = divmod(warp * WARP + k.thread % WARP, self._team)
        is_own, row = row < t.rows, k.min(row, t.rows - 1)
        others = self._other_results(self.top + band * t.rows + row, member, is_own)
        if needs := [x for value, slot in others for x in (value, *slot.operands)]:
            k.prefetch(needs)
            k.wait_for_earlier_kernels()
            k.start_loads(needs)
        mean, scale = self._deferred.moments(k, *self._add_up(band, row, member))
        for i, value in enumerate((mean, scale)):
            k.store(self._board_of_moments, (band * t.rows + row) * 2 + i, value, is_own & (member < 1))
        self._has_moments.arrive(band)
        for value, slot in others:
            slot.write((value - mean) * scale)

    def _add_up(self, band: Expr, row: Expr, member: Expr) -> list[Expr]:
        """A row, and its squares."""
        k, count = self.k, LINE // VECTOR // self._team
        own = [row * LINE + ((member * count + i) ^ (row % 8)) * VECTOR for i in range(count)]
        totals, squares = ([k.variable(0.0), k.variable(0.0)] for _ in range(2))
        for turn in k.range(self.turns):
            self.await_inputs(band, turn)
            starts = [self.line_start(band, turn, line) + x for line in range(self.tiling.lines) for x in own]
            values = [k.load(self.inputs.buffer, start + i) for start in starts for i in range(VECTOR)]
            k.start_loads(values)
            for i, x in enumerate(values):
                if self._deferred.norm.centres:
                    totals[i % 2].add(x)
                squares[i % 2].add(x * x)
            self.release(turn)
        sums = [even.get() + odd.get() for even, odd in (totals, squares)]
        for stride in (x for x in (1, 2, 4) if x < self._team):
            sums = [x + k.shuffle(x, stride) for x in sums]
        return sums

    def _other_results(self, row: Expr, member: Expr, is_own: Expr) -> list[tuple[Expr, OutputSlot]]:
        """The norm's inputs and slots, if others read it too. The groups along the columns share them out."""
        k, gemm, deferred = self.k, self.gemm, self._deferred
        if not deferred.others:
            return []
        shape, found = (gemm.m, gemm.k), []
        for first in range(0, gemm.k, ceil_div(gemm.n, LINE * self.tiling.across) * self._team * VECTOR):
            start = (self.across * self._team + member) * VECTOR + first
            wanted = is_own & (row < gemm.m) & (start < gemm.k)
            for at in ((k.min(row, gemm.m - 1), start + i) for i in range(VECTOR)):
                value = deferred.input.at(k, shape, at, wanted)
                found.append((value, deferred.others.slot(k, shape, at, wanted)))
        return found
