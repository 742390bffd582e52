"""The plan and the seeded inputs with which a task runs by itself."""

from dataclasses import replace

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.memory.layout import Port, Template, UnplacedLaunch
from litefuse.kernels.candidate import Task
from litefuse.kernels.fused.parts import read_by, written_by
from litefuse.kernels.views import Memory
from litefuse.runtime.plan import Plan


def plan_alone(task: Task, steps: list[UnplacedLaunch]) -> Plan:
    sides = (dict.fromkeys(side(task)) for side in (read_by, written_by))
    ports = [*([Port(x, x.shape) for x in side] for side in sides), []]
    return Template(steps, ports, replace(task.capabilities, branches=False)).plan()


def inputs_of(task: Task) -> list[Array]:
    return [sample_of(memory, seed) for seed, memory in enumerate(dict.fromkeys(read_by(task)))]


def sample_of(memory: Memory, seed: int = 0) -> Array:
    """Floats suit any function, and fp16 holds them exactly. Wide integers may be indices, and are small."""
    # A run of a prime length, repeated, is quick to make, and no tile or row lines up with it.
    steps, dtype = np.random.default_rng(seed).integers(0, 256, min(memory.size, 65521)), memory.dtype
    if dtype.kind in "fc":
        values: Array = (steps + 1) / 256
    else:
        values = steps % 2 if dtype.kind == "b" else steps if dtype.itemsize <= 2 else steps % 8
    return np.resize(values.astype(dtype), memory.shape)
