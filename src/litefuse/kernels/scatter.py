"""A scatter whose result doesn't depend on the updates' order, by atomics in shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.ir.formula import MAX_UNROLLED
from litefuse.ir.ops.scatter import LAST, MAX, MIN, SUM, Merge, Scatter
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import AtomicOp

ATOMICS: dict[Merge, AtomicOp] = {SUM: "add", MIN: "min", MAX: "max", LAST: "max"}
"""The last update is the one with the largest number."""
MOST_THREADS, UNROLL = 256, 8
SIGN = 1 << 31
"""With this bit flipped, an int32 has the same order as a uint32."""


@dataclass(frozen=True)
class AtomicScatter(Candidate):
    """Each group holds a tile of the result, and its threads share out the updates."""

    rows: int
    columns: int
    name = "atomic scatter"

    @classmethod
    def propose(cls, task: Task) -> Iterator[AtomicScatter]:
        op = _op(task)
        is_exact = op.merge is LAST or (op.merge in ATOMICS and op.dtype == np.int32)
        insist(is_exact, "only int32 sums and extremes, and the last update, take atomics")
        insist(is_fixed(op.turns, *task.shape), "it assumes fixed sizes")
        insist(op.turns > MAX_UNROLLED, "it has few updates")
        threads = min(MOST_THREADS, task.capabilities.max_threads)
        for columns in (n for n in (1, 4, 16) if n <= min(threads, power_of_two_from(task.shape[1]))):
            yield cls(threads // columns, columns)

    def estimate(self, task: Task) -> float:
        rows, width = task.shape
        turns, threads = ceil_div(_op(task).turns, self.rows), self.rows * self.columns
        loads = turns * (task.inputs[0].cost + task.inputs[1].cost)
        work = Work(
            groups=ceil_div(rows, self.rows) * ceil_div(width, self.columns),
            threads=threads,
            registers=24,
            round_trips=2 * ceil_div(turns, UNROLL),
            loads=loads,
            instructions=40 + 8 * (loads + task.outputs[0].cost),
            code=40 + 16 * min(turns, UNROLL),
            group_bytes=4 * _op(task).turns,
            barriers=2,
            shared_bytes=4 * threads,
            narrow_stores=width > self.columns < 16,
        )
        return microseconds(self.name, work, task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        op, k, (updates, targets, start) = _op(task), Builder(task.capabilities), task.inputs
        (rows, width), threads = task.shape, self.rows * self.columns
        down, across = k.grid(threads, ceil_div(rows, self.rows), ceil_div(width, self.columns))
        line, lane = divmod(k.thread, self.columns)
        top, column = down * self.rows, across * self.columns + lane
        default, flip = start.at(k, (), ()), SIGN * (op.merge in (MIN, MAX))

        def key(value: Expr) -> Expr:
            return k.cast(value, Type.U32) ^ flip

        tile = k.shared(np.uint32, threads)
        tile[k.thread] = 0 if op.merge is LAST else key(default)
        k.barrier()
        for batch in k.range(ceil_div(op.turns, self.rows * UNROLL)):
            turns = range(min(UNROLL, ceil_div(op.turns, self.rows)))
            found = []
            for number in ((batch * UNROLL + turn) * self.rows + line for turn in turns):
                exists = (number < op.turns) & (column < width)
                target = k.cast(targets.at(k, targets.shape, (number,), exists), Type.INDEX)
                row = k.min(k.max(target, -1), rows)  # or a difference could overflow
                is_ours = exists & (row >= top) & (row < top + self.rows)
                is_last = op.merge is LAST
                value = number + 1 if is_last else updates.at(k, updates.shape, (number, column), is_ours)
                found.append((is_ours, row, key(value)))
            k.start_loads(value for each in found for value in each)
            for is_ours, row, value in found:
                with k.when(is_ours):
                    tile.atomic(ATOMICS[op.merge], (row - top) * self.columns + lane, value)
        k.barrier()

        result, wanted = k.cast(tile[k.thread] ^ flip, Type.I32), (top + line < rows) & (column < width)
        if op.merge is LAST:
            count = k.cast(result, Type.INDEX)
            last = updates.at(k, updates.shape, (count - 1, column), wanted & (count > 0))
            result = k.select(count > 0, last, default)
        task.outputs[0].slot(k, task.shape, (top + line, column), wanted).write(result)
        return [k]


def _op(task: Task) -> Scatter:
    assert isinstance(task.op, Scatter)
    return task.op
