import os
from pathlib import Path

import numpy as np
import pytest

from litefuse import load
from litefuse.cli.explain import _file_names
from tests.support import flows
from tests.support.builder import Builder
from tests.support.control import Program, varying
from tests.support.explained import small_model

EXPLAIN = "explain model.tflite --backend opencl"


def test_text_and_json_tell_the_same(litefuse):
    Path("model.tflite").write_bytes(small_model())
    model = load("model.tflite", "opencl", precision="fp16")
    assert litefuse(f"{EXPLAIN} --precision fp16 --all").out == model.explain() + "\n"
    text, data = (
        litefuse(f"{EXPLAIN} --precision fp16").out,
        litefuse(f"{EXPLAIN} --precision fp16 --json").data,
    )
    assert [x["name"] for x in data["kernels"]] == [x.name for x in model.kernels]
    assert (data["precision"], data["device_seconds"]) == ("fp16", None)
    reasons = [x["reason"] for x in data["rewrites"] + data["kernels"][0]["refusals"]]
    assert all(part in text for part in [*reasons, f"{data['memory_bytes']['arena']:,}"])
    assert os.listdir() == ["model.tflite"]


def test_profile(litefuse):
    data = litefuse(f"{EXPLAIN} --profile --json").data
    assert sum(x["share"] for x in data["kernels"]) == pytest.approx(1)
    assert ("is no GPU" in litefuse(f"{EXPLAIN} --profile").out) == (not data["device"]["is_gpu"])


def test_inputs_choose_the_shapes_and_the_way(litefuse):
    Path("model.tflite").write_bytes(flows.branch_on_input()[0])
    np.savez("inputs.npz", np.array(False), np.ones((5, 8), np.float32))
    assert "tanh" in litefuse(EXPLAIN).out
    data = litefuse(f"{EXPLAIN} inputs.npz --json").data
    assert not any("tanh" in x["name"] for x in data["kernels"])
    assert [x["shape"] for x in data["steps"] if x["kind"] == "output"] == [[5, 8]]
    assert [x["name"] for x in data["host_operators"]] == ["IF"]


def test_a_model_that_refuses_generated_inputs_gets_a_page_without_times(litefuse):
    g = Builder()
    Path("model.tflite").write_bytes(
        g.finish(varying((g.input((2, 12)) * 2.0).op("RESHAPE", g.given([4, 6]))))
    )
    result = litefuse(f"{EXPLAIN} --html page.html --json")
    assert result.data["device_seconds"] is None
    assert "aren't timed" in result.err
    assert Path("page.html").exists()


def test_a_signature(litefuse):
    p = Program()
    other = p.subgraph("other")
    other.graph.outputs = [other.input((3,)).op("TANH")]
    Path("model.tflite").write_bytes(p.finish(p.main.input((3,)).op("ABS"), signature="first"))
    assert "first (shown), other" in litefuse(EXPLAIN).out
    data = litefuse(f"{EXPLAIN} --signature other --json").data
    assert [data["operators"][n]["name"] for x in data["kernels"] for n in x["operators"]] == ["TANH"]
    litefuse(f"{EXPLAIN} --signature third").assert_fails(1, "'other'")


@pytest.mark.parametrize(("backend", "suffix"), [("opencl", "cl"), ("gles", "comp")])
def test_sources_are_the_kernels(litefuse, backend, suffix):
    files = litefuse(f"explain model.tflite --backend {backend} --source a/b --json").data["source_files"]
    assert files == [f"a/b/000_sub.{suffix}", f"a/b/001_mul.{suffix}"]
    assert [Path(x).read_text() for x in files] == [x.source for x in load("model.tflite", backend).kernels]


def test_numpy_has_no_sources(litefuse):
    assert "no kernel to write" in litefuse("explain model.tflite --backend numpy --source a").out


def test_file_names_are_plain():
    assert _file_names(["../a\x1b/..+b", "x" * 999], ".cu") == ["000__a_+b.cu", f"001_{'x' * 60}.cu"]


def test_sources_replace_nothing_unless_forced(litefuse):
    assert litefuse(f"{EXPLAIN} --source .").status == litefuse(f"{EXPLAIN} --source .").status == 0
    os.remove("000_sub.cl")
    os.remove("001_mul.cl")
    Path("mine.txt").write_text("mine")
    os.symlink("mine.txt", "001_mul.cl")
    litefuse(f"{EXPLAIN} --source .").assert_fails(1, "--force")
    assert not Path("000_sub.cl").exists()
    assert litefuse(f"{EXPLAIN} --source . --force").status == 0
    assert "__kernel" in Path("001_mul.cl").read_text()
    assert Path("mine.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--html model.tflite", "is read by this command"),
        ("--html notes.txt", "no HTML file"),
        ("--html .", "it is a folder"),
        ("--html notes.txt/page.html", "can't write"),
        ("--source notes.txt", "no folder"),
        ("--source notes.txt/kernels", "can't write"),
    ],
)
def test_bad_destinations(litefuse, flags, message):
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    litefuse(f"{EXPLAIN} --no-profile {flags}").assert_fails(1, message)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_page_replaces_an_older_one(litefuse):
    Path("page.html").write_text("old")
    assert litefuse("explain model.tflite --backend numpy --html page.html").status == 0
    assert Path("page.html").read_text().startswith("<!doctype html>")
