"""A first convolution of bytes and its strided max pool. It pools the sums, and requantises only a quarter.

A warp goes down a strip of the image. Each thread has two neighbouring results of a row, and gets the third
of its window from the next thread.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div, even_share
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.quantized import Requantize
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.fused.parts import Intercepted, parts_of
from litefuse.kernels.fused.stem import border_of
from litefuse.kernels.gemm.first_layer import Patch, can_run, insist_on_first_layer, weight_lines
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.operands import multiply
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import WARP

NO_SUM = -(2**30)
"""What a result outside the image starts from. So few products can't bring it near a true one."""


def _pooling(task: Task) -> Window:
    op = parts_of(task)[1].op
    assert isinstance(op, MaxPool)
    return op.window


def _strip_width(task: Task) -> int:
    """A warp's results of the pool in a row. The last of its 8 lines may only serve the one before."""
    return 10 - _pooling(task).size[1]


@dataclass(frozen=True)
class IntegerStem(SearchSpace):
    height: int
    """The pool's rows of one group."""
    strips: int
    columns: int
    """A warp's fragments."""
    name = "integer stem"

    @classmethod
    def settings(cls, task: Task) -> IntegerStem:
        conv, pooling = parts_of(task)[0], _pooling(task)
        insist_on_first_layer(conv)
        insist(task.capabilities.ldmatrix, "the device's shuffles only swap")
        ops = conv.outputs[0].ops
        insist(
            len(ops) == 1 and isinstance(ops[0].op, Requantize), "the largest sum may give no largest result"
        )
        is_plain = pooling.stride == (2, 2) and pooling.dilation == (1, 1)
        insist(is_plain and set(pooling.size) <= {2, 3}, "it takes pools of 2 or 3 with a stride of 2")
        heights = sorted({even_share(hint(task.shape[1]), n) for n in (1, 2, 4, 7, 10, 14)})
        strips = sorted(
            {even_share(ceil_div(hint(task.shape[2]), _strip_width(task)), n) for n in (1, 2, 4, 8)}
        )
        each = cls(*combinations(heights, strips, (1, 2, 4)))
        return each.only(can_run(conv, each.columns, each.work(task)))

    def _threads(self, task: Task) -> int:
        return WARP * self.strips * ceil_div(task.shape[3], 8 * self.columns)

    def _patch(self, task: Task) -> Patch:
        rows = 2 * self.height + _pooling(task).size[0] - 2
        return Patch(parts_of(task)[0], rows, 2 * _strip_width(task) * (self.strips - 1) + 16)

    def work(self, task: Task) -> Work:
        images, height, width, _ = map(hint, task.shape)
        groups = images * ceil_div(height, self.height) * ceil_div(width, self.strips * _strip_width(task))
        ending = self.columns * (36 + 2 * task.outputs[0].cost)
        work = self._patch(task).work(groups, self._threads(task), self.columns, self.height + 0.5, 4, ending)
        return work._replace(registers=work.registers - 16)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, (conv, pool), patch = Builder(task.capabilities), parts_of(task), self._patch(task)
        inner, border, sizes = Intercepted(conv), border_of(conv, pool), _pooling(task).size
        assert border
        gemm, (images, height, width, channels), own = as_gemm(inner.task), task.shape, _strip_width(task)
        image, down, across = k.grid(
            self._threads(task), images, ceil_div(height, self.height), ceil_div(width, self.strips * own)
        )
        strip, band, line, _ = k.unravel(k.thread, (0, ceil_div(channels, 8 * self.columns), 8, 4))
        corner, place = (down * self.height, across * self.strips * own), strip * own + line
        top, left = (2 * at - before for at, before in zip(corner, border.before, strict=True))
        tile, first_column = WarpTile(k, 1, self.columns, 1, Type.I32), band * 8 * self.columns
        sums = tile.places(k.value(0), first_column)
        columns, x = [column for _, column, _ in sums[: len(sums) // 2]], corner[1] + place
        requantizing = [gemm.slot(k, k.value(0), k.value(0), column) for column in columns]
        b = weight_lines(k, conv, (first_column + tile.column(j * 8 + line) for j in range(self.columns)))
        k.prefetch([*(register for each in b for register in each), *operands_of(requantizing)])
        patch.fill(k, image, top, left)

        def is_inside(axis: int, first: Expr, count: int) -> Expr:
            return (first >= 0) & (first + count <= conv.shape[1 + axis])

        def row(y: Expr) -> list[Expr]:
            """The sums of the thread's first result, and then of its second."""
            for number, (_, _, variable) in enumerate(sums):
                exists = is_inside(0, top + y, 1) & is_inside(1, left + 2 * place + number // len(columns), 1)
                variable.set(k.select(exists, k.constant(0, Type.I32), NO_SUM))
            multiply(k, tile.sums, [patch.line(k, y, 2 * place + i) for i in range(2)], b, gemm)
            return [variable.get() for _, _, variable in sums]

        carried = [k.variable(value) for value in row(k.value(0))] if sizes[0] == 3 else []
        for step in k.range(self.height):
            rows = [row(2 * step + sizes[0] - 2 + i) for i in range(2)]
            earlier = [[variable.get() for variable in carried]] if carried else []
            largest = [functools.reduce(k.max, each) for each in zip(*earlier, *rows, strict=True)]
            for variable, value in zip(carried, rows[1], strict=False):
                variable.set(value)
            windows = [largest[: len(columns)], largest[len(columns) :]]
            windows += [[k.shuffle_down(value, 4) for value in windows[0]]] if sizes[1] == 3 else []
            is_whole = is_inside(0, top + 2 * step, sizes[0]) & is_inside(1, left + 2 * place, sizes[1])
            least, y = k.select(is_whole, k.value(-math.inf), border.value), corner[0] + step
            wanted = (y < height) & (x < width) & (line < own)
            for column, slot, *window in zip(columns, requantizing, *windows, strict=True):
                value = k.max(inner.through(slot, functools.reduce(k.max, window)), least)
                pool.outputs[0].slot(
                    k, task.shape, (image, y, x, column), wanted & (column < channels)
                ).write(value)
        return [k]
