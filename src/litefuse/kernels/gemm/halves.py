"""Weights as pairs of fp16 values. First a power of two brings each column to the top of fp16's range."""

from collections.abc import Callable
from functools import partial

import numpy as np

from litefuse._support.numeric import Array, DType, Shape, round_up
from litefuse.kernels.gemm.packing import COLUMNS, Layout, read_packed
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr
from litefuse.lang.halves import LOW_SCALE

TOP_EXPONENT = 15
"""A column's largest weight becomes less than this power of two, and at least half of it."""
RUN, TURN = 4, 16
"""The depths of one thread in an MMA, and of all four."""


def fit_halves(weights: Array) -> bool:
    """Whether all keep their bits, and their scales are ordinary floats."""
    sizes = np.abs(weights, dtype=np.float32)
    largest = sizes.max()
    return bool(2.0**-60 < largest < 2.0**60 and not ((sizes < largest * 2.0**-32) & (sizes > 0)).any())


def _scales(shape: tuple[int, int, int], weights: Array) -> Array:
    rows = weights.reshape(shape)
    largest = np.maximum(rows.max(-1), -rows.min(-1)).astype(np.float32)
    scales: Array = np.ldexp(np.float32(1), np.maximum(np.frexp(largest)[1] - TOP_EXPONENT, -120))
    return scales


def _pack(shape: tuple[int, int, int], layout: Layout, weights: Array) -> Array:
    (batch, n, depth), parts = shape, layout.depths // TURN
    scaled = np.zeros((batch, n, round_up(depth, TURN)), np.float32)
    np.divide(weights.reshape(shape), _scales(shape, weights)[..., None], scaled[..., :depth])
    runs = scaled.reshape(batch, n, -1, RUN)
    halves = np.empty((*runs.shape[:3], parts, RUN), np.float16)
    halves[..., 0, :] = high = runs.astype(np.float16)
    if parts > 1:
        halves[..., 1, :] = (runs - high) * np.float32(LOW_SCALE)
    return layout.pack(halves)


class HalvedWeights:
    """Weights [batch, n, k]. A thread's parts of a turn are one vector. Those in fp16 have no low part."""

    def __init__(self, weights: Memory, shape: tuple[int, int, int]) -> None:
        (batch, n, depth), self.parts = shape, 1 if weights.dtype == np.float16 else 2
        halves, half = self.parts * round_up(depth, TURN), np.dtype(np.float16)
        layout = Layout(batch, n, halves, half, COLUMNS, self.parts * TURN)

        def form(name: str, size: Shape, dtype: DType, make: Callable[[Array], Array]) -> Memory:
            label = name + "x".join(map(str, shape))
            return weights.form(label, size, dtype, make, label)

        self.memory = form("halves", layout.shape, half, partial(_pack, shape, layout))
        self._scales = form("scales", (batch, n), np.dtype(np.float32), partial(_scales, shape))

    def run(self, k: Builder, batch: Expr, column: Expr, number: Expr) -> list[Expr]:
        """The high parts of a run of depths, and then any low ones."""
        count = self.parts * RUN
        return [
            read_packed(k, self.memory, batch, column, number * count + i, k.pool.true) for i in range(count)
        ]

    def scale(self, k: Builder, batch: Expr, column: Expr) -> Expr:
        """What the column's parts must be multiplied by."""
        return self._scales.at(k, self._scales.shape, (batch, column), column < self._scales.shape[1])
