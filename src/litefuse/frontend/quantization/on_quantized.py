"""Operators that are computed on quantised values, with no scaling of their inputs."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.frontend.quantization.encoding import Encoding, encoding_of, narrow_encoding
from litefuse.frontend.quantization.forms import FLOAT, encoded, from_quantized
from litefuse.frontend.quantization.region import LoweredNodes, as_float, run, run_without_activation
from litefuse.frontend.quantization.sums import accurate_matmul, accurate_total
from litefuse.frontend.site import Lowering, Site
from litefuse.ir import Graph, Value, compose
from litefuse.ir.formula import Math, Scalar
from litefuse.ir.op import require
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.quantized import CoarseResizeBilinear, Requantize, nearest
from litefuse.ir.ops.sampling import ResizeBilinear
from litefuse.ir.sizes import hint

_CLAMPS = {1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
"""The fused activations by code. LiteRT's integer kernels apply no others."""
_MAX_FACTOR = 2.0**63
"""Times any bias, it stays within float32."""
_MAX_OFFSET = 2.0**19
"""A bias of more steps is added before the scaling, since the sum may cancel it and leave only roundings."""
_MULTIPLIER_BITS = 21


class Roles(NamedTuple):
    """The positions of a matmul's inputs, and the weights' axis of output channels."""

    x: int
    weights: int
    bias: int
    channel_axis: int


MATMULS = {
    "CONV_2D": Roles(0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": Roles(0, 1, 2, 3),
    "FULLY_CONNECTED": Roles(0, 1, 2, 0),
    "TRANSPOSE_CONV": Roles(2, 1, 3, 0),
    "BATCH_MATMUL": Roles(0, 1, 2, -1),
}


def _float_site(site: Site, inputs: list[Value | None]) -> Site:
    declared = [
        as_float(tensor) if tensor and narrow_encoding(tensor) else tensor for tensor in site.input_tensors
    ]
    outputs = [as_float(tensor) if narrow_encoding(tensor) else tensor for tensor in site.outputs]
    return replace(site, inputs=inputs, outputs=outputs, input_tensors=declared)


def _bounds(output: Encoding, activation_code: int) -> tuple[float, float]:
    """In steps."""
    limits = np.array(_CLAMPS.get(activation_code, (-np.inf, np.inf)), FLOAT) / output.scale
    low, high = np.clip(np.trunc(limits + np.copysign(0.5, limits)), output.low, output.high).tolist()
    return low + 0.0, high


def lower_moves(site: Site, lowering: Lowering, averages: bool) -> list[Value]:
    """Stored values are copied, compared or averaged as they are, whatever their tensors' scales."""
    graph, region = site.graph, LoweredNodes(site)
    sources, targets = (list(map(narrow_encoding, side)) for side in (site.input_tensors, site.outputs))
    frame = next(filter(None, (*sources, *targets)))

    def shifted(value: Value, source: Encoding, target: Encoding) -> Value:
        if source.zero == target.zero:
            return value
        shift = float(source.zero - target.zero)
        return graph.apply(Elementwise("shift", lambda m, x: x + shift), value)

    inputs = [
        shifted(value, source, frame) if value and source else value
        for value, source in zip(site.inputs, sources, strict=True)
    ]
    results, code = run_without_activation(_float_site(site, inputs), lowering)
    for node in region.nodes:
        if isinstance(op := node.op, ResizeBilinear) and frame.dtype == np.int16:
            node.op = CoarseResizeBilinear(op.size, op.align_corners, op.half_pixel_centers)
    if averages:
        results = [accurate_total(graph, results[0], region.nodes, frame, 1.0)]
    for position, target in enumerate(targets):
        if target:
            require(target.dtype == frame.dtype, f"it gives {frame.dtype}, but the file says {target.dtype}")
            quantized = shifted(results[position], frame, target)
            if averages or code:
                quantized = graph.apply(
                    _rounding(1.0, -float(target.zero), *_bounds(target, code)), quantized
                )
            results[position] = encoded(quantized, target)
    region.keep_exact()
    return results


def _rounding(factor: float, pivot: float, low: float, high: float) -> Elementwise:
    return Elementwise("requantize", lambda m, x: m.clip(nearest(m, x * factor, pivot), low, high))


def lower_comparison(site: Site, lowering: Lowering) -> list[Value] | None:
    """LiteRT compares the real values of bytes in 256ths. None for other types, which it takes as stored."""
    region = LoweredNodes(site)
    inputs: list[Value | None] = []
    for value, source in zip(site.all_inputs(), map(narrow_encoding, site.input_tensors), strict=True):
        if not source or source.dtype.itemsize > 1:
            return None
        inputs.append(site.apply(_in_256ths(source.grid.step), value))
    results = region.fuse(run(_float_site(site, inputs), lowering))
    region.keep_exact()
    return results


def _in_256ths(scale: float) -> Elementwise:
    fraction, exponent = math.frexp(scale)

    def function(m: Math, x: Scalar) -> Scalar:
        return m.call("round", m.call("floor", x * (256 * fraction) + 0.5) * 2.0**exponent)

    return Elementwise("rescale", function)


def lower_total(site: Site, lowering: Lowering) -> list[Value] | None:
    """A sum or a mean, which is scaled afterwards. None if its tensors don't allow that."""
    source, target = narrow_encoding(site.input_tensors[0]), narrow_encoding(site.outputs[0])
    if not (source and target and source.is_uniform and target.is_uniform):
        return None
    region = LoweredNodes(site)
    (total,), code = run_without_activation(_float_site(site, site.inputs), lowering)
    factor = float(source.scale) / float(target.scale)
    total = accurate_total(site.graph, total, region.nodes, source, _step_before(factor))
    rounding = _rounding(factor, 0.0, *_bounds(target, code))
    quantized = encoded(site.apply(rounding, total), target)
    region.keep_exact()
    return [quantized]


def lower_addition(site: Site, lowering: Lowering) -> list[Value] | None:
    """ADD or SUB of bytes, in the fixed point of LiteRT's default kernels. None for other tensors."""
    a, b, target = (*map(narrow_encoding, (*site.input_tensors, *site.outputs)), None, None)[:3]
    if not (a and b and target and len(site.inputs) == 2 and len(site.outputs) == 1):
        return None
    if not all(x.is_uniform and x.byte_zero is not None and x.scale > 0 for x in (a, b, target)):
        return None
    is_sum = site.operator.name == "ADD"
    code = site.options("AddOptions" if is_sum else "SubOptions").fused_activation_function
    with np.errstate(over="ignore"):
        factors = [float(x.scale / target.scale) for x in (a, b)]
    shift = _MULTIPLIER_BITS - math.frexp(max(factors))[1]
    if code not in (0, *_CLAMPS) or not (math.isfinite(max(factors)) and 12 <= shift <= 30):
        return None
    first, second = (round(math.ldexp(factor, shift)) for factor in factors)
    second, (low, high) = second if is_sum else -second, map(int, _bounds(target, code))

    def function(m: Math, x: Scalar, y: Scalar) -> Scalar:
        total = m.to_integer(x) * first + m.to_integer(y) * second + (1 << shift - 1)
        return m.to_float(m.clip(total >> shift, low, high))

    op = Elementwise(site.operator.name.lower(), function, cost=4)
    return [encoded(site.apply(op, *site.all_inputs()), target)]


def lower_matmul(site: Site, lowering: Lowering) -> list[Value] | None:
    """Whole numbers are multiplied, and one node then scales, adds the bias, rounds and clamps.

    None if an operand isn't quantised, or has scales that vary within a sum.
    """
    roles, graph, region = MATMULS[site.operator.name], site.graph, LoweredNodes(site)
    require(len(site.inputs) > max(roles.x, roles.weights), "it lacks an input")
    x, weights = (narrow_encoding(site.input_tensors[position]) for position in roles[:2])
    target, bias = encoding_of(site.outputs[0]), site.optional(roles.bias)
    if not (x and weights and target and x.is_uniform and target.is_uniform):
        return None
    is_flipped = site.operator.name == "BATCH_MATMUL" and site.options("BatchMatMulOptions").adj_y
    axis = -2 if is_flipped else roles.channel_axis
    if weights.scale.ndim and (weights.scale.ndim < 2 or weights.scale.shape[axis] != weights.scale.size):
        return None
    if bias and bias.dtype.kind != "i":
        return None
    factors = weights.scale.ravel().astype(np.float64) * float(x.scale) / float(target.scale)
    require(
        bool((np.abs(factors) < _MAX_FACTOR).all()), "its output's scale is far too small for its inputs'"
    )
    if x.dtype.itemsize == 1:  # rounded twice, as LiteRT's default kernels have them
        with np.errstate(over="ignore", under="ignore"):
            products = weights.scale.ravel() * x.scale
        is_normal = np.isfinite(products) & (np.abs(products) >= np.finfo(FLOAT).tiny)
        factors = np.where(is_normal, products / target.scale, factors).astype(np.float64)
    has_64_bit_sums = x.dtype == np.int16 and (bias is None or bias.dtype == np.int64)
    if has_64_bit_sums and site.operator.name != "FULLY_CONNECTED":
        factors = _to_15_bits(factors)

    inputs = [None if position == roles.bias else value for position, value in enumerate(site.inputs)]
    (sums,), code = run_without_activation(_float_site(site, inputs), lowering)
    region.keep_exact()
    large_bias = None
    if bias:
        require(
            (bias.size,) == sums.shape[-1:], f"its bias has shape {bias.shape}, for an output of {sums.shape}"
        )
        if bias.data is None:
            large_bias = compose.reshape(graph, bias, (bias.size,))
        else:
            terms = hint(site.input(roles.weights).size) // max(bias.size, 1)
            reach = terms * max(-x.low, x.high) * max(-weights.low, weights.high)
            cancelled = np.minimum(np.abs(bias.data.ravel().astype(np.float64)), reach)
            if (cancelled * np.abs(factors) > _MAX_OFFSET).any():
                large_bias = graph.constant(bias.data.ravel())
    sums = accurate_matmul(graph, sums, region.nodes, (x, weights), _step_before(factors), large_bias)
    scaled = (_requantize_bytes if x.dtype.itemsize == 1 else _requantize)(
        graph, sums, factors, bias.data if bias and not large_bias else None, *_bounds(target, code)
    )
    quantized = from_quantized(graph, target, scaled)
    region.keep_exact()
    return [quantized]


def _step_before(factors: Array | float) -> float:
    """The least change of a sum that these factors make a whole step."""
    return 1 / max(float(np.abs(factors).max(initial=0)), float(np.finfo(FLOAT).tiny))


def _to_15_bits(factors: Array) -> Array:
    """LiteRT scales most 64-bit sums by factors this coarse, which costs a 16-bit result up to a step."""
    fraction, exponent = np.frexp(factors)
    return np.asarray(np.ldexp(np.minimum(np.floor(fraction * 2**15 + 0.5), 2**15 - 1), exponent - 15))


def _requantize(
    graph: Graph, sums: Value, factors: Array, bias: Array | None, low: float, high: float
) -> Value:
    def function(m: Math, total: Scalar, factor: Scalar, offset: Scalar) -> Scalar:
        return m.clip(m.call("floor", total * factor + offset), low, high)

    factor = graph.constant(factors, FLOAT)
    offset = graph.constant(0.5 if bias is None else bias.ravel() * factors + 0.5, FLOAT)
    return graph.apply(Elementwise("requantize", function), sums, factor, offset)


def _requantize_bytes(
    graph: Graph, sums: Value, factors: Array, bias: Array | None, low: float, high: float
) -> Value:
    """Bit for bit as LiteRT's default kernels, and with nothing that a compiler could contract."""

    def function(m: Math, total: Scalar, factor: Scalar, *term: Scalar) -> Scalar:
        whole = m.call("rint", sum(term, total) * factor) - -0.0  # an integer's zero has no sign
        return m.clip(whole, low, high)

    terms = [] if bias is None else [graph.constant(bias.ravel(), FLOAT)]
    op = (Requantize if (factors >= 0).all() else Elementwise)("requantize", function)
    return graph.apply(op, sums, graph.constant(factors, FLOAT), *terms)
