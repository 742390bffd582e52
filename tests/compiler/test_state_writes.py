"""A state that is only patched gets just its patch written, after all that reads its old value."""

from contextlib import closing

import numpy as np
import pytest

from litefuse import InputError
from litefuse.compiler.merging import tiny
from tests.support import stablehlo
from tests.support.attention import updated, variable
from tests.support.case import Case
from tests.support.compiling import programs_of
from tests.support.control import assign
from tests.support.forcing import case_named
from tests.support.layers import reshape
from tests.support.targets import TARGETS

SIMULATED = [x for x in TARGETS if x.name.startswith("simulator")]


def position(g):
    return g.input((), -2, 9, np.int32)


def old_value_is_read_last(g):
    own, old = variable(g, "a", g.uniform((7, 5)))
    new = updated(old, g.input((2, 5)).op("TANH"), position(g), 0)
    assign(g, own, new)
    return new.op("SUM", [0]) * old, old


def patches_come_from_each_other(g):
    (first, a), (second, b) = (variable(g, name, g.uniform((7, 5))) for name in "ab")
    assign(g, first, updated(a, b.op("SLICE", [1, 0], [3, 5]), position(g), 0))
    assign(g, second, updated(b, a.op("SLICE", [0, 1], [7, 2]) + 1.0, position(g), 1))
    return a + b


def position_is_a_state(g):
    (own, old), (counter, at) = variable(g, "a", g.uniform((35,))), variable(g, "n", np.int32([1]))
    assign(g, counter, at + np.int32([2]))
    assign(g, own, reshape(updated(reshape(old, 7, 5), g.input((1, 5)), at.op("SUM", [0]), 0), 35))
    return old * 2.0


def corner_on_two_axes(g):
    own, old = variable(g, "a", g.uniform((7, 5)))
    assign(g, own, old.op("DYNAMIC_UPDATE_SLICE", g.input((2, 3)), g.input((2,), -1, 7, np.int32)))
    return old * 2.0


def scattered_rows(g):
    own, old = variable(g, "a", g.uniform((7, 5)))
    corners = g.input((3, 1), 0, 6, np.int32)
    assign(g, own, stablehlo.scatter(old, corners, g.input((3, 5)), None, 1, [0], [1], [0]))
    return old * 2.0


def checked(g):
    own, old = variable(g, "a", g.uniform((7, 5)))
    rows = g.random((4, 5)).op("GATHER", g.input((1,), 0, 3, np.int32), axis=0)
    assign(g, own, updated(old, rows, position(g), 0))
    return old * 2.0


PATCHED = [
    old_value_is_read_last,
    patches_come_from_each_other,
    position_is_a_state,
    corner_on_two_axes,
    scattered_rows,
    checked,
]


def launches_of(model):
    return [launch.name for program in programs_of(model) for launch in program.plan.launches]


@pytest.mark.parametrize("target", SIMULATED, ids=lambda x: x.name)
@pytest.mark.parametrize("build", PATCHED)
def test_only_the_patch_is_written(build, target, monkeypatch):
    case = Case(build.__name__, build, call_count=4)
    if target.precision == "fp32":
        target.check(case)  # some as the stages of one launch
    monkeypatch.setattr(tiny, "MOST", 0)
    with closing(target.open(case.model)) as model:
        case.check(model, target.precision)
        names = launches_of(model)
    assert sum("write_state" in name for name in names) == 1
    if build is not old_value_is_read_last:
        assert not any("update_slice" in name or "replace_rows" in name for name in names)


def test_a_failed_call_writes_no_patch():
    case = Case("checked", checked, call_count=3)
    with closing(SIMULATED[0].open(case.model)) as model:
        for inputs, (expected,) in zip(case.calls, case.expected, strict=True):
            with pytest.raises(InputError):
                model(np.int32([4]), np.array(3, np.int32))
            np.testing.assert_allclose(model(*inputs)[0], expected, atol=1e-6)


def test_a_cache_in_fp16_is_patched_and_never_widened_whole():
    with closing(SIMULATED[1].open(case_named("caches_in_variables").model)) as model:
        *others, last = launches_of(model)
    assert last.count("write_state") == 2
    assert not any(name.endswith(("update_slice", "cast")) for name in others)
