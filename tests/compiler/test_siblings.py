"""Convolutions that read one image share a kernel, whichever family runs it."""

from contextlib import closing

import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.tools.verification import Verifier
from tests.support.compiling import build_model, plan_of
from tests.support.forcing import FAMILIES, ForcedDevice, case_named
from tests.support.layers import conv, dense
from tests.support.tail_layers import SIBLINGS
from tests.support.targets import Target, real_device, simulated_cuda_device

HOPPER = cuda_capabilities((9, 0))
FOR_CONVOLUTIONS = [x for x in FAMILIES if {"conv-3x3_aligned", "stored_conv-3x3"} & {*x.case_names}]
FORCED = [
    ("bulk mma", "fp16", "inception_block-aligned"),
    ("direct mma", "fp16", "inception_block-odd"),
    ("staged mma", "fp16", "strided_siblings_with_followers"),
    ("warpgroup float mma", "fp32", "inception_block-aligned"),
    ("direct fma", "fp32", "strided_siblings_with_followers"),
]


def convolutions_in(plan):
    """For each launch that has any, how many."""
    counts = (sum(x in ("conv", "fully_connected") for x in each.name.split("+")) for each in plan.launches)
    return [count for count in counts if count]


@pytest.mark.parametrize(("name", "precision", "case"), FORCED)
def test_a_family_cuts_the_columns_apart(name, precision, case):
    (family,) = (each for each in FAMILIES if each.name == name)
    device = ForcedDevice(simulated_cuda_device((9, 0)), family)
    Target("forced", lambda: device, precision).check(case_named(case))
    assert any(
        x.name.count("conv") > 2 and x.choice in map(repr, device.forced) for x in device.plans[0].launches
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("family", FOR_CONVOLUTIONS, ids=lambda family: family.label)
def test_on_cuda(family, precision):
    inner = Target("cuda", lambda: real_device("cuda"), needs_gpu=True).device()
    for seed, case in enumerate(SIBLINGS):
        device = ForcedDevice(inner, family, seed)
        Target("forced", lambda device=device: device, precision).check(case_named(case))


def test_the_convolution_after_an_average_pool_joins_the_others():
    assert convolutions_in(plan_of(case_named("inception_block-odd").model, HOPPER)) == [1, 4, 1]


def test_verify_judges_each_of_a_kernel_s_results(tmp_path):
    (path := tmp_path / "block.tflite").write_bytes(case_named("inception_block-odd").model)
    with closing(Verifier(path, simulated_cuda_device((9, 0)), "fp32")) as verifier:
        assert verifier.verify([verifier.generate(0)], "numpy").ok


def strides_differ(g):
    x = g.input((1, 8, 8, 8))
    return conv(x, 8), conv(x, 8, stride=2)


def one_needs_the_other(g):
    x = g.input((1, 8, 8, 8))
    return conv(x, 8, activation="RELU") * conv(x, 8)


def large_dense_layers(g):
    x = g.input((1, 512))
    return dense(x, 512), dense(x, 512)


@pytest.mark.parametrize("build", [strides_differ, one_needs_the_other, large_dense_layers])
def test_these_stay_apart(build):
    assert convolutions_in(plan_of(build_model(build), HOPPER)) == [1, 1]


def test_a_block_that_would_run_unfused_gives_up_its_first_layer():
    def build(g):
        x = conv(g.input((1, 56, 56, 64)), 64)
        inner = conv(conv(x, 64, activation="RELU"), 64, 3, activation="RELU")
        return conv(x, 256), inner

    assert convolutions_in(plan_of(build_model(build), HOPPER, fp16=True)) == [1, 2, 1]
