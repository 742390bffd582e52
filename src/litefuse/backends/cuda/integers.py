"""The device functions for bytes: their conversions, dot products and MMAs.

Instructions that convert between floats and integers, or round, run at an eighth of the usual rate. These
functions use the few that don't.
"""

from collections.abc import Callable, Mapping, Sequence

from litefuse.backends.cuda.intrinsics import INLINE, Place, wgmma
from litefuse.lang.expr import Expr
from litefuse.lang.packed_bytes import is_byte_load, requantization
from litefuse.lang.types import Type

WHOLE = "0x1.8p23f"
"""Floats near this have no fraction, and their bits count in ones."""
OPS = ("call", "cast", "min", "mul", "sub")
"""Of the expressions that `quicker` may know."""


def _clipped(name: str, mode: str) -> str:
    return f"""{INLINE} float clipped_{name}(float x, float low, float high) {{
  return __fadd_{mode}(fminf(fmaxf(x, low), high), {WHOLE}) - {WHOLE};
}}"""


def _conversions(name: str, type: str, mode: str) -> dict[str, str]:
    """Of one number to a byte; and of two, below a word's earlier ones, which assemble to one instruction."""
    plus, constraint = (f"{name}_plus({{}}, zero)", "f") if mode else ("{} + zero", "r")
    x, y = (f'"{constraint}"({plus.format(each)})' for each in "xy")
    one, two = (f"cvt.{mode}.sat.u8.f32", f"cvt.{mode}.s32.f32") if mode else ("cvt.sat.u8.s32", "mov.s32")
    return {
        f"{name}_to_byte": f"""{INLINE} int {name}_to_byte({type} x, {type} zero) {{
  int i; asm("{one} %0, %1;" : "=r"(i) : {x}); return i;
}}""",
        f"{name}_to_bytes": f"""{INLINE} uint {name}_to_bytes({type} x, {type} y, {type} zero, uint above) {{
#if __CUDA_ARCH__ >= 750
  asm("{{.reg .s32 x, y; {two} x, %1; {two} y, %2; cvt.pack.sat.u8.s32.b32 %0, y, x, %0;}}"
      : "+r"(above) : {x}, {y});
  return above;
#else
  return {name}_to_byte(x, zero) | {name}_to_byte(y, zero) << 8 | above << 16;
#endif
}}""",
    }


def _turing_mma(sums: str, a: int, b: int) -> str:
    return f'"mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {{{sums}}}, {{%{a}}}, {{%{b}}}, {{{sums}}};"'


HELPERS = {
    # The byte becomes the last digits of 2²³.
    "from_byte": f"""{INLINE} float from_byte(uint word, int byte, float zero) {{
  return __uint_as_float(__byte_perm(word, 0x4b000000u, 0x7440 + byte)) - (0x1p23f + zero);
}}""",
    # Shifts and masks would take two turns of the pipe that a requantisation keeps busy.
    "byte_times": f"""{INLINE} int byte_times(uint word, int byte, int zero, int factor) {{
#if __CUDA_ARCH__ >= 610
  asm("dp4a.u32.u32 %0, %0, %1, %2;" : "+r"(word) : "r"(1u << 8 * byte), "r"(-zero));
  return word * factor;
#else
  return ((word >> 8 * byte & 255) - zero) * factor;
#endif
}}""",
    # Rounded down, a sum has the same whole part as the exact one.
    "floor_plus": f"""{INLINE} float floor_plus(float x, float zero) {{
  return zero == 0.0f ? x : __fadd_rd(x, zero);
}}""",
    "rint_plus": f"""{INLINE} float rint_plus(float x, float zero) {{
  return zero == 0.0f ? x : __fadd_rn(x, {WHOLE}) - ({WHOLE} - zero);
}}""",
    **_conversions("floor", "float", "rzi"),
    **_conversions("rint", "float", "rni"),
    **_conversions("integer", "int", ""),
    "clipped_floor": _clipped("floor", "rd"),
    "clipped_rint": _clipped("rint", "rn"),
    "nearest_integer": f"""{INLINE} int nearest_integer(float x) {{
  return __float_as_int(__fadd_rn(x, {WHOLE})) - __float_as_int({WHOLE});
}}""",
    "add_dot": f"""{INLINE} int add_dot(uint a, uint b, int total) {{
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b)); return total;
}}""",
    "integer_mma": f"""{INLINE} void integer_mma(int& c0, int& c1, int& c2, int& c3,
    uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {{
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
      " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
#else
  asm volatile({_turing_mma("%0, %1", 4, 8)}
      {_turing_mma("%2, %3", 5, 8)}
      {_turing_mma("%0, %1", 6, 9)}
      {_turing_mma("%2, %3", 7, 9)}
#endif
      : "+r"(c0), "+r"(c1), "+r"(c2), "+r"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}}""",
}


def warpgroup_mma(count: int, adds: bool) -> tuple[str, str]:
    """The name and definition of an MMA that adds to so many sums in each thread."""
    name = f"integer_warpgroup_mma{2 * count}" + "_from_zero" * (not adds)
    return wgmma(name, "k32.s32.u8.s8", count, "+r" if adds else "=r", None, f"{adds:d}")


def packed(values: Sequence[Expr], text: Callable[[Expr], str], helper: Callable[[str], str]) -> str:
    """The word of two or four conversions to bytes."""
    word, function, zero = "0u", helper(values[0].value + "s"), text(values[0].args[1])
    for first in reversed(range(0, len(values), 2)):
        x, y = (_converted(value, text) for value in values[first : first + 2])
        word = f"{function}({x}, {y}, {zero}, {word})"
    return word


def _converted(conversion: Expr, text: Callable[[Expr], str]) -> str:
    """The number that one of a pair of conversions takes.

    The assembler folds a maximum with zero into them, as `F2IP.U8.RELU`, which an H200 refuses as an illegal
    instruction. So a sum is put in between, unless arithmetic or a minimum already is.
    """
    number, zero = conversion.args
    stands_between = number.op == "min" or (number.op in ("add", "mul") and not _is_neutral(number))
    if number.type is not Type.F32 or float(zero.value) != 0 or stands_between:
        return text(number)
    return f"__fadd_rn({text(number)}, 0.0f)"


def _is_neutral(value: Expr) -> bool:
    """Whether it adds zero or multiplies by one."""
    return any(x.is_constant and float(x.value) == (value.op == "mul") for x in value.args)


def quicker(
    value: Expr, text: Callable[[Expr], str], helper: Callable[[str], str], places: Mapping[Expr, Place]
) -> str | None:
    """An expression's text, if one of the functions here computes it."""
    if value.op == "call" and value.value == "pack_bytes":
        return packed(value.args, text, helper)
    if value.op == "mul" and value.type is Type.I32 and value.args[1].is_constant:
        byte, zero = _centred(value.args[0])
        if place := _place(byte, places):
            return f"{helper('byte_times')}({place}, {text(zero)}, {text(value.args[1])})"
    if value.type is not Type.F32:
        return None
    if value.op == "min" and (parts := requantization(value)):
        return f"{helper('clipped_' + parts[0])}({text(parts[1])}, {parts[2]}, {parts[3]})"
    if value.op not in ("cast", "sub") or not places:
        return None
    byte, zero = _centred(value)
    place = _place(byte.args[0], places) if byte.op == "cast" else None
    return place and f"{helper('from_byte')}({place}, {text(zero)})"


def _centred(value: Expr) -> tuple[Expr, Expr]:
    """As a number less a zero point."""
    is_centred = value.op == "sub" and _is_zero_point(value.args[1])
    return (value.args[0], value.args[1]) if is_centred else (value, value.pool.constant(0, value.type))


def _place(value: Expr, places: Mapping[Expr, Place]) -> str | None:
    """Of a byte from memory: the word that it came in, and its number there."""
    found = places.get(value) if is_byte_load(value) else None
    return f"{found.word}, {found.byte}" if found else None


def _is_zero_point(value: Expr) -> bool:
    """Whether a float can add it to 2²³ exactly."""
    if value.op == "select":
        return all(map(_is_zero_point, value.args[1:]))
    return value.is_constant and float(value.value).is_integer() and abs(float(value.value)) < 2**22
