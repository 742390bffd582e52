"""Builds a CUDA graph node by node.

Capturing one from a stream would make a wait for the whole device fail in every other thread meanwhile.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from litefuse.backends.cuda.driver import check, cu
from litefuse.backends.cuda.functions import Function
from litefuse.backends.cuda.resources import Resources
from litefuse.compiler import Launch


class GraphBuilder:
    """Each step waits for all of the one before it. It needs the context current, and must be closed."""

    def __init__(self, context: Any) -> None:
        self._context, self._graph = context, check(cu.cuGraphCreate(0))
        self._last: list[Any] = []
        self._last_are_kernels = False

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        fill = cu.CUDA_MEMSET_NODE_PARAMS()
        fill.dst, fill.value, fill.elementSize, fill.width, fill.height = address, byte, 1, nbytes, 1
        self._step(cu.cuGraphAddMemsetNode, fill, nbytes)

    def upload(self, target: int, pinned: int, nbytes: int) -> None:
        copy = _copy_of(nbytes)
        copy.srcMemoryType, copy.srcHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, pinned
        copy.dstMemoryType, copy.dstDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, target
        self._step(cu.cuGraphAddMemcpyNode, copy, nbytes)

    def download(self, pinned: int, source: int, nbytes: int) -> None:
        copy = _copy_of(nbytes)
        copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, source
        copy.dstMemoryType, copy.dstHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, pinned
        self._step(cu.cuGraphAddMemcpyNode, copy, nbytes)

    def kernels(
        self, launches: Sequence[Launch], functions: Sequence[Function], addresses: Sequence[Sequence[int]]
    ) -> None:
        """One step, within which a plan's branches run side by side."""
        in_order = all(launch.after is None for launch in launches)
        nodes: list[Any] = []
        awaited: set[int] = set()
        for number, (launch, function, bound) in enumerate(zip(launches, functions, addresses, strict=True)):
            after = [number - 1] if in_order and number else sorted(set(launch.after or ()))
            before = [nodes[other] for other in after] or self._last
            overlaps = (bool(after) or self._last_are_kernels) and function.may_start_early
            complete = [] if overlaps else before
            parameters = _parameters(launch, function, bound)
            node = check(cu.cuGraphAddKernelNode(self._graph, complete, len(complete), parameters))
            for other in before if overlaps else ():
                self._let_overlap(other, node)
            nodes.append(node)
            awaited.update(after)
        if nodes:
            self._last = [node for number, node in enumerate(nodes) if number not in awaited]
            self._last_are_kernels = True

    def finish(self, resources: Resources) -> Any:
        """The graph, ready to launch."""
        return resources.own(cu.cuGraphInstantiate(self._graph, 0), cu.cuGraphExecDestroy)

    def close(self) -> None:
        cu.cuGraphDestroy(self._graph)

    def _step(self, add: Any, parameters: Any, nbytes: int) -> None:
        if nbytes:
            self._last = [check(add(self._graph, self._last, len(self._last), parameters, self._context))]
            self._last_are_kernels = False

    def _let_overlap(self, first: Any, then: Any) -> None:
        """The second kernel starts when the first admits it, and itself waits for its results."""
        edge = cu.CUgraphEdgeData()
        edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        add = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)  # its name in CUDA 12
        check(add(self._graph, [first], [then], [edge], 1))


def _copy_of(nbytes: int) -> Any:
    copy = cu.CUDA_MEMCPY3D()
    copy.WidthInBytes, copy.Height, copy.Depth = nbytes, 1, 1
    return copy


def _parameters(launch: Launch, function: Function, addresses: Sequence[int]) -> Any:
    parameters = cu.CUDA_KERNEL_NODE_PARAMS()
    parameters.func, parameters.sharedMemBytes = function.handle, function.shared_bytes
    parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = launch.groups, 1, 1
    parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = launch.kernel.threads, 1, 1
    types = (ctypes.c_void_p,) * len(addresses) + (ctypes.c_int,) * len(launch.uniforms)
    parameters.kernelParams = (*addresses, *launch.uniforms), types
    return parameters
