"""A tensor's forms: stored integers outside, quantised values inside, and real numbers."""

import numpy as np

from litefuse._support.numeric import Array, DType
from litefuse.errors import UnsupportedError
from litefuse.frontend.file import Tensor
from litefuse.frontend.quantization.encoding import Encoding, narrow_encoding
from litefuse.frontend.quantization.weights import packed_constant, scaled
from litefuse.ir import Graph, Storage, Value
from litefuse.ir.compose import unshaped
from litefuse.ir.formula import Math, Scalar
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.quantized import Centre, nearest

FLOAT = np.dtype(np.float32)

_CENTRE = Centre("centre", lambda m, stored, zero: m.to_float(stored) - zero, dtype=FLOAT)
_DEQUANTIZE = Elementwise("dequantize", lambda m, quantized, scale: quantized * scale)


def outer_dtype(tensor: Tensor) -> DType:
    """The type of the arrays in which callers and stored state hold this tensor."""
    if tensor.dtype is None:
        raise UnsupportedError(f"the tensor {tensor.name!r} has the unsupported type {tensor.type_name}")
    return tensor.dtype


def inner_dtype(tensor: Tensor) -> DType:
    """The type of the value that stands for this tensor between operators."""
    return FLOAT if narrow_encoding(tensor) else outer_dtype(tensor)


def enter(graph: Graph, tensor: Tensor, value: Value) -> Value:
    """From the outer form of an input or a variable to the inner."""
    encoding = narrow_encoding(tensor)
    return _centre(graph, encoding, value) if encoding else value


def leave(graph: Graph, tensor: Tensor, value: Value) -> Value:
    """From the inner form of an output or a variable to the outer."""
    encoding = narrow_encoding(tensor)
    if encoding is None:
        return value
    if value.data is not None:
        return graph.constant(value.data + encoding.zero, encoding.dtype)
    if value.producer and value.producer.op is _CENTRE:
        stored, zero = value.producer.inputs
        if (
            stored.dtype == encoding.dtype
            and zero.data is not None
            and np.array_equal(zero.data, encoding.zero)
        ):
            return stored
    return _store(graph, encoding, value)


def constant(graph: Graph, tensor: Tensor) -> Value | None:
    """A constant in its inner form, or None if the file holds no data for the tensor."""
    dtype = outer_dtype(tensor)
    if not tensor.is_constant:
        return None
    encoding = narrow_encoding(tensor)
    if encoding and (value := packed_constant(graph, tensor, encoding)):
        value.storage = encoding.storage
    else:
        value = enter(graph, tensor, Value(tensor.shape, dtype, data=tensor.data))
    value.name = tensor.name
    return value


def initial_state(tensor: Tensor) -> Array:
    """What a variable tensor holds at first, in its outer form. LiteRT minds only int8's zero point."""
    dtype = outer_dtype(tensor)
    zero = tensor.quantization.per_tensor[1] if dtype == np.int8 else 0
    return np.full(tensor.shape, np.array(zero).astype(dtype))


def dequantize(graph: Graph, encoding: Encoding, value: Value) -> Value:
    """From the inner form to real numbers."""
    quantized = value if encoding.is_narrow else _centre(graph, encoding, value)
    if real := scaled(graph, encoding, quantized):
        return real
    if quantized.data is not None:
        with np.errstate(over="ignore"):
            return graph.constant(quantized.data * encoding.scale)
    return graph.apply(_DEQUANTIZE, quantized, graph.constant(encoding.scale))


def quantize(graph: Graph, encoding: Encoding, real: Value, nan_is_highest: bool = False) -> Value:
    """From real numbers to the inner form. NaN becomes the lowest value, or the highest."""

    def function(m: Math, x: Scalar, factor: Scalar, low: Scalar, high: Scalar) -> Scalar:
        quantized = nearest(m, x * factor)
        return m.max(m.min(quantized, high), low) if nan_is_highest else m.clip(quantized, low, high)

    limits = np.iinfo(encoding.dtype)
    with np.errstate(divide="ignore", over="ignore"):
        numbers = 1 / encoding.scale, float(limits.min) - encoding.zero, float(limits.max) - encoding.zero
    constants = (graph.constant(number, FLOAT) for number in numbers)
    return from_quantized(graph, encoding, graph.apply(Elementwise("quantize", function), real, *constants))


def from_quantized(graph: Graph, encoding: Encoding, quantized: Value) -> Value:
    """From quantised values within range to the inner form."""
    return encoded(quantized, encoding) if encoding.is_narrow else _store(graph, encoding, quantized)


def marked(value: Value, storage: Storage) -> Value:
    value.storage = storage
    return value


def encoded(quantized: Value, encoding: Encoding) -> Value:
    """Notes that it has quantised values within range."""
    quantized.storage, quantized.byte_zero = encoding.storage, encoding.byte_zero
    if (base := unshaped(quantized)).byte_zero is None:
        base.byte_zero = encoding.byte_zero
    return quantized


def _centre(graph: Graph, encoding: Encoding, stored: Value) -> Value:
    if stored.data is not None:
        return marked(graph.constant(stored.data.astype(FLOAT) - encoding.zero), encoding.storage)
    return encoded(graph.apply(_CENTRE, stored, graph.constant(encoding.zero)), encoding)


def _store(graph: Graph, encoding: Encoding, quantized: Value) -> Value:
    op = Elementwise("store", lambda m, x, zero: x + zero, dtype=encoding.dtype)
    return graph.apply(op, quantized, graph.constant(encoding.zero))
