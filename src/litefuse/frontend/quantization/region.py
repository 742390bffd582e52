"""The nodes that one quantised operator adds, and the edits that are made to them."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

import numpy as np

from litefuse.frontend.file import NOT_QUANTISED, Tensor
from litefuse.frontend.site import Lowering, Site, activation
from litefuse.ir import Node, Storage, Value
from litefuse.ir.formula import Formula, Math, Scalar
from litefuse.ir.op import require
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.movement import Reshape


@dataclass
class _SiteWithoutActivation(Site):
    activation_code: int = 0

    def activate(self, value: Value, options: Any) -> Value:
        self.activation_code = options.fused_activation_function
        activation(self.activation_code)  # which refuses an unknown code
        return value


def as_float(tensor: Tensor) -> Tensor:
    """How a lowering is told of a quantised tensor."""
    return replace(tensor, type_name="FLOAT32", quantization=NOT_QUANTISED, stored=None)


def run(site: Site, lowering: Lowering) -> list[Value]:
    lowered = lowering(site)
    results = [lowered] if isinstance(lowered, Value) else list(lowered)
    require(len(results) == len(site.outputs), f"it must have {len(results)} outputs")
    return results


def run_without_activation(site: Site, lowering: Lowering) -> tuple[list[Value], int]:
    """The results before any fused activation, and that activation's code."""
    inner = _SiteWithoutActivation(**{field.name: getattr(site, field.name) for field in fields(site)})
    return run(inner, lowering), inner.activation_code


class LoweredNodes:
    """All the nodes added since it was made."""

    def __init__(self, site: Site) -> None:
        self.graph = site.graph
        self._name = site.operator.name.lower()
        self._start = len(site.graph.nodes)

    @property
    def nodes(self) -> list[Node]:
        newest = islice(reversed(self.graph.nodes), max(0, len(self.graph.nodes) - self._start))
        return list(newest)[::-1]

    def keep_exact(self, but: Container[Value] = ()) -> None:
        """Allow fp16 only where it holds quantised values, whatever the precision."""
        for node in self.nodes:
            moves = isinstance(node.op, Reshape) or (isinstance(node.op, Formula) and node.op.only_moves)
            floats = [value for value in node.inputs if value.dtype == np.float32]
            is_quantized = moves and floats and all(value.storage is Storage.FP16 for value in floats)
            for value in node.outputs:
                if value.dtype == np.float32 and value.storage is Storage.AUTO and value not in but:
                    value.storage = Storage.FP16 if is_quantized else Storage.FP32

    def interpose(self, value: Value, function: Callable[[Value], Value], readers: Sequence[Node]) -> None:
        """Make these nodes read a function of the value."""
        changed = function(value)
        for reader in readers:
            reader.inputs = [changed if x is value else x for x in reader.inputs]
            del value.readers[reader]
            changed.readers[reader] = None

    def fuse(self, results: Sequence[Value]) -> list[Value]:
        """Make one node of the elementwise ones that end in each result.

        Left apart, the scaling of an input would follow its producer, which would then store real numbers
        beside the quantised values.
        """
        nodes = self.nodes
        elementwise = {node for node in nodes if isinstance(node.op, Elementwise)}
        fused = [self._fuse(result, elementwise) for result in results]
        for node in reversed(nodes):
            if node in elementwise and not node.output.readers and node.output not in fused:
                del self.graph.nodes[node]
                for value in node.inputs:
                    value.readers.pop(node, None)
        return fused

    def _fuse(self, result: Value, allowed: Container[Node]) -> Value:
        leaves: dict[Value, None] = {}
        chain: dict[Value, Node] = {}
        stack = [(result, False)]
        while stack:
            value, has_sources = stack.pop()
            if value.producer is None or value.producer not in allowed:
                leaves[value] = None
            elif has_sources:
                chain[value] = value.producer
            elif value not in chain:
                stack += [(value, True), *((source, False) for source in reversed(value.producer.inputs))]
        if len(chain) < 2:
            return result
        numbers = {value: number for number, value in enumerate((*leaves, *chain))}
        program = [
            (node.op, [numbers[x] for x in node.inputs])
            for node in chain.values()
            if isinstance(node.op, Elementwise)
        ]

        def function(m: Math, *inputs: Scalar) -> Scalar:
            values = list(inputs)
            for op, sources in program:
                values.append(op.compute(m, *(values[number] for number in sources)))
            return values[-1]

        fused = self.graph.apply(Elementwise(self._name, function, dtype=result.dtype), *leaves)
        fused.storage, fused.byte_zero = result.storage, result.byte_zero
        return fused
