"""The parts of executables as JSON. Reading makes objects of the classes listed here, and no others.

A list whose first item is a string is tagged by it. Expressions and buffers, which are shared, are numbers in
tables.
"""

import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from litefuse._support.numeric import dtype_name
from litefuse.ir import Check, Handle, Origin, TensorType, VariableTensor
from litefuse.lang import Expr, Type, cluster_ir, ir, tensor_maps
from litefuse.lang.expr import Pool
from litefuse.runtime.executable import Executable, Outline, Rewrite, Segment
from litefuse.runtime.plan import Home, Launch, Plan, Region, Result, Weight

_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(Executable, Outline, Rewrite, Segment, Home, Launch, Plan, Region, Result, Weight),
        *(Check, Handle, Origin, TensorType, VariableTensor, Type, *vars(ir).values()),
        *(*vars(cluster_ir).values(), *vars(tensor_maps).values()),
    )
    if isinstance(each, type) and each.__module__.startswith("litefuse.") and each not in (Expr, ir.Kernel)
}
_NESTED = (list, dict)
_PLAIN = frozenset([int, str, bool, float, type(None)])


def fields_of(thing: Any) -> dict[str, Any]:
    return {name: getattr(thing, name) for name in _field_names(thing.__class__)}


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind._fields


class Encoder:
    def __init__(self, shared: Sequence[object] = ()) -> None:
        """The shared objects are written as their positions."""
        self._shared = {id(each): number for number, each in enumerate(shared)}
        self._met: set[Expr] = set()

    def encode(self, thing: Any) -> Any:
        """Raises TypeError for what it doesn't know."""
        kind = type(thing)
        if kind is tuple or kind is list:
            return self._tagged(kind, thing)
        if kind in _PLAIN:
            return thing
        if kind is Expr:
            self._met.add(thing)
            return ["expr", thing.serial]
        if id(thing) in self._shared:
            return ["shared", self._shared[id(thing)]]
        if _CLASSES.get(kind.__name__) is kind:
            if isinstance(thing, enum.Enum):
                return [kind.__name__, thing.name]
            return self._tagged(kind, thing if isinstance(thing, tuple) else fields_of(thing).values())
        if kind is dict:
            if not all(type(key) is str for key in thing):
                return ["dict", self.encode(list(thing)), self.encode(list(thing.values()))]
            return {name: self.encode(each) for name, each in thing.items()}
        if isinstance(thing, np.dtype):
            return ["dtype", dtype_name(thing)]
        if isinstance(thing, np.integer | np.bool_):
            return thing.item()
        raise TypeError(f"a {kind.__name__} can't be stored")

    def _tagged(self, kind: type, items: Iterable[Any]) -> list[Any]:
        encoded = [kind.__name__]
        for item in items:
            encoded.append(item if type(item) in _PLAIN else self.encode(item))
        return encoded

    def expressions(self) -> list[list[Any]]:
        """Those met so far and their arguments, in the order of their making, which sums are sorted by."""
        pending = list(self._met)
        while pending:  # a long sum is too deep for recursion
            unmet = set(pending.pop().args) - self._met
            self._met |= unmet
            pending += unmet
        return [
            [x.serial, x.op, x.type.name, [arg.serial for arg in x.args], self.encode(x.value), x.low, x.high]
            for x in sorted(self._met, key=lambda x: x.serial)
        ]


class Decoder:
    def __init__(self, shared: Sequence[object] = (), expressions: Sequence[list[Any]] = ()) -> None:
        self._shared = shared
        self._expressions: dict[int, Expr] = {}
        # Through a pool, since a renderer finds an expression by making it again.
        pool, made = Pool(), self._expressions
        for serial, op, kind, arguments, value, low, high in expressions:
            args = tuple([made[number] for number in arguments])
            made[serial] = pool.make(op, Type[kind], args, self.decode(value), low, high)

    def decode(self, data: Any) -> Any:
        if type(data) is dict:
            return {name: self.decode(x) if type(x) in _NESTED else x for name, x in data.items()}
        if type(data) is not list:
            return data
        tag = data[0]
        match tag:
            case "expr":
                return self._expressions[data[1]]
            case "shared":
                return self._shared[data[1]]
            case "dtype":
                return np.dtype(data[1])
        items = [self.decode(x) if type(x) in _NESTED else x for x in data[1:]]
        match tag:
            case "tuple":
                return tuple(items)
            case "list":
                return items
            case "dict":
                return dict(zip(*items, strict=True))
        kind = _CLASSES[tag]
        if isinstance(kind, enum.EnumMeta):
            return kind[items[0]]
        return (
            kind(*items)
            if issubclass(kind, tuple)
            else kind(**dict(zip(_field_names(kind), items, strict=True)))
        )
