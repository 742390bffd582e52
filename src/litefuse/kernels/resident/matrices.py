"""Finds the strides of a view that only slices, reshapes and transposes a tensor, for the copy engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from litefuse.ir.sizes import is_fixed
from litefuse.kernels.views import Memory, View
from litefuse.lang import Builder, Capabilities, Expr, Space, Type, clusters

MOST_AXES = 5

T = TypeVar("T")


class Matrices(NamedTuple):
    """A batch of fp16 matrices with dense rows. The last two axes are the rows and the columns."""

    memory: Memory
    start: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """Of all axes but the last. Along one that is zero, the matrices repeat."""

    @staticmethod
    def of(view: View, transposed: bool, capabilities: Capabilities) -> Matrices | None:
        """`transposed` says that the view's last axis is the rows."""
        if not is_fixed(*view.shape):
            return None
        k, order = Builder(capabilities), list(range(len(view.shape)))
        order[-2:] = order[-2:][:: -1 if transposed else 1]
        sizes = tuple(view.shape[axis] for axis in order)

        def place(at: Sequence[Expr | int]) -> Expr | None:
            x = view.at(k, view.shape, [at[axis] for axis in order])
            return x.args[0] if x.op == "load" and x.args[1].is_true else None

        steps = [[int(i == axis and n > 1) for i, n in enumerate(sizes)] for axis in range(-1, len(sizes))]
        places = [x.value for x in map(place, steps) if x is not None and x.is_constant]
        anywhere = [k.pool.symbol(f"x{i}", Type.INDEX, 0, n - 1) for i, n in enumerate(sizes)]
        general = place(anywhere)
        if len(places) < len(steps) or len(k.parameters) != 1:
            return None
        (memory,), start, strides = k.parameters, places[0], [x - places[0] for x in places[1:]]
        if type(memory) is not Memory or memory.contents or memory.dtype != np.float16:
            return None
        is_linear = general is sum((x * n for x, n in zip(anywhere, strides, strict=True)), k.value(start))
        is_aligned = all(x >= 0 and x % 8 == 0 for x in (start, *strides[:-1]))
        fits = strides[-1] == 1 and strides[-2] > 0 and sum(map(bool, strides)) <= MOST_AXES
        return (
            Matrices(memory, start, sizes, tuple(strides[:-1])) if is_linear and is_aligned and fits else None
        )

    def boxes(self, k: Builder, rows: int, columns: int) -> clusters.Boxes:
        tensor = k.parameter(self.memory, self.memory.dtype, self.memory.size, Space.INPUT)
        sizes, strides = [*self._kept(self.sizes[:-1]), self.sizes[-1]], self._kept(self.strides)
        box = [*[1] * (len(sizes) - 2), rows, columns]
        return clusters.Boxes(k, tensor, sizes, strides, box, self.start)

    def corner(self, batch: Sequence[Expr], row: Expr, column: Expr) -> list[Expr]:
        """The batch's coordinates may have further leading axes, along which the matrices repeat."""
        return [*self._kept([*batch, row][-len(self.strides) :]), column]

    def _kept(self, values: Sequence[T]) -> list[T]:
        return [x for x, stride in zip(values, self.strides, strict=True) if stride]
