import math

import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.compiler import foresight
from litefuse.compiler.build import build_template
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import Unfused
from litefuse.ir.sizes import Sizes
from tests.support.case import Case
from tests.support.compiling import graph_of
from tests.support.layers import conv, depthwise


def blocks(g):
    x = g.input((1, 28, 28, 32))
    for _ in range(4):
        x = x + conv(depthwise(conv(x, 192, activation="RELU6"), activation="RELU6"), 32)
    return x


def planned(is_open, unfuses):
    """The launches' sources, what was traced before the first choice, and all that was."""
    graph, traced, early = graph_of(Case("blocks", blocks).model), [], []
    rewrite(graph)

    def choose(task, accepted):
        early.append(list(traced))
        return Unfused() if unfuses and Unfused() in accepted else accepted[0]

    hopper = cuda_capabilities((9, 0))
    plan = build_template(graph, hopper, True, Sizes(), choose, traced.append, False, is_open).plan()
    assert {launch.kernel for launch in plan.launches} <= set(traced)
    return [CudaRenderer.source_of(launch.kernel) for launch in plan.launches], early[0], traced


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_guess_changes_only_when_a_kernel_is_traced(monkeypatch, is_wrong):
    monkeypatch.setattr(foresight, "FP16_PART", math.inf)
    sources, early, traced = planned(lambda _: False, is_wrong)
    same, guesses, more = planned(lambda _: True, is_wrong)
    assert not early and same == sources
    assert len(more) == len(traced) + is_wrong * len(guesses)
    assert {CudaRenderer.source_of(guess) in sources for guess in guesses} == {not is_wrong}
