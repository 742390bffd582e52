"""The calibration reaches every weight of an estimate."""

import pytest

from benchmarks.calibrate.slopes import slopes
from benchmarks.calibrate.transformers import block
from benchmarks.calibrate.trial import tasks_of
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.registry import candidates
from litefuse.kernels import spill
from litefuse.kernels.cost import WEIGHTS
from tests.support.compiling import build_model


def test_the_slopes_of_a_transformers_estimates_are_their_terms(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "CACHED_BYTES", 0)
    path, capabilities, reached = tmp_path / "block.tflite", cuda_capabilities((9, 0)), set()
    path.write_bytes(build_model(lambda g: block(g, 1, 64, 64, 32, layers=1)))
    for task in tasks_of(path, capabilities, True):
        for name, candidate in {each.name: each for each in candidates(task).accepted}.items():
            if name in ("direct mma", "cluster attention", "resident mma", "resident norm"):
                level, found = slopes(candidate, task)
                whole = candidate.estimate(task) + spill.spill_microseconds(task)
                assert level == pytest.approx(whole - capabilities.launch_microseconds)
                # The resident matmuls weigh the time of their copies once more.
                own = [(x, WEIGHTS[key][n]) for (key, n), x in found.items() if key != "resident fetch"]
                assert level == pytest.approx(sum(slope * weight for slope, weight in own))
                reached |= {key for key, _ in found}
    assert reached >= {"direct mma", "cluster attention", "resident norm", "resident fetch", "spill"}
