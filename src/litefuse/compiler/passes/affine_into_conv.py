"""Folds a constant factor or term into the weights and bias of the convolution after or before it.

A fold moves roundings, so it is made only where the file's own order rounds numbers of the same size anyway.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.passes.transformer import APPLIED, SKIPPED, Outcome, SequenceTransformation, declined
from litefuse.ir import Graph, Node, Storage, Value, compose
from litefuse.ir.ops.elementwise import ADD, DIV, MUL, SUB
from litefuse.ir.ops.linear import Conv, Depthwise
from litefuse.ir.ops.rows import LayerNorm

FP16 = np.finfo(np.float16)
MOST_FOLDED = 32
"""Each entry of the log names all the operators so far, so an endless chain must stop somewhere."""
LARGEST_TERM = 256
"""In units of the weights or the norm's scale that it goes with. A larger one must cancel something."""


class Affine(NamedTuple):
    """x * scale + offset, with one scale and offset for each channel."""

    x: Value
    scale: Array
    offset: Array


def _as_affine(node: Node, channels: int) -> Affine | Outcome:
    if node.op not in (ADD, SUB, MUL, DIV):
        return SKIPPED
    constant_first = node.inputs[0].data is not None
    other, x = node.inputs if constant_first else reversed(node.inputs)
    if other.data is None or (node.op is DIV and constant_first):
        return SKIPPED
    if x.size != node.output.size or not (other.size == 1 or other.shape[-1] == other.size == channels):
        return declined("the constant isn't one number for each channel")
    constant = np.broadcast_to(other.data.reshape(-1), channels)
    if not np.isfinite(constant).all() or (node.op is DIV and not constant.all()):
        return declined("the constant would make weights that aren't finite")
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    if node.op in (MUL, DIV):
        return Affine(x, constant if node.op is MUL else 1 / constant, zeros)
    if node.op is ADD:
        return Affine(x, ones, constant)
    return Affine(x, -ones, constant) if constant_first else Affine(x, ones, -constant)


def _constants(conv: Node) -> tuple[Array, Array] | Outcome:
    if len(conv.origins) > MOST_FOLDED:
        return declined("it has taken in enough operators")
    if conv.inputs[1].storage is not Storage.AUTO:
        return declined("the weights must keep their exact values")
    weights, *bias = (value.data for value in conv.inputs[1:])
    offsets = bias[0] if bias else np.zeros(conv.output.shape[3], np.float32)
    if weights is None or offsets is None:
        return declined("the weights are computed at run time")
    return weights, offsets


def _filters(conv: Node, weights: Array) -> Array:
    """A row for each output channel."""
    channels = conv.output.shape[3]
    return weights.reshape(channels, -1) if isinstance(conv.op, Conv) else weights.reshape(-1, channels).T


def _may_cancel_exactly(filters: Array, *terms: Array) -> bool:
    """As a difference of two times does, or a pixel less its mean. Trained weights round at every step."""
    sizes = np.abs(filters).sum(1)
    are_round = ~(filters.astype(np.float32, copy=False).view(np.uint32) & 0xFFFF).any(1)
    is_dwarfed = np.abs(terms).max(0) > LARGEST_TERM * sizes
    return bool(((are_round | is_dwarfed) & (sizes > 0)).any())


def _is_normalised(x: Value, depth: int, offset: Array) -> bool:
    """Whether it is a norm's result, perhaps scaled, and the offset isn't far beyond its size."""
    node = compose.unshaped(x).producer
    scale: Array = np.ones(depth, np.float32)
    if node and node.op is MUL and isinstance(affine := _as_affine(node, depth), Affine):
        node, scale = compose.unshaped(affine.x).producer, affine.scale
    is_near = (np.abs(offset) <= LARGEST_TERM * np.abs(scale)).all()
    return bool(node and isinstance(node.op, LayerNorm) and is_near)


def _rebuild(
    graph: Graph, conv: Node, x: Value, old: Array, weights: Array, bias: Array, result: Value
) -> Outcome:
    if not np.isfinite(bias.astype(np.float32)).all():
        return declined("the bias wouldn't be finite")
    if weights is not old:
        rows = (_filters(conv, each) for each in (old, weights))
        before, after = (np.maximum(each.max(1), -each.min(1)) for each in rows)
        if not (
            (np.minimum(before, 16 * FP16.tiny) <= after) & (after <= np.maximum(before, FP16.max))
        ).all():
            return declined("the weights would leave the range of float16")
    constants = graph.constant(weights, np.float32), graph.constant(bias, np.float32)
    folded = graph.apply(conv.op, compose.reshape(graph, x, conv.inputs[0].shape), *constants)
    graph.replace(result, compose.reshape(graph, folded, result.shape))
    return APPLIED


def _scaled(weights: Array, scale: Array) -> Array:
    return weights if (scale == 1).all() else weights * scale


class AffineAfterConv(SequenceTransformation):
    name = "fold into the convolution before"
    length = 2

    @np.errstate(all="ignore")  # what overflows is declined
    def apply(self, graph: Graph, chain: Sequence[Node]) -> Outcome:
        conv, after = chain
        if not isinstance(conv.op, Conv | Depthwise):
            return SKIPPED
        if isinstance(affine := _as_affine(after, conv.output.shape[3]), Outcome):
            return affine
        if isinstance(constants := _constants(conv), Outcome):
            return constants
        weights, bias = constants
        if _may_cancel_exactly(_filters(conv, weights), bias, affine.offset):
            return declined("the sums may cancel, and must then be rounded in the file's order")
        scale = affine.scale[:, None, None, None] if isinstance(conv.op, Conv) else affine.scale
        bias = bias * affine.scale + affine.offset
        return _rebuild(graph, conv, conv.inputs[0], weights, _scaled(weights, scale), bias, after.output)


class AffineBeforeConv(SequenceTransformation):
    name = "fold into the convolution after"
    length = 2

    @np.errstate(all="ignore")  # what overflows is declined
    def apply(self, graph: Graph, chain: Sequence[Node]) -> Outcome:
        leader, conv = chain
        if not isinstance(conv.op, Conv | Depthwise) or compose.unshaped(conv.inputs[0]) is not leader.output:
            return SKIPPED
        depth, channels = conv.inputs[0].shape[3], conv.output.shape[3]
        if isinstance(affine := _as_affine(leader, depth), Outcome):
            return affine
        if not _is_normalised(affine.x, depth, affine.offset):
            return declined(
                "its input may be far from zero or from 1, and must be adjusted before it is rounded"
            )
        if affine.offset.any() and conv.op.window.is_padded:
            return declined("the term isn't added to the convolution's padding")
        if isinstance(constants := _constants(conv), Outcome):
            return constants
        weights, bias = constants
        if isinstance(conv.op, Depthwise):
            scale, offset = (np.repeat(array, channels // depth) for array in affine[1:])
            bias = bias + weights.sum((0, 1, 2), np.float64) * offset
        else:
            groups = depth // weights.shape[3]
            times = channels // groups if groups > 1 else 1
            scale, offset = (np.repeat(array.reshape(groups, 1, 1, -1), times, 0) for array in affine[1:])
            if offset.any():
                bias = bias + (weights * offset).sum((1, 2, 3), np.float64)
        return _rebuild(graph, conv, affine.x, weights, _scaled(weights, scale), bias, conv.output)


class AffineBeforeMergedConv(AffineBeforeConv):
    """Once more, for a norm's scale whose readers have become one. The log has the reasons against others."""

    def apply(self, graph: Graph, chain: Sequence[Node]) -> Outcome:
        return APPLIED if super().apply(graph, chain) is APPLIED else SKIPPED
