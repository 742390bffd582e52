"""Float weights as pairs of fp16 values, laid out as `FloatMatmul` holds them in shared memory."""

import numpy as np

from litefuse._support.numeric import Array, ceil_div, round_up
from litefuse.kernels.gemm.bulk.halves import BLOCK_VALUES, ORDER, STEP, scaled_halves
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.views import Memory

LINE_BYTES = 4 * STEP
"""A column's high parts of one step, and then its low ones."""
MOST_COLUMNS = 128
"""Of a tile. The last one may read so many lines past the end."""


def in_steps(gemm: Gemm) -> Memory:
    """Swizzled lines, by step and column. No tile or sequence length changes them."""
    weights, n, k = gemm.weights, gemm.n, gemm.k
    assert weights
    steps, columns = ceil_div(k, STEP), round_up(n, 8)
    shape = steps * columns + MOST_COLUMNS, STEP

    def pack(values: Array) -> Array:
        """A few columns at a time, within the processor's cache."""
        rows, lines = values.reshape(n, 1, k), np.zeros(shape, np.float32)
        chunks = lines[: steps * columns].view("V16").reshape(steps, -1, 4, 2, 4)
        count = round_up(ceil_div(BLOCK_VALUES, k), 8)
        for first in range(0, n, count):
            halves = scaled_halves(
                rows[first : first + count], (min(count, columns - first), 1, steps * STEP), 1
            )
            own = np.take(halves.reshape(-1, STEP), ORDER, axis=1).view("V16").reshape(2, -1, 4, 2, steps, 2)
            source, target = own.transpose(2, 0, 5, 4, 1, 3), chunks[:, first // 8 : (first + count) // 8]
            for swizzle, chunk in np.ndindex(4, 4):
                target[:, :, swizzle, :, chunk ^ swizzle] = source[swizzle, chunk // 2, chunk % 2]
        return lines

    label = f"steps {n}x{k}"
    return weights.form(label, shape, np.dtype(np.float32), pack, label)
