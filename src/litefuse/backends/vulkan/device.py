"""Vulkan devices, and how they are found."""

import ctypes
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from litefuse._support.numeric import Array
from litefuse.backends import forks
from litefuse.backends.interface import (
    ALIGNMENT,
    Buffer,
    Command,
    Device,
    Function,
    KernelDevice,
    Queue,
    Recording,
)
from litefuse.backends.loops import check_loops
from litefuse.backends.mover import THREADS, mover
from litefuse.backends.vulkan import tensor_cores
from litefuse.backends.vulkan.context import Context
from litefuse.backends.vulkan.driver import Instance, listed
from litefuse.backends.vulkan.memory import (
    Allocator,
    Use,
    memory_types,
    use_for_tensors,
    use_for_tiny_tensors,
)
from litefuse.backends.vulkan.physical import HOST_MEMORY, INTEGRATED, PhysicalDevice
from litefuse.backends.vulkan.pipelines import Pipeline, Pipelines
from litefuse.backends.vulkan.queue import Lane, VulkanQueue
from litefuse.backends.vulkan.recording import VulkanRecording
from litefuse.backends.vulkan.spirv.dialect import Dialect
from litefuse.backends.vulkan.spirv.renderer import SpirvRenderer
from litefuse.errors import DeviceError
from litefuse.lang import Capabilities, Kernel

_log = logging.getLogger("litefuse.devices")


class _Started(NamedTuple):
    context: Context
    allocator: Allocator
    pipelines: Pipelines


class VulkanDevice(KernelDevice):
    backend = "vulkan"

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical = physical
        self.name, self.is_gpu = physical.name, physical.is_gpu
        self.driver = f"{physical.driver}, {physical.dialect}"
        self._use, self._tiny_use = use_for_tensors(physical), use_for_tiny_tensors(physical)
        self.overlaps_copies = self._use is Use.DEVICE
        self.memory_bytes = max(physical.memory_types[n][1] for n in memory_types(physical, self._use))
        self._moving = mover(False, min(THREADS, physical.capabilities.max_threads))
        self._lock = threading.Lock()
        self._latest: _Started | None = None

    @cached_property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        physical, fragments = self.physical, bool(self.dialect.fragment_order)
        found = tensor_cores.with_tensor_cores(physical.capabilities, physical.matrix_shapes, fragments)
        if fragments and found.integer_dot and tensor_cores.OF_BYTES in physical.int8_shapes:
            has_layout = tensor_cores.multiplies_bytes(partial(self._probe, self.dialect))
            found = replace(found, integer_mma=has_layout, floats_beat_bytes=True)
        has_bfloat16 = (
            fragments and physical.is_fast_at_bfloat16 and tensor_cores.WIDE in physical.bfloat16_shapes
        )
        run = partial(self._probe, self.dialect)
        if has_bfloat16 and tensor_cores.multiplies_floats(run):
            return replace(found, float_mma=True, float_halves=tensor_cores.splits_floats(run))
        return found

    @cached_property
    def dialect(self) -> Dialect:
        """It may take a probe, which a device that is only listed is spared."""
        plain = self.physical.dialect
        if not tensor_cores.may_have_fragments(self.physical.capabilities, self.physical.matrix_shapes):
            return plain
        run = partial(self._probe, plain._replace(fragment_order=tensor_cores.AS_GIVEN))
        return plain._replace(fragment_order=tensor_cores.fragment_order(run))

    def _probe(self, dialect: Dialect, kernel: Kernel, elements: Array) -> Array:
        pipeline = self.started.pipelines.build(SpirvRenderer(kernel, dialect).source(), kernel)
        return tensor_cores.run_probe(self, pipeline, kernel, elements)

    @property
    def started(self) -> _Started:
        """It is made on demand, and anew after a reset."""
        with self._lock:
            if self._latest is None or self._latest.context.calls.is_lost:
                forks.require_own(self.backend)
                context = Context(self.physical)
                self._latest = _Started(context, Allocator(context), Pipelines(context))
                self._functions.clear()
            return self._latest

    def allocate(self, nbytes: int, on_host: bool = False) -> Buffer:
        use = Use.STAGING if on_host else self._use if nbytes > ALIGNMENT else self._tiny_use
        return self.started.allocator.allocate(nbytes, use)

    def pin(self, array: Array) -> Buffer | None:
        if HOST_MEMORY in self.physical.extensions and forks.pins_survive():
            with suppress(DeviceError):
                return self.started.allocator.pin(array)
        return None

    def new_queue(self) -> Queue:
        return VulkanQueue(lambda: Lane(*self.started[:2]))

    def _source_of(self, kernel: Kernel) -> str:
        if (source := kernel.sources.get(name := str(self.dialect))) is None:
            source = SpirvRenderer(kernel, self.dialect).source()
            if self.capabilities.max_loop_turns is None:  # a source is stored in place of the body
                kernel.sources[name] = source
        return source

    def admit(self, kernel: Kernel, uniforms: Sequence[int]) -> None:
        check_loops(kernel, uniforms, self.capabilities.max_loop_turns)

    def precompiler(self, kernel: Kernel) -> Callable[[], object] | None:
        """A software renderer's pipeline cache keeps nothing."""
        return (
            partial(self.started.pipelines.prepare, self._source_of(kernel), kernel) if self.is_gpu else None
        )

    def compile(self, kernels: Sequence[Kernel]) -> list[Function]:
        sources = list(map(self._source_of, kernels))
        found = self.started.pipelines.of(dict(zip(sources, kernels, strict=True)))
        return [found[source] for source in sources]

    def _mover(self) -> tuple[Pipeline, int]:
        (function,) = self.functions([self._moving])
        assert isinstance(function, Pipeline)
        return function, self._moving.threads

    def record(self, commands: Sequence[Command]) -> Recording:
        return VulkanRecording(*self.started, commands, self._mover)

    def tidy(self) -> None:
        with suppress(DeviceError):
            if self._latest and self.backend not in forks.inherited:
                self._latest.context.tidy()


def physical_devices(instance: Instance) -> list[PhysicalDevice]:
    """Discrete GPUs come first, since a laptop's loader may list the integrated one before them."""
    found, problems = list[PhysicalDevice](), list[DeviceError]()
    for handle in listed(instance.calls.EnumeratePhysicalDevices, ctypes.c_void_p, instance.handle):
        try:
            found.append(PhysicalDevice.examined(instance, handle))
        except DeviceError as error:
            _log.info("A device of Vulkan's is left out: %s", error)
            problems.append(error)
    if problems and not found:
        raise problems[0]
    return sorted(found, key=lambda each: (not each.is_gpu, each.facts["deviceType"] == INTEGRATED))


def find_devices() -> list[Device]:
    return [VulkanDevice(physical) for physical in physical_devices(Instance())]
