"""Which blocks share a kernel. tests/kernels/test_families.py forces its settings."""

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import fuse
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import candidates
from litefuse.kernels.fused.chain import patches
from tests.support.compare import assert_outputs_match, tolerance
from tests.support.compiling import build_model, graph_of, plan_of
from tests.support.forcing import FAMILIES, ForcedDevice, case_named
from tests.support.layers import conv, depthwise, pool
from tests.support.oracle import LiteRT
from tests.support.targets import Target, simulated_cuda_device

HOPPER = cuda_capabilities((9, 0))


def choices(model):
    return [launch.choice.partition("(")[0] for launch in plan_of(model, HOPPER, fp16=True).launches]


def test_thin_blocks_share_a_kernel_with_their_pooled_residuals():
    assert choices(case_named("chained_separables-even").model) in (["FusedChain"], ["FusedChain"] * 2)


def test_a_block_with_a_gate_is_two_kernels():
    assert choices(case_named("gated_block-convs").model)[1:] == ["SummedChain"] * 2


@pytest.mark.parametrize(("window", "is_within"), [((1, 3), True), ((1, 4), False)])
def test_a_residual_must_lie_within_the_patch(window, is_within):
    def build(g):
        x = conv(g.input((1, 8, 8, 8)), 16)
        return conv(depthwise(x), 16) + pool(x, "MAX", window, stride=1, padding="SAME")

    model = build_model(build)
    assert (len(choices(model)) == 1) == is_within
    with Target("simulator", lambda: simulated_cuda_device((9, 0)), "fp16").open(model) as loaded:
        x = np.random.default_rng(0).uniform(-1, 1, (1, 8, 8, 8)).astype(np.float32)
        assert_outputs_match(loaded(x), LiteRT(model)(x), tolerance("fp16", 4))


@pytest.mark.parametrize("name", ["chained_block-residual", "gated_block-convs"])
def test_only_a_measurement_picks_a_setting_from_the_wider_search(name):
    graph = graph_of(case_named(name).model)
    rewrite(graph)
    task = fuse(graph, HOPPER, True)[0][-1].task
    family = type(candidates(task).accepted[0])
    proposed, usual = list(family.propose(task)), family.likeliest(task, 1000)
    assert {x for x in proposed if x.is_default(task)} == set(usual) < set(proposed)


def test_a_resizable_plan_takes_any_batch():
    case, random = case_named("chained_block-residual"), np.random.default_rng(0)
    with Target("simulator", lambda: simulated_cuda_device((9, 0)), "fp16").open(case.model) as model:
        for batch in (2, 3, 1):
            x = random.uniform(-1, 1, (batch, 7, 9, 3)).astype(np.float32)
            assert_outputs_match(model(x), LiteRT(case.model).resized(x), case.tolerance("fp16"))


@pytest.mark.parametrize("name", ["chained_block-5x5_off_zero", "chained_windows_into_concat"])
def test_a_large_patch_clears_only_the_sides_that_are_read(name, monkeypatch):
    monkeypatch.setattr(patches, "FEW_TURNS", 0)
    family = next(x for x in FAMILIES if x.name == "fused chain")
    device = ForcedDevice(simulated_cuda_device((9, 0)), family)
    Target("simulator", lambda: device, "fp16").check(case_named(name))
    assert device.forced
