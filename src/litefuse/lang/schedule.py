"""Turns traced statements into ones that a renderer can print in order.

It names the expressions that are used twice, joins neighbouring loads and stores into vectors, starts
a statement's loads before its arithmetic, and places the wait for earlier kernels as late as it can.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, TypeVar

from litefuse.lang import cluster_ir, ir
from litefuse.lang.capabilities import Capabilities
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space

T = TypeVar("T")

LEAVES = ("const", "symbol")
MAX_NESTING = 6
"""Deeper expressions are cut with a name, for the source's reader and for Python's stack."""


def postorder(roots: Iterable[Expr], known: Iterable[Expr] = ()) -> list[Expr]:
    """The expressions under `roots`, each once and after its arguments, stopping at known ones."""
    stop = known if isinstance(known, set | dict) else set(known)
    seen: set[Expr] = set()
    order = []
    for root in roots:
        if root in seen or root in stop:
            continue
        seen.add(root)
        value, arguments = root, iter(root.args)
        stack = []  # a long sum is too deep for recursion
        while True:
            for argument in arguments:
                if argument not in seen and argument not in stop:
                    seen.add(argument)
                    if argument.args:
                        stack.append((value, arguments))
                        value, arguments = argument, iter(argument.args)
                        break
                    order.append(argument)
            else:
                order.append(value)
                if not stack:
                    break
                value, arguments = stack.pop()
    return order


def constant_loads(values: Iterable[Expr]) -> list[Expr]:
    """The loads of constants and settled inputs under `values` whose addresses depend on no other tensor."""
    late: set[Expr] = set()
    found = []
    for value in postorder(values):
        if not late.isdisjoint(value.args):
            late.add(value)
        elif value.op == "load" and _is_there_early(value.value.buffer):
            found.append(value)
        elif value.op in ("load", "variable"):
            late.add(value)
    return found


def _is_there_early(buffer: ir.Buffer) -> bool:
    return buffer.space is Space.CONSTANT or buffer.is_settled


def schedule(
    body: list[ir.Statement], capabilities: Capabilities, launches_early: bool
) -> list[ir.Statement]:
    scheduled = _Scheduler(body, capabilities.vector_bytes).block(body, set())
    if capabilities.dependent_launch and not any(type(x) is ir.GridDependencyWait for x in ir.walk(body)):
        first = next((i for i, statement in enumerate(scheduled) if _touches_tensors(statement)), 0)
        scheduled.insert(first, ir.GridDependencyWait())
        scheduled.insert(0 if launches_early else first + 1, ir.LaunchDependents())
    return scheduled


def _touches_tensors(outer: ir.Statement) -> bool:
    for statement in ir.walk([outer]):
        match statement:
            case ir.Load(lanes):
                buffer = lanes[0].value.buffer
            case ir.Store(buffer) | ir.CopyAsync(source=buffer):
                pass
            case cluster_ir.BulkCopy(source=(buffer, _)) | cluster_ir.TensorCopy(tensor=buffer):
                pass
            case _:
                continue
        if buffer.needs_wait:
            return True
    return False


class _Scheduler:
    def __init__(self, body: list[ir.Statement], vector_bytes: int) -> None:
        self._vector_bytes = vector_bytes
        self._joined = {id(block): list(self._join_stores(block)) for block in _blocks(body)}
        roots = [e for block in self._joined.values() for statement in block for e in statement.operands()]
        # A vector's lanes share one address and one condition, so loads aren't counted as uses.
        arguments = [value.args for value in postorder(roots) if value.op != "load"]
        self._reused = {value for value, uses in Counter(chain(roots, *arguments)).items() if uses > 1}

    def block(self, traced: list[ir.Statement], outer: set[Expr]) -> list[ir.Statement]:
        body = self._joined[id(traced)]
        named = set(outer)
        vectors = self._join_loads(postorder((e for s in body for e in s.operands()), named))
        result: list[ir.Statement] = []
        for is_store, statements in groupby(body, key=lambda statement: isinstance(statement, ir.Store)):
            run = list(statements)
            # A compiler won't move a load above a store that might alias it, so a run's loads go first.
            for batch in [run] if is_store else [[statement] for statement in run]:
                operands = [operand for statement in batch for operand in statement.operands()]
                self._prepare(operands, isinstance(batch[0], ir.Evaluate), named, vectors, result)
                for statement in batch:
                    if isinstance(statement, ir.Block):
                        result.append(replace(statement, body=self.block(statement.body, named)))
                    elif not isinstance(statement, ir.Evaluate):
                        result.append(statement)
        return result

    def _prepare(
        self,
        operands: list[Expr],
        name_them: bool,
        named: set[Expr],
        vectors: dict[Expr, list[Expr]],
        result: list[ir.Statement],
    ) -> None:
        for load in [value for value in postorder(operands, named) if value.op == "load"]:
            if load not in named:
                lanes = vectors[load]
                index, where = lanes[0].args
                self._name([index.base, where], True, named, result)
                result.append(ir.Load(lanes))
                named.update(lanes)
        self._name(operands, name_them, named, result)

    def _name(self, roots: list[Expr], name_them: bool, named: set[Expr], result: list[ir.Statement]) -> None:
        forced = set(roots) if name_them else ()
        depths: dict[Expr, int] = {}
        for value in postorder(roots, named):
            if value.op in LEAVES:
                continue
            depth = 0
            for argument in value.args:
                if argument in depths and depths[argument] > depth:
                    depth = depths[argument]
            if value in forced or value in self._reused or depth + 1 >= MAX_NESTING:
                result.append(ir.Let(value))
                named.add(value)
            else:
                depths[value] = depth + 1

    def _join_loads(self, needed: list[Expr]) -> dict[Expr, list[Expr]]:
        """Each load's vector."""
        families: dict[tuple[Any, ...], dict[int, Expr]] = defaultdict(dict)
        for load in needed:
            if load.op == "load":
                index, where = load.args
                families[load.value, index.base, where, load.type][index.offset] = load
        vectors = {}
        for (source, base, _, _), members in families.items():
            span = ir.elements(next(iter(members.values())))
            for lanes in self._runs(members, source.buffer, base, span):
                vectors.update(dict.fromkeys(lanes, lanes))
        return vectors

    def _join_stores(self, body: list[ir.Statement]) -> Iterator[ir.Statement]:
        families: dict[tuple[Any, ...], dict[int, ir.Store]] = defaultdict(dict)
        for statement in [*body, None]:
            if isinstance(statement, ir.Store):
                base, offset = statement.index.split_offset()
                span = ir.elements(statement.values[0])
                families[statement.buffer, base, statement.where, span][offset] = statement
                continue
            for (buffer, base, where, span), members in families.items():
                for run in self._runs(members, buffer, base, span):
                    yield ir.Store(buffer, run[0].index, [store.values[0] for store in run], where)
            families.clear()
            if statement is not None:
                yield statement

    def _runs(self, members: dict[int, T], buffer: ir.Buffer, base: Expr, span: int) -> Iterator[list[T]]:
        """Cut accesses at constant offsets from `base` into the widest aligned runs."""
        left = dict(members)
        alignment = base.alignment
        is_pair = buffer.dtype.kind == "c"  # a vector already
        widest = 1 if is_pair else max(span, self._vector_bytes // buffer.dtype.itemsize)
        for start in sorted(members):
            if start not in left:
                continue
            width = widest
            while width > span and (
                alignment % width
                or start % width
                or any(start + i not in left for i in range(0, width, span))
            ):
                width //= 2
            yield [left.pop(start + i) for i in range(0, width, span)]


def _blocks(body: list[ir.Statement]) -> list[list[ir.Statement]]:
    return [body, *(statement.body for statement in ir.walk(body) if isinstance(statement, ir.Block))]
