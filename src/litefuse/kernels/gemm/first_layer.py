"""Convolutions of an image of up to four channels, as a network's first layer is.

Gathering so few channels costs more than their products. So a group loads its patch once, into shared memory
with four channels a pixel, and each warp keeps its columns' weights in registers for many rows. The four
threads that share a row take four neighbouring taps, which are called a *run*.
"""

from __future__ import annotations

from collections.abc import Sequence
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
from litefuse.kernels.gemm.operands import INT8, TF32, multiply, operands_for
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.kernels.views import Derived, Memory
from litefuse.lang import Builder, Expr, Shared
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


def _registers(task: Task) -> int:
    """Of one line."""
    return len(_runs(_window(task))) * (1 if operands_for(task) is INT8 else 2)


def _filters(task: Task) -> Memory:
    """By column, a thread's tap in each run, and that thread's depths. They are too few to need sharing."""
    gemm, kind, window = as_gemm(task), operands_for(task), _window(task)
    assert gemm.weights
    depths = CHANNELS // kind.channels
    shape = gemm.n, RUN, round_up(len(_runs(window)) * depths, kind.vector)
    if (key := (FirstLayerMma, window.size, shape)) not in gemm.weights.forms:
        pack = partial(_pack, window.size, depths, shape)
        gemm.weights.forms[key] = Derived(shape, kind.dtype, pack, gemm.weights)
    return gemm.weights.forms[key]


def _pack(size: tuple[int, int], depths: int, shape: Shape, weights: Array) -> Array:
    taps = weights.reshape(shape[0], *size, -1)
    taps = np.pad(taps, [(0, 0), (0, 0), (0, -size[1] % RUN), (0, depths - taps.shape[3])])
    lines = taps.reshape(shape[0], -1, RUN, depths).swapaxes(1, 2).reshape(*shape[:2], -1)
    return np.pad(lines, [(0, 0), (0, 0), (0, shape[2] - lines.shape[2])])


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
        kind, window = operands_for(task), _window(task)
        insist(task.inputs[0].shape[3] <= CHANNELS and window.taps > 1, "it takes a window over few channels")
        gemm = kind.insist_on(task)
        insist(task.capabilities.fragments and kind is not TF32, "it takes bytes or fp16, in registers")
        insist(gemm.weights is not None and gemm.batch == 1, "it takes constant weights, and no groups")
        insist(is_fixed(*window.size, as_gemm(task).n), "it assumes a fixed filter")
        _, height, width, _ = map(hint, task.shape)
        heights = sorted({even_share(height, most) for most in (1, 2, 4, 8, 16)})
        widths = sorted({even_share(width, most) for most in (16, 32, 64, 128)})
        each = cls(*combinations(heights, widths, (1, 2, 3, 4, 8), (1, 2, 4, 8)))
        work = each.work(task)
        return each.only(
            (each.columns * _registers(task) <= MOST_WEIGHT_REGISTERS)
            & (8 * each.columns < gemm.n + 8)
            & (16 * (each.warps_down - 1) < each.height * each.width)
            & (work.threads >= 2 * WARP)
            & (work.threads * (work.registers + 32) <= 65536)
            & (work.threads <= 512)
            & can_launch(work, task.capabilities)
        )

    def _threads(self, task: Task) -> int:
        return WARP * self.warps_down * ceil_div(task.shape[3], 8 * self.columns)

    def _patch(self, task: Task) -> tuple[int, int]:
        """Its height and width, with what the last run reads beyond the window."""
        window = _window(task)
        taps = window.size[0], RUN * ceil_div(window.size[1], RUN)
        height, width = (
            (size - 1) * window.stride[axis] + (taps[axis] - 1) * window.dilation[axis] + 1
            for axis, size in enumerate((self.height, self.width))
        )
        return height, width

    def work(self, task: Task) -> Work:
        (images, height, width, _), (tall, wide) = map(hint, task.shape), self._patch(task)
        threads, registers, cost = self._threads(task), _registers(task), task.outputs[0].cost
        pixels, turns = (
            ceil_div(tall * wide, threads),
            ceil_div(self.height * self.width, 16 * self.warps_down),
        )
        fetches = task.inputs[0].shape[3] * as_gemm(task).a_cost
        mmas, reads = self.columns * ceil_div(registers, 2), 2 * len(_runs(_window(task)))
        each_pixel, each_turn = 12 + 2 * fetches, 30 + reads + mmas + 4 * self.columns * (1 + cost)
        start = 60 + self.columns * (registers + cost)
        pixel_bytes = 4 if operands_for(task) is INT8 else 8
        return Work(
            groups=images * ceil_div(height, self.height) * ceil_div(width, self.width),
            threads=threads,
            registers=self.columns * (registers + 4 + cost) + 2 * registers,
            round_trips=ceil_div(pixels, PIXELS_AT_ONCE),
            loads=pixels * fetches + self.columns * registers / 4 + turns * (reads / 2 + 2),
            instructions=start + pixels * each_pixel + turns * each_turn,
            code=start + minimum(pixels, PIXELS_AT_ONCE) * each_pixel + each_turn,
            group_bytes=tall * wide * pixel_bytes,
            mmas=turns * mmas,
            barriers=1,
            shared_bytes=tall * wide * pixel_bytes,
        )

    def is_default(self, task: Task) -> bool:
        return False

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm, kind, window = Builder(task.capabilities), as_gemm(task), operands_for(task), _window(task)
        (images, height, width, _), zero = task.shape, k.value(0)
        image, down, across = k.grid(
            self._threads(task), images, ceil_div(height, self.height), ceil_div(width, self.width)
        )
        top, left, depths = down * self.height, across * self.width, CHANNELS // kind.channels
        warp, strip, line, quarter = k.unravel(k.thread, (0, ceil_div(gemm.n, 8 * self.columns), 8, RUN))
        first_column, pitch = strip * (8 * self.columns), self._patch(task)[1]
        tile = WarpTile(k, 1, self.columns, gemm.result_bytes, gemm.sum_type)
        places, filters = tile.places(zero, first_column), _filters(task)

        def weights(column: Expr) -> list[Expr]:
            own = range(len(_runs(window)) * depths)
            return kind.registers(
                k, [filters.at(k, filters.shape, (column, quarter, i), column < gemm.n) for i in own]
            )

        def inputs(pixel: Expr) -> list[Expr]:
            row, column = divmod(k.min(pixel, self.height * self.width - 1), self.width)
            registers = []
            for y, x in _runs(window):
                tap = y * window.dilation[0] * pitch + (x + quarter) * window.dilation[1]
                at = (row * window.stride[0] * pitch + column * window.stride[1] + tap) * depths
                own = kind.registers(k, [k.load(patch.buffer, at + depth) for depth in range(depths)])
                # A weight of zero would make NaN of an infinity, and the sums of rows have no weights.
                counts = True if kind is INT8 and not gemm.shift else x + quarter < window.size[1]
                registers += [k.select(counts, register, 0) for register in own]
            return registers

        def slots(first: Expr) -> list[OutputSlot]:
            found = []
            for row, column, _ in places:
                y, x = divmod(first + row, self.width)
                exists = (y < self.height) & (top + y < height) & (left + x < width)
                found.append(
                    gemm.slot(k, zero, (image * height + top + y) * width + left + x, column, exists)
                )
            return found

        b = [weights(first_column + tile.column(j * 8 + line)) for j in range(self.columns)]
        k.prefetch([*(x for own in b for x in own), *operands_of(slots(zero))])
        patch = self._fill(k, task, image, window.source(top, left, 0, 0))
        k.evaluate(x for own in b for x in own)
        for turn in k.range(ceil_div(self.height * self.width, 16 * self.warps_down)):
            first = (turn * self.warps_down + warp) * 16
            for _, _, variable in places:
                variable.set(0)
            multiply(k, tile.sums, [inputs(first + line + lower) for lower in (0, 8)], b, gemm)
            for slot, value in zip(slots(first), [variable.get() for _, _, variable in places], strict=True):
                slot.write(value)
        return [k]

    def _fill(self, k: Builder, task: Task, image: Expr, corner: Sequence[Expr]) -> Shared:
        gemm, kind, (height, width) = as_gemm(task), operands_for(task), self._patch(task)
        depths, threads = CHANNELS // kind.channels, self._threads(task)
        patch, count = k.shared(kind.dtype, height * width * depths), ceil_div(height * width, threads)
        at_once = even_share(count, PIXELS_AT_ONCE)
        for lap in k.range(ceil_div(count, at_once)):
            for place in ((lap * at_once + i) * threads + k.thread for i in range(at_once)):
                (y, x), exists = divmod(place, width), place < height * width
                pixel = image, corner[0] + y, corner[1] + x
                values = [gemm.pixel(k, pixel, k.value(depth), exists) for depth in range(depths)]
                for number, register in enumerate(kind.registers(k, values)):
                    k.store(patch.buffer, place * depths + number * kind.packed, register, exists)
        k.barrier()
        return patch
