"""Traces the values, memory accesses and control flow that every device has."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

import numpy as np
from numpy.typing import DTypeLike

from litefuse.errors import UnsupportedError
from litefuse.ir.sizes import bounds, hint
from litefuse.lang import cluster_ir, indices, ir, scalars
from litefuse.lang.capabilities import Capabilities
from litefuse.lang.expr import Expr, Operand, Pool
from litefuse.lang.ir import Buffer, Space
from litefuse.lang.schedule import constant_loads, postorder, schedule
from litefuse.lang.tensor_maps import TensorMap
from litefuse.lang.types import INT_MAX, INTEGERS, Type

SMALL_KERNEL = 150
"""Threads for each compute unit."""


class Variable:
    """A register that changes."""

    def __init__(self, builder: Tracer, name: str, type: Type) -> None:
        self._builder = builder
        self.name = name
        self.type = type

    def get(self) -> Expr:
        k = self._builder
        value = k.pool.make("variable", self.type, (), (self.name, k.fresh("")))
        k.evaluate([value])
        return value

    def set(self, value: Operand) -> None:
        self._builder.emit(ir.Assign(self.name, self._builder.typed(value, self.type), "set"))

    def add(self, value: Operand) -> None:
        if self.type in INTEGERS:  # += doesn't wrap around in C
            self.set(self.get() + value)
        else:
            self._builder.emit(ir.Assign(self.name, self._builder.typed(value, self.type), "add"))


class Shared:
    """A flat array that a group's threads share."""

    def __init__(self, builder: Tracer, buffer: Buffer) -> None:
        self._builder = builder
        self.buffer = buffer

    def __getitem__(self, index: Operand) -> Expr:
        value = self._builder.load(self.buffer, index)
        self._builder.evaluate([value])
        return value

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._builder.store(self.buffer, index, value)

    def atomic(self, op: ir.AtomicOp, index: Operand, value: Operand) -> None:
        """A barrier must part it from another op on the element, and from its loads and stores."""
        k = self._builder
        if op not in get_args(ir.AtomicOp):
            raise ValueError(f"an atomic operation is one of {get_args(ir.AtomicOp)}, not {op!r}")
        if self.buffer.dtype != np.uint32:
            raise TypeError(f"atomic operations need an array of uint32, not of {self.buffer.dtype}")
        k.emit(ir.Atomic(op, self.buffer, k.typed(index, Type.INDEX), k.typed(value, Type.U32)))
        k.forget_shared()


class Tracer:
    """Traces one kernel. Everything is scalar: the scheduler joins neighbouring accesses into vectors."""

    def __init__(
        self,
        capabilities: Capabilities,
        spends_registers: bool = False,
        streams_constants: bool = False,
        launches_early: bool | None = None,
    ) -> None:
        """`spends_registers` is for kernels whose time is that of their loads, when the grid is small.

        With `launches_early`, the next kernel may start before our wait for earlier ones. Small grids do so.
        """
        self.capabilities, self._spends_registers = capabilities, spends_registers
        self._streams_constants, self._launches_early = streams_constants, launches_early
        self.leaves_room = self.leaves_registers = self.spreads = self.starts_late = False
        self.pool = Pool()
        self.parameters: dict[Hashable, Buffer] = {}
        self._sources: dict[Buffer, ir.Source] = {}
        """Of the parameters, which have one version."""
        self._shared: dict[Hashable, Buffer] = {}
        self._blocks: list[list[ir.Statement]] = [[]]
        self._names = itertools.count()
        self._shared_version = 0
        self._threads = self._groups = 1
        self.cluster, self.tensor_maps = 1, list[TensorMap]()
        self._uses_subgroups = False
        self._bit_fields: dict[Expr, tuple[Expr, Expr, int, bool]] = {}

    def grid(self, threads: int, *groups: int) -> list[Expr]:
        """Set the launch size. Returns this group's coordinates, of which the last runs fastest."""
        self._threads, self._groups = threads, math.prod(groups)
        return self.unravel(self.group, groups)

    @property
    def group(self) -> Expr:
        """This group's number in the grid."""
        return self.pool.symbol("group", Type.INDEX, 0, _last(self._groups))

    @property
    def thread(self) -> Expr:
        """This thread's number in its group."""
        return self.pool.symbol("thread", Type.INDEX, 0, self._threads - 1)

    def in_thread(self, index: Expr, thread: Expr) -> Expr:
        """What an index is in another thread of the group. It must follow from the thread's number."""
        return indices.substitute(index, self.thread, thread)

    def unravel(self, flat: Expr, shape: Sequence[int]) -> list[Expr]:
        """The coordinates of an offset in a dense array."""
        coordinates = []
        for size in shape[:0:-1]:
            flat, coordinate = divmod(flat, size)
            coordinates.append(coordinate)
        return [flat, *reversed(coordinates)] if shape else []

    def ravel(self, coordinates: Sequence[Expr], shape: tuple[int, ...]) -> Expr:
        """The reverse of `unravel`."""
        return indices.ravel(self.pool, coordinates, shape)

    def finish(self) -> ir.Kernel:
        if not self.capabilities.int64 and self.pool.uses(Type.I64, Type.U64):
            raise UnsupportedError("the device has no 64-bit integers")
        if not self.capabilities.float64 and self.pool.uses(Type.F64):
            raise UnsupportedError("the device has no float64")
        # Small kernels queue up several deep. Large ones would then crowd onto the units that are free first.
        is_small = self._threads * hint(self._groups) < SMALL_KERNEL * self.capabilities.compute_units
        is_early = is_small if self._launches_early is None else self._launches_early
        body = schedule(self._blocks[0], self.capabilities, is_early)
        for buffer in _swizzled_buffers(body):
            buffer.is_swizzled = True
        parameters, uniforms = list(self.parameters.values()), list(self.pool.uniforms)
        self.pool.memo.clear()
        kernel = ir.Kernel(
            parameters, list(self._shared.values()), body, self._threads, self._groups, uniforms
        )
        kernel.subgroup_size = self.capabilities.subgroup_size if self._uses_subgroups else 1
        kernel.is_alone = self._spends_registers and hint(self._groups) <= self.capabilities.compute_units
        kernel.starts_late = self.starts_late
        kernel.streams_constants, kernel.leaves_room = self._streams_constants, self.leaves_room
        kernel.cluster, kernel.tensor_maps, kernel.spreads = self.cluster, self.tensor_maps, self.spreads
        kernel.leaves_registers = self.leaves_registers
        return kernel

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._names)}"

    def emit(self, statement: ir.Statement) -> None:
        self._blocks[-1].append(statement)

    def emit_for_subgroup(self, statement: ir.Statement) -> None:
        self._uses_subgroups = True
        self.emit(statement)

    # Values

    def value(self, operand: Operand) -> Expr:
        return self.pool.wrap(operand)

    def constant(self, number: builtins.complex, type: Type) -> Expr:
        return self.pool.constant(number, type)

    def typed(self, operand: Operand, type: Type) -> Expr:
        """An operand that must be of this type; an index may stand for any integer."""
        value = self.pool.wrap(operand, type)
        if value.type is type:
            return value
        if not (value.type is Type.INDEX and type in INTEGERS):
            raise TypeError(f"a value of type {value.type.value} stands where {type.value} is needed")
        return scalars.cast(value, type)

    def select(self, condition: Operand, a: Operand, b: Operand) -> Expr:
        return scalars.select(self.pool.wrap(condition), a, b)

    def min(self, a: Operand, b: Operand) -> Expr:
        return (
            scalars.extreme("min", a, b) if isinstance(a, Expr) else scalars.extreme("min", self.value(b), a)
        )

    def max(self, a: Operand, b: Operand) -> Expr:
        return (
            scalars.extreme("max", a, b) if isinstance(a, Expr) else scalars.extreme("max", self.value(b), a)
        )

    def cast(self, value: Operand, type: Type) -> Expr:
        return scalars.cast(self.value(value), type)

    def bitcast(self, value: Expr, type: Type) -> Expr:
        return scalars.bitcast(value, type)

    def is_finite(self, value: Expr) -> Expr:
        """Of a float32. It goes by the bits, since a compiler may assume that every float is."""
        return (self.bitcast(self.typed(value, Type.F32), Type.U32) & 0x7FFFFFFF) < 0x7F800000

    def half_bits(self, value: Operand) -> Expr:
        """The bits of the nearest float16, as an int32."""
        return self.pool.make("call", Type.I32, (self.typed(value, Type.F32),), "half_bits")

    def half_from_bits(self, bits: Operand) -> Expr:
        """The float16 that the low 16 bits of an int32 spell."""
        return self.pool.make("call", Type.F32, (self.typed(bits, Type.I32),), "half_from_bits")

    def bit_field(self, word: Expr, first: Expr, bits: int, is_signed: bool) -> Expr:
        """The integer in up to 8 bits of a uint32, from the bit at the index `first` on, as a float."""
        raised = self.pool.make("shift_left", Type.U32, (word, self.typed(32 - bits - first, Type.U32)))
        value = self.cast((self.cast(raised, Type.I32) if is_signed else raised) >> 32 - bits, Type.F32)
        self._bit_fields[value] = word, first, bits, is_signed
        return value

    def complex(self, real: Operand, imaginary: Operand) -> Expr:
        return self.pool.make("complex", Type.C64, tuple(self.typed(x, Type.F32) for x in (real, imaginary)))

    def parts(self, value: Expr) -> tuple[Expr, Expr]:
        return scalars.part(value, 0), scalars.part(value, 1)

    def call(self, function: str, *arguments: Operand) -> Expr:
        """Apply one of the float functions that `litefuse._support.numeric` defines."""
        is_double = any(isinstance(x, Expr) and x.type is Type.F64 for x in arguments)
        type = Type.F64 if is_double else Type.F32
        values = tuple(self.typed(x, type) for x in arguments)
        if is_double and function == "logistic":
            return 1.0 / (1.0 + self.call("exp", -values[0]))
        return self.pool.make("call", type, values, function)

    def variable(self, start: Operand) -> Variable:
        value = self.value(start)
        variable = Variable(self, self.fresh("v"), value.type)
        self.emit(ir.Assign(variable.name, value, "declare"))
        return variable

    def evaluate(self, values: Iterable[Expr]) -> None:
        """Compute values now. Otherwise each is computed at its first use."""
        self.emit(ir.Evaluate(list(values)))

    def prefetch(self, values: Iterable[Expr]) -> None:
        """Load now the constants that these values will need, while an earlier kernel may still run."""
        self.evaluate(constant_loads(values))

    def start_loads(self, values: Iterable[Expr]) -> None:
        """Load now all that these values will need, and leave their arithmetic for later."""
        self.evaluate(value for value in postorder(values) if value.op == "load")

    # Memory

    def parameter(self, key: Hashable, dtype: DTypeLike, size: int, space: Space) -> Buffer:
        """The argument that the caller knows as `key`, declared at its first use."""
        if key not in self.parameters:
            buffer = Buffer(f"{space.value}{len(self.parameters)}", np.dtype(dtype), size, space)
            self.parameters[key], self._sources[buffer] = buffer, ir.Source(buffer, 0)
        return self.parameters[key]

    def shared(self, dtype: DTypeLike, size: int, key: str | None = None) -> Shared:
        """A new array, or the one that was declared with this key."""
        name = f"shared{len(self._shared)}"
        buffer = Buffer(name, np.dtype(dtype), size, Space.SHARED)
        return Shared(self, self._shared.setdefault(key or name, buffer))

    def load(self, buffer: Buffer, index: Operand, where: Operand = True) -> Expr:
        """An element, or zero without touching memory where the condition fails."""
        pool = self.pool
        condition = pool.wrap(where)
        if condition is pool.false:
            return pool.constant(0, buffer.register_type)
        source = self._sources.get(buffer) or ir.Source(buffer, self._shared_version)
        return pool.make("load", buffer.register_type, (pool.wrap(index), condition), source)

    def store(self, buffer: Buffer, index: Operand, value: Operand, where: Operand = True) -> None:
        condition = self.value(where)
        if not condition.is_false:
            is_packed = isinstance(value, Expr) and value.type is Type.HALF2
            stored = self.typed(value, Type.HALF2 if is_packed else buffer.register_type)
            self.emit(ir.Store(buffer, self.value(index), [stored], condition))
            self._shared_version += 1

    # Control

    def range(self, count: int, unroll: int = 1) -> Iterator[Expr]:
        """A loop on the device, for use with `for`: its body is traced once."""
        if count == 1:
            yield self.value(0)
        elif _last(count) >= 0:
            counter = self.pool.symbol(self.fresh("i"), Type.INDEX, 0, max(1, _last(count)))
            with self.inside(ir.Loop(counter, self.value(count), unroll)):
                yield counter

    def repeat(self, count: Expr, unroll: int = 1) -> Iterator[Expr]:
        """As `range`, with a count of each thread's own."""
        counter = self.pool.symbol(self.fresh("i"), Type.INDEX, 0, max(1, count.high - 1))
        self.evaluate([count])
        with self.inside(ir.Loop(counter, count, unroll)):
            yield counter

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition.is_true:
            yield
        else:
            with self.inside(ir.When(condition)):
                yield

    def barrier(self) -> None:
        self.emit(ir.Barrier())
        self._shared_version += 1

    def forget_shared(self) -> None:
        """Shared memory may have changed, so later loads aren't the earlier ones."""
        self._shared_version += 1

    def wait_for_earlier_kernels(self) -> None:
        """Only for a kernel with roles: the scheduler then places neither this nor `start_next_kernel`."""
        if self.capabilities.dependent_launch:
            self.emit(ir.GridDependencyWait())

    def start_next_kernel(self) -> None:
        if self.capabilities.dependent_launch:
            self.emit(ir.LaunchDependents())

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        self.emit(block)
        self._blocks.append(block.body)
        self._shared_version += 1
        yield
        self._blocks.pop()
        self._shared_version += 1


def _swizzled_buffers(body: list[ir.Statement]) -> Iterator[Buffer]:
    for statement in ir.walk(body):
        if isinstance(statement, ir.WarpgroupMma):
            yield from (x.buffer for pair in statement.mmas for x in pair if isinstance(x, ir.Lines))
        elif isinstance(statement, cluster_ir.TensorCopy):
            yield statement.shared.buffer


def _last(count: int) -> int:
    """The most that a counter below `count` can be."""
    return int(min(bounds(count)[1], INT_MAX)) - 1
