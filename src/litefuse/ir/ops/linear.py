"""Convolutions and matmuls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, ceil_div
from litefuse.ir.formula import Coordinates, Formula, Math, Scalar, Source
from litefuse.ir.op import Op, TensorType, broadcast, require, require_rank
from litefuse.ir.ops.movement import IndexMap
from litefuse.ir.ops.window import Pair, Window
from litefuse.ir.sizes import specialized


def _require_bias(bias: Sequence[TensorType], channels: int) -> None:
    for tensor in bias:
        require(tensor.shape == (channels,), f"its bias has shape {tensor.shape}, for {channels} channels")


def _pin_channels(x: TensorType, weights: TensorType) -> None:
    for size in (*x.shape[3:], *weights.shape):
        specialized(size)


class ByteOperands(NamedTuple):
    """How bytes hold a convolution's image and its constant weights, whose sums int32 holds."""

    zero: int
    """The image plus this is from 0 to 255."""
    shift: int
    """The weights less this are from -128 to 127."""
    is_deep: bool = False
    """Whether float32 would round too much on the way to a sum."""


@dataclass(frozen=True)
class Conv(Op):
    """Takes an image, weights [out, height, width, in / groups], and perhaps a bias."""

    window: Window
    label: str = "conv"
    exact_in_fp16: bool = False
    """Whether fp16 holds the image and the weights exactly, so that tensor cores serve in any precision."""
    as_bytes: ByteOperands | None = None

    @property
    def name(self) -> str:
        return self.label

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        x, weights, *bias = inputs
        require_rank(weights, 4, "weights")
        _pin_channels(x, weights)
        channels, depth = weights.shape[0], weights.shape[3]
        shape = self.window.output_shape(x, channels)
        fits = 0 < depth <= x.shape[3] and x.shape[3] % depth == 0 and channels % (x.shape[3] // depth) == 0
        require(fits, f"the weights {weights.shape} don't fit an input of {x.shape[3]} channels")
        _require_bias(bias, channels)
        return [TensorType(shape, x.dtype)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        x, weights, *bias = inputs
        if self.as_bytes and self.as_bytes.is_deep:
            x = x.astype(np.float64)
        channels, depth = weights.shape[0], weights.shape[3]
        groups = x.shape[3] // depth
        shape = self.window.output_shape(TensorType(x.shape, x.dtype), channels)
        padded = np.pad(x, ((0, 0), *self.window.padding, (0, 0)))
        (stride_y, stride_x), (dilation_y, dilation_x) = self.window.stride, self.window.dilation
        sums: Array = np.zeros((), x.dtype)
        for tap_y, tap_x in np.ndindex(self.window.size):
            under = padded[:, tap_y * dilation_y :: stride_y, tap_x * dilation_x :: stride_x]
            rows = under[:, : shape[1], : shape[2]].reshape(-1, groups, depth).transpose(1, 0, 2)
            sums = sums + rows @ weights[:, tap_y, tap_x].reshape(groups, -1, depth).transpose(0, 2, 1)
        return [sum(bias, sums.transpose(1, 0, 2).reshape(shape))]


@dataclass(frozen=True)
class Depthwise(Formula):
    """Takes an image, weights [1, height, width, in * multiplier], and perhaps a bias."""

    window: Window
    name = "depthwise"

    @property
    def reads(self) -> int:
        return self.window.taps

    def output(self, *inputs: TensorType) -> TensorType:
        x, weights, *bias = inputs
        require_rank(weights, 4, "weights")
        _pin_channels(x, weights)
        channels = weights.shape[3]
        shape = self.window.output_shape(x, channels)
        fits = weights.shape[0] == 1 and x.shape[3] > 0 and channels % x.shape[3] == 0
        require(fits, f"the weights {weights.shape} don't fit an input of {x.shape[3]} channels")
        _require_bias(bias, channels)
        return TensorType(shape, x.dtype)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        image, weights, *bias = inputs
        batch, y, x, channel = at
        source_channel = channel // (weights.shape[3] // image.shape[3])

        def add_tap(tap: Scalar, total: Scalar) -> list[Scalar]:
            tap_y, tap_x = divmod(tap, self.window.size[1])
            pixel = self.window.source(y, x, tap_y, tap_x)
            inside = m.inside(pixel, image.shape[1:3])
            value = image(batch, *pixel, source_channel, where=inside)
            # LiteRT leaves the padding out, where a zero times an infinite weight would be NaN.
            return [total + value * weights(0, tap_y, tap_x, channel, where=weights.is_finite or inside)]

        return m.fold(self.window.taps, [bias[0](channel) if bias else 0.0], add_tap)[0]


@dataclass(frozen=True)
class Unfold(IndexMap):
    """Sets the pixels under each window side by side: [batch, height, width, taps, channels]."""

    window: Window
    name = "unfold"

    def output(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        *pixels, channels = self.window.output_shape(x, x.shape[-1])
        return TensorType((*pixels, self.window.taps, channels), x.dtype)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        (image,) = inputs
        batch, y, x, tap, channel = at
        pixel = self.window.source(y, x, *divmod(tap, self.window.size[1]))
        return image(batch, *pixel, channel, where=m.inside(pixel, image.shape[1:3]))


@dataclass(frozen=True)
class OverlapAdd(Formula):
    """The transpose of Unfold: adds each tap onto its pixel of an image of this size, and perhaps a bias."""

    window: Window
    size: Pair
    name = "overlap_add"

    def _turns(self, axis: int) -> int:
        """How many taps along an axis one pixel has to try."""
        taps = self.window.size[axis]
        return ceil_div(taps, self.window.stride[axis]) if self.window.dilation[axis] == 1 else taps

    @property
    def reads(self) -> int:
        return self._turns(0) * self._turns(1)

    def output(self, *inputs: TensorType) -> TensorType:
        x, *bias = inputs
        require(all(n >= 0 for n in self.size), f"its output can't have the size {self.size}")
        _require_bias(bias, x.shape[4])
        return TensorType((x.shape[0], *self.size, x.shape[4]), x.dtype)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        parts, *bias = inputs
        window = self.window

        def add(turn: Scalar, total: Scalar) -> list[Scalar]:
            pixel, tap, lands = [], [], True
            for axis, nth in enumerate(divmod(turn, self._turns(1))):
                place, stride = at[1 + axis] + window.padding[axis][0], window.stride[axis]
                if window.dilation[axis] == 1:
                    pixel.append(place // stride - nth)
                    tap.append(place % stride + nth * stride)
                else:
                    source, rest = divmod(place - nth * window.dilation[axis], stride)
                    pixel.append(source)
                    tap.append(nth)
                    lands = lands & m.equal(rest, 0)
            lands = lands & m.inside(pixel, parts.shape[1:3]) & m.inside(tap, window.size)
            return [total + parts(at[0], *pixel, tap[0] * window.size[1] + tap[1], at[3], where=lands)]

        return m.fold(self.reads, [bias[0](at[3]) if bias else 0.0], add)[0]


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] by [..., K, N], with the leading axes broadcast."""

    name = "matmul"

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        a, b = inputs
        fits = min(len(a.shape), len(b.shape)) >= 2 and a.shape[-1] == b.shape[-2]
        require(fits, f"matrices of shapes {a.shape} and {b.shape} don't multiply")
        return [TensorType((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return [inputs[0] @ inputs[1]]
