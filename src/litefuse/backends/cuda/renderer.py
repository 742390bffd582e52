"""CUDA C. It includes no header, which keeps NVRTC quick and free of the toolkit."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from litefuse._support.numeric import LARGEST_FP16, round_up
from litefuse.backends.cuda import integers
from litefuse.backends.cuda.cluster_instructions import REMOTE, TENSOR_MAP, ClusterInstructions
from litefuse.backends.cuda.early import Address, early_operands, stretches
from litefuse.backends.cuda.float_mma import FLOAT_HELPERS, FLOAT_MMAS, float_warpgroup_mma
from litefuse.backends.cuda.intrinsics import (
    HELPERS,
    WORDS,
    Place,
    describe_lines,
    global_load,
    warpgroup_mma,
)
from litefuse.lang import cluster_ir, ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space
from litefuse.lang.packed_bytes import are_conversions
from litefuse.lang.renderer import ENTRY, Renderer
from litefuse.lang.types import FLOATS, Type

SHARED_ALIGNMENT = 1024
_ELEMENTS = {
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "uint",
    "uint64": "unsigned long long",
    "float16": "unsigned short",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
}
ELEMENTS = {np.dtype(name): element for name, element in _ELEMENTS.items()}
"""By the types themselves, since NumPy spells out a name anew each time."""
HALF, BYTE = np.dtype(np.float16), np.dtype(np.uint8)
BITCASTS = {Type.F32: "__uint_as_float", Type.U32: "__float_as_uint", Type.F64: "__longlong_as_double"}
SHORT_WORDS = {1: "unsigned char", 2: "unsigned short"}


def shared_layout(kernel: ir.Kernel) -> list[int]:
    """The offset of each shared buffer in the group's memory, and then its whole size. It needs no body."""
    offsets = [0]
    for buffer in kernel.shared:
        offsets[-1] = round_up(offsets[-1], SHARED_ALIGNMENT if buffer.is_swizzled else 128)
        offsets.append(offsets[-1] + buffer.nbytes)
    return offsets


def _pack_integers(values: list[str], size: int) -> list[str]:
    """Values of `size` bytes each, as 32-bit words."""
    fields = [
        f"(uint)({SHORT_WORDS[size]})({value}) << {lane * size % 4 * 8}" for lane, value in enumerate(values)
    ]
    return [" | ".join(fields[first : first + 4 // size]) for first in range(0, len(fields), 4 // size)]


def _bounded(value: Expr) -> tuple[str, Expr, Expr] | None:
    """If it keeps a float on one side of a constant: the function that does so, the bound and the float."""
    if value.op != "select" or value.type is not Type.F32:
        return None
    condition, bound, x = value.args
    is_bound = bound.is_constant and bound.value != "nan"
    if is_bound and condition.op == "lt" and condition.args in ((x, bound), (bound, x)):
        return "at_least" if condition.args[0] is x else "at_most", bound, x
    return None


class CudaRenderer(Renderer):
    TYPES: ClassVar[Mapping[Type, str]] = {
        type: "bool" if type is Type.BOOL else ELEMENTS[type.dtype] for type in Type
    }
    FUNCTIONS: ClassVar[Mapping[str, str]] = {"abs": "fabs", "half_from_bits": "low_half"}
    HELPERS = HELPERS | integers.HELPERS | FLOAT_HELPERS
    BARRIER = "__syncthreads();"

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self.places: dict[Expr, Place] = {}
        """Of the fp16 values and the bytes that were loaded, which some instructions take as they lie."""
        self.held: dict[Address, str] = {}
        """The registers with addresses that were worked out before the wait."""

    def signature(self) -> str:
        self.helper("uint", "typedef unsigned int uint;")
        parameters = ", ".join(
            f"{'' if buffer.space is Space.OUTPUT else 'const '}{ELEMENTS[buffer.dtype]}* {buffer.name}"
            for buffer in self.kernel.parameters
        )
        parameters += "".join(f", int u{i}" for i in range(len(self.kernel.uniforms)))
        for number in range(len(self.kernel.tensor_maps)):
            parameters += f", const __grid_constant__ {self.helper('TensorMap', TENSOR_MAP)} map{number}"
        # Without a count of groups the assembler saves registers, and lets loads wait for earlier MMAs.
        groups = 2 if self.kernel.leaves_registers else self.kernel.is_alone or self._moves_registers
        bounds = f"{self.kernel.threads}, {groups:d}" if groups else self.kernel.threads
        cluster = f"__cluster_dims__({self.kernel.cluster}, 1, 1) " * (self.kernel.cluster > 1)
        return f'extern "C" __global__ void {cluster}__launch_bounds__({bounds}) {ENTRY}({parameters})'

    @property
    def _moves_registers(self) -> bool:
        return any(isinstance(x, cluster_ir.Role) and x.registers for x in self.kernel.body)

    def prologue(self) -> None:
        if self.kernel.shared:
            self.line(f"// {shared_layout(self.kernel)[-1]} bytes")  # so that equal sources need equally many
            self.line(f"extern __shared__ __align__({SHARED_ALIGNMENT}) char memory[];")
        if self.kernel.spreads:
            self.line("// one group to a multiprocessor")
        for buffer, offset in zip(self.kernel.shared, shared_layout(self.kernel), strict=False):
            element = ELEMENTS[buffer.dtype]
            self.line(f"{element}* {buffer.name} = ({element}*)(memory + {offset});")
        self.line("const int thread_id = threadIdx.x, group_id = blockIdx.x;")
        ClusterInstructions(self, self.held).prologue()

    def function(self, name: str, type: Type) -> str:
        name = super().function(name, type)
        return name + "f" if type is Type.F32 and name not in self.HELPERS else name

    def bitcast(self, type: Type, text: str) -> str:
        if type is Type.U64:
            return self.convert(self.TYPES[type], f"__double_as_longlong({text})")
        return f"{BITCASTS[type]}({text})"

    def truncate(self, source: Type, target: Type, text: str) -> str:
        name = {Type.U32: "uint", Type.I64: "ll", Type.U64: "ull"}.get(target, "int")
        return f"__{self.TYPES[source]}2{name}_rz({text})"

    def complex(self, real: str, imaginary: str) -> str:
        return f"make_float2({real}, {imaginary})"

    def operation(self, value: Expr) -> str:
        op = value.op
        if op in integers.OPS:
            if text := integers.quicker(value, self.text, self.helper, self.places):
                return text
        # The compiler would turn ?: into a branch, and sink the loads of either side into it.
        elif op == "select" and value.type is Type.F32:
            if bounded := _bounded(value):
                function, bound, x = bounded
                return f"{self.helper(function)}({self.text(x)}, {self.text(bound)})"
            return self.call("choose", value)
        elif op == "divide" and value.type is Type.F32:
            divisor = value.args[1]
            if divisor.is_constant and 1 <= abs(float(divisor.value)) <= 2**30:
                return self.call("divide_by", value)
        elif op == "half2":
            first, second = map(self.places.get, value.args)
            if first and second and first.size == second.size == 2:  # no need to pass through floats
                selector = 0x5410 + 0x11 * first.byte + 0x1100 * second.byte
                return f"__byte_perm({first.word}, {second.word}, {selector:#x})"
        return super().operation(value)

    def _packed(self, low: Expr, high: Expr) -> str:
        """Rounding keeps the order, so a pair can be clamped afterwards, and at zero for nothing."""
        first, second = _bounded(low), _bounded(high)
        if first and second and first[:2] == second[:2]:
            function, bound = first[:2]
            if function == "at_most" and 1 <= float(bound.value) <= LARGEST_FP16:
                bits = 0x10001 * int(np.float16(np.float32(bound.value)).view(np.uint16))
                return f"{self.helper('pair_at_most')}({self._packed(first[2], second[2])}, {bits:#x})"
            if function == "at_least" and float(bound.value) == 0:
                return f"{self.helper('pack_positive')}({self.text(first[2])}, {self.text(second[2])})"
        return f"{self.helper('pack_half2')}({self.text(low)}, {self.text(high)})"

    def _address(self, buffer: ir.Buffer, index: Expr) -> str:
        if self.held and (held := self.held.get(Address(buffer, index.base))):
            pointer = f"__cvta_shared_to_generic({held})" if buffer.space is Space.SHARED else held
            return f"(({ELEMENTS[buffer.dtype]}*){pointer} + {index.offset})"
        return f"&{buffer.name}[{self.index(index)}]"

    def block(self, body: list[ir.Statement]) -> None:
        if body is not self.kernel.body:
            super().block(body)
            return
        ahead, axes = stretches(self.kernel), iter("yz")
        for statement in body:
            if id(statement) in ahead:
                self._work_ahead(ahead[id(statement)], next(axes))
            self._statement(statement)

    def _work_ahead(self, statements: Sequence[ir.Statement], axis: str) -> None:
        """Its loop needs an axis of the grid to itself, or the compiler drops it."""
        addresses, conditions = early_operands(statements)
        self.line("__syncwarp();")  # or the shuffles get a second copy, for a warp that has diverged
        for address in addresses:
            buffer, base, rank = address
            text = f"&{buffer.name}[{self.text(base)}]"
            if buffer.space is Space.SHARED:
                text = f"(uint)__cvta_generic_to_shared({text})"
                text = text if rank is None else f"{self.helper('remote', REMOTE)}({text}, {self.text(rank)})"
                self.held[address] = self.define("uint", f"{self.helper('held')}({text})")
            else:
                self.held[address] = self.define("void*", f"{self.helper('held_pointer')}({text})")
        for condition in conditions:
            self._names[condition] = self.define("bool", f"{self.helper('held')}({self.text(condition)})")
        self.line(f'while (blockIdx.{axis}) asm volatile("");  // never, but nothing is scheduled across it')

    def load(self, lanes: list[Expr]) -> list[str]:
        first = lanes[0]
        buffer, (index, where) = first.value.buffer, first.args
        nbytes = len(lanes) * ir.elements(first) * buffer.dtype.itemsize
        count = max(1, nbytes // 4)
        address = self._address(buffer, index)
        if buffer.space is Space.SHARED:
            assert where.is_true
            text = f"*({SHORT_WORDS.get(nbytes, WORDS[count])}*){address}"
        else:
            is_streamed = self.kernel.streams_constants and buffer.space is Space.CONSTANT and nbytes == 16
            function = self.helper(*global_load(nbytes, is_streamed))
            text = f"{function}({address}, {self.text(where)})"
        name = self.define(WORDS[count], text)
        words = [name] if count == 1 else [f"{name}.{field}" for field in "xyzw"[:count]]
        if ir.elements(first) > 1:
            return words
        size = buffer.dtype.itemsize
        if buffer.dtype in (HALF, BYTE):
            self.places |= {x: Place(words[i * size // 4], i * size % 4, size) for i, x in enumerate(lanes)}
        if buffer.dtype == HALF:
            halves = self.helper("low_half"), self.helper("high_half")
            return [f"{half}({word})" for word in words for half in halves][: len(lanes)]
        if size == 4 and first.type in FLOATS:
            return [f"__uint_as_float({word})" for word in words]
        return [self._unpack(buffer, first.type, words, lane) for lane in range(len(lanes))]

    def _unpack(self, buffer: ir.Buffer, type: Type, words: list[str], lane: int) -> str:
        """One element of those that were loaded as 32-bit words."""
        size = buffer.dtype.itemsize
        position, byte = divmod(lane * size, 4)
        bits = words[position]
        if type is Type.C64:
            return self.complex(self.bitcast(Type.F32, bits), self.bitcast(Type.F32, words[position + 1]))
        if size == 8:
            bits = f"((unsigned long long){words[position + 1]} << 32 | {bits})"
        elif size < 4:
            bits = f"({ELEMENTS[buffer.dtype]})({bits} >> {8 * byte})"
        if type in FLOATS:
            return self.bitcast(type, bits)
        return f"({bits} != 0)" if type is Type.BOOL else f"(({self.TYPES[type]}){bits})"

    def conditional_store(self, store: ir.Store) -> None:
        buffer, values = store.buffer, store.values
        is_pair = len(values) == 2 and values[0].type is Type.F32 and buffer.dtype == HALF
        if is_pair and buffer.space is Space.SHARED:
            # A branch would take the pair's arithmetic in, and the pairs could no longer overlap.
            operands = self.text(store.where), self._address(buffer, store.index), self._packed(*values)
            self.line(f"{self.helper('store_if')}({', '.join(operands)});")
        else:
            super().conditional_store(store)

    def store(self, store: ir.Store) -> None:
        buffer, type = store.buffer, store.values[0].type
        values = [self.text(value) for value in store.values]
        address = self._address(buffer, store.index)
        if buffer.dtype == HALF and type is Type.F32:
            pack = self.helper("pack_half2")
            if len(values) == 1:
                self.line(f"*{address} = {pack}({values[0]}, 0.0f);")
                return
            values = list(map(self._packed, store.values[::2], store.values[1::2]))
            type = Type.HALF2
        elif buffer.dtype.itemsize < 4 and type is not Type.HALF2:
            size = buffer.dtype.itemsize
            nbytes, values, type = size * len(values), _pack_integers(values, size), Type.U32
            if size == 1 < nbytes and are_conversions(store.values):
                fours = (store.values[first : first + 4] for first in range(0, nbytes, 4))
                values = [integers.packed(four, self.text, self.helper) for four in fours]
            if nbytes < 4:
                self.line(f"*({SHORT_WORDS[nbytes]}*){address} = {values[0]};")
                return
        scalar = self.TYPES[type]
        vector = scalar.replace("unsigned ", "u").replace(" ", "") + str(len(values))
        vector = vector if len(values) > 1 else scalar
        value = f"make_{vector}({', '.join(values)})" if len(values) > 1 else values[0]
        self.line(f"*({vector}*){address} = {value};")

    def atomic(self, atomic: ir.Atomic) -> str:
        address = self._address(atomic.buffer, atomic.index)
        return f"atomic{atomic.op.title()}({address}, {self.text(atomic.value)})"

    @functools.cached_property
    def _uses_as_a(self) -> Counter[Expr]:
        return Counter(x for each in ir.walk(self.kernel.body) if type(each) is ir.Mma for x in each.a)

    @functools.cached_property
    def _has_warpgroup_mmas(self) -> bool:
        return any(isinstance(each, ir.WarpgroupMma) for each in ir.walk(self.kernel.body))

    def _gathered(self, value: Expr) -> str:
        """A's four registers must be neighbours, which those of two vectors in memory are not."""
        is_moved = value.op in ("load", "variable") and self._uses_as_a[value] > 1
        return f"{self.helper('gathered')}({self.text(value)})" if is_moved else self.text(value)

    def _warpgroup_operand(self, operand: ir.Lines | list[Expr]) -> str:
        if isinstance(operand, ir.Lines):
            base, offset = operand.start.split_offset()
            function = self.helper(*describe_lines(operand.line_bytes, operand.pitch, operand.transposed))
            chunks = offset * operand.buffer.dtype.itemsize // 16
            return f"{function}({self._address(operand.buffer, base)}, {chunks})"
        return ", ".join(map(self.text, operand))

    def instruction(self, statement: ir.Statement) -> None:
        match statement:
            case ir.LaunchDependents():
                self.line('asm volatile("griddepcontrol.launch_dependents;");')
            case ir.GridDependencyWait():
                self.line('asm volatile("griddepcontrol.wait;" ::: "memory");')
            case ir.Signal(buffer, index):
                address = self._address(buffer, index)
                self.line(f'asm volatile("st.release.sys.global.u8 [%0], 1;" :: "l"({address}) : "memory");')
            case ir.SubgroupBarrier():
                self.line("__syncwarp();")
            case ir.Shuffle(result, value, mask):
                call = f"__shfl_xor_sync(0xffffffffu, {self.text(value)}, {mask})"
                self.line(f"{self.TYPES[result.type]} {result.value} = {call};")
            case ir.ShuffleDown(result, value, distance):
                call = f"__shfl_down_sync(0xffffffffu, {self.text(value)}, {distance})"
                self.line(f"{self.TYPES[result.type]} {result.value} = {call};")
            case ir.Vote(result, condition):
                self.line(f"bool {result.value} = __any_sync(0xffffffffu, {self.text(condition)});")
            case ir.LargestInWarp(result, value):
                self.line(f"uint {result.value} = __reduce_max_sync(0xffffffffu, {self.text(value)});")
            case ir.FloatMma(sums, a, b, b_floats):
                operands = [f"{{{', '.join(map(self.text, side))}}}" for side in (a, b)]
                function = self.helper(FLOAT_MMAS[b_floats])
                self.line(f"{function}<{len(b) // 2}>({', '.join(sums + operands)});")
            case ir.IntegerMma(sums, a, b):
                self.line(f"{self.helper('integer_mma')}({', '.join([*sums, *map(self.text, (*a, *b))])});")
            case ir.Mma(sums, a, b):
                operands = [*map(self._gathered, a), *map(self.text, b)]
                function = self.helper("mma" if len(a) == 4 else "shallow_mma")
                self.line(f"{function}({', '.join(sums + operands)});")
            case ir.LoadMatrices(results, buffer, index, transposed):
                names = ", ".join(result.value for result in results)
                type = results[0].type
                of_fp16 = "load_transposed" if transposed else "load_matrices"
                of_fp16 = of_fp16 if len(results) == 4 else "load_two_matrices"
                function = self.helper("load_floats" if type is Type.F32 else of_fp16)
                self.line(f"{self.TYPES[type]} {names}; {function}({names}, {self._address(buffer, index)});")
            case ir.CopyAsync(target, target_index, source, source_index, _, where):
                ends = f"{self._address(target, target_index)}, {self._address(source, source_index)}"
                self.line(f"{self.helper('copy_async')}({ends}, {self.text(where)});")
            case ir.WarpgroupMma(sums, mmas, adds):
                if isinstance(statement, ir.FloatWarpgroupMma):
                    self.line("__syncwarp();")  # or the assembler delays earlier loads past the batch
                self.line('asm volatile("wgmma.fence.sync.aligned;" ::: "memory");')
                for number, (left, right) in enumerate(mmas):
                    form = not isinstance(left, ir.Lines), right.transposed, adds or number > 0
                    helper = warpgroup_mma(len(sums), *form)
                    if isinstance(statement, ir.IntegerWarpgroupMma):
                        helper = integers.warpgroup_mma(len(sums), adds or number > 0)
                    elif isinstance(statement, ir.FloatWarpgroupMma):
                        helper = float_warpgroup_mma(len(sums), right.buffer.dtype == np.float32, form[2])
                    operands = [self._warpgroup_operand(left), self._warpgroup_operand(right)]
                    self.line(f"{self.helper(*helper)}({', '.join(sums + operands)});")
                self.line('asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");')
            case ir.WarpgroupWait(pending, sums, are_integers):
                changed = ", ".join(f'"+{"r" if are_integers else "f"}"({name})' for name in sums)
                self.line(
                    f'asm volatile("wgmma.wait_group.sync.aligned {pending};" : {changed} :: "memory");'
                )
            case ir.CommitCopies():
                self.line('asm volatile("cp.async.commit_group;" ::: "memory");')
            case ir.AsyncCopyWait(pending):
                self.line(f'asm volatile("cp.async.wait_group {pending};" ::: "memory");')
                if self._has_warpgroup_mmas:
                    # Those MMAs read shared memory by another route than it was written.
                    self.line('asm volatile("fence.proxy.async.shared::cta;" ::: "memory");')
            case cluster_ir.Concurrent():
                ClusterInstructions(self, self.held).print(statement)
            case _:
                super().instruction(statement)
