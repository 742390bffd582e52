"""Chooses the tasks that become a cluster's stages, and the kernel that is quickest for each as a stage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from litefuse._support.numeric import Array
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


NO_STAGE = Choice(math.inf, {})


def stage_candidates(launched: dict[Task, float], capabilities: Capabilities) -> list[dict[Task, Candidate]]:
    """For each run of tasks, and their parts, that is quicker as stages than the given microseconds."""
    apart = {task: CYCLES * (max(1.0, OVERLAP * x) if x < math.inf else 1.0) for task, x in launched.items()}
    sizes = 1, largest_cluster(capabilities)
    quickest = {task: _best(task, sizes) for task in apart}

    def runs(ranks: int) -> list[Choice]:
        """With the cycles that each saves."""
        own, found = {task: x[ranks] for task, x in quickest.items()}, []
        for is_stage, run in itertools.groupby(own, lambda task: own[task].cycles < LEEWAY * apart[task]):
            tasks = list(run) if is_stage else []
            saved = sum(apart[x] - own[x].cycles for x in tasks) - CYCLES - START * (ranks > 1)
            chosen = {part: x for task in tasks for part, x in own[task].candidates.items()}
            found += [Choice(saved, chosen)] if saved > 0 else []
        return found

    best = max(map(runs, sizes), key=lambda own: sum(x.cycles for x in own))
    return [x.candidates for x in best]


def _best(task: Task, sizes: Sequence[int]) -> dict[int, Choice]:
    """For each size of a cluster."""
    if isinstance(task.op, FusionPattern):
        parts = [_best(part, sizes) for part in task.op.parts]
        return {n: _unfused(task, [part[n] for part in parts]) for n in sizes}
    found = [dict.fromkeys(sizes, NO_STAGE)]
    if not is_fixed(*task.shape, *(size for view in task.inputs for size in view.shape)):
        return found[0]
    for family in families_of(task, FAMILIES):
        with suppress(Refusal):
            found += _best_settings(family, task, sizes)
    best = {n: min((each[n] for each in found), key=lambda x: x.cycles) for n in sizes}
    if isinstance(task.op, Conv):
        with suppress(Refusal):
            first, second = (_best(each, sizes) for each in split_prologue(task))
            best = {n: _whole_or_split(task, best[n], first[n], second[n]) for n in sizes}
    return best


def _unfused(task: Task, parts: Sequence[Choice]) -> Choice:
    chosen = {each: x for part in parts for each, x in part.candidates.items()}
    return Choice(sum(part.cycles for part in parts), {task: Unfused(), **chosen})


def _whole_or_split(task: Task, whole: Choice, first: Choice, second: Choice) -> Choice:
    if not (first.candidates and second.candidates):
        return whole
    both = UnfusedPrologue(*first.candidates.values(), *second.candidates.values())
    split = Choice(first.cycles + second.cycles, {task: both})
    # A matmul computes its input anew for each tile of columns.
    return split if task.inputs[0].cost > CHEAP_LOADS or split.cycles < whole.cycles else whole


def _best_settings(family: Any, task: Task, sizes: Sequence[int]) -> list[dict[int, Choice]]:
    operands = _operands(task)
    insist(operands.weight_bytes <= MOST_WEIGHT_BYTES, "it has too many weights")
    if not issubclass(family, SearchSpace):
        timed = ((x, _cycles(x, task, operands, sizes)) for x in family.propose(task))
        return [{n: Choice(times[n], {task: x}) for n in sizes} for x, times in timed]
    many = family.settings(task)

    def quickest(times: Array) -> Choice:
        if not len(times):
            return NO_STAGE
        n = times.argmin()
        return Choice(times[n], {task: family(*(x[n].item() for x in vars(many).values()))})

    return [{n: quickest(times) for n, times in _cycles(many, task, operands, sizes).items()}]


def _operands(task: Task) -> Operands:
    constants = [view.constant for view in task.inputs if view.constant]
    weight_bytes = sum(x.nbytes for x in constants)
    if isinstance(task.op, Conv | MatMul):
        gemm = as_gemm(task)
        weight_bytes = (
            gemm.packed.nbytes if gemm.packed else 4 * gemm.batch * gemm.n * gemm.k * gemm.has_weights
        )
    return Operands(weight_bytes, sum(x.size for x in read_by(task)))


def _cycles(setting: Any, task: Task, operands: Operands, sizes: Sequence[int]) -> dict[int, Any]:
    work: Work = setting.work(task)
    mmas = work.mmas * (80 if isinstance(setting, DirectFloatMma) else 25)
    turn = RATES[type(setting)] * work.instructions + mmas + 3 * work.loads + 20 * task.outputs[0].cost
    turn += 400 * (work.round_trips - 1) + 150 * work.barriers + 2 * work.shared_bytes / work.threads
    dealt = {n: Deal(work.groups, work.threads, n).cycles(turn, operands) for n in {1, *sizes}}
    is_stage = fits(work.threads, work.barriers) & (work.registers <= 100)
    return {n: where(is_stage, minimum(dealt[1], dealt[n]), math.inf) for n in sizes}
