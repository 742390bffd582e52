"""Runs stages on any GPU: one group's threads take turns at each kernel's groups, and meet at barriers."""

from collections.abc import Container, Sequence

from litefuse._support.numeric import DType, ceil_div, round_up
from litefuse.compiler.merging.places import LINE, joined_constants, outer_places, shared_arrays
from litefuse.compiler.merging.steps import Step
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Capabilities, Kernel, Space, ir
from litefuse.lang.ir import WARP
from litefuse.lang.stages import Guest, Place, can_be_stage, slots_for

THREADS = 512


class GroupStages:
    """`trace` is for a run whose `shared_bytes` fit."""

    updates_states = False

    def __init__(self, run: Sequence[Step], kept: Container[Memory], capabilities: Capabilities) -> None:
        self._run, self._kept, self._capabilities = run, kept, capabilities
        self._constants, read, written = (
            dict.fromkeys(x for step in run for x in step.tensors(space))
            for space in (Space.CONSTANT, Space.INPUT, Space.OUTPUT)
        )
        self._inner = [x for x in written if x in read]
        self.worthwhile = len(run)

    @staticmethod
    def cycles(kernel: Kernel, instructions: int, capabilities: Capabilities) -> float | None:
        """Of a kernel whose threads run so many instructions. None if it can't be a stage."""
        threads = _threads(capabilities)
        if not can_be_stage(kernel, threads):
            return None
        turns = ceil_div(kernel.groups, slots_for(kernel, threads))
        return 1.4 * instructions * max(2 * turns, kernel.groups * ceil_div(kernel.threads, WARP) / 4)

    @property
    def shared_bytes(self) -> int:
        """At most."""
        threads, kernels = _threads(self._capabilities), [step.launch.kernel for step in self._run]
        own = (
            slots_for(each, threads) * self._bytes(x.size, x.dtype) for each in kernels for x in each.shared
        )
        held = [*self._inner, *(self._constants if self._capabilities.async_copy else ())]
        types = {x.dtype for x in (*held, *self._constants)}
        return (
            sum(x + 1024 for x in own)
            + 1024 * max(1, len(types))
            + sum(self._bytes(x.size, x.dtype) for x in held)
        )

    def _bytes(self, size: int, dtype: DType) -> int:
        """Only CUDA is sure to keep narrow types narrow in shared memory."""
        return round_up(size, LINE) * (dtype.itemsize if self._capabilities.async_copy else 4)

    def trace(self) -> tuple[Kernel, list[Memory]]:
        capabilities, threads = self._capabilities, _threads(self._capabilities)
        k = Builder(capabilities)
        k.grid(threads, 1)
        places = joined_constants(k, list(self._constants))
        if capabilities.async_copy:
            places = _copied(k, places)
        places |= {x: [place] for x, place in shared_arrays(k, {x: x.size for x in self._inner}).items()}
        for memory, outer in outer_places(k, self._run, self._kept).items():
            places[memory] = places.get(memory, []) + outer
        k.start_next_kernel()
        k.wait_for_earlier_kernels()

        body: list[ir.Statement] = []
        for level in _levels(self._run):
            body.append(ir.Barrier())
            first, unit = 0, max(WARP, capabilities.subgroup_size)
            for _, launch, memories in level:
                own = {
                    buffer: places[x] for buffer, x in zip(launch.kernel.parameters, memories, strict=True)
                }
                stage = Guest(k, launch.kernel, launch.uniforms, own)
                first = first if first + stage.threads <= threads else 0
                body += stage.in_turns(first)
                first += round_up(stage.threads, unit)
        kernel = k.finish()
        kernel.body += body
        kernel.subgroup_size = max(step.launch.kernel.subgroup_size for step in self._run)
        return kernel, [x for x in k.parameters if isinstance(x, Memory)]


def _threads(capabilities: Capabilities) -> int:
    return min(THREADS, capabilities.max_threads)


def _copied(k: Builder, constants: dict[Memory, list[Place]]) -> dict[Memory, list[Place]]:
    """To shared memory, before anything runs."""
    copies, threads = {}, k.thread.high + 1
    for source in dict.fromkeys(place.buffer for (place,) in constants.values()):
        shared, lanes = k.shared(source.dtype, source.size), 16 // source.dtype.itemsize
        copies[source] = shared.buffer
        for turn in k.range(ceil_div(source.size // lanes, threads)):
            vector = turn * threads + k.thread
            with k.when(vector < source.size // lanes):
                k.stage(shared, vector * lanes, [k.load(source, vector * lanes + i) for i in range(lanes)])
    k.commit_copies()
    k.wait_for_copies(0)
    return {x: [place._replace(buffer=copies[place.buffer])] for x, (place,) in constants.items()}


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
