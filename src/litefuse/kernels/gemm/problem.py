"""A convolution or a matmul, seen as a batch of matmuls A[m, k] × B[k, n]."""

import copy
import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from litefuse._support.numeric import Array, DType, Shape, ceil_div
from litefuse.ir.ops.elementwise import broadcast_coordinates
from litefuse.ir.ops.linear import ByteOperands, Conv
from litefuse.ir.sizes import common_divisor, hint
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.epilogue import OutputSlot
from litefuse.kernels.gemm.bulk.halves import are_even
from litefuse.kernels.gemm.halves import fit_halves
from litefuse.kernels.gemm.integers import column_terms, image_word, weight_words
from litefuse.kernels.gemm.packing import Layout, canonical_tile, packed, read_packed
from litefuse.kernels.gemm.quantized import PackedWeights
from litefuse.kernels.gemm.reading import Reader, Reading, is_transposed, reading
from litefuse.kernels.views import KernelMath, Memory, View
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import Floats
from litefuse.lang.packed_bytes import BYTES, ONES
from litefuse.lang.short_floats import are_moderate, are_short

FP16_MAX = float(np.finfo(np.float16).max)
FEWEST_PRODUCTS, FEWEST_OF_BYTES, LONGEST_PROMPT = 10**7, 2 * 10**8, 2048


def _fits_fp16(weights: Array) -> bool:
    return not max(weights.max(), -weights.min()) > FP16_MAX


class Gemm(ABC):
    """Rows, columns and depths beyond the ends are allowed: they add nothing, and aren't written."""

    batch: int
    m: int
    n: int
    k: int
    is_exact_in_fp16 = False
    packed: PackedWeights | None = None
    """B as [batch * n, k], if it is quantised weights."""
    as_bytes: ByteOperands | None = None
    """If it is set, the elements of A and B are words of four bytes, and the sums are int32."""
    taps = 1
    """How many depths of A are one element of the input."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._b_readings: dict[tuple[int, int], Reading] = {}

    @abstractmethod
    def _a(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr: ...

    @abstractmethod
    def _b(self, k: Builder, batch: Expr, column: Expr, depth: Expr) -> Expr: ...

    @abstractmethod
    def _slot(self, k: Builder, batch: Expr, row: Expr, column: Expr, where: Expr) -> OutputSlot: ...

    @property
    def weights(self) -> Memory | None:
        """B as [batch, n, k], if it is constant floats."""
        return None

    @property
    def sum_type(self) -> Type:
        return Type.I32 if self.as_bytes else Type.F32

    @property
    def shift(self) -> int:
        """So many times the sum of a row's bytes must be added to each of its sums: see `RowSums`."""
        return self.as_bytes.shift if self.as_bytes else 0

    @property
    def result_bytes(self) -> int:
        """Of an element, as it is likely stored."""
        return 1 if self.as_bytes else self.task.storage.itemsize

    @property
    def has_weights(self) -> bool:
        return self.weights is not None or self.packed is not None

    def b_reading(self, columns: int, depths: int) -> Reading:
        """Of a thread that takes so many neighbours. Float weights lie as its vectors want them."""
        if self.weights is not None:
            return Reading(1 / max(columns, depths), 0.0)
        if (columns, depths) not in self._b_readings:
            self._b_readings[columns, depths] = reading(self.task, self._b, self.batch, columns, depths)
        return self._b_readings[columns, depths]

    @property
    def a_is_transposed(self) -> bool:
        """Whether its rows are neighbours in memory, and not its depths."""
        return False

    @property
    def b_is_transposed(self) -> bool:
        """The same for its columns."""
        return False

    @property
    def narrow_stores(self) -> float:
        """For each result: stores of less than 8 bytes, to rows whose length keeps them from joining."""
        run = common_divisor(self.n, 4) if hint(self.n) > 8 else 8
        return 1 / run if run < 4 and run * self.result_bytes < 8 else 0.0

    @functools.cached_property
    def hint(self) -> "Gemm":
        """The same problem with plain numbers for sizes, to choose settings by."""
        plain = copy.copy(self)
        plain.batch, plain.m, plain.n, plain.k = map(hint, (self.batch, self.m, self.n, self.k))
        return plain

    @property
    def may_round(self) -> bool:
        """Whether the operands may pass through fp16."""
        return self.task.fp16 or self.is_exact_in_fp16

    @functools.cached_property
    def fits_fp16(self) -> bool:
        """Whether B may be rounded to fp16."""
        weights = self.weights
        return self.may_round and (weights is None or weights.dtype == np.float16 or weights.fact(_fits_fp16))

    @functools.cached_property
    def b_floats(self) -> Floats:
        """What is known of B, if tensor cores take it as floats."""
        weights, packed = self.weights, self.packed
        if self.may_round or self.as_bytes or not self.task.capabilities.float_mma:
            return Floats.ANY
        if packed and not (packed.has_blocks or packed.has_zero_points):
            return Floats.SHORT
        if weights is None or not weights.fact(are_moderate):
            return Floats.ANY
        return Floats.SHORT if weights.fact(are_short) else Floats.MODERATE

    @functools.cached_property
    def fits_halves(self) -> bool:
        """Whether B is weights that pairs of fp16 values can stand for."""
        return self.weights is not None and self.weights.fact(fit_halves)

    @functools.cached_property
    def is_even(self) -> bool:
        """Whether B is weights for which the input's pairs of fp16 values may share a scale."""
        return self.weights is not None and self.weights.fact(are_even)

    @functools.cached_property
    def a_cost(self) -> int:
        return max(1, self.task.inputs[0].cost)

    @property
    def a_run(self) -> float:
        """How many neighbouring depths of A, up to 8, one load can take."""
        return math.gcd(8, self.k // self.taps)

    def a(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr:
        return self._a(k, batch, k.min(row, self.m - 1), depth)

    def pixel(self, k: Builder, at: tuple[Expr, ...], depth: Expr, where: Expr) -> Expr:
        """Of a convolution without groups: a tap's element of A, by a pixel that may lie in the padding."""
        raise NotImplementedError

    def slot(self, k: Builder, batch: Expr, row: Expr, column: Expr, where: Expr | bool = True) -> OutputSlot:
        wanted = (row < self.m) & (column < self.n) & where
        return self._slot(k, batch, k.min(row, self.m - 1), column, wanted)

    @property
    def layout(self) -> Layout:
        return self.layout_for(bool(self.task.reads_wide))

    def layout_for(self, wide: bool) -> Layout:
        """Of constant weights. Every family can read either.

        Copies to shared memory are up to a fifth faster from the wide one. A dense layer has only the other,
        since a language model can't afford one for prefill and one for decoding.
        """
        dtype, for_tensor_cores = self._weights_kind()
        columns, depths = canonical_tile(self.n, self.k, dtype, for_tensor_cores)
        is_dense = isinstance(self.task.op, Conv) and self.task.op.label == "fully_connected"
        if wide and for_tensor_cores and self.k > depths and not is_dense:
            depths *= 2
        return Layout(self.batch, self.n, self.k, dtype, columns, depths)

    def _weights_kind(self) -> tuple[DType, bool]:
        """Their type on the device, and whether tensor cores multiply them."""
        is_fp16 = self.fits_fp16 or (self.weights is not None and self.weights.dtype == np.float16)
        capabilities, dtype = self.task.capabilities, np.dtype(np.float16 if is_fp16 else np.float32)
        return dtype, capabilities.mma and (self.fits_fp16 if self.may_round else capabilities.float_mma)

    def b(self, *tile: int, wants_wide: bool = False) -> Reader:
        """A tile's columns and depths give float weights a layout of their own, which costs a copy.

        Quantised weights may come without their channel's scale, which `slot` applies.
        """
        if self.weights is None:
            return self._b
        layout = self.layout_for(wants_wide) if self.task.reads_wide is None else self.layout
        layout = layout._replace(columns=tile[0], depths=tile[1]) if tile else layout
        memory = packed(self.weights, layout)
        return lambda k, batch, column, depth: read_packed(k, memory, batch, column, depth, k.pool.true)


class _Convolution(Gemm):
    """Rows are the output's pixels, depths are taps and channels, and each group is a batch."""

    def __init__(self, task: Task, op: Conv) -> None:
        super().__init__(task)
        self._window, self.is_exact_in_fp16 = op.window, op.exact_in_fp16
        self._image, self._filters, *self._bias = task.inputs
        self._channels, self.packed = self._filters.shape[3], PackedWeights.of(self._filters, task)
        self.batch = self._image.shape[3] // self._channels
        self.taps = op.window.taps
        self.m, self.n, self.k = (
            math.prod(task.shape[:3]),
            task.shape[3] // self.batch,
            self.taps * self._channels,
        )

    @property
    def weights(self) -> Memory | None:
        return self._filters.constant

    def _a(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr:
        shape, pixel, channel, where = self._under(k, row, depth)
        if len(shape) == 1:
            return self._image.at(k, (self.m, self.batch, self.k), (row, batch, depth), where)
        return self._image.at(k, self._image.shape, (*pixel, batch * self._channels + channel), where)

    def pixel(self, k: Builder, at: tuple[Expr, ...], depth: Expr, where: Expr) -> Expr:
        shape = self._image.shape
        return self._image.at(
            k, shape, (*at, depth), where & KernelMath(k).inside((*at[1:], depth), shape[1:])
        )

    def _under(self, k: Builder, row: Expr, depth: Expr) -> tuple[Shape, tuple[Expr, ...], Expr, Expr]:
        """A shape of the image's pixels, the one at this place, the depth in it, and whether it exists."""
        image, window, where = self._image, self._window, depth < self.k
        if self.taps == 1 and window.stride == (1, 1) and not window.is_padded:
            return (self.m,), (row,), depth, where
        number, y, x = k.unravel(row, self.task.shape[:3])
        # By rows first: a row's taps and channels are one run of memory, which the algebra then sees.
        tap_y, along = divmod(depth, self.k // window.size[0])
        tap_x, channel = divmod(along, self.k // self.taps)
        pixel = window.source(y, x, tap_y, tap_x)
        if window.is_padded:
            where &= KernelMath(k).inside(pixel, image.shape[1:3])
        return image.shape[:3], (number, *pixel), channel, where

    def _b(self, k: Builder, batch: Expr, column: Expr, depth: Expr) -> Expr:
        if self.packed:
            return self.packed.element(k, batch * self.n + column, depth)
        shape = self.batch, self.n, self.k
        return self._filters.at(k, shape, (batch, column, depth), (column < self.n) & (depth < self.k))

    def _slot(self, k: Builder, batch: Expr, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        slot = self.task.outputs[0].slot(k, (self.m, self.batch, self.n), (row, batch, column), where)
        if self._bias:
            bias = self._bias[0].at(k, (self.batch, self.n), (batch, column), column < self.n)
            slot = _after(slot, operator.add, bias)
        if self.packed:
            slot = _after(slot, operator.mul, self.packed.channel_scale(k, batch * self.n + column))
        return slot


class _ByteConvolution(_Convolution):
    """A depth is a word: four channels of one tap."""

    def __init__(self, task: Task, op: Conv, operands: ByteOperands, filters: Memory) -> None:
        super().__init__(task, op)
        self.as_bytes, self._zero, shape = operands, operands.zero, self._filters.shape
        self.k = self.taps * ceil_div(self._channels, BYTES)
        self._words = weight_words(filters, shape, operands.shift)
        self._terms = column_terms(filters, shape, operands, task.capabilities.byte_offset)

    @property
    def weights(self) -> Memory:
        return self._words

    @property
    def may_round(self) -> bool:
        return False

    @property
    def a_run(self) -> float:
        return 1 / BYTES if self._channels % BYTES else super().a_run

    def _weights_kind(self) -> tuple[DType, bool]:
        return self._words.dtype, self.task.capabilities.integer_mma

    def _a(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr:
        pixels, pixel, within, where = self._under(k, row, depth)
        shape = *pixels, self.batch, self._channels
        word = image_word(k, self._image, self._zero, shape, (*pixel, batch), within, where)
        if not (self._window.is_padded and self._zero):
            return word
        # Beyond the last depth the weights are zero, so only the sums of rows care.
        padding = k.constant(self._zero * ONES, Type.U32)
        return k.select(where, word, k.select(depth < self.k, padding, 0) if self.shift else padding)

    def pixel(self, k: Builder, at: tuple[Expr, ...], depth: Expr, where: Expr) -> Expr:
        where &= KernelMath(k).inside(at[1:], self._image.shape[1:3])
        word = image_word(k, self._image, self._zero, self._image.shape, at, depth, where)
        return k.select(where, word, self._zero * ONES)

    def _slot(self, k: Builder, batch: Expr, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        slot = super()._slot(k, batch, row, column, where)
        term = k.constant(0, Type.I32)
        if self._terms:
            term = self._terms.at(k, (self.batch, self.n), (batch, column), column < self.n)
        return _after(slot, lambda total, own: k.cast(total + own, Type.F32), term)


def _convolution(task: Task, op: Conv) -> Gemm:
    operands, filters = op.as_bytes, task.inputs[1].constant
    if operands and filters and (operands.is_deep or task.capabilities.prefers_bytes):
        return _ByteConvolution(task, op, operands, filters)
    insist(not (operands and operands.is_deep), "float32 can't hold its sums")
    return _Convolution(task, op)


def _after(slot: OutputSlot, function: Callable[[Expr, Expr], Expr], operand: Expr) -> OutputSlot:
    return OutputSlot([operand, *slot.operands], lambda value: slot.write(function(value, operand)))


class _MatMul(Gemm):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.batch, self.m, self.n = math.prod(task.shape[:-2]), *task.shape[-2:]
        self.k = task.inputs[0].shape[-1]

    @functools.cached_property
    def a_run(self) -> float:
        return self.a_cost / max(1 / 8, reading(self.task, self._a, self.batch, 1, 8).loads)

    @functools.cached_property
    def a_is_transposed(self) -> bool:
        return is_transposed(self.task, self._a)

    @functools.cached_property
    def b_is_transposed(self) -> bool:
        return is_transposed(self.task, self._b)

    def _element(self, k: Builder, view: View, batch: Expr, at: tuple[Expr, Expr], where: Expr) -> Expr:
        leading = broadcast_coordinates(k.unravel(batch, self.task.shape[:-2]), view.shape[:-2])
        return view.at(k, view.shape, (*leading, *at), where)

    def _a(self, k: Builder, batch: Expr, row: Expr, depth: Expr) -> Expr:
        return self._element(k, self.task.inputs[0], batch, (row, depth), depth < self.k)

    def _b(self, k: Builder, batch: Expr, column: Expr, depth: Expr) -> Expr:
        return self._element(
            k, self.task.inputs[1], batch, (depth, column), (column < self.n) & (depth < self.k)
        )

    def _slot(self, k: Builder, batch: Expr, row: Expr, column: Expr, where: Expr) -> OutputSlot:
        return self.task.outputs[0].slot(k, (self.batch, self.m, self.n), (batch, row, column), where)


def earns_a_form(task: Task) -> bool:
    """Whether a family with a form of its own for the weights may get the task by its estimate.

    Small layers gain nothing, and a language model can't afford its weights twice.
    """
    gemm = as_gemm(task).hint
    fewest = FEWEST_OF_BYTES if gemm.as_bytes else FEWEST_PRODUCTS
    is_large = gemm.batch * gemm.m * gemm.n * gemm.k >= fewest
    return is_large and (task.op.name != "fully_connected" or gemm.m > LONGEST_PROMPT)


def as_gemm(task: Task) -> Gemm:
    if Gemm not in task.notes:
        task.notes[Gemm] = _convolution(task, task.op) if isinstance(task.op, Conv) else _MatMul(task)
    gemm: Gemm = task.notes[Gemm]
    return gemm
