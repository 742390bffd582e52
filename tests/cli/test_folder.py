import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from litefuse import Model
from litefuse.cli import folder, main
from litefuse.images import ImageReader
from tests.support import layers
from tests.support.builder import Builder
from tests.support.control import Program, assign, handle, read

RUN = "run --backend numpy model.tflite"
COLOURS = {"A.PNG": (10, 20, 30), "a.bmp": (40, 50, 60), "cats/a.png": (70, 80, 90), "z.tiff": (0, 1, 255)}


def write_image(name, colour, size=(5, 3)):
    path = Path("photos", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)


@pytest.fixture(autouse=True)
def files(litefuse):
    """The model gives an image's mean colour, and the image."""
    g = Builder()
    image = g.input((1, 4, 4, 3), name="image")
    colour, copy = layers.mean(image, [1, 2], keep_dims=False), image * 1.0
    colour.name, copy.name = "colour", "copy"
    Path("model.tflite").write_bytes(g.finish(colour, copy))
    for name, colour in COLOURS.items():
        write_image(name, colour)
    Path("photos/.DS_Store").touch()
    Path("photos/labels.csv").write_text("a,cat")


def saved_colours(path, key="colour"):
    with np.load(path) as saved:
        rows = np.rint(saved[key] * 255).astype(int).tolist()
        return dict(zip(saved["file_names"].tolist(), map(tuple, rows), strict=True))


def on_call(monkeypatch, number, action):
    calls, call = [], Model.__call__

    def counted(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return call(*arguments)

    monkeypatch.setattr(Model, "__call__", counted)
    return calls


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_one_archive(litefuse, backend):
    result = litefuse(f"{RUN} photos -o new/out.npz --backend {backend}")
    assert (result.status, result.err) == (0, "")
    assert "each image as 4×4 RGB, black 0, white 1, stretched" in result.out
    assert "Images: 4 done, 0 failed; passed over 1 hidden and 1 other files" in result.out
    assert list(saved_colours("new/out.npz").items()) == list(COLOURS.items())
    assert os.listdir("new") == ["out.npz"]


def test_a_file_for_each_image_holds_what_it_gets_alone(litefuse):
    options = "--fit pad --bgr --mean 0.1 0.2 0.3 --std 2 --size 10 8"
    data = litefuse(f"{RUN} photos -o results {options} --json").data
    assert data["counts"] == {"done": 4, "failed": 0, "resumed": 0, "hidden": 1, "not_images": 1}
    assert (data["saved"], data["inputs"][0]["shape"]) == ("results", [1, 8, 10, 3])
    assert data["images"][0]["scaled"] == (
        "5×3 RGB as 10×8 BGR, black (-0.05, -0.1, -0.15), white (0.45, 0.4, 0.35),"
        " padded around 10×6 at (0, 1)"
    )
    for image, (name, colour) in zip(data["images"], COLOURS.items(), strict=True):
        alone = litefuse(f"{RUN} photos/{name} {options} --json").data
        assert (image["file"], image["outputs"]) == (name, alone["outputs"])
        with np.load(f"results/{name}.npz") as saved:
            expected = (np.array([(0, 0, 0), colour[::-1]]) / 255 - [0.1, 0.2, 0.3]) / 2
            np.testing.assert_allclose(saved["copy"][0, :2, 0], expected, atol=1e-6)


def test_bad_images_lose_no_others(litefuse):
    Path("photos/0.jpg").touch()
    Path("photos/b.png").write_bytes(Path("photos/A.PNG").read_bytes()[:45])
    Path("photos/c\x1b[2J.png").write_text("<html>")
    result = litefuse(f"{RUN} photos -o out.npz --json")
    assert result.status == 1
    for line, name in zip(result.err.splitlines(), ["0.jpg", "b.png", r"c\x1b[2J.png"], strict=True):
        assert f"photos/{name}" in line
    assert [x["file"] for x in json.loads(result.out)["failures"]] == ["0.jpg", "b.png", "c\x1b[2J.png"]
    assert saved_colours("out.npz") == COLOURS


def test_odd_names(litefuse):
    names = ["a b=c.png", "-x.png", "猫🐈.png", "two\nlines.png", "\x1b[2J.png", "n" * 251 + ".png"]
    names += [os.fsdecode(b"caf\xe9.png")] if sys.platform == "linux" else []
    odd = {name: (number, 2, 3) for number, name in enumerate(names)}
    for name, colour in odd.items():
        write_image(name, colour)
    result = litefuse(f"{RUN} photos -o out.npz")
    assert result.status == 0
    assert "\x1b" not in result.out
    assert saved_colours("out.npz") == COLOURS | odd

    result = litefuse(f"{RUN} photos -o results")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "name too long" in result.err
    assert len(list(Path("results").rglob("*.npz"))) == len(COLOURS | odd) - 1


def test_a_photo_of_200_million_pixels(litefuse):
    image = Image.new("L", (16320, 12240), 51)
    image.paste(204, (8160, 0, 16320, 12240))
    image.save("large.jpg", quality=100)
    del image
    g = Builder()
    Path("model.tflite").write_bytes(g.finish(g.input((1, 2, 8, 1)) * 1.0))
    assert litefuse(f"{RUN} large.jpg -o out.npy").err == ""
    np.testing.assert_allclose(np.load("out.npy")[0, :, [0, 7], 0], [[0.2, 0.2], [0.8, 0.8]], atol=1e-6)


def test_ctrl_c_keeps_what_is_done_and_the_older_file(litefuse, monkeypatch):
    Path("out.npz").write_text("older")
    on_call(monkeypatch, 3, interrupt)
    result = litefuse(f"{RUN} photos -o out.npz")
    assert result.status == 130
    assert "the results so far are in out.partial.npz" in result.err
    assert saved_colours("out.partial.npz") == dict(list(COLOURS.items())[:2])
    assert Path("out.npz").read_text() == "older"


def test_resume(litefuse, monkeypatch):
    calls = on_call(monkeypatch, 4, interrupt)
    assert litefuse(f"{RUN} photos -o photos/results").status == 130
    assert "1 done, 3 done before" in litefuse(f"{RUN} photos -o photos/results --resume").out
    assert len(calls) == 5
    for name, colour in COLOURS.items():
        with np.load(f"photos/results/{name}.npz") as saved:
            np.testing.assert_allclose(saved["colour"] * 255, [colour], atol=1e-4)


def test_neither_decoding_nor_the_report_grows_with_the_folder(litefuse, monkeypatch):
    for number in range(60):
        write_image(f"{number}.png", (number, 0, 0))
    started, decoded_early, read_image = [], [], ImageReader.read
    monkeypatch.setattr(ImageReader, "read", lambda *given: started.append(None) or read_image(*given))
    monkeypatch.setattr(folder, "MOST_THREADS", 2)
    monkeypatch.setattr(folder, "LISTED_IN_JSON", 20)
    on_call(monkeypatch, 10, lambda: decoded_early.append(len(started)))
    data = litefuse(f"{RUN} photos -o out.npz --json").data
    assert decoded_early[0] <= 14
    assert (data["counts"]["done"], len(data["images"])) == (64, 20)
    assert saved_colours("out.npz") == COLOURS | {f"{n}.png": (n, 0, 0) for n in range(60)}


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    screen, terminal = os.openpty()  # which has no size
    with (
        open(screen, "rb", buffering=0) as shown,
        open(terminal, "w") as stderr,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        assert main(f"{RUN} photos".split()) == 0
        print("end", file=stderr, flush=True)
        text = b""
        while b"end" not in text:
            text += shown.read(4096)
    assert b"4/4" in text


@pytest.mark.parametrize("inputs", ["photos gain.npy", "gain.npy image=photos"])
def test_other_inputs_are_the_same_for_all(litefuse, inputs):
    g = Builder()
    gain, image = g.input((3,), name="gain"), g.input((1, 4, 4, 3), name="image")
    result = layers.mean(image * gain, [1, 2], keep_dims=False)
    result.name = "file_names"
    Path("model.tflite").write_bytes(g.finish(result))
    np.save("gain.npy", np.float32([2, 1, 0]))
    assert litefuse(f"{RUN} {inputs} -o out.npz").status == 0
    assert saved_colours("out.npz", "output_0") == {x: (2 * r, g, 0) for x, (r, g, _) in COLOURS.items()}


def test_state_does_not_pass_from_image_to_image(litefuse):
    program = Program()
    g = program.main
    colour = layers.mean(g.input((1, 4, 4, 3)), [1, 2], keep_dims=False)
    program.initialise(g, sum=np.zeros((1, 3), np.float32))
    total = read(g, handle(g, "sum"), colour) + colour
    assign(g, handle(g, "sum"), total)
    total.name = "colour"
    Path("model.tflite").write_bytes(program.finish(total))
    assert litefuse(f"{RUN} photos -o out.npz").status == 0
    assert saved_colours("out.npz") == COLOURS


def test_outputs_whose_shapes_differ_need_a_folder(litefuse):
    g = Builder()
    colour = layers.mean(g.input((1, 4, 4, 3)), [1, 2], keep_dims=False)
    is_bright = g.op("GREATER", colour, 0.22, outputs=[g.result(bool)])
    Path("model.tflite").write_bytes(
        g.finish(g.op("WHERE", is_bright, outputs=[g.result(np.int64, name="at")]))
    )
    result = litefuse(f"{RUN} photos -o out.npz")
    assert result.status == 1
    assert "-o FOLDER saves each" in result.err
    assert litefuse(f"{RUN} photos -o results").status == 0
    assert [np.load(f"results/{name}.npz")["at"][:, 1].tolist() for name in COLOURS] == [
        [],
        [2],
        [0, 1, 2],
        [2],
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("empty", 1, "empty holds no images; passed over 0 hidden and 0 other files"),
        ("photos photos/A.PNG", 1, "none is left for photos/A.PNG"),
        ("x=photos", 1, "no input 'x'"),
        ("photos -o model.tflite/out", 1, "can't write"),
        ("photos -o model.tflite/out.npz", 1, "can't write"),
        ("photos --mean 127.5", 1, "give the range"),
        ("photos empty", 2, "only one input may be a folder"),
        ("photos -o out.npy", 2, "no room for the images' names"),
        ("photos -o out.csv", 2, "must end in .npz"),
        ("photos/A.PNG -o results", 2, "unless an input is a folder"),
        ("photos -o out.npz --resume", 2, "--resume needs"),
        ("photos --size 0 4", 2, "above 0"),
    ],
)
def test_a_mistake_gets_one_line(litefuse, arguments, status, message):
    os.mkdir("empty")
    litefuse(f"{RUN} {arguments}").assert_fails(status, message)
