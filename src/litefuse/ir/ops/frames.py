"""Takes a model's image from a frame of any size.

The frame is bytes, whose shape nothing may depend on. Its size and its strides are data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, DType
from litefuse.ir.formula import NUMPY, Coordinates, Formula, Math, Scalar, Source
from litefuse.ir.op import Op, TensorType, require
from litefuse.ir.ops.filters import GOES_DOWN_FIRST, Filter, filters_in

FLOAT = np.dtype(np.float32)
WHITE = 255
LUMA, LUMA_BITS = (19595, 38470, 7471), 16
"""The shares of red, green and blue in grey, as Pillow has them."""
THIN = 4
"""An image that is over so many times as high as it is wide gets its height first, and then its width."""
MAX_SIDE, MAX_REDUCTION = 1 << 15, 512
"""Of a frame: its pixels, and how many make one of the image's. They bound the kernel's loops."""
MAX_TAPS = 128
"""Along each axis of the frame, for one pixel of a region. A wider filter skips pixels."""
SEED_WEIGHT = 1e-6
"""Of the nearest pixel, which stands in if the filter skips all that it covers."""


class Layout(NamedTuple):
    """A frame's size, and where its bytes lie: the first red one, and the steps from there."""

    width: Scalar
    height: Scalar
    start: Scalar
    row_step: Scalar
    pixel_step: Scalar
    channel_step: Scalar

    def offsets(self, x: Scalar, y: Scalar) -> list[Scalar]:
        """Of a pixel's red, green and blue."""
        red = self.start + y * self.row_step + x * self.pixel_step
        return [red + self.channel_step * channel for channel in range(3)]


def tent(m: Math, distance: Scalar) -> Scalar:
    return m.max(1.0 - m.call("abs", distance), 0.0)


def taps(m: Math, centre: Scalar, radius: Scalar, size: Scalar) -> tuple[Scalar, Scalar]:
    """The first of the frame's pixels whose centres lie within the radius, and the one after the last."""
    first, end = (m.clip(centre + reach + 0.5, 0.0, float(MAX_SIDE)) for reach in (-radius, radius))
    return m.clip(m.to_index(first), 0, size), m.clip(m.to_index(end), 0, size)


@dataclass(frozen=True)
class Sampling(Op):
    """Takes a frame, its `Layout` as int32, and a geometry. Gives [images, height, width, channels].

    Its levels run from 0 for black to 255 for white.
    """

    width: int
    height: int
    mode: str
    """L, or the letters of RGB or RGBA in the channels' order."""
    fill: float
    """The level where the image shows no part of the frame."""
    may_overflow_fp16 = True  # so that it isn't rounded before a model centres it

    def planes(self, colours: Sequence[Scalar]) -> Sequence[Scalar]:
        """What is filtered of a pixel's red, green and blue, which are integers."""
        if self.mode != "L":
            return colours
        grey = sum(level * share for level, share in zip(colours, LUMA, strict=True))
        return [grey + (1 << LUMA_BITS - 1) >> LUMA_BITS]

    @property
    def plane_count(self) -> int:
        return min(len(self.mode), 3)

    def channels(self, m: Math, planes: Sequence[Scalar], shows: Scalar) -> list[Scalar]:
        levels = dict(zip("L" if self.mode == "L" else "RGB", planes, strict=True))
        return [
            m.where(shows, float(WHITE), 0.0) if x == "A" else m.where(shows, levels[x], self.fill)
            for x in self.mode
        ]


@dataclass(frozen=True)
class ResizeFrame(Sampling):
    """Its geometry is a table of filters, whose length nothing may depend on. It sums as Pillow does."""

    is_exact: bool
    """Whether a kernel must round as Pillow does, too."""
    name = "resize_frame"

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [TensorType((1, self.height, self.width, len(self.mode)), FLOAT)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        across, down = filters_in(inputs[2], self.width, self.height)
        levels = np.stack(self.planes(list(np.moveaxis(_pixels(*inputs[:2]), -1, 0).astype(np.int32))))
        for axis, each in [(2, across), (1, down)][:: -1 if inputs[2][GOES_DOWN_FIRST] else 1]:
            levels = _filtered(levels.swapaxes(axis, 2), each).swapaxes(axis, 2)
        shows = (down.length[:, None] > 0) & (across.length > 0)
        return [np.stack(self.channels(NUMPY, list(levels), shows), axis=-1)[None]]


def _pixels(frame: Array, numbers: Array) -> Array:
    layout = Layout(*numbers.tolist())
    steps = layout.row_step, layout.pixel_step, layout.channel_step
    return np.ndarray((layout.height, layout.width, 3), np.uint8, frame.ravel().data, layout.start, steps)


def _filtered(levels: Array, each: Filter) -> Array:
    """Along the last axis."""
    sums = np.zeros((*levels.shape[:-1], len(each.first)))
    for tap, weights in enumerate(each.weights):
        sums += levels.take(each.first + tap, axis=-1, mode="clip") * weights
    return sums.astype(FLOAT)


class Footprint:
    """The filter of one pixel of a region: a tent along the region's own axes."""

    def __init__(self, m: Math, region: Sequence[Scalar], u: Scalar, v: Scalar, layout: Layout) -> None:
        """The pixel's centre is at `u` and `v` from the image's."""
        centre_x, centre_y, scale_u, scale_v, cos, sin = region
        self._m = m
        self._x = x = centre_x + u * scale_u * cos - v * scale_v * sin
        self._y = y = centre_y + u * scale_u * sin + v * scale_v * cos
        self.shows = (x >= 0) & (x < m.to_float(layout.width)) & (y >= 0) & (y < m.to_float(layout.height))
        self.nearest = [
            taps(m, at - 0.5, 0.0, m.max(size - 1, 0))[0] for at, size in zip((x, y), layout, strict=False)
        ]
        # Where it enlarges, the frame's own axes make it plain bilinear interpolation.
        reduces = (scale_u > 1) | (scale_v > 1)
        self._cos, self._sin = m.where(reduces, cos, 1.0), m.where(reduces, sin, 0.0)
        radius_u, radius_v = m.max(scale_u, 1.0), m.max(scale_v, 1.0)
        self._slopes = 1.0 / radius_u, 1.0 / radius_v
        along, aside = m.call("abs", self._cos), m.call("abs", self._sin)
        self.columns = self._steps(x, along * radius_u + aside * radius_v, layout.width)
        self.rows = self._steps(y, aside * radius_u + along * radius_v, layout.height)

    def _steps(self, centre: Scalar, radius: Scalar, size: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """The first tap, the step to the next, and their count."""
        m = self._m
        first, end = taps(m, centre, radius, size)
        step = m.max((end - first + MAX_TAPS - 1) // MAX_TAPS, 1)
        return first, step, m.clip(m.where(self.shows, (end - first + step - 1) // step, 0), 0, MAX_TAPS)

    def weight(self, x: Scalar, y: Scalar) -> Scalar:
        m = self._m
        right, below = m.to_float(x) + 0.5 - self._x, m.to_float(y) + 0.5 - self._y
        u, v = right * self._cos + below * self._sin, below * self._cos - right * self._sin
        return tent(m, u * self._slopes[0]) * tent(m, v * self._slopes[1])


class CropFrame(Sampling):
    """Its geometry has a row of floats for each region. An upright one gets Pillow's filter.

    A row is the centre, the frame's pixels to one of the image's across and down, a cosine and a sine.
    """

    name = "crop_frame"
    row_length = 6

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        rows = inputs[2]
        require(rows.shape[1:] == (self.row_length,), f"it needs rows of {self.row_length} numbers")
        return [TensorType((rows.shape[0], self.height, self.width, len(self.mode)), FLOAT)]

    def footprint(self, m: Math, region: Sequence[Scalar], x: Scalar, y: Scalar, layout: Layout) -> Footprint:
        u, v = m.to_float(x) + (1 - self.width) / 2, m.to_float(y) + (1 - self.height) / 2
        return Footprint(m, region, u, v, layout)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return [
            np.stack([self._crop(inputs[0].ravel(), Layout(*inputs[1].tolist()), row) for row in inputs[2]])
        ]

    def _crop(self, frame: Array, layout: Layout, region: Array) -> Array:
        def planes(x: Array, y: Array) -> Array:
            colours = frame.take(np.array(layout.offsets(x, y)), mode="clip").astype(np.int32)
            return np.array(self.planes(list(colours)), FLOAT)

        y, x = np.indices((self.height, self.width))
        footprint = self.footprint(NUMPY, list(region), x, y, layout)
        (left, across, columns), (top, down, rows) = footprint.columns, footprint.rows
        total = np.full(x.shape, SEED_WEIGHT, FLOAT)
        sums = total * planes(*footprint.nearest)
        for row, column in np.ndindex(rows.max(), columns.max()):
            x, y = left + column * across, top + row * down
            weight = footprint.weight(x, y) * ((row < rows) & (column < columns))
            sums += weight * planes(x, y)
            total += weight
        return np.stack(self.channels(NUMPY, list(sums / total), footprint.shows), axis=-1)


@dataclass(frozen=True)
class Steps(Formula):
    """Turns levels into integers, as a table [steps, channels] says: where each above the least starts.

    The table holds a level's bits, negated for a channel whose integers fall as its level rises.
    """

    factors: tuple[float, ...]
    terms: tuple[float, ...]
    """For each channel, they take a level to within half a step of its number of steps."""
    least: int
    dtype: DType
    name = "steps"

    def output(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        levels, starts = inputs
        level, factor, term = levels(*at), *(_of(m, at[-1], x) for x in (self.factors, self.terms))
        below = m.clip(m.to_index(level * factor + term), 0, starts.shape[0] - 1)
        bits = m.bitcast(level, np.int32)
        is_above = m.where(factor < 0.0, -bits, bits) >= starts(below, at[-1])
        return m.cast(m.cast(below, np.int32) + m.cast(is_above, np.int32) + self.least, self.dtype)


def _of(m: Math, channel: Scalar, numbers: Sequence[float]) -> Scalar:
    result = m.constant(numbers[0], FLOAT)
    for place, number in enumerate(numbers):
        if number != numbers[0]:
            result = m.where(m.equal(channel, place), m.constant(number, FLOAT), result)
    return result
