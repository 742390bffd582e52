"""The structures of Vulkan's C API that we use, under its own names. Fields that start with _ are skipped."""

import ctypes
from typing import Any

_KINDS: dict[str, Any] = {
    "": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "ptr": ctypes.c_void_p,
    "size": ctypes.c_size_t,
    "char": ctypes.c_char,
    "byte": ctypes.c_uint8,
}


class Structure(ctypes.Structure):
    """It is passed by pointer. A pointer field takes a structure, an array or bytes, and keeps that alive."""

    TYPE: int | None = None

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        if self.TYPE is not None:
            self.sType = self.TYPE
        self._held = []
        for name, value in fields.items():
            if name.startswith("p") and isinstance(value, ctypes.Structure | ctypes.Array | bytes):
                self._held.append(ctypes.create_string_buffer(value) if isinstance(value, bytes) else value)
                value = ctypes.addressof(self._held[-1])
            setattr(self, name, value)

    @property
    def _as_parameter_(self) -> Any:
        return ctypes.byref(self)


def _structure(name: str, type_number: int | None, fields: str) -> Any:
    """Each field is `name`, which has 32 bits, or `name:kind`, and either may end in `*count`."""
    members = []
    for field in ("" if type_number is None else "sType pNext:ptr ").split() + fields.split():
        field, _, count = field.partition("*")
        member, _, kind = field.partition(":")
        members.append((member, _KINDS[kind] * int(count) if count else _KINDS[kind]))
    made = _KINDS[name] = type(name, (Structure,), {"_fields_": members, "TYPE": type_number})
    return made


def chained(*structures: Any) -> Any:
    """The first, with the rest behind it. The caller keeps them alive."""
    for structure, following in zip(structures, [*map(ctypes.addressof, structures[1:]), None], strict=True):
        structure.pNext = following
    return structures[0]


def strings(texts: list[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


def handles(*values: int) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


_TABLE = """
ApplicationInfo 0 pApplicationName:ptr applicationVersion pEngineName:ptr engineVersion apiVersion
InstanceCreateInfo 1 flags pApplicationInfo:ptr enabledLayerCount ppEnabledLayerNames:ptr
    enabledExtensionCount ppEnabledExtensionNames:ptr
DeviceQueueCreateInfo 2 flags queueFamilyIndex queueCount pQueuePriorities:ptr
DeviceCreateInfo 3 flags queueCreateInfoCount pQueueCreateInfos:ptr enabledLayerCount ppEnabledLayerNames:ptr
    enabledExtensionCount ppEnabledExtensionNames:ptr pEnabledFeatures:ptr
ExtensionProperties - extensionName:char*256 specVersion
QueueFamilyProperties - queueFlags queueCount _rest*4
MemoryType - propertyFlags heapIndex
MemoryHeap - size:u64 flags
PhysicalDeviceMemoryProperties - memoryTypeCount memoryTypes:MemoryType*32 memoryHeapCount
    memoryHeaps:MemoryHeap*16

PhysicalDeviceProperties2 1000059001 apiVersion driverVersion vendorID deviceID deviceType deviceName:char*256
    pipelineCacheUUID:byte*16 _images*10 maxMemoryAllocationCount _graphics*44 maxComputeSharedMemorySize
    maxComputeWorkGroupCount*3 maxComputeWorkGroupInvocations maxComputeWorkGroupSize*3 _samplers*18
    minUniformBufferOffsetAlignment:u64 _rest*50
PhysicalDeviceDriverProperties 1000196000 driverID driverName:char*256 driverInfo:char*256 conformanceVersion
PhysicalDeviceMaintenance3Properties 1000168000 maxPerSetDescriptors maxMemoryAllocationSize:u64
PhysicalDeviceSubgroupProperties 1000094000 subgroupSize supportedStages supportedOperations
    quadOperationsInAllStages
PhysicalDeviceSubgroupSizeControlProperties 1000225000 minSubgroupSize maxSubgroupSize
    maxComputeWorkgroupSubgroups requiredSubgroupSizeStages
PhysicalDeviceFloatControlsProperties 1000197000 denormBehaviorIndependence roundingModeIndependence
    shaderSignedZeroInfNanPreserveFloat16 shaderSignedZeroInfNanPreserveFloat32 _denormals*7
    shaderRoundingModeRTEFloat16 shaderRoundingModeRTEFloat32 shaderRoundingModeRTEFloat64 _rest*3
PhysicalDeviceShaderSMBuiltinsPropertiesNV 1000154001 shaderSMCount shaderWarpsPerSM
PhysicalDeviceShaderCorePropertiesAMD 1000185000 shaderEngineCount shaderArraysPerEngineCount
    computeUnitsPerShaderArray _rest*11
PhysicalDeviceExternalMemoryHostPropertiesEXT 1000178002 minImportedHostPointerAlignment:u64
CooperativeMatrixPropertiesKHR 1000506001 MSize NSize KSize AType BType CType ResultType
    saturatingAccumulation scope

PhysicalDeviceFeatures2 1000059000 _graphics*40 shaderInt64 shaderInt16 _rest*13
PhysicalDeviceBufferDeviceAddressFeatures 1000257000 bufferDeviceAddress _rest*2
PhysicalDeviceTimelineSemaphoreFeatures 1000207000 timelineSemaphore
PhysicalDevice16BitStorageFeatures 1000083000 storageBuffer16BitAccess _rest*3
PhysicalDevice8BitStorageFeatures 1000177000 storageBuffer8BitAccess _rest*2
PhysicalDeviceShaderFloat16Int8Features 1000082000 shaderFloat16 shaderInt8
PhysicalDeviceVulkanMemoryModelFeatures 1000211000 vulkanMemoryModel vulkanMemoryModelDeviceScope _rest
PhysicalDeviceSubgroupSizeControlFeatures 1000225002 subgroupSizeControl computeFullSubgroups
PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR 1000336000 workgroupMemoryExplicitLayout _scalar
    workgroupMemoryExplicitLayout8BitAccess workgroupMemoryExplicitLayout16BitAccess
PhysicalDeviceCooperativeMatrixFeaturesKHR 1000506000 cooperativeMatrix _rest
PhysicalDeviceShaderBfloat16FeaturesKHR 1000141000 shaderBFloat16Type _dot shaderBFloat16CooperativeMatrix
PhysicalDeviceShaderIntegerDotProductFeatures 1000280000 shaderIntegerDotProduct
PhysicalDeviceShaderIntegerDotProductProperties 1000280001 _first*4
    integerDotProduct4x8BitPackedSignedAccelerated _rest*25

BufferCreateInfo 12 flags size:u64 usage sharingMode queueFamilyIndexCount pQueueFamilyIndices:ptr
BufferDeviceAddressInfo 1000244001 buffer:u64
ExternalMemoryBufferCreateInfo 1000072000 handleTypes
MemoryRequirements - size:u64 alignment:u64 memoryTypeBits
MemoryAllocateInfo 5 allocationSize:u64 memoryTypeIndex
MemoryAllocateFlagsInfo 1000060000 flags deviceMask
ImportMemoryHostPointerInfoEXT 1000178000 handleType pHostPointer:ptr
MemoryHostPointerPropertiesEXT 1000178001 memoryTypeBits

ShaderModuleCreateInfo 16 flags codeSize:size pCode:ptr
PipelineCacheCreateInfo 17 flags initialDataSize:size pInitialData:ptr
PipelineShaderStageCreateInfo 18 flags stage module:u64 pName:ptr pSpecializationInfo:ptr
PipelineShaderStageRequiredSubgroupSizeCreateInfo 1000225001 requiredSubgroupSize
ComputePipelineCreateInfo 29 flags stage:PipelineShaderStageCreateInfo layout:u64 basePipelineHandle:u64
    basePipelineIndex
PipelineLayoutCreateInfo 30 flags setLayoutCount pSetLayouts:ptr pushConstantRangeCount
    pPushConstantRanges:ptr
DescriptorSetLayoutBinding - binding descriptorType descriptorCount stageFlags pImmutableSamplers:ptr
DescriptorSetLayoutCreateInfo 32 flags bindingCount pBindings:ptr
DescriptorPoolSize - type descriptorCount
DescriptorPoolCreateInfo 33 flags maxSets poolSizeCount pPoolSizes:ptr
DescriptorSetAllocateInfo 34 descriptorPool:u64 descriptorSetCount pSetLayouts:ptr
DescriptorBufferInfo - buffer:u64 offset:u64 range:u64
WriteDescriptorSet 35 dstSet:u64 dstBinding dstArrayElement descriptorCount descriptorType pImageInfo:ptr
    pBufferInfo:ptr pTexelBufferView:ptr

CommandPoolCreateInfo 39 flags queueFamilyIndex
CommandBufferAllocateInfo 40 commandPool:u64 level commandBufferCount
CommandBufferBeginInfo 42 flags pInheritanceInfo:ptr
MemoryBarrier 46 srcAccessMask dstAccessMask
BufferCopy - srcOffset:u64 dstOffset:u64 size:u64
EventCreateInfo 10 flags
SemaphoreCreateInfo 9 flags
SemaphoreTypeCreateInfo 1000207002 semaphoreType initialValue:u64
SemaphoreWaitInfo 1000207004 flags semaphoreCount pSemaphores:ptr pValues:ptr
TimelineSemaphoreSubmitInfo 1000207003 waitSemaphoreValueCount pWaitSemaphoreValues:ptr
    signalSemaphoreValueCount pSignalSemaphoreValues:ptr
SubmitInfo 4 waitSemaphoreCount pWaitSemaphores:ptr pWaitDstStageMask:ptr commandBufferCount
    pCommandBuffers:ptr signalSemaphoreCount pSignalSemaphores:ptr
"""
"""Each one's name, its sType or else -, and its fields."""

STRUCTURES = {
    name: _structure(name, None if number == "-" else int(number), " ".join(fields))
    for name, number, *fields in map(str.split, filter(None, _TABLE.replace("\n ", "").splitlines()))
}


def __getattr__(name: str) -> Any:
    if name not in STRUCTURES:
        raise AttributeError(name)
    return STRUCTURES[name]
