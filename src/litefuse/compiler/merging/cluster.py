"""Runs stages on Hopper: in one group or a cluster, each on warps of its own.

Those load a stage's weights and work out its addresses while the stages before it still run. Then they wait
at those stages' mbarriers, which also count the bytes that other groups send.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from litefuse.compiler.merging.dealing import THREADS, WARPS, fits
from litefuse.compiler.merging.exchange import NOTHING, RANK_BITS
from litefuse.compiler.merging.places import joined_constants, outer_places, shared_arrays
from litefuse.compiler.merging.steps import NewState, Step, with_new_states
from litefuse.compiler.merging.timetable import Stage, Timetable, quickest_deal
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Capabilities, Expr, Kernel, Operand, Space, Type, ir
from litefuse.lang.cluster_ir import Element
from litefuse.lang.clusters import Barriers, Cluster, uniform
from litefuse.lang.ir import WARP
from litefuse.lang.packed_bytes import load_word
from litefuse.lang.stages import Guest, Place, finish, has_barrier
from litefuse.lang.tracer import Shared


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


class _ClusterBarrier(NamedTuple):
    """It tells nothing of the groups' writes, which would take a fence."""

    cluster: Cluster

    def arrive(self) -> None:
        self.cluster.arrive(releases=False)

    def wait(self) -> None:
        self.cluster.wait()


def _barriers(k: Builder, stages: Iterable[Stage]) -> dict[Stage, _Barrier]:
    """One for each stage's warps. Those of one array are the quickest to initialise."""
    by_warps = defaultdict[int, list[Stage]](list)
    for stage in stages:
        by_warps[stage.deal.warps].append(stage)
    arrays = {warps: Barriers(k, len(own), warps) for warps, own in by_warps.items()}
    return {x: _Barrier(arrays[warps], n) for warps, own in by_warps.items() for n, x in enumerate(own)}


class ClusterStages:
    """The constructor plans them. `trace` is for a plan whose `shared_bytes` fit."""

    updates_states = True
    """Whether a launch may write the states that it has read."""

    def __init__(self, run: Sequence[Step], kept: Container[Memory], capabilities: Capabilities) -> None:
        self._run, self._kept, self._capabilities = list(map(with_new_states, run)), kept, capabilities
        timetable = Timetable(self._run, capabilities)
        self._ranks, self._stages, self._windows = timetable.ranks, timetable.stages, timetable.windows
        slow = (x.step.number - run[0].number for x in self._stages if x.is_slow)
        self.worthwhile = min(slow, default=len(run))
        """How many of the first steps should be stages."""

    @staticmethod
    def cycles(kernel: Kernel, instructions: int, capabilities: Capabilities) -> float | None:
        """Of a kernel whose threads run so many instructions. None if it can't be a stage."""
        waits = any(isinstance(statement, ir.GridDependencyWait) for statement in kernel.body)
        if not (waits and fits(kernel.threads, has_barrier(kernel))):
            return None
        return 2 * quickest_deal(kernel, instructions, 1)[0]  # its settings were chosen for a launch

    @property
    def shared_bytes(self) -> int:
        """At most, with each array's padding and each stage's mbarriers."""
        tensors = sum((window.size + 32) * x.dtype.itemsize + 32 for x, window in self._windows.items())
        arrays = [(x.deal.slots, array) for x in self._stages for array in x.step.launch.kernel.shared]
        own = sum((slots * (array.size + 16) + 16) * array.dtype.itemsize + 128 for slots, array in arrays)
        return tensors + own + 256 * len(self._stages) + 1024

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
            everyone: _Barrier | _ClusterBarrier = _ClusterBarrier(self._cluster)
            everyone.arrive()
            k.barrier()
            everyone.wait()
        else:  # the cluster's barrier would take 800 cycles
            everyone = _Barrier(Barriers(k, 1, WARPS), 0)
            k.barrier()
        self._trace_stages(everyone)
        kernel = finish(k)
        kernel.is_alone = True
        memories = (x for x in k.parameters if isinstance(x, Memory))
        return kernel, [x.old if isinstance(x, NewState) else x for x in memories]

    def _trace_stages(self, has_read: _Barrier | _ClusterBarrier) -> None:
        """No warp writes a state before all of the cluster's have passed the stages that read one."""
        k, stages = self._k, self._stages
        written = {x.old for stage in stages for x in stage.step.memories if isinstance(x, NewState)}
        readers = [x for x in stages if not written.isdisjoint(x.step.memories)]
        first_writer = next((x for x in stages if x.writes_state and readers), None)
        for stage in stages:
            if stage is first_writer:
                has_read.wait()
            warp = self._warp - stage.first_warp
            with k.when((warp >= 0) & (warp < stage.deal.warps)):
                self._trace_stage(stage)
            if first_writer and stage is readers[-1]:
                has_read.arrive()

    def _trace_stage(self, stage: Stage) -> None:
        k, deal, (_, launch, memories) = self._k, stage.deal, stage.step
        thread = k.min(k.max(k.thread - stage.first_warp * WARP, 0), deal.warps * WARP - 1)
        entries = self._entries(stage, thread)
        k.evaluate(entries)
        places, is_outer = {}, False
        for buffer, x in zip(launch.kernel.parameters, memories, strict=True):
            outer = self._outer.get(x, []) if buffer.space is Space.OUTPUT or x not in self._places else []
            where = k.pool.true if deal.ranks > 1 or stage.ranks == 1 else k.group < 1
            places[buffer] = [*self._places.get(x, ()), *(place._replace(where=where) for place in outer)]
            is_outer |= bool(outer) and not buffer.is_settled
        guest = Guest(k, launch.kernel, launch.uniforms, places)
        slot = k.min(k.max(self._warp - stage.first_warp, 0), deal.warps - 1) // (deal.threads // WARP)
        for turn in k.range(deal.turns):
            own = turn * deal.slots + slot
            group = own + (k.group * deal.share if deal.ranks > 1 else 0)
            with k.when((own < deal.share) & (group < deal.groups) & (k.group < stage.ranks)):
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

    def _entries(self, stage: Stage, thread: Expr) -> list[Expr]:
        """The bytes that a thread's warp tells the stage's mbarrier to expect, and then its sends."""
        if not stage.sends:
            return []
        k, table = self._k, self._tables[stage]
        buffer, start, _ = self._places[table][0]
        places = (k.ravel((k.group, k.value(row), thread), table.shape) for row in range(table.shape[1]))
        return [k.cast(k.load(buffer, start + at), Type.INDEX) for at in places]

    def _send(self, stage: Stage, entries: list[Expr]) -> None:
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


def _tables_of(stage: Stage) -> Memory:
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
