"""How the copy engine brings a dense layer's weights into a stage, and where the MMAs then find them.

A warp's 16 columns come even ones first, so that each thread's two are neighbours.
"""

from abc import ABC, abstractmethod

import numpy as np

from litefuse._support.numeric import Array, ceil_div
from litefuse.kernels.gemm.packing import packed
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space, clusters
from litefuse.lang.cluster_ir import Element
from litefuse.lang.ir import Lines

LINE = 64
"""Depths in a line of shared memory, and columns of a warpgroup."""


class Weights(ABC):
    """A ring of stages, each with `depth` depths for `across` warpgroups."""

    def __init__(self, k: Builder, gemm: Gemm, stages: int, depth: int, across: int) -> None:
        self._k, self._gemm, self._depth, self._across = k, gemm, depth, across
        self._stage = depth * across * LINE
        self._shared, self.stage_bytes = k.shared(np.float16, stages * self._stage), 2 * self._stage

    @abstractmethod
    def load(self, stage: Expr, left: Expr, first_depth: Expr, barrier: Element) -> None: ...

    @abstractmethod
    def lines(self, stage: Expr, warpgroup: Expr, depth: int) -> Lines: ...


class Squares(Weights):
    """They lie in memory just as a stage holds them, so that each warpgroup's are one plain copy."""

    def load(self, stage: Expr, left: Expr, first_depth: Expr, barrier: Element) -> None:
        k, squares, count = self._k, in_squares(self._gemm), self._depth * LINE
        source = k.parameter(squares, squares.dtype, squares.size, Space.CONSTANT)
        for side in range(self._across):
            strip = k.min(left // LINE + side, squares.shape[0] - 1)
            start = Element(source, (strip * (squares.shape[1] * LINE) + first_depth) * LINE)
            clusters.bulk_copy(k, self._shared, stage * self._stage + side * count, start, count, barrier)

    def lines(self, stage: Expr, warpgroup: Expr, depth: int) -> Lines:
        line, within = divmod(depth, LINE)
        start = stage * self._stage + (warpgroup * self._depth + line * LINE) * LINE + within
        return Lines(self._shared.buffer, start)


class Strips(Weights):
    """In the layout that all families share, which the copy engine takes longer over."""

    def __init__(self, k: Builder, gemm: Gemm, stages: int, depth: int, across: int) -> None:
        super().__init__(k, gemm, stages, depth, across)
        assert gemm.weights
        weights = packed(gemm.weights, gemm.layout)
        _, strips, tiles, self._columns, self._run = weights.shape
        strip, pairs = tiles * self._columns * self._run, self._columns // 2
        self._boxes = clusters.Boxes(  # by warp, odd column, strip, pair of columns and depth
            k,
            k.parameter(weights, weights.dtype, weights.size, Space.CONSTANT),
            (strips // 2, 2, 2, pairs, strip - (self._columns - 1) * self._run),
            (2 * strip, self._run, strip, 2 * self._run),
            (4 * across, 2, 2, pairs, self._run),
        )

    def load(self, stage: Expr, left: Expr, first_depth: Expr, barrier: Element) -> None:
        for depth in range(0, self._depth, self._run):
            corner = left // 16, 0, 0, 0, (first_depth + depth) * self._columns
            self._boxes.load(corner, self._shared, self.lines(stage, self._k.value(0), depth).start, barrier)

    def lines(self, stage: Expr, warpgroup: Expr, depth: int) -> Lines:
        run, within = divmod(depth, self._run)
        start = stage * self._stage + (warpgroup + run * self._across) * (LINE * self._run) + within
        return Lines(self._shared.buffer, start, line_bytes=2 * self._run)


def form_for(gemm: Gemm) -> type[Weights]:
    """Other plans may hold the strips too. Only of float32 weights are both forms no larger than the file."""
    assert gemm.weights
    return Squares if gemm.weights.dtype == np.float32 and gemm.task.reads_wide is None else Strips


def in_squares(gemm: Gemm) -> Memory:
    """Swizzled squares of columns by depths, padded with zeros. No tile or sequence length changes them."""
    weights, n, k = gemm.weights, gemm.n, gemm.k
    assert weights
    shape = ceil_div(n, LINE), ceil_div(k, LINE), LINE, LINE

    def pack(values: Array) -> Array:
        padded = np.zeros((shape[0] * LINE, shape[1] * LINE), np.float16)
        padded[:n, :k] = values.reshape(n, k)
        source = padded.view("V16").reshape(shape[0], 4, 8, 2, shape[1], 8).transpose(2, 5, 0, 4, 1, 3)
        squares = np.empty((*source.shape[2:], 8, 8), "V16")
        for line, piece in np.ndindex(8, 8):
            squares[..., line, piece ^ line] = source[line, piece]
        return squares.view(np.float16).reshape(shape)

    return weights.form(Squares, shape, np.dtype(np.float16), pack, f"squares {n}x{k}")
