"""Where a tensor core's results lie in a warp's tile."""

import math

from litefuse.kernels.gemm.tile import Sum
from litefuse.lang import Builder, Expr, Type, Variable


class WarpTile:
    """`rows` × `columns` fragments of 16×8 sums.

    A thread gets two columns of each fragment. We deal the tile's columns out to the fragments so that
    those of several fragments are neighbours, which the thread then writes as one vector.
    """

    def __init__(self, k: Builder, rows: int, columns: int, itemsize: int, type: Type = Type.F32) -> None:
        self._k = k
        self.joined = math.gcd(columns, 8 // itemsize)
        self.sums: list[list[list[Variable]]] = [
            [[k.variable(k.constant(0, type)) for _ in range(4)] for _ in range(columns)] for _ in range(rows)
        ]

    def column(self, position: Expr) -> Expr:
        """The tile's column that stands at this position among the fragments' columns."""
        run, within = divmod(position, 8 * self.joined)
        fragment, inner = divmod(within, 8)
        return run * (8 * self.joined) + inner // 2 * (2 * self.joined) + fragment * 2 + inner % 2

    def places(self, top: Expr, left: Expr) -> list[Sum]:
        row, pair = divmod(self._k.thread % 32, 4)
        return [
            Sum(
                top + i * 16 + lower * 8 + row,
                left + self.column(j * 8 + pair * 2 + odd),
                sums[2 * lower + odd],
            )
            for i, fragments in enumerate(self.sums)
            for lower in range(2)
            for j, sums in enumerate(fragments)
            for odd in range(2)
        ]


def own_columns(quarter: Expr, count: int) -> list[Expr]:
    """A thread's among so many columns or depths of fragments."""
    return [quarter * 2 + start + odd for start in range(0, count, 8) for odd in range(2)]
