"""Attention for a few queries, split over the keys, on tensor cores.

A team is a warp. The queries that share their keys are the upper rows of one fragment, and a cache goes from
memory to the tensor cores with no conversion. What counts is how few instructions follow the wait for the
kernel before.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from itertools import product

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import hint
from litefuse.kernels.attention.problem import FEW_ROWS, Heads, Span, heads_of
from litefuse.kernels.attention.softmax import Row
from litefuse.kernels.attention.split import FILLED, Group, SplitAttention, Turn
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.fused.parts import parts_of
from litefuse.kernels.fused.register_mma import fits, lines, own_depths
from litefuse.kernels.gemm.operands import FP16, multiply
from litefuse.kernels.teams import combine_in_team
from litefuse.lang import Builder, Expr, Operand, Type
from litefuse.lang.ir import WARP


class SplitMmaAttention(SplitAttention):
    name = "split mma attention"

    @classmethod
    def propose(cls, task: Task) -> Iterator[SplitMmaAttention]:
        heads, (first, _, last) = heads_of(task), parts_of(task)
        for part in (first, last):
            FP16.insist_on(part)
        insist(task.capabilities.fragments, "it loads keys as fragments, whose layout is opaque here")
        heads.insist_on_small_heads()
        length, rows, whole = hint(heads.length), hint(heads.rows), ceil_div(heads.width, 8)
        insist(rows <= FEW_ROWS, "it takes a few queries")
        for warps, keys in product((4, 8, 16), (16, 32, 64)):
            if warps * keys >= 2 * length and (warps, keys) != (4, 16):
                continue
            splits = [1, *(n for n in (4, 8, 16, 32) if n * warps * keys <= length)]
            for fragments, parts in product(sorted({min(whole, n) for n in (1, 2, 4, 8, 16)}), splits):
                each = cls(WARP, warps, keys, rows, 2 * fragments, parts)
                if (parts == 1 or fragments >= min(4, whole)) and fits(each.work(task), task.capabilities):
                    yield each

    @property
    def width(self) -> int:
        return 4 * self.columns

    def work(self, task: Task) -> Work:
        heads = heads_of(task)
        seen = hint(heads.length) * (FILLED if heads.margins else 1)
        turns = ceil_div(math.ceil(seen), self.teams * self.keys * self.parts)
        depth = round_up(heads.depth, FP16.step)
        registers = self.keys * (depth + self.width) / 64
        each_turn = 60 + registers / 2 + self.keys * (self.width / 12 + (8 + heads.step_cost) / 4)
        ending = 100 + 7 * self.teams + 2 * depth + 4 * self.columns
        return Work(
            groups=hint(heads.batch)
            * ceil_div(hint(heads.rows), self.rows)
            * ceil_div(heads.width, self.width)
            * self.parts,
            threads=WARP * self.teams,
            registers=registers + self.keys / 2 + depth / 2 + 2 * self.columns,
            round_trips=turns + 4 * (self.parts > 1),
            loads=turns * (registers / 4 + self.keys / 16) + depth / 8,
            instructions=turns * each_turn + ending,
            code=each_turn + ending,
            group_bytes=2 * seen / self.parts * (heads.depth + self.width),
            mmas=turns * registers / 2,
            barriers=1,
            shared_bytes=4 * self.teams * self.rows * (self.width + 2),
        )

    def _group(
        self, k: Builder, heads: Heads, batch: Expr, rows: list[Expr], left: Expr, part: Expr
    ) -> Group:
        return _MmaGroup(self, k, heads, batch, rows, left, part)


class _MmaGroup(Group):
    least_keys = FP16.step

    def _start(self) -> list[list[Expr]]:
        k, heads, run = self._k, self._heads, self._plan.columns // 2
        self._line = k.thread % WARP // 4
        self._row = self._rows[0] + k.min(self._line, len(self._rows) - 1)
        self._depths = own_depths(k, FP16, heads.depth)
        # Column c of fragment j is the values' column c * run + j, so that a thread's are neighbours.
        self._columns = [self._left + self._line * run + j for j in range(run)]
        self._sums = [[k.variable(0.0) for _ in range(4)] for _ in range(run)]
        self._state = Row(k, heads, [each[odd] for odd in range(2) for each in self._sums], sharing=4)
        return lines(k, FP16, lambda row, d: heads.query(k, self._batch, row, d), [self._row], self._depths)

    def _turn(self, span: Span, start: Expr, count: int, where: Expr) -> Turn:
        k, heads, batch = self._k, self._heads, self._batch
        # A thread gets the scores of neighbouring keys, whose values and masks then load as vectors.
        own = own_depths(k, FP16, count)
        columns = [start + k.in_thread(key, self._line // 2) + self._line % 2 for key in own[::2]]
        keys = [start + key for key in own]
        return Turn(
            [where & span.counts(key) for key in keys],
            lines(k, FP16, lambda n, d: heads.key(k, span, batch, n, d, where), columns, self._depths),
            lines(k, FP16, lambda n, key: heads.value(k, span, batch, key, n, where), self._columns, keys),
            [[heads.slot(k, span, batch, self._row, key) for key in keys]],
        )

    def _add(self, turn: Turn) -> None:
        k, (queries,), (slots,) = self._k, self._queries, turn.slots
        dots = [[k.variable(0.0) for _ in range(4)] for _ in turn.keys]
        multiply(k, [dots], self._upper(queries), turn.keys)
        scores = [each[odd].get() for each in dots for odd in range(2)]
        logits = [
            k.select(counts, self._heads.logit(k, slot, score), -math.inf)
            for counts, slot, score in zip(turn.counts, slots, scores, strict=True)
        ]
        multiply(k, [self._sums], self._upper(FP16.registers(k, self._state.admit(logits))), turn.values)

    def _upper(self, line: list[Expr]) -> list[list[Expr]]:
        return [line, [self._k.constant(0, Type.HALF2)] * len(line)]

    def _post(self, shares: int, post: Callable[[Operand, Operand, Expr, Expr], None]) -> None:
        k, state, quarter = self._k, self._state, self._k.thread % 4
        (total,) = combine_in_team(k, [state.total.get()], operator.add, 4)
        peak, *sums = (x.get() for x in (state.peak, *state.sums))
        row, exists = self._row - self._rows[0], self._line < len(self._rows)
        post(row, 0, peak, exists & (quarter < 1))
        post(row, 1, total, exists & (quarter < 1))
        for n, value in enumerate(sums):
            post(row, quarter * len(sums) + n + 2, value, exists)
