"""A model that is loaded again comes from the cache, and nothing else does."""

import dataclasses
import os

import numpy as np
import pytest

from litefuse import UnsupportedError
from litefuse._support.bulk import PIECE
from litefuse._support.cache import BINARIES, PLANS
from litefuse._support.options import Options
from litefuse.backends.cuda import nvrtc
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler import cache as plan_cache
from litefuse.compiler import partition, pipeline
from litefuse.compiler.cache.codec import fields_of
from litefuse.compiler.cache.stored import Stored, from_bytes, to_bytes
from litefuse.compiler.passes import REGISTERED
from litefuse.compiler.passes.transformer import APPLIED, SKIPPED, NodeTransformation
from litefuse.compiler.tuning import search
from litefuse.extend import register_operator
from litefuse.frontend import read_model
from litefuse.frontend.site import LOWERINGS
from litefuse.ir.ops.elementwise import LOGISTIC, TANH, Elementwise
from litefuse.model import Model
from tests.operators.cases import all_cases
from tests.support import flows
from tests.support.case import Case
from tests.support.compare import assert_outputs_match
from tests.support.compiling import build_model, plan_of
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv, depthwise
from tests.support.long_lives import PLAIN, SPLIT, counting, loaded
from tests.support.targets import TARGETS, simulated_cuda_device
from tests.support.tuning import ScriptedDevice, choices

SIMULATOR = next(target for target in TARGETS if target.name == "simulator_fp32")
SETTINGS = {}


def network(name="network", slope=0.1):
    """Its weights are drawn by its name."""

    def build(g):
        x = g.input((1, 6, 6, 8))
        for _ in range(2):
            x = x + conv(depthwise(x, activation="RELU6"), 8).op("LEAKY_RELU", alpha=slope)
        return x

    return Case(name, build)


@pytest.fixture
def builds(monkeypatch):
    """The plans that were compiled."""
    return counting(monkeypatch, pipeline, "template_for")


@pytest.fixture
def stores_all(monkeypatch):
    monkeypatch.setattr(plan_cache, "FEWEST_NODES", 0)


@pytest.fixture
def device(monkeypatch):
    return ScriptedDevice(monkeypatch)


def test_a_second_load_compiles_nothing_and_is_the_same(target, builds):
    case = network()
    with target.open(case.model) as first, target.open(case.model) as second:
        assert len(builds) == (target.name != "numpy")
        assert (second.kernels, second.explain()) == (first.kernels, first.explain())
        case.check(second, target.precision)


@pytest.mark.parametrize("file", [network().model, flows.counted_loop()[0]], ids=["plain", "unrolled"])
def test_a_warm_load_neither_lowers_nor_rewrites(file, monkeypatch):
    SIMULATOR.open(file)
    monkeypatch.delattr(pipeline, "lower_from")
    monkeypatch.delattr(partition, "rewrite")
    assert SIMULATOR.open(file).kernels


@pytest.mark.parametrize("flow", [*flows.ON_THE_DEVICE, *flows.WITH_THE_HOST])
def test_state_and_control_flow_come_back_the_same(flow, stores_all):
    file, calls = flow()
    cold, warm = (SIMULATOR.open(file, fallback=True, resizable=False) for _ in range(2))
    for inputs in calls:
        assert_outputs_match(cold(*inputs), warm(*inputs), 0)
    assert (warm.outputs, warm.host_operators) == (cold.outputs, cold.host_operators)
    assert warm.kernels == cold.kernels


@pytest.mark.parametrize("case", [x for x in all_cases() if x.seed % 23 == 0], ids=lambda x: x.name)
def test_operator_cases_come_back_right(case, stores_all):
    SIMULATOR.open(case.model, fallback=True)
    SIMULATOR.check(case)


def test_a_stored_plan_still_checks_its_inputs(driver, stores_all, builds):
    file = build_model(lambda g: g.random((5, 8)).op("GATHER", g.given([1])))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"GATHER \(operator 0\)"):
            loaded(file, driver.device)(np.int32([5]))
    assert len(builds) == 1


def test_a_stored_plan_does_not_get_past_fallback_false(stores_all):
    SIMULATOR.open(SPLIT.file, fallback=True)
    with pytest.raises(UnsupportedError, match="fallback=False"):
        SIMULATOR.open(SPLIT.file)


def test_each_device_driver_and_option_has_its_own_plan(stores_all, builds, monkeypatch):
    def simulator(**attributes):
        device = SimulatedDevice(capabilities)
        vars(device).update(attributes)
        return device

    capabilities = simulated_cuda_device((9, 0)).capabilities
    smaller = dataclasses.replace(capabilities, max_threads=256)
    changes = [{}, {"name": "x"}, {"driver": "x"}, {"backend": "x"}, {"capabilities": smaller}]
    for _ in range(2):
        for attributes in changes:
            loaded(PLAIN.file, simulator(**attributes))
        loaded(PLAIN.file, simulator(), inspectable=True)
        with monkeypatch.context() as patch:
            patch.setattr(plan_cache, "code_version", lambda: "another")
            loaded(PLAIN.file, simulator())
        assert len(builds) == len(changes) + 2


def test_other_weights_options_shapes_and_precisions_have_their_own_plans(device, builds):
    for case in (network(), network("other weights"), network(slope=0.5)):
        case.check(device.model(case.model))
    device.model(network().model, precision="fp16")
    device.model(network().model)(np.ones((2, 6, 6, 8), np.float32))
    assert len(builds) == 5


def test_a_damaged_plan_is_compiled_again(device, builds):
    case = network()
    device.model(case.model)
    (path,) = PLANS.folder.iterdir()
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)
    for _ in range(2):
        case.check(device.model(case.model))
    assert len(builds) == 2


def test_tune_true_spends_its_budget_once_and_a_number_goes_on(device, builds):
    def slow_trial(choice, program):
        device.clock.now += 20

    model, device.on_trial = network().model, slow_trial
    device.model(model, tune=1)
    device.model(model, tune=True)
    assert device.run.trials  # so short a budget didn't count
    assert device.run.unfinished
    trials, plans = len(device.trials), len(builds)
    device.model(model, tune=True)
    assert (len(device.trials), len(builds)) == (trials, plans)
    device.model(model, tune=1)
    assert device.run.trials
    device.model(model, tune=True)
    assert not device.run.trials


def test_tuning_outdates_a_plan_once(device, builds, monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 2)
    model = network().model
    untuned = choices(device.model(model))
    device.microseconds = lambda choice: 3 if choice in untuned else 2
    tuned = choices(device.model(model, tune=1000))
    assert tuned != untuned
    assert choices(device.model(model)) == choices(device.model(model, tune=True)) == tuned
    assert len(builds) == 2

    # The same layers with other weights, whose plan dates from before the tuning.
    device.name = "another"
    other = network("other weights").model
    assert choices(device.model(other)) == untuned
    tuned = choices(device.model(model, tune=1000))
    assert choices(device.model(other)) == tuned != untuned


def test_a_file_is_known_by_its_contents_alone(tmp_path, builds):
    path = tmp_path / "model.tflite"
    for case in (network(), network("other weights"), network(slope=0.5), network()):
        path.write_bytes(case.model)
        os.utime(path, (0, 0))
        with SIMULATOR.open(path) as model:
            case.check(model)
    SIMULATOR.open(network().model)
    assert len(builds) == 3


def test_every_weight_counts():
    weights = np.random.default_rng(0).integers(0, 100, 2 * PIECE + 1, np.int8)
    file = build_model(lambda g: g.constant(weights).op("GATHER", g.given([1])))
    start, digests = file.index(weights[:64].tobytes()), [read_model(file).digest]
    for position in (start, PIECE - 1, PIECE, start + weights.size - 1):
        changed = bytearray(file)
        changed[position] ^= 1
        digests.append(read_model(bytes(changed)).digest)
    assert len(set(digests)) == len(digests)
    assert read_model(bytes(bytearray(file))).digest == digests[0]


def test_a_rewrite_from_outside_is_neither_skipped_nor_stored(stores_all, monkeypatch):
    class Swap(NodeTransformation):
        name = "swap"

        def apply(self, graph, node):
            if node.op is not TANH:
                return SKIPPED
            graph.replace(node.output, graph.apply(LOGISTIC, node.inputs[0]))
            return APPLIED

    def kernels():
        return [kernel.name for kernel in SIMULATOR.open(file).kernels]

    file = build_model(lambda g: g.input((3,)).op("TANH"))
    assert kernels() == ["tanh"]
    with monkeypatch.context() as patch:
        patch.setitem(REGISTERED, "test", Swap())
        assert kernels() == ["logistic"]
    assert kernels() == ["tanh"]


def restored(plan):
    (plan,) = from_bytes(memoryview(b"".join(to_bytes(Stored([plan], None, "", {}, False))))).plans
    return plan


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.label)
def test_every_family_survives_storage(family):
    device = ForcedDevice(simulated_cuda_device((9, 0)), family)
    Model(family.cases[0].model, device, Options("fp16" if family.tensor_cores else "fp32"))
    (plan,) = device.plans
    for before, after in zip(plan.launches, restored(plan).launches, strict=True):
        assert fields_of(after) | {"kernel": None} == fields_of(before) | {"kernel": None}
        assert after.kernel.has_grid_dependency_wait == before.kernel.has_grid_dependency_wait
        assert CudaRenderer(after.kernel).source() == CudaRenderer(before.kernel).source()


def test_a_binary_is_compiled_once(monkeypatch):
    source = CudaRenderer.source_of(kernel := plan_of(network().model).launches[0].kernel)

    def in_new_process(architecture):
        nvrtc.binary_of.cache_clear()
        return nvrtc.binaries_of({source: kernel}, architecture)[source]

    binary = in_new_process("sm_80")
    assert in_new_process("sm_86") != binary
    with monkeypatch.context() as patch:
        patch.delattr(nvrtc, "compile_source")
        assert in_new_process("sm_80") == binary

    for path in BINARIES.folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert in_new_process("sm_80") == binary


def test_an_operator_from_outside_follows_its_globals(device, monkeypatch, request):
    before = dict(LOWERINGS)
    request.addfinalizer(lambda: [LOWERINGS.pop(key) for key in LOWERINGS.keys() - before.keys()])

    def build(g):
        x = network().build(g)
        return x, g.custom("ScaleBySetting", x, reference=lambda array: [array])

    for factor in (2.0, 3.0):
        monkeypatch.setitem(SETTINGS, "factor", factor)
        register_operator(
            "ScaleBySetting", lambda _: Elementwise("scale", lambda m, x: x * SETTINGS["factor"])
        )
        plain, scaled = device.model(build_model(build))(np.ones((1, 6, 6, 8), np.float32))
        np.testing.assert_allclose(scaled, plain * factor, rtol=1e-6)
