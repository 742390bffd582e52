"""Which elements of its tensors each group of a small kernel reads and writes. Its sizes must be fixed."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.lang import ir
from litefuse.lang.expr import Expr
from litefuse.lang.schedule import postorder
from litefuse.lang.simulator.values import compute

NOBODY = -1


class Footprint(NamedTuple):
    reads: dict[ir.Buffer, Array]
    """Of each input: by group and element, whether it may be read."""
    writers: dict[ir.Buffer, Array | None]
    """Of each output: the warp of the grid that writes each element; or None, if the data decide."""


def footprint_of(kernel: ir.Kernel, uniforms: Sequence[int]) -> Footprint:
    """Its groups are whole warps."""
    group, thread = np.arange(kernel.groups)[:, None], np.arange(kernel.threads)
    warp = (group * kernel.threads + thread) // ir.WARP
    symbols = {"group": group, "thread": thread} | {f"u{n}": np.asarray(x) for n, x in enumerate(uniforms)}
    reads = {
        x: np.zeros((kernel.groups, x.size), bool) for x in kernel.parameters if x.space is ir.Space.INPUT
    }
    writers: dict[ir.Buffer, Array | None] = {
        x: np.full(x.size, NOBODY) for x in kernel.parameters if x.space is ir.Space.OUTPUT
    }
    values = _Values(symbols)
    for buffer, index, width, conditions in _accesses(kernel.body, values, [], 2):
        if buffer not in reads and buffer not in writers:
            continue
        at, known = values.of(index), [x for x in map(values.of, conditions) if x is not None]
        if buffer in writers and (at is None or len(known) < len(conditions)):
            writers[buffer] = None
        elif at is None:
            reads[buffer][...] = True
        else:
            wanted = functools.reduce(np.logical_and, [*known, at >= 0, at + width <= buffer.size])
            if buffer in reads:
                flat, wanted = np.broadcast_arrays(group * buffer.size + at, wanted)
                reads[buffer].ravel()[np.arange(width)[:, None] + flat[wanted]] = True
            elif (own := writers[buffer]) is not None:
                at, warps, wanted = np.broadcast_arrays(at, warp, wanted)
                own[at[wanted][:, None] + np.arange(width)] = warps[wanted][:, None]
    return Footprint(reads, writers)


class _Values:
    """Arrays by the loops' turns, the group and the thread. None is for what depends on the data."""

    def __init__(self, symbols: dict[str, Array]) -> None:
        self.symbols = symbols
        self._known: dict[Expr, Array | None] = {}

    def of(self, root: Expr) -> Array | None:
        for value in postorder([root], self._known):
            arguments = [own for x in value.args if (own := self._known[x]) is not None]
            if value.op in ("load", "variable") or len(arguments) < len(value.args):
                self._known[value] = None
            elif value.op == "symbol":
                self._known[value] = self.symbols.get(value.value)
            else:
                with np.errstate(all="ignore"):
                    self._known[value] = compute(value, arguments)
        return self._known[root]


def _accesses(
    body: Sequence[ir.Statement], values: _Values, conditions: list[Expr], axes: int
) -> Iterator[tuple[ir.Buffer, Expr, int, list[Expr]]]:
    """Each one's buffer, first element, count of elements, and conditions."""
    for statement in body:
        match statement:
            case ir.Load([first, *_] as lanes):
                index, where = first.args
                yield first.value.buffer, index, len(lanes) * ir.elements(first), [*conditions, where]
            case ir.Store(buffer, index, stored, where):
                yield buffer, index, len(stored) * ir.elements(stored[0]), [*conditions, where]
            case ir.When(condition):
                yield from _accesses(statement.body, values, [*conditions, condition], axes)
            case ir.Loop(counter, count):
                values.symbols[counter.value] = np.arange(count.high).reshape(-1, *[1] * axes)
                yield from _accesses(statement.body, values, conditions, axes + 1)
