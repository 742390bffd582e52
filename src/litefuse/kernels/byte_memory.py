"""Tensors of quantised values that are 8 bits wide in memory, and floats to every kernel that doesn't ask."""

from dataclasses import dataclass

import numpy as np

from litefuse.ir.ops.quantized import Centre
from litefuse.kernels.views import Computed, Index, Literal, Memory, Reshaped, View
from litefuse.lang import Builder, Expr
from litefuse.lang.packed_bytes import from_byte, to_byte


@dataclass(eq=False)
class ByteMemory(Memory):
    """Its type is uint8 whatever the file's, so the zero after a ReLU is the byte 0, as padding is."""

    zero: int = 0

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        return from_byte(k, super().read(k, index, where), self.zero)

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        super().write(k, index, to_byte(k, value, self.zero), where)


def bytes_under(view: View, zero: int, dtype: type = np.uint8) -> Memory | None:
    """The tensor of that type whose elements, in their order, are the view's plus `zero`."""
    if isinstance(view, Reshaped):
        return bytes_under(view.inner, zero, dtype)
    if isinstance(view, Computed) and isinstance(view.op, Centre):
        stored, offset = view.inputs
        while isinstance(stored, Reshaped):
            stored = stored.inner
        is_same = isinstance(offset, Literal) and offset.number == zero
        return stored if is_same and isinstance(stored, Memory) and stored.dtype == dtype else None
    return view if isinstance(view, ByteMemory) and view.zero == zero and view.dtype == dtype else None
