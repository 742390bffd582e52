"""The probe of a device's layout, the choice of a shape, and the SPIR-V of matrices."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from litefuse.backends.vulkan import tensor_cores
from litefuse.backends.vulkan.spirv.assembler import assemble
from litefuse.backends.vulkan.spirv.dialect import Dialect
from litefuse.backends.vulkan.spirv.renderer import SpirvRenderer
from litefuse.compiler.build import build_plan
from litefuse.compiler.passes import rewrite
from litefuse.lang import Capabilities
from tests.support.compiling import graph_of
from tests.support.forcing import case_named
from tests.support.integer_layers import layers_named
from tests.support.matrices import DEVICES, FLOATS

LINE, QUARTER = np.divmod(np.arange(32)[:, None], 4)
PAIR, ODD = np.divmod(np.arange(8), 2)
NVIDIA = {
    "a": (LINE + PAIR % 2 * 8, QUARTER * 2 + PAIR // 2 * 8 + ODD),
    "b": (QUARTER * 2 + PAIR[:4] * 8 + ODD[:4], LINE),
    "sums": (LINE + PAIR[:4] * 8, QUARTER * 2 + ODD[:4]),
}
"""The row and the column of each element of each thread, as PTX describes mma.m16n8k16."""


def order_found(**changes):
    """On a device with this layout."""

    def run(kernel, elements):
        layout, own = NVIDIA | changes, np.split(np.float32(elements).reshape(32, 16), [8, 12], axis=1)
        a, b, sums = matrices = [np.zeros(shape, np.float32) for shape in ((16, 16), (16, 8), (16, 8))]
        for matrix, places, values in zip(matrices, layout.values(), own, strict=True):
            matrix[places] = values
        return (a @ b + sums)[layout["sums"]].ravel()

    return tensor_cores.fragment_order(run)


def test_the_probe_finds_the_order_of_the_registers():
    assert order_found() == (0, 1, 2, 3)
    assert order_found(a=(LINE + PAIR // 2 * 8, QUARTER * 2 + PAIR % 2 * 8 + ODD)) == (0, 2, 1, 3)
    assert order_found(a=tuple(x[:, [2, 3, 4, 5, 6, 7, 0, 1]] for x in NVIDIA["a"])) == (1, 2, 3, 0)


def test_the_probe_refuses_other_layouts():
    assert order_found(a=np.divmod(np.arange(256).reshape(32, 8), 16)) == ()
    assert order_found(b=np.divmod(np.arange(128).reshape(32, 4), 8)) == ()
    assert order_found(sums=(LINE + ODD[:4] * 8, QUARTER * 2 + PAIR[:4])) == ()


def test_the_probe_runs_through_a_devices_queue():
    device = SimulatedDevice(FLOATS)

    def run(kernel, elements):
        return tensor_cores.run_probe(device, device.compile([kernel])[0], kernel, elements)

    assert tensor_cores.fragment_order(run) == tensor_cores.AS_GIVEN
    assert tensor_cores.multiplies_floats(run) and tensor_cores.splits_floats(run)
    assert not tensor_cores.splits_floats(lambda kernel, x: run(kernel, np.float32(np.float16(x))))
    assert not tensor_cores.multiplies_floats(lambda kernel, x: run(kernel, x.reshape(32, -1)[::-1].ravel()))


@pytest.mark.parametrize(
    ("shapes", "lanes", "chosen"),
    [
        ([(16, 8, 8), (16, 8, 16), (16, 16, 16)], 32, (16, 16, 16)),
        ([(8, 8, 16), (8, 16, 16)], 16, (8, 16, 16)),
        ([(8, 8, 8)], 8, (8, 8, 8)),
        ([(64, 64, 16)], 64, None),
        ([(16, 16, 16)], 1, None),
        ([], 32, None),
    ],
)
def test_the_shape_is_one_that_the_device_lists(shapes, lanes, chosen):
    capabilities = tensor_cores.with_tensor_cores(Capabilities(subgroup_size=lanes), shapes, fragments=False)
    assert (capabilities.mma, capabilities.matrix) == (chosen is not None, chosen)


@functools.cache
def validator():
    """One that knows matrices and bfloat16. Debian 12's doesn't, so `scripts/test` fetches one."""
    fetched = Path(__file__).parents[3] / "build" / "spirv-tools" / "bin"
    if found := shutil.which("spirv-val", path=f"{fetched}{os.pathsep}{os.environ['PATH']}"):
        version = subprocess.run([found, "--version"], capture_output=True, text=True, check=True).stdout
        if int(re.search(r"(\d{4})\.", version)[1]) >= 2026:
            return found
    pytest.skip("needs spirv-val of 2026 or later")


def assert_valid(family, case, capabilities, fp16, shared_views=True):
    def choose(task, accepted):
        return next((each for each in accepted if each.name == family), accepted[0])

    dialect = Dialect(shared_views=shared_views, float16=True, fragment_order=(0, 2, 1, 3))
    graph = graph_of((layers_named if capabilities.integer_mma else case_named)(case).model)
    rewrite(graph)
    launches = build_plan(graph, capabilities, fp16, choose).launches
    sources = [SpirvRenderer(launch.kernel, dialect).source() for launch in launches]
    source = next(each for each in sources if "OpCooperativeMatrixMulAddKHR" in each)
    command = [validator(), "--target-env", "vulkan1.2", "-"]
    result = subprocess.run(command, input=assemble(source), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("shared_views", [False, True], ids=["arrays", "views"])
@pytest.mark.parametrize("name", ["fragments", "16x16x16_of_64", "8x16x16_of_16"])
def test_kernels_with_matrices_are_valid(name, shared_views):
    for family, case in [
        ("staged mma", "large_odd_conv_with_followers"),
        ("flash attention", "attention_block-aligned"),
        ("packed mma" if name == "fragments" else "direct mma", "packed_gated-int4_blocks_21"),
    ]:
        assert_valid(family, case, DEVICES[name], True, shared_views)


@pytest.mark.parametrize("family", ["staged float mma", "direct float mma", "direct halves mma"])
def test_kernels_that_split_floats_are_valid(family):
    assert_valid(family, "large_odd_conv_with_followers", FLOATS, False)


def test_kernels_that_multiply_bytes_are_valid():
    capabilities = replace(DEVICES["fragments"], integer_dot=True, integer_mma=True, only_signed_bytes=True)
    assert_valid("staged integer mma", "odd-uint8", capabilities, False)
