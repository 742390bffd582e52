"""Floats as two fp16 values, `high + low`, of which three products hold about 22 bits.

First a power of two brings each column of the weights, and each row of a few of the input's depths, to the
top of fp16's range. There a value keeps all those bits unless it is under 2⁻¹⁷ of the largest.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div
from litefuse.kernels.gemm.bulk.weights import RUN, SwizzledLayout
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Derived, Memory
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.short_floats import finite_half2, halves_of

STEP = 16
"""The depths of one MMA. A column's high parts of them and its low ones make a line of as many words."""
TOP, HEADROOM = 15, 8
"""Scaled values are less than 2^TOP. Sums are held 2^HEADROOM times smaller than with weights of up to 1."""
LEAST_EXPONENT = -108
"""Of a row's largest value. For a smaller one, no float would undo the scale."""
BLOCK_VALUES = 1 << 16
"""So many weights are worked on at a time, within the processor's cache."""


def are_even(weights: Array) -> bool:
    """Whether each input counts for each column. Only then may a huge one cost its neighbours digits."""
    channels = np.zeros(weights.shape[-1], np.float32)
    for block in _blocks(weights.shape):
        sizes = np.abs(weights[block], dtype=np.float32).reshape(block.stop - block.start, -1)
        largest = sizes.max(1)
        if not ((sizes.min(1) > largest * 2.0**-32) & (largest > 2.0**-60) & (largest < 2.0**60)).all():
            return False
        sizes /= largest[:, None]
        channels = np.maximum(channels, sizes.reshape(-1, len(channels)).max(0))
    return bool(channels.min() > 2.0**-12)


def _blocks(shape: Shape) -> list[slice]:
    count = max(1, BLOCK_VALUES // int(np.prod(shape[1:])))
    return [slice(first, min(first + count, shape[0])) for first in range(0, shape[0], count)]


def _exponents(rows: Array) -> Array:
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
        weights = weights.reshape(self.n, self.taps, self.channels)
        chunks = ceil_div(self.channels, self.turn_channels)
        scaled = np.zeros((self.padded_n, self.taps, chunks * self.turn_channels), np.float32)
        scales = np.ldexp(np.float32(1), TOP - _exponents(weights.reshape(self.n, -1)))
        np.multiply(weights, scales[:, None, None], scaled[: self.n, :, : self.channels])
        high = scaled.astype(np.float16)
        low = (scaled - high).astype(np.float16)
        runs = self.padded_n // RUN
        words = np.empty((runs, 4, 2, 4, chunks, self.taps, self.turn_channels // STEP, 2, 2, 4), np.uint32)
        for part, halves in enumerate((high, low)):
            bits = halves.view(np.uint16).reshape(runs, 2, 4, 4, self.taps, chunks, -1, 2, 2, 4)
            if self.turn_taps > 1:  # as `Input.floats` deals out the channels
                bits = np.moveaxis(bits.reshape(*bits.shape[:-3], 4, 2, 2), -3, -1)
            bits = bits.transpose(8, 0, 2, 1, 3, 5, 4, 6, 7, 9).astype(np.uint32)
            words[..., part, :, :] = bits[0] | bits[1] << 16
        return self.lines.pack(words)


def halved(weights: Memory, layout: HalvesLayout) -> Memory:
    if layout not in weights.forms:
        label, lines = "swizzled halves " + "x".join(map(str, layout)), layout.lines
        weights.forms[layout] = Derived(lines.shape, lines.dtype, layout.pack, weights, label=label)
    return weights.forms[layout]


def _column_scales(n: int, weights: Array) -> Array:
    scales: Array = np.ldexp(np.float32(1), _exponents(weights.reshape(n, -1)) + HEADROOM)
    return scales


def column_scales(weights: Memory, n: int) -> Memory:
    """What each column's sums must be multiplied by."""
    label = f"column_scales {n}"
    if label not in weights.forms:
        make = partial(_column_scales, n)
        weights.forms[label] = Derived((n,), np.dtype(np.float32), make, weights, label=label)
    return weights.forms[label]


class ScaledRows:
    """A thread's floats of two rows in turn, as matrix loads give them. Four threads have each row."""

    def __init__(self, k: Builder, values: Sequence[Expr]) -> None:
        self._k, self._values = k, values
        # Additions are quicker than maxima, and overrate a row by a few bits at most.
        sizes = [pairwise(operator.add, [k.call("abs", x) for x in values[row::2]]) for row in range(2)]
        largest = combine_in_team(k, sizes, k.max, 4)
        powers = [k.bitcast(k.max(x, 2.0**LEAST_EXPONENT), Type.U32) & 0x7F800000 for x in largest]
        inverses = [power - (TOP - 1 << 23) for power in powers]
        self._scales = [k.bitcast(254 * 2**23 - inverse, Type.F32) for inverse in inverses]
        self.factors = [k.bitcast(inverse, Type.F32) * 2.0 ** -(TOP + HEADROOM) for inverse in inverses]
        """What each row's products must be multiplied by."""
        k.evaluate(self._scales)

    def split(self) -> list[tuple[list[Expr], list[Expr]]]:
        """Each step's high parts and low ones, as an MMA takes them.

        An infinity is in the low part alone. With the weights' low parts, of either sign, it would make NaN.
        """
        k, highs, lows = self._k, [], []
        for first in range(0, len(self._values), 4):
            for row, scale in enumerate(self._scales):
                even, odd = (self._values[first + row + i] * scale for i in (0, 2))
                highs.append(finite_half2(even, odd))
                rounded = halves_of(highs[-1])
                lows.append(k.half2(even - rounded[0], odd - rounded[1]))
        k.evaluate([*highs, *lows])
        return [(highs[first : first + 4], lows[first : first + 4]) for first in range(0, len(highs), 4)]
