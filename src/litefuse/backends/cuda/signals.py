"""Lets the host see a graph's results 2 µs before the driver would tell of its end."""

import ctypes
import threading

from litefuse._support.numeric import Array

MOST_GROUPS = 64
"""Of a download that signals. A longer one takes so long that the gain is nothing."""
LOOKS, LOOKS_IN_COMPANY = 20_000, 500
"""About a millisecond's; and 30 µs, where other threads may want the interpreter meanwhile."""
LONGEST_REST = 4096


class Signal:
    """A byte of pinned memory for each group of a graph's last download, which that sets when it is done."""

    def __init__(self, flags: Array) -> None:
        self._flags = (ctypes.c_char * len(flags)).from_buffer(flags.data)
        self._clear, self._set = bytes(len(flags)), b"\1" * len(flags)
        self._rest, self._last_rest = 0, 1

    def clear(self) -> None:
        self._flags.raw = self._clear

    def has_come(self) -> bool:
        """If not, only the driver can tell, as after a fault. Then ever more calls go by without looking."""
        if self._rest:
            self._rest -= 1
            return False
        flags, wanted, rest, self._last_rest = self._flags, self._set, self._last_rest, 1
        for _ in range(LOOKS if threading.active_count() == 1 else LOOKS_IN_COMPANY):
            if flags.raw == wanted:
                return True
        self._rest = self._last_rest = min(2 * rest, LONGEST_REST)
        return False
