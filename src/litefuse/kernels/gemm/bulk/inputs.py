"""How the copy engine brings a convolution's input into a stage, and where the MMAs then find it.

A *turn* fills one stage, with one line of channels for each pixel. A *block* is the 64 rows of one MMA.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.ops.window import Window
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Shared, Space
from litefuse.lang.cluster_ir import Element
from litefuse.lang.clusters import Boxes
from litefuse.lang.ir import Lines
from litefuse.lang.tensor_maps import Im2col

BLOCK = 64
SIDE = 8
"""Of a block that is a square of pixels."""
SWIZZLE_BYTES = 1024
"""After so many, every swizzle repeats."""


class Image(NamedTuple):
    """A convolution's input as it is stored, and the pixels of its output."""

    memory: Memory
    shape: tuple[int, ...]
    window: Window
    pixels: tuple[int, ...]


class Input(ABC):
    """For tiles of `rows`. Until `declare`, the numbers may be arrays that stand for many settings."""

    def __init__(self, image: Image, rows: int, line_bytes: int) -> None:
        self.image, self.rows, self.line_bytes, self.window = image, rows, line_bytes, image.window
        self.channels = line_bytes // image.memory.dtype.itemsize
        self.chunks = ceil_div(image.shape[3], self.channels)

    @property
    @abstractmethod
    def taps(self) -> int:
        """Those that one stage serves."""

    @property
    @abstractmethod
    def tiles(self) -> int: ...

    @property
    @abstractmethod
    def copied_lines(self) -> int:
        """In each turn."""

    @property
    def turns(self) -> int:
        return self.chunks * self.window.taps // self.taps

    @property
    def block_lines(self) -> int:
        """Those that one block reads."""
        return self.copied_lines - self.rows + BLOCK

    @property
    def stage_bytes(self) -> int:
        return round_up(self.copied_lines * self.line_bytes, SWIZZLE_BYTES)

    @property
    def plane(self) -> int:
        """The channels of one box. Tap by tap, a stage may have several boxes, one after the other."""
        return math.gcd(self.line_bytes, 128) // self.image.memory.dtype.itemsize

    def declare(self, k: Builder, stages: int) -> None:
        memory = self.image.memory
        self._k, self._stage = k, self.stage_bytes // memory.dtype.itemsize
        self.shared: Shared = k.shared(memory.dtype, stages * self._stage)
        self._tensor = k.parameter(
            memory, memory.dtype, memory.size, Space.CONSTANT if memory.contents else Space.INPUT
        )
        self._boxes = self._make_boxes()

    @abstractmethod
    def _make_boxes(self) -> Boxes: ...

    def _pixel_boxes(self, box: tuple[int, ...], walk: Im2col | None = None) -> Boxes:
        shape = self.image.shape
        strides = [math.prod(shape[axis:]) for axis in (1, 2, 3)]
        return Boxes(self._k, self._tensor, shape, strides, box, im2col=walk)

    @abstractmethod
    def load(self, tile: Expr, turn: Expr, stage: Expr, barrier: Element) -> None: ...

    @abstractmethod
    def lines(self, stage: Expr, block: Expr, tap: int) -> Lines: ...

    @abstractmethod
    def place(self, tile: Expr, row: Expr) -> tuple[Expr, Expr | bool]:
        """The matmul's row that a tile's row stands for, and whether it does. It may lie past the last."""

    def _lines(self, stage: Expr, line: Expr, pitch: int = 8) -> Lines:
        start = stage * self._stage + line * self.plane
        return Lines(self.shared.buffer, start, line_bytes=self.line_bytes, pitch=pitch)

    def _shift(self, tap: int, width: int) -> int:
        """The lines from a window's first tap to this one, in a patch of this width."""
        y, x = divmod(tap, self.window.size[1])
        return y * self.window.dilation[0] * width + x * self.window.dilation[1]


class TapByTap(Input):
    """Each turn copies what lies under one tap. It takes any window, and wastes no rows."""

    taps = 1

    @property
    def tiles(self) -> int:
        return ceil_div(math.prod(self.image.pixels), self.rows)

    @property
    def copied_lines(self) -> int:
        return self.rows

    def _make_boxes(self) -> Boxes:
        window, box, channels = self.window, (self.rows, self.plane), self.image.shape[3]
        if is_pointwise(window):
            return Boxes(self._k, self._tensor, (math.prod(self.image.pixels), channels), (channels,), box)
        (top, bottom), (left, right) = window.padding
        upper = bottom + 1 - window.extent(0), right + 1 - window.extent(1)
        return self._pixel_boxes(box, Im2col((-top, -left), upper, window.stride))

    def load(self, tile: Expr, turn: Expr, stage: Expr, barrier: Element) -> None:
        window, (chunk, tap), top = self.window, divmod(turn, self.window.taps), tile * self.rows
        corner, offsets = [top], []
        if not is_pointwise(window):
            number, y, x = self._k.unravel(top, self.image.pixels)
            corner = [number, *window.source(y, x, 0, 0)]
            offsets = [n * step for n, step in zip(divmod(tap, window.size[1]), window.dilation, strict=True)]
        for first in range(0, self.channels, self.plane):
            target = self.shared, stage * self._stage + first * self.rows, barrier
            self._boxes.load((*corner, chunk * self.channels + first), *target, offsets)

    def lines(self, stage: Expr, block: Expr, tap: int) -> Lines:
        return self._lines(stage, block * BLOCK)

    def place(self, tile: Expr, row: Expr) -> tuple[Expr, Expr | bool]:
        return tile * self.rows + row, True


class PaddedRows(Input):
    """A turn copies a run of the padded images' pixels, and each tap reads it from another line on.

    Neighbouring rows and images share their padding, whose own results are dropped. It takes no stride.
    """

    def __init__(self, image: Image, rows: int, line_bytes: int) -> None:
        super().__init__(image, rows, line_bytes)
        self._height, self._width = (
            size + max(*padding, sum(padding) + 1 - self.window.extent(axis))
            for axis, (size, padding) in enumerate(zip(image.shape[1:3], self.window.padding, strict=True))
        )

    @property
    def taps(self) -> int:
        return self.window.taps

    @property
    def tiles(self) -> int:
        images, height, width = self.image.pixels
        return ceil_div(((images - 1) * self._height + height - 1) * self._width + width, self.rows)

    @property
    def copied_lines(self) -> int:
        return self.rows + self._shift(self.taps - 1, self._width)

    def _make_boxes(self) -> Boxes:
        (top, _), (left, _) = self.window.padding
        upper = self._height - self.image.shape[1] - top, self._width - self.image.shape[2] - left
        return self._pixel_boxes((self.copied_lines, self.channels), Im2col((-top, -left), upper, (1, 1)))

    def _pixel(self, position: Expr) -> list[Expr]:
        return self._k.unravel(position, (0, self._height, self._width))

    def load(self, tile: Expr, turn: Expr, stage: Expr, barrier: Element) -> None:
        number, y, x = self._pixel(tile * self.rows)
        corner = number, *self.window.source(y, x, 0, 0), turn * self.channels
        self._boxes.load(corner, self.shared, stage * self._stage, barrier, (0, 0))

    def lines(self, stage: Expr, block: Expr, tap: int) -> Lines:
        return self._lines(stage, block * BLOCK + self._shift(tap, self._width))

    def place(self, tile: Expr, row: Expr) -> tuple[Expr, Expr | bool]:
        (number, y, x), (_, height, width) = self._pixel(tile * self.rows + row), self.image.pixels
        return (number * height + y) * width + x, (y < height) & (x < width)


class Squares(Input):
    """Each block is a square of pixels, copied with its halo. It suits wide images, and takes no stride."""

    def __init__(self, image: Image, rows: int, line_bytes: int) -> None:
        super().__init__(image, rows, line_bytes)
        self._patch = [SIDE + self.window.extent(axis) - 1 for axis in range(2)]
        self._grid = image.pixels[0], *(ceil_div(size, SIDE) for size in image.pixels[1:])
        self._pitch = round_up(math.prod(self._patch), 4)  # so that each patch starts at 128 bytes

    @property
    def taps(self) -> int:
        return self.window.taps

    @property
    def tiles(self) -> int:
        return ceil_div(math.prod(self._grid), self.rows // BLOCK)

    @property
    def copied_lines(self) -> int:
        return self.rows // BLOCK * self.block_lines

    @property
    def block_lines(self) -> int:
        return math.prod(self._patch)

    @property
    def stage_bytes(self) -> int:
        return round_up(self.rows // BLOCK * self._pitch * self.line_bytes, SWIZZLE_BYTES)

    def _make_boxes(self) -> Boxes:
        return self._pixel_boxes((1, *self._patch, self.channels))

    def _corner(self, tile: Expr, block: Expr | int) -> tuple[Expr, Expr, Expr]:
        number, y, x = self._k.unravel(tile * (self.rows // BLOCK) + block, self._grid)
        return number, y * SIDE, x * SIDE

    def load(self, tile: Expr, turn: Expr, stage: Expr, barrier: Element) -> None:
        for block in range(self.rows // BLOCK):
            number, y, x = self._corner(tile, block)
            corner = number, *self.window.source(y, x, 0, 0), turn * self.channels
            start = stage * self._stage + block * self._pitch * self.channels
            self._boxes.load(corner, self.shared, start, barrier)

    def lines(self, stage: Expr, block: Expr, tap: int) -> Lines:
        return self._lines(stage, block * self._pitch + self._shift(tap, self._patch[1]), self._patch[1])

    def pixel(self, tile: Expr, row: Expr) -> tuple[Expr, Expr, Expr]:
        block, y, x = self._k.unravel(row, (0, SIDE, SIDE))
        number, top, left = self._corner(tile, block)
        return number, top + y, left + x

    def place(self, tile: Expr, row: Expr) -> tuple[Expr, Expr | bool]:
        (number, y, x), (_, height, width) = self.pixel(tile, row), self.image.pixels
        return (number * height + y) * width + x, (y < height) & (x < width)


INPUTS: list[type[Input]] = [TapByTap, PaddedRows, Squares]


def is_pointwise(window: Window) -> bool:
    return window.taps == 1 and window.stride == (1, 1) and not window.is_padded
