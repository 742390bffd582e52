"""What a device says of itself, and what follows from that for kernels."""

import ctypes
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from litefuse.backends.loops import LLVMPIPE_LOOP_TURNS
from litefuse.backends.vulkan import structures as vk
from litefuse.backends.vulkan.driver import VERSION_1_2, VERSION_1_3, Instance, listed
from litefuse.backends.vulkan.spirv.dialect import Dialect
from litefuse.errors import DeviceError
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

COMPUTE_STAGE, COMPUTE_QUEUE, GRAPHICS_QUEUE = 0x20, 0x2, 0x1
INTEGRATED, DISCRETE, VIRTUAL = 1, 2, 3
NVIDIA_DRIVER, LAVAPIPE = 4, 13
BASIC_AND_SHUFFLE = 0x11
INDEPENDENT_BUT_FOR_64, INDEPENDENT = 0, 1
FLOAT16, FLOAT32, BFLOAT16, SUBGROUP_SCOPE = 0, 1, 1000141000, 3
INT8, INT32 = 3, 5
MOST_BUFFER_BYTES = 1 << 31

SIZE_CONTROL, SHARED_LAYOUT = "VK_EXT_subgroup_size_control", "VK_KHR_workgroup_memory_explicit_layout"
MATRICES, HOST_MEMORY = "VK_KHR_cooperative_matrix", "VK_EXT_external_memory_host"
DOT_PRODUCT = "VK_KHR_shader_integer_dot_product"
_FEATURES = {
    vk.PhysicalDeviceFeatures2: "",
    vk.PhysicalDeviceBufferDeviceAddressFeatures: "",
    vk.PhysicalDeviceTimelineSemaphoreFeatures: "",
    vk.PhysicalDevice16BitStorageFeatures: "",
    vk.PhysicalDevice8BitStorageFeatures: "",
    vk.PhysicalDeviceShaderFloat16Int8Features: "",
    vk.PhysicalDeviceVulkanMemoryModelFeatures: "",
    vk.PhysicalDeviceSubgroupSizeControlFeatures: SIZE_CONTROL,
    vk.PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR: SHARED_LAYOUT,
    vk.PhysicalDeviceCooperativeMatrixFeaturesKHR: MATRICES,
    vk.PhysicalDeviceShaderBfloat16FeaturesKHR: "VK_KHR_shader_bfloat16",
    vk.PhysicalDeviceShaderIntegerDotProductFeatures: DOT_PRODUCT,
}
"""With the extension that each needs."""
_PROPERTIES = {
    vk.PhysicalDeviceProperties2: "",
    vk.PhysicalDeviceDriverProperties: "",
    vk.PhysicalDeviceMaintenance3Properties: "",
    vk.PhysicalDeviceSubgroupProperties: "",
    vk.PhysicalDeviceFloatControlsProperties: "",
    vk.PhysicalDeviceSubgroupSizeControlProperties: SIZE_CONTROL,
    vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV: "VK_NV_shader_sm_builtins",
    vk.PhysicalDeviceShaderCorePropertiesAMD: "VK_AMD_shader_core_properties",
    vk.PhysicalDeviceExternalMemoryHostPropertiesEXT: HOST_MEMORY,
    vk.PhysicalDeviceShaderIntegerDotProductProperties: DOT_PRODUCT,
}
REQUIRED = ("bufferDeviceAddress", "timelineSemaphore", "shaderSignedZeroInfNanPreserveFloat32")


def _named_fields(kind: Any) -> list[str]:
    return [name for name, _ in kind._fields_[2:] if not name.startswith("_")]


def _ask(function: Any, handle: int, kinds: dict[Any, str], extensions: Collection[str]) -> dict[str, Any]:
    """Every field by its name. Those of a missing extension are zero."""
    every = [kind() for kind in kinds]
    function(handle, vk.chained(*(x for x in every if kinds[type(x)] in ("", *extensions))))
    answers = {name: getattr(each, name) for each in every for name in _named_fields(each)}
    return {name: list(x) if isinstance(x, ctypes.Array) else x for name, x in answers.items()}


@dataclass(frozen=True)
class PhysicalDevice:
    instance: Instance
    handle: int
    extensions: frozenset[str]
    facts: dict[str, Any]
    """Its properties, limits and features, under Vulkan's names."""
    queue_family: int
    memory_types: list[tuple[int, int]]
    """Each one's flags, and the bytes of its heap."""
    matrix_shapes: list[tuple[int, int, int]]
    """(M, N, K) of the products of fp16 matrices into float32 sums that a subgroup makes."""
    bfloat16_shapes: list[tuple[int, int, int]]
    """The same for bfloat16."""
    int8_shapes: list[tuple[int, int, int]]
    """The same for int8 into int32."""

    @classmethod
    def examined(cls, instance: Instance, handle: int) -> "PhysicalDevice":
        """Raises DeviceError for one that can't run our kernels."""
        calls, basics = instance.calls, vk.PhysicalDeviceProperties2()
        calls.GetPhysicalDeviceProperties2(handle, basics)
        name = basics.deviceName.decode(errors="replace")
        if basics.apiVersion < VERSION_1_2:
            raise DeviceError(f"the driver of {name} is older than Vulkan 1.2")
        offered = listed(calls.EnumerateDeviceExtensionProperties, vk.ExtensionProperties, handle, None)
        extensions = frozenset(each.extensionName.decode() for each in offered)
        known = extensions | {SIZE_CONTROL, DOT_PRODUCT} if basics.apiVersion >= VERSION_1_3 else extensions
        facts = _ask(calls.GetPhysicalDeviceProperties2, handle, _PROPERTIES, known)
        facts |= _ask(calls.GetPhysicalDeviceFeatures2, handle, _FEATURES, known)
        families = listed(calls.GetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle)
        computing = [number for number, each in enumerate(families) if each.queueFlags & COMPUTE_QUEUE]
        if missing := [x for x in REQUIRED if not facts[x]] + ["a compute queue"] * (not computing):
            raise DeviceError(f"the driver of {name} lacks {' and '.join(missing)}")
        family = min(computing, key=lambda number: families[number].queueFlags & GRAPHICS_QUEUE)
        memory = vk.PhysicalDeviceMemoryProperties()
        calls.GetPhysicalDeviceMemoryProperties(handle, memory)
        types = memory.memoryTypes[: memory.memoryTypeCount]
        memory_types = [(each.propertyFlags, memory.memoryHeaps[each.heapIndex].size) for each in types]
        shapes = (_shapes(instance, handle, facts, operand) for operand in (FLOAT16, BFLOAT16, INT8))
        return cls(instance, handle, extensions, facts, family, memory_types, *shapes)

    def enabled(self) -> tuple[list[Any], list[str]]:
        """The structures of the features that we use, and the extensions."""
        features = [kind(**{name: self.facts[name] for name in _named_fields(kind)}) for kind in _FEATURES]
        wanted = [x for x in features if any(getattr(x, name) for name in _named_fields(x))]
        return wanted, sorted(self.extensions & {*_FEATURES.values(), HOST_MEMORY})

    @property
    def name(self) -> str:
        return str(self.facts["deviceName"].decode(errors="replace"))

    @property
    def driver(self) -> str:
        texts = (self.facts[name].decode(errors="replace") for name in ("driverName", "driverInfo"))
        return f"{' '.join(texts)} ({self.facts['driverVersion']:#x})"

    @property
    def is_gpu(self) -> bool:
        return self.facts["deviceType"] in (INTEGRATED, DISCRETE, VIRTUAL)

    @property
    def is_fast_at_bfloat16(self) -> bool:
        """Six such MMAs beat multiply-adds on NVIDIA's data-centre GPUs, whose units hold 64 warps."""
        return bool(self.facts["shaderWarpsPerSM"] >= 64)

    @property
    def can_require_subgroups(self) -> bool:
        facts = self.facts
        return bool(facts["subgroupSizeControl"] and facts["requiredSubgroupSizeStages"] & COMPUTE_STAGE)

    @property
    def subgroup_size(self) -> int:
        """One that our pipelines are sure to get, as near to a warp as can be; 1 if there is none."""
        facts = self.facts
        shuffles = facts["supportedOperations"] & BASIC_AND_SHUFFLE == BASIC_AND_SHUFFLE
        if not (shuffles and facts["supportedStages"] & COMPUTE_STAGE):
            return 1
        least, most = facts["minSubgroupSize"], facts["maxSubgroupSize"]
        if self.can_require_subgroups:
            return int(min(max(WARP, least), most))
        return int(least) if least == most == facts["subgroupSize"] else 1

    @property
    def dialect(self) -> Dialect:
        facts = self.facts
        has_views = bool(facts["workgroupMemoryExplicitLayout"])
        float16 = bool(facts["shaderFloat16"] and facts["shaderSignedZeroInfNanPreserveFloat16"])
        independence = facts["roundingModeIndependence"]
        widths = (16,) if independence in (INDEPENDENT, INDEPENDENT_BUT_FOR_64) else (16, 32)
        rounds = float16 and all(facts[f"shaderRoundingModeRTEFloat{bits}"] for bits in widths)
        return Dialect(
            int64=bool(facts["shaderInt64"]),
            narrow_storage=tuple(n for n in (1, 2) if facts[f"storageBuffer{8 * n}BitAccess"]),
            narrow_shared=tuple(
                n
                for n in (1, 2)
                if facts[f"workgroupMemoryExplicitLayout{8 * n}BitAccess"] and facts[f"shaderInt{8 * n}"]
            ),
            shared_views=has_views,
            float16=float16,
            rounded_widths=widths if rounds else (),
            ieee_instructions=facts["driverID"] == NVIDIA_DRIVER,
        )

    @property
    def capabilities(self) -> Capabilities:
        facts, subgroup_size = self.facts, self.subgroup_size
        threads = min(1024, facts["maxComputeWorkGroupInvocations"], facts["maxComputeWorkGroupSize"][0])
        if subgroup_size > 1 and self.can_require_subgroups:
            threads = min(threads, subgroup_size * facts["maxComputeWorkgroupSubgroups"])
        return Capabilities(
            is_gpu=self.is_gpu,
            compute_units=self._compute_units(),
            max_threads=threads,
            shared_bytes=facts["maxComputeSharedMemorySize"] - 256,  # less what aligning the arrays takes
            max_buffer_bytes=min(MOST_BUFFER_BYTES, facts["maxMemoryAllocationSize"]) // 4096 * 4096,
            max_loop_turns=LLVMPIPE_LOOP_TURNS if facts["driverID"] == LAVAPIPE else None,
            int64=bool(facts["shaderInt64"]),
            subgroup_size=subgroup_size,
            integer_dot=bool(
                facts["shaderIntegerDotProduct"] and facts["integerDotProduct4x8BitPackedSignedAccelerated"]
            ),
            only_signed_bytes=True,
            branches=True,
            launch_microseconds=1.3,
            timed_on="vulkan",
        )

    def _compute_units(self) -> int:
        """Only NVIDIA's and AMD's extensions tell. It just steers the choice of tiles."""
        facts = self.facts
        arrays = facts["shaderEngineCount"] * facts["shaderArraysPerEngineCount"]
        guess = {INTEGRATED: 8, DISCRETE: 32, VIRTUAL: 32}.get(facts["deviceType"]) or os.cpu_count() or 1
        return int(facts["shaderSMCount"] or arrays * facts["computeUnitsPerShaderArray"] or guess)


def _shapes(
    instance: Instance, handle: int, facts: dict[str, Any], operand: int
) -> list[tuple[int, int, int]]:
    needs = ["cooperativeMatrix", "vulkanMemoryModel", "computeFullSubgroups"]
    needs.append(
        {FLOAT16: "shaderFloat16", INT8: "shaderInt8"}.get(operand, "shaderBFloat16CooperativeMatrix")
    )
    sums = INT32 if operand == INT8 else FLOAT32
    if not all(facts[name] for name in needs):
        return []
    query = instance.calls.GetPhysicalDeviceCooperativeMatrixPropertiesKHR
    return [
        (x.MSize, x.NSize, x.KSize)
        for x in listed(query, vk.CooperativeMatrixPropertiesKHR, handle)
        if (x.AType, x.BType, x.CType, x.ResultType) == (operand, operand, sums, sums)
        and x.scope == SUBGROUP_SCOPE
        and not x.saturatingAccumulation
    ]
