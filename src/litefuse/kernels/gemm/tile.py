"""The last step of every schedule: from the sums in registers to the epilogue."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, Variable

EARLY_SLOTS = 16
"""With more outputs than this, a thread has no registers to spare for loading their operands early."""

Watcher: TypeAlias = Callable[[Sequence[Sequence[Expr]]], None]
"""Gets a line for every 8 rows."""
TileMaker: TypeAlias = Callable[[Builder, Gemm, int, int, int, int], "Tile"]
Combine: TypeAlias = Callable[[Expr, Sequence[Expr]], Expr]
"""Makes one result of a row's sums, one from each share of a split."""


class Sum(NamedTuple):
    """One of a thread's sums, and its place in the group's tile."""

    row: Expr
    column: Expr
    variable: Variable


def exchange_bytes(rows: int, columns: int, split: int) -> int:
    """The shared memory that a tile takes to add up its splits."""
    return (split > 1) * 4 * split * rows * _pitch(columns)


def _pitch(columns: int) -> int:
    return columns + 4 * (columns % 8 == 0)  # off the banks of the row above


def _add_up(row: Expr, sums: Sequence[Expr]) -> Expr:
    return pairwise(operator.add, sums)


class Tile:
    """A group's part of the result. Where `split` threads each summed a share of the depth, adds those up."""

    def __init__(self, k: Builder, gemm: Gemm, threads: int, rows: int, columns: int, split: int) -> None:
        self._k, self._gemm = k, gemm
        self._threads, self._rows, self._columns, self.split = threads, rows, columns, split
        self._used_rows = min(rows, gemm.m) if is_fixed(gemm.m) else rows
        self.batch, down, across = k.grid(
            threads, gemm.batch, ceil_div(gemm.m, rows), ceil_div(gemm.n, columns)
        )
        self.top, self.left = down * rows, across * columns

    def hold(self, sums: Sequence[Sum], share: Expr) -> list[Expr]:
        """Declare this thread's sums and its number in the split. Returns the values worth loading early."""
        k, self._sums, self._share = self._k, sums, share
        if self.split == 1:
            self._places = [(row, column, k.value(True)) for row, column, _ in sums]
        else:
            rows = self._used_rows
            each = ceil_div(rows * self._columns, self._threads)
            width = math.gcd(self._columns, 8, power_of_two_from(each))
            self._places = []
            for turn in range(ceil_div(each, width)):
                row, vector = divmod(k.thread + turn * self._threads, self._columns // width)
                self._places += [
                    (k.min(row, rows - 1), vector * width + lane, row < rows) for lane in range(width)
                ]
        self._slots = [self._slot(*place) for place in self._places]
        return self.operands if len(self._slots) <= EARLY_SLOTS else []

    @property
    def operands(self) -> list[Expr]:
        """What the epilogue reads besides the sums."""
        return list(dict.fromkeys(operands_of(self._slots)))

    def _slot(self, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        return self._gemm.slot(self._k, self.batch, self.top + row, self.left + column, where)

    def watcher(self, top: Expr, fragments: int, share: Expr, shares: int) -> Watcher | None:
        """If it must see A. The warp has so many fragments of rows, and one of some shares of the depth."""
        return None

    def write(self, combine: Combine = _add_up) -> None:
        k = self._k
        values = [variable.get() for _, _, variable in self._sums]
        if self.split > 1:
            pitch = _pitch(self._columns)
            board = k.shared(values[0].type.dtype, self.split * self._rows * pitch)
            for (row, column, _), value in zip(self._sums, values, strict=True):
                k.store(
                    board.buffer,
                    (self._share * self._rows + row) * pitch + column,
                    value,
                    row < self._used_rows,
                )
            k.barrier()
            values = [
                combine(row, [board[(i * self._rows + row) * pitch + column] for i in range(self.split)])
                for row, column, _ in self._places
            ]
        for start in range(0, len(values), EARLY_SLOTS * 2):
            for slot, value in list(zip(self._slots, values, strict=True))[start : start + EARLY_SLOTS * 2]:
                slot.write(value)
            k.evaluate([])  # ends the run of stores, so that the next one's operands take no registers yet
