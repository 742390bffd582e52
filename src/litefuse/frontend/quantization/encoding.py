"""What a quantised tensor's integers mean."""

import math
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, DType, ceil_div
from litefuse.errors import ModelError, UnsupportedError
from litefuse.frontend.file import Blocks, Tensor
from litefuse.ir import Storage
from litefuse.ir.ops.quantized import Grid

FP16_EXACT = 2048
"""fp16 holds every whole number up to this."""
MAX_ZERO_POINT = 65_536


class Encoding(NamedTuple):
    """real = scale * (stored - zero). Both arrays have no axes if they can, or else the tensor's rank."""

    scales: Array
    """With one for each block, as `zeros` has."""
    zeros: Array
    dtype: DType
    blocks: tuple[tuple[int, int, int], ...] = ()
    """For each axis that is cut into blocks: its number, its size and theirs."""

    @property
    def scale(self) -> Array:
        """It broadcasts with the tensor, as `zero` does."""
        return self._spread(self.scales)

    @property
    def zero(self) -> Array:
        return self._spread(self.zeros)

    def _spread(self, values: Array) -> Array:
        values = values.astype(np.float32, copy=False)
        for axis, size, block in self.blocks if values.ndim else ():
            values = values.take(np.arange(size) // block, axis)
        return values

    @property
    def is_narrow(self) -> bool:
        """Wider integers are biases, or indices with a stray scale. They keep their type in the graph."""
        return self.dtype.itemsize <= 2

    @property
    def is_uniform(self) -> bool:
        return self.scales.ndim == self.zeros.ndim == 0

    @property
    def low(self) -> float:
        """The lowest quantised value that it holds anywhere, as `high` is the highest."""
        return np.iinfo(self.dtype).min - float(self.zeros.max())

    @property
    def high(self) -> float:
        return np.iinfo(self.dtype).max - float(self.zeros.min())

    @property
    def storage(self) -> Storage:
        return Storage.FP16 if max(-self.low, self.high) <= FP16_EXACT else Storage.FP32

    @property
    def byte_zero(self) -> int | None:
        """What makes bytes of its quantised values, if one number does, and leaves room for their zero."""
        fits = self.dtype.itemsize == 1 and self.zeros.ndim == 0 and self.low <= 0 <= self.high
        return int(-self.low) if fits and self.low.is_integer() else None

    @property
    def grid(self) -> Grid:
        if not self.is_uniform:
            raise UnsupportedError("it needs one scale for each of its tensors")
        return Grid(float(self.scale), self.low, self.high)


def encoding_of(tensor: Tensor | None) -> Encoding | None:
    """None unless the tensor is quantised. Converters write a scale of zero for one that isn't."""
    if tensor is None:
        return None
    given = tensor.quantization
    if given.unknown_scheme:
        raise UnsupportedError(f"the tensor {tensor.name!r} has an unsupported {given.unknown_scheme}")
    if tensor.dtype is None or tensor.dtype.kind not in "iu" or not (given.blocks or given.scales.any()):
        return None
    scale, zero = _by_block(tensor, given.blocks) if given.blocks else _by_axis(tensor)
    if not _is_finite(scale):
        raise ModelError(f"the tensor {tensor.name!r} has a scale that isn't finite")
    if tensor.dtype.itemsize <= 2 and not (np.abs(zero, dtype=np.float32) <= MAX_ZERO_POINT).all():
        raise ModelError(f"the tensor {tensor.name!r} has a zero point far outside {tensor.dtype}")
    sizes = enumerate(zip(tensor.shape, given.blocks.shape, strict=True)) if given.blocks else ()
    blocks = tuple((axis, size, block) for axis, (size, block) in sizes if 1 < block < size)
    if blocks and (scale.ndim or zero.ndim) and not tensor.is_constant:
        raise UnsupportedError(f"the tensor {tensor.name!r} has blocks, but is no constant")
    return Encoding(scale, zero, tensor.dtype, blocks)


def _is_finite(scales: Array) -> bool:
    if scales.dtype == np.float16:  # NumPy is slow at those, and a language model has millions
        return bool((scales.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00)
    return bool(np.isfinite(scales).all())


def narrow_encoding(tensor: Tensor | None) -> Encoding | None:
    """The encoding of a tensor that is held as quantised values."""
    encoding = encoding_of(tensor)
    return encoding if encoding and encoding.is_narrow else None


def _by_axis(tensor: Tensor) -> tuple[Array, Array]:
    given, rank = tensor.quantization, len(tensor.shape)
    axis = given.axis if rank > 1 else 0  # old converters gave a bias the axis of its weights

    def spread(values: Array) -> Array:
        if len(values) > 1 and not (0 <= axis < rank and tensor.shape[axis] == len(values)):
            raise ModelError(
                f"the tensor {tensor.name!r} of shape {tensor.shape} has {len(values)} scales or zero points"
                f" along axis {given.axis}"
            )
        if (values == values[:1]).all():
            return np.array(values[0] if len(values) else 0, np.float32)
        return values.astype(np.float32).reshape([-1 if each == axis else 1 for each in range(rank)])

    return spread(given.scales), spread(given.zero_points)


def _by_block(tensor: Tensor, blocks: Blocks) -> tuple[Array, Array]:
    fault = f"the tensor {tensor.name!r} of shape {tensor.shape} doesn't fit its blocks of {blocks.shape}"
    if len(blocks.shape) != len(tensor.shape) or min(blocks.shape) < 1:
        raise ModelError(fault)
    counts = [ceil_div(size, block) for size, block in zip(tensor.shape, blocks.shape, strict=True)]

    def spread(values: Array | None) -> Array:
        if values is not None and values.dtype.kind not in "iuf":
            raise ModelError(f"the tensor {tensor.name!r} has scales or zero points of type {values.dtype}")
        if values is None or values.size == 1:
            return np.array(0 if values is None else values.item(), np.float32)
        if values.size != math.prod(counts):
            raise ModelError(f"{fault}: it has {values.size} scales or zero points")
        return (values if values.dtype == np.float16 else values.astype(np.float32, copy=False)).reshape(
            counts
        )

    return spread(blocks.scales), spread(blocks.zero_points)
