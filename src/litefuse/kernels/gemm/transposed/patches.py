"""A patch of the input on its way to shared memory, where all the taps read its halves.

So its pixels share a scale. Values that are tiny beside the largest would lose digits under that. They are
left out, and the patch is multiplied again for each further *band* of sizes, with a scale that suits it.
"""

from collections.abc import Iterator

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.gemm.bulk.halves import LEAST_EXPONENT, STEP, scales_for, split_pair
from litefuse.kernels.gemm.halo import WARPGROUP, Halo, HaloTile
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, Type, Variable, clusters
from litefuse.lang.halves import LOW_SCALE
from litefuse.lang.ir import WARP, Lines

BAND = 32
"""In powers of two. The largest of four neighbouring channels keeps 20 bits or more."""
WORDS = STEP // 2
"""Of a line, which has one part of a pixel's channels for one step."""
FIRST_BARRIER = 3
"""Of those that each team has to itself."""


class Patch:
    """Of one team: the warpgroups that have the same share of the depth."""

    def __init__(self, k: Builder, tile: HaloTile, halo: Halo, rows: int, across: int, chunks: int) -> None:
        self._k, self._tile, self._halo, self._chunks, self._warps = k, tile, halo, chunks, 4 * across
        self._pixels, teams = halo.pixels(rows), (k.thread.high + 1) // (WARPGROUP * across)
        self._plane = round_up(self._pixels, 8) * WORDS
        self._halves = k.shared(np.uint32, teams * chunks * 2 * self._plane)
        self._extremes = k.shared(np.uint32, teams * self._warps * 2)
        # A thread keeps to few pixels, whose addresses and bounds it then works out once.
        four, self._quarter = divmod(k.thread % (WARPGROUP * across), 4)
        fours = WARP * across
        ways = min(
            (n for n in range(1, chunks + 1) if chunks % n == 0 and fours % (8 * n) == 0),
            key=lambda n: ceil_div(self._pixels, fours // n) * (chunks // n),
        )
        way, self._first = divmod(four, fours // ways)
        self._places = [
            (self._first + start, way * (chunks // ways) + i)
            for start in range(0, self._pixels, fours // ways)
            for i in range(chunks // ways)
        ]

    def load(self, first_chunk: Expr, down: Expr) -> list[Expr]:
        first = first_chunk * STEP + self._quarter * 4
        values = [
            self._tile.input(pixel, first + chunk * STEP + i, pixel < self._pixels, down)
            for pixel, chunk in self._places
            for i in range(4)
        ]
        self._k.start_loads(values)
        return values

    def bands(self, held: list[Variable]) -> Iterator[tuple[Expr, Expr, Expr]]:
        """A loop. Each lap stores a band, and gives its number, the last one's, and its products' factor.

        The values have been measured. The caller loads the next lap's, and awaits its MMAs.
        """
        k = self._k
        top, bottom = self._exponents()
        last = clusters.uniform(k, k.max(k.cast(top - bottom, Type.INDEX), 0) // BAND, 256 // BAND)
        for band in k.repeat(last + 1):
            ceiling = top - k.cast(band * BAND, Type.U32)
            with k.when(last > 0):
                self._meet()
                for first in range(0, len(held), 4):
                    values = [variable.get() for variable in held[first : first + 4]]
                    exponent = _exponent(k, _size(k, values))
                    # The last band has the vectors of no size, which may still hold NaN.
                    is_ours = (exponent <= ceiling) & ((exponent + BAND > ceiling) | (band >= last))
                    for variable, value in zip(held[first:], values, strict=False):
                        variable.set(k.select(is_ours, value, 0.0))
            scale, factor = scales_for(k, ceiling << 23)
            self._store([variable.get() * scale for variable in held])
            clusters.async_fence(k)
            yield band, last, factor

    def _meet(self) -> None:
        clusters.named_barrier(self._k, FIRST_BARRIER + self._tile.share, self._warps)

    def measure(self, held: list[Variable]) -> None:
        """Each warp posts the sizes of its largest vector, and of its least but zero."""
        k, values = self._k, [variable.get() for variable in held]
        sizes = [_size(k, values[first : first + 4]) for first in range(0, len(values), 4)]
        both = [k.largest_in_warp(pairwise(k.max, each)) for each in (sizes, [0 - x for x in sizes])]
        with k.when((k.thread % WARP).equals(0)):
            for i, value in enumerate(both):
                self._extremes[k.thread // WARP * 2 + i] = value

    def _exponents(self) -> tuple[Expr, Expr]:
        """Of those over the team, whose earlier MMAs have afterwards ended."""
        k = self._k
        self._meet()
        count = 2 * self._warps
        seen = [k.load(self._extremes.buffer, self._tile.share * count + i) for i in range(count)]
        k.evaluate(seen)
        return _exponent(k, pairwise(k.max, seen[::2])), _exponent(k, 0 - pairwise(k.max, seen[1::2]))

    def _store(self, values: list[Expr]) -> None:
        k, (half, within) = self._k, divmod(self._quarter, 2)
        along = (half ^ self._first // 4 % 2) * 4 + within * 2
        for number, (pixel, chunk) in enumerate(self._places):
            start = self._start(self._tile.share, chunk, pixel) + along
            with k.when(pixel < self._pixels):
                for i in range(2):
                    for part, halves in enumerate(split_pair(k, values[4 * number + 2 * i :][:2], LOW_SCALE)):
                        self._halves[start + part * self._plane + i] = k.word(halves)

    def _start(self, team: Expr, chunk: Expr | int, pixel: Expr) -> Expr:
        return (team * self._chunks + chunk) * (2 * self._plane) + pixel * WORDS

    def steps(self) -> list[list[Lines]]:
        """Once the team has stored them: the high parts and the low ones."""
        k, halo = self._k, self._halo
        # Or the compiler would work out the MMAs' descriptors before the loop, and run out of registers.
        team = clusters.uniform(k, self._tile.share)
        self._meet()
        starts = [
            self._start(team, chunk, halo.shift(k.value(tap)))
            for chunk in range(self._chunks)
            for tap in range(halo.taps)
        ]
        return [
            [
                Lines(self._halves.buffer, x + part, False, 4 * WORDS, halo.line_pitch)
                for part in (0, self._plane)
            ]
            for x in starts
        ]


def _size(k: Builder, vector: list[Expr]) -> Expr:
    return k.bitcast(pairwise(k.max, [k.call("abs", x) for x in vector]), Type.U32)


def _exponent(k: Builder, size: Expr) -> Expr:
    return k.max(size >> 23, 127 + LEAST_EXPONENT)
