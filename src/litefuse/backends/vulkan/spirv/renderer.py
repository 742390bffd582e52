"""Prints a kernel in SPIR-V's assembly language."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from litefuse.backends.vulkan.spirv import floats, matrices
from litefuse.backends.vulkan.spirv.arguments import load_arguments
from litefuse.backends.vulkan.spirv.dialect import Dialect
from litefuse.backends.vulkan.spirv.elements import TYPES, decode, encode
from litefuse.backends.vulkan.spirv.expressions import compute, is_times_zero
from litefuse.backends.vulkan.spirv.memory import Memory, bytes_of
from litefuse.backends.vulkan.spirv.module import (
    FLOAT,
    SUBGROUP_SCOPE,
    UINT,
    ULONG,
    UVEC2,
    UVEC3,
    WORKGROUP_SCOPE,
    Module,
)
from litefuse.backends.vulkan.spirv.values import Value
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.schedule import postorder
from litefuse.lang.types import Type

T = TypeVar("T")

ORDERS_SHARED_MEMORY, ORDERS_TENSORS = 0x108, 0x48
"""A barrier's semantics: AcquireRelease, with WorkgroupMemory or UniformMemory."""
AVAILABLE_AND_VISIBLE = 0x6000


def _fusable_products(statements: list[ir.Statement]) -> set[Expr]:
    """Those that only one sum or other expression uses. Two uses must see the same rounding."""
    roots = [value for statement in statements for value in statement.operands()]
    values = postorder([*roots, *(x.value for x in statements if isinstance(x, ir.Let))])
    uses = Counter([*roots, *(argument for value in values for argument in value.args)])
    return {
        x for x in values if x.op == "mul" and x.type is Type.F32 and uses[x] == 1 and not is_times_zero(x)
    }


class SpirvRenderer:
    """Prints one kernel. Float arithmetic is done as written, but that we fuse products into their sums."""

    def __init__(self, kernel: ir.Kernel, dialect: Dialect) -> None:
        statements = list(ir.walk(kernel.body))
        self.kernel = kernel
        self.module = Module(dialect, any(isinstance(x, matrices.STATEMENTS) for x in statements))
        self.symbols: dict[str, str] = {}
        """The ids of the values that the device or a statement supplies."""
        self._products = _fusable_products(statements)
        self._holds_loads, self._has_new_loads = any(isinstance(x, ir.Mma) for x in statements), False
        self._names: dict[Any, Any] = {}
        """What the enclosing blocks have computed."""
        self._loaded: dict[Expr, tuple[list[Value], int]] = {}
        """A lane is decoded at its first use, so that nothing waits for a load before that."""

    def source(self) -> str:
        self.module.function("%main", "%void", [], self._main)
        return self.module.text(self.kernel.threads)

    def _main(self, _: list[str]) -> None:
        module, kernel = self.module, self.kernel
        addresses, first_group, uniforms = load_arguments(module, kernel)
        self.memory = Memory(module, kernel, addresses, self.name_of, self._remembered, self._holds_loads)
        self.symbols |= {f"u{number}": name for number, name in enumerate(uniforms)}
        self.symbols["thread"] = self._built_in("LocalInvocationId")
        self.symbols["group"] = module.op("IAdd", UINT, self._built_in("WorkgroupId"), first_group)
        self._block(kernel.body)

    def _built_in(self, name: str) -> str:
        variable = self.module.global_variable(f"%{name}", "Input", UVEC3, f"BuiltIn {name}")
        return self.module.op("CompositeExtract", UINT, self.module.op("Load", UVEC3, variable), "0")

    # Statements

    def _block(self, body: list[ir.Statement]) -> None:
        outer = self._names, self._loaded
        self._names, self._loaded = dict(self._names), dict(self._loaded)
        for statement in body:
            self._statement(statement)
        self._names, self._loaded = outer

    def _statement(self, statement: ir.Statement) -> None:
        module = self.module
        if isinstance(statement, ir.Mma) and self._has_new_loads and self._holds_loads:
            self._hold_loads()
        match statement:
            case ir.Let(value):
                if value not in self._products:
                    self.name_of(value)
            case ir.Assign(name, value, mode):
                self._assign(f"%{name}", value, mode)
            case ir.Load(lanes):
                self._load(lanes)
            case ir.Store():
                self._store(statement)
            case ir.Atomic():
                self.memory.atomic(statement, self.name_of(statement.value))
            case ir.Loop(counter, count, unroll):
                is_whole = count.is_constant and unroll >= count.value
                control = "Unroll" if is_whole else "DontUnroll" if unroll == 1 else f"PartialCount {unroll}"
                with module.loop(self.name_of(count), control) as name:
                    self._has_new_loads = True  # from the turn before
                    self.symbols[counter.value] = name
                    self._block(statement.body)
            case ir.When(condition):
                with module.when(self.name_of(condition)):
                    self._block(statement.body)
            case ir.Barrier():
                self._barrier(WORKGROUP_SCOPE)
            case ir.SubgroupBarrier():
                self._barrier(SUBGROUP_SCOPE)
            case ir.Shuffle(result, value, mask):
                self.symbols[result.value] = self._shuffle(self._value(value), mask).name
            case ir.FloatMma():
                matrices.multiply_floats(module, self._parts_of, statement)
            case _ if isinstance(statement, matrices.STATEMENTS):
                matrices.render(module, self.memory, self.name_of, statement)
            case _:
                raise NotImplementedError(f"SPIR-V has no {type(statement).__name__}")

    def _assign(self, variable: str, value: Expr, mode: str) -> None:
        module, type = self.module, TYPES[value.type]
        if mode == "declare":
            module.variable(type, variable)
        if mode != "add":
            result = self.name_of(value)
        elif value in self._products:
            result = self._multiply_add(value, module.op("Load", type, variable))
        else:
            result = (Value(module, type, module.op("Load", type, variable)) + self._value(value)).name
        module.line(f"OpStore {variable} {result}")

    def _load(self, lanes: list[Expr]) -> None:
        buffer, (index, where) = lanes[0].value.buffer, lanes[0].args
        condition = None if where.is_true else self.name_of(where)
        self._has_new_loads |= buffer.space is not ir.Space.SHARED
        names = self.memory.load(buffer, index, bytes_of(buffer, lanes), condition)
        words = [Value(self.module, UINT, name) for name in names]
        for number, lane in enumerate(lanes):
            self._loaded[lane] = words, number

    def _store(self, store: ir.Store) -> None:
        buffer, index, values = store.buffer, store.index, store.values
        words = [word.name for word in encode(buffer.dtype, values[0].type, list(map(self._value, values)))]
        if store.where.is_true:
            self.memory.store(buffer, index, bytes_of(buffer, values), words)
            return
        condition, known = self.name_of(store.where), len(self._names)
        with self.module.when(condition):
            self.memory.store(buffer, index, bytes_of(buffer, values), words)
        while len(self._names) > known:
            self._names.popitem()

    def _barrier(self, scope: int) -> None:
        module = self.module
        semantics = module.uint(ORDERS_SHARED_MEMORY | AVAILABLE_AND_VISIBLE * module.has_matrices)
        module.line(f"OpControlBarrier {module.uint(scope)} {module.uint(scope)} {semantics}")

    def _hold_loads(self) -> None:
        """NVIDIA's driver would save registers by starting each load just before its use.

        This fence costs no time, and loads of writable memory don't cross it.
        """
        module, self._has_new_loads = self.module, False
        module.require("GroupNonUniform")
        semantics = module.uint(ORDERS_TENSORS | AVAILABLE_AND_VISIBLE)
        module.line(f"OpMemoryBarrier {module.uint(SUBGROUP_SCOPE)} {semantics}")

    def _shuffle(self, value: Value, mask: int) -> Value:
        module = self.module
        if value.type == ULONG:  # which would take a feature of its own
            return self._shuffle(value.op("Bitcast", type=UVEC2), mask).op("Bitcast", type=ULONG)
        module.require("GroupNonUniformShuffle")
        operands = module.uint(SUBGROUP_SCOPE), value.name, module.uint(mask)
        return Value(module, value.type, module.op("GroupNonUniformShuffleXor", value.type, *operands))

    # Expressions

    def name_of(self, value: Expr) -> str:
        """Its id. It is computed here, unless an enclosing block has done that."""
        name: str | None = self._names.get(value)
        if name is None:
            name = self._names[value] = self._compute(value)
        return name

    def _value(self, value: Expr) -> Value:
        return Value(self.module, TYPES[value.type], self.name_of(value))

    def _remembered(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._names:
            self._names[key] = make()
        known: T = self._names[key]
        return known

    def _parts_of(self, x: Expr, y: Expr, short: bool) -> floats.Parts:
        return self._remembered((x, y, short), lambda: floats.split(self._value(x), self._value(y), short))

    def _compute(self, value: Expr) -> str:
        module = self.module
        match value.op:
            case "symbol":
                return self.symbols[value.value]
            case "variable":
                return module.op("Load", TYPES[value.type], f"%{value.value[0]}")
            case "load":
                return decode(value.value.buffer.dtype, value.type, *self._loaded[value]).name
            case "sum" if value.offset:
                return module.op("IAdd", UINT, self.name_of(value.base), module.uint(value.offset))
            case "add" | "sub" if not self._products.isdisjoint(value.args):
                return self._fused(value)
        return compute(module, value, list(map(self.name_of, value.args)))

    def _fused(self, value: Expr) -> str:
        (a, b), is_difference = value.args, value.op == "sub"
        if b in self._products:
            return self._multiply_add(b, self.name_of(a), is_difference)
        return self._multiply_add(a, (-self._value(b) if is_difference else self._value(b)).name)

    def _multiply_add(self, product: Expr, term: str, is_subtracted: bool = False) -> str:
        a, b = map(self.name_of, product.args)
        return self.module.glsl(
            "Fma", FLOAT, self.module.op("FNegate", FLOAT, a) if is_subtracted else a, b, term
        )
