"""Cuts a large batch into parts, so that one part's transfer can overlap another's kernels."""

from dataclasses import replace
from typing import NamedTuple

from litefuse.ir import Graph, Node, Op, Value
from litefuse.ir.ops.attention import Attention
from litefuse.ir.ops.dequantize import is_packed
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.linear import Conv, Depthwise, MatMul, OverlapAdd
from litefuse.ir.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from litefuse.ir.ops.pooling import ArgmaxPool, AveragePool, MaxPool
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.ops.sampling import Resize

FEWEST_ITEMS, FEWEST_BYTES = 32, 4 << 20
"""Of a part's inputs. Smaller parts would leave a large GPU idle, for transfers too short to matter."""


class Batches(NamedTuple):
    graph: Graph
    """For one part."""
    parts: int


def in_parts(graph: Graph) -> Batches | None:
    """None if the batch is small, or if an item's outputs may depend on other items."""
    if graph.states or not graph.inputs or not all(value.shape for value in graph.inputs):
        return None
    batch, nbytes = graph.inputs[0].shape[0], sum(x.size * x.dtype.itemsize for x in graph.inputs)
    most = min(batch // FEWEST_ITEMS, nbytes // FEWEST_BYTES)
    parts = next((count for count in range(most, 1, -1) if batch % count == 0), None)
    part = part_of(graph, parts) if parts else None
    return Batches(part, parts) if part and parts else None


def part_of(graph: Graph, parts: int) -> Graph | None:
    """The graph for one of so many slabs along every tensor's first axis, if slabs never mix."""
    varying = [
        *graph.inputs,
        *(value for node in graph.nodes for value in node.outputs if not is_packed(value)),
    ]
    if any(not x.shape or x.shape[0] % parts or x.size == 0 for x in varying):
        return None
    if any(value.data is not None for value in graph.outputs):
        return None
    part = Graph()
    copies = {
        x: replace(x, shape=(x.shape[0] // parts, *x.shape[1:]), producer=None, readers={}) for x in varying
    }

    def copy(value: Value) -> Value:
        return copies.setdefault(value, replace(value, producer=None, readers={}))

    for node in graph.in_order():
        op = _op_for_part(node, parts)
        if op is None:
            return None
        part.origins = node.origins
        made = part.add(op, *map(copy, node.inputs))
        made.outputs = list(map(copy, node.outputs))
        for value in made.outputs:
            value.producer = made
    part.origins = ()
    part.inputs, part.outputs = list(map(copy, graph.inputs)), list(map(copy, graph.outputs))
    return part


def _op_for_part(node: Node, parts: int) -> Op | None:
    op, shape = node.op, node.output.shape
    if is_packed(node.output):
        return op
    varies = [value.data is None and not is_packed(value) for value in node.inputs]
    smaller = (shape[0] // parts, *shape[1:])
    only_first = varies[0] and not any(varies[1:])
    match op:
        case Reshape() if only_first:
            return Reshape(smaller)
        case Slice() if only_first and (op.steps[0], shape[0]) == (1, node.inputs[0].shape[0]):
            return replace(op, shape=smaller)
        case Conv() | Depthwise() | OverlapAdd() | MaxPool() | AveragePool() | ArgmaxPool() | Resize():
            is_apart = only_first
        case Transpose():
            is_apart = only_first and op.order[0] == 0
        case Pad():
            is_apart = only_first and op.amounts[0] == (0, 0)
        case Concat():
            is_apart = all(varies) and op.axis > 0
        case Reduce():
            is_apart = only_first and op.axes.start > 0
        case RowNorm():
            is_apart = only_first and len(shape) > 1
        case Attention():
            return _attention_for_part(op, node, parts)
        case Elementwise() | MatMul():
            spans = [len(x.shape) == len(shape) and x.shape[0] == shape[0] for x in node.inputs]
            is_apart = spans == varies and any(varies) and (isinstance(op, Elementwise) or len(shape) > 2)
        case _:
            is_apart = False
    return op if is_apart else None


def _attention_for_part(op: Attention, node: Node, parts: int) -> Attention | None:
    """Whatever varies must start with the batch, as the scores do, and no constant may."""
    wholes = [(x, node.output.shape) for x in node.inputs[:3]]
    wholes += [(node.inputs[n], step.shape) for step in op.steps for n in step.operands if n is not None]
    is_apart = all(
        (x.data is None) == (len(x.shape) == len(whole) > 2 and x.shape[0] == whole[0]) for x, whole in wholes
    )
    shapes = [op.weights, *(step.shape for step in op.steps)]
    if not is_apart or op.has_margins or node.inputs[0].data is not None or any(x[0] % parts for x in shapes):
        return None
    weights, *others = ((x[0] // parts, *x[1:]) for x in shapes)
    steps = tuple(replace(step, shape=shape) for step, shape in zip(op.steps, others, strict=True))
    return replace(op, weights=weights, steps=steps)
