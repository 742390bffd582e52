"""The short forms of GELU are exact to their precision's rounding."""

import math

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.kernels.gelu import gelu_for_fp16, gelu_for_fp32
from litefuse.lang import Builder, Space
from litefuse.lang.simulator import KernelArgument, simulate


def short_gelu(x, gelu=gelu_for_fp16):
    k = Builder(cuda_capabilities((9, 0)))
    at = k.grid(256, len(x) // 256)[0] * 256 + k.thread
    source, target = (k.parameter(each, np.float32, len(x), each) for each in (Space.INPUT, Space.OUTPUT))
    k.store(target, at, gelu(k, k.load(source, at)))
    result = np.empty_like(x)
    simulate(k.finish(), [KernelArgument(x), KernelArgument(result, np.zeros(len(x), bool))])
    return result


def test_it_is_within_a_fifth_of_the_last_place():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = np.concatenate([halves[np.isfinite(halves)], np.linspace(-8, 8, 1 << 14)], dtype=np.float32)
    exact = np.array([each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()])
    last_place = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(exact), 2.0**-14))) - 10)
    assert (np.abs(short_gelu(x) - exact) / last_place).max() < 0.2


def test_the_form_for_fp32_is_as_close_as_the_formula():
    """There, 1 + erf is rounded to 2⁻²³."""
    x = np.concatenate([np.linspace(-9, 9, 1 << 14), np.geomspace(1e-30, 1e30, 256)], dtype=np.float32)
    exact = np.array([each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()])
    assert np.abs((short_gelu(x, gelu_for_fp32) - exact) / x).max() < 1.5 * 2.0**-23


@pytest.mark.parametrize("gelu", [gelu_for_fp16, gelu_for_fp32])
def test_it_keeps_the_extremes_of_the_formula(gelu):
    x = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -1e9, 0]), 256)
    np.testing.assert_array_equal(
        short_gelu(x, gelu)[:8], np.float32([np.nan, np.inf, np.nan, 3e38, 0, 1e9, 0, 0])
    )
