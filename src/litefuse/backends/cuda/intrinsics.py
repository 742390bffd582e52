"""The device functions that CUDA kernels call, most of them one instruction of PTX."""

import functools
from typing import NamedTuple

INLINE = "__device__ __forceinline__"
WORDS = {1: "uint", 2: "uint2", 4: "uint4"}


class Place(NamedTuple):
    """Where an element of `size` bytes lies in a word that was loaded."""

    word: str
    byte: int
    size: int


def _bound(name: str, instruction: str, comparison: str) -> str:
    """One instruction, like fmaxf, but NaN stays. It may give the bound's zero for the other zero."""
    return f"""{INLINE} float {name}(float x, float bound) {{
#if __CUDA_ARCH__ >= 800
  asm("{instruction}.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return x {comparison} bound ? bound : x;
#endif
}}"""


def _twice(half: str) -> str:
    return f"""{INLINE} uint {half}_twice(uint w) {{
  asm("{{.reg .b16 low, high; mov.b32 {{low, high}}, %0; mov.b32 %0, {{{half}, {half}}};}}" : "+r"(w));
  return w;
}}"""


def _load_matrices(name: str, modifier: str) -> str:
    return f"""{INLINE} void {name}(uint& a, uint& b, uint& c, uint& d, const void* row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
      : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)__cvta_generic_to_shared(row)) : "memory");
}}"""


@functools.cache
def describe_lines(line_bytes: int, pitch: int, transposed: bool) -> tuple[str, str]:
    """The name and definition of what makes a wgmma descriptor.

    The chunks of 16 bytes are added last, so that a batch's descriptors take one addition each.
    """
    name = f"describe_{'transposed' if transposed else 'lines'}_{line_bytes}_{pitch}"
    leading = (64 if transposed else 1) << 16
    high = {128: 1, 64: 2, 32: 3}[line_bytes] << 30 | line_bytes * pitch // 16
    return (
        name,
        f"""{INLINE} unsigned long long {name}(const void* start, int chunks) {{
  uint low = (((uint)__cvta_generic_to_shared(start) & 0x3ffff) >> 4) + ({leading:#x} + chunks);
  return {high << 32:#x}ull | low;
}}""",
    )


HELPERS = {
    "fast_exp2": f"""{INLINE} float fast_exp2(float x) {{
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x;
}}""",
    "at_least": _bound("at_least", "max", "<"),
    "at_most": _bound("at_most", "min", ">"),
    "logistic": f"""{INLINE} float logistic(float x) {{
  x = 1.0f + fast_exp2(x * -1.442695041f);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x;
}}""",
    "store_if": f"""{INLINE} void store_if(bool wanted, const void* address, uint w) {{
  asm volatile("{{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.b32 [%1], %2;}}"
      :: "r"((int)wanted), "r"((uint)__cvta_generic_to_shared(address)), "r"(w) : "memory");
}}""",
    # Markstein's correction rounds as a division does, with no branch. The remainder is NaN for an infinity.
    "divide_by": f"""{INLINE} float divide_by(float x, float divisor) {{
  float inverse = 1.0f / divisor, quotient = __fmul_rn(x, inverse), left = fmaf(-quotient, divisor, x);
  return fabsf(left) > 0.0f ? fmaf(left, inverse, quotient) : quotient;
}}""",
    "choose": f"""{INLINE} float choose(bool first, float a, float b) {{
  float f;
  asm("{{.reg .pred p; setp.ne.b32 p, %3, 0; selp.f32 %0, %1, %2, p;}}"
      : "=f"(f) : "f"(a), "f"(b), "r"((int)first));
  return f;
}}""",
    "low_half": f"""{INLINE} float low_half(uint w) {{
  float f; asm("{{.reg .b16 l, h; mov.b32 {{l, h}}, %1; cvt.f32.f16 %0, l;}}" : "=f"(f) : "r"(w)); return f;
}}""",
    "high_half": f"""{INLINE} float high_half(uint w) {{
  float f; asm("{{.reg .b16 l, h; mov.b32 {{l, h}}, %1; cvt.f32.f16 %0, h;}}" : "=f"(f) : "r"(w)); return f;
}}""",
    "half_bits": f"""{INLINE} int half_bits(float x) {{
  unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
  return x != x ? 0x7e00 : h;  // the usual NaN, where the instruction gives 0x7fff
}}""",
    "pack_half2": f"""{INLINE} uint pack_half2(float low, float high) {{
  uint w;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(low), "f"(high));
#else
  asm("{{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {{l, h}};}}"
      : "=r"(w) : "f"(low), "f"(high));
#endif
  return w;
}}""",
    # The assembler moves any plain arithmetic down to its use, but not a shuffle.
    "held": f"{INLINE} uint held(uint w) {{ return __shfl_xor_sync(0xffffffffu, w, 0); }}",
    "held_pointer": f"""{INLINE} void* held_pointer(const void* address) {{
  unsigned long long w = __cvta_generic_to_global(address);
  return __cvta_global_to_generic((unsigned long long)held(w >> 32) << 32 | held(w));
}}""",
    "pack_positive": f"""{INLINE} uint pack_positive(float low, float high) {{
#if __CUDA_ARCH__ >= 800
  uint w; asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(low), "f"(high)); return w;
#else
  return pack_half2(at_least(low, 0.0f), at_least(high, 0.0f));
#endif
}}""",
    "pair_at_most": f"""{INLINE} uint pair_at_most(uint w, uint bounds) {{
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(w) : "r"(bounds)); return w;
#else
  return pack_half2(at_most(low_half(w), low_half(bounds)), at_most(high_half(w), low_half(bounds)));
#endif
}}""",
    "load_two_matrices": f"""{INLINE} void load_two_matrices(uint& a, uint& b, const void* row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%0, %1}}, [%2];"
      : "=r"(a), "=r"(b) : "r"((uint)__cvta_generic_to_shared(row)) : "memory");
}}""",
    "shallow_mma": f"""{INLINE} void shallow_mma(float& c0, float& c1, float& c2, float& c3,
    uint a0, uint a1, uint b0) {{
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {{%0, %1, %2, %3}}, {{%4, %5}}, {{%6}}, {{%0, %1, %2, %3}};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(b0));
}}""",
    "unpack_half2": f"""{INLINE} uint unpack_half2(uint word, uint mask, uint offset) {{
  uint w;  // (word & mask) ^ offset, less the offset as fp16
  asm("{{.reg .b32 t; lop3.b32 t, %1, %2, %3, 0x6a; sub.f16x2 %0, t, %3;}}"
      : "=r"(w) : "r"(word), "r"(mask), "r"(offset));
  return w;
}}""",
    "low_twice": _twice("low"),
    "high_twice": _twice("high"),
    "multiply_half2": f"""{INLINE} uint multiply_half2(uint a, uint b) {{
  uint w; asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(w) : "r"(a), "r"(b)); return w;
}}""",
    # A copy that the assembler can't see through. It would else gather an operand anew for each MMA.
    "gathered": f"""{INLINE} uint gathered(uint w) {{
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(w) : "r"(0x3c003c00)); return w;
}}""",
    "mma": f"""{INLINE} void mma(float& c0, float& c1, float& c2, float& c3,
    uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {{
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
#else
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {{%0, %1, %2, %3}}, {{%4, %5}}, {{%8}}, {{%0, %1, %2, %3}};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {{%0, %1, %2, %3}}, {{%6, %7}}, {{%9}}, {{%0, %1, %2, %3}};"
#endif
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}}""",
    "load_matrices": _load_matrices("load_matrices", ""),
    "load_transposed": _load_matrices("load_transposed", ".trans"),
    "load_floats": f"""{INLINE} void load_floats(float& a, float& b, float& c, float& d, const void* row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%0, %1, %2, %3}}, [%4];"
      : "=f"(a), "=f"(b), "=f"(c), "=f"(d) : "r"((uint)__cvta_generic_to_shared(row)) : "memory");
}}""",
    "copy_async": f"""{INLINE} void copy_async(void* target, const void* source, bool wanted) {{
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
      :: "r"((uint)__cvta_generic_to_shared(target)), "l"(source), "r"(wanted ? 16 : 0) : "memory");
}}""",
}


@functools.cache
def global_load(nbytes: int, is_streamed: bool) -> tuple[str, str]:
    """The name and definition of a conditional load.

    It is volatile assembly so that it stays on its side of the wait for earlier kernels, and never
    becomes a branch. Not even constants take the non-coherent path: ptxas moves such loads past the wait.
    """
    words = max(1, nbytes // 4)
    name = f"{'stream' if is_streamed else 'load'}{nbytes}"
    fields = ["v"] if words == 1 else [f"v.{field}" for field in "xyzw"[:words]]
    kind = f"u{8 * nbytes}" if words == 1 else f"v{words}.u32"
    registers = "%0" if words == 1 else "{" + ", ".join(f"%{i}" for i in range(words)) + "}"
    outputs = ", ".join(f'"+r"({field})' for field in fields)
    operands = f"{kind} {registers}, [%{words}]"
    load = f'      " @p ld.global.{operands};}}"'
    if is_streamed:
        load = f"""#if __CUDA_ARCH__ >= 800
      " .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      " @p ld.global.L1::no_allocate.L2::cache_hint.{operands}, policy;}}"
#else
{load}
#endif"""
    return (
        name,
        f"""{INLINE} {WORDS[words]} {name}(const void* address, bool wanted) {{
  {WORDS[words]} v = {{}};
  asm volatile("{{.reg .pred p; setp.ne.b32 p, %{words + 1}, 0;"
{load}
      : {outputs} : "l"(address), "r"((int)wanted));
  return v;
}}""",
    )


@functools.cache
def wgmma(
    name: str, shape: str, count: int, constraint: str, a: str | None, modifiers: str
) -> tuple[str, str]:
    """The name and definition of an MMA with so many sums in each thread, which asm takes by `constraint`.

    `shape` is what follows the columns in the instruction's name. `a` is the type of A's four registers, or
    None for a descriptor.
    """
    sums, type = range(count), "int" if constraint.endswith("r") else "float"
    parameters, operands, inputs = "unsigned long long a", f"%{count}, %{count + 1}", '"l"(a)'
    if a:
        parameters = ", ".join(f"{a} a{i}" for i in range(4))
        operands = f"{{{', '.join(f'%{count + i}' for i in range(4))}}}, %{count + 4}"
        inputs = ", ".join(f'"r"(__float_as_uint(a{i}))' if a == "float" else f'"r"(a{i})' for i in range(4))
    return (
        name,
        f"""{INLINE} void {name}({", ".join(f"{type}& c{i}" for i in sums)},
    {parameters}, unsigned long long b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{2 * count}{shape}"
      " {{{", ".join(f"%{i}" for i in sums)}}}, {operands}, {modifiers};"
      : {", ".join(f'"{constraint}"(c{i})' for i in sums)} : {inputs}, "l"(b) : "memory");
}}""",
    )


def warpgroup_mma(count: int, from_registers: bool, transposed: bool, adds: bool) -> tuple[str, str]:
    """In fp16."""
    name = f"warpgroup_mma{2 * count}" + "_from_registers" * from_registers
    name += "_transposed" * transposed + "_from_zero" * (not adds)
    a, modifiers = "uint" if from_registers else None, f"{adds:d}, 1, 1" + ", 0" * (not from_registers)
    return wgmma(name, "k16.f32.f16.f16", count, "+f" if adds else "=f", a, f"{modifiers}, {transposed:d}")
