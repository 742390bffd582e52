"""What each generation of NVIDIA's GPUs can do."""

import re

from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

KIB = 1024
FAST_AT_TF32 = {(8, 0), (8, 7), (9, 0), (10, 0), (10, 3)}
"""On the others, three TF32 MMAs take longer than one of plain multiply-adds."""

WITHOUT_TENSOR_CORES = re.compile(r"GTX ?16\d\d|MX ?[45]50|\bT(4|5|6|10|12|20)00\b|\bT550\b|CMP 30HX")
"""The cards of 7.5 on the chips TU116 and TU117. No attribute tells them, and they emulate `mma`."""
EDGES_WITH_DATA = 12030
"""The first driver whose graphs can let a kernel start before the one before it ends."""


def cuda_capabilities(
    compute_capability: tuple[int, int],
    multiprocessors: int = 132,
    shared_bytes: int | None = None,
    name: str = "",
    driver: int = EDGES_WITH_DATA,
) -> Capabilities:
    """`shared_bytes` is what the driver reports; without it, the least of that generation."""
    least_shared = 227 if compute_capability == (9, 0) else 99 if compute_capability >= (8, 0) else 48
    overlaps = compute_capability >= (9, 0) and driver >= EDGES_WITH_DATA
    mma = compute_capability > (7, 5) or (
        compute_capability == (7, 5) and not WITHOUT_TENSOR_CORES.search(name)
    )
    return Capabilities(
        compute_units=multiprocessors,
        max_threads=1024,
        shared_bytes=(shared_bytes or least_shared * KIB) - KIB,  # less what aligning the buffers takes
        max_buffer_bytes=1 << 60,
        int64=True,
        float64=True,
        subgroup_size=WARP,
        ldmatrix=True,
        mma=mma,
        integer_dot=compute_capability >= (6, 1),
        integer_mma=mma,
        float_mma=compute_capability in FAST_AT_TF32,
        warpgroup_mma=compute_capability == (9, 0),
        clusters=16 if compute_capability == (9, 0) else 0,
        branches=True,
        async_copy=compute_capability >= (8, 0),
        dependent_launch=overlaps,
        launch_microseconds=0.2 if overlaps else 1.2,
    )
