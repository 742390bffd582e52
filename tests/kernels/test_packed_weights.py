"""Quantised and fp16 weights keep the file's format on the device, and give their real values' answers."""

from contextlib import closing

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler.partition.batching import part_of
from litefuse.compiler.passes import packed_weights, rewrite
from litefuse.ir.evaluate import evaluate
from litefuse.ir.formula import Formula
from litefuse.ir.ops.dequantize import Dequantize, Integers
from litefuse.lang import Capabilities
from tests.operators.cases.conversions import convert
from tests.support.builder import Builder
from tests.support.case import Case
from tests.support.compiling import graph_of
from tests.support.forcing import FAMILIES, ForcedDevice, case_named
from tests.support.language import TinyLM
from tests.support.layers import dense, matmul
from tests.support.packed import PackedCase, blockwise, scaled
from tests.support.packed_layers import cases
from tests.support.targets import TARGETS, Target, simulated_cuda_device

SIMULATED = {
    "hopper_fp16": Target("hopper", lambda: simulated_cuda_device((9, 0)), "fp16"),
    "hopper_fp32": Target("hopper", lambda: simulated_cuda_device((9, 0))),
    "portable_fp16": Target("portable", lambda: SimulatedDevice(Capabilities()), "fp16"),
}
SAMPLE = {"fp32": ["packed_tied_table-int4_blocks_3"], "fp16": ["packed_dense-int8_1"]}


@pytest.mark.parametrize("number", range(len(cases)), ids=[case.name for case in cases])
def test_answers(number):
    list(SIMULATED.values())[number % 3].check(cases[number])


@pytest.mark.parametrize(
    "each",
    [x for x in TARGETS if "simulator" not in x.name and "portable" not in x.name],
    ids=lambda x: x.name,
)
def test_answers_on_each_back_end(each):
    is_quick = each.needs_gpu or each.name == "numpy"
    for case in cases if is_quick else map(case_named, SAMPLE[each.precision]):
        each.check(case)


@pytest.mark.parametrize("name", ["direct mma", "staged mma", "warpgroup mma", "staged fma", "direct fma"])
def test_the_general_families_read_the_tensor_cores_layout(name):
    (family,) = (each for each in FAMILIES if each.name == name)
    device = ForcedDevice(simulated_cuda_device((9, 0)), family)
    Target("forced", lambda: device, "fp16").check(case_named("packed_dense-int4_blocks_37"))
    assert device.forced


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("is_signed", [False, True])
def test_the_formula_agrees_with_the_quick_way(bits, is_signed):
    rng, op = np.random.default_rng(0), Dequantize((3, 2, 80 // bits), Integers(bits, is_signed), 8)
    stored = rng.integers(0, 256, (3, 20), np.uint8)
    tables = rng.integers(-5, 6, (2, 3, -(-20 // bits))).astype(np.float32)
    np.testing.assert_array_equal(op.evaluate(stored, *tables), Formula.evaluate(op, stored, *tables))


def language_model(**format):
    return TinyLM(layers=2, width=128, heads=2, groups=1, depth=64, hidden=256, vocabulary=1024, **format)


@pytest.mark.parametrize(
    ("target", "format"), [("hopper_fp16", {"bits": 4, "block": 32}), ("hopper_fp32", {"bits": 8})]
)
def test_prefill_and_decoding_hold_little_more_than_the_file(target, format, monkeypatch):
    monkeypatch.setattr("litefuse.compiler.merging.tiny.MOST", 0)  # a real one has too many layers for stages
    tiny = language_model(**format)
    with closing(SIMULATED[target].open(tiny.model)) as model:
        for signature in tiny.signatures:
            model.signature(signature)
        weights = sum(x.in_file.stored.nbytes for x in tiny._weights.values())
        scales = weights // 8 if tiny.block else weights // 32
        assert weights < model.memory.weights < 1.1 * (weights + scales)


def test_a_large_batch_is_still_cut_into_parts():
    case = Case("halved", lambda g: dense(g.input((6, 80)), weights=g.float16(g.uniform((1300, 80)))))
    graph = graph_of(case.model)
    rewrite(graph)
    part = part_of(graph, 2)
    halves = [evaluate(part.outputs, {part.inputs[0]: x})[0] for x in np.split(case.inputs[0], 2)]
    np.testing.assert_allclose(np.concatenate(halves), case.expected[0][0], atol=1e-4)


def test_weights_stay_packed_after_an_operator_on_the_host():
    def build(g):
        x = g.input((2, 64)).op("TANH")
        wide = convert(convert(x, np.float64), np.float32)  # which this device lacks
        return dense(wide, weights=scaled(g, (512, 64), axis=0))

    case = PackedCase("after_host", build)
    with closing(SIMULATED["portable_fp16"].open(case.model, fallback=True)) as model:
        case.check(model, "fp16")
        assert model.host_operators
        assert model.memory.weights < 1.2 * 512 * 64 > model.memory.activations


@pytest.mark.parametrize(
    ("adj_y", "axis", "stays"), [(False, 1, True), (False, None, True), (True, 0, True), (False, 0, False)]
)
def test_a_batch_matmul_keeps_a_matrix_packed(adj_y, axis, stays):
    case = PackedCase(
        "bmm", lambda g: matmul(g.input((2, 3, 96)), scaled(g, (96, 96), axis=axis), adj_y=adj_y)
    )
    with closing(SIMULATED["hopper_fp32"].open(case.model)) as model:
        case.check(model)
        assert (model.memory.weights < 1.2 * 96 * 96) == stays


@pytest.mark.parametrize("name", ["packed warpgroup mma", "packed mma"])
def test_a_resizable_model_takes_any_rows_with_the_depth_in_parts(name):
    class Device(ForcedDevice):
        def _choose(self, task, accepted):
            return super()._choose(task, [x for x in accepted if x.name == name and x.parts > 1])

    (family,) = (each for each in FAMILIES if each.name == name)
    device = Device(simulated_cuda_device((9, 0)), family)
    g = Builder()
    weights = blockwise(g, (40, 512), 32)
    case = PackedCase("rows", lambda g: dense(g.input((9, 512)), weights=weights, bias=False))
    with closing(Target("forced", lambda: device, "fp16").open(case.model, resizable=True)) as model:
        for rows in (9, 1, 45):
            x = g.uniform((rows, 512))
            np.testing.assert_allclose(model(x)[0], x @ weights.value.T, atol=0.01)
    assert len(device.forced) == 1


@pytest.mark.parametrize(
    ("rows", "is_large", "has_table", "stays"),
    [(48, False, False, True), (49, False, False, False), (49, True, False, True), (49, False, True, True)],
)
def test_only_a_small_model_expands_its_layers_of_many_rows(rows, is_large, has_table, stays, monkeypatch):
    def build(g):
        x = g.input((rows, 64))
        if has_table:
            x = x + g.op("EMBEDDING_LOOKUP", g.input((rows,), 0, 64, np.int32), scaled(g, (64, 64)))
        return dense(x, weights=scaled(g, (80, 64)))

    if is_large:
        monkeypatch.setattr(packed_weights, "LARGE_MODEL", 80 * 64)
    graph = graph_of(PackedCase("rows", build).model)
    rewrite(graph)
    (layer,) = (node for node in graph.nodes if node.op.name == "fully_connected")
    assert (layer.inputs[1].data is None) == stays
