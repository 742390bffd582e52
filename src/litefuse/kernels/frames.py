"""Resizing and cropping a frame whose size is data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.ir.ops.filters import GOES_DOWN_FIRST, HEADER, ROWS_WEIGHTS, WORDS
from litefuse.ir.ops.frames import (
    MAX_REDUCTION,
    MAX_SIDE,
    SEED_WEIGHT,
    CropFrame,
    Layout,
    ResizeFrame,
    Sampling,
)
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.filter_sums import ExactSumOfBytes, ExactSumOfFloats, FloatSum
from litefuse.kernels.views import KernelMath, View
from litefuse.lang import Builder, Expr, Operand, Type


@dataclass(frozen=True)
class TableResize(Candidate):
    """A thread for each pixel, which filters each line that it covers, and then across those lines."""

    threads: int
    taps: int
    """In one turn of the loop along a line."""
    name = "table resize"

    @classmethod
    def propose(cls, task: Task) -> Iterator[TableResize]:
        most, allowed = _most_taps(task), task.capabilities.max_loop_turns or math.inf
        taps = next((x for x in (1, 2, 4, 8, 16, 32) if (most + 1) * (ceil_div(most, x) + 2) < allowed), 48)
        yield cls(min(128, task.capabilities.max_threads), taps)

    def trace(self, task: Task) -> Sequence[Builder]:
        op, k = task.op, Builder(task.capabilities)
        assert isinstance(op, ResizeFrame)
        m, count, table = KernelMath(k), op.height * op.width, task.inputs[2]
        (part,) = k.grid(self.threads, ceil_div(count, self.threads))
        pixel = part * self.threads + k.thread
        row, column = divmod(k.min(pixel, count - 1), op.width)
        layout, planes_at = _frame(k, task)
        sides, most = op.width + op.height, _most_taps(task)

        def entry(place: Operand) -> Expr:
            return k.cast(table.at(k, table.shape, (place,)), Type.INDEX)

        def taps(place: Expr, weights: Expr, pixels: int, step: Expr) -> _Taps:
            own = entry(HEADER + place) * step, step, m.clip(entry(HEADER + sides + place), 0, most)
            return _Taps(*own, weights, k.value(pixels))

        across = taps(column, HEADER + 2 * sides + column, op.width, layout.pixel_step)
        down = taps(op.width + row, entry(ROWS_WEIGHTS) + row, op.height, layout.row_step)
        inner, outer = (
            _Taps(*(k.select(entry(GOES_DOWN_FIRST) > 0, b, a) for a, b in zip(*pair, strict=True)))
            for pair in ((across, down), (down, across))
        )
        shows = (across.length > 0) & (down.length > 0)
        k.evaluate([*inner, *outer])

        of_lines, of_bytes = (ExactSumOfFloats, ExactSumOfBytes) if op.is_exact else (FloatSum, FloatSum)
        sums = [of_lines(k) for _ in range(op.plane_count)]
        for i in k.repeat(k.select(shows, outer.length, 0)):
            line, start = (
                [of_bytes(k) for _ in sums],
                layout.start + inner.first + outer.first + i * outer.step,
            )
            for turn in k.repeat((inner.length + self.taps - 1) // self.taps, unroll=max(1, 4 // self.taps)):
                for j in (turn * self.taps + n for n in range(self.taps)):
                    is_tap = j < inner.length if self.taps > 1 else True
                    words = inner.words(k, table, j, is_tap)
                    for total, level in zip(line, planes_at(start + j * inner.step, is_tap), strict=True):
                        total.add(level, words)
            for whole, each in zip(sums, line, strict=True):
                whole.add(each.total(), outer.words(k, table, i, True))
        _write(k, task, (0, row, column), op.channels(m, [x.total() for x in sums], shows), pixel < count)
        return [k]


class _Taps(NamedTuple):
    """Of one pixel along one axis: where they lie in the frame, and their weights in the table."""

    first: Expr
    step: Expr
    length: Expr
    weights: Expr
    word_step: Expr

    def words(self, k: Builder, table: View, tap: Expr, where: Operand) -> list[Expr]:
        places = (self.weights + (tap * WORDS + word) * self.word_step for word in range(WORDS))
        return [k.cast(table.at(k, table.shape, (place,), where), Type.U32) for place in places]


def _most_taps(task: Task) -> int:
    reduction = min(MAX_REDUCTION, ceil_div(MAX_SIDE, min(task.shape[1:3])))
    return 3 * reduction + 1  # the filter spans two pixels, and a padded image's side is rounded


@dataclass(frozen=True)
class RotatedCrop(Candidate):
    """A thread for each pixel. A filter that is turned doesn't separate along the frame's axes."""

    threads: int
    name = "rotated crop"

    @classmethod
    def propose(cls, task: Task) -> Iterator[RotatedCrop]:
        yield cls(min(128, task.capabilities.max_threads))

    def trace(self, task: Task) -> Sequence[Builder]:
        op, k = task.op, Builder(task.capabilities)
        assert isinstance(op, CropFrame)
        m, count = KernelMath(k), op.height * op.width
        region, part = k.grid(self.threads, task.shape[0], ceil_div(count, self.threads))
        pixel = part * self.threads + k.thread
        row, column = divmod(k.min(pixel, count - 1), op.width)
        layout, planes_at = _frame(k, task)
        footprint = op.footprint(m, _row(k, task.inputs[2], region), column, row, layout)
        (left, across, columns), (top, down, rows) = footprint.columns, footprint.rows
        k.evaluate([left, across, columns, top, down, footprint.weight(left, top)])

        sums, total = [k.variable(0.0) for _ in range(op.plane_count)], k.variable(0.0)

        def add(x: Expr, y: Expr, weight: Expr) -> None:
            for each, level in zip(sums, planes_at(layout.offsets(x, y)[0], True), strict=True):
                each.add(k.cast(level, Type.F32) * weight)
            total.add(weight)

        add(footprint.nearest[0], footprint.nearest[1], k.value(SEED_WEIGHT))
        for i in k.repeat(rows):
            for j in k.repeat(columns, unroll=4):
                x, y = left + j * across, top + i * down
                add(x, y, footprint.weight(x, y))
        scale = 1.0 / total.get()
        channels = op.channels(m, [x.get() * scale for x in sums], footprint.shows)
        _write(k, task, (region, row, column), channels, pixel < count)
        return [k]


def _frame(k: Builder, task: Task) -> tuple[Layout, Callable[[Expr, Operand], Sequence[Expr]]]:
    """The layout, and a function from the offset of a pixel's red and a condition to its planes."""
    op, (frame, numbers) = task.op, task.inputs[:2]
    assert isinstance(op, Sampling)
    layout = Layout(
        *(k.cast(numbers.at(k, numbers.shape, (i,)), Type.INDEX) for i in range(numbers.shape[0]))
    )
    k.evaluate(layout)

    def planes_at(red: Expr, where: Operand) -> Sequence[Expr]:
        colours = [
            frame.at(k, (math.prod(frame.shape),), (red + n * layout.channel_step,), where) for n in range(3)
        ]
        k.start_loads(colours)
        return op.planes(colours)

    return layout, planes_at


def _row(k: Builder, rows: View, number: Operand) -> list[Expr]:
    numbers = [rows.at(k, rows.shape, (number, i)) for i in range(rows.shape[1])]
    k.evaluate(numbers)
    return numbers


def _write(k: Builder, task: Task, pixel: Sequence[Operand], channels: Sequence[Expr], where: Expr) -> None:
    for channel, value in enumerate(channels):
        task.outputs[0].slot(k, task.shape, (*pixel, channel), where).write(value)
