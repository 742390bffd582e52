"""Which part of a tensor each group of a cluster holds, and what it sends to the others.

Both follow from the elements that the stages' kernels touch, so a convolution passes on only its halo.
"""

from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array, round_up
from litefuse.compiler.merging.dealing import Deal
from litefuse.lang.footprints import NOBODY
from litefuse.lang.ir import WARP
from litefuse.lang.stages import VECTOR

UNITS = 16, 8, 4
"""The bytes that one thread can send."""
RANK_BITS = 5
NOTHING = -1
"""In a table of sends."""


def by_rank(reads: Array, deal: Deal, ranks: int) -> Array:
    """From what each of a kernel's groups reads, what each of the cluster's does."""
    runs = np.array([reads[first : first + deal.share].any(0) for first in range(0, deal.groups, deal.share)])
    return np.pad(runs, ((0, ranks - len(runs)), (0, 0))) if deal.ranks > 1 else runs.repeat(ranks, 0)


def written_by_rank(writers: Array, deal: Deal, ranks: int) -> Array:
    own: Array = writers // (deal.share * deal.threads // WARP) == np.arange(ranks)[:, None]
    return own if deal.ranks > 1 else own[:1].repeat(ranks, 0)


class Window(NamedTuple):
    """A rank holds `size` elements of a tensor, from `first + rank * stride` on."""

    first: int
    stride: int
    size: int

    @classmethod
    def around(cls, touched: Array) -> "Window":
        """Of the elements that each rank reads or writes."""
        ranks = np.flatnonzero(touched.any(1))
        if not len(ranks):
            return cls(0, 0, VECTOR)
        lows, highs = touched[ranks].argmax(1), touched.shape[1] - touched[ranks, ::-1].argmax(1)
        steps = np.diff(lows) / np.diff(ranks)
        slopes = [0, *([np.median(steps), steps.mean()] if len(steps) else [])]

        def window(stride: int) -> Window:
            first = int((lows - ranks * stride).min()) // VECTOR * VECTOR
            return cls(first, stride, round_up(int((highs - ranks * stride).max()) - first, VECTOR))

        return min((window(round(x / VECTOR) * VECTOR) for x in slopes), key=lambda x: x.size)


def unit_of(writers: Array, itemsize: int, warps: int) -> int | None:
    """The most elements that can be sent at once, if each run of so many warps sends what it has written."""
    for unit in (nbytes // itemsize for nbytes in UNITS):
        owners = np.pad(writers // warps, (0, -len(writers) % unit), constant_values=NOBODY).reshape(-1, unit)
        if (owners == owners[:, :1]).all():
            return unit
    return None


class Sends(NamedTuple):
    """What a stage passes on of one result."""

    unit: int
    """The elements of one send."""
    table: Array
    """By rank, turn and the stage's thread: `number of a unit << RANK_BITS | rank that gets it`."""
    received: Array
    """The elements that each rank gets."""


def sends_of(writers: Array, reads: Array, deal: Deal, unit: int) -> Sends:
    """Each unit is sent by the warp that has written its first element."""
    ranks, size = reads.shape
    wanted = np.pad(reads, ((0, 0), (0, -size % unit))).reshape(ranks, -1, unit).any(2)
    owner, warp = np.divmod(writers[::unit], deal.share * deal.threads // WARP)
    targets, units = np.nonzero(wanted & (owner != NOBODY) & (owner != np.arange(ranks)[:, None]))
    senders = owner[units] * deal.warps + warp[units] % deal.warps
    order = np.argsort(senders, kind="stable")
    senders, entries = senders[order], (units << RANK_BITS | targets)[order]
    turn, lane = np.divmod(np.arange(len(senders)) - np.searchsorted(senders, senders), WARP)
    table = np.full((ranks, turn.max() + 1, deal.warps, WARP), NOTHING, np.int32)
    table[senders // deal.warps, turn, senders % deal.warps, lane] = entries
    return Sends(unit, table.reshape(ranks, -1, deal.warps * WARP), np.bincount(targets, None, ranks) * unit)
