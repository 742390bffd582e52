"""Output whose reader has gone, as after `| head`."""

import errno
import sys


def reader_left(error: OSError) -> bool:
    """Windows calls a write to such a pipe invalid."""
    is_invalid_write = error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid_write)
