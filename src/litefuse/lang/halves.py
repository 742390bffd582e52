"""A float as two fp16 values, `high + low / LOW_SCALE`, which hold 22 of its bits."""

from litefuse.lang.builder import Builder
from litefuse.lang.expr import Expr

LOW_SCALE = 2.0**11
"""It keeps the low part out of the subnormal numbers, wherever the high one is."""


def split(k: Builder, first: Expr, second: Expr) -> tuple[Expr, Expr]:
    """The high parts in one register, and the low ones in another."""
    highs = _rounded(k, first), _rounded(k, second)
    lows = ((x - high) * LOW_SCALE for x, high in zip((first, second), highs, strict=True))
    return k.half2(*highs), k.half2(*lows)


def _rounded(k: Builder, x: Expr) -> Expr:
    """To 11 bits, and to fp16's least step. NVIDIA's Vulkan driver would drop a conversion there and back."""
    large = k.call("abs", x) * 2.0**13 + 0.75
    return large + x - large
