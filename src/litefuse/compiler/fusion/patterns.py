"""Joins chains of fused operators into fusion patterns, where the device has a kernel for the whole."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from litefuse.compiler.fusion.fused_ops import FusedOp
from litefuse.compiler.registry import FAMILIES, Unfused
from litefuse.kernels.candidate import FusionPattern, Refusal, Task
from litefuse.kernels.epilogue import Epilogue
from litefuse.kernels.fused.parts import read_by, sole_result, views_of, written_by
from litefuse.kernels.views import Memory

Joiner: TypeAlias = Callable[[list[FusedOp], Container[Memory]], list[FusedOp]]


def join_patterns(
    fused_ops: list[FusedOp],
    lasting: Container[Memory],
    kinds: Iterable[type],
    joiners: Mapping[type, Joiner],
) -> list[FusedOp]:
    """A fusion pattern may be a part of a later kind.

    `joiners` are for the kinds that are no chain of a fixed length.
    """
    for kind in kinds:
        if issubclass(kind, FusionPattern):
            fused_ops = joiners.get(kind, partial(join, kind, _has_kernel))(fused_ops, lasting)
    return fused_ops


def join(
    kind: type[FusionPattern],
    is_wanted: Callable[[Task], bool],
    fused_ops: list[FusedOp],
    lasting: Container[Memory],
) -> list[FusedOp]:
    readers: dict[Memory, list[int]] = defaultdict(list)
    for position, fused_op in enumerate(fused_ops):
        for memory in read_by(fused_op.task):
            readers[memory].append(position)

    def first_read(task: Task) -> Memory | None:
        """The result that is read before any other."""
        firsts = {x: readers[x][0] for x in written_by(task) if readers[x]}
        earliest = [x for x, position in firsts.items() if position == min(firsts.values())]
        return earliest[0] if len(earliest) == 1 else None

    def chain_from(position: int) -> list[int]:
        """Each one's result is read by the next alone, and in one place."""
        chain = [position]
        while len(chain) < kind.length:
            task = fused_ops[chain[-1]].task
            result = first_read(task) if kind.keeps_other_results else sole_result(task)
            if result is None or result in lasting or len(readers[result]) != 1:
                break
            chain += readers[result]
        return chain

    remaining = dict(enumerate(fused_ops))
    taken: set[int] = set()
    for chain in map(chain_from, range(len(fused_ops))):
        parts = [fused_ops[position] for position in chain]
        if len(chain) < kind.length or taken.intersection(chain) or not kind.matches([x.task for x in parts]):
            continue
        pattern = fused(kind, parts)
        if has_room(pattern.task) and is_wanted(pattern.task):
            taken.update(chain)
            remaining[chain[-1]] = pattern  # the others can wait until then, as nothing else reads them
            for position in chain[:-1]:
                del remaining[position]
    return list(remaining.values())


def has_room(task: Task) -> bool:
    return _tensor_count(task) <= task.capabilities.max_tensors


def _tensor_count(task: Task) -> int:
    """At least as many as a kernel for all of it takes. Packed weights stand in for the task's own."""
    if isinstance(task.op, FusionPattern):
        return sum(map(_tensor_count, task.op.parts))
    return len({view for view in views_of(task) if isinstance(view, Memory)}) + len(written_by(task))


def _has_kernel(pattern: Task) -> bool:
    """Chains are registered last and asked first, since equal blocks share their answer."""
    for family in reversed(FAMILIES[type(pattern.op)]):
        with suppress(Refusal):
            if family is not Unfused and family.likeliest(pattern, 1):
                return True
    return False


def fused(kind: type[FusionPattern], parts: Sequence[FusedOp]) -> FusedOp:
    tasks = tuple(part.task for part in parts)
    inner, last = {memory for task in tasks for memory in written_by(task)}, tasks[-1]
    inputs = list(dict.fromkeys(x for task in tasks for x in read_by(task) if x not in inner))
    fp16 = any(task.fp16 for task in tasks)
    passed_on = inner.intersection(x for task in tasks for x in read_by(task))
    kept = [
        Epilogue(destinations, epilogue.ops)
        for task in tasks[:-1]
        for epilogue in task.outputs
        if (destinations := [x for x in epilogue.destinations if x.memory not in passed_on])
    ]
    task = Task(
        kind(tasks),
        inputs,
        [*last.outputs, *kept] if kept else last.outputs,
        last.shape,
        last.capabilities,
        fp16,
    )
    nodes = list(dict.fromkeys(node for part in parts for node in part.nodes))
    absorbed = {name: shape for part in parts for name, shape in part.absorbed.items()}
    passed = (x for part in parts[:-1] for node in part.nodes for x in node.outputs)
    absorbed |= {x.name: x.shape for x in passed if x.name and not kept}
    return FusedOp(task, nodes, absorbed, tuple(parts))
