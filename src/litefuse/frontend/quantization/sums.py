"""Keeps sums of quantised values accurate, though float32 counts exactly only to 2²⁴.

Where some input could make a sum's rounding cost a step of its output, a convolution of bytes asks for
integers. Any other sum is computed in parts: wide operands as digits, and a matmul's channels in short runs.
"""

import bisect
import functools
import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace

import numpy as np

from litefuse._support.numeric import Array, ceil_div, round_up
from litefuse.frontend.quantization.encoding import Encoding
from litefuse.frontend.quantization.parts import EXACT, Term, add_exactly, add_in_floats, digits
from litefuse.ir import Graph, Node, Op, Storage, Value, compose
from litefuse.ir.evaluate import constant_value, needed_nodes
from litefuse.ir.ops.linear import ByteOperands, Conv, Depthwise, MatMul, OverlapAdd
from litefuse.ir.ops.pooling import AveragePool
from litefuse.ir.ops.rows import Reduce
from litefuse.ir.sizes import LARGEST, is_fixed

VECTOR = 8
"""Runs of channels start at multiples of this, so that loads stay wide."""
DEEPEST_IN_INT32 = 2**31 // 255**2


def _chain(result: Value, nodes: Container[Node], kinds: tuple[type[Op], ...]) -> list[Node]:
    """The nodes from one of these kinds to the result, each the first input of the next; or none."""
    chain: list[Node] = []
    while (node := result.producer) and node in nodes and node.inputs:
        chain.insert(0, node)
        if isinstance(node.op, kinds):
            return chain
        result = node.inputs[0]
    return []


def _again(graph: Graph, chain: list[Node], value: Value) -> Value:
    for node in chain:
        value = graph.apply(node.op, value, *node.inputs[1:])
    return value


def _rounding_error(terms: int, peak: float) -> float:
    """The most that rounding can change a sum whose partial sums stay within `peak`, in any order."""
    return 0.0 if peak <= EXACT else terms * 2.0 ** math.floor(math.log2(peak)) / EXACT


def _is_within(count: int, error: Callable[[int], float], allowed: float) -> bool:
    if is_fixed(count):
        return error(count) <= allowed
    # A comparison leaves a resizable plan free up to that count.
    return count < bisect.bisect(range(LARGEST), allowed, key=error)


def accurate_total(graph: Graph, result: Value, nodes: Container[Node], x: Encoding, allowed: float) -> Value:
    """The result of a sum, a mean or an average pool among these nodes, off by less than `allowed`."""
    chain = _chain(result, nodes, (Reduce, AveragePool))
    if not chain:
        return result
    op, (source,) = chain[0].op, chain[0].inputs
    assert isinstance(op, Reduce | AveragePool)
    count = math.prod(source.shape[axis] for axis in op.axes) if isinstance(op, Reduce) else op.window.taps
    is_sum = isinstance(op, Reduce) and op.kind == "sum"

    def split(term: Term, share: float) -> list[Term]:
        def error(terms: int) -> float:
            return _rounding_error(terms if is_sum else 1, terms * term.peak) * term.weight

        if not term.has_digits or _is_within(count, error, share):
            return [term]
        return [each for digit in digits(graph, term) for each in split(digit, share / 2)]

    terms = split(Term(source, x.low, x.high), allowed)
    if len(terms) == 1:
        return result
    parts = [Term(_again(graph, chain, term.value), -math.inf, math.inf, term.weight) for term in terms]
    return add_exactly(graph, parts, None) if is_sum and len(parts) > 2 else add_in_floats(graph, parts)


def accurate_matmul(
    graph: Graph,
    result: Value,
    nodes: Container[Node],
    encodings: tuple[Encoding, Encoding],
    allowed: float,
    bias: Value | None,
) -> Value:
    """The result of the Conv, Depthwise or MatMul among these nodes plus the bias, to within `allowed`."""
    chain = _chain(result, nodes, (Conv, Depthwise, MatMul))
    if not chain:
        return add_exactly(graph, [Term(result, -math.inf, math.inf)], bias) if bias else result
    a, b = (Term(x, each.low, each.high) for x, each in zip(chain[0].inputs, encodings, strict=True))
    whole = _Matmul(graph, chain, a, b)
    is_deep = not whole.is_within(allowed)
    in_integers = whole.in_integers(encodings, is_deep, allowed)
    if in_integers or not is_deep:
        chain[0].op = in_integers or whole.op
        parts = [Term(result, -math.inf, math.inf)]
    else:
        parts = list(whole.in_digits(allowed))
    # The last addition rounds only the result, after whatever cancels.
    peak = sum(part.peak * part.weight for part in parts)
    if bias or (len(parts) > 2 and (len(parts) - 2) * peak / EXACT > allowed / 4):
        return add_exactly(graph, parts, bias)
    return add_in_floats(graph, parts)


class _Matmul:
    """A matmul and the nodes that put its results in place, with these operands for its own."""

    def __init__(self, graph: Graph, chain: list[Node], a: Term, b: Term) -> None:
        self._graph, self._chain, self._a, self._b = graph, chain, a, b
        op, shape = chain[0].op, b.value.shape
        self._is_in_fp16 = a.value.storage is b.value.storage is Storage.FP16
        self.op = replace(op, exact_in_fp16=self._is_in_fp16) if isinstance(op, Conv) else op
        self._taps = 1 if isinstance(op, MatMul) else shape[1] * shape[2]
        self._channels = {MatMul: shape[-2], Depthwise: 1}.get(type(op), shape[-1])
        """Those that are summed over."""
        self._overlap = next((x.op.window for x in chain if isinstance(x.op, OverlapAdd)), None)
        if window := self._overlap:
            # The taps that reach one pixel lie so far apart.
            self._periods = [s // math.gcd(s, d) for s, d in zip(window.stride, window.dilation, strict=True)]
            self._taps = math.prod(map(ceil_div, window.size, self._periods))

    @functools.cached_property
    def _weights(self) -> Array | None:
        """If they are constant, as [output, tap, channel]."""
        data = constant_value(self._b.value)
        if data is None:
            return None
        if isinstance(self.op, MatMul | Depthwise):
            data = np.moveaxis(data, -1, 0) if isinstance(self.op, Depthwise) else data.swapaxes(-1, -2)
        elif self._overlap:
            (down, across), size = self._periods, self._overlap.size
            filters = data.reshape(*size, -1, self._channels)
            filters = np.pad(filters, [(0, -size[0] % down), (0, -size[1] % across), (0, 0), (0, 0)])
            data = filters.reshape(-1, down, ceil_div(size[1], across), across, *filters.shape[2:])
            data = data.transpose(1, 3, 4, 0, 2, 5)
        return data.reshape(-1, self._taps, self._channels)

    def _peak(self, channels: range) -> float:
        """The most that a sum over some of these channels can be."""
        a = self._a
        peak = self._taps * len(channels) * a.peak * self._b.peak
        if peak <= EXACT or self._weights is None:
            return peak
        weights = self._weights[..., channels.start : channels.stop]
        up, down = (np.maximum(w, 0).sum((1, 2), np.float64) for w in (weights, -weights))
        low, high = min(a.low, 0), max(a.high, 0)
        return float(np.maximum(up * high - down * low, down * high - up * low).max(initial=0))

    def _error(self, channels: range) -> float:
        error = _rounding_error(self._taps * len(channels), self._peak(channels))
        return error * self._a.weight * self._b.weight

    def is_within(self, allowed: float) -> bool:
        return _is_within(self._channels, lambda count: self._error(range(count)), allowed)

    def in_integers(self, encodings: tuple[Encoding, Encoding], is_deep: bool, allowed: float) -> Conv | None:
        """The same convolution, if it can multiply bytes into int32, and then round each sum once."""
        zero, weight_zero = (each.byte_zero for each in encodings)
        if not isinstance(self.op, Conv) or zero is None or weight_zero is None:
            return None
        if needed_nodes([self._b.value], {}) is None or self._taps * self._channels > DEEPEST_IN_INT32:
            return None
        if is_deep and (self._overlap or _rounding_error(1, self._peak(range(self._channels))) > allowed):
            return None
        return replace(self.op, as_bytes=ByteOperands(zero, 128 - weight_zero, is_deep))

    def in_digits(self, allowed: float) -> Iterator[Term]:
        """Parts whose operands fp16 holds, and whose errors together stay within `allowed`."""
        a, b = self._a, self._b
        if self._is_in_fp16 and self.is_within(allowed):
            yield self._over(None)
        elif self._is_in_fp16 and (self._taps * a.peak * b.peak <= EXACT or max(a.peak, b.peak) <= 2):
            yield from self._in_runs(range(self._channels), allowed)
        else:  # too wide; or the window is so large that one channel is too many
            splits_a = a.peak >= b.peak if self._is_in_fp16 else a.value.storage is not Storage.FP16
            for digit in digits(self._graph, a if splits_a else b):
                pair = (digit, b) if splits_a else (a, digit)
                yield from _Matmul(self._graph, self._chain, *pair).in_digits(allowed / 2)

    def _in_runs(self, channels: range, allowed: float) -> Iterator[Term]:
        if len(channels) == 1 or self._error(channels) <= allowed:
            yield self._over(channels)
            return
        cut = round_up(len(channels) // 2, VECTOR if len(channels) > VECTOR else 1)
        for half in (channels[:cut], channels[cut:]):
            yield from self._in_runs(half, allowed / 2)

    def _over(self, channels: range | None) -> Term:
        """The result over these channels, or over all."""
        graph, a, b = self._graph, self._a.value, self._b.value
        start, count = (channels.start, len(channels)) if channels else (0, self._channels)
        if count != self._channels and isinstance(self.op, MatMul):
            a = compose.narrow(graph, a, len(a.shape) - 1, start, count)
            b = compose.narrow(graph, b, len(b.shape) - 2, start, count)
        elif count != self._channels:
            pixels, groups = a.shape[:3], a.shape[3] // self._channels
            grouped = compose.reshape(graph, a, (*pixels, groups, self._channels))
            a = compose.reshape(
                graph, compose.narrow(graph, grouped, 4, start, count), (*pixels, groups * count)
            )
            b = compose.narrow(graph, b, 3, start, count)
        peak = self._peak(channels or range(count)) if is_fixed(count) else math.inf
        result = _again(graph, self._chain[1:], graph.apply(self.op, a, b))
        return Term(result, -peak, peak, self._a.weight * self._b.weight)
