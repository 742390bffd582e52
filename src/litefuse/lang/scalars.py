"""Choices, conversions and arithmetic on conditions and on a tensor's elements.

A tensor's integers behave as NumPy's do: they wrap around, `//` and `%` by zero give zero, and a shift may
push all bits out.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from litefuse.lang.types import BOOL, FLOATS, INDEX, INT_MAX, INT_MIN, INTEGERS, UNSIGNED, Type

if TYPE_CHECKING:
    from litefuse.lang.expr import Expr, Operand

by_serial = operator.attrgetter("serial")
_WITHOUT_ARITHMETIC = BOOL, Type.C64


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    a, b = condition.pool.unify(a, b)
    if condition.op == "const":
        return a if condition.value == 1 else b
    if a is b:
        return a
    if a.op in ("load", "cast", "sub") and b is b.pool.constant(0, b.type):
        if _is_zero_unless(a, condition):
            return a
        if (
            a.op == "sub"
            and a.args[1].is_constant
            and a.args[0].op == "cast"
            and _is_zero_unless(a.args[0], condition)
        ):
            return a.args[0] - select(condition, a.args[1], b)  # neighbours then share one choice
    return a.pool.make("select", a.type, (condition, a, b), None, min(a.low, b.low), max(a.high, b.high))


def _is_zero_unless(value: Expr, condition: Expr) -> bool:
    """A load that is switched off gives zero already."""
    load = value.args[0] if value.op == "cast" and value.type is not INDEX else value
    if load.op != "load":
        return False
    return condition is load.args[1] or {*_conjuncts(condition)} <= {*_conjuncts(load.args[1])}


def extreme(op: str, a: Expr, b: Operand) -> Expr:
    """The "min" or "max" of two values."""
    a, b = a.pool.unify(a, b)
    if a.type is BOOL:
        return a & b if op == "min" else a | b
    pick = min if op == "min" else max
    if a.type is INDEX:
        for small, large in ((a, b), (b, a)):
            if small.high <= large.low:
                return small if op == "min" else large
    return a.pool.make(op, a.type, (a, b), None, pick(a.low, b.low), pick(a.high, b.high))


def cast(value: Expr, type: Type) -> Expr:
    """Convert a real value. Integers wrap around; floats are truncated and saturate.

    NaN becomes the integer 0, but any index.
    """
    if value.type is type:
        return value
    if Type.C64 in (value.type, type):
        raise TypeError("a complex number is converted part by part")
    if type is INDEX and value.type in (Type.U32, Type.I64, Type.U64):
        # Saturated, so that an index that is out of range stays so.
        value = extreme("min", extreme("max", value, INT_MIN) if value.type is Type.I64 else value, INT_MAX)
    if value.is_constant and value.type not in FLOATS:
        return value.pool.constant(value.value, type)
    if type is BOOL:
        return ~value.equals(0)
    if value.type is BOOL:
        return select(value, value.pool.constant(1, type), 0)
    if value.op == "cast" and {value.type, type} == {INDEX, Type.I32} and value.args[0].type is type:
        return value.args[0]
    result = value.pool.make("cast", type, (value,))
    if value.type in FLOATS and type in INTEGERS:
        return select(value.equals(value), result, 0)  # devices disagree on NaN
    return result


def bitcast(value: Expr, type: Type) -> Expr:
    """The same bits as another type of the same width."""
    if value.type.dtype.itemsize != type.dtype.itemsize or not {value.type, type} <= {*FLOATS, *INTEGERS}:
        raise TypeError(f"the bits of {value.type.value} aren't those of {type.value}")
    if (value.type in FLOATS) == (type in FLOATS):
        return cast(value, type)
    # Renderers then need only go between floats and unsigned integers.
    bits = Type.U32 if type.dtype.itemsize == 4 else Type.U64
    if type in FLOATS:
        return value.pool.make("bitcast", type, (cast(value, bits),))
    return cast(value.pool.make("bitcast", bits, (value,)), type)


def part(value: Expr, which: int) -> Expr:
    """The real (0) or imaginary (1) part of a complex number."""
    return value.args[which] if value.op == "complex" else value.pool.make("part", Type.F32, (value,), which)


def divide_integers(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The "quotient" beneath rounds towards zero, and never sees operands that would trap."""
    is_signed, is_zero = a.type in UNSIGNED, b.equals(0)
    traps = is_zero | (a.equals(np.iinfo(a.type.dtype).min) & b.equals(-1)) if is_signed else is_zero
    divisor = select(traps, 1, b)
    quotient = a.pool.make("quotient", a.type, (a, divisor))
    remainder = a - quotient * divisor
    if is_signed:
        too_high = ~remainder.equals(0) & ((remainder ^ b) < 0)
        quotient, remainder = quotient - cast(too_high, a.type), remainder + select(too_high, b, 0)
    return select(is_zero, 0, quotient), remainder


def shift(op: str, value: Expr, count: Expr) -> Expr:
    if value.type not in INTEGERS:
        raise TypeError("only a tensor's integers shift")
    pool, last = value.pool, 8 * value.type.dtype.itemsize - 1
    fits = cast(count, UNSIGNED.get(count.type, count.type)) <= last
    shifted = pool.make(op, value.type, (value, select(fits, count, last)))
    return shifted if op == "shift_right" and value.type in UNSIGNED else select(fits, shifted, 0)


def both(a: Expr, b: Expr) -> Expr:
    """The conjunction of two conditions, kept flat and in one order."""
    pool = a.pool
    if a is pool.true or b is pool.false:
        return b
    if b is pool.true or a is pool.false:
        return a
    result: Expr | None = pool.memo.get(("and", a, b))
    if result is None:
        parts = sorted({*_conjuncts(a), *_conjuncts(b)}, key=by_serial)
        result = pool.memo["and", a, b] = (
            parts[0] if len(parts) == 1 else pool.make("and", BOOL, tuple(parts))
        )
    return result


def _conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.args if condition.op == "and" else (condition,)


def arithmetic(op: str, left: Expr, right: Operand) -> Expr:
    a, b = left.pool.unify(left, right)
    if a.type in _WITHOUT_ARITHMETIC:
        raise TypeError(f"values of type {a.type.value} have no arithmetic")
    neutral = a.pool.constant(op in ("mul", "divide"), a.type)
    if b is neutral:
        return a
    if a is neutral and op in ("add", "mul"):
        return b
    return a.pool.make(op, a.type, (a, b))


def compare(op: str, a: Expr, b: Operand) -> Expr:
    a, b = a.pool.unify(a, b)
    if a.is_constant and b.is_constant and a.type not in FLOATS:
        return a.pool.wrap(getattr(operator, op)(a.value, b.value))
    return a.pool.make(op, BOOL, (a, b))
