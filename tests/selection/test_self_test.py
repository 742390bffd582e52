"""`auto` tests a device before it trusts it, and remembers the result."""

import json
import sys
import types
import warnings

import numpy as np
import pytest

from litefuse import DeviceError, backends, selection
from litefuse._support import cache
from litefuse.backends.simulator import SimulatedDevice
from litefuse.cli import main
from litefuse.compiler import registry
from litefuse.lang import Capabilities
from litefuse.runtime.program import Program
from litefuse.selection import fault_of, find_device, self_test, trust
from tests.support.matrices import FLOATS
from tests.support.targets import TARGETS, simulated_cuda_device


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LITEFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Spoiled(SimulatedDevice):
    """A GPU whose outputs in the self-test `spoil` changes in place."""

    is_gpu = True

    def __init__(self, name="Some GPU", spoil=lambda outputs: None):
        super().__init__(Capabilities())
        self.name, self.driver, self.spoil = name, "1.0", spoil


@pytest.fixture(autouse=True)
def spoilt_outputs(monkeypatch):
    class SpoiledProgram(Program):
        def run(self, inputs):
            outputs = super().run(inputs)
            if isinstance(self.device, Spoiled):
                self.device.spoil(outputs)
            return outputs

    monkeypatch.setattr(self_test, "Program", SpoiledProgram)


def nan_in_the_first(outputs):
    outputs[0].flat[-1] = np.nan


@pytest.fixture
def trials(monkeypatch):
    """The devices that were tested. Testing is only pretended: a device fails if its name says so."""
    tested = []

    def wrong_answers(device):
        tested.append(device.name)
        if "busy" in device.name:
            raise DeviceError("out of memory")
        return ["softmax in fp32"] if "bad" in device.name else []

    monkeypatch.setattr(self_test, "wrong_answers", wrong_answers)
    return tested


@pytest.fixture
def machine(monkeypatch):
    """Takes devices, by back end."""

    def forget():
        for function in (backends._survey, selection._without_gpu, selection._is_trusted):
            function.cache_clear()

    def install(**present):
        for backend, entry in backends.BACKENDS.items():
            if backend != "numpy":
                module = types.SimpleNamespace(find_devices=lambda name=backend: present.get(name, []))
                monkeypatch.setitem(sys.modules, entry.module, module)
        forget()

    yield install
    forget()


@pytest.mark.parametrize(
    "target", [x for x in TARGETS if x.precision == "fp32" and x.one_case_in == 1], ids=lambda x: x.name
)
def test_a_sound_device_passes(target):
    assert fault_of(target.device()) == ""


def test_every_family_is_run():
    used = set()
    list(self_test.probes(simulated_cuda_device((9, 0)).capabilities, used))
    next(self_test.probes(FLOATS, used))
    families = {family for families in registry.FAMILIES.values() for family in families}
    registered = {family.name for family in families if family.__module__.startswith("litefuse.kernels")}
    assert used == registered, "give selection/self_test.py an operator that the new family accepts"


def test_wrong_answers_are_named():
    def spoil(outputs):
        nan_in_the_first(outputs)
        outputs[-1].flat[0] += 1

    assert self_test.wrong_answers(Spoiled(spoil=spoil)) == [
        "convolution 1 in fp32",
        "8-bit arithmetic in fp32",
        "convolution 1 in fp16",
    ]


def test_the_result_is_remembered_for_a_device_a_driver_and_a_version(trials, monkeypatch):
    good, bad = Spoiled("good"), Spoiled("bad")
    for _ in range(2):
        assert (fault_of(good), fault_of(bad)) == ("", "it gives wrong answers for softmax in fp32")
    assert trials == ["good", "bad"]
    good.driver = "2.0"
    fault_of(good)
    monkeypatch.setattr(trust, "code_version", lambda: "another")
    fault_of(good)
    fault_of(good)
    assert len(trials) == 4
    fault_of(good, afresh=True)
    assert len(trials) == 5


def test_a_drivers_error_is_not_remembered(trials):
    assert [fault_of(Spoiled("busy")) for _ in range(2)] == ["out of memory"] * 2
    assert len(trials) == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-9],
        lambda text: "\udcff\0",
        lambda text: "[" * 100_000,
        lambda text: "[]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('""', "0"),
    ],
)
def test_a_file_that_cannot_be_read_costs_one_test(trials, folder, spoil):
    fault_of(Spoiled())
    path = folder / "self-test.json"
    path.write_text(spoil(path.read_text()), errors="surrogateescape")
    assert [fault_of(Spoiled()) for _ in range(2)] == ["", ""]
    assert len(trials) == 2


def test_a_place_that_cannot_be_written_costs_only_time(trials, folder, monkeypatch):
    (folder / "self-test.json").mkdir(parents=True)
    assert fault_of(Spoiled()) == ""
    assert [path.name for path in folder.iterdir()] == ["self-test.json"]
    (folder / "file").touch()
    monkeypatch.setenv("LITEFUSE_CACHE_DIR", str(folder / "file" / "below"))
    assert fault_of(Spoiled()) == ""


def test_the_file_keeps_the_newest_results(trials, folder):
    for number in range(trust.KEPT + 1):
        fault_of(Spoiled(f"GPU {number}"))
    names = [key.split(" | ")[1] for key in json.loads((folder / "self-test.json").read_text())["faults"]]
    assert names == [f"GPU {number + 1}" for number in range(trust.KEPT)]


def test_the_default_folder_is_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("LITEFUSE_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache.cache_folder().is_relative_to(tmp_path)
    assert cache.cache_folder().name == "litefuse"


def test_auto_passes_over_a_failing_device_and_warns_once(machine):
    machine(cuda=[Spoiled("Faulty", nan_in_the_first)], opencl=[Spoiled("Sound")])
    with pytest.warns(RuntimeWarning, match="Faulty.*fails its self-test.*convolution 1 in fp32") as caught:
        assert [find_device("auto", None).name for _ in range(2)] == ["Sound", "Sound"]
    assert len(caught) == 1


def test_auto_ends_on_numpy_if_all_fail(machine, trials):
    processor = Spoiled("bad processor")
    processor.is_gpu = False
    machine(opencl=[Spoiled("busy GPU"), processor])
    with pytest.warns(RuntimeWarning):
        assert find_device("auto", None).name == "NumPy"
    assert trials == ["busy GPU", "bad processor"]


def test_only_what_auto_would_take_is_tested(machine, trials):
    machine(cuda=[Spoiled("good")], opencl=[Spoiled("bad")])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert find_device("opencl", None).name == find_device("auto", "bad").name == "bad"
        assert find_device("auto", None).name == "good"
    assert trials == ["good"]


def test_the_command_tests_afresh(machine, trials, capsys):
    machine(cuda=[Spoiled("good")])
    assert main(["devices"]) == 0
    assert "Metal has not yet run on Apple hardware" in capsys.readouterr().out
    assert [main(["devices", "--self-test"]) for _ in range(2)] == [0, 0]
    assert trials == ["good", "good"]
    machine(cuda=[Spoiled("bad")])
    assert main(["devices", "--self-test"]) == 1
    assert "softmax in fp32" in capsys.readouterr().err
