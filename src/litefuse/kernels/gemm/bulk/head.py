"""A narrow convolution, and a 1×1 convolution of its result to a few classes, as at a segmenter's end.

Four threads have all the channels of a pixel, so the result between the two needs no memory.
"""

import operator
from collections.abc import Sequence

from litefuse.ir.ops.linear import Conv
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.fused.parts import Intercepted, is_pointwise, sole_result
from litefuse.kernels.gemm.bulk.results import UnitSlot
from litefuse.kernels.gemm.bulk.weights import RUN
from litefuse.kernels.gemm.problem import as_gemm, earns_a_form
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr

SHARING = 4
"""Threads for a pixel. Each writes one class."""


class ConvAndHead(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        conv, head = parts
        return (
            isinstance(conv.op, Conv)
            and is_pointwise(head)
            and head.inputs[0] is sole_result(conv)
            and head.inputs[0].shape == conv.shape
            and conv.shape[3] <= RUN
            and head.shape[3] <= SHARING
            and head.inputs[1].constant is not None
            and not (as_gemm(conv).as_bytes or as_gemm(head).as_bytes)
            and earns_a_form(conv)  # a smaller pair is left to the chains
        )


class Head:
    def __init__(self, conv: Task, head: Task) -> None:
        self._head, self._inner = head, Intercepted(conv)
        self.conv = self._inner.task
        """The same convolution, whose result stays in registers."""

    def slot(
        self,
        k: Builder,
        slots: Sequence[OutputSlot],
        pixels: Sequence[tuple[Expr, Expr]],
        columns: Sequence[Expr],
    ) -> UnitSlot:
        """`slots` are the convolution's, for these columns of each pixel. A pixel has its condition."""
        gemm, own = as_gemm(self._head), k.thread % SHARING
        weights = [
            [self._head.inputs[1].at(k, (gemm.n, gemm.k), (n, x), x < gemm.k) for x in columns]
            for n in range(gemm.n)
        ]
        results = [gemm.slot(k, k.value(0), pixel, own, exists) for pixel, exists in pixels]

        def write(sums: Sequence[Expr]) -> None:
            values = list(map(self._inner.through, slots, sums))
            for first, result in zip(range(0, len(values), len(columns)), results, strict=True):
                channels = [k.select(x < gemm.k, values[first + i], 0.0) for i, x in enumerate(columns)]
                shares = [pairwise(operator.add, list(map(operator.mul, channels, line))) for line in weights]
                total, *others = combine_in_team(k, shares, operator.add, SHARING)
                for n, other in enumerate(others, 1):
                    total = k.select(own.equals(n), other, total)
                result.write(total)

        return UnitSlot([*operands_of([*slots, *results]), *(x for line in weights for x in line)], write)
