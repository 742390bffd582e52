"""Makes one launch of each long run of tiny kernels, as keyword spotters and small recurrent networks have.

They become its stages, with their tensors in shared memory, and a barrier in place of a launch.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from litefuse.compiler.memory.layout import UnplacedLaunch
from litefuse.compiler.merging.choice import stage_candidates
from litefuse.compiler.merging.cluster import ClusterStages
from litefuse.compiler.merging.dealing import CYCLES
from litefuse.compiler.merging.group import GroupStages
from litefuse.compiler.merging.steps import Step, described
from litefuse.compiler.registry import Unfused
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.cost import least_microseconds
from litefuse.kernels.fused.parts import plain_parts, written_by
from litefuse.kernels.gemm.unfused import UnfusedPrologue
from litefuse.kernels.views import Memory, StateMemory
from litefuse.lang import Capabilities, Kernel, Space
from litefuse.lang.stages import can_be_stage, instructions_of

STAGES = "Stages"
"""How such a launch's choice starts."""
TINY = 2048
"""Elements of a result."""
SMALL_BYTES = 64 << 10
"""Of a result, for a cluster. A model with larger ones was quicker on the whole device."""
FEWEST = 8
"""A shorter run saves less than a call's own cost varies by, and its kernels compile sooner side by side."""
FEWEST_WITH_STATE = 4
"""The same for a cluster, which also saves the launches that only write the state."""
MOST = 128
"""Tasks. A longer model repeats its kernels, which are compiled once each only if they stay apart."""
MOST_INSTRUCTIONS = 4000
"""As written. They bound the time to compile."""
MOST_WORK = 20_000_000
"""The instructions that all threads of one kernel run. They bound the time to find its footprint."""
HELD_TYPES = ("float16", "float32", "int8", "uint8", "int16", "int32", "uint32")


def may_merge(tasks: Sequence[Task], capabilities: Capabilities) -> bool:
    """Whether most of a model's tasks are tiny, or for a cluster, all are small."""
    layers = [part for task in tasks for part in plain_parts(task)]
    if not (capabilities.is_gpu and _fewest(map(written_by, layers), capabilities) <= len(layers) <= MOST):
        return False
    sizes = sorted(math.prod(map(hint, layer.shape)) for layer in layers)
    is_small = all(hint(x.nbytes) <= SMALL_BYTES for layer in layers for x in written_by(layer))
    return sizes[3 * len(sizes) // 4] <= TINY or (_has_clusters(capabilities) and is_small)


def _fewest(results: Iterable[Iterable[Memory]], capabilities: Capabilities) -> int:
    has_state = any(isinstance(x, StateMemory) for own in results for x in own)
    return min(FEWEST, FEWEST_WITH_STATE) if has_state and _has_clusters(capabilities) else FEWEST


def _has_clusters(capabilities: Capabilities) -> bool:
    return bool(capabilities.clusters) and capabilities.dependent_launch and capabilities.max_threads >= 512


def staging(launched: dict[Task, float], capabilities: Capabilities) -> dict[Task, Candidate]:
    """The kernels for those tasks that are to be stages, given the microseconds of all as launches."""
    runs = stage_candidates(launched, capabilities) if _has_clusters(capabilities) else []
    fewest = _fewest(map(written_by, launched), capabilities)
    long = (run for run in runs if sum(map(_kernels_of, run.values())) >= fewest)
    return {task: x for run in long for task, x in run.items()}


def _kernels_of(candidate: Candidate) -> int:
    return 0 if isinstance(candidate, Unfused) else 2 if isinstance(candidate, UnfusedPrologue) else 1


def merged(
    steps: Sequence[UnplacedLaunch],
    lasting: Container[Memory],
    staged: Container[Kernel],
    capabilities: Capabilities,
) -> list[UnplacedLaunch]:
    """`staged` are the kernels that were chosen to be stages."""
    merger = _Merger(steps, lasting, capabilities)
    fewest = _fewest((x.tensors(Space.OUTPUT) for x in merger.steps), capabilities)
    result: list[UnplacedLaunch] = []
    for is_tiny, own in itertools.groupby(merger.steps, lambda x: merger.is_tiny(x, staged)):
        run = list(own)
        result += merger.launches(run) if is_tiny and len(run) >= fewest else [steps[x.number] for x in run]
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

    def is_tiny(self, step: Step, staged: Container[Kernel]) -> bool:
        """Whether it takes less time as a stage than as a launch."""
        kernel, capabilities = step.launch.kernel, self._capabilities
        launch = CYCLES * least_microseconds(capabilities)
        if not (
            is_fixed(kernel.groups, *step.launch.uniforms, *(x.size for x in kernel.parameters))
            and 0 < kernel.groups * kernel.threads < 32 * launch
            and all(x.dtype.name in HELD_TYPES for x in kernel.parameters)
            and can_be_stage(kernel, capabilities.max_threads)
            and kernel.groups * kernel.threads * self._instructions(kernel)[1] <= MOST_WORK
        ):
            return False
        cycles = self._kind.cycles(kernel, self._instructions(kernel)[1], capabilities)
        return cycles is not None and (kernel in staged or cycles < launch)

    def launches(self, tiny: Sequence[Step]) -> Iterator[UnplacedLaunch]:
        """A run is cut wherever one launch can't hold more."""
        while tiny:
            count = self._most_together(tiny)
            while count > 1:
                stages = self._stages(tiny[:count])
                most = min(stages.worthwhile, count * self._capabilities.shared_bytes // stages.shared_bytes)
                if most >= count:
                    break
                count = most
            run, tiny = tiny[: max(1, count)], tiny[max(1, count) :]
            if len(run) == 1:
                yield UnplacedLaunch(run[0].launch, run[0].memories)
            else:
                kernel, memories = stages.trace()
                launch = replace(described(STAGES, run, kernel, memories), name=f"{len(run)}_stages")
                yield UnplacedLaunch(launch, memories)

    def _stages(self, run: Sequence[Step]) -> ClusterStages | GroupStages:
        written = (x for step in run for x in step.tensors(Space.OUTPUT))
        kept = {x for x in written if self._last_reads.get(x, -1) > run[-1].number}
        return self._kind(run, kept, self._capabilities)

    def _most_together(self, steps: Sequence[Step]) -> int:
        """How many of the first steps their order, their code and their parameters allow in a launch."""
        read, written, types, code = set[Memory](), Counter[Memory](), {np.dtype(np.int32)}, 0
        overwrites = mixes = False
        for count, step in enumerate(steps):
            inputs, outputs = step.tensors(Space.INPUT), step.tensors(Space.OUTPUT)
            is_partial = any(0 < written[x] < self._writers[x] for x in inputs)
            overwrites |= not read.isdisjoint(outputs)  # as a state's old value is
            mixes |= all(any(isinstance(x, StateMemory) for x in side) for side in (inputs, outputs))
            if is_partial or (overwrites and (mixes or not self._kind.updates_states)):
                return count
            read.update(inputs)
            written.update(outputs)
            types.update(x.dtype for x in step.tensors(Space.CONSTANT))
            code += self._instructions(step.launch.kernel)[0]
            states = sum(isinstance(x, StateMemory) for x in read.intersection(written))
            ended = (x for x in written if x in read and self._last_reads[x] <= step.number)
            tensors = len(types) + states + len(read.union(written).difference(ended))
            if code > MOST_INSTRUCTIONS or tensors > self._capabilities.max_tensors:
                return count
        return len(steps)
