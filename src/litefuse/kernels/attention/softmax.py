"""The online softmax: a row keeps its largest score so far, and its sums on that score's scale."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from litefuse.kernels.attention.problem import Heads
from litefuse.kernels.gemm.tile import Tile
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr, Variable

LOWEST = float(np.finfo(np.float32).min)
"""The largest of no scores. It is finite, so a warp whose keys are all masked weighs 0, not NaN."""


def power(k: Builder, heads: Heads, distance: Expr) -> Expr:
    """A key's weight, from how far its score is below the largest."""
    if (heads.fp16 and k.capabilities.mma) or k.capabilities.warpgroup_mma:  # there it is as close as exp
        return k.call("fast_exp2", distance * (heads.beta * math.log2(math.e)))
    return k.call("exp", distance * heads.beta)


class Row:
    """A query's softmax over the keys so far. `sharing` threads hold it, each with keys of its own."""

    def __init__(
        self, k: Builder, heads: Heads, sums: list[Variable], sharing: int, is_once: bool = False
    ) -> None:
        """`is_once` says that it admits all its keys together, so that nothing decays."""
        self._k, self._heads, self.sums, self._sharing = k, heads, sums, sharing
        self.peak, self.total = k.variable(LOWEST), k.variable(0.0)
        self._is_once = is_once

    def admit(self, logits: Sequence[Expr]) -> list[Expr]:
        """Returns their powers, on the scale that the sums now have."""
        decay, *powers = self.weigh(logits)
        if not self._is_once:
            self.scale(decay)
        return powers

    def weigh(self, logits: Sequence[Expr]) -> list[Expr]:
        """The factor that the sums must still be scaled by, and then the powers."""
        k, before = self._k, self.peak.get()
        (peak,) = combine_in_team(k, [k.max(before, pairwise(k.max, logits))], k.max, self._sharing)
        decay, *powers = (power(k, self._heads, x - peak) for x in (before, *logits))
        self.peak.set(peak)
        total = pairwise(operator.add, powers)
        self.total.set(total if self._is_once else self.total.get() * decay + total)
        return [decay, *powers]

    def scale(self, factor: Expr) -> None:
        for variable in self.sums:
            variable.set(variable.get() * factor)


def merged(k: Builder, heads: Heads, shares: Sequence[Sequence[Expr]]) -> list[Expr]:
    """Joins shares of the keys. Each is a largest score and then sums on its scale, as is the result."""
    top = pairwise(k.max, [share[0] for share in shares])
    scaled = [[power(k, heads, peak - top) * x for x in sums] for peak, *sums in shares]
    return [top, *(pairwise(operator.add, column) for column in zip(*scaled, strict=True))]


def write_normalised(
    k: Builder, heads: Heads, tile: Tile, states: Sequence[Row], rows: Sequence[Expr], share: Expr
) -> None:
    """Divide the sums of a split's warps by the powers of all their keys, each on its own scale."""
    totals, split = combine_in_team(k, [state.total.get() for state in states], operator.add, 4), tile.split
    if split == 1:
        for state, total in zip(states, totals, strict=True):
            state.scale(1.0 / total)
        tile.write()
        return
    peaks = [state.peak.get() for state in states]
    board = k.shared(np.float32, (rows[-1].high + 1) * split * 2).buffer
    for row, peak, total in zip(rows, peaks, totals, strict=True):
        for i, value in enumerate((peak, total)):
            k.store(board, (row * split + share) * 2 + i, value, k.thread % 4 < 1)

    def combine(row: Expr, sums: Sequence[Expr]) -> Expr:
        posted = [[k.load(board, (row * split + n) * 2 + i) for i in range(2)] for n in range(split)]
        _, total, weighted = merged(k, heads, [[*each, x] for each, x in zip(posted, sums, strict=True)])
        return weighted * (1.0 / total)

    tile.write(combine)
