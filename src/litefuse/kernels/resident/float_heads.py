"""Attention in fp32 on warpgroup MMAs: each product is one in TF32, and one in bfloat16 for what that drops.

One warpgroup splits the keys and values on their way to shared memory. The others hold queries, and
multiply. The groups of a cluster share out the keys, so that a few sequences still fill the device.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.attention.lazy_softmax import block_logits, of_row
from litefuse.kernels.attention.problem import Heads, heads_of
from litefuse.kernels.attention.softmax import Row, merged
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.gemm.fragments import own_columns
from litefuse.kernels.teams import combine_in_team
from litefuse.lang import Builder, Expr, clusters
from litefuse.lang.ir import WARP, Lines
from litefuse.lang.short_floats import bfloat2, multiply, nearest_tf32, within_bfloat

ROWS, STEP, VECTOR, WARPGROUP = 64, 8, 4, 4 * WARP
RUN = 32
"""Among so many columns, a thread's 8 sums of a row are neighbours."""
MOST_REGISTERS = {1: 255, 2: 208}
STAGING_REGISTERS = 88
"""Beside two warpgroups that multiply."""


@dataclass(frozen=True)
class Blocking:
    keys: int
    """Of one block."""
    split: int
    """The groups of a cluster."""
    rows: int
    """Queries of one group. Each 64 take a warpgroup."""

    def blocks(self, heads: Heads) -> int:
        """Of one group."""
        return ceil_div(heads.length, self.keys * self.split)

    def stages(self, heads: Heads) -> int:
        return 1 if self.blocks(heads) == 1 else 2

    @property
    def warpgroups(self) -> int:
        """Those that multiply."""
        return ceil_div(self.rows, ROWS)


def padded(heads: Heads) -> tuple[int, int]:
    """The depth and the width."""
    return round_up(heads.depth, 2 * STEP), round_up(heads.width, RUN)


def _split(value: Expr, is_left: bool) -> tuple[Expr, Expr]:
    """What TF32 keeps of a float, and the word for the corrections.

    An infinity is in the rest alone. With the other operand's rest, of either sign, it would make NaN.
    """
    finite = within_bfloat(value)
    high = nearest_tf32(finite)
    return high, bfloat2(finite, value - high) if is_left else bfloat2(value - high, finite)


def _as_left(k: Builder, rows: Sequence[Sequence[tuple[Expr, Expr]]]) -> list[list[Expr]]:
    """A's registers for each step. Tensor cores round sums towards zero, so the corrections go first."""
    words = [pair[form] for form in (1, 0) for pairs in zip(*rows, strict=True) for pair in pairs]
    k.evaluate(words)
    return [words[first : first + 4] for first in range(0, len(words), 4)]


class _Chunk(NamedTuple):
    step: Expr
    line: Expr
    half: Expr | int
    values: list[Expr]


_Square: TypeAlias = tuple[Expr, list[_Chunk]]
"""Whether it exists, and the chunks that a thread makes of four vectors by transposing them."""


class _Stages:
    """Of a right operand in both forms. Each step has swizzled lines of its own, of two chunks."""

    def __init__(self, k: Builder, stages: int, steps: int, lines: int) -> None:
        self._k, self._stages, self._steps, self._lines = k, stages, steps, lines
        self._forms = [
            k.shared(x, stages * round_up(steps * lines, 8) * STEP) for x in (np.float32, np.uint32)
        ]
        self._are_ready = clusters.Barriers(k, stages, 4)

    def _line(self, block: Expr, step: Expr | int) -> Expr:
        return block % self._stages * round_up(self._steps * self._lines, 8) + step * self._lines

    def fill(self, block: Expr, squares: Sequence[_Square]) -> None:
        for exists, chunks in squares:
            with self._k.when(exists):
                for step, own, half, values in chunks:
                    line, parts = self._line(block, step) + own, [_split(x, is_left=False) for x in values]
                    for form, words in zip(self._forms, zip(*parts, strict=True), strict=True):
                        for i, word in enumerate(words):
                            form[line * STEP + (line // 4 + half) % 2 * VECTOR + i] = word
        clusters.async_fence(self._k)
        self._are_ready.arrive(block % self._stages)

    def awaited(self, block: Expr) -> list[Lines]:
        self._are_ready.wait(block % self._stages, block // self._stages)
        return [
            Lines(form.buffer, self._line(block, step) * STEP, line_bytes=4 * STEP)
            for form in self._forms[::-1]
            for step in range(self._steps)
        ]


class FloatKernel:
    def __init__(self, task: Task, settings: Blocking, leaves_registers: bool) -> None:
        self._k = k = Builder(task.capabilities, spends_registers=True)
        k.leaves_registers = leaves_registers
        self._settings, self._heads = s, heads = settings, heads_of(task)
        self._rows, self._blocks, self._stages = s.rows, s.blocks(heads), s.stages(heads)
        self._depth, self._width = padded(heads)
        tiles = heads.batch, ceil_div(heads.rows, self._rows), s.split
        self._batch, down, rank = k.grid(WARPGROUP * (s.warpgroups + 1), *tiles)
        self._top, self._first_key = down * self._rows, rank * (self._blocks * s.keys)
        self._cluster, self._span = clusters.Cluster(k, s.split), heads.whole(k)
        # A spare line in each step keeps the keys' stores from meeting in a bank.
        self._keys = _Stages(k, self._stages, self._depth // STEP, s.keys + 1)
        self._values = _Stages(k, self._stages, s.keys // STEP, self._width)
        if self._stages > 1:
            self._is_free = clusters.Barriers(k, self._stages, 4 * s.warpgroups)
        if s.split > 1:
            self._owned = ceil_div(self._rows, s.split)
            self._places = s.split * self._owned
            self._board = k.shared(np.float32, self._places * self._width)
            self._scales = k.shared(np.float32, self._places * 2)
            self._have_come = clusters.Barriers(k, 1, 1)

    def trace(self) -> Builder:
        k, s = self._k, self._settings
        moves = s.warpgroups > 1
        k.barrier()
        if s.split > 1:
            is_first, is_last = clusters.uniform(k, k.thread // WARP) < 1, self._cluster.rank >= s.split - 1
            for case, rows in (~is_last, self._owned), (is_last, self._rows - (s.split - 1) * self._owned):
                with k.when(is_first & case):
                    self._have_come.arrive(0, 4 * s.split * rows * (self._width + 2))
            self._cluster.barrier(releases=False)
        k.wait_for_earlier_kernels()
        with clusters.role(k, 4 * s.warpgroups, 4, STAGING_REGISTERS if moves else None):
            self._stage()
            if s.split > 1:
                self._join()
        with clusters.role(k, 0, 4 * s.warpgroups, MOST_REGISTERS[s.warpgroups] if moves else None):
            self._attend()
        return k

    def _units(self, count: int) -> list[tuple[Expr, Expr]]:
        """The numbers that a staging thread takes, and whether each exists."""
        numbers = [self._k.thread % WARPGROUP + first for first in range(0, count, WARPGROUP)]
        return [(x, x < count) for x in numbers]

    def _stage(self) -> None:
        for block in self._k.range(self._blocks):
            first = self._first_key + block * self._settings.keys
            keys, values = list(self._key_squares(first)), list(self._value_squares(first))
            self._k.start_loads(x for _, chunks in keys + values for chunk in chunks for x in chunk.values)
            if self._stages > 1:
                self._is_free.wait(block % self._stages, block // self._stages - 1)
            self._keys.fill(block, keys)
            self._values.fill(block, values)

    def _key_squares(self, first: Expr) -> Iterator[_Square]:
        """Each of four threads has a quarter of a query's depths, so a chunk takes one from each quarter."""
        quarter, key_at = self._depth // 4, partial(self._heads.key, self._k, self._span, self._batch)
        for number, exists in self._units(self._settings.keys * quarter // VECTOR):
            key, vector = divmod(number, quarter // VECTOR)
            chunks = []
            for i in range(VECTOR):
                values = [key_at(first + key, n * quarter + vector * VECTOR + i, exists) for n in range(4)]
                chunks.append(_Chunk(vector * 2 + i // 2, key, i % 2, values))
            yield exists, chunks

    def _value_squares(self, first: Expr) -> Iterator[_Square]:
        """A chunk has a step's even keys or its odd ones. Halved, the largest floats keep their bits."""
        vectors, value_at = (
            self._width // VECTOR,
            partial(self._heads.value, self._k, self._span, self._batch),
        )
        for number, exists in self._units(self._settings.keys * vectors // 4):
            step, vector, odd = self._k.unravel(number, (0, vectors, 2))
            keys, chunks = [first + step * STEP + 2 * n + odd for n in range(4)], []
            for i in range(VECTOR):
                values = [value_at(key, vector * VECTOR + i, exists) * 0.5 for key in keys]
                chunks.append(_Chunk(step, vector // 8 * RUN + 8 * i + vector % 8, odd, values))
            yield exists, chunks

    def _attend(self) -> None:
        k, heads, keys, quarter = self._k, self._heads, self._settings.keys, self._k.thread % 4
        lines = [k.thread // WARP * 16 + k.thread % WARP // 4 + lower for lower in (0, 8)]
        rows = [self._top + k.min(line, self._rows - 1) for line in lines]
        depths = [quarter * (self._depth // 4) + i for i in range(self._depth // 4)]
        loaded = [[heads.query(k, self._batch, row, depth) for depth in depths] for row in rows]
        k.start_loads(loaded[0] + loaded[1])
        k.start_next_kernel()
        queries = _as_left(k, [[_split(x, is_left=True) for x in row] for row in loaded])
        states = [
            Row(k, heads, [k.variable(0.0) for _ in range(self._width // 4)], 4, self._stages == 1)
            for _ in rows
        ]
        for block in k.range(self._blocks):
            dots, sums = ([k.variable(0.0) for _ in range(n // 2)] for n in (keys, self._width))
            first, own = self._first_key + block * keys, own_columns(quarter, keys)
            slots = [heads.slot(k, self._span, self._batch, row, first + x) for row in rows for x in own]
            k.start_loads(operands_of(slots))
            multiply(k, dots, list(zip(queries, self._keys.awaited(block), strict=True)))
            k.warpgroup_wait(0, dots)
            logits = block_logits(k, heads, self._span, self._batch, rows, first, own, dots)
            weighed = [state.weigh(row) for state, row in zip(states, logits, strict=True)]
            powers = [[(high := nearest_tf32(x), bfloat2(x, x - high)) for x in row[1:]] for row in weighed]
            multiply(k, sums, list(zip(_as_left(k, powers), self._values.awaited(block), strict=True)))
            k.warpgroup_wait(0, sums)
            if self._stages > 1:
                self._is_free.arrive(block % self._stages)
            for i, (state, (decay, *_)) in enumerate(zip(states, weighed, strict=True)):
                for held, part in zip(state.sums, of_row(sums, i), strict=True):
                    held.set(part.get() if self._stages == 1 else held.get() * decay + part.get())
        totals = combine_in_team(k, [state.total.get() * 0.5 for state in states], operator.add, 4)
        for line, state, total in zip(lines, states, totals, strict=True):
            self._end(line, state, total)

    def _end(self, line: Expr, state: Row, total: Expr) -> None:
        k, split, quarter = self._k, self._settings.split, self._k.thread % 4
        vectors = [
            (left + quarter * 8 + odd * VECTOR, [x.get() for x in state.sums[left // 4 + odd :][:8:2]])
            for left, odd in product(range(0, self._width, RUN), range(2))
        ]
        if split == 1:
            for column, values in vectors:
                self._write(line, column, values, total, k.pool.true)
            return
        # A warp's messages are neighbours, which doubles their speed.
        with k.when(line < self._rows):
            owner, place = divmod(k.min(line, self._rows - 1), self._owned)
            place, barrier = place + self._cluster.rank * self._owned, self._have_come[0]
            for number, (_, values) in enumerate(vectors):
                index = ((number * self._places + place) * 4 + quarter) * VECTOR
                self._cluster.store(self._board, index, owner, values, barrier)
            with k.when(quarter < 1):
                self._cluster.store(self._scales, place * 2, owner, [state.peak.get(), total], barrier)

    def _join(self) -> None:
        """Ends this group's rows, from the shares of all the cluster."""
        k, runs = self._k, self._width // RUN
        self._have_come.wait(0, 0)
        for number, exists in self._units(self._owned * runs * 4):
            run, own, quarter = k.unravel(k.min(number, self._owned * runs * 4 - 1), (runs, self._owned, 4))
            line, shares = self._cluster.rank * self._owned + own, []
            own = k.min(own, self._rows - 1 - self._cluster.rank * self._owned)
            for place in (own + first for first in range(0, self._places, self._owned)):
                starts = [
                    (((2 * run + odd) * self._places + place) * 4 + quarter) * VECTOR for odd in range(2)
                ]
                shares.append([k.load(self._scales.buffer, place * 2 + i) for i in range(2)])
                shares[-1] += [k.load(self._board.buffer, x + i) for x in starts for i in range(VECTOR)]
            _, total, *sums = merged(k, self._heads, shares)
            self._write(line, run * RUN + quarter * 8, sums, total, exists)

    def _write(self, line: Expr, column: Expr, sums: Sequence[Expr], total: Expr, where: Expr) -> None:
        k, row, wanted = self._k, self._top + line, where & (line < self._rows)
        for i, value in enumerate(sums):
            self._heads.mix.slot(k, self._batch, row, column + i, wanted).write(value * (1.0 / total))
