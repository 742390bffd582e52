"""Which chains become fusion patterns. tests/kernels/test_families.py checks the answers of their kernels."""

import dataclasses
import math

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler import build
from litefuse.compiler.build import build_plan
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import Unfused
from litefuse.kernels.attention.flash import FlashAttention
from litefuse.kernels.attention.registers import FusedAttention
from litefuse.kernels.attention.split import SplitAttention
from litefuse.kernels.winograd.convolution import Winograd
from litefuse.lang import Capabilities
from tests.support.compare import assert_outputs_match, tolerance
from tests.support.compiling import build_model, graph_of, plan_of
from tests.support.forcing import case_named
from tests.support.layers import concat, conv, dense, depthwise, layer_norm, matmul, mean, softmax, transpose
from tests.support.oracle import LiteRT
from tests.support.targets import Target, simulated_cuda_device

HOPPER = cuda_capabilities((9, 0))


def attention(g, tokens=40, between=lambda powers: powers):
    q, k, v = (dense(g.input((2, tokens, 16)), 16, keep_num_dims=True) for _ in range(3))
    return matmul(between(softmax(matmul(q, k, adj_y=True) * 0.5)), v)


def inverted_residual(g, channels=48, size=(9, 10)):
    x = g.input((1, *size, 8))
    return conv(depthwise(conv(x, channels, activation="RELU6"), activation="RELU6"), 8) + x


def separable(g):
    return conv(depthwise(g.input((1, 9, 10, 12)), kernel=5, activation="RELU6"), 20)


def gate(g):
    return conv(conv(mean(g.input((1, 9, 10, 24)), [1, 2]), 6, activation="RELU"), 24).op("LOGISTIC")


def norm_and_dense(g):
    return dense(layer_norm(g.input((2, 9, 40))), 24, keep_num_dims=True)


def rewritten(model):
    graph = graph_of(build_model(model))
    rewrite(graph)
    return graph


def patterns_of(model, capabilities=HOPPER, fp16=True):
    pieces, _ = build.fuse(rewritten(model), capabilities, fp16)
    return [type(piece.task.op).__name__ for piece in pieces if piece.parts]


KINDS = {
    attention: "AttentionParts",
    inverted_residual: "InvertedResidual",
    separable: "FilterAndProject",
    gate: "SqueezeAndExcite",
    norm_and_dense: "NormAndMatmul",
}


@pytest.mark.parametrize("model", KINDS)
def test_a_chain_is_a_fusion_pattern_only_where_the_device_has_its_kernel(model):
    assert patterns_of(model) == patterns_of(model, fp16=False) == [KINDS[model]]
    portable = [KINDS[model]] if model in (gate, attention) else []
    slow_at_floats = dataclasses.replace(HOPPER, float_mma=False)
    assert patterns_of(model, slow_at_floats, fp16=False) == patterns_of(model, Capabilities()) == portable


def test_attention_scales_the_slices_of_one_projection_itself():
    plan = plan_of(case_named("attention_from_three_projections").model, HOPPER, fp16=True)
    assert ["Attention" in launch.choice for launch in plan.launches] == [False, True]


def test_a_fusion_pattern_must_fit_the_devices_bindings():
    assert patterns_of(gate, dataclasses.replace(HOPPER, max_tensors=5)) == []


def scores_are_an_output(g):
    powers = softmax(matmul(g.input((20, 16)), g.input((16, 20))))
    return matmul(powers, g.input((20, 16))), powers


def powers_are_read_twice(g):
    powers = softmax(matmul(g.input((20, 16)), g.input((16, 20))))
    return matmul(powers, powers)


def powers_are_transposed(g):
    return attention(g, between=lambda powers: transpose(powers, 0, 2, 1))


def powers_have_a_follower(g):
    return attention(g, between=lambda powers: powers.op("TANH"))


def expansion_is_added_back(g):
    expanded = conv(g.input((1, 6, 6, 8)), 16)
    return depthwise(expanded) + expanded


def expansion_is_part_of_a_concat(g):
    x = g.input((1, 6, 6, 8))
    return depthwise(concat([conv(x, 8), conv(x, 8, 3)]))


def depthwise_multiplies_channels(g):
    return depthwise(conv(g.input((1, 6, 6, 8)), 16), multiplier=2)


def mean_is_not_linear(g):
    return conv(conv(mean(g.input((1, 4, 4, 8)), [1, 2]).op("TANH"), 4, activation="RELU"), 8)


@pytest.mark.parametrize(
    "model",
    [
        scores_are_an_output,
        powers_are_read_twice,
        powers_are_transposed,
        powers_have_a_follower,
        expansion_is_added_back,
        expansion_is_part_of_a_concat,
        depthwise_multiplies_channels,
        mean_is_not_linear,
    ],
)
def test_a_chain_that_only_looks_like_a_fusion_pattern_is_none(model):
    assert set(patterns_of(model)) <= {"ConvolutionChain"}


@pytest.mark.parametrize("model", [*list(KINDS)[1:], lambda g: inverted_residual(g, channels=144)])
def test_unfused_is_the_plan_without_patterns(model, monkeypatch):
    def launches():
        plan = build_plan(
            rewritten(model), HOPPER, True, lambda _, all: Unfused() if Unfused() in all else all[0]
        )
        return [(launch.name, launch.choice, launch.origins) for launch in plan.launches]

    unfused = launches()
    monkeypatch.setattr(build, "join_patterns", lambda pieces, *_: pieces)
    assert unfused == launches()


def test_a_fusion_patterns_kernel_is_named_after_all_its_operators():
    (launch,) = plan_of(build_model(inverted_residual), HOPPER, fp16=True).launches
    assert launch.name == "conv+relu6+depthwise+relu6+conv+add"
    assert len(launch.origins) == 4


RESIZED = {
    "FusedAttention": (attention, [(2, 40, 16), (3, 150, 16), (1, 1, 16)]),
    "FlashAttention": (attention, [(2, 40, 16), (3, 150, 16), (1, 1, 16)]),
    "SplitAttention": (attention, [(2, 40, 16), (1, 150, 16), (1, 1, 16)]),
    "FusedInvertedResidual": (inverted_residual, [(1, 9, 10, 8), (2, 17, 5, 8), (1, 1, 1, 8)]),
    "FusedExcite": (gate, [(1, 9, 10, 24), (3, 31, 40, 24), (1, 1, 1, 24)]),
    "FusedNormMatmul": (norm_and_dense, [(2, 9, 40), (3, 25, 40), (1, 1, 40)]),
    "Winograd": (
        lambda g: conv(g.input((1, 8, 8, 16)), 16, 3),
        [(1, 8, 8, 16), (2, 13, 6, 16), (1, 1, 2, 16)],
    ),
}


@pytest.mark.filterwarnings("error")  # compiling again would warn
@pytest.mark.parametrize("family", RESIZED)
def test_one_kernel_serves_every_size(family, monkeypatch):
    monkeypatch.setattr(Unfused, "estimate", lambda self, task: math.inf)
    monkeypatch.setattr(Winograd, "is_default", lambda self, task: True)
    monkeypatch.setattr(Winograd, "estimate", lambda self, task: 0.0)
    for each in (FusedAttention, FlashAttention, SplitAttention):
        monkeypatch.setattr(each, "is_default", lambda self, task: type(self).__name__ == family)
    sketch, shapes = RESIZED[family]
    file, random = build_model(sketch), np.random.default_rng(0)
    target = Target("simulator", lambda: simulated_cuda_device((9, 0)), "fp16")
    with target.open(file, resizable=True) as model:
        for shape in shapes:
            inputs = [random.uniform(-1, 1, shape).astype(np.float32) for _ in model.inputs]
            assert_outputs_match(model(*inputs), LiteRT(file).resized(*inputs), tolerance("fp16", 3))
            assert family in model.explain()
