"""Fully quantised layers for the families that multiply bytes. Each operator is judged alone."""

import functools

import numpy as np

from tests.support import quantized as q
from tests.support.builder import Builder
from tests.support.converter import convert
from tests.support.forcing import Family
from tests.support.layers import concat, conv, dense, depthwise, pad_image, pool
from tests.support.random_quantized import RandomQuantized


def lopsided(g, shape):
    """Its zero point is far from both the middle and the ends."""
    return g.input(shape, -1.0, 3.0)


def odd(g):
    """No size is a multiple of any tile's, or of a word."""
    return conv(lopsided(g, (2, 5, 7, 13)), 37, 3, dilation=(1, 2), activation="RELU_N1_TO_1")


def padded_with_zero_point(g):
    """The second layer copies whole vectors, and its padding is no zero byte."""
    x = conv(lopsided(g, (1, 7, 9, 4)), 48)
    return conv(pad_image(x, (2, 0), (1, 3)), 40, 3, stride=2, padding="VALID"), conv(x, 48, 3) - x


def bottleneck(g):
    x = conv(lopsided(g, (2, 6, 5, 3)), 80, 3, activation="RELU")
    narrow = conv(conv(x, 32, activation="RELU"), 64, 3, activation="RELU")
    return conv(narrow, 80).op("ADD", x, activation="RELU")


def wide_residuals(g):
    x = conv(lopsided(g, (3, 7, 9, 3)), 16, activation="RELU")
    wide = conv(x, 176).op("ADD", conv(x, 176), activation="RELU")
    return conv(conv(wide, 48, stride=2), 5)


def pooled(g):
    x = conv(conv(lopsided(g, (2, 10, 9, 3)), 16), 48, 2, padding="VALID", activation="RELU")
    return conv(pool(conv(x, 37, 3, activation="RELU6"), "MAX", 2), 8, 2)


def groups_into_concat(g):
    x = conv(lopsided(g, (1, 6, 7, 8)), 72, activation="RELU6")
    return concat([conv(x, 48, 2, groups=2, activation="RELU6"), conv(x, 24)])


def small_block(g):
    x = conv(lopsided(g, (1, 1, 2, 3)), 4, activation="RELU")
    return conv(conv(x, 4, (1, 2)) + x, 2)


def few_rows(g):
    return dense(dense(lopsided(g, (3, 301)), 70, activation="RELU"), 5)


def first_layers(g):
    """The tiles overhang the image."""
    x = lopsided(g, (2, 19, 37, 3))
    return (
        conv(pad_image(x, (3, 3), (3, 3)), 40, 7, stride=2, padding="VALID", activation="RELU"),
        conv(x, 9, (2, 3), dilation=(3, 2)),
        conv(lopsided(g, (1, 9, 5, 4)), 16, 5),
    )


def stems(g):
    """Without a ReLU, the padding's zeros are larger than some results."""
    x = lopsided(g, (2, 21, 39, 3))
    padded = pad_image(conv(x, 40, 7, stride=2), (1, 1), (1, 1))
    narrow = pool(conv(x, 9, 3, activation="RELU"), "MAX", (2, 3), stride=2, padding="SAME")
    return conv(pool(padded, "MAX", 3, stride=2), 8, 2), conv(narrow, 8, 2)


def inverted_residual(g):
    x = conv(lopsided(g, (1, 7, 6, 3)), 24)
    return conv(depthwise(conv(x, 144, activation="RELU6"), activation="RELU6"), 24) + x


def strided_block(g):
    """No activation makes any zero point the byte 0."""
    return conv(depthwise(conv(lopsided(g, (2, 9, 8, 7)), 48, 3), 5, stride=2), 13)


def separable(g):
    x = lopsided(g, (1, 7, 9, 76))
    return conv(depthwise(depthwise(x, stride=2), activation="RELU6"), 21)


def _saturated_projection(g, hidden):
    """Most hidden values are the byte 255, and the weights at their ends. Sums pass 2²⁴, and cancel."""
    channels = hidden.shape[3]
    filtered = depthwise(hidden, activation="RELU6", bias=g.random((channels,), 5.5, 7.0))
    signs = np.where(np.arange(channels) < channels // 2, 1, -1) * g.rng.choice([-1, 1], (8, 1, 1, 1))
    return conv(filtered, weights=g.constant((signs * g.uniform(signs.shape, 0.99, 1.0)).astype(np.float32)))


def saturated_block(g):
    return _saturated_projection(g, conv(conv(lopsided(g, (1, 3, 5, 3)), 8), 1152, activation="RELU6"))


def saturated_separable(g):
    return _saturated_projection(g, lopsided(g, (1, 3, 5, 1152)))


def saturated_row(g):
    """One row's sums pass 2²⁴, and cancel."""
    x = g.input((1, 3001), 0.9, 1.0)
    signs = np.where(np.arange(3001) < 1500, 1, -1) * g.rng.choice([-1, 1], (21, 1))
    weights = g.constant((signs * g.uniform(signs.shape, 0.99, 1.0)).astype(np.float32))
    return dense(dense(x, weights=weights), 3)


def saturated_stems(g):
    """The deepest window of a first layer, with its image and its weights at their ends."""
    x, signs = g.input((1, 13, 15, 4), 0.97, 1.0), g.rng.choice([-1, 1], (16, 1, 1, 1))
    weights = g.constant((signs * g.uniform((16, 7, 7, 4), 0.98, 1.0)).astype(np.float32))
    return conv(pool(conv(x, weights=weights, stride=2), "MAX", 3, stride=2), 8, 2)


def _deep(g, dtype, is_padded):
    """Inputs and weights at their ends. Sums pass 2²⁶ on the way, and cancel to little."""
    limits, shape, half = np.iinfo(dtype), (1, 5, 7, 512) if is_padded else (1, 7, 9, 512), 256
    x = limits.max - g.rng.integers(0, 3, shape)
    low, high = (-127, 127) if dtype == np.int8 else (1, 255)
    signs = np.where(
        np.arange(18)[:, None, None, None] % 2, *np.where(np.arange(512) < half, [[0], [1]], [[1], [0]])
    )
    weights = np.where(signs, high, low) + np.zeros((18, 3, 3, 512), int)
    weights[-2:] = np.reshape([low, high], (2, 1, 1, 1))  # these saturate
    weights[:-2, 1, 1, 0] += np.where(signs[:-2, 0, 0, 0], -1, 1) * np.arange(16)
    scales = np.linspace(0.5, 1, 18) if dtype == np.int8 else 1
    inputs = (
        g.given(x.astype(dtype), quantization=q.parameters(1, limits.min + 9)),
        g.constant(weights.astype(dtype), quantization=q.parameters(scales, 128 * (dtype == np.uint8))),
        g.constant(np.arange(18, dtype=np.int32) * 97, quantization=q.parameters(scales)),
    )
    if not is_padded:  # so that it is stored as bytes
        inputs = (
            inputs[0].op("MAXIMUM", inputs[0], outputs=[g.result(dtype, quantization=q.table_of(inputs[0]))]),
            *inputs[1:],
        )
    options = {"padding": int(not is_padded), "stride_w": 1, "stride_h": 1}
    return [g.op("CONV_2D", *inputs, **options, outputs=q.result(g, dtype, 120, limits.min + 100))]


@functools.cache
def layers_named(name):
    """The name is a function's, and then a type's."""
    kind, dtype = name.split("-")
    g = Builder(len(name))
    is_deep = kind.startswith("deep")
    g.finish(*(_deep(g, np.dtype(dtype), kind == "deep") if is_deep else convert(g, globals()[kind], dtype)))
    return RandomQuantized(g.graph, g.first_inputs())


SIGNED = [
    "bottleneck-int8",
    "deep-int8",
    "padded_with_zero_point-int8",
    "odd-int8",
    "groups_into_concat-int8",
]
UNSIGNED = ["deep-uint8", "padded_with_zero_point-uint8", "odd-uint8", "bottleneck-uint8"]
BOTH = [name for pair in zip(SIGNED, [*UNSIGNED, "odd-int8"], strict=True) for name in pair][:-1]
FEW_ROWS = ["few_rows-int8", "few_rows-uint8"]
BLOCKS = ["inverted_residual-int8", "strided_block-uint8", "inverted_residual-uint8", "strided_block-int8"]
BLOCKS += ["saturated_block-int8", "saturated_block-uint8"]
SEPARABLE = ["separable-uint8", "separable-int8", "saturated_separable-int8", "saturated_separable-uint8"]
STEMS = ["saturated_stems-int8", "saturated_stems-uint8"]

INTEGER_FAMILIES = [
    Family("integer warpgroup mma", SIGNED, needs="warpgroup_mma"),
    Family(
        "bulk mma",
        ["bottleneck-int8", "wide_residuals-int8", "pooled-int8", "deep_unpadded-int8"],
        needs="warpgroup_mma",
    ),
    Family("staged integer mma", BOTH, needs="integer_mma"),
    Family("direct integer mma", BOTH + FEW_ROWS, needs="integer_mma"),
    Family("first layer mma", ["first_layers-int8", "first_layers-uint8", *STEMS], needs="integer_mma"),
    Family("integer stem", ["stems-int8", "stems-uint8", *STEMS], needs="warpgroup_mma"),
    Family("staged dot", BOTH, needs="prefers_bytes"),
    Family("direct dot", BOTH + FEW_ROWS, needs="prefers_bytes"),
    Family("fused inverted residual", BLOCKS, needs="integer_mma"),
    Family("streamed inverted residual", BLOCKS, needs="warpgroup_mma"),
    Family("fused separable", SEPARABLE, needs="integer_mma"),
    Family("unfused", SEPARABLE[1:3], needs="prefers_bytes"),
]
"""Their `case_names` are for `layers_named`."""
