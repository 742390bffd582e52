"""A call learns of its results from flags in pinned memory, or else from the driver."""

import numpy as np
import pytest

from litefuse.backends.cuda import signals
from litefuse.backends.cuda.driver import cu
from tests.support.builder import Builder
from tests.support.long_lives import loaded


def _adding_one(size):
    g = Builder(0)
    return g.finish(g.input((size,)) + 1.0)


@pytest.mark.parametrize("size", [3, 2500])
def test_a_prompt_device_is_not_waited_for(driver, size):
    launch, wait, waits = cu.cuGraphLaunch, cu.cuStreamSynchronize, []
    with loaded(_adding_one(size), driver.device) as model, pytest.MonkeyPatch.context() as patch:
        model(np.zeros(size, np.float32))
        patch.setattr(cu, "cuGraphLaunch", lambda graph, stream: launch(graph, stream) and wait(stream))
        patch.setattr(cu, "cuStreamSynchronize", lambda stream: waits.append(stream) or wait(stream))
        for call in range(6):
            np.testing.assert_array_equal(model(np.full(size, call, np.float32))[0], call + 1)
        assert len(waits) == 2  # the rest after the first call, which was late
        patch.setattr(cu, "cuGraphLaunch", launch)
        np.testing.assert_array_equal(model(np.full(size, 9, np.float32))[0], 10)
        assert len(waits) == 3


def test_every_group_must_have_signalled():
    flags = np.uint8([1, 0, 1])
    assert not signals.Signal(flags).has_come()
    flags[1] = 1
    assert signals.Signal(flags).has_come()


def test_a_slow_model_is_seldom_looked_at(monkeypatch):
    looks = []
    monkeypatch.setattr(signals.threading, "active_count", lambda: looks.append(1) or 2)
    signal = signals.Signal(np.zeros(1, np.uint8))
    assert not any(signal.has_come() for _ in range(1000))
    assert len(looks) <= 10


@pytest.mark.parametrize("device", ["cuda_fp32"], indirect=True)
@pytest.mark.parametrize("size", [3, 2500, 60_000])
def test_no_result_is_the_last_call_s(device, size):
    with loaded(_adding_one(size), device) as model:
        for call in range(3000):
            assert (model(np.full(size, call, np.float32))[0] == call + 1).all()
