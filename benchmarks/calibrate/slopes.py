"""Finds how an estimate changes with each of the cost model's weights.

For a weighted sum those slopes are its terms. Some estimates take the larger of two sums, or weigh one
sum in another, and are linear only near the present weights.
"""

from unittest import mock

from litefuse.kernels import cost
from litefuse.kernels.search_space import SearchSpace
from litefuse.kernels.spill import spill_microseconds

LEAST_TERMS = 15
"""Those of `cost.terms`, whose last weights may be left out."""
STEP = 1e-4


class _Watched(dict):
    """A table of weights that notes which of them are read."""

    def __init__(self, table):
        super().__init__(table)
        self.read = {}

    def __getitem__(self, name):
        return self.read.setdefault(name, super().__getitem__(name))


def _estimator(candidate, task):
    """It passes by the estimates that a task has kept."""
    if hasattr(candidate, "terms"):
        name = candidate.fitted_as(task) if hasattr(candidate, "fitted_as") else candidate.name
        terms = candidate.terms(task)
        return lambda: cost.weighted(name, terms, task.capabilities)
    return lambda: (candidate.microseconds if isinstance(candidate, SearchSpace) else candidate.estimate)(
        task
    )


def _read_by(function, timed_on):
    function()  # so that what it works out only once isn't noted
    table = _Watched(cost.FITTED[timed_on])
    with mock.patch.dict(cost.FITTED, {timed_on: table}):
        function()
    return table.read


def consulted(candidate, task):
    """The weights that its estimate depends on, by name."""
    return _read_by(_estimator(candidate, task), task.capabilities.timed_on)


def level(candidate, task):
    """Its estimate in the terms of a timing: with the task's spill, and without a launch."""
    return candidate.estimate(task) + spill_microseconds(task) - task.capabilities.launch_microseconds


def slopes(candidate, task):
    """That level, and its slopes by each weight's name and place."""
    own, timed_on = _estimator(candidate, task), task.capabilities.timed_on

    def estimate():
        return own() + spill_microseconds(task) - task.capabilities.launch_microseconds

    start, found, table = estimate(), {}, cost.FITTED[timed_on]
    for name, weights in _read_by(estimate, timed_on).items():
        padded = [*weights, *[0] * (LEAST_TERMS - len(weights))]
        try:
            for place, weight in enumerate(padded):
                table[name] = (*padded[:place], weight + STEP, *padded[place + 1 :])
                if slope := (estimate() - start) / STEP:
                    found[name, place] = slope
        finally:
            table[name] = weights
    return start, found
