"""Ultralytics' exports of YOLO for detection, pose and segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.errors import InputError
from litefuse.images import ImageOptions, ImageReader
from litefuse.ir import Graph, Value, compose, detecting
from litefuse.ir.detecting import apply_in_full
from litefuse.ir.ops.elementwise import MUL, Elementwise, cast_to
from litefuse.vision.ends import Ends
from litefuse.vision.heads.base import (
    FLOAT,
    Candidates,
    Head,
    affine,
    as_rows,
    column,
    columns,
    corners,
    first_matrix,
    pairs,
)

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
"""Of the grids of the usual models, the P6 and P2 ones, and the tiny ones."""
OVERLAP, GREY = 0.7, 114
"""Ultralytics' own suppression, and its bars."""
TASKS = ("", "detect", "pose", "segment")

_UNIT = Elementwise("unit", lambda m, reach, limit, pixel: m.where(reach > limit, pixel, 1.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Yolo(Head):
    position: int
    """Of the boxes among the outputs."""
    size: tuple[int, int]
    fit: str = "pad"

    kind = "yolo"
    clips, fill = True, GREY
    resizer = "opencv"

    def prepared(self, image: ImageOptions, ends: Ends) -> ImageOptions:
        image = super().prepared(image, ends)
        is_real = ends.image.dtype.kind == "f" or ends.image.quantization[0]
        is_unstated = ImageReader(ends.image, image).scaling.source == "default"
        return replace(image, range=(0, 1)) if is_real and is_unstated else image

    def _points(self, graph: Graph, rows: Value, start: int, unit: Value) -> Value | None:
        """`unit` has a factor for x, y and visibility."""
        count, values = self.keypoints
        if not count:
            return None
        points = compose.reshape(
            graph, columns(graph, rows, start, count * values), (rows.shape[0], count, values)
        )
        return as_rows(graph, affine(graph, points, compose.narrow(graph, unit, 0, 0, values)))

    def _pixel(self, graph: Graph) -> Value:
        return graph.constant([1 / self.size[0], 1 / self.size[1], 1], FLOAT)


@dataclass(frozen=True, eq=False, kw_only=True)
class Raw(_Yolo):
    """For each anchor: a centre and a size, perhaps how likely it is an object, the classes, and the rest."""

    anchors_last: bool
    has_objectness: bool = False
    overlap: float = OVERLAP

    def candidates(self, graph: Graph, outputs: Sequence[Value]) -> Candidates:
        rows = first_matrix(graph, outputs[self.position])
        rows = compose.swap_last_axes(graph, rows) if self.anchors_last else rows
        start = 4 + self.has_objectness
        scores, classes = detecting.best_class(graph, columns(graph, rows, start, self.classes))
        if self.has_objectness:
            scores = apply_in_full(graph, MUL, scores, column(graph, rows, 4))
        unit = self._unit(graph, rows)
        boxes = corners(graph, *(pairs(graph, columns(graph, rows, first, 2)) for first in (0, 2)))
        boxes = as_rows(graph, affine(graph, pairs(graph, boxes), compose.narrow(graph, unit, 0, 0, 2)))
        return Candidates(boxes, scores, classes, self._points(graph, rows, start + self.classes, unit))

    def _unit(self, graph: Graph, rows: Value) -> Value:
        """Ultralytics' exports run from 0 to 1, but its first ones and other converters' are in pixels.

        No metadata says which. The last anchor does, since its box reaches the image's last cell.
        """
        x, width = (compose.crop(graph, rows, (rows.shape[0] - 1, n), (1, 1)) for n in (0, 2))
        reach = compose.reshape(graph, affine(graph, width, 0.5, x), (1,))
        limit = graph.constant(max(self.size[0] / 4, 12), FLOAT)
        return apply_in_full(graph, _UNIT, reach, limit, self._pixel(graph))


@dataclass(frozen=True, eq=False, kw_only=True)
class Finished(_Yolo):
    """For each object: its corners, its score, its class, and the rest."""

    in_pixels: bool

    def candidates(self, graph: Graph, outputs: Sequence[Value]) -> Candidates:
        rows = first_matrix(graph, outputs[self.position])
        unit = self._pixel(graph) if self.in_pixels else graph.constant([1, 1, 1], FLOAT)
        boxes = affine(graph, pairs(graph, columns(graph, rows, 0, 4)), compose.narrow(graph, unit, 0, 0, 2))
        classes = graph.apply(cast_to(np.int32), affine(graph, column(graph, rows, 5), 1.0, 0.5))
        return Candidates(
            as_rows(graph, boxes), column(graph, rows, 4), classes, self._points(graph, rows, 6, unit)
        )


def stated_head(ends: Ends, size: tuple[int, int]) -> Head | None:
    if not (export := ends.metadata.ultralytics):
        return None
    if export.task not in TASKS or export.head == "RTDETRDecoder":
        what = "RT-DETR" if export.task in TASKS else f"for the task {export.task!r}"
        raise InputError(f"the model is {what}, and a Detector takes YOLO for detect, pose or segment")
    is_v5, classes = not export.task, len(export.names)
    keypoints = export.keypoints or ((17, 3) if export.task == "pose" else (0, 2))
    if head := _head(ends, size, classes, keypoints, is_v5, export.suppresses):
        return head
    raise InputError(
        f"the model's outputs {ends.shapes} are not YOLO's for the {classes} classes that it names"
    )


def named_head(ends: Ends, size: tuple[int, int], label_count: int, has_keypoints: bool) -> Head | None:
    """Without metadata, the shapes must tell the layout and the classes."""
    if not (found := _parts(ends)):
        return None
    position, masks = found
    _, first, second = ends.outputs[position].shape
    is_v5 = first in _anchor_counts(size, 3) and second not in _anchor_counts(size)
    if second in _anchor_counts(size) or first in _anchor_counts(size) or is_v5:
        rest = (first if second in _anchor_counts(size) else second) - 4 - is_v5 - masks
        classes = (label_count or 1) if has_keypoints else rest
        extra, is_finished = rest - classes, False
    else:
        classes, extra, is_finished = label_count, second - 6 - masks, True
    if extra < 0 or extra % 3 or bool(extra) != has_keypoints or classes < (not is_finished):
        return None
    return _head(ends, size, classes, (extra // 3, 3) if extra else (0, 2), is_v5, is_finished)


def _head(
    ends: Ends,
    size: tuple[int, int],
    classes: int,
    keypoints: tuple[int, int],
    is_v5: bool,
    is_finished: bool,
) -> Head | None:
    if not (found := _parts(ends)):
        return None
    position, masks = found
    _, first, second = ends.outputs[position].shape
    extra = masks + keypoints[0] * keypoints[1]
    raw = Raw(classes=classes, keypoints=keypoints, position=position, size=size, anchors_last=False)
    if classes and not is_finished:
        if first == 4 + classes + extra and (second != 6 + extra or second in _anchor_counts(size)):
            return replace(raw, anchors_last=True)
        if second == 4 + classes + extra and first in _anchor_counts(size):
            return raw
        if second == 5 + classes + extra and (is_v5 or first in _anchor_counts(size, 3)):
            return replace(raw, has_objectness=True, overlap=0.45)
    if second != 6 + extra:
        return None
    # The exports that went through TensorFlow, and so are NHWC, run from 0 to 1.
    return Finished(
        classes=classes,
        keypoints=keypoints,
        position=position,
        size=size,
        in_pixels=not ends.is_channels_last,
    )


def _parts(ends: Ends) -> tuple[int, int] | None:
    """Where the boxes are among the outputs, and how many coefficients of masks each has."""
    shapes = [tensor.shape for tensor in ends.outputs]
    ranks = list(map(len, shapes))
    if sorted(ranks) not in ([3], [3, 4]):
        return None
    return ranks.index(3), shapes[ranks.index(4)][-1 if ends.is_channels_last else 1] if 4 in ranks else 0


def _anchor_counts(size: tuple[int, int], each: int = 1) -> list[int]:
    return [each * sum(ceil_div(size[0], x) * ceil_div(size[1], x) for x in strides) for strides in STRIDES]
