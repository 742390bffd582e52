"""The kernels before and after the matmul. A thread takes one tile, for a few neighbouring channels."""

import functools
import math
import operator
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from litefuse._support.numeric import Array, Shape, ceil_div, round_up
from litefuse.ir.ops.linear import Conv
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import Work
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.reading import Reader
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Index, KernelMath, Memory
from litefuse.kernels.winograd.matrices import INPUT, OUTPUT, PATCH, TAPS, TILE
from litefuse.kernels.winograd.outliers import excess
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

POSITIONS = PATCH * PATCH
SMALLEST_TEAM = 8


class Spread(NamedTuple):
    threads: int
    lanes: int
    """Channels of one thread."""

    def team(self, channels: int) -> int:
        """How many threads add up their parts of a patch's excess."""
        return max(SMALLEST_TEAM, math.gcd(WARP, channels // self.lanes))

    def teams(self, channels: int) -> int:
        return ceil_div(channels // self.lanes, self.team(channels))


def tiles_of(task: Task) -> Shape:
    batch, height, width, _ = task.shape
    return batch, ceil_div(height, TILE), ceil_div(width, TILE)


def transform_work(task: Task, spread: Spread, channels: int, loads: int, stores: int) -> Work:
    """For a thread that makes so many accesses for each of its channels."""
    instructions = 30 + 4 * (loads + stores) + spread.lanes * (8 * POSITIONS + stores)
    return Work(
        groups=ceil_div(hint(math.prod(tiles_of(task))) * channels // spread.lanes, spread.threads),
        threads=spread.threads,
        registers=POSITIONS * spread.lanes + 16,
        round_trips=1,
        loads=loads + stores,
        instructions=instructions,
        code=instructions,
        group_bytes=spread.threads * loads * max(8, spread.lanes * task.storage.itemsize),
    )


def transform_input(
    task: Task, spread: Spread, patches: Memory, excesses: Memory, terms: Memory, contrast: float
) -> Builder:
    """From the 6×6 pixels around each tile, padding included, to its 36 values and each team's excess."""
    k, depth = Builder(task.capabilities), task.inputs[0].shape[3]
    team = spread.team(depth)
    tile, place, channels, exists = _share(k, task, spread, depth, team)
    number, down, across = k.unravel(tile, tiles_of(task))
    beyond = [
        start * TILE + TILE // 2 >= size for start, size in zip((down, across), task.shape[1:3], strict=True)
    ]
    own_terms = [[terms.at(k, terms.shape, (channel, i)) for i in range(2)] for channel in channels]
    k.prefetch(term for pair in own_terms for term in pair)
    firsts = [(number, down * TILE, across * TILE, channel) for channel in channels]
    squares = [
        [[_under_tap(k, task, first, y, x) for x in range(PATCH)] for y in range(PATCH)] for first in firsts
    ]
    parts = [
        excess(k, pixels, beyond, pair, contrast) for pixels, pair in zip(squares, own_terms, strict=True)
    ]
    own = k.select(exists, pairwise(operator.add, parts), 0.0)
    k.start_loads([own])
    k.evaluate([own])  # now, or the pixels would stay in registers to the end
    for channel, pixels in zip(channels, squares, strict=True):
        values = _on_both_sides(INPUT, pixels)
        for y, x in product(range(PATCH), repeat=2):
            patches.write(k, Index(k, patches.shape, (tile, y * PATCH + x, channel)), values[y][x], exists)
    (total,) = combine_in_team(k, [own], operator.add, team)
    excesses.write(k, Index(k, excesses.shape, (tile, place // team)), total, exists & (place % team < 1))
    return k


def transform_output(task: Task, spread: Spread, sums: Memory, excesses: Memory, weights: Reader) -> Builder:
    """From a tile's 36 sums to its 4×4 pixels, through the bias and the task's epilogue.

    `weights` are the convolution's own, for the tiles with an outlier or with sums that aren't finite.
    """
    k, (_, height, width, count) = Builder(task.capabilities), task.shape
    tile, _, channels, exists = _share(k, task, spread, count)
    number, down, across = k.unravel(tile, tiles_of(task))
    biases = [[bias.at(k, (count,), (channel,)) for bias in task.inputs[2:]] for channel in channels]
    k.prefetch(value for values in biases for value in values)

    def slot_at(y: Expr, x: Expr, channel: Expr) -> OutputSlot:
        wanted = exists & (y < height) & (x < width)
        return task.outputs[0].slot(k, task.shape, (number, y, x, channel), wanted)

    slots, values, corners = [], [], []
    for channel, bias in zip(channels, biases, strict=True):
        patch = [sums.at(k, sums.shape, (tile, position, channel)) for position in range(POSITIONS)]
        pixels = _on_both_sides(
            OUTPUT, [patch[start : start + PATCH] for start in range(0, POSITIONS, PATCH)]
        )
        corners += [pixels[i][j] for i, j in product((0, -1), repeat=2)]  # each sum is part of one of them
        for i, j in product(range(TILE), repeat=2):
            slots.append(slot_at(down * TILE + i, across * TILE + j, channel))
            values.append(sum(bias, pixels[i][j]))
    parts = [excesses.at(k, excesses.shape, (tile, team)) for team in range(excesses.shape[1])]
    total = pairwise(operator.add, parts)
    # With four lanes there are no registers left for the epilogue's operands until the sums are used up.
    k.start_loads([total, *values, *(operands_of(slots) if spread.lanes < 4 else [])])
    is_sound = k.is_finite(pairwise(operator.add, [total, *corners])) & (total <= 0.0)
    with k.when(is_sound):
        for slot, value in zip(slots, values, strict=True):
            slot.write(value)
    with k.when(~is_sound):
        for row in k.range(TILE):
            y, left = down * TILE + row, across * TILE
            totals = _direct_sums(k, task, weights, (number, y, left), channels)
            for j, (channel, bias, own) in product(range(TILE), zip(channels, biases, totals, strict=True)):
                slot_at(y, left + j, channel).write(sum(bias, own[j]))
    return k


def _direct_sums(
    k: Builder, task: Task, weights: Reader, first: Sequence[Expr], channels: Sequence[Expr]
) -> list[list[Expr]]:
    """A tile's row by the definition, in a loop that needs fewer registers than the transform."""
    (number, y, x), depth = first, task.inputs[0].shape[3]
    totals = [[k.variable(0.0) for _ in range(TILE)] for _ in channels]
    for source in k.range(depth):
        for tap_y, tap_x in product(range(TAPS), repeat=2):
            for own, channel in zip(totals, channels, strict=True):
                weight = weights(k, k.value(0), channel, source + (tap_y * TAPS + tap_x) * depth)
                for j, total in enumerate(own):
                    total.add(_under_tap(k, task, (number, y, x, source), tap_y, tap_x + j) * weight)
    return [[total.get() for total in own] for own in totals]


def _under_tap(k: Builder, task: Task, element: Sequence[Expr], tap_y: int, tap_x: int) -> Expr:
    """The input under a tap of the window of an output's pixel; zero in the padding."""
    assert isinstance(task.op, Conv)
    image, (number, y, x, channel) = task.inputs[0], element
    at = task.op.window.source(y, x, tap_y, tap_x)
    return image.at(k, image.shape, (number, *at, channel), KernelMath(k).inside(at, image.shape[1:3]))


def _share(
    k: Builder, task: Task, spread: Spread, channels: int, team: int = 1
) -> tuple[Expr, Expr, list[Expr], Expr]:
    """Set the launch size, with whole teams for each tile.

    Returns this thread's tile, its place among the tile's threads, its channels, and whether it has any.
    """
    vectors = channels // spread.lanes
    places = round_up(vectors, team)
    items = math.prod(tiles_of(task)) * places
    (group,) = k.grid(spread.threads, ceil_div(items, spread.threads))
    item = group * spread.threads + k.thread
    tile, place = divmod(k.min(item, items - 1), places)
    own = [k.min(place, vectors - 1) * spread.lanes + lane for lane in range(spread.lanes)]
    return tile, place, own, (item < items) & (place < vectors)


def _on_both_sides(matrix: Array, square: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """matrix @ square @ matrix.T"""
    columns = [_times(matrix, column) for column in zip(*square, strict=True)]
    return [_times(matrix, row) for row in zip(*columns, strict=True)]


def _times(matrix: Array, vector: Sequence[Expr]) -> list[Expr]:
    return [
        functools.reduce(operator.add, (x * factor for x, factor in zip(vector, row, strict=True) if factor))
        for row in matrix.tolist()
    ]
