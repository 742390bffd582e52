"""A chain that also leaves sums of its result's pixels, for the gate of the next one."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from litefuse._support.numeric import round_up
from litefuse.kernels.candidate import Candidate, FusionPattern, Refusal, Task, by_preference
from litefuse.kernels.fused.chain.estimates import microseconds
from litefuse.kernels.fused.chain.kernel import FusedChain, trace_chain
from litefuse.kernels.fused.chain.layers import gate_of, layers_of
from litefuse.kernels.fused.chain.settings import Search, Setting, estimates, estimates_for, wider_estimates
from litefuse.kernels.fused.chain.tiling import Chain, Tiling, chain_for
from litefuse.kernels.fused.parts import parts_of, unshaped
from litefuse.kernels.views import Memory
from litefuse.lang import Builder

FEW_FIRSTS, FEW_SECONDS, MANY = 4, 6, 12
"""Of each kernel's settings, those that every load weighs, and those that tuning may try."""
USUAL_SUMS = 16
"""Of each channel, assumed until the first kernel is chosen."""
SUMMING, JOINING, TERM, CHANNEL = 0.07, 0.3, 2e-3, 1e-5
"""Microseconds: for the first kernel's sums, for adding up its warps', for each sum that the second reads,
and for each of its channels."""


class ChainAndGate(FusionPattern):
    length = 0

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return _summed(*parts) is not None


def _summed(first: Task, second: Task) -> int | None:
    """Which of the results of the first one's last epilogue the gate takes the mean of."""
    try:
        gate = gate_of(second)
        if not gate:
            return None
        last = layers_of(first)[-1].task
    except Refusal:
        return None
    if gate.pixels != last.shape[1] * last.shape[2] or gate.image.shape[2] != last.shape[3]:
        return None
    (epilogue,) = last.outputs
    is_in_place = all(op.op.name != "transpose" for op in epilogue.ops)
    own = (n for n, x in enumerate(epilogue.destinations) if x.memory is unshaped(gate.image) and not x.part)
    return next(own, None) if is_in_place else None


@dataclass(frozen=True)
class SummedChain(Candidate):
    first: FusedChain
    second: FusedChain
    name = "summed chain"

    @classmethod
    def propose(cls, task: Task) -> Iterable[SummedChain]:
        first, second = parts_of(task)
        further = (
            cls(FusedChain(*x), FusedChain(*y))
            for x, tiling in _firsts(first, wider_estimates, MANY).items()
            for y in _seconds(second, tiling.sums, wider_estimates, MANY)
        )
        return dict.fromkeys([*cls._usual(task), *further])

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        return by_preference(cls._usual(task), task)[:count]

    @classmethod
    def _usual(cls, task: Task) -> list[SummedChain]:
        if cls not in task.notes:
            task.notes[cls] = [cls(FusedChain(*x), FusedChain(*y)) for x, y in _pairs(*parts_of(task))]
        usual: list[SummedChain] = task.notes[cls]
        return usual

    def is_default(self, task: Task) -> bool:
        return self in self._usual(task)

    def _tilings(self, task: Task) -> tuple[Tiling, Tiling]:
        first, second = parts_of(task)
        tiling = self.first.tiling(first)
        return tiling, Tiling(reading_sums(second, tiling.sums), **vars(self.second))

    def estimate(self, task: Task) -> float:
        first, _ = tilings = self._tilings(task)
        return SUMMING + JOINING * first.joins_sums + sum(microseconds(x, task.capabilities) for x in tilings)

    def code_size(self, task: Task) -> float:
        return max(x.cost.instructions for x in self._tilings(task))

    def own_weights(self, task: Task) -> Memory | None:
        first, second = parts_of(task)
        return self.first.own_weights(first) or self.second.own_weights(second)

    def trace(self, task: Task) -> Sequence[Builder]:
        (first, second), tilings = parts_of(task), self._tilings(task)
        sums = Memory((first.shape[0], tilings[0].sums, layers_of(first)[-1].channels), np.dtype(np.float32))
        number = _summed(first, second)
        assert number is not None
        return [trace_chain(first, tilings[0], leaves=(number, sums)), trace_chain(second, tilings[1], sums)]


def _pairs(first: Task, second: Task) -> Iterator[tuple[Setting, Setting]]:
    if whole := _firsts(first, estimates, FEW_FIRSTS):
        times = estimates_for(first)
        best = min(whole, key=lambda x: times[x] + _leaving(whole[x]))
        quickest = _seconds(second, whole[best].sums, estimates, FEW_SECONDS)
        yield from product([best], quickest)
        # The second kernel is sure to fit only with no more sums.
        yield from product(
            (x for x in whole if x != best and whole[x].sums <= whole[best].sums), quickest[:1]
        )


def _firsts(task: Task, search: Search, count: int) -> dict[Setting, Tiling]:
    """The quickest in which one warp has the whole of each sum."""
    times = search(chain := chain_for(task), task.capabilities)
    ranked = ((x, Tiling(chain, *x)) for x in sorted(times, key=times.__getitem__))
    return dict(islice(((x, tiling) for x, tiling in ranked if tiling.sources == 1), count))


def _seconds(task: Task, sums: int, search: Search, count: int) -> list[Setting]:
    times = search(reading_sums(task, sums), task.capabilities)
    return heapq.nsmallest(count, times, times.__getitem__)


def _leaving(first: Tiling) -> float:
    """What its sums cost both kernels."""
    return JOINING * first.joins_sums + (TERM + CHANNEL * first.chain.shape[3]) * first.sums


def reading_sums(task: Task, count: int = USUAL_SUMS) -> Chain:
    """The chain whose gate, if it has one, reads so many sums for each channel."""
    chain = chain_for(task)
    return chain._replace(gate=chain.gate and chain.gate._replace(terms=round_up(count, 4)))
