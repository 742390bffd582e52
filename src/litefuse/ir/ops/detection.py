"""From a detector's boxes and scores to its detections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litefuse._support.numeric import Array
from litefuse.ir.formula import Coordinates, Formula, Math, Scalar, Source
from litefuse.ir.op import Op, TensorType, require, require_rank
from litefuse.ir.ops.elementwise import rounded
from litefuse.ir.ops.ordering import search
from litefuse.ir.sizes import is_fixed
from litefuse.ir.suppression import select_by_queue, select_greedily

FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)


def overlap(m: Math, a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    """The intersection over the union of two boxes: 0 if one has no area."""
    height, width = (m.max(m.min(a[i + 2], b[i + 2]) - m.max(a[i], b[i]), 0.0) for i in range(2))
    shared = rounded(m, height * width)
    area, other_area = (rounded(m, (x[2] - x[0]) * (x[3] - x[1])) for x in (a, b))
    return m.where((area <= 0) | (other_area <= 0), 0.0, shared / (area + other_area - shared))


@dataclass(frozen=True)
class Suppress(Op):
    """Takes boxes [count, 4], scores [rows, count], classes [count], the least score and the most overlap.

    Gives the numbers of the boxes that each row of scores chooses, the best first, and then -1s.
    """

    limit: int
    is_exclusive: bool = False
    """Whether a score or an overlap that equals its threshold is too low or too high."""
    name = "suppress"

    def passes(self, score: Scalar, least: Scalar) -> Scalar:
        return score > least if self.is_exclusive else score >= least

    def rules_out(self, overlap: Scalar, most: Scalar) -> Scalar:
        return overlap >= most if self.is_exclusive else overlap > most

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        boxes, scores, classes, *thresholds = inputs
        require(all(x.dtype == FLOAT for x in (boxes, scores, *thresholds)), "it takes float32")
        require_rank(scores, 2, "scores")
        count = scores.shape[1]
        require(boxes.shape == (count, 4), f"it has {count} scores for boxes {boxes.shape}")
        require(classes == ((count,), INT), f"it needs an int32 class for each of {count} boxes")
        require(self.limit >= 0, f"it can't choose {self.limit} boxes")
        return [TensorType((scores.shape[0], self.limit), INT)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        boxes, scores, classes, least_score, most_overlap = inputs
        chosen = np.full((len(scores), self.limit), -1, INT)
        for row, places in zip(scores, chosen, strict=True):
            (passed,) = np.nonzero(self.passes(row, least_score))
            ranked = passed[np.argsort(-row[passed], kind="stable")]
            numbers = select_greedily(
                boxes, classes, ranked, lambda x: self.rules_out(x, most_overlap), self.limit
            )
            places[: len(numbers)] = numbers
        return [chosen]


class Shares(Formula):
    """Takes boxes, scores [count], the numbers that `Suppress` chose without classes, and its thresholds.

    Gives [places, count]: a box's score at the place that chose it or ruled it out, and else 0.
    """

    name = "shares"
    reads = 16

    def output(self, *inputs: TensorType) -> TensorType:
        return TensorType((inputs[2].shape[0], inputs[1].shape[0]), FLOAT)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        (boxes, scores, numbers, least_score, most_overlap), (place, number) = inputs, at
        score, box = scores(number), [boxes(number, i) for i in range(4)]

        def takes_it(place: Scalar) -> Scalar:
            chosen = m.to_index(numbers(place))
            other = [boxes(chosen, i, where=chosen >= 0) for i in range(4)]
            return (chosen >= 0) & (m.equal(chosen, number) | (overlap(m, other, box) > most_overlap()))

        is_taken = (score >= least_score()) & takes_it(place)
        earlier = m.to_index(m.where(is_taken, place, 0))
        share = m.where(is_taken, score, 0.0)
        return m.fold_some(earlier, numbers.shape[0], share, lambda i, x: m.where(takes_it(i), 0.0, x))


class Doubts(Formula):
    """Takes boxes, scores [count], the numbers that an exclusive `Suppress` chose, and its most overlap.

    Gives 1 for each box that LiteRT's queue may treat otherwise: one that ties with a chosen one, or a chosen
    one that doesn't rule itself out.
    """

    name = "doubts"
    reads = 64  # a guess, which keeps it out of its reader

    def output(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[1].shape, INT)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        (boxes, scores, numbers, most_overlap), (number,) = inputs, at
        score, box, (limit,) = scores(number), [boxes(number, i) for i in range(4)], numbers.shape

        def chosen(place: Scalar) -> tuple[Scalar, Scalar, Scalar]:
            other = m.to_index(numbers(place, where=place < limit))
            exists = (place < limit) & (other >= 0)
            return other, exists, scores(other, where=exists)

        def is_above(trial: Scalar) -> Scalar:
            _, exists, other_score = chosen(trial - 1)
            return exists & (other_score > score)

        other, exists, other_score = chosen(search(m, limit if is_fixed(limit) else 1 << 24, is_above))
        is_settled = m.equal(other, number) & (overlap(m, box, box) >= most_overlap())
        return m.cast(exists & m.equal(other_score, score) & ~is_settled, INT)


@dataclass(frozen=True)
class SuppressByQueue(Op):
    """LiteRT's suppression, hard or soft. Gives the chosen boxes' numbers and scores, and then -1s and 0s.

    It takes boxes, scores [count], the numbers that `Suppress` chose, the most of their `Doubts`, the least
    score, the most overlap and sigma. Without a doubt or a sigma, those numbers stand.
    """

    limit: int
    may_be_soft: bool
    name = "suppress_by_queue"

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [TensorType((self.limit,), INT), TensorType((self.limit,), FLOAT)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        boxes, scores, numbers = inputs[:3]
        doubt, least_score, most_overlap, sigma = map(float, inputs[3:])
        if doubt or sigma > 0:
            numbers, kept = select_by_queue(boxes, scores, least_score, most_overlap, sigma, self.limit)
        else:
            kept = scores[numbers[numbers >= 0]]
        return [_filled(numbers, self.limit, -1), _filled(kept, self.limit, 0)]


def _filled(values: Array, length: int, filler: int) -> Array:
    return np.concatenate([values, np.full(length - len(values), filler, values.dtype)])


@dataclass(frozen=True)
class DecodeBoxes(Formula):
    """Takes encodings [count, 4 or more] and anchors, both as y, x, height and width. Gives corners."""

    scales: tuple[float, ...]
    """Of the encodings."""
    name = "decode_boxes"
    reads = 2

    def output(self, *inputs: TensorType) -> TensorType:
        return TensorType((inputs[0].shape[0], 4), FLOAT)

    def element(self, m: Math, at: Coordinates, *inputs: Source) -> Scalar:
        (encodings, anchors), (number, corner) = inputs, at
        axis = corner % 2
        shift, growth = (
            encodings(number, axis + i) / m.where(axis < 1, self.scales[i], self.scales[i + 1])
            for i in (0, 2)
        )
        size = anchors(number, axis + 2)
        centre, half = shift * size + anchors(number, axis), rounded(m, 0.5 * m.call("exp", growth) * size)
        return m.where(corner < 2, centre - half, centre + half)
