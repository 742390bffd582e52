"""Turns traced statements into ones that a renderer can print in order.

It names the expressions that are used twice, joins neighbouring loads and stores into vectors, starts
a statement's loads before its arithmetic, and places the wait for earlier kernels as late as it can.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, TypeAlias, TypeVar, cast

from litefuse.lang import cluster_ir, ir
from litefuse.lang.capabilities import Capabilities
from litefuse.lang.expr import Expr
from litefuse.lang.ir import Space

T = TypeVar("T")

LEAVES = ("const", "symbol")
MAX_NESTING = 6
"""Deeper expressions are cut with a name, for the source's reader and for Python's stack."""


def postorder(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """The expressions under `roots`, each once and after its arguments, stopping at known ones."""
    order: dict[Expr, None] = {}
    _extend(order, roots, known)
    return list(order)


def _extend(order: dict[Expr, None], roots: Iterable[Expr], known: Container[Expr]) -> None:
    stack = []  # a long sum is too deep for recursion
    for value in roots:
        if value in known or value in order:
            continue
        arguments = iter(value.args)
        while True:
            for argument in arguments:
                if argument not in order and argument not in known:
                    if argument.args:
                        stack.append((value, arguments))
                        value, arguments = argument, iter(argument.args)
                        break
                    order[argument] = None
            else:
                order[value] = None
                if not stack:
                    break
                value, arguments = stack.pop()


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
    scheduler = _Scheduler(body, capabilities.vector_bytes)
    scheduled = scheduler.block(body, scheduler.leaves)
    if capabilities.dependent_launch and not scheduler.has_wait:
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


_Batch: TypeAlias = tuple[list[ir.Statement], list[Expr]]
"""Statements, and their operands, which are all made ready before the first."""


class _Scheduler:
    def __init__(self, body: list[ir.Statement], vector_bytes: int) -> None:
        self._vector_bytes, self.has_wait = vector_bytes, False
        self._batches: dict[int, list[_Batch]] = {}
        self._gather(body)
        roots = [x for block in self._batches.values() for _, operands in block for x in operands]
        values = postorder(roots)
        self.leaves = {value for value in values if value.op in LEAVES}
        # A vector's lanes share one address and one condition, so loads aren't counted as uses.
        arguments = chain.from_iterable([value.args for value in values if value.op != "load"])
        self._reused = {value for value, uses in Counter(chain(roots, arguments)).items() if uses > 1}

    def _gather(self, body: list[ir.Statement]) -> None:
        batches = self._batches[id(body)] = []
        for kind, run in groupby(body, type):
            if kind is ir.Store:
                # A compiler won't move a load above a store that might alias it, so a run's loads go first.
                stores = self._join_stores(cast("Iterable[ir.Store]", run))
                batches.append((stores, [operand for store in stores for operand in store.operands()]))
                continue
            self.has_wait |= kind is ir.GridDependencyWait
            for statement in run:
                batches.append(([statement], list(statement.operands())))
                if isinstance(statement, ir.Block):
                    self._gather(statement.body)

    def block(self, traced: list[ir.Statement], outer: set[Expr]) -> list[ir.Statement]:
        batches, named = self._batches[id(traced)], set(outer)
        needed: dict[Expr, None] = {}
        ends = []
        for _, operands in batches:
            _extend(needed, operands, named)
            ends.append(len(needed))
        loads = [(position, value) for position, value in enumerate(needed) if value.op == "load"]
        vectors = self._join_loads([load for _, load in loads])
        loads.reverse()
        result: list[ir.Statement] = []
        for (statements, operands), end in zip(batches, ends, strict=True):
            while loads and loads[-1][0] < end:
                if (load := loads.pop()[1]) not in named:
                    lanes = vectors[load]
                    index, where = lanes[0].args
                    self._name([index.base, where], True, named, result)
                    result.append(ir.Load(lanes))
                    named.update(lanes)
            first = statements[0]
            self._name(operands, type(first) is ir.Evaluate, named, result)
            if isinstance(first, ir.Block):
                result.append(replace(first, body=self.block(first.body, named)))
            elif type(first) is not ir.Evaluate:
                result += statements
        return result

    def _name(self, roots: list[Expr], name_them: bool, named: set[Expr], result: list[ir.Statement]) -> None:
        if named.issuperset(roots):
            return
        forced, reused = set(roots) if name_them else (), self._reused
        order: dict[Expr, None] = {}
        _extend(order, roots, named)
        depths: dict[Expr, int] = {}
        for value in order:
            if value.op in LEAVES:
                continue
            if value not in reused and value not in forced:
                depth = 0
                for argument in value.args:
                    if argument in depths and depths[argument] > depth:
                        depth = depths[argument]
                if depth + 1 < MAX_NESTING:
                    depths[value] = depth + 1
                    continue
            result.append(ir.Let(value))
            named.add(value)

    def _join_loads(self, loads: list[Expr]) -> dict[Expr, list[Expr]]:
        """Each load's vector."""
        families: dict[tuple[Any, ...], dict[int, Expr]] = defaultdict(dict)
        for load in loads:
            index, where = load.args
            families[load.value, index.base, where, load.type][index.offset] = load
        vectors = {}
        for (source, base, _, _), members in families.items():
            span = ir.elements(next(iter(members.values())))
            for lanes in self._runs(members, source.buffer, base, span):
                for lane in lanes:
                    vectors[lane] = lanes
        return vectors

    def _join_stores(self, stores: Iterable[ir.Store]) -> list[ir.Statement]:
        families: dict[tuple[Any, ...], dict[int, ir.Store]] = defaultdict(dict)
        for store in stores:
            span = ir.elements(store.values[0])
            families[store.buffer, store.index.base, store.where, span][store.index.offset] = store
        return [
            ir.Store(buffer, run[0].index, [store.values[0] for store in run], where)
            for (buffer, base, where, span), members in families.items()
            for run in self._runs(members, buffer, base, span)
        ]

    def _runs(self, left: dict[int, T], buffer: ir.Buffer, base: Expr, span: int) -> Iterator[list[T]]:
        """Take out accesses at constant offsets from `base`, as the widest aligned runs."""
        is_pair = buffer.dtype.kind == "c"  # a vector already
        widest = 1 if is_pair else max(span, self._vector_bytes // buffer.dtype.itemsize)
        alignment, offsets = base.alignment, left.keys()
        while widest > span and alignment % widest:
            widest //= 2
        for start in sorted(left):
            if start in left:
                width = widest
                while width > span and (start % width or not offsets >= {*range(start, start + width, span)}):
                    width //= 2
                yield list(map(left.pop, range(start, start + width, span)))
