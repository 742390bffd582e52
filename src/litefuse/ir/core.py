"""The graph, and the edits that keep its links in step."""

from __future__ import annotations

import enum
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from litefuse._support.numeric import Array, DType, Shape
from litefuse.ir.op import Op, TensorType
from litefuse.ir.sized import sizes_in
from litefuse.ir.sizes import Sizes


class Storage(enum.Enum):
    """How a device keeps a float tensor."""

    AUTO = "as the precision says"
    FP16 = "always as float16, which holds its small whole numbers exactly"
    FP32 = "always as float32, since it holds indices or coordinates"


FIRST_ADDED = 1 << 31
"""The number of the first function that is no file's."""


class Origin(NamedTuple):
    """An operator of the model's file."""

    position: int
    name: str
    inner: tuple[int, ...] = ()
    """Its subgraph and its position there, if `position` is that of an operator that calls it."""

    @property
    def where(self) -> str:
        if self.inner:
            return f"operator {self.inner[1]} of subgraph {self.inner[0]}"
        return f"operator {self.position}"

    def __str__(self) -> str:
        is_added = self.inner and self.inner[0] >= FIRST_ADDED
        return self.name if is_added else f"{self.name} ({self.where})"


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: DType
    name: str = ""
    data: Array | None = field(default=None, repr=False)
    """Set for constants alone."""
    storage: Storage = Storage.AUTO
    producer: Node | None = field(default=None, repr=False)
    readers: dict[Node, None] = field(default_factory=dict, repr=False)
    """An ordered set."""
    byte_zero: int | None = None
    """Of quantised values that a byte can hold: what to add to them for that. It is from 0 to 255."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)


@dataclass(eq=False)
class Node:
    op: Op
    inputs: list[Value]
    outputs: list[Value]
    origins: tuple[Origin, ...]
    is_sized: bool = False
    """Whether it holds symbolic sizes, so that constant inputs don't make its outputs constant."""

    @property
    def output(self) -> Value:
        return self.outputs[0]


def origins_of(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(sorted({origin for node in nodes for origin in node.origins}))


@dataclass(eq=False)
class State:
    """A tensor that lives from call to call: each call reads `before` and leaves `after`."""

    initial: Array
    before: Value
    after: Value


class _Uses:
    """Where values stand among results and inputs, so that an edit needn't search lists of thousands."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = _positions(graph.outputs)
        self.states = _positions([state.after for state in graph.states])
        self.inputs: dict[Node, dict[Value, list[int]]] = {}
        """Of the nodes that an edit has reached."""


def _positions(values: list[Value]) -> dict[Value, list[int]]:
    positions = defaultdict(list)
    for position, value in enumerate(values):
        positions[value].append(position)
    return positions


def _move(positions: dict[Value, list[int]], old: Value, new: Value) -> list[int]:
    """Gives the new value the old one's positions, and returns those."""
    moved = positions.pop(old, [])
    if moved:
        positions.setdefault(new, []).extend(moved)
    return moved


class Graph:
    def __init__(self, sizes: Sizes | None = None) -> None:
        self.sizes = sizes
        """Set if its shapes may be symbolic."""
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.states: list[State] = []
        self.nodes: dict[Node, None] = {}
        """An ordered set; `in_order` gives the order to run them in."""
        self.origins: tuple[Origin, ...] = ()
        """What new nodes are attributed to."""
        self.touched: list[Node] = []
        """Nodes whose surroundings changed, for the transformer to revisit."""
        self._uses: _Uses | None = None

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Makes many edits quick. Meanwhile only this class may change results, or a node's inputs."""
        self._uses = _Uses(self)
        try:
            yield
        finally:
            self._uses = None

    @property
    def results(self) -> list[Value]:
        """What a call must compute."""
        return [*self.outputs, *(state.after for state in self.states)]

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(data, dtype)
        return Value(array.shape, array.dtype, data=array)

    def add(self, op: Op, *inputs: Value) -> Node:
        types = op.infer(*(value.type for value in inputs))
        node = Node(op, list(inputs), [], self.origins)
        node.is_sized = self.sizes is not None and next(sizes_in((op, types)), None) is not None
        node.outputs = [Value(shape, dtype, producer=node) for shape, dtype in types]
        for value in inputs:
            value.readers[node] = None
        self.nodes[node] = None
        self.touched.append(node)
        return node

    def apply(self, op: Op, *inputs: Value) -> Value:
        return self.add(op, *inputs).output

    def replace(self, old: Value, new: Value) -> None:
        """Make whatever uses `old` use `new`, and drop the nodes that this leaves unused."""
        assert old.type == new.type, f"{old} is replaced by {new}"
        new.name = new.name or old.name
        if old.storage is not Storage.AUTO:
            new.storage = old.storage
        if new.byte_zero is None:
            new.byte_zero = old.byte_zero
        uses = self._uses or _Uses(self)
        for reader in old.readers:
            if reader not in uses.inputs:
                uses.inputs[reader] = _positions(reader.inputs)
            for position in _move(uses.inputs[reader], old, new):
                reader.inputs[position] = new
        new.readers |= old.readers
        self.touched += [*old.readers, *filter(None, [new.producer])]
        old.readers = {}
        for position in _move(uses.outputs, old, new):
            self.outputs[position] = new
        for position in _move(uses.states, old, new):
            self.states[position].after = new
        self.prune(filter(None, [old.producer]))

    def is_result(self, value: Value) -> bool:
        uses = self._uses
        return value in self.results if uses is None else value in uses.outputs or value in uses.states

    def is_unused(self, node: Node) -> bool:
        return not any(value.readers or self.is_result(value) for value in node.outputs)

    def prune(self, nodes: Iterable[Node]) -> None:
        """Remove those of these nodes that nothing uses, and then their producers likewise."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node not in self.nodes:
                continue
            if not self.is_unused(node):
                self.touched.append(node)
                continue
            del self.nodes[node]
            for value in node.inputs:
                value.readers.pop(node, None)
                pending += filter(None, [value.producer])

    def only_reader(self, value: Value) -> Node | None:
        """The one node that needs this value, if nothing else does."""
        return next(iter(value.readers)) if len(value.readers) == 1 and not self.is_result(value) else None

    def in_order(self) -> list[Node]:
        """The nodes, each after its inputs' producers and otherwise in the file's order."""
        keys = {node: (max(node.origins, default=(0,))[0], serial) for serial, node in enumerate(self.nodes)}
        waiting = {node: len({value for value in node.inputs if value.producer}) for node in self.nodes}
        ready = [(keys[node], node) for node, count in waiting.items() if count == 0]
        heapq.heapify(ready)
        order = []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for value in order[-1].outputs:
                for reader in value.readers:
                    waiting[reader] -= 1
                    if waiting[reader] == 0:
                        heapq.heappush(ready, (keys[reader], reader))
        return order
