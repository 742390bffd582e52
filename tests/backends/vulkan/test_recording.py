"""A software renderer gives the right answers without barriers, and the layer can't see through addresses."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from litefuse.backends.hazards import Hazards
from litefuse.backends.interface import Binding, Copy, Dispatch
from litefuse.backends.vulkan import pipelines, queue, recording
from litefuse.backends.vulkan.recording import waves_of
from litefuse.lang import Space
from litefuse.llm import LanguageModel
from litefuse.runtime.program import Program
from tests.support import vulkan
from tests.support.case import Case
from tests.support.compare import assert_outputs_match
from tests.support.compiling import build_model, plan_of
from tests.support.language import TinyLM
from tests.support.layers import concat, conv, softmax
from tests.support.targets import Target

CHAIN = Case("chain", lambda g: softmax(conv(g.input((1, 2, 2, 4)), 4)), call_count=3)


def on(device):
    return Target("lavapipe", lambda: device)


def watched(monkeypatch, device, *names):
    """The names of these calls into the driver, as they are made."""
    calls, made = device.started.context.calls, []
    for name in names:
        real = getattr(calls, name)
        monkeypatch.setattr(calls, name, lambda *x, name=name, real=real: made.append(name) or real(*x))
    return made


def branches(g):
    x = softmax(g.input((2, 8)))
    return softmax(concat([softmax(softmax(x)), softmax(x * 2.0), softmax(softmax(softmax(x + 1.0)))]))


def apart(g):
    return softmax(g.input((2, 4))), softmax(g.input((2, 4)))


@pytest.mark.parametrize(
    ("build", "sizes"), [(CHAIN.build, [1, 1]), (apart, [2]), (branches, [1, 3, 2, 1, 1])]
)
def test_barriers_stand_only_between_dependent_kernels(build, sizes, monkeypatch):
    device = vulkan.lavapipe()
    dispatches = Program(device, plan_of(build_model(build), device.capabilities)).arena.dispatches([])
    made = watched(monkeypatch, device, "CmdDispatch", "CmdPipelineBarrier")
    device.record(dispatches)
    assert made == [name for size in sizes for name in ["CmdPipelineBarrier", *["CmdDispatch"] * size]]


def test_kernels_that_share_memory_are_never_in_one_wave(random_case):
    class Unallocated:
        pass

    plan, memory = plan_of(random_case.model, vulkan.lavapipe().capabilities), Unallocated()
    dispatches = [
        Dispatch(None, x.kernel, [Binding(memory, at.offset, at.nbytes) for at in x.bindings], 1, (), x.after)
        for x in plan.launches
    ]
    wave_of = {number: wave for wave, numbers in enumerate(waves_of(dispatches)) for number in numbers}

    def written(dispatch):
        pairs = zip(dispatch.kernel.parameters, dispatch.bindings, strict=True)
        return {binding for parameter, binding in pairs if parameter.space is Space.OUTPUT}

    for (first, early), (second, late) in combinations(enumerate(dispatches), 2):
        hazards = Hazards()
        hazards.needs_barrier(early)
        if hazards.needs_barrier(late) and not written(early) & written(late):  # but for a concat's parts
            assert wave_of[first] < wave_of[second]


def test_copies_have_waves_of_their_own():
    device = vulkan.card()
    dispatches = Program(device, plan_of(build_model(apart), device.capabilities)).arena.dispatches([])
    copy = Copy(*dispatches[0].bindings)
    assert waves_of([copy, copy, *dispatches, copy]) == [[0, 1], [2, 3], [4]]


def test_a_call_is_one_submission_and_records_nothing(monkeypatch):
    device = vulkan.card()
    with on(device).open(CHAIN.model, poison=False) as model:
        given = [list(map(model.to_device, call)) for call in CHAIN.calls]
        model(*CHAIN.calls[0])
        np.asarray(model(*given[0])[0])
        made, context = (
            watched(monkeypatch, device, "CmdDispatch", "BeginCommandBuffer"),
            device.started.context,
        )
        monkeypatch.setattr(context, "_poll_seconds", 60)  # a wait that sleeps needs a signal
        before = context.submitted
        assert_outputs_match(model(*CHAIN.calls[1]), CHAIN.expected[1])
        assert (context.submitted - before, made) == (1, [])
        results = [model(*arrays) for arrays in given]
        assert context.submitted - before == 4 and "CmdDispatch" not in made
        for outputs, expected in zip(results, CHAIN.expected, strict=True):
            assert_outputs_match(tuple(map(np.asarray, outputs)), expected)


@pytest.mark.parametrize("poll_seconds", [60, 1e-9])
def test_calls_raise_few_interrupts_and_what_they_used_is_freed(poll_seconds, monkeypatch):
    device = vulkan.as_a_card()
    context, allocator, _ = device.started
    monkeypatch.setattr(context, "_poll_seconds", poll_seconds)
    signals, submit = [], context._submit
    monkeypatch.setattr(
        context, "_submit", lambda: signals.append(context._submission.signalSemaphoreCount) or submit()
    )
    with on(device).open(CHAIN.model, poison=False) as model:
        model(*CHAIN.calls[1])
        held, buffer = len(allocator.allocations), device.allocate(2 << 20)
        signals.clear()
        for number in (0, 1, 0):
            assert_outputs_match(model(*CHAIN.calls[number]), CHAIN.expected[number])
        assert poll_seconds < 1 or signals == [0] * 3
        del buffer
        assert len(allocator.allocations) == held


def test_a_rebind_leaves_a_submission_that_is_under_way_alone(monkeypatch):
    device = vulkan.card()
    with on(device).open(CHAIN.model, poison=False) as model:
        given = [list(map(model.to_device, call)) for call in CHAIN.calls]
        made = watched(monkeypatch, device, "CmdUpdateBuffer")
        monkeypatch.setattr(device.started.context, "is_done", lambda ticket: ticket == 0)
        results = [model(*arrays) for arrays in given]
        assert made
        for outputs, expected in zip(results, CHAIN.expected, strict=True):
            assert_outputs_match(tuple(map(np.asarray, outputs)), expected)


def test_launches_split_at_the_most_groups_and_bytes(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 1 << 14)
    device = vulkan.as_a_card(maxComputeWorkGroupCount=[3] * 3)
    made = watched(monkeypatch, device, "CmdDispatch")
    on(device).check(Case("long", lambda g: g.input((9001,)) + 1.0))
    assert len(made) > 10


@pytest.mark.parametrize("size", [1, 3, 4, 999, 1000, 2501])
def test_arrays_of_any_size_pass_both_ways(size, monkeypatch):
    monkeypatch.setattr(queue, "INLINE_BYTES", 500)
    monkeypatch.setattr(queue, "CHUNK_BYTES", 1000)
    values = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    for device in (vulkan.card(), vulkan.lavapipe()):
        there, again = (Binding(device.allocate(4096), 128, size) for _ in range(2))
        lane, result = device.new_queue(), np.zeros_like(values)
        lane.write(there, values[::-1].copy())
        lane.write(there, values)
        lane.copy(there, again)
        lane.read(again, result)
        np.testing.assert_array_equal(result, values)


def test_an_integrated_gpu_copies_nothing(monkeypatch):
    device = vulkan.lavapipe()
    made = watched(monkeypatch, device, "CmdDispatch", "CmdCopyBuffer", "CmdUpdateBuffer")
    with on(device).open(CHAIN.model, poison=False) as model:
        assert_outputs_match(model(*CHAIN.calls[0]), CHAIN.expected[0])
        assert made == ["CmdDispatch"] * len(model.kernels)


def test_arrays_that_keep_coming_back_are_used_in_place(monkeypatch):
    device, x = vulkan.as_a_card(), np.zeros(20_001, np.float32)
    made, results = watched(monkeypatch, device, "GetMemoryHostPointerPropertiesEXT"), []
    with on(device).open(build_model(lambda g: g.input(x.shape) + 1.0)) as model:
        for number in range(10):
            x[:] = np.arange(x.size) + number
            results += model(x)
    assert len(made) > 1 and not all(each.flags.owndata for each in results)
    np.testing.assert_array_equal(results, np.arange(x.size) + np.arange(1, 11)[:, None])


def test_a_second_load_takes_its_pipelines_from_the_cache(monkeypatch):
    on(vulkan.pretending()).check(CHAIN)
    monkeypatch.setattr(pipelines, "assemble", None)
    on(vulkan.pretending()).check(CHAIN)


@pytest.mark.parametrize("make", [vulkan.card, vulkan.lavapipe])
def test_a_follower_reads_a_tiny_tensor_without_queueing_behind_later_work(make, monkeypatch):
    device, values = make(), np.arange(10, dtype=np.int32)
    context, leader, follower = device.started.context, device.new_queue(), device.new_queue()
    first, second, later = (Binding(device.allocate(128), 0, values.nbytes) for _ in range(3))
    leader.write(first, values)
    leader.copy(first, second)
    follower.follow(leader)
    followed, awaited, wait = context.submitted, [], context.poll
    leader.copy(first, later)
    monkeypatch.setattr(context, "poll", lambda ticket, x: awaited.append(ticket) or wait(ticket, x))
    result = np.zeros_like(values)
    follower.read(second, result)
    np.testing.assert_array_equal(result, values)
    assert (awaited, context.submitted) == ([followed], followed + 1)


def test_a_language_model_keeps_several_steps_in_flight():
    tiny, device = TinyLM(layers=1, bits=8), vulkan.as_a_card()
    device.capabilities = replace(device.capabilities, is_gpu=False)  # which is quicker to compile
    generated = LanguageModel(tiny.model, device, precision="fp32").generate_ids([5, 9, 2], max_tokens=6)
    assert list(generated) == tiny.greedy([5, 9, 2], 6)
