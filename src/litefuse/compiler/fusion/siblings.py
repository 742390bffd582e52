"""Makes one convolution of those that read the same image through the same window.

Their weights stand side by side, and the epilogue cuts the columns apart again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from litefuse._support.numeric import Array, Shape, round_up
from litefuse.compiler.fusion.fused_ops import FusedOp, with_parts
from litefuse.compiler.fusion.patterns import has_room
from litefuse.compiler.registry import Unfused, candidates
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.movement import Slice
from litefuse.ir.sizes.size import key_of
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import Epilogue, EpilogueOp
from litefuse.kernels.fused.parts import read_by, unshaped
from litefuse.kernels.gemm.packing import COLUMNS
from litefuse.kernels.views import Literal, Memory, View

MOST_SIBLINGS = 4
MOST_WEIGHTS, MOST_DENSE_WEIGHTS = 1 << 22, 1 << 18
"""Beyond, a launch hardly counts. The batch has no say, so that a model's plans share their weights."""


def join_siblings(fused_ops: list[FusedOp]) -> list[FusedOp]:
    """They run where the first of them did."""
    firsts = Counter(_key_of(next(with_parts([x])).task) for x in fused_ops)
    fused_ops = [part for x in fused_ops for part in _opened(x, firsts)]
    families: dict[Hashable, list[int]] = defaultdict(list)
    for position, fused_op in enumerate(fused_ops):
        if (key := _key_of(fused_op.task)) is not None:
            families[key].append(position)
    remaining = dict(enumerate(fused_ops))
    for positions in (x for x in families.values() if 1 < len(x) <= MOST_SIBLINGS):
        parts = [fused_ops[position] for position in positions]
        tasks = [part.task for part in parts]
        if _are_small(tasks) and has_room(task := _merged(tasks)):
            nodes = list(dict.fromkeys(node for part in parts for node in part.nodes))
            absorbed = {name: shape for part in parts for name, shape in part.absorbed.items()}
            placements = tuple(placement for part in parts for placement in part.placements)
            remaining[positions[0]] = FusedOp(task, nodes, absorbed, (), placements)
            for position in positions[1:]:
                del remaining[position]
    return list(remaining.values())


def _opened(fused_op: FusedOp, firsts: Mapping[Hashable, int]) -> Iterator[FusedOp]:
    """Its parts, if it starts with a sibling and would run as separate kernels anyway."""
    key = _key_of(next(with_parts([fused_op])).task) if fused_op.parts else None
    if key is not None and firsts[key] > 1 and isinstance(candidates(fused_op.task).accepted[0], Unfused):
        yield from (each for part in fused_op.parts for each in _opened(part, firsts))
    else:
        yield fused_op


def _key_of(task: Task) -> Hashable | None:
    """What siblings share. None unless it is a convolution of floats that reads nothing but its image."""
    if not (isinstance(task.op, Conv) and task.capabilities.is_gpu) or task.op.as_bytes:
        return None
    image, *constants = task.inputs
    is_plain = read_by(task) == [unshaped(image)] and constants[0].shape[3] == image.shape[3]
    if not (
        is_plain and constants[0].constant and all(x.constant or isinstance(x, Literal) for x in constants)
    ):
        return None
    sizes = tuple(map(key_of, (*image.shape, *(n for pair in task.op.window.padding for n in pair))))
    window = replace(task.op.window, padding=((0, 0), (0, 0)))
    return replace(task.op, window=window), unshaped(image), sizes, task.fp16, _values(constants[0]).dtype


def _values(view: View) -> Array:
    if isinstance(view, Literal):
        return np.full(view.shape, view.number, view.dtype)
    assert view.constant and view.constant.contents
    return view.constant.contents().reshape(view.shape)


def _are_small(tasks: Sequence[Task]) -> bool:
    most = MOST_DENSE_WEIGHTS if tasks[0].op.name == "fully_connected" else MOST_WEIGHTS
    return sum(math.prod(task.inputs[1].shape) for task in tasks) <= most


def _merged(tasks: Sequence[Task]) -> Task:
    first, tasks = tasks[0], sorted(tasks, key=lambda task: task.shape[3] % COLUMNS > 0)
    starts = list(accumulate((round_up(task.shape[3], COLUMNS) for task in tasks[:-1]), initial=0))
    columns = starts[-1] + tasks[-1].shape[3]
    filters = _side_by_side((columns, *first.inputs[1].shape[1:]), starts, [x.inputs[1] for x in tasks])
    biased = {start: task.inputs[2] for start, task in zip(starts, tasks, strict=True) if task.inputs[2:]}
    bias = [_side_by_side((columns,), list(biased), list(biased.values()))] if biased else []
    whole = Epilogue([])
    for start, task in zip(starts, tasks, strict=True):
        whole.ops.append(EpilogueOp(Slice((0, 0, 0, start), (1, 1, 1, 1), task.shape), [0], task.shape))
        (own,), shift = task.outputs, len(whole.ops)
        whole.ops += [
            x._replace(inputs=[y + shift if isinstance(y, int) else y for y in x.inputs]) for x in own.ops
        ]
        whole.destinations += [x._replace(result=x.result + shift) for x in own.destinations]
    inputs, shape = [first.inputs[0], filters, *bias], (*first.shape[:3], columns)
    return Task(first.op, inputs, [whole], shape, first.capabilities, first.fp16)


def _side_by_side(shape: Shape, starts: Sequence[int], constants: Sequence[View]) -> Memory:
    parts = list(map(_values, constants))
    whole = np.zeros(shape, np.result_type(*parts))
    for start, part in zip(starts, parts, strict=True):
        whole[start : start + len(part)] = part
    return Memory(shape, whole.dtype, lambda: whole)
