"""Cuts each run of convolution blocks into the chains that are estimated to be fastest."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import partial

from litefuse.compiler.fusion.fused_ops import FusedOp
from litefuse.compiler.fusion.patterns import Joiner, fused, has_room, join
from litefuse.kernels.candidate import Refusal, Task
from litefuse.kernels.fused.chain.kernel import ConvolutionChain, GatedChain
from litefuse.kernels.fused.chain.settings import estimates
from litefuse.kernels.fused.chain.summed import ChainAndGate, reading_sums
from litefuse.kernels.fused.chain.tiling import Tiling, chain_for
from litefuse.kernels.fused.parts import read_by, sole_result, written_by
from litefuse.kernels.views import Memory

LONGEST = 3
"""Blocks in one chain. A longer one gains little, and its compiling holds up a load."""
SHORT, GAIN = 1000, 3e-3
"""For the same reason, each instruction beyond the first so many has to gain so many microseconds."""


def _join_chains(fused_ops: list[FusedOp], lasting: Container[Memory]) -> list[FusedOp]:
    remaining = dict(enumerate(fused_ops))
    for run in _runs(fused_ops, lasting):
        for first, end, joined in _cut([fused_ops[position] for position in run]):
            remaining[run[end - 1]] = joined  # the others can wait until then, as nothing else reads them
            for position in run[first : end - 1]:
                del remaining[position]
    return list(remaining.values())


def _join_sums(fused_ops: list[FusedOp], lasting: Container[Memory]) -> list[FusedOp]:
    """A chain whose results only a gated one reads may add them up for it."""
    remaining, readers = dict(enumerate(fused_ops)), _readers(fused_ops)
    for position, first in enumerate(fused_ops):
        results = written_by(first.task)
        following = {n for result in results for n in readers[result]}
        if len(following) != 1 or any(x in lasting for x in results) or remaining[position] is not first:
            continue
        (last,) = following
        if remaining[last] is fused_ops[last] and ChainAndGate.matches([first.task, fused_ops[last].task]):
            remaining[last] = fused(ChainAndGate, [remaining.pop(position), fused_ops[last]])
    return list(remaining.values())


def _readers(fused_ops: list[FusedOp]) -> dict[Memory, set[int]]:
    readers: dict[Memory, set[int]] = defaultdict(set)
    for position, fused_op in enumerate(fused_ops):
        for memory in read_by(fused_op.task):
            readers[memory].add(position)
    return readers


def _microseconds(task: Task) -> float:
    try:
        times = estimates(chain := reading_sums(task), task.capabilities) if has_room(task) else {}
    except Refusal:
        return math.inf
    if not times:
        return math.inf
    best = min(times, key=times.__getitem__)
    return times[best] + GAIN * max(0, Tiling(chain, *best).cost.instructions - SHORT)


def _runs(fused_ops: list[FusedOp], lasting: Container[Memory]) -> Iterator[list[int]]:
    """The positions of blocks, each of whose results is read by the next alone."""
    readers = _readers(fused_ops)
    free = dict.fromkeys(n for n, x in enumerate(fused_ops) if _microseconds(x.task) < math.inf)
    while free:
        run = [next(iter(free))]
        del free[run[0]]
        while (result := sole_result(fused_ops[run[-1]].task)) and result not in lasting:
            if len(readers[result]) != 1 or min(readers[result]) not in free:
                break
            run += readers[result]
            del free[run[-1]]
        yield run


def _cut(blocks: Sequence[FusedOp]) -> Iterator[tuple[int, int, FusedOp]]:
    """The start and end of each chain. One grows only while that gains something."""
    totals, lasts = [0.0], list[tuple[int, FusedOp]]()
    """Of the best cut of the first blocks: its time, and its last chain's start."""
    growing: dict[int, float] = {}
    for end, block in enumerate(blocks, 1):
        alone = _microseconds(block.task)
        options = {end - 1: (alone, block)}
        for first, shorter in growing.items():
            joined = fused(ConvolutionChain, blocks[first:end])
            if (time := _microseconds(joined.task)) < shorter + alone:
                options[first] = time, joined
        best = min(options, key=lambda first: totals[first] + options[first][0])
        totals.append(totals[best] + options[best][0])
        lasts.append((best, options[best][1]))
        growing = {first: time for first, (time, _) in options.items() if end - first < LONGEST}
    end = len(blocks)
    while end:
        first, joined = lasts[end - 1]
        yield first, end, joined
        end = first


def _is_chain(task: Task) -> bool:
    """A gate on a large image has a kernel only with the sums that the chain before it leaves."""
    try:
        chain_for(task)
    except Refusal:
        return False
    return True


JOINERS: dict[type, Joiner] = {
    ConvolutionChain: _join_chains,
    GatedChain: partial(join, GatedChain, _is_chain),
    ChainAndGate: _join_sums,
}
