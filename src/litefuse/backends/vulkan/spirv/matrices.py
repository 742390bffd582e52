"""Statements on cooperative matrices."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product

from litefuse.backends.vulkan.spirv.floats import Parts
from litefuse.backends.vulkan.spirv.memory import Memory
from litefuse.backends.vulkan.spirv.module import (
    BFLOAT,
    BFLOAT2,
    CHAR,
    FLOAT,
    HALF,
    HALF2,
    INT,
    SUBGROUP_SCOPE,
    UINT,
    Module,
)
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.types import Type

STATEMENTS = (ir.Mma, ir.MatrixFill, ir.MatrixAccess, ir.MatrixMultiplyAdd)
USES = {"a": 0, "b": 1, "sums": 2}
SMALL_PRODUCTS = [(2, 0), (0, 2), (1, 1), (1, 0), (0, 1)]
"""The parts of A and of B in each, from the least up."""


def render(module: Module, memory: Memory, name_of: Callable[[Expr], str], statement: ir.Statement) -> None:
    """One of `STATEMENTS`. `name_of` gives a value's id."""

    def get(matrix: ir.Matrix) -> str:
        return module.op("Load", _type(module, *matrix[1:]), f"%{matrix.name}")

    def declare(matrix: ir.Matrix, opcode: str, *operands: str) -> None:
        type = _type(module, *matrix[1:])
        module.line(
            f"OpStore {module.variable(type, f'%{matrix.name}')} {module.op(opcode, type, *operands)}"
        )

    match statement:
        case ir.MatrixFill(matrix, value):
            number = module.constant(FLOAT, value)
            element = number if matrix.use == "sums" else module.op("FConvert", HALF, number)
            declare(matrix, "CompositeConstruct", element)
        case ir.MatrixAccess(matrix, buffer, index, stride, column_major):
            pointer, step = memory.rows(buffer, index, stride)
            how = module.uint(column_major), step, memory.flags(buffer)
            if isinstance(statement, ir.MatrixLoad):
                declare(matrix, "CooperativeMatrixLoadKHR", pointer, *how)
            else:
                module.line(f"OpCooperativeMatrixStoreKHR {pointer} {get(matrix)} {' '.join(how)}")
        case ir.MatrixMultiplyAdd(sums, a, b):
            total = module.op("CooperativeMatrixMulAddKHR", _type(module, *sums[1:]), *map(get, (a, b, sums)))
            module.line(f"OpStore %{sums.name} {total}")
        case ir.SignedMma():
            _multiply_bytes(module, name_of, statement)
        case ir.Mma(names, rows, columns):
            held = [module.op("Load", FLOAT, f"%{name}") for name in names]
            totals = _mma(module, HALF2, list(map(name_of, rows)), list(map(name_of, columns)), held)
            for name, total in zip(names, totals, strict=True):
                module.line(f"OpStore %{name} {total}")


def multiply_floats(module: Module, parts_of: Callable[[Expr, Expr, bool], Parts], mma: ir.FloatMma) -> None:
    """Six MMAs in bfloat16 take two steps. The products that they leave out are below a float's last bit."""
    module.require("BFloat16CooperativeMatrixKHR")

    def paired(values: Sequence[Expr], step: int, are_short: bool) -> list[Parts]:
        """A register of each MMA takes the same register of two steps."""
        padded = [*values, *[values[0].pool.constant(0, Type.F32)] * (len(values) % (2 * step))]
        return [
            parts_of(padded[first + i], padded[first + step + i], are_short)
            for first in range(0, len(padded), 2 * step)
            for i in range(step)
        ]

    a, b = paired(mma.a, 4, False), paired(mma.b, 2, mma.b_floats is ir.Floats.SHORT)

    def add(sums: list[str], products: Sequence[tuple[int, int]]) -> list[str]:
        for (i, j), turn in product(products, range(len(b) // 2)):
            rows, columns = [x[i] for x in a[4 * turn :][:4]], [x[j] for x in b[2 * turn :][:2]]
            if all(columns):
                sums = _mma(module, BFLOAT2, rows, columns, sums)
        return sums

    # An infinity makes the small products NaN, which the maximum discards.
    small, least = add([module.constant(FLOAT, 0)] * 4, SMALL_PRODUCTS), module.constant(FLOAT, -3e38)
    totals = add([module.glsl("NMax", FLOAT, x, least) for x in small], [(0, 0)])
    # Tensor cores round sums towards zero, so ours are added outside.
    for name, total in zip(mma.sums, totals, strict=True):
        held = module.op("Load", FLOAT, f"%{name}")
        module.line(f"OpStore %{name} {module.exact('FAdd', FLOAT, held, total)}")


def _multiply_bytes(module: Module, name_of: Callable[[Expr], str], mma: ir.SignedMma) -> None:
    def operand(use: str, rows: int, columns: int, words: Iterable[Expr]) -> str:
        # Of the ways to say it, shifts cost NVIDIA's compiler the fewest instructions.
        places = product(map(name_of, words), map(module.uint, range(0, 32, 8)))
        elements = [module.op("SConvert", CHAR, module.op("ShiftRightLogical", UINT, *x)) for x in places]
        return _of_elements(module, _type(module, use, rows, columns, CHAR), enumerate(elements))

    type, held = _type(module, "sums", 16, 8, CHAR), [module.op("Load", UINT, f"%{x}") for x in mma.sums]
    total = module.op(
        "CooperativeMatrixMulAddKHR",
        type,
        operand("a", 16, 32, (mma.a[n] for n in module.dialect.fragment_order)),
        operand("b", 32, 8, mma.b),
        _of_elements(module, type, enumerate(module.op("Bitcast", INT, x) for x in held)),
        "|".join(f"Matrix{each}SignedComponentsKHR" for each in ("A", "B", "C", "Result")),
    )
    for place, name in enumerate(mma.sums):
        element = module.op("CompositeExtract", INT, total, str(place))
        module.line(f"OpStore %{name} {module.op('Bitcast', UINT, element)}")


def _type(module: Module, use: str, rows: int, columns: int, operand: str = HALF) -> str:
    operands = " ".join(map(module.uint, (SUBGROUP_SCOPE, rows, columns, USES[use])))
    element = operand if use != "sums" else INT if operand == CHAR else FLOAT
    name = f"{element}_{use}_{rows}x{columns}"
    return module.declare(name, f"OpTypeCooperativeMatrixKHR {element} {operands}")


def _mma(module: Module, pair: str, a: Sequence[str], b: Sequence[str], sums: Sequence[str]) -> list[str]:
    """The registers of `ir.Mma` are the matrices' elements, so the driver has nothing to move.

    Matrices of bfloat16 have 16 columns. The last 8 stay unused, and the driver drops their instruction.
    """
    order = module.dialect.fragment_order
    operand, columns, second = (HALF, 8, 1) if pair == HALF2 else (BFLOAT, 16, order.index(1))
    places = 0, 1, 2 * second, 2 * second + 1

    def halves(words: Iterable[str]) -> list[str]:
        pairs = [module.op("Bitcast", pair, word) for word in words]
        return [module.op("CompositeExtract", operand, each, half) for each in pairs for half in "01"]

    if columns > 8:  # whichever of B's middle pairs of elements lies in the first columns gets this register
        b = [*b, b[1]]
    type = _type(module, "sums", 16, columns)
    total = module.op(
        "CooperativeMatrixMulAddKHR",
        type,
        _of_elements(module, _type(module, "a", 16, 16, operand), enumerate(halves(a[n] for n in order))),
        _of_elements(module, _type(module, "b", 16, columns, operand), enumerate(halves(b))),
        _of_elements(module, type, zip(places, sums, strict=True)),
    )
    return [module.op("CompositeExtract", FLOAT, total, str(place)) for place in places]


def _of_elements(module: Module, type: str, elements: Iterable[tuple[int, str]]) -> str:
    """A matrix of which this thread holds these, by their places. The first fills the other places too."""
    (_, first), *others = elements
    matrix = module.op("CompositeConstruct", type, first)
    for place, element in others:
        matrix = module.op("CompositeInsert", type, element, matrix, str(place))
    return matrix
