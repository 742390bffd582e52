"""Floats for tensor cores that take bfloat16. Three such parts add up to a float, whatever its size."""

from typing import NamedTuple

from litefuse.backends.vulkan.spirv.values import Value

UPPER_HALF = 0xFFFF0000


class Parts(NamedTuple):
    """Of two floats. Each is a word that holds a pair of bfloat16 values."""

    high: str
    middle: str
    low: str = ""


def split(x: Value, y: Value, are_short: bool) -> Parts:
    """Each part is cut off, since rounding could overflow. An infinity's later parts are NaN.

    Values that TF32 holds have no low part. NVIDIA's driver takes three instructions to convert a pair,
    and one to shift and add.
    """
    words = []
    for _ in range(1 if are_short else 2):
        upper = y.bitcast() & UPPER_HALF
        words.append(upper + (x.bitcast() >> 16))
        x, y = x - (words[-1] << 16).bitcast(), y - upper.bitcast()
    words.append(y.bitcast() + (x.bitcast() >> 16))
    return Parts(*(word.name for word in words))
