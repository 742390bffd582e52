"""How quantised weights lie in memory, and how a kernel dequantises them as it loads.

As with floats, the layout follows from the weights, the device and the precision alone. So one copy serves
a matrix-vector product, a matmul of many rows and an embedding lookup.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div
from litefuse.ir.ops.dequantize import Dequantize, Integers
from litefuse.kernels.candidate import Task
from litefuse.kernels.views import Computed, Index, Memory, Reshaped, View
from litefuse.lang import Builder, Expr, Space

PACKED_AT_ONCE = 1 << 20
"""In bytes. So many stay in a processor's cache between the steps of reordering them."""


class PackedLayout(NamedTuple):
    """Weights [n, k] as tiles of 32-bit words, padded with zeros.

    For multiply-adds, a tile is one word of neighbouring depths for each of 8 columns.

    For tensor cores it is 16 columns and 512 bytes, which a warp loads at once. Each lane's 16 bytes are its
    own fragments of the first operand: two words for either of its columns. The two depths that share a
    register lie 16 bits apart, so that one mask and one subtraction turn them into fp16, as in Marlin.
    """

    n: int
    k: int
    integers: Integers
    block: int
    in_fragments: bool

    @property
    def per_word(self) -> int:
        return 32 // self.integers.bits

    @property
    def columns(self) -> int:
        """Of a tile, as are `depths`."""
        return 16 if self.in_fragments else 8

    @property
    def depths(self) -> int:
        return self.per_word * (8 if self.in_fragments else 1)

    @property
    def shape(self) -> Shape:
        words = self.columns * self.depths // self.per_word
        return ceil_div(self.n, self.columns), ceil_div(self.k, self.depths), words

    @property
    def joined_blocks(self) -> int:
        """Those of one tile, whose scales a thread loads as one vector."""
        return self.depths // self.block if self.in_fragments and self.depths % self.block == 0 else 1

    @property
    def scales_shape(self) -> Shape:
        runs = ceil_div(self.k, self.block * self.joined_blocks)
        return ceil_div(self.n, self.columns), runs, self.columns * self.joined_blocks

    def locate(self, column: Expr, depth: Expr) -> tuple[tuple[Expr, Expr, Expr], Expr]:
        """The coordinates of a weight's word, and its first bit there."""
        (across, x), (down, y) = divmod(column, self.columns), divmod(depth, self.depths)
        if not self.in_fragments:
            return (across, down, x), y * self.integers.bits
        (lower, line), (register, within) = divmod(x, 8), divmod(y, 8)
        (quarter, odd), (word, place) = divmod(within, 2), divmod(register, self.per_word // 2)
        inner = line * 16 + quarter * 4 + lower * 2 + word
        return (across, down, inner), place * self.integers.bits + odd * 16

    def locate_scale(self, column: Expr, depth: Expr) -> tuple[Expr, Expr, Expr]:
        across, x = divmod(column, self.columns)
        run, block = divmod(depth // self.block, self.joined_blocks)
        lower, line = divmod(x, 8)
        return across, run, (line * (self.columns // 8) + lower) * self.joined_blocks + block

    def pack(self, stored: Array) -> Array:
        result = np.empty(self.shape, np.uint32)
        row_bytes = self.shape[1] * self.depths * self.integers.bits // 8
        step = ceil_div(PACKED_AT_ONCE, self.columns * row_bytes)
        for first in range(0, len(result), step):
            tiles = result[first : first + step]
            rows = stored[first * self.columns : (first + step) * self.columns]
            words = _padded(rows, len(tiles) * self.columns, row_bytes).view(np.uint32)
            if self.in_fragments:
                quarters = self._by_quarter(words).reshape(4, len(tiles), 2, 8, -1, 2).view(np.uint64)
                moved = quarters[..., 0].transpose(1, 4, 3, 0, 2)
                tiles.view(np.uint64).reshape(moved.shape)[...] = moved
            else:
                tiles[...] = words.reshape(len(tiles), 8, -1).transpose(0, 2, 1)
        return result

    def _by_quarter(self, words: Array) -> Array:
        """Deals each four words' pairs of depths out to the four threads that share a column."""
        bits, sources = self.integers.bits, np.ascontiguousarray(words.reshape(-1, 4).T)
        quarters, field = np.zeros_like(sources), np.empty_like(sources[0])
        for place, quarter, odd in product(range(self.per_word // 2), range(4), range(2)):
            word, old = divmod((8 * place + 2 * quarter + odd) * bits, 32)
            new = place * bits + 16 * odd
            (np.left_shift if new > old else np.right_shift)(sources[word], abs(new - old), out=field)
            field &= (1 << bits) - 1 << new
            quarters[quarter] |= field
        return quarters

    def pack_scales(self, scales: Array) -> Array:
        across, runs, _ = self.scales_shape
        whole = _padded(scales, across * self.columns, runs * self.joined_blocks)
        moved = whole.reshape(across, -1, 8, runs, self.joined_blocks).transpose(0, 3, 2, 1, 4)
        return moved.reshape(self.scales_shape)


def _padded(matrix: Array, rows: int, columns: int) -> Array:
    if matrix.shape != (rows, columns):
        matrix = np.pad(matrix, [(0, rows - matrix.shape[0]), (0, columns - matrix.shape[1])])
    return np.ascontiguousarray(matrix)


def read_tile(k: Builder, memory: Memory, at: tuple[Expr, Expr, Expr], where: Expr | bool = True) -> Expr:
    """Of words or scales. It is zero beyond the last tile of either axis."""
    buffer = k.parameter(memory, memory.dtype, memory.size, Space.CONSTANT)
    return k.load(
        buffer, k.ravel(at, memory.shape), (at[0] < memory.shape[0]) & (at[1] < memory.shape[1]) & where
    )


class PackedWeights:
    """Scales by block are part of an element. Those by channel are left to multiply a sum, once."""

    def __init__(self, view: Computed, in_fragments: bool) -> None:
        assert isinstance(view.op, Dequantize)
        self._stored, self._scales, *self._zeros = (x for x in view.inputs if isinstance(x, Memory))
        (n, nbytes), integers = self._stored.shape, view.op.integers
        self.layout = PackedLayout(n, nbytes * 8 // integers.bits, integers, view.op.block, in_fragments)
        self.has_blocks, self.has_zero_points = self._scales.shape[1] > 1, bool(self._zeros)

    @staticmethod
    def of(view: View, task: Task) -> PackedWeights | None:
        while isinstance(view, Reshaped):
            view = view.inner
        if not (isinstance(view, Computed) and isinstance(view.op, Dequantize)):
            return None
        return PackedWeights(view, task.fp16 and task.capabilities.fragments)

    @property
    def words(self) -> Memory:
        return self._form(self._stored, self.layout.shape, np.uint32, self.layout.pack)

    @property
    def block_scales(self) -> Memory:
        return self._by_block(self._scales)

    @property
    def nbytes(self) -> int:
        return self._stored.nbytes + self._scales.nbytes

    def _by_block(self, table: Memory) -> Memory:
        return self._form(table, self.layout.scales_shape, table.dtype, self.layout.pack_scales)

    def _form(
        self, source: Memory, shape: Shape, dtype: np.typing.DTypeLike, pack: Callable[[Array], Array]
    ) -> Memory:
        return source.form(self.layout, shape, np.dtype(dtype), pack)

    def element(self, k: Builder, column: Expr, depth: Expr) -> Expr:
        """Zero beyond the last column or depth."""
        layout = self.layout
        word, bit = layout.locate(column, depth)
        value, block = (
            k.bit_field(read_tile(k, self.words, word), bit, *layout.integers),
            layout.locate_scale(column, depth),
        )
        for zeros in self._zeros:
            value = k.select(depth < layout.k, value - read_tile(k, self._by_block(zeros), block), 0.0)
        return value * read_tile(k, self.block_scales, block) if self.has_blocks else value

    def channel_scale(self, k: Builder, column: Expr) -> Expr:
        if self.has_blocks:
            return k.value(1.0)
        return self._scales.at(k, (self.layout.n,), [k.min(column, self.layout.n - 1)])


@dataclass(eq=False)
class QuantizedTable(Reshaped):
    """A table of embeddings in a matmul's layout, since it may be the output layer's weights too."""

    in_fragments: bool

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        assert isinstance(self.inner, Computed)
        weights = PackedWeights(self.inner, self.in_fragments)
        sizes = weights.layout.n, weights.layout.k
        row, depth = (
            k.min(k.max(x, 0), size - 1) for x, size in zip(index.within(sizes), sizes, strict=True)
        )
        return weights.element(k, row, depth) * weights.channel_scale(k, row)
