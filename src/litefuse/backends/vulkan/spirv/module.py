"""A SPIR-V module under construction. Operands are the names of ids, such as %12 and %float.

Integers have no sign here: the instructions have.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from litefuse.backends.vulkan.spirv.dialect import Dialect

BOOL, FLOAT, UINT, ULONG, HALF = "%bool", "%float", "%uint", "%ulong", "%half"
VEC2, HALF2, UVEC2, UVEC3, UVEC4 = "%vec2", "%half2", "%uvec2", "%uvec3", "%uvec4"
BFLOAT, BFLOAT2 = "%bfloat", "%bfloat2"
CHAR, INT = "%char", "%int"
"""Only matrices have these, with signs."""
BY_BYTES = {1: "%uchar", 2: "%ushort", 4: UINT, 8: UVEC2, 16: UVEC4}
"""The type of an access of each size."""
WORKGROUP_SCOPE, SUBGROUP_SCOPE = 2, 3

_TYPES = {
    "%void": "OpTypeVoid",
    BOOL: "OpTypeBool",
    FLOAT: "OpTypeFloat 32",
    HALF: "OpTypeFloat 16",
    BFLOAT: "OpTypeFloat 16 BFloat16KHR",
    "%uchar": "OpTypeInt 8 0",
    CHAR: "OpTypeInt 8 1",
    INT: "OpTypeInt 32 1",
    "%ushort": "OpTypeInt 16 0",
    UINT: "OpTypeInt 32 0",
    ULONG: "OpTypeInt 64 0",
    VEC2: "OpTypeVector %float 2",
    HALF2: "OpTypeVector %half 2",
    BFLOAT2: "OpTypeVector %bfloat 2",
    UVEC2: "OpTypeVector %uint 2",
    UVEC3: "OpTypeVector %uint 3",
    UVEC4: "OpTypeVector %uint 4",
    "%two_words": "OpTypeStruct %uint %uint",
}
_NEEDS = {
    CHAR: ["Int8"],
    HALF: ["Float16"],
    ULONG: ["Int64"],
    BFLOAT: ["BFloat16TypeKHR", "SPV_KHR_bfloat16"],
}


class Module:
    def __init__(self, dialect: Dialect, has_matrices: bool = False) -> None:
        self.dialect, self.has_matrices = dialect, has_matrices
        self.capabilities = dict.fromkeys(
            ["Shader", "PhysicalStorageBufferAddresses", "SignedZeroInfNanPreserve"]
        )
        self.extensions: dict[str, None] = {}
        self.label = ""
        """Of the block that is being written."""
        self._decorations: list[str] = []
        self._declarations: dict[str, str] = {}
        self._interface: list[str] = []
        self._functions: dict[str, list[str]] = {}
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        if has_matrices:
            self.require("VulkanMemoryModel")
            self.require("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix")

    def text(self, threads: int) -> str:
        """Its entry point is %main."""
        modes = [f"LocalSize {threads} 1 1", "SignedZeroInfNanPreserve 32"]
        if HALF in self._declarations:
            modes += ["SignedZeroInfNanPreserve 16"] * self.dialect.float16
            for bits in self.dialect.rounded_widths:
                self.require("RoundingModeRTE")
                modes.append(f"RoundingModeRTE {bits}")
        lines = [f"OpCapability {name}" for name in self.capabilities]
        lines += [f'OpExtension "{name}"' for name in self.extensions]
        lines.append('%glsl = OpExtInstImport "GLSL.std.450"')
        lines.append(f"OpMemoryModel PhysicalStorageBuffer64 {'Vulkan' if self.has_matrices else 'GLSL450'}")
        lines.append(f'OpEntryPoint GLCompute %main "main" {" ".join(self._interface)}')
        lines += [f"OpExecutionMode %main {mode}" for mode in modes]
        lines += self._decorations
        lines += [f"{name} = {definition}" for name, definition in self._declarations.items()]
        for function in self._functions.values():
            lines += function
        return "\n".join([*lines, ""])

    # Declarations

    def require(self, capability: str, extension: str = "") -> None:
        self.capabilities[capability] = None
        if extension:
            self.extensions[extension] = None

    def declare(self, name: str, definition: str = "", *decorations: str) -> str:
        """A type, a constant or a global, once. A decoration that starts with a number is that member's."""
        if name not in self._declarations:
            definition = definition or _TYPES[name]
            for token in definition.split():
                if token in _TYPES:
                    self.declare(token)
            if name in _NEEDS:
                self.require(*_NEEDS[name])
            self._declarations[name] = definition
            for each in decorations:
                self.decorate(name, each)
        return name

    def decorate(self, name: str, decoration: str) -> None:
        self._decorations.append(f"Op{'Member' * decoration[0].isdigit()}Decorate {name} {decoration}")

    def pointer(self, storage: str, type: str) -> str:
        return self.declare(f"{type}_in_{storage}", f"OpTypePointer {storage} {type}")

    def global_variable(self, name: str, storage: str, type: str, *decorations: str) -> str:
        if name not in self._declarations:
            self._interface.append(name)
        return self.declare(name, f"OpVariable {self.pointer(storage, type)} {storage}", *decorations)

    def uint(self, number: int) -> str:
        name = f"%u{number & 0xFFFFFFFF}"
        if name not in self._declarations:
            self.declare(name, f"OpConstant %uint {name[2:]}")
        return name

    def constant(self, type: str, number: float) -> str:
        if type == UINT:
            return self.uint(int(number))
        if type == BOOL:
            return self.declare(f"%{bool(number)}", f"OpConstant{bool(number)} %bool")
        if type == ULONG:
            high, low = divmod(int(number) % 2**64, 2**32)
            return self.declare(f"%l{int(number) % 2**64}", f"OpConstant %ulong !{low} !{high}")
        assert type == FLOAT
        with np.errstate(over="ignore"):
            (bits,) = struct.unpack("I", np.float32(number).tobytes())
        return self.declare(f"%f{bits:08x}", f"OpConstant %float !{bits:#x}")

    def zeros(self, type: str) -> str:
        return self.declare(f"{type}_zeros", f"OpConstantNull {type}")

    # Instructions

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def op(self, opcode: str, type: str, *operands: str) -> str:
        """An instruction with a result."""
        if type not in self._declarations:
            self.declare(type)
        self._count += 1
        name = f"%{self._count}"
        self._lines.append(f"{name} = Op{opcode} {type} {' '.join(operands)}")
        return name

    def exact(self, opcode: str, type: str, *operands: str) -> str:
        """Float arithmetic that the driver may neither regroup nor fuse."""
        name = self.op(opcode, type, *operands)
        self._decorations.append(f"OpDecorate {name} NoContraction")
        return name

    def glsl(self, function: str, type: str, *operands: str) -> str:
        return self.op("ExtInst", type, "%glsl", function, *operands)

    def variable(self, type: str, name: str = "") -> str:
        """A pointer to a register of the present function."""
        name = name or self.fresh()
        self._variables.append(f"{name} = OpVariable {self.pointer('Function', type)} Function")
        return name

    # Control

    def _start(self, label: str) -> None:
        self._lines.append(f"{label} = OpLabel")
        self.label = label

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self._lines += [f"OpSelectionMerge {after} None", f"OpBranchConditional {condition} {inside} {after}"]
        self._start(inside)
        yield
        self.line(f"OpBranch {after}")
        self._start(after)

    def or_zeros(self, condition: str, type: str, compute: Callable[[], str]) -> str:
        """A value that is computed only where the condition holds."""
        before = self.label
        with self.when(condition):
            value, inside = compute(), self.label
        return self.op("Phi", type, value, inside, self.zeros(type), before)

    @contextmanager
    def loop(self, count: str, control: str = "None") -> Iterator[str]:
        """Gives the counter."""
        before, (head, test, body, step, after, stepped) = self.label, (self.fresh() for _ in range(6))
        self.line(f"OpBranch {head}")
        self._start(head)
        counter = self.op("Phi", UINT, self.uint(0), before, stepped, step)
        self._lines += [f"OpLoopMerge {after} {step} {control}", f"OpBranch {test}"]
        self._start(test)
        self.line(f"OpBranchConditional {self.op('SLessThan', BOOL, counter, count)} {body} {after}")
        self._start(body)
        yield counter
        self.line(f"OpBranch {step}")
        self._start(step)
        self._lines += [f"{stepped} = OpIAdd %uint {counter} {self.uint(1)}", f"OpBranch {head}"]
        self._start(after)

    def function(
        self, name: str, result: str, types: Sequence[str], write: Callable[[list[str]], str | None]
    ) -> str:
        """Defined at its first use. `write` gets the parameters, and gives what is returned."""
        if name not in self._functions:
            outer = self._variables, self._lines, self.label
            self._variables, self._lines, self.label = [], [], self.fresh()
            kind = "_".join(["%function", *(each[1:] for each in (result, *types))])
            self.declare(kind, f"OpTypeFunction {' '.join([result, *types])}")
            parameters = [self.fresh() for _ in types]
            head = [f"{name} = OpFunction {result} None {kind}"]
            head += [f"{x} = OpFunctionParameter {type}" for x, type in zip(parameters, types, strict=True)]
            head.append(f"{self.label} = OpLabel")
            returned = write(parameters)
            self.line(f"OpReturnValue {returned}" if returned else "OpReturn")
            self._functions[name] = [*head, *self._variables, *self._lines, "OpFunctionEnd"]
            self._variables, self._lines, self.label = outer
        return name
