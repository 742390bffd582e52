"""When a formula is better computed inside its reader than by a kernel of its own."""

import math
from typing import NamedTuple

import numpy as np

from litefuse.ir import Node, Value
from litefuse.ir.formula import Formula
from litefuse.ir.ops.attention import Attention, Rotary
from litefuse.ir.ops.dequantize import is_packed
from litefuse.ir.ops.elementwise import MUL, Elementwise
from litefuse.ir.ops.indexed import UpdateSlice
from litefuse.ir.ops.linear import Conv, MatMul
from litefuse.ir.ops.movement import Pad
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.ops.state import WriteStates
from litefuse.ir.sizes import hint
from litefuse.lang import Capabilities

MAX_NODES = 24
FEW_MULTIPLY_ADDS = 2_000_000
"""For each compute unit. Up to here, a launch costs a matmul more than computing its input again does."""
IMAGE_CHANNELS = 4
MOST_RECOMPUTED_KEYS = 1 << 16
"""Elements of a cache's new rows. Each tile of queries computes them again."""
EPILOGUE_READS = 4
"""The most loads that one element of an epilogue op's second input may take."""


class Recipe(NamedTuple):
    """A value that no kernel has stored yet, and what computing an element of it takes."""

    nodes: dict[Node, None]
    leaves: dict[Value, None]
    """The stored tensors that it reads."""
    reads: int
    """The widest window along the way."""

    @property
    def arithmetic(self) -> list[Node]:
        """The nodes that do more than move elements."""
        return [node for node in self.nodes if not (isinstance(node.op, Formula) and node.op.only_moves)]

    @property
    def only_moves(self) -> bool:
        return not self.arithmetic

    @property
    def is_light(self) -> bool:
        """Whether several readers may each compute it, as attention and the cache's update do a new key."""
        return all(isinstance(node.op, Rotary) or widens(node) for node in self.arithmetic)


def widens(node: Node) -> bool:
    """Whether it casts fp16 to float32, which any load does."""
    return node.op.name == "cast" and node.inputs[0].dtype == np.float16 and node.output.dtype == np.float32


def worth_a_prologue(recipe: Recipe, reader: Node, position: int, capabilities: Capabilities) -> bool:
    op, value = reader.op, reader.inputs[position]
    if is_packed(value):
        return True
    if isinstance(op, Attention):
        return _suits_attention(recipe, position, capabilities)
    if (
        len(recipe.nodes) >= MAX_NODES
        or len(recipe.leaves) * len(reader.inputs) > capabilities.max_tensors // 2
    ):
        return False
    if recipe.only_moves:
        return True
    if isinstance(op, WriteStates):
        return recipe.reads == 1
    if isinstance(op, UpdateSlice) and position == 1 and reader.output.readers:
        # Or else the whole tensor would be stored, for the sake of its patch.
        is_attended = all(isinstance(each.op, Attention) for each in reader.output.readers)
        return is_attended and recipe.is_light and hint(value.size) <= MOST_RECOMPUTED_KEYS
    if isinstance(op, Elementwise):
        return value.size == reader.output.size or (recipe.reads == 1 and len(recipe.nodes) <= 2)
    if isinstance(op, Pad) and recipe.reads <= EPILOGUE_READS and not np.any(op.amounts[:-1]):
        return True  # as in a residual that is pooled, and then gains channels
    if isinstance(op, Formula):
        return (
            op.likely_reads * reader.output.size <= value.size and op.likely_reads * recipe.reads <= 9
        ) or op.likely_reads == 1 == recipe.reads
    if isinstance(op, Reduce | RowNorm):
        return recipe.reads == 1
    if isinstance(op, Conv) and position == 0 and op.window.taps == 1 and capabilities.is_gpu:
        return _worth_recomputing(recipe, reader, capabilities)
    if isinstance(op, Conv) and position == 0 and capabilities.is_gpu and _standardises_image(recipe, value):
        multiply_adds = reader.output.size * op.window.taps * value.shape[3]
        return multiply_adds <= FEW_MULTIPLY_ADDS * capabilities.compute_units
    if isinstance(op, MatMul) and capabilities.is_gpu and _only_scales(recipe):
        return (
            reader.output.size * reader.inputs[0].shape[-1] <= FEW_MULTIPLY_ADDS * capabilities.compute_units
        )
    return False


def _suits_attention(recipe: Recipe, position: int, capabilities: Capabilities) -> bool:
    """A group reads its queries once, but the keys and values are read by many groups."""
    is_operand = position < 3
    if len(recipe.nodes) >= MAX_NODES or len(recipe.leaves) > (
        capabilities.max_tensors // 5 if is_operand else 2
    ):
        return False
    is_cache = any(isinstance(node.op, UpdateSlice) for node in recipe.nodes)
    steps = [x for x in recipe.arithmetic if not (widens(x) or (x.op == MUL and x.inputs[1].size == 1))]
    may_turn = position == 0 or (is_cache and is_operand)
    return recipe.only_moves or (
        recipe.reads == 1 and all(may_turn and isinstance(x.op, Rotary) for x in steps)
    )


def _standardises_image(recipe: Recipe, image: Value) -> bool:
    """A first layer reads its few channels one by one anyway, so a term and a factor add little."""
    steps = recipe.arithmetic
    is_affine = all(x.op.name in ("add", "sub", "mul", "div") and x.inputs[1].data is not None for x in steps)
    return image.shape[3] <= IMAGE_CHANNELS and recipe.reads == 1 and len(steps) <= 2 and is_affine


def _only_scales(recipe: Recipe) -> bool:
    """As attention does with the queries and keys that it cuts from one projection."""
    node, *others = recipe.arithmetic
    return not others and node.op == MUL and any(x.size == 1 for x in node.inputs)


def _worth_recomputing(recipe: Recipe, conv: Node, capabilities: Capabilities) -> bool:
    """A 1×1 convolution computes its input again for each tile of columns, and with fewer threads."""
    rows, depth, columns = math.prod(conv.output.shape[:3]), conv.inputs[0].shape[3], conv.output.shape[3]
    if recipe.reads == 1:
        return rows * depth * columns <= FEW_MULTIPLY_ADDS * capabilities.compute_units
    if recipe.reads > 9 or depth % 4 != 0:
        return False
    if not capabilities.mma:  # no fusion pattern has a better use for it, and `UnfusedPrologue` may part them
        return True
    widest = 400 if rows * depth <= 4000 * capabilities.compute_units else 128
    return max(depth, columns) <= widest
