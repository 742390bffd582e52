"""Simulated memory, which notices stray, misaligned, uninitialised and racing accesses."""

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang.ir import AtomicOp, Buffer

NOBODY, SEVERAL = -1, -2
ATOMICS: dict[AtomicOp, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


class Fault(Exception):
    """A kernel did something whose result a device doesn't define."""


def addresses(buffer: Buffer, size: int, start: Array, width: int) -> Array:
    """The elements that vectors at `start` cover, one row a thread."""
    if start.size and (start.min() < 0 or start.max() + width > size):
        raise Fault(f"access to {buffer.name}[{start.min()}..{start.max() + width}) of {size} elements")
    if (start % width).any():
        raise Fault(f"misaligned vector of {width} elements in {buffer.name}")
    return start[:, None] + np.arange(width)


class KernelArgument:
    """A kernel's argument: its elements, and which of them hold a value."""

    def __init__(self, data: Array, written: Array | None = None) -> None:
        self.data = data
        self.written = np.ones(data.shape, bool) if written is None else written

    def read(self, buffer: Buffer, at: Array) -> Array:
        if not self.written[at].all():
            raise Fault(f"read of unwritten memory in {buffer.name}")
        values: Array = self.data[at]
        return values

    def write(self, buffer: Buffer, at: Array, values: Array) -> None:
        if self.written[at].any() or _has_repeats(at):
            raise Fault(f"race: an element of {buffer.name} is written twice")
        self.data[at] = values
        self.written[at] = True


class _Record:
    """Who has touched each element of a shared array since they last met: one, NOBODY or SEVERAL."""

    def __init__(self, buffer: Buffer, groups: int) -> None:
        self._buffer = buffer
        self.writer = np.full(groups * buffer.size, NOBODY, np.int32)
        self.reader = np.full(groups * buffer.size, NOBODY, np.int32)

    def read(self, at: Array, who: Array) -> None:
        self._exclude(self.writer, at, who, "read", "written")
        before = self.reader[at]
        self.reader[at] = who
        crowded = (self.reader[at] != who) | ((before != NOBODY) & (before != who))
        self.reader[at[crowded]] = SEVERAL

    def write(self, at: Array, who: Array) -> None:
        self.require_untouched(at, who)
        self.writer[at] = who

    def require_untouched(self, at: Array, who: Array) -> None:
        self._exclude(self.writer, at, who, "written", "written")
        self._exclude(self.reader, at, who, "written", "read")

    def _exclude(self, record: Array, at: Array, who: Array, now: str, before: str) -> None:
        others = record[at]
        if ((others != NOBODY) & ((others != who) | (others == SEVERAL))).any():
            raise Fault(
                f"race: {self._buffer.name} is {now} after another thread has {before} it, with no barrier"
            )


class SharedArray:
    """One shared buffer of several groups, and who has touched each element since the last barrier."""

    def __init__(self, buffer: Buffer, groups: int, lanes: int | None = None) -> None:
        """`lanes` is the size of subgroups that have barriers of their own."""
        self._buffer, self._lanes = buffer, lanes
        self._data = np.zeros(groups * buffer.size, buffer.dtype)
        self._written = np.zeros(groups * buffer.size, bool)
        self._threads = _Record(buffer, groups)
        self._subgroups = _Record(buffer, groups if lanes else 0)
        self._updated: dict[AtomicOp, Array] = {}

    def read(self, at: Array, threads: Array, subgroups: Array | None = None) -> Array:
        """Where the threads are SEVERAL, `subgroups` may say whose they are."""
        self._require_written(at)
        self._exclude_atomics(at)
        self._threads.read(at, threads)
        if self._lanes:
            self._subgroups.read(at, threads // self._lanes if subgroups is None else subgroups)
        values: Array = self._data[at]
        return values

    def write(self, at: Array, threads: Array, values: Array | None, subgroups: Array | None = None) -> None:
        """Write values; None starts a copy, which leaves the elements undefined until it lands."""
        self._exclude_atomics(at)
        self._threads.write(at, threads)
        if self._lanes:
            self._subgroups.write(at, threads // self._lanes if subgroups is None else subgroups)
        if _has_repeats(at):
            raise Fault(f"race: two threads write an element of {self._buffer.name}")
        self._written[at] = values is not None
        if values is not None:
            self._data[at] = values

    def atomic(self, op: AtomicOp, at: Array, threads: Array, values: Array) -> None:
        self._require_written(at)
        self._exclude_atomics(at, op)
        self._threads.require_untouched(at, threads)
        if self._lanes:
            self._subgroups.require_untouched(at, threads // self._lanes)
        self._updated.setdefault(op, np.zeros_like(self._written))[at] = True
        ATOMICS[op].at(self._data, at, values)

    def _require_written(self, at: Array) -> None:
        if not self._written[at].all():
            raise Fault(f"read of unwritten memory in {self._buffer.name}")

    def _exclude_atomics(self, at: Array, own: AtomicOp | None = None) -> None:
        for op, updated in self._updated.items():
            if op != own and updated[at].any():
                raise Fault(f"race: {self._buffer.name} is used after an atomic {op}, with no barrier")

    def barrier(self, groups: Array) -> None:
        for updated in self._updated.values():
            updated.reshape(-1, self._buffer.size)[groups] = False
        for record in (self._threads, self._subgroups) if self._lanes else (self._threads,):
            for touched in (record.writer, record.reader):
                touched.reshape(-1, self._buffer.size)[groups] = NOBODY

    def subgroup_barrier(self, meeting: Array) -> None:
        """Of the subgroups that are marked, by group. Others still mustn't touch what those have."""
        threads, subgroups = self._threads, self._subgroups
        for thread, subgroup in ((threads.writer, subgroups.writer), (threads.reader, subgroups.reader)):
            at = np.flatnonzero((thread != NOBODY) & (subgroup >= 0))
            thread[at[meeting[at // self._buffer.size, subgroup[at]]]] = NOBODY


def _has_repeats(at: Array) -> bool:
    # Vectors of one access are aligned and equally wide, so their first elements tell.
    return len(np.unique(at[:, 0])) != len(at)
