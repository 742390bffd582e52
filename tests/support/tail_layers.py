"""Classifiers' tails, and convolutions that read one image."""

from tests.support.case import CaseList, args
from tests.support.layers import concat, conv, dense, mean, pool, reshape, transpose

cases = CaseList()


@cases.each(
    {
        "aligned": args(shape=(1, 7, 7, 160), units=72),
        "odd": args(shape=(2, 5, 3, 77), units=21),
        "many_pixels": args(shape=(1, 19, 17, 22), units=130),
    }
)
def mean_and_dense(g, shape, units):
    pooled = mean(g.input(shape) + g.input((shape[0], 1, 1, shape[3])), [1, 2], keep_dims=False)
    return dense(pooled, units).op("TANH") + g.input((shape[0], units))


@cases.add
def mean_and_heads(g):
    pooled = mean(conv(g.input((1, 3, 5, 8)), 70), [1, 2], keep_dims=False)
    return dense(pooled, 1).op("LOGISTIC"), dense(pooled, 13, bias=False), dense(pooled, 16)


TAILS = [case.name for case in cases]


@cases.each(
    {
        "aligned": args(shape=(1, 9, 7, 48), widths=(16, 24, 32, 8)),
        "odd": args(shape=(2, 5, 7, 13), widths=(5, 9, 16, 3)),
    }
)
def inception_block(g, shape, widths):
    x = conv(g.input((*shape[:3], 8)), shape[3])
    first, second, third = (conv(x, n, activation="RELU") for n in widths[:3])
    pooled = conv(pool(x, "AVERAGE", 3, stride=1, padding="SAME"), widths[3], activation="RELU")
    largest = pool(third, "MAX", 2, stride=1, padding="SAME")
    return concat([pooled, first, conv(second, 8, 3), largest]), second


@cases.add
def strided_siblings_with_followers(g):
    x = g.input((2, 9, 8, 11))
    first, second, third = (conv(x, n, 3, stride=2, bias=n != 6) for n in (7, 6, 12))
    planes = transpose(reshape(third, 2, 20, 3, 4), 0, 2, 1, 3)
    return first, first.op("TANH") * g.random((7,)), (second + g.random((5, 4, 6))).op("RELU6"), planes


SIBLINGS = [case.name for case in cases if case.name not in TAILS]
