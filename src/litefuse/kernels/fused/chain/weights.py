"""A chain's weights, laid out as the registers that tensor cores take with operands from `ldmatrix`."""

import functools

import numpy as np

from litefuse._support.numeric import Array, DType, Shape, ceil_div, round_up
from litefuse.kernels.fused.chain.arithmetic import Arithmetic
from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.gemm.bulk.halves import row_exponents
from litefuse.kernels.gemm.halves import TOP_EXPONENT
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Operand, Space
from litefuse.lang.halves import LOW_SCALE

FP16: DType = np.dtype(np.float16)
FP32: DType = np.dtype(np.float32)
LOW = 4
"""From the high part of a split weight to its low one."""


def _form(
    layer: Layer, name: str, shape: Shape, pack: functools.partial[Array], dtype: DType = FP16
) -> Memory:
    filters, label = layer.filters, f"{name} {'x'.join(map(str, pack.args[0]))}"
    return filters.form(label, shape, dtype, pack, label)


def _load(k: Builder, memory: Memory, index: Expr, where: Expr) -> Expr:
    return k.load(k.parameter(memory, memory.dtype, memory.size, Space.CONSTANT), index, where)


def _pair(k: Builder, memory: Memory, at: tuple[Operand, ...], where: Expr) -> list[Expr]:
    first = k.ravel([k.value(x) for x in (*at, 0)], memory.shape)
    return [_load(k, memory, first + odd, where) for odd in range(2)]


def _pack_dense(shape: Shape, filters: Array, dtype: DType = FP16, together: int = 4) -> Array:
    """By strip of columns, turn of `together` chunks, line, quarter and chunk. Then come two depths."""
    columns, taps, depth = shape
    padded = np.zeros((round_up(columns, 8), taps, round_up(depth, CHUNK)), dtype)
    padded[:columns, :, :depth] = filters.reshape(shape)
    lines = padded.reshape(len(padded), -1)
    lines = np.pad(lines, ((0, 0), (0, -lines.shape[1] % (together * CHUNK))))
    pairs = lines.view(f"u{2 * dtype.itemsize}").reshape(len(lines) // 8, 8, -1, together, 4, 1)
    return pairs.transpose(0, 2, 1, 4, 3, 5).copy().view(dtype)


def _pack_floats(shape: Shape, filters: Array) -> Array:
    """`ldmatrix` gives a thread two floats that lie four apart."""
    padded = np.pad(filters.reshape(shape), ((0, 0), (0, 0), (0, -shape[2] % CHUNK)))
    return _pack_dense(padded.shape, padded.reshape(-1, 2, 4).transpose(0, 2, 1), FP32, 2)


def _pack_transposed(shape: Shape, filters: Array) -> Array:
    """In each fragment, columns and depths change places."""
    padded = np.pad(filters.reshape(shape), ((0, -shape[0] % CHUNK), (0, 0), (0, -shape[2] % CHUNK)))
    fragments = padded.reshape(len(padded) // CHUNK, CHUNK, -1, CHUNK)
    return _pack_dense(padded.shape, fragments.transpose(0, 3, 2, 1), FP32, 2)


def _scales(shape: Shape, filters: Array) -> Array:
    exponents = row_exponents(filters.reshape(shape[0], -1))
    scales: Array = np.ldexp(np.float32(1), np.maximum(exponents - TOP_EXPONENT, -126))
    return scales


def _pack_split(shape: Shape, filters: Array) -> Array:
    scaled = filters.reshape(shape[0], -1) / _scales(shape, filters)[:, None]
    high = scaled.astype(FP16)
    parts = high, (scaled - high) * np.float32(LOW_SCALE)
    return np.concatenate([_pack_dense(shape, x, FP16, 2) for x in parts], axis=4)


def _together(layer: Layer) -> int:
    """The chunks of depth in a thread's vector. Groups may slice a narrowing layer's at any even one."""
    return 4 if layer.arithmetic <= Arithmetic.SHORT and layer.depth <= layer.channels else 2


def dense_form(layer: Layer) -> Memory:
    """A thread's vector has a pair of depths of several chunks, as floats, fp16 or high and low parts."""
    name, pack, dtype = {
        Arithmetic.SPLIT: ("split-fragments", _pack_split, FP16),
        Arithmetic.FLOATS: ("float-fragments", _pack_floats, FP32),
        Arithmetic.FMA: ("transposed-fragments", _pack_transposed, FP32),
    }.get(layer.arithmetic, ("fragments", _pack_dense, FP16))
    taps, together = layer.window.taps, _together(layer)
    turns = ceil_div(taps * ceil_div(layer.depth, CHUNK), together)
    shape = (
        ceil_div(layer.channels, 8),
        turns,
        8,
        4,
        together * (1 + (layer.arithmetic is Arithmetic.SPLIT)),
        2,
    )
    packing = functools.partial(pack, (layer.channels, taps, layer.depth))
    if pack is _pack_dense:
        packing = functools.partial(packing, together=together)
    return _form(layer, name, shape, packing, dtype)


class DenseWeights:
    """They are zero beyond the last column or chunk."""

    def __init__(self, k: Builder, layer: Layer) -> None:
        self._k, self._layer, self._memory = k, layer, dense_form(layer)
        self._chunks = ceil_div(layer.depth, CHUNK)
        self._together = _together(layer)

    def _first(self, column: Expr, tap: Operand, chunk: Expr, quarter: Expr) -> tuple[Expr, Expr]:
        """The index of a pair of depths, and whether it exists."""
        (strip, line), (turn, own) = divmod(column, 8), divmod(chunk + tap * self._chunks, self._together)
        index = self._k.ravel([strip, turn, line, quarter, own], self._memory.shape[:-1]) * 2
        return index, (strip < self._memory.shape[0]) & (chunk < self._chunks)

    def pair(self, column: Expr, tap: int, chunk: Expr, is_low: bool = False) -> list[Expr]:
        """This thread's two depths."""
        first, exists = self._first(column, tap, chunk, self._k.thread % 4)
        return [_load(self._k, self._memory, first + (LOW * is_low + odd), exists) for odd in range(2)]

    def element(self, column: Expr, tap: Expr, depth: Expr) -> Expr:
        """Of fp16 weights, or split ones."""
        first, exists = self._first(column, tap, depth // CHUNK, depth % CHUNK // 2)
        high, low = (_load(self._k, self._memory, first + depth % 2 + x, exists) for x in (0, LOW))
        return high + low * (1 / LOW_SCALE) if self._layer.arithmetic is Arithmetic.SPLIT else high

    def register(self, column: Expr, tap: int, chunk: Expr, is_low: bool = False) -> Expr:
        return self._k.half2(*self.pair(column, tap, chunk, is_low))

    def scale(self, column: Expr) -> Expr:
        """What a column's weights must be multiplied by."""
        if self._layer.arithmetic is not Arithmetic.SPLIT:
            return self._k.value(1.0)
        shape = (self._layer.channels,)
        scales = _form(self._layer, "scales", shape, functools.partial(_scales, shape), FP32)
        return scales.at(self._k, shape, (column,), column < shape[0])


def _pack_taps(shape: Shape, filters: Array) -> Array:
    taps, channels = shape
    padded = np.pad(filters.reshape(shape).astype(FP32), ((0, taps % 2), (0, -channels % CHUNK)))
    return padded.reshape(len(padded) // 2, 2, -1, 4, 2).transpose(2, 0, 3, 1, 4).copy()


def float_taps(k: Builder, layer: Layer, chunk: Expr) -> list[list[Expr]]:
    """Of a depthwise filter: for each tap, those of this thread's two channels of the chunk."""
    taps = layer.window.taps
    shape = ceil_div(layer.channels, CHUNK), ceil_div(taps, 2), 4, 2, 2
    memory = _form(layer, "taps", shape, functools.partial(_pack_taps, (taps, layer.channels)), FP32)
    return [_pair(k, memory, (chunk, n // 2, k.thread % 4, n % 2), chunk < shape[0]) for n in range(taps)]


def tap_order(height: int, width: int) -> list[tuple[int, int]]:
    """Pairs within a row first, and then an odd last column."""
    paired = [(y, x) for y in range(height) for x in range(width - width % 2)]
    return paired + [(y, width - 1) for y in range(height) if width % 2]


def _pack_diagonals(shape: Shape, filters: Array) -> Array:
    """Four taps of a chunk are 128 bytes, which a warp loads at once."""
    height, width, channels = shape
    taps = filters.reshape(shape)[tuple(np.transpose(tap_order(height, width)))].T
    packed = np.zeros((round_up(channels, CHUNK), round_up(height * width, 4), 2), FP16)
    for odd in range(2):
        packed[odd:channels:2, : height * width, odd] = taps[odd::2]
    return packed.reshape(len(packed) // CHUNK, CHUNK, -1, 4, 2).transpose(0, 2, 1, 3, 4).copy()


class Diagonals:
    """A tap of a depthwise filter is a diagonal matrix for each chunk. One thread in four has a weight."""

    def __init__(self, k: Builder, layer: Layer) -> None:
        self._k, self._order = k, {tap: n for n, tap in enumerate(tap_order(*layer.window.size))}
        shape = ceil_div(layer.channels, CHUNK), ceil_div(layer.window.taps, 4), CHUNK, 4, 2
        pack = functools.partial(_pack_diagonals, (*layer.window.size, layer.channels))
        self._memory = _form(layer, "diagonals", shape, pack)

    def registers(self, chunk: Expr) -> dict[tuple[int, int], Expr]:
        """By tap."""
        k, (line, quarter) = self._k, divmod(self._k.thread % 32, 4)
        exists = (line // 2).equals(quarter) & (chunk < self._memory.shape[0])
        places = {tap: (chunk, n // 4, line, n % 4) for tap, n in self._order.items()}
        return {tap: k.half2(*_pair(k, self._memory, at, exists)) for tap, at in places.items()}
