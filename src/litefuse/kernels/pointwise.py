"""Any formula: each thread computes a few neighbouring elements, which share most of their loads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from litefuse._support.numeric import Shape, ceil_div, power_of_two_from
from litefuse.ir.formula import MAX_UNROLLED, Formula
from litefuse.ir.ops.movement import Concat
from litefuse.ir.sizes import common_divisor, hint
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.epilogue import operands_of
from litefuse.kernels.views import Computed, Index, Reshaped, View
from litefuse.lang import Builder

MAX_LOADS = 450
"""Of one thread, counted in elements. More would spill its registers, and take long to compile."""


@dataclass(frozen=True)
class Pointwise(Candidate):
    lanes: int
    """Elements of a thread along the last axis."""
    pixels: int
    """The same along the axis before it."""
    threads: int
    name = "pointwise"

    @classmethod
    def propose(cls, task: Task) -> Iterator[Pointwise]:
        insist(isinstance(task.op, Formula), "the operator has no formula")
        view, (_, width, channels) = _view(task), _shape(task)
        reads = _widest_window(view)
        widest = 1 if reads > MAX_UNROLLED else task.capabilities.vector_bytes // task.storage.itemsize
        most = task.capabilities.max_threads
        if not task.capabilities.is_gpu:
            yield cls(common_divisor(channels, widest), 1, min(64, most))
            return
        for lanes in (n for n in (1, 2, 4, 8) if n <= widest and channels % n == 0):
            for pixels in (1, 2, 4) if 4 <= reads <= MAX_UNROLLED else (1,):
                if lanes * pixels == 1 or (
                    pixels <= width and lanes * view.cost * (pixels + 1) / 2 <= MAX_LOADS
                ):
                    needed = max(64, power_of_two_from(math.prod(task.shape) // (lanes * pixels)))
                    sizes = [n for n in (64, 128, 256) if n <= min(needed, most)] or [most]
                    yield from (cls(lanes, pixels, threads) for threads in sizes)

    def work(self, task: Task) -> Work:
        outer, width, channels = map(hint, _shape(task))
        items = outer * ceil_div(width, self.pixels) * channels // self.lanes
        cost, epilogue = _view(task).cost, task.outputs[0].cost * self.pixels
        loads = cost * (0.75 + 0.25 * self.pixels)
        instructions = 20 + loads * (4 + self.lanes) + self.lanes * (cost * self.pixels / 2 + 2 * epilogue)
        return Work(
            groups=ceil_div(items, self.threads),
            threads=self.threads,
            registers=min(200, loads * self.lanes * task.storage.itemsize / 4 + self.lanes * self.pixels),
            round_trips=1,
            loads=loads + epilogue / 2,
            instructions=instructions,
            code=instructions,
            group_bytes=self.threads * loads * max(8, self.lanes * task.storage.itemsize) / 2,
            narrow_stores=self.pixels * (self.pixels > 1 and channels * task.storage.itemsize < 64),
        )

    def estimate(self, task: Task) -> float:
        return microseconds(Pointwise.name, self.work(task), task.capabilities)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def trace(self, task: Task) -> Sequence[Builder]:
        k, view = Builder(task.capabilities), _view(task)
        outer, width, channels = shape = _shape(task)
        tiles = outer, ceil_div(width, self.pixels), channels // self.lanes
        items = math.prod(tiles)
        (group,) = k.grid(self.threads, ceil_div(items, self.threads))
        item = group * self.threads + k.thread
        row, tile, vector = k.unravel(k.min(item, items - 1), tiles)
        values, slots = [], []
        for x in (tile * self.pixels + pixel for pixel in range(self.pixels)):
            for lane in range(self.lanes):
                at = row, x, vector * self.lanes + lane
                values.append(view.read(k, Index(k, shape, at), x < width))
                slots.append(task.outputs[0].slot(k, shape, at, (item < items) & (x < width)))
        k.prefetch(values + operands_of(slots))
        for slot, value in zip(slots, values, strict=True):
            slot.write(value)
        return [k]


class AlignedConcat(Pointwise):
    """Every vector of the result lies within one input."""

    name = "aligned concat"

    @classmethod
    def propose(cls, task: Task) -> Iterator[Pointwise]:
        assert isinstance(task.op, Concat)
        widths = [math.prod(view.shape[task.op.axis :]) for view in task.inputs]
        insist(common_divisor(*widths) % 4 == 0, f"the parts' widths {widths} aren't all multiples of 4")
        return (each for each in super().propose(task) if common_divisor(*widths) % each.lanes == 0)


class GeneralConcat(Pointwise):
    """One element a thread, so parts may have any width."""

    name = "general concat"

    @classmethod
    def propose(cls, task: Task) -> Iterator[Pointwise]:
        yield cls(1, 1, min(128, task.capabilities.max_threads))

    def estimate(self, task: Task) -> float:
        return math.inf  # the last resort


def _view(task: Task) -> Computed:
    assert isinstance(task.op, Formula)
    if Computed not in task.notes:
        task.notes[Computed] = Computed(task.shape, task.op, task.inputs)
    view: Computed = task.notes[Computed]
    return view


def _widest_window(view: View) -> int:
    if isinstance(view, Computed):
        return max(view.op.likely_reads, *map(_widest_window, view.inputs))
    return _widest_window(view.inner) if isinstance(view, Reshaped) else 1


def _shape(task: Task) -> Shape:
    """The output as rows, pixels and channels; or as one run, where no window needs it otherwise."""
    if len(task.shape) < 2 or (common_divisor(task.shape[-1]) % 4 and _widest_window(_view(task)) == 1):
        return 1, 1, math.prod(task.shape)
    return math.prod(task.shape[:-2]), *task.shape[-2:]
