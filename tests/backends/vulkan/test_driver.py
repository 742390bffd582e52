"""Our declarations agree with Khronos' headers, and a machine without Vulkan is told what it lacks."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from litefuse import DeviceError
from litefuse.backends import _survey
from litefuse.backends.interface import Binding
from litefuse.backends.vulkan import device, driver, physical
from litefuse.backends.vulkan.structures import STRUCTURES
from tests.support import vulkan

HEADER = Path("/usr/include/vulkan/vulkan_core.h")


def path_of(structure, field):
    """We flatten what the header nests."""
    if field in ("sType", "pNext") or not structure.endswith("2"):
        return field
    if structure == "PhysicalDeviceFeatures2":
        return f"features.{field}"
    return f"properties.limits.{field}" if field.startswith(("max", "min")) else f"properties.{field}"


def test_structures_are_laid_out_as_in_the_header():
    header, checks = HEADER.read_text(), []
    numbers = {
        name.replace("_", ""): int(number)
        for name, number in re.findall(r"VK_STRUCTURE_TYPE_(\w+) = (\d+)", header)
    }
    known = {name: kind for name, kind in STRUCTURES.items() if f"struct Vk{name} " in header}
    newer = "CooperativeMatrix|Bfloat16"  # from 1.3.255 and 1.4.311
    assert all(re.search(newer, name) for name in STRUCTURES.keys() - known.keys())
    for name, kind in known.items():
        assert numbers.get(name.upper()) == kind.TYPE, name
        checks.append(f"sizeof(Vk{name}) == {ctypes.sizeof(kind)}")
        for field in (field for field, _ in kind._fields_ if not field.startswith("_")):
            place, path = getattr(kind, field), path_of(name, field)
            checks.append(f"offsetof(Vk{name}, {path}) == {place.offset}")
            checks.append(f"sizeof(((Vk{name}*)0)->{path}) == {place.size}")
    source = [f'#include "{HEADER}"', *(f'_Static_assert({check}, "");' for check in checks)]
    subprocess.run(["clang", "-fsyntax-only", "-xc", "-"], input="\n".join(source), text=True, check=True)


def test_functions_are_declared_as_in_the_header():
    header = HEADER.read_text()
    wide = {"uint64_t", "VkDeviceSize", *re.findall(r"NON_DISPATCHABLE_HANDLE\((Vk\w+)\)", header)}
    pointers = set(re.findall(r"VK_DEFINE_HANDLE\((Vk\w+)\)", header))
    results = {"VkResult": "result", "void": "void", "VkDeviceAddress": "address"}

    def letter(parameter):
        kind = parameter.split()[0]
        return "p" if "*" in parameter or kind in pointers else "q" if kind in wide else "i"

    declared = {
        name: (results.get(result), "".join(map(letter, parameters.split(","))))
        for result, name, parameters in re.findall(
            r"typedef (\w+) \(VKAPI_PTR \*PFN_vk(\w+)\)\((.*)\)", header
        )
    }
    ours = {name: x for name, x in driver.SIGNATURES.items() if name in declared or "Cooperative" not in name}
    assert ours == {name: declared[name] for name in ours}


def test_a_missing_loader_says_what_to_install(monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libvulkan-absent.so.1")
    monkeypatch.setattr("litefuse.backends.forks.started", set())
    found = _survey.__wrapped__("vulkan")
    assert not found.devices
    assert re.search("loader.*was not found.*libvulkan1", found.problem)


def test_a_driver_that_lacks_something_says_what(monkeypatch):
    monkeypatch.setattr(physical, "REQUIRED", ("timelineSemaphore", "shaderSMCount", "shaderEngineCount"))
    with pytest.raises(DeviceError, match=r"the driver of .* lacks shader(SM|Engine)Count"):
        device.physical_devices(vulkan.validated_instance())


@pytest.mark.parametrize(
    ("usual", "least", "most", "can_require", "chosen"),
    [
        pytest.param(32, 32, 32, True, 32, id="NVIDIA"),
        pytest.param(64, 32, 64, True, 32, id="RDNA"),
        pytest.param(64, 64, 64, False, 64, id="GCN"),
        pytest.param(32, 8, 32, True, 32, id="Intel"),
        pytest.param(16, 16, 16, True, 16, id="Mali"),
        pytest.param(128, 64, 128, True, 64, id="Adreno"),
        pytest.param(32, 8, 32, False, 1, id="one that may vary"),
        pytest.param(32, 0, 0, False, 1, id="one that doesn't tell"),
    ],
)
def test_the_subgroup_size_is_one_that_pipelines_are_sure_of(usual, least, most, can_require, chosen):
    sizes = {"subgroupSize": usual, "minSubgroupSize": least, "maxSubgroupSize": most}
    pretended = vulkan.pretending(**sizes, subgroupSizeControl=can_require)
    assert pretended.capabilities.subgroup_size == chosen


def test_the_layer_reports_a_missing_barrier():
    """Or its silence in the other tests would mean nothing."""
    card = vulkan.as_a_card()
    first, second = (Binding(card.allocate(256), 0, 256) for _ in range(2))
    queue = card.new_queue()
    with queue._lane_in(card.started.context).copies() as commands:
        commands.copy(first, second)
        commands.copy(second, first)
    said, vulkan.messages[:] = "".join(vulkan.messages), []
    assert "SYNC-HAZARD" in said
