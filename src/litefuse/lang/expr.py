"""Typed, immutable scalar expressions. Equal ones of a kernel are one object, so `is` compares them.

Their operators only choose between the algebra of `indices` and that of `scalars`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from litefuse.ir.sizes import Size, bounds, common_divisor
from litefuse.lang import indices, scalars
from litefuse.lang.types import BOOL, FLOATS, INDEX, INT_MAX, INT_MIN, INTEGERS, Type

# Like a size, it is an int to a type checker only.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Offset(_Number):
    """A number to add to an index, in which the launches of one kernel differ: `unit` times a uniform."""

    def __init__(self, values: Sequence[int]) -> None:
        self.unit = math.gcd(*values) or 1
        self.low, self.high = min(values) // self.unit, max(values) // self.unit

    if TYPE_CHECKING:

        def __new__(cls, values: Sequence[int]) -> Offset: ...


class Pool:
    """The expressions of one kernel."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Expr] = {}
        self._constants: dict[tuple[complex, Type], Expr] = {}
        self.serials = itertools.count()
        self.uniforms: dict[Any, Expr] = {}
        """The sizes and offsets that the host passes in."""
        self.memo: dict[tuple[Any, ...], Any] = {}
        """What the algebra has worked out, by a rule's name and its operands."""
        self.zero = Expr(self, next(self.serials), "const", INDEX, (), 0, 0, 0)
        self.false, self.true = (self.make("const", BOOL, (), n, n, n) for n in (0, 1))

    def make(
        self,
        op: str,
        type: Type,
        args: tuple[Expr, ...] = (),
        value: Any = None,
        low: int = INT_MIN,
        high: int = INT_MAX,
    ) -> Expr:
        key = (op, type, args, value)
        found = self._known.get(key)
        if found is None:
            if op == "const" and type is INDEX:
                return self.zero.plus(value)
            if op == "sum" and value[1]:
                factors, offset = value
                if factors == (1,):
                    return args[0].plus(offset)
                return self.make(op, type, args, (factors, 0), low - offset, high - offset).plus(offset)
            found = self._known[key] = Expr(self, next(self.serials), op, type, args, value, low, high)
        return found

    def uses(self, *types: Type) -> bool:
        return any(value.type in types for value in self._known.values())

    def constant(self, number: complex, type: Type) -> Expr:
        if not (isinstance(number, int) or (isinstance(number, float) and number)):
            return self._new_constant(number, type)  # the two zeros would be one key
        found = self._constants.get((number, type))
        if found is None:
            found = self._constants[number, type] = self._new_constant(number, type)
        return found

    def _new_constant(self, number: complex, type: Type) -> Expr:
        if type in FLOATS:
            # As text, so that NaN equals itself and the two zeros differ.
            return self.make("const", type, (), repr(float(number.real)))
        if type is Type.C64:
            parts = self.constant(number.real, Type.F32), self.constant(number.imag, Type.F32)
            return self.make("complex", type, parts)
        whole = int(number != 0 if type is BOOL else number.real)
        if type in INTEGERS:
            limits = np.iinfo(type.dtype)
            whole = (whole - limits.min) % (1 << limits.bits) + limits.min
        return self.make("const", type, (), whole, whole, whole)

    def wrap(self, operand: Operand, like: Type | None = None) -> Expr:
        if type(operand) is Expr:
            return operand
        if type(operand) is int:
            return self.zero.plus(operand) if like is None else self.constant(operand, like)
        if operand is True and like is None:
            return self.true
        if isinstance(operand, (Size, Offset)):
            uniform, factor = self.uniform(operand)
            return scalars.cast(uniform * factor, like or INDEX)
        number: Any = operand.item() if isinstance(operand, np.generic) else operand
        if like is None:
            like = {bool: BOOL, int: INDEX}.get(type(number), Type.F32)
        elif isinstance(number, float) and like not in FLOATS:
            raise TypeError(f"the float {number} meets a value of type {like.value}")
        return self.constant(number, like)

    def unify(self, left: Operand, right: Operand) -> tuple[Expr, Expr]:
        """Two values of one type. A number takes the type of the value that it meets."""
        a = left if type(left) is Expr else self.wrap(left, right.type if type(right) is Expr else None)
        b = right if type(right) is Expr else self.wrap(right, a.type)
        if a.type is not b.type:
            raise TypeError(f"values of types {a.type.value} and {b.type.value} meet without a cast")
        return a, b

    def uniform(self, size: int) -> tuple[Expr, int]:
        """A size that may change, as a uniform and a constant factor, which keeps its alignment known."""
        if isinstance(size, Offset):
            factor, limits = size.unit, (float(size.low), float(size.high))
        else:
            factor = common_divisor(size)
            size //= factor
            limits = bounds(size)
        if size not in self.uniforms:
            low, high = (int(min(max(limit, INT_MIN), INT_MAX)) for limit in limits)
            self.uniforms[size] = self.make("symbol", INDEX, (), f"u{len(self.uniforms)}", low, high)
        return self.uniforms[size], factor

    def symbol(self, name: str, type: Type, low: int = INT_MIN, high: int = INT_MAX) -> Expr:
        """A value that the device or a statement supplies."""
        if type is INDEX and low == high:
            return self.constant(low, type)
        return self.make("symbol", type, (), name, low, high)


class Expr:
    """An index is its `base` plus a constant `offset`. The algebra works on bases, which neighbours share."""

    __slots__ = ("_shifted", "args", "base", "high", "low", "offset", "op", "pool", "serial", "type", "value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our operators

    def __init__(
        self,
        pool: Pool,
        serial: int,
        op: str,
        type: Type,
        args: tuple[Expr, ...],
        value: Any,
        low: int,
        high: int,
    ) -> None:
        self.pool = pool
        self.serial = serial
        self.op = op
        self.type = type
        self.args = args
        self.value = value
        self.low = low
        self.high = high
        self.base = self
        self.offset = 0
        self._shifted: dict[int, Expr] | None = None

    def __repr__(self) -> str:
        parts = [*map(repr, self.args), *([] if self.value is None else [str(self.value)])]
        return f"{self.op}({', '.join(parts)})"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown while tracing: use select() or when()")

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    @property
    def is_true(self) -> bool:
        return self.op == "const" and self.value == 1

    @property
    def is_false(self) -> bool:
        return self.op == "const" and self.value == 0

    @property
    def alignment(self) -> int:
        """A number that surely divides this index; 0 if the index is 0."""
        if self.op == "sum":
            return math.gcd(self.offset, *self.value[0])
        return abs(self.offset) if self.op == "const" else 1

    def split_offset(self) -> tuple[Expr, int]:
        """This index as a variable part and a constant."""
        return self.base, self.offset

    def plus(self, number: int) -> Expr:
        """This index plus a plain int."""
        base, offset = self.base, self.offset + number
        if not offset:
            return base
        shifted = base._shifted
        if shifted is None:
            shifted = base._shifted = {}
        elif offset in shifted:
            return shifted[offset]
        pool, op, args = base.pool, base.op, base.args
        value: Any = offset
        if op == "sum":
            value = base.value[0], offset
        elif op != "const":
            op, args, value = "sum", (base,), ((1,), offset)
        made = Expr(pool, next(pool.serials), op, INDEX, args, value, base.low + offset, base.high + offset)
        made.base, made.offset, shifted[offset] = base, offset, made
        return made

    def __add__(self, other: Operand) -> Expr:
        if self.type is not INDEX:
            return scalars.arithmetic("add", self, other)
        if type(other) is int:
            return self.plus(other) if other else self
        return indices.add(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Expr:
        if self.type is not INDEX:
            return scalars.arithmetic("sub", self, other)
        return self.plus(-other) if type(other) is int else indices.add(self, other, -1)

    def __rsub__(self, other: Operand) -> Expr:
        return self.pool.wrap(other, self.type) - self

    def __neg__(self) -> Expr:
        return self * -1 if self.type is INDEX else self.pool.make("neg", self.type, (self,))

    def __mul__(self, other: Operand) -> Expr:
        return indices.multiply(self, other) if self.type is INDEX else scalars.arithmetic("mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Expr:
        if self.type not in FLOATS:
            raise TypeError("only floats divide with /")
        return scalars.arithmetic("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.pool.wrap(other, self.type) / self

    def __divmod__(self, divisor: Expr | int) -> tuple[Expr, Expr]:
        """Division that rounds down, as Python's does."""
        if type(divisor) is int and divisor > 0 and self.type is INDEX:
            return indices.divide(self, divisor)
        if self.type in INTEGERS:
            return scalars.divide_integers(*self.pool.unify(self, divisor))
        if self.type is not INDEX:
            raise TypeError("// and % take indices or integers")
        if isinstance(divisor, Size):
            return indices.divide_by_size(self, divisor)
        if isinstance(divisor, Expr):
            if divisor.is_constant and divisor.value > 0:
                return divmod(self, int(divisor.value))
            quotient, remainder = scalars.divide_integers(
                scalars.cast(self, Type.I32), scalars.cast(divisor, Type.I32)
            )
            return scalars.cast(quotient, INDEX), scalars.cast(remainder, INDEX)
        if divisor <= 0:
            raise TypeError("a constant that divides an index must be positive")
        return indices.divide(self, int(divisor))

    def __floordiv__(self, divisor: Expr | int) -> Expr:
        if type(divisor) is int and divisor > 0 and self.type is INDEX:
            return indices.divide(self, divisor)[0]
        return self.__divmod__(divisor)[0]

    def __rfloordiv__(self, other: int) -> Expr:
        return self.pool.wrap(other, self.type) // self

    def __mod__(self, divisor: Expr | int) -> Expr:
        return self.__divmod__(divisor)[1]

    def __rmod__(self, other: int) -> Expr:
        return self.pool.wrap(other, self.type) % self

    def __lshift__(self, count: Expr | int) -> Expr:
        return scalars.shift("shift_left", *self.pool.unify(self, count))

    def __rshift__(self, count: Expr | int) -> Expr:
        return scalars.shift("shift_right", *self.pool.unify(self, count))

    def __xor__(self, other: Operand) -> Expr:
        a, b = self.pool.unify(self, other)
        if a.type in INTEGERS:
            return self.pool.make("xor", a.type, (a, b))
        if a.type is BOOL:
            return ~a.equals(b)
        if a.type is not INDEX or min(a.low, b.low) < 0:
            raise TypeError("^ takes indices that can't be negative")
        if b.high == 0:
            return a
        return self.pool.make("xor", a.type, (a, b), None, 0, (1 << max(a.high, b.high).bit_length()) - 1)

    def __lt__(self, other: Operand) -> Expr:
        if self.type is not INDEX:
            return scalars.compare("lt", self, other)
        if type(other) is int and self.high < other:
            return self.pool.true
        return indices.is_negative(self - other)

    def __le__(self, other: Operand) -> Expr:
        return (
            indices.is_negative(self - other - 1)
            if self.type is INDEX
            else scalars.compare("le", self, other)
        )

    def __gt__(self, other: Operand) -> Expr:
        return self.pool.wrap(other, self.type) < self

    def __ge__(self, other: Operand) -> Expr:
        if type(other) is int and self.type is INDEX:
            return self.pool.true if self.low >= other else indices.is_negative((self * -1).plus(other - 1))
        return self.pool.wrap(other, self.type) <= self

    def equals(self, other: Operand) -> Expr:
        if self.type is INDEX:
            difference = self - other
            if difference.is_constant or not difference.low <= 0 <= difference.high:
                return self.pool.wrap(difference.is_false)
        return scalars.compare("eq", self, other)

    def __and__(self, other: Operand) -> Expr:
        if self.type is BOOL:
            if other is True:
                return self
            if type(other) is Expr and other.type is BOOL:
                return scalars.both(self, other)
        a, b = self.pool.unify(self, other)
        if a.type in INTEGERS:
            return self.pool.make("bit_and", a.type, (a, b))
        if a.type is not BOOL:
            raise TypeError("& takes conditions or integers")
        return scalars.both(a, b)

    def __rand__(self, other: Operand) -> Expr:
        return self & other

    def __or__(self, other: Operand) -> Expr:
        if self.type in INTEGERS:
            return self.pool.make("bit_or", self.type, self.pool.unify(self, other))
        return ~(~self & ~self.pool.wrap(other, BOOL))

    def __ror__(self, other: Operand) -> Expr:
        return self | other

    def __invert__(self) -> Expr:
        if self.type in INTEGERS:
            return self ^ -1
        if self.is_constant:
            return self.pool.wrap(not self.value)
        return self.args[0] if self.op == "not" else self.pool.make("not", BOOL, (self,))


Operand: TypeAlias = Expr | int | float | bool
