"""The sums of its pixels that a chain leaves for the gate of the next one."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from litefuse.kernels.epilogue import Destination, Epilogue
from litefuse.kernels.fused.chain.results import ToMemory, Writer
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.fused.chain.tiling import Tiling
from litefuse.kernels.fused.parts import Catch
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import Index, Memory
from litefuse.lang import Expr
from litefuse.lang.ir import WARP


class ToMemoryAndSums(ToMemory):
    """Each warp also adds up its pixels of one of the epilogue's results."""

    def __init__(self, plain: ToMemory, destination: int, sums: Memory, tile: Expr, tiling: Tiling) -> None:
        k, (epilogue,) = plain._k, plain.task.outputs
        self._catch = Catch(plain.task.shape, sums.dtype)
        destinations = [
            *epilogue.destinations,
            Destination(epilogue.destinations[destination].result, self._catch),
        ]
        task = replace(plain.task, outputs=[Epilogue(destinations, epilogue.ops)])
        super().__init__(k, task, plain.part, plain.corner, plain._own)
        share, self._sums, self._tile = tiling.shares[-1], sums, tile
        self._down, self._row = share.down, k.min(k.thread // WARP, share.warps - 1) // share.across
        self._width = self.part.chunks * CHUNK
        self._board = k.shared(sums.dtype, share.down * self._width) if tiling.joins_sums else None
        self._terms: dict[Expr, list[Expr]] = defaultdict(list)

    def writer(self, y: Expr, x: Expr, channel: Expr, count: int, wanted: Expr, share: Expr) -> Writer:
        is_own = wanted & self._is_own(y, x)
        slots = self._slots(y, x, channel, count, is_own)

        def write(sums: Sequence[Expr]) -> None:
            for lane, (slot, value) in enumerate(zip(slots, sums, strict=True)):
                slot.write(value)
                self._terms[channel + lane].append(self._k.select(is_own, self._catch.last, 0.0))

        return write

    def leave(self, is_own: Callable[[Expr], Expr]) -> None:
        k, sums = self._k, [pairwise(operator.add, terms) for terms in self._terms.values()]
        for own, total in zip(self._terms, combine_in_team(k, sums, operator.add, 8, 4), strict=True):
            wanted = is_own(own) & (k.thread % WARP < 4)
            if self._board:
                k.store(self._board.buffer, self._row * self._width + own, total, wanted)
            else:
                self._write(self._tile * self._down + self._row, own, total, wanted)

    def finish(self) -> None:
        if self._board:
            k, width = self._k, self._width
            k.barrier()
            for own in (first + k.thread for first in range(0, width, k.thread.high + 1)):
                terms = [
                    k.load(self._board.buffer, n * width + k.min(own, width - 1)) for n in range(self._down)
                ]
                self._write(self._tile, own, pairwise(operator.add, terms), own < width)

    def _write(self, row: Expr, own: Expr, total: Expr, wanted: Expr) -> None:
        channel = self.corner.channel + own
        index = Index(self._k, self._sums.shape, (self.corner.image, row, channel))
        self._sums.write(self._k, index, total, wanted & (channel < self.task.shape[3]))
