"""Plans a cluster's stages: which of its groups and warps run each, in what order, and what they send."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.merging.dealing import START, WARPS, Deal, Operands, largest_cluster
from litefuse.compiler.merging.exchange import Sends, Window, by_rank, sends_of, unit_of, written_by_rank
from litefuse.compiler.merging.steps import NewState, Step
from litefuse.kernels.views import Memory, StateMemory
from litefuse.lang import Capabilities, Kernel, Space
from litefuse.lang.footprints import footprint_of
from litefuse.lang.ir import WARP
from litefuse.lang.stages import instructions_of

MOST_SENDS = 16
"""Of one thread, for one result."""
SLOW = 4000
"""The cycles of a launch of its own, and of the cut in the run."""
INPUTS = 2000
"""The cycles until the kernel before has ended, which is most often the copy of the inputs."""


@dataclass(eq=False, repr=False)
class Stage:
    step: Step
    deal: Deal
    cycles: float
    after: list[Stage]
    """Those whose results it reads, in the order in which they should end."""
    ranks: int
    """The first so many run it."""
    sends: dict[Memory, Sends] = field(default_factory=dict)
    meets: bool = False
    """Whether its warps send what others of them have written."""
    is_slow: bool = False
    """Whether a launch would be quicker after all, since its results can't be sent."""
    first_warp: int = 0

    @property
    def writes_state(self) -> bool:
        return any(isinstance(x, NewState) for x in self.step.memories)


def quickest_deal(kernel: Kernel, instructions: int, ranks: int) -> tuple[float, Deal]:
    weight_bytes = sum(x.nbytes for x in kernel.parameters if x.space is Space.CONSTANT)
    operands = Operands(weight_bytes, sum(x.size for x in kernel.parameters if x.space is Space.INPUT))
    deals = (Deal(kernel.groups, kernel.threads, n) for n in (1, ranks))
    return min((deal.cycles(3 * instructions, operands), deal) for deal in deals)


class Timetable:
    def __init__(self, run: Sequence[Step], capabilities: Capabilities) -> None:
        instructions = functools.cache(lambda kernel: instructions_of(kernel.body)[1])

        def deals(ranks: int) -> list[tuple[float, Deal]]:
            return [quickest_deal(x.launch.kernel, instructions(x.launch.kernel), ranks) for x in run]

        largest = largest_cluster(capabilities)
        alone, together = (sum(cycles for cycles, _ in deals(n)) for n in (1, largest))
        self.ranks = largest if together + START < alone else 1
        self.stages: list[Stage] = []
        """In the order of the code. Each comes after those that it reads, and writers of state come last."""
        writers = defaultdict[Memory, list[Stage]](list)
        for step, (cycles, deal) in zip(run, deals(self.ranks), strict=True):
            after = dict.fromkeys(each for x in step.tensors(Space.INPUT) for each in writers.get(x, ()))
            self.stages.append(Stage(step, deal, cycles, list(after), self.ranks))
            for memory in step.tensors(Space.OUTPUT):
                writers[memory].append(self.stages[-1])
        inner = (x for step in run for x in step.tensors(Space.INPUT) if x in writers)
        self.windows = {x: Window(0, 0, x.size) for x in inner}
        """Of the tensors that lie in shared memory."""
        if self.ranks > 1:
            self._plan_exchanges(instructions)
        self._sort()
        self._place_on_warps()

    def _plan_exchanges(self, instructions: Callable[[Kernel], int]) -> None:
        """From the last stage back, so that all readers of a result are dealt before its writers are."""
        ranks, footprint = self.ranks, functools.cache(footprint_of)
        reads, writes = ({x: np.zeros((ranks, x.size), bool) for x in self.windows} for _ in range(2))
        for stage in reversed(self.stages):
            _, launch, memories = stage.step
            own, names = footprint(launch.kernel, launch.uniforms), launch.kernel.parameters
            inner = {buffer: x for buffer, x in zip(names, memories, strict=True) if x in reads}
            results = {inner[buffer]: writers for buffer, writers in own.writers.items() if buffer in inner}
            if stage.deal.ranks > 1 and not _plan_sends(stage, results, reads):
                stage.deal, stage.sends, stage.meets = stage.deal._replace(ranks=1), {}, False
                stage.cycles = quickest_deal(launch.kernel, instructions(launch.kernel), 1)[0]
                stage.is_slow = stage.cycles > SLOW
            if stage.deal.ranks == 1:
                readers = [int(n) for x in results for n in np.flatnonzero(reads[x].any(1))]
                stage.ranks = 1 + max(readers, default=0)
            running = slice(stage.ranks)
            for x, writers in results.items():
                writes[x][running] |= (
                    True if writers is None else written_by_rank(writers, stage.deal, stage.ranks)
                )
            for buffer in inner.keys() & own.reads.keys():
                reads[inner[buffer]][running] |= by_rank(own.reads[buffer], stage.deal, stage.ranks)
        self.windows = {x: Window.around(reads[x] | writes[x]) for x in self.windows}

    def _sort(self) -> None:
        """By when they can start. One that nothing urgent waits for goes later, but before its readers."""
        starts, left = dict[Stage, float](), dict.fromkeys(self.stages, 0.0)
        for stage in self.stages:
            starts[stage] = max([self._first_start(stage), *(starts[x] + x.cycles for x in stage.after)])
        for stage in reversed(self.stages):
            left[stage] += stage.cycles
            left |= {x: max(left[x], left[stage]) for x in stage.after}
        self.stages.sort(key=lambda x: (x.writes_state, starts[x] - left[x] / 8))

    def _first_start(self, stage: Stage) -> float:
        outer = (x for x in stage.step.tensors(Space.INPUT) if x not in self.windows)
        return INPUTS * any(not isinstance(x, StateMemory) for x in outer)

    def _place_on_warps(self) -> None:
        """Each gets those that have been free for longest; and among equals, those that leave a long run."""
        free, ends = [0.0] * WARPS, dict[Stage, float]()
        for stage in self.stages:
            warps = stage.deal.warps
            firsts = range(0, WARPS - warps + 1, stage.deal.threads // WARP)
            first = min(firsts, key=lambda x: (max(free[x : x + warps]), min(x, WARPS - warps - x)))
            stage.first_warp, stage.after = first, sorted(stage.after, key=ends.__getitem__)
            start = max(
                self._first_start(stage), *free[first : first + warps], *(ends[x] for x in stage.after)
            )
            ends[stage] = start + stage.cycles
            free[first : first + warps] = [ends[stage]] * warps


def _plan_sends(stage: Stage, results: dict[Memory, Array | None], reads: dict[Memory, Array]) -> bool:
    """Whether the stage's groups can pass their results on."""
    deal = stage.deal
    for memory, writers in results.items():
        if writers is None:
            return False
        if not (reads[memory] & (writers >= 0) & ~written_by_rank(writers, deal, deal.ranks)).any():
            continue
        by_warp = unit_of(writers, memory.dtype.itemsize, 1)
        unit = by_warp or unit_of(writers, memory.dtype.itemsize, deal.share * deal.threads // WARP)
        if unit is None:
            return False
        sends = sends_of(writers, reads[memory], deal, unit)
        if sends.table.shape[1] > MOST_SENDS:
            return False
        stage.sends[memory], stage.meets = sends, stage.meets or not by_warp
    return True
