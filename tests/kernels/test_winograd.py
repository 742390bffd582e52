"""When Winograd's convolution is offered and chosen, and its spoilt tiles. test_families.py has the rest."""

from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import fuse
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import candidates
from litefuse.kernels.fused.parts import read_by, written_by
from litefuse.kernels.winograd import convolution, matrices, transforms
from litefuse.kernels.winograd.convolution import Winograd
from litefuse.lang import Capabilities
from tests.support.case import Case
from tests.support.compiling import build_model, graph_of
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv, pad_image
from tests.support.targets import TARGETS

HOPPER = cuda_capabilities((9, 0))


def task_of(build, capabilities=HOPPER, fp16=False):
    graph = graph_of(build_model(build))
    rewrite(graph)
    (piece,), _ = fuse(graph, capabilities, fp16)
    return piece.task


def large_layer(g):
    return conv(g.input((1, 56, 56, 128)), 128, 3)


def test_the_matrices_correlate():
    random = np.random.default_rng(0)
    row, taps = random.normal(size=6), random.normal(size=3)
    result = matrices.OUTPUT @ ((matrices.WEIGHTS @ taps) * (matrices.INPUT @ row))
    np.testing.assert_allclose(result, np.correlate(row, taps))


def test_no_transform_before_the_matmul_can_overflow():
    for matrix in (matrices.INPUT, matrices.WEIGHTS):
        assert np.abs(matrix).sum(1).max() == pytest.approx(1)


def test_with_tensor_cores_it_is_the_favourite_for_a_large_layer_in_fp32_alone():
    """Hopper's warpgroups are faster still."""
    assert isinstance(candidates(task_of(large_layer, cuda_capabilities((8, 0)))).accepted[0], Winograd)
    assert not isinstance(candidates(task_of(large_layer)).accepted[0], Winograd)
    in_fp16 = candidates(task_of(large_layer, fp16=True)).accepted
    assert not isinstance(in_fp16[0], Winograd)
    assert any(isinstance(each, Winograd) for each in in_fp16)


def test_without_tensor_cores_it_multiplies_floats_and_is_the_favourite_in_fp16_too():
    task = task_of(large_layer, Capabilities(compute_units=32), fp16=True)
    favourite = candidates(task).accepted[0]
    assert isinstance(favourite, Winograd)
    (product,) = favourite.inner_tasks(task)
    assert not product.fp16
    assert {memory.dtype for memory in [*read_by(product), *written_by(product)]} == {np.dtype(np.float32)}


def test_a_small_layer_keeps_its_one_kernel():
    task = task_of(lambda g: conv(g.input((1, 14, 14, 32)), 32, 3))
    assert not isinstance(candidates(task).accepted[0], Winograd)


@pytest.mark.parametrize("fp16", [False, True])
def test_weights_are_transformed_once_and_only_for_packing(fp16, monkeypatch):
    calls = []

    def counted(filters):
        calls.append(filters)
        return matrices.transform_weights(filters)

    monkeypatch.setattr(convolution, "transform_weights", counted)
    task = task_of(lambda g: conv(g.input((1, 8, 8, 16)), 16, 3), fp16=fp16)
    first = next(each for each in candidates(task).accepted if isinstance(each, Winograd))
    memories = {memory for kernel in first.trace(task) for memory in kernel.parameters}
    assert not calls
    for memory in memories:
        assert not memory.contents or memory.contents().size == memory.size
    assert len(calls) == 1


REFUSED = {
    "no stride": lambda g: conv(g.input((1, 8, 8, 16)), 16, 3, stride=2),
    "dilation": lambda g: conv(g.input((1, 8, 8, 16)), 16, 3, dilation=2),
    "groups": lambda g: conv(g.input((1, 8, 8, 32)), 32, 3, groups=2),
    "too few channels": lambda g: conv(g.input((1, 8, 8, 3)), 16, 3),
    "aren't constant": lambda g: conv(g.input((1, 8, 8, 16)), weights=g.input((16, 3, 3, 16))),
    "must stay exact": lambda g: conv(g.input((1, 8, 8, 16)), weights=np.full((16, 3, 3, 16), 3, np.float32)),
    "aren't all finite": lambda g: conv(
        g.input((1, 8, 8, 16)), weights=np.where(g.uniform((16, 3, 3, 16)) > 0.99, np.inf, np.float32(0.5))
    ),
    "dwarf the others": lambda g: conv(
        g.input((1, 8, 8, 16)), weights=g.uniform((16, 3, 3, 16)) * np.float32([1e6] + [1] * 15)
    ),
    "larger than the device allows": lambda g: conv(g.input((1, 64, 64, 16)), 16, 3),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_it_says_why_it_refuses(reason):
    task = task_of(REFUSED[reason], Capabilities(max_buffer_bytes=300_000))
    assert any(x.startswith("winograd") and reason in x for x in candidates(task).refusals)


def spoilt_tiles(g):
    """In a corner, where four tiles meet, in an overhanging tile, and two infinities in one window."""
    image = g.uniform((2, 11, 13, 16))
    image[0, 0, 0, 3], image[0, 7, 8, 15], image[1, 10, 12, 0] = np.nan, np.inf, -np.inf
    image[1, 2, 2, 5] = image[1, 3, 3, 6] = np.inf
    product = conv(pad_image(g.given(image), (1, 1), (2, 0)), 20, 3, padding="VALID")
    return product, (product + g.input(product.shape)).op("TANH")


def sums_beyond_halves(g):
    """Only in the first image. A direct kernel has the product in a float32 register until it has shrunk."""
    image = g.uniform((2, 8, 8, 16), 1, 2) * np.float32([2e4, 1])[:, None, None, None]
    product = conv(g.given(image), weights=g.uniform((16, 3, 3, 16), 1, 9))
    return product * g.given(np.float32([1e-8, 1e-4])[:, None, None, None])


@pytest.mark.parametrize("target", [x for x in TARGETS[1:] if x.one_case_in < 10], ids=lambda x: x.name)
@pytest.mark.parametrize("build", [spoilt_tiles, sums_beyond_halves])
def test_tiles_with_sums_that_are_not_finite_are_computed_directly(build, target):
    case = Case(build.__name__, build)
    with TARGETS[0].open(case.model) as by_definition:
        case.expected = [by_definition(*case.inputs)]
    for seed in range(8 if target.needs_gpu else 1):
        winograd = forced(target, seed)
        winograd.check(case)
        assert winograd.device().forced


def forced(target, seed=0):
    (family,) = (family for family in FAMILIES if family.name == "winograd")
    device = ForcedDevice(target.device(), family, f"{target.name} {seed}")
    return replace(target, find=lambda: device)


IN_FLOATS = [x for x in TARGETS[1:] if x.precision == "fp32" and x.one_case_in == 1]


@pytest.mark.parametrize("target", IN_FLOATS, ids=lambda x: x.name)
@pytest.mark.parametrize("depth", [20, 64])
def test_an_outlier_reaches_only_the_windows_that_hold_it(depth, target):
    model = build_model(lambda g: conv(g.input((2, 10, 9, depth)), 16, 3, bias=np.zeros(16, np.float32)))
    random = np.random.default_rng(depth)
    with forced(target).open(model) as ours, TARGETS[0].open(model) as by_definition:
        for ordinary, outlier in [(1, 1e2), (1, 1e3), (1, 65535), (1, -1e6), (1, 1e30), (1e-6, 1), (0, 1e3)]:
            image = (ordinary * random.uniform(0.5, 1.5, (2, 10, 9, depth))).astype(np.float32)
            marks = np.zeros((2, 12, 11), bool)
            for number, channels in [(0, slice(None))] * 2 + [(1, depth - 1)] * 3:
                y, x = random.integers(10), random.integers(9)
                image[number, y, x, channels], marks[number, y : y + 3, x : x + 3] = outlier, True
            (actual,), (expected,) = ours(image), by_definition(image)
            apart = ~marks[:, 1:-1, 1:-1]
            np.testing.assert_allclose(actual[apart], expected[apart], rtol=0, atol=3e-4 * ordinary)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_sparse_activations_in_overhanging_tiles_are_not_computed_directly(monkeypatch):
    def poisoned(k, task, weights, first, channels):
        return [[k.value(np.nan)] * matrices.TILE for _ in channels]

    monkeypatch.setattr(transforms, "_direct_sums", poisoned)
    case = Case("sparse", lambda g: conv(g.given(np.maximum(g.uniform((1, 9, 10, 72), -3, 1), 0)), 16, 3))
    forced(next(x for x in TARGETS if x.name == "simulator_fp32")).check(case)


def test_the_corners_of_a_tile_see_all_its_sums():
    assert matrices.OUTPUT[[0, -1]].any(0).all()
