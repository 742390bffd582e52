"""The families for large images and batches, on new sizes and on values that aren't finite."""

from contextlib import closing

import numpy as np
import pytest

from litefuse.compiler import cache
from litefuse.lang import Kernel
from tests.support.bulk_layers import stored
from tests.support.case import Case
from tests.support.compare import assert_outputs_match, tolerance
from tests.support.compiling import build_model, programs_of
from tests.support.fixtures import driver  # noqa: F401
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv, depthwise, pad_image, pool
from tests.support.targets import TARGETS, Target

NUMPY, *HOPPERS = (target for target in TARGETS if target.name in ("numpy", "simulator_fp16", "cuda_fp16"))
SHAPE = (2, 12, 10, 3)


def bulk_layers(g):
    x, other = stored(g, (*SHAPE[:3], 24))
    return conv(x, 40, 3), conv(x, 16, 3, stride=2, padding="VALID"), conv(x, 8) + conv(other, 8)


def stem(g):
    return pool(pad_image(conv(g.input(SHAPE), 24, 7, stride=2), (1, 1), (1, 1)), "MAX", 3, stride=2)


def block(g):
    return conv(depthwise(conv(g.input(SHAPE), 32, activation="RELU"), stride=2), 8)


def pooled_layers(g):
    x, _ = stored(g, (*SHAPE[:3], 40))
    return pool(conv(x, 24, 3), "MAX", 2, padding="VALID"), conv(x, 16, 3, stride=2, padding="VALID")


BUILDS = {
    "bulk mma": bulk_layers,
    "bulk float mma": pooled_layers,
    "warpgroup halves mma": pooled_layers,
    "fused stem": stem,
    "streamed inverted residual": block,
}
each_family = pytest.mark.parametrize("name", BUILDS)
each_hopper = pytest.mark.parametrize("hopper", HOPPERS, ids=lambda target: target.name)


def compare(hopper, name, inputs, **options):
    """With the operators' definitions in NumPy."""
    (family,) = (each for each in FAMILIES if each.name == name)
    if not family.suits(hopper.device().capabilities):
        pytest.skip("needs a GPU with warpgroup MMAs")
    file, device = build_model(BUILDS[name]), ForcedDevice(hopper.device(), family, compute_units=3)
    forced = Target("forced", lambda: device, family.precisions[-1])
    with (
        closing(forced.open(file, **options)) as model,
        closing(NUMPY.open(file, fallback=True)) as reference,
    ):
        for x in inputs:
            assert_outputs_match(model(x), reference(x), tolerance(forced.precision, 3), str(device.forced))
    assert device.forced
    return device


def draw(shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@each_hopper
@each_family
def test_one_resizable_plan_takes_other_batches_and_images(hopper, name):
    device = compare(hopper, name, map(draw, [SHAPE, (1, 3, 4, 3), (3, 5, 17, 3)]), resizable=True)
    assert len(device.plans) == 1


@each_hopper
@each_family
def test_a_bad_pixel_reaches_only_the_windows_that_hold_it(hopper, name):
    x = draw(SHAPE)
    x[0, 11, 9, 0] = x[1, 4, 6, 1] = np.nan
    compare(hopper, name, [x])


def test_the_estimates_choose_the_pipeline_and_its_plan_loads_from_the_cache(driver, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cache, "FEWEST_NODES", 0)
    case = Case("pooled", lambda g: pool(conv(stored(g, (1, 16, 16, 80))[0], 64, 3), "MAX", 2))
    for is_stored in (False, True):
        with closing(Target("stand_in", lambda: driver.device, "fp16").open(case.model)) as model:
            case.check(model, "fp16")
            kernel = programs_of(model)[0].plan.launches[-1].kernel
            assert kernel.tensor_maps and (type(kernel) is not Kernel) == is_stored
