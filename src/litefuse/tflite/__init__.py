"""From a .tflite file to a graph. Nothing else knows the schema."""

from litefuse.tflite import operators
from litefuse.tflite.faults import describe_faults, refuse_unknown_operators
from litefuse.tflite.file import ModelFile, Quantization, Subgraph, Tensor
from litefuse.tflite.lowered import Lowered
from litefuse.tflite.lowering import lower, lower_from, start_of
from litefuse.tflite.open_axes import refuse_if_malformed
from litefuse.tflite.points import Cut, Handle, Known, Point, Variable
from litefuse.tflite.quantization import initial_state, outer_dtype
from litefuse.tflite.source import ModelSource, read_model
from litefuse.tflite.subgraphs import initialisers

__all__ = [
    "Cut",
    "Handle",
    "Known",
    "Lowered",
    "ModelFile",
    "ModelSource",
    "Point",
    "Quantization",
    "Subgraph",
    "Tensor",
    "Variable",
    "describe_faults",
    "initial_state",
    "initialisers",
    "lower",
    "lower_from",
    "operators",
    "outer_dtype",
    "read_model",
    "refuse_if_malformed",
    "refuse_unknown_operators",
    "start_of",
]
