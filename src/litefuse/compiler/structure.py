"""What a task is, apart from which tensors it works on and where in them it starts."""

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from litefuse.ir import Op
from litefuse.ir.ops.movement import Slice
from litefuse.ir.sizes.size import Size, key_of
from litefuse.kernels.byte_memory import ByteMemory
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import Epilogue
from litefuse.kernels.views import Computed, Memory, Reshaped, View

_SEQUENCES = tuple, list
SMALL_ARRAY = 4096
"""In bytes. A larger array inside an operator equals only itself."""


class Structure(NamedTuple):
    key: Hashable
    """Tasks with equal keys and offsets have equal kernels, unless a family looks at constants' values."""
    memories: list[Memory]
    offsets: tuple[int, ...]
    """Where its slices and its parts of concats start."""


def structure_of(task: Task) -> Structure:
    """The key holds while the task lives, since what it doesn't understand goes by identity."""
    offsets: list[int] = []

    def taken_out(offset: int) -> int:
        offsets.append(offset)
        return 0

    walk = _Walk()
    key = walk.key(with_offsets(task, taken_out))
    return Structure(key, list(walk.memories), tuple(offsets))


def with_offsets(task: Task, change: Callable[[int], int]) -> Task:
    """A copy with other offsets. `change` gets them in the order of `Structure.offsets`."""

    def offset(old: int) -> int:
        return old if isinstance(old, Size) else change(int(old))

    def operator(op: Any) -> Any:
        if isinstance(op, FusionPattern):
            return replace(op, parts=tuple(with_offsets(part, change) for part in op.parts))
        return replace(op, starts=tuple(map(offset, op.starts))) if type(op) is Slice else op

    def view(old: View) -> View:
        if isinstance(old, Computed):
            return replace(old, op=operator(old.op), inputs=list(map(view, old.inputs)))
        return replace(old, inner=view(old.inner)) if isinstance(old, Reshaped) else old

    def epilogue(old: Epilogue) -> Epilogue:
        destinations = [
            x._replace(part=x.part._replace(start=offset(x.part.start))) if x.part else x
            for x in old.destinations
        ]
        ops = [x._replace(inputs=[y if isinstance(y, int) else view(y) for y in x.inputs]) for x in old.ops]
        return replace(old, destinations=destinations, ops=ops)

    inputs, outputs = list(map(view, task.inputs)), list(map(epilogue, task.outputs))
    return replace(task, op=operator(task.op), inputs=inputs, outputs=outputs, notes={})


class _Walk:
    def __init__(self) -> None:
        self.memories: dict[Memory, int] = {}
        self._functions: dict[object, Hashable] = {}

    def key(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is int or kind is str or thing is None:
            return thing
        if isinstance(thing, _SEQUENCES):
            key: list[Hashable] = [kind]
            for each in thing:
                key.append(each if type(each) is int else self.key(each))
            return tuple(key)
        if isinstance(thing, Memory):
            number = self.memories.setdefault(thing, len(self.memories))
            zero = thing.zero if isinstance(thing, ByteMemory) else None
            return kind, number, self.key(thing.shape), thing.dtype.str, thing.contents is None, zero
        if kind is Task:
            return self.key([getattr(thing, x) for x in _fields(Task) if x not in ("capabilities", "notes")])
        if kind in (bool, float, complex, range, bytes):
            return kind, repr(thing)  # NaN then equals itself, and the two zeros differ
        if kind is Size:
            return kind, key_of(thing)
        if isinstance(thing, np.dtype):
            return np.dtype, thing.str
        if isinstance(thing, np.ndarray | np.generic) and thing.nbytes <= SMALL_ARRAY:
            return kind, thing.dtype.str, thing.shape, thing.tobytes()
        if kind is types.FunctionType:
            return self._function(thing)
        if kind is functools.partial:
            return kind, self.key((thing.func, thing.args, list(thing.keywords.items())))
        if kind.__module__.startswith("litefuse.") and not isinstance(thing, enum.Enum):
            if isinstance(thing, Op):
                return kind, self.key(list(vars(thing).items()))
            if dataclasses.is_dataclass(kind):
                return kind, *[self.key(getattr(thing, name)) for name in _fields(kind)]
        return object, id(thing)

    def _function(self, function: Any) -> Hashable:
        if function not in self._functions:
            self._functions[function] = function  # for one that captures itself
            if function.__globals__.get("__name__", "").startswith("litefuse."):
                captured = [cell.cell_contents for cell in function.__closure__ or ()]
                defaults = function.__defaults__, list((function.__kwdefaults__ or {}).items())
                self._functions[function] = id(function.__code__), self.key((captured, defaults))
        return self._functions[function]


@functools.cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
