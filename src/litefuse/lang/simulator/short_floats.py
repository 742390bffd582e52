"""TF32 and bfloat16, which are floats without their last 13 or 16 bits."""

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang.ir import Floats
from litefuse.lang.short_floats import are_moderate, are_short
from litefuse.lang.simulator.memory import Fault


def _rounded_bits(floats: Array, dropped: int) -> Array:
    """Those that are kept. A tie goes to the even one."""
    bits = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
    kept: Array = (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped
    return kept


def nearest_tf32(floats: Array) -> Array:
    return np.asarray(_rounded_bits(floats, 13) << 13).view(np.float32)


def within_bfloat(floats: Array) -> Array:
    clamped: Array = np.copysign(np.fmin(np.abs(floats), np.float32(255 * 2.0**120)), floats)
    return clamped


def pack_bfloat2(first: Array, second: Array) -> Array:
    word: Array = _rounded_bits(first, 16) | _rounded_bits(second, 16) << 16
    return word


def truncated_to_fp16(floats: Array) -> Array:
    nearest = np.asarray(floats, np.float16)
    return np.where(abs(nearest) > abs(floats), np.nextafter(nearest, np.float16(0)), nearest)


def depths_of(words: Array) -> Array:
    """What tensor cores read in the words of `ir.FloatWarpgroupMma`, along the last axis."""
    if words.dtype == np.float32:
        return (words.view(np.uint32) >> 13 << 13).view(np.float32)
    return (np.ascontiguousarray(words).view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def require_known(floats: Array, known: Floats) -> None:
    if known is Floats.ANY or not floats.size:
        return
    if not (are_moderate(floats) and (known is Floats.MODERATE or are_short(floats))):
        raise Fault(f"a matmul's floats aren't {known.name.lower()}, as it says")
