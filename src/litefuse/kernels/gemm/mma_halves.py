"""Floats on tensor cores as three products of fp16 halves, straight from memory.

The inputs get no scale, so fp16 may not hold them. A warp whose sums show that starts again with `FloatMma`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import cast

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.halves import RUN, TOP_EXPONENT, TURN, HalvedWeights
from litefuse.kernels.gemm.mma_direct import FETCH_REGISTERS, DirectFloatMma, DirectMma
from litefuse.kernels.gemm.operands import multiply
from litefuse.kernels.gemm.pipeline import through_registers
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.gemm.tile import Tile, TileMaker
from litefuse.kernels.search_space import even_share, maximum, minimum, whole
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.halves import LOW_SCALE, split
from litefuse.lang.ir import WARP

LEAST_SUM = 2.0 ** (TOP_EXPONENT - 13)
"""An input's halves may be 2⁻³⁶ off. Beside a row's sums of this size, that is a float's last bit."""
SPLIT_INSTRUCTIONS = 52
"""For 16 rows of a turn."""


def _weights(gemm: Gemm) -> HalvedWeights:
    assert gemm.weights
    return HalvedWeights(gemm.weights, (gemm.batch, gemm.n, gemm.k))


class DirectHalvesMma(DirectFloatMma):
    name = "direct halves mma"

    @classmethod
    def settings(cls, task: Task) -> DirectHalvesMma:
        insist(task.capabilities.float_halves, "the device has a faster way to multiply floats")
        gemm = cls.kind.insist_on(task)
        insist(gemm.k >= TURN and gemm.m >= 8, "the matmul is too small")
        insist(as_gemm(task).fits_halves, "the weights aren't constant floats of like sizes")
        return cast(DirectHalvesMma, super().settings(task))

    @property
    def _spare_registers(self) -> int:
        return 4 * self.rows * self.columns + 12 * self.rows + 8

    def _turns(self, gemm: Gemm) -> tuple[int, int, float]:
        turns, _, registers = super()._turns(gemm)
        room = minimum(232, 2048 // (self.warps * self.split)) - 32 - 4 * self.rows * self.columns
        budget = minimum(FETCH_REGISTERS, room - self._spare_registers)
        return turns, even_share(turns, maximum(1, whole(budget // registers))), registers

    def work(self, task: Task) -> Work:
        gemm, work = as_gemm(task).hint, super().work(task)
        assert gemm.weights
        (turns, ahead, _), fragments = self._turns(gemm), self.rows * self.columns
        mmas = fragments * (2 if gemm.weights.dtype.itemsize == 2 else 3)
        more, check = SPLIT_INSTRUCTIONS * self.rows + mmas + 2 * fragments, 12 * fragments + 20 * self.rows
        # For larger tiles the driver takes more registers than these counts, where the group has room.
        room = maximum(work.registers, minimum(224, 65536 // work.threads - 32))
        return work._replace(
            registers=minimum(work.registers + 12 * maximum(0, fragments - 4), room),
            instructions=work.instructions + turns * more + check,
            code=work.code + minimum(turns, 2 * ahead) * more + check,
            mmas=turns * mmas,
        )

    def own_weights(self, task: Task) -> Memory:
        return _weights(as_gemm(task)).memory

    def trace(self, task: Task, make_tile: TileMaker = Tile) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities, spends_registers=True), as_gemm(task)
        tile = make_tile(
            k, gemm, WARP * self.warps * self.split, 16 * self.rows * self.warps, 8 * self.columns, self.split
        )
        warp = _Warp(k, self, gemm, tile)
        turns, ahead = ceil_div(gemm.k, TURN * self.split), self._turns(gemm.hint)[1]
        through_registers(k, turns, ahead, warp.fetch, warp.add, warp.early)
        with k.when(warp.finish()):
            warp.start_again(turns)
        tile.write()
        return [k]


class _Warp:
    """One warp's tile, over its share of the depth."""

    def __init__(self, k: Builder, setting: DirectMma, gemm: Gemm, tile: Tile) -> None:
        self._k, self._gemm, self._batch, self._weights = k, gemm, tile.batch, _weights(gemm)
        share, warp, line, quarter = k.unravel(k.thread, (setting.split, setting.warps, 8, 4))
        self._own_run, self._runs = share * 4 + quarter, setting.split * 4
        top, self._shape = warp * (16 * setting.rows), (setting.rows, setting.columns, gemm.result_bytes)
        self._main, self._rest = WarpTile(k, *self._shape), WarpTile(k, *self._shape)
        self._rows = [tile.top + top + i * 8 + line for i in range(2 * setting.rows)]
        self._columns = [tile.left + self._main.column(j * 8 + line) for j in range(setting.columns)]
        self._bits = [k.variable(k.constant(0, Type.U32)) for _ in self._rows]
        """Any that were set in each row's inputs."""
        self._places = self._main.places(top, k.value(0))
        self._scales = [self._weights.scale(k, tile.batch, tile.left + x.column) for x in self._places]
        self.early = [*dict.fromkeys(self._scales), *tile.hold(self._places, share)]

    def _operands(self, turn: Expr) -> tuple[list[list[Expr]], list[list[Expr]]]:
        k, run = self._k, turn * self._runs + self._own_run
        a = [[self._gemm.a(k, self._batch, row, run * RUN + i) for i in range(RUN)] for row in self._rows]
        return a, [self._weights.run(k, self._batch, column, run) for column in self._columns]

    def fetch(self, turn: Expr) -> list[Expr]:
        """The registers of each column, and then the floats of each row."""
        a, b = self._operands(turn)
        words = [word for halves in b for word in map(self._k.half2, halves[::2], halves[1::2])]
        return words + [value for row in a for value in row]

    def add(self, fetched: list[Expr]) -> None:
        k, words = self._k, 2 * self._weights.parts
        end = words * len(self._columns)
        b_high, b_low = ([fetched[i + x : i + x + 2] for i in range(0, end, words)] for x in (0, 2))
        a_high, a_low = [], []
        for first, bits in zip(range(end, len(fetched), RUN), self._bits, strict=True):
            row = fetched[first : first + RUN]
            high, low = zip(split(k, *row[:2]), split(k, *row[2:]), strict=True)
            a_high.append(list(high))
            a_low.append(list(low))
            bits.set(reduce(operator.or_, (k.bitcast(x, Type.U32) for x in row), bits.get()))
        # Tensor cores round sums towards zero, so the main ones are added outside.
        products = WarpTile(k, *self._shape)
        multiply(k, products.sums, a_high, b_high)
        if self._weights.parts > 1:
            multiply(k, self._rest.sums, a_high, b_low)
        multiply(k, self._rest.sums, a_low, b_high)
        for total, each in zip(self._places, products.places(k.value(0), k.value(0)), strict=True):
            total.variable.add(each.variable.get())

    def finish(self) -> Expr:
        """Completes the sums. Gives whether any row had inputs too large for fp16, or too small."""
        k, rests = self._k, self._rest.places(self._k.value(0), self._k.value(0))
        sums = [
            main.variable.get() + rest.variable.get() * (1 / LOW_SCALE)
            for main, rest in zip(self._places, rests, strict=True)
        ]
        count = len(sums) // len(self._rows)
        sizes = [
            pairwise(operator.add, [k.call("abs", x) for x in sums[i : i + count]])
            for i in range(0, len(sums), count)
        ]
        for place, value, scale in zip(self._places, sums, self._scales, strict=True):
            place.variable.set(value * scale)
        is_sound = k.value(True)
        for size, bits in zip(combine_in_team(k, sizes, operator.add, 4), self._bits, strict=True):
            is_zero = bits.get() << 1 < 1
            is_sound &= k.is_finite(size) & (is_zero | (size >= LEAST_SUM * 4 * count))
        (doubt,) = combine_in_team(k, [k.select(is_sound, 0.0, 1.0)], operator.add, WARP)
        return doubt > 0

    def start_again(self, turns: int) -> None:
        k = self._k
        for place in self._places:
            place.variable.set(0.0)
        scales = [self._weights.scale(k, self._batch, column) for column in self._columns]
        for turn in k.range(turns):
            a, b = self._operands(turn)
            if self._weights.parts > 1:
                b = [[x[i] + x[RUN + i] * (1 / LOW_SCALE) for i in range(RUN)] for x in b]
            multiply(
                k, self._main.sums, a, [[x * s for x in line] for line, s in zip(b, scales, strict=True)]
            )
