"""Runs one launch."""

from collections.abc import Sequence

import numpy as np

from litefuse.lang import cluster_ir, ir
from litefuse.lang.simulator.cluster import Cluster
from litefuse.lang.simulator.machine import Machine
from litefuse.lang.simulator.memory import Fault, KernelArgument

THREADS_AT_ONCE = 1 << 15


def simulate(
    kernel: ir.Kernel,
    arguments: Sequence[KernelArgument],
    groups: int | None = None,
    uniforms: Sequence[int] = (),
) -> None:
    """Run a kernel on one tensor for each parameter. Raises Fault at the first undefined step."""
    tensors = dict(zip(kernel.parameters, arguments, strict=True))
    count, step = kernel.groups if groups is None else groups, max(1, THREADS_AT_ONCE // kernel.threads)
    if count % kernel.cluster:
        raise Fault(f"{count} groups aren't whole clusters of {kernel.cluster}")
    with np.errstate(all="ignore"):
        if any(isinstance(statement, cluster_ir.Concurrent) for statement in ir.walk(kernel.body)):
            for first in range(0, count, kernel.cluster):
                Cluster(kernel, tensors, first, uniforms).run()
        else:
            for first in range(0, count, step):
                Machine(kernel, tensors, range(first, min(first + step, count)), uniforms).run(kernel.body)
