"""A user's share of the device's one queue. It waits only for its own work, and what came before that."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from litefuse._support.numeric import Array
from litefuse.backends.interface import Binding, Queue
from litefuse.backends.vulkan import structures as vk
from litefuse.backends.vulkan.commands import COPIES, HOST, ONE_TIME, SIMULTANEOUS, CommandBuffer
from litefuse.backends.vulkan.context import LATEST, Context
from litefuse.backends.vulkan.memory import Allocator, Use, buffer_of
from litefuse.backends.vulkan.recording import VulkanRecording

INLINE_BYTES = 1 << 16
"""So many can travel in a command buffer."""
CHUNK_BYTES = 16 << 20
"""A larger array is staged in parts, two at a time."""


class Lane:
    """A queue's state in one context."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self.context, self.allocator = context, allocator
        self.ticket = 0
        """Of its last submission, until that has been waited for."""
        self._used: deque[tuple[int, CommandBuffer]] = deque()
        self._staging: Binding | None = None
        # A lost device may say that all is done. So the last command sets an event, which the host checks.
        event = context.create("Event", vk.EventCreateInfo())
        context.on_drop(self, context.destroyer("Event", event))
        self._is_set = partial(context.calls.GetEventStatus, context.handle, event)
        self._reset = partial(context.calls.ResetEvent, context.handle, event)
        self._ending = ending = CommandBuffer(context)
        with ending.recording(SIMULTANEOUS, HOST):
            ending.set_event(event)
        self._last_ending = 0

    @contextmanager
    def copies(self, *then: int) -> Iterator[CommandBuffer]:
        """A command buffer for once. It is submitted afterwards, with these after it."""
        is_free = self._used and self.context.is_retired(self._used[0][0])
        commands = self._used.popleft()[1] if is_free else CommandBuffer(self.context)
        with commands.recording(ONE_TIME, COPIES):
            yield commands
        self._submit(commands.handle, *then)
        self._used.append((self.ticket, commands))

    def start(self, recording: VulkanRecording, *then: int, is_polled: bool = False) -> None:
        updates = recording.pending_updates()
        recording.ticket = LATEST
        if updates:
            with self.copies(recording.commands.handle, *then) as commands:
                for update in updates:
                    commands.update(*update)
        else:
            self._submit(recording.commands.handle, *then, is_polled=is_polled)
        recording.was_submitted(self.ticket)

    def _submit(self, *command_buffers: int, is_polled: bool = False) -> None:
        self.ticket = LATEST
        self.ticket = self.context.submit(command_buffers, is_polled)

    def _end(self, recording: VulkanRecording | None, is_polled: bool) -> None:
        """Submit this too, and then what lets the host read all that was written."""
        self.context.wait(self._last_ending)  # one that nobody waited for would set the event too
        self.ticket = self._last_ending = LATEST
        self._reset()
        if recording:
            self.start(recording, self._ending.handle, is_polled=is_polled)
        else:
            self._submit(self._ending.handle, is_polled=is_polled)
        self._last_ending = self.ticket

    def finish(self, recording: VulkanRecording | None = None) -> None:
        """Submit this too, and wait until the host can read all that was written."""
        context = self.context
        if recording or self.ticket == LATEST or self.ticket != self._last_ending:
            self._end(recording, is_polled=True)
        context.require_sound()
        if not context.poll(self.ticket, self._is_set):
            context.calls.is_lost = True
            context.require_sound()
        self.ticket = 0

    def follow(self) -> None:
        """Its next wait takes in all that the device has now, and if it can be, nothing later."""
        if self.context.is_done(self._last_ending):
            self._end(None, is_polled=False)
        else:
            self.ticket = LATEST

    def staging(self, nbytes: int) -> Binding:
        """For a read. A small one is kept, since allocating costs more than reading."""
        if nbytes > INLINE_BYTES:
            return Binding(self.allocator.allocate(nbytes, Use.STAGING), 0, nbytes)
        self._staging = self._staging or Binding(
            self.allocator.allocate(INLINE_BYTES, Use.STAGING), 0, nbytes
        )
        return self._staging.part(0, nbytes)


class VulkanQueue(Queue):
    def __init__(self, new_lane: Callable[[], Lane]) -> None:
        """A reset of the GPU brings a new context. What belongs to the old one then raises."""
        self._new_lane, self._lock = new_lane, threading.RLock()
        self._lane: Lane | None = None

    def _lane_in(self, context: Context) -> Lane:
        context.require_sound()
        if self._lane is None or self._lane.context is not context:
            self._lane = self._new_lane()
        return self._lane

    def write(self, target: Binding, source: Array) -> None:
        context, contents = buffer_of(target).context, source.reshape(-1).view(np.uint8)
        with self._lock:
            lane = self._lane_in(context)
            if target.buffer.array is not None and context.is_done(lane.ticket):
                target.array[: contents.size] = contents
            elif contents.size <= INLINE_BYTES and contents.size % 4 == target.offset % 4 == 0:
                with lane.copies() as commands:
                    commands.update(target, contents.tobytes())
            else:
                for start in range(0, contents.size, CHUNK_BYTES):
                    part, earlier = contents[start : start + CHUNK_BYTES], lane.ticket
                    staged = Binding(lane.allocator.allocate(part.size, Use.STAGING), 0, part.size)
                    staged.array[:] = part
                    with lane.copies() as commands:
                        commands.copy(staged, target.part(start, part.size))
                    if part.size == CHUNK_BYTES:
                        context.wait(earlier)

    def read(self, source: Binding, target: Array) -> None:
        contents = target.reshape(-1).view(np.uint8)
        with self._lock:
            lane = self._lane_in(buffer_of(source).context)
            if (mapped := buffer_of(source).mapped) is not None:
                self.wait()
                contents[:] = mapped[source.offset : source.offset + contents.size]
                return
            staging = lane.staging(min(CHUNK_BYTES, contents.size))
            for start in range(0, contents.size, CHUNK_BYTES):
                part = contents[start : start + CHUNK_BYTES]
                with lane.copies() as commands:
                    commands.copy(source.part(start, part.size), staging)
                lane.finish()
                part[:] = staging.array[: part.size]

    def copy(self, source: Binding, target: Binding) -> None:
        buffer_of(source).context.require_sound()
        with self._lock, self._lane_in(buffer_of(target).context).copies() as commands:
            commands.copy(source, target)

    def submit(self, recording: VulkanRecording) -> None:
        with self._lock:
            self._lane_in(recording.context).start(recording)

    def run(self, recording: VulkanRecording) -> None:
        with self._lock:
            self._lane_in(recording.context).finish(recording)

    def wait(self) -> None:
        with self._lock:
            if self._lane and self._lane.ticket:
                self._lane.finish()

    def follow(self, other: Queue) -> None:
        assert isinstance(other, VulkanQueue)
        if (lane := other._lane) and lane.ticket:
            with self._lock:
                self._lane_in(lane.context).follow()
