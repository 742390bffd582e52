"""How a warpgroup turns a stage's floats into the halves that tensor cores read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import round_up
from litefuse.kernels.gemm.bulk.halves import LEAST_EXPONENT, STEP, ScaledRows, scales_for, split_pair
from litefuse.kernels.gemm.bulk.inputs import SWIZZLE_BYTES, Input
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr, Type, clusters
from litefuse.lang.ir import WARP, Lines

WARPGROUP = 4 * WARP
BAND = 19
"""A pixel that is so many powers of two below the largest still has 20 bits."""
FIRST_BARRIER = 6
"""Of those that each warpgroup has to itself."""


class Halves(NamedTuple):
    """Of one block."""

    steps: Sequence[Sequence[Lines | list[Expr]]]
    """The high parts and the low ones."""
    weights: Expr
    """Their place in the ring."""
    factors: list[Expr]
    """What the products of a thread's two rows must be multiplied by."""


class InRegisters:
    """For inputs that come tap by tap. Each row has a scale of its own."""

    def __init__(self, k: Builder, source: Input) -> None:
        self._k, self._source = k, source

    def batches(self, stage: Expr, block: Expr, weights: Expr, own: Expr) -> Iterator[Halves]:
        """`own` is this warp's number in the group."""
        k, source, width = self._k, self._source, self._source.plane
        piece, row = divmod(k.thread % WARP, 16)
        line = source.lines(stage, block, 0).start + (own % 4 * 16 + row) * width
        places = [
            line + first * source.rows + _swizzled(piece + i, row, width)
            for first in range(0, source.channels, width)
            for i in range(0, width // 4, 2)
        ]
        rows = ScaledRows(k, [x for place in places for x in k.load_matrices(source.shared, place)])
        yield Halves(rows.split(), weights, rows.factors)


def patch_bytes(source: Input) -> int:
    return (source.taps > 1) * round_up(source.block_lines * source.line_bytes, SWIZZLE_BYTES)


class InPatches:
    """For inputs with a halo, whose pixels are split once for all the taps, and so must share a scale.

    Pixels that are tiny beside the largest are left out, and get a further batch with their own scale.
    """

    def __init__(self, k: Builder, source: Input, consumers: int) -> None:
        self._k, self._source, self._words = k, source, patch_bytes(source) // 4
        self._patches = k.shared(np.uint32, consumers * self._words)
        self._exponents = k.shared(np.int32, consumers * 8)
        """The largest that each warp has seen, and the least."""

    def batches(self, stage: Expr, block: Expr, weights: Expr, own: Expr) -> Iterator[Halves]:
        k, source, width = self._k, self._source, self._source.channels
        first_line = source.lines(k.value(0), block, 0).start // width
        lines = [k.thread % WARPGROUP + first for first in range(0, source.block_lines, WARPGROUP)]
        pixels = [self._pixel(stage, first_line + k.min(line, source.block_lines - 1)) for line in lines]
        sizes = [pairwise(k.max, [k.call("abs", x) for x in pixel]) for pixel in pixels]
        exponents = [k.bitcast(k.max(x, 2.0**LEAST_EXPONENT), Type.U32) >> 23 for x in sizes]
        exponents = [k.cast(x, Type.I32) for x in exponents]
        lowest = [k.select(size > 0.0, x, 255) for size, x in zip(sizes, exponents, strict=True)]
        top, bottom = self._range(pairwise(k.max, exponents), pairwise(k.min, lowest), own)
        last = k.max(k.cast(top - bottom, Type.INDEX), 0) // BAND
        for band in k.repeat(clusters.uniform(k, last, 256 // BAND + 1) + 1):
            # Or the compiler would work out the MMAs' descriptors before the loop, and run out of registers.
            patch, place = clusters.uniform(k, own // 4) * self._words, clusters.uniform(k, weights)
            ceiling = top - k.cast(band * BAND, Type.I32)
            scale, factor = scales_for(k, k.cast(ceiling, Type.U32) << 23)
            with k.when(band > 0):
                self._meet(own)
            for line, pixel, exponent in zip(lines, pixels, exponents, strict=True):
                is_ours = (exponent <= ceiling) & ((exponent > ceiling - BAND) | (band >= last))
                with k.when(line < source.block_lines):
                    self._store(
                        patch + line * width, line, [k.select(is_ours, x, 0.0) * scale for x in pixel]
                    )
            clusters.async_fence(k)
            self._meet(own)
            taps = [source.lines(k.value(0), k.value(0), tap) for tap in range(source.taps)]
            steps = [
                tuple(
                    tap._replace(buffer=self._patches.buffer, start=patch + tap.start + (first + part))
                    for part in (0, STEP // 2)
                )
                for tap in taps
                for first in range(0, width, STEP)
            ]
            yield Halves(steps, place, [factor, factor])

    def _meet(self, own: Expr) -> None:
        clusters.named_barrier(self._k, FIRST_BARRIER + own // 4, 4)

    def _pixel(self, stage: Expr, line: Expr) -> list[Expr]:
        k, source, width = self._k, self._source, self._source.channels
        start = source.lines(stage, k.value(0), 0).start + line * width
        places = [start + _swizzled(k.value(piece), line, width) for piece in range(width // 4)]
        values = [k.load(source.shared.buffer, place + i) for place in places for i in range(4)]
        k.evaluate(values)
        return values

    def _range(self, top: Expr, bottom: Expr, own: Expr) -> tuple[Expr, Expr]:
        """Over the warpgroup. Afterwards its earlier MMAs have all ended."""
        k = self._k
        both = combine_in_team(k, [top, -bottom], k.max, WARP)
        with k.when((k.thread % WARP).equals(0)):
            for i, value in enumerate(both):
                self._exponents[own * 2 + i] = value
        self._meet(own)
        seen = [k.load(self._exponents.buffer, own // 4 * 8 + i) for i in range(8)]
        k.evaluate(seen)
        return pairwise(k.max, seen[::2]), -pairwise(k.max, seen[1::2])

    def _store(self, start: Expr, line: Expr, values: list[Expr]) -> None:
        k = self._k
        for pair in range(len(values) // 2):
            step, within = divmod(pair, STEP // 2)
            for part, halves in enumerate(split_pair(k, values[2 * pair : 2 * pair + 2])):
                place = _swizzled(k.value(4 * step + 2 * part + within // 4), line, len(values))
                self._patches[start + place + within % 4] = k.word(halves)


def _swizzled(piece: Expr, line: Expr, width: int) -> Expr:
    """Where a vector starts in a line of so many words."""
    return (piece ^ line // (32 // width) % (width // 4)) * 4
