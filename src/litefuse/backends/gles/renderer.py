"""GLSL ES 3.10. Memory is 32-bit words, seen through blocks of one, two or four words an element."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from litefuse._support.numeric import DType, ceil_div
from litefuse.backends.gles import functions
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space
from litefuse.lang.renderer import Renderer
from litefuse.lang.types import Type

ARGUMENTS = "arguments"
"""The uniform integers: the dispatch's first group, each parameter's offset, and the kernel's own."""
OFFSET_UNIT = 16
"""The bytes that those offsets count in."""
WORDS = {1: "uint", 2: "uvec2", 4: "uvec4"}


class _Access(NamedTuple):
    buffer: ir.Buffer
    words: int
    """1 also for a part of a word."""
    is_store: bool


def _element_bytes(buffer: ir.Buffer) -> int:
    """Shared memory isn't packed."""
    return max(4, buffer.dtype.itemsize) if buffer.space is Space.SHARED else buffer.dtype.itemsize


def _accesses(kernel: ir.Kernel) -> Iterator[_Access]:
    for statement in ir.walk(kernel.body):
        if isinstance(statement, ir.Load):
            buffer, count = statement.lanes[0].value.buffer, len(statement.lanes)
        elif isinstance(statement, ir.Store):
            buffer, count = statement.buffer, len(statement.values)
        elif isinstance(statement, ir.Atomic):
            buffer, count = statement.buffer, 1
        else:
            continue
        words = ceil_div(count * _element_bytes(buffer), 4)
        yield _Access(buffer, min(4, words), not isinstance(statement, ir.Load))


def _cancelled(value: Expr) -> Expr | None:
    """The x of x * 0 or x - x, which a compiler takes for zero whatever x is."""
    if value.op == "sub" and value.args[0] is value.args[1]:
        return value.args[0]
    if value.op == "mul":
        for x, factor in (value.args, value.args[::-1]):
            if factor.is_constant and float(factor.value) == 0:
                return x
    return None


def _choose_views(uses: Counter[tuple[int, int]], limit: int) -> list[tuple[int, int]]:
    """The (slot, words) to declare. A slot's narrowest can serve all its accesses; wider ones save some."""
    narrowest = dict(sorted(uses, reverse=True))  # the last of a slot stays
    wider = [view for view in uses if view not in narrowest.items()]
    wider.sort(key=lambda view: -uses[view] * (view[1] - 1))
    return sorted([*narrowest.items(), *wider[: limit - len(narrowest)]])


class GlesRenderer(Renderer):
    """`slots` gives the binding point of each parameter's buffer; parameters may share one."""

    TYPES: ClassVar[Mapping[Type, str]] = {
        Type.INDEX: "int",
        Type.BOOL: "bool",
        Type.F32: "float",
        Type.I32: "int",
        Type.U32: "uint",
        Type.C64: "vec2",
    }
    FUNCTIONS = functions.FUNCTIONS
    HELPERS = functions.HELPERS
    BARRIER = "memoryBarrierShared(); barrier();"

    def __init__(self, kernel: ir.Kernel, slots: Sequence[int], max_blocks: int) -> None:
        super().__init__(kernel)
        self._slots = dict(zip(kernel.parameters, slots, strict=True))
        self._arguments = [buffer.name for buffer in kernel.parameters]
        self._arguments += [f"u{number}" for number in range(len(kernel.uniforms))]
        accesses = list(_accesses(kernel))
        uses = Counter((self._slots[x.buffer], x.words) for x in accesses if x.buffer in self._slots)
        self._views = _choose_views(uses, max_blocks)
        # No array is wider than its narrowest store: a driver may write a part of a vector by rewriting it.
        self._shared_words = {
            buffer: min((x.words for x in accesses if x.buffer is buffer and x.is_store), default=1)
            for buffer in kernel.shared
        }

    def source(self) -> str:
        code = super().source()
        lines = ["#version 310 es", *([functions.EXTENSIONS] if "IN_ORDER" in code else [])]
        lines += ["precision highp float;", "precision highp int;"]
        lines.append(f"layout(local_size_x = {self.kernel.threads}) in;")
        lines.append(f"uniform int {ARGUMENTS}[{1 + len(self._arguments)}];")
        written = {slot for buffer, slot in self._slots.items() if buffer.space is Space.OUTPUT}
        for slot, words in self._views:
            layout = f"layout(std430, binding = {slot}){'' if slot in written else ' readonly'}"
            lines.append(
                f"{layout} buffer Memory{slot}x{words} {{ {WORDS[words]} memory{slot}x{words}[]; }};"
            )
        for buffer, words in self._shared_words.items():
            count = ceil_div(buffer.size * _element_bytes(buffer), 4 * words)
            lines.append(f"shared {WORDS[words]} {buffer.name}[{count}];")
        return "\n".join([*lines, code])

    def signature(self) -> str:
        return "void main()"

    def prologue(self) -> None:
        self.line("int thread_id = int(gl_LocalInvocationID.x);")
        self.line(f"int group_id = {ARGUMENTS}[0] + int(gl_WorkGroupID.x);")
        for position, name in enumerate(self._arguments, 1):
            self.line(f"int {name} = {ARGUMENTS}[{position}];")

    # Expressions

    def operation(self, value: Expr) -> str:
        if value.op == "divide" or (value.op == "quotient" and value.type is Type.I32):
            return self.call(value.op, value)
        if value.op in ("lt", "le", "eq") and value.args[0].type is Type.F32:
            return self.call(value.op, value)
        if value.type is Type.F32 and (x := _cancelled(value)) is not None:
            return f"{self.helper('unless_spoilt')}({super().operation(value)}, {self.text(x)})"
        return super().operation(value)

    def convert(self, type_name: str, text: str) -> str:
        return f"{type_name}({text})"

    def bitcast(self, type: Type, text: str) -> str:
        return f"{'uintBitsToFloat' if type is Type.F32 else 'floatBitsToUint'}({text})"

    def truncate(self, source: Type, target: Type, text: str) -> str:
        return f"{self.helper('to_' + self.TYPES[target])}({text})"

    def complex(self, real: str, imaginary: str) -> str:
        return f"vec2({real}, {imaginary})"

    def unroll(self, times: int) -> None:
        """GLSL ES has no way to ask for it."""

    # Memory

    def _width(self, buffer: ir.Buffer, words: int) -> int:
        """The words in an element of the array that an access of so many words goes through."""
        if buffer.space is Space.SHARED:
            return self._shared_words[buffer]
        return max(width for slot, width in self._views if slot == self._slots[buffer] and width <= words)

    def _element(self, buffer: ir.Buffer, index: Expr, width: int, step: int = 0) -> str:
        """The array's element that holds the buffer's element `index`, or the one `step` further on."""
        size, (base, offset) = _element_bytes(buffer), index.split_offset()
        if size > 4 * width:
            position = f"{self.operand(index)} * {size // (4 * width)}"
        elif (count := 4 * width // size) == 1:
            position = self.index(index)
            position = position if index.op == "sum" else f"({position})"
        elif base.alignment % count == 0:  # the constant part then costs no instruction
            position = f"({self.operand(base)} >> {count.bit_length() - 1})"
            step += offset // count
        else:
            position = f"({self.operand(index)} >> {count.bit_length() - 1})"
        position += f" {'-' if step < 0 else '+'} {abs(step)}" if step else ""
        if buffer.space is Space.SHARED:
            return f"{buffer.name}[{position}]"
        start = buffer.name + ("" if 4 * width == OFFSET_UNIT else f" * {OFFSET_UNIT // (4 * width)}")
        return f"memory{self._slots[buffer]}x{width}[{start} + {position}]"

    def _within(self, index: Expr, count: int, scale: int) -> str:
        """An element's place among the `count` that share a word or a vector, times `scale`."""
        base, offset = index.split_offset()
        if base.alignment % count == 0:
            return str(offset % count * scale)
        return f"({self.operand(index)} & {count - 1}) * {scale}"

    def load(self, lanes: list[Expr]) -> list[str]:
        buffer, (index, where) = lanes[0].value.buffer, lanes[0].args
        size = _element_bytes(buffer)
        count = ceil_div(len(lanes) * size, 4)
        width = self._width(buffer, count)

        def read(words: int, text: str) -> list[str]:
            type = WORDS[words]
            name = self.define(
                type, text if where.is_true else f"{self.operand(where)} ? {text} : {type}(0u)"
            )
            return [f"{name}.{field}" for field in "xyzw"[:words]] if words > 1 else [name]

        if width > count:
            vector, first = (
                self._element(buffer, index, width),
                self._within(index, 4 * width // size, size // 4),
            )
            words = [word for i in range(count) for word in read(1, f"{vector}[{first} + {i}]")]
        elif len(lanes) * size < 4:
            words = read(
                1, f"{self._element(buffer, index, 1)} >> ({self._within(index, 4 // size, 8 * size)})"
            )
        else:
            parts = [self._element(buffer, index, width, step) for step in range(count // width)]
            words = [word for part in parts for word in read(width, part)]
        if buffer.dtype.kind == "c":
            return [f"uintBitsToFloat(uvec2({words[0]}, {words[1]}))"]
        if buffer.dtype == np.float16:
            pairs = [self.define("vec2", f"{self.helper('halves')}({word})") for word in words]
            return [f"{pair}.{field}" for pair in pairs for field in "xy"[: 4 // size]][: len(lanes)]
        places = (divmod(lane * size, 4) for lane in range(len(lanes)))
        return [_decode(buffer.dtype, words[word], 8 * byte) for word, byte in places]

    def store(self, store: ir.Store) -> None:
        buffer, index = store.buffer, store.index
        size = _element_bytes(buffer)
        fields = [field for value in store.values for field in self._encode(buffer.dtype, value)]
        together = max(1, 4 // size)
        words = [_join(fields[i : i + together], 8 * size) for i in range(0, len(fields), together)]
        width = self._width(buffer, len(words))
        if (nbytes := len(store.values) * size) < 4:
            # Other threads may be writing the rest of the word.
            shift = self.define("int", self._within(index, 4 // size, 8 * size))
            bits, word = self.define("uint", f"({words[0]}) << {shift}"), self._element(buffer, index, 1)
            self.line(f"atomicAnd({word}, {bits} | ~({(1 << 8 * nbytes) - 1:#x}u << {shift}));")
            self.line(f"atomicOr({word}, {bits});")
            return
        for step in range(len(words) // width):
            value = ", ".join(words[step * width : (step + 1) * width])
            value = f"{WORDS[width]}({value})" if width > 1 else value
            self.line(f"{self._element(buffer, index, width, step)} = {value};")

    def atomic(self, atomic: ir.Atomic) -> str:
        word = self._element(atomic.buffer, atomic.index, 1)
        return f"atomic{atomic.op.title()}({word}, {self.text(atomic.value)})"

    def _encode(self, dtype: DType, value: Expr) -> list[str]:
        """A value's bits, with zeros above them. A complex number has two words."""
        text = self.text(value)
        if dtype.kind == "c":
            pair = self.define("uvec2", f"floatBitsToUint({text})")
            return [f"{pair}.x", f"{pair}.y"]
        if dtype.kind == "f":
            return [
                f"floatBitsToUint({text})"
                if dtype.itemsize == 4
                else f"uint({self.helper('half_bits')}({text}))"
            ]
        if dtype.kind == "b" or dtype.itemsize == 4:
            return [f"uint({text})"]
        return [f"(uint({text}) & {(1 << 8 * dtype.itemsize) - 1:#x}u)"]


def _join(fields: Sequence[str], bits: int) -> str:
    return " | ".join(f"({field} << {i * bits})" if i else field for i, field in enumerate(fields))


def _decode(dtype: DType, word: str, shift: int) -> str:
    """The element whose bits start at `shift` in a word."""
    if dtype.itemsize == 4:
        return {"f": f"uintBitsToFloat({word})", "i": f"int({word})", "u": word}[dtype.kind]
    bits = 8 * dtype.itemsize
    if dtype.kind == "i":
        return f"bitfieldExtract(int({word}), {shift}, {bits})"
    field = f"bitfieldExtract({word}, {shift}, {bits})"
    return f"({field} != 0u)" if dtype.kind == "b" else f"int({field})"
