"""Chooses how a quantised operator is computed. Any operator that isn't named here runs on real numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litefuse.frontend.file import Quantization, Tensor
from litefuse.frontend.quantization import on_quantized, tables
from litefuse.frontend.quantization.encoding import narrow_encoding
from litefuse.frontend.quantization.forms import dequantize, enter, leave, quantize
from litefuse.frontend.quantization.on_reals import encoding_at, lower_on_reals
from litefuse.frontend.quantization.region import LoweredNodes, run
from litefuse.frontend.site import Lowering, Site
from litefuse.ir import Value
from litefuse.ir.op import require


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = _names("""
    ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DENSIFY DEPTH_TO_SPACE DILATE
    DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND MATRIX_SET_DIAG MAXIMUM
    MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 RANK REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR
    REVERSE_SEQUENCE REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPARSE_TO_DENSE
    SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNIQUE UNPACK
""")
"""Each element that they give is one that they got, or the zero point."""
AVERAGES = _names("AVERAGE_POOL_2D RESIZE_BILINEAR")
TAKE_UNSCALED = AVERAGES | _names("MAX_POOL_2D")
"""LiteRT runs these on small integers that have no scale, as on quantised ones."""
TOTALS = _names("MEAN SUM")
COMPARISONS = _names("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL")
RAW = _names("""
    BITCAST BITWISE_XOR CAST FLOOR_DIV FLOOR_MOD MATRIX_DIAG NEG ONE_HOT RIGHT_SHIFT SCATTER_ND WHERE
    ZEROS_LIKE REDUCE_WINDOW STABLEHLO_ADD STABLEHLO_AND STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM
    STABLEHLO_MULTIPLY STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER STABLEHLO_SHIFT_LEFT
""")
"""They take stored integers for plain ones."""


def lower_operator(site: Site, lowering: Lowering) -> Sequence[Value]:
    """An operator's outputs. They, its inputs and its updates of variables are all in the inner form."""
    tensors = [*filter(None, site.input_tensors), *site.outputs]
    name = "" if site.operator.is_custom or not site.outputs else site.operator.name
    if not any(encoding_at(site, tensor) for tensor in tensors):
        is_unscaled = name in TAKE_UNSCALED and tensors[0].type_name in ("INT8", "UINT8", "INT16")
        return _lower_unscaled(site, lowering) if is_unscaled else run(site, lowering)
    results = None
    if name in RAW:
        results = _lower_raw(site, lowering)
    elif name in MOVES or name in AVERAGES:
        results = _lower_moves(site, lowering)
    elif name in COMPARISONS:
        results = on_quantized.lower_comparison(site, lowering) or _lower_raw(site, lowering)
    elif name in TOTALS and site.inputs:
        results = on_quantized.lower_total(site, lowering)
    elif name in ("ADD", "SUB"):
        results = on_quantized.lower_addition(site, lowering)
    elif name in on_quantized.MATMULS:
        results = on_quantized.lower_matmul(site, lowering)
    elif name in tables.NAMES:
        results = tables.lower_by_table(site, lowering)
    return lower_on_reals(site, lowering) if results is None else results


def _lower_moves(site: Site, lowering: Lowering) -> list[Value] | None:
    tensors = [
        tensor for tensor in (*site.input_tensors, *site.outputs) if tensor and tensor.dtype is not None
    ]
    encodings = list(filter(None, map(narrow_encoding, tensors)))
    if any(tensor.type_name.startswith("FLOAT") for tensor in tensors):
        return None
    if not all(encoding.is_uniform for encoding in encodings):
        is_dense_weights = site.operator.name == "DENSIFY"
        return (
            _lower_raw(site, lowering) if is_dense_weights or not narrow_encoding(site.outputs[0]) else None
        )
    if any(tensor.dtype == encodings[0].dtype and not narrow_encoding(tensor) for tensor in tensors):
        return _lower_raw(site, lowering)
    if site.operator.name == "CONCATENATION":
        site = _with_parts_rescaled(site)
    return on_quantized.lower_moves(site, lowering, averages=site.operator.name in AVERAGES)


def _with_parts_rescaled(site: Site) -> Site:
    """Alone among the moves, a concat converts its parts to its output's scale."""
    target, parts = narrow_encoding(site.outputs[0]), site.all_inputs()
    for position, source in enumerate(map(narrow_encoding, site.input_tensors)):
        if source and target and source != target:
            region = LoweredNodes(site)
            real = dequantize(site.graph, source, parts[position])
            (parts[position],) = region.fuse([quantize(site.graph, target, real)])
    return replace(site, inputs=[*parts], input_tensors=[site.outputs[0]] * len(parts))


def _lower_unscaled(site: Site, lowering: Lowering) -> list[Value]:
    def in_ones(tensor: Tensor) -> Tensor:
        return replace(tensor, quantization=Quantization(np.ones(1, np.float32), np.zeros(1, np.int64), 0))

    x, (source, *others), target = site.input(0), site.input_tensors, in_ones(site.outputs[0])
    assert source
    require(source.dtype == target.dtype, f"it gives {source.dtype}, but the file says {target.dtype}")
    inputs = [enter(site.graph, in_ones(source), x), *site.inputs[1:]]
    scaled = replace(site, inputs=inputs, input_tensors=[in_ones(source), *others], outputs=[target])
    return [leave(site.graph, target, value) for value in lower_operator(scaled, lowering)]


def _lower_raw(site: Site, lowering: Lowering) -> list[Value]:
    inputs = [
        leave(site.graph, tensor, value) if tensor and value else None
        for tensor, value in zip(site.input_tensors, site.inputs, strict=True)
    ]
    results = run(replace(site, inputs=inputs), lowering)
    return [enter(site.graph, tensor, value) for tensor, value in zip(site.outputs, results, strict=True)]
