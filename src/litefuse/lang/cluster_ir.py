"""The statements of kernels whose warps have roles, or whose groups work together in clusters.

A warp runs each as a whole, with the same operands in all its threads, unless it says otherwise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from litefuse.lang.expr import Expr
from litefuse.lang.ir import Block, Buffer, Statement


class Element(NamedTuple):
    buffer: Buffer
    at: Expr


class Concurrent(Statement):
    """With one of these, a kernel's warps and groups can't be thought of as in lockstep."""

    def operands(self) -> Iterator[Expr]:
        for value in vars(self).values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, Expr):
                    yield each


@dataclass(eq=False)
class Role(Block, Concurrent):
    """What only `count` warps run, from the `first` on. It stands in no block, and overlaps no other role."""

    first: int
    count: int
    registers: int | None = None
    """For each thread from here on. All roles then have whole warpgroups, and share the group's registers."""


@dataclass(eq=False)
class Broadcast(Concurrent):
    """Tell the compiler that an index is the same in all of a warp's threads."""

    result: Expr
    value: Expr


@dataclass(eq=False)
class NamedBarrier(Concurrent):
    """So many warps meet at one of the group's barriers, which are numbered from 1 to 15."""

    number: Expr
    warps: int
    waits: bool = True
    """Or else this warp only counts as having come."""


@dataclass(eq=False)
class ClusterArrive(Concurrent):
    """The first half of a barrier for all of a cluster's threads."""

    releases: bool = True
    """Whether the others will see our writes. That takes a fence. They see new mbarriers in any case."""


class ClusterWait(Concurrent):
    """The second half. No group may touch another's memory before the first, or once that one has ended."""


@dataclass(eq=False)
class InitBarriers(Concurrent):
    """Make each element an mbarrier, whose phases end with so many arrivals. A barrier must follow."""

    buffer: Buffer
    arrivals: int


@dataclass(eq=False)
class Arrive(Concurrent):
    """Count once towards an mbarrier's phase, which then also waits for `nbytes` more to be copied."""

    barrier: Element
    nbytes: Expr | None = None
    rank: Expr | None = None
    """Of the group whose barrier it is, if it isn't ours. That only says that we have finished reading."""


@dataclass(eq=False)
class AwaitPhase(Concurrent):
    """Wait for the end of an mbarrier's phase. They count from 0, and phase -1 has ended at the start.

    The device sees only the parity. So the phase before must have ended, and the next one can't yet.
    """

    barrier: Element
    phase: Expr


@dataclass(eq=False)
class BulkCopy(Concurrent):
    """Start copying a tensor's elements into shared memory. Their bytes count towards the barrier's phase."""

    target: Element
    source: Element
    count: int
    barrier: Element
    ranks: Expr | None = None
    """A bit for each group of the cluster that gets them, at the same place and on its own barrier."""


@dataclass(eq=False)
class TensorCopy(Concurrent):
    """Between shared memory and the box of one of the kernel's tensor maps that has this corner."""

    map: int
    tensor: Buffer
    corner: list[Expr]
    shared: Element


@dataclass(eq=False)
class TensorLoad(TensorCopy):
    """It is started and awaited like a `BulkCopy`."""

    barrier: Element
    offsets: list[Expr]
    """With im2col: added to the height and the width of each pixel of the walk."""
    ranks: Expr | None = None


class TensorStore(TensorCopy):
    """Start writing the part of the box that lies inside the view."""


@dataclass(eq=False)
class AwaitStores(Concurrent):
    """Close a batch of this warp's tensor stores, and wait until at most `pending` still read their boxes."""

    pending: int


class AsyncFence(Concurrent):
    """Let tensor stores and warpgroup MMAs that are ordered after this see our writes to shared memory."""


@dataclass(eq=False)
class RemoteStore(Concurrent):
    """Each thread writes 1, 2 or 4 neighbouring registers into the shared memory of the group with a rank."""

    target: Element
    rank: Expr
    values: list[Expr]
    barrier: Element | None = None
    """That group's, which counts the bytes. Without one, they are there after the cluster's barrier."""


@dataclass(eq=False)
class RemoteLoad(Concurrent):
    """The reverse, of what was written before the cluster's barrier."""

    results: list[Expr]
    source: Element
    rank: Expr
