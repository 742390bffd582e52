"""The graph code that makes a model's image input from a frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import DType, Shape
from litefuse.frames.geometry import Resizer
from litefuse.frames.levels import scaled
from litefuse.images import ImageReader
from litefuse.images.scaling import Scaling
from litefuse.ir import Declaration, Graph, Value, compose
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.filters import WORDS
from litefuse.ir.ops.frames import FLOAT, CropFrame, Layout, ResizeFrame, Sampling
from litefuse.ir.questions import AskingGraph
from litefuse.ir.repeating import repeated
from litefuse.ir.wrapping import Plain, Wrapper

PLACEHOLDER = (1, 256)
"""The shape of the frame that plans are made for. It holds any layout that tuning draws."""
PLACEHOLDER_TAPS = 16
"""Those of the table of filters that plans are made for, likewise."""
OWN_INPUTS = 3
"""The frame, its layout and the geometry of `Sampling`. The model's other inputs follow."""
PLACEMENT = Plain("placement", (3, 3), FLOAT)
"""A head's last input: a scale, an offset, and the frame's size. Each is for x, y and what stays as it is.

A point from 0 to 1 of the model's input is at `point * scale + offset` in the frame.
"""

_WHOLE = Elementwise("round", lambda m, level: m.call("floor", level + 0.5))


@dataclass(frozen=True, eq=False)
class ImageInput:
    """What `ImageReader` makes of a file, for the input at this position."""

    position: int
    shape: Shape
    dtype: DType
    size: tuple[int, int]
    mode: str
    channels_last: bool
    scaling: Scaling
    fill: float
    resizer: Resizer

    @staticmethod
    def of(
        position: int, reader: ImageReader, size: tuple[int, int], fill: float, resizer: Resizer
    ) -> "ImageInput":
        described = reader.shape, reader.dtype, size, reader.mode, reader.channels_last
        return ImageInput(position, *described, reader.scaling, fill, resizer)

    def sampled(self, graph: Graph, sampling: Sampling, inputs: Sequence[Value]) -> Value:
        x = graph.apply(sampling, *inputs)
        if self.resizer != "pillow":  # OpenCV's images are bytes
            x = graph.apply(_WHOLE, x)
        x = scaled(graph, x, self.scaling, self.dtype)
        x = x if self.channels_last else compose.transpose(graph, x, 0, 3, 1, 2)
        return compose.broadcast_to(graph, compose.reshape(graph, x, x.shape[-len(self.shape) :]), self.shape)

    def as_row(self, shape: Shape) -> Shape:
        """Of an output, what one region gets: all but the batch's axis, if it has that."""
        return shape[1:] if shape[:1] in ((1,), self.shape[:-3] or (1,)) else shape


@dataclass(frozen=True, eq=False)
class WholeFrame(Wrapper):
    image: ImageInput
    name = "the frame"
    keeps_inputs = False

    @property
    def sampling(self) -> Sampling:
        image = self.image  # one step in one pixel can change a quantised model's outputs by a tenth
        return ResizeFrame(*image.size, image.mode, image.fill, is_exact=image.dtype.kind != "f")

    @property
    def geometry(self) -> Plain:
        return Plain("filters", (PLACEHOLDER_TAPS * WORDS * sum(self.image.size),), np.dtype(np.int32))

    @property
    def placeholders(self) -> dict[int, Shape]:
        """The shapes that plans are made for, of the inputs that may have any length."""
        return {0: PLACEHOLDER, 2: self.geometry.shape}

    def inputs(self, own: Sequence[Declaration]) -> Sequence[Declaration]:
        return [
            Plain("frame", PLACEHOLDER, np.dtype(np.uint8)),
            Plain("layout", (len(Layout._fields),), np.dtype(np.int32)),
            self.geometry,
            *(tensor for position, tensor in enumerate(own) if position != self.image.position),
        ]

    def before(self, graph: AskingGraph, inputs: list[Value]) -> Sequence[Value]:
        others = inputs[OWN_INPUTS:]
        others.insert(self.image.position, self.image.sampled(graph, self.sampling, inputs[:OWN_INPUTS]))
        return others


class OneRegion(WholeFrame):
    """Each output gets a first axis of 1."""

    name = "the region"

    @property
    def sampling(self) -> Sampling:
        return CropFrame(*self.image.size, self.image.mode, self.image.fill)

    @property
    def geometry(self) -> Plain:
        return Plain("regions", (1, CropFrame.row_length), FLOAT)

    @property
    def placeholders(self) -> dict[int, Shape]:
        return {0: PLACEHOLDER}

    def after(self, graph: AskingGraph, inputs: list[Value], outputs: list[Value]) -> Sequence[Value]:
        def row(x: Value) -> Value:
            shape = self.image.as_row(x.shape)
            first = x if shape == x.shape or x.shape[0] == 1 else compose.narrow(graph, x, 0, 0, 1)
            return compose.reshape(graph, first, (1, *shape))

        return list(map(row, outputs))


class Regions(OneRegion):
    """The model is lowered for the first region, and that graph is then widened to all.

    So it needn't take a batch itself. Raises ShapeError if one of its operators can't.
    """

    name = "the regions"
    keeps_inputs = True

    def before(self, graph: AskingGraph, inputs: list[Value]) -> Sequence[Value]:
        frame, layout, rows, *others = inputs
        return super().before(graph, [frame, layout, compose.narrow(graph, rows, 0, 0, 1), *others])

    def after(self, graph: AskingGraph, inputs: list[Value], outputs: list[Value]) -> Sequence[Value]:
        rows = inputs[2]
        (first,) = rows.readers
        return repeated(graph, super().after(graph, inputs, outputs), first.output, rows)
