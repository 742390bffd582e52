"""The pipeline of bulk copies with any of its settings, of which the compiler offers only the best few."""

import random

import pytest

from litefuse.compiler.registry import Unfused
from litefuse.kernels.gemm.bulk.family import BulkMma
from tests.support.bulk_layers import CONVOLUTIONS
from tests.support.forcing import ForcedDevice, case_named
from tests.support.targets import TARGETS, Target

HOPPERS = [target for target in TARGETS if target.name.split("_")[0] in ("simulator", "cuda")]


class AnyBulkSetting(ForcedDevice):
    """With few compute units, a group takes many tiles, and the ring goes round."""

    def __init__(self, device, seed):
        if not device.capabilities.clusters:
            pytest.skip("needs a GPU with bulk copies")
        super().__init__(device, None, seed, compute_units=random.Random(seed).choice([2, 3, 40]))

    def _choose(self, task, accepted):
        family = next((type(each) for each in accepted if isinstance(each, BulkMma)), None)
        if not family:
            return Unfused() if Unfused() in accepted else accepted[0]
        self.forced.append(self._random.choice(family.ranked(task, 10_000))[0])
        return self.forced[-1]


@pytest.mark.parametrize("hopper", HOPPERS, ids=lambda target: target.name)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_any_setting_gives_litert_s_answers(hopper, name):
    for draw in range(12 if hopper.needs_gpu else 1):
        device = AnyBulkSetting(hopper.device(), f"{name} {draw}")
        try:
            Target("forced", lambda device=device: device, hopper.precision).check(case_named(name))
        except Exception as error:
            raise AssertionError(f"it fails with {device.forced}: {error}") from error
        assert device.forced
