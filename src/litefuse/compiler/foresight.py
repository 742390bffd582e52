"""Traces the long fused kernels first, so that they compile while the other tasks are ranked.

One that is far ahead of what its parts usually take is guessed without ranking those. A wrong guess only
costs its trace.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from litefuse.compiler.equal_tasks import EqualTasks
from litefuse.compiler.registry import Unfused, families_of
from litefuse.errors import UnsupportedError
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.kernels.ranking import likeliest

FP16_PART, FP32_PART = 2.0, 2.7
"""The microseconds that a small layer takes alone."""
SAFE_SHARE = 0.85
"""A fused kernel that takes no more of its parts' time seldom loses to them."""
LEAST_CODE = 150
"""A smaller kernel is compiled before the others anyway."""


def trace_likely(tasks: Iterable[Task], equal: EqualTasks, is_open: Callable[[Task], bool]) -> set[Task]:
    """The tasks that it has traced. `is_open` says whether one's kernel will be chosen by its estimates."""
    alike = equal.by_structure(x for x in tasks if isinstance(x.op, FusionPattern))
    long = [
        (size, task, best)
        for task in alike
        for best in _fused(task)
        if (size := best.code_size(task)) >= LEAST_CODE and is_open(task)
    ]
    traced: set[Task] = set()
    for _, task, best in sorted(long, key=lambda each: -each[0]):
        with suppress(UnsupportedError):  # it comes again if the kernel is chosen
            if best.estimate(task) <= SAFE_SHARE * _apart(task) or equal.candidates(task).accepted[0] == best:
                equal.calls(task, best)
                traced.update(alike[task])
    return traced


def _fused(task: Task) -> list[Candidate]:
    """A fusion pattern's likeliest kernel, unless that is no default."""
    best = likeliest((x for x in families_of(task) if x is not Unfused), task, 1)
    return [x for x in best if x.is_default(task)]


def _apart(task: Task) -> float:
    if not isinstance(task.op, FusionPattern):
        return FP16_PART if task.fp16 else FP32_PART
    return sum(map(_quickest, task.op.parts))


def _quickest(task: Task) -> float:
    fused = _fused(task) if isinstance(task.op, FusionPattern) else []
    return min([_apart(task), *(x.estimate(task) for x in fused)])
