"""Compiles kernels into pipelines, side by side. The cache keeps each one's words and the driver's code."""

import ctypes
import weakref
from collections.abc import Mapping
from contextlib import ExitStack

from litefuse._support.background import compiling_threads
from litefuse._support.cache import BINARIES, key_of
from litefuse.backends.errors import CompileError, OutOfMemoryError
from litefuse.backends.interface import Function
from litefuse.backends.vulkan import structures as vk
from litefuse.backends.vulkan.context import Context
from litefuse.backends.vulkan.driver import DeviceLostError
from litefuse.backends.vulkan.physical import COMPUTE_STAGE
from litefuse.backends.vulkan.spirv.assembler import assemble
from litefuse.errors import DeviceError
from litefuse.lang import Kernel

DYNAMIC_UNIFORM_BUFFER, FULL_SUBGROUPS = 8, 0x2
LENGTH_BYTES = 4
"""An entry of the cache starts with the length of its SPIR-V."""


class Pipeline(Function):
    def __init__(self, context: Context, source: str, handle: int) -> None:
        self.context, self.source, self.handle = context, source, handle
        context.on_drop(self, context.destroyer("Pipeline", handle))


class Pipelines:
    """Every kernel has the same layout: one uniform buffer of arguments."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._alive: weakref.WeakValueDictionary[str, Pipeline] = weakref.WeakValueDictionary()
        binding = vk.DescriptorSetLayoutBinding(
            descriptorType=DYNAMIC_UNIFORM_BUFFER, descriptorCount=1, stageFlags=COMPUTE_STAGE
        )
        bindings = vk.DescriptorSetLayoutCreateInfo(bindingCount=1, pBindings=binding)
        self.set_layouts = vk.handles(context.create("DescriptorSetLayout", bindings))
        self.layout = context.create(
            "PipelineLayout", vk.PipelineLayoutCreateInfo(setLayoutCount=1, pSetLayouts=self.set_layouts)
        )

    def of(self, kernels: Mapping[str, Kernel]) -> dict[str, Pipeline]:
        """By source."""
        found = {source: alive for source in kernels if (alive := self._alive.get(source))}
        with compiling_threads() as pool:
            jobs = {x: pool.submit(self.build, x, kernel) for x, kernel in kernels.items() if x not in found}
            for source, job in jobs.items():
                found[source] = self._alive[source] = job.result()
        return found

    def prepare(self, source: str, kernel: Kernel) -> None:
        """Leave it in the cache."""
        if source not in self._alive and BINARIES.get(self._key(source)) is None:
            self.build(source, kernel)

    def _key(self, source: str) -> str:
        facts = self._context.physical.facts
        return key_of(
            "vulkan", [facts[x] for x in ("deviceID", "driverVersion", "pipelineCacheUUID")], source
        )

    def build(self, source: str, kernel: Kernel) -> Pipeline:
        context, key = self._context, self._key(source)
        context.require_sound()
        if (stored := BINARIES.get(key)) is None:
            words, code = assemble(source), b""
        else:
            end = LENGTH_BYTES + int.from_bytes(stored[:LENGTH_BYTES], "little")
            words, code = bytes(stored[LENGTH_BYTES:end]), bytes(stored[end:])
        with ExitStack() as temporaries:
            contents = vk.PipelineCacheCreateInfo(initialDataSize=len(code), pInitialData=code or None)
            cache = context.create("PipelineCache", contents)
            temporaries.callback(context.destroyer("PipelineCache", cache))
            try:
                shader = vk.ShaderModuleCreateInfo(codeSize=len(words), pCode=words)
                module = context.create("ShaderModule", shader)
                temporaries.callback(context.destroyer("ShaderModule", module))
                pipeline = Pipeline(context, source, self._create(module, cache, kernel))
            except (OutOfMemoryError, DeviceLostError):
                raise
            except DeviceError as error:
                raise CompileError(str(error), kernel) from None
            if stored is None:
                BINARIES.put(key, len(words).to_bytes(LENGTH_BYTES, "little"), words, self._contents(cache))
        return pipeline

    def _create(self, module: int, cache: int, kernel: Kernel) -> int:
        context, size, handle = self._context, kernel.subgroup_size, ctypes.c_uint64()
        physical = context.physical
        required = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=size)
        are_full = size > 1 and kernel.threads % size == 0 and physical.facts["computeFullSubgroups"]
        stage = vk.PipelineShaderStageCreateInfo(
            pNext=required if size > 1 and physical.can_require_subgroups else None,
            flags=FULL_SUBGROUPS if are_full else 0,
            stage=COMPUTE_STAGE,
            module=module,
            pName=b"main",
        )
        wanted = vk.ComputePipelineCreateInfo(stage=stage, layout=self.layout)
        context.calls.CreateComputePipelines(context.handle, cache, 1, wanted, None, ctypes.byref(handle))
        return handle.value

    def _contents(self, cache: int) -> bytes:
        context, size = self._context, ctypes.c_size_t()
        context.calls.GetPipelineCacheData(context.handle, cache, ctypes.byref(size), None)
        contents = ctypes.create_string_buffer(size.value)
        context.calls.GetPipelineCacheData(context.handle, cache, ctypes.byref(size), contents)
        return contents.raw[: size.value]
