"""A caller's frame as one row of bytes and their layout, with no copy if it can be helped."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from litefuse._support.numeric import Array
from litefuse.errors import InputError
from litefuse.images.pixels import Size
from litefuse.ir.ops.frames import MAX_REDUCTION, MAX_SIDE, Layout
from litefuse.runtime.arrays import DeviceArray, Tensor

MAX_PIXELS = 1 << 28
MOST_GAPS = 0.5
"""For each byte of a view, how much of what lies between may travel along. That is quicker than picking."""


def check_frame(frame: Tensor, size: Size) -> None:
    """`size` is that of the model's input."""
    if frame.dtype != np.uint8:
        raise InputError(f"a frame must be uint8, from 0 to 255, not {frame.dtype}")
    if len(frame.shape) != 3 or frame.shape[2] != 3:
        raise InputError(f"a frame must have the shape height × width × 3, not {frame.shape}")
    height, width, _ = frame.shape
    if height * width == 0:
        raise InputError(f"the frame is empty: its shape is {frame.shape}")
    most_width, most_height = (min(MAX_SIDE, MAX_REDUCTION * side) for side in size)
    if width > most_width or height > most_height or width * height > MAX_PIXELS:
        raise InputError(
            f"the frame of {width}×{height} is too large: the limits for this model are"
            f" {most_width}×{most_height} and {MAX_PIXELS:,} pixels"
        )


def flattened(frame: Tensor, is_bgr: bool) -> tuple[Tensor, Layout]:
    """A row on the device shares the frame's memory, and is valid only while that lives."""
    height, width, _ = frame.shape
    vector: Tensor
    start, steps = 0, [3 * width, 3, 1]
    if isinstance(frame, DeviceArray):
        vector = DeviceArray(frame.device, frame.binding, (1, frame.size), frame.dtype, None)
        vector.faults = frame.faults
    elif frame.flags.c_contiguous:
        vector = frame.reshape(1, -1)
    else:
        vector, start, steps = _strided(frame)
    if is_bgr:
        start, steps[2] = start + 2 * steps[2], -steps[2]
    return vector, Layout(width, height, start, *steps)


def _strided(frame: Array) -> tuple[Array, int, list[int]]:
    """Mirroring, turning and reordering channels are left to the kernel, where they are free."""
    flips = [stride < 0 for stride in frame.strides]
    forward = frame[tuple(slice(None, None, -1 if flips[axis] else 1) for axis in range(3))]
    order = sorted(range(3), key=lambda axis: -forward.strides[axis])
    stored = forward.transpose(order)
    span = 1 + sum((size - 1) * stride for size, stride in zip(stored.shape, stored.strides, strict=True))
    if stored.flags.c_contiguous or span > (1 + MOST_GAPS) * frame.size:
        vector = np.ascontiguousarray(stored).reshape(1, -1)
        strides = [math.prod(stored.shape[order.index(axis) + 1 :]) for axis in range(3)]
    else:
        vector = as_strided(stored, (1, span), (span, 1), writeable=False)
        strides = [stride * (size > 1) for size, stride in zip(frame.shape, forward.strides, strict=True)]
    start = sum((frame.shape[axis] - 1) * strides[axis] for axis in range(3) if flips[axis])
    return vector, start, [-stride if flip else stride for stride, flip in zip(strides, flips, strict=True)]
