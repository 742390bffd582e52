"""What a cold load ranks and traces first, and what it never has to rank."""

import math

import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import build_plan, fuse
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import Choices, Unfused, candidates
from litefuse.kernels import cost
from litefuse.kernels.fused.parts import plain_parts
from litefuse.kernels.gemm.unfused import UnfusedPrologue, split_prologue
from tests.support.case import Case
from tests.support.compiling import graph_of
from tests.support.layers import conv, depthwise, softmax

HOPPER = cuda_capabilities((9, 0))


def blocks(shape, hidden):
    def build(g):
        x = softmax(g.input(shape))
        for _ in range(2):
            x = x + conv(depthwise(conv(x, hidden, activation="RELU6"), activation="RELU6"), shape[3])
        return x

    graph = graph_of(Case("blocks", build).model)
    rewrite(graph)
    return graph


def test_a_long_kernel_compiles_while_the_other_tasks_are_ranked():
    traced, before = [], {}

    def choose(task, accepted):
        before[task.op.name] = list(traced)
        return accepted[0]

    plan = build_plan(blocks((1, 28, 28, 32), 192), HOPPER, True, choose, traced.append)
    assert set(before["softmax"]) == {launch.kernel for launch in plan.launches[1:]}
    assert {launch.kernel for launch in plan.launches} == set(traced)


def test_a_kernel_that_is_far_ahead_leaves_its_parts_unranked():
    task = fuse(blocks((1, 28, 28, 32), 192), HOPPER, True)[0][-1].task
    accepted = candidates(task).accepted
    assert not any(Choices in part.notes for part in plain_parts(task))
    assert list(accepted).count(Unfused()) == list(accepted).count(accepted[0]) == 1


@pytest.mark.parametrize("fp16", [True, False])
@pytest.mark.parametrize(
    ("shape", "hidden"), [((1, 14, 14, 96), 576), ((1, 7, 7, 192), 1152), ((8, 14, 14, 64), 384)]
)
def test_that_changes_no_choice(monkeypatch, shape, hidden, fp16):
    def choices():
        return [candidates(x.task).accepted[0] for x in fuse(blocks(shape, hidden), HOPPER, fp16)[0]]

    quick = choices()
    monkeypatch.setattr(cost, "LEAST_KERNEL", -math.inf)
    assert choices() == quick


def test_two_launches_are_ranked_only_for_tuning_where_one_is_surely_quicker():
    graph = graph_of(Case("separable", lambda g: conv(depthwise(g.input((1, 12, 12, 32))), 32)).model)
    rewrite(graph)
    ((fused_op,), _) = fuse(graph, HOPPER, False)
    choices, (_, matmul) = candidates(fused_op.task), split_prologue(fused_op.task)
    assert not matmul.notes
    apart = [x.estimate(fused_op.task) for x in choices.accepted if isinstance(x, UnfusedPrologue)]
    assert choices.microseconds < UnfusedPrologue.least_estimate(fused_op.task) <= min(apart)
