"""What stays alive is counted, so that a leak of one object a call shows at once."""

import gc
import weakref
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from litefuse.backends.cuda import exchange
from litefuse.backends.cuda.device import CudaDevice
from litefuse.backends.interface import Buffer, Recording
from litefuse.compiler import leftovers
from litefuse.runtime import arrays, stages
from litefuse.runtime.program import Program
from tests.support import flows
from tests.support.cuda_stand_in import Foreign
from tests.support.long_lives import PLAIN, SPLIT, Interpreted, counting, loaded
from tests.support.targets import real_device


@contextmanager
def without_the_collector():
    """Device memory doesn't make the collector run, so no cycle may hold any."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def alive(*kinds):
    return sum(issubclass(type(each), kinds) for each in gc.get_objects())


def census():
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    return Counter({x: n for x, n in kinds.items() if str(vars(x).get("__module__")).startswith("litefuse")})


def test_calls_resizes_and_loads_leave_nothing_behind(device, opener):
    def live_a_little():
        for sample in (PLAIN, SPLIT):
            sample.check(kept[sample])
            sample.check(model := opener(sample.file, device))
            model.close()
        np.asarray(resident(resident.to_device(PLAIN.input(1)))[0])
        model = opener(PLAIN.file, device, resizable=True)
        for rows in (2, 3, 1):
            PLAIN.check(model, rows)

    kept = {sample: opener(sample.file, device) for sample in (PLAIN, SPLIT)}
    resident = loaded(PLAIN.file, device)
    for _ in range(2):
        live_a_little()
    before = census()
    with without_the_collector():
        holders = alive(Program, Buffer, Recording)
        live_a_little()
        assert alive(Program, Buffer, Recording) == holders
    assert not census() - before


@pytest.mark.parametrize("ending", ["close", "drop"])
@pytest.mark.parametrize(
    "flow", [flows.streaming, flows.state_around_host, flows.loop_until_large, flows.data_dependent_shapes]
)
def test_every_handle_goes_back_to_cuda(driver, opener, flow, ending):
    file, calls = flow()
    loaded(PLAIN.file, driver.device).close()  # the device keeps one stream for good
    before = set(driver.live)
    with without_the_collector():
        model = opener(file, driver.device)
        for inputs in calls:
            model(*inputs)
        assert set(driver.live) > before
        if ending == "close":
            model.close()
        else:
            del model
        assert set(driver.live) == before
    assert driver.thread.depth == 0


@pytest.mark.parametrize("resizable", [False, None, True])
def test_ever_new_shapes_hold_a_bounded_number_of_handles(driver, resizable, monkeypatch):
    monkeypatch.setattr(stages, "KEPT_STAGES", 3)
    monkeypatch.setattr(stages, "LOST_SHARE", 0)
    monkeypatch.setattr(arrays, "SPARE_BUFFERS", 0)
    counts = []
    with loaded(SPLIT.file, driver.device, resizable=resizable) as model:
        for rows in range(1, 9):
            SPLIT.check(model, rows)
            counts.append(len(driver.live) - driver.count("module"))
            held = {x for stage in model.session._context.stages for p in stage.programs for x in p.functions}
            assert resizable is not False or driver.count("module") == len(held)
    assert counts[-1] == counts[-2] == counts[-3]


@pytest.mark.parametrize("given", [lambda x: x, Foreign], ids=["ours", "foreign"])
def test_arrays_on_the_gpu_are_reused_and_go_with_the_model(driver, given):
    loaded(PLAIN.file, driver.device).close()
    before, counts = set(driver.live), []
    with loaded(PLAIN.file, driver.device) as model:
        for seed in range(5):
            (output,) = model(given(model.to_device(PLAIN.input(1, seed))))
            np.testing.assert_allclose(np.asarray(output), PLAIN.expected(1, seed)[0], rtol=1e-4)
            counts.append(len(driver.live))
        del output
    assert counts[-1] == counts[-2]
    assert set(driver.live) == before


def test_ever_new_strides_keep_a_bounded_number_of_kernels(driver, monkeypatch):
    monkeypatch.setattr(exchange, "KEPT_GATHERERS", 2)
    whole, model = np.arange(60, dtype=np.float32), loaded(PLAIN.file, CudaDevice(0))
    lent, before, counts = model.to_device(whole), driver.count("module"), []
    for step in range(2, 7):
        gathered = model.to_device(Foreign(lent, shape=(5,), strides=(step,)))
        np.testing.assert_array_equal(gathered, whole[::step][:5])
        counts.append(driver.count("module") - before)
    assert counts == [1, 2, 2, 2, 2]


def test_the_weights_of_models_that_are_gone_do_not_wait_for_the_collector(monkeypatch):
    monkeypatch.setattr(leftovers, "MOST_BYTES", 0)
    thresholds, constants = gc.get_threshold(), []
    gc.set_threshold(0)  # it is on, and never runs by itself
    try:
        for _ in range(3):
            model = loaded(PLAIN.file, real_device("numpy"))
            (segment,) = model.entry.stages[0].executable.segments
            values = [x for node in segment.graph.nodes for x in node.inputs]
            constants.append(weakref.ref(next(x.data for x in values if x.data is not None)))
            del model, segment, values
        assert [constant() is None for constant in constants] == [True, True, False]
    finally:
        gc.set_threshold(*thresholds)


def test_a_compiled_graph_goes_without_a_full_pass_of_the_collector(driver, monkeypatch):
    monkeypatch.setattr(leftovers, "MOST_BYTES", 0)
    monkeypatch.setattr(leftovers, "_constants", [])
    passes, thresholds = counting(monkeypatch, gc, "collect"), gc.get_threshold()
    gc.set_threshold(1, 10**6)  # the young objects alone, and as soon as the collector is back
    try:
        loaded(PLAIN.file, driver.device)
    finally:
        gc.set_threshold(*thresholds)
    assert not passes


def test_a_view_of_a_tensor_does_not_keep_the_device_memory(driver):
    model = Interpreted(PLAIN.file, driver.device)
    PLAIN.check(model)
    view = model.interpreter.tensor(model.interpreter.get_output_details()[0]["index"])()
    session = weakref.ref(model.interpreter._main.session)
    with without_the_collector():
        model.close()
        assert session() is None
    np.testing.assert_allclose(view, PLAIN.expected(1, 0)[0], rtol=1e-4)
