"""Khronos' tools accept the kernels of every kind of GPU, which lavapipe can't all run."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from litefuse._support.numeric import FUNCTIONS
from litefuse.backends.vulkan.spirv import functions
from litefuse.backends.vulkan.spirv.assembler import assemble
from litefuse.backends.vulkan.spirv.dialect import Dialect
from litefuse.backends.vulkan.spirv.renderer import SpirvRenderer
from litefuse.lang import Capabilities
from litefuse.lang.simulator.values import CALLS
from tests.operators.cases import all_cases
from tests.support import vulkan
from tests.support.builder import Builder
from tests.support.compiling import plan_of
from tests.support.forcing import FAMILIES
from tests.support.targets import TARGETS

FULL = Dialect(True, (1, 2), (1, 2), shared_views=True, float16=True, rounded_widths=(16,))
DESKTOP = Capabilities(compute_units=40, max_threads=1024, shared_bytes=48 << 10, int64=True, branches=True)
GPUS = {
    "nvidia": (FULL._replace(ieee_instructions=True), replace(DESKTOP, subgroup_size=32)),
    "gcn": (
        FULL._replace(float16=False, rounded_widths=(), narrow_shared=()),
        replace(DESKTOP, subgroup_size=64),
    ),
    "mali": (
        Dialect(narrow_storage=(2,), float16=True, rounded_widths=(16, 32)),
        Capabilities(subgroup_size=16),
    ),
}
CASES = [family.cases[0] for family in FAMILIES] + list(all_cases())[::23]


def kernels_of(cases, capabilities):
    for number, case in enumerate(cases):
        holds = all(capabilities.holds(tensor.dtype) for tensor in case.graph.tensors())
        if holds and not (case.uses_host or case.uses_int64):
            plan = plan_of(case.model, capabilities, fp16=number % 2 == 1 and not case.fp32_only)
            yield from {launch.kernel for launch in plan.launches}


def tool(name, *options, given):
    result = subprocess.run([name, "--target-env", "vulkan1.2", *options], input=given, capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout


@pytest.mark.parametrize("gpu", GPUS)
def test_spirv_val_accepts_the_kernels(gpu):
    dialect, capabilities = GPUS[gpu]
    cases = CASES[list(GPUS).index(gpu) :: len(GPUS)]
    sources = {SpirvRenderer(kernel, dialect).source() for kernel in kernels_of(cases, capabilities)}
    assert any("Shuffle" in source for source in sources)
    for source in sources:
        tool("spirv-val", "-", given=assemble(source))


def test_spirv_as_reads_the_source_as_we_do():
    dialect, capabilities = GPUS["nvidia"]
    for kernel in kernels_of(CASES[::9], capabilities):
        source = SpirvRenderer(kernel, dialect).source()
        assert assemble(source)[12:] == tool("spirv-as", "-o", "-", "-", given=source.encode())[12:]


def test_every_function_of_the_language_is_there():
    beyond_its_capabilities = {"add_dot", "nearest_tf32", "pack_bfloat2"}
    beyond_its_capabilities |= {"high_half", "low_half", "pack_finite", "pack_truncated", "within_bfloat"}
    assert functions.FUNCTIONS.keys() == CALLS.keys() - beyond_its_capabilities


def test_kernels_keep_to_the_specifications_least():
    device = vulkan.least()
    assert device.dialect == Dialect()
    for kernel in kernels_of(CASES[::2], device.capabilities):
        source = SpirvRenderer(kernel, device.dialect).source()
        capabilities = {line.split()[1] for line in source.splitlines() if line.startswith("OpCapability")}
        assert capabilities == {"Shader", "PhysicalStorageBufferAddresses", "SignedZeroInfNanPreserve"}
        assert kernel.threads <= 128
        assert sum(-(-buffer.nbytes // 16) * 16 for buffer in kernel.shared) <= 16384


WIDE = np.random.default_rng(0).standard_normal(2000) * 10.0 ** np.random.default_rng(1).uniform(-6, 6, 2000)
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5, 3e38, -3e38, 1e-30, 49.0]


@pytest.mark.parametrize("name", ["lavapipe_fp32", "vulkan_fp32"])
def test_functions_are_near_numpy_over_all_floats(name):
    target = next(each for each in TARGETS if each.name == name)
    x = np.float32([*np.repeat(EDGES, len(EDGES)), *WIDE])
    y = np.float32([*EDGES * len(EDGES), *WIDE[::-1]])
    unary = {"SIN": "sin", "COS": "cos", "EXP": "exp", "LOG": "log", "TANH": "tanh", "LOGISTIC": "logistic"}
    unary |= {"SQRT": "sqrt", "RSQRT": "rsqrt", "ROUND": "rint"}
    g = Builder()
    a, b = g.input(x.shape), g.input(y.shape)
    file = g.finish(*(g.op(operator, a) for operator in unary), g.op("ATAN2", a, b), g.op("DIV", a, b))
    with target.open(file) as model, np.errstate(all="ignore"):
        exact = [FUNCTIONS[function](np.float64(x)) for function in unary.values()]
        exact += [np.arctan2(np.float64(x), y), np.float64(x) / y]
        for operator, got, wanted in zip([*unary, "ATAN2", "DIV"], model(x, y), exact, strict=True):
            # An exponential's error grows with its argument. A GPU may flush the smallest numbers to zero.
            error = {"EXP": 1e-5, "LOGISTIC": 1e-5, "SQRT": 0, "DIV": 0, "ROUND": 0}.get(operator, 1e-6)
            np.testing.assert_allclose(got, np.float32(wanted), error, 2e-38, err_msg=operator)
