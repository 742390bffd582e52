"""The types of the kernel language's values."""

import enum
from typing import Any

import numpy as np

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
SIGN_BITS = 0x80808080
"""Of four bytes. With these flipped, unsigned ones are 128 less, and signed."""
_DTYPES = {"index": "int32", "half2": "uint32", "byte4": "uint32"}


class Type(enum.Enum):
    """What a register holds. Tensors of narrower types are widened as they are loaded."""

    INDEX = "index"
    BOOL = "bool"
    F32 = "float32"
    F64 = "float64"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    U64 = "uint64"
    C64 = "complex64"
    """A pair of floats. It is only made, taken apart, selected and moved."""
    HALF2 = "half2"
    """Two fp16 values in one register, as tensor cores take them."""
    BYTE4 = "byte4"
    """Four neighbouring bytes of memory. It is only loaded, and cast to uint32."""

    __hash__ = object.__hash__  # an enum's own is written in Python, and every expression's key holds a type

    def __init__(self, name: str) -> None:
        self.dtype: np.dtype[Any] = np.dtype(_DTYPES.get(name, name))


INDEX, BOOL = Type.INDEX, Type.BOOL
"""Globals are quicker to read than members."""
FLOATS = (Type.F32, Type.F64)
INTEGERS = (Type.I32, Type.U32, Type.I64, Type.U64)
UNSIGNED = {Type.I32: Type.U32, Type.I64: Type.U64}
"""The counterpart of each signed type."""
