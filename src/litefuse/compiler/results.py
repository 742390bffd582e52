"""Notes on each launch which of the graph's values it stores, so that a plan can be checked by the kernel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from litefuse.compiler.layout import Step
from litefuse.compiler.pieces import Piece, with_parts
from litefuse.compiler.plan import Result
from litefuse.compiler.tensors import Tensors
from litefuse.graph import Graph, Value
from litefuse.graph.ops.movement import Concat
from litefuse.kernels.sinks import Part
from litefuse.kernels.views import Memory
from litefuse.sizes import today


def values_in_order(graph: Graph) -> list[Value]:
    """What launches may store. Graphs that share a cached plan give the same order."""
    computed = (value for node in graph.in_order() for value in node.outputs)
    return [*(state.before for state in graph.states), *computed]


def value_numbers(graph: Graph) -> dict[Value, int]:
    return {value: number for number, value in enumerate(values_in_order(graph))}


def with_results(
    steps: Sequence[Step], piece: Piece, tensors: Tensors, numbers: Mapping[Value, int]
) -> list[Step]:
    """A piece's steps. A result belongs to the last of them that writes it."""
    values = {tensors[x]: x for node in piece.nodes for x in node.outputs if x in numbers}
    parts: dict[Memory, list[Part | None]] = {}
    for each in with_parts([piece]):
        destinations = [x for sink in each.task.outputs for x in sink.destinations]
        parts |= {x.memory: [y.part for y in destinations if y.memory is x.memory] for x in destinations}
    writers = {
        memory: (number, binding)
        for number, step in enumerate(steps)
        for binding, memory in step.written
        if memory in parts
    }
    results: list[list[Result]] = [[] for _ in steps]
    for memory, (number, binding) in writers.items():
        value = values[memory]
        results[number] += [Result(binding, numbers[value], _position(value, x)) for x in parts[memory]]
    return [
        step._replace(launch=replace(step.launch, results=tuple(own)))
        for step, own in zip(steps, results, strict=True)
    ]


def columns_of(concat: Value) -> list[slice]:
    """Where each input lies in the rows of a concat's result, once the later axes are flattened."""
    node = concat.producer
    assert node and isinstance(node.op, Concat)
    widths = [math.prod(map(today, value.shape[node.op.axis :])) for value in node.inputs]
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def _position(value: Value, part: Part | None) -> int | None:
    if part is None:
        return None
    start = today(part.start)
    return columns_of(value).index(slice(start, start + today(part.width)))
