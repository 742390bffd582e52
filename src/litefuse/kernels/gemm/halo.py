"""Tiles of 8 pixels' width, with the margin that a window needs, so that a group loads its input once.

Any other matmul is seen as an image of that width under a window of one tap.
"""

import operator
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Expr, Operand, Shared
from litefuse.lang.clusters import Barriers, Cluster, uniform
from litefuse.lang.ir import WARP

WIDTH, WARPGROUP, COLUMNS = 8, 4 * WARP, 64
STORES_AT_ONCE = 32


class Halo:
    def __init__(self, task: Task) -> None:
        gemm, window = as_gemm(task), task.op.window if isinstance(task.op, Conv) else Window()
        slides = window.taps > 1 and window.stride == window.dilation == (1, 1) and gemm.k >= 16 * window.taps
        self.window = window if slides else Window()
        self.taps, self.channels = self.window.taps, gemm.k // self.window.taps
        self.shape = task.shape[:3] if slides else (1, ceil_div(gemm.m, WIDTH), WIDTH)
        """The result's images, lines and pixels."""
        self.hint = tuple(map(hint, self.shape))
        self.pitch = WIDTH + self.window.size[1] - 1

    def pixels(self, rows: int) -> int:
        """Of the input, for a tile of so many results."""
        return (rows // WIDTH + self.window.size[0] - 1) * self.pitch

    def tiles(self, rows: int) -> int:
        images, lines, width = self.hint
        return images * ceil_div(lines, rows // WIDTH) * ceil_div(width, WIDTH)

    def shift(self, tap: Expr) -> Expr:
        """The pixel under a tap of the tile's first window."""
        y, x = divmod(tap, self.window.size[1])
        return y * self.pitch + x


def halo_of(task: Task) -> Halo:
    if Halo not in task.notes:
        task.notes[Halo] = Halo(task)
    halo: Halo = task.notes[Halo]
    return halo


class HaloTile:
    """A group's part of the result. Each warpgroup sums 64 columns, for a share of the depth.

    A thread has four sums in each line of the tile: two pixels of `column`, and of the eighth after it.
    Several shares are added up in shared memory, which also gives each thread neighbouring columns.
    Where a cluster of `ranks` groups has the same tile, each of them gets some of the lines.
    """

    def __init__(self, k: Builder, task: Task, rows: int, across: int, split: int, ranks: int) -> None:
        self._k, self._gemm, self._halo = k, gemm, halo = k, as_gemm(task), halo_of(task)
        self._lines, self._team, self._split, self._ranks = rows // WIDTH, WARPGROUP * across, split, ranks
        images, lines, width = halo.shape
        tiles = ceil_div(lines, self._lines), ceil_div(width, WIDTH), ceil_div(gemm.n, COLUMNS * across)
        threads = self._team * split
        self.batch, self._image, down, right, part, self.rank = k.grid(
            threads, gemm.batch, images, *tiles, ranks
        )
        self._share, warp, line, self.quarter = k.unravel(k.thread, (split, 4 * across, 8, 4))
        self.share = uniform(k, self._share)
        self._y, self._x, self._left = down * self._lines, right * WIDTH, part * (COLUMNS * across)
        self.column = self._left + warp * 16 + line
        self._most = ceil_div(self._lines, ranks)
        if split * ranks == 1:
            places = [
                (k.value(i), self.quarter * 2 + odd, self.column + later)
                for i, later, odd in product(range(self._lines), (0, 8), range(2))
            ]
        else:  # four columns of two pixels, in some of its group's lines
            team, self._vector = divmod(k.thread, 16 * across)
            first, self._pair = divmod(team, 4)
            self._own = [first + i for i in range(0, self._most, 2 * split)]
            places = [
                (own * ranks + self.rank, self._pair * 2 + odd, self._left + self._vector * 4 + i)
                for own, odd, i in product(self._own, range(2), range(4))
            ]
        self._slots = [self._slot(*place) for place in places]
        self.operands = list(dict.fromkeys(operands_of(self._slots)))
        """What the epilogue reads besides the sums."""
        if ranks > 1:
            self._cluster, self._arrived = Cluster(k, ranks), Barriers(k, 1, 1)
            self._cluster.arrive(releases=False)

    def input(self, pixel: Expr, channel: Expr, where: Expr) -> Expr:
        """Zero in the padding, and beyond the last channel."""
        k, halo = self._k, self._halo
        if halo.taps == 1:
            return self._gemm.a(k, self.batch, self._y * WIDTH + pixel, channel)
        image, (y, x) = self._gemm.task.inputs[0], divmod(pixel, halo.pitch)
        at = halo.window.source(self._y + y, self._x + x, 0, 0)
        where = where & KernelMath(k).inside(at, image.shape[1:3]) & (channel < halo.channels)
        return image.at(k, image.shape, (self._image, *at, self.batch * halo.channels + channel), where)

    def _slot(self, line: Expr, place: Expr, column: Expr) -> OutputSlot:
        k, (_, lines, width), y, x = self._k, self._halo.shape, self._y + line, self._x + place
        pixel, where = (self._image * lines + y) * width + x, (line < self._lines) & (y < lines) & (x < width)
        return self._gemm.slot(k, self.batch, pixel, column, where)

    def write(self, sums: list[Expr]) -> None:
        values = sums if self._split * self._ranks == 1 else self._added_up(sums)
        results = list(zip(self._slots, values, strict=True))
        for start in range(0, len(results), STORES_AT_ONCE):
            for slot, value in results[start : start + STORES_AT_ONCE]:
                slot.write(value)
            self._k.evaluate([])  # ends the run of stores, so that the next one's operands take no registers

    def _added_up(self, sums: list[Expr]) -> list[Expr]:
        k, shares = self._k, self._split * self._ranks
        board = k.shared(np.float32, shares * self._most * self._team * 4)
        self._post(board, sums)
        warp, later, first = k.unravel(self._vector, (0, 2, 2))
        last = (self._lines - 1 - self.rank) // self._ranks

        def total(line: Expr, odd: int, column: int) -> Expr:
            thread = warp * WARP + (first * 4 + column) * 4 + self._pair
            starts = [self._place(share, k.min(line, last), thread) for share in range(shares)]
            return pairwise(operator.add, [k.load(board.buffer, x + later * 2 + odd) for x in starts])

        return [total(*each) for each in product(self._own, range(2), range(4))]

    def _place(self, share: Operand, line: Operand, thread: Expr) -> Expr:
        """Of a thread's four sums. The swizzle keeps the readers on different banks."""
        eight, within = divmod(thread, 8)
        vector = eight * 8 + (within ^ (thread // 16 % 8))
        return ((self._k.value(share) * self._most + line) * self._team + vector) * 4

    def _post(self, board: Shared, sums: list[Expr]) -> None:
        """Afterwards the board holds all the shares of this group's lines."""
        k, ranks, thread = self._k, self._ranks, self._k.thread % self._team
        if ranks == 1:
            for number, value in enumerate(sums):
                board[self._place(self._share, number // 4, thread) + number % 4] = value
            k.barrier()
            return
        self._cluster.wait()
        fewest, with_more = divmod(self._lines, ranks)
        for count, has_them in (fewest + 1, self.rank < with_more), (fewest, self.rank >= with_more):
            with k.when((k.thread < WARP) & has_them):
                self._arrived.arrive(0, 16 * count * ranks * self._split * self._team)
        for line in range(self._lines):
            start = self._place(self.rank * self._split + self._share, line // ranks, thread)
            self._cluster.store(board, start, line % ranks, sums[4 * line :][:4], self._arrived[0])
        self._arrived.wait(0, 0)
