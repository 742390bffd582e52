"""The choices that follow from what tuning has found."""

from collections.abc import Mapping, Sequence

from litefuse.backends.interface import KernelDevice
from litefuse.compiler.tuning.choices import proposed
from litefuse.compiler.tuning.problems import canonical, problem_of
from litefuse.compiler.tuning.store import Record, Store
from litefuse.kernels.candidate import Candidate, Task

OUTDATED = "outdated "
"""In front of a stored choice that its family no longer proposes."""


class Records:
    """One compilation's view of a device's results. What it is given holds even if it can't be stored."""

    def __init__(self, device: KernelDevice) -> None:
        self._store = Store(device.backend, device.name, device.driver)
        self._known: dict[str, Record | None] = {}
        self._outdated: set[str] = set()
        self.consulted: dict[str, str | None] = {}
        """The stored choice for each problem that a choice was made for. A cached plan keeps it."""

    def get(self, problem: str) -> Record | None:
        if problem not in self._known:
            self._known[problem] = self._store.get(problem)
        return self._known[problem]

    def put(self, problem: str, record: Record) -> None:
        self._known[problem] = record
        self._outdated.discard(problem)
        self._store.put(problem, record)

    def candidate(self, problem: str, accepted: Sequence[Candidate]) -> Candidate | None:
        """The stored choice, if its family still proposes it. If not, the problem is open again."""
        record = self.get(problem)
        found = proposed(record.choice, accepted) if record else None
        if record and not found:
            self._outdated.add(problem)
        return found

    def is_settled(self, problem: str) -> bool:
        record = self.get(problem)
        return record is not None and record.is_final and problem not in self._outdated

    def choose(self, task: Task, accepted: Sequence[Candidate]) -> Candidate:
        """The stored choice, or else the cost model's."""
        problem = problem_of(task)
        found, text = self.candidate(problem, accepted), self._text(problem)
        self.consulted[problem] = OUTDATED + text if text and not found else text
        return found or accepted[0]

    def are_unchanged(self, consulted: Mapping[str, str | None]) -> bool:
        """Whether tuning has found nothing new since an earlier compilation consulted these."""
        return all(self._text(key) == (x and x.removeprefix(OUTDATED)) for key, x in consulted.items())

    def are_settled(self, consulted: Mapping[str, str | None]) -> bool:
        return all(x and not x.startswith(OUTDATED) and self.is_settled(key) for key, x in consulted.items())

    def _text(self, problem: str) -> str | None:
        record = self.get(problem)
        return canonical(record.choice) if record else None
