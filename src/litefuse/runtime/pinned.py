"""Ordinary arrays that the device reads or writes in place, which spares the host a copy."""

from __future__ import annotations

import mmap
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import Array
from litefuse.backends.interface import Binding, Buffer, Device
from litefuse.runtime.plan import Region

FEWEST_BYTES = 32 << 10
"""A smaller array is copied in less time than it takes to point the device at it."""
SIGHTINGS = 4
"""Pinning and unpinning cost as much as several copies, so an array must have come so often."""
LEAST_SHARE = 0.25
"""Of an array, for a view with gaps to count. The driver then sends its rows with no copy on the host."""
WATCHED_ARRAYS = 64
IGNORED_ARRAYS = 64
"""After an array that was dropped too soon to be pinned. Watching a program's temporaries only costs."""
INPUT_BYTES = 256 << 20
OUTPUT_BLOCKS, OUTPUT_BYTES = 4, 256 << 20
"""Bounds on pinned memory, which the system can't page out. Beyond them, arrays are copied."""
VECTOR_BYTES = 16
"""A device reads so many at once. If the last reach past an aligned array, they stay within its page."""


@dataclass(eq=False)
class _Watched:
    owner: weakref.ref[Array]
    nbytes: int
    sightings: int = 1
    binding: Binding | None = None


class InputPins:
    """Pins the arrays that a program fills and passes again and again, for as long as they live."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._watched: dict[int, _Watched] = {}
        self._seen: set[tuple[int, int]] = set()
        self._to_ignore = 0

    def find(self, array: Array) -> Binding | None:
        """Where the device can read the array, if it is pinned by now."""
        owner = array if array.base is None else array.base
        watched = self._watched.get(id(owner))
        if watched is None:
            if self._to_ignore:
                self._to_ignore -= 1
            elif type(owner) is np.ndarray:
                self._notice(owner)
            return None
        is_dense = array.flags.c_contiguous  # such a view of all of its owner's bytes starts where those do
        if array.nbytes < (1 if is_dense else LEAST_SHARE) * watched.nbytes:
            return None
        if watched.sightings < SIGHTINGS:
            watched.sightings += 1
            if watched.sightings == SIGHTINGS:
                watched.binding = self._pin(owner)
        return watched.binding if is_dense else None

    def _notice(self, owner: Array) -> None:
        """NumPy won't resize an array that is watched, so one that comes once at each size is left alone."""
        if (key := (id(owner), owner.nbytes)) in self._seen:
            self._watch(owner)
        elif len(self._seen) < WATCHED_ARRAYS:
            self._seen.add(key)
        else:
            self._seen = {key}

    def _watch(self, owner: Array) -> None:
        watched = self._watched
        if len(watched) >= WATCHED_ARRAYS:
            unpinned = [key for key, each in list(watched.items()) if not each.binding]
            if not unpinned:
                return
            watched.pop(unpinned[0], None)
        if owner.flags.owndata:  # anything else may be unmapped without our knowing
            forget = _forgetting(weakref.ref(self), id(owner))
            watched[id(owner)] = _Watched(weakref.ref(owner, forget), owner.nbytes)

    def _pin(self, array: Array) -> Binding | None:
        held = sum(each.binding.nbytes for each in list(self._watched.values()) if each.binding)
        if held + array.nbytes > INPUT_BYTES or array.ctypes.data % VECTOR_BYTES:
            return None
        buffer = self._device.pin(array)
        return Binding(buffer, 0, array.nbytes) if buffer else None

    def forget(self, key: int) -> None:
        if (watched := self._watched.pop(key, None)) and watched.binding:
            watched.binding.buffer.unpin()
        else:
            self._to_ignore = IGNORED_ARRAYS

    def close(self) -> None:
        for key in list(self._watched):
            self.forget(key)

    __del__ = close


def _forgetting(pins: weakref.ref[InputPins], key: int) -> Callable[[object], None]:
    """NumPy calls it before it frees the array's memory."""

    def forget(_: object) -> None:
        if alive := pins():
            alive.forget(key)

    return forget


class OutputBlock:
    """Memory for one call's outputs. It outlives its pin, so they survive `close` and `fork`."""

    def __init__(self, memory: mmap.mmap, buffer: Buffer, outputs: Sequence[Region], start: int) -> None:
        self.binding, self._base = Binding(buffer, 0, len(memory)), np.frombuffer(memory, np.uint8)
        # Two outputs that are one tensor must still be two arrays.
        offsets = [region.offset for region in outputs]
        views = [region.within(self._base, start) for region in outputs]
        self.lenders: list[Callable[[], Array]] = [
            view.view if view.size and offsets[n] not in offsets[:n] else view.copy
            for n, view in enumerate(views)
        ]
        """Each makes one output."""
        self._unused = sys.getrefcount(self._base)
        weakref.finalize(self, _unpin, buffer, memory).atexit = False

    def is_free(self) -> bool:
        """Every view of the memory holds its base."""
        return sys.getrefcount(self._base) == self._unused


def _unpin(buffer: Buffer, memory: mmap.mmap) -> None:
    """It holds the memory until the pin is gone."""
    buffer.unpin()


class OutputPool:
    def __init__(self, device: Device, outputs: Sequence[Region], start: int, nbytes: int) -> None:
        """The outputs lie in so many bytes of the arena."""
        self._device, self._outputs, self._start, self._nbytes = device, outputs, start, nbytes
        self._blocks: list[OutputBlock] = []
        self._most = min(OUTPUT_BLOCKS, OUTPUT_BYTES // nbytes)
        self._calls = 0

    @property
    def nbytes(self) -> int:
        return len(self._blocks) * self._nbytes

    def take(self) -> OutputBlock | None:
        for block in self._blocks:
            if block.is_free():
                return block
        self._calls += 1
        if len(self._blocks) >= self._most or self._calls < SIGHTINGS:
            return None
        memory = mmap.mmap(-1, self._nbytes, access=mmap.ACCESS_COPY)  # so that a forked child has its own
        if buffer := self._device.pin(np.frombuffer(memory, np.uint8)):
            self._blocks.append(OutputBlock(memory, buffer, self._outputs, self._start))
            return self._blocks[-1]
        self._most = 0
        return None
