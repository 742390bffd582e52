"""Moves an average pool behind the 1×1 convolution that reads it, as in Inception's blocks."""

from collections.abc import Sequence

from litefuse.compiler.passes.transformer import APPLIED, SKIPPED, Outcome, SequenceTransformation, declined
from litefuse.ir import Graph, Node, Storage, Value
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.pooling import AveragePool
from litefuse.ir.ops.window import Window


class PoolAfterConv(SequenceTransformation):
    """The convolution can then share a kernel with the image's other readers."""

    name = "average after a convolution"
    length = 2

    def apply(self, graph: Graph, chain: Sequence[Node]) -> Outcome:
        pool, conv = chain
        if not (isinstance(pool.op, AveragePool) and _projects(conv, pool.output)):
            return SKIPPED
        (image,) = pool.inputs
        if pool.op.window.stride != (1, 1) or conv.output.shape[3] > image.shape[3]:
            return declined("there would be more to compute")
        if not any(_projects(reader, image) for reader in image.readers):
            return declined("no other convolution reads the image")
        graph.origins = conv.origins
        projected = graph.apply(conv.op, image, *conv.inputs[1:])
        graph.origins = pool.origins
        graph.replace(conv.output, graph.apply(pool.op, projected))
        return APPLIED


def _projects(node: Node, image: Value) -> bool:
    """Whether it is a plain 1×1 convolution of that image, with constant floats."""
    if node.op != Conv(Window()) or node.inputs[0] is not image or node.inputs[1].shape[3] != image.shape[3]:
        return False
    are_floats = all(x.storage is Storage.AUTO for x in (*node.inputs, node.output))
    return are_floats and all(x.data is not None for x in node.inputs[1:])
