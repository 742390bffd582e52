"""Where a layer's sums go: through its epilogue to a patch or to memory, perhaps after adding up parts."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from litefuse._support.numeric import ceil_div, power_of_two_from
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import OutputSlot
from litefuse.kernels.fused.chain.patches import Patch
from litefuse.kernels.fused.chain.shares import CHUNK, Share
from litefuse.kernels.fused.chain.tiling import Part
from litefuse.kernels.fused.parts import Corner, Intercepted
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr
from litefuse.lang.clusters import Barriers, Cluster
from litefuse.lang.ir import WARP

Writer: TypeAlias = Callable[[Sequence[Expr]], None]


class Results(ABC):
    """Coordinates count from the corner of the group's part."""

    most_joined = 1
    """How many fragments should give a thread neighbouring channels."""
    skips_pixels = False
    """Whether half a warp should write every other pixel, since four neighbours would share banks."""

    def __init__(self, k: Builder, task: Task, part: Part, corner: Corner) -> None:
        self._k, self.task, self.part, self.corner = k, task, part, corner
        self.needs: list[Expr] = []
        """What the epilogues read."""

    def start(self, channel: Expr) -> Expr:
        """What a sum starts from."""
        task, channel = self.task, self.corner.channel + channel
        if len(task.inputs) < 3:
            return self._k.value(0.0)
        return task.inputs[2].at(self._k, task.shape[3:], (channel,), channel < task.shape[3])

    @abstractmethod
    def writer(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr, share: Expr) -> Writer:
        """For the sums of `count` neighbouring channels, over one share of the depth."""

    def prepare(self) -> None:  # noqa: B027
        """Before the wait for earlier kernels."""

    def leave(self, is_own: Callable[[Expr], Expr]) -> None:  # noqa: B027
        """A warp has written all its sums, and tells which channels are its own."""

    def finish(self) -> None:  # noqa: B027
        """All threads come here."""

    def _slots(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr) -> list[OutputSlot]:
        task, (image, top, left, first) = self.task, self.corner
        slots = [
            task.outputs[0].slot(
                self._k, task.shape, (image, top + y, left + x, c), wanted & (c < task.shape[3])
            )
            for c in (first + channel + lane for lane in range(count))
        ]
        self.needs += [operand for slot in slots for operand in slot.operands]
        return slots


class ToPatch(Results):
    def __init__(self, k: Builder, task: Task, patch: Patch) -> None:
        self._inner, self._patch = Intercepted(task), patch
        super().__init__(k, self._inner.task, patch.part, patch.corner)
        self.skips_pixels = patch.shared.buffer.dtype == np.float32 and patch.pitches[1] % CHUNK > 0

    def writer(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr, share: Expr) -> Writer:
        k, slots = self._k, self._slots(y, x, channel, count, self._k.pool.true)
        first = self.corner.channel + channel

        def write(sums: Sequence[Expr]) -> None:
            results = enumerate(map(self._inner.through, slots, sums))
            values = [k.select(first + lane < self.task.shape[3], value, 0.0) for lane, value in results]
            self._patch.write(k, (y, x, channel), values, wanted)

        return write

    def prepare(self) -> None:
        self._patch.clear(self._k)

    def finish(self) -> None:
        self._k.barrier()


class ToMemory(Results):
    most_joined = 4

    def __init__(self, k: Builder, task: Task, part: Part, corner: Corner, own: tuple[Expr, Expr]) -> None:
        """`own` is the first row and column that no other tile writes."""
        super().__init__(k, task, part, corner)
        self._own = own

    def _is_own(self, y: Expr, x: Expr) -> Expr:
        return (y >= self._own[0]) & (x >= self._own[1])

    def writer(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr, share: Expr) -> Writer:
        slots = self._slots(y, x, channel, count, wanted & self._is_own(y, x))

        def write(sums: Sequence[Expr]) -> None:
            for slot, value in zip(slots, sums, strict=True):
                slot.write(value)

        return write


class ToBoard(Results):
    """Warps post their partial sums, each to the group of the cluster that adds those up and writes them.

    A *cell* is one pixel of the channels that four threads post at once. A group has a run of cells.
    """

    def __init__(
        self,
        k: Builder,
        last: Results,
        cluster: Cluster | None,
        groups: int,
        share: Share,
        is_copied: bool = False,
    ) -> None:
        """If it is copied, there is one pixel, and every group gets all of it."""
        super().__init__(k, last.task, last.part, last.corner)
        self.most_joined = joined = math.gcd(2, share.columns, last.part.chunks)
        self._last, self._cluster, self._is_copied = last, cluster, is_copied
        self._split, self._cell = share.split, CHUNK * joined
        sources, cells = groups * share.split, self.part.pixels * self.part.chunks // joined
        self._each = cells if is_copied else ceil_div(cells, groups)
        self._counts = [
            min(max(cells - n * self._each * (not is_copied), 0), self._each) for n in range(groups)
        ]
        size = self._each * self._cell
        self._board = k.shared(np.float32, sources * size)
        self._rank = cluster.rank if cluster else k.value(0)
        if cluster:
            self._arrived = Barriers(k, 1, 1)

        rank = k.value(0) if is_copied else self._rank
        lanes = min(max(2, power_of_two_from(ceil_div(size, k.thread.high + 1))), CHUNK)
        self._totals = []
        for vector in (first + k.thread for first in range(0, size // lanes, k.thread.high + 1)):
            own, lane = divmod(k.min(vector, size // lanes - 1) * lanes, self._cell)
            wanted = (vector < size // lanes) & (rank * self._each + own < cells)
            block, pixel = divmod(k.min(rank * self._each + own, cells - 1), self.part.pixels)
            channel = block * self._cell + lane
            write = last.writer(*divmod(pixel, self.part.across.pixels), channel, lanes, wanted, rank)
            places = [[n * size + own * self._cell + lane + i for n in range(sources)] for i in range(lanes)]
            starts = [last.start(channel + i) for i in range(lanes)]
            self._totals.append((wanted, places, starts, write))
            self.needs += starts
        self.needs += last.needs

    def start(self, channel: Expr) -> Expr:
        return self._k.value(0.0)

    def prepare(self) -> None:
        self._last.prepare()

    def writer(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr, share: Expr) -> Writer:
        k, (block, lane) = self._k, divmod(channel, self._cell)
        cell = block * self.part.pixels + y * self.part.across.pixels + x
        owner, own = divmod(cell, self._each) if self._cluster and not self._is_copied else (self._rank, cell)
        owners = [(owner, wanted)]
        if self._is_copied:  # all a fragment's rows are alike, and each goes to another group
            ranks = (k.thread % WARP // 4 + first for first in range(0, len(self._counts), 8))
            owners = [(x, (x < len(self._counts)) & (block < self._each)) for x in ranks]
        index = ((self._rank * self._split + share) * self._each + own) * self._cell + lane

        def write(sums: Sequence[Expr]) -> None:
            if self._cluster:
                for rank, is_sent in owners:
                    with k.when(is_sent):
                        self._cluster.store(self._board, index, rank, sums, self._arrived[0])
            else:
                for i, value in enumerate(sums):
                    k.store(self._board.buffer, index + i, value, wanted)

        return write

    def finish(self) -> None:
        k, rank, counts = self._k, self._rank, self._counts
        if self._cluster:
            for count in dict.fromkeys(counts):  # only now, while the sums are under way
                first = counts.index(count)
                with k.when((k.thread < WARP) & (rank >= first) & (rank < first + counts.count(count))):
                    self._arrived.arrive(0, 4 * len(counts) * self._split * count * self._cell)
            self._arrived.wait(0, 0)
        else:
            k.barrier()
        for wanted, places, starts, write in self._totals:
            with k.when(wanted):
                terms = [[k.load(self._board.buffer, place) for place in each] for each in places]
                write([pairwise(operator.add, [*x, start]) for x, start in zip(terms, starts, strict=True)])
        self._last.finish()
