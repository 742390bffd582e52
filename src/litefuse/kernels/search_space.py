"""Estimates all of a family's settings at once.

A candidate whose fields are arrays stands for many settings. A cost model that branches on settings only
through the functions here serves one setting and many alike. To a type checker, the arrays are numbers.
"""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from litefuse._support import numeric
from litefuse._support.numeric import Array
from litefuse.kernels.candidate import Candidate, Task

Number = TypeVar("Number", bound=float)
Family = TypeVar("Family", bound="SearchSpace")


def minimum(a: Number, b: Number) -> Number:
    either: Any = np.minimum if type(a) is np.ndarray or type(b) is np.ndarray else min  # type: ignore[comparison-overlap]
    least: Number = either(a, b)
    return least


def maximum(a: Number, b: Number) -> Number:
    either: Any = np.maximum if type(a) is np.ndarray or type(b) is np.ndarray else max  # type: ignore[comparison-overlap]
    most: Number = either(a, b)
    return most


def where(condition: Any, a: Number, b: Number) -> Number:
    chosen: Any = np.where(condition, a, b) if type(condition) is np.ndarray else a if condition else b
    return chosen  # type: ignore[no-any-return]


def whole(number: Any) -> int:
    """Rounded towards zero."""
    return number.astype(np.int64) if type(number) is np.ndarray else int(number)  # type: ignore[return-value]


def log2(number: Any) -> float:
    result: Any = np.log2(number)
    return result  # type: ignore[no-any-return]


def even_share(count: int, most: int) -> int:
    """As the function of that name for plain numbers."""
    count = maximum(count, 1)
    return numeric.ceil_div(count, numeric.ceil_div(count, most))


def power_of_two_from(n: Any) -> int:
    if type(n) is not np.ndarray:
        return numeric.power_of_two_from(n)
    return 1 << whole(np.frexp(np.maximum(n - 1, 0))[1])


def options(rows: Iterable[tuple[int, ...]]) -> Sequence[int]:
    """An inner choice for each of many settings: an array for each field, which broadcasts with theirs."""
    columns: Any = np.array(list(rows), np.int64).T[:, :, None]
    return list(columns)


def cheapest(fields: Iterable[Any], costs: Any, allowed: Any, setting: Any) -> list[int]:
    """The fields of the first allowed option that costs least, as plain numbers if `setting` is one."""
    costs = np.where(allowed, costs, np.inf)
    best, each = costs.argmin(axis=0), np.arange(costs.shape[1])
    chosen = [field[best, each if field.shape[1] > 1 else 0] for field in fields]
    return chosen if type(setting) is np.ndarray else [field.item() for field in chosen]


def combinations(*choices: Iterable[int | tuple[int, ...]]) -> Sequence[int]:
    """Like `itertools.product`, but with an array for each field. A tuple sets several fields."""
    return list(_combinations(tuple(map(tuple, choices))))


@functools.lru_cache(256)
def _combinations(choices: tuple[tuple[int | tuple[int, ...], ...], ...]) -> Any:
    tables = [np.array(each, np.int64).reshape(len(each), -1 if each else 1) for each in choices]
    picks = np.indices([len(table) for table in tables]).reshape(len(tables), -1)
    return [column[pick] for table, pick in zip(tables, picks, strict=True) for column in table.T]


class SearchSpace(Candidate):
    """A family with many settings, all whole numbers."""

    @classmethod
    @abstractmethod
    def settings(cls: type[Family], task: Task) -> Family:
        """As arrays: all that can run the task, and any that `weigh` drops. Raises Refusal."""

    @abstractmethod
    def microseconds(self, task: Task) -> float:
        """The estimate, for one setting or many."""

    def weigh(self, task: Task) -> tuple[Any, float]:
        """Which of many settings can run, and their estimates. Both may follow from the same work."""
        return slice(None), self.microseconds(task)

    def only(self: Family, wanted: Any) -> Family:
        """Those of many settings for which a condition holds."""
        return type(self)(*[field[wanted] for field in vars(self).values()])

    @classmethod
    def _estimated(cls, task: Task) -> _Estimated:
        if cls not in task.notes:
            many = cls.settings(task)
            fields = list(vars(many).values())
            fits, times = many.weigh(task) if len(fields[0]) else (slice(None), [])
            task.notes[cls] = _Estimated([x[fits] for x in fields], np.asarray(times)[fits], {})
        estimated: _Estimated = task.notes[cls]
        return estimated

    @classmethod
    def _made(cls, task: Task, positions: Any) -> list[Candidate]:
        fields, times, known = cls._estimated(task)
        settings = map(cls, *(field[positions].tolist() for field in fields))
        made = dict[Candidate, float](zip(settings, times[positions].tolist(), strict=True))
        known.update(made)
        return list(made)

    @classmethod
    def propose(cls, task: Task) -> Iterable[Candidate]:
        return cls._made(task, slice(None))

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        times = cls._estimated(task).times
        order = [times.argmin()] if count == 1 <= len(times) else times.argsort(kind="stable")[:count]
        fastest = cls._made(task, order)
        if len(fastest) == len(order) and all(each.is_default(task) for each in fastest):
            return fastest
        return super().likeliest(task, count)

    def estimate(self, task: Task) -> float:
        estimated: _Estimated | None = task.notes.get(type(self))
        known = estimated.known.get(self) if estimated else None
        return self.microseconds(task) if known is None else known


class _Estimated(NamedTuple):
    """A family's settings for one task."""

    fields: list[Array]
    times: Array
    known: dict[Candidate, float]
    """The times of those that have been made into candidates."""
