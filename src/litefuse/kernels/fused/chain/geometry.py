"""Which pixels of each layer a group computes, along one axis."""

import functools
from typing import NamedTuple

import numpy as np


class Reach(NamedTuple):
    """How a layer's windows slide over its image."""

    size: int
    """Of the image."""
    stride: int
    padding: int
    extent: int

    def span(self, pixels: int) -> int:
        return (pixels - 1) * self.stride + self.extent


class Run(NamedTuple):
    """Every group computes equally many pixels, so those at an edge move inwards."""

    pixels: int
    before: int = 0
    """The padding that the next layer may read, as is `after`."""
    after: int = 0

    @property
    def padded(self) -> int:
        return self.before + self.pixels + self.after


@functools.lru_cache(4096)
def runs_of(reaches: tuple[Reach, ...], size: int, tile: int) -> tuple[Run, ...]:
    """Of each layer's image, and then of the result. The first is copied with its padding."""
    runs, starts = [Run(tile)], np.minimum(np.arange(0, size, tile), size - tile)
    for reach in reaches[:0:-1]:
        first = starts * reach.stride - reach.padding
        end = first + reach.span(runs[-1].pixels)
        pixels = max(1, int((np.minimum(end, reach.size) - np.maximum(first, 0)).max()))
        starts = np.clip(first, 0, reach.size - pixels)
        runs.append(
            Run(pixels, max(0, int((starts - first).max())), max(0, int((end - starts).max()) - pixels))
        )
    return Run(reaches[0].span(runs[-1].pixels)), *reversed(runs)
