"""A load's work grows no faster than the model. It is counted, since times would depend on the machine."""

import itertools
import os
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import litefuse
from benchmarks.growth.chains import KINDS, chain_model
from litefuse._support.options import Options
from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler import equal_tasks
from litefuse.compiler.memory import arena as memory
from litefuse.compiler.memory import branches
from litefuse.compiler.registry import Choices
from litefuse.kernels.candidate import Candidate
from litefuse.kernels.fused.parts import read_by, written_by
from litefuse.lang import Builder, Capabilities, Space
from litefuse.model import Model
from litefuse.tools import timing
from tests.support.case import Case
from tests.support.layers import concat, reshape
from tests.support.oracle import LiteRT

PACKAGE = os.path.dirname(litefuse.__file__)
DEVICE = SimulatedDevice(replace(Capabilities(is_gpu=False), branches=True))
SHORT, LONG = 80, 640
STEEPEST = 22
"""Linear work grows 8 times, or up to twice that where the short model is a special case; quadratic 64."""


@pytest.fixture(autouse=True)
def low_bounds(monkeypatch):
    """So that short models reach them too."""
    monkeypatch.setattr(branches, "STRETCH", 8)
    monkeypatch.setattr(memory, "CROWD", 8)


class Hollow(Candidate):
    """It only binds its tensors. Tracing is most of a load's work, but knows nothing of other kernels."""

    @classmethod
    def propose(cls, task):
        yield cls()

    def trace(self, task):
        k = Builder(task.capabilities)
        for space, tensors in ((Space.INPUT, read_by(task)), (Space.OUTPUT, written_by(task))):
            for x in tensors:
                k.parameter(x, x.dtype, x.size, space)
        return [k]


def work_of_loading(model):
    """How many lines each of our functions ran, by its file and first line; and the model."""
    counters = {}

    def enter(frame, event, argument):
        code = frame.f_code
        if id(code) not in counters:
            counters[id(code)] = code, itertools.count()
        if not code.co_filename.startswith(PACKAGE):
            return None
        count = counters[id(code)][1]

        def line(frame, event, argument):
            next(count)
            return line

        return line

    outer = sys.gettrace()
    sys.settrace(enter)
    try:
        loaded = Model(model, DEVICE, Options())
    finally:
        sys.settrace(outer)
    work = Counter()
    for code, count in counters.values():
        work[code.co_filename, code.co_firstlineno] += next(count)
    return work, loaded


@pytest.mark.parametrize("kind", KINDS)
def test_no_function_works_more_than_in_proportion(kind, monkeypatch):
    monkeypatch.setattr(equal_tasks, "candidates", lambda *_: Choices([Hollow()], [], 1.0))
    (short, _), (long, model) = (work_of_loading(chain_model(kind, n, side=1)) for n in (SHORT, LONG))
    assert not {
        where: (short[where], n) for where, n in long.items() if n > STEEPEST * short[where] + 10 * LONG
    }
    assert max(kernel.name.count("+") for kernel in model.kernels) < 100


@pytest.mark.parametrize("kind", KINDS)
def test_the_chains_give_the_right_answers(kind):
    model = chain_model(kind, 12 if kind in ("convolutions", "residual_blocks", "two_towers") else 80, side=2)
    x = np.random.default_rng(0).uniform(-1, 1, (1, 2, 2, 16)).astype(np.float32)
    for ours, theirs in zip(Model(model, DEVICE, Options(poison=True))(x), LiteRT(model)(x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def arena(kind, operators, batch=1):
    return timing.memory_use(Model(chain_model(kind, operators, batch), DEVICE, Options())).arena


def test_the_arena_follows_the_batch_and_not_the_length():
    assert arena("residual_blocks", 8, batch=10) == 10 * arena("residual_blocks", 8)
    assert arena("residual_blocks", 24) == arena("residual_blocks", 8)
    assert arena("two_towers", 40) <= 12 * 8 * 8 * 16 * 4


def test_a_deep_nest_of_concats_holds_only_its_input_and_its_result():
    assert arena("nested_concats", 80) == (1 + 41) * 8 * 8 * 16 * 4


def squares(g):
    x = g.input((4,), 1.0, 1.0)
    for _ in range(60):
        x = x * x
    return x


def doublings(g):
    x = g.input((2, 4), -1e-9, 1e-9)
    for _ in range(30):
        x = reshape(reshape(x, 4, 2) + reshape(x, 4, 2), 2, 4)
    return x


def doubling_concats(g):
    x = g.input((1,))
    for _ in range(14):
        x = concat([x, x])
    return x


@pytest.mark.parametrize("network", [squares, doublings, doubling_concats])
def test_an_operand_that_is_used_twice_does_not_double_the_work(network):
    case = Case(network.__name__, network)
    work, model = work_of_loading(case.model)
    assert work.total() < 5_000_000
    case.check(model, "fp32")
