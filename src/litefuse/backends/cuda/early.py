"""The addresses and conditions that a kernel can work out while it waits: for the one before, or its input.

The compiler would leave each until its use, where a small kernel has no other warps to hide it behind.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from litefuse.lang import cluster_ir, ir
from litefuse.lang.expr import Expr
from litefuse.lang.schedule import postorder

MOST_REGISTERS = 32
MOST_CONDITIONS = 5
"""A thread has seven predicates."""
KNOWN = ("thread", "group")


class Address(NamedTuple):
    buffer: ir.Buffer
    base: Expr
    rank: Expr | None = None
    """Of the group whose shared memory it is, if that may be another."""

    @property
    def registers(self) -> int:
        return 1 if self.buffer.space is ir.Space.SHARED else 2


def stretches(kernel: ir.Kernel) -> dict[int, Sequence[ir.Statement]]:
    """By the `id` of a statement, those whose operands are worked out before it."""
    body = kernel.body
    start = next((n for n, x in enumerate(body) if type(x) is ir.GridDependencyWait), None)
    if start is None or not kernel.is_alone:
        return {}
    if not kernel.starts_late:
        return {id(body[start]): body[start:]}
    leading = takewhile(lambda x: type(x) in (ir.Let, ir.Load, ir.LaunchDependents), body[start + 1 :])
    loads = [(n, x) for n, x in enumerate(leading, start + 2) if type(x) is ir.Load]
    end = loads[-1][0] if loads else start + 1
    inputs = [x for _, x in loads if x.lanes[0].value.buffer.needs_wait]
    return {id(body[start]): inputs, id(body[end]): body[end:]}


def early_operands(statements: Sequence[ir.Statement]) -> tuple[list[Address], list[Expr]]:
    """The first that there are registers for."""
    operands = dict.fromkeys(_operands(statements))
    roots = [
        x for each in operands for x in (each[1:] if isinstance(each, Address) else [each]) if x is not None
    ]
    early: set[Expr] = set()
    for value in postorder(roots):
        is_unknown = value.op in ("load", "variable") or (value.op == "symbol" and value.value not in KNOWN)
        if not is_unknown and early.issuperset(value.args):
            early.add(value)
    addresses, room = [], MOST_REGISTERS
    for address in (x for x in operands if isinstance(x, Address)):
        if early.issuperset(x for x in address[1:] if x is not None) and address.registers <= room:
            addresses.append(address)
            room -= address.registers
    conditions = [x for x in operands if isinstance(x, Expr) and x in early and x.op in ("and", "not")]
    return addresses, conditions[:MOST_CONDITIONS]


def _operands(body: Sequence[ir.Statement]) -> Iterator[Address | Expr]:
    for statement in body:
        if type(statement) in (ir.Let, ir.Assign):  # the commonest, and slow to get past the patterns
            continue
        match statement:
            case ir.Load([first, *_]):
                yield from (Address(first.value.buffer, first.args[0].base), first.args[1])
            case ir.Store(buffer, index, _, where):
                yield from (Address(buffer, index.base), where)
            case ir.LoadMatrices(_, buffer, index):
                yield Address(buffer, index.base)
            case ir.CopyAsync(target, target_index, source, source_index, _, where):
                yield from (Address(source, source_index.base), Address(target, target_index.base), where)
            case cluster_ir.RemoteStore(target, rank, _, barrier):
                yield from (Address(x.buffer, x.at.base, rank) for x in (target, barrier) if x)
            case cluster_ir.Role():
                yield from _operands(statement.body)
            case ir.When(condition):
                yield condition
                yield from _operands(statement.body)
