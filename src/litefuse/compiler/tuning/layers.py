"""A graph's tasks in the order that they run in, and their launches under any candidate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import accumulate
from weakref import WeakSet

from litefuse.backends.interface import KernelDevice
from litefuse.compiler.build import Chooser
from litefuse.compiler.equal_tasks import EqualTasks
from litefuse.compiler.memory.layout import UnplacedLaunch
from litefuse.compiler.registry import Unfused
from litefuse.compiler.tuning.problems import problem_of
from litefuse.compiler.tuning.trial import plan_alone
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.kernels.fused.parts import parts_of
from litefuse.lang import Kernel
from litefuse.runtime.plan import Launch, Plan

REACH, REACH_AMONG_BRANCHES = 5, 9
"""The tasks on each side of one that is timed. Their code is enough to push its own out of the caches."""
FAR_REACH = 40
"""The same for a verdict. Where a kernel's groups are placed depends on many of the launches before it."""
REACH_MICROSECONDS = 150
"""Longer neighbours add more noise than they hide of a kernel."""


@dataclass(frozen=True, eq=False)
class Traced:
    """A task's launches. Another thread packs their weights and compiles them."""

    steps: list[UnplacedLaunch]
    plan: Future[Plan]


class Layers:
    def __init__(self, device: KernelDevice, tasks: Sequence[Task], choose: Chooser, pool: Executor) -> None:
        self._device, self._tasks, self._choose, self._pool = device, tasks, choose, pool
        self.patterns: dict[Task, tuple[Task, ...]] = dict(_with_patterns(tasks, ()))
        """For every task, those that it is a part of, the outermost first. Each comes after its parts."""
        self.problems = {task: problem_of(task) for task in self.patterns}
        self._numbers = {task: number for number, task in enumerate(tasks)}
        self._equal = EqualTasks(self.patterns)
        self._chosen: dict[Task, tuple[list[Candidate], Traced]] = {}
        self._announced = WeakSet[Kernel]()

    def accepted(self, task: Task) -> Sequence[Candidate]:
        return self._equal.candidates(task).accepted

    def estimate(self, task: Task) -> float:
        return self._equal.candidates(task).microseconds

    def choice(self, task: Task) -> Candidate:
        return self._choose(task, self.accepted(task))

    def running(self, tasks: Iterable[Task] | None = None, towards: Task | None = None) -> Iterator[Task]:
        """With the parts in place of each pattern that runs unfused, or that holds `towards`."""
        for task in self._tasks if tasks is None else tasks:
            is_opened = towards is not None and task in self.patterns[towards]
            if is_opened or (task is not towards and isinstance(self.choice(task), Unfused)):
                yield from self.running(parts_of(task), towards)
            else:
                yield task

    def around(self, task: Task, is_far: bool = False) -> list[Task]:
        """The task, between some that run before and after it. On a processor they don't affect it."""
        reach = FAR_REACH if is_far else REACH_AMONG_BRANCHES if task.has_company else REACH
        reach *= self._device.is_gpu
        number = self._numbers[(*self.patterns[task], task)[0]]
        near = list(self.running(self._tasks[max(0, number - reach) : number + reach + 1], task))
        middle = near.index(task)
        before, after = (
            self._briefly(task, side[:reach]) for side in (near[:middle][::-1], near[middle + 1 :])
        )
        return [*reversed(before), task, *after]

    def _briefly(self, task: Task, others: Sequence[Task]) -> list[Task]:
        room, totals = REACH_MICROSECONDS - self.estimate(task), accumulate(map(self.estimate, others))
        return [other for other, total in zip(others, totals, strict=True) if total <= room]

    def is_traced(self, task: Task) -> bool:
        return task in self._chosen

    def as_chosen(self, task: Task) -> Traced:
        """By the results so far."""
        choices = list(map(self.choice, self.running([task])))
        if task not in self._chosen or self._chosen[task][0] != choices:
            self._chosen[task] = (
                choices,
                self._traced(task, self._steps(task, self.choice(task), self._equal)),
            )
        return self._chosen[task][1]

    def under(self, candidate: Candidate, tasks: Sequence[Task]) -> list[Traced]:
        """The tasks are one problem. One whose weights the candidate can't take keeps its choice."""
        equal = EqualTasks(tasks)  # of its own, so that a loser's kernels are freed
        return [
            self.as_chosen(task)
            if candidate == self.choice(task) or candidate not in self.accepted(task)
            else self._traced(task, self._steps(task, candidate, equal))
            for task in tasks
        ]

    def _steps(self, task: Task, candidate: Candidate, equal: EqualTasks) -> list[UnplacedLaunch]:
        if isinstance(candidate, Unfused):
            return [step for part in parts_of(task) for step in self.as_chosen(part).steps]
        return [
            UnplacedLaunch(Launch(task.op.name, kernel, choice=repr(candidate), uniforms=uniforms), memories)
            for kernel, memories, uniforms in equal.calls(task, candidate)
        ]

    def _traced(self, task: Task, steps: list[UnplacedLaunch]) -> Traced:
        kernels = [x for x in dict.fromkeys(step.launch.kernel for step in steps) if x not in self._announced]
        self._announced.update(kernels)
        jobs = [job for kernel in kernels if (job := self._device.precompiler(kernel))]
        return Traced(steps, self._pool.submit(_ready, task, steps, jobs))


def _ready(task: Task, steps: list[UnplacedLaunch], jobs: Sequence[Callable[[], object]]) -> Plan:
    for job in jobs:
        job()
    return plan_alone(task, steps)


def _with_patterns(
    tasks: Iterable[Task], around: tuple[Task, ...]
) -> Iterator[tuple[Task, tuple[Task, ...]]]:
    for task in tasks:
        if isinstance(task.op, FusionPattern):
            yield from _with_patterns(task.op.parts, (*around, task))
        yield task, around
