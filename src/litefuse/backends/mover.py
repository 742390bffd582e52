"""A kernel that copies between pinned memory and the device's.

A copy engine is slow to start and to hand over. A kernel overlaps its neighbours, which saves 10 µs a call.
"""

import functools

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir.sizes import Sizes
from litefuse.lang import Builder, Capabilities, Kernel, Space, ir
from litefuse.lang.expr import Offset

MOST_BYTES = 1 << 30
"""Of one launch."""
THREADS, WORDS = 256, 4
VECTOR_BYTES = 4 * WORDS
"""It rounds up to these, for which a tensor's alignment leaves room."""


@functools.cache
def mover(dependent_launch: bool, threads: int = THREADS) -> Kernel:
    """Its parameters are the source and the target, and its uniform the number of vectors.

    With `dependent_launch` it also takes an array of flags, and whether each group is to set one at its end.
    """
    capabilities = Capabilities(max_threads=threads, dependent_launch=dependent_launch)
    k, vectors = Builder(capabilities), Sizes().variable("vectors", 1)
    (group,) = k.grid(threads, ceil_div(vectors, threads))
    source = k.parameter("source", np.uint32, MOST_BYTES // 4, Space.INPUT)
    target = k.parameter("target", np.uint32, MOST_BYTES // 4, Space.OUTPUT)
    vector = group * threads + k.thread
    places = [vector * WORDS + word for word in range(WORDS)]
    for place, value in [(x, k.load(source, x, vector < vectors)) for x in places]:
        k.store(target, place, value, vector < vectors)
    if dependent_launch:
        flags = k.parameter("flags", np.uint8, MOST_BYTES // VECTOR_BYTES // threads, Space.OUTPUT)
        with k.when(k.value(Offset([0, 1])) > 0):
            k.barrier()
            with k.when(k.thread < 1):
                k.emit(ir.Signal(flags, group))
    return k.finish()
