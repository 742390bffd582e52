"""What a kernel's Python function calls to trace its statements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from litefuse.lang import ir
from litefuse.lang.expr import Expr, Operand
from litefuse.lang.ir import Buffer
from litefuse.lang.tracer import Shared, Tracer, Variable
from litefuse.lang.types import SIGN_BITS, Type


class Builder(Tracer):
    """It adds the instructions that need a capability. `ir` describes each."""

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

    def half2_product(self, first: Expr, second: Expr) -> Expr | None:
        """Their `half2` in one instruction, if they are products of two pairs of fp16 in memory."""
        is_masked = first.op == second.op == "select" and first.args[2] is self.value(0.0)
        if is_masked and first.args[::2] == second.args[::2]:
            inner = self.half2_product(first.args[1], second.args[1])
            return None if inner is None else self.pair(self.select(first.args[0], self.word(inner), 0))
        if not first.op == second.op == "mul":
            return None
        factors = list(zip(first.args, second.args, strict=True))
        if not all(are_neighbours(x) and x[0].value.buffer.dtype == np.float16 for x in factors):
            return None
        return self.pool.make("call", Type.HALF2, tuple(self.half2(*x) for x in factors), "multiply_half2")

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
        assert self.capabilities.ldmatrix
        result = self.pool.symbol(self.fresh("s"), Type.BOOL)
        self.emit(ir.Vote(result, condition))
        return result

    def largest_in_warp(self, value: Expr) -> Expr:
        assert self.capabilities.warpgroup_mma
        result = self.pool.symbol(self.fresh("s"), Type.U32)
        self.emit(ir.LargestInWarp(result, self.typed(value, Type.U32)))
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
