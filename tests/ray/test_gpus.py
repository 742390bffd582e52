from types import SimpleNamespace

import pytest

from litefuse import DeviceError, backends
from litefuse.ray import gpus


@pytest.fixture
def machine(monkeypatch):
    """Sets the devices that an actor sees. Those called `broken` fail their self-test."""

    def install(**names):
        names = {"numpy": ["NumPy"], **names}
        found = {
            backend: [
                SimpleNamespace(name=name, backend=backend, is_gpu=name not in ("NumPy", "PoCL"))
                for name in names.get(backend, [])
            ]
            for backend in backends.BACKENDS
        }
        for module in (gpus, backends):
            monkeypatch.setattr(
                module, "survey", lambda x: backends.Survey(found[x], "" if found[x] else "absent")
            )
        monkeypatch.setattr(gpus, "fault_of", lambda device: "wrong sums" * (device.name == "broken"))

    return install


@pytest.mark.parametrize(
    ("devices", "backend", "device", "chosen"),
    [
        ({"cuda": ["H100"], "gles": ["H100", "H100"]}, "auto", None, "H100 cuda"),
        ({"cuda": ["H100"], "opencl": ["PoCL", "H100"]}, "opencl", None, "H100 opencl"),
        ({"cuda": ["broken"], "opencl": ["H100"]}, "auto", None, "H100 opencl"),
        ({"opencl": ["Iris", "H100"]}, "auto", "h100", "H100 opencl"),
        ({"opencl": ["Iris", "H100"]}, "auto", 1, "H100 opencl"),
    ],
)
def test_an_actor_takes_the_gpu_that_is_left_visible(machine, devices, backend, device, chosen):
    machine(**devices)
    found = gpus.choose_device(backend, device, assigned=1)
    assert f"{found.name} {found.backend}" == chosen


@pytest.mark.parametrize(
    ("devices", "backend", "message"),
    [
        ({"opencl": ["PoCL"]}, "auto", "finds none that works. The cuda back end: absent"),
        ({"cuda": ["broken"]}, "auto", "The cuda back end: wrong sums"),
        ({"cuda": ["H100"]}, "numpy", r"NumPy \(numpy\) is none"),
        ({"cuda": ["H100"], "opencl": ["PoCL"]}, "opencl", r"PoCL \(opencl\) is none"),
        ({"cuda": ["H100", "H100"]}, "auto", "the cuda back end sees 2"),
        ({"cuda": ["H100"], "gles": ["H100", "H100"]}, "gles", "the gles back end sees 2"),
    ],
)
def test_neither_the_processor_nor_a_guess_stands_in(machine, devices, backend, message):
    machine(**devices)
    with pytest.raises(DeviceError, match=message):
        gpus.choose_device(backend, None, assigned=1)


def test_an_actor_without_a_gpu_leaves_them_to_the_others(machine):
    machine(cuda=["H100"], opencl=["H100", "PoCL"])
    with pytest.warns(RuntimeWarning, match="num_gpus=1"):
        assert gpus.choose_device("auto", None, assigned=0).name == "PoCL"
    assert gpus.choose_device("cuda", None, assigned=0).name == "H100"
