"""A chain's weights, laid out as the registers that tensor cores take with operands from `ldmatrix`."""

import functools

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div, round_up
from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.views import Derived, Memory
from litefuse.lang import Builder, Expr, Space

FP16 = np.dtype(np.float16)


def _form(layer: Layer, name: str, shape: Shape, pack: functools.partial[Array]) -> Memory:
    filters, label = layer.filters, f"{name} {'x'.join(map(str, pack.args[0]))}"
    if label not in filters.forms:
        filters.forms[label] = Derived(shape, FP16, pack, filters, label=label)
    return filters.forms[label]


def _register(k: Builder, memory: Memory, at: tuple[Expr | int, ...], where: Expr) -> Expr:
    buffer = k.parameter(memory, memory.dtype, memory.size, Space.CONSTANT)
    first = k.ravel([k.value(x) for x in (*at, 0)], memory.shape)
    return k.half2(k.load(buffer, first, where), k.load(buffer, first + 1, where))


def _pack_dense(shape: Shape, filters: Array) -> Array:
    columns, taps, depth = shape
    padded = np.zeros((round_up(columns, 8), taps, round_up(depth, CHUNK)), FP16)
    padded[:columns, :, :depth] = filters.reshape(shape)
    lines = padded.reshape(len(padded), -1)
    lines = np.pad(lines, ((0, 0), (0, -lines.shape[1] % (4 * CHUNK))))
    pairs = lines.view(np.uint32).reshape(len(lines) // 8, 8, -1, 4, 4, 1)
    return pairs.transpose(0, 2, 1, 4, 3, 5).copy().view(FP16)


def dense_form(layer: Layer) -> Memory:
    """A thread's pairs of four chunks of depth are one vector."""
    taps = layer.window.taps
    shape = ceil_div(layer.channels, 8), ceil_div(taps * ceil_div(layer.depth, CHUNK), 4), 8, 4, 4, 2
    return _form(
        layer, "fragments", shape, functools.partial(_pack_dense, (layer.channels, taps, layer.depth))
    )


class DenseWeights:
    def __init__(self, k: Builder, layer: Layer) -> None:
        self._k, self._chunks, self._memory = k, ceil_div(layer.depth, CHUNK), dense_form(layer)

    def register(self, column: Expr, tap: int, chunk: Expr) -> Expr:
        """Zero beyond the last column or chunk."""
        (strip, line), (turn, own) = divmod(column, 8), divmod(chunk + tap * self._chunks, 4)
        exists = (strip < self._memory.shape[0]) & (chunk < self._chunks)
        return _register(self._k, self._memory, (strip, turn, line, self._k.thread % 4, own), exists)


def tap_order(height: int, width: int) -> list[tuple[int, int]]:
    """Pairs within a row first, and then an odd last column."""
    paired = [(y, x) for y in range(height) for x in range(width - width % 2)]
    return paired + [(y, width - 1) for y in range(height) if width % 2]


def _pack_diagonals(shape: Shape, filters: Array) -> Array:
    height, width, channels = shape
    taps = filters.reshape(shape)[tuple(np.transpose(tap_order(height, width)))].T
    packed = np.zeros((round_up(channels, CHUNK), round_up(height * width, 4), 2), FP16)
    for odd in range(2):
        packed[odd:channels:2, : height * width, odd] = taps[odd::2]
    return packed


class Diagonals:
    """A tap of a depthwise filter is a diagonal matrix for each chunk. One thread in four has a weight."""

    def __init__(self, k: Builder, layer: Layer) -> None:
        self._k, self._order = k, {tap: n for n, tap in enumerate(tap_order(*layer.window.size))}
        shape = round_up(layer.channels, CHUNK), round_up(layer.window.taps, 4), 2
        pack = functools.partial(_pack_diagonals, (*layer.window.size, layer.channels))
        self._memory = _form(layer, "diagonals", shape, pack)

    def registers(self, chunk: Expr) -> dict[tuple[int, int], Expr]:
        """By tap."""
        k, (line, quarter) = self._k, divmod(self._k.thread % 32, 4)
        exists = (line // 2).equals(quarter) & (chunk < self._memory.shape[0] // CHUNK)
        at = chunk * CHUNK + line
        return {tap: _register(k, self._memory, (at, n), exists) for tap, n in self._order.items()}
