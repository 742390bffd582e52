"""Three kernels: the input's transform, 36 matmuls, and the output's transform.

An outlier, an infinity or NaN in the input, or an overflow on the way, spoils the sums of a whole 4×4 tile.
The last kernel computes such a tile directly from the input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from litefuse._support.numeric import Array, Shape
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import microseconds
from litefuse.kernels.epilogue import plain_epilogue
from litefuse.kernels.gemm.families import MATMULS
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.ranking import likeliest
from litefuse.kernels.views import Derived, Memory, Reshaped
from litefuse.kernels.winograd.matrices import TAPS, TILE, transform_weights
from litefuse.kernels.winograd.outliers import CONTRAST, FP16_CONTRAST, channel_terms, has_outlier
from litefuse.kernels.winograd.transforms import (
    POSITIONS,
    Spread,
    tiles_of,
    transform_input,
    transform_output,
    transform_work,
)
from litefuse.lang import Builder
from litefuse.lang.ir import Floats
from litefuse.lang.types import INT_MAX

T = TypeVar("T")

MIN_CHANNELS = 16
MATMULS_OFFERED = 16
TRANSFORM_INSTRUCTIONS = 600
"""For each of a thread's channels."""
UNIT_BYTES_PER_MICROSECOND = 25e3
"""One compute unit's share of the memory's bandwidth, which the larger scratch and weights run into."""


@dataclass(frozen=True)
class Winograd(Candidate):
    input_threads: int
    input_lanes: int
    output_threads: int
    output_lanes: int
    matmul: str
    """The `repr` of the matmul's candidate."""
    name = "winograd"

    @classmethod
    def propose(cls, task: Task) -> Iterator[Winograd]:
        _insist_on_fit(task)
        stages = _stages(task)
        insist(bool(stages.input_times), "it needs groups of 32 threads")
        inputs, outputs = _fastest_first(stages.input_times), _fastest_first(stages.output_times)
        matmuls = _fastest_first(stages.matmul_times)
        # The three don't affect each other, so each is varied alone.
        yield from (cls(*inputs[0], *outputs[0], each) for each in matmuls)
        yield from (cls(*each, *outputs[0], matmuls[0]) for each in inputs[1:])
        yield from (cls(*inputs[0], *each, matmuls[0]) for each in outputs[1:])

    def is_default(self, task: Task) -> bool:
        return not _multiplies_fp16(task)

    def estimate(self, task: Task) -> float:
        stages = _stages(task)
        return (
            stages.input_times[Spread(self.input_threads, self.input_lanes)]
            + stages.matmul_times[self.matmul]
            + stages.output_times[Spread(self.output_threads, self.output_lanes)]
        )

    def code_size(self, task: Task) -> float:
        return TRANSFORM_INSTRUCTIONS * max(self.input_lanes, self.output_lanes)

    def wants_wide(self, task: Task) -> bool:
        return _stages(task).matmuls[self.matmul].wants_wide(_stages(task).matmul)

    def inner_tasks(self, task: Task) -> Sequence[Task]:
        return [_stages(task).matmul]

    def trace(self, task: Task) -> Sequence[Builder]:
        stages, first = _stages(task), Spread(self.input_threads, self.input_lanes)
        last = Spread(self.output_threads, self.output_lanes)
        tiles, _, depth = stages.patches.shape
        excesses = Memory((tiles, first.teams(depth)), np.dtype(np.float32))
        return [
            transform_input(task, first, stages.patches, excesses, stages.terms, stages.contrast),
            *stages.matmuls[self.matmul].trace(stages.matmul),
            transform_output(task, last, stages.sums, excesses, stages.weights),
        ]


def _multiplies_fp16(task: Task) -> bool:
    """The transforms magnify the rounding of fp16, which only tensor cores are fast enough to pay for."""
    return task.fp16 and task.capabilities.mma


@dataclass(frozen=True)
class _InShape:
    """A question about filters, for a constant that may lie in another shape."""

    question: Callable[[Array], bool]
    shape: Shape

    def __call__(self, values: Array) -> bool:
        return self.question(values.reshape(self.shape))


def _is_whole(filters: Array) -> bool:
    return all(np.array_equal(each, np.rint(each)) for each in filters)


def _insist_on_fit(task: Task) -> None:
    assert isinstance(task.op, Conv)
    window, (image, filters, *_) = task.op.window, task.inputs
    is_plain = window.stride == window.dilation == (1, 1) and filters.shape[3] == image.shape[3]
    insist(
        window.size == (TAPS, TAPS) and is_plain, "it takes 3×3 windows with no stride, dilation or groups"
    )
    insist(filters.constant is not None, "the weights aren't constant")
    shape = filters.shape
    insist(min(shape[0], shape[3]) >= MIN_CHANNELS, "there are too few channels")
    insist(filters.is_finite, "the weights aren't all finite")
    is_whole = task.op.exact_in_fp16 or filters.fact(_InShape(_is_whole, shape))
    insist(not is_whole, "sums of whole numbers must stay exact")
    insist(not filters.fact(_InShape(has_outlier, shape)), "a few weights dwarf the others")
    insist(not _multiplies_fp16(task) or as_gemm(task).fits_fp16, "the weights overflow fp16")
    largest = POSITIONS * max(hint(math.prod(tiles_of(task))) * max(shape), shape[0] * shape[3])
    fits = 4 * largest <= task.capabilities.max_buffer_bytes and largest <= INT_MAX // 2
    insist(fits, "its scratch would be larger than the device allows")


class _Stages:
    """What a task's settings share: the scratch, the matmul, and each stage's estimates."""

    def __init__(self, task: Task) -> None:
        self._task, filters = task, task.inputs[1]
        self._tiles, self._outputs, self._depth = math.prod(tiles_of(task)), *filters.shape[::3]
        self._fp16 = _multiplies_fp16(task)
        self._storage = np.dtype(np.float16 if self._fp16 else np.float32)
        self.patches = Memory((self._tiles, POSITIONS, self._depth), self._storage)
        self.sums = Memory((self._tiles, POSITIONS, self._outputs), self._storage)
        self.weights = as_gemm(task).b(self._outputs, 1)
        self.contrast, self.terms = _contrast(task), terms_of(task)
        assert filters.constant
        self.matmul = self._matmul(_transformed(filters.shape, filters.constant))
        as_gemm(self.matmul).fits_fp16 = self._fp16  # no transformed weight is larger than the largest
        known = as_gemm(task).b_floats
        as_gemm(self.matmul).b_floats = Floats.MODERATE if known is Floats.SHORT else known
        as_gemm(self.matmul).fits_halves = task.capabilities.float_halves and as_gemm(task).fits_halves
        # The transforms may make a weight zero, but no outlier comes this far.
        as_gemm(self.matmul).is_even = task.capabilities.warpgroup_mma and as_gemm(task).is_even

        proposed = [x for x in likeliest(MATMULS, self.matmul, MATMULS_OFFERED) if x.is_default(self.matmul)]
        traffic = self._traffic(
            POSITIONS * (self._outputs * self._depth + hint(self._tiles) * (self._outputs + self._depth))
        )

        def time(each: Candidate) -> float:
            return math.hypot(each.estimate(self.matmul), traffic)

        self.matmuls = {repr(each): each for each in proposed}
        self.matmul_times = {key: time(each) for key, each in self.matmuls.items()}
        self.input_times = self._transform_times(self._depth, POSITIONS * task.inputs[0].cost, POSITIONS)
        self.output_times = self._transform_times(self._outputs, POSITIONS, TILE**2 * task.outputs[0].cost)

    def _matmul(self, weights: Memory) -> Task:
        """A 1×1 convolution over the tiles, with a group for each of the 36 positions."""
        task, channels = self._task, POSITIONS * self._outputs
        inputs = [Reshaped((self._tiles, 1, 1, POSITIONS * self._depth), self.patches), weights]
        shape = self._tiles, 1, 1, channels
        outputs = [plain_epilogue(self.sums)]
        return Task(
            Conv(Window()), inputs, outputs, shape, task.capabilities, self._fp16, {}, task.reads_wide
        )

    def _traffic(self, elements: int) -> float:
        rate = UNIT_BYTES_PER_MICROSECOND * self._task.capabilities.compute_units
        return elements * self._storage.itemsize / rate

    def _transform_times(self, channels: int, loads: int, stores: int) -> dict[Spread, float]:
        task, capabilities = self._task, self._task.capabilities
        traffic = self._traffic(hint(self._tiles) * channels * (POSITIONS + TILE**2))
        spreads = [
            Spread(threads, lanes)
            for threads in (32, 64, 128, 256)
            for lanes in (1, 2, 4)
            if threads <= capabilities.max_threads and channels % lanes == 0
        ]
        return {
            each: traffic
            + microseconds("pointwise", transform_work(task, each, channels, loads, stores), capabilities)
            for each in spreads
        }


def _transformed(shape: Shape, filters: Memory) -> Memory:
    result = POSITIONS * shape[0], 1, 1, shape[3]
    return Derived(
        result, np.dtype(np.float32), lambda x: transform_weights(x.reshape(shape)).reshape(result), filters
    )


def weight_bytes(task: Task) -> int:
    """Of the transformed weights, and of the plain ones for the tiles that are computed directly."""
    outputs, _, _, depth = task.inputs[1].shape
    transformed = POSITIONS * (2 if _multiplies_fp16(task) else 4)
    return outputs * depth * (transformed + TAPS**2 * task.storage.itemsize)


def _contrast(task: Task) -> float:
    return FP16_CONTRAST if _multiplies_fp16(task) else CONTRAST


def terms_of(task: Task) -> Memory:
    """A small constant that only these kernels have, from the filters, and the bias if it is constant."""
    shape, contrast = task.inputs[1].shape, _contrast(task)
    sources = [view.constant for view in task.inputs[1:] if view.constant]

    def make(filters: Array, bias: Array | None = None) -> Array:
        return channel_terms(filters.reshape(shape), None if bias is None else bias.ravel(), contrast)

    return Derived((shape[3], 2), np.dtype(np.float32), make, *sources)


def _stages(task: Task) -> _Stages:
    if _Stages not in task.notes:
        task.notes[_Stages] = _Stages(task)
    stages: _Stages = task.notes[_Stages]
    return stages


def _fastest_first(times: dict[T, float]) -> list[T]:
    return sorted(times, key=times.__getitem__)
