"""Gives an image the layout, the type and the values that a model's input takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import Array, Shape
from litefuse.errors import InputError
from litefuse.images.pixels import OpenSize, read_pixels
from litefuse.images.raster import MODES
from litefuse.images.scaling import Scaling, scaling_of
from litefuse.model import TensorInfo

FITS = ("stretch", "crop", "pad")


class _Default(str):
    pass


@dataclass(frozen=True)
class ImageOptions:
    fit: str = _Default("stretch")
    """Or keep the proportions: "crop" takes the middle, and "pad" adds black bars."""
    size: Sequence[int] | None = None
    """The width and the height, if not the input's own."""
    range: Sequence[float] | None = None
    """The real values of black and white. This, `mean` or `std` replaces the scaling that the file states."""
    mean: Sequence[float] | None = None
    """Taken from those values: one number, or one for each channel in the input's order."""
    std: Sequence[float] | None = None
    """Divides them after that."""
    bgr: bool = False

    @property
    def states_fit(self) -> bool:
        """Whether `fit` was given. If not, a detector takes the one that its model was trained with."""
        return not isinstance(self.fit, _Default)

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise InputError(f"fit must be one of {', '.join(FITS)}, not {self.fit!r}")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise InputError(f"size must be a width and a height above 0, not {self.size}")
        if self.range is not None and (len(self.range) != 2 or not np.isfinite(self.range).all()):
            raise InputError(f"range must be two finite numbers, not {self.range}")
        if self.mean is not None and not np.isfinite(self.mean).all():
            raise InputError(f"mean must be finite, not {self.mean}")
        if self.std is not None and not np.all(np.greater(self.std, 0)):
            raise InputError(f"std must be above 0, not {self.std}")
        if self.range is None and self.mean is not None and np.any(np.greater(self.mean, 1)):
            raise InputError("the mean is above 1, which is white: give the range too, such as 0 255")


def takes_image(info: TensorInfo) -> bool:
    """Whether it is NHWC, NCHW, HWC or CHW."""
    return info.dtype.kind in "fiu" and _channel_axis(info) is not None


class ImageReader:
    """Reads images for one input. Threads may share it, and it can be pickled."""

    def __init__(self, info: TensorInfo, options: ImageOptions | None = None) -> None:
        if not takes_image(info):
            raise InputError(f"the input {info.name!r} takes {info.dtype} {list(info.shape)}, and no image")
        self.options = options = options or ImageOptions()
        self.dtype, self._batch, self.channels_last = info.dtype, info.shape[:-3], _channel_axis(info) == -1
        sides = _sides(info)
        height, width, channels = sides if self.channels_last else (*sides[1:], sides[0])
        self._channels = channels = channels or 3
        if options.size:
            width, height = options.size
        elif default := info.hints.default_size:
            width, height = default[0] if width is None else width, default[1] if height is None else height
        if 0 in (width, height, *self._batch):
            raise InputError(f"the input {info.name!r} of shape {list(info.shape)} has no room for an image")
        if options.bgr and channels == 1:
            raise InputError(f"the input {info.name!r} is grey, so it can't be BGR")
        self.size: OpenSize = width, height
        """None for a side that each image decides."""
        self.shape = self._shape(width or -1, height or -1)
        """With -1 for such a side."""
        self.mode = MODES[channels].replace("RGB", "BGR") if options.bgr else MODES[channels]
        self.scaling: Scaling = scaling_of(info, channels, options.range, options.mean, options.std)

    @property
    def target(self) -> str:
        """What every image becomes, in words."""
        return self._target(*self.size)

    def read(self, path: str | os.PathLike[str]) -> tuple[Array, str]:
        """The input, and a sentence on how the image was scaled. A batch repeats the image."""
        pixels, source, placement = read_pixels(path, self.size, self._channels, self.options.fit)
        height, width, channels = pixels.shape
        if self.options.bgr:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        values = self.scaling.stored(pixels, self.dtype)
        if not self.channels_last:
            values = values.transpose(2, 0, 1)
        array = np.broadcast_to(values, self._shape(width, height)).astype(self.dtype, order="C")
        note = f"{source} as {self._target(width, height)}, {placement}"
        return array, f"{note}; {self.scaling.origin}" if self.scaling.source == "metadata" else note

    def _shape(self, width: int, height: int) -> Shape:
        sides = (height, width, self._channels) if self.channels_last else (self._channels, height, width)
        return (*self._batch, *sides)

    def _target(self, width: int | None, height: int | None) -> str:
        size = (
            f"{width or 'any'}×{height or 'any'} {self.mode}"
            if width or height
            else f"{self.mode} of its own size"
        )
        return f"{size}, {self.scaling}"


def _sides(info: TensorInfo) -> list[int | None]:
    """The last three sizes, with None for a placeholder."""
    return [None if axis in info.hints.unsized_axes else size for axis, size in enumerate(info.shape)][-3:]


def _channel_axis(info: TensorInfo) -> int | None:
    if len(info.shape) not in (3, 4):
        return None
    first, _, last = _sides(info)
    if last in MODES:
        return -1
    if first in MODES:
        return -3
    return -1 if first is None and last is None else None
