"""What is known of a stage without compiling or running it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from litefuse.backends import Device
from litefuse.execution.placement import place
from litefuse.graph import Origin, TensorType
from litefuse.numeric import Shape
from litefuse.tflite import Cut, Handle, Lowered, ModelFile, Point, lower_from
from litefuse.transforms import rewrite


class Outline(NamedTuple):
    cut: Cut | None
    result_types: list[TensorType]
    written: dict[Handle, TensorType]
    shapes: dict[int, Shape]
    """Of the outermost subgraph's tensors, by number."""
    host_reasons: dict[Origin, str]
    unrolled: int

    @staticmethod
    def of(lowered: Lowered, host_reasons: dict[Origin, str]) -> Outline:
        written = {key: value.type for key, value in lowered.after.items() if isinstance(key, Handle)}
        types = [value.type for value in lowered.results]
        return Outline(lowered.cut, types, written, lowered.shapes, host_reasons, lowered.unrolled)

    def at(self, value_of: Callable[[int], int]) -> Outline:
        """With numbers for its sizes."""

        def typed(tensor: TensorType) -> TensorType:
            return TensorType(tuple(map(value_of, tensor.shape)), tensor.dtype)

        return self._replace(
            result_types=list(map(typed, self.result_types)),
            written={key: typed(tensor) for key, tensor in self.written.items()},
            shapes={number: tuple(map(value_of, shape)) for number, shape in self.shapes.items()},
        )


def draft_outline(file: ModelFile, point: Point, device: Device) -> Outline:
    lowered = lower_from(file, point)
    rewrite(lowered.graph)
    return Outline.of(lowered, place(lowered, device).reasons)
