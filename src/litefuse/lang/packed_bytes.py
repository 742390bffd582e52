"""Quantised values as bytes, and four of those in a uint32, which is called a *word* here.

The first byte is the lowest. `load_word` needs the capability `integer_dot`, which makes the rest cheap.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from litefuse.lang.builder import Builder, are_neighbours
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Buffer
from litefuse.lang.types import SIGN_BITS, Type

BYTES = 4
"""In a word."""
HIGHEST = 255
ONES = 0x01010101
CONVERSIONS = {"floor": "floor_to_byte", "rint": "rint_to_byte", "cast": "integer_to_byte"}
"""The functions that round a number in some way, add a zero point, and saturate. NaN gives 0."""


def from_byte(k: Builder, byte: Expr, zero: int) -> Expr:
    return k.cast(byte, Type.F32) - float(zero)


def to_byte(k: Builder, value: Expr, zero: int) -> Expr:
    """A whole float plus `zero`, saturated to a byte, as an int32."""
    if (stored := _stored(value)) and zero - stored[1] == -np.iinfo(stored[0].value.buffer.dtype).min:
        return stored[0] + (zero - stored[1])
    if not k.capabilities.integer_dot:
        return k.pool.make("cast", Type.I32, (k.min(k.max(value + float(zero), 0.0), float(HIGHEST)),))
    # The conversion itself rounds and saturates, so a requantisation needs neither.
    rounding = "rint"
    if parts := requantization(value):
        rounding, value, low, high = parts
        if high + zero < HIGHEST:
            value = k.min(k.max(value, low), high)
        elif low + zero > 0:
            value = k.max(value, low)
    return k.pool.make("call", Type.I32, (value, k.typed(zero, value.type)), CONVERSIONS[rounding])


def to_integer(k: Builder, value: Expr) -> Expr:
    """A whole float of up to 21 bits, as an int32."""
    if stored := _stored(value):
        return stored[0] - stored[1]
    rounding, inner, low, high = requantization(value) or ("", value, 0, 0)
    if rounding == "cast":
        return value.args[0]
    if not k.capabilities.integer_dot or value.is_constant:
        return k.pool.make("cast", Type.I32, (value,))
    near = k.min(k.max(inner, low), high) if rounding == "rint" else value
    return k.pool.make("call", Type.I32, (near,), "nearest_integer")


def requantization(value: Expr) -> tuple[str, Expr, int, int] | None:
    """Of a float that is a number made whole within small bounds: the way, that number, and the bounds."""
    is_integer = value.op == "cast" and value.args[0].type is Type.I32
    clipped = value.args[0] if is_integer else value
    if value.type is not Type.F32 or clipped.op != "min" or clipped.args[0].op != "max":
        return None
    (inner, lowest), highest = clipped.args[0].args, clipped.args[1]
    if not (lowest.is_constant and highest.is_constant):
        return None
    low, high = float(lowest.value), float(highest.value)
    if not (low.is_integer() and high.is_integer() and -(2**21) <= low <= high <= 2**21):
        return None
    if is_integer:  # shifted right, it has room for a zero point
        is_shifted = inner.op == "shift_right" and inner.args[1].is_constant and inner.args[1].value > 0
        return ("cast", inner, int(low), int(high)) if is_shifted else None
    if inner.op == "sub" and inner.args[1] is value.pool.constant(-0.0, Type.F32):
        inner = inner.args[0]
    is_rounded = inner.op == "call" and inner.value in CONVERSIONS
    return (inner.value, inner.args[0], int(low), int(high)) if is_rounded else None


def _stored(value: Expr) -> tuple[Expr, int] | None:
    """If a float is just a byte of memory less a zero point: those."""
    zero = 0.0
    if value.op == "sub" and value.args[1].is_constant:
        value, zero = value.args[0], float(value.args[1].value)
    if value.op != "cast" or (load := value.args[0]).op != "load" or not zero.is_integer():
        return None
    return (load, int(zero)) if load.value.buffer.dtype in (np.int8, np.uint8) else None


def are_conversions(values: Sequence[Expr]) -> bool:
    """Whether `to_byte` computes them all, and in one way."""
    first = values[0]
    if first.op != "call" or first.value not in CONVERSIONS.values():
        return False
    return all(x.op == "call" and x.value == first.value and x.args[1] is first.args[1] for x in values)


def is_byte_load(value: Expr) -> bool:
    return value.op == "load" and value.type is Type.I32 and value.value.buffer.dtype == np.uint8


def load_word(k: Builder, buffer: Buffer, index: Expr, where: Expr | bool = True) -> Expr:
    """Of a buffer of bytes. The index counts those, and is a multiple of four."""
    first = k.load(buffer, index, where)
    if first.is_constant:
        return k.constant(0, Type.U32)
    return k.cast(k.pool.make("load", Type.BYTE4, first.args, first.value), Type.U32)


def word_of(k: Builder, values: Sequence[Expr]) -> Expr:
    """Of four int32 from 0 to 255. Neighbours in memory are just read as one."""
    if k.capabilities.integer_dot and is_byte_load(values[0]) and are_neighbours(values):
        return load_word(k, values[0].value.buffer, *values[0].args)
    if k.capabilities.integer_dot and are_conversions(values):
        return k.pool.make("call", Type.U32, tuple(values), "pack_bytes")
    words = [k.cast(value, Type.U32) for value in values]
    return functools.reduce(operator.add, (word * (1 << 8 * i) for i, word in enumerate(words)))


def dot(k: Builder, unsigned: Expr, signed: Expr, total: Expr) -> Expr:
    """An int32 plus the products of two words' bytes. The first's count less the device's `byte_offset`."""
    if k.capabilities.byte_offset:
        return k.pool.make("call", Type.I32, (unsigned ^ SIGN_BITS, signed, total), "add_signed_dot")
    if k.capabilities.integer_dot:
        return k.pool.make("call", Type.I32, (unsigned, signed, total), "add_dot")
    for bit in range(0, 8 * BYTES, 8):
        a, b = k.cast(unsigned >> bit & HIGHEST, Type.I32), k.cast(signed << 24 - bit, Type.I32) >> 24
        total += a * b
    return total
