"""Divides a plan into what can be judged alone: launches that lead from stored values to stored values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.build import compute_every_result
from litefuse.compiler.results import values_in_order
from litefuse.ir import Graph, Node, Value
from litefuse.ir.compose import unshaped
from litefuse.ir.evaluate import evaluate_node, needed_nodes
from litefuse.ir.ops.movement import Concat
from litefuse.runtime.plan import Launch, Plan, Region


class Stored(NamedTuple):
    region: Region
    holder: Value
    """The value that the whole region stands for."""
    value: Value
    """What is written: the holder, one of a concat's inputs, or a variable's new contents."""
    columns: slice | None
    """Its place in a concat's result, seen as rows that join the concat's axis and all later ones."""

    def within(self, whole: Array) -> Array:
        """A view of what is written, given a dense array of the holder's size."""
        if self.columns is None:
            return whole.reshape(self.value.shape)
        return whole.reshape(self.value.size // (self.columns.stop - self.columns.start), -1)[:, self.columns]

    def decoded(self, whole: Array) -> Array:
        """What is written, in the value's own type, given the region's contents."""
        part = self.within(whole).astype(self.value.dtype)
        is_bytes = self.region.dtype == np.uint8 and self.holder.dtype == np.float32
        return part - np.float32(self.holder.byte_zero) if is_bytes else part


class Unit(NamedTuple):
    """One kernel; or a few with scratch memory between them, as Winograd's are."""

    numbers: range
    launch: Launch
    """The last."""
    stored: list[Stored]
    nodes: list[Node]
    sources: list[Value]
    """The stored values that it starts from."""

    def evaluate(
        self, given: Mapping[Value, Array], change: Callable[[Value, Array], Array] = lambda _, array: array
    ) -> dict[Value, Array]:
        """All its values by NumPy, each of which passes through `change`."""
        needed = [*(x for node in self.nodes for x in node.inputs), *(x.value for x in self.stored)]
        known = {value: change(value, given[value]) for value in self.sources}
        known |= {value: change(value, value.data) for value in needed if value.data is not None}
        for node in self.nodes:
            arrays = evaluate_node(node, [known[value] for value in node.inputs])
            known |= {value: change(value, x) for value, x in zip(node.outputs, arrays, strict=True)}
        return known


def units_of(plan: Plan, graph: Graph) -> list[Unit]:
    compute_every_result(graph)  # the compiler has done so, unless the plan comes from the cache
    values, updates = values_in_order(graph), {state.before: state.after for state in graph.states}
    at_hand = dict.fromkeys([*graph.inputs, *updates], np.empty(0))
    units, first = [], 0
    for number, launch in enumerate(plan.launches):
        if not launch.results:
            continue
        stored = [x for x in _stored_by(launch, values, updates) if x.value.size]
        nodes = needed_nodes([x.value for x in stored], at_hand)
        assert nodes is not None
        read = [*(x for node in nodes for x in node.inputs), *(x.value for x in stored)]
        sources = list(dict.fromkeys(value for value in read if value in at_hand))
        units.append(Unit(range(first, number + 1), launch, stored, nodes, sources))
        at_hand |= dict.fromkeys((x.holder for x in stored), np.empty(0))
        first = number + 1
    return units


def _stored_by(launch: Launch, values: list[Value], updates: Mapping[Value, Value]) -> Iterator[Stored]:
    for binding, number, part in launch.results:
        region, holder = launch.bindings[binding], values[number]
        if part is None:
            yield Stored(region, holder, updates.get(holder, holder), None)
        else:
            concat = holder.producer
            assert concat and isinstance(concat.op, Concat)
            widths = [math.prod(value.shape[concat.op.axis :]) for value in concat.inputs[: part + 1]]
            yield Stored(region, holder, unshaped(concat.inputs[part]), slice(sum(widths[:-1]), sum(widths)))


def keep(unit: Unit, arrays: Sequence[Array], values: dict[Value, Array]) -> None:
    """Enter the unit's results among the values that later units start from."""
    for stored, array in zip(unit.stored, arrays, strict=True):
        holder = stored.holder
        if stored.columns is not None:
            if holder not in values:
                values[holder] = np.zeros(holder.shape, holder.dtype)
            place = stored.within(values[holder])
            place[...] = array.reshape(place.shape)
        elif holder is stored.value:
            values[holder] = array
