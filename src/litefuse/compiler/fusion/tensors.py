"""Gives each stored value its tensor on the device, in the type that the precision allows."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from litefuse._support.numeric import LARGEST_FP16, dtype_name
from litefuse.errors import UnsupportedError
from litefuse.ir import Graph, Node, Storage, Value
from litefuse.ir.compose import unshaped
from litefuse.ir.formula import Formula
from litefuse.ir.ops.attention import Attention
from litefuse.ir.ops.elementwise import MUL
from litefuse.ir.ops.linear import Conv, Depthwise, MatMul
from litefuse.ir.ops.movement import Reshape
from litefuse.ir.ops.rows import Reduce, Softmax
from litefuse.kernels.byte_memory import ByteMemory
from litefuse.kernels.views import Memory, StateMemory
from litefuse.lang.ir import REGISTER_TYPES

SMALLEST_MASK = 64.0
"""Added to a term of this size, a score would keep only 4 bits of its fraction in fp16."""


class TensorTable:
    def __init__(self, graph: Graph, fp16: bool, keeps_bytes: bool = False) -> None:
        """`keeps_bytes` is for a device that holds 8-bit quantised values as bytes, and not as fp16."""
        self._fp16, self._keeps_bytes = fp16, keeps_bytes
        self._memories: dict[Value, Memory] = {}
        self._states = {state.before for state in graph.states}
        outside = [*graph.inputs, *graph.results, *(state.before for state in graph.states)]
        self._full = {unshaped(value) for value in outside} | _too_much_for_fp16(graph)
        if fp16:
            self._full |= _made_from_huge_constants(graph) | _unprepared_inputs(graph) | _masked_scores(graph)

    def __getitem__(self, value: Value) -> Memory:
        value = unshaped(value)
        if value not in self._memories:
            if dtype_name(value.dtype) not in REGISTER_TYPES:
                raise UnsupportedError(f"tensors of type {value.dtype} are not implemented")
            is_fp16 = value.dtype == np.float32 and value not in self._full and self._wants_fp16(value)
            data = value.data
            if is_fp16 and self._keeps_bytes and data is None and value.byte_zero is not None:
                self._memories[value] = ByteMemory(value.shape, np.dtype(np.uint8), zero=value.byte_zero)
                return self._memories[value]
            contents = None if data is None else lambda: data
            self._memories[value] = (StateMemory if value in self._states else Memory)(
                value.shape, np.dtype(np.float16) if is_fp16 else value.dtype, contents
            )
        return self._memories[value]

    def works_in_fp16(self, node: Node) -> bool:
        """Whether the node's kernel reads fp16, and so may round the operands of matmuls to fp16."""
        kinds = {unshaped(value).storage for value in node.inputs[:2] if value.dtype == np.float32}
        if kinds == {Storage.FP16}:
            return True
        return self._fp16 and Storage.FP32 not in kinds

    def _wants_fp16(self, value: Value) -> bool:
        if value.storage is not Storage.AUTO:
            return value.storage is Storage.FP16
        return self._fp16 and _suits_fp16(value)


def _suits_fp16(value: Value) -> bool:
    """Of constants, only depthwise weights are read often enough to matter; matmuls pack their own."""
    if value.data is None:
        return True
    is_filter = all(isinstance(node.op, Depthwise) and node.inputs[1] is value for node in value.readers)
    return is_filter and bool(np.abs(value.data).max(initial=0) <= LARGEST_FP16)


def _too_much_for_fp16(graph: Graph) -> set[Value]:
    """Values that are marked so, sums and squares, and what formulas make of those element by element."""
    found: set[Value] = set()
    for node in graph.in_order():
        op, inputs = node.op, [unshaped(value) for value in node.inputs]
        is_large = op.may_overflow_fp16 or (op is MUL and inputs[0] is inputs[1])
        if isinstance(op, Formula) and not isinstance(op, Depthwise):
            is_large |= any(x in found and (op.only_moves or x.size >= node.output.size) for x in inputs)
        for value in node.outputs:
            if value.storage is Storage.FP32 or (is_large and value.storage is Storage.AUTO):
                found.add(unshaped(value))
    return found


def _made_from_huge_constants(graph: Graph) -> set[Value]:
    """fp16 would make them infinite."""
    return _made_from(graph.in_order(), functools.cache(lambda x: _holds_beyond(x, LARGEST_FP16)))


def _unprepared_inputs(graph: Graph) -> set[Value]:
    """What formulas make of the inputs alone, until only matmuls read it: it may yet be centred."""
    nodes, raw = graph.in_order(), set(graph.inputs)
    for node in filter(_is_formula, nodes):
        variable = [x for x in node.inputs if x.data is None]
        if variable and raw.issuperset(variable):
            raw.update(node.outputs)
    wanted: set[Value] = set()
    for node in reversed(nodes):
        is_move = isinstance(node.op, Reshape) or (isinstance(node.op, Formula) and node.op.only_moves)
        if node.output in wanted if is_move else not isinstance(node.op, Conv | Depthwise | MatMul):
            wanted.update(node.inputs)
    return {unshaped(x) for x in raw & wanted if x.storage is Storage.AUTO}


def _masked_scores(graph: Graph) -> set[Value]:
    """From a mask to the softmax. fp16 would lose the scores of a row that is wholly masked.

    Any input or state may be a mask. A softmax that is spelt out starts with a maximum.
    """
    wanted: set[Value] = set()
    nodes = []
    for node in reversed(graph.in_order()):
        if isinstance(node.op, Softmax) or (isinstance(node.op, Reduce) and node.op.kind == "max"):
            wanted.update(node.inputs)
        elif isinstance(node.op, Attention):
            wanted.update(node.inputs[3:])
        elif _is_formula(node) and not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            nodes.append(node)
    given = {*graph.inputs, *(state.before for state in graph.states)}
    return _made_from(nodes[::-1], functools.cache(lambda x: x in given or _holds_beyond(x, SMALLEST_MASK)))


def _made_from(nodes: Iterable[Node], is_source: Callable[[Value], bool]) -> set[Value]:
    """The floats that the formulas among these nodes make from such values."""
    found: set[Value] = set()
    for node in filter(_is_formula, nodes):
        if any(x in found or is_source(x) for x in map(unshaped, node.inputs)):
            floats = (x for x in node.outputs if x.dtype == np.float32 and x.storage is Storage.AUTO)
            found.update(map(unshaped, floats))
    return found


def _is_formula(node: Node) -> bool:
    return isinstance(node.op, Formula | Reshape) and not isinstance(node.op, Depthwise)


def _holds_beyond(value: Value, limit: float) -> bool:
    """Whether it is a constant with a larger number. fp16 holds infinities as they are."""
    if value.data is None or value.dtype != np.float32:
        return False
    return bool(np.isfinite(value.data[(value.data > limit) | (value.data < -limit)]).any())
