"""An attention's operands, and which of its keys a kernel has to visit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litefuse._support.numeric import Shape
from litefuse.ir.ops.elementwise import broadcast_coordinates, rounded
from litefuse.ir.ops.indexed import UpdateSlice
from litefuse.ir.ops.rows import Softmax
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.epilogue import OutputSlot
from litefuse.kernels.fused.parts import Intercepted
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.views import Computed, KernelMath, View
from litefuse.lang import Builder, Expr, Operand, Type
from litefuse.lang.schedule import postorder

MAX_DEPTH = 256
FEW_ROWS = 8
"""Up to so many queries for the same keys, a matmul's tile would be mostly empty."""


@dataclass(frozen=True)
class AttentionParts(FusionPattern):
    """The scores, with their steps as an epilogue; their softmax; and its matmul with the values."""

    margins: View | None = None
    length = 3

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return False  # it is made from the operator


class Span(NamedTuple):
    """Keys and values that lie together: a whole cache, or the new rows that are laid over it."""

    keys: View
    values: View
    offset: Operand
    """Where its first key stands among all."""
    first: Expr
    end: Expr
    """Of the keys that may have any weight, counted within the span."""
    covered: tuple[Expr, int] | None = None
    """The start and the number of its keys that new ones replace."""

    @property
    def length(self) -> int:
        return self.keys.shape[-1]

    def counts(self, key: Expr) -> Expr:
        return (key < self.length) & self.is_current(key)

    def is_current(self, key: Expr) -> Expr:
        if self.covered is None:
            return key.pool.true
        start, count = self.covered
        return ~key.equals(start) if count == 1 else (key < start) | (key >= start + count)


class Order(NamedTuple):
    """How an operand lies in memory."""

    along_keys: bool
    """Whether neighbouring keys are neighbours there."""
    itemsize: int


class Heads:
    """A batch of attentions, with `rows` queries each. Indices beyond the ends read zeros."""

    def __init__(self, task: Task) -> None:
        assert isinstance(task.op, AttentionParts)
        self._first, softmax, self._last = task.op.parts
        assert isinstance(softmax.op, Softmax)
        self.beta, self.margins, self.fp16 = softmax.op.beta, task.op.margins, task.fp16
        self._inner = Intercepted(self._first)
        self.scores, self.mix = as_gemm(self._inner.task), as_gemm(self._last)
        self.batch, self.rows, self.width = self.mix.batch, self.mix.m, self.mix.n
        self.length, self.depth = self.scores.n, self.scores.k
        self._keys, self._values = self._first.inputs[1], self._last.inputs[1]
        self.step_cost, self.output_cost = (x.outputs[0].cost for x in (self._first, self._last))
        self._capabilities = task.capabilities

    def insist_on_small_heads(self) -> None:
        insist(is_fixed(self.depth, self.width), "it assumes a fixed depth")
        insist(0 < self.depth <= MAX_DEPTH, "the heads are too deep for the registers")

    def query(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr:
        return self.scores.a(k, batch, row, depth)

    def key(self, k: Builder, span: Span, batch: Expr, key: Expr, depth: Expr, where: Expr) -> Expr:
        wanted = where & (key < span.length) & (depth < self.depth)
        return _element(k, span.keys, self._first.shape, batch, (depth, key), wanted)

    def value(self, k: Builder, span: Span, batch: Expr, key: Expr, column: Expr, where: Expr) -> Expr:
        """Zero for a replaced key, whose old value may be anything."""
        wanted = where & (key < span.length) & (column < self.width)
        value = _element(k, span.values, self._last.shape, batch, (key, column), wanted)
        return k.select(span.is_current(key), value, 0.0)

    def slot(self, k: Builder, span: Span, batch: Expr, row: Expr, key: Expr) -> OutputSlot:
        """What a score's steps read."""
        return self.scores.slot(k, batch, k.min(row, self.rows - 1), key + span.offset)

    def logit(self, k: Builder, slot: OutputSlot, dot: Expr) -> Expr:
        logit, ops = self._inner.through(slot, dot), self._first.outputs[0].ops
        # The largest must give 0, however large a mask that is then scaled makes it.
        scales_mask = len(ops) > 1 and ops[-1].op.name not in ("add", "sub")
        return k.value(rounded(KernelMath(k), logit)) if scales_mask else logit

    def whole(self, k: Builder) -> Span:
        return Span(self._keys, self._values, 0, k.value(0), k.value(self.length))

    def spans(
        self,
        k: Builder,
        batch: Expr,
        rows: Sequence[Expr],
        share: Callable[[list[Expr]], list[Expr]] = lambda margins: margins,
    ) -> list[Span]:
        """For these rows. `share` gives the least of each number among the threads that work together."""
        first, end = k.value(0), k.value(self.length)
        if self.margins:
            before, after = (
                k.min(k.max(x, 0), self.length - 1) for x in share(self._margins(k, batch, rows))
            )
            first, end = before, end - after
        keys, values = self._keys, self._values
        start = _start_of_new(k, keys, -1)
        if start is None or start is not _start_of_new(k, values, -2):
            return [Span(keys, values, 0, first, end)]
        assert isinstance(keys, Computed) and isinstance(values, Computed)
        (old_keys, new_keys, _), (old_values, new_values, _) = keys.inputs, values.inputs
        count = new_keys.shape[-1]
        if count != new_values.shape[-2]:
            return [Span(keys, values, 0, first, end)]
        old_end = k.select(end <= start + count, k.min(start, end), end)
        return [
            Span(old_keys, old_values, 0, first, old_end, (start, count)),
            Span(new_keys, new_values, start, k.value(0), k.min(k.max(end - start, 0), count)),
        ]

    def _margins(self, k: Builder, batch: Expr, rows: Sequence[Expr]) -> list[Expr]:
        """How many keys at either end all these rows hide. A row that hides all weighs them all."""
        assert self.margins
        shape, least = (self.batch, self.rows, 2), []
        for end in range(2):
            found = k.value(self.length)
            for row in rows:
                count = -k.cast(
                    self.margins.at(k, shape, (batch, k.min(row, self.rows - 1), end)), Type.INDEX
                )
                found = k.min(found, k.select(count < self.length, count, 0))
            least.append(found)
        return least

    @property
    def new_rows(self) -> int:
        """How many keys are laid over a cache."""
        keys = self._keys
        return keys.inputs[1].shape[-1] if isinstance(keys, Computed) and _updates(keys, -1) else 0

    @functools.cached_property
    def staging_cost(self) -> int:
        """Of bringing keys and values into shared memory key by key, if a plain copy costs 1."""
        sides = (self._keys, -1, self.depth), (self._values, -2, self.width)
        is_plain = all(
            view.cost == 1 and size % 8 == 0 and self.order(view, axis) == Order(False, 2)
            for view, axis, size in sides
        )
        return 1 if is_plain else 8

    def order(self, view: View, key_axis: int) -> Order:
        k = Builder(self._capabilities)
        k.grid(1, 1)

        def loads(key: int) -> list[Expr]:
            at = [0] * len(view.shape)
            at[key_axis] = key
            return [x for x in postorder([view.at(k, view.shape, at)]) if x.op == "load"]

        for a, b in zip(loads(0), loads(1), strict=False):
            if a is not b:
                is_next = a.args[0].plus(1) is b.args[0]
                return Order(is_next, a.value.buffer.dtype.itemsize)
        return Order(False, 4)


def heads_of(task: Task) -> Heads:
    if Heads not in task.notes:
        task.notes[Heads] = Heads(task)
    heads: Heads = task.notes[Heads]
    return heads


def _element(k: Builder, view: View, shape: Shape, batch: Expr, at: tuple[Expr, Expr], where: Expr) -> Expr:
    leading = broadcast_coordinates(k.unravel(batch, shape[:-2]), view.shape[:-2])
    return view.at(k, view.shape, (*leading, *at), where)


def _updates(view: Computed, axis: int) -> bool:
    return view.op == UpdateSlice(len(view.shape) + axis) and math.prod(view.inputs[1].shape) != 0


def _start_of_new(k: Builder, view: View, axis: int) -> Expr | None:
    if not (isinstance(view, Computed) and _updates(view, axis)):
        return None
    _, patch, start = view.inputs
    last = view.shape[axis] - patch.shape[axis]
    return k.min(k.max(k.cast(start.at(k, (1,), [0]), Type.INDEX), 0), last)
