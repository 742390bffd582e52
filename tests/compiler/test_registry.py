from dataclasses import dataclass

import pytest

from litefuse import UnsupportedError
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler import registry
from litefuse.ir.ops.rows import RowNorm
from litefuse.kernels.candidate import Refusal
from litefuse.kernels.row_norm import TeamRowNorm
from tests.support.compiling import build_model, plan_of
from tests.support.layers import concat, conv, softmax


class Picky(TeamRowNorm):
    name = "picky"

    @classmethod
    def propose(cls, task):
        raise Refusal(f"rows of {task.shape[-1]} are odd")


class Empty(TeamRowNorm):
    name = "empty"

    @classmethod
    def propose(cls, task):
        return []


@dataclass(frozen=True)
class First(TeamRowNorm):
    def estimate(self, task):
        return 1.0


@dataclass(frozen=True)
class Second(First):
    pass


@dataclass(frozen=True)
class Quicker(First):
    def estimate(self, task):
        return 0.5


@pytest.fixture
def plan_with(monkeypatch):
    model = build_model(lambda g: (softmax(g.input((2, 7))), softmax(g.input((3, 9)))))

    def plan(*families):
        monkeypatch.setitem(registry.FAMILIES, RowNorm, list(families))
        return plan_of(model)

    return plan


def test_the_first_that_accepts_wins_and_refusals_are_kept(plan_with):
    launch = plan_with(Picky, First, Second).launches[0]
    assert launch.choice.startswith("First(")
    assert launch.refusals == ["picky: rows of 7 are odd"]
    assert plan_with(Second, First).launches[0].choice.startswith("Second(")


def test_a_lower_estimate_goes_before_the_order(plan_with):
    assert plan_with(First, Quicker).launches[0].choice.startswith("Quicker(")


def test_the_error_joins_every_refusal_of_every_operator(plan_with):
    with pytest.raises(UnsupportedError) as caught:
        plan_with(Picky, Empty)
    message = str(caught.value)
    for position, length in enumerate([7, 9]):
        assert f"SOFTMAX (operator {position})" in message
        assert f"picky: rows of {length} are odd; empty: none of its settings fits" in message


@pytest.mark.parametrize(("width", "family"), [(8, "AlignedConcat("), (3, "GeneralConcat(")])
def test_concat_takes_the_aligned_kernel_where_it_can(width, family):
    (launch,) = plan_of(build_model(lambda g: concat([g.input((5, width)), g.input((5, 4))]))).launches
    assert launch.choice.startswith(family)
    assert any("multiples of 4" in refusal for refusal in launch.refusals) == (width == 3)


@pytest.mark.parametrize(
    ("generation", "fp16", "on_tensor_cores"),
    [((9, 0), True, True), ((9, 0), False, True), ((8, 6), False, False), ((6, 1), True, False)],
)
def test_tensor_cores_serve_where_they_are_faster(generation, fp16, on_tensor_cores):
    model = build_model(lambda g: conv(g.input((1, 28, 28, 64)), 128, 3))
    launches = plan_of(model, cuda_capabilities(generation), fp16).launches
    assert any("Mma(" in launch.choice or "Chain(" in launch.choice for launch in launches) == on_tensor_cores
