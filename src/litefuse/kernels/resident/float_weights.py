"""Float weights as pairs of fp16 values, laid out as `FloatMatmul` holds them in shared memory."""

import numpy as np

from litefuse._support.numeric import Array, ceil_div, round_up
from litefuse.kernels.gemm.bulk.halves import STEP, TOP, _exponents
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.views import Derived, Memory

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
        rows, scaled = values.reshape(n, k), np.zeros((columns, steps * STEP), np.float32)
        np.multiply(rows, np.ldexp(np.float32(1), TOP - _exponents(rows))[:, None], scaled[:n, :k])
        high = scaled.astype(np.float16)
        lines = np.zeros(shape, np.float32)
        chunks = lines[: steps * columns].view(np.float16).reshape(steps, -1, 4, 2, 4, 4, 2)
        for part, halves in enumerate((high, (scaled - high).astype(np.float16))):
            # A matrix load gives a thread every fourth depth, and an MMA takes them in pairs.
            depths = halves.reshape(-1, 4, 2, steps, 2, 2, 4).transpose(1, 4, 5, 3, 0, 2, 6)
            for swizzle, chunk, odd in np.ndindex(4, 2, 2):
                chunks[:, :, swizzle, :, (2 * part + chunk) ^ swizzle, :, odd] = depths[swizzle, chunk, odd]
        return lines

    label = f"steps {n}x{k}"
    if label not in weights.forms:
        weights.forms[label] = Derived(shape, np.dtype(np.float32), pack, weights, label=label)
    return weights.forms[label]
