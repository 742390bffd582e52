"""Tuning from `load` to the stored result."""

import dataclasses
import io
import sys

import numpy as np
import pytest

import litefuse
from litefuse._support.options import TuningRun
from litefuse.compiler.build import fuse
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import Unfused, candidates
from litefuse.compiler.tuning import search, timing
from litefuse.compiler.tuning.contest import Contest
from tests.support.case import Case
from tests.support.compiling import graph_of
from tests.support.layers import concat, conv, dense, depthwise, matmul, mean, softmax
from tests.support.targets import simulated_cuda_device
from tests.support.tuning import ScriptedDevice, choices

LONG = 1000
ONE_LAYER = Case("one layer", lambda g: conv(g.input((1, 6, 6, 16)), 16, activation="RELU"))


def _network(g):
    x = conv(g.input((1, 8, 8, 8)), 8, 3, activation="RELU6")
    x = concat([conv(x, 8), depthwise(x)])
    return softmax(mean(x, [1, 2], keep_dims=False))


NETWORK = Case("network", _network)


def test_the_fastest_is_stored_and_used_without_tuning(device):
    (default,) = choices(device.model(ONE_LAYER.model))
    device.microseconds = lambda choice: 1 if choice in list(dict.fromkeys(device.trials))[2:3] else 1.2
    tuned = device.model(ONE_LAYER.model, tune=LONG)
    assert device.trials[0] == default
    assert choices(tuned) == [device.trials[2]]
    ONE_LAYER.check(tuned)

    device.trials.clear()
    assert choices(device.model(ONE_LAYER.model)) == choices(tuned)
    assert choices(device.model(ONE_LAYER.model, tune=True)) == choices(tuned)
    assert not device.trials
    device.model(ONE_LAYER.model, tune=LONG, again=True)
    assert device.trials[:2] == [default, *choices(tuned)]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_tuned_network_is_right(device, precision):
    untuned = choices(device.model(NETWORK.model, precision=precision))
    device.microseconds = lambda choice: 3 if choice in untuned else 2
    # The simulator refuses a kernel that writes a part of an output, as those of a concat do alone.
    tuned = device.model(NETWORK.model, tune=LONG, precision=precision)
    NETWORK.check(tuned, precision)
    assert choices(tuned) != untuned
    assert all("never written" in failure for failure in device.run.failures)


def test_results_serve_equal_layers_of_any_model_but_no_other_problem_or_device(device):
    (default,) = choices(device.model(ONE_LAYER.model))
    device.microseconds = lambda choice: 3 if choice == default else 2
    (winner,) = choices(device.model(ONE_LAYER.model, tune=LONG))
    assert winner != default
    assert choices(device.model(Case("other weights", ONE_LAYER.build).model)) == [winner]
    unfused = Case("no relu", lambda g: conv(g.input((1, 6, 6, 16)), 16))
    assert choices(device.model(unfused.model)) != [winner]
    device.name = "another"
    assert choices(device.model(ONE_LAYER.model)) == [default]


def test_a_resizable_model_follows_the_tuning_of_its_first_shapes(device):
    (default,) = choices(device.model(ONE_LAYER.model))
    device.microseconds = lambda choice: 3 if choice == default else 2
    model = device.model(ONE_LAYER.model, tune=LONG, resizable=True)
    assert choices(model) == choices(device.model(ONE_LAYER.model)) != [default]
    ONE_LAYER.check(model)
    device.trials.clear()
    assert model(np.ones((2, 5, 7, 16), np.float32))[0].shape == (2, 5, 7, 16)
    assert not device.trials


@pytest.mark.parametrize("fault", ["wrong", "unwritten", "compile", "launch"])
def test_a_faulty_candidate_never_wins(device, fault, caplog):
    (default,) = choices(device.model(ONE_LAYER.model))

    def fail(inputs):
        raise litefuse.DeviceError("out of resources")

    def meddle(choice, program):
        run = program.run
        if choice == default:
            return
        if fault == "compile":
            fail(None)
        factor = 1.001 if fault == "wrong" else np.nan
        program.run = fail if fault == "launch" else lambda inputs: [x * factor for x in run(inputs)]

    device.microseconds, device.on_trial = lambda choice: 3 if choice == default else 1, meddle
    assert choices(device.model(ONE_LAYER.model, tune=LONG)) == [default]
    assert len(device.run.failures) == len(caplog.records) == search.MOST_TRIALS - 1


def test_nothing_is_trusted_if_the_default_fails(device):
    def fail(choice, program):
        raise litefuse.DeviceError("out of memory")

    device.on_trial = fail
    ONE_LAYER.check(device.model(ONE_LAYER.model, tune=LONG))
    assert len(device.trials) == len(device.run.unfinished) == 1


def test_one_lucky_time_does_not_win(device):
    (default,) = choices(device.model(ONE_LAYER.model))
    device.microseconds = lambda choice: (
        2 if choice == default else 1.9 if device.rows.count([choice]) == 1 else 2.1
    )
    assert choices(device.model(ONE_LAYER.model, tune=LONG)) == [default]


def test_samples_that_other_work_held_up_are_taken_again(device):
    delays = iter([0, 0, 0, 5e-3, 0, 2e-3, 9e-3, 1e-3, 0, 0])

    def replay(times):
        device.clock.now += times * 1e-4 + next(delays)

    assert timing.in_turns({"row": replay}, 3) == {"row": pytest.approx(1e-4)}


TWO_LAYERS = Case("two layers", lambda g: softmax(conv(g.input((1, 6, 6, 16)), 16)))


def test_slow_neighbours_make_no_false_leader(device):
    """They are timed alone after each rival, and are slow only after the first."""
    default, following = choices(device.model(TWO_LAYERS.model))

    def microseconds(row):
        rivals = list(dict.fromkeys(x[0] for x in device.rows if len(x) == 2 and x[0] != default))
        if row == [following] and len(rivals) == 1 and device.rows.count([rivals[0], following]) == 1:
            return 3.9
        return 2 * len(row) - 0.5 * (row[0] in rivals[2:3])

    device.row_microseconds = microseconds
    first, _ = choices(device.model(TWO_LAYERS.model, tune=LONG))
    assert first == list(dict.fromkeys(x[0] for x in device.rows if len(x) == 2))[3]


@pytest.mark.parametrize(("delay", "stays"), [(0.6, True), (0.4, False)])
def test_a_rival_pays_for_holding_up_the_next_kernel(device, delay, stays):
    default, following = choices(device.model(TWO_LAYERS.model))

    def microseconds(row):
        is_rival = len(row) == 2 and row[0] != default
        return 2 * len(row) + is_rival * (delay - 0.5)

    device.row_microseconds = microseconds
    first, second = choices(device.model(TWO_LAYERS.model, tune=LONG))
    assert (first == default, second) == (stays, following)


def test_equal_layers_in_a_row_change_together(device):
    case = Case("three", lambda g: softmax(softmax(softmax(g.input((40, 64))))))
    case.check(device.model(case.model, tune=LONG))
    assert len({row[0] for row in device.rows}) > 1
    assert all(row == row[:1] * 3 for row in device.rows)


def test_the_neighbours_keep_their_order_when_they_are_timed_alone(monkeypatch):
    """Or else those after the gap would run beside those before it, and seem quicker than they are."""
    monkeypatch.setattr(search, "MOST_TRIALS", 1)
    device, lines = ScriptedDevice(monkeypatch, branches=True), []
    scripted = timing.replayer
    monkeypatch.setattr(timing, "replayer", lambda *given: lines.append(given[-1]) or scripted(*given))

    def forked(g):
        x = softmax(conv(softmax(softmax(g.input((1, 4, 5, 8)))), 12, 3))
        return [mean(x, [axis]) for axis in (1, 2, 3)]

    device.model(Case("forked", forked).model, tune=LONG)
    waits = [[each.after for each in line] for line in lines]
    assert [(), (0,), (1,), (2,), (3,), (3,), (3,)] in waits
    assert [(), (0,), (1,), (2,), (2,), (2,)] in waits
    assert not any(() in line[1:] for line in waits)


def test_no_time_goes_to_the_stages_of_a_cluster(monkeypatch):
    def tiny(g):
        x = g.input((1, 24))
        for width in range(25, 37):
            x = dense(x, width, activation="RELU")
        return x

    device = ScriptedDevice(monkeypatch)
    device.capabilities = simulated_cuda_device((9, 0)).capabilities
    assert len(device.model(Case("tiny", tiny).model, tune=LONG).kernels) == 1
    assert not (device.trials or device.run.unfinished)


def test_a_neighbour_that_fails_to_load_is_left_out(device, monkeypatch):
    default, following = choices(device.model(TWO_LAYERS.model))
    open_program = timing.Program

    def refuse(device, plan, *others):
        if plan.launches[0].choice == following:
            raise litefuse.DeviceError("too many threads")
        return open_program(device, plan, *others)

    monkeypatch.setattr(timing, "Program", refuse)
    device.microseconds = lambda choice: 3 if choice == default else 2
    assert choices(device.model(TWO_LAYERS.model, tune=LONG))[0] != default
    assert len(device.run.failures) == 1


def test_a_short_budget_goes_to_the_largest_layer_and_the_next_run_goes_on(device):
    case = Case("two", lambda g: (conv(g.input((1, 2, 2, 4)), 4), conv(g.input((1, 12, 12, 48)), 48)))
    untuned = choices(device.model(case.model))
    device.microseconds = lambda choice: 3 if choice in untuned else 2
    small, large = choices(device.model(case.model, tune=2))  # two trials, whichever thread is quicker
    assert small == untuned[0]
    assert large != untuned[1]
    assert len(device.trials) <= 4
    assert device.run.unfinished
    assert choices(device.model(case.model, tune=LONG))[0] != untuned[0]
    assert not device.run.unfinished


def test_an_interrupt_keeps_what_was_found(device):
    (default,) = choices(device.model(ONE_LAYER.model))

    def interrupt(choice, program):
        if len(device.trials) == 3:
            raise KeyboardInterrupt

    device.microseconds, device.on_trial = lambda choice: 3 if choice == default else 2, interrupt
    with pytest.raises(KeyboardInterrupt):
        device.model(ONE_LAYER.model, tune=LONG)
    assert choices(device.model(ONE_LAYER.model)) == [device.trials[1]]
    device.model(ONE_LAYER.model, tune=LONG)
    assert len(device.trials) > 3


def test_tuning_counts_even_if_nothing_can_be_stored(device, cache):
    cache.parent.mkdir(exist_ok=True)
    cache.write_text("a file where the folder should be")
    (default,) = choices(device.model(ONE_LAYER.model))
    device.microseconds = lambda choice: 3 if choice == default else 2
    assert choices(device.model(ONE_LAYER.model, tune=LONG)) != [default]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    ScriptedDevice(monkeypatch).model(ONE_LAYER.model, tune=1)
    assert ("tuning" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize("tune", [-1, float("nan"), float("inf"), "yes"])
def test_a_bad_budget(tune):
    with pytest.raises(litefuse.InputError, match="number of seconds"):
        litefuse.load(ONE_LAYER.model, backend="numpy", tune=tune)


def test_on_each_back_end(target, monkeypatch):
    """A processor has one candidate for most problems, so it is given a GPU's."""
    device = target.device()
    if device.backend in ("numpy", "simulator"):
        target.check(ONE_LAYER, tune=True)
        return
    monkeypatch.setattr(search, "MOST_TRIALS", 3)
    monkeypatch.setattr(device, "capabilities", dataclasses.replace(device.capabilities, is_gpu=True))
    run = TuningRun()
    target.check(ONE_LAYER, tune=LONG, tuning=run)
    assert run.trials >= 3
    assert not (run.failures or run.unfinished)


def attention(g):
    q, k, v = (g.input((2, 16, 16)) for _ in "qkv")
    return matmul(softmax(matmul(q, k, adj_y=True)), v)


def test_a_fusion_pattern_is_judged_though_its_parts_are_slower_at_the_verdict(device, monkeypatch):
    """Fused kernels that had dropped out of the finalists then rank among them again."""
    verdict = Contest.verdict

    def disturbed(contest):
        device.microseconds = lambda choice: 4
        return verdict(contest)

    monkeypatch.setattr(Contest, "verdict", disturbed)
    monkeypatch.setattr(Unfused, "estimate", lambda *_: 1.0)  # so that the parts are the untuned choice
    device.microseconds = lambda choice: 4 if "Attention" in choice else 1
    device.model(Case("attention", attention).model, tune=LONG, precision="fp16")
    assert not (device.run.failures or device.run.unfinished)


@pytest.mark.parametrize(("fused_microseconds", "is_fused"), [(1.5, True), (3.5, False)])
def test_a_fusion_pattern_is_fused_only_if_that_beats_its_tuned_parts(device, fused_microseconds, is_fused):
    case = Case("attention", attention)
    graph = graph_of(case.model)
    rewrite(graph)
    (block,), _ = fuse(graph, device.capabilities, fp16=True)
    untuned = [repr(candidates(part.task).accepted[0]) for part in block.parts]
    device.microseconds = lambda x: fused_microseconds if "Attention" in x else 2 if x in untuned else 1
    model = device.model(case.model, tune=LONG, precision="fp16")
    assert len(model.kernels) == (1 if is_fused else 3)
    assert not set(choices(model)) & set(untuned)
    assert not device.run.failures
    case.check(model, "fp16")


def test_a_short_budget_is_not_spent_on_the_parts_of_a_pattern_that_are_far_behind(device):
    device.microseconds = lambda choice: 1 if "Attention" in choice else 2
    model = device.model(Case("attention", attention).model, tune=5, precision="fp16")
    assert len(model.kernels) == 1
    assert all("Attention" in row[0] or len(row) == 3 for row in device.rows)
    assert sum("Attention" in choice for choice in device.trials) >= 4
    assert not device.run.unfinished
