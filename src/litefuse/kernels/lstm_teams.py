"""An LSTM or RNN with a team of threads for each cell, which shares out the cell's weights.

It takes no projection and no norm, for which a cell would need all the others twice in a step.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div, power_of_two_from
from litefuse.ir.ops.recurrent import Lstm
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import Work
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import KernelMath, Memory
from litefuse.lang import Builder, Expr, Operand
from litefuse.lang.ir import WARP

RUN = 4
"""Neighbouring depths of one thread."""
MOST_RUNS, MOST_HELD_RUNS = 8, 4
"""Of a thread's weights for each gate: in one step, and for all steps of a sequence."""


def _cells_of(task: Task) -> int:
    """Raises Refusal."""
    assert isinstance(task.op, Lstm)
    given = task.op.by_role(task.inputs)
    insist(not {"projection", "norm_scale"} & given.keys(), "each output needs all cells")
    insist(given["recurrent"].constant is not None, "its weights aren't constant")
    insist(task.capabilities.is_gpu, "a processor gains nothing from teams")
    return task.shape[2]


def _team_for(cells: int) -> int:
    return min(power_of_two_from(ceil_div(cells, 2 * RUN)), WARP)


class _Cell:
    """What one thread of a team sees of its cell."""

    def __init__(self, k: Builder, task: Task, team: int, sequence: Expr, cell: Expr) -> None:
        assert isinstance(task.op, Lstm)
        self._k, self._op, self._team, self._sequence, self._cell = k, task.op, team, sequence, cell
        self._given = task.op.by_role(task.inputs)
        _, _, self._gates, self._cells = self._given["gates"].shape
        self._weights = _by_cell(self._given["recurrent"].constant, self._gates, self._cells)
        self.turns = ceil_div(self._cells, team * RUN)

    def _read(self, role: str, *at: Operand, where: Operand = True) -> Expr:
        return self._given[role].at(self._k, self._given[role].shape, at, where)

    def depths(self, *turns: Operand) -> list[Expr]:
        member = self._k.thread % self._team
        return [(member + turn * self._team) * RUN + i for turn in turns for i in range(RUN)]

    def weights(self, depths: Sequence[Expr]) -> list[list[Expr]]:
        """By gate."""
        k, weights = self._k, self._weights
        return [
            [weights.at(k, weights.shape, (self._cell, gate, x), x < self._cells) for x in depths]
            for gate in range(self._gates)
        ]

    def first_output(self, place: Expr) -> Expr:
        return self._read("output_state", self._sequence, place, where=place < self._cells)

    def first_state(self) -> list[Expr]:
        return [self._read("cell_state", self._sequence, self._cell)] if "cell_state" in self._given else []

    def inputs(self, step: Operand) -> list[Expr]:
        """Their share of each gate."""
        return [self._read("gates", self._sequence, step, gate, self._cell) for gate in range(self._gates)]

    def step(self, own: Sequence[Expr], inputs: Sequence[Expr], state: list[Expr]) -> list[Expr]:
        """The output and then the state, from this thread's sums."""
        totals = combine_in_team(self._k, own, operator.add, self._team)
        sums = [[a + b] for a, b in zip(inputs, totals, strict=True)]
        new_state, output = self._op.step(
            KernelMath(self._k), sums, state, lambda role, gate: [self._read(role, gate, self._cell)], list
        )
        return [*output, *new_state]


def _dots(vector: Sequence[Expr], rows: Sequence[Sequence[Expr]]) -> list[Expr]:
    return [pairwise(operator.add, [a * b for a, b in zip(vector, row, strict=True)]) for row in rows]


def _step_work(task: Task, team: int, threads: int, groups: int) -> Work:
    gates, cells = task.inputs[0].shape[2:]
    weights = gates * ceil_div(cells, team)
    instructions = 2 * weights + 30 * gates
    return Work(groups, threads, weights, 1, weights / RUN, instructions, instructions, 0)


@dataclass(frozen=True)
class StepLstm(Candidate):
    """A streaming model's one step. No cell waits for another, so the whole device can share them out."""

    team: int
    threads: int
    name = "step lstm"

    @classmethod
    def propose(cls, task: Task) -> Iterator[StepLstm]:
        cells, steps, most = _cells_of(task), task.shape[1], task.capabilities.max_threads
        insist(is_fixed(steps) and steps == 1, "each step waits for all cells of the one before")
        team = min(_team_for(cells), most)
        insist(cells <= team * RUN * MOST_RUNS, "a thread's weights would be too many")
        yield cls(team, min(WARP, most))

    def work(self, task: Task) -> Work:
        batch, _, cells = map(hint, task.shape)
        return _step_work(task, self.team, self.threads, ceil_div(batch * cells * self.team, self.threads))

    def trace(self, task: Task) -> Sequence[Builder]:
        k, (batch, _, cells) = Builder(task.capabilities), task.shape
        (group,) = k.grid(self.threads, ceil_div(batch * cells * self.team, self.threads))
        item, member = divmod(group * self.threads + k.thread, self.team)
        at = divmod(k.min(item, batch * cells - 1), cells)
        cell, writes = _Cell(k, task, self.team, *at), (item < batch * cells) & (member < 1)
        depths = cell.depths(*range(cell.turns))
        rows, last = cell.weights(depths), list(map(cell.first_output, depths))
        inputs, state = cell.inputs(0), cell.first_state()
        slots = [epilogue.slot(k, (batch, cells), at, writes) for epilogue in task.outputs]
        k.prefetch([*(x for row in rows for x in row), *last, *state, *operands_of(slots)])
        k.start_loads([*last, *inputs, *state])
        results = cell.step(_dots(last, rows), inputs, state)
        for slot, value in zip(slots, (results[0], *results), strict=False):
            slot.write(value)
        return [k]


@dataclass(frozen=True)
class SequenceLstm(Candidate):
    """One group for each sequence, with one barrier a step. Few weights stay in registers throughout."""

    team: int
    threads: int
    name = "sequence lstm"

    @classmethod
    def propose(cls, task: Task) -> Iterator[SequenceLstm]:
        cells, most = _cells_of(task), min(task.capabilities.max_threads, 512)
        whole = power_of_two_from(cells)
        team = min(_team_for(cells), power_of_two_from(most + 1) // 2 // whole)
        insist(team >= min(2, _team_for(cells)), "a group has too few threads for its cells")
        insist(team <= task.capabilities.subgroup_size, "a team can't exchange its sums in registers")
        yield cls(team, max(whole * team, min(WARP, most)))

    def work(self, task: Task) -> Work:
        """Of the first step. The others take as long in a stage as in a launch."""
        return _step_work(task, self.team, self.threads, hint(task.shape[0]))._replace(barriers=1)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, (batch, steps, cells) = Builder(task.capabilities), task.shape
        (sequence,) = k.grid(self.threads, batch)
        item, member = divmod(k.thread, self.team)
        number, writes = k.min(item, cells - 1), (item < cells) & (member < 1)
        cell = _Cell(k, task, self.team, sequence, number)
        held = cell.depths(*range(cell.turns)) if cell.turns <= MOST_HELD_RUNS else []
        rows = cell.weights(held)
        k.evaluate(x for row in rows for x in row)

        # The outputs take turns in the board's halves.
        half = cell.turns * self.team * RUN
        board = k.shared(np.float32, 2 * half)
        for place in (k.thread + first for first in range(0, 2 * half, self.threads)):
            k.store(board.buffer, place, cell.first_output(place), place < 2 * half)
        ahead = [k.variable(x) for x in cell.inputs(0)]
        results = [k.variable(x) for x in (cell.first_output(number), *cell.first_state())]
        for step in k.range(steps):
            inputs, following = [x.get() for x in ahead], cell.inputs(k.min(step + 1, steps - 1))
            k.start_loads(following)
            k.barrier()
            if held:
                own = _dots([board[step % 2 * half + x] for x in held], rows)
            else:
                sums = [k.variable(0.0) for _ in inputs]
                for turn in k.range(cell.turns, unroll=4):
                    depths = cell.depths(turn)
                    dots = _dots([board[step % 2 * half + x] for x in depths], cell.weights(depths))
                    for total, value in zip(sums, dots, strict=True):
                        total.add(value)
                own = [total.get() for total in sums]
            values = cell.step(own, inputs, [x.get() for x in results[1:]])
            k.store(board.buffer, (step + 1) % 2 * half + number, values[0], writes)
            task.outputs[0].slot(k, task.shape, (sequence, step, number), writes).write(values[0])
            for variable, value in zip((*results, *ahead), (*values, *following), strict=True):
                variable.set(value)
        for epilogue, variable in zip(task.outputs[1:], results, strict=False):
            epilogue.slot(k, (batch, cells), (sequence, number), writes).write(variable.get())
        return [k]


def _by_cell(recurrent: Memory | None, gates: int, cells: int) -> Memory:
    """The weights as [cells, gates, outputs]."""
    assert recurrent
    shape = cells, gates, cells
    transpose = functools.partial(_transposed, shape)
    return recurrent.form(_Cell, shape, recurrent.dtype, transpose)


def _transposed(shape: Shape, weights: Array) -> Array:
    return weights.reshape(shape).T
