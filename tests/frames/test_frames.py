"""A frame becomes what `ImageReader` makes of the same image in a file."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import litefuse
from litefuse._support.options import Options
from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler.pipeline import Pipeline
from litefuse.frames import FrameModel, wrappers
from litefuse.frames.geometry import fit_frame
from litefuse.images import ImageOptions
from litefuse.ir.ops.frames import ResizeFrame
from litefuse.lang import Capabilities
from tests.operators.cases.host import where
from tests.operators.test_detection import in_steps_of
from tests.support.builder import Builder
from tests.support.frames import BACK_ENDS, NUMPY, SIMULATOR, as_read, mirror, noise, on, with_frames
from tests.support.layers import conv, depthwise, mean
from tests.support.metadata import image_input, metadata_bytes, with_metadata

SIZES = [(12, 20), (90, 161), (700, 9), (3, 1100), (5, 7), (1, 1)]


@on(BACK_ENDS)
def test_frames_of_any_size_on_every_back_end(target, tmp_path):
    with with_frames(target, mirror(), fit="pad", range=(-1, 1)) as model:
        for size in SIZES:
            frame = noise(*size)
            wanted = as_read(model, frame, tmp_path)
            np.testing.assert_allclose(model(frame)[0], wanted, atol=1e-4, err_msg=str(size))
        frame = noise(31, 45)
        (output,) = model(model.to_device(frame))
        assert isinstance(output, litefuse.DeviceArray)
        np.testing.assert_allclose(output, as_read(model, frame, tmp_path), atol=1e-4)


@on([NUMPY, SIMULATOR])
@pytest.mark.parametrize(
    ("model", "image", "allowed"),
    [
        (mirror((1, 40, 37, 3)), {}, 1e-4),
        (
            mirror((1, 3, 9, 11)),
            {"fit": "crop", "bgr": True, "mean": (0.4, 0.5, 0.6), "std": (1, 2, 3)},
            1e-4,
        ),
        (mirror((9, 11, 1)), {"fit": "crop"}, 0.5 / 255),  # Pillow rounds its greys
        (mirror((2, 9, 11, 4)), {"fit": "pad", "bgr": True}, 1e-4),
        (mirror(dtype=np.uint8), {}, 1),
        (mirror(dtype=np.int8, **in_steps_of(0.005, -3)), {"range": (-1, 1)}, 1),
        (mirror(dtype=np.float16), {}, 1e-3),
        (with_metadata(mirror(), metadata_bytes(image_input((127.5,), (127.5,)))), {}, 1e-4),
    ],
    ids=["stretch", "nchw", "grey", "rgba_batch", "uint8", "int8", "float16", "metadata"],
)
def test_each_kind_of_input(target, model, image, allowed, tmp_path):
    with with_frames(target, model, **image) as ours:
        for frame in (noise(57, 83), noise(7, 11)):
            (got,), wanted = ours(frame), as_read(ours, frame, tmp_path)
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            errors = np.abs(got.astype(float) - wanted)
            assert errors.max() <= allowed and (allowed < 1 or errors.mean() < 0.02)


@on(BACK_ENDS)
@pytest.mark.parametrize(
    ("model", "image"),
    [
        (mirror((1, 24, 30, 3), np.uint8), {}),
        (
            mirror((1, 4, 24, 30), np.int8, **in_steps_of(0.005, -3)),
            {"fit": "pad", "bgr": True, "range": (-1, 1), "std": (1, 2, 3, 1)},
        ),
        (mirror((24, 30, 1), np.int16), {"fit": "crop", "range": (30000, -40000)}),
    ],
    ids=["stretch", "pad", "crop"],
)
def test_an_input_of_integers_gets_the_readers_very_values(target, model, image, tmp_path):
    with with_frames(target, model, **image) as ours:
        # Simple ratios give many values that lie halfway between two steps, or between two floats.
        for size in [(48, 60), (36, 45), (16, 20), (8, 5), (24, 30), (57, 83), (96, 20), (1, 1)]:
            frame = noise(*size)
            np.testing.assert_array_equal(ours(frame)[0], as_read(ours, frame, tmp_path), str(size))


@on([x for x in BACK_ENDS if x.name.startswith(("opencl", "cuda", "vulkan"))])
def test_exact_levels_are_pillows_to_the_last_bit(target, monkeypatch):
    monkeypatch.setattr(wrappers, "ResizeFrame", lambda *x, is_exact: ResizeFrame(*x, is_exact=True))
    model = with_frames(target, mirror((1, 60, 66, 3)), range=(0, 255))
    for size in [(40, 44), (20, 22), (180, 198), (360, 99), (61, 97), (700, 500)]:
        for frame in (noise(*size), noise(*size) >> 6):
            planes = [Image.fromarray(np.float32(frame[..., n])) for n in range(3)]
            for step in (66, size[0]), (66, 60):  # by itself, Pillow may go down first
                planes = [x.resize(step, Image.Resampling.BILINEAR) for x in planes]
            wanted = np.dstack(planes)
            np.testing.assert_array_equal(model(frame)[0][0], wanted, str(size))


def test_integers_too_fine_for_a_table(tmp_path):
    model, frame = with_frames(SIMULATOR, mirror(dtype=np.int32), range=(-(10**6), 10**6)), noise(30, 41)
    np.testing.assert_allclose(model(frame)[0], as_read(model, frame, tmp_path), atol=1)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@on([x for x in BACK_ENDS if x.name.startswith(("numpy", "gles", "cuda"))])
def test_views_and_channel_orders(target):
    whole, rgba = noise(40, 50), np.dstack([noise(20, 30), noise(20, 30, 1)[..., 0]])
    views = [
        *(whole[..., ::-1], whole[:, ::-1], whole[::-1], np.rot90(whole), np.asfortranarray(whole)),
        *(whole[3:-3, 1:-1], whole[5:20, 30:7:-2, ::-1], whole[7:8, ::9], rgba[..., :3], rgba[..., 2::-1]),
        np.broadcast_to(whole[:1, :, :1], whole.shape),
    ]
    with with_frames(target, mirror()) as rgb, with_frames(target, mirror(), order="bgr") as bgr:
        for view in views:
            wanted = rgb(view.copy(order="C"))
            np.testing.assert_array_equal(rgb(view), wanted)
            np.testing.assert_array_equal(bgr(view[..., ::-1]), wanted)
        np.testing.assert_array_equal(bgr(bgr.to_device(whole[..., ::-1]))[0], rgb(whole)[0])
        np.testing.assert_array_equal(bgr(Image.fromarray(whole)), rgb(whole))  # it knows its own order
        np.testing.assert_array_equal(rgb(OnlyDlpack(whole)), rgb(whole))


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "1", "I;16"])
def test_pil_images_of_any_mode(mode, tmp_path):
    pixels = np.dstack([noise(30, 40), noise(30, 40, 1)[..., 0]])
    deep = Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
    image = deep if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    model = litefuse.load(mirror(), "numpy", frames=True)
    np.testing.assert_allclose(model(image)[0], as_read(model, image, tmp_path), atol=1e-4)


def test_frames_need_no_decoder():
    code = "import sys, litefuse.frames; sys.exit(any(x in sys.modules for x in ('imagecodecs', 'tifffile')))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_placement_leads_back_to_the_frame():
    frame = np.zeros((300, 700, 3), np.uint8)
    frame[100:200, 280:400] = 255
    for fit in ("stretch", "crop", "pad"):
        ((image,),) = with_frames(NUMPY, mirror((1, 40, 50, 3)), fit=fit)(frame)
        scale, offset, size = fit_frame((700, 300), (50, 40), fit, "pillow")[2][:, :2]
        weights = image[..., 0] / image[..., 0].sum()
        centre = [(weights * (x + 0.5)).sum() for x in np.indices(weights.shape)[::-1]] / np.array([50, 40])
        np.testing.assert_allclose(centre * scale + offset, (340, 150), atol=0.5)
        assert size.tolist() == [700, 300]
    (padded,) = with_frames(NUMPY, mirror(), fit="pad", fill=114)(frame)
    np.testing.assert_allclose(padded[0, [0, -1]], 114 / 255)


@on([NUMPY, SIMULATOR])
def test_without_antialiasing_it_picks_pixels_as_a_warp_does(target):
    model, frame = (
        with_frames(target, mirror(), fit="pad", range=(0, 255), resizer="mediapipe"),
        noise(24, 60),
    )
    ((image,),) = model(frame)
    np.testing.assert_allclose(image, np.pad(frame[::3, ::3], ((2, 2), (0, 0), (0, 0))), atol=1e-3)
    assert fit_frame((60, 24), (20, 12), "pad", "mediapipe")[2][:2, :2].tolist() == [[60, 36], [0, -6]]
    between = np.ceil(frame[1:-2:3, ::3] / 2 + frame[2:-1:3, ::3] / 2)[:7]
    np.testing.assert_allclose(model(frame[:21])[0][0, 3:10], between, atol=1e-3)


@on([NUMPY, SIMULATOR])
def test_only_the_rows_that_are_sampled_travel(target):
    model = with_frames(target, mirror(), fit="pad", range=(0, 255), resizer="opencv")
    for seed in range(2):
        frame = noise(32, 80, seed)
        means = frame.reshape(8, 4, 20, 4, 3)[:, 1:3, :, 1:3].mean((1, 3))
        middles = np.pad(np.floor(means + 0.5), ((2, 2), (0, 0), (0, 0)))
        np.testing.assert_allclose(model(frame)[0][0], middles, atol=1e-3)
        assert model.entry.shapes[0] == (8, 2 * 80 * 3)
    for given, wanted in [
        (frame[..., ::-1], middles[..., ::-1]),
        (frame[:, ::-1], middles[:, ::-1]),
        (frame[::-1], middles[::-1]),
        (np.pad(frame, ((0, 0), (0, 1), (0, 0)))[:, :-1], middles),
        (model.to_device(frame), middles),
    ]:
        np.testing.assert_allclose(np.asarray(model(given)[0])[0], wanted, atol=1e-3)
    uneven = noise(43, 80)
    for _ in range(2):
        np.testing.assert_array_equal(model(uneven), np.asarray(model(model.to_device(uneven))[0])[None])
    (corner,) = model(frame, regions=[(70, 26, 20, 12, 0)])
    np.testing.assert_allclose(corner[0], frame[20:, 60:], atol=1e-2)


def network():
    g = Builder()
    x = conv(g.input((1, 12, 20, 3)), 8, 3, stride=2, activation="RELU")
    x = depthwise(x, 3, activation="RELU") + x
    return g.finish(mean(conv(x, 4, 1, activation="RELU6"), [1, 2]))


def selecting():
    g = Builder()
    x = conv(g.input((1, 12, 20, 3)), 1, 3).op("RELU")
    return g.finish(g.op("GATHER_ND", x, where(g, x)).op("SUM", [0]))


@pytest.mark.parametrize("resizable", [None, False, True])
def test_a_new_size_compiles_nothing(resizable, monkeypatch, tmp_path):
    model, plain = with_frames(SIMULATOR, network(), resizable=resizable), NUMPY.open(network())
    launches = [kernel.source for kernel in model.kernels]
    monkeypatch.setattr(Pipeline, "templates", None)
    for size in [(30, 41), (12, 20), (5, 7)]:
        frame = noise(*size)
        np.testing.assert_allclose(model(frame), plain(as_read(model, frame, tmp_path)), atol=1e-4)
        assert [kernel.source for kernel in model.kernels] == launches
        assert [stage.is_direct for stage in model.entry.stages] == [True]
    if not resizable:  # nor does the next load
        again = with_frames(SIMULATOR, network(), resizable=resizable)
        np.testing.assert_array_equal(again(frame), model(frame))


def test_tuning_draws_no_layout_that_leaves_the_frame():
    options, frame = Options(tune=1.0), noise(9, 9)
    model = FrameModel(mirror((1, 2, 2, 3)), SIMULATOR.device(), options)
    np.testing.assert_allclose(model(frame, regions=[(4.5, 4.5, 9, 9, 0)]), model(frame), atol=1e-4)
    assert options.tuning.trials >= 2 and not options.tuning.failures


def test_an_arena_of_several_buffers(tmp_path):
    target = replace(SIMULATOR, find=lambda: SimulatedDevice(Capabilities(max_buffer_bytes=16384)))
    model, plain = with_frames(target, network()), NUMPY.open(network())
    for frame in (noise(70, 77), noise(4, 4), noise(40, 40)):
        np.testing.assert_allclose(model(frame), plain(as_read(model, frame, tmp_path)), atol=1e-4)
    with pytest.raises(litefuse.InputError, match="the device allows 16,384"):
        model(noise(80, 80))


def test_a_model_with_a_graph_break(tmp_path):
    model, plain = with_frames(SIMULATOR, selecting()), NUMPY.open(selecting(), fallback=True)
    for frame in (noise(30, 40), noise(9, 9)):
        np.testing.assert_allclose(model(frame), plain(as_read(model, frame, tmp_path)), rtol=1e-4)
    (rows,) = model(frame, regions=[(4.5, 4.5, 9, 9, 0)] * 2)
    np.testing.assert_allclose(rows, [model(frame)[0]] * 2, rtol=1e-4)


def test_the_other_inputs_and_what_the_model_tells():
    g = Builder()
    gain, image = g.input((1,), name="gain"), g.input((1, 4, 4, 3), name="image")
    model, frame = with_frames(SIMULATOR, g.finish(image * gain), range=(0, 255)), noise(4, 4)
    np.testing.assert_allclose(model(image=frame, gain=[2.0])[0][0], frame * 2.0, rtol=1e-6)
    np.testing.assert_allclose(
        model([3], frame, regions=[(2, 2, 4, 4, 0)] * 2)[0], [frame * 3.0] * 2, atol=1e-2
    )
    assert [(x.name, x.shape) for x in model.inputs] == [("gain", (1,)), ("image", (1, 4, 4, 3))]
    assert [x.shape for x in model.outputs] == [(1, 4, 4, 3)]
    assert "crop_frame" in model.explain()
    model.close()
    with pytest.raises(litefuse.LitefuseError, match="closed"):
        model([1], frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((4, 4, 3), np.float32), "must be uint8, from 0 to 255, not float32"),
        (np.zeros((4, 4), np.uint8), r"height × width × 3, not \(4, 4\)"),
        (np.zeros((1, 4, 4, 3), np.uint8), "height × width × 3"),
        (np.zeros((3, 8, 8), np.uint8), "height × width × 3"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (Image.new("RGB", (0, 5)), "empty"),
        (np.zeros((1, 10241, 3), np.uint8), "too large: the limits for this model are 10240×6144"),
        (None, "an array or a PIL image, not NoneType"),
        ("cat.jpg", "read the file first"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_frames(frame, message):
    with pytest.raises(litefuse.InputError, match=message):
        litefuse.load(mirror(), "numpy", frames=True)(frame)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (mirror((1, 30)), {"frames": True}, r"takes an image, but .* is float32 \[1, 30\]"),
        (mirror(), {"frames": "pad"}, "frames must be True, False or an ImageOptions"),
        (mirror(), {"frames": True, "frame_order": "yuv"}, "'rgb' or 'bgr'"),
        (mirror(), {"frame_order": "bgr"}, "needs frames=True"),
        (mirror(), {"frames": ImageOptions(size=(7, 7))}, "can't take an image of 7×7"),
        (mirror((1, 1, 1, 3), shapeSignature=[1, -1, -1, 3]), {"frames": True}, "size="),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_settings(model, keywords, message):
    with pytest.raises(litefuse.InputError, match=message):
        litefuse.load(model, "numpy", **keywords)
