"""The staged schedule, with tensor cores that read shared memory by themselves while the threads copy."""

from __future__ import annotations

from collections.abc import Sequence

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.mma_staged import StagedMma, insist_on_staging
from litefuse.kernels.gemm.operands import FP16, INT8
from litefuse.kernels.gemm.pipeline import Chunk, through_shared
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.reading import is_transposed
from litefuse.kernels.gemm.stages import SwizzledStages
from litefuse.kernels.gemm.tile import Tile, exchange_bytes
from litefuse.kernels.search_space import combinations, minimum
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

# Rows, columns, and the warpgroups along the depth. The odd widths let a grid fill the device once.
SHAPES = [
    (128, 256, 1), (128, 128, 1), (256, 128, 1), (256, 64, 1), (128, 64, 1), (128, 32, 1),
    (64, 128, 1), (64, 128, 2), (64, 64, 1), (64, 64, 2), (64, 32, 1), (64, 32, 2),
    (192, 96, 1), (128, 192, 1), (128, 160, 1), (128, 144, 1), (128, 112, 1), (128, 96, 1), (128, 80, 1),
    (64, 192, 1), (64, 96, 1), (64, 80, 1),
]  # fmt: skip


class WarpgroupMma(StagedMma):
    name = "warpgroup mma"

    @classmethod
    def settings(cls, task: Task) -> WarpgroupMma:
        insist(task.capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        gemm = insist_on_staging(task, cls.kind)
        insist(not gemm.shift, "the weights have a zero point")
        line = 8 * cls.kind.vector
        # Half a line wastes less of the last stage, where there are only a few.
        depths = (line // 2,) * (cls.kind is INT8 and 0 < gemm.k % line <= line // 2) + (line, 2 * line)
        rows, columns, split, depth, across, most = combinations(SHAPES, depths, [1], (4, 6))
        each = cls(
            rows, columns, depth, rows // 16, across, split, minimum(most, ceil_div(gemm.k, depth) + 2)
        )
        return each.only(
            ((most == 4) | (each.stages > 4))  # or it is the same twice
            & (rows < 2 * gemm.m)
            & (columns < 2 * gemm.n)
            & ((depth <= line) | ((gemm.k >= 8 * line) & (rows <= 64)))
        )

    def work(self, task: Task) -> Work:
        work, turns = super().work(task), ceil_div(as_gemm(task).k, self.depth)
        # No thread loads fragments or issues their MMAs, and a warpgroup reads B once for its four warps.
        saved = 1.5 * work.mmas
        trips = 1 + (work.round_trips - 1) * (self.stages - 1) / (self.stages - 2)
        ring_bytes = (
            self.kind.dtype.itemsize * minimum(self.stages, turns) * (self.rows + self.columns) * self.depth
        )
        return work._replace(
            instructions=work.instructions - saved,
            loads=work.loads - saved / 4,
            round_trips=trips,
            shared_bytes=ring_bytes + exchange_bytes(self.rows, self.columns, self.split),
        )

    def _microseconds(self, work: Work, task: Task) -> float:
        """The estimate was fitted to convolutions, whose wide layout a dense layer doesn't have."""
        is_narrow = self.kind is FP16 and task.op.name == "fully_connected"
        return super()._microseconds(work, task) * (1.2 if is_narrow else 1)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities), as_gemm(task)
        tile = Tile(k, gemm, self._threads, self.rows, self.columns, self.split)
        share, warp, _ = k.unravel(k.thread, (self.split, self.warps_down, WARP))
        top, zero, turns = warp * 16, k.value(0), ceil_div(gemm.k, self.depth)
        fragments = WarpTile(k, 1, self.columns // 8, gemm.result_bytes, gemm.sum_type)
        stages = min(self.stages, turns)
        sums = [variable for fragment in fragments.sums[0] for variable in fragment]
        a, b = (SwizzledStages(k, self.kind.dtype, stages, n, self.depth) for n in (self.rows, self.columns))
        weight, transposed = gemm.b(wants_wide=self.wants_wide(task)), is_transposed(task, gemm.a)
        chunks = [(step * self.split + share) * 2 for step in range(self._steps)]

        def weights(stage: Expr, turn: Expr) -> list[Chunk]:
            return b.pieces(
                stage,
                turn,
                lambda i, d: weight(k, tile.batch, tile.left + fragments.column(i), d),
                gemm.b_is_transposed,
            )

        def inputs(stage: Expr, turn: Expr) -> list[Chunk]:
            return a.pieces(stage, turn, lambda i, d: gemm.a(k, tile.batch, tile.top + i, d), transposed)

        def multiply(stage: Expr) -> None:
            pairs = [(a.lines(stage, top // 64 * 64, x), b.lines(stage, zero, x)) for x in chunks]
            k.warpgroup_mma(sums, pairs)
            k.warpgroup_wait(1, [])

        early = tile.hold(fragments.places(top, zero), share)
        is_alone = self.work(task).groups <= k.capabilities.compute_units
        spare = min(255, 65536 // self._threads) - len(sums) - 56 if is_alone else 0
        early = tile.operands if len(tile.operands) <= spare else early
        k.prefetch(early)
        through_shared(k, turns, stages, weights, inputs, multiply, lag=1, afterwards=early)
        k.warpgroup_wait(0, sums)
        tile.write()
        return [k]


class IntegerWarpgroupMma(WarpgroupMma):
    name = "integer warpgroup mma"
    kind = INT8
