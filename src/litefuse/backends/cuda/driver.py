"""Checked calls into the CUDA driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from litefuse.backends import forks
from litefuse.backends.errors import OutOfMemoryError, out_of_memory
from litefuse.errors import DeviceError

__all__ = ["allocated", "check", "cu", "enter", "entered", "leave", "release"]

_NO_MEMORY = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def check(result: tuple[Any, ...]) -> Any:
    """What a call returned besides its status."""
    if result[0]:
        if result[0] == _NO_MEMORY:
            raise OutOfMemoryError("out of device memory: too little is left for CUDA's own needs")
        text = cu.cuGetErrorString(result[0])[1] or b"unknown error"
        raise DeviceError(f"CUDA reports {result[0].name}: {text.decode()}")
    return result[1] if len(result) > 1 else None


def allocated(nbytes: int, pinned: bool = False, flags: int = 0) -> int:
    """The address of new memory, on the device or pinned on the host."""
    result = cu.cuMemHostAlloc(max(1, nbytes), flags) if pinned else cu.cuMemAlloc(max(1, nbytes))
    if result[0] == _NO_MEMORY:
        raise out_of_memory(nbytes, "pinned host memory" if pinned else "device memory")
    return int(check(result))


def enter(context: Any) -> Any:
    """Make a context current, and give what `leave` needs to put the thread back as it was.

    While any thread captures a graph in CUDA's default mode, as PyTorch does, waiting for a stream or
    allocating would spoil its capture, unless the thread that does so is in the relaxed mode.
    """
    if (result := cu.cuCtxPushCurrent(context))[0]:
        check(result)
    return cu.cuThreadExchangeStreamCaptureMode(_RELAXED)[1]


def leave(mode: Any) -> None:
    if mode is not None:
        cu.cuThreadExchangeStreamCaptureMode(mode)
    cu.cuCtxPopCurrent()


@contextmanager
def entered(context: Any) -> Iterator[None]:
    mode = enter(context)
    try:
        yield
    finally:
        leave(mode)


def release(context: Any, free: Callable[[], object]) -> None:
    """For finalizers, in any thread. A forked process owns nothing, and after a fault all is gone already."""
    if "cuda" in forks.inherited:
        return
    try:
        mode = enter(context)
    except DeviceError:
        return
    try:
        free()
    finally:
        leave(mode)
