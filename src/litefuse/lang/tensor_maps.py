"""How the copy engine sees a tensor: what CUDA calls a tensor map. Axes are in NumPy's order."""

from collections.abc import Sequence
from typing import NamedTuple


class Extent(NamedTuple):
    """A number of elements: a factor, perhaps times one of the kernel's uniforms."""

    factor: int
    uniform: int | None = None

    def given(self, uniforms: Sequence[int]) -> int:
        return self.factor * (1 if self.uniform is None else uniforms[self.uniform])


class Im2col(NamedTuple):
    """A walk over the pixels of [images, height, width, channels], row by row and on into the next image.

    Along each of the two axes it goes from `lower` to the last pixel plus `upper`, in steps of `stride`.
    """

    lower: tuple[int, int]
    upper: tuple[int, int]
    stride: tuple[int, int]


class TensorMap(NamedTuple):
    """A strided view of a parameter, and the box that one copy moves. What lies outside the view is zero.

    In shared memory a box is dense lines of its last axis. Lines of 32, 64 or 128 bytes are swizzled.
    """

    parameter: int
    itemsize: int
    start: Extent
    sizes: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    """Of all axes but the last, which is dense. Like the start, they are multiples of 16 bytes."""
    box: tuple[int, ...]
    """Up to 256 along each axis. With `im2col` it is the pixels, up to 1024, and the channels."""
    im2col: Im2col | None = None

    @property
    def line_bytes(self) -> int:
        return self.box[-1] * self.itemsize


SWIZZLED_LINES = (32, 64, 128)
"""In bytes. The 16 bytes at place p of a buffer then lie at p ^ (p // 8 % (line_bytes // 16))."""
