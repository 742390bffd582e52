"""The functions and conversions that operators and kernels may use, each with its meaning in NumPy."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

LARGEST_FP16, SMALLEST_FP16 = 65504.0, 2.0**-14
"""Below the smallest, fp16 loses digits; and some devices flush such numbers to zero."""


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.asarray(x).dtype)


def _power(x: Array, y: Array) -> Array:
    """NumPy takes the root for a single exponent of 0.5, which differs at -∞."""
    return np.where(np.isneginf(x) & (y == 0.5), -x, np.power(x, y))


def _round(x: Array) -> Array:
    """Ties go away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "atan2": np.arctan2,
    "ceil": np.ceil,
    "cos": np.cos,
    "erf": _erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "fmod": np.fmod,
    "log": np.log,
    "logistic": lambda x: np.reciprocal(np.exp(-x) + np.float32(1)),
    "pow": _power,
    "rint": np.rint,
    "round": _round,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "trunc": np.trunc,
}


@functools.lru_cache(64)
def dtype_name(dtype: DType) -> str:
    """NumPy takes microseconds to spell it out, each time."""
    return dtype.name


def widened(dtype: DTypeLike) -> DType:
    """The type that a tensor's elements are computed in: none is narrower than 32 bits, but bool."""
    given = np.dtype(dtype)
    if given.kind in "iuf" and given.itemsize < 4:
        return np.dtype(np.float32 if given.kind == "f" else np.int32)
    return given


def convert(values: Any, dtype: DTypeLike) -> Array:
    """As `astype`, but floats too large for an integer type saturate, and NaN becomes 0."""
    array, target = np.asarray(values), np.dtype(dtype)
    if array.dtype.kind != "f" or target.kind not in "iu":
        return array.astype(target, copy=False)
    limits, exact = np.iinfo(target.name), array.astype(np.float64)
    too_large = exact >= float(limits.max)
    inside = np.where(too_large | np.isnan(exact), 0, np.maximum(exact, float(limits.min)))
    return np.where(too_large, target.type(limits.max), inside.astype(target))


def reinterpret(values: Any, dtype: DTypeLike) -> Array:
    return np.asarray(values).view(dtype)


def half_bits(values: Any) -> Array:
    return reinterpret(np.asarray(values).astype(np.float16), np.uint16).astype(np.int32)


def half_from_bits(bits: Any) -> Array:
    return reinterpret(np.asarray(bits).astype(np.uint16), np.float16).astype(np.float32)


def complex_from_parts(real: Any, imaginary: Any) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, np.complex64)
    result.real, result.imag = real, imaginary
    return result


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def even_share(count: int, most: int) -> int:
    """How many to take at a time, up to `most`, so that the turns are few and equally full."""
    return ceil_div(count, ceil_div(count, most)) if count else 1


def round_up(a: int, unit: int) -> int:
    return ceil_div(a, unit) * unit


def power_of_two_from(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()
