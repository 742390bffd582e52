"""Where the stages of one launch find their tensors."""

import functools
from collections.abc import Container, Mapping, Sequence

import numpy as np

from litefuse._support.numeric import Array, DType, round_up
from litefuse.compiler.merging.steps import Step
from litefuse.kernels.views import Derived, Memory, StateMemory
from litefuse.lang import Builder, Space
from litefuse.lang.stages import VECTOR, Place

LINE = 32
"""Elements. A constant that starts at a multiple of them lies in the cache as it would by itself."""


def _side_by_side(sizes: Mapping[Memory, int], unit: int) -> tuple[dict[Memory, int], dict[DType, int]]:
    """Each one's start among those of its type, after some zeros; and their ends."""
    starts, ends = {}, dict[DType, int]()
    for memory, size in sizes.items():
        starts[memory] = ends.get(memory.dtype, unit)
        ends[memory.dtype] = starts[memory] + round_up(size, unit)
    return starts, ends


def _joined(starts: list[int], size: int, dtype: DType, *arrays: Array) -> Array:
    whole = np.zeros(size, dtype)
    for start, array in zip(starts, arrays, strict=True):
        whole[start : start + array.size] = array.ravel()
    return whole


def joined_constants(k: Builder, constants: Sequence[Memory]) -> dict[Memory, list[Place]]:
    """One parameter for each type."""
    starts, ends = _side_by_side({x: x.size for x in constants}, LINE)
    buffers = {}
    for dtype, size in ends.items():
        own = [x for x in constants if x.dtype == dtype]
        make = functools.partial(_joined, [starts[x] for x in own], size, dtype)
        buffers[dtype] = k.parameter(Derived((size,), dtype, make, *own), dtype, size, Space.CONSTANT)
    return {x: [Place(buffers[x.dtype], starts[x])] for x in constants}


def shared_arrays(k: Builder, sizes: Mapping[Memory, int]) -> dict[Memory, Place]:
    """For so many elements of each tensor. A barrier must follow."""
    starts, ends = _side_by_side(sizes, VECTOR)
    buffers = {dtype: k.shared(dtype, size).buffer for dtype, size in ends.items()}
    for buffer in buffers.values():
        for lane in range(4):
            k.store(buffer, k.thread * 4 + lane, k.constant(0, buffer.register_type), k.thread < VECTOR // 4)
    return {x: Place(buffers[x.dtype], starts[x]) for x in sizes}


def outer_places(k: Builder, run: Sequence[Step], kept: Container[Memory]) -> dict[Memory, list[Place]]:
    """The parameters for what comes from outside the run, and for what is read after it."""
    read, written = (
        dict.fromkeys(x for step in run for x in step.tensors(space)) for space in (Space.INPUT, Space.OUTPUT)
    )
    spaces = {x: Space.INPUT for x in read if x not in written}
    spaces |= {x: Space.OUTPUT for x in written if x in kept or x not in read}
    buffers = {x: k.parameter(x, x.dtype, x.size, space) for x, space in spaces.items()}
    for memory, buffer in buffers.items():
        buffer.is_settled = isinstance(memory, StateMemory) and buffer.space is Space.INPUT
    return {x: [Place(buffer)] for x, buffer in buffers.items()}
