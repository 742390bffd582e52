"""Runs one candidate by itself."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from litefuse._support.numeric import Array
from litefuse.compiler.build import Chooser
from litefuse.compiler.memory.layout import Port, Template, UnplacedLaunch, launch_of
from litefuse.compiler.registry import Unfused, candidates
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.fused.parts import parts_of, read_by, written_by
from litefuse.kernels.views import Memory
from litefuse.runtime.plan import Plan
from litefuse.runtime.program import Program

LONGEST_CHAIN = 24
"""A kernel is timed as a chain of dependent launches, since that is how a model runs it."""
SAMPLE_SECONDS = 4e-4
"""Long enough to hide the cost of waiting for the device."""
SAMPLES = 4
PATIENCE_SECONDS = 0.05
"""A slow kernel gets fewer samples."""


def plan_alone(task: Task, steps: list[UnplacedLaunch]) -> Plan:
    sides = (dict.fromkeys(side(task)) for side in (read_by, written_by))
    ports = [*([Port(x, x.shape) for x in side] for side in sides), []]
    return Template(steps, ports, replace(task.capabilities, branches=False)).plan()


def inputs_of(task: Task) -> list[Array]:
    return [sample_of(memory, seed) for seed, memory in enumerate(dict.fromkeys(read_by(task)))]


class Stand:
    """A task's surroundings, in which all its candidates run alike."""

    def __init__(self, task: Task, chain: int = LONGEST_CHAIN) -> None:
        self.task, self.chain = task, chain
        self._replays = 0

    def trace(
        self, candidate: Candidate, choose: Chooser = lambda _, accepted: accepted[0]
    ) -> list[UnplacedLaunch]:
        """`choose` is for the parts of a fusion pattern that runs unfused."""
        return _steps(self.task, candidate, choose)

    def plan(self, steps: list[UnplacedLaunch]) -> Plan:
        return plan_alone(self.task, steps * self.chain)

    def inputs(self) -> list[Array]:
        return inputs_of(self.task)

    def microseconds(self, program: Program, plan: Plan) -> float:
        """Of one link of the chain. The program has run."""
        samples: list[float] = []
        with program.replayer(len(plan.launches)) as replay:
            started = time.perf_counter()
            replay(1)
            while not samples or (
                len(samples) < SAMPLES and time.perf_counter() - started < PATIENCE_SECONDS
            ):
                samples.append(self.sample(replay))
        return min(samples)

    def sample(self, replay: Callable[[int], None]) -> float:
        if not self._replays:  # once, so that the wait weighs the same on every candidate
            once = min(_seconds(replay, 1), _seconds(replay, 1))
            self._replays = max(1, min(16, round(SAMPLE_SECONDS / once)))
        return _seconds(replay, self._replays) / (self._replays * self.chain) * 1e6


def _steps(task: Task, candidate: Candidate, choose: Chooser) -> list[UnplacedLaunch]:
    if isinstance(candidate, Unfused):
        chosen = [(part, choose(part, candidates(part).accepted)) for part in parts_of(task)]
        return [step for part, each in chosen for step in _steps(part, each, choose)]
    return [launch_of(task.op.name, builder, choice=repr(candidate)) for builder in candidate.trace(task)]


def _seconds(replay: Callable[[int], None], times: int) -> float:
    started = time.perf_counter()
    replay(times)
    return max(1e-9, time.perf_counter() - started)


def sample_of(memory: Memory, seed: int = 0) -> Array:
    """Floats suit any function, and fp16 holds them exactly. Wide integers may be indices, and are small."""
    # A run of a prime length, repeated, is quick to make, and no tile or row lines up with it.
    steps, dtype = np.random.default_rng(seed).integers(0, 256, min(memory.size, 65521)), memory.dtype
    if dtype.kind in "fc":
        values: Array = (steps + 1) / 256
    else:
        values = steps % 2 if dtype.kind == "b" else steps if dtype.itemsize <= 2 else steps % 8
    return np.resize(values.astype(dtype), memory.shape)
