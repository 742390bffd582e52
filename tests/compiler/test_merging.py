"""Tiny kernels become the stages of one, and a network's heads share a launch."""

from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler.merging import group, tiny
from litefuse.lang.simulator import Fault
from tests.support.attention import variable
from tests.support.case import Case
from tests.support.compiling import plan_of
from tests.support.control import assign
from tests.support.forcing import ForcedDevice
from tests.support.layers import concat, conv, dense, layer_norm, mean, pad_image, reshape, softmax
from tests.support.targets import TARGETS, Target

AMPERE, HOPPER = cuda_capabilities((8, 0)), cuda_capabilities((9, 0))


def spotter(g):
    """Each layer keeps its last frames. Some kernels have barriers, and some loads have conditions."""
    x, results = g.input((1, 1, 3, 5)), []
    for number, channels in enumerate((12, 7, 16)):
        own, old = variable(g, f"frames{number}", g.uniform((1, 2, 3, x.shape[3])).astype(np.float32))
        frames = concat([old, x], 1)
        assign(g, own, frames.op("SLICE", [0, 1, 0, 0], [-1, -1, -1, -1]))
        x = conv(pad_image(frames, (0, 0), (1, 1)), channels, 3, padding="VALID").op("TANH")
        results.append(mean(x, (1, 2), False))
    hidden = layer_norm(dense(concat(results), 200, activation="RELU"))
    return softmax(dense(hidden, 6)), results[1]


def detector(g):
    x, scores = g.input((1, 24, 24, 5)), []
    for number in range(7):
        x = softmax(conv(x, 8))
        if number in (2, 6):
            scores.append(reshape(conv(x, 3 + number, stride=2), 1, -1))  # no sibling of the next
    return concat(scores), dense(mean(x, (1, 2), False).op("TANH"), 9).op("LOGISTIC")


SPOTTER, DETECTOR = Case("spotter", spotter, call_count=3), Case("detector", detector)


def on(*names):
    return pytest.mark.parametrize("own", [x for x in TARGETS if x.name in names], ids=lambda x: x.name)


HOPPERS = "simulator_fp32", "simulator_fp16", "cuda_fp32", "cuda_fp16"


@on(*HOPPERS, "opencl_fp16", "gles_fp16", "metal_fp16", "lavapipe_least_fp16", "vulkan_fp32", "vulkan_fp16")
def test_a_tiny_model_is_a_few_launches(own):
    device = ForcedDevice(own.device(), is_gpu=True)
    replace(own, find=lambda: device).check(SPOTTER)
    choices = [launch.choice for launch in device.plans[-1].launches]
    assert any(choice.startswith("Stages(") for choice in choices)
    assert len(choices) <= (1 if device.capabilities.clusters else 8)


@pytest.mark.parametrize(("capabilities", "kib"), [(AMPERE, 38), (HOPPER, 8)], ids=["group", "cluster"])
def test_stages_are_cut_where_shared_memory_ends(capabilities, kib):
    device = ForcedDevice(SimulatedDevice(replace(capabilities, shared_bytes=kib << 10)))
    Target("cramped", lambda: device).check(SPOTTER)
    assert len(plan_of(SPOTTER.model, capabilities).launches) < len(device.plans[-1].launches) < 8


def test_the_simulator_sees_a_missing_barrier_between_stages(monkeypatch):
    monkeypatch.setattr(group, "_levels", lambda run: [run])
    with pytest.raises(Fault, match="race"):
        Target("racing", lambda: ForcedDevice(SimulatedDevice(AMPERE))).check(SPOTTER)


@on(*HOPPERS[1:])
def test_heads_share_a_launch(own, monkeypatch):
    monkeypatch.setattr(tiny, "MOST", 0)  # as if they were too many to be stages
    own.check(DETECTOR)
    last = plan_of(DETECTOR.model, HOPPER).launches[-1]
    assert last.choice.startswith("SideBySide(")
    assert len(last.results) == 3


def test_heads_stay_in_place_where_there_are_branches_anyway(monkeypatch):
    def build(g):
        scores, classes = detector(g)
        return scores, classes, softmax(conv(softmax(g.input((1, 4, 4, 8))), 8))

    monkeypatch.setattr(tiny, "MOST", 0)
    launches = plan_of(Case("branched", build).model, HOPPER).launches
    assert launches[0].after is not None
    assert not any(launch.choice.startswith("SideBySide(") for launch in launches)
