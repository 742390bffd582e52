"""Further copies of NVRTC, in processes of their own, for as long as a model compiles.

Its front end holds a lock, so one process compiles about 50 kernels a second on any number of cores.
Nothing waits for these processes or depends on them: what they don't compile, the caller does.
"""

import marshal
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import TypeAlias

Request: TypeAlias = tuple[bytes, list[bytes], str]
"""What `nvrtc_server.compiled` takes."""

FEWEST_CORES, MOST_PROCESSES = 6, 12
"""Fewer cores are kept busy in spite of the lock."""
CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")
SERVER = str(Path(__file__).with_name("nvrtc_server.py"))

_started = threading.Lock()
_idle: list[Popen[bytes]] = []


def _cores() -> int:
    """Those that we may keep busy. A container sees all of its host's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no such file, or no limit in it
        quota, period = map(int, CPU_LIMIT.read_text().split())
        return min(cores, quota // period)
    return cores


def _count() -> int:
    # In a frozen or an embedding program, the executable is that program.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    cores = _cores()
    return min(3 * cores // 4, MOST_PROCESSES) if is_python and cores >= FEWEST_CORES else 0


@contextmanager
def running(warm_up: Request) -> Iterator[None]:
    """Models that load at the same time share those of the first."""
    global _idle
    if not _started.acquire(blocking=False):
        yield
        return
    is_over = threading.Event()
    try:
        _start(_count(), _idle, warm_up, is_over)
        yield
    finally:
        _idle = []
        is_over.set()
        _started.release()


def compiled(request: Request) -> bytes | None:
    """None if no process is idle, or if it fails."""
    idle = _idle
    try:
        process = idle.pop()
    except IndexError:
        return None
    return _answer(process, request, idle)


def _start(count: int, idle: list[Popen[bytes]], warm_up: Request, is_over: threading.Event) -> None:
    """Each thread starts the next, so that the caller waits only for the first."""
    if count and not is_over.is_set():
        threading.Thread(None, _keep, "litefuse-nvrtc", (count, idle, warm_up, is_over), daemon=True).start()


def _keep(count: int, idle: list[Popen[bytes]], warm_up: Request, is_over: threading.Event) -> None:
    _start(count - 1, idle, warm_up, is_over)
    with suppress(OSError, ImportError):
        from cuda.pathfinder import load_nvidia_dynamic_lib  # which comes with the bindings from 12.9.1 on

        command = [sys.executable, "-I", "-S", SERVER, str(load_nvidia_dynamic_lib("nvrtc").abs_path)]
        with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as process:
            if _answer(process, warm_up, idle):
                is_over.wait()
            process.kill()


def _answer(process: Popen[bytes], request: Request, idle: list[Popen[bytes]]) -> bytes | None:
    assert process.stdin and process.stdout
    try:
        marshal.dump(request, process.stdin)
        process.stdin.flush()
        binary: bytes = marshal.load(process.stdout)
    except (OSError, EOFError, ValueError):  # the last, if its pipes have been closed
        return None
    idle.append(process)
    return binary
