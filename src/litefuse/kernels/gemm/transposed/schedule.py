"""The kernel. A *turn* splits one patch of the input, and takes a step for each tap and 16 channels.

Tensor cores round sums towards zero, so each turn's start from zero and are added outside.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.candidate import Task
from litefuse.kernels.gemm.bulk.halves import STEP, column_scales, growth
from litefuse.kernels.gemm.halo import COLUMNS, WIDTH, Halo, HaloTile
from litefuse.kernels.gemm.pooling import Pooling
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.transposed.patches import Patch
from litefuse.kernels.gemm.transposed.weights import HeldHalves
from litefuse.kernels.search_space import minimum
from litefuse.lang import Builder, Expr, Variable, clusters
from litefuse.lang.halves import LOW_SCALE
from litefuse.lang.ir import WARP, Floats

SPARE_REGISTERS = 24
MOST_ROWS_MEASURED_EARLY = 96
"""Larger tiles lose more by the registers that it takes."""


@dataclass(frozen=True)
class Schedule:
    rows: int
    """Of the group's tile."""
    flat: int
    """As `Halo` has it."""
    columns: int
    """Of a warpgroup. With half as many as an MMA has rows, the weights' parts are stacked in two MMAs."""
    across: int
    """Warpgroups along the columns, which are a team."""
    split: int
    """Teams along the depth."""
    ranks: int
    """Groups along the depth, which are a cluster."""
    chunks: int
    """Of 16 channels, in a turn."""

    def turns(self, halo: Halo) -> int:
        """Of a tile."""
        return ceil_div(halo.channels, STEP * self.chunks) * halo.window.taps // halo.taps

    def vectors(self, halo: Halo) -> int:
        """Those of a patch that one thread splits."""
        return ceil_div(round_up(halo.pixels(self.rows), 8) * self.chunks, WARP * self.across)

    def registers(self, halo: Halo) -> int:
        sums = self.rows * (COLUMNS + self.columns) // 128
        return sums + 8 * halo.taps * self.chunks + 5 * self.vectors(halo) + SPARE_REGISTERS

    @property
    def most_registers(self) -> int:
        return minimum(255, 512 // (self.across * self.split) // 8 * 8)

    def shared_bytes(self, halo: Halo, run: int) -> int:
        """`run` is the lines that go to a rank together."""
        shares, lines = self.split * self.ranks, ceil_div(self.rows, WIDTH * run * self.ranks) * run
        board = (shares > 1) * shares * lines * WIDTH * COLUMNS * self.across
        return 4 * (board + self.split * self.chunks * STEP * round_up(halo.pixels(self.rows), 8)) + 2048


class Turns:
    def __init__(
        self, k: Builder, s: Schedule, conv: Task, halo: Halo, weights: HeldHalves, pooling: Pooling | None
    ) -> None:
        self._k, self._schedule, self._halo, self._weights, self._gemm = k, s, halo, weights, as_gemm(conv)
        sizes = s.rows, s.across, s.split, s.ranks, s.columns // WARP
        self._tile = HaloTile(k, conv, halo, sizes, pooling)
        self._patch = Patch(k, self._tile, halo, s.rows, s.across, s.chunks)
        self._turns, self._steps, self._is_stacked = s.turns(halo), halo.taps * s.chunks, s.columns < COLUMNS
        self._alternates = s.split == 2 and self._turns > 2 * s.ranks
        self._totals, self._sums = self._zeros(s.rows * s.columns // 128), self._zeros(s.rows // 2)
        self._spare = s.most_registers - s.registers(halo)
        self._measures_early = s.rows <= MOST_ROWS_MEASURED_EARLY
        """While the last turn's MMAs still run."""
        self._corrections = self._sums
        """With registers of their own, the main products needn't wait for them to be added."""
        if not self._is_stacked and self._spare >= len(self._sums) + SPARE_REGISTERS:
            self._corrections, self._spare = self._zeros(s.rows // 2), self._spare - s.rows // 2

    def trace(self) -> None:
        k, s, tile, gemm = self._k, self._schedule, self._tile, self._gemm
        # Surplus turns are spread over the ranks.
        share, shares = tile.share * s.ranks + tile.rank, s.split * s.ranks
        assert gemm.weights
        scales = column_scales(gemm.weights, gemm.batch * gemm.n)
        columns = [tile.batch * gemm.n + tile.column + i for i in range(s.columns // WARP)]
        own_scales = [scales.at(k, scales.shape, (x,), x < scales.size) for x in columns]
        early = tile.operands if len(tile.operands) + 8 <= self._spare else []
        first = [self._fetch(share, part) for part in range(2)]
        k.prefetch([*own_scales, *early])
        if self._alternates:
            with k.when(tile.share > 0):
                clusters.named_barrier(k, 1, 8, waits=False)
        inputs = self._load(share)
        k.start_loads(early)
        highs, lows, held = ([k.variable(x) for x in values] for values in (*first, inputs))
        grown = growth(self._steps, gemm.b_floats is not Floats.MODERATE)
        if self._measures_early:
            self._patch.measure(held)
        count = (self._turns - share + shares - 1) // shares
        for number in k.range(count.value) if count.is_constant else k.repeat(count):
            if not self._measures_early:
                self._patch.measure(held)
            for band, last, factor in self._patch.bands(held):
                following = k.select(band < last, number, number + 1) * shares + share
                with k.when(following < self._turns):
                    _refill(held, self._load(following))
                self._multiply(highs, lows, held, factor * grown, band < 1, following)
        tile.write([x.get() * own_scales[i // 2 % len(columns)] for i, x in enumerate(self._totals)])

    def _zeros(self, count: int) -> list[Variable]:
        return [self._k.variable(0.0) for _ in range(count)]

    def _fetch(self, turn: Expr, part: int) -> list[Expr]:
        k, tile, first = self._k, self._tile, self._k.min(turn, self._turns - 1) * self._steps
        steps = (self._weights.words(k, tile.batch, tile.column, first + i, part) for i in range(self._steps))
        words = [word for step in steps for word in step]
        k.start_loads(words)
        return words

    def _load(self, turn: Expr) -> list[Expr]:
        chunk, down = divmod(turn, self._halo.window.taps // self._halo.taps)
        return self._patch.load(chunk * self._schedule.chunks, down)

    def _multiply(
        self,
        highs: list[Variable],
        lows: list[Variable],
        held: list[Variable],
        factor: Expr,
        is_first: Expr,
        following: Expr,
    ) -> None:
        """Each part of the weights makes way for the following turn's as soon as its MMAs have ended."""
        k, sums, corrections = self._k, self._sums, self._corrections
        parts = self._patch.steps()
        high, low = (
            [[k.pair(x.get()) for x in own[i : i + 4]] for i in range(0, len(own), 4)]
            for own in (highs, lows)
        )
        small = [
            x for a, b, (ours, rest) in zip(high, low, parts, strict=True) for x in ((b, ours), (a, rest))
        ]
        if self._is_stacked:
            small = [(a, rest) for a, (_, rest) in zip(low, parts, strict=True)]
        with self._in_turn(is_first):
            k.warpgroup_mma(corrections, small, adds=False)
        if corrections is sums and not self._is_stacked:
            k.warpgroup_wait(0, sums)
            self._add(sums, factor * (1 / LOW_SCALE))
        k.warpgroup_mma(sums, [(a, ours) for a, (ours, _) in zip(high, parts, strict=True)], self._is_stacked)
        if self._is_stacked:
            k.warpgroup_wait(1, [])
        elif corrections is not sums:
            k.warpgroup_wait(1, corrections)
            self._add(corrections, factor * (1 / LOW_SCALE))
        with k.when(following < self._turns):
            _refill(lows, self._fetch(following, 1))
            if self._measures_early:
                self._patch.measure(held)
        k.warpgroup_wait(0, sums)
        with k.when(following < self._turns):
            _refill(highs, self._fetch(following, 0))
        self._add(sums, factor)

    @contextmanager
    def _in_turn(self, is_first: Expr) -> Iterator[None]:
        """Two teams alternate at the tensor cores. In step, both would leave them idle at the same time."""
        k, own = self._k, self._tile.share
        if self._alternates:
            with k.when(is_first):
                clusters.named_barrier(k, 1 + own, 8)
        yield
        if self._alternates:
            with k.when(is_first):
                clusters.named_barrier(k, 2 - own, 8, waits=False)

    def _add(self, sums: Sequence[Variable], factor: Expr) -> None:
        parts = [part.get() for part in sums]
        if self._is_stacked:
            parts = [parts[i + 2] * (1 / LOW_SCALE) + parts[i] for i in range(len(parts)) if i % 4 < 2]
        for total, part in zip(self._totals, parts, strict=True):
            total.set(part * factor + total.get())


def _refill(held: Sequence[Variable], values: Sequence[Expr]) -> None:
    for variable, value in zip(held, values, strict=True):
        variable.set(value)
