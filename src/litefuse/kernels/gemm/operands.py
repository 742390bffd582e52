"""What tensor cores multiply: words of bytes, pairs of fp16 values where a task allows rounding, or floats.

A *line* is a thread's share of one row of A or one column of B, in such registers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import DType
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.gemm.integers import RowSums
from litefuse.kernels.gemm.matrices import Fragments, Lines, MatrixSums, SharedLines
from litefuse.kernels.gemm.problem import Gemm, as_gemm
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import Floats

TF32_STEPS = 4
"""Of floats, in one MMA: each MMA ends with additions, and each step takes registers."""


class Operands(NamedTuple):
    dtype: DType
    packed: int
    """Depths in one register."""
    passes: int
    """Instructions for one step of an MMA."""
    channels: int = 1
    """In one depth."""

    @property
    def vector(self) -> int:
        """Elements in 16 bytes."""
        return 4 * self.packed

    @property
    def step(self) -> int:
        """The depths of one instruction."""
        return 8 * self.packed

    @property
    def turn(self) -> int:
        """The depths that four threads load as one vector each."""
        return 4 * self.vector

    def registers(self, k: Builder, values: Sequence[Expr]) -> list[Expr]:
        if self.packed == 1:
            return list(values)
        return [k.half2(*values[i : i + 2]) for i in range(0, len(values), 2)]

    def insist_on(self, task: Task) -> Gemm:
        gemm = as_gemm(task).hint
        insist(task.capabilities.mma, "the device has no tensor cores")
        insist_on_kind(gemm, as_bytes=self is INT8)
        if self is INT8:
            insist(task.capabilities.integer_mma, "the device's tensor cores take no integers")
        elif self is FP16:
            insist(gemm.may_round, "tensor cores round their inputs to fp16")
            insist(gemm.fits_fp16, "the weights overflow fp16")
        else:
            insist(task.capabilities.float_mma, "the device's tensor cores are too slow at floats")
            insist(not gemm.may_round, "fp16 will do")
        return gemm


FP16 = Operands(np.dtype(np.float16), 2, 1)
TF32 = Operands(np.dtype(np.float32), 1, 3)
INT8 = Operands(np.dtype(np.uint32), 1, 1, channels=4)


def insist_on_kind(gemm: Gemm, as_bytes: bool) -> None:
    insist(as_bytes == bool(gemm.as_bytes), "it multiplies " + ("only bytes" if as_bytes else "no bytes"))


def operands_for(task: Task) -> Operands:
    gemm = as_gemm(task)
    return INT8 if gemm.as_bytes else FP16 if gemm.may_round else TF32


class FragmentSums:
    """What a warp adds to its fragments, where tensor cores work on those themselves."""

    def __init__(self, k: Builder, fragments: Fragments, gemm: Gemm | None) -> None:
        shift, self._b_floats = (gemm.shift, gemm.b_floats) if gemm else (0, Floats.ANY)
        self._k, self._fragments, self._row_sums = k, fragments, RowSums(k, shift, fragments)

    def add(self, a: Lines, b: Lines) -> None:
        """A has a line for every 8 rows, and B for every 8 columns."""
        assert not isinstance(a, SharedLines) and not isinstance(b, SharedLines)
        k, count, type = self._k, len(a[0]), a[0][0].type
        padding = [k.constant(0, type)] * (count % 2)
        together = 2 * (TF32_STEPS if type is Type.F32 else 1)
        for first, (i, fragments) in product(range(0, count, together), enumerate(self._fragments)):
            upper, lower, *columns = (
                [*x, *padding][first : first + together] for x in (*a[2 * i : 2 * i + 2], *b)
            )
            rows = [x for pair in zip(upper, lower, strict=True) for x in pair]
            for fragment, column in zip(fragments, columns, strict=True):
                k.mma(fragment, rows, column, self._b_floats)
            self._row_sums.add(i, rows)

    def finish(self) -> None:
        self._row_sums.finish()


@contextmanager
def adding_to(
    k: Builder, fragments: Fragments, gemm: Gemm | None = None
) -> Iterator[Callable[[Lines, Lines], None]]:
    """Gives what multiplies A by B. The fragments have the products when the block has ended.

    `gemm` is the problem, if B is its weights.
    """
    sums = MatrixSums(k, fragments) if k.capabilities.matrix else FragmentSums(k, fragments, gemm)
    yield sums.add
    sums.finish()


def multiply(k: Builder, fragments: Fragments, a: Lines, b: Lines, gemm: Gemm | None = None) -> None:
    with adding_to(k, fragments, gemm) as add:
        add(a, b)
