"""The graph code that turns levels from 0 to 255 into what `ImageReader` stores for them."""

import numpy as np

from litefuse._support.numeric import Array, DType
from litefuse.images.scaling import Scaling
from litefuse.ir import Graph, Value
from litefuse.ir.ops.elementwise import ADD, MUL, Elementwise, cast_to
from litefuse.ir.ops.frames import FLOAT, WHITE, Steps

LARGEST = 0xFFFF
"""Beyond it a step is no more than a float's rounding."""
_WHITE_BITS = int(FLOAT.type(WHITE).view(np.int32))


def scaled(graph: Graph, x: Value, scaling: Scaling, dtype: DType) -> Value:
    factors, ends = (scaling.white - scaling.black) / WHITE, scaling.stored(np.array([[0], [1]]), dtype)
    if dtype.kind != "f" and np.abs(ends).max() <= LARGEST:
        least, most = int(ends.min()), int(ends.max())
        starts = _starts(scaling, dtype, np.arange(least, max(most, least + 1)) + 1)
        op = Steps(tuple(factors.tolist()), tuple((scaling.black - least).tolist()), least, dtype)
        return graph.apply(op, x, graph.constant(starts, np.int32))
    for step, numbers, neutral in ((MUL, factors, 1), (ADD, scaling.black, 0)):
        if (numbers != neutral).any():
            x = graph.apply(step, x, graph.constant(numbers if np.ptp(numbers) else numbers[0], FLOAT))
    rounding = Elementwise("cast", lambda m, x: m.call("rint", x), dtype=dtype)
    return x if dtype == FLOAT else graph.apply(cast_to(dtype) if dtype.kind == "f" else rounding, x)


def _starts(scaling: Scaling, dtype: DType, integers: Array) -> Array:
    """The table of `Steps`, by bisection: the reader computes in float64, which a device may lack."""
    below = np.where(scaling.white < scaling.black, -_WHITE_BITS, 0) - np.ones((len(integers), 1), np.int64)
    start: Array = below + _WHITE_BITS + 2
    while (is_open := start - below > 1).any():
        middle = np.where(is_open, (below + start) // 2, 0)
        levels = np.abs(middle).astype(np.int32).view(FLOAT)
        reaches = scaling.stored(levels / FLOAT.type(WHITE), dtype) >= integers[:, None]
        below, start = np.where(is_open & ~reaches, middle, below), np.where(is_open & reaches, middle, start)
    return start
