"""A segmenter's last two convolutions, as one kernel."""

import pytest

from litefuse.kernels.gemm import problem
from tests.support.bulk_layers import stored
from tests.support.case import Case
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv
from tests.support.targets import TARGETS, Target

ON_HOPPER = [x for x in TARGETS if x.name.startswith(("simulator", "cuda"))]
LAYERS = [((1, 9, 11, 16), 32, 3, 2), ((2, 5, 7, 24), 21, (1, 3), 3), ((1, 13, 6, 8), 6, 1, 1)]
"""The input's shape, the first layer's channels and window, and the classes."""


@pytest.mark.parametrize("own", ON_HOPPER, ids=lambda x: x.name)
def test_the_head_takes_its_input_from_registers(own, monkeypatch):
    monkeypatch.setattr(problem, "FEWEST_PRODUCTS", 0)
    (family,) = (
        x for x in FAMILIES if x.name == ("bulk mma" if own.precision == "fp16" else "bulk float mma")
    )
    if not own.device().capabilities.warpgroup_mma:
        pytest.skip("needs a GPU with bulk copies")
    for seed, (shape, channels, window, classes) in enumerate(LAYERS * (4 if own.needs_gpu else 1)):

        def build(g, shape=shape, channels=channels, window=window, classes=classes):
            # The logistic isn't zero in the columns beyond the last.
            x, other = stored(g, shape)
            scores = conv(conv(x, channels, window).op("LOGISTIC"), classes)
            return scores + g.input(scores.shape), other

        device = ForcedDevice(own.device(), family, seed)
        Target("forced", lambda device=device: device, own.precision).check(Case("head", build))
        last = device.plans[0].launches[-1]
        assert (last.name, last.choice) == ("conv+logistic+conv+add", repr(device.forced[-1]))
