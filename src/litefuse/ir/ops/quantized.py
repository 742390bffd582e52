"""Arithmetic on quantised values, which are whole numbers held in floats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litefuse.ir.formula import Coordinates, Formula, Math, Scalar, Source
from litefuse.ir.op import TensorType
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.recurrent import Cells, Lstm
from litefuse.ir.ops.sampling import ResizeBilinear, bilinear

_JUST_UNDER_A_HALF = 0.5 - 2.0**-12


def nearest(m: Math, x: Scalar, pivot: float = 0.0) -> Scalar:
    """The nearest whole number; a tie goes away from the pivot."""
    return m.call("floor", x + m.where(x < pivot, _JUST_UNDER_A_HALF, 0.5))


class Centre(Elementwise):
    """From stored integers to quantised values. It is so cheap that any reader may absorb it."""

    only_moves = True


class Requantize(Elementwise):
    """From sums to quantised values, by constants of their channels. A larger sum gives no smaller value."""


@dataclass(frozen=True)
class Lookup(Formula):
    """Takes whole numbers and a table of results, which starts at `first`. Its ends serve those beyond it."""

    first: float
    name = "lookup"

    def output(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        x, table = inputs
        return table(m.clip(m.to_index(x(*at) - self.first), 0, table.shape[0] - 1))


class CoarseResizeBilinear(ResizeBilinear):
    """Positions are counted in 1024ths of a pixel, and so is the distance between them."""

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        (image,) = inputs

        def position(axis: int) -> Scalar:
            before, after = image.shape[1 + axis], self.size[axis]
            if self.align_corners and after != 1:
                before, after = before - 1, after - 1
            stride = (1024 * before + after // 2) // after
            start = m.ratio(stride // 2, 1024) - 0.5 if self.half_pixel_centers else 0.0
            return m.to_float(at[1 + axis]) * m.ratio(stride, 1024) + start

        return bilinear(m, image, at, position(0), position(1))


class Grid(NamedTuple):
    """The real numbers that a tensor can hold: from `low` to `high` steps of this size."""

    step: float
    low: float
    high: float

    def snap(self, m: Math, x: Scalar) -> Scalar:
        return m.clip(nearest(m, x * (1 / self.step)), self.low, self.high) * self.step


GATE = Grid(2.0**-12, -32768.0, 32767.0)
"""What the activation of an integer LSTM's gate takes."""


@dataclass(frozen=True, kw_only=True)
class IntegerLstm(Lstm):
    """Rounds and saturates wherever an LSTM in integers stores a result."""

    sums: tuple[Grid, ...]
    """One for each gate."""
    cell: Grid
    hidden: Grid
    output: Grid

    def step(
        self,
        m: Math,
        sums: Sequence[Cells],
        state: Cells,
        parameter: Callable[[str, int], Cells],
        normalise: Callable[[Cells], Cells],
    ) -> tuple[Cells, Cells]:
        def snapped(grid: Grid, a: Cells, b: Cells, c: Cells) -> Cells:
            return [grid.snap(m, x * y + z) for x, y, z in zip(a, b, c, strict=True)]

        def gate(number: int, function: str, seen: Cells = ()) -> Cells:
            values: Cells = [self.sums[number].snap(m, x) for x in sums[number]]
            if seen and "peephole" in self.roles:
                values = snapped(self.sums[number], parameter("peephole", number), seen, values)
            if "norm_scale" in self.roles:
                scale, bias = parameter("norm_scale", number), parameter("norm_bias", number)
                values = snapped(GATE, normalise(values), scale, bias)
            return [m.call(function, x) for x in values]

        forget = gate(0, "logistic", state)
        admit = gate(3, "logistic", state) if len(sums) == 4 else [1.0 - x for x in forget]
        state = snapped(
            self.cell, forget, state, [x * y for x, y in zip(admit, gate(1, "tanh"), strict=True)]
        )
        emitted = zip(gate(2, "logistic", state), state, strict=True)
        return state, [self.hidden.snap(m, emit * m.call("tanh", x)) for emit, x in emitted]

    def clip_projection(self, m: Math, value: Scalar) -> Scalar:
        return self.output.snap(m, value)
