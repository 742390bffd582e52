"""What a kernel's Python function calls to trace its statements."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager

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
from litefuse.lang.types import INT_MAX, INTEGERS, SIGN_BITS, Type

SMALL_KERNEL = 150
"""Threads for each compute unit."""


class Variable:
    """A register that changes."""

    def __init__(self, builder: Builder, name: str, type: Type) -> None:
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

    def __init__(self, builder: Builder, buffer: Buffer) -> None:
        self._builder = builder
        self.buffer = buffer

    def __getitem__(self, index: Operand) -> Expr:
        value = self._builder.load(self.buffer, index)
        self._builder.evaluate([value])
        return value

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._builder.store(self.buffer, index, value)


class Builder:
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
        self.leaves_room = False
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
        kernel.streams_constants, kernel.leaves_room = self._streams_constants, self.leaves_room
        kernel.cluster, kernel.tensor_maps = self.cluster, self.tensor_maps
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

    # Instructions that need a capability; `ir` describes each.

    def shuffle(self, value: Expr, mask: int) -> Expr:
        assert mask < self.capabilities.subgroup_size and value.type not in (Type.BOOL, Type.C64)
        result = self.pool.symbol(self.fresh("s"), value.type)
        self.emit_for_subgroup(ir.Shuffle(result, value, mask))
        return result

    def shuffle_down(self, value: Expr, distance: int) -> Expr:
        assert self.capabilities.ldmatrix
        result = self.pool.symbol(self.fresh("s"), value.type)
        self.emit_for_subgroup(ir.ShuffleDown(result, value, distance))
        return result

    def half2(self, first: Expr, second: Expr) -> Expr:
        """Round two floats into one register; two neighbours in memory are just read as one."""
        assert self.capabilities.mma
        if are_neighbours([first, second]) and first.value.buffer.dtype == np.float16:
            return self.pool.make("load", Type.HALF2, first.args, first.value)
        if first is second is self.value(0.0):
            return self.pool.constant(0, Type.HALF2)
        if (quick := self._dequantized(first, second)) is not None:
            return quick
        return self.pool.make("half2", Type.HALF2, (first, second))

    def word(self, pair: Expr) -> Expr:
        """The bits of a pair of fp16 values, as a uint32."""
        return self.constant(0, Type.U32) if pair.is_constant else self.pool.make("cast", Type.U32, (pair,))

    def pair(self, word: Expr) -> Expr:
        """The reverse of `word`."""
        return self.pool.make("cast", Type.HALF2, (word,))

    def _dequantized(self, first: Expr, second: Expr) -> Expr | None:
        """Two bit fields that lie 16 bits apart in one word, perhaps times one fp16, need no floats."""
        if first.op == second.op == "mul" and first.args[1] is second.args[1]:
            scale, pair = first.args[1], self._dequantized(first.args[0], second.args[0])
            if pair is None or scale.op != "load" or scale.value.buffer.dtype != np.float16:
                return None
            return self.pool.make("call", Type.HALF2, (pair, self._twice(scale)), "multiply_half2")
        if first not in self._bit_fields:
            return None
        word, bit, bits, is_signed = self._bit_fields[first]
        if self._bit_fields.get(second) != (word, bit + 16, bits, is_signed):
            return None
        # The fields become the fraction of a power of two whose last place, where they start, is worth 1.
        stay = bit.value % 8 if bit.is_constant else 0
        moved = self.pool.make("shift_right", Type.U32, (word, self.typed(bit - stay, Type.U32)))
        mask, offset = (1 << bits) - 1 << stay, 25 - stay << 10 | is_signed << bits - 1 + stay
        constants = (self.constant(0x10001 * x, Type.U32) for x in (mask, offset))
        return self.pool.make("call", Type.HALF2, (moved, *constants), "unpack_half2")

    def _twice(self, load: Expr) -> Expr:
        """An fp16 of memory in both halves of a register, which an instruction gets for nothing."""
        index, where = load.args
        if index.base.alignment % 2 or load.value.buffer.size % 2:
            return self.half2(load, load)
        pair = self.pool.make("load", Type.HALF2, (index - index.offset % 2, where), load.value)
        return self.pool.make("call", Type.HALF2, (pair,), "high_twice" if index.offset % 2 else "low_twice")

    def mma(
        self,
        sums: Sequence[Variable],
        a: Sequence[Expr],
        b: Sequence[Expr],
        b_floats: ir.Floats = ir.Floats.ANY,
    ) -> None:
        kind, is_possible = {
            Type.HALF2: (ir.Mma, self.capabilities.fragments),
            Type.F32: (ir.FloatMma, self.capabilities.float_mma),
            Type.U32: (ir.IntegerMma, self.capabilities.integer_mma),
        }[a[0].type]
        assert is_possible
        if kind is ir.IntegerMma and self.capabilities.byte_offset:
            kind, a = ir.SignedMma, [word ^ SIGN_BITS for word in a]
        mma = kind([x.name for x in sums], list(a), list(b))
        if isinstance(mma, ir.FloatMma):
            mma.b_floats = b_floats
        self.emit_for_subgroup(mma)

    def load_matrices(
        self, shared: Shared, index: Expr, transposed: bool = False, count: int = 4
    ) -> list[Expr]:
        assert self.capabilities.fragments and (count == 4 or self.capabilities.ldmatrix)
        if not self.capabilities.ldmatrix:
            return self._load_words(shared.buffer, index, transposed)
        type = Type.HALF2 if shared.buffer.dtype == np.float16 else shared.buffer.register_type
        results = [self.pool.symbol(self.fresh("m"), type) for _ in range(count)]
        self.emit(ir.LoadMatrices(results, shared.buffer, index, transposed))
        return results

    def _load_words(self, buffer: Buffer, index: Expr, transposed: bool) -> list[Expr]:
        """What `ir.LoadMatrices` gives, by plain loads."""
        warp, line, quarter = self.unravel(self.thread, (0, 8, 4))

        def element(matrix: int, odd: int) -> Expr:
            row, column = (quarter * 2 + odd, line) if transposed else (line, quarter * 2 + odd)
            return self.load(buffer, self.in_thread(index, warp * ir.WARP + matrix * 8 + row) + column)

        words = [self.half2(element(matrix, 0), element(matrix, 1)) for matrix in range(4)]
        self.evaluate(words)
        return words

    def subgroup_barrier(self) -> None:
        self.emit_for_subgroup(ir.SubgroupBarrier())
        self._shared_version += 1

    def _matrix(self, use: str) -> ir.Matrix:
        assert self.capabilities.matrix
        m, n, k = self.capabilities.matrix
        return ir.Matrix(self.fresh("m"), use, *{"a": (m, k), "b": (k, n), "sums": (m, n)}[use])

    def fill_matrix(self, use: str, value: float) -> ir.Matrix:
        """Matrices have the device's shape for their use."""
        matrix = self._matrix(use)
        self.emit_for_subgroup(ir.MatrixFill(matrix, value))
        return matrix

    def load_matrix(
        self, use: str, shared: Shared, index: Operand, stride: int, column_major: bool = False
    ) -> ir.Matrix:
        matrix = self._matrix(use)
        self.emit_for_subgroup(ir.MatrixLoad(matrix, shared.buffer, self.value(index), stride, column_major))
        return matrix

    def store_matrix(
        self, matrix: ir.Matrix, shared: Shared, index: Operand, stride: int, column_major: bool = False
    ) -> None:
        self.emit_for_subgroup(ir.MatrixStore(matrix, shared.buffer, self.value(index), stride, column_major))
        self._shared_version += 1

    def multiply_add(self, sums: ir.Matrix, a: ir.Matrix, b: ir.Matrix) -> None:
        if (sums.use, a.use, b.use) != ("sums", "a", "b"):
            raise TypeError(
                f"a matrix for {a.use} times one for {b.use} can't be added to one for {sums.use}"
            )
        self.emit_for_subgroup(ir.MatrixMultiplyAdd(sums, a, b))

    def warpgroup_mma(
        self,
        sums: Sequence[Variable],
        mmas: Sequence[tuple[ir.Lines | list[Expr], ir.Lines]],
        adds: bool = True,
    ) -> None:
        assert self.capabilities.warpgroup_mma
        kind = ir.IntegerWarpgroupMma if sums[0].type is Type.I32 else ir.WarpgroupMma
        self.emit(kind([variable.name for variable in sums], list(mmas), adds))

    def warpgroup_wait(self, pending: int, sums: Sequence[Variable]) -> None:
        are_integers = any(variable.type is Type.I32 for variable in sums)
        self.emit(ir.WarpgroupWait(pending, [variable.name for variable in sums], are_integers))

    def vote(self, condition: Expr) -> Expr:
        assert self.capabilities.warpgroup_mma
        result = self.pool.symbol(self.fresh("s"), Type.BOOL)
        self.emit(ir.Vote(result, condition))
        return result

    def can_copy(self, shared: Shared, values: Sequence[Expr]) -> bool:
        """Whether `stage` would move these values without passing them through registers."""
        loads = _as_loaded(values)
        return (
            self.capabilities.async_copy
            and len(values) * shared.buffer.dtype.itemsize == 16
            and are_neighbours(loads)
            and (loads[0].type is Type.BYTE4 or loads[0].value.buffer.dtype == shared.buffer.dtype)
        )

    def stage(self, shared: Shared, index: Expr, values: Sequence[Expr]) -> None:
        """Put values side by side into shared memory, where they are sure to be after `wait_for_copies`."""
        target, first = shared.buffer, _as_loaded(values)[0]
        if self.can_copy(shared, values):
            source, (start, where) = first.value.buffer, first.args
            count = len(values) * ir.elements(first)
            if values[0].op != "select":
                self.emit(ir.CopyAsync(target, index, source, start, count, where))
                return
            with self.when(where):
                self.emit(ir.CopyAsync(target, index, source, start, count, self.pool.true))
            with self.when(~where):
                for lane, value in enumerate(values):
                    shared[index + lane] = value.args[2]
        elif target.dtype == np.float16 and self.capabilities.mma:
            for lane in range(0, len(values), 2):
                shared[index + lane] = self.half2(values[lane], values[lane + 1])
        else:
            for lane, value in enumerate(values):
                shared[index + lane] = value

    def commit_copies(self) -> None:
        if self.capabilities.async_copy:
            self.emit(ir.CommitCopies())

    def wait_for_copies(self, pending: int) -> None:
        if self.capabilities.async_copy:
            self.emit(ir.AsyncCopyWait(pending))


def _swizzled_buffers(body: list[ir.Statement]) -> Iterator[Buffer]:
    for statement in ir.walk(body):
        if isinstance(statement, ir.WarpgroupMma):
            yield from (x.buffer for pair in statement.mmas for x in pair if isinstance(x, ir.Lines))
        elif isinstance(statement, cluster_ir.TensorCopy):
            yield statement.shared.buffer


def _last(count: int) -> int:
    """The most that a counter below `count` can be."""
    return int(min(bounds(count)[1], INT_MAX)) - 1


def _as_loaded(values: Sequence[Expr]) -> Sequence[Expr]:
    """The loads under words of bytes, which may have other words where they are switched off."""

    def loaded(value: Expr) -> Expr:
        word = value.args[1] if value.op == "select" else value
        if not (word.op == "cast" and word.args[0].type is Type.BYTE4):
            return value
        is_filled = word is not value and value.args[0] is word.args[0].args[1]
        return (
            word.args[0]
            if is_filled == (values[0].op == "select") and (word is value or is_filled)
            else value
        )

    return list(map(loaded, values)) if values[0].type is Type.U32 else values


def are_neighbours(values: Sequence[Expr]) -> bool:
    """Whether these are plain loads of one aligned run of memory, under one condition."""
    first = values[0]
    span = ir.elements(first)
    if first.op != "load" or first.args[0].alignment % (span * len(values)):
        return False
    start, where = first.args
    for lane, value in enumerate(values):
        if value.op != "load" or value.value != first.value:
            return False
        index, condition = value.args
        if index is not start + lane * span or condition is not where:
            return False
    return True
