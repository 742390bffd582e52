"""Chooses the tasks that become a cluster's stages, and the kernel that is quickest for each as a stage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from litefuse.compiler.merging.dealing import CYCLES, START, Deal, Operands, fits, largest_cluster
from litefuse.compiler.registry import Unfused, families_of
from litefuse.ir.formula import Formula
from litefuse.ir.ops.linear import Conv, MatMul
from litefuse.ir.ops.movement import Concat
from litefuse.ir.ops.recurrent import Lstm
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, FusionPattern, Refusal, Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.fused.parts import read_by
from litefuse.kernels.gemm.fma_direct import DirectDot, DirectFma
from litefuse.kernels.gemm.mma_direct import DirectFloatMma, DirectIntegerMma, DirectMma
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.team_dot import TeamDot
from litefuse.kernels.gemm.unfused import CHEAP_LOADS, UnfusedPrologue, split_prologue
from litefuse.kernels.lstm_teams import SequenceLstm, StepLstm
from litefuse.kernels.pointwise import AlignedConcat, GeneralConcat, Pointwise
from litefuse.kernels.reduce import TeamReduce
from litefuse.kernels.row_norm import TeamRowNorm
from litefuse.kernels.search_space import SearchSpace, minimum, where
from litefuse.lang import Capabilities

OVERLAP = 0.75
"""What small launches in a row take, of their estimates."""
LEEWAY = 2
"""One stage may take so many times as long as a launch, if that keeps a run whole."""
MOST_WEIGHT_BYTES = 768 << 10
"""Of one stage. More than a cluster's registers take early are read faster by the whole device."""
RATES: dict[type, float] = {
    DirectMma: 0.8,
    DirectIntegerMma: 0.8,
    DirectFloatMma: 2.6,
    DirectFma: 2.8,
    DirectDot: 2.8,
    TeamDot: 1.6,
    TeamReduce: 4.0,
    TeamRowNorm: 5.0,
    StepLstm: 2.5,
    SequenceLstm: 2.5,
    Pointwise: 0.8,
    AlignedConcat: 1.5,
    GeneralConcat: 1.5,
}
"""Cycles after a stage's wait for each instruction of its `Work`, as timed on an H200."""
MATMULS = DirectMma, DirectFloatMma, DirectFma, DirectIntegerMma, DirectDot, TeamDot
FAMILIES: dict[type, Sequence[Any]] = {
    Conv: MATMULS,
    MatMul: MATMULS,
    Reduce: [TeamReduce],
    RowNorm: [TeamRowNorm],
    Lstm: [StepLstm, SequenceLstm],
    Concat: [AlignedConcat, GeneralConcat],
    Formula: [Pointwise],
}
"""Those that read their operands straight from memory, and can say what `work` they do."""


class Choice(NamedTuple):
    cycles: float
    candidates: dict[Task, Candidate]


def stage_candidates(launched: dict[Task, float], capabilities: Capabilities) -> list[dict[Task, Candidate]]:
    """For each run of tasks, and their parts, that is quicker as stages than the given microseconds."""
    apart = {task: CYCLES * (max(1.0, OVERLAP * x) if x < math.inf else 1.0) for task, x in launched.items()}

    def runs(ranks: int) -> list[Choice]:
        """With the cycles that each saves."""
        own, found = {task: _best(task, ranks) for task in apart}, []
        for is_stage, run in itertools.groupby(own, lambda task: own[task].cycles < LEEWAY * apart[task]):
            tasks = list(run) if is_stage else []
            saved = sum(apart[x] - own[x].cycles for x in tasks) - CYCLES - START * (ranks > 1)
            chosen = {part: x for task in tasks for part, x in own[task].candidates.items()}
            found += [Choice(saved, chosen)] if saved > 0 else []
        return found

    best = max(map(runs, (1, largest_cluster(capabilities))), key=lambda own: sum(x.cycles for x in own))
    return [x.candidates for x in best]


def _best(task: Task, ranks: int) -> Choice:
    if isinstance(task.op, FusionPattern):
        parts = [_best(part, ranks) for part in task.op.parts]
        chosen = {each: x for part in parts for each, x in part.candidates.items()}
        return Choice(sum(part.cycles for part in parts), {task: Unfused(), **chosen})
    found = [Choice(math.inf, {})]
    if not is_fixed(*task.shape, *(size for view in task.inputs for size in view.shape)):
        return found[0]
    for family in families_of(task, FAMILIES):
        with suppress(Refusal):
            found += _best_setting(family, task, ranks)
    if isinstance(task.op, Conv):
        with suppress(Refusal):
            first, second = (_best(each, ranks) for each in split_prologue(task))
            if first.candidates and second.candidates:
                both = UnfusedPrologue(*first.candidates.values(), *second.candidates.values())
                # A matmul computes its input anew for each tile of columns.
                found = found[: 1 if task.inputs[0].cost > CHEAP_LOADS else None]
                found.append(Choice(first.cycles + second.cycles, {task: both}))
    return min(found, key=lambda x: x.cycles)


def _best_setting(family: Any, task: Task, ranks: int) -> list[Choice]:
    operands = _operands(task)
    insist(operands.weight_bytes <= MOST_WEIGHT_BYTES, "it has too many weights")
    if not issubclass(family, SearchSpace):
        return [Choice(_cycles(x, task, operands, ranks), {task: x}) for x in family.propose(task)]
    many = family.settings(task)
    times = _cycles(many, task, operands, ranks)
    picks = np.argsort(times, kind="stable")[:1]
    return [Choice(times[n], {task: family(*(x[n].item() for x in vars(many).values()))}) for n in picks]


def _operands(task: Task) -> Operands:
    constants = [view.constant for view in task.inputs if view.constant]
    weight_bytes = sum(x.nbytes for x in constants)
    if isinstance(task.op, Conv | MatMul):
        gemm = as_gemm(task)
        weight_bytes = (
            gemm.packed.nbytes if gemm.packed else 4 * gemm.batch * gemm.n * gemm.k * gemm.has_weights
        )
    return Operands(weight_bytes, sum(x.size for x in read_by(task)))


def _cycles(setting: Any, task: Task, operands: Operands, ranks: int) -> Any:
    work: Work = setting.work(task)
    mmas = work.mmas * (80 if isinstance(setting, DirectFloatMma) else 25)
    turn = RATES[type(setting)] * work.instructions + mmas + 3 * work.loads + 20 * task.outputs[0].cost
    turn += 400 * (work.round_trips - 1) + 150 * work.barriers + 2 * work.shared_bytes / work.threads
    least = minimum(*(Deal(work.groups, work.threads, n).cycles(turn, operands) for n in (1, ranks)))
    return where(fits(work.threads, work.barriers) & (work.registers <= 100), least, math.inf)
