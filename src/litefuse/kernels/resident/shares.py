"""Joins the attentions that a cluster's groups have over their own keys. Each group ends some of the rows."""

import operator

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.attention.problem import Heads
from litefuse.kernels.attention.softmax import Row, power
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, clusters

RUN = 32
"""Among so many columns, a thread's 8 sums of a row are one message."""
LEAST_TOTAL = 2.0**-10
"""The powers add up to about 1 or more, unless all their keys are hidden."""


def shares_bytes(rows: int, width: int, split: int) -> int:
    return (split > 1) * round_up(rows, split) * (2 * round_up(width, RUN) + 8)


class Shares:
    def __init__(self, k: Builder, heads: Heads, cluster: clusters.Cluster, rows: int) -> None:
        self._k, self._heads, self._cluster, self._rows, self._split = k, heads, cluster, rows, k.cluster
        self._columns, self._owned = round_up(heads.width, RUN), ceil_div(rows, self._split)
        self._means = k.shared(FP16.dtype, self._split * self._owned * self._columns)
        self._scales = k.shared(np.float32, self._split * self._owned * 2)
        self._have_come = clusters.Barriers(k, 1, 1)

    def _index(self, place: Expr, run: Expr | int) -> Expr:
        """A warp's messages are neighbours, which doubles their speed."""
        return (run * self._split * self._owned + place) * RUN

    def expect(self) -> None:
        """One warp does this, once."""
        is_last = self._cluster.rank >= self._split - 1
        for case, rows in ((~is_last, self._owned), (is_last, self._rows - (self._split - 1) * self._owned)):
            with self._k.when(case):
                self._have_come.arrive(0, self._split * rows * (2 * self._columns + 8))

    def send(self, row: Expr, state: Row, total: Expr) -> None:
        """The weighted values go as means, which fp16 holds as well as it does the result."""
        k, quarter, barrier = self._k, self._k.thread % 4, self._have_come[0]
        owner, line = divmod(row, self._owned)
        place, inverse = self._cluster.rank * self._owned + line, _inverse(k, k.max(total, LEAST_TOTAL))
        pairs = FP16.registers(k, [x.get() * inverse for x in state.sums])
        for left in range(0, self._columns, RUN):
            index = self._index(place, left // RUN) + quarter * 8
            self._cluster.store(self._means, index, owner, pairs[left // 8 :][:4], barrier)
        with k.when(quarter < 1):
            self._cluster.store(self._scales, place * 2, owner, [state.peak.get(), total], barrier)

    def write(self, batch: Expr, top: Expr) -> None:
        k, heads, vectors, threads = self._k, self._heads, self._columns // 8, self._k.thread.high + 1
        first = self._cluster.rank * self._owned
        count = k.min(self._rows - first, self._owned)
        self._have_come.wait(0, 0)
        for turn in k.range(ceil_div(self._owned * vectors, threads)):
            wanted, vector = divmod(k.thread + turn * threads, vectors)
            line = k.min(wanted, count - 1)
            places = [rank * self._owned + line for rank in range(self._split)]
            peaks, totals = ([k.load(self._scales.buffer, x * 2 + i) for x in places] for i in range(2))
            peak = pairwise(k.max, peaks)
            weights = [power(k, heads, own - peak) * total for own, total in zip(peaks, totals, strict=True)]
            inverse, results = _inverse(k, pairwise(operator.add, weights)), []
            for i in range(8):
                at = i // 2 * 8 + vector % 4 * 2 + i % 2
                means = [k.load(self._means.buffer, self._index(x, vector // 4) + at) for x in places]
                terms = [x * (weight * inverse) for x, weight in zip(means, weights, strict=True)]
                results.append(sum(terms[1:], terms[0]))
            for i, value in enumerate(results):
                heads.mix.slot(k, batch, top + first + line, vector * 8 + i, wanted < count).write(value)


def _inverse(k: Builder, total: Expr) -> Expr:
    """Far closer than fp16 tells, and with none of a division's branches."""
    root = k.call("rsqrt", total)
    return root * root
