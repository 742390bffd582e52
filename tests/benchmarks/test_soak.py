import itertools
import sys

import pytest

from benchmarks import soak
from litefuse.model import Model
from tests.support.long_lives import PLAIN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def arguments(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(PLAIN.file)
    return [str(path), "--backend", "numpy", *(f"--{name}=2" for name in soak.PHASES)]


def test_every_phase_reports_its_growth(arguments, capsys):
    soak.main(arguments)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows if row[1] == "growth"] == list(soak.PHASES)


def test_an_answer_that_changes_ends_it(arguments, monkeypatch):
    call, numbers = Model.__call__, itertools.count()

    def drifting(model, *inputs):
        return [output + (next(numbers) > 2) for output in call(model, *inputs)]

    monkeypatch.setattr(Model, "__call__", drifting)
    with pytest.raises(SystemExit, match="changed at step 1"):
        soak.main(arguments)
