"""Weights as pairs of fp16 values, which lie as the threads of an MMA hold them."""

from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div
from litefuse.kernels.gemm.bulk.halves import BLOCK_VALUES, STEP, scaled_halves
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr
from litefuse.lang.halves import LOW_SCALE
from litefuse.lang.ir import WARP


class Layout(NamedTuple):
    """Weights [batch, n, taps, channels] by strip, step, part, thread and word. Taps run fastest."""

    batch: int
    n: int
    taps: int
    channels: int
    strip: int
    """The columns of a warp: 16, or 8 that are stacked."""

    @property
    def shape(self) -> Shape:
        return self.batch, ceil_div(self.n, self.strip), ceil_div(self.channels, STEP) * self.taps, 2, WARP, 4

    def pack(self, weights: Array) -> Array:
        packed, chunks = np.empty(self.shape, np.uint32), ceil_div(self.channels, STEP)
        strips = ceil_div(BLOCK_VALUES, self.strip * self.taps * self.channels)
        for matrix, target in zip(weights.reshape(self[:4]), packed, strict=True):
            for first in range(0, len(target), strips):
                own, block = matrix[first * self.strip :][: strips * self.strip], target[first:][:strips]
                halves = scaled_halves(own, (len(block) * self.strip, self.taps, chunks * STEP), LOW_SCALE)
                halves = _stacked(*halves) if self.strip == 8 else halves
                words = halves.view(np.uint32).reshape(2, len(block), 8, 2, self.taps, chunks, 2, 4)
                block = block.reshape(len(block), chunks, self.taps, 2, 8, 4, 2, 2)
                for lower, later in np.ndindex(2, 2):
                    block[..., later, lower] = words[:, :, :, lower, :, :, later].transpose(1, 4, 3, 0, 2, 5)
        return packed


def _stacked(high: Array, low: Array) -> Array:
    """For the input's high parts and for its low ones. Each column's main product has a row, and its
    corrections the next. The least number stands for zero, which would turn an infinity into NaN."""
    return np.stack([np.stack([high, low], 1), np.stack([high & 0x8000 | 1, high], 1)])


class HeldHalves:
    def __init__(self, weights: Memory, layout: Layout) -> None:
        label, word = "split " + "x".join(map(str, layout)), np.dtype(np.uint32)
        self.memory, self._strip = weights.form(layout, layout.shape, word, layout.pack, label), layout.strip

    def words(self, k: Builder, batch: Expr, column: Expr, step: Expr, part: int) -> list[Expr]:
        """The high parts or the low ones. Any finite weights stand in for those beyond the ends."""
        shape = self.memory.shape
        at = (
            batch,
            k.min(column // self._strip, shape[1] - 1),
            k.min(step, shape[2] - 1),
            part,
            k.thread % WARP,
        )
        return [self.memory.at(k, shape, (*at, i)) for i in range(4)]
