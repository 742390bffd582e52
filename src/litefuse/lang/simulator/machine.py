"""The meaning of statements."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import WARP, Buffer, Space
from litefuse.lang.simulator.boxes import swizzled
from litefuse.lang.simulator.matrices import Matrices
from litefuse.lang.simulator.memory import SEVERAL, Fault, KernelArgument, SharedArray, addresses
from litefuse.lang.simulator.short_floats import depths_of, require_known
from litefuse.lang.simulator.values import DTYPES, compute
from litefuse.lang.types import Type

_Unpack: TypeAlias = Callable[[Array], Array]


def _as(stored: str, wide: str) -> _Unpack:
    return lambda words: words.view(stored).astype(wide)


_DEPTHS: dict[type, tuple[_Unpack, _Unpack]] = {
    ir.WarpgroupMma: (_as("f2", "f4"), _as("f2", "f4")),
    ir.IntegerWarpgroupMma: (_as("u1", "i4"), _as("i1", "i4")),
    ir.FloatWarpgroupMma: (depths_of, depths_of),
}
"""The numbers that each kind of MMA sees in A and in B."""


class Machine:
    """Some groups of one launch, in lockstep. `active` marks the threads that control flow lets run."""

    def __init__(
        self, kernel: ir.Kernel, tensors: dict[Buffer, KernelArgument], groups: range, uniforms: Sequence[int]
    ) -> None:
        self._tensors = tensors
        self._group_size = kernel.threads
        self._lanes = kernel.subgroup_size
        meet = any(isinstance(statement, ir.SubgroupBarrier) for statement in ir.walk(kernel.body))
        self._shared = {x: SharedArray(x, len(groups), self._lanes if meet else None) for x in kernel.shared}
        self._matrices = Matrices(self._shared, len(groups), kernel.threads, self._lanes)
        self._slot, thread = np.divmod(np.arange(len(groups) * kernel.threads), kernel.threads)
        self._registers: dict[str, Array] = {"thread": thread, "group": self._slot + groups.start}
        self._registers |= {f"u{i}": np.asarray(value, np.int64) for i, value in enumerate(uniforms)}
        self._named: dict[Expr, Array] = {}
        self._active = np.ones(len(thread), bool)
        self._copies: list[list[tuple[SharedArray, Array, Array, Array]]] = [[]]
        self._mmas: list[tuple[ir.WarpgroupMma, list[list[Callable[[], Array]]]]] = []
        self._awaited = not any(
            isinstance(statement, ir.GridDependencyWait) for statement in ir.walk(kernel.body)
        )

    def run(self, body: list[ir.Statement]) -> None:
        outer = self._named
        self._named = dict(outer)
        with self._matrices.scope():
            for statement in body:
                self._execute(statement)
        self._named = outer

    def _value(self, value: Expr) -> Array:
        if value in self._named:
            return self._named[value]
        if value.op == "symbol":
            return self._registers[value.value]
        if value.op == "variable":
            return self._registers[value.value[0]]
        return compute(value, [self._value(argument) for argument in value.args])

    def _each(self, value: Expr) -> Array:
        return np.broadcast_to(self._value(value), self._active.shape)

    def _execute(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(value):
                self._named[value] = self._value(value)
            case ir.Load(lanes):
                self._load(lanes)
            case ir.Store():
                self._store(statement)
            case ir.Atomic(op, buffer, index, value):
                at, threads = self._locate(buffer, index, 1, self._active)
                self._shared[buffer].atomic(op, at, threads, self._each(value)[self._active, None])
            case ir.Signal(buffer, index):
                self._store(ir.Store(buffer, index, [index.pool.wrap(1)], index.pool.true))
            case ir.Assign(name, value, "declare"):
                self._registers[name] = self._value(value)
            case ir.Assign(name, value, mode):
                old, new = self._registers[name], self._value(value)
                self._registers[name] = np.where(self._active, old + new if mode == "add" else new, old)
            case ir.Loop(counter, count):
                counts = self._each(count)
                for turn in range(counts.max()):
                    self._registers[counter.value] = np.asarray(turn, np.int64)
                    self._run_where(turn < counts, statement.body)
            case ir.When(condition):
                self._run_where(self._each(condition), statement.body)
            case ir.Barrier():
                groups = self._together(self._group_size, "barrier")
                for array in self._shared.values():
                    array.barrier(groups)
            case ir.SubgroupBarrier():
                subgroups = self._together(self._lanes, "subgroup barrier")
                for array in self._shared.values():
                    array.subgroup_barrier(subgroups.reshape(-1, self._group_size // self._lanes))
            case ir.MatrixFill() | ir.MatrixAccess() | ir.MatrixMultiplyAdd():
                self._matrices.execute(statement, self._together(self._lanes, "matrix"), self._each)
            case ir.LaunchDependents():
                pass
            case ir.GridDependencyWait():
                self._awaited = True
            case ir.Shuffle(result, value, mask):
                self._together(max(min(WARP, self._lanes), 1 << mask.bit_length()), "shuffle")
                self._registers[result.value] = self._each(value)[np.arange(len(self._active)) ^ mask]
            case ir.ShuffleDown(result, value, distance):
                self._together(WARP, "shuffle")
                own = np.arange(len(self._active))
                self._registers[result.value] = self._each(value)[
                    own + distance * (own % WARP + distance < WARP)
                ]
            case ir.Vote(result, condition):
                self._together(WARP, "vote")
                self._registers[result.value] = self._each(condition).reshape(-1, WARP).any(1).repeat(WARP)
            case ir.LargestInWarp(result, value):
                self._together(WARP, "warp's maximum")
                self._registers[result.value] = self._each(value).reshape(-1, WARP).max(1).repeat(WARP)
            case ir.Mma():
                self._mma(statement)
            case ir.LoadMatrices():
                self._load_matrices(statement)
            case ir.WarpgroupMma():
                self._together(4 * WARP, "warpgroup MMA")
                columns = 2 * len(statement.sums)
                left, right = _DEPTHS[type(statement)]
                pairs = [
                    [self._operand(a, 64, left), self._operand(b, columns, right)] for a, b in statement.mmas
                ]
                self._mmas.append((statement, pairs))
            case ir.WarpgroupWait(pending):
                while len(self._mmas) > pending:
                    self._finish_mmas(*self._mmas.pop(0))
            case ir.CopyAsync():
                self._start_copy(statement)
            case ir.CommitCopies():
                self._copies.append([])
            case ir.AsyncCopyWait(pending):
                self._finish_copies(pending)
            case _:
                raise NotImplementedError(type(statement).__name__)

    def _run_where(self, condition: Array, body: list[ir.Statement]) -> None:
        outer = self._active
        self._active = outer & condition
        if self._active.any():
            self.run(body)
        self._active = outer

    def _together(self, size: int, what: str) -> Array:
        """Which runs of `size` threads are active; each must be wholly so, or not at all."""
        if self._group_size % size:
            raise Fault(f"a {what} in a group of {self._group_size} threads")
        runs = self._active.reshape(-1, size)
        if (runs != runs[:, :1]).any():
            raise Fault(f"only some threads reach a {what}")
        return runs[:, 0]

    def _locate(self, buffer: Buffer, index: Expr, width: int, mask: Array) -> tuple[Array, Array]:
        """The elements that the masked threads touch, and those threads' numbers."""
        if buffer.needs_wait and not self._awaited:
            raise Fault(f"{buffer.name} is touched while an earlier kernel may still run")
        size = len(self._tensors[buffer].data) if buffer in self._tensors else buffer.size
        at = addresses(buffer, size, self._each(index)[mask], width)
        if buffer.space is Space.SHARED:
            at += self._slot[mask, None] * buffer.size
        return at, self._registers["thread"][mask, None]

    def _read(self, buffer: Buffer, index: Expr, width: int, where: Expr) -> Array:
        mask = self._active & self._value(where)
        at, threads = self._locate(buffer, index, width, mask)
        values = np.zeros((len(mask), width), buffer.dtype)
        if buffer.space is Space.SHARED:
            values[mask] = self._shared[buffer].read(at, threads)
        else:
            values[mask] = self._tensors[buffer].read(buffer, at)
        return values

    def _load(self, lanes: list[Expr]) -> None:
        first = lanes[0]
        index, where = first.args
        values = self._read(first.value.buffer, index, len(lanes) * ir.elements(first), where)
        values = values.view(np.uint32) if ir.elements(first) > 1 else values.astype(DTYPES[first.type])
        for position, lane in enumerate(lanes):
            self._named[lane] = values[:, position]

    def _store(self, store: ir.Store) -> None:
        mask, buffer = self._active & self._value(store.where), store.buffer
        values = np.stack([self._each(value)[mask] for value in store.values], axis=1)
        values = (
            values.view(np.float16) if store.values[0].type is Type.HALF2 else values.astype(buffer.dtype)
        )
        at, threads = self._locate(buffer, store.index, values.shape[1], mask)
        if buffer.space is Space.SHARED:
            self._shared[buffer].write(at, threads, values)
        else:
            self._tensors[buffer].write(buffer, at, values)

    def _start_copy(self, copy: ir.CopyAsync) -> None:
        values = self._read(copy.source, copy.source_index, copy.count, copy.where)[self._active]
        values = values.view(copy.target.dtype)
        at, threads = self._locate(copy.target, copy.target_index, values.shape[1], self._active)
        array = self._shared[copy.target]
        array.write(at, threads, None)
        self._copies[-1].append((array, at, threads, values))

    def _finish_copies(self, pending: int) -> None:
        while len(self._copies) > pending + 1:
            for array, at, threads, values in self._copies.pop(0):
                array.write(at, threads, values)

    def _load_matrices(self, load: ir.LoadMatrices) -> None:
        self._together(WARP, "matrix load")
        width = 16 // load.buffer.dtype.itemsize
        at, threads = self._locate(load.buffer, load.index, width, self._active)
        rows = np.zeros((len(self._active), width), load.buffer.dtype)
        rows[self._active] = self._shared[load.buffer].read(at, np.full_like(threads, SEVERAL))
        if load.transposed:
            rows = rows.reshape(-1, 8, 8).transpose(0, 2, 1).reshape(-1, 8).copy()
        matrices = rows.view(DTYPES[load.results[0].type]).reshape(-1, 4, WARP)
        for position, result in enumerate(load.results):
            self._registers[result.value] = matrices[:, position].reshape(-1)

    def _operand(self, operand: ir.Lines | list[Expr], lines: int, unpack: _Unpack) -> Callable[[], Array]:
        """What gives its elements, by warpgroup, line and depth."""
        if not isinstance(operand, ir.Lines):
            words = np.stack([self._each(x).reshape(-1, 8, 4) for x in operand]).reshape(2, 2, -1, 8, 4)
            held = words.transpose(2, 1, 3, 0, 4).reshape(-1, lines, 8)
            return lambda: unpack(np.ascontiguousarray(held))
        buffer, leaders = operand.buffer, slice(None, None, 4 * WARP)
        size, line = buffer.dtype.itemsize, np.arange(lines)[:, None]
        width, depths = operand.line_bytes // size, np.arange(32 // size)
        starts = self._each(operand.start)[leaders, None, None]
        if operand.transposed:
            plain, is_aligned = starts + line + depths * 64, starts % 512 <= 64 - lines
        else:
            plain = starts + (line // 8 * operand.pitch + line % 8) * width + depths
            is_aligned = starts % len(depths) == 0
        if plain.min() < 0 or plain.max() >= buffer.size or not is_aligned.all():
            raise Fault(f"an operand in {buffer.name} is out of range or misaligned")
        at = swizzled(plain, size, operand.line_bytes) + self._slot[leaders, None, None] * buffer.size
        read = self._read_lines(buffer, at)
        return lambda: unpack(read())

    def _read_lines(self, buffer: Buffer, at: Array) -> Callable[[], Array]:
        """Start reading each warpgroup's elements. The result ends that, and gives them."""
        self._shared[buffer].read(at, np.full_like(at, SEVERAL))
        return lambda: self._shared[buffer].read(at, np.full_like(at, SEVERAL))

    def _finish_mmas(self, mma: ir.WarpgroupMma, mmas: list[list[Callable[[], Array]]]) -> None:
        """The operands are read once more as the batch ends, so that a write in between shows."""
        if not mma.adds:
            self._registers |= dict.fromkeys(
                mma.sums, np.zeros((), np.int32 if isinstance(mma, ir.IntegerWarpgroupMma) else np.float32)
            )
        for operands in mmas:
            a, b = (read() for read in operands)
            tiles = (a @ b.transpose(0, 2, 1)).reshape(-1, 2, 8, len(mma.sums) // 4, 4, 2)
            for name, added in zip(
                mma.sums, tiles.transpose(3, 1, 5, 0, 2, 4).reshape(len(mma.sums), -1), strict=True
            ):
                self._registers[name] = self._registers[name] + added

    def _mma(self, mma: ir.Mma) -> None:
        self._together(WARP, "matmul")

        def lines(registers: Sequence[Expr], as_bytes: str) -> Array:
            """By warp, line and depth."""
            words = np.concatenate([self._each(x).reshape(-1, 8, 4) for x in registers], axis=2)
            if isinstance(mma, ir.IntegerMma):
                return words.view(as_bytes).astype(np.int32)
            return words if isinstance(mma, ir.FloatMma) else words.view(np.float16).astype(np.float32)

        b = lines(mma.b, "i1").transpose(0, 2, 1)
        if isinstance(mma, ir.FloatMma):
            require_known(b[self._active[::WARP]], mma.b_floats)
        for half in range(2):
            product = lines(mma.a[half::2], "i1" if isinstance(mma, ir.SignedMma) else "u1") @ b
            for column, name in enumerate(mma.sums[2 * half : 2 * half + 2]):
                old = self._registers[name]
                self._registers[name] = np.where(
                    self._active, old + product[:, :, column::2].reshape(-1), old
                )
