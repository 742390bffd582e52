"""Which values stand for black and white in an input: by the options, by the file, or by its type."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from litefuse._support.numeric import Array, DType
from litefuse.errors import InputError, ModelError
from litefuse.model import TensorInfo

Numbers: TypeAlias = Sequence[float] | None

SOURCES = {
    "options": "as the options say",
    "metadata": "as the model's metadata states",
    "default": "by the default for the input's type",
}
FEWEST_STEPS = 8
"""Metadata that would leave an image fewer steps of a quantised input describes the float model."""


class Scaling(NamedTuple):
    black: Array
    """For each channel, as the tensor stores it."""
    white: Array
    source: str
    """A key of SOURCES."""

    def __str__(self) -> str:
        return f"black {_numbers(self.black)}, white {_numbers(self.white)}"

    def stored(self, pixels: Array, dtype: DType) -> Array:
        """In float64, what a tensor of this type holds for pixels from 0 to 1, with their channels last."""
        values: Array = self.black + pixels * (self.white - self.black)
        if dtype.kind == "f":
            return values
        limits = np.iinfo(dtype.name)
        return np.asarray(np.clip(np.rint(values), limits.min, limits.max))

    @property
    def origin(self) -> str:
        return f"scaled {SOURCES[self.source]}"


def scaling_of(
    info: TensorInfo, channels: int, ends: Numbers = None, mean: Numbers = None, std: Numbers = None
) -> Scaling:
    """Any one option replaces all that the file states."""
    if ends is not None or mean is not None or std is not None:
        black, white = _stored(info, channels, (0, 1) if ends is None else ends, mean, std)
        return Scaling(black, white, "options")
    # Integers without a scale have no real values to normalise: they are the pixels.
    if info.dtype.kind == "f" or info.quantization[0]:
        stated = _stated(info, channels)
        if stated is not None and (info.dtype.kind == "f" or _steps(stated, info) >= FEWEST_STEPS):
            return Scaling(stated[0], stated[1], "metadata")
    black, white = np.outer(_natural_range(info), np.ones(channels))
    return Scaling(black, white, "default")


def _stated(info: TensorInfo, channels: int) -> Array | None:
    hints = info.hints
    if not (hints.mean or hints.std or hints.damage):
        return None
    mean, std = (x[:1] if len(set(x)) == 1 else x for x in (hints.mean or (0,), hints.std or (1,)))
    if hints.damage:
        reason = hints.damage
    elif not {len(mean), len(std)} <= {1, channels}:
        reason = (
            f"the model's metadata has {len(mean)} means and {len(std)} deviations for {channels} channels"
        )
    elif not (np.isfinite([*mean, *std]).all() and all(std)):
        reason = f"the model's metadata has the mean {_numbers(mean)} and the deviation {_numbers(std)}"
    else:
        return _stored(info, channels, (0, 255), mean, std)
    raise ModelError(
        f"{reason}, so it is unknown how to scale an image for the input {info.name!r}: give the range,"
        " such as 0 1 or -1 1"
    )


def _stored(info: TensorInfo, channels: int, ends: Sequence[float], mean: Numbers, std: Numbers) -> Array:
    """A row for black and one for white."""
    real = np.outer(ends, np.ones(channels))
    if mean is not None:
        real = real - _for_channels(mean, "mean", channels)
    if std is not None:
        real = real / _for_channels(std, "std", channels)
    scale, zero_point = info.quantization
    return real / scale + zero_point if scale and info.dtype.kind != "f" else real


def _steps(stored: Array, info: TensorInfo) -> float:
    limits = np.iinfo(info.dtype)
    return float(np.ptp(np.clip(stored, limits.min, limits.max), axis=0).min())


def _natural_range(info: TensorInfo) -> tuple[int, int]:
    if info.dtype.kind == "f":
        return 0, 1
    if info.dtype.itemsize > 2:
        return 0, 255
    limits = np.iinfo(info.dtype)
    return limits.min, limits.max


def _for_channels(numbers: Sequence[float], name: str, channels: int) -> Array:
    if np.size(numbers) not in (1, channels):
        raise InputError(f"{name} has {np.size(numbers)} numbers, but the input has {channels} channels")
    return np.ravel(numbers)


def _numbers(values: Array | Sequence[float]) -> str:
    texts = [f"{value:g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"
