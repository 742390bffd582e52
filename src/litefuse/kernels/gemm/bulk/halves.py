"""Floats as two fp16 values, `high + low`, of which three products hold about 22 bits.

First a power of two brings each column of the weights, and each row of a few of the input's depths, to the
top of fp16's range. There a value keeps all those bits unless it is under 2⁻¹⁷ of the largest.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div, round_up
from litefuse.kernels.gemm.bulk.weights import RUN, SwizzledLayout
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import Lines
from litefuse.lang.short_floats import finite_half2, halves_of

STEP = 16
"""The depths of one MMA. A column's high parts of them and its low ones make a line of as many words."""
TOP, HEADROOM = 15, 8
"""Scaled values are less than 2^TOP. Sums are held 2^HEADROOM times smaller than with weights of up to 1."""
LEAST_EXPONENT = -108
"""Of a row's largest value. For a smaller one, no float would undo the scale."""
REBIAS = 112
"""Between the exponents of float32 and of fp16."""
ORDER = np.arange(STEP).reshape(2, 2, 4).swapaxes(1, 2).ravel()
"""A matrix load gives a thread every fourth depth, and an MMA takes them in pairs."""
BLOCK_VALUES = 1 << 16
"""So many weights are worked on at a time, within the processor's cache."""


def are_even(weights: Array) -> bool:
    """Whether each input counts for each column. Only then may a huge one cost its neighbours digits."""
    channels = np.zeros(weights.shape[-1], np.float32)
    for block in _blocks(weights.shape):
        sizes = np.abs(weights[block], dtype=np.float32).reshape(block.stop - block.start, -1)
        largest = sizes.max(1)
        if not ((sizes.min(1) > largest * 2.0**-32) & (largest > 2.0**-60) & (largest < 2.0**24)).all():
            return False
        sizes /= largest[:, None]
        channels = np.maximum(channels, sizes.reshape(-1, len(channels)).max(0))
    return bool(channels.min() > 2.0**-12)


def _per_block(shape: Shape) -> int:
    return max(1, BLOCK_VALUES // int(np.prod(shape[1:])))


def _blocks(shape: Shape) -> list[slice]:
    count = _per_block(shape)
    return [slice(first, min(first + count, shape[0])) for first in range(0, shape[0], count)]


def row_exponents(rows: Array) -> Array:
    exponents: Array = np.frexp(np.maximum(rows.max(-1), -rows.min(-1)).astype(np.float32))[1]
    return exponents


class HalvesLayout(NamedTuple):
    """Weights [n, taps, channels] as a `SwizzledLayout` with a line for each step.

    The sums of a thread's row then belong to four neighbouring columns in each half of a run.
    """

    n: int
    taps: int
    channels: int
    padded_n: int
    turn_channels: int
    turn_taps: int

    @property
    def lines(self) -> SwizzledLayout:
        steps, chunks = self.turn_channels // STEP, ceil_div(self.channels, self.turn_channels)
        n, word = self.padded_n, np.dtype(np.uint32)
        return SwizzledLayout(n, chunks * self.taps * steps, STEP, word, n, 4 * STEP, self.turn_taps * steps)

    def pack(self, weights: Array) -> Array:
        """A few runs at a time, within the processor's cache."""
        weights, lines = weights.reshape(self.n, self.taps, self.channels), self.lines
        chunks, steps = ceil_div(self.channels, self.turn_channels), self.turn_channels // STEP
        packed, count = np.zeros(lines.shape, lines.dtype), round_up(_per_block(weights.shape), RUN)
        for first in range(0, self.n, count):
            own, n = weights[first : first + count], min(count, round_up(self.n - first, RUN))
            halves = scaled_halves(own, (n, self.taps, chunks * self.turn_channels), 1)
            halves = halves.reshape(2, n // RUN, 2, 4, 4, self.taps, chunks, steps, STEP)
            halves = halves.transpose(1, 3, 2, 4, 6, 5, 7, 0, 8)
            if self.turn_taps == 1:
                halves = np.take(halves, ORDER, axis=-1)
            words = np.ascontiguousarray(halves).view(np.uint32)
            packed[:, first // 8 : (first + n) // 8] = lines._replace(n=n, padded_n=n).pack(words)
        return packed


def scaled_halves(weights: Array, shape: Shape, low_scale: float) -> Array:
    """The bits of the high parts and of the low ones, for some columns that are padded to this shape.

    NumPy's own conversion would take ten times as long. These floats are 2^REBIAS times too small, so they
    have fp16's exponents, and the same subnormal numbers.
    """
    floats, (n, _, channels) = np.zeros(shape, np.float32), weights.shape
    scales = np.ldexp(np.float32(1), TOP - REBIAS - row_exponents(weights.reshape(n, -1)))
    np.multiply(weights, scales[:, None, None], floats[:n, :, :channels])
    bits = np.empty((2, *floats.shape), np.uint32)
    np.add(floats.view(np.uint32), 0x1000, bits[0])
    bits[0] &= 0xFFFFE000
    np.subtract(floats, bits[0].view(np.float32), bits[1].view(np.float32))
    bits[1].view(np.float32)[...] *= np.float32(low_scale)
    bits[1] += 0x1000
    halves: Array = (bits >> 13).astype(np.uint16)
    halves |= np.signbit(bits.view(np.float32)).astype(np.uint16) << 15
    return halves


def halved(weights: Memory, layout: HalvesLayout) -> Memory:
    label, lines = "swizzled halves " + "x".join(map(str, layout)), layout.lines
    return weights.form(layout, lines.shape, lines.dtype, layout.pack, label)


def _column_scales(n: int, weights: Array) -> Array:
    scales: Array = np.ldexp(np.float32(1), row_exponents(weights.reshape(n, -1)) + HEADROOM)
    return scales


def column_scales(weights: Memory, n: int) -> Memory:
    """What each column's sums must be multiplied by."""
    label = f"column_scales {n}"
    make = partial(_column_scales, n)
    return weights.form(label, (n,), np.dtype(np.float32), make, label)


def growth(steps: int, are_short: bool) -> float:
    """What makes up for the truncation of so many steps' sums, which takes about 2⁻²⁶ of them each.

    Short weights get none, since whole numbers must stay exact.
    """
    return 1.0 if are_short else 1 + (steps + 2) // 7 * 2.0**-23


def scales_for(k: Builder, power: Expr) -> tuple[Expr, Expr]:
    """By the exponent's bits of the largest value: the scale, and what the products must be multiplied by."""
    inverse = power - (TOP - 1 << 23)
    return k.bitcast(254 * 2**23 - inverse, Type.F32), k.bitcast(inverse, Type.F32) * 2.0 ** -(TOP + HEADROOM)


def split_pair(k: Builder, pair: Sequence[Expr], low_scale: float = 1) -> tuple[Expr, Expr]:
    """The high parts of two scaled floats, and the low ones.

    An infinity is in the low part alone. With the weights' low parts, of either sign, it would make NaN.
    """
    highs = finite_half2(*pair)
    lows = [x - rounded for x, rounded in zip(pair, halves_of(highs), strict=True)]
    return highs, k.half2(*(lows if low_scale == 1 else (x * low_scale for x in lows)))


def three_products(
    inputs: Sequence[Sequence[Lines | list[Expr]]], weights: Sequence[Sequence[Lines]]
) -> list[tuple[Lines | list[Expr], Lines]]:
    """Of each step's high parts and low ones. Tensor cores round sums towards zero, so the small go first."""
    steps = list(zip(inputs, weights, strict=True))
    small = [pair for a, b in steps for pair in ((a[1], b[0]), (a[0], b[1]))]
    return [*small, *((a[0], b[0]) for a, b in steps)]


class ScaledRows:
    """A thread's floats of two rows in turn, as matrix loads give them. Four threads have each row."""

    def __init__(self, k: Builder, values: Sequence[Expr]) -> None:
        self._k, self._values = k, values
        # Additions are quicker than maxima, and overrate a row by a few bits at most.
        sizes = [pairwise(operator.add, [k.call("abs", x) for x in values[row::2]]) for row in range(2)]
        largest = combine_in_team(k, sizes, k.max, 4)
        powers = [k.bitcast(k.max(x, 2.0**LEAST_EXPONENT), Type.U32) & 0x7F800000 for x in largest]
        self._scales, self.factors = map(list, zip(*(scales_for(k, x) for x in powers), strict=True))
        k.evaluate(self._scales)

    def split(self) -> list[tuple[list[Expr], list[Expr]]]:
        """Each step's high parts and low ones, as an MMA takes them."""
        pairs = [
            split_pair(self._k, [self._values[first + row + i] * scale for i in (0, 2)])
            for first in range(0, len(self._values), 4)
            for row, scale in enumerate(self._scales)
        ]
        highs, lows = map(list, zip(*pairs, strict=True))
        self._k.evaluate([*highs, *lows])
        return [(highs[first : first + 4], lows[first : first + 4]) for first in range(0, len(highs), 4)]
