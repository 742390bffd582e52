"""Lets a table that is both an embedding and an output layer be held once, in the matmul's layout."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from litefuse.ir.ops.indexed import Gather
from litefuse.ir.ops.linear import Conv
from litefuse.kernels.candidate import Task
from litefuse.kernels.fused.parts import views_of
from litefuse.kernels.gemm.packing import Layout, PackedTable, canonical_tile
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.gemm.quantized import PackedWeights, QuantizedTable
from litefuse.kernels.views import Computed, View


def share_tables(tasks: Sequence[Task]) -> None:
    """Changes the views through which the tasks gather from such tables.

    A quantised or fp16 table always gets that layout, since another signature may have the output layer.
    """
    gathers = []
    if any(gather.inputs[0].constant for each in tasks for gather in _gathers(each)):
        _keep_shared_layouts(tasks)
    for task, gather in [(each, gather) for each in tasks for gather in _gathers(each)]:
        table, *others = gather.inputs
        if weights := PackedWeights.of(table, task):
            gather.inputs = [QuantizedTable(table.shape, table, weights.layout.in_fragments), *others]
        elif (constant := table.constant) and constant.dtype == np.float16 and table.shape[:2] == (1, 1):
            gather.inputs = [PackedTable(table.shape, table, _fp16_layout(task, *table.shape[2:])), *others]
        elif constant:
            gathers.append((task, gather))
    matmuls: dict[Hashable, Task] = {}
    for task in tasks if gathers else ():
        if isinstance(task.op, Conv) and (place := _place(task.inputs[1])):
            matmuls.setdefault(place, task)
    for task, gather in gathers:
        table, *others = gather.inputs
        if (matmul := matmuls.get(_place(table))) is None:
            continue
        matmul.reads_wide = False
        gemm = as_gemm(replace(matmul, notes={}))
        if gemm.weights and (task.fp16 or gemm.is_exact_in_fp16 or not gemm.fits_fp16):
            gather.inputs = [PackedTable(table.shape, gemm.weights, gemm.layout), *others]


def _keep_shared_layouts(tasks: Sequence[Task]) -> None:
    """A model with an embedding may be a language model, whose signatures must share all their weights."""
    for task in tasks:
        if task.op.name == "fully_connected":
            task.reads_wide = False


def _fp16_layout(task: Task, rows: int, depth: int) -> Layout:
    dtype, capabilities = np.dtype(np.float16), task.capabilities
    for_tensor_cores = capabilities.mma and (task.fp16 or capabilities.float_mma)
    return Layout(1, rows, depth, dtype, *canonical_tile(rows, depth, dtype, for_tensor_cores))


def _gathers(task: Task) -> list[Task | Computed]:
    own: list[Task | Computed] = [task, *(view for view in views_of(task) if isinstance(view, Computed))]
    return [each for each in own if isinstance(each.op, Gather)]


def _place(view: View) -> Hashable:
    """Equal for constant floats that are the same memory in the same order, whatever their shapes."""
    constant = view.constant
    if not (constant and constant.contents and constant.size) or constant.dtype != np.float32:
        return None
    array = constant.contents()
    return (array.ctypes.data, array.size, array.dtype) if array.flags.c_contiguous else None
