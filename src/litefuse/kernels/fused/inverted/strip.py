"""One warp's strip of a streamed inverted residual.

The warp expands 16 channels at a time. A thread then has some neighbouring pixels of each row, and gets the
next ones from another thread. It filters them, and the results are the projection's operand as they lie.
So shared memory holds only the weights, and no warp waits for another.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from litefuse._support.numeric import DType, Shape, ceil_div, even_share, round_up
from litefuse.ir.formula import NUMPY
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.fused.inverted.shapes import Layers
from litefuse.kernels.fused.parts import Intercepted, substituted
from litefuse.kernels.fused.register_mma import joined, lines, own_depths
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.operands import INT8, multiply
from litefuse.kernels.gemm.pipeline import Chunk, stage_all
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Index, Literal, View
from litefuse.lang import Builder, Expr, Shared, Type
from litefuse.lang.ir import WARP
from litefuse.lang.packed_bytes import to_byte, word_of

CHUNK = 16
"""The expanded channels of one turn."""


@dataclass(frozen=True)
class StripSettings:
    height: int
    """Of a strip of the result."""
    split: int
    """The warps that share out a strip's channels."""
    strips: int
    """Of one group."""


def strip_width(layers: Layers) -> int:
    """The results of a warp's row, whose windows lie within the 16 × stride pixels that it expands."""
    window = layers.window
    return even_share(hint(layers.filtered.shape[2]), 17 - ceil_div(window.extent(1), window.stride[1]))


def weight_pitches(layers: Layers) -> tuple[int, int]:
    """Of both matmuls' weights in shared memory. They keep the lines that a warp reads on different banks."""
    assert layers.expand
    kind = layers.kind
    depth = round_up(as_gemm(layers.expand).k, kind.step)
    first = depth if depth == kind.step else kind.turn * (ceil_div(depth, kind.turn) | 1)
    return first, CHUNK // kind.channels * (layers.channels // CHUNK | 1)


@dataclass(eq=False)
class _Given(View):
    """Every element is the value that was set last."""

    shape: Shape
    value: Expr

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return self.value


def _keeps_zero(task: Task) -> bool:
    """Whether its epilogue surely turns 0 into 0."""
    results = [np.zeros(1, np.float32)]
    for op, inputs, _ in task.outputs[0].ops:
        if not isinstance(op, Elementwise) or not all(isinstance(x, int | Literal) for x in inputs):
            return False
        given = [np.full(1, x.number, x.dtype) if isinstance(x, Literal) else results[x] for x in inputs]  # type: ignore[index]
        with np.errstate(all="ignore"):
            results.append(op.compute(NUMPY, *given))
    return bool(results[task.outputs[0].destinations[0].result] == 0)


def _staged(
    k: Builder, dtype: DType, count: int, length: int, pitch: int, element: Callable[[Expr, Expr], Expr]
) -> tuple[Shared, list[Chunk]]:
    """So many lines of constants in shared memory, and this thread's share of bringing them there."""
    shared, run, chunks = k.shared(dtype, count * pitch), 16 // dtype.itemsize, []
    for first in range(0, count * length // run, k.thread.high + 1):
        line, place = divmod((first + k.thread) * run, length)
        exists, line = line < count, k.min(line, count - 1)
        chunks.append(
            Chunk(shared, line * pitch + place, [element(line, place + i) for i in range(run)], exists)
        )
    return shared, chunks


class Strip:
    """One warp's work."""

    def __init__(self, k: Builder, layers: Layers, settings: StripSettings) -> None:
        assert layers.expand and layers.project
        self._k, self._layers, self._settings, self._window = k, layers, settings, layers.window
        self._expansion = Intercepted(replace(layers.expand, inputs=layers.expand.inputs[:2], notes={}))
        self._expand, self._project = as_gemm(self._expansion.task), as_gemm(layers.project)
        self._depthwise = Intercepted(layers.depthwise) if layers.depthwise else None
        self._kind = layers.kind
        self._masks_late = self._kind is INT8 or not _keeps_zero(layers.expand)
        images, height, width, _ = layers.filtered.shape
        self._width = strip_width(layers)
        grid = images, ceil_div(height, settings.height), ceil_div(width, self._width)
        count = grid[0] * grid[1] * grid[2]
        (group,) = k.grid(WARP * settings.split * settings.strips, ceil_div(count, settings.strips))
        self._own, self._share, self._line, self._quarter = k.unravel(k.thread, (0, settings.split, 8, 4))
        number = group * settings.strips + self._own
        self._exists = number < count
        self._image, down, across = k.unravel(k.min(number, count - 1), grid)
        self._top, self._left = down * settings.height, across * self._width
        strips, itemsize = ceil_div(layers.outputs, 8), self._kind.dtype.itemsize // self._kind.channels
        self._sums = WarpTile(k, settings.height, strips, itemsize, self._project.sum_type)

    def trace(self) -> None:
        k, split, chunks = self._k, self._settings.split, self._layers.channels // CHUNK
        self._stage_constants()
        inputs = self._inputs()
        k.start_loads(joined(*(fragment for row in inputs for fragment in row)))
        k.wait_for_copies(0)
        k.barrier()
        k.evaluate(joined(*(fragment for row in inputs for fragment in row)))
        uneven = (chunks - self._share + split - 1) // split
        for turn in k.repeat(uneven) if chunks % split else k.range(chunks // split):
            self._take_chunk((turn * split + self._share) * CHUNK, inputs)
        for row, column, value, is_own in self._totals():
            (y, lower, line), (_, height, width, _) = k.unravel(row, (0, 2, 8)), self._layers.filtered.shape
            y, x = self._top + y, self._left + 2 * line + lower
            wanted = self._exists & is_own & (y < height) & (x < width) & (2 * line + lower < self._width)
            self._project.slot(k, k.value(0), (self._image * height + y) * width + x, column, wanted).write(
                value
            )

    def _stage_constants(self) -> None:
        k, layers, zero = self._k, self._layers, self._k.value(0)
        channels, taps, self._pitches = layers.channels, self._window.taps, weight_pitches(layers)
        first, second, (_, filters, *bias) = self._expand.b(), self._project.b(), layers.convolved.inputs
        kind = self._kind
        depth, outputs = round_up(self._expand.k, kind.step), round_up(layers.outputs, 8)
        self._first, chunks = _staged(
            k, kind.dtype, channels, depth, self._pitches[0], lambda *at: first(k, zero, *at)
        )
        self._second, more = _staged(
            k, kind.dtype, outputs, channels // kind.channels, self._pitches[1],
            lambda line, depth: second(k, zero, self._sums.column(line), depth),
        )  # fmt: skip
        chunks += more

        def floats(views: Sequence[View], count: int) -> Callable[[Expr], Expr]:
            if not views:
                return lambda _: k.value(0.0)
            shared, own = _staged(
                k,
                np.dtype(np.float32),
                count,
                channels,
                channels,
                lambda *at: views[0].at(k, (count, channels), at),
            )
            chunks.extend(own)
            return lambda index: k.load(shared.buffer, index)

        self._filters, self._second_bias = floats([filters], taps), floats(bias, 1)
        self._first_bias = floats(layers.matmuls[0].inputs[2:], 1)
        stage_all(k, chunks)
        k.commit_copies()

    def _source(self, row: int, place: int) -> tuple[Expr, Expr]:
        """The expansion's row for one of this thread's pixels, and whether that lies inside the image."""
        k, window, (_, height, width, _) = self._k, self._window, self._layers.image.shape
        top, left = window.source(self._top, self._left + 2 * self._line, 0, 0)
        y, x = top + row, left + place
        pixel = (self._image * height + k.min(k.max(y, 0), height - 1)) * width + k.min(
            k.max(x, 0), width - 1
        )
        return pixel, (y >= 0) & (y < height) & (x >= 0) & (x < width)

    def _inputs(self) -> list[list[list[list[Expr]]]]:
        """By row, the two lines of each fragment. They are zero outside the image."""
        k, window = self._k, self._window
        depths, zero = own_depths(k, self._kind, self._expand.k), k.constant(0, Type.HALF2)

        def line(row: int, place: int) -> list[Expr]:
            pixel, inside = self._source(row, place)
            registers = self._kind.registers(
                k, [self._expand.a(k, k.value(0), pixel, depth) for depth in depths]
            )
            return registers if self._masks_late else [k.select(inside, x, zero) for x in registers]

        rows = range((self._settings.height - 1) * window.stride[0] + window.extent(0))
        return [[[line(r, 2 * n), line(r, 2 * n + 1)] for n in range(window.stride[1])] for r in rows]

    def _take_chunk(self, first: Expr, inputs: list[list[list[list[Expr]]]]) -> None:
        k, own = self._k, first + self._quarter * 4
        halves = []
        for half in (0, 2):
            column = first + self._line // 2 * 4 + half + self._line % 2
            b = self._weights(
                self._first, self._pitches[0], [column], own_depths(k, self._kind, self._expand.k)
            )
            halves.append(self._filtered([own + half, own + half + 1], b, inputs))
        columns = [8 * n + self._line for n in range(len(self._sums.sums[0]))]
        depths = [own // self._kind.channels + i for i in range(4 // self._kind.channels)]
        a = [[*first, *second] for first, second in zip(*halves, strict=True)]
        a = [[word_of(k, line)] for line in a] if self._kind is INT8 else a
        multiply(
            k,
            self._sums.sums,
            a,
            self._weights(self._second, self._pitches[1], columns, depths),
            self._project,
        )

    def _weights(
        self, shared: Shared, pitch: int, columns: list[Expr], depths: list[Expr]
    ) -> list[list[Expr]]:
        k = self._k
        return lines(
            k, self._kind, lambda column, at: k.load(shared.buffer, column * pitch + at), columns, depths
        )

    def _expanded(
        self, row: int, channels: list[Expr], b: list[list[Expr]], fragments: list[list[list[Expr]]]
    ) -> list[list[Expr]]:
        """Both channels of each pixel under this thread's two windows."""
        k, window, pixels = self._k, self._window, []
        for number, a in enumerate(fragments):
            places = list(product((self._source(row, 2 * number + lower) for lower in range(2)), channels))
            starts = (k.select(inside, self._first_bias(c), 0.0) for (_, inside), c in places)
            sums = [k.variable(k.constant(0, Type.I32) if self._kind is INT8 else x) for x in starts]
            multiply(k, [[sums]], a, b, self._expand)
            values = []
            for ((pixel, inside), channel), variable in zip(places, sums, strict=True):
                value = self._expansion.through(
                    self._expand.slot(k, k.value(0), pixel, channel), variable.get()
                )
                values.append(k.select(inside, value, 0.0) if self._masks_late else value)
            pixels += [values[:2], values[2:]]
        own = len(pixels)
        for place in range(own, window.stride[1] + window.extent(1)):
            pixels.append([k.shuffle_down(x, place // own * 4) for x in pixels[place % own]])
        return pixels

    def _filtered(
        self, channels: list[Expr], b: list[list[Expr]], inputs: list[list[list[list[Expr]]]]
    ) -> list[list[Expr]]:
        """Both channels of each of this thread's results, row by row: in one register, or as bytes."""
        k, window, count = self._k, self._window, self._layers.channels
        places = list(np.ndindex(self._settings.height, 2, 2))
        totals = {place: self._second_bias(channels[place[2]]) for place in places}
        for row, fragments in enumerate(inputs):
            pixels = self._expanded(row, channels, b, fragments)
            for (y, x, odd), (tap, (down, across)) in product(places, enumerate(np.ndindex(window.size))):
                if y * window.stride[0] + down * window.dilation[0] == row:
                    value = pixels[x * window.stride[1] + across * window.dilation[1]][odd]
                    totals[y, x, odd] += value * self._filters(tap * count + channels[odd])
        results = [self._activated(totals[y, x, odd], y, x, channels[odd]) for y, x, odd in places]
        if operands := self._project.as_bytes:
            values = [to_byte(k, x, operands.zero) for x in results]
            return [values[i : i + 2] for i in range(0, len(values), 2)]
        registers = self._kind.registers(k, results)
        k.evaluate(registers)
        return [[register] for register in registers]

    def _activated(self, total: Expr, y: int, x: int, channel: Expr) -> Expr:
        """After the operators between the filter and the projection."""
        k, layers, shape = self._k, self._layers, self._layers.filtered.shape
        column = self._left + 2 * self._line + x
        at = self._image, k.min(self._top + y, shape[1] - 1), k.min(column, shape[2] - 1), channel
        view = substituted(layers.filtered, layers.convolved, _Given(shape, total))
        value = view.read(k, Index(k, shape, at), k.value(True))
        if self._depthwise is None:
            return value
        return self._depthwise.through(self._depthwise.task.outputs[0].slot(k, shape, at), value)

    def _totals(self) -> Iterator[tuple[Expr, Expr, Expr, Expr | bool]]:
        """The projection's sums for this thread: the row, the column, the value, and whether to write it."""
        k, split, tile = self._k, self._settings.split, self._sums
        if split == 1:
            yield from [
                (row, column, x.get(), True) for row, column, x in tile.places(k.value(0), k.value(0))
            ]
            return
        fragments = [fragment for row in tile.sums for fragment in row]
        board = k.shared(self._project.sum_type.dtype, (k.thread.high + 1) * 4 * len(fragments))

        def index(share: Expr | int, fragment: Expr | int) -> Expr:
            return (((self._own * split + share) * len(fragments) + fragment) * WARP + k.thread % WARP) * 4

        for number, values in enumerate([[x.get() for x in fragment] for fragment in fragments]):
            for i, value in enumerate(values):
                board[index(self._share, number) + i] = value
        k.barrier()
        totals = []
        for first in range(0, len(fragments), split):
            own = k.min(first + self._share, len(fragments) - 1)
            down, across = divmod(own, len(tile.sums[0]))
            for lower, odd in np.ndindex(2, 2):
                shares = [k.load(board.buffer, index(n, own) + 2 * lower + odd) for n in range(split)]
                place = down * 16 + lower * 8 + self._line, tile.column(across * 8 + self._quarter * 2 + odd)
                totals.append((*place, pairwise(operator.add, shares), first + self._share < len(fragments)))
        k.evaluate(total for _, _, total, _ in totals)
        yield from totals
