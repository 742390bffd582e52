"""A model of a kernel's time, good enough to choose among its settings without running them."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.kernels.search_space import maximum, minimum, whole
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

# What one compute unit holds at a time; close enough for every current GPU.
RESIDENT_THREADS, RESIDENT_GROUPS, RESIDENT_REGISTERS = 2048, 32, 65536
LEAST_KERNEL = 0.9
"""The microseconds of the smallest kernels, beyond the device's own cost of a launch."""


class Work(NamedTuple):
    groups: int
    threads: int
    registers: float
    """Of one thread, as are the counts below."""
    round_trips: float
    """To memory, one after another."""
    loads: float
    instructions: float
    code: float
    """Instructions as written, with loops counted once."""
    group_bytes: float
    """What one group fetches from beyond its compute unit."""
    mmas: float = 0
    """Tensor-core instructions of one warp."""
    barriers: float = 0
    shared_bytes: int = 0
    narrow_stores: float = 0
    """Those that fill only scraps of many sectors, each of which takes the cache a turn."""
    exchanged_bytes: float = 0
    """What one group sends to those of its cluster."""


def terms(work: Work, capabilities: Capabilities) -> list[float]:
    """The quantities that the time is a weighted sum of."""
    per_unit = ceil_div(work.groups, capabilities.compute_units)
    resident = minimum(
        minimum(RESIDENT_GROUPS, RESIDENT_THREADS // work.threads),
        minimum(
            RESIDENT_REGISTERS // (work.threads * (whole(work.registers) + 24)),
            capabilities.shared_bytes // (work.shared_bytes + 1024),
        ),
    )
    waves = ceil_div(per_unit, maximum(1, resident))
    warps = per_unit * ceil_div(work.threads, WARP)
    return [
        1,
        waves * work.round_trips,
        waves * work.barriers,
        waves * work.instructions / 1e3,
        waves * work.loads / 1e2,
        waves * work.mmas / 1e2,
        warps * work.instructions / 1e4,
        warps * work.loads / 1e3,
        warps * work.mmas / 1e3,
        per_unit * work.group_bytes / 1e5,
        work.groups * work.group_bytes / 1e7,
        work.code / 1e3,
        per_unit / 10,
        warps / 1e2,
        per_unit * work.shared_bytes / 1e5,
    ]


def _traffic(work: Work, capabilities: Capabilities) -> list[float]:
    """What only some kernels pay."""
    per_unit = ceil_div(work.groups, capabilities.compute_units)
    narrow_stores = ceil_div(work.threads, WARP) * work.narrow_stores
    return [per_unit * narrow_stores / 1e2, per_unit * work.exchanged_bytes / 1e5]


MEMORY: dict[str, tuple[float, ...]] = {
    "traffic": (2.2, 1.9),
    "spill": (0.25,),
    "half sectors": (0.7,),
    "run-time operands": (0.163, 0.181, 1.02, 0.875),
    "reading weights": (1.5, 0.27),
}
"""As `WEIGHTS`, for what costs the same in every family and through every driver."""

WEIGHTS: dict[str, tuple[float, ...]] = {
    "pointwise": (0.676, 0.089, 0, 0.924, 0, 0, 0.829, 0, 0, 0, 0.00369, 0.0257, 0.472, 0),
    "team reduce": (0.62, 0.139, 0, 0.487, 0.0967, 0, 1.03, 0, 0, 0.0579, 1.13, 0, 0.859, 0),
    "team row norm": (0.401, 0.116, 0.0589, 1.21, 0.515, 0, 0, 0, 0, 0, 5.11, 0, 0.545, 0.201),
    "direct mma": (0.64, 0.125, 0.113, 0, 0.421, 0.259, 0.995, 0.308, 0.564, 0, 0.499, 0.231, 0.199, 0.517,
                   0.95),
    "staged mma": (0.921, 0.114, 0.0499, 0, 0.388, 0.0322, 1.39, 0.221, 0.575, 0, 0.15, 0, 0, 0.841),
    "warpgroup mma": (0.811, 0.0976, 0.0992, 0, 0, 0, 1.83, 0.68, 0.0904, 0, 0.231, 0.0331, 0, 0),
    "bulk mma": (0.35, 0.4, 0.636, 0.126, 0, 0.324, 0.446, 0.62, 0, 0.291, 1.37, 0.5, 3.99, 1.16, 0.055,
                 0.118, 0.3, 0.3, 0, 0.14, 0.332, 0.607, 0.158, 0.24, 0.072, 0.075, 0.132, 0.298, 0.063),
    "bulk mma of bytes": (0.62, 0.25, 0.3, 0.2, 0, 1.07, 0.4, 1.67, 0, 0.68, 1.88, 0.58, 3.97, 1.09, 0.18, 0,
                          0.79, 0.3, 0.28),
    "integer warpgroup mma": (0.79, 0.17, 0, 0.12, 0, 0, 2.05, 0.71, 0.12, 0, 0.22, 0, 0.02, 0.03, 0.16),
    "first layer mma": (1.2, 0.125, 0.113, 0, 0.421, 0.259, 0.995, 0.308, 0.564, 0, 0.499, 0.231, 0.199),
    "integer stem": (0.8, 0.125, 0.113, 0, 0.421, 0.259, 0.995, 0.308, 0.564, 0, 0.499, 0.231, 1.5, 0.517),
    "direct float mma": (0.793, 0.0956, 0.006, 0, 0.691, 2.14, 0.712, 0, 2.9, 0.088, 0.524, 0, 0.095, 0.752),
    "staged float mma": (1.0, 0.2, 0.07, 0.25, 0.35, 0, 2.14, 0, 3.05, 0, 0.03, 0.45, 0, 0.65),
    "warpgroup float mma": (
        0.68, 0.0614, 0.0964, 0, 0.442, 0.13, 0.944, 0.121, 0.792, 0, 0.285, 0.871, 0, 2.03, 0.412,
    ),
    "warpgroup halves mma": (
        0, 0.342, 0.488, 0.326, 0.523, 0, 0.421, 0.158, 0, 1.03, 0.201, 0.394, 0, 0.752, 0.166, 1.18, 1.01,
        0.083, 0.299, 0.05, 0.5,
    ),
    "bulk float mma": (
        0.605, 0.222, 0, 0.553, 0.119, 0, 0.202, 0.222, 0.187, 0, 0, 0.238, 0.977, 0.278, 0, 0.095, 1.07,
        1.25, 1, 0.082, 0.193, 0.086, 0, 0.519, 0.101, 0.5,
    ),
    "direct fma": (0.153, 0.392, 0.154, 0, 0, 0, 1.32, 0.324, 0, 0, 0.247, 0.898, 0.567, 0.83),
    "staged fma": (0.488, 0, 0.0955, 0.189, 0.233, 0, 1.58, 0, 0, 0, 0.449, 0.474, 0, 0.722),
    "fused separable": (0.625, 0, 0, 0.365, 0, 0, 1, 0, 0.547, 0, 0.678, 0.336, 0.23, 0),
    "fused inverted residual": (0.69, 0.247, 0, 0.1, 0.6, 0.113, 1.65, 0, 0.141, 0, 0.865, 0.478, 0, 0.17),
    "streamed inverted residual": (1.0, 0.5, 1.0, 0.2, 0, 0, 1.6, 0, 0.8, 0, 0.1, 0.1, 0, 0),
    "pooled dense": (0.5, 0.25, 1, 0.3, 1, 0.5, 0.3, 0.6, 0.5, 0.15, 0.1, 0.6),
    "fused stem": (
        0, 0.25, 0.242, 0, 0, 0, 0, 0, 0.735, 0,
        0.256, 0.693,
    ),
    "fused chain": (0.713, 0.086, 0.358, 0.156, 0.158, 0.803, 0.443, 0.635, 0.423, 0.466, 0.103, 0.145, 0.214,
                    0.331, 1.24, 3.0),
    "fused chain of floats": (0.82, 0.1, 0.41, 0.18, 0.18, 0.92, 0.51, 0.73, 0.49, 0.54, 0.12, 0.17, 0.25,
                              0.38, 1.43, 3.0),
    "lone chain": (0.591, 0.199, 0.185, 0.146, 0.16, 0.414, 0.363, 0.363, 0.262, 0.31, 0.227, 0.186, 0.572,
                   0.153, 0.718, 1.01),
    "lone chain of floats": (0.69, 0.134, 0.111, 0, 0.123, 0.831, 0.143, 0.164, 0.995, 0.417, 0.07, 0.194,
                             0.342, 0.241, 1.28, 0.3),
    "fused attention": (0.76, 0.102, 0, 0.336, 0, 0.246, 1.19, 0.0456, 0.157, 0, 0.301, 0.885, 0, 2.57, 0.8),
    "matvec": (0.585, 0.334, 0, 0.151, 0, 1.24, 0, 0, 0.75, 0, 1.81, 0, 0, 0.857),
    "fma matvec": (0.585, 0.334, 0, 0.5, 0, 0, 1.0, 0, 0, 0, 1.81, 0, 0, 0.857),
    "packed mma": (1.0, 0.156, 0.0588, 0, 0, 0, 1.56, 0, 1.1, 0, 0.148, 0.221, 0, 0),
    "packed warpgroup mma": (1.26, 0.156, 0.0588, 0, 0, 0, 1.56, 0, 0.464, 0, 0.148, 0.221, 0, 0),
    "flash attention": (0.74, 0.015, 0.21, 0.11, 0.17, 0.33, 1.5, 0.97, 0.19, 0.4, 0.055, 1.2, 0, 3.7),
    "warpgroup attention": (2.42, 0.081, 0.024, 0.892, 0, 0, 0.135, 0, 0.724, 0, 0, 0, 0, 9.43),
    "split attention": (0.6, 0.45, 0, 0.18, 0.11, 0, 1.2, 0, 0, 0, 0.75, 0.2, 0, 0),
    "split mma attention": (0.6, 0.45, 0, 0.18, 0.11, 0.3, 1.2, 0, 0, 0, 0.75, 0.2, 0, 0),
    "fused norm matmul": (0.474, 0.645, 0.0725, 0.0999, 0, 0, 1.25, 0, 1.28, 0, 0.229, 0.841, 0, 0),
    "deferred norm": (0.06, 0.25, 1.05),
    "sum of parts": (0.71, 1.176),
    "resident mma": (0.74, 0.5, 1, 0.1, 0.4, 0.15, 0.013, 0.008, 0.45, 2, 1, 0.7),
    "resident norm": (0.906, 0.535, 1.07, 0.107, 0.428, 0.1605, 0.0139, 0.00856, 0, 0, 1.07, 0.749),
    "resident fetch": (1.176, 0.941),
    "resident ring": (0.988, 0.791, 0.07),
    "resident ring's waits": (0.07, 0.75, 3),
    "resident float mma": (0.1, 1.07, 1.2, 1, 0.12, 0.25, 0.3, 0.25, 0.2, 0.1, 0.03, 0.35, 0.3, 1.3),
    "resident float norm": (0.1, 1.07, 1.86, 1, 0.12, 0.25, 0.3, 0.25, 0.2, 0.1, 0.06, 0.35, 0.3, 1.3),
    "float attention": (1.5, 0.1, 2.1, 1.2, 1.6, 0.6, 1.6, 0.4, 0.2),
    "cluster attention": (1.25, 0.33, 0.15, 0.185, 0.185, 0.259, 0.065, 0.065, 0.091, 0.55, 0.48),
}  # fmt: skip
"""Microseconds for each of the terms, by family or by part of one, and none for those left out at the end.

`benchmarks/calibrate` fits them to timings on Hopper.
"""

ON_VULKAN: dict[str, tuple[float, ...]] = {
    **{family: tuple(1.25 * weight for weight in weights) for family, weights in WEIGHTS.items()},
    "pointwise": (0.466, 0.0612, 0, 1.57, 0, 0, 0.988, 0, 0, 0, 0.00254, 0.627, 0.498, 0),
    "direct mma": (
        0.602, 0.214, 0.0777, 0.624, 0.289, 0.178, 0.687, 1.22, 0.669, 0, 0.63, 0.159, 0.137, 1.26,
    ),
    "staged mma": (0.633, 0.127, 0.0666, 0, 0.329, 0.0221, 1.49, 1.34, 1.05, 0.191, 0.103, 0, 0, 0.578),
    "direct float mma": (0.56, 0.14, 0.015, 0.18, 0.41, 0.39, 1.49, 2.04, 3.34, 0.037, 0.67, 4.57, 0.26),
    "staged float mma": (0.8, 0.15, 0.08, 0.1, 0.4, 0.2, 1.5, 1.3, 3.2, 0.1, 0.1, 5, 0, 0.5, 0.3),
    "direct halves mma": (
        0.92, 0.08, 0.045, 0.67, 0.58, 0.43, 0.34, 0.96, 0.8, 0, 0.56, 0.17, 0.14, 1.68, 0.47,
    ),
    "direct fma": (0.18, 0.462, 0.106, 0, 0, 0, 0.908, 1.88, 0, 0.163, 0.367, 0.617, 0.39, 4.35),
    "staged fma": (0.504, 0, 0.0658, 0.161, 0.305, 0, 1.98, 0.261, 0, 0, 0.309, 0.616, 0, 0.496),
    "fused separable": (0.971, 0, 0, 0.308, 0.332, 0, 0.952, 1.2, 0.376, 0, 0.466, 0.414, 0.286, 0),
    "fused inverted residual": (
        0.638, 0.17, 0, 0.0688, 0.413, 0.121, 2.32, 0.794, 0.0972, 0, 0.595, 0.582, 0, 0.672,
    ),
}  # fmt: skip
"""The same through Vulkan, where no kernel starts early. Those that weren't timed get the usual ratio."""
WEIGHTS |= MEMORY
ON_VULKAN |= MEMORY
FITTED = {"cuda": WEIGHTS, "vulkan": ON_VULKAN}
TWINS = {
    "atomic scatter": "team reduce",
    "direct integer mma": "direct mma",
    "staged integer mma": "staged mma",
    "direct dot": "direct fma",
    "staged dot": "staged fma",
}
"""Families that run another's instructions on other operands, and share its weights."""


def microseconds(family: str, work: Work, capabilities: Capabilities) -> float:
    traffic = running("traffic", _traffic(work, capabilities), capabilities)
    return weighted(family, terms(work, capabilities), capabilities) + traffic


def least_microseconds(capabilities: Capabilities) -> float:
    """Of any launch."""
    return capabilities.launch_microseconds + LEAST_KERNEL


def weighted(family: str, quantities: Sequence[float], capabilities: Capabilities) -> float:
    """For a family with terms of its own."""
    return capabilities.launch_microseconds + running(family, quantities, capabilities)


def running(name: str, quantities: Sequence[float], capabilities: Capabilities) -> float:
    """The same without a launch, for a part of a kernel's time."""
    weights = FITTED[capabilities.timed_on][TWINS.get(name, name)]
    total: float = sum(map(operator.mul, weights, quantities))
    return total
