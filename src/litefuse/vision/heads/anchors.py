"""MediaPipe's detectors, which give offsets from anchors: faces, palms, poses and objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import Array, ceil_div
from litefuse.errors import ModelError
from litefuse.frontend.metadata import StatedAnchors
from litefuse.ir import Graph, Value, detecting
from litefuse.ir.detecting import apply_in_full
from litefuse.ir.ops.elementwise import LOGISTIC, calling
from litefuse.ir.ops.movement import Concat
from litefuse.vision.ends import Ends
from litefuse.vision.heads.base import (
    Candidates,
    Head,
    affine,
    as_rows,
    columns,
    corners,
    first_matrix,
    pairs,
)

LAYOUTS = (((8, 2), (16, 6)), ((16, 2), (32, 6)), ((8, 2), (16, 2), (32, 6)), ((4, 1),))
"""Each grid's stride, and the anchors in a cell. No two have as many anchors for one size of image."""
OVERLAP = 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class Anchored(Head):
    offsets: tuple[int, ...]
    scores: tuple[int, ...]
    """The outputs that hold each, in the anchors' order."""
    anchors: Array
    """Each one's centre and size, from 0 to 1, x first."""
    scales: tuple[float, ...]
    keypoint_start: int = 4
    y_first: bool = False
    is_exponential: bool = False
    gives_logits: bool = True

    kind = "mediapipe"
    by_class = False
    resizer = "mediapipe"

    def candidates(self, graph: Graph, outputs: Sequence[Value]) -> Candidates:
        offsets, scores = (_joined(graph, [outputs[n] for n in part]) for part in (self.offsets, self.scores))
        centres, sizes = self.anchors[:, None, :2], self.anchors[:, None, 2:]

        def taken(start: int, count: int) -> Value:
            return pairs(graph, columns(graph, offsets, start, 2 * count), self.y_first)

        def points(start: int, count: int) -> Value:
            return affine(graph, taken(start, count), sizes / self.scales[:2], centres)

        extents = affine(graph, taken(2, 1), np.reciprocal(self.scales[2:]))
        if self.is_exponential:
            extents = apply_in_full(graph, calling("exp"), extents)
        boxes = corners(graph, points(0, 1), affine(graph, extents, sizes))
        best, classes = detecting.best_class(graph, scores)
        if self.gives_logits:
            best = apply_in_full(graph, LOGISTIC, best)
        count = self.keypoints[0]
        return Candidates(
            boxes, best, classes, as_rows(graph, points(self.keypoint_start, count)) if count else None
        )


def _joined(graph: Graph, parts: Sequence[Value]) -> Value:
    return first_matrix(graph, parts[0] if len(parts) == 1 else graph.apply(Concat(1), *parts))


def head_of(ends: Ends, size: tuple[int, int]) -> Head | None:
    if stated := ends.metadata.anchors:
        return _stated_head(ends, stated)
    shapes = [tensor.shape for tensor in ends.outputs]
    if any(len(shape) != 3 for shape in shapes):
        return None
    # Some exports keep the grids apart, and the finest has the most anchors.
    order = sorted(range(len(shapes)), key=lambda n: -shapes[n][1])
    offsets, scores = (
        tuple(n for n in order if (shapes[n][2] == 1) == is_score) for is_score in (False, True)
    )
    widths, counts = {shapes[n][2] for n in offsets}, [shapes[n][1] for n in offsets]
    if len(widths) != 1 or counts != [shapes[n][1] for n in scores]:
        return None
    (width,) = widths
    if width < 6 or width % 2:  # boxes without keypoints are those of many other families too
        return None
    for layout in LAYOUTS:
        sizes = [ceil_div(size[0], stride) * ceil_div(size[1], stride) * each for stride, each in layout]
        if counts in (sizes, [sum(sizes)]):
            return Anchored(
                classes=1,
                keypoints=((width - 4) // 2, 2),
                overlap=OVERLAP,
                fit="pad",
                blends=True,
                offsets=offsets,
                scores=scores,
                anchors=np.concatenate([_grid(size, *grid) for grid in layout]),
                scales=tuple(map(float, size * 2)),
                gives_logits=not ends.is_probability(scores[0]),
            )
    return None


def _grid(size: tuple[int, int], stride: int, each: int) -> Array:
    across, down = ((np.arange(cells) + 0.5) / cells for cells in (ceil_div(x, stride) for x in size))
    centres = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2).repeat(each, axis=0)
    return np.hstack([centres, np.ones_like(centres)]).astype(np.float32)


def _stated_head(ends: Ends, stated: StatedAnchors) -> Head:
    shapes, count = [tensor.shape[1:] for tensor in ends.outputs], len(stated.anchors)
    wanted, starts = [(count, stated.coordinates), (count, stated.classes)], stated.keypoint_columns
    start = starts[0] if starts else 4
    is_packed = starts == tuple(range(start, start + 2 * len(starts), 2))
    has_room = count and stated.classes and stated.coordinates >= max(4, start + 2 * len(starts))
    if sorted(shapes) != sorted(wanted) or not (is_packed and has_room and all(stated.scales)):
        raise ModelError(f"the anchors in the model's metadata don't fit its outputs {ends.shapes}")
    names = ends.metadata.output_names
    scores = (
        names.index("score")
        if wanted[0] == wanted[1] and "score" in names[:2]
        else 1 - shapes.index(wanted[0])
    )
    return Anchored(
        classes=stated.classes,
        keypoints=(len(starts), 2),
        overlap=OVERLAP,
        offsets=(1 - scores,),
        scores=(scores,),
        anchors=stated.anchors,
        scales=stated.scales,
        keypoint_start=start,
        y_first=True,
        is_exponential=stated.is_exponential,
        gives_logits=stated.gives_logits,
    )
