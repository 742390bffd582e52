"""What a classifier and a detector share: a model that takes frames, scaled in a way that is no guess."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from litefuse._support.options import Options
from litefuse.errors import InputError
from litefuse.frames import FrameModel
from litefuse.frames.geometry import Resizer
from litefuse.frontend.metadata import Metadata
from litefuse.images import ImageOptions, ImageReader
from litefuse.ir.wrapping import Wrapper
from litefuse.model import TensorInfo
from litefuse.selection.defaults import chosen_device, chosen_precision
from litefuse.vision.ends import Ends, Unstated

IMAGE_KEYWORDS = ("fit", "size", "range", "mean", "std", "bgr")
USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127))

Self = TypeVar("Self", bound="Task")


class Task:
    model: FrameModel
    """The compiled model."""
    labels: Sequence[str]
    """Of all the classes, by their numbers."""

    @property
    def metadata(self) -> Metadata:
        return self.model.metadata

    def close(self) -> None:
        """Free the device's memory."""
        self.model.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def image_options(keywords: dict[str, Any]) -> ImageOptions:
    """Takes `frames` out of the keywords, and the fields of ImageOptions, which beat it."""
    frames = keywords.pop("frames", True)
    if frames is not True and not isinstance(frames, ImageOptions):
        raise InputError(f"frames must be True or ImageOptions, not {frames!r}")
    given = {key: keywords.pop(key) for key in IMAGE_KEYWORDS if key in keywords}
    return replace(ImageOptions() if frames is True else frames, **given)


def require_scaling(info: TensorInfo, image: ImageOptions) -> None:
    if ImageReader(info, image).scaling.source == "default" and not _holds_pixels(info):
        raise Unstated(
            "the model doesn't state which values stand for black and white",
            "range",
            "(0, 1), (-1, 1) or (0, 255), or mean= and std=",
        )


def _holds_pixels(info: TensorInfo) -> bool:
    """Whether an integer input has no scale, or one that spreads a usual range over its whole type."""
    scale, zero_point = info.quantization
    if info.dtype.kind == "f" or not scale:
        return info.dtype.kind != "f"
    limits = np.iinfo(info.dtype)
    ends = scale * (np.array([limits.min, limits.max]) - zero_point)
    return any(np.abs(ends - usual).max() <= 0.02 * (usual[1] - usual[0]) for usual in USUAL_RANGES)


def open_model(
    ends: Ends,
    image: ImageOptions,
    head: Wrapper | None,
    fill: int,
    resizer: Resizer,
    /,
    *,
    backend: str | None = None,
    device: int | str | None = None,
    precision: str | None = None,
    tune: bool | float = False,
    resizable: bool | None = None,
    fallback: bool = True,
    frame_order: str = "rgb",
) -> FrameModel:
    require_scaling(ends.image, image)
    options = Options(chosen_precision(precision), tune, resizable, fallback)
    chosen = chosen_device(backend, device)
    return FrameModel(ends.file, chosen, options, ends.signature, image, frame_order, head, fill, resizer)


def checked_number(name: str, value: float | None, low: float = -math.inf, high: float = math.inf) -> None:
    if value is not None and not (isinstance(value, int | float | np.number) and low <= value <= high):
        bounds = f" from {low} to {high}" if math.isfinite(low) else ""
        raise InputError(f"{name} must be a number{bounds}, not {value!r}")


def checked_count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}")
    return operator.index(value)
