"""Threads that copy a part of a large input into pinned memory. One core copies slower than the bus sends."""

import ctypes
import functools
import threading
from queue import SimpleQueue

from litefuse._support.numeric import Array

THREADS = 2
"""Each takes 20 µs longer to start than the one before, so more gain nothing on a frame."""


class Part:
    """Whichever thread comes first copies it, so a busy machine costs no wait for a thread to start."""

    def __init__(self, target: int, source: int, nbytes: int, owners: tuple[object, Array]) -> None:
        self._lock, self._arguments = threading.Lock(), (target, source, nbytes)
        self._owners: object = owners
        """Of the memory at both addresses, until it is copied."""

    def finish(self) -> None:
        with self._lock:
            if self._owners:
                ctypes.memmove(*self._arguments)
                self._owners = None


@functools.cache
def waiting() -> SimpleQueue[Part]:
    """The threads finish what is put here."""
    parts = SimpleQueue[Part]()

    def serve() -> None:
        while True:
            parts.get().finish()

    for _ in range(THREADS):
        threading.Thread(target=serve, name="litefuse copier", daemon=True).start()
    return parts
