"""OpenCL C 1.2. fp16 needs no extension: it is only stored, through vload_half and vstore_half."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from litefuse.backends.opencl.rounding import DIVIDE, SQRT
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space
from litefuse.lang.renderer import ELEMENTS, ENTRY, Renderer
from litefuse.lang.types import Type


def _once(name: str, definition: str) -> str:
    """Several kernels' sources may be joined into one program."""
    return f"#ifndef HAS_{name}\n#define HAS_{name}\n{definition}\n#endif"


_SIGNED_DOT = """int add_signed_dot(uint a, uint b, int total) {
#if defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
  return total + dot_4x8packed_ss_int(a, b);
#elif defined(cl_nv_pragma_unroll) || defined(__NV_CL_C_VERSION)
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
  return total;
#else
  int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return total + products.x + products.y + products.z + products.w;
#endif
}"""

HELPERS = {
    "add_signed_dot": _once("add_signed_dot", _SIGNED_DOT),
    "floor_to_byte": "#define floor_to_byte(x, zero) ((int)convert_uchar_sat(floor(x) + (zero)))",
    "rint_to_byte": "#define rint_to_byte(x, zero) ((int)convert_uchar_sat(rint(x) + (zero)))",
    "integer_to_byte": "#define integer_to_byte(x, zero) clamp((x) + (zero), 0, 255)",
    "nearest_integer": "#define nearest_integer(x) convert_int_sat_rte(x)",
    "pack_bytes": "#define pack_bytes(a, b, c, d) as_uint((uchar4)(a, b, c, d))",
    "logistic": "#define logistic(x) (1.0f / (1.0f + exp(-(x))))",
    "rounded_divide": _once("rounded_divide", DIVIDE),
    "rounded_sqrt": _once("rounded_sqrt", SQRT),
    "half_bits": _once(
        "half_bits",
        "int half_bits(float x) { ushort h; vstore_half(x, 0, (half*)&h); return isnan(x) ? 0x7e00 : h; }",
    ),
    "half_from_bits": _once(
        "half_from_bits", "float half_from_bits(int x) { ushort h = x; return vload_half(0, (half*)&h); }"
    ),
}


def _is_narrow(buffer: ir.Buffer) -> bool:
    return buffer.dtype.kind in "biu" and buffer.dtype.itemsize < 4


class OpenCLRenderer(Renderer):
    """Each tensor arrives as a buffer and an offset in elements."""

    TYPES: ClassVar[Mapping[Type, str]] = {
        type: "bool" if type is Type.BOOL else ELEMENTS[type.dtype.name] for type in Type
    }
    FUNCTIONS: ClassVar[Mapping[str, str]] = {"abs": "fabs"}
    HELPERS = HELPERS
    BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"

    def signature(self) -> str:
        # No `restrict`, though it holds: with it, NVIDIA's driver 580 gets a convolution's sums wrong.
        parameters = ", ".join(
            f"__global {'' if buffer.space is Space.OUTPUT else 'const '}{ELEMENTS[buffer.dtype.name]}*"
            f" {buffer.name}, uint {buffer.name}_offset"
            for buffer in self.kernel.parameters
        )
        parameters += "".join(f", int u{i}" for i in range(len(self.kernel.uniforms)))
        size = f"__attribute__((reqd_work_group_size({self.kernel.threads}, 1, 1)))"
        return f"__kernel {size} void {ENTRY}({parameters})"

    def prologue(self) -> None:
        for buffer in self.kernel.parameters:
            self.line(f"{buffer.name} += {buffer.name}_offset;")
        for buffer in self.kernel.shared:
            element = ELEMENTS[buffer.dtype.name]
            declared = f"ushort {buffer.name}_bits" if element == "half" else f"{element} {buffer.name}"
            self.line(f"__local {declared}[{buffer.size}] __attribute__((aligned(16)));")
            if element == "half":  # without an extension, there are only pointers to it
                self.line(f"__local half* {buffer.name} = (__local half*){buffer.name}_bits;")
        self.line("const int thread_id = get_local_id(0), group_id = get_group_id(0);")

    def function(self, name: str, type: Type) -> str:
        return "rounded_sqrt" if name == "sqrt" and type is Type.F32 else super().function(name, type)

    def operation(self, value: Expr) -> str:
        if value.op == "divide" and value.type is Type.F32:
            return self.call("rounded_divide", value)
        return super().operation(value)

    def literal(self, value: Expr) -> str:
        if value.type is Type.F32 and math.isnan(float(value.value)):
            # PoCL stores garbage for the exp of what it knows to be NaN, so it mustn't know. The count is 1.
            return "as_float(0x7fbfffffu + (uint)get_num_groups(1))"
        return super().literal(value)

    def bitcast(self, type: Type, text: str) -> str:
        return f"as_{self.TYPES[type]}({text})"

    def truncate(self, source: Type, target: Type, text: str) -> str:
        return f"convert_{self.TYPES[target]}_sat({text})"

    def complex(self, real: str, imaginary: str) -> str:
        return f"(float2)({real}, {imaginary})"

    def _vector(self, buffer: ir.Buffer, index: Expr, width: str, element: str) -> str:
        """An aligned vector of such elements, to read or to assign to."""
        if not width and element == ELEMENTS[buffer.dtype.name]:
            return f"{buffer.name}[{self.index(index)}]"
        space = "__local" if buffer.space is Space.SHARED else "__global"
        const = "const " if buffer.space in (Space.INPUT, Space.CONSTANT) else ""
        return f"*({space} {const}{element}{width}*)({buffer.name} + ({self.index(index)}))"

    def load(self, lanes: list[Expr]) -> list[str]:
        buffer, (index, where) = lanes[0].value.buffer, lanes[0].args
        width = str(len(lanes)) if len(lanes) > 1 else ""
        type = lanes[0].type
        element = self.TYPES[type] if type in (Type.F32, Type.BYTE4) else ELEMENTS[buffer.dtype.name]
        vector = element + width
        if buffer.dtype == np.float16:
            text = f"vload{'a' if width else ''}_half{width}(0, {buffer.name} + ({self.index(index)}))"
        else:
            text = self._vector(buffer, index, width, element)
        name = self.define(
            vector, text if where.is_true else f"{self.operand(where)} ? {text} : ({vector})(0)"
        )
        values = [f"{name}.s{lane:x}" for lane in range(len(lanes))] if width else [name]
        if type is Type.BOOL:
            return [f"({value} != 0)" for value in values]
        return [f"((int){value})" for value in values] if _is_narrow(buffer) and type is Type.I32 else values

    def store(self, store: ir.Store) -> None:
        buffer = store.buffer
        width = str(len(store.values)) if len(store.values) > 1 else ""
        element = "float" if store.values[0].type is Type.F32 else ELEMENTS[buffer.dtype.name]
        texts = [self.text(value) for value in store.values]
        value = ", ".join(self.convert(element, text) if _is_narrow(buffer) else text for text in texts)
        if width:
            value = f"({element}{width})({value})"
        if buffer.dtype == np.float16:
            address = f"{buffer.name} + ({self.index(store.index)})"
            self.line(f"vstore{'a' if width else ''}_half{width}({value}, 0, {address});")
        else:
            self.line(f"{self._vector(buffer, store.index, width, element)} = {value};")

    def atomic(self, atomic: ir.Atomic) -> str:
        address = f"{atomic.buffer.name} + ({self.index(atomic.index)})"
        return f"atomic_{atomic.op}({address}, {self.text(atomic.value)})"
