"""The tuning of one problem: its trials, and the verdict."""

import logging
import statistics
from contextlib import ExitStack, closing

from litefuse._support.numeric import Array
from litefuse.backends.interface import KernelDevice
from litefuse.compiler.build import Chooser
from litefuse.compiler.registry import Unfused, candidates
from litefuse.compiler.tuning.agreement import agree
from litefuse.compiler.tuning.choices import choice_of
from litefuse.compiler.tuning.search import Search
from litefuse.compiler.tuning.store import Record
from litefuse.compiler.tuning.trial import LONGEST_CHAIN, SAMPLE_SECONDS, Stand
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.runtime.plan import Plan
from litefuse.runtime.program import Program

ROUNDS = 7
SLOW_MICROSECONDS = 20_000
"""Above this the finalists are timed once more, not so many rounds."""
WORTH_A_CHANGE = 0.99
WORTH_A_CHANGE_UNCONFIRMED = 0.95

log = logging.getLogger("litefuse.tuning")


class Contest:
    def __init__(self, device: KernelDevice, task: Task, uses: int, earlier: Candidate | None) -> None:
        accepted = candidates(task).accepted
        estimates = {each: each.estimate(task) for each in accepted}
        self.search = Search(estimates, earlier)
        fitting = round(SAMPLE_SECONDS * 1e6 / self.search.microseconds)
        self.stand = Stand(task, min(LONGEST_CHAIN, max(2, fitting)) if device.is_gpu else 1)
        self.failures: list[str] = []
        self._device, self._uses = device, uses
        self._expected: list[Array] | None = None
        self._inputs: list[Array] | None = None
        self._plans: dict[Candidate, Plan] = {}
        self.is_void = False
        """Whether the default failed, which leaves nothing to check the others against."""

    @property
    def weight(self) -> float:
        """Its microseconds in a call of the model."""
        return self._uses * self.search.microseconds

    def measure(self, candidate: Candidate, plan: Plan) -> None:
        """The default comes first."""
        if self._inputs is None:
            self._inputs = self.stand.inputs()
        with closing(Program(self._device, plan, poison=True)) as program:
            outputs = program.run(self._inputs)
            if self._expected is not None and not agree(outputs, self._expected, self.stand.task.fp16):
                self.fail(candidate, "its outputs differ from the untuned kernel's")
                return
            self.search.times[candidate] = self.stand.microseconds(program, plan)
        if self._expected is None:
            self._expected = outputs
        self._plans[candidate] = plan
        # One that was dropped may rank again, once a fusion pattern's parts are timed anew.
        self._plans = {each: self._plans[each] for each in self.search.finalists() if each in self._plans}

    def fail(self, candidate: Candidate, reason: object) -> None:
        task = self.stand.task
        self.is_void |= candidate == self.search.default
        self.failures.append(f"{candidate} for {task.op.name} {task.shape}: {reason}")
        log.warning("tuning leaves out %s", self.failures[-1])

    def verdict(self, choose: Chooser) -> Record:
        """Times the finalists again, in turns, since the least of many noisy times flatters its owner.

        A fusion pattern's own kernels have to beat its parts as `choose` would run them.
        """
        if isinstance(self.stand.task.op, FusionPattern):
            self.measure(Unfused(), self.stand.plan(self.stand.trace(Unfused(), choose)))
        if len(self._plans) == 1:
            return self._record(self.search.times, WORTH_A_CHANGE, is_final=True)
        assert self._inputs is not None
        with ExitStack() as stack:
            replays = {}
            for candidate, plan in self._plans.items():
                program = stack.enter_context(closing(Program(self._device, plan)))
                program.run(self._inputs)
                replays[candidate] = stack.enter_context(program.replayer(len(plan.launches)))
            rounds = [
                {candidate: self.stand.sample(replay) for candidate, replay in replays.items()}
                for _ in range(ROUNDS if self.search.microseconds < SLOW_MICROSECONDS else 1)
            ]
        times = {candidate: statistics.median(each[candidate] for each in rounds) for candidate in replays}
        return self._record(times, WORTH_A_CHANGE, is_final=True)

    def standing(self) -> Record:
        """A verdict by the times so far, without touching the device."""
        times, default = self.search.times, self.search.default
        if isinstance(self.stand.task.op, FusionPattern):  # its parts may have gained more
            times = {default: times[default]}
        return self._record(times, WORTH_A_CHANGE_UNCONFIRMED, is_final=False)

    def _record(self, times: dict[Candidate, float], worth: float, is_final: bool) -> Record:
        default, fastest = self.search.default, min(times, key=times.__getitem__)
        to_beat = worth * times[default] - default.hidden_microseconds
        winner = fastest if times[fastest] < to_beat else default
        return Record(choice_of(winner), times[winner], times[default], is_final)
