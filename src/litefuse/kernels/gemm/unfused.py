"""A convolution whose input was to be computed inside it, as two kernels after all.

The compiler fuses a prologue by a rule of thumb. This family lets estimates, or the tuner, overrule that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from litefuse.ir.ops.elementwise import Elementwise
from litefuse.kernels.byte_memory import ByteMemory
from litefuse.kernels.candidate import Candidate, Refusal, Task
from litefuse.kernels.cost import least_microseconds
from litefuse.kernels.epilogue import plain_epilogue
from litefuse.kernels.gemm.families import MATMULS
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.pointwise import Pointwise
from litefuse.kernels.ranking import likeliest
from litefuse.kernels.views import Computed, Memory, Reshaped
from litefuse.lang import Builder

PROLOGUES_OFFERED, MATMULS_OFFERED = 4, 12
CHEAP_LOADS = 4
"""An input of so few loads for each element stays a prologue, unless a measurement says otherwise."""


@dataclass(frozen=True)
class UnfusedPrologue(Candidate):
    prologue: Candidate
    matmul: Candidate
    name = "unfused"

    @classmethod
    def propose(cls, task: Task) -> Iterator[UnfusedPrologue]:
        first, second = split_prologue(task)
        matmuls = likeliest(MATMULS, second, MATMULS_OFFERED)
        for prologue in likeliest([Pointwise], first, PROLOGUES_OFFERED):
            yield from (cls(prologue, matmul) for matmul in matmuls)

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        if count > 1:
            return super().likeliest(task, count)
        first, second = split_prologue(task)
        return list(map(cls, likeliest([Pointwise], first, 1), likeliest(MATMULS, second, 1)))

    @classmethod
    def least_estimate(cls, task: Task) -> float:
        return len(split_prologue(task)) * least_microseconds(task.capabilities)

    def is_default(self, task: Task) -> bool:
        return task.inputs[0].cost > CHEAP_LOADS and self.matmul.is_default(split_prologue(task)[1])

    def estimate(self, task: Task) -> float:
        first, second = split_prologue(task)
        return self.prologue.estimate(first) + self.matmul.estimate(second)

    def code_size(self, task: Task) -> float:
        first, second = split_prologue(task)
        return max(self.prologue.code_size(first), self.matmul.code_size(second))

    def wants_wide(self, task: Task) -> bool:
        return self.matmul.wants_wide(task)

    def inner_tasks(self, task: Task) -> Sequence[Task]:
        return split_prologue(task)

    def trace(self, task: Task) -> Sequence[Builder]:
        first, second = split_prologue(task)
        return [*self.prologue.trace(first), *self.matmul.trace(second)]


def split_prologue(task: Task) -> tuple[Task, Task]:
    """The producer's task, and the convolution's."""
    if UnfusedPrologue not in task.notes:
        image, *others = task.inputs
        view = image.inner if isinstance(image, Reshaped) else image
        if not isinstance(view, Computed) or (isinstance(view.op, Elementwise) and view.cost <= 1):
            raise Refusal("its input takes no more than a load")
        stored, operands = Memory(view.shape, task.storage), as_gemm(task).as_bytes
        if operands and task.capabilities.prefers_bytes:
            stored = ByteMemory(view.shape, np.dtype(np.uint8), zero=operands.zero)
        task.notes[UnfusedPrologue] = (
            Task(view.op, view.inputs, [plain_epilogue(stored)], view.shape, task.capabilities, task.fp16),
            replace(task, inputs=[Reshaped(image.shape, stored), *others], notes={}),
        )
    split: tuple[Task, Task] = task.notes[UnfusedPrologue]
    return split
