import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from litefuse import InputError
from litefuse.images import ImageOptions, ImageReader
from litefuse.model import TensorInfo

ORANGE = (255, 102, 0)
ORIENTATION = 274


def reader(shape=(1, 2, 2, 3), dtype=np.float32, quantization=(0.0, 0), **options):
    return ImageReader(TensorInfo("input", shape, np.dtype(dtype), quantization), ImageOptions(**options))


@pytest.fixture
def save(tmp_path):
    def save(image, suffix="png", **saving):
        path = tmp_path / f"image.{suffix}"
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **saving)
        return path

    return save


def plain(mode, colour, **info):
    image = Image.new(mode, (7, 5), colour)
    image.info.update(info)
    return image


def with_palette(**info):
    image = plain("P", 1, **info)
    image.putpalette([0, 0, 255, *ORANGE])
    return image


def deep_png(colour_type, *samples, clear=None):
    """One pixel of 16 bits a sample, which Pillow can't write."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", struct.pack(">H", clear))] if clear else []
    chunks += [(b"IDAT", zlib.compress(b"\0" + np.array(samples, ">u2").tobytes())), (b"IEND", b"")]
    parts = [
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


MODES = {
    "rgb": (plain("RGB", ORANGE), "png", [1, 0.4, 0]),
    "rgb_with_a_clear_colour": (plain("RGB", ORANGE, transparency=ORANGE), "png", [1, 1, 1]),
    "rgb_to_grey": (plain("RGB", (255, 0, 0)), "png", [76 / 255]),
    "rgb_gets_alpha": (plain("RGB", ORANGE), "bmp", [1, 0.4, 0, 1]),
    "palette": (with_palette(), "png", [1, 0.4, 0]),
    "palette_gif": (with_palette(), "gif", [1, 0.4, 0]),
    "palette_clear": (with_palette(transparency=1), "png", [1, 1, 1]),
    "palette_clear_gif": (with_palette(transparency=1), "gif", [1, 1, 1]),
    "palette_with_another_clear": (with_palette(transparency=0), "png", [1, 0.4, 0]),
    "palette_half_clear": (with_palette(transparency=bytes([255, 51])), "png", [1, 224 / 255, 0.8]),
    "palette_alpha_kept": (with_palette(transparency=bytes([255, 51])), "png", [1, 0.4, 0, 0.2]),
    "grey": (plain("L", 51), "png", [0.2] * 3),
    "grey_jpeg": (plain("L", 51), "jpg", [0.2] * 3),
    "grey_with_alpha": (plain("LA", (0, 51)), "png", [0.8] * 3),
    "bits_white": (plain("1", 1), "png", [1] * 3),
    "bits_black": (plain("1", 0), "tif", [0] * 3),
    "alpha_on_white": (plain("RGBA", (0, 0, 0, 51)), "png", [0.8] * 3),
    "alpha_kept": (plain("RGBA", (*ORANGE, 51)), "png", [1, 0.4, 0, 0.2]),
    "16_bit": (deep_png(0, 1000), "png", [1000 / 65535] * 3),
    "16_bit_dark": (deep_png(0, 200), "png", [200 / 65535]),
    "16_bit_big_endian": (plain("I;16B", 1000), "tif", [1000 / 65535] * 3),
    "16_bit_pgm": (b"P5 1 1 65535\n" + struct.pack(">H", 1000), "pgm", [1000 / 65535] * 3),
    "16_bit_clear": (deep_png(0, 1000, clear=1000), "png", [1] * 3),
    "16_bit_colour": (deep_png(2, 65535, 26214, 0), "png", [1, 0.4, 0]),
    "16_bit_with_alpha": (deep_png(4, 0, 13107), "png", [0.8] * 3),
    "floats": (plain("F", 0.3), "tif", [0.3] * 3),
    "cmyk": (plain("CMYK", (0, 153, 255, 0)), "tif", [1, 0.4, 0]),
    "cmyk_jpeg": (plain("CMYK", (0, 255, 255, 51)), "jpg", [0.8, 0, 0]),
}


@pytest.mark.parametrize("name", MODES)
def test_modes(save, name):
    image, suffix, pixel = MODES[name]
    path = save(image, suffix, **({"quality": 100} if suffix == "jpg" else {}))
    array, _ = reader((1, 2, 2, len(pixel))).read(path)
    np.testing.assert_allclose(array, np.broadcast_to(pixel, (1, 2, 2, len(pixel))), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "pixel"),
    [
        ({"range": (-1, 1)}, [1, -0.2, -1]),
        ({"dtype": np.uint8}, ORANGE),
        ({"dtype": np.int32}, ORANGE),
        ({"dtype": np.int8}, [127, -26, -128]),
        ({"dtype": np.uint8, "quantization": (1 / 128, 128), "range": (0, 1)}, [255, 179, 128]),
        ({"mean": [0.5], "std": [0.25]}, [2, -0.4, -2]),
        ({"mean": [0.5, 0.3, 0.1], "std": [0.5, 0.1, 0.2]}, [1, 1, -0.5]),
        ({"bgr": True}, [0, 0.4, 1]),
        ({"bgr": True, "range": (0, 255), "mean": [104, 117, 123]}, [-104, -15, 132]),
        ({"dtype": np.int8, "quantization": (0.02, 3), "mean": [0.5], "std": [0.25]}, [103, -17, -97]),
    ],
)
def test_values(save, arguments, pixel):
    array, _ = reader(**arguments).read(save(plain("RGB", ORANGE)))
    assert array.dtype == arguments.get("dtype", np.float32)
    np.testing.assert_allclose(array[0, 0, 0], pixel, atol=1e-5)


def test_layouts(save):
    pixels = noise(5, 7)
    path = save(pixels)
    np.testing.assert_array_equal(reader((2, 5, 7, 3), np.uint8).read(path)[0], [pixels, pixels])
    np.testing.assert_array_equal(reader((1, 3, 5, 7), np.uint8).read(path)[0], [pixels.transpose(2, 0, 1)])
    np.testing.assert_array_equal(reader((5, 7, 3), np.uint8).read(path)[0], pixels)
    np.testing.assert_array_equal(reader((1, 1, 1, 3), np.uint8, size=(7, 5)).read(path)[0], [pixels])


SHOWN = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.T,
    6: lambda x: np.rot90(x, -1),
    7: lambda x: x[::-1, ::-1].T,
    8: lambda x: np.rot90(x),
    0: lambda x: x,  # some cameras write this
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", SHOWN)
def test_a_photo_is_turned_upright(save, suffix, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    # JPEG keeps flat blocks of 8×8 exactly.
    stored = np.kron(np.arange(0, 240, 40).reshape(2, 3), np.ones((8, 8))).astype(np.uint8)
    saving = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    shown = SHOWN[orientation](stored)
    array, note = reader((1, *shown.shape, 1), np.uint8).read(save(stored, suffix, exif=exif, **saving))
    np.testing.assert_array_equal(array[0, :, :, 0], shown)
    assert note.startswith(f"{shown.shape[1]}×{shown.shape[0]} ")


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damaged_tags_lose_no_photo(save, suffix):
    array, _ = reader().read(save(plain("L", 51), suffix, exif=b"Exif\0\0not tags at all"))
    np.testing.assert_allclose(array, 0.2, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (1, 50_000), (50_000, 1), (90, 11), (1100, 2000)])
def test_any_size_is_resized_as_by_pillow_in_floats(save, shape):
    pixels = noise(*shape)
    planes = [Image.fromarray(plane.astype(np.float32) / 255) for plane in pixels.transpose(2, 0, 1)]
    expected = [np.asarray(plane.resize((9, 6), Image.Resampling.BILINEAR)) for plane in planes]
    array, _ = reader((3, 6, 9)).read(save(pixels, "bmp"))
    np.testing.assert_allclose(array, expected, atol=1e-6)


@pytest.mark.parametrize("is_tall", [False, True])
@pytest.mark.parametrize("length", [8, 40])
def test_crop_and_pad_keep_proportions(save, is_tall, length):
    def turned(array):
        return array.swapaxes(0, 1) if is_tall else array

    pixels, start = noise(2, length), length // 2 - 1
    path = save(turned(pixels))
    cropped, note = reader((2, 2, 3), np.uint8, fit="crop").read(path)
    np.testing.assert_array_equal(turned(cropped), pixels[:, start : start + 2])
    corner = (0, start) if is_tall else (start, 0)
    assert note.endswith(f"cropped to 2×2 at {corner}")

    padded, note = reader((length, length, 3), np.int8, fit="pad").read(path)
    expected = np.pad(pixels.astype(int), [(start, start), (0, 0), (0, 0)]) - 128
    np.testing.assert_array_equal(turned(padded), expected)
    assert note.endswith(f"at {corner[::-1]}")


def test_crop_and_pad_scale_too(save):
    stripes = np.kron([[0, 51, 51, 51, 51, 255]], np.ones((60, 30))).astype(np.uint8)
    np.testing.assert_allclose(reader((6, 6, 1), fit="crop").read(save(stripes))[0], 0.2, atol=1e-6)
    line, note = reader((5, 5, 1), fit="pad").read(save(np.full((1, 10_000), 51, np.uint8)))
    np.testing.assert_allclose(line[:, :, 0].T, [[0, 0, 0.2, 0, 0]] * 5, atol=1e-6)
    assert note == "10000×1 L as 5×5 L, black 0, white 1, padded around 5×1 at (0, 2)"


def test_bad_files(save, tmp_path):
    whole = save(noise(64, 64), "jpg").read_bytes()
    for path, message in [
        (save(whole[: len(whole) // 2], "jpg"), r"can't read the image .*image\.jpg: .*truncated"),
        (save(b"", "png"), r"image\.png is no image"),
        (save(plain("I", 70_000), "tif"), "its black and white are unknown"),
        (save(b"P5 100000 100000 255\n", "pgm"), "exceeds limit"),
        (tmp_path / "absent.png", "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            reader().read(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (2, 3)}, "and no image"),
        ({"shape": (1, 0, 2, 3)}, "no room"),
        ({"shape": (1, 2, 2, 1), "bgr": True}, "grey"),
        ({"fit": "zoom"}, "stretch, crop, pad"),
        ({"mean": [0.1, 0.2]}, "2 numbers, but the input has 3 channels"),
        ({"mean": [127.5]}, "give the range"),
        ({"std": [0]}, "above 0"),
        ({"size": (0, 4)}, "above 0"),
    ],
)
def test_options_that_make_no_sense(arguments, message):
    with pytest.raises(InputError, match=message):
        reader(**arguments)
