"""Spreads the groups of a graph's small kernels evenly over the multiprocessors.

A group that starts early goes where there is most room. So a whole kernel piles up, two or more groups deep,
on the multiprocessors that the kernel before it left idle. Shared memory that it doesn't need prevents that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from litefuse._support.numeric import ceil_div, round_up
from litefuse.backends.cuda.functions import (
    ALONE_BYTES,
    HALF_BYTES,
    RESERVED_BYTES,
    WHOLE_BYTES,
    WHOLE_CARVEOUT,
    CudaFunction,
    over_share,
)
from litefuse.lang.ir import WARP

DEEPEST = 3
"""Groups for each multiprocessor. More even out by themselves."""
CROWDED = 0.75
"""Beside another branch, only a kernel with groups for this share of the multiprocessors is spread."""
GUEST_BYTES = HALF_BYTES - ALONE_BYTES - 3 * RESERVED_BYTES
"""One such group fits beside one that is alone."""
LANE_REGISTERS, SCHEDULERS = 512, 4
"""Each lane of a scheduler has so many registers for all its warps."""
SMALL_CLUSTER, LIGHT = 4, 180
"""Such clusters often share multiprocessors. With more registers, that costs more than a late start."""


class Launch(NamedTuple):
    function: CudaFunction
    groups: int
    after: Sequence[int]


def paddings(launches: Sequence[Launch]) -> dict[int, int]:
    """The shared memory of the kernels that leave room, and of the small ones that follow them."""
    if not any(x.function.leaves_room for x in launches):
        return {}
    found: dict[int, int] = {}
    hosts: set[int] = set()
    """Those that leave a place for one group of the next kernel."""
    beside, whole = _beside_others([x.after for x in launches]), between_whole([x.function for x in launches])
    for number, (function, groups, after) in enumerate(launches):
        is_wanted = function.leaves_room or (function.cluster == 1 and any(x in found for x in after))
        if not (is_wanted and function.may_start_early) or function.tensor_maps or function.spreads:
            continue
        has_whole = number in whole and function.device_bytes > HALF_BYTES  # a desktop card has less
        depth, room = ceil_div(groups, function.places), WHOLE_BYTES if has_whole else HALF_BYTES
        if depth > DEEPEST or depth * (function.shared_bytes + RESERVED_BYTES) > room:
            continue
        if number in beside and groups < CROWDED * function.multiprocessors:
            found[number] = function.shared_bytes
            continue
        found[number] = max(function.shared_bytes, over_share(room, depth + 1))
        if depth == 1 and not has_whole and function.shared_bytes <= GUEST_BYTES:
            if len(after) == 1 and after[0] in hosts and _is_guest(function, launches[after[0]].function):
                found[number] = GUEST_BYTES
            else:
                hosts.add(number)
    return found


def between_whole(functions: Sequence[CudaFunction]) -> set[int]:
    """Those that get the whole carveout since both neighbours have it.

    A multiprocessor must empty before its carveout changes, which costs more than a small cache does.
    """
    around = enumerate(zip(functions, functions[2:], strict=False), 1)
    return {n for n, (before, after) in around if before.carveout == after.carveout == WHOLE_CARVEOUT}


def _is_guest(function: CudaFunction, host: CudaFunction) -> bool:
    """Whether it should start beside the kernel before it. Its groups then spread only as clusters do."""
    own, other = (ceil_div(x.threads, WARP * SCHEDULERS) * round_up(x.registers, 8) for x in (function, host))
    may_double_up = function.cluster == 1 or (function.cluster <= SMALL_CLUSTER and own > LIGHT)
    return not may_double_up and own + other <= LANE_REGISTERS


def _beside_others(after: Sequence[Sequence[int]]) -> set[int]:
    """The launches that may run at the same time as another."""
    ancestors: list[int] = []  # as bits
    beside = 0
    for number, others in enumerate(after):
        known = 0
        for other in others:
            known |= ancestors[other] | 1 << other
        ancestors.append(known)
        if unrelated := (1 << number) - 1 & ~known:
            beside |= unrelated | 1 << number
    return {number for number in range(len(after)) if beside >> number & 1}
