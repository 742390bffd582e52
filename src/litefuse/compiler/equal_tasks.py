"""Ranks and traces equal tasks once.

Two tasks are equal if their structures are, and their constants agree in all that the families asked about
the first one's. The second then gets the first one's kernels, bound to its own tensors.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from litefuse._support.numeric import Array
from litefuse.compiler.registry import Choices, candidates
from litefuse.compiler.structure import structure_of, with_offsets
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.views import Derived, Memory
from litefuse.lang import Kernel
from litefuse.lang.expr import Offset

MOST_BAKED_OFFSETS = 4
"""Tasks that differ only in offsets get a kernel each up to so many, and beyond that one with uniforms."""
MOST_COMPARED = 4
"""Of the earlier tasks with one structure, so that many unequal ones don't take quadratic time."""


class Call(NamedTuple):
    """A kernel and its arguments."""

    kernel: Kernel
    memories: list[Memory]
    uniforms: tuple[int, ...]


@dataclass
class _Group:
    """Tasks with one key."""

    offsets: set[tuple[int, ...]] = field(default_factory=set)
    ranked: list[Task] = field(default_factory=list)
    traced: dict[Hashable, list["_Trace"]] = field(default_factory=lambda: defaultdict(list))
    code_size: float | None = None


class _Trace(NamedTuple):
    task: Task
    calls: list[Call]
    positions: dict[Offset, int]
    """Which of a task's offsets each uniform stands for."""


class EqualTasks:
    def __init__(self, tasks: Iterable[Task], on_kernel: Callable[[Kernel], object] | None = None) -> None:
        """It takes all the tasks that it will be asked about, fusion patterns' parts too."""
        self._structures = {task: structure_of(task) for task in tasks}
        self._on_kernel = on_kernel
        by_key = defaultdict[Hashable, _Group](_Group)
        self._groups = {task: by_key[structure.key] for task, structure in self._structures.items()}
        for task, group in self._groups.items():
            group.offsets.add(self._structures[task].offsets)
        self._by_place: dict[Hashable, tuple[Memory, Array]] = {}
        self._firsts: dict[Memory, Memory] = {}
        self._derived: dict[tuple[Memory, ...], Derived] = {}

    def distinct(self, tasks: Iterable[Task]) -> list[Task]:
        """The first with each structure."""
        firsts: dict[int, Task] = {}
        return [task for task in tasks if firsts.setdefault(id(self._groups[task]), task) is task]

    def candidates(self, task: Task) -> Choices:
        if Choices not in task.notes:
            ranked = self._groups[task].ranked
            if equal := next((x for x in ranked[-MOST_COMPARED:] if self._agree(x, task)), None):
                task.notes[Choices] = candidates(equal)
            else:
                candidates(task, self.candidates)
                ranked.append(task)
        return candidates(task)

    def code_size(self, task: Task, candidate: Candidate) -> float:
        group = self._groups[task]
        if group.code_size is None:
            group.code_size = candidate.code_size(task)
        return group.code_size

    def calls(self, task: Task, candidate: Candidate) -> list[Call]:
        group, offsets = self._groups[task], self._structures[task].offsets
        is_baked = len(group.offsets) <= MOST_BAKED_OFFSETS
        traces = group.traced[repr(candidate), offsets if is_baked else None]
        for trace in traces[-MOST_COMPARED:]:
            if self._agree(trace.task, task) and (calls := self._rebound(trace, task)) is not None:
                return calls
        traces.append(self._trace(task, candidate, is_baked))
        calls = self._rebound(traces[-1], task)
        assert calls is not None
        return calls

    def _trace(self, task: Task, candidate: Candidate, is_baked: bool) -> _Trace:
        general, positions = task, {}
        if not is_baked:
            columns = enumerate(zip(*self._groups[task].offsets, strict=True))

            def generalised(own: int) -> int:
                position, values = next(columns)
                if min(values) == max(values):
                    return own
                positions[offset := Offset(values)] = position
                return offset

            general = with_offsets(task, generalised)
        calls = []
        for builder in candidate.trace(general):
            kernel = builder.finish()
            memories = [memory for memory in builder.parameters if isinstance(memory, Memory)]
            calls.append(Call(kernel, memories, tuple(kernel.uniforms)))
            kernel.uniforms = list(self._uniforms(kernel.uniforms, positions, task))
            if self._on_kernel:
                self._on_kernel(kernel)
        return _Trace(task, calls, positions)

    def _uniforms(self, uniforms: Iterable[int], positions: dict[Offset, int], task: Task) -> tuple[int, ...]:
        offsets = self._structures[task].offsets
        return tuple(offsets[positions[x]] // x.unit if isinstance(x, Offset) else x for x in uniforms)

    def _pairs(self, first: Task, second: Task) -> Iterable[tuple[Memory, Memory]]:
        return zip(self._structures[first].memories, self._structures[second].memories, strict=True)

    def _agree(self, first: Task, second: Task) -> bool:
        """The second's constants remember the questions, since a pattern may rest on this answer too."""
        for old, new in self._pairs(first, second):
            if self._first(old) is self._first(new):
                new.facts.update(old.facts)
                new.was_read |= old.was_read
            elif old.was_read or any(new.fact(x) != answer for x, answer in old.facts.items()):
                return False
        return True

    def _first(self, memory: Memory) -> Memory:
        """The first constant that is the same array, as the weights of an unrolled loop's steps are."""
        if memory.contents and memory not in self._firsts:
            array = memory.contents()
            place = array.ctypes.data, array.shape, array.strides, array.dtype, memory.dtype
            self._firsts[memory] = self._by_place.setdefault(place, (memory, array))[0]
        return self._firsts.get(memory, memory)

    def _rebound(self, trace: _Trace, task: Task) -> list[Call] | None:
        """None if a kernel has a constant of unknown origin, which may follow from those that differ."""
        known = {old: self._first(new) for old, new in self._pairs(trace.task, task)}
        has_same_constants = all(self._first(old) is new for old, new in known.items() if old.contents)

        def bound(memory: Memory) -> Memory | None:
            if memory in known:
                return known[memory]
            if not memory.contents:  # scratch
                return known.setdefault(memory, Memory(memory.shape, memory.dtype))
            if has_same_constants:
                return memory
            if not isinstance(memory, Derived) or (sources := all_bound(memory.sources)) is None:
                return None
            return self._derived.setdefault((memory, *sources), memory.of(*sources))

        def all_bound(memories: Sequence[Memory]) -> list[Memory] | None:
            own = [each for each in map(bound, memories) if each is not None]
            return own if len(own) == len(memories) else None

        calls = []
        for kernel, memories, uniforms in trace.calls:
            if (own := all_bound(memories)) is None:
                return None
            calls.append(Call(kernel, own, self._uniforms(uniforms, trace.positions, task)))
        return calls
