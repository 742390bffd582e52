"""Metal Shading Language 2.3. It has no float64, no vector of over four lanes, and no erf or expm1."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from litefuse._support.numeric import round_up
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import WARP, Space
from litefuse.lang.renderer import ELEMENTS, ENTRY, Renderer
from litefuse.lang.types import Type

LANES = "xyzw"


POINTERS = {
    Space.CONSTANT: "const device",  # the `constant` address space is for what all threads read alike
    Space.INPUT: "const device",
    Space.OUTPUT: "device",
    Space.SHARED: "threadgroup",
}


def _polynomial(variable: str, coefficients: list[float]) -> str:
    """By Horner's rule, from the constant term up."""
    first, *rest = coefficients
    head = f"{np.format_float_scientific(np.float32(first))}f"
    return f"{head} + {variable} * ({_polynomial(variable, rest)})" if rest else head


# Least-squares fits: of erf(x) / x in x² below 1, and of log(1 - erf(x)) from 1 to 4, where erf rounds to 1.
_ERF_NEAR = [1.1283791, -0.37612626, 0.11283597, -0.026854329, 0.005189312, -0.0008018855, 7.882497e-05]
_ERF_FAR = [
    1.662351e-4,
    -1.129478,
    -0.6334144,
    -0.108213715,
    0.02508156,
    -4.158591e-3,
    4.3228074e-4,
    -2.0940137e-05,
]
_EXPM1_SERIES = [1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040, 1 / 40320]

HELPERS = {
    "logistic": "inline float logistic(float x) { return 1.0f / (1.0f + precise::exp(-x)); }",
    "half_bits": "inline int half_bits(float x) { return int(as_type<ushort>(half(x))); }",
    "half_from_bits": "inline float half_from_bits(int x) { return float(as_type<half>(ushort(x))); }",
    "error_function": f"""inline float error_function(float x) {{
  float a = fabs(x), s = x * x;
  if (a < 1.0f) return x * ({_polynomial("s", _ERF_NEAR)});
  if (a > 4.0f) return copysign(1.0f, x);
  return copysign(1.0f - precise::exp({_polynomial("a", _ERF_FAR)}), x);
}}""",
    "exp_less_one": f"""inline float exp_less_one(float x) {{
  return fabs(x) < 0.5f ? x * ({_polynomial("x", _EXPM1_SERIES)}) : precise::exp(x) - 1.0f;
}}""",
}

# The fast tanh, for one, is NaN above 45. Naming the precise ones holds whatever the compiler's options.
_PRECISE = ("atan2", "cos", "exp", "fmod", "log", "pow", "rsqrt", "sin", "sqrt", "tanh")


def shuffles(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, ir.Shuffle) for statement in ir.walk(kernel.body))


class MetalRenderer(Renderer):
    """Tensor number n is bound, with its offset, at index n of the buffer table. The uniforms come next."""

    TYPES: ClassVar[Mapping[Type, str]] = {
        type: "bool" if type is Type.BOOL else ELEMENTS[type.dtype.name]
        for type in Type
        if type is not Type.F64
    }
    FUNCTIONS: ClassVar[Mapping[str, str]] = {
        "abs": "fabs",
        "erf": "error_function",
        "expm1": "exp_less_one",
    } | {name: f"precise::{name}" for name in _PRECISE}
    HELPERS = HELPERS
    BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"

    def source(self) -> str:
        return "#include <metal_stdlib>\nusing namespace metal;\n" + super().source()

    def helper(self, name: str, definition: str | None = None) -> str:
        # Guarded, since several kernels' sources are joined into one library.
        if definition := definition or self.HELPERS.get(name):
            super().helper(name, f"#ifndef HAS_{name}\n#define HAS_{name}\n{definition}\n#endif")
        return name

    def signature(self) -> str:
        parameters = [
            f"{POINTERS[buffer.space]} {ELEMENTS[buffer.dtype.name]}* {buffer.name} [[buffer({position})]]"
            for position, buffer in enumerate(self.kernel.parameters)
        ]
        if self.kernel.uniforms:
            parameters.append(f"constant int* uniforms [[buffer({len(parameters)})]]")
        parameters.append("uint group_position [[threadgroup_position_in_grid]]")
        if shuffles(self.kernel):
            parameters.append("uint warp [[simdgroup_index_in_threadgroup]]")
            parameters.append("uint lane [[thread_index_in_simdgroup]]")
        else:
            parameters.append("uint thread_position [[thread_index_in_threadgroup]]")
        # Without the attribute, a kernel that needs many registers may allow fewer threads than it has.
        # It is given in whole SIMD-groups, which are at most 64 wide.
        size = f"[[max_total_threads_per_threadgroup({round_up(self.kernel.threads, 2 * WARP)})]]"
        return f"{size} kernel void {ENTRY}({', '.join(parameters)})"

    def prologue(self) -> None:
        for buffer in self.kernel.shared:
            self.line(f"alignas(16) threadgroup {ELEMENTS[buffer.dtype.name]} {buffer.name}[{buffer.size}];")
        for number in range(len(self.kernel.uniforms)):
            self.line(f"const int u{number} = uniforms[{number}];")
        # Metal doesn't say which threads form a SIMD-group, so a kernel that cares numbers them by it.
        thread = f"warp * {WARP}u + lane" if shuffles(self.kernel) else "thread_position"
        self.line(f"const int thread_id = int({thread}), group_id = int(group_position);")

    def bitcast(self, type: Type, text: str) -> str:
        return f"as_type<{self.TYPES[type]}>({text})"

    def truncate(self, source: Type, target: Type, text: str) -> str:
        """C++ leaves a conversion undefined outside the target's range."""
        name, limits = self.TYPES[target], np.iinfo(target.dtype.name)
        suffix = "" if limits.min else "u"
        largest = f"{name}({limits.max}{suffix})"
        inside = f"{name}(fmax(x, {limits.min}.0f))"
        body = f"return x >= {limits.max + 1}.0f ? {largest} : {inside};"
        function = f"saturated_{name}"
        return f"{self.helper(function, f'inline {name} {function}(float x) {{ {body} }}')}({text})"

    def complex(self, real: str, imaginary: str) -> str:
        return f"float2({real}, {imaginary})"

    def instruction(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Shuffle(result, value, mask):
                type = result.type
                if type.dtype.itemsize == 8:  # only 32 bits a lane can be shuffled
                    words = f"simd_shuffle_xor(as_type<uint2>({self.text(value)}), ushort({mask}))"
                    text = self.bitcast(type, words)
                else:
                    text = f"simd_shuffle_xor({self.text(value)}, ushort({mask}))"
                self.line(f"{self.TYPES[type]} {result.value} = {text};")
            case _:
                super().instruction(statement)

    def _vector(self, buffer: ir.Buffer, index: Expr, width: int) -> tuple[str, str]:
        """The type of an aligned run of the buffer's own elements, and the run, to read or to assign to."""
        element = ELEMENTS[buffer.dtype.name]
        if width == 1:
            return element, f"{buffer.name}[{self.index(index)}]"
        pointer = f"{POINTERS[buffer.space]} {element}{width}*"
        return f"{element}{width}", f"*reinterpret_cast<{pointer}>({buffer.name} + ({self.index(index)}))"

    def load(self, lanes: list[Expr]) -> list[str]:
        buffer, (index, where) = lanes[0].value.buffer, lanes[0].args
        type, width = lanes[0].type, min(len(lanes), len(LANES))
        values = []
        for start in range(0, len(lanes), width):
            vector, text = self._vector(buffer, index + start, width)
            name = self.define(
                vector, text if where.is_true else f"{self.operand(where)} ? {text} : {vector}(0)"
            )
            values += [f"{name}.{lane}" for lane in LANES[:width]] if width > 1 else [name]
        if type is Type.BOOL:
            return [f"({value} != 0)" for value in values]
        return values if buffer.dtype == type.dtype else [f"{self.TYPES[type]}({value})" for value in values]

    def store(self, store: ir.Store) -> None:
        buffer, width = store.buffer, min(len(store.values), len(LANES))
        element, texts = ELEMENTS[buffer.dtype.name], [self.text(value) for value in store.values]
        if element != self.TYPES[store.values[0].type]:
            texts = [f"{element}({text})" for text in texts]
        for start in range(0, len(texts), width):
            vector, target = self._vector(buffer, store.index + start, width)
            value = ", ".join(texts[start : start + width])
            self.line(f"{target} = {value if width == 1 else f'{vector}({value})'};")

    def atomic(self, atomic: ir.Atomic) -> str:
        address = f"(threadgroup atomic_uint*)({atomic.buffer.name} + ({self.index(atomic.index)}))"
        value = self.text(atomic.value)
        return f"atomic_fetch_{atomic.op}_explicit({address}, {value}, memory_order_relaxed)"
