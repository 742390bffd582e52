"""What attention over a cache reads, and how many launches it takes. test_families.py checks its answers."""

from contextlib import closing

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.simulator import SimulatedDevice
from litefuse.lang import Capabilities
from tests.support.attention import cached_attention, causal_mask
from tests.support.case import Case
from tests.support.compare import assert_outputs_match
from tests.support.compiling import build_model, plan_of
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.language import MASKED
from tests.support.layers import matmul, softmax
from tests.support.targets import Target

DEVICES = {
    "hopper": cuda_capabilities((9, 0)),
    "portable": Capabilities(),
    "cpu": Capabilities(is_gpu=False),
}
SMALL = {"depth": 8, "groups": 1, "sharing": 2}


def on(device, precision="fp16"):
    return Target(device, lambda: SimulatedDevice(DEVICES[device]), precision)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tokens", [1, 12])
def test_the_empty_end_of_a_cache_is_not_read(device, tokens):
    case = Case("empty_end", lambda g: cached_attention(g, tokens, 1500, 30, **SMALL))
    *others, keys, values = (x.copy() for x in case.inputs)
    keys[:, :, 1100:] = values[..., 1100:] = np.nan
    with closing(on(device).open(case.model)) as model:
        assert_outputs_match(model(*others, keys, values), case.expected[0], case.tolerance("fp16"))


MASKS = {
    "a_key_beyond_the_new_ones": np.where(np.isin(np.arange(300), [3, 290]), 0, MASKED),
    "the_new_key_is_hidden": np.where(np.arange(300) < 7, 0, -np.inf),
    "all_but_hidden": np.where(np.arange(300) == 170, -0.99e30, -1e30),
    "all_hidden_but_unequally": np.where(np.arange(300) > 280, -1e31, -1e32),
    "mild": causal_mask(1, 300, 30, hidden=-3.0),
}


@pytest.mark.parametrize("device", ["hopper", "portable"])
@pytest.mark.parametrize("mask", MASKS)
def test_any_mask_gives_litert_answers(mask, device):
    values = MASKS[mask].astype(np.float32).reshape(1, 1, 1, 300)
    on(device).check(Case(mask, lambda g: cached_attention(g, 1, 300, 30, mask=values, **SMALL)))


@pytest.mark.parametrize("start", [-4, 1000])
def test_a_position_out_of_range_is_clamped(start):
    mask = np.zeros((1, 1, 3, 40), np.float32)
    on("hopper").check(Case("clamped", lambda g: cached_attention(g, 3, 40, start, mask=mask, **SMALL)))


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(("tokens", "family"), [(1, "SplitMmaAttention"), (64, "FlashAttention")])
def test_rope_the_update_and_attention_are_one_launch(tokens, family, older):
    model = build_model(lambda g: cached_attention(g, tokens, 512, 100, depth=64, older=older))
    margins, attention = plan_of(model, DEVICES["hopper"], fp16=True).launches
    assert margins.name == "margins+max"  # once for all the layers that share the mask
    assert attention.choice.startswith(family)


def changing_peaks(g):
    """Along the keys, the scores of some queries jump beyond what fp16 holds as a power, and others fall."""
    keys, position = 330, np.arange(330)
    mask = np.zeros((24, keys), np.float32)
    mask[1], mask[2], mask[3] = position // 50 * 15, position * -0.3, position * 0.06
    mask[17, :200], mask[18, :100], mask[19], mask[20] = -np.inf, MASKED, MASKED, -1e4
    q, k, v = (g.input((1, n, 16)) for n in (24, keys, keys))
    return matmul(softmax(matmul(q, k, adj_y=True) + g.given(mask)), v)


@pytest.mark.parametrize("seed", range(3))
def test_warpgroup_attention_follows_a_peak_that_changes(seed):
    (family,) = (each for each in FAMILIES if each.name == "warpgroup attention")
    device = ForcedDevice(SimulatedDevice(DEVICES["hopper"]), family, seed)
    Target("forced", lambda: device, "fp16").check(Case("changing_peaks", changing_peaks))
    assert device.forced
