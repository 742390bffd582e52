"""Loads a compiled kernel, and launches one by itself."""

import ctypes
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from litefuse._support.numeric import ceil_div
from litefuse.backends.cuda.driver import check, cu
from litefuse.backends.cuda.memory import Stream, on_drop
from litefuse.backends.cuda.renderer import shared_layout
from litefuse.backends.interface import Function
from litefuse.ir.sizes import hint
from litefuse.lang import Capabilities, Kernel
from litefuse.lang.renderer import ENTRY

DEFAULT_SHARED_BYTES, PORTABLE_CLUSTER = 48 << 10, 8
"""A kernel has to ask for more."""
CARVEOUTS = {16 << 10: 7, 32 << 10: 14, 64 << 10: 25}
"""The percentage that asks Hopper for so much shared memory. The rest of a multiprocessor's is its cache.

The driver would set aside enough for as many groups as fit, where a small grid has one or two.
"""
WHOLE_CARVEOUT = 100
"""Bulk copies pass the cache by, and the next kernel's group needs room beside this one's."""
HALF_CARVEOUT, HALF_BYTES = 50, 132 << 10
"""It leaves enough cache for all the loads of a group's weights to be under way at once."""
RESERVED_BYTES, RESIDENT_THREADS = 1024, 2048
"""The shared memory that the driver takes for each group, and the threads that a multiprocessor holds."""
SMALL_BYTES, WHOLE_BYTES = 32 << 10, 228 << 10
"""The carveouts of kernels that spread. Only kernels for Hopper take the whole one."""


def over_share(carveout_bytes: int, groups: int) -> int:
    """The shared memory with which so many groups just don't fit."""
    return carveout_bytes // groups + 128 - RESERVED_BYTES


ALONE_BYTES = over_share(HALF_BYTES, 2)


def _shared_bytes(kernel: Kernel) -> int:
    """A group that must have a multiprocessor to itself takes over half of the carveout."""
    own = shared_layout(kernel)[-1]
    if not (kernel.spreads and kernel.has_grid_dependency_wait):
        return own
    is_small = own + RESERVED_BYTES <= SMALL_BYTES and not (kernel.tensor_maps or kernel.leaves_room)
    return max(own, over_share(SMALL_BYTES if is_small else WHOLE_BYTES, 2))


def _carveout(kernel: Kernel, shared_bytes: int, multiprocessors: int) -> int | None:
    if kernel.tensor_maps:
        return WHOLE_CARVEOUT
    groups = min(ceil_div(hint(kernel.groups), multiprocessors), RESIDENT_THREADS // kernel.threads)
    needed = groups * (shared_bytes + RESERVED_BYTES)
    if kernel.leaves_room:
        return HALF_CARVEOUT if needed <= HALF_BYTES and not kernel.spreads else WHOLE_CARVEOUT
    return next((percent for nbytes, percent in CARVEOUTS.items() if needed <= nbytes), None)


class CudaFunction(Function):
    """Its launch bounds make the compiler leave registers for all its threads."""

    def __init__(
        self, shared: Stream, kernel: Kernel, source: str, binary: bytes, capabilities: Capabilities
    ) -> None:
        """It needs the context current."""
        module = check(cu.cuModuleLoadData(binary))
        on_drop(self, shared.context, shared.drain, partial(cu.cuModuleUnload, module))
        self.source, self.handle = source, check(cu.cuModuleGetFunction(module, ENTRY.encode()))
        self.threads, self.shared_bytes = kernel.threads, _shared_bytes(kernel)
        self.may_start_early = kernel.has_grid_dependency_wait
        self.tensor_maps, self.tensors = kernel.tensor_maps, len(kernel.parameters)
        self.cluster, self.leaves_room, self.spreads = kernel.cluster, kernel.leaves_room, kernel.spreads
        self.multiprocessors, self._most_bytes = capabilities.compute_units, DEFAULT_SHARED_BYTES
        self.device_bytes = capabilities.shared_bytes
        """The most shared memory that a group may have."""
        if kernel.cluster > PORTABLE_CLUSTER:
            larger = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            check(cu.cuFuncSetAttribute(self.handle, larger, 1))
        self.allow(self.shared_bytes)
        self.carveout = (
            _carveout(kernel, self.shared_bytes, self.multiprocessors) if self.may_start_early else None
        )
        if self.carveout:
            carveout = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
            check(cu.cuFuncSetAttribute(self.handle, carveout, self.carveout))

    def allow(self, shared_bytes: int) -> None:
        """Lets a launch have so much shared memory. It needs the context current, as do the properties."""
        if shared_bytes > self._most_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            most = max(shared_bytes, ALONE_BYTES * self.may_start_early)  # whichever thread asks first
            check(cu.cuFuncSetAttribute(self.handle, limit, most))
            self._most_bytes = most

    @cached_property
    def registers(self) -> int:
        return int(
            check(cu.cuFuncGetAttribute(cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS, self.handle))
        )

    @cached_property
    def places(self) -> int:
        """How many groups run at a time with one to a multiprocessor. Clusters can't fill them all."""
        if self.cluster == 1:
            return self.multiprocessors
        self.allow(ALONE_BYTES)
        config = self._config(self.cluster, max(self.shared_bytes, ALONE_BYTES))
        return self.cluster * max(1, int(check(cu.cuOccupancyMaxActiveClusters(self.handle, config))))

    def _config(self, groups: int, shared_bytes: int) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = groups, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self.threads, 1, 1
        config.sharedMemBytes = shared_bytes
        return config

    def enqueue(self, stream: Stream, groups: int, addresses: Sequence[int]) -> None:
        config = self._config(groups, self.shared_bytes)
        config.hStream = stream.handle
        arguments = tuple(addresses), (ctypes.c_void_p,) * len(addresses)
        check(cu.cuLaunchKernelEx(config, self.handle, arguments, 0))
