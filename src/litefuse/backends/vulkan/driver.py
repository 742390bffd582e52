"""Vulkan's loader, and calls through it. They release the interpreter."""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from litefuse.backends.errors import OutOfMemoryError
from litefuse.backends.vulkan import structures as vk
from litefuse.errors import DeviceError

VERSION_1_2, VERSION_1_3 = 1 << 22 | 2 << 12, 1 << 22 | 3 << 12
LIBRARY = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(sys.platform, "libvulkan.so.1")
TIMEOUT, EVENT_SET, DEVICE_LOST, INCOMPATIBLE_DRIVER = 2, 3, -4, -9
_OUT_OF = {-1: "host memory", -2: "device memory", -5: "addresses to map memory at", -10: "allocations"}
_ERRORS = {-3: "it failed to start", -6: "a layer is missing", INCOMPATIBLE_DRIVER: "no driver was found"}

_ARGUMENTS = {"p": ctypes.c_void_p, "i": ctypes.c_uint32, "q": ctypes.c_uint64}
_RESULTS = {"result": ctypes.c_int32, "void": None, "address": ctypes.c_uint64}
_TABLE = {
    "result": """
        CreateInstance:ppp EnumeratePhysicalDevices:ppp EnumerateDeviceExtensionProperties:pppp
        GetPhysicalDeviceCooperativeMatrixPropertiesKHR:ppp CreateDevice:pppp
        CreateBuffer:pppp AllocateMemory:pppp BindBufferMemory:pqqq MapMemory:pqqqip
        GetMemoryHostPointerPropertiesEXT:pipp CreateShaderModule:pppp CreatePipelineCache:pppp
        GetPipelineCacheData:pqpp CreateComputePipelines:pqippp CreatePipelineLayout:pppp
        CreateDescriptorSetLayout:pppp CreateDescriptorPool:pppp AllocateDescriptorSets:ppp
        CreateCommandPool:pppp AllocateCommandBuffers:ppp ResetCommandPool:pqi BeginCommandBuffer:pp
        EndCommandBuffer:p CreateSemaphore:pppp WaitSemaphores:ppq GetSemaphoreCounterValue:pqp
        QueueSubmit:pipq QueueWaitIdle:p CreateEvent:pppp ResetEvent:pq GetEventStatus:pq""",
    "void": """
        GetPhysicalDeviceProperties2:pp GetPhysicalDeviceFeatures2:pp GetPhysicalDeviceMemoryProperties:pp
        GetPhysicalDeviceQueueFamilyProperties:ppp GetDeviceQueue:piip GetBufferMemoryRequirements:pqp
        UpdateDescriptorSets:pipip CmdBindPipeline:piq CmdBindDescriptorSets:piqiipip CmdDispatch:piii
        CmdPipelineBarrier:piiiipipip CmdCopyBuffer:pqqip CmdUpdateBuffer:pqqqp CmdSetEvent:pqi
        DestroyBuffer:pqp FreeMemory:pqp DestroyShaderModule:pqp DestroyPipelineCache:pqp DestroyPipeline:pqp
        DestroyDescriptorPool:pqp DestroyCommandPool:pqp DestroyEvent:pqp""",
    "address": "GetBufferDeviceAddress:pp",
}
"""By what they return. An argument is a pointer, or an integer of 32 bits (i) or 64 (q)."""
SIGNATURES = {
    name: (result, arguments)
    for result, entries in _TABLE.items()
    for name, arguments in (entry.split(":") for entry in entries.split())
}


class DeviceLostError(DeviceError):
    def __init__(
        self, message: str = "the GPU was reset, or its driver lost it: load the model again"
    ) -> None:
        super().__init__(message)


def error_of(name: str, result: int) -> DeviceError:
    if result in _OUT_OF:
        return OutOfMemoryError(f"out of {_OUT_OF[result]}, in Vulkan's vk{name}")
    if result == DEVICE_LOST:
        return DeviceLostError()
    return DeviceError(f"Vulkan's vk{name} failed: {_ERRORS.get(result, f'error {result}')}")


class Calls:
    """An instance's or a device's functions, without the vk in their names. A failure raises DeviceError."""

    def __init__(self, find: Callable[[bytes], int | None]) -> None:
        self._find = find
        self.is_lost = False

    def __getattr__(self, name: str) -> Any:
        if name not in SIGNATURES:
            raise AttributeError(name)
        result, arguments = SIGNATURES[name]
        if not (address := self._find(b"vk" + name.encode())):
            raise DeviceError(f"Vulkan's driver has no vk{name}")
        function: Any = ctypes.CFUNCTYPE(_RESULTS[result], *(_ARGUMENTS[x] for x in arguments))(address)
        if result == "result":
            function.errcheck = functools.partial(self.checked, name)
        setattr(self, name, function)
        return function

    def checked(self, name: str, result: int, *_: object) -> int:
        if result < 0:
            self.is_lost |= result == DEVICE_LOST
            raise error_of(name, result)
        return result


def listed(function: Any, kind: Any, *arguments: object) -> list[Any]:
    """The items of a call that is made once for their count, and again for them."""
    count = ctypes.c_uint32()
    function(*arguments, ctypes.byref(count), None)
    items = (kind * count.value)(*(kind() for _ in range(count.value)))
    function(*arguments, ctypes.byref(count), items)
    return list(items[: count.value])


def _finder(function: Any, owner: int | None) -> Callable[[bytes], int | None]:
    function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p]
    return functools.partial(function, owner)


class Instance:
    """It lasts as long as the process."""

    def __init__(self, layers: Sequence[str] = (), extensions: Sequence[str] = (), more: Any = None) -> None:
        """`more` is a structure that extends its creation."""
        try:
            self._library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            raise DeviceError(f"Vulkan's loader, {LIBRARY}, was not found") from error
        wanted = vk.InstanceCreateInfo(
            pNext=more,
            pApplicationInfo=vk.ApplicationInfo(pEngineName=b"litefuse", apiVersion=VERSION_1_3),
            enabledLayerCount=len(layers),
            ppEnabledLayerNames=vk.strings(list(layers)),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=vk.strings(list(extensions)),
        )
        handle = ctypes.c_void_p()
        Calls(_finder(self._library.vkGetInstanceProcAddr, None)).CreateInstance(
            wanted, None, ctypes.byref(handle)
        )
        self.handle, self.find = handle.value, _finder(self._library.vkGetInstanceProcAddr, handle.value)
        self.calls = Calls(self.find)

    def calls_of(self, device: int) -> Calls:
        """They go straight to the device's driver."""
        return Calls(_finder(self._library.vkGetDeviceProcAddr, device))
