"""Every family of kernels, forced with a seeded sample of its settings, gives LiteRT's answers."""

from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler import registry
from litefuse.lang import Capabilities
from tests.support.case import Case
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.integer_layers import INTEGER_FAMILIES
from tests.support.layers import dense, layer_norm
from tests.support.targets import (
    Target,
    lavapipe_device,
    metal_device,
    real_device,
    simulated_cuda_device,
    vulkan_gpu,
)

GPU_STYLE = {"is_gpu": True, "compute_units": 32}
FOR_GPU_FAMILIES = [
    "vulkan_fp32",
    "simulator_portable_fp32",
    "metal_fp16",
    "gles_gpu_style_fp32",
    "cuda_fp32",
]


@dataclass(frozen=True)
class Setup:
    target: Target
    draws: int  # for each family; they go round its cases
    tensor_cores: bool = False
    pretended: dict = field(default_factory=dict)
    has: tuple = ()  # the capabilities that some families need

    def suits(self, family):
        if family.for_gpus:
            return self.target.name in FOR_GPU_FAMILIES
        if family.only_floats:
            return {"float_mma", family.needs} <= {*self.has}
        has = None, "fragments", *self.has
        if family.floats_too and "float_mma" in has:
            return family.needs in has
        return (self.tensor_cores or not family.tensor_cores) and family.needs in has


def sm_75():
    return simulated_cuda_device((7, 5))


def sm_90():
    return simulated_cuda_device((9, 0))


def portable():
    return SimulatedDevice(Capabilities())


def opencl():
    return real_device("opencl")


def gles():
    return real_device("gles")


def cuda():
    return real_device("cuda")


HOPPERS_HAVE = "warpgroup_mma", "async_copy"
SETUPS = [
    Setup(Target("simulator_sm_75_fp32", sm_75), 5),
    Setup(Target("simulator_sm_75_fp16", sm_75, "fp16"), 9, tensor_cores=True),
    Setup(Target("simulator_sm_90_fp32", sm_90), 9, has=("float_mma", *HOPPERS_HAVE)),
    Setup(Target("simulator_sm_90_fp16", sm_90, "fp16"), 9, tensor_cores=True, has=HOPPERS_HAVE),
    Setup(Target("simulator_portable_fp32", portable), 5),
    Setup(Target("simulator_portable_fp16", portable, "fp16"), 3),
    Setup(Target("opencl_fp32", opencl), 1),
    Setup(Target("opencl_gpu_style_fp32", opencl), 2, pretended=GPU_STYLE),
    Setup(Target("opencl_gpu_style_fp16", opencl, "fp16"), 1, pretended=GPU_STYLE),
    Setup(Target("metal_fp32", metal_device), 3),
    Setup(Target("metal_fp16", metal_device, "fp16"), 2),
    Setup(Target("gles_gpu_style_fp32", gles), 1, pretended=GPU_STYLE),
    Setup(Target("gles_gpu_style_fp16", gles, "fp16"), 1, pretended=GPU_STYLE),
    Setup(Target("cuda_fp32", cuda, needs_gpu=True), 18, has=("float_mma", *HOPPERS_HAVE)),
    Setup(Target("cuda_fp16", cuda, "fp16", needs_gpu=True), 18, tensor_cores=True, has=HOPPERS_HAVE),
    Setup(Target("lavapipe_card_fp32", lambda: lavapipe_device("card")), 1),
    Setup(Target("vulkan_fp32", vulkan_gpu, needs_gpu=True), 18, has=("float_mma", "float_halves")),
    Setup(Target("vulkan_fp16", vulkan_gpu, "fp16", needs_gpu=True), 18, tensor_cores=True),
]


@pytest.mark.parametrize(
    ("setup", "family"),
    [
        pytest.param(setup, family, id=f"{setup.target.name}-{family.label}")
        for setup in SETUPS
        for family in FAMILIES
        if setup.suits(family)
    ],
)
def test_forced_family(setup, family):
    inner = setup.target.device()
    needs = "mma" if setup.tensor_cores else "float_mma"
    if (family.tensor_cores and not getattr(inner.capabilities, needs)) or not family.suits(
        inner.capabilities
    ):
        pytest.skip("needs a GPU with such tensor cores")
    cases = [case for case in family.cases if setup.target.takes(case)]
    first = SETUPS.index(setup)  # so that setups with few draws don't all take the same cases
    for draw in range(first, first + setup.draws, 1 if setup.target.needs_gpu else family.thinning):
        case = cases[draw % len(cases)]
        device = ForcedDevice(inner, family, f"{setup.target.name} {draw}", **setup.pretended)
        try:
            replace(setup.target, find=lambda device=device: device).check(case)
        except Exception as error:
            raise AssertionError(f"{case.name} fails with {device.forced}: {error}") from error
        assert device.forced, f"{family.name} accepts no task of {case.name}"


WITHOUT_A_CHOICE = {
    "bitonic sort",
    "greedy suppression",
    "queue suppression",
    "rotated crop",
    "table resize",
}
"""Each is its operator's only family, and proposes one setting."""


def test_every_family_of_the_product_is_forced():
    registered = {
        family.name
        for families in registry.FAMILIES.values()
        for family in families
        if family.__module__.startswith("litefuse.kernels")
    }
    forced = {family.name for family in (*FAMILIES, *INTEGER_FAMILIES)}
    assert registered - WITHOUT_A_CHOICE == forced, "list its cases in tests/support/forcing.py"


def test_a_fused_norm_centres_a_row_of_equal_numbers_to_zeros():
    def build(g):
        rows = np.float32([*range(2990, 3010), 0])[:, None] * np.ones(109, np.float32)
        return dense(layer_norm(g.given(rows), epsilon=1e-12).op("TANH"), 16)

    (family,) = (each for each in FAMILIES if each.name == "fused norm matmul")
    case, device = Case("equal_rows", build), ForcedDevice(simulated_cuda_device((9, 0)), family)
    with closing(Target("forced", lambda: device).open(case.model)) as model:
        (result,) = model(*case.inputs)
    assert device.forced
    np.testing.assert_allclose(result, np.broadcast_to(result[-1], result.shape), atol=1e-6)


@pytest.mark.parametrize(("name", "seed"), [("deferred norm", 0), ("deferred norm", 1), ("resident norm", 0)])
def test_a_deferred_norm_bears_rows_far_from_zero(name, seed):
    """Whole numbers, which fp16 holds: rows of equal ones, and rows whose mean is 20 times their spread."""

    def build(g):
        rows = np.float32([*range(1990, 2010), *[60] * 20])[:, None] * np.ones(136, np.float32)
        rows[20:] += np.random.default_rng(0).integers(-5, 6, (20, 136))
        stored = dense(g.given(rows), weights=np.eye(136, dtype=np.float32), bias=False)
        return dense(layer_norm(stored, epsilon=1e-12), 24)

    (family,) = (each for each in FAMILIES if each.name == name)
    case, device = Case("far_rows", build), ForcedDevice(simulated_cuda_device((9, 0)), family, seed)
    Target("forced", lambda: device, "fp16").check(case)
    assert device.forced
