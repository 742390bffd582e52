"""Tells when a loop can never end."""

from collections.abc import Sequence

import numpy as np

from litefuse.graph import Value
from litefuse.tflite.file import ModelFile, Operator, Subgraph
from litefuse.tflite.frames import Binding
from litefuse.tflite.subgraphs import callees, keeps_its_turn, needed_operators


def deciding_values(file: ModelFile, loop: Operator) -> set[int] | None:
    """The positions of the values that a loop's condition ever depends on; None if state may count too."""
    condition, body = (file.subgraphs[number] for number in callees(file, loop))
    found = _sources(condition, condition.outputs)
    while found is not None:
        more = _sources(body, [x for position, x in enumerate(body.outputs) if position in found])
        if more is not None and more <= found:
            break
        found = None if more is None else found | more
    return found


def _sources(subgraph: Subgraph, results: Sequence[int]) -> set[int] | None:
    operators = [subgraph.operators[x] for x in needed_operators(subgraph, results, with_state=False)]
    read = {*results, *(number for operator in operators for number in operator.inputs)}
    # A user's operator may have state of its own.
    if any(x.is_custom or keeps_its_turn(subgraph, x) for x in operators):
        return None
    if any(subgraph.tensors[number].is_variable for number in results):
        return None
    return {position for position, number in enumerate(subgraph.inputs) if number in read}


def is_unchanged(old: Binding | None, new: Binding) -> bool:
    if isinstance(old, Value) and isinstance(new, Value) and old.data is not None and new.data is not None:
        return old is new or (old.dtype.kind in "iub" and np.array_equal(old.data, new.data))
    return old is new
