"""LiteRT's own way to suppress, in one thread with a heap in shared memory.

It is for soft suppression, and for the calls in which the heap's order decides a tie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir import Node
from litefuse.ir.ops.detection import Suppress, SuppressByQueue, overlap
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.suppression import GreedySuppression, most_chosen, room_for
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Capabilities, Expr, Type
from litefuse.lang.tracer import Variable

AT_ONCE = 8
"""So many of the chosen boxes are compared in one turn of a loop."""
NUMBERS = 1 << 15
"""An entry of the heap is a box's number, plus so many for each chosen box that it has been compared with."""


def why_too_large(node: Node, capabilities: Capabilities) -> str | None:
    """Why the host must run a node, if it is a suppression that is too large for this device."""
    op = node.op
    if not isinstance(op, Suppress | SuppressByQueue):
        return None
    count = node.inputs[0].shape[0]
    if isinstance(op, Suppress):
        fits = GreedySuppression.for_boxes(count, capabilities).fits(count, op.limit, capabilities)
    else:
        fits = _fits(op, room_for(count), capabilities)
    return None if fits else "it has more boxes than a kernel can suppress on this device"


def _fits(op: SuppressByQueue, room: int, capabilities: Capabilities) -> bool:
    limit = most_chosen(op.limit, room)
    turns = room + (_most_steps(op, room) + 1) * (ceil_div(limit, AT_ONCE) + 2) + hint(op.limit) // 32 + 2
    has_room = room <= NUMBERS and 8 * (room + limit) + 64 <= capabilities.shared_bytes
    return has_room and turns < (capabilities.max_loop_turns or math.inf)


def _most_steps(op: SuppressByQueue, room: int) -> int:
    """A box leaves the heap once, and again whenever it was chosen or its score has fallen."""
    limit = most_chosen(op.limit, room)
    return room * (limit if op.may_be_soft else 1) + limit


@dataclass(frozen=True)
class QueueSuppression(Candidate):
    name = "queue suppression"

    @classmethod
    def propose(cls, task: Task) -> Iterator[QueueSuppression]:
        yield cls()

    def trace(self, task: Task) -> Sequence[Builder]:
        op, k = task.op, Builder(task.capabilities)
        assert isinstance(op, SuppressByQueue)
        m, (boxes, scores, quick) = KernelMath(k), task.inputs[:3]
        (count,), room = scores.shape, room_for(scores.shape[0])
        insist(count <= room, "it has too many boxes")  # a count that may change gets a guard by this
        threads, limit = min(32, task.capabilities.max_threads), most_chosen(op.limit, room)
        k.grid(threads, 1)
        doubt, least_score, most_overlap, sigma = (view.at(k, (1,), (0,)) for view in task.inputs[3:])
        is_needed = (doubt > 0) | (sigma > 0)
        k.evaluate([is_needed, least_score, most_overlap, sigma])
        chosen, chosen_scores = k.shared(np.int32, limit), k.shared(np.float32, limit)
        total = k.shared(np.int32, 1)

        def corners(number: Expr) -> list[Expr]:
            return [boxes.at(k, boxes.shape, (k.cast(number, Type.INDEX), i)) for i in range(4)]

        def present_score(number: Expr, queued: Expr, since: Expr, found: Expr) -> tuple[Expr, Expr]:
            """After the boxes that were chosen since it was queued, and whether one of them rules it out."""
            own = corners(number)
            k.evaluate(own)
            score = k.variable(queued)
            outs = k.variable(k.constant(0, Type.I32))
            turns = (found - since + AT_ONCE - 1) // AT_ONCE
            for turn in k.repeat(m.clip(turns, 0, ceil_div(limit, AT_ONCE))):
                places = [since + turn * AT_ONCE + i for i in range(AT_ONCE)]
                others = [corners(chosen[k.min(place, found - 1)]) for place in places]
                k.start_loads([x for other in others for x in other])
                for place, other in zip(places, others, strict=True):
                    shared = overlap(m, other, own)
                    outs.add(k.cast((place < found) & (shared >= most_overlap), Type.I32))
                    if op.may_be_soft:
                        weight = k.call("exp", -0.5 / sigma * shared * shared)
                        is_lowered = (place < found) & (sigma > 0) & ~shared.equals(0)
                        score.set(k.select(is_lowered, score.get() * weight, score.get()))
            return score.get(), outs.get() > 0

        with k.when(k.thread.equals(0)):
            heap, found = _Heap(k, room), k.variable(k.value(0))
            chosen[0], chosen_scores[0] = 0, 0.0  # they are read even if none is chosen
            with k.when(is_needed):
                for number in k.range(room):
                    score = scores.at(k, scores.shape, (number,), number < count)
                    with k.when((number < count) & (score > least_score)):
                        heap.push(score, k.cast(number, Type.I32))
                wanted = k.min(heap.size.get(), op.limit)
                steps = heap.size.get() * (wanted if op.may_be_soft else 1) + wanted
                for _ in k.repeat(m.clip(steps, 0, _most_steps(op, room))):
                    before = found.get()
                    with k.when((heap.size.get() > 0) & (before < wanted)):
                        queued_score, entry = heap.pop()
                        number, since = entry & NUMBERS - 1, k.cast(entry // NUMBERS, Type.INDEX)
                        score, is_out = present_score(number, queued_score, since, before)
                        with k.when(~is_out & (score > least_score)):
                            with k.when(score.equals(queued_score)):
                                chosen[before], chosen_scores[before] = number, score
                                found.set(before + 1)
                            heap.push(score, number + k.cast(before * NUMBERS, Type.I32))
            total[0] = k.cast(found.get(), Type.I32)
        k.barrier()

        for turn in k.range(ceil_div(op.limit, threads)):
            place = turn * threads + k.thread
            is_own, exists = place < k.cast(total[0], Type.INDEX), place < op.limit
            first = k.select(is_needed, -1, quick.at(k, quick.shape, (place,), exists))
            first_score = scores.at(k, scores.shape, (k.cast(first, Type.INDEX),), exists & (first >= 0))
            results = zip((chosen, chosen_scores), (first, first_score), task.outputs, strict=True)
            for board, otherwise, epilogue in results:
                value = k.select(is_own, board[k.select(is_own, place, 0)], otherwise)
                epilogue.slot(k, task.shape, (place,), exists).write(value)
        return [k]


class _Heap:
    """As that of `ir.suppression`, step for step. Its loops are unrolled, since their count is bounded."""

    def __init__(self, k: Builder, room: int) -> None:
        self._k, self._depth = k, room.bit_length() - 1
        self._scores, self._numbers = k.shared(np.float32, room), k.shared(np.int32, room)
        self.size = k.variable(k.value(0))
        self._scores[0] = 0.0  # the first entry looks at it

    def push(self, score: Expr, number: Expr) -> None:
        hole = self._k.variable(self.size.get())
        self.size.set(hole.get() + 1)
        self._raise_from(hole, score, number)

    def pop(self) -> tuple[Expr, Expr]:
        k, scores, size = self._k, self._scores, self.size.get() - 1
        best, last = (scores[0], self._numbers[0]), (scores[size], self._numbers[size])
        self.size.set(size)
        hole = k.variable(k.value(0))
        for _ in range(self._depth):
            left = 2 * hole.get() + 1
            with k.when(left < size):
                right = k.min(left + 1, size - 1)
                self._move(k.select(scores[right] >= scores[left], right, left), hole)
        self._raise_from(hole, *last)
        return best

    def _raise_from(self, hole: Variable, score: Expr, number: Expr) -> None:
        k = self._k
        with ExitStack() as nested:  # most entries rise a step or two
            for _ in range(self._depth):
                place = hole.get()
                parent = k.max(place - 1, 0) // 2
                nested.enter_context(k.when((place > 0) & (self._scores[parent] < score)))
                self._move(parent, hole)
        place = hole.get()
        self._scores[place], self._numbers[place] = score, number

    def _move(self, source: Expr, hole: Variable) -> None:
        place = hole.get()
        self._scores[place], self._numbers[place] = self._scores[source], self._numbers[source]
        hole.set(source)
