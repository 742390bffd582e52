from contextlib import closing

import pytest

from litefuse.compiler.fusion import chains
from litefuse.tools.verification import Verifier


@pytest.fixture
def verify(tmp_path):
    """The verdict on a model's bytes, for some calls or one generated call."""

    def run(model, device, precision="fp32", calls=None, against="numpy", **options):
        path = tmp_path / "model.tflite"
        path.write_bytes(model)
        with closing(Verifier(path, device, precision)) as verifier:
            return verifier.verify(calls or [verifier.generate(0)], against, **options)

    return run


@pytest.fixture
def unchained(monkeypatch):
    """Each convolution of a small model keeps its own kernel, and stores its result."""
    monkeypatch.setattr(chains, "LONGEST", 1)
