"""How constant weights lie in memory.

A weight's layout follows from its shape, the device and the precision, and never from a kernel's tile. So
a model's plans can share their weights, whatever their batch or sequence length. Only a convolution on tensor
cores has a choice, of two: see `Gemm.layout_for`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, DType, Shape, ceil_div, power_of_two_from
from litefuse.kernels.views import Index, Memory, Reshaped
from litefuse.lang import Builder, Expr, Space

COLUMNS = 8
"""Those of a tensor core's fragment. Four depths of so many floats fill a cache line."""
TURN_BYTES = 64
"""Of one column: a vector for each of the four threads that share it in a tensor core's product."""


class Layout(NamedTuple):
    """Weights [batch, n, k] as dense tiles of `columns` × `depths`, padded with zeros."""

    batch: int
    n: int
    k: int
    dtype: DType
    columns: int
    depths: int

    @property
    def shape(self) -> Shape:
        tiles = ceil_div(self.n, self.columns), ceil_div(self.k, self.depths)
        return self.batch, *tiles, self.columns, self.depths

    def pack(self, weights: Array) -> Array:
        """Without padding it is only a view, which whoever uploads it converts in one pass."""
        batch, across, down, columns, depths = self.shape
        whole = weights.reshape(batch, self.n, self.k)
        if (across * columns, down * depths) != (self.n, self.k):
            padded = np.zeros((batch, across * columns, down * depths), self.dtype)
            padded[:, : self.n, : self.k] = whole
            whole = padded
        return whole.reshape(batch, across, columns, down, depths).transpose(0, 1, 3, 2, 4)


def canonical_tile(n: int, k: int, dtype: DType, for_tensor_cores: bool) -> tuple[int, int]:
    """Tensor cores take vectors along the depth, and multiply-adds take them along the columns."""
    if for_tensor_cores:
        return COLUMNS, TURN_BYTES // dtype.itemsize if k > 8 else 8
    return min(COLUMNS, power_of_two_from(n)), 1


def read_packed(k: Builder, packed: Memory, batch: Expr, column: Expr, depth: Expr, where: Expr) -> Expr:
    """Zero beyond the last column or depth."""
    _, strips, tiles, columns, depths = packed.shape
    (across, x), (down, y) = divmod(column, columns), divmod(depth, depths)
    # The load itself gives the zeros. A choice after it would keep it from being copied or used as it is.
    buffer = k.parameter(packed, packed.dtype, packed.size, Space.CONSTANT)
    offset = k.ravel((batch, across, down, x, y), packed.shape)
    return k.load(buffer, offset, (across < strips) & (down < tiles) & where)


def packed(weights: Memory, layout: Layout) -> Memory:
    label = "x".join(map(str, layout))
    return weights.form(layout, layout.shape, layout.dtype, layout.pack, label)


@dataclass(eq=False)
class PackedTable(Reshaped):
    """A table of embeddings that is also a matmul's weights, read where that has packed them."""

    layout: Layout

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        assert self.constant
        batch, column, depth = index.within(self.layout[:3])
        return read_packed(k, packed(self.constant, self.layout), batch, column, depth, where)
