"""Floats on warpgroup MMAs: one product in TF32, and one in bfloat16 for the bits that TF32 drops.

The product is transposed. The weights are A: they come straight from memory, and are split in registers.
The input is B: a group splits it once, on its way to shared memory, where all the taps of a window read it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.halo import COLUMNS, WARPGROUP, WIDTH, Halo, HaloTile, halo_of
from litefuse.kernels.gemm.operands import TF32
from litefuse.kernels.gemm.problem import as_gemm, earns_a_form
from litefuse.kernels.search_space import SearchSpace, combinations, minimum, where
from litefuse.lang import Builder, Expr, Type, Variable
from litefuse.lang.clusters import named_barrier, uniform
from litefuse.lang.ir import Floats, Lines
from litefuse.lang.short_floats import bfloat2, multiply, nearest_tf32

MOST_OFFERED = 64
"""Of thousands of settings, which would take long to list."""
MOST_CODE = 1300
"""Larger kernels are hardly faster, and take over a second to compile."""
SPARE_REGISTERS = 40
RUN = 16
"""The depths that four threads load as one vector each: two steps of an MMA."""


@dataclass(frozen=True)
class WarpgroupFloatMma(SearchSpace):
    rows: int
    """Of the group's tile."""
    across: int
    """Warpgroups along the columns."""
    split: int
    """Warpgroups along the depth."""
    ranks: int
    """Groups along the depth, which are a cluster."""
    depth: int
    """The input's channels in one stage."""
    ahead: int
    """Turns whose weights are in flight."""
    name = "warpgroup float mma"

    @classmethod
    def settings(cls, task: Task) -> WarpgroupFloatMma:
        insist(task.capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        gemm = TF32.insist_on(task)
        insist(gemm.weights is not None, "the weights aren't constant floats")
        insist(gemm.b_floats is not Floats.ANY, "the weights are so large that a correction may overflow")
        insist(gemm.k > RUN and gemm.m > 16 and gemm.n > 16, "the matmul is too small to stage")
        insist(is_fixed(as_gemm(task).k), "it assumes a fixed depth")
        insist(gemm.a_cost <= 2, "the input is costly to compute")
        has_better = earns_a_form(task) and gemm.k > 2 * RUN and gemm.a_run >= 4 and as_gemm(task).is_even
        insist(not has_better, "three products of fp16 halves are faster")
        halo = halo_of(task)
        lines, turn = halo.hint[1], _turn(halo)
        # Only the least size that reaches each count of tiles, or of stages.
        heights = {ceil_div(lines, ceil_div(lines, n)) for n in (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)}
        turns = ceil_div(halo.channels, turn)
        depths = {ceil_div(turns, ceil_div(turns, n)) for n in (1, 2, 3, 4, 6, 8, 12, 16)} | {1, 2, 4}
        each = cls(
            *combinations(
                [WIDTH * n for n in sorted(heights)],
                [(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (3, 1)],
                [n for n in (1, 2, 4, 8) if n <= min(turns, max(1, task.capabilities.clusters))],
                [turn * n for n in sorted(depths) if n < 2 * turns],
                (1, 2, 3, 4),
            )
        )
        each = each.only(
            (halo.taps * each.depth // turn % (each.split * each.ahead) == 0)
            & ((each.across - 1) * COLUMNS < gemm.n)
            & (each.ranks * WIDTH <= each.rows)
            & ((each.ranks - 1) * each._stages(halo) * each.depth < halo.channels)
        )
        work = each.work(task)
        has_registers = work.registers + 24 <= minimum(255, 65536 // work.threads)
        fits = (
            has_registers & (work.code <= MOST_CODE) & (work.shared_bytes <= task.capabilities.shared_bytes)
        )
        times = np.where(fits, microseconds(cls.name, work, task.capabilities), np.inf)
        return each.only(np.argsort(times, kind="stable")[: min(MOST_OFFERED, np.count_nonzero(fits))])

    @property
    def _threads(self) -> int:
        return WARPGROUP * self.across * self.split

    def _stages(self, halo: Halo) -> int:
        return ceil_div(halo.channels, self.depth * self.ranks)

    def _registers(self, halo: Halo) -> int:
        staged = ceil_div(halo.pixels(self.rows) * self.depth // 4, self._threads) * 4
        return self.rows + _turn(halo) * (2 + self.ahead) // 2 + staged * (self._stages(halo) > 1)

    def work(self, task: Task) -> Work:
        gemm, halo = as_gemm(task).hint, halo_of(task)
        turn, stages, columns = _turn(halo), self._stages(halo), COLUMNS * self.across
        turns = stages * halo.taps * self.depth // turn // self.split
        elements = round_up(halo.pixels(self.rows), 8) * self.depth
        vectors, sums = ceil_div(elements // 4, self._threads), self.rows // 2
        input_loads = gemm.a_cost * 4 / min(4, gemm.a_run)
        each_stage = vectors * (32 + input_loads * (6 if gemm.taps > halo.taps else 2))
        each_turn = 10 + 3 * turn + sums
        shares = self.split * self.ranks
        ending = 60 + sums * (2 + 2 * task.outputs[0].cost) / shares + sums * (shares > 1)
        board_bytes = (shares > 1) * 4 * shares * ceil_div(self.rows, WIDTH * self.ranks) * WIDTH * columns
        groups = gemm.batch * halo.tiles(self.rows) * ceil_div(gemm.n, columns) * self.ranks
        return Work(
            groups=where(self.ranks > 2, ceil_div(groups * 11, 10), groups),  # such clusters leave units over
            threads=self._threads,
            registers=self._registers(halo),
            round_trips=turns / self.ahead,
            loads=stages * vectors * input_loads + turns * turn / 8 + sums / 2 / shares,
            instructions=stages * each_stage + turns * each_turn + ending,
            code=minimum(stages, 2) * each_stage + self.ahead * each_turn + ending,
            group_bytes=4 * stages * (elements + halo.taps * self.depth * columns),
            mmas=turns * turn // 8 * self.rows // 8,
            barriers=stages + (shares > 1) + 2 * (self.ranks > 1),
            shared_bytes=8 * minimum(stages, 2) * elements + board_bytes,
            narrow_stores=(shares > 1) * sums / shares * gemm.narrow_stores,
            exchanged_bytes=(self.ranks > 1) * 4 * self.rows * columns * self.split,
        )

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, halo = Builder(task.capabilities, spends_registers=True), halo_of(task)
        tile = HaloTile(k, task, halo, (self.rows, self.across, self.split, self.ranks, 2))
        turn, stages, weight = _turn(halo), self._stages(halo), as_gemm(task).b()
        turns, first_stage = halo.taps * self.depth // turn // self.split, tile.rank * stages
        staged, laps = _SplitInput(k, tile, halo, self.rows, self.depth, min(stages, 2)), turns // self.ahead
        totals, sums = ([k.variable(0.0) for _ in range(self.rows // 2)] for _ in range(2))
        in_turn = _taking_turns(k) if self._threads == 2 * WARPGROUP and stages * laps > 1 else nullcontext

        def tap_and_turn(number: Expr) -> tuple[Expr, Expr]:
            return divmod(number * self.split + tile.share, self.depth // turn)

        def fetch(number: Expr) -> list[Expr]:
            """By step, and then as an MMA takes them."""
            stage, within = divmod(k.min(number, stages * turns - 1), turns)
            tap, own = tap_and_turn(within)
            first = tap * halo.channels + (first_stage + stage) * self.depth + own * turn + tile.quarter * 4
            depths = [first + (start + i) for start in range(0, turn, RUN) for i in range(4)]
            values = [weight(k, tile.batch, tile.column + i, x) for x in depths for i in (0, 1)]
            k.start_loads(values)
            return values

        def start(stage: Expr, number: Expr, held: list[Variable]) -> None:
            words = _split_weights(k, [variable.get() for variable in held])
            if stages * laps > 1:
                for variable, value in zip(held, fetch(stage * turns + number + self.ahead), strict=True):
                    variable.set(value)
            tap, own = tap_and_turn(number)
            with in_turn():
                multiply(k, sums, list(zip(words, staged.steps(stage, own, halo.shift(tap)), strict=True)))

        def store_next(stage: Expr, values: list[Expr]) -> None:
            if values:
                with k.when(stage + 1 < stages):
                    staged.store(stage + 1, values)

        spare = min(255, 65536 // self._threads) - self._registers(halo) - SPARE_REGISTERS
        early = tile.operands if len(tile.operands) <= spare else []
        first = [fetch(k.value(number)) for number in range(self.ahead)]
        k.prefetch(early)
        inputs = staged.load(first_stage)
        k.start_loads(early)
        staged.store(k.value(0), inputs)
        ring = [[k.variable(value) for value in values] for values in first]
        for stage in k.range(stages):
            k.wait_for_copies(0)  # which also shows our stores to the tensor cores
            k.barrier()
            # Beyond the last channel, nothing is loaded.
            following = k.select(stage + 1 < stages, first_stage + stage + 1, stages * self.ranks)
            coming = staged.load(following) if stages > 1 else []
            for lap in k.range(laps):
                for place, held in enumerate(ring):
                    start(stage, lap * self.ahead + place, held)
                    if laps == 1 and held is ring[-1]:
                        store_next(stage, coming)
                    k.warpgroup_wait(0, sums)
                    for total, part in zip(totals, sums, strict=True):
                        total.add(part.get() * 2.0)
            if laps > 1:
                store_next(stage, coming)
        tile.write([total.get() for total in totals])
        return [k]


def _taking_turns(k: Builder) -> Callable[[], AbstractContextManager[None]]:
    """Two warpgroups alternate at the tensor cores. In step, both would leave them idle at the same time."""
    own = uniform(k, k.thread // WARPGROUP)
    with k.when(own > 0):
        named_barrier(k, 1, 8, waits=False)

    @contextmanager
    def in_turn() -> Iterator[None]:
        named_barrier(k, 1 + own, 8)
        yield
        named_barrier(k, 2 - own, 8, waits=False)

    return in_turn


def _turn(halo: Halo) -> int:
    """The depths that the tensor cores sum at a time."""
    return RUN if halo.channels < 8 * RUN and ceil_div(halo.channels, RUN) % 2 else 2 * RUN


def _split_weights(k: Builder, values: list[Expr]) -> list[list[Expr]]:
    """By step: the words that pair each value with what TF32 drops of it, and then what it keeps.

    Tensor cores round sums towards zero, so the small products go first.
    """
    highs = list(map(nearest_tf32, values))
    words = [*(bfloat2(x, x - high) for x, high in zip(values, highs, strict=True)), *highs]
    k.evaluate(words)
    return [words[first : first + 4] for first in range(0, len(words), 4)]


class _SplitInput:
    """Stages of the input in both forms, each as a swizzled line for every turn and pixel.

    It is halved, so that the largest floats round to finite ones.
    A thread's vector is dealt out to four chunks, since that is how an MMA reads a vector of weights.
    """

    def __init__(self, k: Builder, tile: HaloTile, halo: Halo, rows: int, depth: int, stages: int) -> None:
        self._k, self._tile, self._depth, self._stages = k, tile, depth, stages
        self._pixels, self._pitch, self._turn = halo.pixels(rows), halo.pitch, _turn(halo)
        size = stages * round_up(self._pixels, 8) * depth
        self._highs, self._rests = k.shared(np.float32, size), k.shared(np.uint32, size)
        # A thread keeps to few pixels, whose addresses and bounds it then works out once.
        team, self._vector = divmod(k.thread, self._turn // 4)
        teams, turns = team.high + 1, depth // self._turn
        ways = min(
            (n for n in range(1, turns + 1) if turns % n == 0 and teams % (8 * n) == 0),
            key=lambda n: ceil_div(self._pixels, teams // n) * (turns // n),
        )
        way, self._first = divmod(team, teams // ways)
        self._own = [self._first + start for start in range(0, self._pixels, teams // ways)]
        self._turns = [way * (turns // ways) + i for i in range(turns // ways)]

    def load(self, stage: Expr) -> list[Expr]:
        first = stage * self._depth + self._vector * 4
        values = [
            self._tile.input(pixel, first + turn * self._turn + i, pixel < self._pixels)
            for pixel in self._own
            for turn in self._turns
            for i in range(4)
        ]
        self._k.start_loads(values)
        return values

    def store(self, stage: Expr, loaded: list[Expr]) -> None:
        k, values, (run, quarter) = self._k, iter(loaded), divmod(self._vector, 4)
        chunks = self._turn // 4
        swizzle = self._first // (8 // chunks) % chunks
        for pixel in self._own:
            with k.when(pixel < self._pixels):
                for turn, i in product(self._turns, range(4)):
                    at = self._line(stage, turn, pixel) + ((run * 4 + i) ^ swizzle) * 4 + quarter
                    value = next(values) * 0.5
                    self._highs[at] = high = nearest_tf32(value)
                    # An infinity must stay out of the corrections, whose signs would make it NaN.
                    rest = value - high
                    self._rests[at] = k.select(rest <= rest, bfloat2(rest, value), k.constant(0, Type.U32))

    def _line(self, stage: Expr, turn: Expr, pixel: Expr) -> Expr:
        block = stage % self._stages * (self._depth // self._turn) + turn
        return (block * round_up(self._pixels, 8) + pixel) * self._turn

    def steps(self, stage: Expr, turn: Expr, pixel: Expr) -> list[Lines]:
        """Of the corrections and then of the rest, for the tile that starts at this pixel."""
        start = self._line(stage, turn, pixel)
        return [
            Lines(form.buffer, start + first, line_bytes=4 * self._turn, pitch=self._pitch)
            for form in (self._rests, self._highs)
            for first in range(0, self._turn, 8)
        ]
