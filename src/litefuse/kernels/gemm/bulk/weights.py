"""Weights that lie in memory just as a stage holds them, so that a turn's are one plain bulk copy."""

from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, DType, Shape, ceil_div
from litefuse.kernels.views import Memory

RUN = 32
"""Among so many columns, each thread's 8 sums of a row belong to neighbouring ones."""


class SwizzledLayout(NamedTuple):
    """Weights [n, taps, channels] by turn, strip of 8 columns, tap, column and depth, padded with zeros."""

    n: int
    taps: int
    channels: int
    dtype: DType
    padded_n: int
    line_bytes: int
    turn_taps: int

    @property
    def shape(self) -> Shape:
        depths = self.line_bytes // self.dtype.itemsize
        turns = ceil_div(self.channels, depths) * self.taps // self.turn_taps
        return turns, self.padded_n // 8, self.turn_taps, 8, depths

    def pack(self, weights: Array) -> Array:
        depths, pieces = self.shape[-1], self.line_bytes // 16
        chunks, laps = ceil_div(self.channels, depths), self.taps // self.turn_taps
        padded = np.zeros((self.padded_n, self.taps, chunks * depths), self.dtype)
        padded[: self.n, :, : self.channels] = weights.reshape(self.n, self.taps, self.channels)
        # A run's column 8 * pair + 2 * strip + odd goes to line 2 * pair + odd of that strip.
        source = padded.view("V16").reshape(-1, 4, 4, 2, laps, self.turn_taps, chunks, pieces)
        source = source.transpose(1, 3, 6, 4, 0, 2, 5, 7)
        packed = np.empty((*source.shape[2:-1], 8, pieces), "V16")
        for line, piece in np.ndindex(8, pieces):
            packed[..., line, piece ^ line * pieces // 8] = source[line // 2, line % 2, ..., piece]
        return packed.view(self.dtype).reshape(self.shape)


def swizzled(weights: Memory, layout: SwizzledLayout) -> Memory:
    label = "swizzled " + "x".join(map(str, layout))
    return weights.form(layout, layout.shape, layout.dtype, layout.pack, label)
