"""The functions of `litefuse.lang.packed_bytes`."""

import functools
import operator
from collections.abc import Callable

from litefuse.backends.vulkan.spirv.module import UINT
from litefuse.backends.vulkan.spirv.values import Value


def _add_signed_dot(a: Value, b: Value, total: Value) -> Value:
    a.module.require("DotProductInput4x8BitPacked")
    a.module.require("DotProduct", "SPV_KHR_integer_dot_product")
    products = a.module.op("SDot", UINT, a.name, b.name, "PackedVectorFormat4x8Bit")
    return total + Value(a.module, UINT, products)


def _to_byte(rounding: str) -> Callable[[Value, Value], Value]:
    return lambda x, zero: (
        (x.glsl(rounding) + zero).glsl("NMax", 0).glsl("NMin", 255).op("ConvertFToU", type=UINT)
    )


INTEGER_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add_signed_dot": _add_signed_dot,
    "floor_to_byte": _to_byte("Floor"),
    "rint_to_byte": _to_byte("RoundEven"),
    "integer_to_byte": lambda x, zero: (x + zero).glsl("SMax", 0).glsl("SMin", 255),
    "nearest_integer": lambda x: x.glsl("RoundEven").op("ConvertFToS", type=UINT),
    "pack_bytes": lambda *values: functools.reduce(operator.or_, (x << 8 * i for i, x in enumerate(values))),
}
