"""Which accesses of a cluster's warps are ordered, by vector clocks.

Each warp has a clock, and knows how far the others' had come when it last heard of them. So has each barrier:
it counts phases, and stands for the copies that it waits for.
"""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang.ir import WARP, AtomicOp, Buffer
from litefuse.lang.simulator.memory import ATOMICS, SEVERAL, Fault, KernelArgument

UNDER_WAY = np.iinfo(np.int32).max
"""The time of a read that hasn't been awaited."""


class Clocks:
    def __init__(self, groups: int, warps: int, barriers: int) -> None:
        """Those are the cluster's groups, and each one's warps. The clocks of the barriers come last."""
        self.warps, self.first_barrier = warps, groups * warps
        self.known = np.eye(groups * warps, groups * warps + barriers, dtype=np.int32)
        self.fenced = np.zeros(self.known.shape[1], np.int32)
        """The time up to which each one's writes can be read by tensor cores and the copy engine."""
        self.fenced[self.first_barrier :] = UNDER_WAY
        self.visits = np.zeros((groups, self.known.shape[1]), np.int32)
        """When each group's memory was last touched from outside. It mustn't end before."""

    def release(self, warps: Array) -> Array:
        """What these warps know. Their later accesses aren't part of it."""
        news: Array = self.known[warps].max(0)
        self.known[warps, warps] += 1
        return news

    def acquire(self, warps: Array, news: Array) -> None:
        self.known[warps] = np.maximum(self.known[warps], news)

    def require_no_late_visits(self) -> None:
        heard = self.known.reshape(len(self.visits), self.warps, -1).max(1)
        if (self.visits > heard).any():
            raise Fault("race: a group may end while a copy or another group still uses its shared memory")


class OrderedArray:
    """One group's shared buffer, with the last write of each element, and each warp's last read."""

    def __init__(self, buffer: Buffer, clocks: Clocks) -> None:
        self._buffer, self._clocks = buffer, clocks
        self.data = np.zeros(buffer.size, buffer.dtype)
        self._written = np.zeros(buffer.size, bool)
        self._writer, self._time, self._lane = np.zeros((3, buffer.size), np.int32)
        self._reads: dict[int, Array] = {}
        self._atomics: dict[tuple[int, AtomicOp], Array] = {}
        """The times of each warp's last."""

    def read(self, at: Array, warps: Array, lanes: Array | int = SEVERAL) -> Array:
        """`warps` has a reader for each row of `at`."""
        self._require_after_write(at, warps[:, None], lanes, "read")
        for warp in np.unique(warps).tolist():
            self.stamp(at[warps == warp], warp)
        return self._values(at)

    def start_reading(self, at: Array, warps: list[int]) -> Array:
        """By tensor cores or the copy engine, for these warps. It lasts until each of them has a `stamp`."""
        writer, time = self._writer[at], self._time[at]
        if (time > self._clocks.known[warps].min(0)[writer]).any():
            raise Fault(f"race: {self._buffer.name} is read with no wait for the write before")
        self._require_after_atomics(at.ravel(), np.array(warps)[:, None])
        updates = (times[at] > self._clocks.fenced[warp] for (warp, _), times in self._atomics.items())
        if (time > self._clocks.fenced[writer]).any() or any(map(np.any, updates)):
            raise Fault(f"race: {self._buffer.name} is read asynchronously after a write with no fence")
        for warp in warps:
            self.stamp(at, warp, UNDER_WAY)
        return self._values(at)

    def _values(self, at: Array) -> Array:
        if not self._written[at].all():
            raise Fault(f"read of unwritten memory in {self._buffer.name}")
        values: Array = self.data[at]
        return values

    def stamp(self, at: Array, warp: int, time: int | None = None) -> None:
        """Note a read that ends now, or at that time."""
        if warp not in self._reads:
            self._reads[warp] = np.zeros(self._buffer.size, np.int32)
        self._reads[warp][at] = time or self._clocks.known[warp, warp]

    def write(
        self,
        at: Array,
        warps: Array,
        values: Array | None,
        lanes: Array | int = SEVERAL,
        until: tuple[int, int] | None = None,
    ) -> None:
        """`until` is a barrier's clock and its time, if only those who have waited for that may read."""
        known, own = self._clocks.known, warps[:, None]
        self._require_after_write(at, own, lanes, "written")
        self._require_after_reads(at, own)
        if len(np.unique(at[:, 0])) != len(at):
            raise Fault(f"race: two threads write an element of {self._buffer.name}")
        self._writer[at], self._time[at] = until or (own, known[own, own])
        self._lane[at], self._written[at] = lanes, values is not None
        if values is not None:
            self.data[at] = values

    def atomic(self, op: AtomicOp, at: Array, warps: Array, values: Array, lanes: Array) -> None:
        self._values(at)
        self._require_after_write(at, warps[:, None], lanes, "written", op)
        self._require_after_reads(at, warps[:, None])
        for warp in np.unique(warps).tolist():
            times = self._atomics.setdefault((warp, op), np.zeros(self._buffer.size, np.int32))
            times[at[warps == warp]] = self._clocks.known[warp, warp]
        ATOMICS[op].at(self.data, at, values)

    def _require_after_reads(self, at: Array, warps: Array) -> None:
        if any((times[at] > self._clocks.known[warps, x]).any() for x, times in self._reads.items()):
            raise Fault(f"race: {self._buffer.name} is written while another warp or a copy may read it")

    def _require_after_atomics(self, at: Array, warps: Array, own: AtomicOp | None = None) -> None:
        for (warp, op), times in self._atomics.items():
            heard = self._clocks.known[warps, warp] - (warps == warp)  # its lanes need a barrier too
            if op != own and (times[at] > heard).any():
                raise Fault(f"race: {self._buffer.name} is used after an atomic {op}, with no barrier")

    def _require_after_write(
        self, at: Array, warps: Array, lanes: Array | int, what: str, atomic: AtomicOp | None = None
    ) -> None:
        self._require_after_atomics(at, warps, atomic)
        writer, time = self._writer[at], self._time[at]
        heard = self._clocks.known[warps, writer]
        is_neighbours = (writer == warps) & (time == heard) & (self._lane[at] != lanes)
        if ((time > heard) | is_neighbours).any():
            raise Fault(f"race: {self._buffer.name} is {what} with no wait for the write before")


class ThreadsView:
    """An `OrderedArray` with the methods of a `SharedArray`, for the threads of one warpgroup."""

    def __init__(self, array: OrderedArray, first_warp: int, active_warps: Callable[[], Array]) -> None:
        """The function gives the warp of each thread that runs at the moment."""
        self._array, self._first_warp, self._active_warps = array, first_warp, active_warps

    def read(self, at: Array, threads: Array) -> Array:
        if threads.size and threads.flat[0] == SEVERAL:  # the rows of a matrix load
            return self._array.read(at, self._active_warps())
        return self._array.read(at, self._first_warp + threads[:, 0] // WARP, threads % WARP)

    def write(self, at: Array, threads: Array, values: Array | None) -> None:
        self._array.write(at, self._first_warp + threads[:, 0] // WARP, values, threads % WARP)

    def atomic(self, op: AtomicOp, at: Array, threads: Array, values: Array) -> None:
        self._array.atomic(op, at, self._first_warp + threads[:, 0] // WARP, values, threads % WARP)


class Updates:
    """The states that a kernel is given twice, to read and then to write.

    Every write must be known to follow every read, or else a phase of the cluster's barrier must part them.
    """

    def __init__(self, tensors: Mapping[Buffer, KernelArgument], clocks: Clocks) -> None:
        starts = Counter(x.data.ctypes.data for x in tensors.values() if x.data.size)
        self.buffers = {buffer for buffer, x in tensors.items() if starts[x.data.ctypes.data] > 1}
        self._known, size = clocks.known, clocks.known.shape[1]
        self._read, self._heard = np.zeros(size, np.int32), np.full(size, UNDER_WAY)
        self._read_phase, self._write_phase = -1, UNDER_WAY

    def read(self, warps: Array, arrivals: int) -> None:
        self._read[warps], self._read_phase = self._known[warps, warps], max(self._read_phase, arrivals)

    def write(self, warps: Array, waits: int) -> None:
        self._heard = np.minimum(self._heard, self._known[warps].min(0))
        self._write_phase = min(self._write_phase, waits)

    def require_order(self) -> None:
        if self._read_phase >= self._write_phase and (self._read > self._heard).any():
            raise Fault("race: a state is written while another warp may still read it")


class PhasedBarrier:
    """An mbarrier, or any other that is used again and again."""

    def __init__(self, clocks: Clocks, clock: int | None, arrivals: int) -> None:
        """One that no copy counts on needs no clock."""
        self.clock, self.arrivals, self.phase = clock, arrivals, 0
        self._missing, self._bytes = arrivals, 0
        self._gathered = np.zeros(clocks.known.shape[1], np.int32)
        self.news = self._gathered.copy()
        """What those who came to the last phase knew."""

    @property
    def end(self) -> tuple[int, int]:
        """The clock and the time at which this phase will end."""
        assert self.clock is not None
        return self.clock, self.phase + 1

    def count(self, arrivals: int, nbytes: int = 0, news: Array | None = None) -> None:
        """Bytes that are expected are positive, and those that have come negative."""
        self._missing -= arrivals
        self._bytes += nbytes
        if self._missing < 0:
            raise Fault("a barrier has more arrivals in a phase than it counts")
        if news is not None:
            self._gathered = np.maximum(self._gathered, news)
        if self._missing == self._bytes == 0:
            self.phase, self._missing = self.phase + 1, self.arrivals
            self.news = self._gathered.copy()
            if self.clock is not None:
                self.news[self.clock] = self.phase
