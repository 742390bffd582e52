"""A kernel's loads and stores, of bits. Tensors are reached by address, and shared memory as arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from litefuse._support.numeric import ceil_div, round_up
from litefuse.backends.vulkan.spirv.module import BY_BYTES, UINT, ULONG, UVEC2, WORKGROUP_SCOPE, Module
from litefuse.backends.vulkan.spirv.values import Value
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space

WORD, VECTOR = 4, 16
"""In bytes."""
DEVICE_SCOPE, QUEUE_FAMILY_SCOPE = 1, 5
_ATOMICS = {"add": "AtomicIAdd", "min": "AtomicUMin", "max": "AtomicUMax"}
_GLOBAL = "PhysicalStorageBuffer"


def bytes_of(buffer: ir.Buffer, values: Sequence[Expr]) -> int:
    return len(values) * ir.elements(values[0]) * buffer.dtype.itemsize


def _shared_stores(kernel: ir.Kernel) -> Iterator[tuple[ir.Buffer, int]]:
    for statement in ir.walk(kernel.body):
        if isinstance(statement, ir.Store) and statement.buffer.space is Space.SHARED:
            yield statement.buffer, bytes_of(statement.buffer, statement.values)
        elif isinstance(statement, ir.Atomic):
            yield statement.buffer, WORD


class Memory:
    """`name_of` gives an index's id, and `remembered` keeps an id under a key to the end of the block."""

    def __init__(
        self,
        module: Module,
        kernel: ir.Kernel,
        addresses: Sequence[str],
        name_of: Callable[[Expr], str],
        remembered: Callable[[Any, Callable[[], str]], str],
        all_writable: bool,
    ) -> None:
        self._all_writable = all_writable
        self._module, self._name_of, self._remembered = module, name_of, remembered
        self._addresses = dict(zip(kernel.parameters, addresses, strict=True))
        self._starts, self._shared_bytes = dict[ir.Buffer, int](), 0
        for buffer in kernel.shared:
            self._starts[buffer] = self._shared_bytes
            self._shared_bytes += round_up(max(1, buffer.nbytes), VECTOR)
        # No array is wider than its narrowest store: a driver may write a part of a vector by rewriting it.
        self._widths = dict.fromkeys(kernel.shared, VECTOR)
        for buffer, nbytes in _shared_stores(kernel):
            self._widths[buffer] = max(WORD, min(self._widths[buffer], nbytes))

    def load(self, buffer: ir.Buffer, index: Expr, nbytes: int, condition: str | None) -> list[str]:
        """The words. Less than a word comes in the low bits, with anything above them."""
        module, width = self._module, self._width(buffer, nbytes)
        type, flags = BY_BYTES[width], self.flags(buffer, width)
        parts = []
        for step in range(ceil_div(nbytes, width)):
            pointer = self._pointer(buffer, index, width, step)

            def read(pointer: str = pointer) -> str:
                value = module.op("Load", type, pointer, flags)
                return module.op("UConvert", UINT, value) if width < WORD else value

            parts.append(
                module.or_zeros(condition, BY_BYTES[max(WORD, width)], read) if condition else read()
            )
        if width > max(nbytes, WORD):
            first = self._byte_within(buffer, index, width) >> 2
            places = [(first + word).name for word in range(ceil_div(nbytes, WORD))]
            words = [module.op("VectorExtractDynamic", UINT, parts[0], place) for place in places]
        elif width > WORD:
            members = [str(word) for word in range(width // WORD)]
            words = [
                module.op("CompositeExtract", UINT, part, member) for part in parts for member in members
            ]
        else:
            words = parts
        if nbytes < WORD <= width:
            shift = self._byte_within(buffer, index, WORD) << 3
            return [module.op("ShiftRightLogical", UINT, words[0], shift.name)]
        return words

    def store(self, buffer: ir.Buffer, index: Expr, nbytes: int, words: Sequence[str]) -> None:
        """Less than a word must have zeros above it."""
        module, width = self._module, self._width(buffer, nbytes)
        if nbytes < width:
            self._store_in_word(buffer, index, nbytes, words[0])
            return
        type, count = BY_BYTES[width], max(1, width // WORD)
        for step in range(nbytes // width):
            part = words[step * count : (step + 1) * count]
            if width != WORD:
                part = [module.op("UConvert" if width < WORD else "CompositeConstruct", type, *part)]
            pointer = self._pointer(buffer, index, width, step)
            module.line(f"OpStore {pointer} {part[0]} {self.flags(buffer, width)}")

    def _store_in_word(self, buffer: ir.Buffer, index: Expr, nbytes: int, field: str) -> None:
        """Other threads may be writing the rest of the word."""
        module, shift = self._module, self._byte_within(buffer, index, WORD) << 3
        bits, mask = Value(module, UINT, field) << shift, shift.like((1 << 8 * nbytes) - 1) << shift
        everyone = QUEUE_FAMILY_SCOPE if module.has_matrices else DEVICE_SCOPE
        scope = module.uint(WORKGROUP_SCOPE if buffer.space is Space.SHARED else everyone)
        word, relaxed = self._pointer(buffer, index, WORD), module.uint(0)
        module.op("AtomicAnd", UINT, word, scope, relaxed, (bits | ~mask).name)
        module.op("AtomicOr", UINT, word, scope, relaxed, bits.name)

    def atomic(self, atomic: ir.Atomic, value: str) -> None:
        module, word = self._module, self._pointer(atomic.buffer, atomic.index, WORD)
        module.op(_ATOMICS[atomic.op], UINT, word, module.uint(WORKGROUP_SCOPE), module.uint(0), value)

    def flags(self, buffer: ir.Buffer, width: int = VECTOR) -> str:
        """An access's memory operands. Under Vulkan's memory model, barriers order only what says so."""
        if buffer.space is not Space.SHARED:
            return f"Aligned {width}"
        return "NonPrivatePointer" if self._module.has_matrices else "None"

    def rows(self, buffer: ir.Buffer, index: Expr, stride: int) -> tuple[str, str]:
        """Where a matrix starts in shared memory, and its stride in the elements of that pointer."""
        width = self._width(buffer, VECTOR)
        return self._pointer(buffer, index, width), self._module.uint(stride * buffer.dtype.itemsize // width)

    def _width(self, buffer: ir.Buffer, nbytes: int) -> int:
        """The bytes of the elements that an access goes through."""
        dialect, is_shared = self._module.dialect, buffer.space is Space.SHARED
        if is_shared and not dialect.shared_views:
            return self._widths[buffer]
        # Without 64-bit integers a pointer comes from a bitcast, which spirv-val refuses for narrow types.
        narrow = dialect.narrow_shared if is_shared else dialect.narrow_storage if dialect.int64 else ()
        if nbytes >= WORD or nbytes not in narrow:
            return min(VECTOR, max(WORD, nbytes))
        bits = 8 * nbytes
        self._module.require(
            f"WorkgroupMemoryExplicitLayout{bits}BitAccessKHR"
            if is_shared
            else f"StorageBuffer{bits}BitAccess"
        )
        if is_shared:
            self._module.require(f"Int{bits}")
        return nbytes

    def _byte_within(self, buffer: ir.Buffer, index: Expr, width: int) -> Value:
        module, size = self._module, buffer.dtype.itemsize
        if index.base.alignment * size % width == 0:
            return Value(module, UINT, module.uint(index.offset * size % width))
        return Value(module, UINT, self._name_of(index)) * size & width - 1

    def _pointer(self, buffer: ir.Buffer, index: Expr, width: int, step: int = 0) -> str:
        """To the `width` bytes that hold the element, or to those `step` further on."""
        size, (base, offset) = buffer.dtype.itemsize, index.split_offset()
        if base.alignment * size % width:
            base, offset = index, 0
        # The constant part is added last, where it costs no instruction.
        constant = offset * size // width + step
        if buffer.space is Space.SHARED:
            return self._in_shared(buffer, base, width, constant)
        return self._in_tensor(buffer, base, width, constant * width)

    def _position(self, base: Expr, size: int, width: int) -> str:
        """An index of elements of `size` bytes, as one of elements of `width`."""
        module, bits = self._module, abs(size.bit_length() - width.bit_length())
        if not bits:
            return self._name_of(base)
        opcode = "ShiftLeftLogical" if size > width else "ShiftRightArithmetic"
        return self._remembered(
            (opcode, base, bits), lambda: module.op(opcode, UINT, self._name_of(base), module.uint(bits))
        )

    def _in_shared(self, buffer: ir.Buffer, base: Expr, width: int, constant: int) -> str:
        module, element = self._module, BY_BYTES[width]
        if module.dialect.shared_views:
            module.require("WorkgroupMemoryExplicitLayoutKHR", "SPV_KHR_workgroup_memory_explicit_layout")
            count = module.uint(self._shared_bytes // width)
            array = module.declare(f"%Array{width}", f"OpTypeArray {element} {count}", f"ArrayStride {width}")
            block = module.declare(f"%Shared{width}", f"OpTypeStruct {array}", "Block", "0 Offset 0")
            chain = [
                module.global_variable(f"%shared_by{width}", "Workgroup", block, "Aliased"),
                module.uint(0),
            ]
            constant += self._starts[buffer] // width
        else:
            count = module.uint(ceil_div(max(1, buffer.nbytes), width))
            array = module.declare(f"{element}_times_{count[2:]}", f"OpTypeArray {element} {count}")
            chain = [module.global_variable(f"%{buffer.name}", "Workgroup", array)]
        position = self._position(base, buffer.dtype.itemsize, width)
        if constant:
            position = module.op("IAdd", UINT, position, module.uint(constant))
        return module.op("AccessChain", module.pointer("Workgroup", element), *chain, position)

    def _in_tensor(self, buffer: ir.Buffer, base: Expr, width: int, constant: int) -> str:
        module, element, size = self._module, BY_BYTES[width], buffer.dtype.itemsize
        unit = size if base.alignment * size % width == 0 else max(size, width)
        if module.dialect.int64:
            address = self._remembered((buffer, base, unit), lambda: self._wide_address(buffer, base, unit))
            if constant:
                address = module.op("IAdd", ULONG, address, module.constant(ULONG, constant))
        else:
            offset = Value(module, UINT, self._position(base, size, unit)) * unit + constant
            start = Value(module, UVEC2, self._addresses[buffer])
            low = start.member(0, UINT).op("IAddCarry", offset, type="%two_words")
            high = start.member(1, UINT) + low.member(1, UINT)
            address = low.member(0, UINT).op("CompositeConstruct", high, type=UVEC2).name
        if buffer.space is Space.OUTPUT or self._all_writable:
            block = module.declare(f"%Written{width}", f"OpTypeStruct {element}", "Block", "0 Offset 0")
        else:
            decorations = "Block", "0 Offset 0", "0 NonWritable"
            block = module.declare(f"%Read{width}", f"OpTypeStruct {element}", *decorations)
        cast = "ConvertUToPtr" if module.dialect.int64 else "Bitcast"
        pointer = module.op(cast, module.pointer(_GLOBAL, block), address)
        return module.op("AccessChain", module.pointer(_GLOBAL, element), pointer, module.uint(0))

    def _wide_address(self, buffer: ir.Buffer, base: Expr, unit: int) -> str:
        module, position = self._module, self._position(base, buffer.dtype.itemsize, unit)
        wide = Value(module, ULONG, module.op("SConvert", ULONG, position))
        return (wide * unit + Value(module, ULONG, self._addresses[buffer])).name
