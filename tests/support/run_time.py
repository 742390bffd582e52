"""Each operator of the cases alone, with one of its integer operands as an input of the model."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from tests.operators.cases import all_cases
from tests.support.graph import Graph, Tensor
from tests.support.writer import write_model


class Operand(NamedTuple):
    """The operand is the model's last input."""

    model: bytes
    inputs: list

    def wild_values(self):
        """The operand with one element, or all, at the edges of its type and of what may be in range."""
        usual = self.inputs[-1]
        limits = np.iinfo(usual.dtype)
        numbers = [-1, 0, 300, 2**31 - 1, -(2**31)]
        numbers += [2**32 + 1, limits.max, limits.min] if usual.itemsize == 8 else []
        places = [slice(None)] if usual.size == 1 else [0, -1, slice(None)]
        for number in numbers:
            for place in places:
                wild = usual.copy()
                wild.flat[place] = number
                yield wild


def _alone(operator, position):
    def operand(place, tensor):
        if tensor is None or tensor.role == "variable" or (tensor.role == "constant" and place != position):
            return tensor
        is_setting = tensor.dtype.kind == "i" and tensor.role != "input" and place != position
        return Tensor(tensor.value, "constant" if is_setting else "input", fields=tensor.fields)

    operands = [operand(*pair) for pair in enumerate(operator.inputs)]
    others = [x for x in operands if x and x.role == "input" and x is not operands[position]]
    inputs = [*others, operands[position]]
    graph = Graph(inputs, [dataclasses.replace(operator, inputs=operands)], operator.outputs)
    return Operand(write_model(graph), [tensor.value for tensor in inputs])


@functools.cache
def integer_operands():
    """By the operator's name, the operand's position and its type; from the smallest operator that has it."""
    found = {}
    for operator in (operator for case in all_cases() for operator in case.graph.operators):
        tensors = [x for x in (*operator.inputs, *operator.outputs) if x]
        if any("quantization" in x.fields or x.stored is not None or x.value.size == 0 for x in tensors):
            continue
        size = sum(x.value.size for x in tensors)
        for position, tensor in enumerate(operator.inputs):
            if tensor and tensor.dtype in (np.int32, np.int64):
                key = operator.name, position, tensor.dtype.name
                if key not in found or size < found[key][0]:
                    found[key] = size, operator
    return {key: _alone(operator, key[1]) for key, (_, operator) in sorted(found.items())}
