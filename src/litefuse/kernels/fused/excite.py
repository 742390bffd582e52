"""The gate of a squeeze-and-excite: a mean over the image, and two tiny dense layers.

The mean and the first layer are both linear, so groups can each take a slice of the channels and pixels and
leave partial sums for a second kernel. Where one group can read the whole image, one kernel does it all.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Shape, ceil_div, even_share, round_up
from litefuse.ir.ops.rows import Reduce
from litefuse.ir.sizes import common_divisor, hint, is_fixed
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.fused.parts import Intercepted, is_pointwise, is_result, parts_of
from litefuse.kernels.fused.register_mma import fits
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import (
    SearchSpace,
    combinations,
    log2,
    maximum,
    minimum,
    power_of_two_from,
    where,
)
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Index, KernelMath, Memory
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

IN_FLIGHT = 8
MAX_HIDDEN = 512
MAX_PARTIALS = 128


class SqueezeAndExcite(FusionPattern):
    length = 3

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        mean, first, second = parts
        return (
            isinstance(mean.op, Reduce)
            and mean.op.kind == "mean"
            and not mean.outputs[0].ops
            and is_pointwise(first)
            and is_pointwise(second)
            and is_result(first.inputs[0], mean)
            and is_result(second.inputs[0], first)
            and as_gemm(first).k == image_shape(mean)[2]
            and as_gemm(second).k == as_gemm(first).n
            and not (as_gemm(first).as_bytes or as_gemm(second).as_bytes)
        )


def image_shape(mean: Task) -> Shape:
    """As images, pixels and channels."""
    assert isinstance(mean.op, Reduce)
    shape, start, stop = mean.inputs[0].shape, mean.op.axes.start, mean.op.axes.stop
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])


class _Layout(NamedTuple):
    lanes: int
    """Channels in a vector."""
    members: int
    """Threads that share a vector's pixels, and then the hidden units."""
    steps: int
    """Pixels of one thread."""
    bands: int
    """Groups along the channels."""
    partials: int
    """Groups for one image. If 1, there is one kernel."""
    depth: int
    """Hidden units that one thread multiplies in the second layer."""
    hidden: int
    """Rounded up to what all those threads cover."""
    gatherers: int
    """Threads that add up one hidden unit's partial sums."""


@dataclass(frozen=True)
class FusedExcite(SearchSpace):
    threads: int
    vectors: int
    """Of channels, for one group."""
    slices: int
    """Groups along the pixels."""
    split: int
    """Threads for one output of the second layer."""
    name = "fused excite"

    @classmethod
    def settings(cls, task: Task) -> FusedExcite:
        mean, first, second = parts_of(task)
        _, pixels, channels = image_shape(mean)
        hidden, outputs = as_gemm(first).n, as_gemm(second).n
        insist(is_fixed(channels, hidden, outputs), "it assumes fixed channels")
        insist(channels > 1 and hidden <= MAX_HIDDEN, "the layers aren't those of a gate")
        whole = power_of_two_from(channels // _lanes(mean))
        widths = sorted({min(n, whole) for n in (2, 4, 8, whole)})
        splits = [n for n in (1, 2, 4, 8, 16, 32) if n == 1 or 4 * n < 2 * hidden]
        threads, vectors, slices, split = combinations((64, 128, 256, 512), widths, (1, 4, 16, 64), splits)
        has_pixels = (slices == 1) | (slices * threads // vectors <= hint(pixels))
        each = cls(threads, vectors, slices, split).only((vectors <= threads) & has_pixels)
        layout = each._layout(task, hint(pixels))
        squeezing, exciting = each._works(task, layout)
        is_room = ((layout.partials == 1) | fits(squeezing, task.capabilities)) & fits(
            exciting, task.capabilities
        )
        return each.only((layout.partials <= MAX_PARTIALS) & is_room)

    def _layout(self, task: Task, pixels: int) -> _Layout:
        mean, first, _ = parts_of(task)
        channels, lanes, members = image_shape(mean)[2], _lanes(mean), self.threads // self.vectors
        bands, depth = (
            ceil_div(channels, self.vectors * lanes),
            round_up(ceil_div(as_gemm(first).n, self.split), 4),
        )
        partials, hidden = bands * self.slices, depth * self.split
        gatherers = minimum(
            minimum(8, power_of_two_from(partials)), maximum(1, self.threads // power_of_two_from(hidden))
        )
        steps = ceil_div(pixels, members * self.slices)
        return _Layout(lanes, members, steps, bands, partials, depth, hidden, gatherers)

    def _works(self, task: Task, layout: _Layout) -> tuple[Work, Work]:
        """Of the kernel that leaves partial sums, if there are several, and of the last one."""
        (mean, first, second), size = parts_of(task), task.storage.itemsize
        images, pixels, _ = map(hint, image_shape(mean))
        loads, units = (
            layout.steps * max(1, mean.inputs[0].cost),
            ceil_div(layout.hidden, layout.members),
        )
        reducing = layout.lanes * (2 * log2(layout.members) + minimum(layout.members, self.threads // WARP))
        hiding = units * (2 * layout.lanes + 2 * log2(self.vectors) + 4 * first.outputs[0].cost)
        instructions = 30 + loads * (3 + 2 * layout.lanes) + reducing + hiding
        squeezing = Work(
            groups=images * layout.partials,
            threads=self.threads,
            registers=layout.lanes * (minimum(loads, IN_FLIGHT) * size / 4 + units + 1),
            round_trips=ceil_div(loads, IN_FLIGHT),
            loads=loads + units,
            instructions=instructions,
            code=instructions,
            group_bytes=maximum(32, self.vectors * layout.lanes * size)
            * (pixels / self.slices + layout.hidden),
            barriers=1 + (self.vectors > WARP),
            shared_bytes=4 * (self.threads * (3 * layout.lanes + 3 * units + 2) + layout.hidden),
        )
        units = ceil_div(layout.hidden, self.threads // layout.gatherers)
        loads = units * ceil_div(layout.partials, layout.gatherers)
        instructions = 30 + 3 * loads + units * (12 + 4 * first.outputs[0].cost)
        gathering = Work(
            0, self.threads, loads, 1, loads, instructions, instructions, 4 * loads * self.threads
        )
        gathering = gathering._replace(shared_bytes=4 * (self.threads * (2 * units + 2) + layout.hidden))
        start = Work._make(
            where(layout.partials > 1, *pair) for pair in zip(gathering, squeezing, strict=True)
        )
        columns = self.threads // self.split
        more = 40 + 2.5 * layout.depth + 3 * log2(self.split)
        exciting = start._replace(
            groups=images * ceil_div(as_gemm(second).n, columns),
            registers=start.registers + layout.depth,
            loads=start.loads + layout.depth / 4,
            instructions=start.instructions + more,
            code=start.code + more,
            group_bytes=start.group_bytes + columns * layout.hidden * size,
            barriers=start.barriers + 1,
        )
        return squeezing, exciting

    def is_default(self, task: Task) -> bool:
        return task.capabilities.is_gpu

    def microseconds(self, task: Task) -> float:
        """As for reductions, and more for barriers and for what one compute unit fetches."""
        layout = self._layout(task, hint(image_shape(parts_of(task)[0])[1]))
        squeezing, exciting = (
            microseconds("team reduce", work, task.capabilities)
            + 0.06 * work.barriers
            + work.group_bytes / 2e5
            for work in self._works(task, layout)
        )
        return (layout.partials > 1) * squeezing + exciting

    def trace(self, task: Task) -> Sequence[Builder]:
        mean, _, second = parts_of(task)
        layout = self._layout(task, image_shape(mean)[1])
        images, last = image_shape(mean)[0], Builder(task.capabilities, spends_registers=True)
        image, block = last.grid(
            self.threads, images, ceil_div(as_gemm(second).n, self.threads // self.split)
        )
        if layout.partials == 1:
            units, is_first = self._units(last, layout)
            excite = _Excite(last, task, layout, self.split, image, block, units)
            excite.run(self._squeeze(last, task, image, last.value(0), last.value(0)), is_first)
            return [last]

        k, partials = (
            Builder(task.capabilities, spends_registers=True),
            Memory((images, layout.partials, layout.hidden), np.dtype(np.float32)),
        )
        own_image, band, part = k.grid(self.threads, images, layout.bands, self.slices)
        units, is_first = self._units(k, layout)
        for unit, value in zip(units, self._squeeze(k, task, own_image, band, part), strict=True):
            index = Index(k, partials.shape, (own_image, band * self.slices + part, unit))
            partials.write(k, index, value, is_first & (unit < layout.hidden))

        team, member = divmod(last.thread, layout.gatherers)
        units = [team + first for first in range(0, layout.hidden, self.threads // layout.gatherers)]
        excite = _Excite(last, task, layout, self.split, image, block, units)
        places = [member + first for first in range(0, layout.partials, layout.gatherers)]
        terms = [
            [
                partials.at(
                    last, partials.shape, (image, n, unit), (unit < layout.hidden) & (n < layout.partials)
                )
                for n in places
            ]
            for unit in units
        ]
        last.start_loads(term for row in terms for term in row)
        sums = [pairwise(operator.add, row) for row in terms]
        excite.run(combine_in_team(last, sums, operator.add, layout.gatherers), member < 1)
        return [k, last]

    def _units(self, k: Builder, layout: _Layout) -> tuple[list[Expr], Expr]:
        """The hidden units that a thread squeezes for, and whether it is the first of those that do."""
        member, vector = divmod(k.thread, self.vectors)
        return [member + first for first in range(0, layout.hidden, layout.members)], vector < 1

    def _squeeze(self, k: Builder, task: Task, image: Expr, band: Expr, part: Expr) -> list[Expr]:
        """What the group's channels and pixels add to this thread's hidden units."""
        mean, first, _ = parts_of(task)
        _, pixels, count = shape = image_shape(mean)
        layout = self._layout(task, pixels)
        member, vector = divmod(k.thread, self.vectors)
        channels = [(band * self.vectors + vector) * layout.lanes + lane for lane in range(layout.lanes)]
        weight = as_gemm(first).b(1, layout.lanes)
        weights = [[weight(k, k.value(0), unit, c) for c in channels] for unit in self._units(k, layout)[0]]
        k.prefetch(value for row in weights for value in row)

        at_once = even_share(hint(layout.steps), IN_FLIGHT)
        totals = [k.variable(0.0) for _ in channels]
        for turn in k.range(ceil_div(layout.steps, at_once)):
            own = [
                ((turn * at_once + i) * self.slices + part) * layout.members + member for i in range(at_once)
            ]
            loaded = [
                [mean.inputs[0].at(k, shape, (image, n, c), (n < pixels) & (c < count)) for n in own]
                for c in channels
            ]
            k.start_loads(value for values in loaded for value in values)
            for total, values in zip(totals, loaded, strict=True):
                total.add(pairwise(operator.add, values))
        sums = combine_in_team(k, [x.get() for x in totals], operator.add, layout.members, self.vectors)
        share = KernelMath(k).ratio(1, pixels)
        dots = [_dot(sums, row) * share for row in weights]
        return combine_in_team(k, dots, operator.add, self.vectors)


class _Excite:
    """From the hidden units' sums to a block of the gate. Making it loads its weights."""

    def __init__(
        self,
        k: Builder,
        task: Task,
        layout: _Layout,
        split: int,
        image: Expr,
        block: Expr,
        units: Sequence[Expr],
    ) -> None:
        _, first, second = parts_of(task)
        self._k, self._hidden, self._split, self._units = k, layout.hidden, split, units
        self._inner, zero = Intercepted(first), k.value(0)
        self._first, gemm = as_gemm(self._inner.task), as_gemm(second)
        self._slots = [self._first.slot(k, zero, image, unit) for unit in units]
        place, share = divmod(k.thread, split)
        column, weight = block * ((k.thread.high + 1) // split) + place, gemm.b(1, layout.depth)
        self._depths = [share * layout.depth + i for i in range(layout.depth)]
        self._weights = [weight(k, zero, column, depth) for depth in self._depths]
        self._result = gemm.slot(k, zero, image, column, share < 1)
        k.prefetch([*self._weights, *operands_of([*self._slots, self._result])])

    def run(self, sums: Sequence[Expr], posts: Expr) -> None:
        k = self._k
        board = k.shared(np.float32, self._hidden)
        for unit, slot, total in zip(self._units, self._slots, sums, strict=True):
            value = k.select(unit < self._first.n, self._inner.through(slot, total), 0.0)
            k.store(board.buffer, unit, value, posts & (unit < self._hidden))
        k.barrier()
        own = _dot([board[depth] for depth in self._depths], self._weights)
        self._result.write(combine_in_team(k, [own], operator.add, self._split)[0])


def _lanes(mean: Task) -> int:
    return common_divisor(image_shape(mean)[2], mean.capabilities.vector_bytes // mean.storage.itemsize)


def _dot(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return pairwise(operator.add, [x * y for x, y in zip(a, b, strict=True)])
