"""A layer's products, from the patch that holds its image.

Making one only traces expressions, so that all layers' weights can be loaded before any input.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.patches import Patch
from litefuse.kernels.fused.chain.results import Results
from litefuse.kernels.fused.chain.shares import CHUNK, FOLDED, Share
from litefuse.kernels.fused.chain.weights import DenseWeights, Diagonals, tap_order
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, Shared, Variable
from litefuse.lang.ir import WARP

IN_FLIGHT = 4
"""MMAs that don't wait for each other. A warp with fewer fragments keeps several sums for each."""


Fragment: TypeAlias = tuple[int, int, int]
"""Its row, its place in its run, and its column."""
Sums: TypeAlias = dict[Fragment, list[Expr]]


class Step(NamedTuple):
    """One `ldmatrix` of a chunk or two of 16 pixels, and the MMAs that take it."""

    offsets: Sequence[int]
    """Of the chunks, from the first of a pixel's window."""
    products: Sequence[tuple[int, int, slice, Sequence[Expr]]]
    """The fragment's place in its run and its column, which of the chunks it takes, and their weights."""


class Depth(NamedTuple):
    """A chunk of a dense layer's depth."""

    offset: int
    """In the patch, from the first of a pixel's window."""
    tap: int
    chunk: Expr
    """Of the image."""


class Products(ABC):
    _lines = 16
    """The pixels of a fragment."""

    def __init__(self, k: Builder, layer: Layer, share: Share, patch: Patch, results: Results) -> None:
        self._k, self._layer, self._share, self._patch, self.results = k, layer, share, patch, results
        self._takes_part = k.thread < WARP * share.warps
        warp = k.min(k.thread // WARP, share.warps - 1)
        self._depth_share, down, across = k.unravel(warp, (share.split, share.down, share.across))
        self._line, quarter = divmod(k.thread % WARP, 4)
        self._first_column = self._first_own = own = across * share.columns
        if layer.is_depthwise:  # a last warp with chunks to spare starts early, to stay within the patch
            self._first_column = k.min(own, patch.part.chunks - share.columns)
        self._joined = joined = (
            1 if layer.is_depthwise or self._lines < 16 else math.gcd(share.columns, results.most_joined)
        )

        (height, *_), (width, *_), _ = results.part
        strips = height * width // share.places

        def place(row: int, line: Expr) -> tuple[Expr, Expr, Expr]:
            if results.skips_pixels and self._lines == 16:
                line = line // 8 * 8 + line % 4 * 2 + line // 4 % 2
            strip = (row * share.down + down) * self._lines + line
            y, x = divmod(k.min(strip, strips - 1), width // share.abreast)
            return y * share.run, x * share.abreast, strip < strips

        def window_of(y: Expr, x: Expr, _: Expr) -> Expr:
            y, x = layer.window.source(results.corner.y + y, results.corner.x + x, 0, 0)
            return patch.at_own(y - patch.corner.y, x - patch.corner.x, self._first_chunk() * CHUNK)

        self._is_folded = strips <= FOLDED
        line = k.thread % (8 if self._is_folded else 16) if self._lines == 16 else self._line
        self._windows = [window_of(*place(row, line)) for row in range(share.rows)]
        blocks = [self._first_column + column for column in range(0, share.columns, joined)]
        channels = [block * CHUNK + quarter * (2 * joined) for block in blocks]
        self._channels = [first + i for first in channels for i in range(2 * joined)]
        self._starts = list(map(results.start, self._channels))
        self._writers = {}
        for row, lower in product(range(share.rows), range(self._lines // 8)):
            y, x, exists = place(row, lower * 8 + self._line)
            for step, block in product(range(share.places), range(len(blocks))):
                wanted = exists & self._is_own(channels[block])
                if not wanted.is_false:
                    at = y + step // share.abreast, x + step % share.abreast, channels[block]
                    write = results.writer(*at, 2 * joined, wanted, self._depth_share)
                    self._writers[row, step, lower, block] = write
        self.weights = self._load() + self._starts

    def _is_own(self, channel: Expr) -> Expr:
        return (channel // CHUNK >= self._first_own) & (channel < self.results.part.chunks * CHUNK)

    def _first_chunk(self) -> Expr:
        """Of the patch, for this warp."""
        if self._layer.is_depthwise:
            return self._first_column
        return self._depth_share * (self._patch.part.chunks // self._share.split)

    @abstractmethod
    def _load(self) -> list[Expr]:
        """The thread's weights."""

    @abstractmethod
    def _sums(self, rows: range) -> Sums: ...

    def _offset(self, y: int, x: int, chunk: int) -> int:
        return self._patch.offset(y, x) + chunk * CHUNK

    def _fragments(self, rows: range) -> list[Fragment]:
        return list(product(rows, range(self._share.places), range(self._share.columns)))

    def run(self) -> None:
        share = self._share
        with self._k.when(self._takes_part):
            for first in range(0, share.rows, share.rows_at_once):
                self._run_rows(range(first, min(first + share.rows_at_once, share.rows)))
            self.results.leave(self._is_own)
        self.results.finish()

    def _run_rows(self, rows: range) -> None:
        totals = self._sums(rows)
        for (row, place, lower, block), write in self._writers.items():
            if row in rows:
                columns = range(block * self._joined, (block + 1) * self._joined)
                write([totals[row, place, j][2 * lower + odd] for j in columns for odd in range(2)])


class TensorProducts(Products):
    """On pairs of fp16 values."""

    @abstractmethod
    def _plan(self) -> Iterator[Step]: ...

    def _load(self) -> list[Expr]:
        self._steps = list(self._plan())
        return [x for step in self._steps for *_, b in step.products for x in b]

    def _sums(self, rows: range) -> Sums:
        return self._multiply(self._patch.shared, self._windows, self._fragments(rows), self._starts)

    def _multiply(
        self, shared: Shared, windows: Sequence[Expr], fragments: Sequence[Fragment], starts: Sequence[Expr]
    ) -> Sums:
        k, rows = self._k, dict.fromkeys(row for row, *_ in fragments)
        loads = list(self._loads())
        uses = Counter(
            (*x[:2], half) for steps in loads for half, step in enumerate(steps) for x in step.products
        )
        ways = max(1, min(IN_FLIGHT // (len(uses) * len(rows)), min(uses.values()) // 3))
        sums: dict[Fragment, dict[int, list[list[Variable]]]] = {fragment: {} for fragment in fragments}
        for row, (place, column, half) in product(rows, sorted(uses)):
            own = sums[row, place, column]
            own[half] = [
                [k.variable(0.0 if way or own else starts[2 * column + i % 2]) for i in range(4)]
                for way in range(ways)
            ]
        for steps, row in product(loads, rows):
            offsets = [x for each in zip(*(step.offsets for step in steps), strict=True) for x in each]
            a = k.load_matrices(
                shared, windows[row] + self._by_lane(offsets), count=2 * len(steps[0].offsets)
            )
            for half, step in enumerate(steps):
                for place, column, taken, b in step.products:
                    turns = sums[row, place, column][half]
                    k.mma(turns[0], a[taken], b)
                    turns.append(turns.pop(0))
        lanes = (0, 1, 0, 1) if self._is_folded else range(4)
        return {
            fragment: [
                pairwise(operator.add, [way[2 * half + i].get() for half in own for way in own[half]])
                for i in lanes
            ]
            for fragment, own in sums.items()
        }

    def _loads(self) -> Iterator[list[Step]]:
        """The steps of each `ldmatrix`. A second one has the lower 8 rows of a fragment, and of its sums."""
        waiting: list[Step] = []
        for step in self._steps:
            if self._is_folded and len(step.offsets) == 2:
                waiting.append(step)
                if len(waiting) == 2:
                    yield waiting
                    waiting = []
            else:
                yield [step]
        if waiting:
            yield waiting

    def _by_lane(self, offsets: Sequence[int]) -> Expr:
        """Equally many lanes of a warp take each offset."""
        lane, first = self._k.thread % WARP, offsets[0]
        if len(offsets) < 4:
            return lane // 16 * (offsets[-1] - first) + first
        second, third, fourth = (x - first for x in offsets[1:])
        return lane // 8 % 2 * second + lane // 16 * third + lane // 24 * (fourth - second - third) + first


class Dense(TensorProducts):
    def _columns(self) -> list[Expr]:
        """They are dealt out so that a thread's sums in `joined` fragments are neighbours."""
        joined = self._joined
        own = self._line // 2 * (2 * joined) + self._line % 2
        first = self.results.corner.channel + self._first_column * CHUNK + own
        return [first + j // joined * (joined * CHUNK) + j % joined * 2 for j in range(self._share.columns)]

    def _depths(self, together: int) -> Iterator[list[Depth]]:
        """The warp's chunks of depth, so many at a time."""
        window, start = self._layer.window, self._patch.corner.channel // CHUNK + self._first_chunk()
        chunks, (down, across) = range(self._patch.part.chunks // self._share.split), window.dilation
        depths = [
            Depth(self._offset(y * down, x * across, chunk), tap, start + chunk)
            for (tap, (y, x)), chunk in product(enumerate(product(*map(range, window.size))), chunks)
        ]
        return (depths[i : i + together] for i in range(0, len(depths), together))

    def _plan(self) -> Iterator[Step]:
        weights, columns = DenseWeights(self._k, self._layer), self._columns()
        for pair in self._depths(2):
            registers = ([weights.register(column, x.tap, x.chunk) for x in pair] for column in columns)
            yield Step([x.offset for x in pair], [(0, j, slice(None), b) for j, b in enumerate(registers)])


class Depthwise(TensorProducts):
    """An infinity meets the diagonals' zeros, and so makes NaN of its whole chunk."""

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
