"""What a model must cost at the least, on an H100."""

import math

from litefuse.compiler.passes import rewrite
from litefuse.compiler.specialize import lower
from litefuse.frontend import module_of, read_model
from litefuse.ir.ops.linear import Conv, Depthwise, MatMul

LAUNCH_SECONDS = 0.76e-6
BYTES_PER_SECOND = 3e12
FP16_OPERATIONS_PER_SECOND = 8e14


def arithmetic(path) -> int:
    """Multiplications and additions of the convolutions and matmuls, at the file's own shapes."""
    file = read_model(path)
    graph = lower(module_of(file), [file.main.tensors[number].shape for number in file.main.inputs])
    rewrite(graph)
    total = 0
    for node in graph.nodes:
        if isinstance(node.op, Conv):
            total += node.output.size * math.prod(node.inputs[1].shape[1:])
        elif isinstance(node.op, Depthwise):
            total += node.output.size * node.op.window.taps
        elif isinstance(node.op, MatMul):
            total += node.output.size * node.inputs[0].shape[-1]
    return 2 * total


def floors(profile: dict, path) -> dict[str, float]:
    """Seconds for the plan's launches, for its memory traffic, and for the model's arithmetic in fp16."""
    return {
        "launches": len(profile["kernels"]) * LAUNCH_SECONDS,
        "memory": profile["traffic"] / BYTES_PER_SECOND,
        "arithmetic": arithmetic(path) / FP16_OPERATIONS_PER_SECOND,
    }
