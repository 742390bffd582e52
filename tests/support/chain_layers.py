"""Blocks for the kernel that runs convolutions in a row. An earlier layer stores each one's input."""

from tests.support.bulk_layers import stored
from tests.support.case import CaseList, args
from tests.support.layers import concat, conv, dense, depthwise, mean, pad_image, pool, reshape

cases = CaseList()


@cases.each(
    {
        "residual": args(shape=(2, 7, 9, 24), channels=144, outputs=24),
        "strided_odd": args(shape=(1, 13, 10, 7), channels=56, outputs=13, stride=2),
        "5x5_off_zero": args(shape=(1, 6, 11, 40), channels=72, outputs=20, kernel=5, after="LOGISTIC"),
        "dilated": args(
            shape=(1, 11, 12, 16), channels=32, outputs=48, kernel=(2, 3), dilation=2, padding="VALID"
        ),
    }
)
def chained_block(g, shape, channels, outputs, after="RELU6", **window):
    """A logistic turns the padding's zeros into halves, unless the kernel takes care."""
    x, other = stored(g, shape)
    projected = conv(depthwise(conv(x, channels).op(after), activation="RELU6", **window), outputs)
    return projected + x if projected.shape == x.shape else projected, other


@cases.each({"even": args(shape=(1, 12, 10, 3)), "odd": args(shape=(2, 9, 13, 1))})
def chained_separables(g, shape):
    """As BlazeFace's, whose residuals are pooled and gain channels."""
    x = conv(g.input(shape), 12, 3, activation="RELU")
    for channels, stride in ((18, 1), (25, 2), (25, 1)):
        skip = pool(x, "MAX", 2, padding="SAME") if stride > 1 else x
        skip = pad_image(skip, (0, 0), (0, 0), (0, channels - x.shape[3]))
        x = (conv(depthwise(x, stride=stride), channels) + skip).op("TANH")
    return x


@cases.add
def chained_windows_into_concat(g):
    """The padding is wider than a window, and the last layer has two results."""
    x, other = stored(g, (1, 5, 6, 16))
    wide = conv(pad_image(x, (3, 0), (1, 4)), 40, (2, 3), stride=(1, 2), padding="VALID", bias=False)
    last = depthwise(conv(wide.op("RELU"), 24, 3), stride=(2, 1))
    return concat([last.op("TANH"), g.input((*last.shape[:3], 5))]), last, other


@cases.each(
    {
        "convs": args(shape=(1, 7, 7, 16), channels=136, hidden=12, outputs=16),
        "dense_odd": args(shape=(3, 9, 5, 8), channels=40, hidden=37, outputs=21, flat=True),
    }
)
def gated_block(g, shape, channels, hidden, outputs, flat=False):
    x, other = stored(g, shape)
    filtered = depthwise(conv(x, channels, activation="RELU6")).op("HARD_SWISH")
    layer = dense if flat else conv
    gate = layer(layer(mean(filtered, (1, 2), not flat), hidden, activation="RELU"), channels).op("LOGISTIC")
    projected = conv(filtered * (reshape(gate, shape[0], 1, 1, channels) if flat else gate), outputs)
    return projected + x if projected.shape == x.shape else projected, other


@cases.add
def gated_skip_of_a_decoder(g):
    """The gate takes the mean of a sum, and scales only one of its terms."""
    skip, other = stored(g, (2, 10, 13, 20))
    fresh = conv(stored(g, (2, 10, 13, 16))[0], 20)
    gate = conv(conv(mean(fresh + skip, (1, 2)), 20, activation="RELU"), 20).op("LOGISTIC")
    x = conv(skip * gate + fresh, 20, activation="RELU")
    return depthwise(x, activation="RELU") + x, other


@cases.each(
    {
        "deep": args(shape=(1, 5, 7, 404), channels=131),
        "windows": args(shape=(2, 7, 5, 12), channels=19, kernel=3),
    }
)
def lone_layer(g, shape, **layer):
    """In fp16 it is no chain."""
    x, other = stored(g, shape)
    return conv(x, **layer).op("TANH"), other


LONE = [case.name for case in cases if case.name.startswith("lone")]
GATES = [case.name for case in cases if case.name.startswith("gated")]
CHAINS = [case.name for case in cases if case.name not in LONE]
