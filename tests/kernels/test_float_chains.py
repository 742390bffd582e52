"""Chains in fp32 multiply pairs of fp16 values, and must be as good as multiply-adds all the same."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.case import Case
from tests.support.chain_layers import LONE
from tests.support.forcing import FAMILIES, ForcedDevice, case_named
from tests.support.layers import conv, depthwise
from tests.support.targets import TARGETS

SHAPE = 1, 7, 9, 10
(CHAINS,) = (x for x in FAMILIES if x.name == "fused chain")


@pytest.fixture(
    params=[x for x in TARGETS if x.name in ("simulator_fp32", "cuda_fp32")], ids=lambda x: x.name
)
def target(request):
    if not request.param.device().capabilities.float_mma:
        pytest.skip("needs a GPU with such tensor cores")
    return request.param


@pytest.fixture
def answers(target):
    """Gives the outputs of some of the chains' settings for a model, each with LiteRT's."""

    def run(build):
        case = Case(build.__name__, build)
        for draw in range(4 if target.needs_gpu else 1):
            device = ForcedDevice(target.device(), CHAINS, draw)
            with replace(target, find=lambda device=device: device).open(case.model) as model:
                (output,) = model(*case.inputs)
            assert device.forced
            yield output.astype(np.float64), case.expected[0][0].astype(np.float64)

    return run


def block(g, x, stored=np.float32, bias=1.0, sizes=1.0, kernel=1):
    """No activation bounds its values. `sizes` are factors of the first layer's weights."""

    def layer(apply, x, shape, channels, factors=1.0):
        weights = (g.uniform(shape) * factors / 4).astype(stored).astype(np.float32)
        return apply(x, weights=weights, bias=g.uniform((channels,)) * np.float32(bias) if bias else False)

    expanded = layer(conv, g.given(x), (20, kernel, kernel, x.shape[3]), 20, sizes)
    return layer(conv, layer(depthwise, expanded, (1, 3, 3, 20), 20), (21, 1, 1, 20), 21)


def assert_each_pixel_is_close(got, want):
    errors, sizes = (np.linalg.norm(x, axis=-1) for x in (got - want, want))
    assert (errors < 2e-6 * sizes).all()


@pytest.mark.parametrize(("stored", "kernel"), [(np.float32, 1), (np.float16, 1), (np.float32, 2)])
def test_outliers_keep_their_digits_and_leave_the_others_theirs(answers, stored, kernel):
    def outliers(g):
        x = g.uniform(SHAPE)
        x[0, 0, 0] *= 1e30
        x[0, 6, 1, 9], x[0, 0, 8, 2], x[0, 5, 7] = 65_520, -65_519, x[0, 5, 7] * 60_000
        return block(g, x, stored, kernel=kernel)

    for got, want in answers(outliers):
        assert_each_pixel_is_close(got, want)


@pytest.mark.parametrize("bias", [0, 1e-30, 1e-8, 1e-3])
def test_tiny_values_keep_their_digits(answers, bias):
    def tiny(g):
        rows = np.float32([1e-30, 1e-30, 1e-30, 1e-9, 1e-7, 1e-6, 1e-5])[:, None, None]
        return block(g, g.uniform(SHAPE) * rows, bias=bias)

    for got, want in answers(tiny):
        assert_each_pixel_is_close(got, want)


@pytest.mark.parametrize("extreme", [1e20, 1e-20])
def test_weights_may_undo_the_scales_of_the_channels(answers, extreme):
    def unnormalised(g):
        scales = np.resize(np.float32([1, extreme]), SHAPE[3])
        return block(g, g.uniform(SHAPE) * scales, sizes=1 / scales)

    for got, want in answers(unnormalised):
        assert_each_pixel_is_close(got, want)


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_infinities_and_nan_reach_only_their_windows(answers, stored):
    def spoilt(g):
        x = g.uniform(SHAPE)
        x[0, 1, 1, 3], x[0, 5, 8, 7], x[0, 6, 2, 9] = np.inf, -np.inf, np.nan
        weights = g.uniform((20, 1, 1, SHAPE[3])).astype(stored).astype(np.float32)
        return depthwise(conv(g.given(x), weights=weights, activation="RELU"))

    for got, want in answers(spoilt):
        is_infinite = abs(want) > 1e30  # LiteRT clamps each layer's results
        np.testing.assert_allclose(got, np.where(is_infinite, np.copysign(np.inf, want), want), atol=1e-5)


@pytest.mark.parametrize("name", LONE)
def test_a_layer_alone(target, name):
    for draw in range(6 if target.needs_gpu else 1):
        device = ForcedDevice(target.device(), CHAINS, draw)
        replace(target, find=lambda device=device: device).check(case_named(name))
        assert device.forced


def test_whole_numbers_stay_exact(answers):
    def counts(g):
        def whole(shape, most):
            return np.rint(g.uniform(shape, -most, most))

        x = conv(g.given(whole(SHAPE, 30_000)), weights=whole((16, 1, 1, SHAPE[3]), 4), bias=whole((16,), 99))
        return depthwise(x, weights=whole((1, 3, 3, 16), 1), bias=False)

    for got, want in answers(counts):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "target", [x for x in TARGETS if x.name == "cuda_fp32"], ids=["cuda_fp32"], indirect=True
)
def test_a_deep_model_neither_shrinks_nor_grows(answers):
    """Tensor cores truncate their sums, which the simulator doesn't."""
    width, layers = 64, 8

    def rotations(g):
        x, random = g.input((1, 4, 8, width)), np.random.default_rng(0)
        for _ in range(layers):
            rotation, _ = np.linalg.qr(random.normal(size=(width, width)))
            x = depthwise(x, weights=np.ones((1, 1, 2, width), np.float32))
            x = conv(x, weights=rotation.astype(np.float32)[:, None, None], bias=g.uniform((width,)))
        return x

    for got, want in answers(rotations):
        assert abs(np.linalg.norm(got) / np.linalg.norm(want) - 1) < layers * np.finfo(np.float32).eps
