"""An LSTM's or RNN's steps: one group for each sequence, with the cells in its threads' registers."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.ir.ops.recurrent import NORM_EPSILON, Lstm
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.teams import combine_in_team
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Expr, Operand


@dataclass(frozen=True)
class GroupLstm(Candidate):
    threads: int
    name = "group lstm"

    @classmethod
    def propose(cls, task: Task) -> Iterator[GroupLstm]:
        assert isinstance(task.op, Lstm)
        limit = min(task.capabilities.max_threads, 512)
        if "norm_scale" in task.op.roles:  # its eight sums across the group take shared memory too
            limit = min(limit, 256, power_of_two_from(task.capabilities.shared_bytes // 128 + 1) // 2)
        yield cls(min(max(32, power_of_two_from(task.inputs[0].shape[3])), limit))

    def trace(self, task: Task) -> Sequence[Builder]:
        op = task.op
        assert isinstance(op, Lstm)
        k = Builder(task.capabilities)
        m, given = KernelMath(k), op.by_role(task.inputs)
        batch, steps, gates, cells = given["gates"].shape
        outputs = task.shape[2]
        (sequence,) = k.grid(self.threads, batch)

        def read(role: str, *at: Operand) -> Expr:
            """An element; a thread beyond the last axis repeats its end, and its work is dropped."""
            shape = given[role].shape
            return given[role].at(k, shape, (*at[:-1], k.min(at[-1], shape[-1] - 1)))

        def share(count: int) -> list[Expr]:
            return [k.thread + turn * self.threads for turn in range(ceil_div(count, self.threads))]

        # A vector passes from the threads' registers through this board, in pieces if it is too long.
        turns = max(1, task.capabilities.shared_bytes // 2 // (4 * self.threads))
        board = k.shared(np.float32, min(max(cells, outputs), turns * self.threads))

        def weigh(
            vector: Sequence[Expr], role: str, starts: list[Expr], places: list[tuple[Operand, ...]]
        ) -> list[Expr]:
            sums = [k.variable(start) for start in starts]
            for turn in range(0, len(vector), turns):
                first = turn * self.threads
                count = min(board.buffer.size, given[role].shape[0] - first)
                k.barrier()
                for place, value in zip(share(count), vector[turn : turn + turns], strict=True):
                    k.store(board.buffer, place, value, place < count)
                k.barrier()
                for i in k.range(count, unroll=8):
                    value = board[i]
                    for total, at in zip(sums, places, strict=True):
                        total.add(value * read(role, first + i, *at))
            return [total.get() for total in sums]

        def mean(values: Sequence[Expr]) -> Expr:
            own = sum(
                (k.select(c < cells, x, 0.0) for c, x in zip(my_cells, values, strict=True)), k.value(0.0)
            )
            return combine_in_team(k, [own], operator.add, self.threads)[0] * (1 / cells)

        def normalise(values: Sequence[Expr]) -> list[Expr]:
            centre = mean(values)
            scale = k.call("rsqrt", mean([(x - centre) * (x - centre) for x in values]) + NORM_EPSILON)
            return [(x - centre) * scale for x in values]

        my_cells, my_outputs = share(cells), share(outputs)
        state = [k.variable(read("cell_state", sequence, cell)) for cell in my_cells if "cell_state" in given]
        last = [k.variable(read("output_state", sequence, place)) for place in my_outputs]
        for step in k.range(steps):
            places: list[tuple[Operand, ...]] = [(gate, cell) for gate in range(gates) for cell in my_cells]
            starts = [read("gates", sequence, step, *place) for place in places]
            sums = weigh([variable.get() for variable in last], "recurrent", starts, places)
            new_state, results = op.step(
                m,
                [sums[gate * len(my_cells) : (gate + 1) * len(my_cells)] for gate in range(gates)],
                [variable.get() for variable in state],
                lambda role, gate: [read(role, gate, cell) for cell in my_cells],
                normalise,
            )
            for variable, value in zip(state, new_state, strict=True):
                variable.set(value)
            if "projection" in given:
                has_bias = "projection_bias" in given
                starts = [
                    read("projection_bias", place) if has_bias else k.value(0.0) for place in my_outputs
                ]
                projected = weigh(results, "projection", starts, [(place,) for place in my_outputs])
                results = [op.clip_projection(m, value) for value in projected]
            for place, variable, value in zip(my_outputs, last, results, strict=True):
                variable.set(value)
                task.outputs[0].slot(k, task.shape, (sequence, step, place), place < outputs).write(value)

        for epilogue, variables, count in zip(
            task.outputs[1:], (last, state), (outputs, cells), strict=False
        ):
            for place, variable in zip(share(count), variables, strict=True):
                epilogue.slot(k, (batch, count), (sequence, place), place < count).write(variable.get())
        return [k]
