"""How a kernel writes its result. Elementwise operators are fused into it as an epilogue."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Shape, ceil_div
from litefuse.ir.ops.elementwise import GELU, Elementwise
from litefuse.ir.ops.movement import Slice, Transpose
from litefuse.kernels.gelu import gelu_for_fp16, gelu_for_fp32
from litefuse.kernels.views import Index, KernelMath, Memory, View, read_broadcast
from litefuse.lang import Builder, Expr, Operand, Type


class EpilogueOp(NamedTuple):
    """An input that is a number is the kernel's own result (0) or an earlier op's (from 1).

    A slice is a run of the last axis. What follows from it is computed only for the elements within.
    """

    op: Elementwise | Transpose | Slice
    inputs: Sequence[View | int]
    shape: Shape


class ConcatSlice(NamedTuple):
    """A concat's input within its result, both seen as rows."""

    rows: int
    width: int
    start: int
    whole_width: int


class Destination(NamedTuple):
    result: int
    memory: Memory
    part: ConcatSlice | None = None


class OutputSlot(NamedTuple):
    """One element that a thread will write, and what its epilogue reads besides."""

    operands: list[Expr]
    write: Callable[[Expr], None]


def operands_of(slots: Iterable[OutputSlot]) -> list[Expr]:
    return [operand for slot in slots for operand in slot.operands]


@dataclass
class Epilogue:
    destinations: list[Destination]
    ops: list[EpilogueOp] = field(default_factory=list)

    @functools.cached_property
    def cost(self) -> int:
        """Roughly how many loads, stores and operators one element takes."""
        loads = sum(x.cost for each in self.ops for x in each.inputs if isinstance(x, View))
        operators = sum(x.op.cost if isinstance(x.op, Elementwise) else 1 for x in self.ops)
        slices = max(1, sum(isinstance(x.op, Slice) for x in self.ops))
        return ceil_div(loads + operators + len(self.destinations), slices)

    @functools.cached_property
    def _is_rounded_to_fp16(self) -> bool:
        """By our choice of storage, and not by a cast of the model's."""
        has_cast = any(isinstance(x.op, Elementwise) and x.op.dtype is not None for x in self.ops)
        return not has_cast and all(x.memory.dtype == np.float16 for x in self.destinations)

    @functools.cached_property
    def _whole_width(self) -> int:
        """Of the axis that its slices cut. The last of them reaches the end."""
        return max(x.op.starts[-1] + x.shape[-1] for x in self.ops if isinstance(x.op, Slice))

    def slot(
        self, k: Builder, shape: Shape, coordinates: Sequence[Operand], where: Operand = True
    ) -> OutputSlot:
        """Trace all that doesn't depend on the value, so that a kernel can start those loads early."""
        places = [(Index(k, shape, coordinates), k.value(where))]
        arguments: list[list[Expr | int]] = []
        for op, inputs, op_shape in self.ops:
            index, wanted = places[next(x for x in inputs if isinstance(x, int))]
            arguments.append(
                [x if isinstance(x, int) else read_broadcast(k, x, index, op_shape, wanted) for x in inputs]
            )
            if isinstance(op, Transpose):
                before = index.within(tuple(op_shape[op.order.index(axis)] for axis in range(len(op.order))))
                index = Index(k, op_shape, [before[axis] for axis in op.order])
            elif isinstance(op, Slice):
                *outer, last = index.within((*op_shape[:-1], self._whole_width))
                index = Index(k, op_shape, [*outer, last - op.starts[-1]])
                wanted &= (last >= op.starts[-1]) & (last < op.starts[-1] + op_shape[-1])
            places.append((index, wanted))

        def compute(op: Elementwise, values: list[Expr]) -> Expr:
            if op is GELU and k.capabilities.mma and self._is_rounded_to_fp16:
                return gelu_for_fp16(k, values[0])
            if op is GELU and k.capabilities.warpgroup_mma and values[0].type is Type.F32:
                return gelu_for_fp32(k, values[0])
            return k.value(op.compute(KernelMath(k), *values))

        def write(value: Expr) -> None:
            results = [value]
            for (op, _, _), given in zip(self.ops, arguments, strict=True):
                values = [results[x] if isinstance(x, int) else x for x in given]
                results.append(compute(op, values) if isinstance(op, Elementwise) else values[0])
            for result, memory, part in self.destinations:
                index, wanted = places[result]
                if part:
                    row, column = index.within((part.rows, part.width))
                    index = Index(k, (part.rows, part.whole_width), [row, column + part.start])
                memory.write(k, index, results[result], wanted)

        return OutputSlot([x for given in arguments for x in given if isinstance(x, Expr)], write)


def plain_epilogue(memory: Memory) -> Epilogue:
    return Epilogue([Destination(0, memory)])
