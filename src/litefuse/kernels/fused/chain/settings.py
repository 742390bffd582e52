"""Searches a chain's settings by their estimates. There are too many to weigh them all."""

import functools
import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple, TypeAlias

from litefuse._support.numeric import ceil_div, even_share
from litefuse.kernels.candidate import Task
from litefuse.kernels.fused.chain.estimates import fits, microseconds, places
from litefuse.kernels.fused.chain.tiling import Chain, Tiling, chain_for
from litefuse.lang import Capabilities

TILES = [(2, 2), (2, 4), (4, 4), (2, 8), (4, 6), (4, 8), (8, 8), (8, 12), (8, 16), (16, 16)]
LONGEST_SIDE = 32
WIDENINGS = 8
"""For tuning, the surroundings of so many settings are weighed too."""


class Setting(NamedTuple):
    height: int
    width: int
    slices: int
    parts: int
    warps: int


Search: TypeAlias = Callable[[Chain, Capabilities], Mapping[Setting, float]]


def estimates_for(task: Task) -> Mapping[Setting, float]:
    """Raises Refusal."""
    if Setting not in task.notes:
        task.notes[Setting] = estimates(chain_for(task), task.capabilities)
    known: Mapping[Setting, float] = task.notes[Setting]
    return known


@functools.lru_cache(256)
def estimates(chain: Chain, capabilities: Capabilities) -> Mapping[Setting, float]:
    """Of those that fit: one or two for each tile, and then the neighbours of the best."""
    weighed = _Weighed(chain, capabilities, _starts(chain, capabilities))
    for count in (2, 1):
        for best in heapq.nsmallest(count, weighed.times, weighed.promise):
            weighed.add(_neighbours(chain, best, capabilities))
    return weighed.fitting()


@functools.lru_cache(256)
def wider_estimates(chain: Chain, capabilities: Capabilities) -> Mapping[Setting, float]:
    """The same and many more, for tuning. Among so many, the least estimate is mostly too low."""
    weighed, widened = _Weighed(chain, capabilities, estimates(chain, capabilities)), set[Setting]()
    for _ in range(WIDENINGS):
        for best in heapq.nsmallest(1, [x for x in weighed.times if x not in widened], weighed.promise):
            widened.add(best)
            weighed.add(_surroundings(chain, best, capabilities))
    return weighed.fitting()


class _Weighed:
    def __init__(self, chain: Chain, capabilities: Capabilities, settings: Iterable[Setting]) -> None:
        self._chain, self._capabilities = chain, capabilities
        self.times: dict[Setting, float] = {}
        self._unfit: set[Setting] = set()
        self.add(settings)

    def add(self, settings: Iterable[Setting]) -> None:
        for setting in settings:
            if setting not in self.times:
                tiling = Tiling(self._chain, *setting)
                self.times[setting] = microseconds(tiling, self._capabilities)
                if not fits(tiling, self._capabilities):
                    self._unfit.add(setting)

    def promise(self, setting: Setting) -> float:
        """One that doesn't fit may still have neighbours that do."""
        return self.times[setting] * (1.2 if setting in self._unfit else 1)

    def fitting(self) -> dict[Setting, float]:
        return {setting: time for setting, time in self.times.items() if setting not in self._unfit}


def _tiles(chain: Chain, height: int, width: int) -> int:
    return chain.shape[0] * ceil_div(chain.shape[1], height) * ceil_div(chain.shape[2], width)


def _shared_out(
    chain: Chain, like: Setting, slices: int, capabilities: Capabilities, share: float = 1
) -> Setting:
    """With up to so many slices, and as many parts as fill that share of the compute units."""
    (height, width, _, _, warps), columns, parts = like, chain.chunks[-1], 1
    slices = min(slices, max(1, capabilities.clusters)) if chain.ends_dense else slices
    slices = ceil_div(chain.chunks[chain.sliced[0]], chain.slice_of(max(1, slices) if chain.may_slice else 1))
    if chain.ends_dense:
        room = int(share * places(slices, 1, capabilities)) // (slices * _tiles(chain, height, width))
        parts = even_share(columns, max(1, room))
    return Setting(height, width, slices, parts, warps)


def _starts(chain: Chain, capabilities: Capabilities) -> Iterator[Setting]:
    (_, height, width, _), units = chain.shape, capabilities.compute_units
    tiles = sorted({(even_share(height, y), even_share(width, x)) for y, x in TILES}, key=math.prod)
    hidden, few = chain.chunks[chain.sliced[0]], [tile for tile in tiles if _tiles(chain, *tile) <= units]
    if len(few) > 2:  # without a cluster, a large tile and a thin slice save most of the halo
        tiles = few[:5] if chain.ends_dense else few[:8:2]
    tiles = tiles[-5:]
    if chain.is_float and width <= 32 and hidden >= 16:  # few tiles leave each group fewer weights to hold
        tiles += [(even_share(height, 2 if width <= 16 else 4), even_share(width, x)) for x in (8, 16)]
    for tile in tiles:
        room = max(1, units // _tiles(chain, *tile), ceil_div(hidden, 16) * chain.may_slice)
        counts = {min(room, 8), min(room, 16) if hidden > 48 else 1} if chain.ends_dense else {room}
        if chain.ends_dense and places(room, 1, capabilities) < room * _tiles(chain, *tile) <= units:
            counts.add(room - 1)
        for slices in counts:
            yield _shared_out(chain, Setting(*tile, 1, 1, 8 if chain.is_float else 4), slices, capabilities)


def _neighbours(chain: Chain, setting: Setting, capabilities: Capabilities) -> Iterator[Setting]:
    (height, width, slices, parts, warps), size = setting, chain.shape[1]
    yield from (Setting(height, width, slices, parts, x) for x in (4, 6, 8, 12) if 0 < abs(x - warps) <= 4)
    if chain.ends_dense:
        yield from (
            _shared_out(chain, setting, x, capabilities) for x in (slices // 2, slices - 1, 2 * slices)
        )
        yield from (_shared_out(chain, setting, slices, capabilities, x) for x in (0.5, 0.3) if parts > 1)
    else:
        yield _shared_out(chain, setting, slices // 2, capabilities)
    lower = even_share(size, max(1, height - 1))
    if _tiles(chain, lower, width) * slices * parts <= capabilities.compute_units:
        yield setting._replace(height=lower)


def _surroundings(chain: Chain, setting: Setting, capabilities: Capabilities) -> Iterator[Setting]:
    """Its neighbours, and the tiles of the next sizes. Those are no taller than wide, unless the image is."""
    yield from _neighbours(chain, setting, capabilities)
    yield from (
        _shared_out(chain, setting, x, capabilities) for x in (setting.slices + 1, 2 * setting.slices)
    )
    for height, width in product(*map(_next_sides, chain.shape[1:3], setting[:2])):
        if height <= width or width == chain.shape[2]:
            room = max(1, capabilities.compute_units // _tiles(chain, height, width))
            like = setting._replace(height=height, width=width)
            for slices in (setting.slices, min(room, 8), room):
                yield _shared_out(chain, like, slices, capabilities)


def _next_sides(size: int, side: int) -> list[int]:
    """Of those that share out the size evenly: the next shorter one, this one and the next longer one."""
    sides = sorted({side, *(even_share(size, x) for x in range(1, LONGEST_SIDE + 1))})
    return sides[max(0, sides.index(side) - 1) : sides.index(side) + 2]
