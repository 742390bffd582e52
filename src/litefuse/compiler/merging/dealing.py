"""How a stage's groups are dealt out to a cluster's warps, and how long it then takes."""

from __future__ import annotations

from typing import Any, NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.kernels.search_space import even_share, maximum
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

THREADS = 512
WARPS = THREADS // WARP
MOST_RANKS = 16
CYCLES = 1900
"""In a microsecond."""
EXCHANGE, START = 350, 600
"""The cycles of passing a result to other groups, and those that a cluster takes longer to start."""
FETCHED, READ = 40, 8
"""What reaches a group in a cycle: bytes of weights, and elements of the other operands."""


class Operands(NamedTuple):
    weight_bytes: int
    elements: int
    """Of the others."""


class Deal(NamedTuple):
    """Each rank takes a run of a kernel's groups. With one rank, each of the cluster's groups runs them all.

    Its fields may be arrays, as a search space's are.
    """

    groups: int
    threads: int
    ranks: int

    @property
    def share(self) -> int:
        return ceil_div(self.groups, self.ranks)

    @property
    def slots(self) -> int:
        """The groups that a rank runs at a time."""
        return even_share(self.share, maximum(1, THREADS // self.threads))

    @property
    def turns(self) -> int:
        return ceil_div(self.share, self.slots)

    @property
    def warps(self) -> int:
        return self.slots * self.threads // WARP

    def cycles(self, turn: float, operands: Operands) -> float:
        """`turn` is what one warp takes. Warps that a stage leaves free prepare the next ones."""
        warps = self.warps
        crowding = 10 * warps + 250 * (warps > WARPS // 2)
        running = self.turns * (250 + crowding + turn * maximum(1.0, warps / 8)) - 200
        reading = operands.elements / self.ranks / READ
        fetching = operands.weight_bytes / self.ranks / FETCHED
        return maximum(running + reading, fetching) + EXCHANGE * (self.ranks > 1)


def largest_cluster(capabilities: Capabilities) -> int:
    """Only a whole chip is sure to have 16 compute units side by side."""
    return min(capabilities.clusters, MOST_RANKS, 16 if capabilities.compute_units > 100 else 8)


def fits(threads: Any, meets: Any) -> Any:
    """Whether such groups can be dealt out. Those with barriers need `Guest.on_own_warps`."""
    return (threads % WARP == 0) & (threads <= THREADS) & ((meets == 0) | (threads & threads - 1 == 0))
