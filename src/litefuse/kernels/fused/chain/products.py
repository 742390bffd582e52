"""A layer's products, from the patch that holds its image.

Making one only traces expressions, so that all layers' weights can be loaded before any input.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.patches import Patch
from litefuse.kernels.fused.chain.results import Results
from litefuse.kernels.fused.chain.shares import CHUNK, Share
from litefuse.kernels.fused.chain.weights import DenseWeights, Diagonals, tap_order
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

IN_FLIGHT = 4
"""MMAs that don't wait for each other. A warp with fewer fragments keeps several sums for each."""


class Step(NamedTuple):
    """One `ldmatrix` of a chunk or two of 16 pixels, and the MMAs that take it."""

    offsets: Sequence[int]
    """Of the chunks, from the first of a pixel's window."""
    products: Sequence[tuple[int, int, slice, Sequence[Expr]]]
    """The fragment's place in its run and its column, which of the chunks it takes, and their weights."""


class Products(ABC):
    def __init__(self, k: Builder, layer: Layer, share: Share, patch: Patch, results: Results) -> None:
        self._k, self._layer, self._share, self._patch, self.results = k, layer, share, patch, results
        self._takes_part = k.thread < WARP * share.warps
        warp = k.min(k.thread // WARP, share.warps - 1)
        self._depth_share, down, across = k.unravel(warp, (share.split, share.down, share.across))
        self._line, quarter = divmod(k.thread % WARP, 4)
        self._first_column = self._first_own = own = across * share.columns
        if layer.is_depthwise:  # a last warp with chunks to spare starts early, to stay within the patch
            self._first_column = k.min(own, patch.part.chunks - share.columns)
        self._joined = joined = 1 if layer.is_depthwise else math.gcd(share.columns, results.most_joined)
        self._steps = list(self._plan())

        (height, *_), (width, *_), _ = results.part
        strips = height // share.run * width

        def place(row: int, line: Expr) -> tuple[Expr, Expr, Expr]:
            strip = (row * share.down + down) * 16 + line
            y, x = divmod(k.min(strip, strips - 1), width)
            return y * share.run, x, strip < strips

        def window_of(y: Expr, x: Expr, _: Expr) -> Expr:
            y, x = layer.window.source(results.corner.y + y, results.corner.x + x, 0, 0)
            return patch.at_own(y - patch.corner.y, x - patch.corner.x, self._first_chunk() * CHUNK)

        self._windows = [window_of(*place(row, k.thread % 16)) for row in range(share.rows)]
        blocks = [self._first_column + column for column in range(0, share.columns, joined)]
        channels = [block * CHUNK + quarter * (2 * joined) for block in blocks]
        self._starts = [results.start(first + i) for first in channels for i in range(2 * joined)]
        self._writers = {}
        for row, lower in product(range(share.rows), range(2)):
            y, x, exists = place(row, lower * 8 + self._line)
            for step, block in product(range(share.run), range(len(blocks))):
                wanted = exists & self._is_own(channels[block])
                if not wanted.is_false:
                    write = results.writer(
                        y + step, x, channels[block], 2 * joined, wanted, self._depth_share
                    )
                    self._writers[row, step, lower, block] = write
        self.weights = [x for step in self._steps for *_, b in step.products for x in b] + self._starts

    def _is_own(self, channel: Expr) -> Expr:
        return (channel // CHUNK >= self._first_own) & (channel < self.results.part.chunks * CHUNK)

    @abstractmethod
    def _first_chunk(self) -> Expr:
        """Of the patch, for this warp."""

    @abstractmethod
    def _plan(self) -> Iterator[Step]: ...

    def _offset(self, y: int, x: int, chunk: int) -> int:
        return (y * self._patch.row_pitch + x * self._patch.part.pitch + chunk) * CHUNK

    def _address(self, row: int, step: Step) -> Expr:
        first, last = step.offsets[0], step.offsets[-1]
        return self._windows[row] + self._k.thread % WARP // 16 * (last - first) + first

    def run(self) -> None:
        share = self._share
        with self._k.when(self._takes_part):
            for first in range(0, share.rows, share.rows_at_once):
                self._run_rows(range(first, min(first + share.rows_at_once, share.rows)))
            self.results.leave(self._is_own)
        self.results.finish()

    def _run_rows(self, rows: range) -> None:
        k, share = self._k, self._share
        fragments = list(product(rows, range(share.run), range(share.columns)))
        each = sum(len(step.products) for step in self._steps) // (share.run * share.columns)
        ways = max(1, min(IN_FLIGHT // len(fragments), each // 3))
        sums = {
            fragment: [
                [k.variable(0.0 if way else self._starts[2 * fragment[2] + i % 2]) for i in range(4)]
                for way in range(ways)
            ]
            for fragment in fragments
        }
        for step, row in product(self._steps, rows):
            a = k.load_matrices(self._patch.shared, self._address(row, step), count=2 * len(step.offsets))
            for place, column, taken, b in step.products:
                own = sums[row, place, column]
                k.mma(own[0], a[taken], b)
                own.append(own.pop(0))
        totals = {
            fragment: [pairwise(operator.add, [way[i].get() for way in own]) for i in range(4)]
            for fragment, own in sums.items()
        }
        for (row, place, lower, block), write in self._writers.items():
            if row in rows:
                columns = range(block * self._joined, (block + 1) * self._joined)
                write([totals[row, place, j][2 * lower + odd] for j in columns for odd in range(2)])


class Dense(Products):
    def _first_chunk(self) -> Expr:
        return self._depth_share * (self._patch.part.chunks // self._share.split)

    def _plan(self) -> Iterator[Step]:
        window, weights, joined = self._layer.window, DenseWeights(self._k, self._layer), self._joined
        # The columns are dealt out so that a thread's sums in `joined` fragments are neighbours.
        own = self._line // 2 * (2 * joined) + self._line % 2
        first = self.results.corner.channel + self._first_column * CHUNK + own
        columns = [
            first + j // joined * (joined * CHUNK) + j % joined * 2 for j in range(self._share.columns)
        ]
        depths = list(product(range(window.taps), range(self._patch.part.chunks // self._share.split)))
        start = self._patch.corner.channel // CHUNK + self._first_chunk()
        for pair in (depths[i : i + 2] for i in range(0, len(depths), 2)):
            taps = ((*divmod(tap, window.size[1]), chunk) for tap, chunk in pair)
            offsets = [self._offset(y * window.dilation[0], x * window.dilation[1], n) for y, x, n in taps]
            registers = ([weights.register(x, tap, start + chunk) for tap, chunk in pair] for x in columns)
            yield Step(offsets, [(0, j, slice(None), b) for j, b in enumerate(registers)])


class Depthwise(Products):
    """An infinity meets the diagonals' zeros, and so makes NaN of its whole chunk."""

    def _first_chunk(self) -> Expr:
        return self._first_column

    def _plan(self) -> Iterator[Step]:
        window, share, diagonals = self._layer.window, self._share, Diagonals(self._k, self._layer)
        first = self.results.corner.channel // CHUNK + self._first_column
        weights = [diagonals.registers(first + j) for j in range(share.columns)]
        order = tap_order(*window.size)
        paired = len(order) if share.run == 1 else len(order) - window.size[0] * (window.size[1] % 2)
        pairs = [order[i : min(i + 2, paired)] for i in range(0, paired, 2)] + [[x] for x in order[paired:]]
        readers: dict[tuple[int, ...], list[tuple[int, int, list[Expr]]]] = {}
        for taps, place, j in product(pairs, range(share.run), range(share.columns)):
            top, (down, across) = place * window.stride[0], window.dilation
            offsets = tuple(self._offset(top + y * down, x * across, j) for y, x in taps)
            readers.setdefault(offsets, []).append((place, j, [weights[j][tap] for tap in taps]))
        for offsets in sorted(x for x in readers if len(x) == 2):
            yield Step(offsets, [(place, j, slice(None), b) for place, j, b in readers[offsets]])
        singles = [x for x in readers if len(x) == 1]
        singles.sort(key=lambda x: (readers[x][0][1], x))
        for pair in (singles[i : i + 2] for i in range(0, len(singles), 2)):
            products = [
                (n, j, slice(2 * i, 2 * i + 2), b) for i, x in enumerate(pair) for n, j, b in readers[x]
            ]
            yield Step([offset for (offset,) in pair], products)
