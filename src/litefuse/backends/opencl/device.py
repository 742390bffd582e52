"""OpenCL devices, and how they are found."""

import threading
from collections.abc import Sequence

import pyopencl as cl

from litefuse.backends.errors import CompileError, SetupError
from litefuse.backends.interface import Buffer, Command, Device, Function, KernelDevice, Queue, Recording
from litefuse.backends.numpy import HostBuffer
from litefuse.backends.opencl.caches import writable_pocl_cache
from litefuse.backends.opencl.commands import (
    DeviceBuffer,
    OpenCLFunction,
    OpenCLQueue,
    OpenCLRecording,
    PinnedBuffer,
)
from litefuse.backends.opencl.driver import build, driver_errors, most_threads
from litefuse.backends.opencl.processors import is_pocl, working
from litefuse.backends.opencl.renderer import OpenCLRenderer
from litefuse.errors import DeviceError
from litefuse.lang import Capabilities, Kernel
from litefuse.lang.renderer import ENTRY

MOST_PINNED_BYTES = 64 << 20
SOFTWARE = ("llvmpipe", "swiftshader", "basic render", "oclgrind")
"""Names of devices that claim to be GPUs, and aren't."""
VENDORS = {0x1002: "AMD", 0x10DE: "NVIDIA", 0x8086: "Intel"}
"""By their PCI numbers."""

OF_NVIDIA = "cl_nv_device_attribute_query"


class OpenCLDevice(KernelDevice):
    backend = "opencl"

    def __init__(self, device: cl.Device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._started: cl.CommandQueue | None = None
        self.name = device.name.strip()
        self.vendor = VENDORS.get(device.vendor_id, "")
        self.driver = f"{device.platform.version.strip()}, {device.driver_version.strip()}"
        self.is_gpu = bool(device.type & cl.device_type.GPU) and not any(
            x in self.name.lower() for x in SOFTWARE
        )
        self.memory_bytes = device.global_mem_size
        self.has_own_memory = not device.host_unified_memory
        self.capabilities = Capabilities(
            is_gpu=bool(device.type & cl.device_type.GPU),
            compute_units=device.max_compute_units,
            max_threads=min(256, device.max_work_group_size),
            shared_bytes=min(48 * 1024, device.local_mem_size) - 256,
            # Offsets are 32 bits wide.
            max_buffer_bytes=min(1 << 32, device.max_mem_alloc_size) // 4096 * 4096,
            max_tensors=min(48, device.max_parameter_size // 16),
            int64=device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions,
            float64="cl_khr_fp64" in device.extensions,
            integer_dot=self.is_gpu and _has_integer_dot(device),
            floats_beat_bytes=OF_NVIDIA in device.extensions,
            only_signed_bytes=True,
        )

    @property
    def _allocations(self) -> cl.CommandQueue:
        """A queue on which nothing waits for a model, in the one context that all share."""
        with self._lock:
            if self._started is None:
                self._started = cl.CommandQueue(cl.Context([self._device]))
            return self._started

    def allocate(self, nbytes: int, on_host: bool = False) -> Buffer:
        if on_host and not (self.has_own_memory and nbytes <= MOST_PINNED_BYTES):
            return HostBuffer(nbytes)
        with driver_errors(nbytes):
            return (PinnedBuffer if on_host else DeviceBuffer)(self._allocations, nbytes)

    def new_queue(self) -> Queue:
        with driver_errors():
            return OpenCLQueue(self._allocations.context)

    def compile(self, kernels: Sequence[Kernel]) -> list[Function]:
        """One program holds all the kernels, since a driver's start-up costs more than a kernel does."""
        sources = [OpenCLRenderer.source_of(kernel) for kernel in kernels]
        names = {source: f"{ENTRY}{number}" for number, source in enumerate(dict.fromkeys(sources))}
        with driver_errors():
            context = self._allocations.context
            try:
                program = build(context, "".join(x.replace(ENTRY, name) for x, name in names.items()))
            except cl.Error:
                for kernel, source in zip(kernels, sources, strict=True):
                    try:
                        build(context, source)
                    except cl.Error as error:
                        raise CompileError(str(error), kernel) from None
                raise
            functions = {source: OpenCLFunction(source, program, name) for source, name in names.items()}
            for function in functions.values():
                function.max_threads = most_threads(function.idle[0], self._device)
        return [functions[source] for source in sources]

    def record(self, commands: Sequence[Command]) -> Recording:
        with driver_errors():
            return OpenCLRecording(commands)


def _has_integer_dot(device: cl.Device) -> bool:
    """NVIDIA's driver lacks the extension, but takes PTX."""
    if OF_NVIDIA in device.extensions:
        return (device.compute_capability_major_nv, device.compute_capability_minor_nv) >= (6, 1)
    return "cl_khr_integer_dot_product" in device.extensions


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:  # a driver whose hardware is absent
        return []


def find_devices() -> list[Device]:
    with writable_pocl_cache():
        try:
            platforms = cl.get_platforms()
        except cl.Error as error:
            raise DeviceError("no OpenCL driver was found") from error
        found = [device for platform in platforms for device in _devices_of(platform)]
    if not found and any(map(is_pocl, platforms)):
        raise SetupError(
            "PoCL is installed, but shows no device: set LITEFUSE_CACHE_DIR to a folder that can be written"
        )
    usable = [device for device in found if device.available and device.compiler_available]
    processors, problem = working([device for device in usable if device.type & cl.device_type.CPU])
    usable = [device for device in usable if device in processors or not device.type & cl.device_type.CPU]
    if problem and not usable:
        raise SetupError(problem)
    return [OpenCLDevice(device) for device in usable]
