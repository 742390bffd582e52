"""How a layer of a chain multiplies.

In fp32, a dense layer takes each float as two fp16 values, `high + low / LOW_SCALE`. Those may be 2⁻³⁶ off,
so its biases must be large enough to hide that. A warp that meets an input that they can't hold starts again
on floats.
"""

import enum
import functools
from collections.abc import Callable

import numpy as np

from litefuse._support.numeric import Array
from litefuse.kernels.candidate import Task

NORMS = 4, 64, 1024
"""Bounds for the length of a filter. There are few, so that equal layers still share a kernel."""
LEAST_BIAS = 2.0**-14
"""Over that bound. The error of a tiny input is then about a bias's last bit."""


class Arithmetic(enum.IntEnum):
    FP16 = 1
    SHORT = 2
    """Split inputs, and weights that fp16 holds."""
    SPLIT = 3
    """The weights are split too, after a power of two has brought each filter to the top of fp16's range."""
    FLOATS = 4
    """As `ir.FloatMma`, which takes any inputs and weights."""
    FMA = 5
    """Multiply-adds, for a depthwise layer or a single pixel."""

    @property
    def splits(self) -> bool:
        return self in (Arithmetic.SHORT, Arithmetic.SPLIT)


def dense_arithmetic(task: Task, is_bounded: bool) -> Arithmetic:
    """Of a convolution in fp32, whose inputs may be known to be small."""
    if task.shape[1:3] == (1, 1):
        return Arithmetic.FMA
    _, filters, *bias = task.inputs
    norm = next((x for x in NORMS if filters.fact(_are_within(x))), None)
    if not (norm and bias and bias[0].fact(_mostly_reach(norm * LEAST_BIAS))):
        return Arithmetic.FLOATS
    if filters.fact(_are_fp16):
        return Arithmetic.SHORT
    return Arithmetic.SPLIT if is_bounded or filters.fact(_keep_their_bits) else Arithmetic.FLOATS


@functools.cache
def _are_within(norm: float) -> Callable[[Array], bool]:
    def question(filters: Array) -> bool:
        rows = np.asarray(filters, np.float32).reshape(len(filters), -1)
        return bool(np.einsum("ij,ij->i", rows, rows).max() <= norm**2)

    return question


@functools.cache
def _mostly_reach(size: float) -> Callable[[Array], bool]:
    return lambda biases: bool(2 * np.count_nonzero(np.abs(biases) >= size) >= biases.size)


def _are_fp16(filters: Array) -> bool:
    """Mostly the first few tell that they aren't."""
    parts = filters.flat[:64], filters
    return filters.dtype == np.float16 or all((x.astype(np.float16) == x).all() for x in parts)


def _keep_their_bits(filters: Array) -> bool:
    """A huge input would show those that a weight loses beside much larger ones."""
    sizes = np.abs(filters).reshape(len(filters), -1)
    return not ((sizes < sizes.max(1, keepdims=True) * 2.0**-29) & (sizes > 0)).any()
