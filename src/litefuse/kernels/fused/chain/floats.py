"""A layer's products in fp32."""

import operator
from collections.abc import Iterator
from functools import reduce
from itertools import product

from litefuse.kernels.fused.chain.arithmetic import Arithmetic
from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.patches import Patch, SplitPatch
from litefuse.kernels.fused.chain.products import Dense, Depth, Depthwise, Fragment, Products, Step, Sums
from litefuse.kernels.fused.chain.results import Results
from litefuse.kernels.fused.chain.shares import CHUNK, Share
from litefuse.kernels.fused.chain.weights import DenseWeights, float_taps
from litefuse.kernels.gemm.operands import TF32_STEPS
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr, Variable
from litefuse.lang.halves import LOW_SCALE
from litefuse.lang.ir import WARP, Floats
from litefuse.lang.short_floats import are_moderate, are_short


def products_for(k: Builder, layer: Layer, share: Share, patch: Patch, results: Results) -> Products:
    kind: type[Products] = Depthwise if layer.is_depthwise else Dense
    if layer.arithmetic.splits:
        kind = SplitDense
    elif layer.arithmetic is Arithmetic.FLOATS:
        kind = FloatDense
    elif layer.arithmetic is Arithmetic.FMA:
        kind = FloatDepthwise if layer.is_depthwise else FloatPixel
    return kind(k, layer, share, patch, results)


class FloatDepthwise(Products):
    """Multiply-adds. A thread has two channels of a pixel, as in half a fragment of the tensor cores."""

    _lines = 8

    def _load(self) -> list[Expr]:
        first = self.results.corner.channel // CHUNK + self._first_column
        self._taps = [float_taps(self._k, self._layer, first + j) for j in range(self._share.columns)]
        return [x for taps in self._taps for pair in taps for x in pair]

    def _sums(self, rows: range) -> Sums:
        k, window, buffer = self._k, self._layer.window, self._patch.shared.buffer
        (down, across), sums = window.dilation, {}
        for row, place, j in self._fragments(rows):
            first, own = self._windows[row] + k.thread % 4 * 2, self._starts[2 * j : 2 * j + 2]
            top, left = map(operator.mul, divmod(place, self._share.abreast), window.stride)
            for (y, x), weights in zip(product(*map(range, window.size)), self._taps[j], strict=True):
                offset = self._offset(top + y * down, left + x * across, j)
                own = [own[i] + k.load(buffer, first + (offset + i)) * weights[i] for i in range(2)]
            sums[row, place, j] = own
        k.evaluate(x for own in sums.values() for x in own)
        return sums


class FloatPixel(Dense):
    """Multiply-adds for one pixel. The eight lines of a fragment share out each chunk of the depth."""

    _lines = 8

    def _load(self) -> list[Expr]:
        weights, (self._own,) = DenseWeights(self._k, self._layer), self._depths(self._layer.filters.size)
        self._pairs = [
            [weights.pair(column, x.tap, x.chunk) for x in self._own] for column in self._columns()
        ]
        return [x for pairs in self._pairs for pair in pairs for x in pair]

    def _sums(self, rows: range) -> Sums:
        k, first = self._k, self._windows[0] + self._line
        inputs = [k.load(self._patch.shared.buffer, first + x.offset) for x in self._own]
        parts = [
            reduce(operator.add, map(operator.mul, inputs, own))
            for pairs in self._pairs
            for own in zip(*pairs, strict=True)
        ]
        k.evaluate(parts)
        sums = list(map(operator.add, combine_in_team(k, parts, operator.add, 8, 4), self._starts))
        return {(0, 0, j): sums[2 * j : 2 * j + 2] for j in range(self._share.columns)}


class FloatDense(Dense):
    """It takes any inputs and weights, and many more instructions."""

    def _load(self) -> list[Expr]:
        weights, columns = DenseWeights(self._k, self._layer), self._columns()
        self._turns: list[tuple[list[Depth], list[list[Expr]]]] = []
        for depths in self._depths(TF32_STEPS):
            pairs = ([weights.pair(column, x.tap, x.chunk) for x in depths] for column in columns)
            self._turns.append((depths, [[x for pair in own for x in pair] for own in pairs]))
        return [x for _, registers in self._turns for b in registers for x in b]

    def _sums(self, rows: range) -> Sums:
        k, filters = self._k, self._layer.filters
        known = Floats.SHORT if filters.fact(are_moderate) and filters.fact(are_short) else Floats.ANY
        sums = {
            x: [k.variable(self._starts[2 * x[2] + i % 2]) for i in range(4)] for x in self._fragments(rows)
        }
        for (depths, registers), row in product(self._turns, rows):
            first = self._windows[row] + k.thread % WARP // 16 * 4
            a = [x for depth in depths for x in k.load_matrices(self._patch.shared, first + depth.offset)]
            for j, b in enumerate(registers):
                k.mma(sums[row, 0, j], a, b, known)
        return {fragment: [x.get() for x in own] for fragment, own in sums.items()}


class SplitDense(Dense):
    """The products with a low part have sums of their own, in as many further columns."""

    def _load(self) -> list[Expr]:
        self._weights = DenseWeights(self._k, self._layer)
        self._has_low = self._layer.arithmetic is Arithmetic.SPLIT
        self._scales = [self._weights.scale(self.results.corner.channel + x) for x in self._channels]
        return super()._load() + self._scales

    def _plan(self) -> Iterator[Step]:
        columns, whole = self._columns(), slice(None)
        for pair in self._depths(2):
            highs, lows = (
                [[self._weights.register(column, x.tap, x.chunk, is_low) for x in pair] for column in columns]
                for is_low in (False, self._has_low)
            )
            taken = (whole, whole) if len(pair) == 2 else (slice(2), slice(2, 4))
            of_high = [(0, j, taken[0], b) for j, b in enumerate(highs)]
            of_high += [(0, j, taken[0], b) for j, b in enumerate(lows, len(columns)) if self._has_low]
            of_low = [(0, j, taken[1], b) for j, b in enumerate(highs, len(columns))]
            offsets = [2 * x.offset for x in pair]
            if len(pair) == 2:
                yield Step(offsets, of_high)
                yield Step([x + CHUNK for x in offsets], of_low)
            else:
                yield Step([offsets[0], offsets[0] + CHUNK], of_high + of_low)

    def _sums(self, rows: range) -> Sums:
        k, patch, count, zero = self._k, self._patch, self._share.columns, self._k.value(0.0)
        assert isinstance(patch, SplitPatch)
        starts = [zero] * (4 * count)  # a bias would be truncated with each MMA
        if len(rows) == self._share.rows:  # or a residual would be read only after the branch below
            k.start_loads(self.results.needs)
        both = list(product(rows, [0], range(2 * count)))
        parts = self._multiply(patch.halves, [x * 2 for x in self._windows], both, starts)
        sums: Sums = {}
        for row, _, j in self._fragments(rows):
            own = map(operator.add, parts[row, 0, j], (x * (1 / LOW_SCALE) for x in parts[row, 0, j + count]))
            columns = [2 * j, 2 * j + 1] * 2
            sums[row, 0, j] = [
                x * self._scales[n] + self._starts[n] for x, n in zip(own, columns, strict=True)
            ]
        if self._layer.is_bounded:
            return sums
        # What fp16 can't hold makes a low part infinite or NaN, which reaches all the pixel's columns.
        is_sound = k.is_finite(pairwise(operator.add, [x for row in rows for x in parts[row, 0, count][::2]]))
        variables = {fragment: list(map(k.variable, own)) for fragment, own in sums.items()}
        with k.when(k.vote(~is_sound)):
            self._start_again(rows, variables)
        return {fragment: [x.get() for x in own] for fragment, own in variables.items()}

    def _start_again(self, rows: range, sums: dict[Fragment, list[Variable]]) -> None:
        """With multiply-adds in a loop, which is slow, but adds little to the time of compiling."""
        k, window, patch = self._k, self._layer.window, self._patch
        for (_, _, j), own in sums.items():
            for i, variable in enumerate(own):
                variable.set(self._starts[2 * j + i % 2])
        chunks, (down, across) = patch.part.chunks // self._share.split, window.dilation
        lines = [k.thread // WARP * WARP + self._line + lower for lower in (0, 8)]
        for step in k.range(window.taps * chunks * CHUNK):
            tap, depth = divmod(step, chunks * CHUNK)
            y, x = divmod(tap, window.size[1])
            offset = y * patch.offset(down, 0) + x * patch.offset(0, across) + depth
            depth += patch.corner.channel + self._first_chunk() * CHUNK
            weights = [
                self._weights.element(self.results.corner.channel + column, tap, depth) * scale
                for column, scale in zip(self._channels, self._scales, strict=True)
            ]
            inputs = {
                row: [k.load(patch.shared.buffer, k.in_thread(self._windows[row], x) + offset) for x in lines]
                for row in rows
            }
            for (row, _, j), own in sums.items():
                for i, variable in enumerate(own):
                    variable.add(inputs[row][i // 2] * weights[2 * j + i % 2])
