"""Merges a reshape, transpose or concat with one of its own kind before it."""

from litefuse.graph import Graph, Node, Value, compose
from litefuse.graph.ops.movement import Concat, Reshape, Transpose
from litefuse.transforms.transformer import APPLIED, SKIPPED, NodeTransformation, Outcome

MOST_MERGED = 32
"""A wider concat stays whole. Else each level of a deep nest would go over all the parts within it."""


class MergeMoves(NodeTransformation):
    name = "merge moves"

    def apply(self, graph: Graph, node: Node) -> Outcome:
        op, before = node.op, node.inputs[0].producer
        if isinstance(op, Reshape) and before and isinstance(before.op, Reshape):
            merged = compose.reshape(graph, before.inputs[0], op.shape)
        elif isinstance(op, Transpose) and before and isinstance(before.op, Transpose):
            merged = compose.transpose(graph, before.inputs[0], *(before.op.order[axis] for axis in op.order))
        elif isinstance(op, Concat) and (parts := _flat_parts(graph, node)) != node.inputs:
            merged = graph.apply(op, *parts)
        else:
            return SKIPPED
        graph.replace(node.output, merged)
        return APPLIED


def _flat_parts(graph: Graph, concat: Node) -> list[Value]:
    parts = []
    for part in concat.inputs:
        inner = part.producer
        if inner and inner.op == concat.op and len(inner.inputs) <= MOST_MERGED and graph.only_reader(part):
            parts += inner.inputs
        elif part.size != 0:
            parts.append(part)
    return parts
