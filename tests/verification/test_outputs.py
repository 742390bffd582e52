"""Generated inputs, and how outputs are judged."""

from contextlib import closing

import numpy as np
import pytest
from flatbuffers import flexbuffers

from litefuse.model import TensorInfo
from litefuse.verification import Verifier
from litefuse.verification.outputs import Comparison, output_error
from litefuse.verification.references import Reference
from tests.support.builder import Builder
from tests.support.targets import real_device

COUNTS = {"filterbank_channel_count": 20, "dct_coefficient_count": 10}
FLOATS = TensorInfo("y", (4,), np.dtype(np.float32), (0.0, 0))


def test_generated_indices_cover_their_table_and_follow_the_seed(tmp_path):
    g = Builder()
    ids, as_floats = g.given(np.zeros((2, 200), np.int64)), g.given(np.zeros(200, np.float32))
    cast = as_floats.op("CAST", outputs=[g.result(np.int32)])
    picked = g.random((7, 3)).op("GATHER", ids), g.random((5, 3)).op("GATHER", cast)
    (tmp_path / "model.tflite").write_bytes(g.finish(*picked, g.input((200,)) * 2.0))
    with closing(Verifier(tmp_path / "model.tflite", real_device("numpy"), "fp32")) as verifier:
        first, again, other = (verifier.generate(seed, (-3, -2)) for seed in (0, 0, 1))
    assert (set(first[0].ravel()), set(first[1])) == (set(range(7)), set(range(5)))
    assert -3 <= first[2].min() < first[2].max() <= -2
    assert all(map(np.array_equal, first, again))
    assert not any(map(np.array_equal, first, other))


def test_a_generated_sample_rate_is_one_that_sound_has(verify):
    g = Builder()
    options = bytes(flexbuffers.Dumps({"upper_frequency_limit": 4000, "lower_frequency_limit": 20} | COUNTS))
    spectrum, rate = g.input((1, 3, 129), 0, 1), g.given([8000])
    model = g.finish(g.custom("Mfcc", spectrum, rate, options=options))
    assert verify(model, real_device("numpy"), against="litert").ok


@pytest.mark.parametrize(
    ("got", "wanted", "error"),
    [
        ([3, 4], [3, 4], 0),
        ([3, 5], [3, 4], 0.2),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan, 1], [1, 1], np.inf),
        ([1, 1], [np.nan, 1], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([1, 1], [1], np.inf),
        ([], [], 0),
    ],
)
def test_the_error_of_floats(got, wanted, error):
    assert output_error([(np.float32(got), np.float32(wanted))], FLOATS) == pytest.approx(error, rel=0.01)


def test_one_step_of_a_quantised_output_is_free():
    info, wanted = TensorInfo("y", (2,), np.dtype(np.uint8), (0.1, 128)), np.uint8([158, 88])
    assert output_error([(np.uint8([159, 87]), wanted)], info) == 0
    assert output_error([(np.uint8([158, 77]), wanted)], info) == pytest.approx(0.2, rel=0.01)


class Sensitive(Reference):
    """It magnifies the last places of its input."""

    def __init__(self, gain):
        self._gain = gain

    def answers(self, calls):
        return [[1 + (x - 1) * self._gain] for (x,) in calls]


@pytest.mark.parametrize(
    ("gain", "is_judged", "ok"), [(1, True, False), (1e4, True, True), (1e7, False, True)]
)
def test_an_output_may_be_as_far_off_as_the_reference_is_from_itself(gain, is_judged, ok):
    ones = np.ones(100, np.float32)
    comparison = Comparison(Sensitive(gain), [[ones]], [FLOATS], "fp32")
    (check,) = comparison.judge([[ones * 1.01]])
    assert (check.allowed is not None, check.ok) == (is_judged, ok)
    assert not comparison.judge([[ones * 1.01]], tolerance=0.005)[0].ok
