"""Guesses which fused kernels will be chosen, so that they compile while their parts are ranked.

A wrong guess only costs its trace.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from litefuse.compiler.equal_tasks import EqualTasks
from litefuse.compiler.registry import Unfused, families_of
from litefuse.errors import UnsupportedError
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.kernels.ranking import likeliest

FP16_PART, FP32_PART = 2.0, 2.7
"""In microseconds. A fused kernel that takes no more for each of its parts seldom loses to them."""
LEAST_CODE = 150
"""A smaller kernel is compiled before the others anyway."""


def trace_likely(tasks: Iterable[Task], equal: EqualTasks, is_open: Callable[[Task], bool]) -> set[Task]:
    """The tasks that it has guessed. `is_open` says whether one's kernel will be chosen by its estimates."""
    guesses: list[tuple[float, Task, Candidate]] = []
    alike = equal.by_structure(x for x in tasks if isinstance(x.op, FusionPattern))
    for task in alike:
        for best in likeliest((x for x in families_of(task) if x is not Unfused), task, 1):
            is_likely = best.is_default(task) and best.estimate(task) <= _apart(task)
            if is_likely and (size := best.code_size(task)) >= LEAST_CODE and is_open(task):
                guesses.append((size, task, best))
    for _, task, best in sorted(guesses, key=lambda guess: -guess[0]):
        with suppress(UnsupportedError):  # it comes again if the guess was right
            equal.calls(task, best)
    return {each for _, task, _ in guesses for each in alike[task]}


def _apart(task: Task) -> float:
    if isinstance(task.op, FusionPattern):
        return sum(map(_apart, task.op.parts))
    return FP16_PART if task.fp16 else FP32_PART
