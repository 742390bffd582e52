"""Prints a kernel as source in a language of C's family. Each back end's subclass fills in what differs."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.types import FLOATS, INT_MIN, UNSIGNED, Type

ENTRY = "litefuse_kernel"
"""Every kernel has this name, so that equal layers have equal source."""

ELEMENTS = {
    "bool": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
}
"""What OpenCL C and Metal call each element type. Capabilities say which of them a device has."""

INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "divide": "/",
    "quotient": "/",
    "remainder": "%",
    "xor": "^",
    "bit_and": "&",
    "bit_or": "|",
    "shift_left": "<<",
    "shift_right": ">>",
    "lt": "<",
    "le": "<=",
    "eq": "==",
}
OVERFLOWING = ("add", "sub", "mul", "neg", "shift_left")
SIMPLE = ("symbol", "const", "call", "min", "max")
"""What needs no parentheses."""


def float_text(number: np.floating[Any]) -> str:
    """The shortest digits that give this finite number back. `str` would follow NumPy's print options."""
    if number == 0 or 1e-4 <= abs(float(number)) < 1e6:
        return np.format_float_positional(number, trim="0")
    return np.format_float_scientific(number, trim="-")


@functools.lru_cache(maxsize=4096)
def _float_literal(type: Type, digits: str) -> tuple[str, bool]:
    """Its text, and whether it is finite. If not, the text is that of its bits."""
    with np.errstate(all="ignore"):
        number = type.dtype.type(float(digits))
    if np.isfinite(number):
        return float_text(number) + ("f" if type is Type.F32 else ""), True
    return f"{int(number.view(f'u{number.itemsize}')):#x}u", False


@functools.cache
def _calls_in(definition: str) -> list[str]:
    return re.findall(r"(\w+)\(", definition)


class Renderer(ABC):
    """Prints one kernel."""

    TYPES: ClassVar[Mapping[Type, str]]
    FUNCTIONS: ClassVar[Mapping[str, str]] = {}
    """The names of float functions, where they aren't those of `litefuse._support.numeric`."""
    HELPERS: ClassVar[Mapping[str, str]] = {}
    """Definitions by name; a source holds those that it uses."""
    BARRIER: ClassVar[str]

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self._lines: list[str] = []
        self._indent = ""
        self._names: dict[Expr, str] = {}
        self._leaves: dict[Expr, str] = {}
        self._temporaries = 0
        self._helpers: dict[str, str] = {}

    @classmethod
    def source_of(cls, kernel: ir.Kernel) -> str:
        """Printed once, and kept with the kernel."""
        if cls.__name__ not in kernel.sources:
            kernel.sources[cls.__name__] = cls(kernel).source()
        return kernel.sources[cls.__name__]

    def source(self) -> str:
        with self.braces(self.signature()):
            self.prologue()
            self.block(self.kernel.body)
        return "\n".join([*self._helpers.values(), *self._lines, ""])

    @abstractmethod
    def signature(self) -> str: ...

    @abstractmethod
    def prologue(self) -> None:
        """Declare the buffers, shared memory, and the symbols `thread` and `group`."""

    @abstractmethod
    def load(self, lanes: list[Expr]) -> list[str]:
        """Print one vector's load, and return the text of each lane's value."""

    @abstractmethod
    def store(self, store: ir.Store) -> None:
        """Print one vector's store, whose condition has been dealt with."""

    @abstractmethod
    def atomic(self, atomic: ir.Atomic) -> str:
        """The call, with relaxed order."""

    @abstractmethod
    def bitcast(self, type: Type, text: str) -> str:
        """A float from an unsigned integer's bits, or the reverse. `type` is the result's."""

    @abstractmethod
    def truncate(self, source: Type, target: Type, text: str) -> str:
        """A float as an integer, saturated. NaN may give anything."""

    @abstractmethod
    def complex(self, real: str, imaginary: str) -> str:
        """A pair of floats, whose fields are x and y."""

    def function(self, name: str, type: Type) -> str:
        """What a function with a result of this type is called here."""
        return self.FUNCTIONS.get(name, name)

    def instruction(self, statement: ir.Statement) -> None:
        """Print a statement that needs a capability."""
        raise NotImplementedError(f"{type(self).__name__} has no {type(statement).__name__}")

    def convert(self, type_name: str, text: str) -> str:
        return f"({type_name})({text})"

    def unroll(self, times: int) -> None:
        self.line(f"#pragma unroll {times}")

    # Writing

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._indent += "  "
        yield
        self._indent = self._indent[:-2]
        self.line("}")

    def temporary(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"

    def define(self, type_name: str, text: str) -> str:
        name = self.temporary()
        self._lines.append(f"{self._indent}{type_name} {name} = {text};")
        return name

    def helper(self, name: str, definition: str | None = None) -> str:
        """Make sure that a helper, if `name` is one, is defined above the kernel, as are those it calls."""
        if name not in self._helpers and (definition := definition or self.HELPERS.get(name)):
            for called in _calls_in(self.HELPERS.get(name, "")):
                if called != name and called in self.HELPERS:
                    self.helper(called)
            self._helpers[name] = definition
        return name

    def symbol(self, name: str) -> str:
        return {"thread": "thread_id", "group": "group_id"}.get(name, name)

    # Statements

    def block(self, body: list[ir.Statement]) -> None:
        outer = self._names
        self._names = dict(outer)
        for statement in body:
            self._statement(statement)
        self._names = outer

    def _statement(self, statement: ir.Statement) -> None:
        # The commonest come first, and without patterns, which take longer to match than these to print.
        if type(statement) is ir.Let:
            value = statement.value
            self._names[value] = self.define(self.TYPES[value.type], self.text(value))
        elif type(statement) is ir.Assign:
            name, value, mode = statement.variable, statement.value, statement.mode
            target = f"{self.TYPES[value.type]} {name}" if mode == "declare" else name
            self.line(f"{target} {'+=' if mode == 'add' else '='} {self.text(value)};")
        elif type(statement) is ir.Load:
            self._names.update(zip(statement.lanes, self.load(statement.lanes), strict=True))
        elif type(statement) is ir.Store:
            (self.store if statement.where.is_true else self.conditional_store)(statement)
        elif type(statement) is ir.Loop:
            self.unroll(statement.unroll)
            name = statement.counter.value
            with self.braces(f"for (int {name} = 0; {name} < {self.operand(statement.count)}; ++{name})"):
                self.block(statement.body)
        elif type(statement) is ir.When:
            with self.braces(f"if ({self.text(statement.condition)})"):
                self.block(statement.body)
        elif type(statement) is ir.Barrier:
            self.line(self.BARRIER)
        elif type(statement) is ir.Atomic:
            self.line(f"{self.atomic(statement)};")
        else:
            self.instruction(statement)

    def conditional_store(self, store: ir.Store) -> None:
        with self.braces(f"if ({self.text(store.where)})"):
            self.store(store)

    # Expressions

    def index(self, value: Expr) -> str:
        """An address, from its variable part where that has a name."""
        if (offset := value.offset) and (base := self._names.get(value.base)):
            return f"{base} {'-' if offset < 0 else '+'} {abs(offset)}"
        return self.text(value)

    def operand(self, value: Expr) -> str:
        """A value's text, fit to stand beside an operator."""
        if name := self._names.get(value):
            return name
        text = self._leaves.get(value) or self.text(value)
        return text if value.op in SIMPLE and text[0] != "-" else f"({text})"

    def text(self, value: Expr) -> str:
        if text := self._names.get(value) or self._leaves.get(value):
            return text
        if value.op == "const":
            text = self._leaves[value] = self.literal(value)
        elif value.op == "symbol":
            text = self._leaves[value] = self.symbol(value.value)
        elif value.op == "variable":
            text = str(value.value[0])
        elif value.op == "sum":
            text = self._sum(value)
        else:
            text = self.operation(value)
        return text

    def operation(self, value: Expr) -> str:
        """The text of one that has no name."""
        if (op := value.op) in OVERFLOWING and value.type in UNSIGNED:
            return self._wrapping(value)
        if op in INFIX:
            left, right = value.args
            return f"{self.operand(left)} {INFIX[op]} {self.operand(right)}"
        match op:
            case "div" | "mod":
                return self._division(value)
            case "call":
                return self.call(value.value, value)
            case "min" | "max":
                return self.call("f" + op if value.type in FLOATS else op, value)
            case "and":
                return " && ".join(map(self.operand, value.args))
            case "cast" if value.args[0].type in FLOATS and value.type not in FLOATS:
                return self.truncate(value.args[0].type, value.type, self.text(value.args[0]))
            case "cast":
                return self.convert(self.TYPES[value.type], self.text(value.args[0]))
            case "bitcast":
                return self.bitcast(value.type, self.text(value.args[0]))
            case "complex":
                return self.complex(*map(self.text, value.args))
            case "part":
                return f"{self.operand(value.args[0])}.{'xy'[value.value]}"
            case "half2":
                return self.call("pack_half2", value)
            case "select":
                return "{} ? {} : {}".format(*map(self.operand, value.args))
        return {"not": "!", "neg": "-"}[op] + self.operand(value.args[0])

    def call(self, function: str, value: Expr) -> str:
        return f"{self.helper(self.function(function, value.type))}({', '.join(map(self.text, value.args))})"

    def literal(self, value: Expr) -> str:
        type = value.type
        if type is Type.BOOL:
            return "true" if value.value else "false"
        if type in FLOATS:
            text, is_finite = _float_literal(type, value.value)
            return text if is_finite else self.bitcast(type, text)
        text = str(value.value) + ("u" if type in (Type.U32, Type.U64) else "")
        if value.value in (-(2**31), -(2**63)):  # their magnitudes don't fit their types
            text = f"({value.value + 1} - 1)"
        return self.convert(self.TYPES[type], text) if type in (Type.I64, Type.U64) else text

    def _wrapping(self, value: Expr) -> str:
        """Overflow is defined only for unsigned integers."""
        operands = [self.convert(self.TYPES[UNSIGNED[value.type]], self.text(x)) for x in value.args]
        text = f"0u - {operands[0]}" if value.op == "neg" else f" {INFIX[value.op]} ".join(operands)
        return self.convert(self.TYPES[value.type], text)

    def _sum(self, value: Expr) -> str:
        factors, offset = value.value
        text = ""
        for atom, factor in zip(value.args, factors, strict=True):
            text += (" - " if factor < 0 else " + ") + self.operand(atom)
            if factor not in (1, -1):
                text += f" * {abs(factor)}"
        if offset:
            text += f" {'-' if offset < 0 else '+'} {abs(offset)}"
        return text[1:].removeprefix("+ ")

    def _division(self, value: Expr) -> str:
        dividend, divisor = value.args[0], value.value
        text = self.operand(dividend)
        if divisor & (divisor - 1) == 0:
            return f"{text} >> {divisor.bit_length() - 1}" if value.op == "div" else f"{text} & {divisor - 1}"
        # Unsigned division is the cheaper one, and rounds down once the dividend is lifted above zero.
        lift = max(0, -(max(dividend.low, INT_MIN) // divisor))
        unsigned = self.convert("uint", self.text(dividend)) + (f" + {lift * divisor}u" if lift else "")
        if value.op == "mod":
            return self.convert("int", f"({unsigned}) % {divisor}u")
        quotient = f"({unsigned}) / {divisor}u"
        return self.convert("int", f"{quotient} - {lift}u" if lift else quotient)
