"""Which of a task's candidates to measure next."""

import math
from collections.abc import Mapping

from litefuse.kernels.candidate import Candidate

MOST_TRIALS = 40
PLAUSIBLE, LIKELY = 2.5, 1.3
"""A family is tried in the end, or at the start, if its estimate is within this factor of the favourite's."""
OUTSIDERS_TURN = 3
"""One of so many trials after the opening goes to a family that is only plausible."""
HOPELESS = 1.5
"""Nothing is tried whose predicted time is this factor above the best measured."""
FINALISTS = 4
FINALIST_MARGIN = 1.1
SETTING_PENALTY = 1.04
"""For each setting in which a candidate differs from its family's fastest."""
TRUST = 0.6
"""The power of the ratio of two estimates that is taken to show in the times."""


class Search:
    """First the likeliest of each family, and then the neighbours of whichever ran fastest."""

    def __init__(self, estimates: Mapping[Candidate, float], earlier: Candidate | None = None) -> None:
        """The estimates are in order of preference. `earlier` is a former winner."""
        self._estimates = {each: min(max(estimate, 1e-3), 1e12) for each, estimate in estimates.items()}
        self.default = next(iter(estimates))
        firsts = self._firsts()
        likely = [each for each in firsts if self._ratio(each) <= LIKELY]
        self._opening = list(dict.fromkeys([self.default, earlier or self.default, *likely]))
        self._outsiders = [each for each in firsts if each not in self._opening]
        self.started: set[Candidate] = set()
        self.times: dict[Candidate, float] = {}
        """Of those that gave the right outputs."""

    @property
    def is_opening(self) -> bool:
        return bool(self._opening)

    @property
    def microseconds(self) -> float:
        """The best so far, or else the estimate."""
        return min(self.times.values(), default=self._estimates[self.default])

    def take(self) -> Candidate | None:
        """None if, by the times so far, no other is worth trying."""
        candidate = self._opening.pop(0) if self._opening else self._later()
        if candidate:
            self.started.add(candidate)
        return candidate

    def finalists(self) -> list[Candidate]:
        """The default, and then those that may have beaten it."""
        fastest = sorted(self.times, key=self.times.__getitem__)[:FINALISTS]
        close = [each for each in fastest if self.times[each] <= FINALIST_MARGIN * self.microseconds]
        return list(dict.fromkeys([self.default, *close]))

    def standing_of(self, candidate: Candidate) -> float:
        """The best time over its own; or else the same of their estimates."""
        if candidate in self.times:
            return self.microseconds / self.times[candidate]
        return 1 / self._ratio(candidate) if candidate in self._estimates else 0.0

    def _ratio(self, candidate: Candidate) -> float:
        return self._estimates[candidate] / self._estimates[self.default]

    def _firsts(self) -> list[Candidate]:
        firsts: dict[type, Candidate] = {}
        for each in (x for x in self._estimates if self._ratio(x) <= PLAUSIBLE):
            firsts.setdefault(type(each), each)
        return list(firsts.values())

    def _later(self) -> Candidate | None:
        if len(self.started) >= MOST_TRIALS:
            return None
        is_turn = self._outsiders and len(self.started) % OUTSIDERS_TURN == OUTSIDERS_TURN - 1
        promising = None if is_turn and len(self.started) > OUTSIDERS_TURN else self._most_promising()
        return promising or (self._outsiders.pop(0) if self._outsiders and self.times else None)

    def _most_promising(self) -> Candidate | None:
        leaders = {type(each): each for each in sorted(self.times, key=self.times.__getitem__, reverse=True)}

        def predicted(candidate: Candidate) -> float:
            leader = leaders.get(type(candidate))
            if leader is None or candidate in self.started:
                return math.inf
            ratio = self._estimates[candidate] / self._estimates[leader]
            return float(self.times[leader] * ratio**TRUST * SETTING_PENALTY ** _distance(leader, candidate))

        best = min(self._estimates, key=predicted)
        return best if predicted(best) <= HOPELESS * self.microseconds else None


def _distance(a: Candidate, b: Candidate) -> int:
    """In how many settings two of one family differ."""
    return sum(x != y for x, y in zip(vars(a).values(), vars(b).values(), strict=False))
