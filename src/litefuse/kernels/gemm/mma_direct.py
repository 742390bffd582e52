"""Tensor cores fed straight from memory, for the small layers whose time is all latency.

Nothing is staged and no barrier stands before the MMAs. A matmul doesn't care in which order the
depths come, as long as A and B agree, so each thread loads a run of neighbouring depths as one vector.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.matrices import blocks, can_launch, with_matrices
from litefuse.kernels.gemm.operands import FP16, INT8, TF32, Operands, adding_to
from litefuse.kernels.gemm.pipeline import through_registers
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.gemm.tile import Tile, TileMaker, exchange_bytes
from litefuse.kernels.search_space import SearchSpace, combinations, even_share, maximum, minimum, whole
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

FETCH_REGISTERS = 112


@dataclass(frozen=True)
class DirectMma(SearchSpace):
    rows: int
    """A warp's fragments, as are `columns`."""
    columns: int
    warps: int
    """Along the rows."""
    split: int
    """Warps along the depth."""
    name = "direct mma"
    kind: ClassVar[Operands] = FP16

    @classmethod
    def _run(cls, gemm: Gemm) -> int:
        """Depths of one thread in one turn; four threads share a row."""
        return cls.kind.vector if gemm.k > cls.kind.step else 4 if gemm.k > 8 else 2

    @classmethod
    def settings(cls, task: Task) -> DirectMma:
        gemm = cls.kind.insist_on(task)
        steps, down, across = ceil_div(gemm.k, 4 * cls._run(gemm)), ceil_div(gemm.m, 16), ceil_div(gemm.n, 8)
        # Only the least size that reaches each count of tiles, or of turns.
        widths = {ceil_div(across, ceil_div(across, n)) for n in (1, 2, 3, 4, 6, 8, 12, 16)} | {1, 2, 4, 8}
        splits = {ceil_div(steps, ceil_div(steps, n)) for n in (1, 2, 4, 8, 16)}
        each = cls(
            *combinations(
                (1, 2, 4) if gemm.a_cost <= 4 else (1,), sorted(widths), (1, 2, 4, 8), sorted(splits)
            )
        )
        return each.only(
            (each.rows * each.warps < 2 * down)
            & (each.columns <= across)
            & (each.rows * each.columns <= 16)
            & (each.warps * each.split <= 16)
        )

    def weigh(self, task: Task) -> tuple[bool, float]:
        work, capabilities = self.work(task), task.capabilities
        has_registers = work.threads * (work.registers + 32) <= 65536
        return has_registers & can_launch(work, capabilities), microseconds(self.name, work, capabilities)

    def _turns(self, gemm: Gemm) -> tuple[int, int, float]:
        """How many turns there are, how many are in flight, and the registers that one takes."""
        turns = ceil_div(gemm.k, 4 * self._run(gemm) * self.split)
        spread = 1 if gemm.a_run >= 2 else self.kind.packed
        registers = (2 * self.rows * gemm.a_cost * spread + self.columns) * self._run(gemm) / self.kind.packed
        budget = minimum(
            FETCH_REGISTERS, 2048 // (self.warps * self.split) - 40 - 4 * self.rows * self.columns
        )
        budget -= self._spare_registers
        return turns, even_share(turns, maximum(1, whole(budget // registers))), registers

    @property
    def _spare_registers(self) -> int:
        """What a matmul needs beyond its operands and sums."""
        return 8 * self.rows + 12 if self.kind is TF32 else 0

    def work(self, task: Task) -> Work:
        gemm = as_gemm(task).hint
        turns, ahead, registers = self._turns(gemm)
        run, rows, columns = self._run(gemm), 16 * self.rows * self.warps, 8 * self.columns
        a_loads = minimum(2 * self.rows, gemm.m) * gemm.a_cost * run / min(run, gemm.a_run)
        b_loads, b_arithmetic = (self.columns * run * x for x in gemm.b_reading(1, run))
        mmas = self.rows * self.columns * ceil_div(run, 2 * self.kind.packed)
        a_extra = (6 if gemm.taps > 1 else 1) + (1.5 * run if gemm.a_cost > 1 else 0)
        each_turn = a_loads * (1 + a_extra) + b_loads + b_arithmetic + mmas
        sums = 4 * self.rows * self.columns
        ending = 40 + sums * (2 + 2 * task.outputs[0].cost) / self.split + sums * 2 * (self.split > 1)
        lines = minimum(rows, gemm.m) * max(1, gemm.a_cost / 4) / gemm.taps**0.5 + columns
        work = Work(
            groups=gemm.batch * ceil_div(gemm.m, rows) * ceil_div(gemm.n, columns),
            threads=WARP * self.warps * self.split,
            registers=sums + self._spare_registers + minimum(160, ahead * registers),
            round_trips=ceil_div(turns, ahead),
            loads=turns * (2 * a_loads + b_loads * (1 if gemm.has_weights else 2)) + sums / 4 / self.split,
            instructions=turns * each_turn + ending,
            code=minimum(turns, 2 * ahead) * each_turn + ending,
            group_bytes=self.kind.dtype.itemsize * gemm.k * lines,
            mmas=turns * mmas,
            barriers=self.split > 1,
            narrow_stores=sums / self.split * gemm.narrow_stores,
            shared_bytes=exchange_bytes(rows, columns, self.split),
        )
        operands, results = blocks(self.rows, self.columns, 4 * run)
        return with_matrices(work, task.capabilities, turns * operands + results)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task, make_tile: TileMaker = Tile) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities, spends_registers=True), as_gemm(task)
        run = self._run(gemm.hint)
        tile = make_tile(
            k, gemm, WARP * self.warps * self.split, 16 * self.rows * self.warps, 8 * self.columns, self.split
        )
        share, warp, line, quarter = k.unravel(k.thread, (self.split, self.warps, 8, 4))
        top = warp * (16 * self.rows)
        fragments = WarpTile(k, self.rows, self.columns, gemm.result_bytes, gemm.sum_type)
        b, watch = gemm.b(), tile.watcher(top, self.rows, share, self.split)

        def fetch(turn: Expr) -> list[Expr]:
            """Registers of depths: those of each of the thread's columns, then of each of its rows."""
            first = ((turn * self.split + share) * 4 + quarter) * run
            depths = [first + i for i in range(run)]
            columns = [tile.left + fragments.column(j * 8 + line) for j in range(self.columns)]
            rows = [tile.top + top + i * 8 + line for i in range(2 * self.rows)]
            values = [b(k, tile.batch, column, depth) for column in columns for depth in depths]
            values += [gemm.a(k, tile.batch, row, depth) for row in rows for depth in depths]
            return self.kind.registers(k, values)

        def lines(fetched: list[Expr]) -> tuple[list[list[Expr]], list[list[Expr]]]:
            count = run // self.kind.packed
            each = [fetched[i : i + count] for i in range(0, len(fetched), count)]
            if watch:
                watch(each[self.columns :])
            return each[self.columns :], each[: self.columns]

        turns, ahead = ceil_div(gemm.k, 4 * run * self.split), self._turns(gemm.hint)[1]
        early = tile.hold(fragments.places(top, k.value(0)), share)
        with adding_to(k, fragments.sums, gemm) as add:
            through_registers(k, turns, ahead, fetch, lambda fetched: add(*lines(fetched)), early)
        tile.write()
        return [k]


class DirectFloatMma(DirectMma):
    name = "direct float mma"
    kind = TF32


class DirectIntegerMma(DirectMma):
    name = "direct integer mma"
    kind = INT8
