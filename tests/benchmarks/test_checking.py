import math
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.measure import cell_steps
from benchmarks.reference import Case, make_case, relative_error
from benchmarks.runtimes import Runtime
from benchmarks.runtimes.litert_runner import hardware_adapter
from tests.support.builder import Builder
from tests.support.editing import edited

WANT = np.array([30, 40], np.float32)


def test_error_is_relative_to_the_expected_norm():
    assert relative_error(WANT + np.float32([3, -4]), WANT) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("got", [WANT[None], WANT.astype(np.float16), np.float32([30, np.nan])])
def test_another_shape_or_type_or_a_nan_is_infinitely_wrong(got):
    assert relative_error(got, WANT) == math.inf


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [(lambda x: [2 * x], True), (lambda x: [2 * WANT], False), (lambda x: [2 * x, x], False)],
    ids=["right", "stale", "extra output"],
)
def test_a_runner_must_follow_its_inputs(answer, is_right, cache):
    answer.device = "mock"
    runtime = SimpleNamespace(precision="fp32", loader=lambda path, inputs: lambda: answer)
    case = Case([[WANT], [WANT + 1]], [[2 * WANT], [2 * WANT + 2]], {"fp32": [1e-3]})
    found = next(cell_steps(runtime, None, case, cache))
    assert (found["error"] <= found["limit"]) == is_right


def test_rounding_noise_spares_an_index_that_shares_its_bytes_with_a_float(tmp_path):
    def share(model):
        floats, indices = (x for x in model.subgraphs[0].tensors if x.buffer)
        indices.buffer = floats.buffer

    g, path = Builder(0), tmp_path / "model.tflite"
    added = g.input((16,)) + g.constant(np.zeros(16, np.float32))
    path.write_bytes(edited(g.finish(added.op("GATHER", np.zeros(16, np.int32))), share))
    assert make_case(path, None).limits["fp16"] == [2e-2]


def test_litert_must_have_chosen_a_real_gpu():
    line = "I0000 Selected adapter: {}, arch=, vendor=, backend=Vulkan, adapterType={}\n"
    assert hardware_adapter(line.format("NVIDIA H100", "Discrete GPU")) == "NVIDIA H100"
    with pytest.raises(RuntimeError, match="is no GPU"):
        hardware_adapter(line.format("llvmpipe (LLVM 19, 256 bits)", "CPU"))
    with pytest.raises(RuntimeError, match="names no GPU"):
        hardware_adapter("INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n")


def test_runtime_names():
    name = "litefuse-opencl-fp16-tuned"
    assert Runtime.named(name) == Runtime(name, "fp16", "opencl", tune=True)
    assert Runtime.named("litefuse") == Runtime("litefuse", "fp32", "auto")
    for wrong in ("tensorrt", "litefuse-fp8", "litefuse-fp16-fp32"):
        with pytest.raises(ValueError, match="unknown runtime"):
            Runtime.named(wrong)
