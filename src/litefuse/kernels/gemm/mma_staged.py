"""Tensor cores fed through a ring of shared memory, for layers large enough to reuse what they load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.fragments import WarpTile
from litefuse.kernels.gemm.integers import RowSums
from litefuse.kernels.gemm.matrices import blocks, can_launch, with_matrices
from litefuse.kernels.gemm.operands import FP16, INT8, TF32, TF32_STEPS, Operands, adding_to
from litefuse.kernels.gemm.packing import TURN_BYTES
from litefuse.kernels.gemm.pipeline import Chunk, through_shared
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.gemm.stages import PaddedStages, Stages, SwizzledStages
from litefuse.kernels.gemm.tile import Tile, exchange_bytes
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.lang import Builder, Capabilities, Expr
from litefuse.lang.ir import WARP


class Ring(NamedTuple):
    """Both operands' stages, and a thread's pieces of each by (stage, turn)."""

    a: Stages
    b: Stages
    weights: Callable[[Expr, Expr], list[Chunk]]
    inputs: Callable[[Expr, Expr], list[Chunk]]
    gemm: Gemm
    """As `Gemm.shift`."""


def _stages_for(capabilities: Capabilities) -> type[Stages]:
    return PaddedStages if capabilities.matrix else SwizzledStages


def insist_on_staging(task: Task, kind: Operands) -> Gemm:
    gemm = kind.insist_on(task)
    insist(
        gemm.k > kind.turn - (kind is INT8) and gemm.m > 16 and gemm.n > 16,
        "the matmul is too small to stage",
    )
    insist(is_fixed(as_gemm(task).k), "it assumes a fixed depth")
    insist(gemm.a_cost <= 2, "the input is costly to compute")
    return gemm


@dataclass(frozen=True)
class StagedMma(SearchSpace):
    rows: int
    """Of the group's tile, as are `columns`."""
    columns: int
    depth: int
    """Of one stage."""
    warps_down: int
    warps_across: int
    split: int
    stages: int
    name = "staged mma"
    kind: ClassVar[Operands] = FP16
    # Rows, columns, and the warps down, across and along the depth.
    shapes: ClassVar[Sequence[tuple[int, int, int, int, int]]] = [
        (128, 128, 2, 4, 1), (128, 64, 4, 2, 1), (128, 64, 2, 2, 1), (64, 128, 2, 4, 1),
        (256, 64, 4, 2, 1), (64, 64, 2, 2, 1), (64, 64, 2, 2, 2), (64, 32, 2, 1, 2), (64, 32, 2, 1, 4),
        (32, 64, 1, 2, 4), (32, 32, 1, 1, 4), (32, 32, 1, 1, 8), (128, 32, 4, 1, 1),
    ]  # fmt: skip
    depths: ClassVar[Sequence[int]] = (32, 64, 128)

    @classmethod
    def settings(cls, task: Task) -> StagedMma:
        gemm = insist_on_staging(task, cls.kind)
        rows, columns, down, across, split, depth, most = combinations(
            cls.shapes, cls.depths, (3, 5) if task.capabilities.async_copy else (2,)
        )
        turns, chunks = ceil_div(gemm.k, depth), depth // cls.kind.vector
        each = cls(rows, columns, depth, down, across, split, minimum(most, turns + 1))
        return each.only(
            ((most <= 3) | (each.stages > 3))  # or it is the same twice
            & (depth >= (cls.kind.step if cls.kind is INT8 else 16) * split)
            & (depth < 2 * gemm.k)
            & (rows < 2 * gemm.m)
            & (columns < 2 * gemm.n)
            & (minimum(rows, columns) * chunks >= each._threads)
            & ((rows + columns) * chunks <= 12 * each._threads)
        )

    def weigh(self, task: Task) -> tuple[bool, float]:
        work = self.work(task)
        return can_launch(work, task.capabilities), self._microseconds(work, task)

    def _shared_bytes(self, capabilities: Capabilities) -> int:
        pitch = self.depth + _stages_for(capabilities).padding
        ring_bytes = self.kind.dtype.itemsize * self.stages * (self.rows + self.columns) * pitch
        return ring_bytes + exchange_bytes(self.rows, self.columns, self.split)

    @property
    def _threads(self) -> int:
        return WARP * self.warps_down * self.warps_across * self.split

    @property
    def _steps(self) -> int:
        """A warp's MMAs along one stage."""
        return self.depth // self.kind.step // self.split

    def work(self, task: Task) -> Work:
        gemm = as_gemm(task).hint
        turns = ceil_div(gemm.k, self.depth)
        rows, columns = self.rows // self.warps_down // 16, self.columns // self.warps_across // 8
        steps, sums, size = self._steps, 4 * rows * columns, self.kind.dtype.itemsize
        copies = staging_loads(gemm, self.rows, self.columns, self.kind.vector) * self.depth / self._threads
        reads = steps * (rows + columns / 2)
        unpacking = gemm.b_reading(1, self.kind.vector).arithmetic * self.columns * self.depth / self._threads
        each_turn = 10 + unpacking + copies * (6 if gemm.taps > 1 else 3) + reads + steps * rows * columns
        ending = 60 + sums * (2 + 2 * task.outputs[0].cost) / self.split + sums * 2 * (self.split > 1)
        work = Work(
            groups=gemm.batch * ceil_div(gemm.m, self.rows) * ceil_div(gemm.n, self.columns),
            threads=self._threads,
            registers=sums + 40,
            round_trips=1 + turns / (self.stages - 1),
            loads=turns * (copies + reads) + sums / 4 / self.split,
            instructions=turns * each_turn + ending,
            code=each_turn + 4 * copies * self.stages + ending,
            group_bytes=size * turns * self.depth * (self.rows + self.columns),
            mmas=turns * steps * rows * columns,
            barriers=turns + (self.split > 1),
            narrow_stores=sums / self.split * gemm.narrow_stores,
            shared_bytes=self._shared_bytes(task.capabilities),
        )
        return with_matrices(work, task.capabilities, blocks(rows, columns, 0)[1])

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return self._microseconds(self.work(task), task)

    def _microseconds(self, work: Work, task: Task) -> float:
        return microseconds(self.name, work, task.capabilities)

    def wants_wide(self, task: Task) -> bool:
        return self.depth * self.kind.dtype.itemsize > TURN_BYTES

    def trace(self, task: Task) -> Sequence[Builder]:
        k, gemm = Builder(task.capabilities), as_gemm(task)
        tile = Tile(k, gemm, self._threads, self.rows, self.columns, self.split)
        share, down, across, _ = k.unravel(k.thread, (self.split, self.warps_down, self.warps_across, WARP))
        height, width = self.rows // self.warps_down, self.columns // self.warps_across
        top, left = down * height, across * width
        fragments = WarpTile(k, height // 16, width // 8, gemm.result_bytes, gemm.sum_type)
        a_stages, b_stages = (
            _stages_for(k.capabilities)(k, self.kind.dtype, self.stages, lines, self.depth)
            for lines in (self.rows, self.columns)
        )
        b = gemm.b(wants_wide=self.wants_wide(task))

        def weights(stage: Expr, turn: Expr) -> list[Chunk]:
            return b_stages.pieces(
                stage,
                turn,
                lambda i, d: b(k, tile.batch, tile.left + fragments.column(i), d),
                gemm.b_is_transposed,
            )

        def inputs(stage: Expr, turn: Expr) -> list[Chunk]:
            return a_stages.pieces(
                stage, turn, lambda i, d: gemm.a(k, tile.batch, tile.top + i, d), gemm.a_is_transposed
            )

        k.prefetch(tile.hold(fragments.places(top, left), share))
        ring, turns = Ring(a_stages, b_stages, weights, inputs, gemm), ceil_div(gemm.k, self.depth)
        if k.capabilities.ldmatrix:
            chunks = [(step * self.split + share) * 2 for step in range(self._steps)]
            self._multiply_all(k, ring, turns, fragments, (top, left), chunks)
        else:
            self._multiply_lines(k, ring, turns, fragments, (top, left), share)
        tile.write()
        return [k]

    def _multiply_lines(
        self, k: Builder, ring: Ring, turns: int, fragments: WarpTile, corner: tuple[Expr, Expr], share: Expr
    ) -> None:
        """Each warp of a split takes one run of a stage's depths."""
        own, sizes = (
            self.depth // self.split,
            (self.rows // self.warps_down, self.columns // self.warps_across),
        )
        run = min(own, self.kind.turn)
        with adding_to(k, fragments.sums, ring.gemm) as add:

            def multiply(stage: Expr) -> None:
                for first in range(0, own, run):
                    chunk = (share * own + first) // self.kind.vector
                    a, b = zip((ring.a, ring.b), corner, sizes, strict=True)
                    add(*(stages.read(stage, line, count, chunk, run) for stages, line, count in (a, b)))

            through_shared(k, turns, self.stages, ring.weights, ring.inputs, multiply)

    def _multiply_all(
        self,
        k: Builder,
        ring: Ring,
        turns: int,
        fragments: WarpTile,
        corner: tuple[Expr, Expr],
        chunks: list[Expr],
    ) -> None:
        """`corner` is the warp's place in the tile, and `chunks` where its steps start."""
        (top, left), lane = corner, k.thread % WARP
        together = TF32_STEPS if self.kind is TF32 else 1
        row_sums = RowSums(k, ring.gemm.shift, fragments.sums)

        def multiply(stage: Expr) -> None:
            def load(stages: Stages, line: Expr, chunks: list[Expr]) -> list[list[Expr]]:
                return [k.load_matrices(stages.shared, stages.index(stage, line, x)) for x in chunks]

            for first in range(0, len(chunks), together):
                run = chunks[first : first + together]
                a = [
                    load(ring.a, top + 16 * i + lane % 16, [x + lane // 16 for x in run])
                    for i in range(len(fragments.sums))
                ]
                for i, steps in enumerate(a):
                    row_sums.add(i, steps[0])
                for j in range(0, len(fragments.sums[0]), 2):
                    two = load(
                        ring.b, left + 8 * j + lane // 16 * 8 + lane % 8, [x + lane // 8 % 2 for x in run]
                    )
                    for (i, sums), half in product(enumerate(fragments.sums), range(2)):
                        b = [x for step in two for x in step[2 * half : 2 * half + 2]]
                        k.mma(sums[j + half], [x for step in a[i] for x in step], b, ring.gemm.b_floats)

        through_shared(k, turns, self.stages, ring.weights, ring.inputs, multiply)
        row_sums.finish()


class StagedIntegerMma(StagedMma):
    name = "staged integer mma"
    kind = INT8
    depths = (16, 32, 64)


class StagedFloatMma(StagedMma):
    name = "staged float mma"
    kind = TF32
    shapes = (
        (128, 64, 4, 2, 1), (64, 128, 2, 4, 1), (128, 32, 4, 1, 1), (128, 32, 4, 1, 2), (64, 64, 2, 2, 1),
        (64, 64, 2, 2, 2), (64, 32, 2, 1, 2), (64, 32, 2, 1, 4), (32, 64, 1, 2, 2),
        (32, 64, 1, 2, 4), (32, 32, 1, 1, 4), (32, 32, 1, 1, 8), (32, 32, 2, 1, 4), (16, 32, 1, 1, 4),
    )  # fmt: skip

    def work(self, task: Task) -> Work:
        work = super().work(task)
        return work._replace(registers=work.registers + 24 * minimum(self._steps, TF32_STEPS))


def staging_loads(gemm: Gemm, rows: int, columns: int, chunk: int) -> float:
    """A group's loads for each depth. Those that can't be copied whole pass through registers, at a price."""
    run = min(chunk, gemm.a_run)
    is_plain = gemm.a_cost == 1 and run == chunk
    b = gemm.b_reading(1, chunk).loads
    return rows * gemm.a_cost / run * (1 if is_plain else 2) + columns * b * (1 if b * chunk <= 1 else 2)
