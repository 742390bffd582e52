"""The families that hold a transformer's operands in shared memory."""

from contextlib import closing

import numpy as np
import pytest

from litefuse.kernels.resident.attention import ClusterAttention
from tests.support.case import Case
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import dense, layer_norm, matmul, softmax
from tests.support.resident_layers import stored
from tests.support.targets import Target, simulated_cuda_device

MASKED = np.finfo(np.float32).min


def forced(name):
    (family,) = (each for each in FAMILIES if each.name == name)
    return ForcedDevice(simulated_cuda_device((9, 0)), family)


@pytest.mark.parametrize("settings", [ClusterAttention(96, 4, 1), ClusterAttention(64, 3, 1)], ids=repr)
def test_a_cluster_joins_shares_whose_peaks_lie_far_apart(settings):
    """Some rows' scores jump beyond what fp16 holds as a power, and some hide all the keys of a group."""

    def build(g):
        keys, position = 330, np.arange(330)
        mask = np.zeros((24, keys), np.float32)
        mask[1], mask[2], mask[3] = position // 50 * 15, position * -0.3, position * 0.06
        mask[17, :200], mask[18, 100:], mask[19], mask[20] = -np.inf, MASKED, MASKED, -1e4
        q, k, v = (stored(g, 1, n, 16) for n in (24, keys, keys))
        return matmul(softmax(matmul(q, k, adj_y=True) + g.given(mask)), v)

    device = forced("cluster attention")
    device._choose = lambda _, accepted: settings if settings in accepted else accepted[0]
    Target("forced", lambda: device, "fp16").check(Case("far_peaks", build))
    assert repr(settings) in [launch.choice for launch in device.plans[0].launches]


def test_weights_of_fp16_are_read_in_the_layout_that_other_plans_share():
    def build(g):
        x = stored(g, 1, 40, 128)
        return dense(x, keep_num_dims=True, weights=g.float16(g.uniform((800, 128), -0.2, 0.2)))

    case, keys = Case("halves", build), []
    for name in ("resident mma", "direct mma"):
        device = forced(name)
        Target("forced", lambda device=device: device, "fp16").check(case)
        assert device.forced
        keys.append({weight.key for weight in device.plans[0].weights})
    assert keys[0] == keys[1]


def test_a_resizable_plan_takes_other_numbers_of_rows():
    def build(g):
        x = stored(g, 1, 40, 128)
        return x + dense(dense(layer_norm(x), 256, keep_num_dims=True), 128, keep_num_dims=True)

    case = Case("rows", build)
    (x,) = case.inputs
    for name in ("resident norm", "resident mma"):
        device = forced(name)
        with closing(
            Target("forced", lambda device=device: device, "fp16").open(case.model, resizable=True)
        ) as model:
            (whole,) = model(x)
            (longer,) = model(np.concatenate([x[:, 3:], x], axis=1))
        assert device.forced and len(device.plans) == 1
        np.testing.assert_allclose(longer[:, 37:], whole, atol=1e-3)
