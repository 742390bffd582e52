"""Runs stages on Hopper: in one group or a cluster, each on warps of its own.

Those load a stage's weights and work out its addresses while the stages before it still run. Then they wait
at those stages' mbarriers, which also count the bytes that other groups send.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.merging.dealing import START, THREADS, WARPS, Deal, fits, largest_cluster
from litefuse.compiler.merging.exchange import (
    NOTHING,
    RANK_BITS,
    Sends,
    Window,
    by_rank,
    sends_of,
    unit_of,
    written_by_rank,
)
from litefuse.compiler.merging.places import joined_constants, outer_places, shared_arrays
from litefuse.compiler.merging.steps import Step
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Capabilities, Expr, Kernel, Operand, Space, Type, ir
from litefuse.lang.cluster_ir import Element
from litefuse.lang.clusters import Barriers, Cluster, uniform
from litefuse.lang.footprints import footprint_of
from litefuse.lang.ir import WARP
from litefuse.lang.packed_bytes import load_word
from litefuse.lang.stages import Guest, Place, finish, has_barrier, instructions_of
from litefuse.lang.tracer import Shared

MOST_SENDS = 16
"""Of one thread, for one result."""


def _quickest_deal(kernel: Kernel, instructions: int, ranks: int) -> tuple[float, Deal]:
    weights = sum(x.nbytes for x in kernel.parameters if x.space is Space.CONSTANT)
    deals = (Deal(kernel.groups, kernel.threads, n) for n in (1, ranks))
    return min((deal.cycles(instructions, weights), deal) for deal in deals)


@dataclass(eq=False, repr=False)
class _Stage:
    step: Step
    deal: Deal
    cycles: float
    after: list[_Stage]
    """Those whose results it reads."""
    sends: dict[Memory, Sends] = field(default_factory=dict)
    meets: bool = False
    """Whether its warps send what others of them have written."""
    first_warp: int = 0
    start: float = 0.0


class _Barrier(NamedTuple):
    """An mbarrier that has one phase."""

    array: Barriers
    number: int

    @property
    def element(self) -> Element:
        return self.array[self.number]

    def arrive(self, nbytes: Operand = 0) -> None:
        self.array.arrive(self.number, nbytes)

    def wait(self) -> None:
        self.array.wait(self.number, 0)


def _barriers(k: Builder, stages: Iterable[_Stage]) -> dict[_Stage, _Barrier]:
    """One for each stage's warps. Those of one array are the quickest to initialise."""
    by_warps = defaultdict[int, list[_Stage]](list)
    for stage in stages:
        by_warps[stage.deal.warps].append(stage)
    arrays = {warps: Barriers(k, len(own), warps) for warps, own in by_warps.items()}
    return {x: _Barrier(arrays[warps], n) for warps, own in by_warps.items() for n, x in enumerate(own)}


class ClusterStages:
    """The constructor plans them. `trace` is for a plan whose `shared_bytes` fit."""

    def __init__(self, run: Sequence[Step], kept: Container[Memory], capabilities: Capabilities) -> None:
        self._run, self._kept, self._capabilities = run, kept, capabilities
        instructions = functools.cache(lambda kernel: instructions_of(kernel.body)[1])

        def deals(ranks: int) -> list[tuple[float, Deal]]:
            return [_quickest_deal(x.launch.kernel, instructions(x.launch.kernel), ranks) for x in run]

        largest = largest_cluster(capabilities)
        alone, together = (sum(cycles for cycles, _ in deals(n)) for n in (1, largest))
        self._ranks = largest if together + START < alone else 1
        self._writers = writers = defaultdict[Memory, list[_Stage]](list)
        self._stages = []
        for step, (cycles, deal) in zip(run, deals(self._ranks), strict=True):
            after = dict.fromkeys(each for x in step.tensors(Space.INPUT) for each in writers.get(x, ()))
            self._stages.append(_Stage(step, deal, cycles, list(after)))
            for memory in step.tensors(Space.OUTPUT):
                writers[memory].append(self._stages[-1])
        inner = dict.fromkeys(x for step in run for x in step.tensors(Space.INPUT) if x in writers)
        self._windows = {x: Window(0, 0, x.size) for x in inner}
        if self._ranks > 1:
            self._plan_exchanges()
        self._place_on_warps()

    @staticmethod
    def cycles(kernel: Kernel, instructions: int, capabilities: Capabilities) -> float | None:
        """Of a kernel whose threads run so many instructions. None if it can't be a stage."""
        waits = any(isinstance(statement, ir.GridDependencyWait) for statement in kernel.body)
        if not (waits and fits(kernel.threads, has_barrier(kernel))):
            return None
        return _quickest_deal(kernel, instructions, largest_cluster(capabilities))[0]

    @property
    def shared_bytes(self) -> int:
        """At most, with each array's padding and each stage's mbarriers."""
        tensors = sum((window.size + 32) * x.dtype.itemsize + 32 for x, window in self._windows.items())
        arrays = [(x.deal.slots, array) for x in self._stages for array in x.step.launch.kernel.shared]
        own = sum((slots * (array.size + 16) + 16) * array.dtype.itemsize + 128 for slots, array in arrays)
        return tensors + own + 256 * len(self._stages) + 1024

    def _plan_exchanges(self) -> None:
        """From the last stage back, so that all readers of a result are dealt before its writers are."""
        ranks, footprint = self._ranks, functools.cache(footprint_of)
        reads, writes = ({x: np.zeros((ranks, x.size), bool) for x in self._windows} for _ in range(2))
        for stage in reversed(self._stages):
            _, launch, memories = stage.step
            own, names = footprint(launch.kernel, launch.uniforms), launch.kernel.parameters
            inner = {buffer: x for buffer, x in zip(names, memories, strict=True) if x in reads}
            results = {inner[buffer]: writers for buffer, writers in own.writers.items() if buffer in inner}
            if stage.deal.ranks > 1 and not _plan_sends(stage, results, reads):
                stage.deal, stage.sends, stage.meets = stage.deal._replace(ranks=1), {}, False
            for x, writers in results.items():
                writes[x] |= True if writers is None else written_by_rank(writers, stage.deal, ranks)
            for buffer in inner.keys() & own.reads.keys():
                reads[inner[buffer]] |= by_rank(own.reads[buffer], stage.deal, ranks)
        self._windows = {x: Window.around(reads[x] | writes[x]) for x in self._windows}

    def _place_on_warps(self) -> None:
        """In the order in which they can start, each gets the warps that have been free for longest."""
        for stage in self._stages:
            stage.start = max((x.start + x.cycles for x in stage.after), default=0)
        left = dict.fromkeys(self._stages, 0.0)  # the cycles from its start to the end
        for stage in reversed(self._stages):
            left[stage] += stage.cycles
            left |= {x: max(left[x], left[stage]) for x in stage.after}
        # One that nothing urgent waits for goes later, but still before its readers.
        longest = max(left.values())
        self._stages.sort(key=lambda x: x.start + (longest - left[x]) / 8)
        free, ends = [0.0] * WARPS, dict[_Stage, float]()
        for stage in self._stages:
            warps = stage.deal.warps
            firsts = range(0, WARPS - warps + 1, stage.deal.threads // WARP)
            stage.first_warp = first = min(firsts, key=lambda x: max(free[x : x + warps]))
            ends[stage] = max([*free[first : first + warps], *(ends[x] for x in stage.after)]) + stage.cycles
            free[first : first + warps] = [ends[stage]] * warps

    def trace(self) -> tuple[Kernel, list[Memory]]:
        self._k = k = Builder(self._capabilities)
        k.grid(THREADS, self._ranks)
        k.start_next_kernel()
        self._cluster, self._warp = Cluster(k, self._ranks), uniform(k, k.thread // WARP)
        self._tables = {stage: _tables_of(stage) for stage in self._stages if stage.sends}
        constants = [x for step in self._run for x in step.tensors(Space.CONSTANT)]
        self._places = joined_constants(k, [*dict.fromkeys(constants), *self._tables.values()])
        arrays = shared_arrays(k, {x: window.size for x, window in self._windows.items()})
        for x, (buffer, start, _) in arrays.items():
            window = self._windows[x]
            self._places[x] = [Place(buffer, start - window.first - k.group * window.stride)]
        self._outer = outer_places(k, self._run, self._kept)
        awaited = dict.fromkeys(x for stage in self._stages for x in stage.after)
        self._done, self._written = _barriers(k, awaited), _barriers(k, (x for x in awaited if x.meets))
        if self._ranks > 1:
            self._cluster.arrive(releases=False)
        k.barrier()
        if self._ranks > 1:
            self._cluster.wait()
        for stage in self._stages:
            with k.when(
                (self._warp >= stage.first_warp) & (self._warp < stage.first_warp + stage.deal.warps)
            ):
                self._trace_stage(stage)
        kernel = finish(k)
        kernel.is_alone = True
        return kernel, [x for x in k.parameters if isinstance(x, Memory)]

    def _trace_stage(self, stage: _Stage) -> None:
        k, deal, (_, launch, memories) = self._k, stage.deal, stage.step
        thread = k.min(k.max(k.thread - stage.first_warp * WARP, 0), deal.warps * WARP - 1)
        entries = self._entries(stage, thread)
        k.evaluate(entries)
        places, is_outer = {}, False
        for buffer, x in zip(launch.kernel.parameters, memories, strict=True):
            outer = self._outer.get(x, []) if buffer.space is Space.OUTPUT or x not in self._places else []
            where = k.pool.true if deal.ranks > 1 else k.group < 1
            places[buffer] = [*self._places.get(x, ()), *(place._replace(where=where) for place in outer)]
            is_outer |= bool(outer) and not buffer.is_settled
        guest = Guest(k, launch.kernel, launch.uniforms, places)
        slot = k.min(k.max(self._warp - stage.first_warp, 0), deal.warps - 1) // (deal.threads // WARP)
        for turn in k.range(deal.turns):
            own = turn * deal.slots + slot
            group = own + (k.group * deal.share if deal.ranks > 1 else 0)
            with k.when((own < deal.share) & (group < deal.groups)):
                clamped = k.min(group, deal.groups - 1)
                k.evaluate([clamped])
                before, after = guest.on_own_warps(clamped, slot, deal.slots, deal.turns == 1)
                k.emit(before)
                if is_outer:
                    k.wait_for_earlier_kernels()
                for other in stage.after:
                    self._done[other].wait()
                k.emit(after)
        if stage.meets:
            self._written[stage].arrive()
            self._written[stage].wait()
        if stage.sends:
            k.subgroup_barrier()
            self._send(stage, entries[1:])
        if stage in self._done:
            self._done[stage].arrive(entries[0] if entries else 0)

    def _entries(self, stage: _Stage, thread: Expr) -> list[Expr]:
        """The bytes that a thread's warp tells the stage's mbarrier to expect, and then its sends."""
        if not stage.sends:
            return []
        k, table = self._k, self._tables[stage]
        buffer, start, _ = self._places[table][0]
        places = (k.ravel((k.group, k.value(row), thread), table.shape) for row in range(table.shape[1]))
        return [k.cast(k.load(buffer, start + at), Type.INDEX) for at in places]

    def _send(self, stage: _Stage, entries: list[Expr]) -> None:
        k, sends, rows = self._k, [], iter(entries)
        for memory, (unit, table, _) in stage.sends.items():
            buffer, start, _ = self._places[memory][0]
            for entry in (next(rows) for _ in range(table.shape[1])):
                number, rank = divmod(entry, 1 << RANK_BITS)
                index = number * unit + start
                there = index + (k.group - rank) * self._windows[memory].stride
                sends.append((entry > NOTHING, buffer, index, there, rank, unit))
        for is_sent, buffer, index, there, rank, unit in sends:
            with k.when(is_sent):
                words = _words(k, buffer, index, unit)
                self._cluster.store(Shared(k, buffer), there, rank, words, self._done[stage].element)


def _plan_sends(stage: _Stage, results: dict[Memory, Array | None], reads: dict[Memory, Array]) -> bool:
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


def _tables_of(stage: _Stage) -> Memory:
    """Those of all its results, after a row of the bytes that each rank's first warp expects."""
    expected = np.zeros((stage.deal.ranks, 1, stage.deal.warps * WARP), np.int32)
    for memory, sends in stage.sends.items():
        expected[:, 0, :WARP] += (sends.received[:, None] * memory.dtype.itemsize).astype(np.int32)
    table = np.concatenate([expected, *(sends.table for sends in stage.sends.values())], 1)
    return Memory(table.shape, table.dtype, lambda: table)


def _words(k: Builder, buffer: ir.Buffer, index: Expr, count: int) -> list[Expr]:
    """So many elements as registers of 4 bytes."""
    each = 4 // buffer.dtype.itemsize
    if each == 4:
        return [load_word(k, buffer, index + i) for i in range(0, count, each)]
    loads = [k.load(buffer, index + i) for i in range(0, count, each)]
    return loads if each == 1 else [k.pool.make("load", Type.HALF2, x.args, x.value) for x in loads]
