"""Which pixels of each layer a group computes, along one axis."""

import bisect
import functools
from typing import NamedTuple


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
    runs, starts = [Run(tile)], [*range(0, size - tile, tile), size - tile]
    for reach in reaches[:0:-1]:
        firsts, span = [start * reach.stride - reach.padding for start in starts], reach.span(runs[-1].pixels)
        # The first that needs no padding before it, and its neighbour, are the longest.
        inner = bisect.bisect_left(firsts, 0)
        longest = (min(x + span, reach.size) - max(x, 0) for x in firsts[max(0, inner - 1) : inner + 1])
        pixels = max(1, *longest)
        last = reach.size - pixels
        starts = [last if x > last else x if x > 0 else 0 for x in firsts]
        runs.append(
            Run(pixels, max(0, starts[0] - firsts[0]), max(0, firsts[-1] + span - starts[-1] - pixels))
        )
    return Run(reaches[0].span(runs[-1].pixels)), *reversed(runs)
