"""The family's settings, and what they cost."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.gemm.bulk.cost import pipeline_terms
from litefuse.kernels.gemm.bulk.inputs import INPUTS, Input, PaddedRows, Squares, TapByTap
from litefuse.kernels.gemm.bulk.problem import Problem, problem_of
from litefuse.kernels.gemm.bulk.results import board_bytes
from litefuse.kernels.gemm.bulk.schedule import SPARE_REGISTERS, STEP_BYTES, Pipeline, Schedule
from litefuse.kernels.gemm.problem import earns_a_form
from litefuse.kernels.search_space import combinations, minimum, where
from litefuse.kernels.views import Memory
from litefuse.lang import Builder

# Rows, a team's warpgroups, teams, the split, and the groups that share weights.
TEAMS = [
    *((64 * count, count, 1, split, 1) for count in (1, 2, 3) for split in (1, 2, 3, 4, 8)),
    (256, 2, 1, 1, 1), (256, 2, 1, 2, 1), (384, 3, 1, 1, 1),
    (64, 1, 2, 1, 1), (64, 1, 3, 1, 1), (64, 1, 4, 1, 1), (128, 1, 2, 1, 1),
    (128, 1, 2, 1, 2), (128, 2, 1, 1, 2),
]  # fmt: skip
COLUMNS = (32, 64, 96, 128, 160, 192, 256)
MOST_STAGES, MOST_MMAS, MOST_LINES = 12, 100, 1024
"""The second are those of a turn, which is unrolled. The third are what one copy can move."""
FEWEST_STAGES = 3
"""Of a ring that goes round: one is multiplied, one awaits its release, and one is filled."""
IN_COMPANY = 0.78
"""It takes few threads and registers, so kernels of other branches run beside it."""
BARRIER_BYTES = 2048
OFFERED = 24
"""The best settings by estimate. The tuner would hardly get further."""


@dataclass(frozen=True)
class BulkMma(Schedule, Candidate):
    input: int
    """Which of `INPUTS`."""
    line_bytes: int
    name = "bulk mma"

    @classmethod
    def propose(cls, task: Task) -> Iterable[Candidate]:
        if cls not in task.notes:
            cls._insist_on(task)
            task.notes[cls] = dict(cls.ranked(task))
        proposed: dict[Candidate, float] = task.notes[cls]
        return proposed.keys()

    @classmethod
    def _insist_on(cls, task: Task) -> None:
        insist(not problem_of(task).of_floats, "tensor cores round their inputs to fp16")

    @classmethod
    def ranked(cls, task: Task, most: int = OFFERED) -> list[tuple[BulkMma, float]]:
        """The best, and the best for each form of the weights, since a model may hold that one already."""
        problem, found, others = (
            problem_of(task),
            list[tuple[BulkMma, float]](),
            list[tuple[BulkMma, float]](),
        )
        for kind in cls._inputs_for(problem):
            many: Any = cls._settings(task, INPUTS.index(kind))
            times = many._microseconds(task)
            order = np.argsort(times, kind="stable")
            forms = many.line_bytes + 256 * round_up(problem.gemm.n, many.columns)
            firsts = order[np.unique(forms[order], return_index=True)[1]]
            best = np.concatenate([firsts, order[:most]])
            fields = [np.broadcast_to(field, times.shape)[best].tolist() for field in vars(many).values()]
            pairs = list(zip(map(cls, *fields), times[best].tolist(), strict=True))
            others += pairs[: len(firsts)]
            found += pairs[len(firsts) :]
        by_time = operator.itemgetter(1)
        return sorted(dict([*sorted(found, key=by_time)[:most], *others]).items(), key=by_time)

    @classmethod
    def _inputs_for(cls, problem: Problem) -> list[type[Input]]:
        """Padded rows have the image's width in every MMA's operand, so that must be fixed."""
        window = problem.image.window
        if window.stride != (1, 1) or max(window.extent(0), window.extent(1)) > 32:
            return [] if problem.pool else [TapByTap]
        if problem.pool:
            return [Squares]
        if window.taps == 1:
            return [TapByTap]
        return [TapByTap, Squares, *[PaddedRows] * is_fixed(*problem.image.shape[1:3])]

    @classmethod
    def _settings(cls, task: Task, kind: int) -> BulkMma:
        """As arrays. The ring takes all the shared memory, or half."""
        problem, units = problem_of(task), task.capabilities.compute_units
        rows, count, teams, split, sharing, columns, line, parts, resident, boxed = combinations(
            TEAMS, COLUMNS, (32, 64, 128), (1, 2), (0, 1), (0, 1) if INPUTS[kind] is TapByTap else (0,)
        )
        source, box_bytes = INPUTS[kind](problem.hint, rows, line), boxed * problem.gemm.result_bytes
        across, turns = ceil_div(problem.gemm.n, columns), ceil_div(source.turns, split)
        jobs, weights = source.tiles * across, columns * source.taps * line
        room = task.capabilities.shared_bytes // parts - BARRIER_BYTES - resident * turns * weights
        room -= board_bytes(rows, columns, split) + box_bytes * teams * rows * columns
        lasts = (teams > 1) | ((split == 1) & (parts == 1) & (jobs > units))
        needed = turns * where(lasts, ceil_div(jobs, units), 1)
        wanted = minimum(MOST_STAGES, needed)
        stages = minimum(room // (source.stage_bytes + (1 - resident) * weights), wanted)
        each = cls(
            rows, columns, count, teams, stages, resident, split, sharing, lasts * 1, box_bytes, kind, line
        )
        can_box = problem.can_box(source, columns, split)
        fits = (
            (stages >= minimum(FEWEST_STAGES, needed))
            & (each.sums + SPARE_REGISTERS <= each.most_registers)
            & (each.sums // (columns // 2) * source.taps * line // STEP_BYTES <= MOST_MMAS)
            & (source.copied_lines <= (256 if INPUTS[kind] is TapByTap else MOST_LINES))
            & (split <= source.turns)
            & (boxed == can_box if problem.gemm.as_bytes else boxed <= can_box)
        )
        is_useful = (
            (columns < problem.gemm.n + 32)
            & ((line == 32) | (line < 4 * problem.image.shape[3]))
            & ((resident == 0) | (lasts & (across <= units)))
            & ((teams == 1) | (jobs > (teams - 1) * units))
            & ((split == 1) | (jobs * split <= units))
            & ((sharing == 1) | ((jobs > 2 * units) & lasts & (resident == 0) & (columns >= 128)))
            & ((parts == 1) | (stages < wanted))
        )
        return cls(*(x if isinstance(x, int) else x[fits & is_useful] for x in vars(each).values()))

    def _source(self, task: Task) -> Input:
        return INPUTS[self.input](problem_of(task).hint, self.rows, self.line_bytes)

    def terms(self, task: Task) -> list[float]:
        return pipeline_terms(self, self._source(task), problem_of(task), task.capabilities)

    def fitted_as(self, task: Task) -> str:
        """Bytes have weights of their own in the cost model."""
        return f"{self.name} of bytes" if problem_of(task).gemm.as_bytes else self.name

    def _microseconds(self, task: Task) -> float:
        share = IN_COMPANY if problem_of(task).conv.has_company else 1
        return share * weighted(self.fitted_as(task), self.terms(task), task.capabilities)

    def estimate(self, task: Task) -> float:
        known: float | None = task.notes.get(type(self), {}).get(self)
        return self._microseconds(task) if known is None else known

    def is_default(self, task: Task) -> bool:
        return earns_a_form(problem_of(task).conv)

    def own_weights(self, task: Task) -> Memory:
        return problem_of(task).weights(self._source(task), self.columns)

    def code_size(self, task: Task) -> float:
        return 300 + self.sums * (2 + 2 * problem_of(task).conv.outputs[0].cost)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, problem = Builder(task.capabilities), problem_of(task)
        source = INPUTS[self.input](problem.image, self.rows, self.line_bytes)
        Pipeline(k, self, problem.product(k, source, self.columns, self.box_bytes > 0)).trace(
            problem.conv.has_company
        )
        return [k]
