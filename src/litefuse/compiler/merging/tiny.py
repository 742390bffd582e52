"""Makes one launch of each long run of tiny kernels, as keyword spotters and small recurrent networks have.

They become its stages, with their tensors in shared memory, and a barrier in place of a launch.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from litefuse.compiler.memory.layout import UnplacedLaunch
from litefuse.compiler.merging.cluster import ClusterStages
from litefuse.compiler.merging.dealing import CYCLES, stage_candidates
from litefuse.compiler.merging.group import GroupStages
from litefuse.compiler.merging.steps import Step, described
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.kernels.views import Memory
from litefuse.lang import Capabilities, Space
from litefuse.lang.stages import can_be_stage, instructions_of

STAGES = "Stages"
"""How such a launch's choice starts."""
TINY = 2048
"""Elements of a result."""
SMALL = 40_000
"""The same, for a cluster."""
FEWEST = 8
"""A shorter run saves less than a call's own cost varies by, and its kernels compile sooner side by side."""
MOST = 128
"""Tasks. A longer model repeats its kernels, which are compiled once each only if they stay apart."""
MOST_INSTRUCTIONS = 4000
"""As written. They bound the time to compile."""
HELD_TYPES = ("float16", "float32", "int8", "uint8", "int16", "int32", "uint32")
LAUNCH = 0.9
"""The least microseconds of a kernel, beyond the device's own cost of a launch."""


def may_merge(tasks: Sequence[Task], capabilities: Capabilities) -> bool:
    """Whether most of a model's tasks are tiny, or for a cluster, all are small."""
    sizes = sorted(math.prod(map(hint, part.shape)) for task in tasks for part in _layers(task))
    if not (capabilities.is_gpu and FEWEST <= len(sizes) <= MOST):
        return False
    return sizes[3 * len(sizes) // 4] <= TINY or (_has_clusters(capabilities) and sizes[-1] <= SMALL)


def _layers(task: Task) -> Sequence[Task]:
    return (
        [x for part in task.op.parts for x in _layers(part)] if isinstance(task.op, FusionPattern) else [task]
    )


def _has_clusters(capabilities: Capabilities) -> bool:
    return bool(capabilities.clusters) and capabilities.dependent_launch and capabilities.max_threads >= 512


def staging(launched: dict[Task, float], capabilities: Capabilities) -> dict[Task, Candidate]:
    """The kernels for those tasks that are to be stages, given the microseconds of all as launches."""
    if not _has_clusters(capabilities):
        return {}
    chosen, staged = stage_candidates(launched, capabilities), dict[Task, Candidate]()
    for is_stage, tasks in itertools.groupby(launched, chosen.__contains__):
        run = list(tasks)
        if is_stage and sum(len(_layers(task)) for task in run) >= FEWEST:
            staged |= {x: chosen[x] for task in run for x in _with_parts(task)}
    return staged


def _with_parts(task: Task) -> list[Task]:
    parts = task.op.parts if isinstance(task.op, FusionPattern) else ()
    return [task, *(x for part in parts for x in _with_parts(part))]


def merged(
    steps: Sequence[UnplacedLaunch], lasting: Container[Memory], capabilities: Capabilities
) -> list[UnplacedLaunch]:
    merger = _Merger(steps, lasting, capabilities)
    result: list[UnplacedLaunch] = []
    for is_tiny, own in itertools.groupby(merger.steps, merger.is_tiny):
        run = list(own)
        result += merger.launches(run) if is_tiny and len(run) >= FEWEST else [steps[x.number] for x in run]
    return result


class _Merger:
    def __init__(
        self, steps: Sequence[UnplacedLaunch], lasting: Container[Memory], capabilities: Capabilities
    ) -> None:
        self.steps = [Step(number, *step) for number, step in enumerate(steps)]
        self._capabilities = capabilities
        self._kind = ClusterStages if _has_clusters(capabilities) else GroupStages
        self._writers = Counter(x for step in self.steps for x in step.tensors(Space.OUTPUT))
        self._last_reads = {x: step.number for step in self.steps for x in step.tensors(Space.INPUT)}
        self._last_reads |= {x: len(steps) for step in steps for x in step.memories if x in lasting}
        self._instructions = functools.cache(lambda kernel: instructions_of(kernel.body))

    def is_tiny(self, step: Step) -> bool:
        """Whether it takes less time as a stage than as a launch."""
        kernel, capabilities = step.launch.kernel, self._capabilities
        launch = CYCLES * (LAUNCH + capabilities.launch_microseconds)
        if not (
            is_fixed(kernel.groups, *step.launch.uniforms, *(x.size for x in kernel.parameters))
            and 0 < kernel.groups * kernel.threads < 32 * launch
            and all(x.dtype.name in HELD_TYPES for x in kernel.parameters)
            and can_be_stage(kernel, capabilities.max_threads)
        ):
            return False
        cycles = self._kind.cycles(kernel, self._instructions(kernel)[1], capabilities)
        return cycles is not None and cycles < launch

    def launches(self, tiny: Sequence[Step]) -> Iterator[UnplacedLaunch]:
        """A run is cut wherever one launch can't hold more."""
        while tiny:
            count = self._most_together(tiny)
            while count > 1 and (stages := self._stages(tiny[:count])).shared_bytes > self._room:
                count = min(count - 1, count * self._room // stages.shared_bytes)
            run, tiny = tiny[: max(1, count)], tiny[max(1, count) :]
            if len(run) == 1:
                yield UnplacedLaunch(run[0].launch, run[0].memories)
            else:
                kernel, memories = stages.trace()
                launch = replace(described(STAGES, run, kernel, memories), name=f"{len(run)}_stages")
                yield UnplacedLaunch(launch, memories)

    @property
    def _room(self) -> int:
        return self._capabilities.shared_bytes

    def _stages(self, run: Sequence[Step]) -> ClusterStages | GroupStages:
        written = (x for step in run for x in step.tensors(Space.OUTPUT))
        kept = {x for x in written if self._last_reads.get(x, -1) > run[-1].number}
        return self._kind(run, kept, self._capabilities)

    def _most_together(self, steps: Sequence[Step]) -> int:
        """How many of the first steps their order, their code and their parameters allow in a launch."""
        read, written, types, code = set[Memory](), Counter[Memory](), {np.dtype(np.int32)}, 0
        for count, step in enumerate(steps):
            inputs, outputs = step.tensors(Space.INPUT), step.tensors(Space.OUTPUT)
            is_partial = any(0 < written[x] < self._writers[x] for x in inputs)
            if is_partial or not read.isdisjoint(outputs):  # as a state's old value is
                return count
            read.update(inputs)
            written.update(outputs)
            types.update(x.dtype for x in step.tensors(Space.CONSTANT))
            code += self._instructions(step.launch.kernel)[0]
            ended = (x for x in written if x in read and self._last_reads[x] <= step.number)
            tensors = len(types) + len(read.union(written).difference(ended))
            if code > MOST_INSTRUCTIONS or tensors > self._capabilities.max_tensors:
                return count
        return len(steps)
