"""The `litefuse` command, as a process: Ctrl-C, closed pipes, and terminals that lack a character."""

import contextlib
import io
import os
import sys
from collections.abc import Sequence

from litefuse.cli.pipes import reader_left
from litefuse.cli.signals import Stopped

__all__ = ["main"]

READER_LEFT, BY_SIGNAL, INTERRUPTED = 0, 128, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status, but for wrong usage and `--help`, which exit."""
    for stream in (sys.stdin, sys.stdout):
        # On Windows a pipe or a file would be in the old code page, which lacks most characters.
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Not at the top: the imports take long enough for Ctrl-C to arrive during them.
        from litefuse.cli.commands import run_command

        return run_command(arguments)
    except KeyboardInterrupt as stop:
        with contextlib.suppress(OSError):  # the terminal may be gone
            print("litefuse: interrupted" + f" by {stop}" * isinstance(stop, Stopped), file=sys.stderr)
        return BY_SIGNAL + stop.number if isinstance(stop, Stopped) else INTERRUPTED
    except OSError as error:
        if reader_left(error):
            return READER_LEFT
        raise
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try again on its way out, and complain."""
    for stream in filter(None, [sys.stdout, sys.stderr]):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
