"""What a family of kernels is given, and what it answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from litefuse._support.numeric import DType, Shape
from litefuse.ir import Op
from litefuse.kernels.epilogue import Epilogue
from litefuse.kernels.views import Memory, View
from litefuse.lang import Builder, Capabilities


class Refusal(Exception):
    """A sentence on why a family can't take a task."""


def insist(condition: bool, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


@dataclass(frozen=True)
class FusionPattern(ABC):
    """A chain of tasks that one kernel may run. Each one's result is read by the next alone."""

    parts: tuple[Task, ...]
    length: ClassVar[int]
    keeps_other_results: ClassVar[bool] = False
    """Whether a part may have further results, which are read only after the chain."""

    @property
    def name(self) -> str:
        return "+".join(part.op.name for part in self.parts)

    @classmethod
    @abstractmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        """Whether a chain of `length` tasks is of this kind."""


@dataclass(eq=False)
class Task:
    """One operator, with its fused neighbours hidden in its views and epilogues."""

    op: Op | FusionPattern
    inputs: Sequence[View]
    outputs: Sequence[Epilogue]
    shape: Shape
    """Of the first output."""
    capabilities: Capabilities
    fp16: bool
    notes: dict[type, Any] = field(default_factory=dict)
    """What families have worked out about the task, and share."""
    reads_wide: bool | None = None
    """Which of two layouts its weights must have, if a model holds that one already."""
    has_company: bool = False
    """Of a convolution: whether kernels of other branches may run beside its own."""

    @property
    def storage(self) -> DType:
        return np.dtype(np.float16 if self.fp16 else np.float32)


class Candidate(ABC):
    """A family of kernels. It is a frozen dataclass whose fields are what there is to tune."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def propose(cls, task: Task) -> Iterable[Candidate]:
        """The settings that can run the task on its device. Raises Refusal."""

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        """The first so many of those, in order of preference. Raises Refusal."""
        return by_preference(cls.propose(task), task)[:count]

    @classmethod
    def least_estimate(cls, task: Task) -> float:
        """Microseconds that no setting beats, if that is quick to tell. Raises Refusal."""
        return 0.0

    def estimate(self, task: Task) -> float:
        """A guess at its microseconds, to order candidates by. Equal ones keep the registry's order."""
        return 0.0

    def is_default(self, task: Task) -> bool:
        """Whether its estimate may get it chosen. If not, only a measurement does."""
        return True

    def code_size(self, task: Task) -> float:
        """Roughly its instructions as written. The largest are traced first, to be compiled meanwhile."""
        return 0.0

    def wants_wide(self, task: Task) -> bool:
        """Whether it is faster with its weights in runs of a whole cache line, than of half a line."""
        return False

    def own_weights(self, task: Task) -> Memory | None:
        """The form that it reads its layer's weights in, if other families can't share that."""
        return None

    def inner_tasks(self, task: Task) -> Sequence[Task]:
        """What it hands on to other families, so that their estimates can be fitted to that too."""
        return ()

    @abstractmethod
    def trace(self, task: Task) -> Sequence[Builder]:
        """The kernels to launch, in order."""


def by_preference(proposed: Iterable[Candidate], task: Task) -> list[Candidate]:
    """By estimate and then as they come, but those that are no default last."""
    return sorted(proposed, key=lambda each: (not each.is_default(task), each.estimate(task)))
