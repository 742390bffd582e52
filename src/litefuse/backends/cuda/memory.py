"""Memory on the device, pinned memory on the host, and streams."""

from __future__ import annotations

import ctypes
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from litefuse._support.numeric import Array
from litefuse.backends import forks
from litefuse.backends.cuda import copiers
from litefuse.backends.cuda.driver import allocated, check, cu, enter, entered, leave, release
from litefuse.backends.interface import Binding, Buffer, Queue

if TYPE_CHECKING:
    from litefuse.backends.cuda.graphs import Graph

DEFAULT_STREAM, NO_STREAM = 1, -1
"""As DLPack numbers them."""
SHARED_BYTES = 2 << 20
"""From this size on, other threads copy some of an input."""
COPIERS_SHARE, COPIERS_BYTES, LAST_SHARE = 0.4, 16 << 20, 0.15
"""What they take, and at most; and what the driver stages while theirs is on the bus."""
MOST_PITCH, PAGE = 1 << 31, 4096
_HOST, _DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_HOST, cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def on_drop(owner: object, context: Any, *calls: Any) -> weakref.finalize[..., Any]:
    """Make these calls into the driver when the owner goes."""
    finalizer = weakref.finalize(owner, release, context, lambda: [call() for call in calls])
    finalizer.atexit = False  # a daemon thread may still be in a call, and the driver frees all anyway
    return finalizer


class Stream(Queue):
    def __init__(self, context: Any) -> None:
        self.context = context
        self._parts: list[copiers.Part] = []
        self._staged: PinnedBuffer | None = None
        with entered(context):
            self.handle = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        on_drop(self, context, partial(cu.cuStreamDestroy, self.handle))

    def drain(self) -> Any:
        """Unchecked, and with the context current. A finalizer that holds it keeps the stream alive."""
        return cu.cuStreamSynchronize(self.handle)

    def write(self, target: Binding, source: Array) -> None:
        with entered(self.context):
            check(cu.cuMemcpyHtoDAsync(address_of(target), source.ctypes.data, source.nbytes, self.handle))
            # The driver takes its own copy of pageable memory at once, but reads pinned memory later.
            if _is_pinned(source):
                check(self.drain())

    def read(self, source: Binding, target: Array) -> None:
        forks.require_own("cuda")
        with entered(self.context):
            check(cu.cuMemcpyDtoHAsync(target.ctypes.data, address_of(source), target.nbytes, self.handle))
            check(self.drain())

    def copy(self, source: Binding, target: Binding) -> None:
        with entered(self.context):
            check(cu.cuMemcpyAsync(address_of(target), address_of(source), source.nbytes, self.handle))

    def submit(self, recording: Graph) -> None:
        recording.signal = None  # a later run might take this one's for its own
        mode = enter(self.context)
        try:
            recording.launch(self.handle)
        finally:
            leave(mode)

    def run_on(self, target: Binding, source: Array, recording: Graph) -> None:
        self.run(recording, (address_of(target), source))

    def run(self, recording: Graph, upload: tuple[int, Array] | None = None) -> None:
        if signal := recording.signal:
            signal.clear()
        try:
            mode = enter(self.context)
            try:
                if upload:
                    self._upload(*upload)
                recording.launch(self.handle)
            finally:
                leave(mode)
            if not (signal and signal.has_come()):
                self.wait()
        except KeyboardInterrupt:
            with entered(self.context):
                self.drain()  # it may be reading the caller's own array
            raise

    def _upload(self, address: int, source: Array) -> None:
        """The driver reads a pinned array later. Rows with gaps between them need no copy of ours."""
        if source.flags.c_contiguous:
            if source.nbytes >= SHARED_BYTES and not _is_pinned(source):
                self._upload_with_copiers(address, source)
            else:
                check(cu.cuMemcpyHtoDAsync(address, source.ctypes.data, source.nbytes, self.handle))
        elif (
            source.ndim == 2
            and (row := source[0]).flags.c_contiguous
            and row.nbytes < source.strides[0] < MOST_PITCH
        ):
            copy = cu.CUDA_MEMCPY2D()
            copy.srcMemoryType, copy.srcHost, copy.srcPitch = _HOST, row.ctypes.data, source.strides[0]
            copy.dstMemoryType, copy.dstDevice, copy.dstPitch = _DEVICE, address, row.nbytes
            copy.WidthInBytes, copy.Height = row.nbytes, len(source)
            check(cu.cuMemcpy2DAsync(copy, self.handle))
        else:
            self._upload(address, source.copy())

    def _upload_with_copiers(self, address: int, source: Array) -> None:
        for part in self._parts:  # those of a call that was interrupted
            part.finish()
        start, nbytes, waiting = source.ctypes.data, source.nbytes, copiers.waiting()
        each = int(min(COPIERS_SHARE * nbytes, COPIERS_BYTES) / copiers.THREADS) & -PAGE
        theirs, staged = each * copiers.THREADS, self._staged
        if not staged or staged.nbytes < theirs:
            staged = self._staged = PinnedBuffer(self.context, theirs, is_write_only=True)
        self._parts = [
            copiers.Part(staged.address + at, start + at, each, (staged, source))
            for at in range(0, theirs, each)
        ]
        for part in self._parts:
            waiting.put(part)
        # The driver gets the end, which the caller's core has most likely still cached.
        rest = theirs + (int(LAST_SHARE * nbytes) & -PAGE)
        check(cu.cuMemcpyHtoDAsync(address + rest, start + rest, nbytes - rest, self.handle))
        for part in self._parts:
            part.finish()
        check(cu.cuMemcpyHtoDAsync(address, staged.address, theirs, self.handle))
        if rest > theirs:
            check(cu.cuMemcpyHtoDAsync(address + theirs, start + theirs, rest - theirs, self.handle))

    def wait(self) -> None:
        mode = enter(self.context)
        try:
            check(cu.cuStreamSynchronize(self.handle))
        finally:
            leave(mode)

    def follow(self, other: Queue) -> None:
        assert isinstance(other, Stream)
        with entered(self.context):
            order(other.handle, self.handle)


def _is_pinned(array: Array) -> bool:
    return not cu.cuMemHostGetFlags(array.ctypes.data)[0]


def mark(stream: Any) -> Any:
    event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    check(cu.cuEventRecord(event, stream))
    return event


def order(first: Any, then: Any) -> None:
    """Make a stream wait for what is on another now."""
    event = mark(first)
    check(cu.cuStreamWaitEvent(then, event, 0))
    cu.cuEventDestroy(event)


class CudaBuffer(Buffer):
    address: int
    """As kernels see it."""


def address_of(binding: Binding) -> int:
    return binding.buffer.address + binding.offset  # type: ignore[attr-defined, no-any-return]


class DeviceBuffer(CudaBuffer):
    def __init__(self, shared: Stream, nbytes: int) -> None:
        """Only the shared stream ever has work that nobody waits for."""
        self.nbytes, self._shared = nbytes, shared
        self.readers: set[int] = set()
        """The streams of other libraries that it was exported to."""
        with entered(shared.context):
            self.address = allocated(nbytes)
        await_readers = partial(_await_readers, self.readers, shared)
        on_drop(self, shared.context, await_readers, shared.drain, partial(cu.cuMemFree, self.address))

    def reclaim(self) -> None:
        if self.readers:
            with entered(self._shared.context):
                _await_readers(self.readers, self._shared)


def _await_readers(readers: set[int], shared: Stream) -> None:
    if readers - {DEFAULT_STREAM}:  # another library's stream may be gone by now
        cu.cuCtxSynchronize()
    elif readers and not (created := cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))[0]:
        # Unchecked, since it also runs in a finalizer. A fault shows at the stream's next wait.
        cu.cuEventRecord(created[1], cu.CUstream(DEFAULT_STREAM))
        cu.cuStreamWaitEvent(shared.handle, created[1], 0)
        cu.cuEventDestroy(created[1])
    readers.clear()


class PinnedBuffer(CudaBuffer):
    def __init__(self, context: Any, nbytes: int, is_write_only: bool = False) -> None:
        """What the host only writes can bypass its caches, from which the device reads slowly."""
        flags = cu.CU_MEMHOSTALLOC_WRITECOMBINED * is_write_only
        with entered(context):
            self.nbytes, self.address = nbytes, allocated(nbytes, pinned=True, flags=flags)
        self.array = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(self.address))
        on_drop(self, context, partial(cu.cuMemFreeHost, self.address))


class RegisteredBuffer(CudaBuffer):
    """An ordinary array's memory."""

    def __init__(self, context: Any, start: int, nbytes: int) -> None:
        """Raises DeviceError, as for memory that something else has pinned."""
        with entered(context):
            check(cu.cuMemHostRegister(start, nbytes, cu.CU_MEMHOSTREGISTER_DEVICEMAP))
            self._unregister = on_drop(self, context, partial(cu.cuMemHostUnregister, start))
            self.nbytes, self.address = nbytes, int(check(cu.cuMemHostGetDevicePointer(start, 0)))

    def unpin(self) -> None:
        self._unregister()
