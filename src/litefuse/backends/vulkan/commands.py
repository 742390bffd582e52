"""Command buffers. Each starts with a barrier, which is what makes the queue work in order."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from litefuse.backends.interface import Binding
from litefuse.backends.vulkan import structures as vk
from litefuse.backends.vulkan.context import Context
from litefuse.backends.vulkan.memory import buffer_of

ONE_TIME, SIMULTANEOUS = 0x1, 0x4
_COMPUTE, _TRANSFER, _HOST, _ALL_COMMANDS = 0x800, 0x1000, 0x4000, 0x10000
_UNIFORM_READ, _SHADER_READ, _SHADER_WRITE = 0x8, 0x20, 0x40
_TRANSFER_READ, _TRANSFER_WRITE, _HOST_READ = 0x800, 0x1000, 0x2000


class Access(NamedTuple):
    """One side of a barrier."""

    stages: int
    flags: int


WRITES = Access(_COMPUTE | _TRANSFER, _SHADER_WRITE | _TRANSFER_WRITE)
KERNEL_WRITES = Access(_COMPUTE, _SHADER_WRITE)
KERNELS = Access(_COMPUTE, _SHADER_READ | _SHADER_WRITE)
KERNELS_AND_ARGUMENTS = Access(_COMPUTE, KERNELS.flags | _UNIFORM_READ)
COPIES = Access(_TRANSFER, _TRANSFER_READ | _TRANSFER_WRITE)
HOST = Access(_HOST, _HOST_READ)


class CommandBuffer:
    """It has a pool of its own, since no two threads may use one at once."""

    def __init__(self, context: Context) -> None:
        self.context, self.calls = context, context.calls
        family = vk.CommandPoolCreateInfo(queueFamilyIndex=context.physical.queue_family)
        self._pool = context.create("CommandPool", family)
        context.on_drop(self, context.destroyer("CommandPool", self._pool))
        handle, wanted = ctypes.c_void_p(), vk.CommandBufferAllocateInfo(commandPool=self._pool)
        wanted.commandBufferCount = 1
        self.calls.AllocateCommandBuffers(context.handle, wanted, ctypes.byref(handle))
        self.handle = handle.value or 0

    @contextmanager
    def recording(self, usage: int, first: Access) -> Iterator[None]:
        """Anew. `first` is what must wait for all earlier work."""
        self.calls.ResetCommandPool(self.context.handle, self._pool, 0)
        self.calls.BeginCommandBuffer(self.handle, _BEGINNINGS[usage])
        self.barrier(WRITES, first)
        yield
        self.calls.EndCommandBuffer(self.handle)

    def barrier(self, before: Access, after: Access) -> None:
        memory = _BARRIERS[before, after]
        self.calls.CmdPipelineBarrier(
            self.handle, before.stages, after.stages, 0, 1, memory, 0, None, 0, None
        )

    def set_event(self, event: int) -> None:
        self.calls.CmdSetEvent(self.handle, event, _ALL_COMMANDS)

    def copy(self, source: Binding, target: Binding) -> None:
        origin, destination = buffer_of(source), buffer_of(target)
        region = vk.BufferCopy(
            srcOffset=origin.start + source.offset,
            dstOffset=destination.start + target.offset,
            size=source.nbytes,
        )
        self.calls.CmdCopyBuffer(self.handle, origin.handle, destination.handle, 1, region)

    def update(self, target: Binding, contents: bytes) -> None:
        """Whole words, up to 64 KiB. They travel in the command buffer."""
        buffer = buffer_of(target)
        self.calls.CmdUpdateBuffer(
            self.handle, buffer.handle, buffer.start + target.offset, len(contents), contents
        )


_BEGINNINGS = {usage: vk.CommandBufferBeginInfo(flags=usage) for usage in (ONE_TIME, SIMULTANEOUS)}
_BARRIERS = {
    (before, after): vk.MemoryBarrier(srcAccessMask=before.flags, dstAccessMask=after.flags)
    for before in (WRITES, KERNEL_WRITES)
    for after in (KERNELS, KERNELS_AND_ARGUMENTS, COPIES, HOST)
}
