"""How a stage's groups are dealt out to a cluster's warps, how long it then takes, and which kernel suits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.compiler.registry import Unfused
from litefuse.ir.formula import Formula
from litefuse.ir.ops.linear import Conv, MatMul
from litefuse.ir.ops.movement import Concat
from litefuse.ir.ops.recurrent import Lstm
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, FusionPattern, Refusal, Task
from litefuse.kernels.cost import Work
from litefuse.kernels.gemm.fma_direct import DirectDot, DirectFma
from litefuse.kernels.gemm.mma_direct import DirectFloatMma, DirectIntegerMma, DirectMma
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.unfused import CHEAP_LOADS, UnfusedPrologue, split_prologue
from litefuse.kernels.lstm import StepLstm
from litefuse.kernels.pointwise import AlignedConcat, GeneralConcat, Pointwise
from litefuse.kernels.reduce import TeamReduce
from litefuse.kernels.row_norm import TeamRowNorm
from litefuse.kernels.search_space import SearchSpace, even_share, maximum, minimum, where
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

THREADS = 512
WARPS = THREADS // WARP
MOST_RANKS = 16
CYCLES = 1900
"""In a microsecond."""
EXCHANGE, START = 300, 600
"""The cycles of passing a result to other groups, and those that a cluster takes longer to start."""
LEEWAY = 2
"""A stage may seem so many times as slow as a launch: `Work` counts what it does before its wait too."""
FETCHED = 40
"""Bytes of weights that reach a group in a cycle."""
MATMULS = DirectMma, DirectFloatMma, DirectFma, DirectIntegerMma, DirectDot
FAMILIES: dict[type, Sequence[Any]] = {
    Conv: MATMULS,
    MatMul: MATMULS,
    Reduce: [TeamReduce],
    RowNorm: [TeamRowNorm],
    Lstm: [StepLstm],
    Concat: [AlignedConcat, GeneralConcat],
    Formula: [Pointwise],
}
"""Those that read their operands straight from memory, and can say what `work` they do."""


class Deal(NamedTuple):
    """Each rank takes a run of a kernel's groups. With one rank, each of the cluster's groups runs them all.

    Its fields may be arrays, as a search space's are.
    """

    groups: int
    threads: int
    ranks: int

    @property
    def share(self) -> int:
        return ceil_div(self.groups, self.ranks)

    @property
    def slots(self) -> int:
        """The groups that a rank runs at a time."""
        return even_share(self.share, maximum(1, THREADS // self.threads))

    @property
    def turns(self) -> int:
        return ceil_div(self.share, self.slots)

    @property
    def warps(self) -> int:
        return self.slots * self.threads // WARP

    def cycles(self, instructions: float, weight_bytes: int, waits: float = 0) -> float:
        """`waits` are further cycles of each turn. Warps that a stage leaves free prepare the next ones."""
        turn = 80 + waits + 15 * self.warps + instructions * maximum(3.0, 0.3 * self.warps)
        running = self.turns * (turn + 250) - 250
        return maximum(running, weight_bytes / self.ranks / FETCHED) + EXCHANGE * (self.ranks > 1)


def largest_cluster(capabilities: Capabilities) -> int:
    """Only a whole chip is sure to have 16 compute units side by side."""
    return min(capabilities.clusters, MOST_RANKS, 16 if capabilities.compute_units > 100 else 8)


def fits(threads: Any, meets: Any) -> Any:
    """Whether such groups can be dealt out. Those with barriers need `Guest.on_own_warps`."""
    return (threads % WARP == 0) & (threads <= THREADS) & ((meets == 0) | (threads & threads - 1 == 0))


class Choice(NamedTuple):
    cycles: float
    candidates: dict[Task, Candidate]


def stage_candidates(launched: dict[Task, float], capabilities: Capabilities) -> dict[Task, Candidate]:
    """For the tasks, and their parts, that take less time as stages than the microseconds that are given."""

    def choice(ranks: int) -> Choice:
        total, chosen = START * float(ranks > 1), dict[Task, Candidate]()
        for task, microseconds in launched.items():
            own = _best(task, ranks)
            apart = LEEWAY * CYCLES * max(microseconds, 1 + capabilities.launch_microseconds)
            total += min(own.cycles, apart)
            chosen |= own.candidates if own.cycles < apart else {}
        return Choice(total, chosen)

    return min(map(choice, (1, largest_cluster(capabilities))), key=lambda x: x.cycles).candidates


def _best(task: Task, ranks: int) -> Choice:
    if isinstance(task.op, FusionPattern):
        parts = [_best(part, ranks) for part in task.op.parts]
        chosen = {each: x for part in parts for each, x in part.candidates.items()}
        return Choice(sum(part.cycles for part in parts), {task: Unfused(), **chosen})
    found = [Choice(math.inf, {})]
    if not is_fixed(*task.shape, *(size for view in task.inputs for size in view.shape)):
        return found[0]
    for family in next((FAMILIES[kind] for kind in type(task.op).__mro__ if kind in FAMILIES), ()):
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
    if issubclass(family, SearchSpace):
        many, gemm = family.settings(task), as_gemm(task)
        words = gemm.batch * gemm.n * gemm.k * gemm.has_weights
        times = _cycles(many.work(task), ranks, gemm.packed.nbytes if gemm.packed else 4 * words)
        picks = np.argsort(times)[:1]
        return [Choice(times[n], {task: family(*(x[n].item() for x in vars(many).values()))}) for n in picks]
    weights = sum(view.constant.nbytes for view in task.inputs if view.constant)
    return [Choice(_cycles(x.work(task), ranks, weights), {task: x}) for x in family.propose(task)]


def _cycles(work: Work, ranks: int, weight_bytes: int) -> Any:
    waits = 400 * (work.round_trips - 1) + 80 * work.barriers + 8 * work.loads + 30 * work.mmas
    deals = (Deal(work.groups, work.threads, n) for n in (1, ranks))
    least = minimum(*(deal.cycles(work.instructions, weight_bytes, waits) for deal in deals))
    return where(fits(work.threads, work.barriers) & (work.registers <= 100), least, math.inf)
