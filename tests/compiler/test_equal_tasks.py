"""Equal layers share one ranking and one kernel, and layers that only look equal don't."""

import gc
from dataclasses import dataclass

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.compiler import registry
from litefuse.compiler.build import build_plan
from litefuse.compiler.merging import tiny
from litefuse.compiler.passes import rewrite
from litefuse.ir.formula import Formula
from litefuse.kernels.pointwise import Pointwise
from litefuse.kernels.views import Memory
from litefuse.lang import ir
from tests.support.case import Case
from tests.support.compiling import build_model, graph_of, plan_of
from tests.support.layers import concat, conv, dense, depthwise, mean, reshape

HOPPER = cuda_capabilities((9, 0))


def kernels_of(plan):
    return list(dict.fromkeys(launch.kernel for launch in plan.launches))


def blocks(count):
    def build(g):
        x = g.input((1, 6, 6, 16))
        for _ in range(count):
            x = x + conv(depthwise(conv(x, 32, activation="RELU6"), activation="RELU6"), 16)
            x = conv(x * conv(conv(mean(x, [1, 2]), 4), 16).op("LOGISTIC"), 16, 3)
        return x

    return Case("blocks", build)


def rnn(steps, width=16, batch=2):
    def build(g):
        xs, state = g.input((batch, steps, width)), g.input((batch, width))
        into, again, bias = (
            g.weights((width, width), width),
            g.weights((width, width), width),
            g.random((width,)),
        )
        states = []
        for step in range(steps):
            x = reshape(xs.op("SLICE", [0, step, 0], [-1, 1, -1]), batch, width)
            state = (dense(x, weights=into, bias=bias) + dense(state, weights=again, bias=False)).op("TANH")
            states.append(reshape(state, batch, 1, width))
        return concat(states, 1)

    return Case("rnn", build)


@pytest.mark.parametrize("fp16", [False, True])
def test_more_equal_layers_are_neither_ranked_nor_traced(monkeypatch, fp16):
    ranked, ask = [], registry._favourites
    monkeypatch.setattr(registry, "_favourites", lambda task: ranked.append(task) or ask(task))
    counts = []
    for count in (3, 6):
        ranked.clear()
        plan = plan_of(blocks(count).model, HOPPER, fp16)
        counts.append((len(kernels_of(plan)), len(set(ranked))))
    assert counts[0] == counts[1]


def test_equal_layers_keep_their_own_weights(target):
    target.check(blocks(3))


@pytest.mark.parametrize("fp16", [False, True])
def test_the_steps_of_an_unrolled_loop_share_kernels(fp16, monkeypatch):
    monkeypatch.setattr(tiny, "MOST", 0)  # as if they were too many to be merged
    few, many = (plan_of(rnn(steps).model, HOPPER, fp16) for steps in (8, 60))
    assert len(many.launches) >= 60
    assert len(kernels_of(many)) <= len(kernels_of(few)) + 2 <= 8


@pytest.mark.parametrize("width", [16, 7])
def test_offsets_in_uniforms_give_the_right_answers(target, width):
    target.check(rnn(9, width))


def slices(starts, step=1):
    def build(g):
        x = g.input((3, 64))
        cuts = [x.op("STRIDED_SLICE", [0, n], [3, n + 8 * step], [1, step]) for n in starts]
        return [dense(cut, 8) for cut in cuts]

    return Case("slices", build)


@pytest.mark.parametrize(
    ("starts", "step"), [(range(0, 48, 8), 1), (range(1, 30, 5), 2), (range(20, 60, 7), -2)]
)
def test_slices_at_any_offsets(target, starts, step):
    target.check(slices(starts, step))


def test_offsets_in_uniforms_keep_vectors_and_a_few_stay_baked():
    def widths(plan):
        loads = [x for kernel in kernels_of(plan) for x in ir.walk(kernel.body) if isinstance(x, ir.Load)]
        return {len(load.lanes) for load in loads}

    baked, shared = (plan_of(slices(range(0, 8 * count, 8)).model) for count in (3, 7))
    assert [len(kernels_of(plan)) for plan in (baked, shared)] == [3, 1]
    assert not any(launch.uniforms for launch in baked.launches)
    assert widths(shared) == widths(baked) == {4}


def look_alikes(g):
    """Pairs that differ only in a literal, in a captured number, or in which inputs are the same."""
    x, y = g.input((4, 8)), g.input((4, 8))
    leaky = [x.op("LEAKY_RELU", alpha=alpha) for alpha in (0.1, 0.3)]
    return [x * 2.0, x * 3.0, *leaky, x.op("RELU6"), x.op("RELU_N1_TO_1"), x * x, x * y]


def test_layers_that_only_look_equal(target):
    target.check(Case("look_alikes", look_alikes))


def test_weights_that_overflow_fp16_get_kernels_of_their_own():
    def build(g):
        weights = [np.full((32, 32), size, np.float32) for size in (1.0, 1e6, 2.0)]
        return tuple(dense(g.input((4, 32)), weights=g.constant(each)) for each in weights)

    small, large, again = plan_of(build_model(build), HOPPER, fp16=True).launches
    assert small.kernel is again.kernel
    assert [np.float16 in [x.dtype for x in y.kernel.parameters] for y in (small, large)] == [True, False]


@dataclass(frozen=True)
class Baking(Pointwise):
    """It stores a constant's first value, which it has in its source."""

    def first(self, k, constant):
        return float(constant.data.flat[0])

    def trace(self, task):
        (k,) = super().trace(task)
        task.outputs[0].slot(k, task.shape, (0,)).write(k.value(self.first(k, task.inputs[1])))
        return [k]


class Capturing(Baking):
    """It has the value in a constant that it makes later."""

    def first(self, k, constant):
        return Memory((1,), constant.dtype, lambda: constant.data[:1]).at(k, (1,), (0,))


@pytest.mark.parametrize("family", [Baking, Capturing])
def test_a_kernel_that_follows_from_a_constants_values_is_not_shared(monkeypatch, family):
    monkeypatch.setitem(registry.FAMILIES, Formula, [family])
    plan = plan_of(build_model(lambda g: tuple(g.input((8,)) + g.random((8,)) for _ in range(2))))
    assert len(kernels_of(plan)) == 2


def test_each_kernel_is_announced_once_and_can_be_printed_then(monkeypatch):
    monkeypatch.setattr(tiny, "MOST", 0)
    graph, announced = graph_of(blocks(3).model), []
    rewrite(graph)
    plan = build_plan(
        graph, HOPPER, True, on_kernel=lambda x: announced.append((x, CudaRenderer(x).source()))
    )
    assert len(announced) == len(kernels_of(plan)) < len(plan.launches)
    assert dict(announced) == {kernel: CudaRenderer(kernel).source() for kernel in kernels_of(plan)}


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_paused_and_then_left_as_it_was(was_enabled):
    def interrupt(_):
        assert not gc.isenabled()
        raise KeyboardInterrupt

    graph = graph_of(rnn(1).model)
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt):
            build_plan(graph, HOPPER, False, on_kernel=interrupt)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
