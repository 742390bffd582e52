"""Functions of one element from each input, with broadcasting."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from litefuse._support.numeric import Array, Shape, widened
from litefuse.ir.formula import NUMPY, Coordinates, Formula, Math, Scalar, Source
from litefuse.ir.op import TensorType, broadcast, require


def broadcast_coordinates(at: Coordinates, shape: Shape) -> list[Scalar]:
    """Where an element of a broadcast result lies in an operand of this shape."""
    return [0 if size == 1 else i for i, size in zip(at[len(at) - len(shape) :], shape, strict=True)]


@dataclass(frozen=True)
class Elementwise(Formula):
    label: str
    function: Callable[..., Scalar] = field(repr=False)
    """Takes a `Math`, and then an element of each input."""
    grows: bool = False
    dtype: DTypeLike | None = None
    """The result is cast to this type, and the inputs may then differ in theirs.

    Without it the result has the inputs' type, and the function itself must keep within that.
    """
    cost: int = 1
    """How many plain operators, such as an addition, it takes about as long as."""

    @property
    def name(self) -> str:
        return self.label

    @property
    def may_overflow_fp16(self) -> bool:
        return self.grows

    def output(self, *inputs: TensorType) -> TensorType:
        shape = broadcast(*(tensor.shape for tensor in inputs))
        if self.dtype is not None:
            return TensorType(shape, np.dtype(self.dtype))
        require(len({tensor.dtype for tensor in inputs}) == 1, "its inputs differ in type")
        return TensorType(shape, inputs[0].dtype)

    def compute(self, m: Math, *values: Scalar) -> Scalar:
        result = self.function(m, *values)
        return result if self.dtype is None else m.cast(result, self.dtype)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        return self.compute(m, *(source(*broadcast_coordinates(at, source.shape)) for source in inputs))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        shape = broadcast(*(array.shape for array in inputs))
        # NumPy 1 widens an array without axes when it meets a Python number.
        operands = (np.atleast_1d(array).astype(widened(array.dtype), copy=False) for array in inputs)
        return [np.broadcast_to(self.compute(NUMPY, *operands), shape or (1,)).reshape(shape)]


def cast_to(dtype: DTypeLike) -> Elementwise:
    return Elementwise("cast", COPY.function, dtype=np.dtype(dtype))


def calling(function: str, grows: bool = False) -> Elementwise:
    """The operator that applies one of `litefuse._support.numeric.FUNCTIONS`."""
    return Elementwise(function, lambda m, *values: m.call(function, *values), grows)


def clamp(label: str, low: float, high: float) -> Elementwise:
    return Elementwise(label, lambda m, x: m.at_most(m.at_least(x, low), high))


def rounded(m: Math, x: Scalar) -> Scalar:
    """The same float, behind a choice that keeps a compiler from fusing its product into a multiply-add."""
    return m.where(m.equal(x, x), x, -x)


def _truncated_quotient(m: Math, a: Scalar, b: Scalar) -> Scalar:
    was_lowered = ~m.equal(a % b, 0) & ((a ^ b) < 0)
    return m.where(was_lowered, a // b + 1, a // b)


def _gelu_by_tanh(m: Math, x: Scalar) -> Scalar:
    # (1 + tanh(y)) / 2 is logistic(2y).
    return x * m.call("logistic", 2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


# Those that rewrites look for, or that several operators of a file share.
COPY = Elementwise("copy", lambda m, x: x)
ADD = Elementwise("add", lambda m, a, b: a + b)
SUB = Elementwise("sub", lambda m, a, b: a - b)
MUL = Elementwise("mul", lambda m, a, b: a * b)
DIV = Elementwise("div", lambda m, a, b: a / b)
INTEGER_DIV = Elementwise("div", _truncated_quotient)
SQUARE = Elementwise("square", lambda m, x: x * x, grows=True)
SQUARED_DIFFERENCE = Elementwise("squared_difference", lambda m, a, b: (a - b) * (a - b), grows=True)
SQRT = calling("sqrt")
RSQRT = calling("rsqrt")
LOGISTIC = calling("logistic")
TANH = calling("tanh")
RELU = Elementwise("relu", lambda m, x: m.at_least(x, 0))
RELU6 = clamp("relu6", 0, 6)
RELU_N1_TO_1 = clamp("relu_n1_to_1", -1, 1)
RELU_0_TO_1 = clamp("relu_0_to_1", 0, 1)
SILU = Elementwise("silu", lambda m, x: x * m.call("logistic", x))
GELU = Elementwise("gelu", lambda m, x: 0.5 * x * (1.0 + m.call("erf", x * math.sqrt(0.5))))
GELU_BY_TANH = Elementwise("gelu", _gelu_by_tanh)
