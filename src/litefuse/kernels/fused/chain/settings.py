"""Searches a chain's settings by their estimates. There are too many to weigh them all at each load."""

import functools
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from litefuse._support.numeric import ceil_div, even_share
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import RESIDENT_REGISTERS, RESIDENT_THREADS, weighted
from litefuse.kernels.fused.chain.tiling import MANY_SUMS, Chain, Tiling, chain_for
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

FAMILY, LONE = "fused chain", "lone chain"
MAX_INSTRUCTIONS, MAX_FLOAT_INSTRUCTIONS = 1800, 900
"""Longer kernels would hold up a load. In fp32 they also have code for inputs that overflow."""
TILES = [(2, 2), (2, 4), (4, 4), (2, 8), (4, 6), (4, 8), (8, 8), (8, 12), (8, 16), (16, 16)]
PORTABLE_CLUSTER, SCHEDULERS = 8, 4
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


def _shared_out(
    chain: Chain, like: Setting, slices: int, capabilities: Capabilities, share: float = 1
) -> Setting:
    """With up to so many slices, and as many parts as fill that share of the compute units."""
    slices = min(slices, max(1, capabilities.clusters)) if chain.ends_dense else slices
    slices = ceil_div(chain.chunks[chain.sliced[0]], chain.slice_of(max(1, slices) if chain.may_slice else 1))
    room = int(share * _places(slices, 1, capabilities)) // (slices * _tiles(chain, like.height, like.width))
    columns, parts = chain.chunks[-1], max(1, room) if chain.ends_dense else 1
    return like._replace(slices=slices, parts=ceil_div(columns, ceil_div(columns, parts)))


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
        if chain.ends_dense and _places(room, 1, capabilities) < room * _tiles(chain, *tile) <= units:
            counts.add(room - 1)
        for slices in counts:
            yield _shared_out(chain, Setting(*tile, 1, 1, 8 if chain.is_float else 4), slices, capabilities)


def _neighbours(chain: Chain, setting: Setting, capabilities: Capabilities) -> Iterator[Setting]:
    (height, width, slices, parts, warps), size = setting, chain.shape[1]
    yield from (setting._replace(warps=x) for x in (4, 6, 8, 12) if 0 < abs(x - warps) <= 4)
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


def _fits(tiling: Tiling, capabilities: Capabilities) -> bool:
    threads = WARP * tiling.warps
    per_unit, resident = _crowding(tiling, capabilities)
    return (
        tiling.cost.instructions <= (MAX_FLOAT_INSTRUCTIONS if tiling.chain.is_float else MAX_INSTRUCTIONS)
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


def _places(cluster: int, per_unit: int, capabilities: Capabilities) -> int:
    """How many groups in such clusters run at a time, with so many on a compute unit."""
    if cluster <= 2:
        return per_unit * capabilities.compute_units
    sets, each = max(1, capabilities.compute_units // NEIGHBOURS - 1), NEIGHBOURS * per_unit
    return cluster * (sets * (each // cluster) + each // 2 // cluster)


def _crowding(tiling: Tiling, capabilities: Capabilities) -> tuple[int, int]:
    """The groups of the busiest compute unit, and how many it holds at a time."""
    per_unit = ceil_div(tiling.groups, capabilities.compute_units)
    while _places(tiling.cluster, per_unit, capabilities) < tiling.groups:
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


def lone_terms(tiling: Tiling, capabilities: Capabilities) -> list[float]:
    """The same where a compute unit has a group or two, so that what they do before their layers counts."""
    cost, gate, (per_unit, resident) = tiling.cost, tiling.chain.gate, _crowding(tiling, capabilities)
    waves, loads = ceil_div(per_unit, resident), per_unit * tiling.warps * cost.weights
    return [
        waves,
        waves * bool(gate),
        waves * (tiling.sources > 1),
        waves * tiling.cluster / 10,
        waves * (tiling.cluster > PORTABLE_CLUSTER),
        waves * cost.instructions / 1e3,
        per_unit * ceil_div(tiling.warps, SCHEDULERS) * cost.instructions / 1e3,
        per_unit * cost.passes / 1e3,
        per_unit * cost.mmas / 1e3,
        loads / 1e3,
        loads * starts_late(tiling, capabilities) / 1e3,
        tiling.groups / 1e2,
        per_unit * tiling.shared_bytes / 1e5,
        per_unit * tiling.board_bytes * (tiling.cluster > 1) / 1e4,
        per_unit * gate.hidden * 32 * tiling.gate_slices * (tiling.gate_slices > 1) / 1e4 if gate else 0,
        waves * max(0, gate.terms - MANY_SUMS) / 1e3 if gate else 0,
    ]


def fitted(tiling: Tiling, capabilities: Capabilities) -> tuple[str, list[float]]:
    """The name of its weights, and their terms."""
    kind = " of floats" * tiling.chain.is_float
    if tiling.groups <= 2 * capabilities.compute_units:
        return LONE + kind, lone_terms(tiling, capabilities)
    return FAMILY + kind, terms(tiling, capabilities)


def microseconds(tiling: Tiling, capabilities: Capabilities) -> float:
    return weighted(*fitted(tiling, capabilities), capabilities)
