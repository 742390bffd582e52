"""Threads for a driver's compiler, which hardly holds the interpreter."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def compiling_threads() -> Iterator[Executor]:
    """It waits for their jobs at its end, unless that is an error."""
    pool = ThreadPoolExecutor(os.cpu_count(), "litefuse-compile")
    try:
        yield pool
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C, those under way end by themselves
