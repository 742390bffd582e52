"""Searches a chain's settings by their estimates. There are too many to weigh them all at each load."""

import functools
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from litefuse._support.numeric import ceil_div, even_share
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import RESIDENT_REGISTERS, RESIDENT_THREADS, weighted
from litefuse.kernels.fused.chain.tiling import Chain, Tiling, chain_for
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

FAMILY = "fused chain"
MAX_INSTRUCTIONS = 1800
TILES = [(2, 2), (2, 4), (4, 4), (2, 8), (4, 6), (4, 8), (8, 8), (8, 12), (8, 16), (16, 16)]
NEIGHBOURS = 16
"""The compute units among which a cluster is placed. One such set is half as large."""


class Setting(NamedTuple):
    height: int
    width: int
    slices: int
    parts: int
    warps: int


def estimates_for(task: Task) -> Mapping[Setting, float]:
    """Raises Refusal."""
    return estimates(chain_for(task), task.capabilities)


@functools.lru_cache(256)
def estimates(chain: Chain, capabilities: Capabilities) -> Mapping[Setting, float]:
    """Of those that fit: one or two for each tile, and then the neighbours of the best."""
    found: dict[Setting, float] = {}
    unfit: set[Setting] = set()

    def weigh(settings: Iterable[Setting]) -> None:
        for setting in settings:
            if setting not in found:
                tiling = Tiling(chain, *setting)
                found[setting] = microseconds(tiling, capabilities)
                if not _fits(tiling, capabilities):
                    unfit.add(setting)

    weigh(_starts(chain, capabilities))
    for count in (2, 1):
        for best in heapq.nsmallest(count, found, lambda x: found[x] * (1.2 if x in unfit else 1)):
            weigh(_neighbours(chain, best, capabilities))
    return {setting: time for setting, time in found.items() if setting not in unfit}


def _tiles(chain: Chain, height: int, width: int) -> int:
    return chain.shape[0] * ceil_div(chain.shape[1], height) * ceil_div(chain.shape[2], width)


def _shared_out(chain: Chain, like: Setting, slices: int, room: int, capabilities: Capabilities) -> Setting:
    """With up to so many slices, and `room` groups for each tile."""
    slices = min(slices, max(1, capabilities.clusters)) if chain.ends_dense else room
    slices = ceil_div(chain.chunks[chain.sliced[0]], chain.slice_of(max(1, slices) if chain.may_slice else 1))
    columns, parts = chain.chunks[-1], max(1, room // slices) if chain.ends_dense else 1
    return like._replace(slices=slices, parts=ceil_div(columns, ceil_div(columns, parts)))


def _starts(chain: Chain, capabilities: Capabilities) -> Iterator[Setting]:
    (_, height, width, _), units = chain.shape, capabilities.compute_units
    tiles = sorted({(even_share(height, y), even_share(width, x)) for y, x in TILES}, key=math.prod)
    hidden, few = chain.chunks[chain.sliced[0]], [tile for tile in tiles if _tiles(chain, *tile) <= units]
    for tile in few[:5] if len(few) > 2 else tiles[-5:]:
        room = max(1, units // _tiles(chain, *tile), ceil_div(hidden, 16) * chain.may_slice)
        for slices in {min(room, 8), min(room, 16) if hidden > 48 else 1}:
            yield _shared_out(
                chain,
                Setting(*tile, 1, 1, 8 if chain.is_float else 6),
                slices,
                slices if slices > 8 and chain.ends_dense else room,
                capabilities,
            )


def _neighbours(chain: Chain, setting: Setting, capabilities: Capabilities) -> Iterator[Setting]:
    slices, groups = setting.slices, setting.slices * setting.parts
    yield from (setting._replace(warps=x) for x in (4, 6, 8, 12) if 0 < abs(x - setting.warps) <= 4)
    room = max(groups, capabilities.compute_units // _tiles(chain, *setting[:2]))
    for other in (slices // 2, slices - 1, 2 * slices) if chain.ends_dense else ():
        yield _shared_out(chain, setting, min(other, room), room, capabilities)
    yield _shared_out(
        chain, setting, slices, max(groups // 2, slices if chain.ends_dense else 1), capabilities
    )


def _fits(tiling: Tiling, capabilities: Capabilities) -> bool:
    threads = WARP * tiling.warps
    per_unit, resident = _crowding(tiling, capabilities)
    return (
        tiling.cost.instructions <= MAX_INSTRUCTIONS
        and tiling.registers + 24 <= min(255, RESIDENT_REGISTERS // (128 * ceil_div(threads, 128)))
        and tiling.shared_bytes <= capabilities.shared_bytes
        and threads <= capabilities.max_threads
        and not (
            tiling.cluster > 1 and resident < per_unit <= 2
        )  # a last few clusters would take as long again
    )


def starts_late(tiling: Tiling, capabilities: Capabilities) -> bool:
    """Whether some groups must wait for a compute unit until the kernel before, if it is alike, has ended."""
    return capabilities.dependent_launch and 2 * tiling.groups > capabilities.compute_units


def _crowding(tiling: Tiling, capabilities: Capabilities) -> tuple[int, int]:
    """The groups of the busiest compute unit, and how many it holds at a time."""
    size, per_unit = tiling.cluster, ceil_div(tiling.groups, capabilities.compute_units)
    sets = max(1, capabilities.compute_units // NEIGHBOURS - 1)
    while (
        size > 2
        and sets * (NEIGHBOURS * per_unit // size) + NEIGHBOURS * per_unit // 2 // size
        < tiling.groups // size
    ):
        per_unit += 1
    resident = min(
        int(RESIDENT_REGISTERS // (128 * ceil_div(tiling.warps, 4) * min(255, tiling.registers + 24))),
        capabilities.shared_bytes // (tiling.shared_bytes + 1024),
        RESIDENT_THREADS // (WARP * tiling.warps),
    )
    return per_unit, max(1, resident)


def terms(tiling: Tiling, capabilities: Capabilities) -> list[float]:
    """The quantities that its time is a weighted sum of."""
    cost, gate, (per_unit, resident) = tiling.cost, tiling.chain.gate, _crowding(tiling, capabilities)
    waves = ceil_div(per_unit, resident)
    return [
        1,
        waves * (len(tiling.shares) + (tiling.sources > 1)),
        waves * bool(gate),
        waves * bool(gate and tiling.gate_slices > 1),
        waves * tiling.cluster / 10,
        waves * cost.instructions / 1e3,
        per_unit * cost.passes / 1e3,
        per_unit * cost.mmas / 1e3,
        tiling.groups * tiling.input_bytes / 1e7,
        tiling.groups * cost.fetched / 1e7,
        per_unit * tiling.board_bytes * (tiling.cluster > 1) / 1e4,
        (resident < 2 * per_unit) * cost.weights / 1e2,  # the next kernel then has no room to start early
        per_unit * tiling.warps / 10,
        per_unit * tiling.shared_bytes / 1e5,
        tiling.groups * gate.terms * tiling.images[0].chunks * 32 / 1e7 if gate else 0,
        waves * max(0, gate.terms - 64) / 1e3 if gate else 0,
    ]


def microseconds(tiling: Tiling, capabilities: Capabilities) -> float:
    return weighted(FAMILY, terms(tiling, capabilities), capabilities)
