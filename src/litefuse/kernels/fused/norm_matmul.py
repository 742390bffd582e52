"""A layer or RMS norm and the dense layer after it.

A group holds its rows whole, in the registers that feed the tensor cores, and normalises them there. Each
group along the columns does so again, which pays while the rows are few.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div
from litefuse.ir.ops.rows import LayerNorm
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.fused.parts import Intercepted, is_pointwise, is_result, parts_of
from litefuse.kernels.fused.register_mma import fits, joined, lines, mma_counts, own_depths
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.matrices import blocks, with_matrices
from litefuse.kernels.gemm.operands import multiply, operands_for
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.tile import Tile, exchange_bytes
from litefuse.kernels.search_space import SearchSpace, combinations, maximum, minimum
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP


class NormAndMatmul(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        norm, dense = parts
        return (
            isinstance(norm.op, LayerNorm)
            and is_pointwise(dense)
            and is_result(dense.inputs[0], norm)
            and as_gemm(dense).k == norm.shape[-1]
            and not as_gemm(dense).as_bytes
        )


@dataclass(frozen=True)
class FusedNormMatmul(SearchSpace):
    rows: int
    """A warp's fragments, as are `columns`."""
    columns: int
    warps: int
    """Along the rows."""
    split: int
    """Warps along the depth."""
    name = "fused norm matmul"

    @classmethod
    def settings(cls, task: Task) -> FusedNormMatmul:
        dense = parts_of(task)[1]
        kind = operands_for(dense)
        gemm = kind.insist_on(dense)
        insist(is_fixed(as_gemm(dense).k), "it assumes a fixed depth")
        steps, down, across = ceil_div(gemm.k, kind.turn), ceil_div(gemm.m, 16), ceil_div(gemm.n, 8)
        widths = {ceil_div(across, ceil_div(across, n)) for n in (1, 2, 4, 6, 8, 12, 16)}
        splits = {ceil_div(steps, ceil_div(steps, n)) for n in (1, 2, 4, 8, 16)}
        each = cls(*combinations((1, 2), sorted(widths), (1, 2, 4), sorted(splits)))
        is_busy = (each.rows * each.warps < 2 * down) & (each.warps * each.split <= 16)
        return each.only(is_busy & fits(each.work(task), task.capabilities))

    def _depth(self, task: Task) -> int:
        """Of one warp."""
        dense = parts_of(task)[1]
        turn = operands_for(dense).turn
        return turn * ceil_div(as_gemm(dense).k, turn * self.split)

    def work(self, task: Task) -> Work:
        norm, dense = parts_of(task)
        gemm, depth, threads = as_gemm(dense).hint, self._depth(task), WARP * self.warps * self.split
        rows, columns = 16 * self.rows * self.warps, 8 * self.columns
        held, sums, cost = self.rows * depth / 2, 4 * self.rows * self.columns, max(1, norm.inputs[0].cost)
        kind, ops = operands_for(dense), norm.outputs[0].cost - 1
        mmas, multiplying = mma_counts(kind, self.rows, self.columns, depth)
        instructions = 60 + held * (5 + cost + ops / 2) + self.rows * 8 * (4 + self.split) + multiplying
        instructions += sums * (2 + 2 * dense.outputs[0].cost) / self.split + sums * 2 * (self.split > 1)
        b_loads, unpacking = (self.columns * depth / 4 * x for x in gemm.b_reading(1, kind.vector))
        instructions += unpacking
        work = Work(
            groups=ceil_div(gemm.m, rows) * ceil_div(gemm.n, columns),
            threads=threads,
            registers=maximum(held * cost + ops * depth / 8, held / kind.packed + sums)
            + self.columns * depth / kind.vector,
            round_trips=1,
            loads=held * cost * 2 / kind.vector + b_loads + sums / 4 / self.split,
            instructions=instructions,
            code=instructions,
            group_bytes=kind.dtype.itemsize * gemm.k * (minimum(rows, gemm.m) + columns),
            mmas=mmas,
            barriers=3 * (self.split > 1),
            shared_bytes=exchange_bytes(rows, columns, self.split) + 16 * self.rows * threads,
        )
        return with_matrices(work, task.capabilities, sum(blocks(self.rows, self.columns, depth)))

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, (norm, dense) = Builder(task.capabilities, spends_registers=True), parts_of(task)
        assert isinstance(norm.op, LayerNorm)
        gemm, inner, threads = as_gemm(dense), Intercepted(norm), WARP * self.warps * self.split
        tile = Tile(k, gemm, threads, 16 * self.rows * self.warps, 8 * self.columns, self.split)
        share, warp, line, _ = k.unravel(k.thread, (self.split, self.warps, 8, 4))
        kind, top, shape = operands_for(dense), warp * (16 * self.rows), (gemm.m, gemm.k)
        fragments = WarpTile(k, self.rows, self.columns, dense.storage.itemsize)
        rows = [k.min(tile.top + top + i * 8 + line, gemm.m - 1) for i in range(2 * self.rows)]
        columns = [tile.left + fragments.column(j * 8 + line) for j in range(self.columns)]
        depths = own_depths(k, kind, self._depth(task), share * self._depth(task))
        weight = gemm.b()

        b = lines(k, kind, lambda column, depth: weight(k, tile.batch, column, depth), columns, depths)
        held = [[norm.inputs[0].at(k, shape, (row, d), d < gemm.k) for d in depths] for row in rows]
        slots = [[inner.task.outputs[0].slot(k, shape, (row, d), d < gemm.k) for d in depths] for row in rows]
        needs = [
            *joined(b, held, list(map(operands_of, slots))),
            *tile.hold(fragments.places(top, k.value(0)), share),
        ]
        k.prefetch(needs)
        k.start_loads(needs)

        def totals(terms: Sequence[Sequence[Expr]]) -> list[Expr]:
            sums = combine_in_team(k, [pairwise(operator.add, row) for row in terms], operator.add, 4)
            return combine_in_team(k, sums, operator.add, self.split, WARP * self.warps)

        def within(values: Sequence[Expr]) -> list[Expr]:
            return [k.select(depth < gemm.k, x, 0.0) for depth, x in zip(depths, values, strict=True)]

        centred = held
        if norm.op.centres:
            # A true division, so that a row of equal numbers centres to zeros.
            means = [total / float(gemm.k) for total in totals(held)]
            centred = [within([x - mean for x in row]) for row, mean in zip(held, means, strict=True)]
        variances = [total * (1 / gemm.k) for total in totals([[x * x for x in row] for row in centred])]
        a = []
        for row, own, variance in zip(centred, slots, variances, strict=True):
            scale = k.call("rsqrt", variance + norm.op.epsilon)
            normed = [inner.through(slot, x * scale) for slot, x in zip(own, row, strict=True)]
            a.append(kind.registers(k, within(normed)))
        multiply(k, fragments.sums, a, b, gemm)
        tile.write()
        return [k]
