"""Quantised values as bytes, and four of those in a uint32, which is called a *word* here.

The first byte is the lowest. Only `word_of` and `dot` work without the capability `integer_dot`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from litefuse.lang.builder import Builder, are_neighbours
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Buffer
from litefuse.lang.types import Type

BYTES = 4
"""In a word."""
HIGHEST = 255
ONES = 0x01010101


def from_byte(k: Builder, byte: Expr, zero: int) -> Expr:
    return k.cast(byte, Type.F32) - float(zero)


def to_byte(k: Builder, value: Expr, zero: int) -> Expr:
    """A whole float plus `zero`, saturated to a byte, as an int32."""
    moved = _stored_byte(value, zero)
    if moved is not None:
        return moved
    if not k.capabilities.integer_dot:
        return k.pool.make("cast", Type.I32, (k.min(k.max(value + float(zero), 0.0), float(HIGHEST)),))
    # The conversion itself rounds down and saturates, so a requantisation needs neither.
    if parts := clipped_floor(value):
        value, low, high = parts
        if high + zero < HIGHEST:
            value = k.min(k.max(value, low), high)
        elif low + zero > 0:
            value = k.max(value, low)
    return k.pool.make("call", Type.I32, (value, k.value(float(zero))), "to_byte")


def clipped_floor(value: Expr) -> tuple[Expr, float, float] | None:
    """The parts of min(max(floor(x), low), high), where the bounds are whole numbers of up to 21 bits."""
    if value.op != "min" or value.args[0].op != "max":
        return None
    (floor, lowest), highest = value.args[0].args, value.args[1]
    if not (floor.op == "call" and floor.value == "floor" and lowest.is_constant and highest.is_constant):
        return None
    low, high = float(lowest.value), float(highest.value)
    is_plain = low.is_integer() and high.is_integer() and -(2**21) <= low <= high <= 2**21
    return (floor.args[0], low, high) if is_plain and value.type is Type.F32 else None


def _stored_byte(value: Expr, zero: int) -> Expr | None:
    """The same without floats, if the value is just a byte of memory less its zero point."""
    own_zero = 0.0
    if value.op == "sub" and value.args[1].is_constant:
        value, own_zero = value.args[0], float(value.args[1].value)
    if value.op != "cast" or (load := value.args[0]).op != "load":
        return None
    lift = {"uint8": 0, "int8": 128}.get(load.value.buffer.dtype.name)
    return load + lift if lift is not None and lift == zero - own_zero else None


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
    if k.capabilities.integer_dot and all(x.op == "call" and x.value == "to_byte" for x in values):
        return k.pool.make("call", Type.U32, tuple(values), "pack_bytes")
    words = [k.cast(value, Type.U32) for value in values]
    return functools.reduce(operator.add, (word * (1 << 8 * i) for i, word in enumerate(words)))


def dot(k: Builder, unsigned: Expr, signed: Expr, total: Expr) -> Expr:
    """An int32 plus the products of two words' bytes, of which the second's have signs."""
    if k.capabilities.integer_dot:
        return k.pool.make("call", Type.I32, (unsigned, signed, total), "add_dot")
    for bit in range(0, 8 * BYTES, 8):
        a, b = k.cast(unsigned >> bit & HIGHEST, Type.I32), k.cast(signed << 24 - bit, Type.I32) >> 24
        total += a * b
    return total
