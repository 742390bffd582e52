"""The tuning of one problem: its trials, and the verdict."""

import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing

from litefuse._support.numeric import Array
from litefuse.compiler.registry import Unfused
from litefuse.compiler.tuning.agreement import agree
from litefuse.compiler.tuning.choices import choice_of
from litefuse.compiler.tuning.layers import Layers, Traced
from litefuse.compiler.tuning.search import Search
from litefuse.compiler.tuning.store import Record
from litefuse.compiler.tuning.timing import Stopwatch
from litefuse.compiler.tuning.trial import inputs_of
from litefuse.kernels.candidate import Candidate, FusionPattern, Task

TRIAL_SAMPLES, VERDICT_SAMPLES = 3, 5
WORTH_A_CHANGE, WORTH_A_CHANGE_UNCONFIRMED = 0.01, 0.05
"""Of the untuned choice's time."""
NOISE = 0.002
"""Of the neighbours' time. A kernel counts for so much even if other branches hide it."""
STEEPNESS = 8
"""How fast the parts of a fusion pattern lose their claim to time, as they fall behind its own kernels."""

log = logging.getLogger("litefuse.tuning")


class Contest:
    def __init__(self, layers: Layers, stopwatch: Stopwatch, task: Task, earlier: Candidate | None) -> None:
        """The task is one of the problem's."""
        self._layers, self._stopwatch, self.task = layers, stopwatch, task
        self.search = Search({each: each.estimate(task) for each in layers.accepted(task)}, earlier)
        self.failures: list[str] = []
        self._expected: list[Array] | None = None
        self._traces: dict[Candidate, list[Traced]] = {}
        self._noise = 0.0
        self.is_void = False
        """Whether the default failed, which leaves nothing to check the others against."""

    @functools.cached_property
    def _row(self) -> list[Task]:
        return self._layers.around(self.task)

    @property
    def _own(self) -> list[Task]:
        """Those of the row that get each candidate, the one that is checked first."""
        problems = self._layers.problems
        return [
            self.task,
            *(x for x in self._row if x is not self.task and problems[x] == problems[self.task]),
        ]

    @property
    def chance_unfused(self) -> float:
        """Of a fusion pattern: how likely its parts are to run as kernels of their own, if they are tuned."""
        return min(1.0, self.search.standing_of(Unfused())) ** STEEPNESS

    def trace(self, candidate: Candidate) -> list[Traced]:
        return self._layers.under(candidate, self._own)

    def neighbours(self) -> dict[Task, Traced]:
        return {x: self._layers.as_chosen(x) for x in self._row if x not in self._own}

    def measure(self, candidate: Candidate, traces: list[Traced]) -> None:
        """The default comes first."""
        with closing(self._stopwatch.program(traces[0], poison=True)) as program:
            outputs = program.run(inputs_of(self.task))
            if self._expected is not None and not agree(outputs, self._expected, self.task.fp16):
                self.fail(candidate, "its outputs differ from the untuned kernel's")
                return
            (time,) = self._times({candidate: traces}, TRIAL_SAMPLES).values()
            # Neighbours that were held up flatter it, and a false leader would end the search.
            if self.search.times and time < self.search.microseconds:
                time = max(time, *self._times({candidate: traces}, TRIAL_SAMPLES).values())
        self.search.times[candidate] = time
        if self._expected is None:
            self._expected = outputs
        self._traces[candidate] = traces
        self._traces = {each: self._traces[each] for each in self.search.finalists() if each in self._traces}

    def _times(self, rivals: Mapping[Candidate, Sequence[Traced]], count: int) -> dict[Candidate, float]:
        """What each adds to the neighbours' time, in one layer."""
        neighbours = {task: x for task, x in self.neighbours().items() if self._stopwatch.keeps(x)}
        rows = {}
        for candidate, traces in rivals.items():
            everyone = neighbours | dict(zip(self._own, traces, strict=True))
            rows[candidate] = [everyone[task] for task in self._row if task in everyone]
        totals = self._stopwatch.microseconds(rows, set(neighbours.values()), count)
        times = {key: total / len(self._own) for key, total in totals.items()}
        self._noise = NOISE * times[None]
        return {each: max(times[each] - times[None], self._noise, 1e-3) for each in rivals}

    def fail(self, candidate: Candidate, reason: object) -> None:
        self.is_void |= candidate == self.search.default
        self.failures.append(f"{candidate} for {self.task.op.name} {self.task.shape}: {reason}")
        log.warning("tuning leaves out %s", self.failures[-1])

    def verdict(self) -> Record:
        """Times the finalists again, in turns, since the least of many noisy times flatters its owner.

        A fusion pattern's own kernels have to beat its parts as they are tuned by now, if those had a turn.
        """
        if self.task in self._layers.running():
            self._widen()
        if isinstance(self.task.op, FusionPattern) and all(map(self._layers.is_traced, self.task.op.parts)):
            self.measure(Unfused(), self.trace(Unfused()))
        finalists, self._traces = self._traces, {}
        times = self._times(finalists, VERDICT_SAMPLES) if len(finalists) > 1 else None
        return self._record(times or self.search.times, WORTH_A_CHANGE, is_final=True)

    def _widen(self) -> None:
        own, self._row = self._own, self._layers.around(self.task, is_far=True)
        if self._own != own and len(self._traces) > 1:
            self._traces = {each: self.trace(each) for each in self._traces}

    def standing(self) -> Record:
        """A verdict by the times so far, without touching the device."""
        times, default = self.search.times, self.search.default
        if isinstance(self.task.op, FusionPattern) and default == Unfused():  # its parts may have gained more
            times = {default: times[default]}
        return self._record(times, WORTH_A_CHANGE_UNCONFIRMED, is_final=False)

    def _record(self, times: dict[Candidate, float], worth: float, is_final: bool) -> Record:
        default, fastest = self.search.default, min(times, key=times.__getitem__)
        winner = fastest if times[fastest] < (1 - worth) * times[default] - self._noise else default
        return Record(choice_of(winner), times[winner], times[default], is_final)
