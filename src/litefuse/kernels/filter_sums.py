"""Sums of levels from 0 to 255 times a filter's weights, which are the words of `ir/ops/filters.py`.

Pillow sums in float64, and rounds each pass to float32. The exact sums here give its very bits, with no type
wider than 32 bits, and with no float operation whose result a compiler could change by regrouping it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from litefuse.ir.ops.filters import WORD_BITS
from litefuse.lang import Builder, Expr, Type

DIGIT_BITS = WORD_BITS // 2
"""Few enough that products of digits can be summed."""
DIGIT = (1 << DIGIT_BITS) - 1


class Sum(ABC):
    @abstractmethod
    def __init__(self, k: Builder) -> None: ...

    @abstractmethod
    def add(self, level: Expr, words: Sequence[Expr]) -> None:
        """The words are uint32."""

    @abstractmethod
    def total(self) -> Expr:
        """As a float32."""


class FloatSum(Sum):
    """Within a few roundings of the exact ones."""

    def __init__(self, k: Builder) -> None:
        self._k, self._sum = k, k.variable(0.0)

    def add(self, level: Expr, words: Sequence[Expr]) -> None:
        self._sum.add(self._k.cast(level, Type.F32) * self._k.cast(words[0], Type.F32))

    def total(self) -> Expr:
        return self._sum.get() * 2.0**-WORD_BITS


class ExactSumOfBytes(Sum):
    """Of up to 4,096 integers. No such sum is so near a tie of float32 that float64's roundings count."""

    def __init__(self, k: Builder) -> None:
        self._k, self._sums = k, [k.variable(k.constant(0, Type.U32)) for _ in range(3)]

    def add(self, level: Expr, words: Sequence[Expr]) -> None:
        for total, part in zip(self._sums, [words[0], words[1] >> DIGIT_BITS, words[1] & DIGIT], strict=True):
            total.add(self._k.cast(level, Type.U32) * part)

    def total(self) -> Expr:
        high, middle, low = (x.get() for x in self._sums)  # in units of 2⁻²⁴, 2⁻³⁶ and 2⁻⁴⁸
        middle += low >> DIGIT_BITS
        high += middle >> DIGIT_BITS
        return _nearest(self._k, high >> 8, (high & 0xFF) << 16 | (middle & DIGIT) << 4 | low >> 8 & 0xF)


class ExactSumOfFloats(Sum):
    """It rounds each product and each sum as float64 does, since those roundings decide the many ties.

    A number is three parts, of 30, 22 and 30 bits, in units of 2⁻²², 2⁻⁴⁴ and 2⁻⁷⁴.
    """

    def __init__(self, k: Builder) -> None:
        self._k, self._sum = k, [k.variable(k.constant(0, Type.U32)) for _ in range(3)]

    def add(self, level: Expr, words: Sequence[Expr]) -> None:
        product = self._rounded(*self._product(level, words))
        sums = self._rounded(*(x.get() + part for x, part in zip(self._sum, product, strict=True)))
        self._k.evaluate(sums)
        for variable, part in zip(self._sum, sums, strict=True):
            variable.set(part)

    def total(self) -> Expr:
        high, middle, low = _carried(*(x.get() for x in self._sum))
        return _nearest(self._k, high >> 6, (high & 0x3F) << 18 | middle >> 4 | self._any(middle & 0xF | low))

    def _product(self, level: Expr, words: Sequence[Expr]) -> list[Expr]:
        """Its last bit is set if any after it are."""
        k = self._k
        upper = k.cast(level * 2.0**10, Type.U32)
        lower = k.cast((level * 2.0**10 - k.cast(upper, Type.F32)) * 2.0**WORD_BITS, Type.U32)
        ours = [lower & DIGIT, lower >> DIGIT_BITS, upper]
        theirs = [digit for word in reversed(words) for digit in (word & DIGIT, word >> DIGIT_BITS)]
        digits = [k.constant(0, Type.U32)] * (len(ours) + len(theirs) - 1)  # in units from 2⁻¹⁰⁶ to 2⁻²²
        for i, a in enumerate(ours):
            for j, b in enumerate(theirs):
                digits[i + j] += a * b
        for n in range(len(digits) - 1):
            digits[n], digits[n + 1] = digits[n] & DIGIT, digits[n + 1] + (digits[n] >> DIGIT_BITS)
        low = (digits[5] & 3) << 28 | digits[4] << 16 | digits[3] << 4 | digits[2] >> 8
        rest = digits[2] & 0xFF | digits[1] | digits[0]
        return [digits[7], digits[6] << 10 | digits[5] >> 2, low | self._any(rest)]

    def _rounded(self, *parts: Expr) -> list[Expr]:
        """To 53 bits, with ties to even. The last of those is to `low` what the first is to `high`."""
        k, (high, middle, low) = self._k, _carried(*parts)
        leading = k.cast(high & ~(high >> 1) | 4, Type.F32)  # without a run of ones, which might round up
        unit = k.cast(k.bitcast(k.bitcast(leading, Type.U32) & 0x7F800000, Type.F32), Type.U32)
        return [high, middle, low + (unit >> 1) - 1 + self._any(low & unit) & ~(unit - 1)]

    def _any(self, bits: Expr) -> Expr:
        return self._k.min(bits, 1)


def _carried(high: Expr, middle: Expr, low: Expr) -> list[Expr]:
    middle += low >> 30
    return [high + (middle >> 22), middle & (1 << 22) - 1, low & (1 << 30) - 1]


def _nearest(k: Builder, upper: Expr, lower: Expr) -> Expr:
    """To 24 bits in units of 2⁻¹⁶ and 24 in units of 2⁻⁴⁰. Only the addition rounds."""
    return k.cast(upper, Type.F32) * 2.0**-16 + k.cast(lower, Type.F32) * 2.0**-40
