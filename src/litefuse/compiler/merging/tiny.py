"""Makes one launch of each long run of tiny kernels, as keyword spotters and small recurrent networks have.

One group runs them as stages, with their tensors in shared memory, and a barrier in place of a launch.
"""

import functools
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from litefuse._support.numeric import Array, DType, ceil_div, round_up
from litefuse.compiler.memory.layout import UnplacedLaunch
from litefuse.compiler.merging.steps import Step, described
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Task
from litefuse.kernels.views import Derived, Memory
from litefuse.lang import Builder, Capabilities, Kernel, Space, ir
from litefuse.lang.ir import WARP
from litefuse.lang.stages import VECTOR, Guest, Place, can_be_stage, instructions_of, slots_for

STAGES = "Stages"
"""How such a launch's choice starts."""
THREADS = 512
TINY = 2048
"""Elements of a result."""
FEWEST = 8
"""A shorter run saves less than a call's own cost varies by, and its kernels compile sooner side by side."""
MOST = 128
"""Tasks. A longer model repeats its kernels, which are compiled once each only if they stay apart."""
MOST_INSTRUCTIONS = 4000
"""As written. They bound the time to compile."""
HELD_TYPES = ("float16", "float32", "int8", "uint8", "int16", "int32", "uint32")
CYCLES = 1900
"""In a microsecond."""
LAUNCH = 0.9
"""The least microseconds of a kernel, beyond the device's own cost of a launch."""


def may_merge(tasks: Iterable[Task]) -> bool:
    """Whether most of a model's tasks are tiny."""
    sizes = sorted(math.prod(map(hint, task.shape)) for task in tasks)
    return FEWEST <= len(sizes) <= MOST and sizes[3 * len(sizes) // 4] <= TINY


def merged(
    steps: Sequence[UnplacedLaunch], lasting: Container[Memory], capabilities: Capabilities
) -> list[UnplacedLaunch]:
    numbered = [Step(number, *step) for number, step in enumerate(steps)]
    last_reads = {x: step.number for step in numbered for x in step.tensors(Space.INPUT)}
    last_reads |= {x: len(steps) for step in steps for x in step.memories if x in lasting}
    result: list[UnplacedLaunch] = []
    for run in _runs(numbered, last_reads, capabilities):
        if len(run) == 1:
            result.append(steps[run[0].number])
        else:
            written = (x for step in run for x in step.tensors(Space.OUTPUT))
            kept = {x for x in written if last_reads.get(x, -1) > run[-1].number}
            result.append(_launch_of(run, kept, capabilities))
    return result


def _threads(capabilities: Capabilities) -> int:
    return min(THREADS, capabilities.max_threads)


def _runs(
    steps: Sequence[Step], last_reads: Mapping[Memory, int], capabilities: Capabilities
) -> Iterator[list[Step]]:
    """All the steps, most of them alone. A long run is cut wherever one launch can't hold more."""
    sizes = functools.cache(lambda kernel: _code_if_tiny(kernel, capabilities))
    writers = Counter(x for step in steps for x in step.tensors(Space.OUTPUT))
    tiny: list[Step] = []
    for step in [*steps, None]:
        if step and is_fixed(*step.launch.uniforms) and sizes(step.launch.kernel):
            tiny.append(step)
            continue
        room = _Room(capabilities, writers, last_reads)
        for each in tiny:
            if len(tiny) < FEWEST or not room.takes(each, sizes(each.launch.kernel)):
                yield from filter(None, [room.steps])
                room = _Room(capabilities, writers, last_reads)
                if len(tiny) < FEWEST or not room.takes(each, sizes(each.launch.kernel)):
                    yield [each]
        yield from filter(None, [room.steps, step and [step]])
        tiny = []


def _code_if_tiny(kernel: Kernel, capabilities: Capabilities) -> int:
    """Its instructions as written, if one group runs it in less time than a launch takes; or else 0."""
    threads, buffers = _threads(capabilities), kernel.parameters
    cycles = CYCLES * (LAUNCH + capabilities.launch_microseconds)
    if (
        not is_fixed(kernel.groups, *(x.size for x in buffers))
        or not 0 < kernel.groups * kernel.threads < 8 * cycles
    ):
        return 0
    if not (
        capabilities.is_gpu
        and can_be_stage(kernel, threads)
        and all(x.dtype.name in HELD_TYPES for x in buffers)
    ):
        return 0
    written, run = instructions_of(kernel.body)
    turns, warps = (
        ceil_div(kernel.groups, slots_for(kernel, threads)),
        kernel.groups * ceil_div(kernel.threads, WARP),
    )
    return written if run * max(2 * turns, warps / 4) < 0.7 * cycles else 0


class _Room:
    """What one launch can hold."""

    def __init__(
        self, capabilities: Capabilities, writers: Counter[Memory], last_reads: Mapping[Memory, int]
    ) -> None:
        self.steps: list[Step] = []
        self._capabilities, self._writers, self._last_reads = capabilities, writers, last_reads
        self._read: set[Memory] = set()
        self._written: Counter[Memory] = Counter()
        self._constants: set[Memory] = set()
        self._code = self._own_bytes = 0

    def takes(self, step: Step, code: int) -> bool:
        """If it doesn't, it takes no other."""
        capabilities, kernel = self._capabilities, step.launch.kernel
        inputs, outputs = step.tensors(Space.INPUT), step.tensors(Space.OUTPUT)
        is_partial = any(0 < self._written[x] < self._writers[x] for x in inputs)
        if is_partial or not self._read.isdisjoint(outputs):  # as a state's old value is
            return False
        self._read.update(inputs)
        self._written.update(outputs)
        self._constants.update(step.tensors(Space.CONSTANT))
        self._code += code
        slots = slots_for(kernel, _threads(capabilities))
        self._own_bytes += sum(slots * self._bytes(x.size, x.dtype) + 1024 for x in kernel.shared)
        held = [
            *self._read.intersection(self._written),
            *(self._constants if capabilities.async_copy else ()),
        ]
        types = {x.dtype for x in (*held, *self._constants)}
        nbytes = self._own_bytes + 1024 * len(types) + sum(self._bytes(x.size, x.dtype) for x in held)
        ended = (x for x in self._written if x in self._read and self._last_reads[x] <= step.number)
        tensors = len(types) + len(self._read.union(self._written).difference(ended))
        fits = nbytes <= capabilities.shared_bytes and self._code <= MOST_INSTRUCTIONS
        if fits and tensors <= capabilities.max_tensors:
            self.steps.append(step)
        return bool(self.steps) and self.steps[-1] is step

    def _bytes(self, size: int, dtype: DType) -> int:
        """Only CUDA is sure to keep narrow types narrow in shared memory."""
        return round_up(size, VECTOR) * (dtype.itemsize if self._capabilities.async_copy else 4)


def _side_by_side(memories: Sequence[Memory]) -> tuple[dict[Memory, int], dict[DType, int]]:
    """Each one's start among those of its type, after some zeros; and their ends."""
    starts, ends = {}, dict[DType, int]()
    for memory in memories:
        starts[memory] = ends.get(memory.dtype, VECTOR)
        ends[memory.dtype] = starts[memory] + round_up(memory.size, VECTOR)
    return starts, ends


def _joined(starts: list[int], size: int, dtype: DType, *arrays: Array) -> Array:
    whole = np.zeros(size, dtype)
    for start, array in zip(starts, arrays, strict=True):
        whole[start : start + array.size] = array.ravel()
    return whole


def _constants(k: Builder, constants: Sequence[Memory]) -> dict[Memory, list[Place]]:
    """One array for each type. Where that is quick, it is copied to shared memory before anything runs."""
    starts, ends = _side_by_side(constants)
    buffers = {}
    for dtype, size in ends.items():
        own = [x for x in constants if x.dtype == dtype]
        whole = Derived(
            (size,), dtype, functools.partial(_joined, [starts[x] for x in own], size, dtype), *own
        )
        buffers[dtype] = source = k.parameter(whole, dtype, size, Space.CONSTANT)
        if k.capabilities.async_copy:
            shared, lanes, threads = k.shared(dtype, size), 16 // dtype.itemsize, k.thread.high + 1
            buffers[dtype] = shared.buffer
            for turn in k.range(ceil_div(size // lanes, threads)):
                vector = turn * threads + k.thread
                with k.when(vector < size // lanes):
                    k.stage(
                        shared, vector * lanes, [k.load(source, vector * lanes + i) for i in range(lanes)]
                    )
    k.commit_copies()
    k.wait_for_copies(0)
    return {x: [Place(buffers[x.dtype], starts[x])] for x in constants}


def _inner(k: Builder, tensors: Sequence[Memory]) -> dict[Memory, list[Place]]:
    starts, ends = _side_by_side(tensors)
    buffers = {dtype: k.shared(dtype, size).buffer for dtype, size in ends.items()}
    for buffer in buffers.values():
        for lane in range(4):
            k.store(buffer, k.thread * 4 + lane, k.constant(0, buffer.register_type), k.thread < VECTOR // 4)
    return {x: [Place(buffers[x.dtype], starts[x])] for x in tensors}


def _levels(run: Sequence[Step]) -> list[list[Step]]:
    """No step reads what another of its level writes."""
    levels: list[list[Step]] = []
    ready: dict[Memory, int] = {}
    for step in run:
        level = max((ready.get(x, 0) for x in step.tensors(Space.INPUT)), default=0)
        levels += [[] for _ in range(level + 1 - len(levels))]
        levels[level].append(step)
        ready |= {x: max(level + 1, ready.get(x, 0)) for x in step.tensors(Space.OUTPUT)}
    return levels


def _launch_of(run: Sequence[Step], kept: Container[Memory], capabilities: Capabilities) -> UnplacedLaunch:
    k, kernels = Builder(capabilities), [step.launch.kernel for step in run]
    levels, threads = _levels(run), _threads(capabilities)
    k.grid(threads, 1)
    constants, read, written = (
        dict.fromkeys(x for step in run for x in step.tensors(space))
        for space in (Space.CONSTANT, Space.INPUT, Space.OUTPUT)
    )
    places = _constants(k, list(constants)) | _inner(k, [x for x in written if x in read])
    for memory in (
        *(x for x in read if x not in written),
        *(x for x in written if x in kept or x not in read),
    ):
        space = Space.OUTPUT if memory in written else Space.INPUT
        places.setdefault(memory, []).append(Place(k.parameter(memory, memory.dtype, memory.size, space)))
    k.start_next_kernel()
    k.wait_for_earlier_kernels()

    body: list[ir.Statement] = []
    for level in levels:
        body.append(ir.Barrier())
        first, unit = 0, max(WARP, capabilities.subgroup_size)
        for _, launch, memories in level:
            own = {buffer: places[x] for buffer, x in zip(launch.kernel.parameters, memories, strict=True)}
            stage = Guest(k, launch.kernel, launch.uniforms, own)
            first = first if first + stage.threads <= threads else 0
            body += stage.in_turns(first)
            first += round_up(stage.threads, unit)
    kernel = k.finish()
    kernel.body += body
    kernel.subgroup_size = max(x.subgroup_size for x in kernels)
    memories = [x for x in k.parameters if isinstance(x, Memory)]
    launch = replace(described(STAGES, run, kernel, memories), name=f"{len(run)}_stages")
    return UnplacedLaunch(launch, memories)
