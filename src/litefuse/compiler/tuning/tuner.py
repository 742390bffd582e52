"""Shares the time among a model's problems, and keeps the compiler's threads busy.

Tracing and timing both happen on the caller's thread, so that no tracing holds the interpreter while a
kernel is timed. Other threads only pack weights and compile.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from tqdm import tqdm

from litefuse._support.options import TuningRun
from litefuse.backends.interface import KernelDevice
from litefuse.compiler.tuning.contest import Contest
from litefuse.compiler.tuning.layers import Layers, Traced
from litefuse.compiler.tuning.records import Records
from litefuse.compiler.tuning.timing import Stopwatch
from litefuse.kernels.candidate import Candidate, Task
from litefuse.runtime.plan import Plan

SEARCH_SHARE = 0.85
"""Of the time. The rest is for the finalists."""
OVERTIME = 1.2
"""Past this share of the time, the first measurements have to do for the finalists too."""
AT_ONCE = 3
"""Settings that are tried for one problem before any of their times is known."""
BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"

Uses = Counter[tuple[Contest, ...]]
"""How many layers are a problem, by the fusion patterns around them that are still to be decided."""


class _Trial(NamedTuple):
    contest: Contest
    candidate: Candidate
    traces: list[Traced]
    plans: list[Future[Plan]]
    """Its own, and its neighbours'."""


def tune_problems(
    device: KernelDevice,
    layers: Layers,
    tasks: Sequence[Task],
    records: Records,
    run: TuningRun,
    threads: int,
) -> None:
    """Give `records` a result for each problem that the time reaches. An interrupt keeps those so far.

    A fusion pattern must come after its parts.
    """
    started, seconds = time.monotonic(), run.seconds_left
    contests: dict[str, Contest] = {}
    judged: set[str] = set()
    try:
        # With `disable=None` it shows on a terminal only.
        with tqdm(desc="tuning", total=seconds, bar_format=BAR, leave=False, disable=None) as bar:

            def show_progress() -> None:
                bar.set_postfix_str(f"{sum(len(x.search.times) for x in contests.values())} kernels", False)
                bar.update(min(seconds, time.monotonic() - started) - bar.n)

            contests = _contests(layers, tasks, records, Stopwatch(device))
            uses = defaultdict[Contest, Uses](Counter)
            for task in tasks:
                around = (contests.get(layers.problems[x]) for x in layers.patterns[task])
                uses[contests[layers.problems[task]]][tuple(filter(None, around))] += 1
            _Trials(device, uses, threads).run(started + SEARCH_SHARE * seconds, show_progress)
            for name, contest in contests.items():
                is_late = time.monotonic() > started + OVERTIME * seconds
                if contest.search.times and not (contest.search.is_opening or is_late):
                    try:
                        records.put(name, contest.verdict())
                        judged.add(name)
                    except Exception as error:
                        contest.fail(contest.search.default, error)
                show_progress()
    finally:
        for name, contest in contests.items():
            if contest.search.times and name not in judged and not records.is_settled(name):
                records.put(name, contest.standing())
            run.trials += len(contest.search.times)
            run.failures += contest.failures
        spent = time.monotonic() - started
        run.seconds_left -= spent
        run.seconds_spent += spent


def _contests(
    layers: Layers, tasks: Sequence[Task], records: Records, stopwatch: Stopwatch
) -> dict[str, Contest]:
    """A problem is timed at the middle one of its layers, of those that run as things stand."""
    by_problem, running = defaultdict[str, list[Task]](list), set(layers.running())
    for task in tasks:
        by_problem[layers.problems[task]].append(task)
    contests = {}
    for name, equal in by_problem.items():
        equal = [x for x in equal if x in running] or equal
        task = equal[len(equal) // 2]
        contests[name] = Contest(layers, stopwatch, task, records.candidate(name, layers.accepted(task)))
    return contests


class _Trials:
    def __init__(self, device: KernelDevice, uses: Mapping[Contest, Uses], threads: int) -> None:
        self._device, self._uses, self._threads = device, uses, threads
        self._pending: list[_Trial] = []
        self._resting: set[Contest] = set()
        """Those with nothing to try until another of their times comes in."""

    def run(self, deadline: float, show_progress: Callable[[], None]) -> None:
        while True:
            has_room = time.monotonic() < deadline and len(self._pending) <= self._threads
            if not (has_room and self._start_one()):
                if not self._pending:
                    return
                waiting = [plan for trial in self._pending for plan in trial.plans if not plan.done()]
                # Where kernels run on the processor, a busy compiler would spoil their times.
                wait(waiting, return_when=FIRST_COMPLETED if self._device.is_gpu else ALL_COMPLETED)
            elif not self._device.is_gpu:
                continue
            self._measure_the_ready()
            show_progress()

    def _urgency(self, contest: Contest) -> tuple[bool, float]:
        """The openings of the layers that are likely to run come first. Then the time at stake decides."""
        search, uses = contest.search, self._uses[contest]
        chances = {around: math.prod(x.chance_unfused for x in around) for around in uses}
        at_stake = search.microseconds * sum(uses[around] * chance for around, chance in chances.items())
        if search.is_opening and max(chances.values()) > 0.5:
            return True, at_stake
        return False, at_stake / max(3, len(search.started)) ** 1.5

    def _start_one(self) -> bool:
        under_way = Counter(trial.contest for trial in self._pending)
        for contest in sorted(self._uses, key=self._urgency, reverse=True):
            is_busy = under_way[contest] >= AT_ONCE and not contest.search.is_opening
            if is_busy or contest.is_void or contest in self._resting:
                continue
            candidate = contest.search.take()
            if candidate is None:
                self._resting.add(contest)
                continue
            try:
                traces = contest.trace(candidate)
                plans = [each.plan for each in (*traces, *contest.neighbours().values())]
            except Exception as error:
                contest.fail(candidate, error)
            else:
                self._pending.append(_Trial(contest, candidate, traces, plans))
            return True
        return False

    def _measure_the_ready(self) -> None:
        """Each contest's in the order that they started in, so that its default is first."""
        held: set[Contest] = set()
        for trial in list(self._pending):
            contest, candidate, traces, plans = trial
            if contest in held or not all(plan.done() for plan in plans):
                held.add(contest)
                continue
            self._pending = [each for each in self._pending if each is not trial]
            self._resting.discard(contest)
            try:
                if not contest.is_void:
                    contest.measure(candidate, traces)
            except Exception as error:  # whatever a family or a driver makes of one setting
                contest.fail(candidate, error)
