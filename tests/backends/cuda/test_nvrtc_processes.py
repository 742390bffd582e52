import os
import sys
import time

import pytest

pytest.importorskip("cuda.bindings")

from litefuse.backends.cuda import nvrtc, nvrtc_processes
from litefuse.backends.errors import CompileError
from litefuse.compiler import pipeline
from tests.support.long_lives import PLAIN, loaded

SOURCE = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'


def soon(question):
    deadline = time.monotonic() + 30
    while not (answer := question()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return answer


@pytest.fixture
def process(monkeypatch):
    monkeypatch.setattr(nvrtc_processes, "_count", lambda: 1)
    with nvrtc.in_more_processes("sm_80"):
        (started,) = soon(lambda: nvrtc_processes._idle)
        yield started
    assert soon(lambda: started.returncode is not None) and not nvrtc_processes._idle


@pytest.mark.parametrize("architecture", ["sm_80", "compute_80"])
def test_another_process_gives_the_same_binary(process, monkeypatch, architecture):
    own = nvrtc._compiled_here(*nvrtc._request(SOURCE, architecture))
    monkeypatch.delattr(nvrtc, "_compiled_here")
    with nvrtc.in_more_processes("sm_80"):  # as a second load does, which shares the first one's
        assert nvrtc.compile_source(SOURCE, architecture) == own
    assert nvrtc.compile_source(SOURCE, architecture) == own
    assert nvrtc_processes._idle == [process]


def test_an_error_keeps_its_log(process):
    with pytest.raises(CompileError, match="planted_mistake"):
        nvrtc.compile_source("planted_mistake x;", "sm_80")
    assert b"twice" in nvrtc.compile_source(SOURCE, "sm_80")


def test_a_process_that_has_died_is_done_without(process):
    process.kill()
    assert b"twice" in nvrtc.compile_source(SOURCE, "sm_80")
    assert not nvrtc_processes._idle


@pytest.mark.parametrize(
    ("cores", "executable", "count"),
    [(4, "python3", 0), (6, "python3.12", 4), (128, "python.exe", 12), (16, "uwsgi", 0), (16, "", 0)],
)
def test_only_python_itself_is_started_and_only_on_many_cores(monkeypatch, cores, executable, count):
    monkeypatch.setattr(nvrtc_processes, "_cores", lambda: cores)
    monkeypatch.setattr(sys, "executable", executable)
    assert nvrtc_processes._count() == count
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert nvrtc_processes._count() == 0


@pytest.mark.parametrize(("limit", "cores"), [(None, 64), ("max 100000\n", 64), ("250000 100000\n", 2)])
def test_a_container_counts_as_its_quota(monkeypatch, tmp_path, limit, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(nvrtc_processes, "CPU_LIMIT", tmp_path / "cpu.max")
    if limit:
        nvrtc_processes.CPU_LIMIT.write_text(limit)
    assert nvrtc_processes._cores() == cores


def test_only_a_large_graph_starts_any(driver, monkeypatch):
    asked = []
    monkeypatch.setattr(nvrtc_processes, "_count", lambda: asked.append(None) or 0)
    loaded(PLAIN.file, driver.device).close()
    assert not asked
    monkeypatch.setattr(pipeline, "MANY_NODES", 1)
    loaded(PLAIN.file, driver.device, precision="fp16").close()
    assert len(asked) == 1
