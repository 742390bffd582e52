"""How a kernel reads its inputs. Fusing a producer into it is handing it another kind of view."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from litefuse._support.numeric import Array, DType, Shape, dtype_name, widened
from litefuse.ir.formula import MAX_UNROLLED, Formula, Math, Scalar
from litefuse.ir.ops.elementwise import Elementwise, broadcast_coordinates
from litefuse.ir.sizes import is_fixed
from litefuse.lang import Builder, Expr, Operand, Space, Type
from litefuse.lang.packed_bytes import to_integer


def register_type(dtype: DTypeLike) -> Type:
    return Type(dtype_name(widened(dtype)))


def _is_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())


class Index:
    """An element of a dense tensor, as coordinates in any shape of that tensor's size."""

    __slots__ = ("_coordinates", "_k", "_shape")

    def __init__(self, k: Builder, shape: Shape, coordinates: Sequence[Operand]) -> None:
        self._k = k
        self._shape = shape
        self._coordinates = [x if type(x) is Expr else k.pool.wrap(x) for x in coordinates]

    @property
    def offset(self) -> Expr:
        if len(self._shape) == 1:
            return self._coordinates[0]
        return self._k.ravel(self._coordinates, self._shape)

    def within(self, shape: Shape) -> list[Expr]:
        """The same element's coordinates in another shape. Only axes that split or merge cost anything."""
        if shape == self._shape:
            return self._coordinates
        k, key = self._k, ("regroup", self._shape, shape)
        groups = k.pool.memo.get(key)
        if groups is None:
            groups = k.pool.memo[key] = _regrouped(self._shape, shape)
        result: list[Expr] = []
        for axes, old, new in groups:
            if len(axes) == 1:
                flat = self._coordinates[axes[0]]
            else:
                flat = k.ravel([self._coordinates[axis] for axis in axes], old) if axes else k.pool.zero
            result += [flat] if len(new) == 1 else k.unravel(flat, new)
        return result


def _regrouped(old: Shape, new: Shape) -> list[tuple[list[int], Shape, Shape]]:
    """The shortest runs of old axes that hold as many elements as a run of new ones, and both runs' sizes."""
    groups = []
    axes, start = [axis for axis, size in enumerate(old) if size != 1], 0
    for stop in range(1, len(new) + 1):
        run = new[start:stop]
        products = list(accumulate((old[axis] for axis in axes), operator.mul, initial=1))
        if math.prod(run) in products or stop == len(new):
            count = products.index(math.prod(run)) if stop < len(new) else len(axes)
            groups.append((axes[:count], tuple(old[axis] for axis in axes[:count]), run))
            axes, start = axes[count:], stop
    return groups


class View:
    """It is no `ABC`, which would slow down the many tests of a view's class."""

    shape: Shape

    @abstractmethod
    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        """An element. Where the condition fails the index may be anything, and so may the result."""

    @property
    def constant(self) -> Memory | None:
        """The constant that it is, perhaps in another shape."""
        return None

    @property
    def data(self) -> Array | None:
        """A constant's values. Equal layers share no kernels once a family reads these: prefer `fact`."""
        constant = self.constant
        return constant.inspected().reshape(self.shape) if constant else None

    def fact(self, question: Callable[[Array], bool]) -> bool:
        """What a module's function says of a constant's values, in any shape; False of any other view."""
        constant = self.constant
        if constant and question not in constant.facts:
            constant.facts[question] = constant.answer(question)
        return constant is not None and constant.facts[question]

    @property
    def is_finite(self) -> bool:
        """Whether it is known to hold no NaN or infinity."""
        return self.fact(_is_finite)

    @property
    def cost(self) -> int:
        """How many loads one element takes."""
        return 1

    def at(self, k: Builder, shape: Shape, coordinates: Sequence[Operand], where: Operand = True) -> Expr:
        """The element at these coordinates in this shape, or zero where the condition fails."""
        wanted = k.pool.wrap(where)
        value = self.read(k, Index(k, shape, coordinates), wanted)
        return value if wanted is k.pool.true else k.select(wanted, value, 0)


@dataclass(eq=False)
class Memory(View):
    """A tensor on the device."""

    shape: Shape
    dtype: DType
    contents: Callable[[], Array] | None = None
    """For constants. It is a function so that only the chosen kernels' weights get packed."""
    facts: dict[Callable[[Array], bool], bool] = field(default_factory=dict, init=False, repr=False)
    was_read: bool = field(default=False, init=False, repr=False)
    """Whether a kernel may depend on more of its values than the facts."""
    _forms: dict[Hashable, Memory] = field(default_factory=dict, init=False, repr=False)

    @property
    def constant(self) -> Memory | None:
        return self if self.contents else None

    def form(
        self, layout: Hashable, shape: Shape, dtype: DType, pack: Callable[[Array], Array], label: str = ""
    ) -> Memory:
        """The constant as `pack` lays it out. All who name that layout get the same."""
        if layout not in self._forms:
            self._forms[layout] = Derived(shape, dtype, pack, self, label=label)
        return self._forms[layout]

    def inspected(self) -> Array:
        assert self.contents
        self.was_read = True
        return self.contents()

    def answer(self, question: Callable[[Array], bool]) -> bool:
        assert self.contents
        return question(self.contents())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        buffer = k.parameters.get(self) or k.parameter(
            self, self.dtype, self.size, Space.CONSTANT if self.contents else Space.INPUT
        )
        if buffer.size == 0:
            return k.load(buffer, 0, False)
        offset = index.offset
        is_harmless = self.contents is not None and offset.low >= 0 and offset.high < buffer.size
        return k.load(buffer, offset, k.pool.true if is_harmless else where)

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        k.store(k.parameter(self, self.dtype, self.size, Space.OUTPUT), index.offset, value, where)


class StateMemory(Memory):
    """Only a plan's last kernels write it, so the others may read it while an earlier one still runs."""

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        k.parameter(self, self.dtype, self.size, Space.INPUT).is_settled = True
        return super().read(k, index, where)


class Derived(Memory):
    """A constant that a function makes from others' values and nothing else, such as packed weights."""

    def __init__(
        self, shape: Shape, dtype: DType, make: Callable[..., Array], *sources: Memory, label: str = ""
    ) -> None:
        """A label says which layout of its source it is."""
        values = [source.contents for source in sources if source.contents]
        assert len(values) == len(sources)
        super().__init__(shape, dtype, lambda: make(*(each() for each in values)))
        self.sources, self.label, self._make = sources, label, make

    def of(self, *sources: Memory) -> Derived:
        """The same, from an equal layer's constants."""
        return Derived(self.shape, self.dtype, self._make, *sources, label=self.label)

    def inspected(self) -> Array:
        return self._make(*(source.inspected() for source in self.sources))

    def answer(self, question: Callable[[Array], bool]) -> bool:
        return question(self.inspected())


@dataclass(eq=False)
class Literal(View):
    """A constant with one element, which stands in the source."""

    shape: Shape
    number: complex
    dtype: DTypeLike = np.float32

    @property
    def cost(self) -> int:
        return 0

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return k.constant(self.number, register_type(self.dtype))


@dataclass(eq=False)
class Reshaped(View):
    shape: Shape
    inner: View

    @property
    def constant(self) -> Memory | None:
        return self.inner.constant

    @property
    def cost(self) -> int:
        return self.inner.cost

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return self.inner.read(k, index, where)


class Widened(Reshaped):
    """Constant floats that the file holds as fp16, and the device too."""


@dataclass(eq=False)
class Computed(View):
    """A formula's output, computed where it is read."""

    shape: Shape
    op: Formula
    inputs: Sequence[View]

    @functools.cached_property
    def cost(self) -> int:
        return self.op.likely_reads * sum(
            view.cost for view in self.inputs[: None if self.op.likely_reads == 1 else 2]
        )

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        if isinstance(self.op, Elementwise):
            operands = [read_broadcast(k, view, index, self.shape, where) for view in self.inputs]
            return k.value(self.op.compute(KernelMath(k), *operands))
        sources = [ViewSource(k, view, where) for view in self.inputs]
        return k.value(self.op.element(KernelMath(k), index.within(self.shape), *sources))


def read_broadcast(k: Builder, view: View, index: Index, shape: Shape, where: Expr) -> Expr:
    """An operand's element for one element of a result of this shape."""
    if math.prod(view.shape) != math.prod(shape):
        index = Index(k, view.shape, broadcast_coordinates(index.within(shape), view.shape))
    return view.read(k, index, where)


class ViewSource:
    def __init__(self, k: Builder, view: View, wanted: Expr) -> None:
        self._k = k
        self._view = view
        self._wanted = wanted
        self.shape = view.shape

    @property
    def is_finite(self) -> bool:
        return self._view.is_finite

    def __call__(self, *at: Scalar, where: Scalar = True) -> Scalar:
        k = self._k
        value = self._view.read(k, Index(k, self.shape, at), self._wanted & where)
        return value if where is True else k.select(where, value, 0)


class KernelMath(Math):
    """Lets a formula trace device code."""

    def __init__(self, k: Builder) -> None:
        self._k = k

    def call(self, function: str, *arguments: Scalar) -> Scalar:
        return self._k.call(function, *arguments)

    def where(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        return self._k.select(condition, a, b)

    def min(self, a: Scalar, b: Scalar) -> Scalar:
        return self._k.min(a, b)

    def max(self, a: Scalar, b: Scalar) -> Scalar:
        return self._k.max(a, b)

    def equal(self, a: Scalar, b: Scalar) -> Scalar:
        return self._k.value(a).equals(b)

    def constant(self, number: builtins.complex, dtype: DTypeLike) -> Scalar:
        return self._k.constant(np.asarray(number, dtype).item(), register_type(dtype))

    def kind(self, value: Scalar) -> str:
        return self._k.value(value).type.dtype.kind

    def complex(self, real: Scalar, imaginary: Scalar) -> Scalar:
        return self._k.complex(real, imaginary)

    def parts(self, value: Scalar) -> tuple[Scalar, Scalar]:
        return self._k.parts(value)

    def bitcast(self, value: Scalar, dtype: DTypeLike) -> Scalar:
        return self._k.bitcast(value, register_type(dtype))

    def half_bits(self, value: Scalar) -> Scalar:
        return self._k.half_bits(value)

    def half_from_bits(self, bits: Scalar) -> Scalar:
        return self._k.half_from_bits(bits)

    def _convert(self, value: Scalar, dtype: DType) -> Scalar:
        return self._k.cast(value, register_type(dtype))

    def to_integer(self, value: Scalar) -> Scalar:
        return to_integer(self._k, self._k.value(value))

    def to_index(self, value: Scalar) -> Scalar:
        return self._k.cast(value, Type.INDEX)

    def fold(
        self, count: int, start: Sequence[Scalar], step: Callable[..., Sequence[Scalar]]
    ) -> Sequence[Scalar]:
        if is_fixed(count) and count <= MAX_UNROLLED:
            return super().fold(count, start, step)
        state = [self._k.variable(value) for value in start]
        for i in self._k.range(count, unroll=8):
            for variable, value in zip(state, step(i, *(variable.get() for variable in state)), strict=True):
                variable.set(value)
        return [variable.get() for variable in state]

    def fold_some(self, count: Scalar, most: int, start: Scalar, step: Callable[..., Scalar]) -> Scalar:
        state = self._k.variable(start)
        for i in self._k.repeat(self.clip(count, 0, most), unroll=4):
            state.set(step(i, state.get()))
        return state.get()
