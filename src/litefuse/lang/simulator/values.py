"""The meaning of expressions, on arrays with one element a thread."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from litefuse._support.numeric import (
    FUNCTIONS,
    LARGEST_FP16,
    Array,
    DType,
    complex_from_parts,
    convert,
    half_bits,
    half_from_bits,
    reinterpret,
)
from litefuse.lang.expr import Expr
from litefuse.lang.simulator.short_floats import nearest_tf32, pack_bfloat2, truncated_to_fp16, within_bfloat
from litefuse.lang.types import FLOATS, Type

DTYPES: dict[Type, DType] = {type: type.dtype for type in Type} | {Type.INDEX: np.dtype(np.int64)}


def _quotient(a: Array, b: Array) -> Array:
    result: Array = (a - np.fmod(a, b)) // b
    return result


def _half2(first: Array, second: Array) -> Array:
    low, high = (np.asarray(x, np.float16).view(np.uint16).astype(np.uint32) for x in (first, second))
    return low | (high << np.uint32(16))


def _on_half2(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    pairs = (np.asarray(x, np.uint32)[..., None].view(np.float16) for x in (a, b))
    return function(*pairs).view(np.uint32)[..., 0]


def _add_dot(first_type: str, first: Array, second: Array, total: Array) -> Array:
    a, b = (np.array(x, np.uint32)[..., None].view(kind) for x, kind in ((first, first_type), (second, "i1")))
    result: Array = total + (a.astype(np.int32) * b).sum(-1)
    return result


CALLS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "add_dot": partial(_add_dot, "u1"),
    "add_signed_dot": partial(_add_dot, "i1"),
    "floor_to_byte": lambda x, zero: np.fmin(np.fmax(np.floor(x) + zero, 0), 255),
    "rint_to_byte": lambda x, zero: np.fmin(np.fmax(np.rint(x) + zero, 0), 255),
    "integer_to_byte": lambda x, zero: np.clip(x + zero, 0, 255),
    "nearest_integer": np.rint,
    "pack_bytes": lambda *values: sum(x.astype(np.int64) << 8 * i for i, x in enumerate(values)),
    "fast_exp2": np.exp2,
    "half_bits": half_bits,
    "half_from_bits": half_from_bits,
    "low_twice": lambda pair: (pair & 0xFFFF) * 0x10001,
    "high_twice": lambda pair: (pair >> 16) * 0x10001,
    "pack_bfloat2": pack_bfloat2,
    "nearest_tf32": nearest_tf32,
    "within_bfloat": within_bfloat,
    "pack_finite": lambda *pair: _half2(*(np.clip(x, -LARGEST_FP16, LARGEST_FP16) for x in pair)),
    "pack_truncated": lambda *pair: _half2(*map(truncated_to_fp16, pair)),
    "low_half": lambda pair: half_from_bits(pair & 0xFFFF),
    "high_half": lambda pair: half_from_bits(pair >> 16),
    "multiply_half2": lambda a, b: _on_half2(np.multiply, a, b),
    "unpack_half2": lambda word, mask, offset: _on_half2(np.subtract, word & mask ^ offset, offset),
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "divide": np.divide,
    "neg": np.negative,
    "xor": np.bitwise_xor,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "quotient": _quotient,
    "remainder": np.fmod,
    "min": np.fmin,
    "max": np.fmax,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "not": np.logical_not,
    "and": lambda *conditions: reduce(np.logical_and, conditions),
    "select": np.where,
    "complex": complex_from_parts,
    "half2": _half2,
}


def compute(value: Expr, arguments: list[Array]) -> Array:
    """An expression's result, given those of its arguments."""
    result: Any
    match value.op:
        case "const":
            result = np.asarray(
                float(value.value) if value.type in FLOATS else value.value, DTYPES[value.type]
            )
        case "sum":
            factors, offset = value.value
            result = sum((a * factor for a, factor in zip(arguments, factors, strict=True)), offset)
        case "div":
            result = arguments[0] // value.value
        case "mod":
            result = arguments[0] % value.value
        case "call":
            result = CALLS[value.value](*arguments)
        case "cast":
            result = convert(arguments[0], value.type.dtype)
        case "bitcast":
            result = reinterpret(arguments[0], value.type.dtype)
        case "part":
            result = arguments[0].imag if value.value else arguments[0].real
        case _:
            result = OPERATIONS[value.op](*arguments)
    return np.asarray(result).astype(DTYPES[value.type], copy=False)
