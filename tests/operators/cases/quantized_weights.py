"""Float operators whose weights have 16 bits or fewer."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from tests.support import layers
from tests.support.case import args
from tests.support.packed import PackedCase, blockwise, multi_axis, packed, scaled, unsigned_nibbles
from tests.support.quantized import CasesOfKind

cases = CasesOfKind(PackedCase)


@cases.each({"per_tensor": args(axes=(None, None)), "per_channel": args(axes=(0, 3))})
def dynamic_range_convolutions(g, axes):
    x = layers.conv(g.input((1, 6, 5, 4)), weights=scaled(g, (8, 3, 3, 4), axis=axes[0]), activation="RELU")
    return layers.depthwise(x, weights=scaled(g, (1, 3, 3, 8), axis=3))


@cases.each(
    {
        "int8": args(),
        "int8_declared_unsigned": args(type=TensorType.UINT8),
        "int4_per_channel": args(bits=4, axis=0),
        "int2_per_channel": args(bits=2, axis=0),
    }
)
def dynamic_range_fully_connected(g, **format):
    return layers.dense(g.input((3, 32)), weights=scaled(g, (8, 32), **format))


@cases.add
def int4_rows_that_share_bytes(g):
    return layers.dense(g.input((2, 7)), weights=scaled(g, (5, 7), bits=4))


@cases.each(
    {
        "int4": args(block=32),
        "int8_with_zero_points": args(block=16, bits=8, has_zero_points=True),
        "tiles": args(block=(2, 32)),
    }
)
def blockwise_fully_connected(g, **format):
    return layers.dense(g.input((3, 64)), weights=blockwise(g, (6, 64), **format))


@cases.add
def uint4_weights(g):
    return layers.dense(g.input((2, 7)), weights=unsigned_nibbles(g, (5, 7)))


@cases.each({"plain": args(), "with_zero_points": args(has_zero_points=True)})
def multi_axis_scales(g, **format):
    return layers.matmul(g.input((2, 3, 16)), multi_axis(g, (2, 16, 5), (0, 2), **format))


@cases.add
def dynamic_range_batch_matmul(g):
    return layers.matmul(g.input((2, 3, 16)), scaled(g, (2, 16, 5)))


@cases.each({"int8": args(bits=8), "int4": args(bits=4)})
def dynamic_range_embedding(g, bits):
    return g.op("EMBEDDING_LOOKUP", g.input((5,), 0, 9, np.int32), scaled(g, (9, 6), bits, axis=0))


@cases.add(call_count=2)
def dynamic_range_lstm(g):
    weights = [scaled(g, (6, size)) for size in (5, 5, 5, 5, 6, 6, 6, 6)]
    rest = [
        *[None] * 3,
        *(g.random((6,)) for _ in range(4)),
        None,
        None,
        g.variable((2, 6)),
        g.variable((2, 6)),
    ]
    return g.input((2, 3, 5)).op("UNIDIRECTIONAL_SEQUENCE_LSTM", *weights, *rest, activation="TANH")


@cases.add
def bfloat16_weights(g):
    bits = (g.uniform((6, 9)).view(np.uint32) >> 16).astype(np.uint16)
    weights = packed(g, (bits.astype(np.uint32) << 16).view(np.float32), bits, type=TensorType.BFLOAT16)
    return layers.dense(g.input((2, 9)), weights=weights.op("CAST"))
