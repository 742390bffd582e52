"""From a warpgroup's sums to the epilogue. A *unit* is a warp's sums of 16 rows and one run of columns.

Of a unit, a thread has 8 neighbouring columns of one row, and the same of the row 8 further down.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from litefuse._support.numeric import DType, ceil_div, round_up
from litefuse.kernels.gemm.bulk.weights import RUN
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, Variable
from litefuse.lang.clusters import Barriers, Cluster
from litefuse.lang.ir import WARP
from litefuse.lang.schedule import postorder

UNIT = 16 * RUN
UNITS_AT_ONCE = 2
"""More would hold too many of the epilogue's operands in registers."""


class UnitSlot(NamedTuple):
    """What the epilogue reads for a thread's share of a unit, and what writes that."""

    operands: list[Expr]
    write: Callable[[Sequence[Expr]], None]


Slots: TypeAlias = Callable[[Expr, Expr, Expr], UnitSlot]
"""By a thread's first row and column in the tile, and whether the unit is wanted."""


class Unit(NamedTuple):
    strip: Expr
    """Which 16 rows of the tile."""
    run: Expr | int
    sums: list[Variable]
    exists: Expr | bool = True


def own_columns(k: Builder, columns: int) -> list[Expr]:
    """The tile's column for each of a thread's sums in a block."""
    places = np.ndindex(columns // RUN, 4, 2, 2)
    return [k.thread % 4 * 8 + (run * RUN + 2 * strip + odd) for run, strip, _, odd in places]


def units_of(blocks: Sequence[Sequence[Variable]], first_block: Expr, warp: Expr) -> list[Unit]:
    """Of one of a warpgroup's four warps."""
    order = [4 * strip + 2 * lower + odd for lower, strip, odd in np.ndindex(2, 4, 2)]
    return [
        Unit((first_block + block) * 4 + warp, run, [sums[16 * run + i] for i in order])
        for block, sums in enumerate(blocks)
        for run in range(len(sums) // 16)
    ]


def _slot(k: Builder, slots: Slots, strip: Expr, run: Expr, where: Expr) -> UnitSlot:
    row, quarter = divmod(k.thread % WARP, 4)
    return slots(strip * 16 + row, run * RUN + quarter * 8, where)


def _start_tensor_loads(k: Builder, slots: Iterable[UnitSlot]) -> None:
    """Those of a residual, say. Constants come soon enough from the cache."""
    values = postorder(operand for slot in slots for operand in slot.operands)
    k.evaluate(x for x in values if x.op == "load" and x.value.buffer.needs_wait)


class OwnResults:
    """Each thread writes the sums that it holds."""

    def __init__(
        self, k: Builder, slots: Slots, units: list[Unit], early: int, constants: bool = False
    ) -> None:
        """The loads for `early` units start now: those of tensors, and perhaps of constants."""
        self._k, self._units, self._early = k, units, early
        self._slots = [_slot(k, slots, unit.strip, k.value(unit.run), k.value(unit.exists)) for unit in units]
        if constants:
            k.start_loads(operand for slot in self._slots[:early] for operand in slot.operands)
        _start_tensor_loads(k, self._slots[:early])

    def write(self) -> None:
        for first in range(0, len(self._units), UNITS_AT_ONCE):
            batch = slice(first, first + UNITS_AT_ONCE)
            values = [[variable.get() for variable in unit.sums] for unit in self._units[batch]]
            for slot, own in zip(self._slots[batch], values, strict=True):
                slot.write(own)
            _start_tensor_loads(self._k, self._slots[first + self._early :][:UNITS_AT_ONCE])


def board_bytes(rows: int, columns: int, split: int) -> int:
    return (split > 1) * 4 * UNIT * round_up(rows * columns // UNIT, split)


class Board:
    """Where the groups of a split send their sums. Declare it before the cluster's first barrier."""

    def __init__(self, k: Builder, cluster: Cluster, dtype: DType, rows: int, columns: int) -> None:
        self.cluster, self.runs, self.units = cluster, columns // RUN, rows * columns // UNIT
        self.own = ceil_div(self.units, k.cluster)
        """How many units each group adds up."""
        self.shared = k.shared(dtype, self.own * k.cluster * UNIT)
        self.arrived = Barriers(k, self.own, 2)
        """For each unit: the warp that expects the others' bytes, and the one that has our own share."""


class SplitResults:
    """The units are dealt out to the cluster's groups. Each adds up its own, in the order of the ranks."""

    def __init__(
        self, k: Builder, slots: Slots, units: list[Unit], board: Board, warp: Expr, warps: int
    ) -> None:
        self._k, self._units, self._board = k, units, board
        self._own = []
        for first in range(0, board.own, warps):
            place = warp + first
            unit = place * k.cluster + board.cluster.rank
            exists = unit < board.units
            self._own.append((place, exists, _slot(k, slots, *divmod(unit, board.runs), exists)))
            with k.when(exists):
                board.arrived.arrive(place, 4 * UNIT * (k.cluster - 1))
        k.start_loads(operand for _, _, slot in self._own for operand in slot.operands)

    def _index(self, place: Expr, sender: Expr | int, number: int) -> Expr:
        """Of one of a thread's sums. A warp's vectors lie side by side."""
        vector, lane = divmod(number, 4)
        return (place * self._k.cluster + sender) * UNIT + (vector * WARP + self._k.thread % WARP) * 4 + lane

    def write(self) -> None:
        k, board = self._k, self._board
        for strip, run, sums, exists in self._units:
            place, owner = divmod(strip * board.runs + run, k.cluster)
            values, is_ours = [variable.get() for variable in sums], owner.equals(board.cluster.rank)
            own = [self._index(place, board.cluster.rank, number) for number in range(len(sums))]
            with k.when(~is_ours & exists):
                for i in range(0, len(sums), 4):
                    board.cluster.store(board.shared, own[i], owner, values[i : i + 4], board.arrived[place])
            with k.when(is_ours & exists):
                for index, value in zip(own, values, strict=True):
                    board.shared[index] = value
                board.arrived.arrive(place)
        for place, exists, slot in self._own:
            with k.when(exists):
                board.arrived.wait(place, 0)
                indices = [[self._index(place, n, i) for n in range(k.cluster)] for i in range(UNIT // WARP)]
                shares = [[k.load(board.shared.buffer, index) for index in each] for each in indices]
                slot.write([pairwise(operator.add, each) for each in shares])
