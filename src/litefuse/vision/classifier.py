"""Labels for a frame."""

from dataclasses import replace
from typing import Any

from litefuse.frontend import ModelFile, ModelSource, read_model
from litefuse.vision.ends import Ends
from litefuse.vision.labels import LabelList, LabelSource
from litefuse.vision.ranking import Category, Ranking, require_scores
from litefuse.vision.task import Task, checked_count, checked_number, image_options, open_model


class Classifier(Task):
    """Call it with a frame, and it gives the best classes, the best first.

    Args:
        labels: a file or a list, in place of the model's own.
        top: how many classes a call gives at most.
        threshold: the least score that counts, in place of one that the model states.
        softmax: turn a model's logits into probabilities.
        keywords: those of `litefuse.load`, and the fields of `ImageOptions`.
    """

    def __init__(
        self,
        model: ModelSource | ModelFile,
        *,
        labels: LabelSource = None,
        top: int = 5,
        threshold: float | None = None,
        softmax: bool = False,
        signature: str | None = None,
        **keywords: Any,
    ) -> None:
        top, image = checked_count("top", top), image_options(keywords)
        checked_number("threshold", threshold)
        ends = Ends(read_model(model, check=False), signature)
        require_scores(ends)
        names = LabelList(labels, ends.metadata)
        if ends.metadata.ultralytics and not image.states_fit:
            image = replace(image, fit="crop")
        self.model = open_model(ends, image, None, 0, "pillow", **keywords)
        try:
            self._ranking = Ranking(
                ends, [x.shape for x in self.model.outputs], names, top, threshold, softmax
            )
        except BaseException:
            self.close()
            raise
        self.labels, self.threshold = self._ranking.labels, self._ranking.threshold

    def __call__(self, frame: Any) -> list[Category]:
        return self._ranking(self.model.on_host(frame))
