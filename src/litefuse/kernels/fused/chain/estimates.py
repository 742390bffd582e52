"""Whether a chain's tiling fits the device, and how long it takes."""

from litefuse._support.numeric import ceil_div
from litefuse.kernels.cost import RESIDENT_REGISTERS, RESIDENT_THREADS, running, weighted
from litefuse.kernels.fused.chain.tiling import MANY_SUMS, Tiling
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

FAMILY, LONE = "fused chain", "lone chain"
MAX_INSTRUCTIONS, MAX_FLOAT_INSTRUCTIONS = 1800, 900
"""Longer kernels would hold up a load. In fp32 they also have code for inputs that overflow."""
PORTABLE_CLUSTER, SCHEDULERS = 8, 4
FEW_STORES = 400
NEIGHBOURS = 16
"""The compute units among which a cluster is placed. One such set is half as large."""


def fits(tiling: Tiling, capabilities: Capabilities) -> bool:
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


def places(cluster: int, per_unit: int, capabilities: Capabilities) -> int:
    """How many groups in such clusters run at a time, with so many on a compute unit."""
    if cluster <= 2:
        return per_unit * capabilities.compute_units
    sets, each = max(1, capabilities.compute_units // NEIGHBOURS - 1), NEIGHBOURS * per_unit
    return cluster * (sets * (each // cluster) + each // 2 // cluster)


def _crowding(tiling: Tiling, capabilities: Capabilities) -> tuple[int, int]:
    """The groups of the busiest compute unit, and how many it holds at a time."""
    per_unit = ceil_div(tiling.groups, capabilities.compute_units)
    while places(tiling.cluster, per_unit, capabilities) < tiling.groups:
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
    stores = running("half sectors", [_half_sectors(tiling, capabilities) / 1e3], capabilities)
    return weighted(*fitted(tiling, capabilities), capabilities) + stores


def _half_sectors(tiling: Tiling, capabilities: Capabilities) -> int:
    """A last depthwise layer stores a chunk at a time. These are the busiest compute unit's, beyond a few."""
    if tiling.chain.ends_dense or tiling.chain.is_float:
        return 0
    result, per_unit = tiling.images[-1], ceil_div(tiling.groups, capabilities.compute_units)
    return max(0, per_unit * result.pixels * result.chunks - FEW_STORES)
