"""What a task's tensors cost beyond its family's estimate, as when they outgrow the device's cache.

All of a task's kernels pay it alike, so no family's estimate counts it. Only fusion can save it.
"""

import math

from litefuse.ir.ops.linear import MatMul
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import running
from litefuse.kernels.fused.parts import read_by, written_by
from litefuse.kernels.views import View

CACHED_BYTES = 24e6
"""Half of Hopper's L2 cache, each side of which keeps a copy of what its compute units read."""
MANY = 250e3
"""With so many results, a thread has no registers to load their masks before it multiplies."""


def spill_microseconds(task: Task) -> float:
    spilled = running("spill", [max(0.0, tensor_bytes(task) - CACHED_BYTES) / 1e6], task.capabilities)
    if not isinstance(task.op, MatMul):
        return spilled
    return spilled + running("run-time operands", _late_operands(task), task.capabilities)


def _late_operands(task: Task) -> list[float]:
    """Unlike weights and biases, a product's right operand and a mask can't be loaded ahead."""
    right, ops = task.inputs[1], task.outputs[0].ops
    masks = [x for each in ops for x in each.inputs if isinstance(x, View) and math.prod(x.shape[-2:]) != 1]
    added = len(masks) * hint(math.prod(task.shape))
    return [1, hint(math.prod(right.shape)) * task.storage.itemsize / 1e6, added / 1e6, min(1, added / MANY)]


def tensor_bytes(task: Task) -> float:
    """A strided layer reads only some of its input, and a concat's part is only some of its tensor."""
    window = getattr(task.op, "window", None)
    share = min(1, window.taps / math.prod(window.stride)) if window else 1
    read = sum(hint(memory.nbytes) for memory in set(read_by(task)))
    written = sum(hint(math.prod(task.shape)) * memory.dtype.itemsize for memory in written_by(task))
    return share * read + written
