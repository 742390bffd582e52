"""Loops along the depth that keep loads in flight while earlier ones are multiplied."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.lang import Builder, Expr, Shared

FIRST_LOADS = 128
"""So many values that pass through registers are all loaded before the first stage is filled."""


def through_registers(
    k: Builder,
    turns: int,
    ahead: int,
    fetch: Callable[[Expr], list[Expr]],
    multiply: Callable[[list[Expr]], None],
    afterwards: Sequence[Expr],
) -> None:
    """Multiply what each turn fetches, with `ahead` turns in flight; a turn past the end must fetch zeros.

    The loads of `afterwards`, which the code after the loop needs, start with the first turns'.
    """
    if ahead == 0:
        for turn in k.range(turns):
            multiply(fetch(turn))
        return
    first = [fetch(k.value(turn)) for turn in range(ahead)]
    needed = [*(value for values in first for value in values), *afterwards]
    k.prefetch(needed)
    k.start_loads(needed)
    if turns != ahead:
        ring = [[k.variable(value) for value in values] for values in first]
        for lap in k.range(ceil_div(turns, ahead) - 1):
            for place, variables in enumerate(ring):
                multiply([variable.get() for variable in variables])
                following = fetch((lap + 1) * ahead + place)
                k.start_loads(following)
                for variable, value in zip(variables, following, strict=True):
                    variable.set(value)
        first = [[variable.get() for variable in variables] for variables in ring]
    for values in first:
        multiply(values)


class Chunk(NamedTuple):
    """Neighbouring values that one thread brings into shared memory."""

    shared: Shared
    start: Expr
    values: list[Expr]
    exists: Expr | bool = True


def through_shared(
    k: Builder,
    turns: int,
    stages: int,
    weights: Callable[[Expr, Expr], list[Chunk]],
    inputs: Callable[[Expr, Expr], list[Chunk]],
    multiply: Callable[[Expr], None],
    lag: int = 0,
    finish: Callable[[], None] | None = None,
    afterwards: Sequence[Expr] = (),
) -> None:
    """Fill a ring of stages by (stage, turn), and multiply each stage when all threads have filled it.

    `lag` is how many earlier stages may still be in use when `multiply` returns.
    With `finish`, `multiply` only starts the work, and the next copies start meanwhile.
    The loads of `afterwards`, which the code after the loop needs, start with the first turns'.
    """
    ahead = turns if lag and stages >= turns else stages - 1 - lag
    early = [k.value(turn) for turn in range(min(ahead, turns))]
    for turn in early:  # before any input, so that they load while an earlier kernel still runs
        _stage(k, weights(turn, turn))
    first = [inputs(turn, turn) for turn in early]
    held = [x for each in first for x in each if not k.can_copy(x.shared, x.values)]
    if lag and sum(len(x.values) for x in held) <= FIRST_LOADS:
        k.start_loads(value for x in held for value in x.values)
    for number in range(ahead):
        if number < turns:
            _stage(k, first[number])
        k.commit_copies()
    k.start_loads(afterwards)
    for turn in k.range(turns):
        k.wait_for_copies(ahead - 1)
        k.barrier()
        if finish:
            multiply(turn % stages)
        coming = turn + ahead
        place = coming % stages, k.min(coming, turns - 1)
        pieces = weights(*place) + inputs(*place) if turns > ahead else []
        copied = [piece for piece in pieces if k.can_copy(piece.shared, piece.values)]
        carried = [piece for piece in pieces if not k.can_copy(piece.shared, piece.values)]
        if copied:
            with k.when(coming < turns):
                _stage(k, copied)
        k.commit_copies()
        k.start_loads(value for piece in carried for value in piece.values)
        if finish:
            finish()
        else:
            multiply(turn % stages)
        _stage(k, carried)


def _stage(k: Builder, pieces: Sequence[Chunk]) -> None:
    for piece in pieces:
        with k.when(k.value(piece.exists)):
            k.stage(piece.shared, piece.start, piece.values)


def stage_all(k: Builder, pieces: Sequence[Chunk]) -> None:
    """Those that pass through registers are all loaded before the first is stored."""
    k.start_loads(x for each in pieces if not k.can_copy(each.shared, each.values) for x in each.values)
    _stage(k, pieces)
