"""The kernel language: a Python function traces a typed IR, which renderers print and the simulator runs."""

from litefuse.lang.builder import Builder
from litefuse.lang.capabilities import Capabilities, MatrixShape
from litefuse.lang.expr import Expr, Operand
from litefuse.lang.ir import Buffer, Kernel, Space
from litefuse.lang.tracer import Shared, Variable
from litefuse.lang.types import Type

__all__ = [
    "Buffer",
    "Builder",
    "Capabilities",
    "Expr",
    "Kernel",
    "MatrixShape",
    "Operand",
    "Shared",
    "Space",
    "Type",
    "Variable",
]
