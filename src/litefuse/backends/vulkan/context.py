"""A logical device and its one queue. Submissions are counted, and a timeline semaphore follows the count.

Each signal costs the host an interrupt. So a submission whose user polls an event goes without.
"""

import ctypes
import itertools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from litefuse.backends import forks
from litefuse.backends.vulkan import structures as vk
from litefuse.backends.vulkan.driver import EVENT_SET, TIMEOUT, DeviceLostError
from litefuse.backends.vulkan.physical import PhysicalDevice
from litefuse.errors import DeviceError

TIMELINE = 1
LATEST = 1 << 62
"""A ticket for all that has been submitted. It stands in where Ctrl-C may keep the real one from its user."""
POLL_SECONDS = 2e-3
"""A thread that sleeps in the driver wakes tens of microseconds late, so a wait starts by polling."""
SLEEP_NANOSECONDS = 50_000_000
"""Of one wait in the driver, after which Ctrl-C is seen."""
MOST_AHEAD = 256
"""Submissions that may be under way. Each can hold memory."""
MOST_UNSIGNALLED = 64
"""One in so many submissions signals anyway, so that a queue which is never idle frees its objects too."""
MOST_COMMAND_BUFFERS = 3
"""Of one submission."""


class Context:
    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical = physical
        self.handle = _device_of(physical)
        self.calls = physical.instance.calls_of(self.handle)
        self._queue = ctypes.c_void_p()
        self.calls.GetDeviceQueue(self.handle, physical.queue_family, 0, ctypes.byref(self._queue))
        timeline = vk.SemaphoreCreateInfo(pNext=vk.SemaphoreTypeCreateInfo(semaphoreType=TIMELINE))
        self._semaphore = vk.handles(self.create("Semaphore", timeline))
        self.submitted = self._polled = 0
        """The last ticket, and the last that doesn't signal the semaphore."""
        self._done = self._retired = 0
        """Up to where the commands have run, and up to where Vulkan says that their objects are free."""
        self._tickets, self._lock = itertools.count(1), threading.RLock()
        self._is_submitting = False
        self._ticket, self._command_buffers = vk.handles(0), (ctypes.c_void_p * MOST_COMMAND_BUFFERS)()
        self._submission = vk.SubmitInfo(
            pNext=vk.TimelineSemaphoreSubmitInfo(
                signalSemaphoreValueCount=1, pSignalSemaphoreValues=self._ticket
            ),
            pCommandBuffers=self._command_buffers,
            pSignalSemaphores=self._semaphore,
        )
        self._submit = partial(self.calls.QueueSubmit, self._queue, 1, ctypes.addressof(self._submission), 0)
        self._releases: deque[tuple[int, Callable[[], object]]] = deque()
        self._own = threading.local()
        self._poll_seconds = POLL_SECONDS if physical.is_gpu else 0.0  # a software renderer needs the core

    def require_sound(self) -> None:
        if self.calls.is_lost:
            raise DeviceLostError
        forks.require_own("vulkan")

    # Objects

    def create(self, kind: str, description: Any) -> int:
        handle = ctypes.c_uint64()
        getattr(self.calls, "Create" + kind)(self.handle, description, None, ctypes.byref(handle))
        return handle.value

    def destroyer(self, kind: str, handle: int) -> Callable[[], object]:
        return partial(getattr(self.calls, "Destroy" + kind), self.handle, handle, None)

    def on_drop(self, owner: object, release: Callable[[], object]) -> None:
        """Call this when the owner has gone, and the device has done all that it had by then."""
        weakref.finalize(owner, self._release, release).atexit = False  # the driver frees all anyway

    def _release(self, release: Callable[[], object]) -> None:
        """It may run in the middle of anything, so it takes only a lock that its thread may hold already."""
        if "vulkan" in forks.inherited:
            return
        ticket = self.submitted
        with suppress(DeviceError):
            if not (self.calls.is_lost or self.is_retired(ticket)):
                self._releases.append((ticket, release))
                return
        release()

    def _collect(self) -> None:
        with suppress(IndexError):  # other threads take them too
            while True:
                ticket, release = self._releases.popleft()
                if ticket > self._retired:
                    self._releases.appendleft((ticket, release))
                    return
                release()

    # Work

    def submit(self, command_buffers: Sequence[int], is_polled: bool = False) -> int:
        """Gives its ticket, to wait for. If it `is_polled`, the caller will `poll` an event that it sets."""
        self.require_sound()
        if command_buffers and self.submitted - self._retired >= MOST_AHEAD:
            self.wait(self.submitted - MOST_AHEAD // 2)
            self.is_retired(self.submitted)
        with self._lock:
            try:
                self._is_submitting = True
                count = self._submission.commandBufferCount = len(command_buffers)
                self._command_buffers[:count] = command_buffers  # type: ignore[call-overload]
                ticket = self._ticket[0] = next(self._tickets)
                signals = not (is_polled and self._poll_seconds and ticket % MOST_UNSIGNALLED)
                self._submission.signalSemaphoreCount = signals
                if not signals:
                    self._polled = ticket
                self._submit()
                self.submitted = ticket
            except BaseException:
                self.calls.QueueWaitIdle(self._queue)  # after Ctrl-C it may be under way, and uncounted
                raise
            finally:
                self._is_submitting = False
        return ticket

    def is_done(self, ticket: int) -> bool:
        return min(ticket, self.submitted) <= self._done or self.is_retired(ticket)

    def is_retired(self, ticket: int) -> bool:
        if (ticket := min(ticket, self.submitted)) > self._retired:
            value = ctypes.c_uint64()
            self.calls.GetSemaphoreCounterValue(self.handle, self._semaphore[0], ctypes.byref(value))
            self._retire(min(value.value, self.submitted))
        if self._retired < ticket and self._done == self.submitted:
            with self._lock:
                if self._done == self.submitted:  # so this returns at once
                    self._drain()
        return ticket <= self._retired

    def _drain(self) -> None:
        """The caller holds the lock."""
        self.calls.QueueWaitIdle(self._queue)
        self._retire(self.submitted)

    def _retire(self, ticket: int) -> None:
        self._retired, self._done = max(self._retired, ticket), max(self._done, ticket)

    def poll(self, ticket: int, is_set: Callable[[], int]) -> bool:
        """Wait for a submission that ends by setting an event. Gives whether it has."""
        end = time.perf_counter() + self._poll_seconds
        while is_set() != EVENT_SET:
            if time.perf_counter() >= end:
                self.wait(ticket, polls=False)
                return is_set() == EVENT_SET
        self._done = max(self._done, ticket)
        if self._releases:
            self.tidy()
        return True

    def wait(self, ticket: int, polls: bool = True) -> None:
        self.require_sound()
        ticket = min(ticket, self.submitted)
        if self._done < ticket <= self._polled:  # it may have had no signal of its own
            with self._lock:
                if self._is_submitting:  # this is a finalizer, in the middle of that
                    self._drain()
                else:
                    ticket = self.submit(())
        if ticket > self._done:
            value, wait = getattr(self._own, "wait", None) or self._threads_wait()
            value[0], end = ticket, time.perf_counter() + polls * self._poll_seconds
            while wait(0 if time.perf_counter() < end else SLEEP_NANOSECONDS) == TIMEOUT:
                self.require_sound()
            self._retire(ticket)
        if self._releases:
            self.tidy()

    def _threads_wait(self) -> tuple[Any, Callable[[int], int]]:
        """Where this thread puts its ticket, and a call that waits for that."""
        value = vk.handles(0)
        wanted = self._own.wanted = vk.SemaphoreWaitInfo(
            semaphoreCount=1, pSemaphores=self._semaphore, pValues=value
        )
        wait = partial(self.calls.WaitSemaphores, self.handle, ctypes.addressof(wanted))
        self._own.wait = value, wait
        return value, wait

    def tidy(self) -> None:
        """Release what the device has done with by now."""
        if self._releases:
            self.is_retired(self.submitted)
            self._collect()


def _device_of(physical: PhysicalDevice) -> int:
    features, extensions = physical.enabled()
    queues = vk.DeviceQueueCreateInfo(
        queueFamilyIndex=physical.queue_family, queueCount=1, pQueuePriorities=(ctypes.c_float * 1)(1.0)
    )
    wanted = vk.DeviceCreateInfo(
        pNext=vk.chained(*features),
        queueCreateInfoCount=1,
        pQueueCreateInfos=queues,
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=vk.strings(extensions),
    )
    handle = ctypes.c_void_p()
    physical.instance.calls.CreateDevice(physical.handle, wanted, None, ctypes.byref(handle))
    return handle.value or 0
