"""The settings of the pipeline for floats, and what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.gemm.bulk.cost import float_terms
from litefuse.kernels.gemm.bulk.family import BARRIER_BYTES, MOST_LINES, MOST_STAGES, BulkMma
from litefuse.kernels.gemm.bulk.float_schedule import FloatPipeline, FloatSchedule
from litefuse.kernels.gemm.bulk.halves import STEP, growth
from litefuse.kernels.gemm.bulk.inputs import BLOCK, INPUTS, SIDE, Input, PaddedRows, TapByTap
from litefuse.kernels.gemm.bulk.problem import Problem, problem_of
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import combinations, minimum, where
from litefuse.lang import Builder
from litefuse.lang.ir import Floats

# A team's warpgroups, teams, the split, the groups that a compute unit has room for, and resident weights.
TEAMS = [
    (count, teams, split, parts, resident)
    for count, teams in ((1, 1), (1, 2), (1, 3), (2, 1), (3, 1), (4, 1))
    for split in (1, 2, 3, 4, 6, 8)
    for parts, resident in ((1, 0), (2, 0), (1, 1))
    if not resident or teams == split == 1
]
COLUMNS = (32, 64, 96, 128)
MOST_STEPS = 18
"""Of a turn. The tensor cores' rounding grows with them."""


@dataclass(frozen=True)
class BulkFloatMma(FloatSchedule, BulkMma):
    name = "bulk float mma"

    @classmethod
    def _insist_on(cls, task: Task) -> None:
        problem = problem_of(task)
        insist(problem.of_floats, "it multiplies only floats")
        insist(as_gemm(problem.conv).is_even, "some weights are zero, or tiny beside the others")

    @classmethod
    def _inputs_for(cls, problem: Problem) -> list[type[Input]]:
        """Only the likeliest. Tap by tap, the input would be split again for each tap."""
        kinds, width = super()._inputs_for(problem), problem.hint.pixels[2]
        if problem.image.window.taps > MOST_STEPS:
            return [kind for kind in kinds if kind is TapByTap]
        return [kind for kind in kinds if kind is not PaddedRows or (width < BLOCK and width % SIDE)][-1:]

    @classmethod
    def _settings(cls, task: Task, kind: int) -> BulkFloatMma:
        problem, units = problem_of(task), task.capabilities.compute_units
        lines = (64, 128, 192, 256) if INPUTS[kind] is TapByTap else (64, 128)
        widths = [n for n in COLUMNS if n < problem.gemm.n + 32]
        count, teams, split, parts, resident, columns, line = combinations(TEAMS, widths, lines)
        source = INPUTS[kind](problem.hint, BLOCK * count, line)
        across, turns = ceil_div(problem.gemm.n, columns), ceil_div(source.turns, split)
        jobs, weights = source.tiles * across, columns * source.taps * line
        lasts = (teams == 1) & (split == 1) & (parts == 1) & (jobs > units)
        empty = cls(source.rows, columns, count, teams, 0, resident, split, 1, lasts * 1, 0, kind, line)
        room = task.capabilities.shared_bytes // parts - BARRIER_BYTES - empty.shared_bytes(source)
        needed = turns * where(lasts, ceil_div(jobs, units), 1)
        wanted = minimum(MOST_STAGES, needed)
        stages = minimum(room // (source.stage_bytes + (1 - resident) * weights), wanted)
        # A team that skipped a phase of a stage could take the one before it for its own.
        each = replace(empty, stages=stages - stages % teams * (stages < needed))
        fits = (
            (each.stages >= minimum(where(source.taps > 2, 2, 3), needed))
            & (each.registers(source) <= each.most_registers)
            & (source.taps * source.channels <= MOST_STEPS * STEP)
            & (source.copied_lines <= (256 if INPUTS[kind] is TapByTap else MOST_LINES))
            & (split <= source.turns)
        )
        is_useful = (
            (line < 4 * problem.image.shape[3] + 64)
            & ((resident == 0) | (lasts & (across <= units)))
            & (teams <= turns)
            & ((teams == 1) | (jobs <= units))
            & ((split == 1) | (jobs * split <= units))
            & ((parts == 1) | (stages < wanted))
        )
        return cls(*(x if isinstance(x, int) else x[fits & is_useful] for x in vars(each).values()))

    def terms(self, task: Task) -> list[float]:
        return float_terms(self, self._source(task), problem_of(task), task.capabilities)

    def _microseconds(self, task: Task) -> float:
        return weighted(self.name, self.terms(task), task.capabilities)

    def code_size(self, task: Task) -> float:
        return 300 + super().code_size(task)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, problem = Builder(task.capabilities), problem_of(task)
        source = INPUTS[self.input](problem.image, self.rows, self.line_bytes)
        grown = growth(source.taps * source.channels // STEP, problem.gemm.b_floats is not Floats.MODERATE)
        product = problem.product(k, source, self.columns, False)
        FloatPipeline(k, self, product, grown).trace(problem.conv.has_company)
        return [k]
