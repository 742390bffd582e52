"""Which part of a frame goes where in a model's input, as the numbers that the kernels take."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from litefuse._support.numeric import Array
from litefuse.errors import InputError
from litefuse.images.pixels import Size, fitted_boxes
from litefuse.ir.ops.filters import Filter

Resizer: TypeAlias = Literal["pillow", "opencv", "mediapipe"]
"""Whose resizing a whole frame gets. Only Pillow's antialiases: the others mix four pixels into a byte."""

REGION = "centre x, centre y, width, height, angle"
FARTHEST = 1 << 24
"""In pixels. Beyond it a float32 can't tell one from the next."""


class _Axis(NamedTuple):
    """The image's pixels from `first` up to `end` show the frame, with a tent around each one's centre."""

    first: int
    end: int
    edge: float
    """Where the first of those starts in the frame."""
    scale: float
    radius: float


def fit_frame(frame_size: Size, size: Size, fit: str, resizer: Resizer) -> tuple[Filter, Filter, Array]:
    """The filters across and down, and the numbers for `wrappers.PLACEMENT`."""
    if resizer == "mediapipe":
        axes, corner = _warped(frame_size, size, fit)
    else:
        axes, corner = _resized(frame_size, size, fit, antialiases=resizer == "pillow")
    scale = [axis.scale * side for axis, side in zip(axes, size, strict=True)]
    across, down = map(_filter, axes, frame_size, size)
    return across, down, np.array([[*scale, 1], [*corner, 0], [*frame_size, 0]], np.float32)


def _resized(frame_size: Size, size: Size, fit: str, antialiases: bool) -> tuple[list[_Axis], list[float]]:
    source, target = fitted_boxes(frame_size, size, fit)
    edges, axes = np.array(source, np.float32), []  # as Pillow takes them
    for low, high, first, end in zip(edges[:2], edges[2:], target[:2], target[2:], strict=True):
        scale = float(high - low) / (end - first)
        axes.append(_Axis(first, end, float(low), scale, max(scale, 1) if antialiases else 1))
    return axes, [axis.edge - axis.first * axis.scale for axis in axes]


def _warped(frame_size: Size, size: Size, fit: str) -> tuple[list[_Axis], list[float]]:
    """As by OpenCV's warp: bars aren't rounded, and pixels count from their corners."""
    scales = [own / side for own, side in zip(frame_size, size, strict=True)]
    if fit != "stretch":
        scales = [max(scales) if fit == "pad" else min(scales)] * 2
    axes, corner = [], []
    for own, side, scale in zip(frame_size, size, scales, strict=True):
        corner.append(start := (own - side * scale) / 2)
        first, end = (min(max(math.ceil((edge - 0.5 - start) / scale), 0), side) for edge in (0, own))
        axes.append(_Axis(first, end, start + first * scale + (1 - scale) / 2, scale, 1))
    return axes, corner


def _filter(axis: _Axis, frame_side: int, side: int) -> Filter:
    """Each float64 is rounded as Pillow's is, so the order of the arithmetic matters."""
    centres = axis.edge + (np.arange(axis.end - axis.first) + 0.5) * axis.scale
    first, end = ((centres + x + 0.5).astype(int).clip(0, frame_side) for x in (-axis.radius, axis.radius))

    def tent(taps: Array) -> Array:
        return np.where(taps < end, np.maximum(1 - np.abs((taps - centres + 0.5) * (1 / axis.radius)), 0), 0)

    end -= tent(end - 1) == 0  # then it needn't reach the device
    weights = tent(first + np.arange((end - first).max(initial=1))[:, None])
    weights /= weights.cumsum(axis=0)[-1]
    bars = axis.first, side - axis.end
    return Filter(np.pad(first, bars), np.pad(end - first, bars), np.pad(weights, ((0, 0), bars)))


def region_rows(regions: Any, size: Size) -> Array:
    """The rows for `CropFrame`. Raises InputError."""
    try:
        given = np.asarray(regions)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"regions must be rows of five numbers ({REGION}): {error}") from None
    if given.dtype.kind not in "fiu":
        raise InputError(f"regions must be rows of five numbers ({REGION}), not of {given.dtype}")
    if given.shape[1:] != (5,) and given.shape != (0,):
        raise InputError(f"regions must have the shape N × 5 ({REGION}), not {given.shape}")
    numbers = given.astype(np.float64).reshape(-1, 5)
    if not (np.abs(numbers).max(initial=0) <= FARTHEST and numbers[:, 2:4].min(initial=1) > 0):
        _refuse(numbers)
    rows = np.empty((len(numbers), 6), np.float32)
    rows[:, :2], rows[:, 2:4] = numbers[:, :2], numbers[:, 2:4] / size
    rows[:, 4], rows[:, 5] = np.cos(numbers[:, 4]), np.sin(numbers[:, 4])
    return rows


def _refuse(regions: Array) -> None:
    for number, region in enumerate(regions):
        described = f"region {number}, ({', '.join(f'{x:g}' for x in region)}),"
        if not np.isfinite(region).all():
            raise InputError(f"{described} isn't finite")
        if min(region[2:4]) <= 0:
            raise InputError(f"{described} is empty: its width and height must be above 0")
        if np.abs(region).max() > FARTHEST:
            raise InputError(f"{described} is beyond the limit of {FARTHEST:,}")
