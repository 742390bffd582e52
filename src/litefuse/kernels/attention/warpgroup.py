"""Flash attention on warpgroup MMAs, which multiply for one block of keys while the threads weigh another.

A turn has two such blocks. Its stage holds their values, and the keys of the turn after it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.attention.lazy_softmax import LazyRow, block_logits, of_row, steps_of, weigh
from litefuse.kernels.attention.problem import Heads, heads_of
from litefuse.kernels.attention.softmax import write_normalised
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.fused.register_mma import fits
from litefuse.kernels.gemm.fragments import own_columns
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.pipeline import stage_all
from litefuse.kernels.gemm.stages import SwizzledStages
from litefuse.kernels.gemm.tile import Sum, Tile, exchange_bytes
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

LINE = 64
"""Elements in a line of shared memory, and rows of a warpgroup."""


@dataclass(frozen=True)
class WarpgroupAttention(Candidate):
    keys: int
    """Of one warpgroup in one block."""
    split: int
    """Warpgroups along the keys."""
    rows: int
    """Queries of one group."""
    stages: int
    name = "warpgroup attention"

    @classmethod
    def propose(cls, task: Task) -> Iterator[WarpgroupAttention]:
        heads = heads_of(task)
        insist(task.capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        insist(task.fp16, "tensor cores round their inputs to fp16")
        heads.insist_on_small_heads()
        insist(not heads.new_rows, "it lays no new rows over a cache")
        shapes = ((1, 64), (2, 64), (1, 128))
        for keys, (split, rows), stages in product((32, 48, 64, 96), shapes, (2, 3, 4)):
            each = cls(keys, split, rows, stages)
            is_idle = (keys - 32) * 2 * split >= hint(heads.length) or rows - 64 >= hint(heads.rows)
            is_idle |= stages > 1 + each._turns(hint(heads.length))
            if not is_idle and fits(each.work(task), task.capabilities):
                yield each

    @property
    def _threads(self) -> int:
        return 2 * self.rows * self.split

    def _turns(self, length: int) -> int:
        return ceil_div(length, 2 * self.keys * self.split)

    def work(self, task: Task) -> Work:
        heads = heads_of(task)
        depth, columns = round_up(heads.depth, LINE), _columns(heads)
        turns, step, across = self._turns(hint(heads.length)), 2 * self.keys * self.split, depth + columns
        copies = step * across / (8 * self._threads) * heads.staging_cost
        each_turn = 60 + 4 * copies + self.keys * (2 + 2 * heads.step_cost)
        ending = 150 + columns * (1 + heads.output_cost / self.split) + 12 * self.split
        return Work(
            groups=hint(heads.batch) * ceil_div(hint(heads.rows), self.rows) * ceil_div(heads.width, columns),
            threads=self._threads,
            registers=columns / 2 + depth / 4 + self.keys * (1 + heads.step_cost / 2),
            round_trips=1 + turns / (self.stages - 1),
            loads=turns * copies,
            instructions=turns * each_turn + ending,
            code=each_turn + ending,
            group_bytes=2 * (self.rows * depth + turns * step * across),
            mmas=turns * self.keys * across / 64,
            barriers=turns + 2 * (self.split > 1),
            shared_bytes=2 * (self.stages * step * across + self.rows * depth)
            + exchange_bytes(self.rows, columns, self.split)
            + 8 * self.rows * self.split
            + 2048,
        )

    def estimate(self, task: Task) -> float:
        work, capabilities = self.work(task), task.capabilities
        # Two groups on one unit don't keep step, so that one multiplies while the other weighs.
        alternate = work.groups > capabilities.compute_units and self.split == 1 and self.stages > 2
        alternate &= 2 * work.shared_bytes < capabilities.shared_bytes
        return microseconds(self.name, work, capabilities) * (0.93 if alternate else 1)

    def is_default(self, task: Task) -> bool:
        """It reads all that a mask hides."""
        return heads_of(task).margins is None

    def code_size(self, task: Task) -> float:
        return 3 * self.work(task).code

    def trace(self, task: Task) -> Sequence[Builder]:
        k, heads = Builder(task.capabilities), heads_of(task)
        columns, step, span = _columns(heads), 2 * self.keys * self.split, heads.whole(k)
        depth = round_up(heads.depth, LINE)
        tile = Tile(k, heads.mix, self._threads, self.rows, columns, self.split)
        share, warp, line, quarter = k.unravel(k.thread, (self.split, self.rows // 16, 8, 4))
        rows, turns = [warp * 16 + line, warp * 16 + line + 8], self._turns(span.length)
        sums = [k.variable(0.0) for _ in range(columns // 2)]
        states = [LazyRow(k, heads, of_row(sums, i)) for i in range(2)]
        places = [
            Sum(row, column, variable)
            for row, state in zip(rows, states, strict=True)
            for column, variable in zip(own_columns(quarter, columns), state.sums, strict=True)
        ]
        k.prefetch(tile.hold(places, share))
        keys = SwizzledStages(k, FP16.dtype, self.stages, step, depth)
        values = SwizzledStages(k, FP16.dtype, self.stages, step, columns)
        zero, true = k.value(0), k.value(True)

        def bring(turn: Expr, has_values: bool = True) -> None:
            """The keys of this turn, and the values of the one before."""
            stage, start = turn % self.stages, turn * step
            pieces = keys.pieces(stage, zero, lambda n, d: heads.key(k, span, tile.batch, start + n, d, true))
            if has_values:
                pieces += values.pieces(
                    stage,
                    zero,
                    lambda n, c: heads.value(k, span, tile.batch, start - step + n, tile.left + c, true),
                )
            stage_all(k, pieces)

        staged = SwizzledStages(k, FP16.dtype, 1, self.rows, depth)
        stage_all(k, staged.pieces(zero, zero, lambda row, d: heads.query(k, tile.batch, tile.top + row, d)))
        for early in range(self.stages):
            if not is_fixed(turns) or early <= turns:
                bring(k.value(early), has_values=early > 0)
            k.commit_copies()
        k.wait_for_copies(self.stages - 1)
        k.barrier()
        lane = k.thread % WARP
        queries = [
            k.load_matrices(staged.shared, staged.index(zero, warp * 16 + lane % 16, d // 8 + lane // 16))
            for d in range(0, heads.depth, 16)
        ]
        dots = [[k.variable(0.0) for _ in range(self.keys // 2)] for _ in range(2)]
        firsts = [(block * self.split + share) * self.keys for block in range(2)]

        def score(turn: Expr, block: int) -> None:
            steps = enumerate(queries)
            pairs = [(a, keys.lines(turn % self.stages, firsts[block], k.value(2 * i))) for i, a in steps]
            k.warpgroup_mma(dots[block], pairs, adds=False)

        def mix(stage: Expr, block: int, powers: list[list[Expr]]) -> None:
            for left in range(0, columns, LINE):
                starts = [
                    values.lines(stage, firsts[block] + n, k.value(left // 8))
                    for n in range(0, self.keys, 16)
                ]
                pairs = [
                    (a, b._replace(transposed=True)) for a, b in zip(steps_of(powers), starts, strict=True)
                ]
                k.warpgroup_mma(sums[left // 2 :][: LINE // 2], pairs)

        def logits(turn: Expr, block: int) -> list[list[Expr]]:
            start = turn * step + firsts[block]
            at = [tile.top + row for row in rows]
            return block_logits(
                k, heads, span, tile.batch, at, start, own_columns(quarter, self.keys), dots[block]
            )

        score(zero, 0)
        score(zero, 1)
        k.warpgroup_wait(0, sums + dots[0] + dots[1])
        for state, row in zip(states, logits(zero, 0), strict=True):
            state.start(row)
        for turn in k.range(turns):
            for block in range(2):
                powers = weigh(k, states, logits(turn, block), sums + dots[1 - block])
                if block == 0:
                    k.wait_for_copies(self.stages - 2)
                    k.barrier()
                mix((turn + 1) % self.stages, block, powers)
                score(turn + 1, block)
                if block == 0:
                    if not is_fixed(turns) or turns >= self.stages:
                        with k.when(turn + self.stages <= turns):
                            bring(turn + self.stages)
                    k.commit_copies()
        k.warpgroup_wait(0, sums + dots[1])
        write_normalised(k, heads, tile, states, rows, share)
        return [k]


def _columns(heads: Heads) -> int:
    return min(2 * LINE, round_up(heads.width, LINE))
