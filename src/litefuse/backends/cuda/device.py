"""CUDA devices, and how they are found."""

import functools
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from litefuse._support.numeric import Array, DType, Shape
from litefuse.backends import forks
from litefuse.backends.cuda import dlpack, nvrtc
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.driver import check, cu, entered
from litefuse.backends.cuda.exchange import Exchange
from litefuse.backends.cuda.functions import CudaFunction
from litefuse.backends.cuda.graphs import Graph
from litefuse.backends.cuda.memory import DeviceBuffer, PinnedBuffer, RegisteredBuffer, Stream
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.backends.interface import (
    Binding,
    Buffer,
    Command,
    Device,
    ForeignArray,
    Function,
    KernelDevice,
    Recording,
)
from litefuse.backends.mover import mover
from litefuse.errors import DeviceError
from litefuse.lang import Kernel

_log = logging.getLogger("litefuse.devices")


class CudaDevice(KernelDevice):
    backend = "cuda"
    is_gpu = True
    overlaps_copies = pipelines_writes = runs_every_kernel = True

    def __init__(self, ordinal: int) -> None:
        self._ordinal, self._lock = ordinal, threading.Lock()
        self._started: Exchange | None = None
        self._loaded: weakref.WeakValueDictionary[str, CudaFunction] = weakref.WeakValueDictionary()
        self._handle = check(cu.cuDeviceGet(ordinal))
        self.name = check(cu.cuDeviceGetName(256, self._handle)).split(b"\0")[0].decode()
        generation = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture, version = nvrtc.target(generation), check(cu.cuDriverGetVersion())
        self.driver = f"CUDA {version}, NVRTC {nvrtc.version()}"
        self.capabilities = cuda_capabilities(
            generation,
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            self.name,
            version,
        )

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(attribute, self._handle)))

    @property
    def _exchange(self) -> Exchange:
        if self._started is None:
            with self._lock:
                if self._started is None:
                    stream = Stream(check(cu.cuDevicePrimaryCtxRetain(self._handle)))
                    self._started = Exchange(stream, self._ordinal, self._load_one)
        return self._started

    @property
    def shared_queue(self) -> Stream:
        return self._exchange.stream

    @property
    def context(self) -> Any:
        """The primary context, which PyTorch and others share."""
        return self.shared_queue.context

    def allocate(self, nbytes: int, on_host: bool = False) -> Buffer:
        return PinnedBuffer(self.context, nbytes) if on_host else DeviceBuffer(self.shared_queue, nbytes)

    def pin(self, array: Array) -> Buffer | None:
        if forks.pins_survive():
            with suppress(DeviceError):
                return RegisteredBuffer(self.context, array.ctypes.data, array.nbytes)
        return None

    def new_queue(self) -> Stream:
        return Stream(self.context)

    def precompiler(self, kernel: Kernel) -> Callable[[], object] | None:
        source = CudaRenderer.source_of(kernel)
        if nvrtc.stored(source, self.architecture) is not None:
            return None
        return functools.partial(nvrtc.binary_of, source, self.architecture)

    def compiling_many(self) -> AbstractContextManager[None]:
        return nvrtc.in_more_processes(self.architecture)

    def compile(self, kernels: Sequence[Kernel]) -> list[Function]:
        sources = [CudaRenderer.source_of(kernel) for kernel in kernels]
        loaded = {source: found for source in sources if (found := self._loaded.get(source))}
        missing = {x: kernel for x, kernel in zip(sources, kernels, strict=True) if x not in loaded}
        binaries, shared = nvrtc.binaries_of(missing, self.architecture), self.shared_queue
        with entered(shared.context):
            for source, kernel in missing.items():
                loaded[source] = self._loaded[source] = CudaFunction(
                    shared, kernel, source, binaries[source], self.capabilities
                )
        return [loaded[source] for source in sources]

    def _load_one(self, kernel: Kernel) -> CudaFunction:
        (function,) = self.functions([kernel])
        assert isinstance(function, CudaFunction)
        return function

    def record(self, commands: Sequence[Command]) -> Recording:
        return Graph(
            self.context, commands, lambda: self._load_one(mover(self.capabilities.dependent_launch))
        )

    def import_array(self, value: Any) -> ForeignArray | None:
        return self._exchange.import_array(value)

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self._ordinal

    def export_array(self, memory: Binding, shape: Shape, dtype: DType, owner: object, stream: Any) -> Any:
        return self._exchange.export_array(memory, shape, dtype, owner, stream)

    def tidy(self) -> None:
        with suppress(DeviceError), entered(self.context):  # after a fault, all is gone already
            self._exchange.let_go()


def find_devices() -> list[Device]:
    try:
        status = cu.cuInit(0)
    except Exception as error:  # the bindings raise their loader's own errors
        raise DeviceError("NVIDIA's driver was not found") from error
    if status[0] == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # as after a fork, if another library started it
        forks.inherited.add("cuda")
        raise forks.refusal("cuda")
    check(status)
    driver, bindings = check(cu.cuDriverGetVersion()) // 1000, cu.CUDA_VERSION // 1000
    if driver < bindings:
        raise DeviceError(f"the driver has CUDA {driver}, but cuda-bindings is for CUDA {bindings}")
    found, problems = list[Device](), list[DeviceError]()
    for ordinal in range(check(cu.cuDeviceGetCount())):
        try:
            found.append(CudaDevice(ordinal))
        except DeviceError as error:  # an old card for the screen mustn't hide the one beside it
            _log.info("CUDA's GPU %d is left out: %s", ordinal, error)
            problems.append(error)
    if problems and not found:
        raise problems[0]
    return found
