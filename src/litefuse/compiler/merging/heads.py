"""Runs a network's heads in one launch: small kernels whose results only the caller reads.

Branches would run them side by side too, but a graph with any takes the host longer to start.
"""

from collections.abc import Container, Sequence

from litefuse.compiler.memory.layout import UnplacedLaunch, order_of
from litefuse.compiler.merging.steps import Step, described
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.views import Memory, StateMemory
from litefuse.lang import Builder, Capabilities, Space, ir
from litefuse.lang.stages import Guest, Place, can_be_stage

FEWEST_LAUNCHES = 10
"""A shorter model's time is the host's."""
MOST_HEADS = 8
SMALL = 256
"""Threads for each compute unit."""


def with_heads_joined(
    steps: Sequence[UnplacedLaunch], outputs: Container[Memory], capabilities: Capabilities
) -> list[UnplacedLaunch]:
    """They run where the last of them did."""
    if len(steps) < FEWEST_LAUNCHES or not capabilities.dependent_launch:
        return list(steps)
    numbered = [Step(number, *step) for number, step in enumerate(steps)]
    read = {x for step in numbered for x in step.tensors(Space.INPUT)}
    heads: list[Step] = []
    for step in reversed(numbered):
        is_last = all(x in outputs and x not in read for x in step.tensors(Space.OUTPUT))
        if is_last and len(heads) < MOST_HEADS and _fit([step, *heads], capabilities):
            heads.insert(0, step)
    remaining = dict(enumerate(steps))
    for head in heads[:-1]:
        del remaining[head.number]
    # Where there are branches anyway, an early head needn't wait for the end.
    if len(heads) < 2 or order_of(list(remaining.values())):
        return list(steps)
    remaining[heads[-1].number] = _launch_of(heads, capabilities)
    return list(remaining.values())


def _fit(heads: Sequence[Step], capabilities: Capabilities) -> bool:
    """Whether the first may join the others."""
    _, launch, memories = heads[0]
    kernels = [head.launch.kernel for head in heads]
    return (
        is_fixed(launch.kernel.groups, *launch.uniforms, *(x.size for x in memories))
        and bool(launch.results)
        and not any(isinstance(x, StateMemory) for x in memories)
        and launch.kernel.groups * launch.kernel.threads <= SMALL * capabilities.compute_units
        and can_be_stage(launch.kernel, SMALL)
        and sum(x.nbytes + 1024 for kernel in kernels for x in kernel.shared)
        <= capabilities.shared_bytes // 4
        and len({x for head in heads for x in head.memories}) <= capabilities.max_tensors
    )


def _launch_of(heads: Sequence[Step], capabilities: Capabilities) -> UnplacedLaunch:
    k, kernels = Builder(capabilities), [head.launch.kernel for head in heads]
    k.grid(max(x.threads for x in kernels), sum(x.groups for x in kernels))
    body, first = list[ir.Statement]([ir.LaunchDependents()]), 0
    for _, launch, memories in heads:
        pairs = zip(launch.kernel.parameters, memories, strict=True)
        places = {old: [Place(k.parameter(x, old.dtype, old.size, old.space))] for old, x in pairs}
        body.append(Guest(k, launch.kernel, launch.uniforms, places).beside(first))
        first += launch.kernel.groups
    kernel = k.finish()
    kernel.body, kernel.subgroup_size = body, max(x.subgroup_size for x in kernels)
    kernel.is_alone = all(x.is_alone for x in kernels)
    memories = [x for x in k.parameters if isinstance(x, Memory)]
    return UnplacedLaunch(described("SideBySide", heads, kernel, memories), memories)
