"""A norm that is applied after its dense layer: norm(x) W is (x W - mean(x) sum(W)) / deviation(x).

So the matmul takes x as it lies in memory, and the tensor cores add up each row and its squares on the side.
What cancels here is lost to float32, and so is far less than what x lost when it was stored as fp16.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from litefuse._support.numeric import Array
from litefuse.ir.ops.rows import LayerNorm
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, FusionPattern, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.epilogue import Epilogue, OutputSlot
from litefuse.kernels.fused.parts import is_pointwise, parts_of, unshaped, views_of
from litefuse.kernels.gemm.mma_direct import DirectMma
from litefuse.kernels.gemm.operands import multiply
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.kernels.gemm.tile import Combine, Tile, Watcher
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import Memory, Reshaped
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP

MATMULS_OFFERED = 24
BOARD_BYTES = 8192
"""At most, for the sums of the rows."""
LEAST_VARIANCE = 2.0**-22
"""Over the mean's square. A smaller one is rounding, which must not be magnified."""


class SharedNormAndMatmul(FusionPattern):
    """Others read the norm's result too, as the residual does in a layer that ends with its norm."""

    length = 2
    keeps_other_results = True

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        norm, dense = parts
        return (
            isinstance(norm.op, LayerNorm)
            and len(norm.outputs[0].destinations) > 1
            and is_pointwise(dense)
            and as_gemm(dense).k == norm.shape[-1]
        )


@dataclass(frozen=True)
class DeferredNorm(Candidate):
    matmul: DirectMma
    name = "deferred norm"

    @classmethod
    def propose(cls, task: Task) -> Iterator[DeferredNorm]:
        insist(task.capabilities.fragments, "the device has no tensor cores with a known layout")
        dense = Deferred.of(task).dense
        for each in DirectMma.likeliest(dense, MATMULS_OFFERED):
            assert isinstance(each, DirectMma)
            if each.work(dense).shared_bytes + BOARD_BYTES <= task.capabilities.shared_bytes:
                yield cls(each)

    def estimate(self, task: Task) -> float:
        """Without a split, the rows' sums take a barrier of their own."""
        matmul = self.matmul.estimate(Deferred.of(task).dense) - task.capabilities.launch_microseconds
        return weighted(self.name, [1, self.matmul.split == 1, matmul], task.capabilities)

    def code_size(self, task: Task) -> float:
        return self.matmul.code_size(Deferred.of(task).dense)

    def trace(self, task: Task) -> Sequence[Builder]:
        deferred = Deferred.of(task)
        return self.matmul.trace(deferred.dense, functools.partial(_NormalisingTile, deferred))


class Deferred:
    """The dense layer on the norm's input, and what is left to do."""

    def __init__(self, task: Task) -> None:
        norm, dense = parts_of(task)
        assert isinstance(norm.op, LayerNorm)
        self.norm, (self.input, *_), (epilogue,) = norm.op, norm.inputs, norm.outputs
        gemm, stored, normed = as_gemm(dense), unshaped(self.input), unshaped(dense.inputs[0])
        is_stored = isinstance(stored, Memory) and stored.dtype == dense.storage
        insist(is_stored, f"the norm's input isn't stored as {dense.storage}")
        insist(
            any(x == (0, normed, None) for x in epilogue.destinations) and views_of(dense).count(normed) == 1,
            "there are operators between the norm and the dense layer",
        )
        insist(gemm.weights is not None, "the weights aren't constant floats")
        insist(is_fixed(gemm.k), "it assumes a fixed depth")
        others = [x for x in epilogue.destinations if x.memory is not normed]
        insist(not others or gemm.n >= gemm.k, "it has too few columns to write the norm's other results")
        self.others = Epilogue(others, epilogue.ops) if others else None
        inputs = [Reshaped(dense.inputs[0].shape, stored), *dense.inputs[1:]]
        self.dense = replace(dense, inputs=inputs, notes={})

    @staticmethod
    def of(task: Task, fp16: bool = True) -> Deferred:
        """`fp16` is the precision that the caller runs in."""
        insist(task.fp16 == fp16, f"it runs only in fp{16 if fp16 else 32}")
        if Deferred not in task.notes:
            task.notes[Deferred] = Deferred(task)
        deferred: Deferred = task.notes[Deferred]
        return deferred

    def sum_of_weights(self, k: Builder, column: Expr) -> Expr:
        gemm = as_gemm(self.dense)
        if not self.norm.centres:
            return k.value(0.0)
        return _sums_of_weights(gemm).at(k, (gemm.n,), [column], column < gemm.n)

    def moments(self, k: Builder, total: Expr, squares: Expr) -> tuple[Expr, Expr]:
        """A row's mean, and the inverse of its deviation."""
        depth = float(as_gemm(self.dense).k)
        mean, variance = k.value(0.0), squares * (1 / depth)
        if self.norm.centres:
            mean = total / depth  # a true division, so that a row of equal numbers centres to zeros
            variance = k.max(variance - mean * mean, mean * mean * LEAST_VARIANCE)
        return mean, k.call("rsqrt", variance + self.norm.epsilon)


class _NormalisingTile(Tile):
    def __init__(
        self, deferred: Deferred, k: Builder, gemm: Gemm, threads: int, rows: int, columns: int, split: int
    ) -> None:
        super().__init__(k, gemm, threads, rows, columns, split)
        self._deferred, self._known = deferred, dict[Expr, tuple[Expr, Expr]]()

    def watcher(self, top: Expr, fragments: int, share: Expr, shares: int) -> Watcher:
        """The tensor cores multiply A by ones, by its upper rows and by its lower rows."""
        k, skipped = self._k, not self._deferred.norm.centres
        products = [[[k.variable(0.0) for _ in range(4)] for _ in range(3)] for _ in range(fragments)]
        ones = k.half2(k.value(1.0), k.value(1.0))

        def watch(a: Sequence[Sequence[Expr]]) -> None:
            for i, sums in enumerate(products):
                rows = a[2 * i : 2 * i + 2]
                multiply(k, [sums[skipped:]], rows, [[ones] * len(rows[0]), *rows][skipped:])

        self._watched, self._shares = (top, share, products), shares
        self._board = k.shared(np.float32, self._rows * shares * 2).buffer
        return watch

    def _slot(self, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        k, gemm, deferred = self._k, self._gemm, self._deferred
        slot, weights = super()._slot(row, column, where), deferred.sum_of_weights(k, self.left + column)
        operands, other = [*slot.operands, weights], None
        if deferred.others:  # each from the thread that has the product's element in the same place
            shape, at = (gemm.m, gemm.k), (k.min(self.top + row, gemm.m - 1), self.left + column)
            wanted = where & (self.top + row < gemm.m) & (at[1] < gemm.k)
            x, other = deferred.input.at(k, shape, at, wanted), deferred.others.slot(k, shape, at, wanted)
            operands += [x, *other.operands]

        def write(value: Expr) -> None:
            mean, scale = self._moments(row)
            slot.write((value - mean * weights) * scale)
            if other:
                other.write((x - mean) * scale)

        return OutputSlot(operands, write)

    def _moments(self, row: Expr) -> tuple[Expr, Expr]:
        if row not in self._known:
            k, starts = self._k, [(row * self._shares + share) * 2 for share in range(self._shares)]
            sums = (pairwise(operator.add, [k.load(self._board, x + i) for x in starts]) for i in range(2))
            self._known[row] = self._deferred.moments(k, *sums)
        return self._known[row]

    def write(self, *combine: Combine) -> None:
        k, (top, share, products) = self._k, self._watched
        line, quarter = divmod(k.thread % WARP, 4)
        posts = []
        for (i, (totals, *squares)), lower in product(enumerate(products), range(2)):
            even, odd = (x.get() for x in squares[lower][2 * lower :][:2])
            start = ((top + 16 * i + 8 * lower + line) * self._shares + share) * 2
            posts += [(start, totals[2 * lower].get()), (start + 1, k.select(line % 2 < 1, even, odd))]
        for index, value in posts:
            k.store(self._board, index, value, quarter.equals(line // 2))  # the thread with the diagonal
        if self.split == 1:
            k.barrier()
        super().write(*combine)


def _sums_of_weights(gemm: Gemm) -> Memory:
    """By column, of the weights as the tensor cores get them."""
    weights, columns, dtype = gemm.weights, gemm.n, gemm.task.storage
    assert weights

    def add_up(values: Array) -> Array:
        sums: Array = values.reshape(columns, -1).astype(dtype, copy=False).sum(1, np.float32)
        return sums

    return weights.form((DeferredNorm, dtype), (columns,), np.dtype(np.float32), add_up, "sums")
