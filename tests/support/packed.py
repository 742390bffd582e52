"""Float models whose weights are stored in fewer bits, and must act as their real values do."""

import dataclasses
import functools

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support import quantized as q
from tests.support.builder import Value
from tests.support.case import Case
from tests.support.graph import Graph, Tensor
from tests.support.oracle import open_oracle
from tests.support.writer import write_model

TYPES = {8: schema.TensorType.INT8, 4: schema.TensorType.INT4, 2: schema.TensorType.INT2}


@dataclasses.dataclass(eq=False)
class Packed(Value):
    """A float constant, and the tensor that stands for it in the file."""

    in_file: Tensor = None


def packed(g, real, stored, **fields):
    real = real.astype(np.float32)
    return Packed(real, "constant", builder=g, in_file=Tensor(real, "constant", stored=stored, fields=fields))


def pack_bits(values, bits):
    """The first value of each byte is in its lowest bits."""
    each = 8 // bits
    padded = np.append(values.ravel(), np.zeros(-values.size % each, values.dtype)).astype(np.int64)
    return ((padded % 2**bits).reshape(-1, each) << bits * np.arange(each)).sum(1).astype(np.uint8)


def _whole_numbers(g, shape, bits):
    """All that the type holds, but that converters keep int8 weights symmetric."""
    return g.rng.integers(max(-127, -(2 ** (bits - 1))), 2 ** (bits - 1), shape)


def scaled(g, shape, bits=8, axis=None, **fields):
    """Random weights with one scale, or with one for each index along an axis."""
    values = _whole_numbers(g, shape, bits)
    scales = g.uniform([size if each == axis else 1 for each, size in enumerate(shape)], 0.1, 0.5)
    scales /= 2 ** (bits - 1)
    fields = {"type": TYPES[bits], "quantization": q.parameters(scales, 0, axis or 0)} | fields
    return packed(g, values * scales, pack_bits(values, bits), **fields)


def blockwise(g, shape, block, bits=4, has_zero_points=False):
    """Random weights with a scale for each block. A number is a block's length along the last axis."""
    sizes = (1, block) if isinstance(block, int) else block
    counts = [size // length for size, length in zip(shape, sizes, strict=True)]
    values, scales = _whole_numbers(g, shape, bits), g.uniform(counts, 0.01, 0.05, np.float16)
    zeros = g.rng.integers(-3, 4, counts, np.int32) * has_zero_points
    table = schema.QuantizationParametersT()
    table.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    details = table.details = schema.BlockwiseQuantizationT()
    details.scales = Tensor(scales, "constant")
    details.zeroPoints = Tensor(zeros, "constant") if has_zero_points else None
    details.blockSize, details.blockShape = (block, None) if isinstance(block, int) else (0, list(block))
    real = (values - np.kron(zeros, np.ones(sizes))) * np.kron(scales, np.ones(sizes))
    return packed(g, real, pack_bits(values, bits), type=TYPES[bits], quantization=table)


def unsigned_nibbles(g, shape):
    """Random uint4 weights, with a scale and a zero point for each row."""
    values, zeros = g.rng.integers(0, 16, shape), g.rng.integers(6, 10, (shape[0], 1))
    scales = g.uniform((shape[0], 1), 0.01, 0.05)
    fields = {"type": schema.TensorType.UINT4, "quantization": q.parameters(scales, zeros)}
    return packed(g, (values - zeros) * scales, pack_bits(values, 4), **fields)


def multi_axis(g, shape, axes, has_zero_points=False):
    """Random int8 weights with a scale for each combination of indices along these axes."""
    counts = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    values, scales = _whole_numbers(g, shape, 8), g.uniform(counts, 0.001, 0.004)
    zeros = g.rng.integers(-9, 10, counts, np.int32) * has_zero_points
    table = schema.QuantizationParametersT()
    table.detailsType = schema.QuantizationDetails.MultiAxisQuantization
    details = table.details = schema.MultiAxisQuantizationT()
    details.scales = Tensor(scales.ravel(), "constant")
    details.zeroPoints = Tensor(zeros.ravel(), "constant") if has_zero_points else None
    details.quantizedDimensions = list(axes)
    return packed(g, (values - zeros) * scales, pack_bits(values, 8), type=TYPES[8], quantization=table)


class PackedCase(Case):
    """Its graph is all floats; only its file has the packed weights."""

    @functools.cached_property
    def model(self):
        operators = [
            dataclasses.replace(operator, inputs=[getattr(x, "in_file", x) for x in operator.inputs])
            for operator in self.graph.operators
        ]
        return write_model(Graph(self.graph.inputs, operators, self.graph.outputs))

    @functools.cached_property
    def expected(self):
        oracle = open_oracle(self.graph, write_model(self.graph))
        return [oracle(*inputs) for inputs in self.calls]
