"""Models that show what a frame became."""

import numpy as np
import pytest
from PIL import Image

from litefuse._support.options import Options
from litefuse.frames import FrameModel
from litefuse.images import ImageOptions
from tests.support.builder import Builder
from tests.support.targets import TARGETS

SIMULATOR, NUMPY = (next(x for x in TARGETS if x.name == name) for name in ("simulator_fp32", "numpy"))
BACK_ENDS = [x for x in TARGETS if x.needs_gpu or (x.precision, x.one_case_in) == ("fp32", 1)]
"""Each once, for kernels that are the same in both precisions."""


def on(targets):
    """Runs a test on these, as the fixture `target` does on all."""
    return pytest.mark.parametrize("target", targets, ids=lambda x: x.name)


def mirror(shape=(1, 12, 20, 3), dtype=np.float32, **fields):
    """Its output is its input."""
    g = Builder()
    x = g.input(shape, 0, 1, dtype, **fields)
    return g.finish(x.op("RESHAPE", list(shape), outputs=[g.result(dtype, **fields)]))


def with_frames(target, model, order="rgb", fill=0, resizable=None, resizer="pillow", **image):
    options = Options(target.precision, resizable=resizable, poison=True)
    return FrameModel(
        model, target.device(), options, None, ImageOptions(**image), order, fill=fill, resizer=resizer
    )


def noise(height, width, seed=0):
    """No error of a filter averages out in it."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def as_read(model, frame, folder):
    """What the model's reader makes of the frame as a file."""
    path = folder / "frame.png"
    (frame if isinstance(frame, Image.Image) else Image.fromarray(frame)).save(path, compress_level=0)
    return model.reader.read(path)[0]
