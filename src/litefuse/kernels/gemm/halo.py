"""Tiles of 8 pixels' width, with the margin that a window needs, so that a group loads its input once.

Any other matmul is seen as an image of that width under a window of one tap.
"""

import operator
from collections.abc import Sequence
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Task
from litefuse.kernels.epilogue import OutputSlot, operands_of
from litefuse.kernels.gemm.pooling import Pooling
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import where
from litefuse.kernels.teams import pairwise
from litefuse.kernels.views import KernelMath
from litefuse.lang import Builder, Expr, Operand, Shared
from litefuse.lang.clusters import Barriers, Cluster, uniform
from litefuse.lang.ir import WARP

WIDTH, WARPGROUP, COLUMNS = 8, 4 * WARP, 64
STORES_AT_ONCE = 32


class Halo:
    """A *patch* is the input under a tile. It serves up to `most_taps`, or else one row of the window.

    If it is `flat`, which may be an array of settings, a tile is a run of the padded image's pixels. That
    suits narrow images. Neighbouring rows then share their padding, whose own results are dropped.
    """

    def __init__(self, task: Task, most_taps: float = np.inf, flat: int = 0) -> None:
        gemm, window = as_gemm(task), task.op.window if isinstance(task.op, Conv) else Window()
        slides = window.taps > 1 and window.stride == window.dilation == (1, 1) and gemm.k >= 16 * window.taps
        slides = slides and window.size[1] <= most_taps
        self.window, self.flat = window if slides else Window(), flat
        self.channels = gemm.k // self.window.taps
        self.height = self.window.size[0] if self.window.taps <= most_taps else 1
        self.taps = self.height * self.window.size[1]
        """Of a patch, as is the height."""
        self.shape = task.shape[:3] if slides else (1, ceil_div(gemm.m, WIDTH), WIDTH)
        """The result's images, lines and pixels."""
        self.hint = tuple(map(hint, self.shape))
        sides = self.window.padding[1]
        self.may_be_flat = slides and is_fixed(*sides, self.shape[2]) and min(sides) >= 0
        self.pitch = WIDTH + self.window.size[1] - 1
        """The pixels from one of the image's rows to the next, in a patch."""
        if self.may_be_flat:
            padded = self.shape[2] + max(0, self.window.size[1] - 1 - min(sides))
            self.pitch = where(flat, padded, self.pitch)

    def pixels(self, rows: int) -> int:
        """Of a patch, for a tile of so many results."""
        whole = (self.height - 1) * self.pitch + self.window.size[1] - 1
        return whole + rows + where(self.flat, 0, (rows // WIDTH - 1) * (self.pitch - WIDTH))

    def extent(self, shape: Sequence[int]) -> tuple[int, int]:
        """The lines that cover an image, and their pixels."""
        if not self.may_be_flat:
            return shape[1], shape[2]
        flat_lines = ceil_div((shape[1] - 1) * self.pitch + shape[2], WIDTH)
        return where(self.flat, flat_lines, shape[1]), where(self.flat, WIDTH, shape[2])

    def tiles(self, rows: int) -> int:
        lines, width = self.extent(self.hint)
        return self.hint[0] * ceil_div(lines, rows // WIDTH) * ceil_div(width, WIDTH)

    @property
    def line_pitch(self) -> int:
        """The pixels from one of the tile's lines to the next, in a patch."""
        return WIDTH if self.flat else self.pitch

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

    A thread has four sums in each line of the tile: two pixels of `column`, and of the next.
    Several shares are added up in shared memory, which may give each thread four neighbouring columns.
    Where a cluster of `ranks` groups has the same tile, each of them gets some of the lines.
    """

    def __init__(
        self, k: Builder, task: Task, halo: Halo, sizes: tuple[int, ...], pooling: Pooling | None = None
    ) -> None:
        """The sizes are the tile's rows, its warpgroups along the columns and the depth, its ranks, and a
        thread's columns. There are two, or else one, with just two sums a line and no shares."""
        (rows, across, split, ranks, each), gemm = sizes, as_gemm(pooling.conv if pooling else task)
        self._k, self._gemm, self._halo, self._pooling = k, gemm, halo, pooling
        self._lines, self._team, self._split, self._ranks = rows // WIDTH, WARPGROUP * across, split, ranks
        lines, width = halo.extent(halo.shape)
        tiles = ceil_div(lines, self._lines), ceil_div(width, WIDTH), ceil_div(gemm.n, 32 * each * across)
        self.batch, self._image, down, right, part, self.rank = k.grid(
            self._team * split, gemm.batch, halo.shape[0], *tiles, ranks
        )
        self._share, warp, line, self.quarter = k.unravel(k.thread, (split, 4 * across, 8, 4))
        self.share = uniform(k, self._share)
        self._y, self._x, self._left = down * self._lines, right * WIDTH, part * (32 * each * across)
        self.column = self._left + (warp * 8 + line) * each
        self._run = run = 2 if pooling else 1
        """The lines that one thread finishes together."""
        self._most = ceil_div(self._lines // run, ranks)
        if split * ranks == 1:
            self._own, pair = list(map(k.value, range(self._most))), self.quarter
            self._columns = [self.column + i for i in range(each)]
        else:
            count = 4 if self._most > split else 2
            team, self._vector = divmod(k.thread, COLUMNS // count * across)
            first, pair = divmod(team, 4)
            self._own = [first + i for i in range(0, self._most, count // 2 * split)]
            self._columns = [self._left + self._vector * count + i for i in range(count)]
        self._pair, starts = pair, [(own * ranks + self.rank) * run for own in self._own]
        self._slots = [self._slots_from(*each) for each in product(starts, self._columns)]
        self.operands = list(dict.fromkeys(operands_of(x for slots in self._slots for x in slots)))
        """What the epilogue reads besides the sums."""
        if ranks > 1:
            self._cluster, self._arrived = Cluster(k, ranks), Barriers(k, 1, 1)
            self._cluster.arrive(releases=False)

    def input(self, pixel: Expr, channel: Expr, where: Expr, down: Operand = 0) -> Expr:
        """Zero in the padding, and beyond the last channel. The patch is for the taps from that row on."""
        k, halo = self._k, self._halo
        if halo.window.taps == 1:
            return self._gemm.a(k, self.batch, self._y * WIDTH + pixel, channel)
        y, x = divmod(self._y * WIDTH + pixel if halo.flat else pixel, halo.pitch)
        image = self._gemm.task.inputs[0]
        at = halo.window.source(y if halo.flat else self._y + y, self._x + x, down, 0)
        where = where & KernelMath(k).inside(at, image.shape[1:3]) & (channel < halo.channels)
        return image.at(k, image.shape, (self._image, *at, self.batch * halo.channels + channel), where)

    def _slots_from(self, line: Expr, column: Expr) -> list[OutputSlot]:
        """For a run of lines, each with two pixels. The last is the pool's, if there is one."""
        places = [(line + i, self._pair * 2 + odd) for i in range(self._run) for odd in range(2)]
        slots = [self._slot(*place, column) for place in places]
        if self._pooling:
            at = self._image, (self._y + line) // 2, self._x // 2 + self._pair, column
            slots.append(self._pooling.pooled_slot(self._k, at, line < self._lines))
        return slots

    def _slot(self, line: Expr, place: Expr, column: Expr) -> OutputSlot:
        k, (_, lines, width), y, x = self._k, self._halo.shape, self._y + line, self._x + place
        if self._halo.flat:
            y, x = divmod(y * WIDTH + x, self._halo.pitch)
        pixel, where = (self._image * lines + y) * width + x, (line < self._lines) & (y < lines) & (x < width)
        return self._gemm.slot(k, self.batch, pixel, column, where)

    def write(self, sums: list[Expr]) -> None:
        k, places, shares = self._k, list(product(range(self._run), range(2))), self._split * self._ranks
        if shares == 1:
            by_run = np.arange(len(sums)).reshape(self._most, self._run, -1, 2).swapaxes(1, 2)
            self._write([[sums[i] for i in numbers] for numbers in by_run.reshape(-1, len(places))])
            return
        board = k.shared(np.float32, shares * self._most * self._run * self._team * 4)
        self._post(board, sums)
        with k.when(self.rank < self._lines // self._run):
            self._write(self._added_up(board, places))

    def _write(self, values: list[list[Expr]]) -> None:
        k = self._k
        for number, (slots, own) in enumerate(zip(self._slots, values, strict=True), 1):
            if self._pooling:
                self._pooling.write(k, slots[-1], pairwise(k.max, self._pooling.results(slots[:-1], own)))
            else:
                for slot, value in zip(slots, own, strict=True):
                    slot.write(value)
            if number * len(own) % STORES_AT_ONCE == 0:
                k.evaluate([])  # ends the run of stores, so that the next one's operands take no registers

    def _added_up(self, board: Shared, places: Sequence[tuple[int, int]]) -> list[list[Expr]]:
        k, shares = self._k, self._split * self._ranks
        last = k.max(self._lines // self._run - 1 - self.rank, 0) // self._ranks

        def total(own: Expr, column: int, lower: int, odd: int) -> Expr:
            line = k.min(own, last) * self._run + lower
            thread = (self._vector * len(self._columns) + column) // 2 * 4 + self._pair
            starts = [self._place(share, line, thread) for share in range(shares)]
            return pairwise(operator.add, [k.load(board.buffer, x + column % 2 * 2 + odd) for x in starts])

        return [
            [total(*each, *place) for place in places]
            for each in product(self._own, range(len(self._columns)))
        ]

    def _place(self, share: Operand, line: Operand, thread: Expr) -> Expr:
        """Of a thread's four sums. The swizzle keeps the readers on different banks."""
        eight, within = divmod(thread, 8)
        vector = eight * 8 + (within ^ eight % 8)
        return ((self._k.value(share) * (self._most * self._run) + line) * self._team + vector) * 4

    def _post(self, board: Shared, sums: list[Expr]) -> None:
        """Afterwards the board holds all the shares of this group's lines."""
        k, ranks, run, thread = self._k, self._ranks, self._run, self._k.thread % self._team
        if ranks == 1:
            for number, value in enumerate(sums):
                board[self._place(self._share, number // 4, thread) + number % 4] = value
            k.barrier()
            return
        self._cluster.wait()
        fewest, with_more = divmod(self._lines // run, ranks)
        for count, has_them in (fewest + 1, self.rank < with_more), (fewest, self.rank >= with_more):
            with k.when((k.thread < WARP) & has_them):
                self._arrived.arrive(0, 16 * count * run * ranks * self._split * self._team)
        for line in range(self._lines):
            own, rank = divmod(line // run, ranks)
            start = self._place(self.rank * self._split + self._share, own * run + line % run, thread)
            self._cluster.store(board, start, rank, sums[4 * line :][:4], self._arrived[0])
        self._arrived.wait(0, 0)
