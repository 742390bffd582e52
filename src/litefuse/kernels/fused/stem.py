"""A network's first convolution, of a few channels, and the strided max pool after it.

A group rounds its patch of the image into shared memory, where a window's row is a short run. A warpgroup
multiplies one row of results at a time, with the windows in registers, and pools them there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, ceil_div, even_share, round_up
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.movement import Pad, Spread
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.window import Pair, Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.fused.parts import Intercepted, parts_of, sole_result
from litefuse.kernels.gemm.bulk.results import own_columns, units_of
from litefuse.kernels.gemm.bulk.schedule import WARPGROUP
from litefuse.kernels.gemm.bulk.weights import RUN, SwizzledLayout, swizzled
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations
from litefuse.kernels.views import Computed, Derived, Literal, Memory
from litefuse.lang import Builder, Expr, Shared, Type
from litefuse.lang.ir import Lines

MOST_DEPTH, MOST_COLUMNS = 192, 96
ROWS_AT_ONCE = 12
"""Of the patch, whose loads are in flight together."""


class Border(NamedTuple):
    """What the pool sees around the convolution's result."""

    before: Pair
    value: float


def border_of(conv: Task, pool: Task) -> Border | None:
    """None unless the pool reads just that result, perhaps padded, and each window holds some of it."""
    assert isinstance(pool.op, MaxPool)
    (view,), result, window = pool.inputs, sole_result(conv), pool.op.window
    padding, value = window.padding, -math.inf
    if isinstance(view, Computed) and not window.is_padded:
        match view.op, view.inputs:
            case Pad(pairs), [source]:
                starts, value = [before for before, _ in pairs], 0.0
            case Spread(places, (1, 1, 1, 1)), [source, Literal(number=number)]:
                starts, value = list(places), number.real
            case _:
                return None
        if len(starts) != 4 or (view.shape[0], view.shape[3]) != (source.shape[0], source.shape[3]):
            return None
        height, width = ((starts[n], view.shape[n] - source.shape[n] - starts[n]) for n in (1, 2))
        view, padding = source, (height, width)
    amounts = [(n, size) for pair, size in zip(padding, window.size, strict=True) for n in pair]
    fits = (
        view is result and view.shape == conv.shape and all(is_fixed(n) and n < size for n, size in amounts)
    )
    return Border((padding[0][0], padding[1][0]), value) if fits else None


class StemAndPool(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        conv, pool = parts
        return (
            isinstance(conv.op, Conv) and isinstance(pool.op, MaxPool) and border_of(conv, pool) is not None
        )


class _Shapes:
    def __init__(self, task: Task) -> None:
        self.conv, self.pool = conv, pool = parts_of(task)
        assert isinstance(conv.op, Conv) and isinstance(pool.op, MaxPool)
        self.window: Window = conv.op.window
        self.pooling: Window = pool.op.window
        self.channels = conv.inputs[0].shape[3]
        self.run = round_up(self.window.size[1] * self.channels, 8)
        """The depths of a window's row. Each of four threads has a quarter."""
        self.depth = round_up(self.window.size[0] * self.run, FP16.step)
        self.columns = round_up(conv.shape[3], RUN)
        self.width = even_share(hint(pool.shape[2]), 7 if self.pooling.size[1] == 3 else 8)
        """The pool's results in a warp's row."""
        self.pitch = round_up((6 * self.width + 15) * self.window.stride[1] * self.channels + self.run, 2)

    def rows(self, height: int) -> int:
        """Of the patch under so many of the pool's."""
        return (2 * height + self.pooling.size[0] - 3) * self.window.stride[0] + self.window.extent(0)


def _by_depth(shape: tuple[int, ...], run: int, depth: int, weights: Array) -> Array:
    """In the order of the MMAs, where each of a row's registers has two of every thread's depths."""
    n, height = shape[:2]
    rows = weights.reshape(n, height, -1)
    padded = np.pad(rows, ((0, 0), (0, 0), (0, run - rows.shape[2])))
    ordered = padded.reshape(n, height, 4, -1, 2).transpose(0, 1, 3, 2, 4).reshape(n, -1)
    return np.pad(ordered, ((0, 0), (0, depth - height * run)))


@dataclass(frozen=True)
class FusedStem(SearchSpace):
    height: int
    """The pool's rows of one group."""
    name = "fused stem"

    @classmethod
    def settings(cls, task: Task) -> FusedStem:
        insist(task.capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        shapes = _Shapes(task)
        gemm, window, pooling = FP16.insist_on(shapes.conv), shapes.window, shapes.pooling
        insist(gemm.weights is not None and gemm.batch == 1, "it takes constant floats, and no groups")
        insist(shapes.depth <= MOST_DEPTH and shapes.columns <= MOST_COLUMNS, "the layer is too large")
        is_aligned = window.stride[1] * shapes.channels % 2 == 0 and window.dilation[1] == 1
        insist(is_aligned, "its windows' rows aren't runs of whole registers")
        insist(gemm.a_cost <= 2, "the input is costly to compute")
        is_plain = pooling.stride == (2, 2) and pooling.dilation == (1, 1)
        insist(is_plain and set(pooling.size) <= {2, 3}, "it takes pools of 2 or 3 with a stride of 2")
        heights = sorted({even_share(hint(task.shape[1]), n) for n in (1, 2, 4, 7, 10, 14)})
        each = cls(*combinations(heights))
        return each.only(each.work(task).shared_bytes <= task.capabilities.shared_bytes)

    def work(self, task: Task) -> Work:
        shapes, (images, height, width, _) = _Shapes(task), map(hint, task.shape)
        rows, passes = shapes.rows(self.height), ceil_div(shapes.pitch // 2, WARPGROUP)
        results, weights = (
            2 * self.height + shapes.pooling.size[0] - 2,
            shapes.columns * round_up(shapes.depth, 64),
        )
        each = 30 + shapes.depth // 4 + shapes.columns * (1.5 + shapes.conv.outputs[0].cost / 2)
        return Work(
            groups=images * ceil_div(height, self.height) * ceil_div(width, 4 * shapes.width),
            threads=WARPGROUP,
            registers=shapes.depth // 4 + shapes.columns,
            round_trips=ceil_div(rows, ROWS_AT_ONCE),
            loads=3 * rows * passes + results * shapes.depth // 4,
            instructions=100 + 10 * rows * passes + results * each,
            code=100 + 10 * ROWS_AT_ONCE * passes + 3 * each,
            group_bytes=2 * weights + 4 * rows * shapes.pitch,
            mmas=results * shapes.depth * shapes.columns // 128,
            barriers=results,
            shared_bytes=2 * (weights + rows * shapes.pitch),
        )

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def trace(self, task: Task) -> Sequence[Builder]:
        k = Builder(task.capabilities)
        _Tile(k, _Shapes(task), self.height).trace()
        return [k]


class _Tile:
    def __init__(self, k: Builder, shapes: _Shapes, height: int) -> None:
        self._k, self._shapes, self._height = k, shapes, height
        (images, rows, columns, _), border = shapes.pool.shape, border_of(shapes.conv, shapes.pool)
        assert border
        self._border, self._inner = border, Intercepted(replace(shapes.conv, inputs=shapes.conv.inputs[:2]))
        self._image, down, across = k.grid(
            WARPGROUP, images, ceil_div(rows, height), ceil_div(columns, 4 * shapes.width)
        )
        self._corner = down * height, across * 4 * shapes.width
        self._origin = [
            k.max(2 * x - before, 0) for x, before in zip(self._corner, border.before, strict=True)
        ]
        """The convolution's first result in the patch."""
        self._warp, self._line, self._quarter = k.unravel(k.thread, (4, 8, 4))
        self._x = self._corner[1] + self._warp * shapes.width + self._line

    def trace(self) -> None:
        k, shapes, rows = self._k, self._shapes, self._shapes.pooling.size[0]
        bias, n = shapes.conv.inputs[2:], shapes.conv.shape[3]
        self._weights = self._stage_weights()
        self._starts = [
            bias[0].at(k, (n,), (x,), x < n) if bias else k.value(0.0) for x in own_columns(k, shapes.columns)
        ]
        k.start_loads(self._starts)
        self._patch = self._stage_patch()
        k.wait_for_copies(0)
        k.barrier()
        top = 2 * self._corner[0] - self._border.before[0]
        carried = [k.variable(x) for x in self._row(top)] if rows == 3 else []
        for step in k.range(self._height):
            upper, lower = (self._row(top + 2 * step + rows - 2 + i) for i in range(2))
            largest = list(map(k.max, upper, lower))
            if carried:
                largest = [k.max(x, variable.get()) for x, variable in zip(largest, carried, strict=True)]
            self._write(self._corner[0] + step, largest)
            for variable, value in zip(carried, lower, strict=False):
                variable.set(value)

    def _stage_weights(self) -> Shared:
        k, shapes, source = self._k, self._shapes, as_gemm(self._shapes.conv).weights
        assert source
        n, arrange = (
            shapes.conv.shape[3],
            functools.partial(_by_depth, shapes.conv.inputs[1].shape, shapes.run, shapes.depth),
        )
        layout = SwizzledLayout(n, 1, shapes.depth, FP16.dtype, shapes.columns, 128, 1)
        memory: Memory = swizzled(Derived((n, shapes.depth), source.dtype, arrange, source), layout)
        shared = k.shared(FP16.dtype, memory.size)
        for first in range(0, memory.size, 8 * WARPGROUP):
            start = first + 8 * k.thread
            k.stage(shared, start, [memory.at(k, (memory.size,), (start + i,)) for i in range(8)])
        k.commit_copies()
        return shared

    def _stage_patch(self) -> Shared:
        k, shapes, image = self._k, self._shapes, self._shapes.conv.inputs[0]
        (images, height, width, channels), rows = image.shape, shapes.rows(self._height)
        top, left = shapes.window.source(self._origin[0], self._origin[1], 0, 0)
        patch, together = k.shared(FP16.dtype, rows * shapes.pitch), even_share(rows, ROWS_AT_ONCE)

        def element(y: Expr, along: Expr, where: Expr) -> Expr:
            where &= (y >= 0) & (y < height) & (along >= 0) & (along < width * channels)
            return image.at(k, (images, height, width * channels), (self._image, y, along), where)

        for lap in k.range(ceil_div(rows, together)):
            for row in (lap * together + i for i in range(together)):
                for place in (first + 2 * k.thread for first in range(0, shapes.pitch, 2 * WARPGROUP)):
                    exists = (row < rows) & (place < shapes.pitch)
                    first, second = (
                        element(top + row, left * channels + place + i, exists) for i in range(2)
                    )
                    k.store(patch.buffer, row * shapes.pitch + place, k.half2(first, second), exists)
        return patch

    def _row(self, y: Expr) -> list[Expr]:
        """One row's results, already pooled along it. A pixel of the border takes its nearest one's place."""
        k, shapes, gemm = self._k, self._shapes, as_gemm(self._inner.task)
        _, height, width, _ = shapes.conv.shape
        y, left = k.max(k.min(y, height - 1), self._origin[0]), 2 * self._x - self._border.before[1]
        xs = [k.max(k.min(left + lower, width - 1), self._origin[1]) for lower in range(2)]
        upper, lower = (self._window(y - self._origin[0], x - self._origin[1]) for x in xs)
        sums, zero, mmas = [k.variable(x) for x in self._starts], k.value(0), []
        for step in range(shapes.depth // FP16.step):
            a = [line[2 * step + i] for i in range(2) for line in (upper, lower)]
            mmas.append(
                (a, Lines(self._weights.buffer, zero + step // 4 * 64 * shapes.columns + step % 4 * 16))
            )
        k.warpgroup_mma(sums, mmas)
        k.warpgroup_wait(0, sums)
        pooled = []
        for unit in units_of([sums], zero, zero):
            for i, pair in enumerate(zip(unit.sums[:8], unit.sums[8:], strict=True)):
                column = unit.run * RUN + self._quarter * 8 + i
                slots = (gemm.slot(k, zero, (self._image * height + y) * width + x, column) for x in xs)
                first, second = map(self._inner.through, slots, [variable.get() for variable in pair])
                largest = k.max(first, second)
                pooled.append(
                    k.max(largest, k.shuffle_down(first, 4)) if shapes.pooling.size[1] == 3 else largest
                )
        k.evaluate(pooled)
        return pooled

    def _window(self, y: Expr, x: Expr) -> list[Expr]:
        """This thread's registers of one window. What lies past a row's end mustn't count, even as NaN."""
        k, shapes, window = self._k, self._shapes, self._shapes.window
        start = y * window.stride[0] * shapes.pitch + x * window.stride[1] * shapes.channels
        length, registers = window.size[1] * shapes.channels, []
        for tap, i in np.ndindex(window.size[0], shapes.run // 8):
            along = self._quarter * (shapes.run // 4) + 2 * i
            index = start + tap * window.dilation[0] * shapes.pitch + along
            word = k.word(k.half2(*(k.load(self._patch.buffer, index + n) for n in range(2))))
            low, high = (
                k.select(along + n < length, k.constant(0xFFFF << 16 * n, Type.U32), 0) for n in range(2)
            )
            registers.append(k.pair(word if (along + 1 < length).is_true else word & (low | high)))
        return registers + [k.constant(0, Type.HALF2)] * (shapes.depth // 8 - len(registers))

    def _write(self, y: Expr, values: list[Expr]) -> None:
        k, shapes, shape = self._k, self._shapes, self._shapes.pool.shape
        inside = k.value(True)
        for axis, place in enumerate((y, self._x)):
            first = 2 * place - self._border.before[axis]
            inside &= (first >= 0) & (first + shapes.pooling.size[axis] <= shapes.conv.shape[1 + axis])
        least = k.select(inside, k.value(-math.inf), self._border.value)
        wanted = (y < shape[1]) & (self._x < shape[2]) & (self._line < shapes.width)
        for number, value in enumerate(values):
            column = number // 8 * RUN + self._quarter * 8 + number % 8
            slot = shapes.pool.outputs[0].slot(
                k, shape, (self._image, y, self._x, column), wanted & (column < shape[3])
            )
            slot.write(k.max(value, least))
