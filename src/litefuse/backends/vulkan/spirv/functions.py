"""The kernel language's functions. Vulkan's own are undefined or coarse over much of their range."""

import math
from collections.abc import Callable

from litefuse.backends import series
from litefuse.backends.vulkan.spirv import halves
from litefuse.backends.vulkan.spirv.integers import INTEGER_FUNCTIONS
from litefuse.backends.vulkan.spirv.module import BOOL, FLOAT, UINT
from litefuse.backends.vulkan.spirv.values import Value, function, polynomial, where

SIGN = 0x80000000


def _is_nan(x: Value) -> Value:
    return x.op("IsNan", type=BOOL)


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _magnitude(x: Value) -> Value:
    return x.bitcast() & SIGN - 1


def _with_sign(x: Value, of: Value) -> Value:
    return (_magnitude(x) | of.bitcast() & SIGN).bitcast()


def _remainder(total: Value, a: Value, b: Value) -> Value:
    """total - a × b without rounding, where the two nearly cancel. Products of 12-bit pieces are exact."""
    if total.module.dialect.ieee_instructions:
        rest = (-a).glsl("Fma", b, total)
        total.module.decorate(rest.name, "NoContraction")
        return rest
    a1, b1 = ((x.bitcast() & 0xFFFFF000).bitcast() for x in (a, b))
    a2, b2 = a - a1, b - b1
    return total - a1 * b1 - a1 * b2 - a2 * b1 - a2 * b2


def _corrected(estimate: Value, rest: Value, factor: Value) -> Value:
    """A zero or an infinity has no remainder to go by, or one of NaN."""
    better = rest.glsl("Fma", factor, estimate)
    return where((abs(rest) > 0.0) & _is_finite(better), better, estimate)


@function()
def divide(a: Value, b: Value) -> Value:
    """GPUs multiply by a rough reciprocal, so that floor(21.0 / 7.0) may be 2."""
    # The reciprocal of a huge divisor would be flushed to zero, and that of a tiny one overflow.
    scale = where(abs(b) > 2.0**125, 0.125, where(abs(b) < 2.0**-126, 2.0**24, 1.0))
    a, b = a * scale, b * scale
    rough = 1.0 / b
    inverse = _corrected(rough, _remainder(b.like(1.0), rough, b), rough)
    quotient = a * inverse
    return _corrected(quotient, _remainder(a, quotient, b), inverse)


@function()
def divide_by(a: Value, divisor: Value, inverse: Value) -> Value:
    """For a constant of moderate size. Markstein's correction rounds as a division does."""
    quotient = a * inverse
    rest = _remainder(a, quotient, divisor)
    is_fused = a.module.dialect.ieee_instructions
    better = rest.glsl("Fma", inverse, quotient) if is_fused else quotient + rest / divisor
    return where(abs(rest) > 0.0, better, quotient)


def times_zero(x: Value, zero: Value) -> Value:
    """Some drivers fold the product away, whatever the module asks for."""
    return where(_is_finite(x), (x.bitcast().op("BitwiseXor", zero.bitcast()) & SIGN).bitcast(), math.nan)


@function()
def square_root(x: Value) -> Value:
    root = x.glsl("Sqrt")
    root = _corrected(root, _remainder(x, root, root), 0.5 / root)
    return where(x < 0.0, math.nan, where((x > 0.0) & (x < math.inf), root, x))


@function()
def inverse_root(x: Value) -> Value:
    if x.module.dialect.ieee_instructions:
        return x.glsl("InverseSqrt")
    inside = where(x.equals(math.inf), 0.0, x.glsl("InverseSqrt"))
    return where(x > 0.0, inside, where(x.equals(0.0), _with_sign(x.like(math.inf), x), math.nan))


def _power_of(name: str, x: Value, lowest: float, highest: float) -> Value:
    power = x.glsl(name)
    if x.module.dialect.ieee_instructions:
        return power
    return where(_is_nan(x), x, where(x > highest, math.inf, where(x < lowest, 0.0, power)))


@function()
def exponential(x: Value) -> Value:
    return _power_of("Exp", x, -104.0, 88.7228394)


@function()
def power_of_two(x: Value) -> Value:
    return _power_of("Exp2", x, -150.0, 127.99999)


@function()
def logistic(x: Value) -> Value:
    return 1.0 / (exponential(-x) + 1.0)


@function()
def expm1(x: Value) -> Value:
    return where(abs(x) < 0.5, x * polynomial(x, series.EXPM1), exponential(x) - 1.0)


@function()
def hyperbolic_tangent(x: Value) -> Value:
    grown = expm1(abs(x) * 2.0)
    return _with_sign(where(abs(x) > 10.0, 1.0, grown / (grown + 2.0)), x)


@function()
def logarithm(x: Value) -> Value:
    """The built-in's error is absolute near 1."""
    t = (x - 1.0) / (x + 1.0)
    inside = where(abs(t) < 0.25, t * 2.0 * polynomial(t * t, series.ATANH), x.glsl("Log"))
    return where(x < 0.0, math.nan, where(x.equals(0.0), -math.inf, where(_is_finite(x), inside, x)))


@function()
def power(x: Value, y: Value) -> Value:
    is_whole, half = y.glsl("Floor").equals(y), y * 0.5
    is_odd = is_whole & ~half.glsl("Floor").equals(half)
    size = where(abs(x).equals(1.0), 1.0, exponential(y * logarithm(abs(x))))
    has_none = _is_nan(x) | _is_nan(y) | (x < 0.0) & _is_finite(x) & ~is_whole
    result = where(has_none, math.nan, where(is_odd, _with_sign(size, x), size))
    return where(y.equals(0.0) | x.equals(1.0), 1.0, result)


@function()
def error_function(x: Value) -> Value:
    square, t = x * x, 1.0 / abs(x).glsl("Fma", 0.3275911, 1.0)
    tail = 1.0 - t * polynomial(t, series.ERFC) * exponential(-square)
    return where(abs(x) < 0.9, x * polynomial(square, series.ERF), _with_sign(tail, x))


@function()
def round_away(x: Value) -> Value:
    whole = x.glsl("Trunc")
    return where(abs(x - whole) >= 0.5, whole + _with_sign(x.like(1.0), x), whole)


@function()
def float_remainder(a: Value, b: Value) -> Value:
    """Long division of the significands, eight bits at a time."""
    module, x, y = a.module, _magnitude(a), _magnitude(b)
    high, low = (x >> 23).glsl("UMax", 1), (y >> 23).glsl("UMax", 1)
    divisor, left = (y - (low - 1 << 23)).glsl("UMax", 1), high.glsl("UMax", low) - low
    rest = module.variable(UINT)
    module.line(f"OpStore {rest} {((x - (high - 1 << 23)) % divisor).name}")
    with module.loop((left + 7 >> 3).name) as turn:
        step = (left - Value(module, UINT, turn) * 8).glsl("UMin", 8)
        shifted = Value(module, UINT, module.op("Load", UINT, rest)) << step
        module.line(f"OpStore {rest} {(shifted % divisor).name}")
    last = Value(module, UINT, module.op("Load", UINT, rest)).op("ConvertUToF", type=FLOAT)
    result = where(x < y, a, _with_sign(last * 2.0**-23 * (low << 23).bitcast(), a))
    return where(~_is_finite(a) | _is_nan(b) | y.equals(0), math.nan, result)


def _word_of_turn(number: Value, skipped: int) -> Value:
    word = number.like(0)
    for each, bits in enumerate(series.TURN_BITS[skipped : skipped + 5]):
        word = where(number.equals(each), bits, word)
    return word


@function()
def shifted_sine(x: Value, quarters: Value) -> Value:
    """The angle becomes a 64-bit fraction of a turn.

    That is its significand times those bits of 1 / (2 pi) that its exponent leaves behind the point.
    """
    bits = _magnitude(x)
    significand, first = bits & 0x7FFFFF | 0x800000, (bits >> 23) - 118
    words, shift = [_word_of_turn(first >> 5, skipped) for skipped in range(3)], first & 31
    high, low = (words[i] << shift | words[i + 1] >> 1 >> 31 - shift for i in range(2))
    product = significand.op("UMulExtended", low, type="%two_words")
    fine, turn = product.member(0, UINT), product.member(1, UINT) + significand * high
    nearest = turn + 0x20000000 >> 30
    coarse = (turn - (nearest << 30)).op("ConvertSToF", type=FLOAT)
    rest = (coarse + fine.op("ConvertUToF", type=FLOAT) * 2.0**-32) * (math.tau / 2**32)
    is_large, is_negative = abs(x) > 0.75, x < 0.0
    quarters = quarters + where(is_large, where(is_negative, -nearest, nearest), 0)
    angle = where(is_large, where(is_negative, -rest, rest), x)
    square = angle * angle
    sine, cosine = angle * polynomial(square, series.SINE), polynomial(square, series.COSINE)
    y = where((quarters & 1).equals(0), sine, cosine)
    return where(_is_finite(x), where((quarters & 2).equals(0), y, -y), math.nan)


@function()
def angle_of(y: Value, x: Value) -> Value:
    small, large = abs(x).glsl("NMin", abs(y)), abs(x).glsl("NMax", abs(y))
    ratio = where(small.equals(0.0), 0.0, where(small.equals(large), 1.0, divide(small, large)))
    is_wide = ratio > math.tan(math.pi / 8)
    t = where(is_wide, (ratio - 1.0) / (ratio + 1.0), ratio)
    angle = t * polynomial(t * t, series.ATAN) + where(is_wide, math.pi / 4, 0.0)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = _with_sign(where(x.bitcast() >= SIGN, math.pi - angle, angle), y)
    return where(_is_nan(x) | _is_nan(y), math.nan, angle)


def _turned(quarters: int) -> Callable[[Value], Value]:
    return lambda x: shifted_sine(x, Value(x.module, UINT, x.module.uint(quarters)))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "atan2": angle_of,
    "ceil": lambda x: x.glsl("Ceil"),
    "cos": _turned(1),
    "erf": error_function,
    "exp": exponential,
    "expm1": expm1,
    "fast_exp2": power_of_two,
    "floor": lambda x: x.glsl("Floor"),
    "fmod": float_remainder,
    "log": logarithm,
    "logistic": logistic,
    "pow": power,
    "rint": lambda x: x.glsl("RoundEven"),
    "round": round_away,
    "rsqrt": inverse_root,
    "sin": _turned(0),
    "sqrt": square_root,
    "tanh": hyperbolic_tangent,
    "trunc": lambda x: x.glsl("Trunc"),
    "half_bits": halves.half_bits,
    "half_from_bits": lambda bits: halves.widen(bits, 0),
    "high_twice": lambda pair: halves.twice(pair, 1),
    "low_twice": lambda pair: halves.twice(pair, 0),
    "multiply_half2": halves.multiply,
    "unpack_half2": halves.unpack,
    **INTEGER_FUNCTIONS,
}
