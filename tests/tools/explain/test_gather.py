"""The facts are those of the plans that run."""

from itertools import combinations

import pytest

from litefuse.compiler.memory.arena import Lifetime, largest_live_set
from litefuse.kernels.winograd.convolution import Winograd
from tests.support import flows
from tests.support.compiling import build_model
from tests.support.explained import explanation_of, small_model
from tests.support.layers import conv
from tests.support.random_graphs import random_case
from tests.support.targets import TARGETS

NUMPY, SIMULATOR = (next(x for x in TARGETS if x.name == name) for name in ("numpy", "simulator_fp32"))


def explained(file, target=SIMULATOR):
    with target.open(file, fallback=True) as model:
        return explanation_of(model)


def edges(report):
    return {(report.steps[source].name, step.name) for step in report.steps for source in step.follows}


def test_each_operator_has_its_fate_and_its_kernel():
    report = explained(small_model())
    assert [x.fate for x in report.operators] == ["constant", *["kernel"] * 4, "none", *["kernel"] * 3]
    assert [x.operators for x in report.kernels] == [[1, 2, 3, 4], [6], [7, 8]]
    assert report.kernels[0].absorbed["product"] == (1, 4, 5, 8)
    assert [(x.reason, x.operators) for x in report.rewrites if x.status == "declined"] == [
        ("it pads the batch or the channels", [7, 8])
    ]
    first, second, third = (kernel.name for kernel in report.kernels)
    assert edges(report) == {
        ("image", first),
        (first, second),
        (first, third),
        (second, "scores"),
        (third, "other"),
    }
    assert [x.name for x in report.segments[0].tensors if x.role != "reused"] == ["image", "scores", "other"]


def test_numpy_has_steps_but_no_kernels():
    report = explained(small_model(), NUMPY)
    assert report.kernels == report.segments == report.host_operators == []
    assert {("image", "conv"), ("relu", "softmax"), ("softmax", "scores")} <= edges(report)
    assert {x.fate for x in report.operators} == {"constant", "numpy", "none"}


def test_a_host_step_joins_two_segments():
    report = explained(flows.host_in_the_middle()[0])
    step = next(step for step in report.steps if step.kind == "host")
    assert step.operators == [report.host_operators[0].operator]
    assert {report.kernels[report.steps[x].kernel].segment for x in step.follows} == {0}
    readers = [x for x in report.steps if report.steps.index(step) in x.follows and x.kind == "kernel"]
    assert {report.kernels[x.kernel].segment for x in readers} == {1}


def test_kernels_of_a_branch_name_its_operators_and_their_caller():
    report = explained(flows.branch_on_input()[0])
    assert report.depends_on_data
    assert len(report.subgraphs) == 3
    (kernel,) = (x for x in report.kernels if "tanh" in x.name)
    assert [report.operators[x].name for x in kernel.callers] == ["IF"]
    inner = {report.operators[x].name for x in kernel.operators if report.operators[x].subgraph}
    assert inner == {"FULLY_CONNECTED", "TANH"}


def assert_consistent(report):
    for number, step in enumerate(report.steps):
        assert all(source < number and report.steps[source].stage == step.stage for source in step.follows)
    assert [x.kernel for x in report.steps if x.kind == "kernel"] == list(range(len(report.kernels)))
    for segment in report.segments:
        reused = [x for x in segment.tensors if x.role == "reused"]
        assert all(x.writers and max(x.writers) < min(x.readers, default=1 << 30) for x in reused)
        lives = [Lifetime(x.nbytes, x.writers[0], max(x.writers + x.readers)) for x in reused]
        for (a, a_life), (b, b_life) in combinations(zip(reused, lives, strict=True), 2):
            apart = a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
            assert apart or a_life.last < b_life.first or b_life.last < a_life.first
        # The planner knew the tensors themselves, where the report has only their places.
        kept = largest_live_set([Lifetime(x.nbytes, 0, 0) for x in segment.tensors if x.role != "reused"])
        assert kept + largest_live_set(lives) == segment.memory_bytes.largest_live_set


@pytest.mark.parametrize("flow", [*flows.ON_THE_DEVICE, *flows.WITH_THE_HOST])
def test_flows_before_and_after_a_call(flow):
    file, calls = flow()
    assert_consistent(explained(file, NUMPY))
    with SIMULATOR.open(file, fallback=True) as model:
        assert_consistent(explanation_of(model))
        model(*calls[0])
        report = explanation_of(model)
        assert_consistent(report)
        assert [x.name for x in report.kernels] == [x.name for x in model.kernels]
        assert [x.name for x in report.steps if x.kind == "output"] == [x.name for x in model.outputs]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    assert_consistent(explained(random_case(seed).model))


def test_a_concat_is_one_tensor_and_scratch_is_many(monkeypatch):
    monkeypatch.setattr(Winograd, "is_default", lambda self, task: True)
    monkeypatch.setattr(Winograd, "estimate", lambda self, task: 0.0)

    def build(g):
        x = g.input((1, 8, 8, 16))
        return conv(conv(x, 16, 3).op("CONCATENATION", conv(x.op("ABS"), 16, 3), axis=3), 4)

    report = explained(build_model(build))
    assert_consistent(report)
    (joined,) = (x for x in report.segments[0].tensors if len(x.writers) > 1)
    assert (joined.shape, len(joined.writers), joined.readers) == (
        (1, 8, 8, 32),
        2,
        [len(report.kernels) - 1],
    )


def test_shares_and_noise():
    report = explained(small_model())
    report.add_times([2.0, 1.0, 1.0])
    assert ([x.share for x in report.kernels], report.is_noisy) == ([0.5, 0.25, 0.25], False)
    report.add_times([0.0, 0.0, 0.0])
    assert ([x.share for x in report.kernels], report.is_noisy) == ([0, 0, 0], True)
