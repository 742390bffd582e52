"""Runs one cluster at a time. Its warpgroups take turns, each going on until it has to wait."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang import cluster_ir, ir
from litefuse.lang.cluster_ir import Element
from litefuse.lang.expr import Expr
from litefuse.lang.ir import WARP, Buffer
from litefuse.lang.simulator.boxes import box_elements, box_in_shared
from litefuse.lang.simulator.clocks import Clocks, OrderedArray, PhasedBarrier, ThreadsView, Updates
from litefuse.lang.simulator.machine import Machine
from litefuse.lang.simulator.memory import Fault, KernelArgument, addresses
from litefuse.lang.simulator.values import DTYPES

Waits: TypeAlias = Iterator[Callable[[], bool]]
"""A run that gives, whenever it stops, what tells that it may go on."""


class Cluster:
    """What the groups of one cluster share."""

    def __init__(
        self, kernel: ir.Kernel, tensors: dict[Buffer, KernelArgument], first: int, uniforms: Sequence[int]
    ) -> None:
        if kernel.threads % WARP:
            raise Fault(f"roles or barriers in a group of {kernel.threads} threads")
        self.kernel, self.tensors, self.first, self.uniforms = kernel, tensors, first, uniforms
        statements, warps = list(ir.walk(kernel.body)), kernel.threads // WARP
        mbarriers = sum(x.buffer.size for x in statements if isinstance(x, cluster_ir.InitBarriers))
        self.clocks = Clocks(kernel.cluster, warps, 1 + kernel.cluster * mbarriers)
        self.arrays = [
            {x: OrderedArray(x, self.clocks) for x in kernel.shared} for _ in range(kernel.cluster)
        ]
        self.barrier = PhasedBarrier(self.clocks, self.clocks.first_barrier, kernel.cluster * warps)
        self.mbarriers: dict[tuple[int, Buffer, int], PhasedBarrier] = {}
        self.made: dict[tuple[int, Buffer], tuple[int, int]] = {}
        """The warp that initialised each array of mbarriers, and its time."""
        self.named: dict[tuple[int, int], PhasedBarrier] = {}
        self.updates = Updates(tensors, self.clocks)
        roles = [x for x in statements if isinstance(x, cluster_ir.Role)]
        is_divided = roles or any(isinstance(x, cluster_ir.NamedBarrier) and not x.waits for x in statements)
        cuts = {0, warps, *(n for x in roles for n in (x.first, x.first + x.count))}
        self._cuts = sorted(cuts.union(range(0, warps, 4) if is_divided else ()))

    def run(self) -> None:
        ranks = range(self.kernel.cluster)
        teams = [_Warps(self, rank, range(*ends)) for rank in ranks for ends in pairwise(self._cuts)]
        waiting: dict[Waits, Callable[[], bool]] = {x.steps(self.kernel.body): lambda: True for x in teams}
        while waiting:
            ready = next((run for run, may_go_on in waiting.items() if may_go_on()), None)
            if ready is None:
                raise Fault("deadlock: every warp that hasn't ended waits at a barrier")
            del waiting[ready]
            if (condition := next(ready, None)) is not None:
                waiting[ready] = condition
        if any(team.has_stores_under_way for team in teams):
            raise Fault("a group ends while a tensor store still reads its shared memory")
        self.clocks.require_no_late_visits()
        self.updates.require_order()


class _Warps(Machine):
    """Some warps of one group, in lockstep."""

    def __init__(self, cluster: Cluster, rank: int, warps: range) -> None:
        kernel, group = cluster.kernel, cluster.first + rank
        own = ir.Kernel([], [], kernel.body, len(warps) * WARP, 1, subgroup_size=kernel.subgroup_size)
        super().__init__(own, cluster.tensors, range(group, group + 1), cluster.uniforms)
        self._cluster, self._clocks, self._rank, self._warps = cluster, cluster.clocks, rank, warps
        self._registers["thread"] = self._registers["thread"] + warps.start * WARP
        first_warp = rank * cluster.clocks.warps
        self._warp = first_warp + self._registers["thread"] // WARP
        self._arrays = cluster.arrays[rank]
        self._shared = {
            buffer: ThreadsView(array, first_warp, lambda: self._warp[self._active])  # type: ignore[misc]
            for buffer, array in self._arrays.items()
        }
        self._cluster_phase = self._cluster_arrivals = 0
        self._stores: dict[int, list[list[tuple[OrderedArray, Array]]]] = {}
        """Each warp's batches."""

    @property
    def has_stores_under_way(self) -> bool:
        return any(any(batches) for batches in self._stores.values())

    def steps(self, body: list[ir.Statement]) -> Waits:
        outer = self._named
        self._named = dict(outer)
        for statement in body:
            match statement:
                case ir.Loop(counter, count):
                    counts = self._each(count)
                    for turn in range(counts.max()):
                        self._registers[counter.value] = np.asarray(turn, np.int64)
                        yield from self._steps_where(turn < counts, statement.body)
                case ir.When(condition):
                    yield from self._steps_where(self._each(condition), statement.body)
                case cluster_ir.Role(first, count):
                    if first <= self._warps.start < first + count:
                        yield from self.steps(statement.body)
                case ir.Barrier():
                    yield from self._meet(0, self._present(), self._clocks.warps, True)
                case ir.SubgroupBarrier():
                    self._clocks.release(self._present())
                case cluster_ir.Concurrent():
                    yield from self._concurrent(statement)
                case _:
                    self._execute(statement)
        self._named = outer

    def _steps_where(self, condition: Array, body: list[ir.Statement]) -> Waits:
        outer = self._active
        self._active = outer & condition
        if self._active.any():
            yield from self.steps(body)
        self._active = outer

    def _locate(self, buffer: Buffer, index: Expr, width: int, mask: Array) -> tuple[Array, Array]:
        if buffer in self._cluster.updates.buffers and mask.any():
            updates, warps = self._cluster.updates, np.unique(self._warp[mask])
            if buffer.space is ir.Space.OUTPUT:
                updates.write(warps, self._cluster_phase)
            else:
                updates.read(warps, self._cluster_arrivals)
        return super()._locate(buffer, index, width, mask)

    def _present(self) -> Array:
        """The warps that run at the moment."""
        warps: Array = self._warp[::WARP][self._together(WARP, "statement for whole warps")]
        return warps

    def _by_warp(self, *values: Expr) -> list[list[int]]:
        """Each present warp, and its values."""
        present, columns = self._together(WARP, "statement for whole warps"), [self._warp[::WARP]]
        for value in values:
            lanes = self._each(value).reshape(-1, WARP)
            if (lanes != lanes[:, :1])[present].any():
                raise Fault("a warp's threads disagree on an operand that they must share")
            columns.append(lanes[:, 0])
        rows: list[list[int]] = np.stack(columns, axis=1)[present].tolist()
        return rows

    def _concurrent(self, statement: cluster_ir.Concurrent) -> Waits:
        cluster, clocks = self._cluster, self._clocks
        match statement:
            case cluster_ir.Broadcast(result, value):
                self._by_warp(value)
                self._registers[result.value] = self._value(value)
            case cluster_ir.NamedBarrier(number, warps, waits):
                present, numbers = np.array(self._by_warp(number)).T
                if not 0 < numbers.min() <= numbers.max() < 16:
                    raise Fault("a warp comes to a named barrier that doesn't exist")
                for own in np.unique(numbers).tolist():
                    yield from self._meet(own, present[numbers == own], warps, waits)
            case cluster_ir.ClusterArrive(releases):
                self._cluster_arrivals += 1
                news = clocks.release(self._present())
                cluster.barrier.count(len(self._present()), news=news if releases else None)
            case cluster_ir.ClusterWait():
                self._cluster_phase += 1
                yield lambda: cluster.barrier.phase >= self._cluster_phase
                clocks.acquire(self._present(), cluster.barrier.news)
            case cluster_ir.InitBarriers(buffer, arrivals) if self._warps.start == 0:
                warp = int(self._warp[0])
                cluster.made[self._rank, buffer] = warp, clocks.known[warp, warp]
                for index in range(buffer.size):
                    clock = clocks.first_barrier + 1 + len(cluster.mbarriers)
                    cluster.mbarriers[self._rank, buffer, index] = PhasedBarrier(clocks, clock, arrivals)
            case cluster_ir.Arrive((buffer, index), nbytes, rank):
                operands = (
                    index,
                    index.pool.zero if nbytes is None else nbytes,
                    *([] if rank is None else [rank]),
                )
                for warp, at, expected, *other in self._by_warp(*operands):
                    for target in other:
                        self._visit(warp, target, (warp, clocks.known[warp, warp]))
                    barrier = self._mbarrier(warp, other[0] if other else self._rank, buffer, at)
                    barrier.count(1, expected, clocks.release(np.array([warp])))
            case cluster_ir.AwaitPhase((buffer, index), phase):
                for warp, at, awaited in self._by_warp(index, phase):
                    yield from self._await_phase(warp, self._mbarrier(warp, self._rank, buffer, at), awaited)
            case cluster_ir.BulkCopy():
                self._bulk_copy(statement)
            case cluster_ir.TensorCopy():
                self._tensor_copy(statement)
            case cluster_ir.AwaitStores(pending):
                for warp in self._present().tolist():
                    batches = self._stores.setdefault(warp, [[]])
                    batches.append([])
                    while len(batches) > pending + 1:
                        for array, places in batches.pop(0):
                            array.stamp(places, warp)
            case cluster_ir.AsyncFence():
                warps_here = self._present()
                clocks.fenced[warps_here] = clocks.known[warps_here, warps_here]
                clocks.release(warps_here)
            case cluster_ir.RemoteStore():
                self._remote_store(statement)
            case cluster_ir.RemoteLoad():
                self._remote_load(statement)

    def _meet(self, number: int, present: Array, warps: int, waits: bool) -> Waits:
        named = self._cluster.named
        barrier = named.get((self._rank, number))
        if barrier is None or barrier.phase:
            barrier = named[self._rank, number] = PhasedBarrier(self._clocks, None, warps)
        if barrier.arrivals != warps:
            raise Fault("warps disagree on how many of them meet at a barrier")
        barrier.count(len(present), news=self._clocks.release(present))
        if waits:
            yield lambda: barrier.phase > 0
            self._clocks.acquire(present, barrier.news)

    def _mbarrier(self, warp: int, rank: int, buffer: Buffer, index: int) -> PhasedBarrier:
        known, made = self._clocks.known[warp], self._cluster.made.get((rank, buffer))
        if made is None or not (known[made[0]] >= made[1] or known[self._clocks.first_barrier]):
            raise Fault(f"race: the mbarriers of {buffer.name} may not be initialised yet")
        if not 0 <= index < buffer.size:
            raise Fault(f"access to {buffer.name}[{index}] of {buffer.size} elements")
        return self._cluster.mbarriers[rank, buffer, index]

    def _await_phase(self, warp: int, barrier: PhasedBarrier, phase: int) -> Waits:
        if self._clocks.known[warp, barrier.clock] < phase:
            raise Fault("race: a wait for an mbarrier may take an earlier phase for its own")
        if barrier.phase <= phase:
            yield lambda: barrier.phase > phase
        if barrier.phase > phase + 1:
            raise Fault("deadlock: an mbarrier has gone past the phase that a warp waits for")
        self._clocks.acquire(np.array([warp]), barrier.news)

    def _visit(self, warp: int, rank: int, until: tuple[int, int]) -> None:
        """That group must have started, and live until a clock has this time."""
        clocks = self._clocks
        if not 0 <= rank < len(clocks.visits):
            raise Fault(f"a cluster of {len(clocks.visits)} has no group {rank}")
        if rank != self._rank and not clocks.known[warp, clocks.first_barrier]:
            raise Fault("race: another group's memory is touched before the cluster's first barrier")
        clocks.visits[rank, until[0]] = max(clocks.visits[rank, until[0]], until[1])

    def _tensor(self, buffer: Buffer) -> KernelArgument:
        if buffer.needs_wait and not self._awaited:
            raise Fault(f"{buffer.name} is touched while an earlier kernel may still run")
        return self._tensors[buffer]

    def _bulk_copy(self, copy: cluster_ir.BulkCopy) -> None:
        (target, _), (source, _), tensor = copy.target, copy.source, self._tensor(copy.source.buffer)
        vector = 16 // source.dtype.itemsize
        if copy.count % vector or target.dtype != source.dtype:
            raise Fault("a bulk copy moves part of 16 bytes, or changes the type")
        for warp, to, start, *signal in self._by_warp(copy.target.at, copy.source.at, *_signal(copy)):
            steps = np.arange(0, copy.count, vector)
            values = tensor.read(source, addresses(source, len(tensor.data), start + steps, vector))
            self._deliver(
                warp, target, addresses(target, target.size, to + steps, vector), values, copy, signal
            )

    def _tensor_copy(self, copy: cluster_ir.TensorCopy) -> None:
        view, tensor, buffer = (
            self._cluster.kernel.tensor_maps[copy.map],
            self._tensor(copy.tensor),
            copy.shared[0],
        )
        is_load, rank = isinstance(copy, cluster_ir.TensorLoad), len(copy.corner)
        more = [*copy.offsets, *_signal(copy)] if isinstance(copy, cluster_ir.TensorLoad) else []
        for warp, start, *numbers in self._by_warp(copy.shared.at, *copy.corner, *more):
            signal = rank + 2 * (view.im2col is not None)
            index, inside = box_elements(view, self._cluster.uniforms, numbers[:rank], numbers[rank:signal])
            there = addresses(copy.tensor, len(tensor.data), index[inside], 1)
            here = addresses(buffer, buffer.size, box_in_shared(view, start), 1)
            if buffer.dtype != copy.tensor.dtype or (not is_load and min(numbers) < 0):
                raise Fault("a tensor copy changes the type, or stores from a negative corner")
            if isinstance(copy, cluster_ir.TensorLoad):
                values = np.zeros(here.shape, buffer.dtype)
                values[inside] = tensor.read(copy.tensor, there)
                self._deliver(warp, buffer, here, values, copy, numbers[signal:])
            else:
                array = self._arrays[buffer]
                tensor.write(copy.tensor, there, array.start_reading(here[inside], [warp]))
                self._stores.setdefault(warp, [[]])[-1].append((array, here[inside]))

    def _deliver(
        self,
        warp: int,
        buffer: Buffer,
        at: Array,
        values: Array,
        copy: cluster_ir.BulkCopy | cluster_ir.TensorLoad,
        signal: list[int],
    ) -> None:
        mask = signal[1] if signal[1:] else 1 << self._rank
        for rank in (n for n in range(mask.bit_length()) if mask >> n & 1):
            self._write_counted(warp, rank, buffer, at, values, copy.barrier.buffer, signal[0])

    def _write_counted(
        self, warp: int, rank: int, buffer: Buffer, at: Array, values: Array, barriers: Buffer, index: int
    ) -> None:
        barrier = self._mbarrier(warp, rank, barriers, index)
        self._visit(warp, rank, barrier.end)
        if self._clocks.known[warp, barrier.clock] < barrier.phase:
            raise Fault("race: a copy may count towards an earlier phase of its mbarrier")
        self._cluster.arrays[rank][buffer].write(at, np.full(len(at), warp), values, until=barrier.end)
        barrier.count(0, -values.nbytes)

    def _remote(
        self, element: Element, rank: Expr, registers: int
    ) -> Iterator[tuple[int, int, Array, Array]]:
        """For each warp and each rank that it names: those, its threads that do so, and their elements."""
        buffer, ranks = element.buffer, self._each(rank)
        for warp, other in sorted(set(zip(self._warp[self._active], ranks[self._active], strict=True))):
            mask = self._active & (self._warp == warp) & (ranks == other)
            width = registers * 4 // buffer.dtype.itemsize
            yield warp, other, mask, addresses(buffer, buffer.size, self._each(element.at)[mask], width)

    def _remote_store(self, store: cluster_ir.RemoteStore) -> None:
        buffer, cluster = store.target.buffer, self._cluster
        values = np.stack([self._each(value) for value in store.values], axis=1).view(buffer.dtype)
        for warp, rank, mask, at in self._remote(store.target, store.rank, len(store.values)):
            if store.barrier:
                (index,) = set(self._each(store.barrier.at)[mask].tolist())
                self._write_counted(warp, rank, buffer, at, values[mask], store.barrier.buffer, index)
            else:
                self._visit(warp, rank, (warp, self._clocks.known[warp, warp]))
                cluster.arrays[rank][buffer].write(at, self._warp[mask], values[mask])

    def _remote_load(self, load: cluster_ir.RemoteLoad) -> None:
        buffer, dtype = load.source.buffer, DTYPES[load.results[0].type]
        words = np.zeros((len(self._active), len(load.results)), dtype)
        for warp, rank, mask, at in self._remote(load.source, load.rank, len(load.results)):
            self._visit(warp, rank, (warp, self._clocks.known[warp, warp]))
            words[mask] = self._cluster.arrays[rank][buffer].read(at, self._warp[mask]).view(dtype)
        self._registers |= {result.value: words[:, i] for i, result in enumerate(load.results)}

    def _read_lines(self, buffer: Buffer, at: Array) -> Callable[[], Array]:
        array, warps = self._arrays[buffer], self._warp[::WARP].reshape(-1, 4).tolist()
        values = np.stack([array.start_reading(*each) for each in zip(at, warps, strict=True)])

        def finish() -> Array:
            for places, four in zip(at, warps, strict=True):
                for warp in four:
                    array.stamp(places, warp)
            return values

        return finish

    def _finish_copies(self, pending: int) -> None:
        super()._finish_copies(pending)
        warps = np.unique(self._warp[self._active])
        self._clocks.fenced[warps] = self._clocks.known[warps, warps]  # as renderers do after that wait


def _signal(copy: cluster_ir.BulkCopy | cluster_ir.TensorLoad) -> list[Expr]:
    return [copy.barrier.at, *([] if copy.ranks is None else [copy.ranks])]
