"""In fp16, tensors that overflow or lose accuracy are named, and no kernel is blamed for them."""

import numpy as np
import pytest

from tests.operators.cases.reductions import search
from tests.support.builder import Builder
from tests.support.layers import dense
from tests.support.targets import TARGETS, simulated_cuda_device

IDENTITY = np.eye(16, dtype=np.float32)
FP16_TARGETS = [x for x in TARGETS if x.name in ("simulator_fp16", "opencl_fp16", "cuda_fp16")]


def scaled(x, factor, name, shift=0.0):
    """A dense layer, so that its result is stored."""
    g = x.builder
    y = g.op("FULLY_CONNECTED", x, IDENTITY * np.float32(factor), np.full(16, shift, np.float32))
    y.name = name
    return y


def chain(*layers):
    g = Builder()
    x = g.input((4, 16), name="input")
    for layer in layers:
        x = scaled(x, *layer)
    return g.finish(x)


def troubles(verdict):
    assert verdict.kernels.wrong is None
    return [(trouble.tensor, trouble.kind) for trouble in verdict.kernels.troubles]


@pytest.mark.parametrize("on", FP16_TARGETS, ids=lambda target: target.name)
def test_overflow(verify, on):
    model = chain((1000, "large"), (1000, "huge"), (1e-3, "smaller"), (1e-3, "output"))
    verdict = verify(model, on.device(), "fp16")
    assert troubles(verdict) == [("huge", "overflow")]
    assert 9e5 < verdict.kernels.troubles[0].peak < 1e6
    assert not verdict.ok


@pytest.mark.parametrize("on", FP16_TARGETS, ids=lambda target: target.name)
@pytest.mark.usefixtures("unchained")
def test_cancellation(verify, on):
    model = chain((1, "raised", 2048), (1, "difference", -2048), (2, "output"))
    verdict = verify(model, on.device(), "fp16")
    assert troubles(verdict) == [("difference", "accuracy")]
    assert verdict.kernels.troubles[0].sources == ("raised",)
    assert not verdict.ok


@pytest.mark.usefixtures("unchained")
def test_underflow(verify):
    model = chain((1e-4, "small"), (3e-4, "tiny"), (1e4, "larger"), (1e4, "output"))
    verdict = verify(model, simulated_cuda_device((9, 0)), "fp16")
    assert (troubles(verdict), verdict.ok) == ([("tiny", "underflow")], False)


def test_an_input_that_a_matmul_cannot_round_to_fp16(verify):
    model, calls = chain((1e-3, "output")), [[np.full((4, 16), 1e6, np.float32)]]
    verdict = verify(model, simulated_cuda_device((9, 0)), "fp16", calls)
    assert (troubles(verdict), verdict.ok) == ([("input", "overflow")], False)


def test_an_overflow_that_does_no_harm_is_named_and_passes(verify):
    g = Builder()
    huge = scaled(scaled(g.input((4, 16)), 1000, "large", 100), 1000, "huge")
    verdict = verify(g.finish(huge.op("REDUCE_MAX", [1]).op("TANH")), simulated_cuda_device((9, 0)), "fp16")
    assert (troubles(verdict), verdict.ok) == ([("huge", "overflow")], True)


def test_fp32_has_no_such_trouble(verify):
    verdict = verify(chain((1000, "large"), (1000, "huge"), (1e-6, "output")), simulated_cuda_device((9, 0)))
    assert (troubles(verdict), verdict.ok) == ([], True)


def test_rounding_that_adds_up_is_no_kernels_fault(verify):
    g = Builder()
    x = g.input((4, 16))
    for _ in range(24):
        x = dense(x, weights=g.weights((16, 16), 2)).op("TANH")
    verdict = verify(g.finish(x), simulated_cuda_device((9, 0)), "fp16", tolerance=1e-2)
    assert not verdict.ok
    assert {kind for _, kind in troubles(verdict)} == {"accuracy"}
    assert len(verdict.kernels.checked) == 24


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_near_tie_that_fp16_swaps_is_a_mismatch_with_a_note(verify, precision):
    g = Builder()
    scores = scaled(g.input((4, 16)), 1, "scores", shift=1)
    model = g.finish(search("ARG_MAX", scores, 1))
    close = np.zeros((4, 16), np.float32)
    close[:, 3], close[:, 9] = 1e-4, 2e-4
    verdict = verify(model, simulated_cuda_device((9, 0)), precision, [[close]])
    assert verdict.kernels.wrong is None
    assert verdict.ok == (precision == "fp32")
    assert any("near ties" in note for note in verdict.notes) == (precision == "fp16")
