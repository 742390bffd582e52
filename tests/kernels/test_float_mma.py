"""Matmuls in fp32 on tensor cores, which truncate, are as good as multiply-adds."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.case import Case
from tests.support.forcing import FAMILIES, ForcedDevice, case_named, variants
from tests.support.layers import conv, dense
from tests.support.resident_layers import RESIDENT_FLOATS
from tests.support.targets import TARGETS

WIDTH, LAYERS = 64, 16
LARGEST = np.finfo(np.float32).max


@pytest.fixture(
    params=[x for x in TARGETS if x.name in ("simulator_fp32", "cuda_fp32", "vulkan_fp32")],
    ids=lambda x: x.name,
)
def target(request):
    if not request.param.device().capabilities.float_mma:
        pytest.skip("needs a GPU with such tensor cores")
    return request.param


@pytest.fixture(
    params=[
        x for x in FAMILIES if x.needs == "float_mma" or (x.only_floats and x.name not in RESIDENT_FLOATS)
    ],
    ids=lambda x: x.label,
)
def answers(request, target):
    """Gives the family's output for a model, and LiteRT's."""
    if not request.param.suits(target.device().capabilities):
        pytest.skip("needs a GPU with warpgroup MMAs")

    def run(build):
        case, device = Case(build.__name__, build), ForcedDevice(target.device(), request.param)
        with replace(target, find=lambda: device).open(case.model) as model:
            (output,) = model(*case.inputs)
        assert device.forced
        return output, case.expected[0][0]

    return run


def test_a_deep_model_neither_shrinks_nor_grows(answers):
    def rotations(g):
        x, random = g.input((WIDTH, WIDTH)), np.random.default_rng(0)
        for _ in range(LAYERS):
            rotation, _ = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))
            x = dense(x, weights=rotation.astype(np.float32), bias=False)
        return x

    got, want = (np.linalg.norm(x.astype(np.float64)) for x in answers(rotations))
    # Truncated operands lose more than twice this.
    assert abs(got / want - 1) < LAYERS * np.finfo(np.float32).eps


def test_whole_numbers_stay_exact(answers):
    def counts(g):
        """One operand has more bits than TF32 holds, and no sum more than float32 does."""
        x = np.rint(g.uniform((WIDTH, WIDTH), -30_000, 30_000))
        weights = np.floor(g.uniform((WIDTH, WIDTH), -4, 4))
        return dense(g.given(x), weights=weights + (weights >= 0), bias=False)

    np.testing.assert_array_equal(*answers(counts))


def test_the_largest_floats_stay_finite(answers):
    def extremes(g):
        x = np.diag(np.resize([1, -1], WIDTH) * LARGEST).astype(np.float32)
        return dense(g.given(x), weights=g.uniform((WIDTH, WIDTH), -0.9, 0.9), bias=False)

    np.testing.assert_allclose(*answers(extremes), rtol=2e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_far_scales_keep_their_digits(answers, scale):
    def scaled(g):
        return dense(g.given(g.uniform((WIDTH, WIDTH)) * np.float32(scale)), WIDTH, bias=False)

    got, want = (x / np.float64(scale) for x in answers(scaled))
    assert np.linalg.norm(got - want) < 2e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("stride", [1, 2])
def test_an_outlier_costs_other_windows_no_digits(answers, stride):
    def spiky(g):
        x = g.uniform((1, 12, 12, 32))
        x[0, 1, 1, 3], x[0, 5, 8, 17], x[0, 8:, :4] = 1e30, -3e9, x[0, 8:, :4] * np.float32(1e-20)
        return conv(g.given(x), 24, 3, stride=stride, bias=False)

    got, want = (x.astype(np.float64) for x in answers(spiky))
    assert (np.linalg.norm(got - want, axis=-1) < 3e-6 * np.linalg.norm(want, axis=-1)).all()


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_infinities_and_nan_reach_only_their_windows(answers, stored):
    def spoilt(g):
        x = g.uniform((1, 12, 12, 32))
        x[0, 1, 1, 3], x[0, 5, 8, 17], x[0, 10, 2, 31] = np.inf, -np.inf, np.nan
        weights = g.uniform((24, 3, 3, 32)).astype(stored).astype(np.float32)
        return conv(g.given(x), weights=weights, bias=False)

    got, want = answers(spoilt)
    np.testing.assert_allclose(got.clip(-LARGEST, LARGEST), want, atol=1e-4)  # as LiteRT clamps


@pytest.mark.parametrize("weight", [0, 1e-25])
def test_a_huge_input_that_counts_for_little_costs_the_others_no_digits(target, weight):
    """Under one scale with it, they would vanish."""

    def lopsided(g):
        x, weights = g.uniform((1, 24, 24, 48)), g.uniform((64, 3, 3, 48))
        x[..., 5] *= np.float32(1e25)
        weights[..., 5] *= np.float32(weight)
        return conv(g.given(x), weights=weights, bias=False)

    case = Case("lopsided", lopsided)
    with target.open(case.model) as model:
        (got,), want = model(*case.inputs), case.expected[0][0]
    assert np.linalg.norm(got - want) < 3e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("name", variants("deep_window"))
@pytest.mark.parametrize("kind", ["float", "halves"])
def test_warpgroups_on_a_device_that_a_layer_fills(target, name, kind):
    """Only there do they get long loops, several stages, and wide tiles."""
    (family,) = (x for x in FAMILIES if x.name == f"warpgroup {kind} mma")
    if not family.suits(target.device().capabilities):
        pytest.skip("needs a GPU with warpgroup MMAs")
    for draw in range(9 if target.needs_gpu else 1):
        device = ForcedDevice(target.device(), family, draw, compute_units=4 ** (draw % 3))
        replace(target, find=lambda device=device: device).check(case_named(name))
        assert device.forced
