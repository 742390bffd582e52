"""Boxes, classes and keypoints for a frame."""

from dataclasses import dataclass
from typing import Any

from litefuse._support.numeric import Array
from litefuse.frontend import ModelFile, ModelSource, read_model
from litefuse.vision.ends import Ends
from litefuse.vision.heads import find_head
from litefuse.vision.heads.base import FLOAT, Detecting
from litefuse.vision.labels import LabelList, LabelSource
from litefuse.vision.task import Task, checked_count, checked_number, image_options, open_model

THRESHOLD = 0.25


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in a frame, the best first. Positions are in the frame's pixels."""

    boxes: Array
    """float32, N × (left, top, right, bottom)."""
    scores: Array
    classes: Array
    """int32."""
    labels: list[str]
    keypoints: Array
    """N × K × (x, y), where K is 0 for a model without them."""
    keypoint_scores: Array | None
    """N × K: how likely each is visible, if the model says."""

    def __len__(self) -> int:
        return len(self.boxes)


class Detector(Task):
    """Call it with a frame, and it gives the `Detections`. All the work is one launch on the device.

    Args:
        threshold: the least score that counts. It is 0.25, unless the model states one.
        labels: a file or a list, in place of the model's own.
        head: "yolo" or "yolo-pose" for such a model without its metadata. Others are told from the file.
        overlap: the IoU above which two boxes are the same object, in place of the head's usual one.
        limit: how many objects a call gives at most.
        keywords: those of `litefuse.load`, and the fields of `ImageOptions`.
    """

    def __init__(
        self,
        model: ModelSource | ModelFile,
        threshold: float | None = None,
        *,
        labels: LabelSource = None,
        head: str | None = None,
        overlap: float | None = None,
        limit: int = 300,
        signature: str | None = None,
        **keywords: Any,
    ) -> None:
        limit, image = checked_count("limit", limit), image_options(keywords)
        checked_number("threshold", threshold, 0, 1)
        checked_number("overlap", overlap, 0, 1)
        ends = Ends(read_model(model, check=False), signature)
        names = LabelList(labels, ends.metadata)
        self._head = found = find_head(ends, ends.size(image), names.count, head)
        self.head = found.kind
        self.labels = names.fitted(found.classes or names.count, found.may_name_background)
        self.threshold = next(x for x in (threshold, ends.metadata.threshold, THRESHOLD) if x is not None)
        wrapper = Detecting(
            found,
            tuple(tensor.quantization.per_tensor for tensor in ends.outputs),
            float(self.threshold),
            float(found.overlap if overlap is None else overlap),
            limit,
        )
        self.model = open_model(
            ends, found.prepared(image, ends), wrapper, found.fill, found.resizer, **keywords
        )

    def __call__(self, frame: Any) -> Detections:
        (integers,), (keypoints, values) = self.model.on_host(frame), self._head.keypoints
        count, limit, floats = (
            integers.item(0),
            len(integers) // (6 + keypoints * values),
            integers.view(FLOAT),
        )
        classes, labels, known = integers[1 : 1 + count], self.labels, range(len(self.labels))
        points = floats[1 + 6 * limit :].reshape(limit, keypoints, values)[:count]
        return Detections(
            floats[1 + 2 * limit : 1 + 2 * limit + 4 * count].reshape(count, 4).copy(),
            floats[1 + limit : 1 + limit + count].copy(),
            classes.copy(),
            [labels[number] if number in known else str(number) for number in classes.tolist()],
            points[..., :2].copy(),
            points[..., 2].copy() if values > 2 else None,
        )
