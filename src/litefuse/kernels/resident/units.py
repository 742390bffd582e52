"""What these families need of a device, and how many of their groups it runs at once."""

from litefuse.kernels.candidate import insist
from litefuse.lang import Capabilities

SMALL_BUFFERS = 3072
"""Bytes of shared memory, at most, for barriers, a few numbers of each row, and alignment."""
FEW_ROWS = 48
"""With fewer, a layer's direct kernels are faster, and mixing the two kinds costs their overlap."""
CYCLES_A_MICROSECOND = 1750


def insist_on_bulk_copies(capabilities: Capabilities) -> None:
    insist(capabilities.clusters > 0 and capabilities.warpgroup_mma, "the device has no bulk copies")


def clusters_at_once(capabilities: Capabilities, size: int) -> int:
    """With a compute unit for each group. A cluster stays in one of the chip's parts, which are uneven."""
    units = capabilities.compute_units
    return max(1, (units if size <= 2 else units * 10 // 11) // size)
