"""Unary, binary, comparing and choosing operators over their types."""

import numpy as np

from tests.support.case import CaseList, args

cases = CaseList()


def of_types(*names):
    return {name: args(dtype=np.dtype(name)) for name in names}


def whole_range(g, shape, dtype):
    """An input with integers of every size, the extremes among them."""
    limits = np.iinfo(dtype)
    values = g.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values >>= g.rng.integers(0, limits.bits, shape, dtype)
    values.flat[:2] = limits.min, limits.max
    return g.given(values)


def comparison(name, a, b):
    return a.op(name, b, outputs=[a.builder.result(bool)])


def select(name, condition, a, b):
    return condition.op(name, a, b, outputs=[condition.builder.result(a.dtype)])


def mask(g, shape):
    return g.given(g.rng.random(shape) < 0.5)


@cases.add
def smooth_unary(g):
    x = g.input((2, 5, 7), -3, 3)
    return [x.op(name) for name in ("EXP", "ELU", "NEG", "RELU_0_TO_1", "RELU_N1_TO_1")]


@cases.add
def rounding_and_sign(g):
    x = g.given(np.float32([-2.5, -1.5, -0.5, -0.25, 0, 0.5, 1.5, 2.5, 2.75, 3, 1e10, np.inf, np.nan]))
    return [x.op(name) for name in ("ROUND", "FLOOR", "CEIL", "SIGN")]


@cases.add(stresses_fp16=True)
def exponentials_beyond_halves(g):
    powers = g.input((3, 40), 5, 20).op("EXP")
    return powers / powers.op("SUM", [1], keep_dims=True)


@cases.add
def extremes_and_angles(g):
    a, b = g.input((2, 1, 6)), g.input((5, 1))
    return a.op("MAXIMUM", b), b.op("MINIMUM", a), a.op("ATAN2", g.input(a.shape))


@cases.add
def extremes_of_nan(g):
    a, b = g.given([np.nan, 1.0, np.nan]), g.given([1.0, np.nan, np.nan])
    return a.op("MAXIMUM", b), a.op("MINIMUM", b)


@cases.add(fp32_only=True)
def floor_division_of_floats(g):
    a = g.given(np.float32([[1], [-1], [5.5], [-5.5], [6], [0], [-1e-10]]))
    b = g.given(np.float32([0.1, -0.1, 2, -2, 3, -3]))
    return a.op("FLOOR_DIV", b), a.op("FLOOR_MOD", b)


@cases.each(of_types("int8", "int16", "int32"))
def floor_division(g, dtype):
    a, b = whole_range(g, (9, 1), dtype), g.given(np.array([1, 2, -2, 7, -7, 100, -128], dtype))
    return a.op("FLOOR_DIV", b), a.op("FLOOR_MOD", b), a.op("FLOOR_MOD", dtype.type(3))


@cases.each(of_types("int16", "int32", "int64"))
def wrapping_arithmetic(g, dtype):
    a, b = whole_range(g, (3, 8), dtype), whole_range(g, (3, 8), dtype)
    # The comparison is fused, and must still see the wrapped sum.
    return a * b, a.op("NEG"), comparison("LESS", a + b, a), a.op("MAXIMUM", b), a.op("MINIMUM", b)


@cases.add
def integer_arithmetic(g):
    a, b = g.input((4, 6), -50, 50, np.int32), g.given([3, -3, 7, -7, 1, -1])
    return (
        a / b,
        a.op("DIV", b, activation="RELU6"),
        a.op("SUB", b, activation="RELU_N1_TO_1"),
        a.op("SQUARED_DIFFERENCE", b),
        a.op("ABS"),
        a.op("SIGN"),
        b.op("POW", g.given([[0], [1], [2], [11]])),
    )


@cases.add
def arithmetic_of_other_types(g):
    long, unsigned = whole_range(g, (8,), np.int64), whole_range(g, (8,), np.uint32)
    double = g.input((8,), dtype=np.float64)
    return (
        long - np.int64(2**40),
        long.op("FLOOR_MOD", np.int64(-(2**35) - 1)),
        unsigned * unsigned,
        double.op("SIGN"),
        double.op("ATAN2", g.random((8,), dtype=np.float64)),
    )


@cases.add
def arithmetic_of_halves(g):
    a, b = g.input((3, 8), dtype=np.float16), g.input((8,), dtype=np.float16)
    return (a + b) * a, a.op("FLOOR"), a.op("MAXIMUM", b), comparison("LESS", a, b)


@cases.add
def fused_tanh_is_no_range(g):
    x = g.input((1, 4, 4, 3))
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    return x.op("ADD", x, activation="TANH"), x.op("MAX_POOL_2D", activation="TANH", **window)


@cases.each(of_types("int8", "uint8", "int16", "uint16", "int32", "uint32"))
def bits(g, dtype):
    a = whole_range(g, (3, 8), dtype)
    counts = np.array([0, 1, 3, 7, 15, 31, 100, -1]).astype(dtype)
    return a.op("BITWISE_XOR", whole_range(g, (8,), dtype)), a.op("RIGHT_SHIFT", g.given(counts))


@cases.each(of_types("float32", "int32", "int64"))
def comparisons(g, dtype):
    special = [np.nan, np.inf] if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = np.array([*special, -1, 0, 1], dtype)
    a, b = g.given(values[:, None]), g.given(values)
    names = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
    return [comparison(name, a, b) for name in names]


@cases.add
def logic(g):
    a, b = mask(g, (3, 1, 8)), mask(g, (5, 1))
    either = a.op("LOGICAL_OR", b.op("LOGICAL_NOT"))
    return a.op("LOGICAL_AND", b), comparison("NOT_EQUAL", either, np.True_), comparison("EQUAL", a, b)


@cases.each({"whole": args(shape=(3, 4, 3)), "rows": args(shape=(3,)), "scalar": args(shape=())})
def select_by(g, shape):
    return select("SELECT", mask(g, shape), g.input((3, 4, 3)), g.input((3, 4, 3)))


@cases.add
def select_with_broadcasting(g):
    condition = mask(g, (3, 1, 5))
    types = (np.float32, np.int8, np.uint8, np.int64, bool)
    pairs = [(g.input((4, 1), 0, 99, dtype), g.constant(np.zeros((), dtype))) for dtype in types]
    return [select("SELECT_V2", condition, *pair) for pair in pairs]


@cases.add
def select_among_single_elements(g):
    return select("SELECT", g.given([True]), g.input(()), g.input((1,)))


@cases.add
def select_hides_nan(g):
    x = g.input((4, 8))
    return select("SELECT_V2", comparison("GREATER", x, 0.0), x.op("SQRT"), x)


@cases.add(stresses_fp16=True)
def select_masks_whole_rows(g):
    visible = g.given(np.tri(6, k=-1, dtype=bool))
    masked = select("SELECT_V2", visible, g.input((6, 6)), g.constant(-1e9))
    return masked.op("SOFTMAX", beta=1.0), masked.op("LOG_SOFTMAX").op("EXP")


@cases.each({kind: args(kind=kind) for kind in ("selected", "scaled", "constant")}, stresses_fp16=True)
def added_mask_hides_whole_rows(g, kind):
    """The heads share it, so it is smaller than the scores that it is added to."""
    hidden, lowest = ~np.tri(6, k=-1, dtype=bool), np.finfo(np.float32).min
    if kind == "selected":
        bias = select("SELECT_V2", g.given(hidden), g.constant(lowest), g.constant(0.0))
    elif kind == "scaled":
        bias = g.given(np.float32(hidden)) * -1e9
    else:
        bias = g.constant(np.float32(hidden) * lowest)
    scores = g.input((2, 6, 8)).op("BATCH_MATMUL", g.input((2, 8, 6))) + bias
    weights = scores.op("SOFTMAX", beta=1.0)
    return weights.op("BATCH_MATMUL", g.input((2, 6, 8)))


@cases.each(of_types("float32", "int32"))
def add_n_and_zeros(g, dtype):
    terms = [g.input((2, 7), -99, 99, dtype) for _ in range(5)]
    return g.op("ADD_N", *terms, terms[0]), terms[1].op("ZEROS_LIKE")
