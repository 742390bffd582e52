"""Describes a problem by what its speed depends on: operators, shapes, types and how they are fused.

Weights, scales and functions are left out, so that equal layers of any model share a result. That is safe,
since a result only picks among the candidates that accept the task at hand.

The description is part of the records' format. A change to it loses users' results, unless it comes with a
new format and a migration.
"""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from litefuse._support.numeric import dtype_name
from litefuse.ir import Op
from litefuse.ir.ops.dequantize import Dequantize
from litefuse.ir.ops.linear import Conv, Depthwise, MatMul, OverlapAdd, Unfold
from litefuse.ir.ops.movement import Concat, Slice, Transpose
from litefuse.ir.ops.pooling import Pool
from litefuse.ir.ops.rows import Reduce
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import Destination, Epilogue
from litefuse.kernels.views import Computed, Literal, Memory, Reshaped, View, Widened

_TYPES = {"float16": "fp16", "float32": "fp32", "float64": "fp64"}


def canonical(data: object) -> str:
    """JSON in which equal data are equal text."""
    return json.dumps(data, sort_keys=True, separators=(",", ":"))


def problem_of(task: Task) -> str:
    return canonical(_task(task))


def _task(task: Task) -> dict[str, Any]:
    if isinstance(task.op, FusionPattern):
        return {"fusion": [_task(part) for part in task.op.parts]}
    return _op(task.op) | {
        "precision": "fp16" if task.fp16 else "fp32",
        "shape": _numbers(task.shape),
        "inputs": [_operand(view) for view in task.inputs],
        "outputs": [_output(epilogue) for epilogue in task.outputs],
    }


def _op(op: Op) -> dict[str, Any]:
    """Its name, as it shows in kernels' names, and what its shapes don't tell."""
    match op:
        case Conv():
            return {
                "op": "conv",
                **_window(op.window),
                **({"exact_in_fp16": True} if op.exact_in_fp16 else {}),
                **({"deep": True} if op.as_bytes and op.as_bytes.is_deep else {}),
            }
        case MatMul():
            return {"op": "matmul"}
        case Depthwise() | OverlapAdd() | Pool() | Unfold():
            return {"op": op.name, **_window(op.window)}
        case Dequantize():
            return {"op": op.name, "bits": op.integers.bits}
        case Reduce():
            return {"op": op.name, "axes": _numbers(op.axes)}
        case Concat():
            return {"op": op.name, "axis": int(op.axis)}
        case Transpose():
            return {"op": op.name, "permutation": _numbers(op.order)}
        case Slice():
            return {"op": op.name, "strides": _numbers(op.steps)}
    return {"op": op.name}


def _window(window: Window) -> dict[str, Any]:
    return {
        "window": _numbers(window.size),
        "strides": _numbers(window.stride),
        "dilations": _numbers(window.dilation),
        "padding": [_numbers(pair) for pair in window.padding],
    }


def _operand(view: View) -> object:
    shape = view.shape
    while isinstance(view, Reshaped) and not isinstance(view, Widened):
        view = view.inner
    match view:
        case Widened():
            return "constant " + _tensor(Memory(shape, np.dtype(np.float32)), shape)
        case Memory():
            return ("constant " if view.contents else "") + _tensor(view, shape)
        case Literal():
            return "scalar"
        case Computed():
            prologue = _op(view.op) | {"shape": _numbers(view.shape), "inputs": [*map(_operand, view.inputs)]}
            return {"prologue": prologue, "shape": _numbers(shape)}
    return {"shape": _numbers(shape)}


def _output(epilogue: Epilogue) -> dict[str, Any]:
    """An input that is a number is the kernel's own result (0), or an earlier operator's (from 1)."""
    operators = [
        _op(op) | {"inputs": [x if isinstance(x, int) else _operand(x) for x in inputs]}
        for op, inputs, _ in epilogue.ops
    ]
    return {"epilogue": operators, "stores": [_store(each) for each in epilogue.destinations]}


def _store(destination: Destination) -> dict[str, Any]:
    result, memory, part = destination
    store = {"result": result, "to": _tensor(memory, memory.shape)}
    return store | {"columns": _numbers((part.start, part.start + part.width))} if part else store


def _tensor(memory: Memory, shape: Iterable[int]) -> str:
    name = dtype_name(memory.dtype)
    return f"{_TYPES.get(name, name)}[{','.join(map(str, _numbers(shape)))}]"


def _numbers(sizes: Iterable[int]) -> list[int]:
    return [int(hint(size)) for size in sizes]
