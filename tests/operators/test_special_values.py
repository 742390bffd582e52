"""NaN, infinity and -0 go where they go in LiteRT. docs/values.md has the rules and their exceptions."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda.renderer import CudaRenderer
from tests.operators.cases import all_cases
from tests.operators.cases.detection import suppress
from tests.support.builder import Builder
from tests.support.case import Case
from tests.support.compiling import build_model, plan_of
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv, depthwise, mean, pad_image, pool, softmax
from tests.support.oracle import LiteRT
from tests.support.quantized import parameters
from tests.support.special import AsGiven, Spoilt, can_be_spoilt
from tests.support.targets import TARGETS

NAN, INF = np.nan, np.inf
SPECIALS = (NAN, INF, -INF, -0.0)
FEWER_SPECIALS = {
    "floor_division_of_floats": (NAN, INF, -INF),  # LiteRT stops at a division by zero
    "unique_of_each_type": (INF, -INF, -0.0),  # LiteRT's search tree takes NaN for any value
    "argmax_pool": (INF, -INF, -0.0),  # XNNPACK keeps a NaN at a window's first tap alone
    "quantize_and_dequantize-int16": (NAN, -0.0),  # LiteRT's conversion overflows, where ours saturates
    "quantize_along_an_axis": (-0.0,),
    "lstm-projection": (NAN, -0.0),  # an infinity meets a closed gate
    "conv_3d_with_computed_weights": (NAN, -0.0),  # LiteRT's clamp to 6 hides the NaN of ∞ - ∞
    "local_response_normalization-alone": (-0.0,),  # LiteRT's running sum spoils the rest of the row
}
"""By the start of a case's name."""
EITHER_KIND = ("rfft2d", "audio_spectrogram", "transform_tensor", "resize_to_same_size")
"""Whether an infinity becomes NaN here depends on the order of the sums, or on a weight of zero."""
ONE_CASE_IN = {"numpy": 1, "simulator_fp32": 7, "simulator_fp16": 5}
ONE_CASE_ELSEWHERE_IN = 97
MAIN_TARGETS = [each for each in TARGETS if each.one_case_in < 5]


@functools.cache
def spoilt(case):
    specials = next((x for name, x in FEWER_SPECIALS.items() if case.name.startswith(name)), SPECIALS)
    return Spoilt(case, specials, not case.name.startswith(EITHER_KIND))


def check(target, case):
    __tracebackhide__ = True
    with target.open(case.model, fallback=True) as model:
        assert spoilt(case).faults(model, target.precision) == [], case.name


def is_sampled(target, case):
    """Every case on CUDA, and many on another real GPU. Each target has a sample of its own."""
    one_in = ONE_CASE_IN.get(target.name, ONE_CASE_ELSEWHERE_IN)
    if target.name in ("opencl_fp32", "gles_fp32") and target.device().is_gpu:
        one_in = 3
    is_drawn = target.needs_gpu or (case.seed + TARGETS.index(target)) % one_in == 0
    return is_drawn and not (case.fp32_only and target.precision == "fp16")


@pytest.mark.parametrize("target", MAIN_TARGETS, ids=lambda x: x.name)
def test_cases_with_special_inputs(target):
    faults = {}
    for case in all_cases():
        if is_sampled(target, case) and any(map(can_be_spoilt, case.inputs)):
            with target.open(case.model, fallback=True) as model:
                faults[case.name] = spoilt(case).faults(model, target.precision)
    assert faults and {name: found for name, found in faults.items() if found} == {}


def test_an_infinity_keeps_to_its_channel_in_an_output_of_a_depthwise_layer():
    (target,) = (each for each in TARGETS if each.name == "simulator_fp16")
    (case,) = (each for each in all_cases() if each.name == "dynamic_range_convolutions-per_channel")
    check(target, case)


WITH_CUDA_KERNELS = [each for each in TARGETS if each.name.startswith(("simulator", "cuda"))]


WITH_TESTS_OF_THEIR_OWN = "winograd", "fused chain", "summed chain"
"""They are slow to simulate on special values."""


@pytest.mark.parametrize(
    ("target", "family"),
    [
        pytest.param(target, family, id=f"{target.name}-{family.label}")
        for target in WITH_CUDA_KERNELS
        for family in FAMILIES
        if target.precision in family.precisions
        and family.name != "state writes"
        and (
            target.needs_gpu
            or (target.precision == "fp16" and family.tensor_cores)
            or (target.precision == "fp32" and family.name not in WITH_TESTS_OF_THEIR_OWN)
        )
    ],
)
def test_families_with_special_inputs(target, family):
    # Attention doesn't read what a mask hides of a cache.
    inner, cases = target.device(), [x for x in family.cases if target.takes(x) and "cache" not in x.name]
    for case in cases if target.needs_gpu else cases[:1]:
        device = ForcedDevice(inner, family, f"{target.name} special")
        check(replace(target, find=lambda device=device: device), case)


def every_special(g, size=12):
    return g.given(np.resize(np.float32([NAN, INF, -INF, -0.0, 0, 0.75, -2.5]), size))


def functions(g):
    names = """
        RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 SIGN ELU EXP HARD_SWISH LOG LOGISTIC ROUND RSQRT SIN SQRT
        TANH GELU
    """
    x = every_special(g)
    others = (
        x.op("GELU", approximate=True),
        x.op("LEAKY_RELU", alpha=0.1),
        x * x.op("LOGISTIC"),
        x * 0.0,
        x - x,
    )
    return *(x.op(name) for name in names.split()), *others, x.op("POW", 0.5)


def pairs(g):
    a, b = (g.given(x.ravel()) for x in np.meshgrid(*[np.float32([NAN, INF, -INF, 0, 1, -2])] * 2))
    compared = (a.op(name, b, outputs=[g.result(bool)]) for name in ("LESS", "GREATER_EQUAL", "NOT_EQUAL"))
    return a / b, *(a.op(name, b) for name in ("MAXIMUM", "MINIMUM", "POW", "ATAN2")), *compared


def rows(g):
    x = g.given([[1, NAN, 2], [NAN] * 3, [-INF, 1, 2], [-INF] * 3, [1, INF, 2], [INF, 1, -INF]])
    extremes = (x.op(name, [1], keep_dims=False) for name in ("REDUCE_MAX", "REDUCE_MIN"))
    return softmax(x), mean(x, [1]), x.op("LOG_SOFTMAX"), x.op("L2_NORMALIZATION"), *extremes


def windows(g):
    image = g.uniform((1, 6, 6, 3))
    image[0, 1, 1, 0], image[0, 0, 5, 1], image[0, 5, 3, 2] = NAN, INF, -INF
    weights = g.uniform((1, 3, 3, 3))
    weights[0, 0, 0, 0] = INF
    x, clean, weights = g.given(image), g.input(image.shape), g.given(weights)
    return (
        conv(x, 5, 3, activation="RELU6"),
        pool(x, "MAX", 2),
        depthwise(clean, weights=weights),
        depthwise(pad_image(clean, (1, 1), (1, 1)), weights=weights, padding="VALID"),
    )


def cells(g):
    x = g.given([[1, NAN], [0.5, -1]])
    return [
        x.op("RNN", g.random((3, 2)), g.random((3, 3)), g.random((3,)), g.variable((2, 3)), activation=name)
        for name in ("RELU", "RELU6", "RELU_N1_TO_1")
    ]


EDGES = [AsGiven(Case(build.__name__, build)) for build in (functions, pairs, rows, windows, cells)]


@pytest.mark.parametrize("target", MAIN_TARGETS, ids=lambda x: x.name)
@pytest.mark.parametrize("edges", EDGES, ids=lambda x: x.case.name)
def test_every_special_value(edges, target):
    with target.open(edges.case.model) as model:
        assert edges.faults(model, target.precision) == []


@pytest.mark.parametrize("target", MAIN_TARGETS, ids=lambda x: x.name)
def test_where_the_paths_differ_a_nan_is_not_hidden(target):
    g = Builder()
    x, column = g.given([[NAN, 1.0], [NAN, NAN]]), g.given([[NAN], [NAN]])
    outputs = [
        x.op("MAXIMUM", 0.0),
        x.op("MINIMUM", 6.0),
        column.op("MAXIMUM", g.input((2, 2))),
        x.op("EXP"),
        x.op("REDUCE_MAX", [1], keep_dims=False),
    ]
    with target.open(g.finish(*outputs)) as model:
        lower, upper, spread, powers, largest = map(np.isnan, model(*g.first_inputs()))
    assert lower.tolist() == upper.tolist() == powers.tolist() == [[True, False], [True, True]]
    assert spread.all() and largest.tolist() == [False, True]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantising_saturates_and_gives_nan_the_default_interpreters_value(dtype):
    g, limits = Builder(), np.iinfo(dtype)
    x = g.given(np.float32([NAN, INF, -INF, 1e12, -1e12]))
    model = g.finish(x.op("QUANTIZE", outputs=[g.result(dtype, quantization=parameters(0.1, 0))]))
    with TARGETS[0].open(model) as ours:
        (steps,) = ours(x.value)
    assert steps.tolist() == [LiteRT(model, path="default")(x.value)[0][0], *[limits.max, limits.min] * 2]


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_suppression_ends_with_an_infinite_box(sigma):
    def build(g):
        boxes = g.given(np.float32([[0, 0, INF, 1], [0, 0, 1, 1], [2, 2, 3, 3]]))
        return suppress(g, boxes, g.given([0.9, 0.8, 0.7]), 3, sigma=sigma)

    TARGETS[0].check(Case("infinite_box", build, uses_host=True))


def test_a_clamp_is_one_instruction_for_each_bound_on_cuda():
    (launch,) = plan_of(build_model(lambda g: g.input((1,)).op("RELU6"))).launches
    source = CudaRenderer(launch.kernel).source()
    assert "max.NaN.f32" in source and "min.NaN.f32" in source and "choose" not in source
