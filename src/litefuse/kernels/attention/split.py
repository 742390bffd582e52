"""Attention for a few queries, split over the keys. It needs no tensor cores.

A team of threads takes some neighbouring keys in each turn. Its threads share out their depths, and then the
values' columns. The teams merge their softmaxes at the end; for a long cache, so do several groups, in a
second kernel.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from litefuse._support.numeric import ceil_div, even_share, power_of_two_from
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.attention.problem import FEW_ROWS, MAX_DEPTH, Heads, Span, heads_of
from litefuse.kernels.attention.softmax import Row, merged
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.fused.register_mma import fits, joined
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Index, Memory
from litefuse.lang import Builder, Expr, Operand
from litefuse.lang.ir import WARP

FILLED = 0.6
"""The share of a cache that settings are chosen for."""
WIDE_MODEL = 1024
"""From so many results a token, the next layers need an early start to load their weights."""


@dataclass(frozen=True)
class SplitAttention(Candidate):
    team: int
    teams: int
    keys: int
    """Of one team in one turn."""
    rows: int
    """Queries of one group."""
    columns: int
    """Of the values, for one thread."""
    parts: int
    """Groups along the keys."""
    name = "split attention"

    @classmethod
    def propose(cls, task: Task) -> Iterator[SplitAttention]:
        heads, capabilities = heads_of(task), task.capabilities
        heads.insist_on_small_heads()
        length, count = hint(heads.length), hint(heads.rows)
        if not capabilities.is_gpu:
            keys, rows = (2, 4) if heads.depth <= 64 else (1, 2)
            yield cls(1, 1, keys, even_share(count, rows), min(heads.width, MAX_DEPTH), 1)
            return
        teams = {min(WARP, power_of_two_from(ceil_div(heads.depth, n))) for n in (8, 16)}
        sizes = (128, 256) if capabilities.shuffle else (64, 128)
        for team, threads, keys, rows in product(sorted(teams), sizes, (2, 4, 8), sorted({1, min(4, count)})):
            step, whole = threads // team * keys, ceil_div(heads.width, team)
            if rows * keys > 8 or (step >= 2 * length and (threads, keys) != (sizes[0], 2)):
                continue
            splits = {1} | {n for n in (4, 8, 16, 32) if n * step <= length and count <= FEW_ROWS}
            for columns, parts in product(sorted({min(whole, n) for n in (2, 4, 8, 16)}), sorted(splits)):
                each = cls(team, threads // team, keys, rows, columns, parts)
                if (parts == 1 or columns >= min(8, whole)) and fits(each.work(task), capabilities):
                    yield each

    def _shares(self, task: Task) -> int:
        """How many softmaxes a group merges through shared memory."""
        threads = self.team * self.teams
        return ceil_div(threads, WARP) if task.capabilities.shuffle else self.teams

    def work(self, task: Task) -> Work:
        heads, threads, width = heads_of(task), self.team * self.teams, self.width
        length, depths = hint(heads.length), ceil_div(heads.depth, self.team)
        seen = length * FILLED if heads.margins else length
        turns = ceil_div(math.ceil(seen), self.teams * self.keys * self.parts)
        elements = self.keys * (depths + self.columns)
        each_score = depths + self.columns + 2 * math.log2(self.team) + 8 + heads.step_cost
        each_turn = 30 + 1.5 * elements + self.rows * self.keys * each_score
        shares = self._shares(task)
        ending = 100 + 8 * shares + self.rows * (8 * depths + 12 * self.columns)
        exchanged = 0 if task.capabilities.shuffle else 2 * threads * self.rows * self.keys
        return Work(
            groups=hint(heads.batch)
            * ceil_div(hint(heads.rows), self.rows)
            * ceil_div(heads.width, width)
            * self.parts,
            threads=threads,
            registers=elements / 2 + self.rows * (1.5 * depths + self.columns + 2 * self.keys) + 16,
            round_trips=turns + 4 * (self.parts > 1),
            loads=turns * (self.keys * depths / 8 + self.columns + self.rows * 2) + depths / 2,
            instructions=turns * each_turn + ending,
            code=each_turn + ending,
            group_bytes=task.storage.itemsize * seen / self.parts * (heads.depth + width),
            barriers=1 + 2 * turns * bool(exchanged),
            shared_bytes=4 * (shares * self.rows * (width + 2) + exchanged),
        )

    def estimate(self, task: Task) -> float:
        capabilities = task.capabilities
        launch = capabilities.launch_microseconds
        if not capabilities.is_gpu:
            return launch
        return microseconds(self.name, self.work(task), capabilities) + (self.parts > 1) * launch

    def is_default(self, task: Task) -> bool:
        heads = heads_of(task)
        if hint(heads.rows) <= FEW_ROWS and task.capabilities.is_gpu:
            return True
        return heads.margins is not None and not (task.capabilities.mma and task.fp16)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def trace(self, task: Task) -> Sequence[Builder]:
        heads, width = heads_of(task), self.width
        is_wide = hint(heads.rows) <= FEW_ROWS and hint(math.prod(task.shape)) >= WIDE_MODEL
        k = Builder(task.capabilities, launches_early=is_wide)
        grid = heads.batch, ceil_div(heads.rows, self.rows), ceil_div(heads.width, width), self.parts
        batch, down, across, part = k.grid(self.team * self.teams, *grid)
        top, left = down * self.rows, across * width
        group = self._group(k, heads, batch, [top + i for i in range(self.rows)], left, part)
        group.attend()
        results = group.results(self._shares(task))
        if self.parts == 1:
            for row, column, (_, total, value) in results:
                heads.mix.slot(k, batch, top + row, left + column).write(value * (1.0 / total))
            return [k]
        shape = heads.batch, heads.rows, self.parts, heads.width + 2
        scratch = Memory(shape, np.dtype(np.float32))
        for row, column, share in results:
            wanted = (top + row < heads.rows) & (left + column < heads.width)
            places = k.value(0), k.value(1), left + column + 2
            for place, value in zip(places, share, strict=True):
                is_mine = k.value(True) if place is places[2] else left + column < 1
                scratch.write(k, Index(k, shape, (batch, top + row, part, place)), value, wanted & is_mine)
        return [k, self._merge_parts(task, scratch)]

    @property
    def width(self) -> int:
        """The values' columns of one group."""
        return self.team * self.columns

    def _group(
        self, k: Builder, heads: Heads, batch: Expr, rows: list[Expr], left: Expr, part: Expr
    ) -> Group:
        return _FmaGroup(self, k, heads, batch, rows, left, part)

    def _merge_parts(self, task: Task, scratch: Memory) -> Builder:
        k, heads = Builder(task.capabilities), heads_of(task)
        threads, shape = min(64, task.capabilities.max_threads), (heads.batch, heads.rows, heads.width)
        (group,) = k.grid(threads, ceil_div(math.prod(shape), threads))
        item = group * threads + k.thread
        batch, row, column = k.unravel(k.min(item, math.prod(shape) - 1), shape)
        shares = [
            [scratch.at(k, scratch.shape, (batch, row, part, x)) for x in (0, 1, column + 2)]
            for part in range(self.parts)
        ]
        _, total, value = merged(k, heads, shares)
        heads.mix.slot(k, batch, row, column, item < math.prod(shape)).write(value * (1.0 / total))
        return k


class Turn(NamedTuple):
    """What a thread loads for its team's keys."""

    counts: list[Expr]
    keys: list[list[Expr]]
    values: list[list[Expr]]
    slots: list[list[OutputSlot]]

    @property
    def loads(self) -> list[Expr]:
        return [*joined(self.keys, self.values), *operands_of(x for row in self.slots for x in row)]


class Merged(NamedTuple):
    """One of a thread's results."""

    row: Expr
    column: Expr
    share: list[Expr]
    """The peak, the total and the sum."""


class Group(ABC):
    """A group's pass over its keys."""

    least_keys: ClassVar[int]
    """That a team can take in a turn."""

    def __init__(
        self,
        plan: SplitAttention,
        k: Builder,
        heads: Heads,
        batch: Expr,
        rows: list[Expr],
        left: Expr,
        part: Expr,
    ) -> None:
        self._plan, self._k, self._heads = plan, k, heads
        self._batch, self._rows, self._left, self._part = batch, rows, left, part
        self._team = k.thread // plan.team
        self._spans = heads.spans(k, batch, rows)
        self._queries = self._start()

    @abstractmethod
    def _start(self) -> list[list[Expr]]:
        """Declares the softmaxes, and returns this thread's share of the queries."""

    @abstractmethod
    def _turn(self, span: Span, start: Expr, count: int, where: Expr) -> Turn: ...

    @abstractmethod
    def _add(self, turn: Turn) -> None: ...

    @abstractmethod
    def _post(self, shares: int, post: Callable[[Operand, Operand, Expr, Expr], None]) -> None:
        """Each share posts, by row and field, its peak, its total and its sums, where a condition holds."""

    def attend(self) -> None:
        """The first keys may load before the mask can tell how many count. A few new ones load then too.

        Those go to the last teams, which are idle until the cache has filled.
        """
        k, plan, least, (span, *new) = self._k, self._plan, self.least_keys, self._spans
        is_short = bool(new) and is_fixed(new[0].length) and new[0].length <= plan.teams * least
        from_end = plan.teams - 1 - self._team
        last = self._turn(new[0], from_end * least, least, self._part < 1) if is_short else None
        start, is_early = self._part * (plan.teams * plan.keys), bool(new) and k.capabilities.dependent_launch
        own = start + self._team * plan.keys
        first = self._turn(span, own, plan.keys, k.value(True)) if is_early else None
        early = first.loads if first else []
        k.prefetch(early)
        k.start_loads([span.first, span.end, *joined(self._queries), *early, *(last.loads if last else ())])
        if first:
            with k.when(start + self._together(self._team) * plan.keys < span.end):
                self._add(first)
        done = plan.teams * plan.keys * plan.parts * is_early
        if not (is_fixed(span.length) and span.length <= done):
            self._sweep(span._replace(first=k.max(span.first, done)), plan.keys)
        if last:
            with k.when((self._part < 1) & (self._together(from_end) * least < new[0].length)):
                self._add(last)
        elif new:
            self._sweep(new[0], least)

    def _together(self, team: Expr) -> Expr:
        """The first of the teams that must stay with it: a warp's, or where they meet at barriers, all."""
        count = WARP // self._plan.team
        return team // count * count if self._k.capabilities.shuffle else self._k.value(0)

    def _sweep(self, span: Span, count: int) -> None:
        k, plan = self._k, self._plan
        step = plan.teams * count * plan.parts
        first = span.first // count * count + self._part * (plan.teams * count)
        turns = (span.end - first - self._together(self._team) * count + step - 1) // step
        for turn in k.repeat(k.min(k.max(turns, 0), ceil_div(span.length, step))):
            start = first + turn * step + self._team * count
            own = self._turn(span, start, count, start < span.end)
            k.start_loads(own.loads)
            self._add(own)

    def results(self, shares: int) -> Iterator[Merged]:
        k, plan = self._k, self._plan
        threads, width = plan.team * plan.teams, plan.width
        shape = plan.rows, width + 2, shares
        board, share = k.shared(np.float32, math.prod(shape)).buffer, k.thread // (threads // shares)

        def place(row: Operand, field: Operand, share: Operand) -> Expr:
            return k.ravel([k.value(x) for x in (row, field, share)], shape)

        self._post(shares, lambda row, field, x, where: k.store(board, place(row, field, share), x, where))
        k.barrier()
        for first in range(0, plan.rows * width, threads):
            item = k.thread + first
            with k.when(item < plan.rows * width):
                row, column = divmod(k.min(item, plan.rows * width - 1), width)
                posted = [
                    [k.load(board, place(row, x, n)) for x in (0, 1, column + 2)] for n in range(shares)
                ]
                yield Merged(row, column, merged(k, self._heads, posted))


class _FmaGroup(Group):
    least_keys = 1

    def _start(self) -> list[list[Expr]]:
        k, plan, heads, lane = self._k, self._plan, self._heads, self._k.thread % self._plan.team
        vector = 16 // heads.order(self._spans[0].keys, -1).itemsize
        run = min(vector, power_of_two_from(ceil_div(heads.depth, plan.team)))
        self._depths = [
            lane * run + x + i for x in range(0, heads.depth, run * plan.team) for i in range(run)
        ]
        self._columns = [self._left + lane * plan.columns + n for n in range(plan.columns)]
        self._states = [
            Row(k, heads, [k.variable(0.0) for _ in self._columns], sharing=1) for _ in self._rows
        ]
        return [[heads.query(k, self._batch, row, depth) for depth in self._depths] for row in self._rows]

    def _turn(self, span: Span, start: Expr, count: int, where: Expr) -> Turn:
        k, heads, batch = self._k, self._heads, self._batch
        keys = [start + n for n in range(count)]
        return Turn(
            [where & span.counts(key) for key in keys],
            [[heads.key(k, span, batch, key, depth, where) for depth in self._depths] for key in keys],
            [[heads.value(k, span, batch, key, column, where) for key in keys] for column in self._columns],
            [[heads.slot(k, span, batch, row, key) for key in keys] for row in self._rows],
        )

    def _add(self, turn: Turn) -> None:
        k, team = self._k, self._plan.team
        partial = [_dot(query, key) for query in self._queries for key in turn.keys]
        dots = iter(combine_in_team(k, partial, operator.add, team))
        if team > 1 and not k.capabilities.shuffle:
            k.barrier()  # before the next turn posts its own
        for state, slots in zip(self._states, turn.slots, strict=True):
            logits = [
                k.select(counts, self._heads.logit(k, slot, next(dots)), -math.inf)
                for counts, slot in zip(turn.counts, slots, strict=True)
            ]
            powers = state.admit(logits)
            for variable, values in zip(state.sums, turn.values, strict=True):
                variable.add(_dot(powers, values))

    def _held(self) -> list[list[Expr]]:
        return [[x.get() for x in (state.peak, state.total, *state.sums)] for state in self._states]

    def _post(self, shares: int, post: Callable[[Operand, Operand, Expr, Expr], None]) -> None:
        k, plan, held = self._k, self._plan, self._held()
        stride, size = plan.team, plan.team * plan.teams // shares
        while stride < size:
            held = [merged(k, self._heads, [own, [k.shuffle(x, stride) for x in own]]) for own in held]
            stride *= 2
        member = k.thread % size
        for row, (peak, total, *sums) in enumerate(held):
            post(row, 0, peak, member < 1)
            post(row, 1, total, member < 1)
            for n, value in enumerate(sums):
                post(row, member * plan.columns + n + 2, value, member < plan.team)

    def results(self, shares: int) -> Iterator[Merged]:
        k = self._k
        if k.thread.high:
            yield from super().results(shares)
            return
        for row, (peak, total, *sums) in enumerate(self._held()):
            for n, x in enumerate(sums):
                yield Merged(k.value(row), k.value(n), [peak, total, x])


def _dot(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """In chains of eight multiply-adds."""
    products = [x * y for x, y in zip(a, b, strict=True)]
    chains = [products[start :: ceil_div(len(products), 8)] for start in range(ceil_div(len(products), 8))]
    return pairwise(operator.add, [sum(chain[1:], chain[0]) for chain in chains])
