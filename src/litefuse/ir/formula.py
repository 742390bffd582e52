"""Operators that are defined by one formula for an element of their output.

A formula is written against `Math` and `Source`. Given NumPy's versions of those it computes a whole
array, and given the kernel language's it traces device code, so both come from one definition.
"""

import builtins
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from litefuse._support import numeric
from litefuse._support.numeric import FUNCTIONS, Array, DType, Shape, widened
from litefuse.ir.op import Op, TensorType
from litefuse.ir.sizes import hint, is_fixed, ratio_bits

Scalar: TypeAlias = Any
"""An index, a condition, or a tensor's element in its `widened` type.

It has Python's operators but `==`, with NumPy's meaning; a complex number has none. Python's numbers take
the type of the value that they meet, and types mix only through `Math`.
"""
Coordinates: TypeAlias = Sequence[Scalar]

MAX_UNROLLED = 49
"""Longer folds become loops on a device."""


class Source(Protocol):
    """An input of a formula."""

    @property
    def shape(self) -> Shape: ...

    @property
    def is_finite(self) -> bool:
        """Whether it is known to hold no NaN or infinity."""

    def __call__(self, *at: Scalar, where: Scalar = True) -> Scalar:
        """An element. Where the condition fails it is zero, and the coordinates may be out of range."""


class Math(ABC):
    @abstractmethod
    def call(self, function: str, *arguments: Scalar) -> Scalar:
        """One of `litefuse._support.numeric.FUNCTIONS`."""

    @abstractmethod
    def where(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar: ...

    @abstractmethod
    def min(self, a: Scalar, b: Scalar) -> Scalar:
        """If one is NaN, the other. So it is with `max`, and `clip` turns NaN into its lower bound."""

    @abstractmethod
    def max(self, a: Scalar, b: Scalar) -> Scalar: ...

    @abstractmethod
    def equal(self, a: Scalar, b: Scalar) -> Scalar: ...

    @abstractmethod
    def to_index(self, value: Scalar) -> Scalar:
        """Truncate towards zero, and saturate to 32 bits."""

    @abstractmethod
    def constant(self, number: builtins.complex, dtype: DTypeLike) -> Scalar:
        """A number as an element of a tensor of this type, which must hold it."""

    @abstractmethod
    def kind(self, value: Scalar) -> str:
        """NumPy's letter for its type: b, i, u, f or c."""

    @abstractmethod
    def complex(self, real: Scalar, imaginary: Scalar) -> Scalar: ...

    @abstractmethod
    def parts(self, value: Scalar) -> tuple[Scalar, Scalar]:
        """The real and the imaginary part of a complex number."""

    @abstractmethod
    def bitcast(self, value: Scalar, dtype: DTypeLike) -> Scalar:
        """The same 32 or 64 bits as another type."""

    @abstractmethod
    def half_bits(self, value: Scalar) -> Scalar:
        """The bits of the float16 that is nearest to a float32, as an int32."""

    @abstractmethod
    def half_from_bits(self, bits: Scalar) -> Scalar: ...

    @abstractmethod
    def _convert(self, value: Scalar, dtype: DType) -> Scalar:
        """As `litefuse._support.numeric.convert`, between real, widened types."""

    def cast(self, value: Scalar, dtype: DTypeLike) -> Scalar:
        """What a tensor of this type would hold of the value.

        Integers wrap around. A float that becomes an integer is truncated and saturates, and NaN gives 0.
        """
        target, kind = np.dtype(dtype), self.kind(value)
        if target.kind == "c":
            return value if kind == "c" else self.complex(self.to_float(value), 0.0)
        if kind == "c":
            return self.cast(self.parts(value)[0], target)
        wide = self._convert(value, widened(target))
        if target == widened(target):
            return wide
        if target.kind == "f":
            return self.half_from_bits(self.half_bits(wide))
        limits = np.iinfo(target.name)
        if kind == "f":
            return self.clip(wide, limits.min, limits.max)
        return wide & limits.max if target.kind == "u" else (wide << 32 - limits.bits) >> 32 - limits.bits

    def ratio(self, a: int, b: int) -> Scalar:
        """The quotient of two sizes as a float32, rounded the same way on every device."""
        if is_fixed(a, b):
            return float(np.float32(a) / np.float32(b))
        return self.bitcast(self.cast(ratio_bits(a, b), np.int32), np.float32)

    def to_float(self, value: Scalar) -> Scalar:
        return self.cast(value, np.float32)

    def to_integer(self, value: Scalar) -> Scalar:
        """A quantised value as an int32."""
        return self.cast(value, np.int32)

    def fold(
        self, count: int, start: Sequence[Scalar], step: Callable[..., Sequence[Scalar]]
    ) -> Sequence[Scalar]:
        """Apply `step(i, *state) -> state` for i in range(count)."""
        state = start
        for i in range(count):
            state = step(i, *state)
        return state

    def fold_some(self, count: Scalar, most: int, start: Scalar, step: Callable[..., Scalar]) -> Scalar:
        """Apply `step(i, state) -> state` so many times as the data says, up to `most`."""
        state = start
        for i in range(min(most, int(np.max(count, initial=0)))):
            state = self.where(i < count, step(i, state), state)
        return state

    def clip(self, value: Scalar, low: Scalar, high: Scalar) -> Scalar:
        return self.min(self.max(value, low), high)

    def at_least(self, value: Scalar, low: Scalar) -> Scalar:
        """As `max`, but a value that is NaN stays so."""
        return self.where(value < low, low, value) if self.kind(value) == "f" else self.max(value, low)

    def at_most(self, value: Scalar, high: Scalar) -> Scalar:
        return self.where(value > high, high, value) if self.kind(value) == "f" else self.min(value, high)

    def inside(self, at: Coordinates, shape: Shape) -> Scalar:
        result: Scalar = True
        for coordinate, size in zip(at, shape, strict=True):
            result = result & (coordinate >= 0) & (coordinate < size)
        return result


class Formula(Op):
    @property
    def reads(self) -> int:
        """How many elements of an input go into one of the output. Fusion weighs this."""
        return 1

    @property
    def likely_reads(self) -> int:
        """`reads` as a plain number. If it may change it counts as a loop, whatever its hint."""
        return self.reads if is_fixed(self.reads) else max(hint(self.reads), MAX_UNROLLED + 1)

    @property
    def only_moves(self) -> bool:
        """Whether it is an index map, which costs a reader no arithmetic on values."""
        return False

    @abstractmethod
    def output(self, *inputs: TensorType) -> TensorType:
        """The shape rule. Raises ShapeError."""

    @abstractmethod
    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar: ...

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [self.output(*inputs)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        shape, dtype = self.output(*(TensorType(array.shape, array.dtype) for array in inputs))
        result = self.element(NUMPY, np.indices(shape, sparse=True), *map(_ArraySource, inputs))
        return [np.broadcast_to(np.asarray(result).astype(dtype, copy=False), shape)]


class _NumpyMath(Math):
    def call(self, function: str, *arguments: Scalar) -> Scalar:
        return FUNCTIONS[function](*arguments)

    def where(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        if type(a) is float and type(b) is float:
            return np.where(condition, np.float32(a), np.float32(b))
        return np.where(condition, _like(a, b), _like(b, a))

    def min(self, a: Scalar, b: Scalar) -> Scalar:
        return np.fmin(a, b)

    def max(self, a: Scalar, b: Scalar) -> Scalar:
        return np.fmax(a, b)

    def at_least(self, value: Scalar, low: Scalar) -> Scalar:
        return np.maximum(low, value)  # of two zeros, x86 gives the second

    def at_most(self, value: Scalar, high: Scalar) -> Scalar:
        return np.minimum(value, high)

    def equal(self, a: Scalar, b: Scalar) -> Scalar:
        return np.equal(a, b)

    def to_index(self, value: Scalar) -> Scalar:
        return numeric.convert(np.asarray(value, np.float64), np.int32).astype(np.int64)

    def constant(self, number: builtins.complex, dtype: DTypeLike) -> Scalar:
        return np.asarray(number, dtype).astype(widened(dtype))

    def kind(self, value: Scalar) -> str:
        return str(np.asarray(value).dtype.kind)

    def complex(self, real: Scalar, imaginary: Scalar) -> Scalar:
        return numeric.complex_from_parts(real, imaginary)

    def parts(self, value: Scalar) -> tuple[Scalar, Scalar]:
        return np.real(value), np.imag(value)

    def bitcast(self, value: Scalar, dtype: DTypeLike) -> Scalar:
        return numeric.reinterpret(value, dtype)

    def half_bits(self, value: Scalar) -> Scalar:
        return numeric.half_bits(value)

    def half_from_bits(self, bits: Scalar) -> Scalar:
        return numeric.half_from_bits(bits)

    def _convert(self, value: Scalar, dtype: DType) -> Scalar:
        return numeric.convert(value, dtype)


def _like(value: Scalar, other: Scalar) -> Scalar:
    """A Python number in the type of the array that it meets."""
    if type(value) in (int, float) and isinstance(other, np.ndarray | np.generic):
        return np.asarray(value, other.dtype)
    return value


NUMPY = _NumpyMath()


class _ArraySource:
    def __init__(self, array: Array) -> None:
        self._array = array.astype(widened(array.dtype), copy=False)
        self.shape = array.shape

    @functools.cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._array).all())

    def __call__(self, *at: Scalar, where: Scalar = True) -> Scalar:
        zero = np.array(b"", object) if self._array.dtype.hasobject else self._array.dtype.type(0)
        if self._array.size == 0:
            return zero
        values = self._array[tuple(np.clip(i, 0, size - 1) for i, size in zip(at, self.shape, strict=True))]
        if isinstance(values, bytes):  # NumPy would make one of its own strings, without trailing zeros
            values = np.array(values, object)
        return values if where is True else np.where(where, values, zero)
