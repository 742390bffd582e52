"""Puts whole kernels into another: as the stages of one group, or side by side in its grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from litefuse._support.numeric import ceil_div, round_up
from litefuse.lang import cluster_ir, ir
from litefuse.lang.builder import Builder
from litefuse.lang.expr import Expr
from litefuse.lang.schedule import postorder
from litefuse.lang.types import Type

VECTOR = 16
"""Elements. Any vector stays aligned that is moved by a multiple of them."""
MOST_HELD = 24
ORDERING = (ir.GridDependencyWait, ir.LaunchDependents)
PLAIN = (
    ir.Let,
    ir.Load,
    ir.Store,
    ir.Assign,
    ir.Loop,
    ir.When,
    ir.Barrier,
    ir.Shuffle,
    ir.ShuffleDown,
    ir.Mma,
)


class Place(NamedTuple):
    """Where a stage finds one of its parameters. A shared buffer starts with `VECTOR` zeros."""

    buffer: ir.Buffer
    start: Expr | int = 0
    where: Expr | bool = True
    """Whether this thread's stores go there."""


@dataclass(eq=False)
class Spliced(ir.Statement):
    """Statements that are scheduled already, among those that are being traced. `finish` sets them free."""

    statements: list[ir.Statement]


def finish(k: Builder) -> ir.Kernel:
    def freed(body: list[ir.Statement]) -> list[ir.Statement]:
        for block in (x for x in body if isinstance(x, ir.Block)):
            block.body = freed(block.body)
        return [x for each in body for x in (each.statements if isinstance(each, Spliced) else [each])]

    kernel = k.finish()
    kernel.body = freed(kernel.body)
    return kernel


def can_be_stage(kernel: ir.Kernel, threads: int) -> bool:
    statements = list(ir.walk(kernel.body))
    has_fixed_loops = all(x.count.is_constant for x in statements if isinstance(x, ir.Loop))
    is_plain = all(isinstance(statement, PLAIN + ORDERING) for statement in statements)
    # Threads to spare, and other groups beside it, need not agree on a condition as its own threads do.
    branches = (x for each in statements if isinstance(each, ir.When) for x in ir.walk(each.body))
    return (
        is_plain
        and not any(isinstance(x, ir.Barrier) for x in branches)
        and has_fixed_loops
        and kernel.threads <= threads
        and kernel.threads % kernel.subgroup_size == 0
    )


def has_barrier(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, ir.Barrier) for statement in ir.walk(kernel.body))


def slots_for(kernel: ir.Kernel, threads: int) -> int:
    """How many of its groups run at a time."""
    return ceil_div(kernel.groups, ceil_div(kernel.groups, threads // kernel.threads))


def instructions_of(body: Sequence[ir.Statement]) -> tuple[int, int]:
    """Roughly, of one thread: as written, and as run."""
    named: set[Expr] = set()

    def count(block: Sequence[ir.Statement]) -> tuple[int, int]:
        written = run = 0
        for statement in block:
            roots = [statement.value] if isinstance(statement, ir.Let) else statement.operands()
            new = postorder(roots, named)
            named.update(statement.lanes if isinstance(statement, ir.Load) else (), new)
            own = sum(x.op not in ("const", "symbol", "variable") for x in new) + (
                type(statement) is not ir.Let
            )
            inner = count(statement.body) if isinstance(statement, ir.Block) else (0, 0)
            turns = statement.count.high if isinstance(statement, ir.Loop) else 1
            written, run = written + own + inner[0], run + own + turns * inner[1]
        return written, run

    return count(body)


def _zeros_in(k: Builder, buffer: ir.Buffer) -> ir.Statement:
    """What writes those at the start of a shared buffer, a word or more at a time."""
    lanes = max(1, 4 // buffer.dtype.itemsize)
    zeros = [k.constant(0, buffer.register_type)] * lanes
    return ir.Store(buffer, k.thread * lanes, zeros, k.thread < VECTOR // lanes)


def _known_early(before: Sequence[ir.Statement], after: Sequence[ir.Statement]) -> list[Expr]:
    """The addresses and conditions of the later accesses to shared memory that need no later value."""
    roots, late = list[Expr](), set[Expr]()
    for statement in ir.walk(list(after)):
        match statement:
            case ir.Load([first, *_]) if first.value.buffer.space is ir.Space.SHARED:
                roots.append(first.args[0].base)
            case ir.Store(buffer, index) if buffer.space is ir.Space.SHARED:
                roots.append(index.base)
            case ir.Loop(counter):
                late.add(counter)
            case ir.Shuffle(result) | ir.ShuffleDown(result):
                late.add(result)
    for value in postorder(roots):
        if value.op in ("load", "variable") or not late.isdisjoint(value.args):
            late.add(value)
    return [x for x in dict.fromkeys(roots) if x.args and x not in late][:MOST_HELD]


class Guest:
    """One kernel's statements in another's terms.

    Threads to spare must come to its barriers too. They repeat what others do, but store nothing, and
    find zeros in its shared arrays.
    """

    def __init__(
        self, k: Builder, kernel: ir.Kernel, uniforms: Sequence[int], places: Mapping[ir.Buffer, list[Place]]
    ) -> None:
        """It reads each parameter from the first of its places, and writes it to all."""
        self._k, self._kernel, self._suffix = k, kernel, k.fresh("_")
        self._places: dict[ir.Buffer, list[Place]] = dict(places)
        self._symbols = {f"u{n}": k.value(value) for n, value in enumerate(uniforms)}
        self._copies: dict[Expr, Expr] = {}
        self._wanted = self._is_real = k.pool.true
        self._dropped: tuple[type, ...] = ORDERING
        self._barrier: ir.Statement = ir.Barrier()

    @property
    def threads(self) -> int:
        """Those that it keeps busy as a stage."""
        return slots_for(self._kernel, self._k.thread.high + 1) * self._kernel.threads

    def beside(self, first_group: int) -> ir.Statement:
        """It takes the groups from that one on."""
        k, kernel, self._dropped = self._k, self._kernel, (ir.LaunchDependents,)
        group, is_real = k.group - first_group, k.thread < kernel.threads
        self._symbols |= {"thread": k.thread % kernel.threads, "group": group}
        is_own = (group >= 0) & (group < kernel.groups)
        if has_barrier(kernel):
            self._wanted = self._is_real = is_real
        else:
            is_own &= is_real
        return ir.When(is_own, body=[*self._arrays(1, k.value(0)), *self._block(kernel.body)])

    def _arrays(self, slots: int, slot: Expr) -> list[ir.Statement]:
        """Declares the shared arrays of so many of its groups. Returns what writes the zeros before them."""
        k, zeros = self._k, list[ir.Statement]()
        for old in self._kernel.shared:
            size = round_up(old.size, VECTOR)
            new = k.shared(old.dtype, VECTOR + slots * size).buffer
            self._places[old] = [Place(new, slot * size + VECTOR)]
            if not self._is_real.is_true:
                zeros.append(_zeros_in(k, new))
        return [*zeros, ir.Barrier()] if zeros else []

    def in_turns(self, first_thread: int) -> list[ir.Statement]:
        """The threads take turns at its groups: those from that one on, if it has no barrier."""
        k, kernel, meets = self._k, self._kernel, has_barrier(self._kernel)
        slots = self.threads // kernel.threads
        thread = k.thread - (0 if meets else first_thread)
        is_real = (thread >= 0) & (thread < self.threads)
        slot, own = divmod(k.max(thread, 0), kernel.threads)
        slot, turns = k.min(slot, slots - 1), ceil_div(kernel.groups, slots)
        turn = k.pool.symbol(k.fresh("i"), Type.INDEX, 0, turns - 1) if turns > 1 else k.value(0)
        group, wanted = (
            k.min(turn * slots + slot, kernel.groups - 1),
            is_real & (turn * slots + slot < kernel.groups),
        )
        self._symbols |= {"thread": own, "group": group}
        if meets:
            self._wanted, self._is_real = wanted, is_real
        first = self._arrays(slots, slot)
        body: list[ir.Statement] = [ir.Let(x) for x in dict.fromkeys((own, group)) if x.args]
        body += self._block(kernel.body)
        body = [*body, ir.Barrier()] if meets else [ir.When(wanted, body=body)]
        return first + ([ir.Loop(turn, k.value(turns), 1, body=body)] if turns > 1 else body)

    def on_own_warps(self, group: Expr, slot: Expr, slots: int, is_last: bool) -> tuple[Spliced, Spliced]:
        """One of its groups: what it does before its wait for earlier kernels, and after.

        The warps start at a multiple of their count, which is a power of two if they have to meet. Each such
        run has a named barrier, as the nodes of a heap are numbered.
        """
        k, kernel, warps = self._k, self._kernel, self._kernel.threads // ir.WARP
        number = (k.thread.high + 1 + k.thread) // kernel.threads
        self._barrier = cluster_ir.NamedBarrier(number, warps) if warps > 1 else ir.SubgroupBarrier()
        self._symbols |= {"thread": k.thread % kernel.threads, "group": group}
        self._arrays(slots, slot)
        wait = next(n for n, x in enumerate(kernel.body) if isinstance(x, ir.GridDependencyWait))
        before, after = self._block(kernel.body[:wait]), self._block(kernel.body[wait:])
        before += [ir.Let(x) for x in _known_early(before, after)]
        return Spliced(before), Spliced(after + [self._barrier] * (has_barrier(kernel) and not is_last))

    def _block(self, body: Sequence[ir.Statement]) -> list[ir.Statement]:
        result: list[ir.Statement] = []
        for statement in body:
            if isinstance(statement, ir.Store):
                index, values, where = self._copy([statement.index, statement.values, statement.where])
                where &= self._is_real if statement.buffer.space is ir.Space.SHARED else self._wanted
                places = self._places[statement.buffer]
                result += [ir.Store(x.buffer, index + x.start, values, where & x.where) for x in places]
            elif isinstance(statement, ir.Barrier):
                result.append(self._barrier)
            elif not isinstance(statement, self._dropped):
                own = {x.name: self._field(x.name, getattr(statement, x.name)) for x in fields(statement)}
                result.append(replace(statement, **own))
        return [x for x in result if not (isinstance(x, ir.Let) and x.value.op in ("const", "symbol"))]

    def _field(self, name: str, value: Any) -> Any:
        if name in ("variable", "sums"):
            return value + self._suffix if isinstance(value, str) else [x + self._suffix for x in value]
        return self._block(value) if name == "body" else self._copy(value)

    def _copy(self, thing: Any) -> Any:
        if isinstance(thing, Expr):
            for value in postorder([thing], self._copies):
                self._copies[value] = self._expression(value, [self._copies[x] for x in value.args])
            return self._copies[thing]
        return list(map(self._copy, thing)) if isinstance(thing, list) else thing

    def _expression(self, old: Expr, args: list[Expr]) -> Expr:
        k, value = self._k, old.value
        if old.op == "symbol":
            if value in self._symbols:
                return self._symbols[value]
            value += self._suffix
        elif old.op == "variable":
            value = value[0] + self._suffix, value[1]
        elif old.op == "sum":
            return sum((x * factor for x, factor in zip(args, value[0], strict=True)), k.value(value[1]))
        elif old.op == "load":
            (buffer, start, _), (index, where) = self._places[value.buffer][0], args
            index, where = index + start, self._is_real if value.buffer.space is ir.Space.SHARED else where
            if buffer.space is ir.Space.SHARED and not where.is_true:  # such loads have no condition
                lane = old.args[0].offset % VECTOR
                index, where = k.select(where, index - lane, 0) + lane, k.pool.true
            args, value = [index, where], ir.Source(buffer, value.version)
        return k.pool.make(old.op, old.type, tuple(args), value, old.low, old.high)
