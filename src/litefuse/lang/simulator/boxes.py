"""The meaning of tensor maps."""

import math
from collections.abc import Sequence

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang.simulator.memory import Fault
from litefuse.lang.tensor_maps import SWIZZLED_LINES, Im2col, TensorMap


def box_elements(
    view: TensorMap, uniforms: Sequence[int], corner: Sequence[int], offsets: Sequence[int]
) -> tuple[Array, Array]:
    """For each element of a box: its index in the tensor, and whether it lies inside the view."""
    sizes, strides = ([x.given(uniforms) for x in each] for each in (view.sizes, view.strides))
    start = view.start.given(uniforms)
    if any(x * view.itemsize % 16 for x in (start, *strides, view.box[-1], corner[-1])):
        raise Fault("a tensor map or its box isn't aligned to 16 bytes")
    if max(view.box[1:]) > 256 or view.box[0] > (1024 if view.im2col else 256) or min(sizes) < 1:
        raise Fault("a tensor map's box is too large, or its view is empty")
    coordinates: Sequence[Array]
    if view.im2col:
        pixels = _walk(view.im2col, sizes[1:3], corner, offsets, view.box[0])
        coordinates = [*(x[:, None] for x in pixels), corner[3] + np.arange(view.box[1])]
    else:
        coordinates = np.ix_(*(x + np.arange(n) for x, n in zip(corner, view.box, strict=True)))
    index, inside = np.full(view.box, start), np.ones(view.box, bool)
    for x, size, stride in zip(coordinates, sizes, [*strides, 1], strict=True):
        index, inside = index + x * stride, inside & (x >= 0) & (x < size)
    return index.ravel(), inside.ravel()


def _walk(
    walk: Im2col, sizes: Sequence[int], corner: Sequence[int], offsets: Sequence[int], count: int
) -> list[Array]:
    """The image, row and column of each pixel."""
    axes = [range(low, size + up, step) for low, up, step, size in zip(*walk, sizes, strict=True)]
    if any(x not in axis for x, axis in zip(corner[1:3], axes, strict=True)):
        raise Fault("an im2col copy starts off its walk")
    if max(map(abs, (*walk.lower, *walk.upper))) > 127 or max(walk.stride) > 8 or max(offsets) > 255:
        raise Fault("an im2col copy's window is too large")
    rows, columns = axes
    first = rows.index(corner[1]) * len(columns) + columns.index(corner[2])
    image, pixel = np.divmod(first + np.arange(count), len(rows) * len(columns))
    y, x = np.divmod(pixel, len(columns))
    return [corner[0] + image, np.array(rows)[y] + offsets[0], np.array(columns)[x] + offsets[1]]


def box_in_shared(view: TensorMap, start: int) -> Array:
    if start * view.itemsize % 128:
        raise Fault("a box in shared memory isn't aligned to 128 bytes")
    plain = start + np.arange(math.prod(view.box))
    return swizzled(plain, view.itemsize, view.line_bytes) if view.line_bytes in SWIZZLED_LINES else plain


def swizzled(index: Array, itemsize: int, line_bytes: int) -> Array:
    result: Array = index ^ (index * itemsize // 128 % (line_bytes // 16) * (16 // itemsize))
    return result
