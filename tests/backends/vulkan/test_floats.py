"""Floats of any size keep their accuracy as three parts in bfloat16, and as two in fp16."""

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from tests.support.builder import Builder
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import dense
from tests.support.matrices import FLOATS
from tests.support.targets import Target, vulkan_gpu

WIDTH = 64
RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.uniform(-1, 1, (2, WIDTH, WIDTH))
SCALES = 10.0 ** RANDOM.uniform(-25, 25, WIDTH)
SPECIAL = np.where(np.eye(WIDTH), np.resize([np.inf, -np.inf, np.nan, 0], WIDTH), X)
OPERANDS = {
    "tiny": (X * 1e-28, WEIGHTS),
    "ordinary": (X, WEIGHTS),
    "rows_of_every_size": (X * 10.0 ** np.linspace(-14, 7, WIDTH)[:, None], WEIGHTS),
    "small_rows": (X * 10.0 ** np.linspace(-4, 0, WIDTH)[:, None], WEIGHTS),
    "columns_of_many_sizes": (X, WEIGHTS * 10.0 ** np.linspace(-2, 2, WIDTH)[:, None]),
    "large": (X * 1e36, WEIGHTS),
    "channels_of_every_size": (X * SCALES, WEIGHTS / SCALES),
    "large_ones_times_zero": (X * np.resize([3e38, 1], WIDTH), WEIGHTS * np.resize([0, 1], WIDTH)),
    "weights_in_fp16": (X, np.float16(WEIGHTS)),
    "inputs_that_are_not_finite": (SPECIAL, WEIGHTS),
    "those_times_whole_numbers": (SPECIAL, np.rint(2 * WEIGHTS)),
    "weights_that_are_not_finite": (np.rint(2 * WEIGHTS), SPECIAL),
}
NOT_FOR_HALVES = "channels_of_every_size", "weights_that_are_not_finite"
BY_NAME = {family.name: family for family in FAMILIES}
HALVES = BY_NAME["direct halves mma"]
SIMULATOR = Target("simulator", lambda: SimulatedDevice(FLOATS))
VULKAN = Target("vulkan", vulkan_gpu, needs_gpu=True)


@pytest.mark.parametrize(
    ("target", "family"),
    [
        pytest.param(target, family, id=f"{target.name}-{family.label}")
        for target, family in [
            (SIMULATOR, HALVES),
            *((VULKAN, BY_NAME[x]) for x in (HALVES.name, "direct float mma", "staged float mma")),
        ]
    ],
)
@pytest.mark.parametrize("name", OPERANDS)
def test_products_are_near_float64(name, target, family):
    inner = target.device()
    if not inner.capabilities.float_halves:
        pytest.skip("needs a GPU with such tensor cores")
    (x, weights), g, device = map(np.float32, OPERANDS[name]), Builder(), ForcedDevice(inner, family)
    file = g.finish(dense(g.input(x.shape), weights=weights, bias=False))
    with Target("forced", lambda: device).open(file) as model, np.errstate(invalid="ignore"):
        (got,), products = model(x), np.float64(x)[:, None] * weights
        wanted = products.sum(-1)
    assert bool(device.forced) == (family is not HALVES or name not in NOT_FOR_HALVES)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert (abs(got[finite] - wanted[finite]) <= 4e-7 * abs(products[finite]).sum(-1)).all()


@pytest.mark.parametrize("case", HALVES.cases, ids=lambda case: case.name)
def test_halves_serve_any_layer_with_weights(case):
    device = ForcedDevice(SIMULATOR.device(), HALVES, case.name)
    Target("forced", lambda: device).check(case)
    assert device.forced
