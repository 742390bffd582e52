"""The order of preference among a task's candidates.

A layer has thousands, and a load that isn't tuned needs only the first.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from litefuse.kernels.candidate import Candidate, Refusal, Task, by_preference


def likeliest(families: Iterable[type[Candidate]], task: Task, count: int) -> list[Candidate]:
    """The first so many in order of preference, of those families that accept the task."""
    proposed: list[Candidate] = []
    for family in families:
        with suppress(Refusal):
            proposed += family.likeliest(task, count)
    return by_preference(proposed, task)[:count]


class Ranking(Sequence[Candidate]):
    """All that some families propose. Those after the first are made when they are asked for."""

    def __init__(self, first: Candidate, families: Sequence[type[Candidate]], task: Task) -> None:
        self._first, self._families, self._task = first, families, task

    @functools.cached_property
    def _all(self) -> list[Candidate]:
        proposed = (each for family in self._families for each in family.propose(self._task))
        return [self._first, *by_preference((x for x in proposed if x != self._first), self._task)]

    def __getitem__(self, index: Any) -> Any:
        return self._first if index == 0 else self._all[index]

    def __iter__(self) -> Iterator[Candidate]:
        yield self._first
        yield from self._all[1:]

    def __len__(self) -> int:
        return len(self._all)
