"""A matmul of a few rows: a team of threads for each result, which adds its sums up by shuffles.

Nothing has a shorter chain of dependent steps. Only stages take it, since a launch would hide that.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.gemm.fma_direct import RUN, ThreadSums
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.reading import Reading, reading
from litefuse.kernels.teams import combine_in_team
from litefuse.lang import Builder
from litefuse.lang.ir import WARP

MOST_ROWS = 4
MOST_LOADS = 64
"""Of a thread's elements of A."""


@dataclass(frozen=True)
class TeamDot(Candidate):
    team: int
    name = "team dot"

    @classmethod
    def propose(cls, task: Task) -> Iterator[TeamDot]:
        gemm = as_gemm(task)
        insist(gemm.m <= MOST_ROWS, "each row would read the weights again")
        for team in (1 << n for n in range(10)):
            is_short = RUN * ceil_div(gemm.k, RUN * team) * gemm.a_cost <= MOST_LOADS
            if is_short and team <= min(
                power_of_two_from(ceil_div(gemm.k, RUN)), task.capabilities.max_threads
            ):
                yield cls(team)

    @property
    def _threads(self) -> int:
        return max(WARP, self.team)

    def work(self, task: Task) -> Work:
        gemm = as_gemm(task)
        turns, b = ceil_div(gemm.k, RUN * self.team), gemm.b_reading(1, RUN)
        if TeamDot not in task.notes:
            task.notes[TeamDot] = reading(task, gemm.a, gemm.batch, 1, RUN)
        a: Reading = task.notes[TeamDot]
        loads, arithmetic = turns * RUN * a.loads, turns * RUN * (1 + a.arithmetic + b.arithmetic / 2)
        instructions = (
            30
            + loads
            + arithmetic
            + 12 * math.log2(self.team)
            + min(self.team, WARP)
            + 2 * task.outputs[0].cost
        )
        groups = ceil_div(gemm.batch * gemm.m * gemm.n * self.team, self._threads)
        barriers = self.team > WARP
        return Work(groups, self._threads, RUN * turns, 1, loads, instructions, instructions, 0, 0, barriers)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities), as_gemm(task)
        shape = gemm.batch, gemm.m, gemm.n
        count, teams = math.prod(shape), self._threads // self.team
        (group,) = k.grid(self._threads, ceil_div(count, teams))
        item, member = group * teams + k.thread // self.team, k.thread % self.team
        batch, row, column = k.unravel(k.min(item, count - 1), shape)
        turns, b = range(ceil_div(gemm.k, RUN * self.team)), gemm.b()
        runs = [[(turn * self.team + member) * RUN + i for i in range(RUN)] for turn in turns]
        weights = [[b(k, batch, column, depth) for depth in run] for run in runs]
        values = [[gemm.a(k, batch, row, depth) for depth in run] for run in runs]
        slot = gemm.slot(k, batch, row, column, (item < count) & (member < 1))
        k.prefetch([*(x for run in (*weights, *values) for x in run), *slot.operands])
        k.start_loads([*(x for run in values for x in run), *slot.operands])
        sums = ThreadSums(k, gemm, 1, 1)
        for pair in zip(values, weights, strict=True):
            sums.add(*pair)
        sums.finish()
        slot.write(combine_in_team(k, [sums.sums[0][0].get()], operator.add, self.team)[0])
        return [k]
