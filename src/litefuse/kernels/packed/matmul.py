"""Many rows by quantised weights, as in a prompt's prefill.

The input and the weights, still packed, come through a ring of shared memory. Each warp dequantises a strip
of 16 columns in its registers, once for all of the tile's rows. So the sums come out transposed, and pass
through shared memory on their way to the epilogue.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds, weighted
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.pipeline import Chunk, through_shared
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.gemm.quantized import PackedLayout, PackedWeights, read_tile
from litefuse.kernels.gemm.stages import SwizzledStages
from litefuse.kernels.packed.layers import Layers, Result
from litefuse.kernels.search_space import SearchSpace, combinations, maximum, minimum, where
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space, Variable
from litefuse.lang.ir import WARP

STRIP, STEP, VECTOR = 16, 16, 8
"""Columns of a warp, depths of an MMA, and results that a thread writes side by side."""
ADDING_THREADS = 256

# Rows, columns, and the warps along the depth.
SHAPES = [
    (128, 256, 1), (128, 128, 1), (128, 64, 1), (128, 64, 2), (64, 256, 1), (64, 128, 1), (64, 128, 2),
    (64, 64, 1), (64, 64, 2), (32, 128, 1), (32, 128, 2), (32, 64, 1), (32, 64, 2), (32, 64, 4),
    (16, 128, 1), (16, 64, 1), (16, 64, 2), (16, 64, 4),
]  # fmt: skip


def _weights(gemm: Gemm) -> PackedWeights:
    assert gemm.packed
    return gemm.packed


class _Stages:
    """Stages of the words or the scales of a tile's strips. Each matmul's are padded to whole copies."""

    def __init__(self, k: Builder, sources: list[Memory], stages: int, strips: int, runs: int) -> None:
        self._k, self._sources, self._shape = k, sources, (strips, runs, sources[0].shape[2])
        self._vector = 16 // sources[0].dtype.itemsize
        self._size = round_up(strips * runs * self._shape[2], self._vector * (k.thread.high + 1))
        self._shared = k.shared(sources[0].dtype, stages * len(sources) * self._size)

    def _start(self, stage: Expr, matmul: Expr | int) -> Expr:
        return (stage * len(self._sources) + matmul) * self._size

    def chunks(self, stage: Expr, across: Expr, turn: Expr) -> list[Chunk]:
        k, (strips, runs, _), found = self._k, self._shape, []
        for first, (number, source) in product(
            range(0, self._size, self._vector * (k.thread.high + 1)), enumerate(self._sources)
        ):
            offset = k.thread * self._vector + first
            strip, run, inner = k.unravel(offset, self._shape)
            at = across * strips + strip, turn * runs + run
            values = [read_tile(k, source, (*at, inner + i), strip < strips) for i in range(self._vector)]
            found.append(Chunk(self._shared, self._start(stage, number) + offset, values))
        return found

    def read(self, stage: Expr, matmul: Expr, at: Sequence[Expr]) -> Expr:
        return self._k.load(self._shared.buffer, self._start(stage, matmul) + self._k.ravel(at, self._shape))


@dataclass(frozen=True)
class PackedMma(SearchSpace):
    rows: int
    """Of the group's tile, as are `columns`. A gated pair has half of those each."""
    columns: int
    depth: int
    """Of one stage."""
    split: int
    """Warps along the depth."""
    stages: int
    parts: int
    """Groups along the depth. If there are several, a second kernel adds their sums."""
    name = "packed mma"

    @classmethod
    def settings(cls, task: Task) -> PackedMma:
        layers = Layers(task)
        for x in layers.gemms:
            FP16.insist_on(x.task)
            insist(x.packed is not None, "the weights aren't quantised")
            insist(not _weights(x).has_zero_points, "the weights have zero points")
        insist(task.capabilities.fragments, "it unpacks weights into fragments, whose layout is opaque here")
        gemm, weights = layers.gemms[0].hint, list(map(_weights, layers.gemms))
        insist(gemm.batch == 1, "the convolution has groups")
        insist(gemm.a_cost <= 2, "the input is costly to compute")
        kinds = {(x.layout, x.has_blocks and x.block_scales.dtype) for x in weights}
        insist(len(kinds) == 1, "the two layers' weights differ in type")
        layout = weights[0].layout
        rows, columns, split, depth, most, parts = combinations(
            SHAPES, (64, 128, 256), (3, 4, 6) if task.capabilities.async_copy else (2,), (1, 2, 4, 8)
        )
        turns = ceil_div(gemm.k, depth * parts)
        each = cls(rows, columns, depth, split, minimum(most, turns + 1), parts)
        return each.only(
            ((most <= 3) | (each.stages > where(most == 4, 3, 4)))  # or it is the same twice
            & (depth % (split * layout.depths) == 0)
            & (depth % (layout.block * layout.joined_blocks if weights[0].has_blocks else 1) == 0)
            & ((depth == 64) | (depth < 2 * gemm.k) | (depth == layout.depths))
            & (rows * depth % (8 * each._threads) == 0)
            & (rows * depth <= 64 * each._threads)
            & ((rows == 16) | (rows < 2 * gemm.m))
            & ((columns == 64) | (columns < 2 * gemm.n * len(weights)))
            & (
                (parts == 1)
                | (
                    (len(weights) == 1)
                    & (turns >= 2)
                    & (each._groups(layers) <= 2 * task.capabilities.compute_units)
                )
            )
            & (each._threads <= task.capabilities.max_threads)
            & (each._shared_bytes(layers) <= task.capabilities.shared_bytes)
        )

    @property
    def _threads(self) -> int:
        return WARP * self.columns // STRIP * self.split

    def _groups(self, layers: Layers) -> int:
        gemm = layers.gemms[0].hint
        return ceil_div(gemm.m, self.rows) * ceil_div(gemm.n * len(layers.gemms), self.columns) * self.parts

    def _shared_bytes(self, layers: Layers) -> int:
        weights, copy = _weights(layers.gemms[0]), 16 * self._threads * len(layers.gemms)
        layout, elements = weights.layout, self.columns * self.depth
        stage = 2 * self.rows * self.depth + round_up(elements * layout.integers.bits // 8, copy)
        if weights.has_blocks:
            stage += round_up(elements // layout.block * weights.block_scales.dtype.itemsize, copy)
        is_direct = (self.parts > 1) & (self.split == 1)
        return (
            1024 + self.stages * stage + where(is_direct, 0, 4 * self.split * self.rows * (self.columns + 4))
        )

    def work(self, task: Task) -> Work:
        layers = Layers(task)
        gemm, weights = layers.gemms[0].hint, _weights(layers.gemms[0])
        turns, steps = ceil_div(gemm.k, self.depth * self.parts), self.depth // self.split // STEP
        stage_bytes = self.depth * (2 * self.rows + self.columns * weights.layout.integers.bits / 8)
        copies = stage_bytes / 16 / self._threads
        copies += self.rows * self.depth / 8 / self._threads * (2 * gemm.a_cost * 8 / gemm.a_run - 2)
        each_turn = 20 + copies * (6 if gemm.taps > 1 else 3) + steps * (14 + 4 * weights.has_blocks)
        results = self.rows * self.columns / self._threads
        ending = 60 + self.rows / 2 + results * (2 + 2 * task.outputs[0].cost * (self.parts == 1))
        return Work(
            groups=self._groups(layers),
            threads=self._threads,
            registers=self.rows / 2 + 4 * steps + 8,
            round_trips=1 + turns / (self.stages - 1),
            loads=turns * copies,
            instructions=turns * each_turn + ending,
            code=each_turn + 4 * copies * self.stages + ending,
            group_bytes=turns * stage_bytes + 4 * self.rows * self.columns * (self.parts > 1),
            mmas=turns * steps * self.rows / 8,
            barriers=turns,
            shared_bytes=self._shared_bytes(layers),
        )

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        gemm, capabilities = Layers(task).gemms[0].hint, task.capabilities
        adding = weighted("sum of parts", [1, self.parts * gemm.m * gemm.n / 1e6], capabilities)
        # No setting is quicker than its weights come from memory.
        nbytes = sum(_weights(each).nbytes for each in Layers(task).gemms)
        reading = weighted("reading weights", [1, nbytes / 1e6], capabilities)
        multiplying = microseconds(self.name, self.work(task), capabilities)
        return maximum(multiplying, reading) + (self.parts > 1) * adding

    def trace(self, task: Task) -> Sequence[Builder]:
        k, layers = Builder(task.capabilities), Layers(task)
        gemm, weights = layers.gemms[0], list(map(_weights, layers.gemms))
        width, layout = self.columns // len(weights), weights[0].layout
        strips, turns = width // STRIP, ceil_div(gemm.k, self.depth * self.parts)
        part, across, down = k.grid(
            self._threads, self.parts, ceil_div(gemm.n, width), ceil_div(gemm.m, self.rows)
        )
        share, matmul, strip, line, quarter = k.unravel(k.thread, (self.split, len(weights), strips, 8, 4))
        top, left, zero = down * self.rows, across * width, k.value(0)

        inputs = SwizzledStages(k, FP16.dtype, self.stages, self.rows, self.depth)
        tables = [_Stages(k, [x.words for x in weights], self.stages, strips, self.depth // layout.depths)]
        if weights[0].has_blocks:
            runs = self.depth // (layout.block * layout.joined_blocks)
            tables.append(_Stages(k, [x.block_scales for x in weights], self.stages, strips, runs))
        sums = [k.variable(0.0) for _ in range(self.rows // 2)]
        places = self._places(k, width)
        results = (
            [layers.result(k, top + row, left + column, inside) for row, column, inside in places]
            if self.parts == 1
            else []
        )
        k.prefetch(x for result in results[:VECTOR] for x in result.operands)

        def multiply(stage: Expr) -> None:
            starts = [
                share * (self.depth // self.split) + i for i in range(0, self.depth // self.split, STEP)
            ]
            steps = [
                _fragment(k, layout, tables, stage, matmul, strip * STRIP + line, start + quarter * 2)
                for start in starts
            ]
            k.start_loads(x for step in steps for x in step)
            self._multiply(k, sums, inputs, stage, list(zip(starts, steps, strict=True)))

        through_shared(
            k,
            turns,
            self.stages,
            lambda stage, turn: [
                x for each in tables for x in each.chunks(stage, across, part * turns + turn)
            ],
            lambda stage, turn: inputs.pieces(
                stage, part * turns + turn, lambda i, d: gemm.a(k, zero, top + i, d)
            ),
            multiply,
            finish=lambda: self._finish(k, sums),
        )

        own = [
            (first + quarter * 2 + odd, matmul * width + strip * STRIP + lower + line)
            for first, lower, odd in product(range(0, self.rows, 8), (0, 8), range(2))
        ]
        values = [[x.get()] for x in sums]
        if self.parts > 1 and self.split == 1:
            places = [(row, column, k.value(True)) for row, column in own]
        else:
            pitch = self.columns + 4  # off the banks of the rows above
            board = k.shared(np.float32, self.split * self.rows * pitch)
            for (row, column), (value,) in zip(own, values, strict=True):
                board[(share * self.rows + row) * pitch + column] = value
            k.start_loads(x for result in results[: 2 * VECTOR] for x in result.operands)
            k.barrier()

            def total(row: Expr, column: Expr) -> Expr:
                shares = [(i * self.rows + row) * pitch + column for i in range(self.split)]
                return pairwise(operator.add, [k.load(board.buffer, x) for x in shares])

            values = [
                [total(row, column + i * width) for i in range(len(weights))] for row, column, _ in places
            ]
        if self.parts == 1:
            _write(k, results, values)
            return [k]
        partial = Memory((self.parts, gemm.m, round_up(gemm.n, width)), np.dtype(np.float32))
        buffer = k.parameter(partial, partial.dtype, partial.size, Space.OUTPUT)
        k.evaluate(value for (value,) in values)
        for (row, column, inside), (value,) in zip(places, values, strict=True):
            at = k.ravel((part, top + row, left + column), partial.shape)
            k.store(buffer, at, value, inside & (top + row < gemm.m))
        return [k, _adding_up(task, partial)]

    def _places(self, k: Builder, width: int) -> list[tuple[Expr, Expr, Expr]]:
        """The row and column of each result that a thread writes, and whether it is in the tile."""
        vectors = (
            divmod(k.thread + i, width // VECTOR)
            for i in range(0, self.rows * width // VECTOR, self._threads)
        )
        return [
            (k.min(row, self.rows - 1), vector * VECTOR + i, row < self.rows)
            for row, vector in vectors
            for i in range(VECTOR)
        ]

    def _multiply(
        self,
        k: Builder,
        sums: list[Variable],
        inputs: SwizzledStages,
        stage: Expr,
        steps: list[tuple[Expr, list[Expr]]],
    ) -> None:
        """Each step is its first depth in the stage, and its fragment of the weights."""
        lane = k.thread % WARP
        for (start, fragment), first in product(steps, range(0, self.rows, 16)):
            at = inputs.index(stage, first + lane // 16 * 8 + lane % 8, start // 8 + lane // 8 % 2)
            two = k.load_matrices(inputs.shared, at)
            for half in range(2):
                k.mma(sums[first // 2 + 4 * half :][:4], fragment, two[2 * half : 2 * half + 2])

    def _finish(self, k: Builder, sums: list[Variable]) -> None:
        """Ends the use of a stage."""


class PackedWarpgroupMma(PackedMma):
    name = "packed warpgroup mma"

    @classmethod
    def settings(cls, task: Task) -> PackedWarpgroupMma:
        insist(task.capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        return cls(*vars(PackedMma.settings(task)).values())

    def _multiply(
        self,
        k: Builder,
        sums: list[Variable],
        inputs: SwizzledStages,
        stage: Expr,
        steps: list[tuple[Expr, list[Expr]]],
    ) -> None:
        for first in range(0, len(steps), 2):  # the next two are dequantised while these are multiplied
            batch = steps[first : first + 2]
            k.evaluate(x for _, fragment in batch for x in fragment)
            k.warpgroup_mma(
                sums, [(fragment, inputs.lines(stage, k.value(0), start // 8)) for start, fragment in batch]
            )

    def _finish(self, k: Builder, sums: list[Variable]) -> None:
        k.warpgroup_wait(0, sums)


def _fragment(
    k: Builder,
    layout: PackedLayout,
    tables: list[_Stages],
    stage: Expr,
    matmul: Expr,
    column: Expr,
    depth: Expr,
) -> list[Expr]:
    """A thread's four registers of one step, from its first column and depth in the stage."""
    words, *scales = tables

    def weight(column: Expr, depth: Expr) -> Expr:
        at, bit = layout.locate(column, depth)
        value = k.bit_field(words.read(stage, matmul, at), bit, *layout.integers)
        return value * scales[0].read(stage, matmul, layout.locate_scale(column, depth)) if scales else value

    return [
        k.half2(weight(column + lower, depth + later), weight(column + lower, depth + later + 1))
        for later, lower in product((0, 8), repeat=2)
    ]


def _write(k: Builder, results: list[Result], sums: list[list[Expr]]) -> None:
    for start in range(0, len(results), 4 * VECTOR):
        for result, own in list(zip(results, sums, strict=True))[start : start + 4 * VECTOR]:
            result.write(own)
        k.evaluate([])  # ends the run of stores, so that the next one's operands take no registers yet


def _adding_up(task: Task, partial: Memory) -> Builder:
    k, (parts, rows, columns) = Builder(task.capabilities), partial.shape
    (group,) = k.grid(ADDING_THREADS, ceil_div(rows * columns, 4 * ADDING_THREADS))
    row, vector = divmod(group * ADDING_THREADS + k.thread, columns // 4)
    own = [vector * 4 + i for i in range(4)]
    results = [Layers(task).result(k, row, column) for column in own]
    k.prefetch(x for result in results for x in result.operands)
    shares = [
        [partial.at(k, partial.shape, (i, row, column), row < rows) for i in range(parts)] for column in own
    ]
    _write(k, results, [[pairwise(operator.add, each)] for each in shares])
    return k
