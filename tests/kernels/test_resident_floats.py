"""The resident families in fp32 keep the digits, the range and the special values of multiply-adds."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from litefuse.kernels.resident.float_attention import FloatAttention
from litefuse.kernels.resident.float_dense import ResidentFloatMma
from tests.support.case import Case
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import dense, layer_norm, matmul, softmax
from tests.support.resident_layers import RESIDENT_FLOATS
from tests.support.targets import TARGETS, Target, simulated_cuda_device

LARGEST = np.finfo(np.float32).max
RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.uniform(-1, 1, (2, 20, 136)).astype(np.float32)
QUERIES, KEYS, VALUES = RANDOM.uniform(-1, 1, (3, 1, 20, 16)).astype(np.float32)


@pytest.fixture(
    params=[x for x in TARGETS if x.name in ("simulator_fp32", "cuda_fp32")], ids=lambda x: x.name
)
def run(request):
    """Gives a model's output with a family forced, and whether the family took any of it."""
    target = request.param
    if not target.device().capabilities.clusters:
        pytest.skip("needs a GPU with bulk copies")

    def forced(name, build):
        (family,) = (x for x in FAMILIES if x.name == name)
        case, device = Case(name, build), ForcedDevice(target.device(), family, compute_units=4)
        with replace(target, find=lambda: device).open(case.model) as model:
            return model(*case.inputs)[0].astype(np.float64), bool(device.forced)

    return forced


def assert_rows_agree(got, want, tolerance):
    """Each row is measured by its own size, and what isn't finite must be equal."""
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    errors, sizes = (np.linalg.norm(np.where(is_finite, x, 0), axis=-1) for x in (got - want, want))
    assert (errors <= tolerance * sizes).all(), errors / sizes


@np.errstate(invalid="ignore")
def test_rows_of_every_size_keep_their_digits(run):
    x = X * np.geomspace(1e-32, 1e36, len(X), dtype=np.float32)[:, None]
    x[3, 70], x[4], x[5, :64] = 1e30, 0, x[5, :64] * np.float32(1e20)
    x[6, 5], x[7, 135], x[8, 64], x[9, 1], x[9, 100], x[10, 9] = (
        np.inf,
        -np.inf,
        np.nan,
        np.inf,
        np.inf,
        LARGEST,
    )
    got, is_forced = run("resident float mma", lambda g: dense(g.given(x), weights=WEIGHTS, bias=False))
    assert is_forced
    assert_rows_agree(got, (x[:, None].astype(np.float64) * WEIGHTS).sum(-1), 5e-7)


@pytest.mark.parametrize("steps", [2, 4, 6])
@pytest.mark.parametrize("target", [x for x in TARGETS if x.name == "cuda_fp32"], ids=lambda x: x.name)
def test_a_deep_model_neither_shrinks_nor_grows(target, steps):
    """Only real tensor cores truncate their sums."""
    if not target.device().capabilities.clusters:
        pytest.skip("needs a GPU with bulk copies")
    width, random, device = 384, np.random.default_rng(0), ForcedDevice(target.device())
    rotations = [np.linalg.qr(random.normal(size=(width, width)))[0].astype(np.float32) for _ in range(16)]
    want = x = random.uniform(-1, 1, (52, width)).astype(np.float32)

    def build(g):
        return reduce(lambda y, weights: dense(y, weights=weights, bias=False), rotations, g.given(x))

    device._choose = lambda *_: ResidentFloatMma(13, 24, 1, steps, False)
    with replace(target, find=lambda: device).open(Case("rotations", build).model) as model:
        got = model(x)[0].astype(np.float64)
    for weights in rotations:
        want = want @ weights.T.astype(np.float64)
    assert abs(np.linalg.norm(got) / np.linalg.norm(want) - 1) < len(rotations) * np.finfo(np.float32).eps


def test_a_layer_whose_weights_hide_an_input_is_left_to_others(run):
    x, weights = X * np.resize(np.float32([1e30, 1]), 136), WEIGHTS * np.resize(np.float32([0, 1]), 136)
    got, is_forced = run("resident float mma", lambda g: dense(g.given(x), weights=weights, bias=False))
    assert not is_forced
    assert_rows_agree(got, x.astype(np.float64) @ weights.T, 2e-6)


@np.errstate(invalid="ignore")
def test_a_norm_bears_rows_far_from_zero(run):
    """Rows of equal numbers, means of thousands of times the spread, outliers, and what isn't finite."""
    x = X + np.float32([0, 3, 100, -3000, 1e5] * 4)[:, None]
    x[5], x[6, 0], x[7, 99], x[10], x[15] = (
        2999.3,
        1e4,
        -1e4,
        X[10] * np.float32(1e-25),
        X[15] * np.float32(1e17),
    )
    x[11, 2], x[12, 77], x[13, 130] = np.inf, -np.inf, np.nan

    def build(g):
        return dense(layer_norm(g.given(x), epsilon=1e-6), weights=WEIGHTS, bias=False)

    got, is_forced = run("resident float norm", build)
    centred = x - x.mean(-1, np.float64, keepdims=True)
    assert is_forced
    assert_rows_agree(got, centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-6) @ WEIGHTS.T, 2e-6)


def _spoilt(array, *changes):
    array = array.copy()
    for place, value in changes:
        array[0][place] = value
    return array


ATTENTIONS = {
    "channels_of_every_size": (
        QUERIES * np.geomspace(1e-25, 1e25, 16, dtype=np.float32),
        KEYS / np.geomspace(1e-25, 1e25, 16, dtype=np.float32),
        VALUES * np.float32(1e-28),
    ),
    "not_finite": (
        _spoilt(QUERIES, ((2, 3), np.inf), ((4, 0), np.nan)),
        _spoilt(KEYS, ((7, 9), -np.inf)),
        _spoilt(VALUES, ((3, 1), np.inf), ((19, 2), -np.inf), ((0, 5), np.nan), ((11, 8), LARGEST)),
    ),
}


@pytest.mark.parametrize("name", ATTENTIONS)
@np.errstate(invalid="ignore")
def test_attention_takes_any_floats(run, name):
    def build(g):
        queries, keys, values = map(g.given, ATTENTIONS[name])
        return matmul(softmax(matmul(queries, keys, adj_y=True)), values)

    got, is_forced = run("float attention", build)
    queries, keys, values = (x[0].astype(np.float64) for x in ATTENTIONS[name])
    scores = (queries[:, None] * keys).sum(-1)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    assert is_forced
    assert_rows_agree(got[0], (powers[..., None] * values).sum(1) / powers.sum(-1, keepdims=True), 3e-6)


@pytest.mark.parametrize("settings", [FloatAttention(8, 3, 64), FloatAttention(8, 3, 128)], ids=repr)
def test_a_cluster_shares_out_rows_that_it_does_not_divide(settings):
    def build(g):
        queries, keys, values = (g.input((1, n, 8)) for n in (128, 44, 44))
        return matmul(softmax(matmul(queries, keys, adj_y=True)), values)

    device = ForcedDevice(simulated_cuda_device((9, 0)))
    device._choose = lambda _, accepted: settings if FloatAttention in map(type, accepted) else accepted[0]
    Target("forced", lambda: device).check(Case("uneven", build))
    assert repr(settings) in [launch.choice for launch in device.plans[0].launches]


def test_a_resizable_plan_takes_other_numbers_of_rows():
    def build(g):
        x = g.input((1, 48, 32))
        normed = dense(layer_norm(x), 32, keep_num_dims=True)
        return x + dense(matmul(softmax(matmul(normed, normed, adj_y=True)), x), 32, keep_num_dims=True)

    case, device = Case("rows", build), ForcedDevice(simulated_cuda_device((9, 0)), compute_units=2)
    device._choose = lambda _, accepted: next((x for x in accepted if x.name in RESIDENT_FLOATS), accepted[0])
    (x,) = case.inputs
    with Target("forced", lambda: device).open(case.model, resizable=True) as model:
        (whole,) = model(x)
        (twice,) = model(np.concatenate([x, x], axis=1))
    assert len(device.plans) == 1 and all("Float" in launch.choice for launch in device.plans[0].launches)
    np.testing.assert_allclose(twice[:, 48:], whole, atol=1e-5)
