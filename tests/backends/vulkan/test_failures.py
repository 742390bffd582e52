"""Memory is bounded and given back, and a failure is an error: never a hang, or an old result."""

import gc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from litefuse import DeviceError, UnsupportedError
from litefuse.backends.vulkan.driver import DEVICE_LOST, TIMEOUT
from litefuse.backends.vulkan.memory import Use, memory_types, use_for_tensors
from litefuse.backends.vulkan.physical import DISCRETE, INTEGRATED
from tests.support import vulkan
from tests.support.case import Case
from tests.support.compare import assert_outputs_match
from tests.support.compiling import build_model
from tests.support.layers import mean
from tests.support.targets import Target

SUM = Case("sum", lambda g: g.input((2, 4)) + 1.0, call_count=2)
GIB = 1 << 30


def on(device):
    return Target("lavapipe", lambda: device)


def failing(calls, name, result):
    return lambda *_: calls.checked(name, result)


def lose_at_submission(context, patch):
    patch.setattr(context, "_submit", failing(context.calls, "QueueSubmit", DEVICE_LOST))


def lose_while_waiting(context, patch):
    answers = iter([TIMEOUT, TIMEOUT])
    wait = lambda _: context.calls.checked("WaitSemaphores", next(answers, DEVICE_LOST))  # noqa: E731
    patch.setattr(context._own, "wait", ([0], wait), raising=False)
    patch.setattr(context, "poll", lambda ticket, is_set, poll=context.poll: poll(ticket, lambda: 0))


def lose_in_silence(context, patch):
    """The specification lets a lost device say that all is done."""
    submit = context.submit
    patch.setattr(context, "submit", lambda *_: submit([]))


@pytest.mark.parametrize("lose", [lose_at_submission, lose_while_waiting, lose_in_silence])
@pytest.mark.parametrize("make", [vulkan.pretending, vulkan.as_a_card])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_lost_device_fails_its_calls_and_a_new_load_works(lose, make, on_device, monkeypatch):
    device = make()
    model, context = on(device).open(SUM.model, poison=False), device.started.context
    given = [list(map(model.to_device, call)) if on_device else call for call in SUM.calls]
    (earlier,) = model(*given[0])
    np.asarray(earlier)
    lose(context, monkeypatch)
    for _ in range(2):
        with pytest.raises(DeviceError, match="load the model again"):
            np.asarray(model(*given[1])[0])
    context.calls.QueueWaitIdle(context._queue)  # since this one isn't really lost
    with on(device).open(SUM.model) as again:
        assert_outputs_match(
            tuple(map(np.asarray, again(*map(again.to_device, SUM.calls[1])))), SUM.expected[1]
        )
        for stale in [
            lambda: model(*given[1]),
            *[lambda: again(earlier), lambda: np.asarray(earlier)] * on_device,
        ]:
            with pytest.raises(DeviceError, match="load the model again"):
                stale()
    model.close()


def test_a_submission_without_memory_fails_alone(monkeypatch):
    device = vulkan.as_a_card()
    with on(device).open(SUM.model, poison=False) as model:
        model(*SUM.calls[0])
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="out of device memory"):
            context = device.started.context
            patch.setattr(context, "_submit", failing(context.calls, "QueueSubmit", -2))
            model(*SUM.calls[1])
        assert_outputs_match(model(*SUM.calls[1]), SUM.expected[1])


def test_a_pipeline_that_fails_names_its_operators(monkeypatch):
    device = vulkan.pretending()
    calls = device.started.context.calls
    monkeypatch.setattr(calls, "CreateComputePipelines", failing(calls, "CreateComputePipelines", -13))
    with pytest.raises(DeviceError, match=r"(?s)ADD \(operator 0\).*failed to compile.*error -13"):
        on(device).open(SUM.model)


def test_many_small_arrays_share_few_allocations_and_all_are_freed():
    device = vulkan.as_a_card(maxMemoryAllocationCount=40)
    allocations = device.started.allocator.allocations
    buffers = [device.allocate(size) for size in (1, 300, 5000) for _ in range(2000)]
    ranges = sorted((x.address, x.address + x.nbytes) for x in buffers)
    assert all(a[1] <= b[0] and b[0] % 256 == 0 for a, b in pairwise(ranges))
    with pytest.raises(DeviceError, match="out of device memory: 2,097,152 bytes"):
        buffers += [device.allocate(2 << 20) for _ in range(40)]
    del buffers
    gc.collect()
    assert not allocations


def test_a_finalizer_may_wait_in_the_middle_of_a_submission(monkeypatch):
    context = vulkan.as_a_card().started.context
    polled, submit = context.submit([], is_polled=True), context._submit
    monkeypatch.setattr(context, "_submit", lambda: context.wait(polled) or submit())
    ticket = context.submit([])
    assert ticket == polled + 1 and context.is_retired(polled)
    context.wait(ticket)


def test_memory_is_kept_until_the_device_has_done_with_it(monkeypatch):
    device = vulkan.as_a_card()
    context, allocator, _ = device.started
    buffer = device.allocate(2 << 20)
    ticket = context.submit([])
    with monkeypatch.context() as patch:
        patch.setattr(context, "is_retired", lambda ticket: False)
        del buffer
    assert len(allocator.allocations) == 1
    context.wait(ticket)
    assert not allocator.allocations


def test_a_closed_model_holds_no_memory():
    device = vulkan.as_a_card()
    on(device).check(SUM)
    gc.collect()
    assert not device.started.allocator.allocations


@pytest.mark.parametrize(
    ("kind", "types", "tensors", "staging", "arguments"),
    [
        pytest.param(DISCRETE, [0, 1, 6, 14, 7], [1, 4], 3, 4, id="a card"),
        pytest.param(DISCRETE, [1, 6, 14, 0xC1], [0], 2, 1, id="a card that maps none of its own"),
        pytest.param(INTEGRATED, [1, 7, 15], [2], 2, 1, id="integrated"),
        pytest.param(INTEGRATED, [7, 11], [0, 1], 0, 0, id="integrated, with no coherent cache"),
    ],
)
def test_the_choice_of_memory(kind, types, tensors, staging, arguments):
    physical = vulkan.pretending(deviceType=kind).physical
    physical = replace(physical, memory_types=[(flags, GIB) for flags in types])
    assert memory_types(physical, use_for_tensors(physical)) == tensors
    assert [memory_types(physical, use)[0] for use in (Use.STAGING, Use.ARGUMENTS)] == [staging, arguments]


def test_a_loop_longer_than_lavapipe_allows_is_shared_among_threads():
    on(vulkan.lavapipe()).check(Case("long_mean", lambda g: mean(g.input((1, 2_000_003)) + 5.0, [1])))


def test_a_loop_that_would_be_broken_off_is_refused():
    device = vulkan.pretending()
    device.capabilities = replace(device.capabilities, max_loop_turns=4)
    with pytest.raises(UnsupportedError, match=r"MEAN.*loops more than"):
        on(device).open(build_model(lambda g: mean(g.input((1, 1_000_003)), [1])))
