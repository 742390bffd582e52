"""What all heads share: from their candidates to a table of detections, as graph code."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from litefuse.frames.geometry import Resizer
from litefuse.frames.wrappers import PLACEMENT
from litefuse.images import ImageOptions
from litefuse.ir import Declaration, Graph, Value, compose, detecting
from litefuse.ir.detecting import apply_in_full
from litefuse.ir.ops.elementwise import Elementwise, cast_to
from litefuse.ir.ops.movement import Concat
from litefuse.ir.questions import AskingGraph
from litefuse.ir.wrapping import Plain, Wrapper
from litefuse.vision.ends import Ends

FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)

_AFFINE = Elementwise("affine", lambda m, x, factor, term: x * factor + term)
_BITS = Elementwise("bits", lambda m, x: m.bitcast(x, INT), dtype=INT)
_WITHIN = Elementwise("within", lambda m, x, size: m.clip(x, 0.0, size))


class Candidates(NamedTuple):
    """A row each. Positions run from 0 to 1 over the model's input, x first."""

    boxes: Value
    scores: Value
    classes: Value
    keypoints: Value | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """Its fields say all that its code depends on, for they key the plan cache."""

    classes: int
    """0 if nothing tells how many there are."""
    keypoints: tuple[int, int] = (0, 2)
    """How many an object has, and how many numbers each of them."""
    overlap: float = 1.0
    """The usual IoU of its suppression; 1 if the model has done that."""
    fit: str = "stretch"
    blends: bool = False
    """Whether a box is the weighted mean of those that it suppresses."""

    kind: ClassVar[str]
    by_class: ClassVar[bool] = True
    """Whether a box suppresses only those of its own class."""
    clips: ClassVar[bool] = False
    """Whether boxes are cut off at the frame's edges."""
    fill: ClassVar[int] = 0
    """The grey of the bars that pad a frame."""
    resizer: ClassVar[Resizer] = "pillow"
    """That of the model's makers. A smoother image moves the boxes of small objects by a fifth."""
    may_name_background: ClassVar[bool] = False
    """Whether its label files may start with a class that it never gives."""

    @abstractmethod
    def candidates(self, graph: Graph, outputs: Sequence[Value]) -> Candidates:
        """From the model's outputs, as real numbers."""

    def prepared(self, image: ImageOptions, ends: Ends) -> ImageOptions:
        """The options, with what they leave out as the model was trained."""
        return image if image.states_fit else replace(image, fit=self.fit)


@dataclass(frozen=True, eq=False)
class Detecting(Wrapper):
    """Gives one vector of int32, so that one copy brings it back and the host converts nothing.

    It holds the count of objects, and then `limit` each of classes, scores, boxes and keypoints. All but the
    classes are the bits of floats, and positions are in the frame's pixels.
    """

    head: Head
    quantization: tuple[tuple[float, int], ...]
    threshold: float
    overlap: float
    limit: int

    def inputs(self, own: Sequence[Declaration]) -> Sequence[Declaration]:
        return [*own, PLACEMENT]

    def before(self, graph: AskingGraph, inputs: list[Value]) -> Sequence[Value]:
        return inputs[:-1]

    def outputs(self, own: Sequence[Declaration]) -> Sequence[Declaration]:
        count, values = self.head.keypoints
        return [Plain("detections", (1 + self.limit * (6 + count * values),), INT)]

    def after(self, graph: AskingGraph, inputs: list[Value], outputs: list[Value]) -> Sequence[Value]:
        reals = [_real(graph, x, *form) for x, form in zip(outputs, self.quantization, strict=True)]
        boxes, scores, classes, keypoints = self.head.candidates(graph, reals)
        least, limit = max(self.threshold, float(np.finfo(FLOAT).tiny)), min(self.limit, scores.size)
        rivals = classes if self.head.by_class else None
        numbers, *_, count = detecting.suppress(graph, boxes, scores, rivals, least, self.overlap, limit)

        def chosen(x: Value) -> Value:
            return compose.reshape(
                graph, detecting.take_rows(graph, x, numbers), (limit, x.size // scores.size)
            )

        positions = [boxes, keypoints] if keypoints else [boxes]
        if self.head.blends:
            joined = apply_in_full(graph, Concat(1), *positions)
            means = detecting.blend(graph, joined, boxes, scores, numbers, least, self.overlap)
            found = [columns(graph, means, 4 * n, x.shape[1]) for n, x in enumerate(positions)]
        else:
            found = list(map(chosen, positions))
        box = _in_frame(graph, found[0], 2, inputs[-1], self.head.clips)
        points = [_in_frame(graph, x, self.head.keypoints[1], inputs[-1], False) for x in found[1:]]
        parts = (
            count,
            chosen(classes),
            *(apply_in_full(graph, _BITS, x) for x in (chosen(scores), box, *points)),
        )
        return [graph.apply(Concat(0), *(compose.reshape(graph, x, (x.size,)) for x in parts))]


def _in_frame(graph: Graph, rows: Value, values: int, placement: Value, clips: bool) -> Value:
    """Each row is points of so many numbers."""
    detecting.in_full(placement)
    scale, offset, size = (compose.crop(graph, placement, (n, 0), (1, values)) for n in range(3))
    points = affine(graph, compose.reshape(graph, rows, (rows.size // values, values)), scale, offset)
    return compose.reshape(
        graph, apply_in_full(graph, _WITHIN, points, size) if clips else points, rows.shape
    )


def _real(graph: Graph, x: Value, scale: float, zero_point: int) -> Value:
    if x.dtype == FLOAT:
        return x
    real = apply_in_full(graph, cast_to(FLOAT), x)
    return affine(graph, real, scale, -scale * zero_point) if scale and x.dtype.kind != "f" else real


def first_matrix(graph: Graph, x: Value) -> Value:
    """Of a batch, whose images are all the same."""
    return compose.reshape(graph, compose.narrow(graph, x, 0, 0, 1), x.shape[1:])


def columns(graph: Graph, x: Value, start: int, count: int) -> Value:
    return compose.narrow(graph, x, 1, start, count)


def column(graph: Graph, x: Value, number: int) -> Value:
    return compose.reshape(graph, columns(graph, x, number, 1), x.shape[:1])


def pairs(graph: Graph, x: Value, y_first: bool = False) -> Value:
    """Rows of coordinates as [rows, pairs, (x, y)]."""
    split = compose.reshape(graph, x, (x.shape[0], x.shape[1] // 2, 2))
    return compose.flip(graph, split, 2) if y_first else split


def as_rows(graph: Graph, x: Value) -> Value:
    return compose.reshape(graph, x, (x.shape[0], x.size // x.shape[0]))


def affine(graph: Graph, x: Value, factor: ArrayLike | Value, term: ArrayLike | Value = 0.0) -> Value:
    operands = (y if isinstance(y, Value) else graph.constant(y, FLOAT) for y in (factor, term))
    return apply_in_full(graph, _AFFINE, x, *operands)


def corners(graph: Graph, centres: Value, sizes: Value) -> Value:
    """From pairs [rows, 1, 2] to boxes."""
    return as_rows(graph, affine(graph, sizes, [[-0.5], [0.5]], centres))
