"""A classifier's tail: the mean over an image, and the dense layer after it.

The groups of a cluster share out the channels. Each averages its own, multiplies them by weights that it
loaded while the kernel before still ran, and sends each column's sum to the group that writes it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.ops.rows import Reduce
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import FusionPattern, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.fused.excite import image_shape
from litefuse.kernels.fused.parts import is_pointwise, is_result, parts_of
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.packing import COLUMNS
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations, even_share, maximum, minimum
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Expr, Shared
from litefuse.lang.clusters import Barriers, Cluster
from litefuse.lang.ir import WARP

SHAPES = (16, 128), (32, 128), (32, 256), (64, 128), (64, 256), (128, 256)
"""Columns and threads."""
CROWDED = 0.75
"""With groups for more than this share of the compute units, some clusters share theirs."""
MOST_MEMBERS = 32
SHARING = WARP // COLUMNS
"""Threads for two columns of the dense layer, which are `COLUMNS` apart as in a tensor core's product."""
IN_FLIGHT, MOST_LOADS, MOST_WEIGHT_REGISTERS = 13, 39, 128
"""Of one thread."""


class MeanAndDense(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        mean, dense = parts
        return (
            isinstance(mean.op, Reduce)
            and mean.op.kind == "mean"
            and not mean.outputs[0].ops
            and is_pointwise(dense)
            and is_result(dense.inputs[0], mean)
            and as_gemm(dense).k == image_shape(mean)[2]
        )


@dataclass(frozen=True)
class PooledDense(SearchSpace):
    slices: int
    """The groups of a cluster."""
    columns: int
    """Of a cluster."""
    threads: int
    name = "pooled dense"

    @classmethod
    def settings(cls, task: Task) -> PooledDense:
        (mean, dense), capabilities = parts_of(task), task.capabilities
        insist(capabilities.clusters > 0, "the device has no clusters")
        gemm, (images, pixels, channels) = as_gemm(dense), image_shape(mean)
        insist(gemm.weights is not None and not gemm.as_bytes, "it takes constant floats")
        insist(is_fixed(pixels, channels, gemm.n), "it assumes a fixed image")
        sizes = [n for n in (1, 2, 4, 8, 16) if n <= capabilities.clusters]
        each = cls(*combinations(sizes, SHAPES))
        depth = each._depth(task)
        registers = 2 * depth // SHARING // (2 if _is_on_tensor_cores(dense) else 1)
        return each.only(
            (2 * depth * (each.slices - 1) < 3 * channels)
            & (each.columns < 2 * max(gemm.n, 16))
            & (each._loads(task) <= MOST_LOADS)
            & (registers <= MOST_WEIGHT_REGISTERS)
            & (hint(images) * each._groups(task) <= capabilities.compute_units)
        )

    def _depth(self, task: Task) -> int:
        """A group's channels."""
        mean, dense = parts_of(task)
        turn = SHARING * _run(dense)
        return ceil_div(image_shape(mean)[2], self.slices * turn) * turn

    def _members(self, task: Task) -> int:
        """Threads that share a channel's pixels."""
        mean, dense = parts_of(task)
        most = self.threads * _run(dense) // self._depth(task)
        return even_share(image_shape(mean)[1], maximum(1, minimum(most, MOST_MEMBERS)))

    def _groups(self, task: Task) -> int:
        """For one image."""
        return self.slices * ceil_div(as_gemm(parts_of(task)[1]).n, self.columns)

    def _loads(self, task: Task) -> int:
        mean = parts_of(task)[0]
        return ceil_div(image_shape(mean)[1], self._members(task)) * max(1, mean.inputs[0].cost)

    def microseconds(self, task: Task) -> float:
        (mean, _), capabilities = parts_of(task), task.capabilities
        (images, pixels, _), depth = image_shape(mean), self._depth(task)
        groups, size = hint(images) * self._groups(task), task.storage.itemsize
        loads, nbytes = self._loads(task), size * depth
        terms = [
            1,
            ceil_div(loads, IN_FLIGHT),
            loads / 1e2,
            self._members(task) / 1e2,
            nbytes * pixels / 1e5,
            nbytes * pixels * groups / 1e7,
            nbytes * self.columns / 1e5,
            depth / 1e3,
            depth * self.columns / 1e5,
            self.slices > 1,
            self.slices > 8,
            (self.slices > 2) * (groups > CROWDED * capabilities.compute_units),
        ]
        return weighted(self.name, terms, capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, (mean, dense) = Builder(task.capabilities, spends_registers=True), parts_of(task)
        gemm, depth, run, zero = as_gemm(dense), self._depth(task), _run(dense), k.value(0)
        image, tile, rank = k.grid(
            self.threads, image_shape(mean)[0], ceil_div(gemm.n, self.columns), self.slices
        )
        warp, line, share = k.unravel(k.thread, (0, COLUMNS, SHARING))
        first = k.min(warp, self.columns // (2 * COLUMNS) - 1) * 2 * COLUMNS + line
        multiplies = warp < self.columns // (2 * COLUMNS)
        depths = [start + share * run + i for start in range(0, depth, SHARING * run) for i in range(run)]
        read, left, is_mma = gemm.b(), tile * self.columns, _is_on_tensor_cores(dense)
        weights = [[read(k, zero, left + first + n, rank * depth + x) for x in depths] for n in (0, COLUMNS)]
        weights = [FP16.registers(k, each) for each in weights] if is_mma else weights
        column, has_sum = first + share % 2 * COLUMNS, multiplies & (share < 2)
        own = self.columns // self.slices
        written, writes = (k.min(k.thread, own - 1), k.thread < own) if self.slices > 1 else (column, has_sum)
        slot = gemm.slot(k, zero, image, left + rank * own + written, writes)
        board = _Board(k, self.slices, own) if self.slices > 1 else None
        k.prefetch([*weights[0], *weights[1], *slot.operands])
        if board:
            board.prepare()

        means = self._average(k, task, image, rank * depth)
        k.start_loads(slot.operands)
        k.barrier()
        with k.when(multiplies):
            values = [k.load(means.buffer, x) for x in depths]
            upper, lower = (_multiply if is_mma else _multiply_add)(k, weights, values)
            total = k.select(share < 1, upper, lower)
            if board:
                board.post(column, total, has_sum)
            else:
                slot.write(total)
        if board:
            with k.when(k.thread < round_up(own, WARP)):
                slot.write(board.total(written))
        return [k]

    def _average(self, k: Builder, task: Task, image: Expr, first: Expr) -> Shared:
        """The group's channels, which start at `first`. Those beyond the last get zeros."""
        (mean, dense), depth, members = parts_of(task), self._depth(task), self._members(task)
        (_, pixels, channels), lanes = image_shape(mean), _run(dense)
        member, vector = divmod(k.thread, depth // lanes)
        own, steps = [vector * lanes + lane for lane in range(lanes)], ceil_div(pixels, members)
        at_once = even_share(steps, max(1, IN_FLIGHT // max(1, mean.inputs[0].cost)))

        def element(pixel: Expr, channel: Expr) -> Expr:
            exists = (member < members) & (pixel < pixels) & (channel < channels)
            return mean.inputs[0].at(k, image_shape(mean), (image, pixel, channel), exists)

        totals = [k.variable(0.0) for _ in own]
        for turn in k.range(ceil_div(steps, at_once)):
            places = [(turn * at_once + i) * members + member for i in range(at_once)]
            loaded = [[element(pixel, first + channel) for pixel in places] for channel in own]
            k.start_loads(value for values in loaded for value in values)
            for total, values in zip(totals, loaded, strict=True):
                total.add(pairwise(operator.add, values))
        sums = k.shared(np.float32, members * depth)
        for channel, value in zip(own, [total.get() for total in totals], strict=True):
            k.store(sums.buffer, member * depth + channel, value, member < members)
        k.barrier()
        means = k.shared(np.float16 if _is_on_tensor_cores(dense) else np.float32, depth)
        for channel in (start + k.thread for start in range(0, depth, self.threads)):
            terms = [k.load(sums.buffer, n * depth + k.min(channel, depth - 1)) for n in range(members)]
            value = pairwise(operator.add, terms) / KernelMath(k).ratio(pixels, 1)
            k.store(means.buffer, channel, value, channel < depth)
        return means


def _is_on_tensor_cores(dense: Task) -> bool:
    return dense.capabilities.fragments and as_gemm(dense).fits_fp16 and dense.fp16


def _multiply_add(k: Builder, weights: Sequence[Sequence[Expr]], means: Sequence[Expr]) -> list[Expr]:
    """The sums of two columns, in all the threads that share them."""
    totals = []
    for line in weights:
        products = list(map(operator.mul, means, line))
        totals.append(pairwise(operator.add, [sum(products[i + 2 :: 2], products[i]) for i in range(2)]))
    return combine_in_team(k, totals, operator.add, SHARING)


def _multiply(k: Builder, weights: Sequence[Sequence[Expr]], means: Sequence[Expr]) -> list[Expr]:
    """The same on tensor cores. The weights are their rows, and every column has the means."""
    halves = [[k.variable(0.0) for _ in range(4)] for _ in range(2)]
    (upper, lower), column = weights, FP16.registers(k, means)
    for i in range(0, len(column), 2):
        k.mma(halves[i // 2 % 2], [upper[i], lower[i], upper[i + 1], lower[i + 1]], column[i : i + 2])
    return [halves[0][i].get() + halves[1][i].get() for i in (0, 2)]


def _run(dense: Task) -> int:
    """The weights in one vector."""
    return dense.capabilities.vector_bytes // as_gemm(dense).layout.dtype.itemsize


class _Board:
    """Where a group gets the sums of its own columns from all of its cluster."""

    def __init__(self, k: Builder, groups: int, columns: int) -> None:
        self._k, self._cluster, self._columns = k, Cluster(k, groups), columns
        self._sums, self._arrived = k.shared(np.float32, columns * groups), Barriers(k, 1, 1)
        self._cluster.arrive(releases=False)

    def prepare(self) -> None:
        self._cluster.wait()
        with self._k.when(self._k.thread < WARP):
            self._arrived.arrive(0, self._sums.buffer.nbytes)

    def post(self, column: Expr, value: Expr, wanted: Expr) -> None:
        """The column is counted in the cluster."""
        k, (owner, own) = self._k, divmod(column, self._columns)
        with k.when(wanted):
            place = own * k.cluster + self._cluster.rank
            self._cluster.store(self._sums, place, owner, [value], self._arrived[0])

    def total(self, own: Expr) -> Expr:
        k = self._k
        self._arrived.wait(0, 0)
        return pairwise(
            operator.add, [k.load(self._sums.buffer, own * k.cluster + n) for n in range(k.cluster)]
        )
