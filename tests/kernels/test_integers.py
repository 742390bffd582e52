"""The families that multiply bytes, forced: each operator is within a step of LiteRT, fused or not."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.runtime.plan import Home
from tests.support.compiling import plan_of
from tests.support.forcing import ForcedDevice
from tests.support.integer_layers import INTEGER_FAMILIES, layers_named
from tests.support.oracle import LiteRT
from tests.support.targets import TARGETS, Target, real_device, simulated_cuda_device

BY_NAME = {family.name: family for family in INTEGER_FAMILIES}
WITH_DOTS = "opencl_fp32", "lavapipe_fp32"
WITHOUT_TENSOR_CORES = dict.fromkeys(("mma", "integer_mma", "float_mma", "warpgroup_mma"), False)


def check(device, name, family=None, seed=0, **pretended):
    """Returns the forced device."""
    layers, forced = layers_named(name), ForcedDevice(device, family, f"{name} {seed}", **pretended)
    target = Target("forced", lambda: forced)
    with closing(target.open(layers.open_model)) as model:
        results = model(*layers.inputs)
    assert layers.faults(results) == [], forced.forced
    assert np.mean([len(np.unique(x)) for x in results]) > 8, "the layers only saturate"
    if len(results) > len(layers.graph.outputs):
        with closing(target.open(layers.model)) as model:
            for tensor, output in zip(layers.graph.outputs, model(*layers.inputs), strict=True):
                np.testing.assert_array_equal(
                    output, results[layers.results.index(tensor)], str(forced.forced)
                )
    assert forced.forced or not family, f"{family.name} accepts no task of {name}"
    return forced


@pytest.mark.parametrize(
    ("generation", "family", "name"),
    [
        pytest.param(generation, family, name, id=f"sm_{generation[0]}{generation[1]}-{family.label}-{name}")
        for family in INTEGER_FAMILIES
        for number, name in enumerate(family.case_names)
        for generations in [[x for x in ((9, 0), (7, 5), (6, 1)) if family.suits(cuda_capabilities(x))]]
        for generation in [generations[::-1][number % len(generations)]]
    ],
)
def test_integer_family_in_the_simulator(generation, family, name):
    check(simulated_cuda_device(generation), name, family)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("direct integer mma", "odd-uint8"),
        ("staged integer mma", "deep-int8"),
        ("staged dot", "padded_with_zero_point-uint8"),
        ("fused separable", "separable-uint8"),
    ],
)
def test_with_only_signed_bytes(family, name):
    """As Vulkan has NVIDIA's GPUs."""
    lacking = dict.fromkeys(("ldmatrix", "async_copy", "warpgroup_mma"), False)
    check(simulated_cuda_device((9, 0)), name, BY_NAME[family], only_signed_bytes=True, **lacking)


@pytest.mark.parametrize("name", ["small_block-uint8", "small_block-int8"])
@pytest.mark.parametrize(
    "target", [x for x in TARGETS if x.name in WITH_DOTS], ids=lambda target: target.name
)
def test_the_dot_products_of_drivers(target, name):
    layers, device = (
        layers_named(name),
        ForcedDevice(target.device(), BY_NAME["direct dot"], integer_dot=True),
    )
    with closing(Target("forced", lambda: device).open(layers.model)) as model:
        np.testing.assert_array_equal(
            model(*layers.inputs), LiteRT(layers.model, xnnpack=True)(*layers.inputs)
        )
    assert device.forced


@pytest.mark.parametrize("backend", ["cuda", "vulkan", "opencl"])
@pytest.mark.parametrize("family", INTEGER_FAMILIES, ids=lambda family: family.label)
def test_on_a_gpu(backend, family):
    device = Target(backend, lambda: real_device(backend), needs_gpu=True).device()
    if not (device.is_gpu and family.suits(replace(device.capabilities, floats_beat_bytes=False))):
        pytest.skip("needs a GPU with such instructions")
    for name in family.case_names:
        check(device, name, family, floats_beat_bytes=False)
        lacking = WITHOUT_TENSOR_CORES if "dot" in family.name else {}
        check(device, name, family, 1, floats_beat_bytes=False, **lacking)


@pytest.mark.parametrize("name", ["deep-int8", "deep-uint8"])
@pytest.mark.parametrize(
    "target",
    [x for x in TARGETS if x.name in ("gles_fp32", "metal_fp32", "lavapipe_fp32")],
    ids=lambda target: target.name,
)
def test_a_deep_layer_is_one_kernel_on_any_device(target, name):
    (plan,) = check(target.device(), name).plans
    assert [launch.choice.partition("(")[0] for launch in plan.launches] in (["DirectDot"], ["StagedDot"])


@pytest.mark.parametrize("generation", [(6, 1), (7, 5), (9, 0)])
def test_tensors_and_weights_are_8_bits_wide(generation):
    layers = layers_named("bottleneck-int8")
    plan = plan_of(layers.model, cuda_capabilities(generation))
    regions = [region for launch in plan.launches for region in launch.bindings]
    assert {region.dtype.itemsize for region in regions if region.home is not Home.WEIGHT} == {1}
    weights = sum(x.inputs[1].value.size for x in layers.graph.operators if x.name == "CONV_2D")
    assert plan.weight_bytes < 1.5 * weights


@pytest.mark.parametrize(
    ("architecture", "generation", "family", "instruction"),
    [
        ("sm_90a", (9, 0), "integer warpgroup mma", "s32.u8.s8"),
        ("sm_75", (7, 5), "staged integer mma", "m8n8k16"),
        ("sm_87", (8, 7), "direct dot", "dp4a"),
    ],
)
def test_nvrtc_compiles_them(architecture, generation, family, instruction):
    from litefuse.backends.cuda import nvrtc

    (*_, plan) = check(
        simulated_cuda_device(generation), "padded_with_zero_point-int8", BY_NAME[family]
    ).plans
    source = CudaRenderer.source_of(plan.launches[-1].kernel)
    assert instruction in source
    assert nvrtc.compile_source(source, architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["bottleneck-uint8", "inverted_residual-int8"])
def test_resizable_kernels_give_the_same_bytes(name):
    layers, target = layers_named(name), Target("simulator", lambda: simulated_cuda_device((9, 0)))
    (x,) = layers.inputs
    larger = np.resize(x, (3, 5, 11, x.shape[3]))
    with closing(target.open(layers.model, resizable=True)) as model:
        np.testing.assert_array_equal(model(larger)[0], LiteRT(layers.model, xnnpack=True).resized(larger)[0])
