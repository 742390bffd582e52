"""Layers whose inputs an earlier kernel has stored, as the resident families need them."""

import numpy as np

from tests.operators.cases.rewrites import rms_norm
from tests.support.case import CaseList, args
from tests.support.layers import dense, layer_norm, matmul, reshape, softmax, transpose

cases = CaseList()


def stored(g, *shape):
    return dense(g.input((*shape[:-1], 8)), shape[-1], keep_num_dims=True)


@cases.each(
    {
        "deep": args(shape=(1, 41, 512), units=64),
        "odd": args(shape=(3, 7, 200), units=77),
        "ring": args(shape=(1, 20, 1800), units=48),
        "halves": args(shape=(1, 11, 488), units=208, in_fp16=True),
        "one_row": args(shape=(1, 1, 64), units=144),
    }
)
def stored_dense(g, shape, units, in_fp16=False):
    weights = g.float16(g.uniform((units, shape[-1]), -0.2, 0.2)) if in_fp16 else None
    product = dense(stored(g, *shape), units, keep_num_dims=True, weights=weights)
    return (product + g.input(product.shape)).op("GELU"), product


@cases.each(
    {
        "aligned": args(shape=(1, 48, 128), units=64),
        "rms": args(shape=(2, 19, 88), units=80, norm=rms_norm),
        "ring": args(shape=(1, 20, 1720), units=32),
        "with_residual": args(shape=(1, 21, 136), units=144, residual=True),
    }
)
def stored_norm(g, shape, units, norm=layer_norm, residual=False):
    """The rows lie off zero. A residual takes the norm's result on a scale of its own."""
    normed = norm(stored(g, *shape) + 3.0, [-1])
    product = dense(normed, units, keep_num_dims=True).op("GELU")
    if not residual:
        return product
    return dense(product, shape[-1], keep_num_dims=True) + normed * g.random(shape[-1:], 0.5, 2)


@cases.each(
    {
        "aligned": args(queries=70, keys=288, depth=64, width=64),
        "odd": args(queries=19, keys=139, depth=24, width=40, batch=2),
        "deep": args(queries=33, keys=100, depth=80, width=104, heads=1),
        "causal": args(queries=130, keys=130, depth=32, width=32, heads=1, masked=-np.inf),
        "padded": args(queries=40, keys=200, depth=16, width=8, masked=np.finfo(np.float32).min),
    }
)
def stored_attention(g, queries, keys, depth, width, batch=1, heads=2, masked=None):
    """A mask hides all the keys of some groups."""

    def projected(x, size):
        x = dense(x, heads * size, keep_num_dims=True)
        return transpose(reshape(x, batch, -1, heads, size), 0, 2, 1, 3)

    x, memory = g.input((batch, queries, 8)), g.input((batch, keys, 8))
    scores = matmul(projected(x, depth), projected(memory, depth), adj_y=True) * (6 / depth**0.5)
    if masked is not None:
        scores = scores + np.triu(np.full((queries, keys), masked, np.float32), 5)
    return transpose(matmul(softmax(scores), projected(memory, width)), 0, 2, 1, 3)


def variants(name):
    return [case.name for case in cases if case.name.startswith(f"{name}-")]


FLOAT_LAYERS = [f"stored_dense-{x}" for x in ("deep", "ring", "odd", "one_row")]
FLOAT_NORMS = ["stored_norm-rms", "stored_norm-aligned"]
RESIDENT_FLOATS = "resident float mma", "resident float norm", "float attention"
"""The families for fp32. They take no convolutions."""
