"""The three stages of a group's tile.

Making a stage only traces expressions, so that all three stages' weights can be loaded before any input.
"""

import operator
from dataclasses import dataclass, replace

import numpy as np

from litefuse._support.numeric import Shape, ceil_div
from litefuse.ir.ops.linear import Depthwise
from litefuse.ir.ops.window import Window
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.fused.inverted.shapes import Layers
from litefuse.kernels.fused.inverted.tiling import Tiling
from litefuse.kernels.fused.parts import Corner, Intercepted, substituted
from litefuse.kernels.fused.register_mma import joined, lines, own_depths
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.operands import FP16, INT8, Operands, multiply
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Computed, Index, View
from litefuse.lang import Builder, Expr, Shared, Type
from litefuse.lang.packed_bytes import BYTES, load_word, to_byte


@dataclass(eq=False)
class Patch(View):
    """The part of the expanded and padded image that a group holds in shared memory."""

    shape: Shape
    shared: Shared
    corner: Corner
    width: int
    pitch: int

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        _, y, x, channel = map(operator.sub, index.within(self.shape), self.corner)
        return k.load(self.shared.buffer, (y * self.width + x) * self.pitch + channel)


def _zeros(k: Builder, kind: Operands, size: int) -> Shared:
    """So many depths, which are zero after the next barrier. Words are held as their bytes."""
    shared = k.shared(np.uint8 if kind is INT8 else kind.dtype, size * kind.channels)
    zero, width = (
        k.constant(0, Type.HALF2 if kind is FP16 else shared.buffer.register_type),
        kind.vector * kind.channels,
    )
    for first in range(0, size // kind.vector, k.thread.high + 1):
        vector = first + k.thread
        for lane in range(0, width, kind.packed):
            k.store(shared.buffer, vector * width + lane, zero, vector < size // kind.vector)
    return shared


class Expansion:
    """Computes the pixels of the patch that lie within the image. The padding stays zero."""

    def __init__(self, k: Builder, layers: Layers, tiling: Tiling, tile: Corner) -> None:
        assert layers.expand
        self._k, self._inner, kind = k, Intercepted(layers.expand), layers.kind
        gemm, grid, window = as_gemm(self._inner.task), tiling.expansion, layers.window
        batch, height, width, channels = layers.image.shape
        top, left = window.source(tile.y, tile.x, 0, 0)
        # So large that the windows of tiles which overhang the result lie within it too, and need no checks.
        padded = (
            n + sum(pad) + span
            for n, pad, span in zip((height, width), window.padding, tiling.spans, strict=True)
        )
        corner = tile._replace(y=tile.y * window.stride[0], x=tile.x * window.stride[1])
        self._floats, self._shared = layers.floats, _zeros(k, layers.floats, tiling.patch_size)
        patch = Patch((batch, *padded, channels), self._shared, corner, tiling.spans[1], tiling.patch_pitch)
        self.filtered = _over_patch(layers, patch)

        def coordinates(row: Expr) -> tuple[Expr, Expr]:
            y, x = divmod(row, tiling.computed[1])
            return k.max(top, 0) + y, k.max(left, 0) + x

        def pixel(row: Expr) -> Expr:
            y, x = coordinates(row)
            return (tile.image * height + k.min(y, height - 1)) * width + k.min(x, width - 1)

        def place(row: Expr, column: Expr) -> tuple[Expr, Expr]:
            """Where in the patch a sum belongs, and whether it does."""
            y, x = coordinates(row)
            belongs = (y < height) & (x < width) & (y - top < tiling.spans[0]) & (x - left < tiling.spans[1])
            return ((y - top) * tiling.spans[1] + x - left) * tiling.patch_pitch + column, belongs

        down, across, line, _ = k.unravel(k.thread, (grid.down, grid.across, 8, 4))
        first_row, first_column = down * (16 * grid.rows), across * (8 * grid.columns)
        fragments = WarpTile(k, grid.rows, grid.columns, layers.floats.dtype.itemsize, gemm.sum_type)
        self._fragments, self._gemm = fragments, gemm
        self._sums = fragments.places(first_row, first_column)
        rows = [pixel(first_row + i * 8 + line) for i in range(2 * grid.rows)]
        columns = [tile.channel + first_column + fragments.column(j * 8 + line) for j in range(grid.columns)]
        zero, depths = k.value(0), own_depths(k, kind, gemm.k)
        weight = gemm.b()
        self._a = lines(k, kind, lambda row, depth: gemm.a(k, zero, row, depth), rows, depths)
        self._b = lines(k, kind, lambda column, depth: weight(k, zero, column, depth), columns, depths)
        self._slots = [gemm.slot(k, zero, pixel(row), tile.channel + column) for row, column, _ in self._sums]
        self._places = [place(row, column) for row, column, _ in self._sums[:: layers.floats.packed]]
        self.needs = [*joined(self._b, self._a), *operands_of(self._slots)]

    def run(self) -> None:
        k = self._k
        multiply(k, self._fragments.sums, self._a, self._b, self._gemm)
        sums = [each.variable.get() for each in self._sums]
        registers = self._floats.registers(k, list(map(self._inner.through, self._slots, sums)))
        for (index, belongs), register in zip(self._places, registers, strict=True):
            k.store(self._shared.buffer, index, register, belongs)
        k.barrier()


def _over_patch(layers: Layers, patch: Patch) -> View:
    old = layers.convolved
    unpadded = Depthwise(replace(layers.window, padding=Window().padding))
    return substituted(layers.filtered, old, Computed(old.shape, unpadded, [patch, *old.inputs[1:]]))


class Filtering:
    """The depthwise convolution. A thread keeps to a few channels, and takes runs of pixels along a row."""

    def __init__(self, k: Builder, layers: Layers, tiling: Tiling, tile: Corner, view: View) -> None:
        self._k, self._tiling, self._kind = k, tiling, layers.kind
        self._as_bytes = as_gemm(layers.project).as_bytes if layers.project else None
        lanes, run, crews, turns = tiling.filtering
        shape = layers.filtered.shape
        self._inner = Intercepted(layers.depthwise) if layers.depthwise and layers.project else None
        task = self._inner.task if self._inner else layers.depthwise
        crew, vector = divmod(k.thread, tiling.channels // lanes)
        wanted_vector, vectors = tile.channel // lanes + vector, shape[3] // lanes
        channel, runs = k.min(wanted_vector, vectors - 1) * lanes, tiling.pixels // run

        self._values, self._slots, self._places = [], [], []
        for turn in range(turns):
            item = turn * crews + crew
            is_own = (crew < crews) & (item < runs)
            down, across = divmod(k.min(item, runs - 1), tiling.width // run)
            for step in range(run):
                y, x = tile.y + down, tile.x + across * run + step
                exists = (y < shape[1]) & (x < shape[2])
                self._places.append((down * tiling.width + across * run + step, channel, is_own))
                for at in ((tile.image, y, x, channel + lane) for lane in range(lanes)):
                    self._values.append(view.read(k, Index(k, shape, at), exists))
                    if task:
                        wanted = exists & is_own & (wanted_vector < vectors)
                        self._slots.append(task.outputs[0].slot(k, shape, at, wanted))
        self.needs = [*self._values, *operands_of(self._slots)]

    def write(self) -> None:
        for slot, value in zip(self._slots, self._values, strict=True):
            slot.write(value)

    def share(self, shared: Shared) -> None:
        k, lanes, values = self._k, self._tiling.filtering.lanes, self._values
        if self._inner:
            values = list(map(self._inner.through, self._slots, values))
        for number, (pixel, channel, is_own) in enumerate(self._places):
            start, own = (
                pixel * self._tiling.filtered_pitch * self._kind.channels + channel,
                values[number * lanes :][:lanes],
            )
            if self._as_bytes:
                own = [to_byte(k, value, self._as_bytes.zero) for value in own]
            for i, register in enumerate(self._kind.registers(k, own)):
                k.store(shared.buffer, start + i * self._kind.packed, register, is_own)
        k.barrier()


class Projection:
    """Multiplies the filtered tile in `source`, with the depth split among the warps that are left over."""

    def __init__(self, k: Builder, layers: Layers, tiling: Tiling, tile: Corner, first_column: Expr) -> None:
        assert layers.project and tiling.projection
        self._kind = kind = layers.kind
        self._k, self._tiling, self._grid = k, tiling, tiling.projection
        gemm, grid, (_, height, width, _) = as_gemm(layers.project), self._grid, layers.filtered.shape
        self._sum_type, self._gemm = gemm.sum_type, gemm
        self.source = _zeros(k, kind, tiling.pixels * tiling.filtered_pitch)
        self._share, down, across, self._line, _ = k.unravel(
            k.thread, (grid.split, grid.down, grid.across, 8, 4)
        )
        self._top, self._left = down * (16 * grid.rows), across * (8 * grid.columns)
        # Warps that are to spare repeat the last share, and post nothing.
        self._depths = own_depths(k, kind, grid.depth, k.min(self._share, grid.split - 1) * grid.depth)
        columns = [first_column + self._left + j * 8 + self._line for j in range(grid.columns)]
        zero, weight = k.value(0), gemm.b()
        self._b = lines(k, kind, lambda column, depth: weight(k, zero, column, depth), columns, self._depths)

        self._places, self._slots = [], []
        lanes, vectors = tiling.result_lanes, ceil_div(tiling.outputs, tiling.result_lanes)
        for first in range(0, tiling.pixels * vectors, k.thread.high + 1):
            item = first + k.thread
            pixel, vector = divmod(k.min(item, tiling.pixels * vectors - 1), vectors)
            y, x = tile.y + pixel // tiling.width, tile.x + pixel % tiling.width
            wanted = (item < tiling.pixels * vectors) & (y < height) & (x < width)
            row = (tile.image * height + y) * width + x
            for column in (vector * lanes + lane for lane in range(lanes)):
                self._places.append((pixel, column))
                self._slots.append(gemm.slot(k, zero, row, first_column + column, wanted))
        self.needs = [*joined(self._b), *operands_of(self._slots)]

    def run(self) -> None:
        k, tiling, grid = self._k, self._tiling, self._grid

        def element(row: Expr, depth: Expr) -> Expr:
            index = k.min(row, tiling.pixels - 1) * tiling.filtered_pitch + depth
            buffer = self.source.buffer
            return load_word(k, buffer, index * BYTES) if self._kind is INT8 else k.load(buffer, index)

        rows = [self._top + i * 8 + self._line for i in range(2 * grid.rows)]
        sums = WarpTile(k, grid.rows, grid.columns, 4, self._sum_type).sums
        multiply(k, sums, lines(k, self._kind, element, rows, self._depths), self._b, self._gemm)

        board, pitch = k.shared(self._sum_type.dtype, tiling.board_size), tiling.board_pitch
        posts = [
            (row, self._left + j * 8 + k.thread % 4 * 2 + odd, fragment[i % 2 * 2 + odd].get())
            for i, row in enumerate(rows)
            for j, fragment in enumerate(sums[i // 2])
            for odd in range(2)
        ]
        for row, column, value in posts:
            index = (self._share * tiling.pixels + row) * pitch + column
            k.store(board.buffer, index, value, (row < tiling.pixels) & (self._share < grid.split))
        k.barrier()
        totals = [
            pairwise(
                operator.add, [board[(i * tiling.pixels + row) * pitch + column] for i in range(grid.split)]
            )
            for row, column in self._places
        ]
        for slot, total in zip(self._slots, totals, strict=True):
            slot.write(total)
