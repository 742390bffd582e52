"""What a task's tensors cost once they outgrow the device's cache.

All of a task's kernels pay it alike, so no family's estimate counts it. Only fusion can save it.
"""

import math

from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import running
from litefuse.kernels.fused.parts import read_by, written_by

CACHED_BYTES = 24e6
"""Half of Hopper's L2 cache, each side of which keeps a copy of what its compute units read."""


def spill_microseconds(task: Task) -> float:
    return running("spill", [max(0.0, tensor_bytes(task) - CACHED_BYTES) / 1e6], task.capabilities)


def tensor_bytes(task: Task) -> float:
    """A strided layer reads only some of its input, and a concat's part is only some of its tensor."""
    window = getattr(task.op, "window", None)
    share = min(1, window.taps / math.prod(window.stride)) if window else 1
    read = sum(hint(memory.nbytes) for memory in set(read_by(task)))
    written = sum(hint(math.prod(task.shape)) * memory.dtype.itemsize for memory in written_by(task))
    return share * read + written
