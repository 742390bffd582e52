"""Between the words of memory and the values of registers."""

from collections.abc import Sequence

import numpy as np

from litefuse._support.numeric import DType
from litefuse.backends.vulkan.spirv import halves
from litefuse.backends.vulkan.spirv.module import BOOL, FLOAT, UINT, ULONG, UVEC2, VEC2
from litefuse.backends.vulkan.spirv.values import Value, where
from litefuse.lang.types import Type

TYPES = {
    **dict.fromkeys([Type.INDEX, Type.I32, Type.U32, Type.HALF2, Type.BYTE4], UINT),
    **dict.fromkeys([Type.I64, Type.U64], ULONG),
    Type.BOOL: BOOL,
    Type.F32: FLOAT,
    Type.C64: VEC2,
}


def decode(dtype: DType, type: Type, words: Sequence[Value], lane: int) -> Value:
    """One of the values that a load's words hold."""
    size = 4 if type in (Type.HALF2, Type.BYTE4) else dtype.itemsize
    position, byte = divmod(lane * size, 4)
    word = words[position]
    if size == 8:
        return word.op("CompositeConstruct", words[position + 1], type=UVEC2).op("Bitcast", type=TYPES[type])
    if size == 4:
        return word.bitcast() if type is Type.F32 else word
    if dtype == np.float16:
        return halves.widen(word, byte // 2)
    field = word.op("BitFieldSExtract" if dtype.kind == "i" else "BitFieldUExtract", 8 * byte, 8 * size)
    return field > 0 if type is Type.BOOL else field


def encode(dtype: DType, type: Type, values: Sequence[Value]) -> list[Value]:
    """The words of a store. If it is less than one, the bits above are zero."""
    size = 4 if type is Type.HALF2 else dtype.itemsize
    if size == 8:
        pairs = [value.op("Bitcast", type=UVEC2) for value in values]
        return [pair.member(number, UINT) for pair in pairs for number in range(2)]
    if size == 4:
        return [value.bitcast() if type is Type.F32 else value for value in values]
    if dtype == np.float16:
        return [halves.narrow(*values[first : first + 2]) for first in range(0, len(values), 2)]
    words: list[Value] = []
    for lane, value in enumerate(values):
        field = as_word(value) if type is Type.BOOL else value & (1 << 8 * size) - 1
        if byte := lane * size % 4:
            words[-1] |= field << 8 * byte
        else:
            words.append(field)
    return words


def as_word(condition: Value) -> Value:
    return where(condition, Value(condition.module, UINT, condition.module.uint(1)), 0)
