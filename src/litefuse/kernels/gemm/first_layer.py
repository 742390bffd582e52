"""8-bit convolutions of an image of up to four channels, as a network's first layer is.

Gathering so few channels costs more than their products. So a group loads its patch once, into shared memory
with one word a pixel, and each warp keeps its columns' weights in registers for many rows. The four
threads that share a row take four neighbouring taps, which are called a *run*.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div, even_share, round_up
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.matrices import can_launch
from litefuse.kernels.gemm.operands import INT8, multiply
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

CHANNELS = RUN = 4
MOST_WEIGHT_REGISTERS = 112
PIXELS_AT_ONCE = 8
"""Those that a thread has in flight as it fills the patch."""


def _window(task: Task) -> Window:
    assert isinstance(task.op, Conv)
    return task.op.window


def _runs(window: Window) -> list[tuple[int, int]]:
    """The first tap of each."""
    return list(product(range(window.size[0]), range(0, window.size[1], RUN)))


def line_registers(task: Task) -> int:
    return len(_runs(_window(task)))


def _filters(task: Task) -> Memory:
    """By column, a thread's place in a run, and the run. They are too few to need sharing."""
    gemm, window = as_gemm(task), _window(task)
    assert gemm.weights
    shape = gemm.n, RUN, round_up(line_registers(task), INT8.vector)
    return gemm.weights.form(
        ("first layer", window.size, shape), shape, INT8.dtype, partial(_pack, window.size, shape)
    )


def _pack(size: tuple[int, int], shape: Shape, weights: Array) -> Array:
    taps = np.pad(weights.reshape(shape[0], *size), [(0, 0), (0, 0), (0, -size[1] % RUN)])
    lines = taps.reshape(shape[0], -1, RUN).swapaxes(1, 2)
    return np.pad(lines, [(0, 0), (0, 0), (0, shape[2] - lines.shape[2])])


def insist_on_first_layer(task: Task) -> Gemm:
    window = _window(task)
    insist(task.inputs[0].shape[3] <= CHANNELS and window.taps > 1, "it takes a window over few channels")
    gemm = INT8.insist_on(task)
    insist(task.capabilities.fragments, "it needs its matrices in registers")
    insist(gemm.weights is not None and gemm.batch == 1, "it takes constant weights, and no groups")
    insist(is_fixed(*window.size, as_gemm(task).n), "it assumes a fixed filter")
    return gemm


def weight_lines(k: Builder, task: Task, columns: Iterable[Expr]) -> list[list[Expr]]:
    filters, runs = _filters(task), range(line_registers(task))
    return [
        [filters.at(k, filters.shape, (column, k.thread % RUN, i), column < task.shape[3]) for i in runs]
        for column in columns
    ]


class Patch:
    """The pixels under so many results, with what the last run reads beyond their windows."""

    def __init__(self, task: Task, height: int, width: int) -> None:
        """Until `fill`, the sizes may be arrays that stand for many settings."""
        self._task, self._window = task, _window(task)
        taps = self._window.size[0], round_up(self._window.size[1], RUN)
        self._height, self._width = (
            (size - 1) * self._window.stride[axis] + (taps[axis] - 1) * self._window.dilation[axis] + 1
            for axis, size in enumerate((height, width))
        )

    def work(self, groups: int, threads: int, columns: int, turns: float, lines: int, ending: float) -> Work:
        """In each turn, a warp multiplies so many lines, and ends with so many instructions."""
        task, registers, pixels = (
            self._task,
            line_registers(self._task),
            ceil_div(self._height * self._width, threads),
        )
        fetches, cost = task.inputs[0].shape[3] * as_gemm(task).a_cost, task.outputs[0].cost
        mmas, reads = lines // 2 * columns * ceil_div(registers, 2), lines * len(_runs(self._window))
        start, each_pixel, each_turn = (
            60 + columns * (registers + cost),
            12 + 2 * fetches,
            30 + reads + mmas + ending,
        )
        nbytes = self._height * self._width * INT8.dtype.itemsize
        return Work(
            groups=groups,
            threads=threads,
            registers=columns * (registers + 2 * lines + cost) + 2 * registers,
            round_trips=ceil_div(pixels, PIXELS_AT_ONCE),
            loads=pixels * fetches + columns * registers / 4 + turns * (reads / 2 + 2),
            instructions=start + pixels * each_pixel + turns * each_turn,
            code=start + minimum(pixels, PIXELS_AT_ONCE) * each_pixel + each_turn,
            group_bytes=nbytes,
            mmas=turns * mmas,
            barriers=1,
            shared_bytes=nbytes,
        )

    def fill(self, k: Builder, image: Expr, top: Expr, left: Expr) -> None:
        """For the results from this one on."""
        gemm, threads = as_gemm(self._task), k.thread.high + 1
        size, corner = self._height * self._width, self._window.source(top, left, 0, 0)
        self._buffer = k.shared(INT8.dtype, size).buffer
        at_once = even_share(ceil_div(size, threads), PIXELS_AT_ONCE)
        for lap in k.range(ceil_div(size, threads * at_once)):
            for place in ((lap * at_once + i) * threads + k.thread for i in range(at_once)):
                y, x = divmod(place, self._width)
                pixel = image, corner[0] + y, corner[1] + x
                k.store(self._buffer, place, gemm.pixel(k, pixel, k.value(0), place < size), place < size)
        k.barrier()

    def line(self, k: Builder, row: Expr, column: Expr) -> list[Expr]:
        """This thread's share of the window of a result."""
        window, registers = self._window, []
        for tap_y, first in _runs(window):
            tap_x = first + k.thread % RUN
            y, x = (
                row * window.stride[0] + tap_y * window.dilation[0],
                column * window.stride[1] + tap_x * window.dilation[1],
            )
            # The sums of rows have no weights of zero to leave out the taps beyond the window.
            counts = tap_x < window.size[1] if as_gemm(self._task).shift else True
            registers.append(k.select(counts, k.load(self._buffer, y * self._width + x), 0))
        return registers


def can_run(task: Task, columns: int, work: Work) -> bool:
    """With so many fragments of columns in a warp."""
    return (
        (columns * line_registers(task) <= MOST_WEIGHT_REGISTERS)
        & (8 * columns < task.shape[3] + 8)
        & (work.threads >= 2 * WARP)
        & (work.threads * (work.registers + 32) <= 65536)
        & (work.threads <= 512)
        & can_launch(work, task.capabilities)
    )


@dataclass(frozen=True)
class FirstLayerMma(SearchSpace):
    height: int
    """Of the group's tile of pixels, as is `width`."""
    width: int
    columns: int
    """A warp's fragments."""
    warps_down: int
    name = "first layer mma"

    @classmethod
    def settings(cls, task: Task) -> FirstLayerMma:
        insist_on_first_layer(task)
        _, height, width, _ = map(hint, task.shape)
        heights = sorted({even_share(height, most) for most in (1, 2, 4, 8, 16)})
        widths = sorted({even_share(width, most) for most in (16, 32, 64, 128)})
        each = cls(*combinations(heights, widths, (1, 2, 3, 4, 8), (1, 2, 4, 8)))
        has_pixels = 16 * (each.warps_down - 1) < each.height * each.width
        return each.only(has_pixels & can_run(task, each.columns, each.work(task)))

    def _threads(self, task: Task) -> int:
        return WARP * self.warps_down * ceil_div(task.shape[3], 8 * self.columns)

    @property
    def _turns(self) -> int:
        return ceil_div(self.height * self.width, 16 * self.warps_down)

    def work(self, task: Task) -> Work:
        images, height, width, _ = map(hint, task.shape)
        groups = images * ceil_div(height, self.height) * ceil_div(width, self.width)
        patch, ending = Patch(task, self.height, self.width), 4 * self.columns * (1 + task.outputs[0].cost)
        return patch.work(groups, self._threads(task), self.columns, self._turns, 2, ending)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm, patch = Builder(task.capabilities), as_gemm(task), Patch(task, self.height, self.width)
        (images, height, width, _), zero = task.shape, k.value(0)
        image, down, across = k.grid(
            self._threads(task), images, ceil_div(height, self.height), ceil_div(width, self.width)
        )
        top, left = down * self.height, across * self.width
        warp, strip, line, _ = k.unravel(k.thread, (0, ceil_div(gemm.n, 8 * self.columns), 8, RUN))
        tile, first_column = (
            WarpTile(k, 1, self.columns, gemm.result_bytes, gemm.sum_type),
            strip * 8 * self.columns,
        )
        places = tile.places(zero, first_column)

        def slots(first: Expr) -> list[OutputSlot]:
            found = []
            for row, column, _ in places:
                y, x = divmod(first + row, self.width)
                exists = (y < self.height) & (top + y < height) & (left + x < width)
                found.append(
                    gemm.slot(k, zero, (image * height + top + y) * width + left + x, column, exists)
                )
            return found

        b = weight_lines(k, task, (first_column + tile.column(j * 8 + line) for j in range(self.columns)))
        k.prefetch([*(x for own in b for x in own), *operands_of(slots(zero))])
        patch.fill(k, image, top, left)
        k.evaluate(x for own in b for x in own)
        for turn in k.range(self._turns):
            first = (turn * self.warps_down + warp) * 16
            pixels = (k.min(first + line + lower, self.height * self.width - 1) for lower in (0, 8))
            for _, _, variable in places:
                variable.set(0)
            multiply(k, tile.sums, [patch.line(k, *divmod(pixel, self.width)) for pixel in pixels], b, gemm)
            for slot, value in zip(slots(first), [variable.get() for _, _, variable in places], strict=True):
                slot.write(value)
        return [k]
