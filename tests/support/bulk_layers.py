"""Layers for the families that serve large images and batches. An earlier layer stores each input."""

import numpy as np

from tests.support.case import CaseList, args
from tests.support.layers import concat, conv, depthwise, pad_image, pool, transpose_conv

cases = CaseList()


def stored(g, shape):
    """It has a second reader, so that no block takes it in."""
    x = conv(g.input((*shape[:3], 3)), shape[3])
    return x, x.op("NEG")


@cases.each(
    {
        "3x3": args(shape=(2, 13, 11, 72), channels=40, kernel=3),
        "1x1": args(shape=(3, 9, 9, 200), channels=77, kernel=1),
        "strided": args(shape=(2, 13, 18, 24), channels=64, kernel=3, stride=(2, 3)),
        "1x7": args(shape=(1, 9, 17, 48), channels=24, kernel=(1, 7)),
        "dilated": args(shape=(1, 14, 12, 16), channels=33, kernel=3, dilation=(2, 1), padding="VALID"),
    }
)
def stored_conv(g, shape, **layer):
    x, other = stored(g, shape)
    product = conv(x, **layer)
    return (product + g.input(product.shape)).op("RELU"), product, other


@cases.add
def stored_conv_unevenly_padded_into_concat(g):
    x, other = stored(g, (3, 5, 4, 8))
    product = conv(pad_image(x, (3, 0), (1, 3)), 32, (2, 3), padding="VALID", bias=False)
    return concat([product, g.input((*product.shape[:3], 5))]), other


@cases.add
def stored_transpose_conv(g):
    x, other = stored(g, (1, 7, 9, 40))
    return transpose_conv(x, 24, 2, stride=2), other


@cases.each(
    {"alone": args(shape=(2, 11, 18, 40), skip=False), "with_skip": args(shape=(1, 16, 9, 72), skip=True)}
)
def stored_conv_and_pool(g, shape, skip):
    x, other = stored(g, shape)
    product = conv(x, 44, 3, activation="RELU" if skip else "NONE")
    pooled = pool(product, "MAX", 2).op("TANH")
    return pooled, concat([product, other]) if skip else other


@cases.each(
    {
        "residual": args(shape=(2, 9, 17, 24), channels=144, outputs=24),
        "strided_odd": args(shape=(1, 13, 35, 7), channels=80, outputs=13, stride=2),
        "5x5_off_zero": args(shape=(1, 7, 15, 40), channels=48, outputs=20, kernel=5, after="LOGISTIC"),
        "stem": args(shape=(3, 11, 12, 3), channels=32, outputs=16, stem=3, dilation=2, padding="VALID"),
    }
)
def streamed_block(g, shape, channels, outputs, stem=1, after="RELU6", **window):
    """A logistic turns the padding's zeros into halves, unless the kernel takes care."""
    x = g.input(shape)
    projected = conv(depthwise(conv(x, channels, stem).op(after), activation="RELU6", **window), outputs)
    return projected + x if projected.shape == x.shape else projected


@cases.each(
    {
        "zeros_around": args(shape=(2, 37, 70, 3), channels=64, kernel=7, border=0.0),
        "low_values_around": args(shape=(1, 22, 20, 3), channels=21, kernel=5, border=-0.25),
        "same": args(shape=(1, 18, 131, 1), channels=40, kernel=3, padding="SAME"),
        "2x3": args(shape=(3, 13, 21, 4), channels=8, kernel=(3, 4), stride=1, window=(2, 3)),
        "3x2": args(
            shape=(1, 13, 90, 2), channels=70, kernel=3, stride=(3, 1), window=(3, 2), padding="SAME"
        ),
    }
)
def stem_and_pool(g, shape, channels, kernel, stride=2, border=None, window=3, padding="VALID"):
    x = conv(g.input(shape), channels, kernel, stride=stride)
    if border is not None:
        amounts = [(0, 0), (1, 1), (2, 1), (0, 0)]
        x = x.op("PADV2", amounts, np.float32(border)) if border else x.op("PAD", amounts)
    return pool(x, "MAX", window, stride=2, padding=padding)


STEMS = [case.name for case in cases if case.name.startswith("stem")]
CONVOLUTIONS = [case.name for case in cases if case.name.startswith("stored")]
BLOCKS = [case.name for case in cases if case.name.startswith("streamed")]
