"""A kernel's statements and memory."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from litefuse._support.numeric import dtype_name, widened
from litefuse.lang.expr import Expr
from litefuse.lang.tensor_maps import TensorMap
from litefuse.lang.types import Type

WARP = 32
AtomicOp: TypeAlias = Literal["add", "min", "max"]

_ELEMENTS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"
REGISTER_TYPES = {name: Type(widened(name).name) for name in _ELEMENTS.split()}
"""The element types of buffers, and what a load turns each into."""


class Space(enum.Enum):
    CONSTANT = "constant"
    """Never changes, so it may be read before the kernel before this one has ended."""
    INPUT = "input"
    OUTPUT = "output"
    SHARED = "shared"


@dataclass(eq=False)
class Buffer:
    name: str
    dtype: np.dtype[Any]
    size: int
    space: Space
    is_settled: bool = False
    """Of an input: no earlier kernel of the call writes it."""
    is_swizzled: bool = False
    """Of a shared one: warpgroup MMAs or tensor copies go by the bits of its addresses."""

    @property
    def needs_wait(self) -> bool:
        """Whether a kernel may touch it only when the kernels before it have ended."""
        return self.space in (Space.INPUT, Space.OUTPUT) and not self.is_settled

    @functools.cached_property
    def register_type(self) -> Type:
        return REGISTER_TYPES[dtype_name(self.dtype)]

    def __repr__(self) -> str:
        return self.name

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Source(NamedTuple):
    """The `value` of a "load" expression, whose `args` are an index and a condition."""

    buffer: Buffer
    version: int
    """Tells apart the loads of shared memory between which it may have changed."""


def elements(value: Expr) -> int:
    """How many of a buffer's elements one register of this value's type covers."""
    return 2 if value.type is Type.HALF2 else 4 if value.type is Type.BYTE4 else 1


@dataclass(eq=False)
class Statement:
    def operands(self) -> Iterator[Expr]:
        """The expressions that must be ready before this statement runs."""
        return iter(())


@dataclass(eq=False)
class Evaluate(Statement):
    """Compute values here rather than at their first use. The scheduler turns it into Let and Load."""

    values: list[Expr]

    def operands(self) -> Iterator[Expr]:
        return iter(self.values)


@dataclass(eq=False)
class Let(Statement):
    """Give a value a name, to the end of the block."""

    value: Expr


@dataclass(eq=False)
class Load(Statement):
    """Read the neighbouring "load" expressions in one access; zeros if their condition fails."""

    lanes: list[Expr]


@dataclass(eq=False)
class Store(Statement):
    """Write values to neighbouring elements in one access."""

    buffer: Buffer
    index: Expr
    values: list[Expr]
    where: Expr

    def operands(self) -> Iterator[Expr]:
        return iter((self.index, self.where, *self.values))


@dataclass(eq=False)
class Atomic(Statement):
    """Update a uint32 of shared memory, as other threads may at the same time with the same `op`.

    It doesn't give the old value, so nothing can depend on the threads' order.
    """

    op: AtomicOp
    buffer: Buffer
    index: Expr
    value: Expr

    def operands(self) -> Iterator[Expr]:
        return iter((self.index, self.value))


@dataclass(eq=False)
class Signal(Statement):
    """Set a byte of the host's to 1. It sees that only after all that this thread has seen written.

    It comes with `dependent_launch`.
    """

    buffer: Buffer
    index: Expr

    def operands(self) -> Iterator[Expr]:
        yield self.index


@dataclass(eq=False)
class Assign(Statement):
    variable: str
    value: Expr
    mode: str
    """One of "declare", "set" and "add"."""

    def operands(self) -> Iterator[Expr]:
        yield self.value


@dataclass(eq=False)
class Block(Statement):
    body: list[Statement] = field(default_factory=list, kw_only=True)


@dataclass(eq=False)
class Loop(Block):
    counter: Expr
    count: Expr
    unroll: int

    def operands(self) -> Iterator[Expr]:
        yield self.count


@dataclass(eq=False)
class When(Block):
    condition: Expr

    def operands(self) -> Iterator[Expr]:
        yield self.condition


class Barrier(Statement):
    """The group's threads meet, and see each other's writes to shared memory."""


class SubgroupBarrier(Statement):
    """The same for each subgroup by itself."""


class GridDependencyWait(Statement):
    """Wait for the kernels before this one to end."""


class LaunchDependents(Statement):
    """Once every group has come this far, the next kernel may start, up to its own wait."""


@dataclass(eq=False)
class Shuffle(Statement):
    """Take `value` from the thread whose number differs from ours in the bits of `mask`, in our subgroup."""

    result: Expr
    value: Expr
    mask: int

    def operands(self) -> Iterator[Expr]:
        yield self.value


@dataclass(eq=False)
class ShuffleDown(Statement):
    """Take `value` from the thread so many further on in our warp, or our own if there is none.

    It comes with `ldmatrix`.
    """

    result: Expr
    value: Expr
    distance: int

    def operands(self) -> Iterator[Expr]:
        yield self.value


@dataclass(eq=False)
class Vote(Statement):
    """Whether a condition holds in any thread of our warp. It comes with `ldmatrix`."""

    result: Expr
    condition: Expr

    def operands(self) -> Iterator[Expr]:
        yield self.condition


@dataclass(eq=False)
class LargestInWarp(Statement):
    """Of a uint32, over our warp's threads. It comes with `warpgroup_mma`."""

    result: Expr
    value: Expr

    def operands(self) -> Iterator[Expr]:
        yield self.value


@dataclass(eq=False)
class Mma(Statement):
    """A warp adds a 16×16 by 16×8 product to its sums, all laid out as PTX's mma.m16n8k16.

    With row = lane // 4 and pair = lane % 4 * 2: `a` holds A[row + 8i, pair + 8j : +2] at i + 2j,
    `b` holds B[pair + 8j : +2, row] at j, and `sums` holds C[row + 8i, pair + j] at 2i + j.
    With `ldmatrix`, `a` and `b` may be half as long, for a depth of 8.
    """

    sums: list[str]
    a: list[Expr]
    b: list[Expr]

    def operands(self) -> Iterator[Expr]:
        return iter((*self.a, *self.b))


class Floats(enum.Enum):
    """What is known of some floats. The more, the fewer instructions tensor cores need for them."""

    ANY = enum.auto()
    MODERATE = enum.auto()
    """None is NaN, or beyond ±512. What TF32 drops of them is below 1, so its products can't overflow."""
    SHORT = enum.auto()
    """They are moderate, and TF32 holds them."""


@dataclass(eq=False)
class FloatMma(Mma):
    """The same for floats, with one in place of each pair of fp16 values, and any number of such steps.

    A step has 8 depths: four of `a`, and two of `b`.
    """

    b_floats: Floats = Floats.ANY


class IntegerMma(Mma):
    """The same into int32, with four bytes in a uint32 for each pair of fp16 values. Only B's have signs."""


class SignedMma(IntegerMma):
    """A's have signs too."""


@dataclass(eq=False)
class LoadMatrices(Statement):
    """A warp reads four matrices of 8 rows of 16 bytes from shared memory, as PTX's ldmatrix.

    Lane 8i + r gives the index of row r of matrix i, and every lane gets the register's worth
    at word lane % 4 of row lane // 4 of each. Of fp16 matrices that aren't transposed, two will do too.
    """

    results: list[Expr]
    buffer: Buffer
    index: Expr
    transposed: bool = False
    """Of fp16 matrices: each is transposed first."""

    def operands(self) -> Iterator[Expr]:
        yield self.index


class Matrix(NamedTuple):
    """A variable that a subgroup's threads hold together, in a layout that only the device knows."""

    name: str
    use: str
    """An operand "a" or "b", of fp16 values, or float32 "sums"."""
    rows: int
    columns: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.use == "sums" else np.float16)


@dataclass(eq=False)
class MatrixFill(Statement):
    """Declare a matrix whose elements all have one value."""

    matrix: Matrix
    value: float


@dataclass(eq=False)
class MatrixAccess(Statement):
    """A subgroup moves a matrix whose rows lie `stride` apart in shared memory, from `index` on.

    Both count the buffer's elements, are multiples of 16 bytes, and are the same in all its threads.
    The buffer has the matrix's type, or is uint32 and holds its bits.
    """

    matrix: Matrix
    buffer: Buffer
    index: Expr
    stride: int
    column_major: bool = False
    """Then it is the columns that lie `stride` apart."""

    def operands(self) -> Iterator[Expr]:
        yield self.index


class MatrixLoad(MatrixAccess):
    """It declares the matrix."""


class MatrixStore(MatrixAccess):
    pass


@dataclass(eq=False)
class MatrixMultiplyAdd(Statement):
    """A subgroup adds A × B to its sums."""

    sums: Matrix
    a: Matrix
    b: Matrix


class Lines(NamedTuple):
    """32 bytes of each of some lines, from `start` on. They are swizzled as a tensor map's boxes are."""

    buffer: Buffer
    start: Expr
    transposed: bool = False
    """Of B: each of 16 whole lines holds one depth of 64 columns."""
    line_bytes: int = 128
    pitch: int = 8
    """The lines from each run of 8 to the next."""


@dataclass(eq=False)
class WarpgroupMma(Statement):
    """Four warps start adding some A[64, 16] × B[n, 16]ᵀ to their sums, as a batch of PTX's wgmma.

    Each warp has 16 of the rows, and the sums of `Mma` for each 8 columns. Neither the sums nor the
    operands may be touched until the batch is awaited. A may be the four registers that `Mma` takes.
    """

    sums: list[str]
    mmas: list[tuple[Lines | list[Expr], Lines]]
    adds: bool = True
    """Or else the sums start from zero."""

    def operands(self) -> Iterator[Expr]:
        for a, b in self.mmas:
            yield from [a.start, b.start] if isinstance(a, Lines) else [*a, b.start]


class IntegerWarpgroupMma(WarpgroupMma):
    """The same with the operands and the sums of `IntegerMma`. Both are lines, in buffers of any type."""


class FloatWarpgroupMma(WarpgroupMma):
    """The same with A in registers. A float counts as TF32, and a uint32 as two depths of bfloat16."""


@dataclass(eq=False)
class WarpgroupWait(Statement):
    """Wait until at most `pending` batches of warpgroup MMAs are under way."""

    pending: int
    sums: list[str]
    are_integers: bool = False


@dataclass(eq=False)
class CopyAsync(Statement):
    """Start copying `count` of the source's elements into shared memory; zeros where the condition fails."""

    target: Buffer
    target_index: Expr
    source: Buffer
    source_index: Expr
    count: int
    where: Expr

    def operands(self) -> Iterator[Expr]:
        return iter((self.target_index, self.source_index, self.where))


class CommitCopies(Statement):
    """Close a batch of this thread's copies."""


@dataclass(eq=False)
class AsyncCopyWait(Statement):
    """Wait until at most `pending` of this thread's batches are under way."""

    pending: int


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Block):
            yield from walk(statement.body)


@dataclass(eq=False)
class Kernel:
    """A scheduled kernel: `groups` groups of `threads` threads run `body`."""

    parameters: list[Buffer]
    shared: list[Buffer]
    body: list[Statement]
    threads: int
    groups: int
    uniforms: list[int] = field(default_factory=list)
    """Sizes that may change, as `groups` may too. The source calls them u0, u1 and so on."""
    sources: dict[str, str] = field(default_factory=dict)
    """By renderer, for those that print nothing but the kernel."""
    subgroup_size: int = 1
    """What it relies on, if it shuffles or has matrices. Its threads then fill whole subgroups, or warps."""

    is_alone: bool = False
    """Each group has a compute unit to itself, and should take the registers to keep its loads in flight."""
    starts_late: bool = False
    """Its groups start only as the last kernel's end, so it works out addresses while its first loads fly."""
    leaves_room: bool = False
    """It needs little cache, so shared memory may be spent on placing its groups, and the next kernel's."""
    leaves_registers: bool = False
    """A group takes at most half of a unit's, so that one of the next kernel may start beside it."""
    spreads: bool = False
    """No two of its groups share a compute unit. Those that start early would crowd onto the idle ones."""
    streams_constants: bool = False
    """Its vectors of constants are read once each, and should leave the caches first."""
    cluster: int = 1
    """Each run of so many groups runs at the same time, and can reach each other's shared memory."""
    tensor_maps: list[TensorMap] = field(default_factory=list)

    @property
    def has_grid_dependency_wait(self) -> bool:
        return any(isinstance(statement, GridDependencyWait) for statement in walk(self.body))
