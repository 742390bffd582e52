"""Tiles of floats in shared memory, for large layers in fp32 or without tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.fma_direct import RUN, ThreadSums, beside_tensor_cores
from litefuse.kernels.gemm.operands import insist_on_kind
from litefuse.kernels.gemm.packing import COLUMNS
from litefuse.kernels.gemm.pipeline import Chunk, through_shared
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.tile import Sum, Tile, exchange_bytes
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.lang import Builder, Expr


@dataclass(frozen=True)
class StagedFma(SearchSpace):
    rows: int
    """Of the group's tile, as are `columns`."""
    columns: int
    depth: int
    """Of one stage."""
    thread_rows: int
    thread_columns: int
    split: int
    stages: int
    name = "staged fma"
    as_bytes: ClassVar[bool] = False

    @classmethod
    def settings(cls, task: Task) -> StagedFma:
        gemm, capabilities = as_gemm(task).hint, task.capabilities
        insist_on_kind(gemm, cls.as_bytes)
        insist(gemm.k > 16 and gemm.m > 16 and gemm.n > 16, "the matmul is too small to stage")
        insist(is_fixed(as_gemm(task).k), "it assumes a fixed depth")
        insist(gemm.a_cost <= 2, "the input is costly to compute")
        tiles = [(128, 128), (128, 64), (128, 32), (64, 64), (64, 32), (32, 64), (32, 32)]
        own = [(8, 8), (8, 4), (4, 4)]
        rows, columns, thread_rows, thread_columns, split, depth, stages = combinations(
            tiles, own, (1, 2, 4, 8), (16, 32, 64), [3 if capabilities.async_copy else 2]
        )
        each = cls(rows, columns, depth, thread_rows, thread_columns, split, stages)
        threads = each._threads
        return each.only(
            (threads >= 128)
            & (threads <= min(256, capabilities.max_threads))
            & (8 * split <= depth)
            & (depth <= 32 * split)
            & (minimum(rows, columns) * depth >= RUN * threads)
            & ((rows + columns) * depth <= 32 * threads)
            & (rows < 2 * gemm.m)
            & (columns < 2 * gemm.n)
            & (each._shared_bytes <= capabilities.shared_bytes)
        )

    @property
    def _shared_bytes(self) -> int:
        ring_bytes = 4 * self.stages * (self.rows * (self.depth + RUN) + self.columns * self.depth)
        return ring_bytes + exchange_bytes(self.rows, self.columns, self.split)

    @property
    def _threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns) * self.split

    def work(self, task: Task) -> Work:
        gemm = as_gemm(task).hint
        turns, sums = ceil_div(gemm.k, self.depth), self.thread_rows * self.thread_columns
        b = gemm.b_reading(RUN, 1)
        copies = (
            (self.rows * gemm.a_cost / min(RUN, gemm.a_run) + self.columns * b.loads)
            * self.depth
            / self._threads
        )
        depths = self.depth // self.split
        reads = depths * (self.thread_rows + self.thread_columns) / RUN
        each_turn = 10 + copies * (6 if gemm.taps > 1 else 3) + reads + depths * sums
        if beside_tensor_cores(task):  # its weights are apart, and pass through registers to be converted
            each_turn += 4 * (self.rows + self.columns) * self.depth / self._threads
        each_turn += b.arithmetic * self.columns * self.depth / self._threads
        ending = 60 + sums * (2 + 2 * task.outputs[0].cost) / self.split + sums * 2 * (self.split > 1)
        return Work(
            groups=gemm.batch * ceil_div(gemm.m, self.rows) * ceil_div(gemm.n, self.columns),
            threads=self._threads,
            registers=sums + 50,
            round_trips=1 + turns / (self.stages - 1),
            loads=turns * (copies + reads / 2),
            instructions=turns * each_turn + ending,
            code=each_turn + ending,
            group_bytes=task.storage.itemsize * gemm.k * (self.rows + self.columns),
            barriers=turns + (self.split > 1),
            narrow_stores=sums / self.split * gemm.narrow_stores,
            shared_bytes=self._shared_bytes,
        )

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def is_default(self, task: Task) -> bool:
        """On a CPU the caches already do what shared memory is for."""
        return task.capabilities.is_gpu

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities), as_gemm(task)
        threads, pitch = self._threads, self.depth + RUN  # the spare run keeps rows off each other's banks
        tile = Tile(k, gemm, threads, self.rows, self.columns, self.split)
        downs, acrosses = self.rows // self.thread_rows, self.columns // self.thread_columns
        share, down, across = k.unravel(k.thread, (self.split, downs, acrosses))
        rows = [down + i * downs for i in range(self.thread_rows)]
        columns = [(across + j // RUN * acrosses) * RUN + j % RUN for j in range(self.thread_columns)]
        own, dtype = ThreadSums(k, gemm, len(rows), len(columns)), np.uint32 if self.as_bytes else np.float32
        a_stages = k.shared(dtype, self.stages * self.rows * pitch)
        b_stages = k.shared(dtype, self.stages * self.depth * self.columns)
        b = gemm.b(COLUMNS, 1)  # it copies runs of columns, even where tensor cores would set the layout

        def runs(lines: int, length: int) -> list[tuple[Expr, Expr]]:
            """The line and start of each run that this thread brings in."""
            places = (
                divmod(k.thread + first, length // RUN) for first in range(0, lines * length // RUN, threads)
            )
            return [(line, run * RUN) for line, run in places]

        def weights(stage: Expr, turn: Expr) -> list[Chunk]:
            return [
                Chunk(
                    b_stages,
                    (stage * self.depth + depth) * self.columns + column,
                    [b(k, tile.batch, tile.left + column + i, turn * self.depth + depth) for i in range(RUN)],
                )
                for depth, column in runs(self.depth, self.columns)
            ]

        def inputs(stage: Expr, turn: Expr) -> list[Chunk]:
            return [
                Chunk(
                    a_stages,
                    (stage * self.rows + row) * pitch + depth,
                    [
                        gemm.a(k, tile.batch, tile.top + row, turn * self.depth + depth + i)
                        for i in range(RUN)
                    ],
                )
                for row, depth in runs(self.rows, self.depth)
            ]

        def multiply(stage: Expr) -> None:
            steps = self.depth // RUN // self.split
            for step in k.range(steps, unroll=min(steps, 4)):
                depths = [(share * steps + step) * RUN + i for i in range(RUN)]
                own.add(
                    [a_stages[(stage * self.rows + row) * pitch + depth] for row in rows for depth in depths],
                    [
                        b_stages[(stage * self.depth + depth) * self.columns + c]
                        for c in columns
                        for depth in depths
                    ],
                )

        places = [
            Sum(row, column, own.sums[i][j]) for i, row in enumerate(rows) for j, column in enumerate(columns)
        ]
        k.prefetch(tile.hold(places, share))
        through_shared(k, ceil_div(gemm.k, self.depth), self.stages, weights, inputs, multiply)
        own.finish()
        tile.write()
        return [k]


class StagedDot(StagedFma):
    name = "staged dot"
    as_bytes = True
