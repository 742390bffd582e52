"""The softmax of scores that warpgroup MMAs leave in registers, block by block."""

import math
import operator
from collections.abc import Sequence

from litefuse.kernels.attention.problem import Heads, Span
from litefuse.kernels.attention.softmax import Row
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr, Variable

LARGEST_POWER = 2.0**15
"""That fp16 holds."""
LARGEST_FOLDED = 2.0**10
"""The product of a larger peak and its scale is rounded too coarsely to be subtracted afterwards."""


class LazyRow(Row):
    """It keeps its peak for as long as the powers fit into fp16, which spares most blocks a maximum."""

    def __init__(self, k: Builder, heads: Heads, sums: list[Variable]) -> None:
        super().__init__(k, heads, sums, sharing=4)
        self._scale, self._bias = heads.beta * math.log2(math.e), k.variable(0.0)

    def start(self, logits: Sequence[Expr]) -> None:
        k = self._k
        self.peak.set(combine_in_team(k, [k.max(self.peak.get(), pairwise(k.max, logits))], k.max, 4)[0])
        self._fold_peak()

    def weigh(self, logits: Sequence[Expr]) -> list[Expr]:
        powers = super().weigh(logits)
        self._fold_peak()
        return powers

    def guess(self, logits: Sequence[Expr]) -> list[Expr]:
        """Their powers at the present peak. They may be too large, or NaN."""
        bias = self._bias.get()
        return [self._k.call("fast_exp2", x * self._scale + bias) for x in logits]

    def _fold_peak(self) -> None:
        k, bias = self._k, self.peak.get() * -self._scale
        self._bias.set(k.select(k.call("abs", bias) < LARGEST_FOLDED, bias, math.inf))


def weigh(
    k: Builder, states: Sequence[LazyRow], logits: Sequence[Sequence[Expr]], awaited: list[Variable]
) -> list[list[Expr]]:
    """Each row's powers, in pairs. Any MMAs that are under way, for the awaited sums, end meanwhile."""
    guesses = [state.guess(row) for state, row in zip(states, logits, strict=True)]
    totals = [k.variable(pairwise(operator.add, row)) for row in guesses]
    powers = [[k.variable(pair) for pair in FP16.registers(k, row)] for row in guesses]
    overflows = k.vote(~(totals[0].get() + totals[1].get() < LARGEST_POWER))
    decays = [k.variable(1.0) for _ in states]
    with k.when(overflows):
        for state, row, total, pairs, decay in zip(states, logits, totals, powers, decays, strict=True):
            factor, *exact = state.weigh(row)
            for variable, pair in zip(pairs, FP16.registers(k, exact), strict=True):
                variable.set(pair)
            total.set(0.0)
            decay.set(factor)
    if awaited:  # between two branches, or the assembler moves it before the powers
        k.warpgroup_wait(0, awaited)
    with k.when(overflows):
        for state, decay in zip(states, decays, strict=True):
            state.scale(decay.get())
    for state, total in zip(states, totals, strict=True):
        state.total.add(total.get())
    return [[variable.get() for variable in pairs] for pairs in powers]


def block_logits(
    k: Builder,
    heads: Heads,
    span: Span,
    batch: Expr,
    rows: Sequence[Expr],
    start: Expr,
    own: Sequence[Expr],
    dots: list[Variable],
) -> list[list[Expr]]:
    """Of a block, by row. Keys beyond the end get no weight."""
    slots = [[heads.slot(k, span, batch, row, start + n) for n in own] for row in rows]
    k.start_loads(operands_of(slots[0] + slots[1]))
    logits = [
        [k.variable(heads.logit(k, slot, dot.get())) for slot, dot in zip(row, of_row(dots, i), strict=True)]
        for i, row in enumerate(slots)
    ]
    overhangs = start + 2 * len(dots) > span.length
    if not overhangs.is_false:
        with k.when(overhangs):
            for row in logits:
                for n, variable in zip(own, row, strict=True):
                    variable.set(k.select(start + n < span.length, variable.get(), -math.inf))
    return [[variable.get() for variable in row] for row in logits]


def of_row(sums: list[Variable], i: int) -> list[Variable]:
    """A thread's sums in its upper or lower row."""
    return [variable for first in range(2 * i, len(sums), 4) for variable in sums[first : first + 2]]


def steps_of(rows: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """A's four registers for each 16 depths, from a thread's two lines."""
    return [[row[first + i] for i in range(2) for row in rows] for first in range(0, len(rows[0]), 2)]
