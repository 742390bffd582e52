"""The device functions with which tensor cores multiply floats.

TF32 drops 13 bits of each operand, so further MMAs add what those were worth. An infinity makes these
corrections NaN, which a maximum discards. Tensor cores round sums towards zero, so ours are added outside.
"""

from litefuse.backends.cuda.intrinsics import INLINE, wgmma
from litefuse.lang.ir import Floats

FLOAT_MMAS = {Floats.ANY: "float_mma", Floats.MODERATE: "float_mma", Floats.SHORT: "short_float_mma"}


def _each(count: str, statement: str) -> str:
    return f"#pragma unroll\n  for (int i = 0; i < {count}; i++) {statement};"


def _float_mma(known: Floats, *lines: str) -> str:
    """The lines make the corrections' sums `c`, and the main product's operands."""
    body = "\n".join(lines)
    return f"""template <int steps> {INLINE} void {FLOAT_MMAS[known]}(
    float& c0, float& c1, float& c2, float& c3, const float (&a)[4 * steps], const float (&b)[2 * steps]) {{
  float c[4] = {{}}, a_high[4 * steps], b_high[2 * steps];
{body}
{_each("4", "c[i] = fmaxf(c[i], -3.0e38f)")}
{_each("steps", "mma_tf32(c, a_high + 4 * i, b_high + 2 * i)")}
  {" ".join(f"c{i} += c[{i}];" for i in range(4))}
}}"""


_SPLIT_A = "  float a_rest[4 * steps];\n" + _each(
    "4 * steps", "a_rest[i] = a[i] - (a_high[i] = round_tf32(a[i]))"
)
_TWO_CORRECTIONS = (
    _SPLIT_A,
    "  float b_rest[2 * steps];",
    _each("2 * steps", "b_rest[i] = b[i] - (b_high[i] = round_tf32(b[i]))"),
    _each(
        "steps", "mma_tf32(c, a_rest + 4 * i, b_high + 2 * i), mma_tf32(c, a_high + 4 * i, b_rest + 2 * i)"
    ),
)

FLOAT_HELPERS = {
    "mma_tf32": f"""{INLINE} void mma_tf32(float* c, const float* a, const float* b) {{
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}}""",
    # Tensor cores truncate, which shrinks every layer's results alike, and a deep model adds that up. This
    # rounds up more often than down, to offset it. It moves no value that TF32 holds, and can't overflow.
    "round_tf32": f"""{INLINE} float round_tf32(float x) {{
  return __uint_as_float(__float_as_uint(__fmul_rz(x, 1.0f + 0x1p-11f)) & ~0x1fffu);
}}""",
    "float_mma": _float_mma(Floats.ANY, *_TWO_CORRECTIONS),
    "short_float_mma": _float_mma(
        Floats.SHORT,
        _SPLIT_A,
        _each("2 * steps", "b_high[i] = b[i]"),
        _each("steps", "mma_tf32(c, a_rest + 4 * i, b + 2 * i)"),
    ),
    "nearest_tf32": f"""{INLINE} float nearest_tf32(float x) {{
  uint w; asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(w) : "f"(x)); return __uint_as_float(w);
}}""",
    # With its sign. No rounding makes an infinity of that, and NaN becomes a number.
    "within_bfloat": f"""{INLINE} float within_bfloat(float x) {{
  asm("min.xorsign.abs.f32 %0, %0, 0f7F7F0000;" : "+f"(x)); return x;
}}""",
    "pack_finite": f"""{INLINE} uint pack_finite(float low, float high) {{
  uint w; asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(low), "f"(high)); return w;
}}""",
    "pack_truncated": f"""{INLINE} uint pack_truncated(float low, float high) {{
  uint w; asm("cvt.rz.f16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(low), "f"(high)); return w;
}}""",
    "pack_bfloat2": f"""{INLINE} uint pack_bfloat2(float low, float high) {{
  uint w; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(low), "f"(high)); return w;
}}""",
}


def float_warpgroup_mma(count: int, are_floats: bool, adds: bool) -> tuple[str, str]:
    """The name and definition of an MMA in TF32 or bfloat16, which adds to so many sums in each thread."""
    kind, depth, last = ("tf32", 8, "") if are_floats else ("bf16", 16, ", 0")
    name = f"warpgroup_mma{2 * count}_{kind}" + "_from_zero" * (not adds)
    a = "float" if are_floats else "uint"
    # Even sums that start from zero count as read, or the assembler would spend a second set of registers.
    return wgmma(name, f"k{depth}.f32.{kind}.{kind}", count, "+f", a, f"{adds:d}, 1, 1{last}")
