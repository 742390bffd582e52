"""How a group's warps share out one layer, and what that costs.

A *chunk* is 8 channels, which in fp16 are 16 bytes of a pixel. A fragment is a chunk of 16 pixels, or for
multiply-adds of 8.
"""

import functools
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple, TypeAlias

from litefuse._support.numeric import ceil_div, even_share
from litefuse.ir.ops.window import Window
from litefuse.kernels.fused.chain.arithmetic import Arithmetic

CHUNK = 8
AT_ONCE = 8
"""The fragments whose sums a warp holds at a time, unless one row of them is longer."""
HOLDING = 4
"""Cycles for a register of weights, which every warp of the group loads."""
FOLDED = 8
"""So few pixels fill only half of a fragment, whose other half then takes further depths."""
MOST_WEIGHTS = 150
"""Registers of one thread."""


class Rates(NamedTuple):
    """Of a dense layer's arithmetic. A step has two chunks of depth."""

    loading: int
    """Instructions for a step of a row of fragments, as `multiplying` are for one of each fragment."""
    multiplying: int
    adding: int
    """Instructions that complete a fragment's sums."""
    mmas: int
    """For a step of a fragment."""
    passes: int
    """For a chunk of a row of fragments."""
    registers: int
    """For a chunk of a column's weights."""
    terms: int = 4
    """Registers for a column's biases, scales and epilogue."""
    splitting: int = 0
    """Instructions for a step of a column's weights."""


RATES = {
    Arithmetic.FP16: Rates(1, 1, 0, 1, 2, 1),
    Arithmetic.SHORT: Rates(2, 2, 8, 2, 4, 1),
    Arithmetic.SPLIT: Rates(2, 3, 8, 3, 4, 2, terms=6),
    Arithmetic.FLOATS: Rates(26, 10, 4, 6, 4, 2, splitting=8),
    Arithmetic.FMA: Rates(2, 4, 14, 0, 1, 2),
}


class Share(NamedTuple):
    down: int
    """Warps along the pixels, as `across` are along the channels, and `split` along the depth."""
    across: int
    split: int
    rows: int
    """A warp's fragments, as are `columns`."""
    columns: int
    run: int = 1
    """Each row of those stands for so many, one above the other, whose windows share their loads."""
    abreast: int = 1
    """The same side by side."""

    @property
    def places(self) -> int:
        return self.run * self.abreast

    @property
    def warps(self) -> int:
        return self.down * self.across * self.split

    @property
    def rows_at_once(self) -> int:
        return even_share(self.rows, max(1, AT_ONCE // (self.columns * self.places)))


class Cost(NamedTuple):
    instructions: float = 0
    """Of one warp."""
    issued: float = 0
    """Those of all warps."""
    passes: float = 0
    """Cycles of shared memory, for the group, as the MMAs are."""
    mmas: float = 0
    weights: float = 0
    """Registers of one thread, which it holds from the start."""
    fetched: float = 0
    """Bytes of the group's weights."""


_Option: TypeAlias = tuple[tuple[int, ...], tuple[float, ...]]
"""The fields of a share and of its cost. A load weighs thousands, and plain tuples are quicker to make."""


def _quickest(options: Iterable[_Option]) -> tuple[Share, Cost]:
    share, cost = min(options, key=_cycles)
    return Share(*share), Cost(*cost)


def _cycles(option: _Option) -> float:
    """A guess, which only chooses among the shares of one layer."""
    instructions, issued, passes, mmas, weights, _ = option[1]
    running = 2.2 * instructions + 0.2 * issued + 0.7 * passes + mmas
    return running + HOLDING * weights + 1e6 * (weights > MOST_WEIGHTS)


@functools.cache
def _grids(rows: int, columns: int, warps: int) -> list[tuple[int, int, int, int]]:
    """Warps down and across, and the fragments of each."""
    widths = {ceil_div(columns, across) for across in range(1, min(columns, warps) + 1)}
    found = []
    for width in sorted(widths):
        across = ceil_div(columns, width)
        height = ceil_div(rows, warps // across)
        found.append((ceil_div(rows, height), across, height, width))
    return found


@functools.lru_cache(1 << 14)
def dense_share(
    pixels: int,
    columns: int,
    depth: int,
    taps: int,
    stride: int,
    warps: int,
    ending: float,
    splits: int,
    arithmetic: Arithmetic,
) -> tuple[Share, Cost]:
    """Columns and depth are in chunks. `ending` are the instructions that follow a fragment's sums.

    `splits` is 0 if the depth may not be split, and else how many groups share it already.
    """
    options, rates = [], RATES[arithmetic]
    read = 0.5 if pixels <= FOLDED and arithmetic <= Arithmetic.SPLIT else 1
    for split in [n for n in range(1, min(warps, 8) + 1) if depth % n == 0] if splits else [1]:
        chunks = taps * depth // split
        steps = ceil_div(chunks, 2)
        pair = 2 if pixels == 1 and splits > 1 and columns % 2 == 0 else 1  # a gate posts 64 bytes at a time
        for down, across, rows, pairs in _grids(ceil_div(pixels, 16), columns // pair, warps // split):
            width = pair * pairs
            share, is_posted = (down, across, split, rows, width), split * splits > 1
            active, fragment = down * across * split, steps * rates.multiplying + rates.adding
            instructions = rows * (
                4 + steps * rates.loading * read + width * (fragment + (5 if is_posted else ending))
            )
            instructions += steps * width * rates.splitting
            instructions += 6 * min(steps, 4) / (rows * width)  # each MMA waits for the one before
            issued, written = active * instructions, width * (4 if is_posted else rates.passes)
            passes: float = active * rows * (rates.passes * chunks * read * (2 - stride % 2) + written)
            if is_posted:
                turns = ceil_div(pixels * columns * 4, 32 * warps * splits)
                more = 25 + turns * (3 * split * splits + ending / 2)
                instructions, issued = instructions + more, issued + warps * more
                passes += pixels * columns * split * (1 if splits > 1 else 0.25)
            weights = width * (rates.registers * chunks + rates.terms)
            mmas = active * rows * width * chunks / 2 * rates.mmas
            fetched = 128 * rates.registers * columns * depth * taps
            options.append((share, (instructions, issued, passes, mmas, weights, fetched)))
    return _quickest(options)


def _lines(window: Window, axis: int, pixels: int) -> int:
    """The rows or columns that the windows of so many neighbouring results read."""
    return _distinct(pixels, window.stride[axis], window.size[axis], window.dilation[axis])


@functools.cache
def _distinct(pixels: int, stride: int, taps: int, dilation: int) -> int:
    return len({i * stride + j * dilation for i in range(pixels) for j in range(taps)})


@functools.lru_cache(1 << 14)
def depthwise_share(
    height: int, width: int, columns: int, window: Window, warps: int, ending: float
) -> tuple[Share, Cost]:
    options = []
    (tall, wide), taps = window.size, window.taps
    for run in (n for n in range(1, min(height, AT_ONCE) + 1) if height % n == 0):
        lines = _lines(window, 0, run)
        products = ceil_div(taps, 2) if run == 1 else run * tall * ceil_div(wide, 2)
        read = 0.5 if height // run * width <= FOLDED else 1
        for down, across, rows, own in _grids(ceil_div(height // run * width, 16), columns, warps):
            active = down * across
            instructions = rows * (6 + own * (ceil_div(lines * wide, 2) * read + products + run * ending))
            instructions += 6 * min(products, 8) / (rows * own * run)
            passes = active * rows * own * 2 * (lines * wide * read * (2 - window.stride[1] % 2) + run)
            mmas, weights = active * rows * own * run * taps / 2, own * (taps + 4)
            cost = instructions, active * instructions, passes, mmas, weights, 32 * columns * (taps + 4)
            options.append(((down, across, 1, rows, own, run), cost))
    return _quickest(options)


@functools.lru_cache(1 << 14)
def float_depthwise_share(
    height: int, width: int, columns: int, window: Window, warps: int, ending: float
) -> tuple[Share, Cost]:
    options, taps = [], window.taps
    for run, abreast in product(range(1, AT_ONCE + 1), (1, 2, 3) if window.stride[1] == 1 else (1,)):
        if height % run or width % abreast or (places := run * abreast) > AT_ONCE:
            continue
        loads = _lines(window, 0, run) * _lines(window, 1, abreast)
        for down, across, rows, own in _grids(ceil_div(height * width // places, 8), columns, warps):
            active, weights = down * across, own * (2 * taps + 4)
            instructions = rows * (4 + own * (loads + places * (2 * taps + ending / 2)))
            passes = active * own * rows * 2 * (loads + places)
            cost = instructions, active * instructions, passes, 0, weights, 32 * columns * (taps + 1)
            options.append(((down, across, 1, rows, own, run, abreast), cost))
    return _quickest(options)
