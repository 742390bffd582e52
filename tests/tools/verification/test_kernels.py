"""A fault gets its kernel named, and right kernels never are."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler import plans
from litefuse.compiler.partition import batching
from litefuse.lang import Space
from litefuse.runtime.pipelined import PipelinedProgram
from litefuse.runtime.program import Program
from tests.support import flows, quantized
from tests.support.builder import Builder
from tests.support.cuda_stand_in import Driver
from tests.support.faults import changed_launch, scaled_weights, spoiling
from tests.support.forcing import FAMILIES, ForcedDevice, case_named
from tests.support.layers import concat, conv, dense, depthwise
from tests.support.matrices import FLOATS
from tests.support.targets import TARGETS, real_device, simulated_cuda_device

DEVICES = [x for x in TARGETS if x.name != "numpy" and "portable" not in x.name]


def simulator():
    return simulated_cuda_device((9, 0))


def network(batch=1):
    """Its arena is reused, and operators 2 to 4 share a kernel."""
    g = Builder()
    x = conv(g.input((batch, 4, 4, 4)), 4, 3).op("ABS")
    fused = (conv(x, 4, 3) + x).op("RELU")
    fused.name = "fused"
    return g.finish(conv(conv(fused, 4, 3).op("TANH"), 4, 3).op("NEG"))


@pytest.fixture
def verify_spoilt(verify):
    def run(model, device, spoil, *others, **named):
        with spoiling(spoil):
            return verify(model, device, *others, **named)

    return run


def assert_right(verdict):
    kernels = verdict.kernels
    assert (kernels.wrong, kernels.repeats, verdict.ok) == (None, True, True)
    assert len(kernels.checked) == kernels.launches > 0


@pytest.mark.parametrize("on", DEVICES, ids=lambda target: target.name)
@pytest.mark.usefixtures("unchained")
def test_a_fault_in_a_fused_kernel(verify, verify_spoilt, on):
    assert_right(verify(network(), on.device(), on.precision))
    verdict = verify_spoilt(network(), on.device(), scaled_weights("conv+add+relu"), on.precision)
    wrong = verdict.kernels.wrong
    assert not verdict.ok
    assert not verdict.outputs[0].ok
    assert (wrong.launch.name, wrong.tensor, wrong.numbers) == ("conv+add+relu", "fused", range(1, 2))
    assert [origin[:2] for origin in wrong.launch.origins] == [(2, "CONV_2D"), (3, "ADD"), (4, "RELU")]


@pytest.mark.usefixtures("unchained")
def test_a_fault_that_the_outputs_hide(verify_spoilt):
    verdict = verify_spoilt(network(), simulator(), scaled_weights("conv+add+relu", 1.0005))
    assert verdict.outputs[0].ok
    assert (verdict.ok, verdict.kernels.wrong.tensor) == (False, "fused")


def test_a_plan_from_the_cache(verify, verify_spoilt, monkeypatch):
    g = Builder()
    x = g.input((1, 4, 4, 4))
    y = x
    for _ in range(3):
        y = concat([conv(y, 4, 3).op("TANH"), conv(y, 4, 2).op("ABS")])
    model = g.finish(y, x)  # the compiler adds a copy for an output that is an input
    assert_right(verify(model, simulator()))
    monkeypatch.delattr(plans, "build_template")
    assert_right(verify(model, simulator()))
    wrong = verify_spoilt(model, simulator(), scaled_weights("conv+abs+concat", occurrence=1))
    assert [origin.position for origin in wrong.kernels.wrong.launch.origins] == [7, 8, 9]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.label)
def test_every_family_passes(verify, family):
    case, precision = family.cases[-1], "fp16" if family.tensor_cores or family.name == "winograd" else "fp32"
    device = ForcedDevice(
        simulator() if family.suits(simulator().capabilities) else SimulatedDevice(FLOATS), family
    )
    assert_right(verify(case.model, device, precision, case.calls))
    assert device.forced


def test_kernels_with_scratch_between_them_are_named_together(verify_spoilt):
    case, family = (
        case_named("odd_3x3_conv_with_followers"),
        next(x for x in FAMILIES if x.name == "winograd"),
    )
    device, spoil = ForcedDevice(simulator(), family), scaled_weights("conv+add+relu", occurrence=1)
    assert verify_spoilt(case.model, device, spoil).kernels.wrong.numbers == range(3)


def test_a_fault_in_a_fusion_pattern(verify_spoilt):
    g = Builder()
    x = g.input((1, 9, 7, 16)).op("TANH")
    model = g.finish(conv(depthwise(conv(x, 40, activation="RELU6"), activation="RELU6"), 16) + x)
    family = next(x for x in FAMILIES if x.name == "fused inverted residual")

    def spoil(plan):
        return scaled_weights(plan.launches[-1].name)(plan)

    wrong = verify_spoilt(model, ForcedDevice(simulator(), family), spoil, "fp16").kernels.wrong
    assert {"CONV_2D", "DEPTHWISE_CONV_2D", "ADD"} <= {origin.name for origin in wrong.launch.origins}


def quantised_layers():
    g = Builder()
    x = quantized.any_input(g, (8, 32), np.int8, 1 / 128)
    for name in ("first", "second", "third"):
        table = quantized.parameters(1 / 512)
        weights = quantized.constant(g, g.uniform((32, 32), -0.24, 0.24), np.int8, table)
        x = g.op("FULLY_CONNECTED", x, weights, None, outputs=quantized.result(g, np.int8, 1 / 100))
        x.name = name
    return g.finish(x)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_quantised_kernels(verify, verify_spoilt, precision):
    assert_right(verify(quantised_layers(), simulator(), precision, against="litert"))

    def spoil(plan):
        return scaled_weights(plan.launches[1].name, 1.03)(plan)

    assert verify_spoilt(quantised_layers(), simulator(), spoil, precision).kernels.wrong.tensor == "second"


@pytest.mark.parametrize(
    "flow",
    [
        flows.branch_on_result,
        flows.loop_of_given_length,
        flows.streaming,
        flows.swapped_variables,
        flows.variable_in_loop,
        flows.state_around_host,
        flows.data_dependent_shapes,
    ],
)
def test_state_control_flow_and_host_operators(verify, flow):
    model, calls = flow()
    assert_right(verify(model, simulator(), calls=calls))


def test_a_fault_after_the_host(verify_spoilt):
    g = Builder()
    boxes, scores = g.input((12, 4)) * 2.0, g.input((12,))
    model = g.finish(dense(boxes.op("GATHER", flows.loudest(scores)), 8).op("TANH"))

    def spoil(plan):
        return scaled_weights(plan.launches[-1].name)(plan)

    kernels = verify_spoilt(model, simulator(), spoil).kernels
    assert kernels.wrong.numbers[-1] == kernels.launches - 1 > 0
    assert kernels.wrong.launch.origins[-1].name == "TANH"


def test_a_variable_that_is_updated_wrongly(verify_spoilt):
    def copies_the_input(launch, plan):
        spaces = [buffer.space for buffer in launch.kernel.parameters]
        pairs = zip(launch.bindings, spaces, strict=True)
        return replace(launch, bindings=[plan.inputs[0] if space is Space.INPUT else x for x, space in pairs])

    model, calls = flows.swapped_variables()
    kernels = verify_spoilt(model, simulator(), changed_launch(-1, copies_the_input), calls=calls).kernels
    assert kernels.wrong.numbers[-1] == kernels.launches - 1


def test_elements_that_are_never_written(verify_spoilt):
    g = Builder()
    model = g.finish(g.input((64, 1024)).op("TANH"))
    lazy = changed_launch(0, lambda launch, plan: replace(launch, groups=launch.groups - 1))
    wrong = verify_spoilt(model, real_device("opencl"), lazy).kernels.wrong
    assert wrong.error == np.inf
    assert "is nan" in wrong.example


def test_outputs_that_a_replay_does_not_give(verify, monkeypatch):
    run = Program.run
    monkeypatch.setattr(Program, "run", lambda *given: [x * np.float32(1.0005) for x in run(*given)])
    g = Builder()
    verdict = verify(g.finish(g.input((4,)).op("TANH")), real_device("opencl"))
    assert (verdict.ok, verdict.kernels.wrong, verdict.kernels.repeats) == (False, None, False)


@pytest.fixture(params=["stand_in", "cuda_fp32"])
def cuda(request):
    if request.param != "stand_in":
        yield next(target for target in TARGETS if target.name == request.param).device()
        return
    gc.collect()  # what real drivers own mustn't be given to this one to free
    with pytest.MonkeyPatch.context() as patch:
        driver = Driver()
        yield driver.install(patch)
        driver.retire()
    assert not driver.faults


@pytest.mark.usefixtures("unchained")
def test_a_pipelined_batch(verify, verify_spoilt, cuda, monkeypatch):
    monkeypatch.setattr(batching, "FEWEST_ITEMS", 2)
    monkeypatch.setattr(batching, "FEWEST_BYTES", 1)
    parts, run = [], PipelinedProgram.run
    monkeypatch.setattr(PipelinedProgram, "run", lambda *given: parts.append(given[0]._parts) or run(*given))
    assert_right(verify(network(batch=4), cuda))
    assert min(parts) > 1
    verdict = verify_spoilt(network(batch=4), cuda, scaled_weights("conv+add+relu"))
    assert verdict.kernels.wrong.tensor == "fused"
