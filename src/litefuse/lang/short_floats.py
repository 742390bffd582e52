"""Floats as TF32 and bfloat16. Tracing them needs the capability `warpgroup_mma`."""

from collections.abc import Sequence

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang import ir
from litefuse.lang.builder import Builder
from litefuse.lang.expr import Expr
from litefuse.lang.tracer import Variable
from litefuse.lang.types import Type


def are_moderate(floats: Array) -> bool:
    """As `ir.Floats` has it."""
    return bool(floats.max() <= 512 and floats.min() >= -512)


def are_short(floats: Array) -> bool:
    """Whether TF32 holds them. Mostly the first few tell that it doesn't."""
    parts = floats.flat[:64], floats
    return not any((np.asarray(part, np.float32).view(np.uint32) & 0x1FFF).any() for part in parts)


def nearest_tf32(value: Expr) -> Expr:
    return value.pool.make("call", Type.F32, (value,), "nearest_tf32")


def within_bfloat(value: Expr) -> Expr:
    """Clamped to the largest bfloat16 values. NaN gives either of them."""
    return value.pool.make("call", Type.F32, (value,), "within_bfloat")


def bfloat2(first: Expr, second: Expr) -> Expr:
    """The bits of the nearest bfloat16 values, in a uint32."""
    return first.pool.make("call", Type.U32, (first, second), "pack_bfloat2")


def multiply(k: Builder, sums: Sequence[Variable], mmas: Sequence[tuple[list[Expr], ir.Lines]]) -> None:
    """Start a batch whose sums start from zero."""
    assert k.capabilities.warpgroup_mma
    k.emit(ir.FloatWarpgroupMma([variable.name for variable in sums], list(mmas), adds=False))


def finite_half2(first: Expr, second: Expr) -> Expr:
    """As `Builder.half2`, but what is too large becomes the largest fp16 value."""
    return first.pool.make("call", Type.HALF2, (first, second), "pack_finite")


def truncated_half2(first: Expr, second: Expr) -> Expr:
    """As `Builder.half2`, but towards zero."""
    return first.pool.make("call", Type.HALF2, (first, second), "pack_truncated")


def halves_of(pair: Expr) -> list[Expr]:
    """The two floats in a register of fp16 values."""
    return [pair.pool.make("call", Type.F32, (pair,), name) for name in ("low_half", "high_half")]
