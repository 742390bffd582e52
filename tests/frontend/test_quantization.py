"""How quantised models are read and planned. Their answers are tested with the operator cases."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import litefuse
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import build_plan
from litefuse.compiler.passes import rewrite
from litefuse.compiler.specialize import lower
from litefuse.frontend import module_of, read_model
from litefuse.frontend.packed import unpack
from litefuse.ir import Graph, Storage, Value
from litefuse.ir.ops.elementwise import MUL
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.runtime.plan import Home
from tests.operators.cases import quantized, quantized_recurrent, quantized_weights
from tests.support import by_operator, layers
from tests.support import quantized as q
from tests.support.builder import Builder
from tests.support.compare import assert_outputs_match, step_difference
from tests.support.converter import convert
from tests.support.oracle import LiteRT
from tests.support.targets import TARGETS

SIMULATOR = next(target for target in TARGETS if target.name == "simulator_fp16")
CASES = {
    case.name: case for module in (quantized, quantized_recurrent, quantized_weights) for case in module.cases
}


def model_of(build, dtype=None):
    g = Builder()
    return g.finish(*(convert(g, build, dtype) if dtype else [build(g)]))


def plan_of(model, fp16, **changes):
    graph = lower(module_of(read_model(model)))
    rewrite(graph)
    return build_plan(graph, replace(cuda_capabilities((9, 0)), **changes), fp16)


def mobile_network(g):
    x = layers.conv(
        layers.pad_image(g.input((1, 32, 32, 3)), (0, 1), (0, 1)), 16, 3, stride=2, padding="VALID"
    )
    for _ in range(2):
        wide = layers.depthwise(layers.conv(x, 160, activation="RELU6"), activation="RELU6")
        x = layers.conv(wide, 16) + x
    x = layers.conv(layers.depthwise(x, stride=2, activation="RELU6"), 64, activation="RELU6")
    return layers.dense(layers.pool(x, "AVERAGE", 8), 24)


def attention_scores(g):
    return layers.matmul(g.input((2, 32, 64)), g.input((2, 32, 64)), adj_y=True)


def families(plan):
    return [launch.choice.partition("(")[0] for launch in plan.launches]


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    ("build", "dtype", "blocks"),
    [(mobile_network, np.int8, 2), (mobile_network, np.uint8, 2), (attention_scores, np.int8, 0)],
)
@pytest.mark.parametrize("has_integers", [False, True])
def test_bytes_get_whole_blocks_and_tensor_cores(build, dtype, blocks, fp16, has_integers):
    plan = plan_of(model_of(build, dtype), fp16, integer_dot=has_integers, integer_mma=has_integers)
    assert families(plan).count("FusedInvertedResidual") == blocks
    assert "Pointwise" not in families(plan), "requantising is an epilogue"
    assert any("Mma" in family for family in families(plan))
    stored = {
        region.dtype
        for launch in plan.launches
        for region in launch.bindings
        if region.home is not Home.WEIGHT
    }
    assert stored <= {np.dtype(dtype), np.dtype(np.uint8 if has_integers else np.float16)}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "target",
    [x for x in TARGETS if x.name in ("numpy", "simulator_fp32", "cuda_fp32", "vulkan_fp32")],
    ids=lambda target: target.name,
)
def test_a_network_gives_the_bytes_of_litert_s_default_kernels(target, dtype):
    def build(g):
        x = layers.conv(g.input((1, 9, 9, 3), -1.0, 3.0), 16, 3)
        wide = layers.depthwise(layers.conv(x, 48, activation="RELU6"), activation="RELU6")
        y = layers.conv(wide, 16).op("ADD", x, activation="RELU")
        return layers.conv(y - x, 24, 3)

    g = Builder()
    (result,) = convert(g, build, dtype)
    file, inputs = g.finish(result.op("DEQUANTIZE", outputs=[g.result(np.float32)])), g.first_inputs()
    (expected,) = LiteRT(file, xnnpack=True)(*inputs)
    assert (expected == 0).sum() > 5  # which must have no sign
    with target.open(file) as model:
        assert model(*inputs)[0].tobytes() == expected.tobytes()


def test_int16_never_passes_through_fp16():
    def build(g):
        return layers.conv(layers.depthwise(layers.conv(g.input((1, 8, 8, 8)), 16)), 8)

    plan = plan_of(model_of(build, np.int16), fp16=True)
    assert len(plan.launches) <= 3
    assert not any("Mma" in family for family in families(plan))
    assert all(
        x.home is Home.WEIGHT or x.dtype != np.float16 for launch in plan.launches for x in launch.bindings
    )


@pytest.mark.filterwarnings("error")  # a resizable model warns when it has to compile
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_the_depth_of_a_matmul_can_be_resized(dtype):
    file = model_of(attention_scores, dtype)
    inputs = [Builder(seed).uniform((1, 5, 37), -128, 127, dtype) for seed in range(2)]
    with SIMULATOR.open(file, resizable=True) as model:
        assert step_difference(model(*inputs)[0], LiteRT(file).resized(*inputs)[0]) is None


def test_no_factor_is_folded_into_whole_weights():
    graph = Graph()
    graph.inputs = [Value((1, 2, 2, 4), np.dtype(np.float32))]
    weights = graph.constant(np.full((3, 1, 1, 4), 127), np.float32)
    weights.storage = Storage.FP16
    sums = graph.apply(Conv(Window(), exact_in_fp16=True), graph.inputs[0], weights)
    graph.outputs = [graph.apply(MUL, sums, graph.constant(0.3, np.float32))]
    assert "exact values" in str(rewrite(graph)[-1])
    assert sums.producer.inputs[1] is weights


@pytest.mark.parametrize(
    "name",
    [
        "dynamic_range_fully_connected-int8_declared_unsigned",
        "dynamic_range_fully_connected-int4_per_channel",
        "dynamic_range_fully_connected-int2_per_channel",
        "dynamic_range_embedding-int4",
        "blockwise_fully_connected-int4",
        "bfloat16_weights",
    ],
)
def test_litert_reads_packed_weights_as_the_cases_mean_them(name):
    """It rounds the activations to 8 bits, hence the tolerance."""
    case = CASES[name]
    assert_outputs_match(
        LiteRT(case.model, xnnpack="blockwise" in name)(*case.inputs), case.expected[0], 0.03
    )


@pytest.mark.parametrize("name", ["FLOAT8_E4M3FN", "FLOAT8_E5M2"])
def test_every_8_bit_float(name):
    raw = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(
        unpack(raw, name), raw.view(getattr(ml_dtypes, name.lower())).astype(np.float32)
    )


def with_parameters(table):
    g = Builder()
    x = q.any_input(g, (2, 3), np.int8, 0.1)
    y = x.op("DEQUANTIZE")
    x.fields["quantization"] = table
    return g.finish(y)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (q.parameters([0.1, 0.2], axis=1), "has 2 scales or zero points along axis 1"),
        (q.parameters([0.1, 0.2], axis=5), "along axis 5"),
        (q.parameters(np.nan), "isn't finite"),
    ],
)
def test_scales_that_do_not_fit_are_an_error(table, message):
    with pytest.raises(litefuse.ModelError, match=message):
        litefuse.load(with_parameters(table), backend="numpy")


def test_an_unknown_scheme_is_refused():
    table = q.parameters(0.1)
    table.detailsType, table.details = (
        schema.QuantizationDetails.CustomQuantization,
        schema.CustomQuantizationT(),
    )
    with pytest.raises(litefuse.UnsupportedError, match="CustomQuantization"):
        litefuse.load(with_parameters(table), backend="numpy")


def on_numpy(model):
    return litefuse.load(model, backend="numpy")


@pytest.mark.parametrize("name", ["quantized_lstm-projected", "blockwise_fully_connected-int4"])
def test_the_check_by_operator_takes_state_and_packed_weights(name):
    assert [verdict.faults for verdict in by_operator.check_model(CASES[name].model, on_numpy)] == [[]]


def test_the_check_by_operator_passes_a_network(tmp_path, capsys):
    path = tmp_path / "network.tflite"
    path.write_bytes(model_of(mobile_network, np.int8))
    assert by_operator.main([str(path)]) == 0
    assert "network: 14 of 14 operators agree" in capsys.readouterr().out


def test_the_check_by_operator_finds_two_steps():
    class TwoStepsOff:
        def __init__(self, model):
            self.model = on_numpy(model)
            self.close = self.model.close

        def __call__(self, *inputs):
            return [output ^ 2 for output in self.model(*inputs)]

    (verdict,) = by_operator.check_model(model_of(attention_scores, np.int8), TwoStepsOff)
    assert "steps" in verdict.faults[0]
