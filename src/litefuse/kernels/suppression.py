"""Non-maximum suppression: a group finds the best box that is left, again and again, and sorts nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.ir.ops.detection import Suppress, overlap
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.teams import State, combine_states
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Capabilities, Expr, Operand, Type, scalars
from litefuse.lang.tracer import Variable
from litefuse.lang.types import INT_MAX

BITS = 32
"""A thread keeps a bit for each of its boxes, in words of so many."""
MAX_WORDS = 32
MOST_HELD = 12
"""If a thread has no more boxes than this, they stay in its registers."""
TURNS = 16
"""So many rounds are skipped at a time, once no box is left."""
USUAL_THREADS = 256
"""More would make each round's search across the group longer than they shorten the rest."""
NONE = INT_MAX
"""The number of no box, which loses every tie."""


def room_for(count: int) -> int:
    """How many boxes a kernel is made for. A count that may change gets some to spare."""
    return count if is_fixed(count) else max(USUAL_THREADS, power_of_two_from(hint(count)))


def most_chosen(limit: int, room: int) -> int:
    """A plain number, even if the limit may change."""
    return min(limit, room) if is_fixed(limit) else room


@dataclass(frozen=True)
class GreedySuppression(Candidate):
    threads: int
    name = "greedy suppression"

    @classmethod
    def propose(cls, task: Task) -> Iterator[GreedySuppression]:
        yield cls.for_boxes(task.inputs[0].shape[0], task.capabilities)

    @classmethod
    def for_boxes(cls, count: int, capabilities: Capabilities) -> GreedySuppression:
        room = power_of_two_from(max(32, room_for(count)))
        wanted = max(min(room, USUAL_THREADS), room // (2 * BITS))
        return cls(min(wanted, 1 << capabilities.max_threads.bit_length() - 1))

    def fits(self, count: int, limit: int, capabilities: Capabilities) -> bool:
        own = ceil_div(room_for(count), self.threads)
        turns = (most_chosen(limit, room_for(count)) + TURNS + 2) * (
            own + 2 * ceil_div(own, BITS) + 2
        ) + hint(limit) // self.threads
        return own <= MAX_WORDS * BITS and turns < (capabilities.max_loop_turns or math.inf)

    def trace(self, task: Task) -> Sequence[Builder]:
        op, k = task.op, Builder(task.capabilities)
        assert isinstance(op, Suppress)
        m, (boxes, scores, classes) = KernelMath(k), task.inputs[:3]
        (rows, count), room = scores.shape, room_for(scores.shape[1])
        insist(count <= room, "it has too many boxes")  # a count that may change gets a guard by this
        (row,) = k.grid(self.threads, rows)
        least_score, most_overlap = (view.at(k, (1,), (0,)) for view in task.inputs[3:])
        k.evaluate([least_score, most_overlap])
        best = [k.variable(-math.inf), k.variable(k.constant(NONE, Type.I32))]

        def offer(score: Expr, number: Expr, is_left: Expr) -> None:
            """A thread meets its boxes in their order."""
            best_score, best_number = (x.get() for x in best)
            wins = is_left & ((score > best_score) | best_number.equals(NONE))
            best[0].set(k.select(wins, score, best_score))
            best[1].set(k.select(wins, k.cast(number, Type.I32), best_number))

        def described(number: Expr, where: Operand = True) -> _Box:
            corners = [boxes.at(k, boxes.shape, (number, i), where) for i in range(4)]
            label = classes.at(k, classes.shape, (number,), where)
            return _Box(number, corners, label, scores.at(k, scores.shape, (row, number), where))

        def offered(number: Expr) -> Expr:
            score = scores.at(k, scores.shape, (row, number), number < count)
            passes: Expr = (number < count) & op.passes(score, least_score)
            offer(score, number, passes)
            return passes

        def stays(box: _Box, chosen: _Box) -> Expr:
            """It is offered if so."""
            is_apart = k.value(False)
            for i in range(2):
                a, b = chosen.corners, box.corners
                is_apart |= k.min(a[i + 2], b[i + 2]) <= k.max(a[i], b[i])
            is_near = box.label.equals(chosen.label) & (~is_apart | op.rules_out(k.value(0.0), most_overlap))
            result = k.variable(~box.number.equals(chosen.number))
            with k.when(result.get() & is_near):  # the division is slow, and few boxes need it
                result.set(~op.rules_out(overlap(m, chosen.corners, box.corners), most_overlap))
            offer(box.score, box.number, left := result.get())
            return left

        own, held, words = ceil_div(room, self.threads), list[_Box](), list[_Word]()
        if own <= MOST_HELD and task.capabilities.is_gpu:
            held = [described(x, x < count) for x in (n * self.threads + k.thread for n in range(own))]
            k.start_loads(values := [x for box in held for x in box.values])
            k.evaluate(values)
        else:
            for first in range(0, own, BITS):
                words.append(_Word(k, first * self.threads + k.thread, self.threads, min(BITS, own - first)))
                words[-1].fill(offered)
        are_left = [k.variable(offered(box.number)) for box in held]

        found = k.variable(k.value(0))
        for turn in _while_found(k, found, most_chosen(op.limit, room), op.limit):
            ((_, winner),) = combine_states(k, [[x.get() for x in best]], _better, self.threads)
            with k.when(winner < NONE):
                task.outputs[0].slot(k, task.shape, (row, turn), k.thread.equals(0)).write(winner)
                found.set(turn + 1)
                chosen = described(k.cast(winner, Type.INDEX))
                k.evaluate([*chosen.corners, chosen.label])
                best[0].set(-math.inf)
                best[1].set(NONE)
                for box, is_left in zip(held, are_left, strict=True):
                    with k.when(is_left.get()):
                        is_left.set(stays(box, chosen))
                for word in words:
                    for number, bit in word.each_left():
                        k.start_loads((box := described(number)).values)
                        k.evaluate(box.values)
                        word.drop(bit, ~stays(box, chosen))
            k.barrier()

        for turn in k.range(ceil_div(op.limit, self.threads)):
            place = turn * self.threads + k.thread
            is_empty = (place >= found.get()) & (place < op.limit)
            task.outputs[0].slot(k, task.shape, (row, place), is_empty).write(k.constant(-1, Type.I32))
        return [k]


class _Box(NamedTuple):
    number: Expr
    corners: list[Expr]
    label: Expr
    score: Expr

    @property
    def values(self) -> list[Expr]:
        return [*self.corners, self.label, self.score]


def _while_found(k: Builder, found: Variable, most: int, limit: int) -> Iterator[Expr]:
    """A loop on the device over the rounds, for as long as each has found a box."""
    for block in k.range(ceil_div(most, TURNS)):
        with k.when(found.get().equals(block * TURNS)):
            for step in k.range(min(most, TURNS)):
                turn = block * TURNS + step
                with k.when(found.get().equals(turn) & (turn < most) & (turn < limit)):
                    yield turn


class _Word:
    """Which of some boxes of a thread are left. They are `first` and those at steps from it."""

    def __init__(self, k: Builder, first: Expr, step: int, length: int) -> None:
        self._k, self.first, self._step, self.length = k, first, step, length
        self.bits: Variable = k.variable(k.constant(0, Type.U32))
        self.count: Variable = k.variable(k.constant(0, Type.I32))

    def fill(self, passes: Callable[[Expr], Expr]) -> None:
        k = self._k
        bit = k.variable(k.constant(1, Type.U32))
        for place in k.range(self.length, unroll=8):
            is_left = passes(self.first + place * self._step)
            self.bits.set(self.bits.get() | k.select(is_left, bit.get(), 0))
            self.count.add(k.cast(is_left, Type.I32))
            bit.set(bit.get() << 1)

    def drop(self, bit: Expr, is_out: Expr) -> None:
        self.bits.set(self.bits.get() ^ self._k.select(is_out, bit, 0))
        self.count.add(-self._k.cast(is_out, Type.I32))

    def each_left(self) -> Iterator[tuple[Expr, Expr]]:
        """A loop on the device over their numbers and their bits."""
        k = self._k
        unseen = k.variable(self.bits.get())
        for _ in k.repeat(k.min(k.max(k.cast(self.count.get(), Type.INDEX), 0), self.length)):
            bits = unseen.get()
            lowest = bits & (~bits + 1)
            unseen.set(bits ^ lowest)
            place = (k.bitcast(k.cast(lowest, Type.F32), Type.I32) >> 23) - 127  # the float's exponent
            yield self.first + k.cast(place, Type.INDEX) * self._step, lowest


def _better(a: State, b: State) -> State:
    wins = (b[0] > a[0]) | (b[0].equals(a[0]) & (b[1] < a[1]))
    return [scalars.select(wins, y, x) for x, y in zip(a, b, strict=True)]
