"""The portable schedule: each thread multiplies a small tile in registers, straight from memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.integers import RowSums
from litefuse.kernels.gemm.operands import insist_on_kind
from litefuse.kernels.gemm.pipeline import through_registers
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.gemm.tile import Sum, Tile, exchange_bytes
from litefuse.kernels.search_space import SearchSpace, combinations, even_share, maximum, minimum, where
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.packed_bytes import dot

RUN = 4
"""Neighbouring depths of one thread in one turn."""
FETCH_REGISTERS = 96


class ThreadSums:
    """A thread's own rows × columns of sums."""

    def __init__(self, k: Builder, gemm: Gemm, rows: int, columns: int) -> None:
        self._k, zero = k, k.constant(0, gemm.sum_type)
        self.sums = [[k.variable(zero) for _ in range(columns)] for _ in range(rows)]
        self._row_sums = RowSums(k, gemm.shift, [[[total] for total in row] for row in self.sums])

    def add(self, a: Sequence[Expr], b: Sequence[Expr]) -> None:
        """Add A × B, where both come as runs of depths: A's by row, and B's by column."""
        for depth, (i, row) in product(range(RUN), enumerate(self.sums)):
            for j, total in enumerate(row):
                x, y = a[i * RUN + depth], b[j * RUN + depth]
                if total.type is Type.I32:
                    total.set(dot(self._k, x, y, total.get()))
                else:
                    total.add(x * y)
            self._row_sums.add(i, [a[i * RUN + depth]])

    def finish(self) -> None:
        self._row_sums.finish()


def beside_tensor_cores(task: Task) -> bool:
    """Whether its operands are in a form that is meant for those."""
    gemm, capabilities = as_gemm(task), task.capabilities
    return capabilities.integer_mma if gemm.as_bytes else gemm.may_round and capabilities.mma


@dataclass(frozen=True)
class DirectFma(SearchSpace):
    rows: int
    """Of one thread, as are `columns`."""
    columns: int
    threads_down: int
    threads_across: int
    split: int
    name = "direct fma"
    as_bytes: ClassVar[bool] = False

    @classmethod
    def settings(cls, task: Task) -> DirectFma:
        gemm, capabilities = as_gemm(task).hint, task.capabilities
        insist_on_kind(gemm, cls.as_bytes)
        most = capabilities.max_threads
        if not capabilities.is_gpu:
            rows = min(4, gemm.m)
            columns, down = min(8, power_of_two_from(gemm.n)), min(8, ceil_div(gemm.m, rows), most)
            return cls(*combinations([(rows, columns, down, 1, 1)]))
        columns, steps = min(4, power_of_two_from(gemm.n)), ceil_div(gemm.k, RUN)
        tall = [rows for rows in (1, 2, 4, 8) if rows == 1 or (rows <= gemm.m and rows * gemm.a_cost <= 18)]
        rows, own, across, split, threads = combinations(
            tall,
            [columns],
            (1, 2, 4, 8, 16),
            (1, 2, 4, 8, 16, 32, 64),
            [n for n in (32, 64, 128, 256) if n <= most] or [most],
        )
        down = threads // (across * split)
        return cls(rows, own, down, across, split).only(
            (down > 0)
            & (down * rows < where(threads > 32, 2 * gemm.m, 33 * rows))
            & (across * columns < 2 * gemm.n)
            & (across * columns >= min(8, gemm.n, most * columns))
            & (split <= steps)
            & (exchange_bytes(down * rows, across * columns, split) <= capabilities.shared_bytes)
        )

    @property
    def _threads(self) -> int:
        return self.threads_down * self.threads_across * self.split

    def _turns(self, gemm: Gemm) -> tuple[int, int, int]:
        """How many turns there are, how many are in flight, and the registers that one takes."""
        turns, registers = ceil_div(gemm.k, RUN * self.split), RUN * (self.rows * gemm.a_cost + self.columns)
        return turns, even_share(turns, maximum(1, FETCH_REGISTERS // registers)), registers

    def work(self, task: Task) -> Work:
        gemm = as_gemm(task).hint
        turns, ahead, registers = self._turns(gemm)
        rows, columns = self.rows * self.threads_down, self.columns * self.threads_across
        a_loads = self.rows * gemm.a_cost * RUN / min(RUN, gemm.a_run)
        sums = self.rows * self.columns
        each_turn = a_loads * ((6 if gemm.taps > 1 else 1) + 3 * (gemm.a_cost > 1)) + RUN * sums
        b = gemm.b_reading(RUN, RUN)
        b_loads = RUN if gemm.weights else RUN * maximum(1, self.columns * b.loads)
        each_turn += b_loads + RUN * self.columns * b.arithmetic
        if beside_tensor_cores(task):  # it converts fp16 values, and its loads of weights are apart
            each_turn += RUN * (self.rows + self.columns)
            b_loads = b_loads * self.columns
        lines = minimum(self.threads_down, 32 / minimum(32, self.threads_across * minimum(self.split, 8)))
        ending = 40 + ceil_div(sums, self.split) * (2 + 2 * task.outputs[0].cost + self.split) + sums
        return Work(
            groups=gemm.batch * ceil_div(gemm.m, rows) * ceil_div(gemm.n, columns),
            threads=self._threads,
            registers=sums + minimum(160, ahead * registers),
            round_trips=ceil_div(turns, ahead),
            loads=turns * (a_loads * maximum(1, lines / 4) + b_loads),
            instructions=turns * each_turn + ending,
            code=minimum(turns, 2 * ahead) * each_turn + ending,
            group_bytes=task.storage.itemsize * gemm.k * (minimum(rows, gemm.m) / gemm.taps**0.5 + columns),
            barriers=self.split > 1,
            narrow_stores=sums / self.split * gemm.narrow_stores,
            shared_bytes=exchange_bytes(rows, columns, self.split),
        )

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities), as_gemm(task)
        width = self.columns * self.threads_across
        tile = Tile(k, gemm, self._threads, self.rows * self.threads_down, width, self.split)
        down, share, across = k.unravel(k.thread, (self.threads_down, self.split, self.threads_across))
        rows = [down * self.rows + i for i in range(self.rows)]
        columns = [across * self.columns + j for j in range(self.columns)]
        own, b = ThreadSums(k, gemm, self.rows, self.columns), gemm.b()

        def fetch(turn: Expr) -> list[Expr]:
            depths = [(turn * self.split + share) * RUN + i for i in range(RUN)]
            weights = [b(k, tile.batch, tile.left + column, depth) for column in columns for depth in depths]
            return weights + [
                gemm.a(k, tile.batch, tile.top + row, depth) for row in rows for depth in depths
            ]

        def multiply(fetched: list[Expr]) -> None:
            own.add(fetched[RUN * self.columns :], fetched)

        turns, ahead = ceil_div(gemm.k, RUN * self.split), self._turns(gemm.hint)[1]
        places = [
            Sum(row, column, own.sums[i][j]) for i, row in enumerate(rows) for j, column in enumerate(columns)
        ]
        early = tile.hold(places, share)
        through_registers(k, turns, ahead if task.capabilities.is_gpu else 0, fetch, multiply, early)
        own.finish()
        tile.write()
        return [k]


class DirectDot(DirectFma):
    """Each multiply-add takes four bytes of either operand."""

    name = "direct dot"
    as_bytes = True
