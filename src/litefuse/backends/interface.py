"""What a back end provides: memory, compiled kernels, recorded commands, and queues to run them on.

Whatever it hands out is freed when nothing refers to it, and never before the device has done with it.
"""

from __future__ import annotations

import functools
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

from litefuse._support.numeric import Array, DType, Shape
from litefuse.lang import Capabilities, Kernel

ALIGNMENT = 128
"""In bytes. Every tensor starts at a multiple of it in its buffer, and has the room up to the next."""


class Buffer:
    """A range of memory that the device can use."""

    nbytes: int
    array: Array | None = None
    """Its bytes, if the host can address them. They are valid while the buffer lives."""

    def reclaim(self) -> None:
        """Before it is reused: make the shared queue wait for the libraries that it was exported to."""

    def unpin(self) -> None:
        """For one from `Device.pin`: its array is about to be freed."""


class Binding(NamedTuple):
    """A part of a buffer."""

    buffer: Buffer
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Binding:
        return Binding(self.buffer, self.offset + offset, nbytes)

    @property
    def array(self) -> Array:
        assert self.buffer.array is not None
        return self.buffer.array[self.offset : self.offset + self.nbytes]


class Function:
    """A compiled kernel."""

    source: str = ""
    max_threads: float = math.inf
    """Below the device's own limit, if the kernel needs many registers."""


class Copy(NamedTuple):
    """Between a buffer on the host and one on the device. It is never empty."""

    source: Binding
    target: Binding


class Dispatch(NamedTuple):
    """A launch of `groups` groups of `kernel.threads` threads."""

    function: Function
    kernel: Kernel
    bindings: Sequence[Binding]
    """One for each of the kernel's parameters."""
    groups: int
    uniforms: tuple[int, ...] = ()
    after: tuple[int, ...] | None = None
    """The dispatches that it must wait for, counted from the first. Running all in order is right too."""
    writes_state: bool = False
    """Once one of these has started, Ctrl-C must not stop the rest."""
    label: str = ""
    """For messages: its operators, and the kernel that was chosen."""


Command: TypeAlias = Copy | Dispatch


class Recording(ABC):
    """Copies to the device, then dispatches, then copies to the host: prepared once, and submitted often."""

    @abstractmethod
    def rebind(self, command: int, slot: int, binding: Binding) -> None:
        """From the next submission on. A copy's source is its slot 0, and its target slot 1."""


class Queue(ABC):
    """Does what it is given in order. Any thread may use it. The arrays are dense, and not empty."""

    @abstractmethod
    def write(self, target: Binding, source: Array) -> None:
        """The array may change once this returns."""

    @abstractmethod
    def read(self, source: Binding, target: Array) -> None:
        """It waits."""

    @abstractmethod
    def copy(self, source: Binding, target: Binding) -> None: ...

    @abstractmethod
    def submit(self, recording: Any) -> None:
        """One of this device's recordings."""

    @abstractmethod
    def wait(self) -> None:
        """Until all is done. It raises the errors of what was submitted."""

    def run(self, recording: Any) -> None:
        self.submit(recording)
        self.wait()

    def run_on(self, target: Binding, source: Array, recording: Any) -> None:
        """Write an array, which may have any layout, and run."""
        self.write(target, source if source.flags.c_contiguous else source.copy())
        self.run(recording)

    def follow(self, other: Queue) -> None:
        """What it is given next comes after all that the other has now."""
        other.wait()


class ForeignArray(ABC):
    """Another library's array on a device."""

    shape: Shape
    dtype: DType

    @abstractmethod
    def copy_to(self, target: Binding) -> None:
        """Densely, on the shared queue."""


class Device(ABC):
    """Memory to keep arrays in. A `KernelDevice` runs kernels too."""

    name: str
    backend: str
    is_gpu: bool
    """False for anything that runs on the host's processor, whatever its driver calls it."""
    vendor = ""
    """AMD, Intel or NVIDIA, if the back end lists GPUs in the order in which their maker numbers them."""
    memory_bytes: float = math.inf
    """No model may ask for more. Some drivers promise any amount, and end the process when it is touched."""
    overlaps_copies = False
    """Whether a copy is cheap to submit by itself, and runs while the host or the kernels go on."""
    pipelines_writes = False
    """Whether `Queue.run_on` sends a large array's first bytes while it still stages the rest."""

    @abstractmethod
    def allocate(self, nbytes: int, on_host: bool = False) -> Buffer:
        """Raises OutOfMemoryError. One `on_host` has an `array`, and is only copied to and from."""

    @abstractmethod
    def new_queue(self) -> Queue:
        """One that needn't wait for the others, if the driver has such."""

    @property
    def shared_queue(self) -> Queue:
        """All work on device arrays goes here, which orders their uses and their reuse."""
        if "_shared_queue" not in vars(self):
            vars(self).setdefault("_shared_queue", self.new_queue())  # of two threads' queues, one wins
        queue: Queue = vars(self)["_shared_queue"]
        return queue

    def pin(self, array: Array) -> Buffer | None:
        """A dense array as a buffer on the host, if that can be. The buffer doesn't keep it alive."""
        return None

    def import_array(self, value: Any) -> ForeignArray | None:
        """An array that offers DLPack, if it lies on this device. None for one on the host."""
        return None

    def dlpack_device(self) -> tuple[int, int]:
        raise BufferError(f"arrays of the {self.backend} back end can't be shared; numpy.asarray copies one")

    def export_array(self, memory: Binding, shape: Shape, dtype: DType, owner: object, stream: Any) -> Any:
        """A DLPack capsule that keeps `owner` alive, for a device that has a `dlpack_device`."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Let go of the foreign arrays that have been read. It never fails."""
        return

    def holds(self, dtype: DType) -> bool:
        """Whether it can compute on tensors of this type."""
        return True

    def __repr__(self) -> str:
        return f"Device(name={self.name!r}, backend={self.backend!r}, is_gpu={self.is_gpu})"


class KernelDevice(Device):
    capabilities: Capabilities
    driver: str = ""
    """The versions of its driver and compiler. A change calls for a new self-test."""
    runs_every_kernel = False
    """Whether the capabilities tell all its limits, so that a plan is final before it is compiled."""

    @abstractmethod
    def compile(self, kernels: Sequence[Kernel]) -> list[Function]:
        """Raises CompileError. Callers use `functions`."""

    @abstractmethod
    def record(self, commands: Sequence[Command]) -> Recording: ...

    def admit(self, kernel: Kernel, uniforms: Sequence[int]) -> None:
        """Raises LoopsTooLongError for a launch that the driver would get wrong in silence."""
        return

    def precompiler(self, kernel: Kernel) -> Callable[[], object] | None:
        """A job for another thread, which spares `compile` some work and hardly holds the interpreter."""
        return None

    def compiling_many(self) -> AbstractContextManager[None]:
        """Around the planning of a large graph, for what speeds up those jobs but is costly to start."""
        return nullcontext()

    def functions(self, kernels: Sequence[Kernel]) -> list[Function]:
        """A kernel isn't compiled again while anything holds its function."""
        known = self._functions
        found = {kernel: alive for kernel in kernels if kernel in known and (alive := known[kernel]())}
        if missing := [kernel for kernel in dict.fromkeys(kernels) if kernel not in found]:
            for kernel, function in zip(missing, self.compile(missing), strict=True):
                found[kernel], known[kernel] = function, weakref.ref(function)
        return [found[kernel] for kernel in kernels]

    @functools.cached_property
    def _functions(self) -> weakref.WeakKeyDictionary[Kernel, weakref.ref[Function]]:
        return weakref.WeakKeyDictionary()

    def holds(self, dtype: DType) -> bool:
        return self.capabilities.holds(dtype)
