"""What an operand costs to read, counted in a trace, since that depends on its views, order and sizes."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple, TypeAlias

from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.lang import Builder, Expr, ir
from litefuse.lang.schedule import postorder, schedule

Reader: TypeAlias = Callable[[Builder, Expr, Expr, Expr], Expr]
"""An element of A or B by batch, row or column, and depth."""

PLACES = 1 << 8
"""Along each axis. It is enough that the trace keeps the checks of most operands' ends."""


class Reading(NamedTuple):
    """For each element."""

    loads: float
    arithmetic: float
    """Instructions besides, for addresses, bounds and unpacking."""


def reading(task: Task, element: Reader, batches: int, lines: int, depths: int) -> Reading:
    """Of a thread that takes so many neighbouring lines and depths."""
    k = Builder(task.capabilities)
    batch, line, depth = k.grid(1, hint(batches), PLACES, PLACES)
    values = [
        element(k, batch, line * lines + i, depth * depths + j)
        for i, j in product(range(lines), range(depths))
    ]
    statements = schedule([ir.Evaluate(values)], task.capabilities, False)
    loads = sum(isinstance(statement, ir.Load) for statement in statements)
    # What the first element needs stands for what a loop works out once.
    others = postorder(values, set(postorder(values[:1])))
    steps = len({x.base if x.op == "sum" else x for x in others if x.args and x.op != "load"})
    return Reading(loads / len(values), steps / len(values))


def is_transposed(task: Task, element: Reader) -> bool:
    """Whether the next line's element is the next in memory."""
    k = Builder(task.capabilities)
    line, depth = k.grid(1, 2, 2)
    first, second = (
        [x.args[0] for x in postorder([element(k, k.value(0), line * 2 + i, depth)]) if x.op == "load"]
        for i in range(2)
    )
    return any(a.base is b.base and b.offset == a.offset + 1 for a, b in zip(first, second, strict=False))
