"""A deferred norm before the matmul in fp32. Each warp adds up its rows while it splits them.

A row first loses the mean of its first step. What cancels afterwards is then of the size of its deviation.
"""

import operator

import numpy as np

from litefuse.kernels.epilogue import OutputSlot
from litefuse.kernels.fused.deferred_norm import Deferred
from litefuse.kernels.gemm.bulk.halves import STEP
from litefuse.kernels.resident.float_matmul import STRIPS, VECTOR, WARPGROUPS, WARPS, FloatMatmul, FloatTiling
from litefuse.kernels.resident.matmul import Placing
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Expr
from litefuse.lang.ir import WARP


class NormalisingFloatMatmul(FloatMatmul):
    def __init__(self, deferred: Deferred, tiling: FloatTiling, placing: Placing, registers: int) -> None:
        super().__init__(deferred.dense, tiling, placing, registers)
        self._deferred, self._shifts = deferred, list[Expr]()
        self._board = self.k.shared(np.float32, 2 * tiling.rows * WARPS)
        self._sums = [[self.k.variable(0.0) for _ in range(2)] for _ in self.lines]
        """Of each row, and of its squares."""
        self._moments: dict[Expr, tuple[Expr, Expr]] = {}

    def start(self) -> None:
        k, top = self.k, self.top + self.k.thread // WARP % STRIPS * self.tiling.rows
        if self._deferred.norm.centres:
            depths = [k.thread % 4 * VECTOR + i for i in range(VECTOR)]
            rows = [[self.gemm.a(k, k.value(0), top + line, x) for x in depths] for line in self.lines]
            k.start_loads(x for row in rows for x in row)
            shares = [pairwise(operator.add, [x * (1 / STEP) for x in row]) for row in rows]
            self._shifts = combine_in_team(k, shares, operator.add, 4)
            k.evaluate(self._shifts)

    def admit(self, row: int, values: list[Expr], first_depth: Expr) -> list[Expr]:
        k, (total, squares), first = self.k, self._sums[row], first_depth + self.k.thread % 4
        if self._shifts:
            shift = self._shifts[row]
            values = [k.select(first + 4 * i < self.gemm.k, x - shift, 0.0) for i, x in enumerate(values)]
            total.add(pairwise(operator.add, values))
        squares.set(sum((x * x for x in values), squares.get()))
        return values

    def sent_bytes(self) -> int:
        return super().sent_bytes() + self._board.buffer.nbytes

    def finish(self) -> None:
        k, t = self.k, self.tiling
        sums = combine_in_team(k, [x.get() for row in self._sums for x in row], operator.add, 4)
        owner, strip = divmod(k.thread // WARP % STRIPS, STRIPS // t.split)
        share = self.rank * WARPGROUPS + k.thread // (STRIPS * WARP)
        for i, line in enumerate(self.lines):
            start, own = ((strip * t.rows + line) * (t.split * WARPGROUPS) + share) * 2, sums[2 * i :][:2]
            with k.when((k.thread % 4 < 1) & (line < t.rows)):
                if t.split > 1:
                    self.cluster.store(self._board, start, owner, own, self.has_sums[0])
                else:
                    self._board[start], self._board[start + 1] = own

    def unscaled_slot(self, line: Expr, column: Expr, where: Expr) -> OutputSlot:
        k, deferred, shares = self.k, self._deferred, self.tiling.split * WARPGROUPS
        slot, weights = super().unscaled_slot(line, column, where), deferred.sum_of_weights(k, column)

        def write(value: Expr) -> None:
            if line not in self._moments:
                board, starts = self._board.buffer, [(line * shares + share) * 2 for share in range(shares)]
                sums = (pairwise(operator.add, [k.load(board, x + i) for x in starts]) for i in range(2))
                self._moments[line] = deferred.moments(k, *sums)
            mean, scale = self._moments[line]
            slot.write((value - mean * weights) * scale)

        return OutputSlot([*slot.operands, weights], write)
