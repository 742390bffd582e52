"""Widens the graph for one item into that for a batch, whose items lie in slabs along each first axis."""

from collections.abc import Container, Sequence
from dataclasses import replace

from litefuse.ir.core import Graph, Node, Value
from litefuse.ir.op import Op, require
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.frames import CropFrame
from litefuse.ir.ops.linear import Conv, Depthwise, MatMul, OverlapAdd
from litefuse.ir.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from litefuse.ir.ops.pooling import AveragePool, MaxPool
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.ops.sampling import Resize


def repeated(graph: Graph, outputs: Sequence[Value], item: Value, batch: Value) -> list[Value]:
    """What follows from an item with a first axis of 1, for each of a batch.

    Raises ShapeError if an operator on the way might mix the items, or an output doesn't follow from them.
    """
    count, origins, widened = batch.shape[0], graph.origins, {item: batch}
    for node in graph.in_order():
        if any(x in widened for x in node.inputs):
            op = _for_batch(node, widened, count)
            require(op is not None, f"its {node.op.name} takes no batch")
            assert op
            graph.origins = node.origins
            made = widened[node.output] = graph.apply(op, *(widened.get(x, x) for x in node.inputs))
            made.name, made.storage = node.output.name, node.output.storage
            made.byte_zero = node.output.byte_zero
    graph.origins = origins
    require(all(x in widened for x in outputs), "an output doesn't depend on the input")
    return [widened[x] for x in outputs]


def _for_batch(node: Node, varying: Container[Value], count: int) -> Op | None:
    op, shape = node.op, node.output.shape
    if not shape:
        return None
    varies = [value in varying for value in node.inputs]
    only_first, larger = varies[0] and not any(varies[1:]), (count * shape[0], *shape[1:])
    match op:
        case Reshape():
            return Reshape(larger)
        case Slice() if only_first and (op.steps[0], shape[0]) == (1, node.inputs[0].shape[0]):
            return replace(op, shape=larger)
        case CropFrame():
            is_apart = True
        case Conv() | Depthwise() | OverlapAdd() | MaxPool() | AveragePool() | Resize():
            is_apart = only_first
        case Transpose():
            is_apart = op.order[0] == 0
        case Pad():
            is_apart = only_first and op.amounts[0] == (0, 0)
        case Concat():
            is_apart = all(varies) and op.axis > 0
        case Reduce():
            is_apart = op.axes.start > 0
        case RowNorm():
            is_apart = only_first and len(shape) > 1
        case Elementwise() | MatMul() if isinstance(op, Elementwise) or len(shape) > 2:
            firsts = [x.shape[0] if len(x.shape) == len(shape) else None for x in node.inputs]
            pairs = zip(firsts, varies, strict=True)
            is_apart = all(first == shape[0] if own else first in (None, 1) for first, own in pairs)
        case _:
            is_apart = False
    return op if is_apart else None
