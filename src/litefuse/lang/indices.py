"""The algebra of indices, which are mathematical integers kept as sums of terms with a known range.

That drops the bounds checks and divisions that can't matter, and leaves the addresses of neighbouring
elements a constant apart, which is how the scheduler finds vectors. Each rule is worked out once
for a base, and then only shifted.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from litefuse.ir.sizes import Size, is_fixed
from litefuse.lang.scalars import by_serial, compare, extreme
from litefuse.lang.types import INDEX

if TYPE_CHECKING:
    from litefuse.lang.expr import Expr, Operand, Pool

Terms: TypeAlias = "dict[Expr, int]"
_offset_of = operator.attrgetter("offset")


def terms_of(index: Expr) -> tuple[Terms, int]:
    if index.op == "sum":
        return dict(zip(index.args, index.value[0], strict=True)), index.value[1]
    return ({}, index.value) if index.op == "const" else ({index: 1}, 0)


def _sum(pool: Pool, terms: Terms) -> Expr:
    """The atoms come in the order of their making."""
    atoms, factors, low, high = [], [], 0, 0
    for atom in sorted(terms, key=by_serial):
        if factor := terms[atom]:
            atoms.append(atom)
            factors.append(factor)
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
    if not atoms:
        return pool.zero
    if factors == [1]:
        return atoms[0]
    return pool.make("sum", INDEX, tuple(atoms), (tuple(factors), 0), low, high)


def add(a: Expr, other: Operand, sign: int) -> Expr:
    pool = a.pool
    b = other if type(other) is type(a) and other.type is INDEX else pool.unify(a, other)[1]
    if b.base is pool.zero:
        return a.plus(sign * b.offset)
    key = "add", a.base, b.base, sign
    total: Expr | None = pool.memo.get(key)
    if total is None:
        total = pool.memo[key] = _add_bases(a.base, b.base, sign)
    offset = a.offset + sign * b.offset
    return total.plus(offset) if offset else total


def _add_bases(a: Expr, b: Expr, sign: int) -> Expr:
    terms = terms_of(a)[0]
    for atom, factor in terms_of(b)[0].items():
        terms[atom] = terms.get(atom, 0) + sign * factor
    # (x // d) * d + x % d is x: coordinates that came from an offset turn back into it.
    for atom, factor in terms.items():
        if atom.op in ("mod", "remainder") and factor:
            if atom.op == "mod":
                whole, times = divide(atom.args[0], atom.value)[0], factor * atom.value
            else:
                whole, times = _index_quotient(*atom.args) * atom.args[1], factor
            if terms.get(whole) == times:
                return _sum(a.pool, terms | {atom: 0, whole: 0}) + atom.args[0] * factor
    return _sum(a.pool, terms)


def multiply(left: Expr, right: Operand) -> Expr:
    pool = left.pool
    if type(right) is int:
        if right == 1:
            return left
        key = "times", left.base, right
        scaled: Expr | None = pool.memo.get(key)
        if scaled is None:
            terms = terms_of(left.base)[0]
            scaled = pool.memo[key] = _sum(pool, {atom: factor * right for atom, factor in terms.items()})
        return scaled.plus(left.offset * right) if left.offset else scaled
    if isinstance(right, Size):
        uniform, factor = pool.uniform(right)
        return left * uniform * factor
    a, b = pool.unify(left, right)
    if a.is_constant:
        a, b = b, a
    if b.is_constant:
        return multiply(a, b.offset)
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return pool.make("mul", INDEX, (a, b), None, min(corners), max(corners))


def ravel(pool: Pool, coordinates: Sequence[Expr], shape: tuple[int, ...]) -> Expr:
    """An element's offset in a dense array. Coordinates along axes of one element are ignored."""
    key = ("ravel", shape, *[coordinate.base for coordinate in coordinates])
    known = pool.memo.get(key)
    if known is None:
        if not is_fixed(*shape):
            return _by_horner(pool, coordinates, shape)
        strides = [0 if size == 1 else int(math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
        known = pool.memo[key] = _by_horner(pool, [x.base for x in coordinates], shape), strides
    flat: Expr = known[0]
    return flat.plus(sum(map(operator.mul, map(_offset_of, coordinates), known[1])))


def _by_horner(pool: Pool, coordinates: Sequence[Expr], shape: tuple[int, ...]) -> Expr:
    flat = pool.zero
    for size, coordinate in zip(shape, coordinates, strict=True):
        if size != 1:
            flat = flat * size + coordinate
    return flat


def _take_multiples(index: Expr, unit: int) -> tuple[Expr, Expr]:
    """`many` and `rest` with index = many * unit + rest, by the terms' factors alone."""
    pool, key = index.pool, ("multiples", index.base, unit)
    bases: tuple[Expr, Expr] | None = pool.memo.get(key)
    if bases is None:
        terms = terms_of(index.base)[0]
        many = {atom: factor // unit for atom, factor in terms.items() if factor % unit == 0}
        rest = {atom: factor for atom, factor in terms.items() if factor % unit}
        bases = pool.memo[key] = _sum(pool, many), _sum(pool, rest)
    return bases[0].plus(index.offset // unit), bases[1].plus(index.offset % unit)


def divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    memo, key = index.pool.memo, ("divide", index, divisor)
    result: tuple[Expr, Expr] | None = memo.get(key)
    if result is None:
        result = memo[key] = _divide(index, divisor)
    return result


def _divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    pool = index.pool
    whole, rest = _take_multiples(index, divisor)
    low, high = rest.low // divisor, rest.high // divisor
    if low == high:
        return (whole.plus(low), rest.plus(-low * divisor)) if low else (whole, rest)
    unit = divisor
    for factor in sorted(map(abs, rest.value[0]), reverse=True) if rest.op == "sum" else ():
        unit = math.gcd(unit, factor)
        if unit == 1:
            break
        many, few = _take_multiples(rest, unit)
        if few.low >= 0 and few.high < unit:  # too small to reach the next unit
            quotient, remainder = divide(many, divisor // unit)
            return whole + quotient, remainder * unit + few
    if rest.op == "div":
        quotient = rest.args[0] // (rest.value * divisor)
    else:
        quotient = pool.make("div", INDEX, (rest,), divisor, low, high)
    return whole + quotient, pool.make("mod", INDEX, (rest,), divisor, 0, divisor - 1)


def _index_quotient(index: Expr, divisor: Expr) -> Expr:
    return index.pool.make("quotient", INDEX, (index, divisor), None, 0, index.high)


def divide_by_size(index: Expr, size: int) -> tuple[Expr, Expr]:
    """The size is positive, since no plan runs on empty tensors."""
    divisor, factor = index.pool.uniform(size)
    many, few = divmod(index, factor)
    if many.is_false:
        return many, few
    if many.low < 0:
        quotient, remainder = divmod(many, divisor)
    else:
        quotient = _index_quotient(many, divisor)
        remainder = index.pool.make("remainder", INDEX, (many, divisor), None, 0, many.high)
    return quotient, remainder * factor + few


def is_negative(index: Expr) -> Expr:
    """Whether an index is below zero, in a form that neighbouring elements share."""
    pool, key = index.pool, ("negative", index)
    if index.high < 0 or index.low >= 0:
        return pool.true if index.high < 0 else pool.false
    result: Expr | None = pool.memo.get(key)
    if result is None:
        factors = index.value[0] if index.op == "sum" else (1,)
        if factors[0] < 0:
            result = ~is_negative(-index - 1)
        else:
            unit = math.gcd(*factors)
            result = compare("lt", _take_multiples(index.base, unit)[0], -(index.offset // unit))
        pool.memo[key] = result
    return result


def substitute(index: Expr, old: Expr, new: Expr) -> Expr:
    """An index that is plain arithmetic on `old`, with `new` in its place."""
    if index is old or not index.args:
        return new if index is old else index
    args = [substitute(argument, old, new) for argument in index.args]
    if all(map(operator.is_, args, index.args)):
        return index
    match index.op:
        case "sum":
            return sum(map(operator.mul, args, index.value[0]), index.pool.zero).plus(index.offset)
        case "div" | "mod":
            return divide(args[0], index.value)[index.op == "mod"]
        case "mul":
            return args[0] * args[1]
        case "xor":
            return args[0] ^ args[1]
        case "min" | "max":
            return extreme(index.op, *args)
    raise TypeError(f"nothing can be substituted in a {index.op}")
