"""A recording as one CUDA graph, built node by node.

Capturing one from a stream would make a wait for the whole device fail in every other thread meanwhile.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from litefuse._support.numeric import ceil_div
from litefuse.backends.cuda.branches import longest_first
from litefuse.backends.cuda.driver import check, cu, entered
from litefuse.backends.cuda.functions import HALF_CARVEOUT, WHOLE_CARVEOUT, CudaFunction
from litefuse.backends.cuda.memory import PinnedBuffer, address_of, on_drop
from litefuse.backends.cuda.placement import Launch, between_whole, paddings
from litefuse.backends.cuda.signals import MOST_GROUPS, Signal
from litefuse.backends.cuda.tensor_maps import MapArguments
from litefuse.backends.interface import Binding, Command, Copy, Dispatch, Recording
from litefuse.backends.mover import MOST_BYTES, THREADS, VECTOR_BYTES


class _Node:
    """A kernel's launch. Its arguments lie in memory of its own, so that changing one is a single store."""

    def __init__(
        self, function: CudaFunction, groups: int, arguments: Sequence[int], skipped: int = 0
    ) -> None:
        """`skipped` are the bytes of its tensors that other nodes take."""
        self.function, self.skipped, count = function, skipped, len(arguments)
        self.handle: Any = None
        # The values, and then pointers to them. An int's bytes are the first four of its eight.
        self._count, self._maps = count, MapArguments(function.tensor_maps, function.tensors)
        self.arguments = (ctypes.c_int64 * (2 * count + len(self._maps.pointers)))(*arguments)
        start = ctypes.addressof(self.arguments)
        self.arguments[count:] = [*range(start, start + 8 * count, 8), *self._maps.pointers]
        self.parameters = parameters = cu.CUDA_KERNEL_NODE_PARAMS()
        parameters.func, parameters.sharedMemBytes = function.handle, function.shared_bytes
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = groups, 1, 1
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = function.threads, 1, 1
        parameters.kernelParams = start + 8 * count

    def current(self) -> Any:
        """Its parameters, with tensor maps for the present addresses."""
        if self._maps.pointers:
            self._maps.encode(self.arguments[: self._count])
        return self.parameters


class Graph(Recording):
    def __init__(self, context: Any, commands: Sequence[Command], mover: Callable[[], CudaFunction]) -> None:
        self._bindings = [list(x if isinstance(x, Copy) else x.bindings) for x in commands]
        """So that their buffers live."""
        self._flags = _flags_for(context, commands, mover)
        self.signal = self._flags and Signal(self._flags.array)  # type: ignore[arg-type]
        self._nodes = [_nodes_of(command, mover) for command in commands[:-1]]
        self._nodes += [_nodes_of(command, mover, self._flags) for command in commands[-1:]]
        self._changed: set[_Node] = set()
        with entered(context):
            # A node can be changed only while the graph that it was instantiated from lives.
            self._graph = check(cu.cuGraphCreate(0))
            on_drop(self, context, partial(cu.cuGraphDestroy, self._graph))
            padded = _pad(commands, self._nodes)
            self._connect(commands)
            for node in padded:
                _set_carveout(node, HALF_CARVEOUT)
            every = [node for nodes in self._nodes for node in nodes]
            for number in between_whole([node.function for node in every]):
                _set_carveout(every[number], WHOLE_CARVEOUT)
            self._executable = check(cu.cuGraphInstantiate(self._graph, 0))
            on_drop(self, context, partial(cu.cuGraphExecDestroy, self._executable))

    def _connect(self, commands: Sequence[Command]) -> None:
        """A copy waits for all before it. Among the dispatches, branches run side by side."""
        last: list[_Node] = []
        dispatched: list[_Node] = []
        pairs = zip(commands, self._nodes, strict=True)
        for are_copies, run in groupby(pairs, key=lambda pair: isinstance(pair[0], Copy)):
            if are_copies:
                for node in (node for _, nodes in run for node in nodes):
                    self._add(node, last)
                    last = [node]
                continue
            waits: dict[int, Sequence[int]] = {}
            for number, (command, nodes) in enumerate(run, len(dispatched)):
                assert not isinstance(command, Copy)
                waits[number] = _awaited(command, number)
                dispatched += nodes
            ends = dict.fromkeys(waits)
            for number, after in longest_first(waits):
                self._add(dispatched[number], [dispatched[n] for n in after] or last)
                for other in after:
                    ends.pop(other, None)
            last = [dispatched[number] for number in ends]

    def _add(self, node: _Node, after: list[_Node]) -> None:
        handles = [other.handle for other in after]
        complete = [] if node.function.may_start_early else handles
        node.handle = check(cu.cuGraphAddKernelNode(self._graph, complete, len(complete), node.current()))
        if handles and not complete:
            # It starts when those before launch their dependents, and itself waits for their results.
            edge, count = cu.CUgraphEdgeData(), len(handles)
            edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
            add = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)  # its name in CUDA 12
            check(add(self._graph, handles, [node.handle] * count, [edge] * count, count))

    def rebind(self, command: int, slot: int, binding: Binding) -> None:
        for node in self._nodes[command]:
            self._changed.add(node)
            node.arguments[slot] = address_of(binding) + node.skipped
        self._bindings[command][slot] = binding

    def launch(self, stream: Any) -> None:
        """It needs the context current. Earlier launches keep the arguments that they had."""
        if self._changed:
            for node in self._changed:
                check(cu.cuGraphExecKernelNodeSetParams(self._executable, node.handle, node.current()))
            self._changed.clear()
        if (result := cu.cuGraphLaunch(self._executable, stream))[0]:
            check(result)


def _awaited(command: Dispatch, number: int) -> Sequence[int]:
    return range(number)[-1:] if command.after is None else sorted(set(command.after))


def _pad(commands: Sequence[Command], nodes: Sequence[Sequence[_Node]]) -> list[_Node]:
    """Gives the dispatches that are spread their shared memory, and returns their nodes."""
    pairs = [(x, own[0]) for x, own in zip(commands, nodes, strict=True) if not isinstance(x, Copy)]
    found = paddings([Launch(node.function, x.groups, _awaited(x, n)) for n, (x, node) in enumerate(pairs)])
    padded = [pairs[number][1] for number in found]
    for node, nbytes in zip(padded, found.values(), strict=True):
        node.function.allow(nbytes)
        node.parameters.sharedMemBytes = nbytes
    return padded


def _set_carveout(node: _Node, percent: int) -> None:
    attribute = getattr(cu.CUkernelNodeAttrID, "CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT", None)
    if attribute:
        value = cu.CUkernelNodeAttrValue()
        value.sharedMemCarveout = percent
        cu.cuGraphKernelNodeSetAttribute(node.handle, attribute, value)  # drivers before 12.5 decline


def _flags_for(
    context: Any, commands: Sequence[Command], mover: Callable[[], CudaFunction]
) -> PinnedBuffer | None:
    """If kernels are followed by a short download. That waits for all of them."""
    if len(commands) < 2 or not isinstance(last := commands[-1], Copy) or isinstance(commands[-2], Copy):
        return None
    groups = ceil_div(last.source.nbytes, VECTOR_BYTES * THREADS)
    return PinnedBuffer(context, groups) if groups <= MOST_GROUPS and mover().may_start_early else None


def _nodes_of(
    command: Command, mover: Callable[[], CudaFunction], flags: PinnedBuffer | None = None
) -> list[_Node]:
    if not isinstance(command, Copy):
        assert isinstance(command.function, CudaFunction)
        arguments = [*map(address_of, command.bindings), *command.uniforms]
        return [_Node(command.function, command.groups, arguments)]
    nodes, nbytes = [], command.source.nbytes
    for start in range(0, nbytes, MOST_BYTES):
        vectors = ceil_div(min(MOST_BYTES, nbytes - start), VECTOR_BYTES)
        arguments = [*(address_of(end) + start for end in command), vectors]
        if mover().may_start_early:
            arguments[2:] = flags.address if flags else arguments[1], vectors, bool(flags)
        nodes.append(_Node(mover(), ceil_div(vectors, THREADS), arguments, start))
    return nodes
