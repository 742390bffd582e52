"""A group's part of an image in shared memory."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import Shape
from litefuse.kernels.fused.chain.arithmetic import Arithmetic
from litefuse.kernels.fused.chain.layers import Layer
from litefuse.kernels.fused.chain.shares import CHUNK, Share
from litefuse.kernels.fused.chain.tiling import Part
from litefuse.kernels.fused.parts import Corner
from litefuse.kernels.views import Index, View
from litefuse.lang import Builder, Expr, Operand, Shared, Type
from litefuse.lang.halves import LOW_SCALE
from litefuse.lang.ir import Buffer
from litefuse.lang.short_floats import halves_of, truncated_half2

FEW_TURNS = 6
"""A patch that the threads clear in so many is cleared whole, which takes fewer addresses."""


@dataclass(eq=False)
class Patch(View):
    """Its padding is zero, and so are its channels beyond the image's."""

    shape: Shape
    shared: Shared
    part: Part
    corner: Corner
    pitches: tuple[int, int]
    """Of its rows and of its pixels, in elements."""

    def offset(self, y: int, x: int) -> int:
        return y * self.pitches[0] + x * self.pitches[1]

    def at_own(self, y: Operand, x: Operand, channel: Expr) -> Expr:
        """An element's place, by its coordinates from the corner."""
        y, x = y + self.part.down.before, x + self.part.across.before
        return channel + y * self.pitches[0] + x * self.pitches[1]

    def write(
        self, k: Builder, at: tuple[Operand, Operand, Expr], values: Sequence[Expr], where: Expr
    ) -> None:
        """Neighbouring channels of a pixel, from an even one on."""
        index, registers = self.at_own(*at), self.registers(k, values)
        for n, register in enumerate(registers):
            k.store(self.shared.buffer, index + n * len(values) // len(registers), register, where)

    def registers(self, k: Builder, values: Sequence[Expr]) -> Sequence[Expr]:
        """A chunk of fp16 is copied in pairs. Other floats are rounded as they are stored."""
        is_copied = len(values) == CHUNK and self.shared.buffer.dtype == np.float16
        if not is_copied:
            return values
        pairs = ((x, k.half2_product(*x)) for x in zip(values[::2], values[1::2], strict=True))
        return [k.half2(*x) if scaled is None else scaled for x, scaled in pairs]

    def read(self, k: Builder, index: Index, where: Expr) -> Expr:
        _, y, x, channel = map(operator.sub, index.within(self.shape), self.corner)
        pair, odd = divmod(channel, 2)
        pair = k.min(k.max(pair, 0), self.part.chunks * CHUNK // 2 - 1)
        return k.load(self.shared.buffer, self.at_own(y, x, pair * 2 + odd))

    def clear(self, k: Builder) -> None:
        """Only groups at an edge read the padding. A barrier must follow."""
        (down, across, _), (_, y, x, _), (_, height, width, _) = self.part, self.corner, self.shape
        if down.padded * across.padded == self.part.pixels:
            return
        needed = [y < down.before, y + down.pixels + down.after > height]
        needed += [x < across.before, x + across.pixels + across.after > width]
        lanes = 16 // self.shared.buffer.dtype.itemsize
        whole = down.padded * self.pitches[0] // lanes
        if whole <= FEW_TURNS * (k.thread.high + 1):
            with k.when(functools.reduce(operator.or_, needed)):
                self._clear_runs(k, 0, 1, whole)
            return
        row, pixel = (pitch // lanes for pitch in self.pitches)
        inside, right = down.before * row, (across.before + across.pixels) * pixel
        sides = [(0, 1, inside), (inside + down.pixels * row, 1, down.after * row)]
        sides += [
            (inside, down.pixels, across.before * pixel),
            (inside + right, down.pixels, across.after * pixel),
        ]
        for is_needed, (start, rows, length) in zip(needed, sides, strict=True):
            if length:
                with k.when(is_needed):
                    self._clear_runs(k, start, rows, length)

    def _clear_runs(self, k: Builder, start: int, rows: int, length: int) -> None:
        """A run of vectors in each of some rows."""
        pitch, count = self.pitches[0] * self.shared.buffer.dtype.itemsize // 16, rows * length
        for buffer, first in product(self._buffers, range(0, count, k.thread.high + 1)):
            word, vector = 4 // buffer.dtype.itemsize, first + k.thread
            row, place = divmod(vector, length) if rows > 1 else (0, vector)
            zero = k.constant(0, Type.HALF2 if word == 2 else Type.F32)
            for lane in range(4):
                k.store(buffer, ((place + row * pitch + start) * 4 + lane) * word, zero, vector < count)

    @property
    def _buffers(self) -> list[Buffer]:
        return [self.shared.buffer]


@dataclass(eq=False)
class SplitPatch(Patch):
    """In the place of a chunk of floats, `halves` has its high parts and then its low ones."""

    halves: Shared
    has_floats: bool

    def write(
        self, k: Builder, at: tuple[Operand, Operand, Expr], values: Sequence[Expr], where: Expr
    ) -> None:
        y, x, channel = at
        index = self.at_own(y, x, channel // CHUNK * CHUNK) * 2 + channel % CHUNK
        for lane in range(0, len(values), 2):
            for part, pair in enumerate(_split(k, *values[lane : lane + 2])):
                k.store(self.halves.buffer, index + part * CHUNK + lane, pair, where)
        if self.has_floats:
            super().write(k, at, values, where)

    @property
    def _buffers(self) -> list[Buffer]:
        return [self.halves.buffer, self.shared.buffer][: 1 + self.has_floats]


def _split(k: Builder, first: Expr, second: Expr) -> tuple[Expr, Expr]:
    """Tensor cores round sums towards zero. To offset that, low parts are rounded more often away from it."""
    if first is second is k.value(0.0):
        return k.half2(first, second), k.half2(first, second)
    high, scale = truncated_half2(first, second), LOW_SCALE * (1 + 2.0**-12)
    lows = ((x - truncated) * scale for x, truncated in zip((first, second), halves_of(high), strict=True))
    return high, k.half2(*lows)


@functools.cache
def _conflicts(down: int, across: int, width: int, together: int) -> int:
    """The passes that 32 pixels take, which lie so many vectors apart."""
    starts = [pixel // width * down + pixel % width * across for pixel in range(32)]
    banks = [(start + i) % 8 for start in starts for i in range(8 // together)]
    return sum(max(map(banks[first : first + 8].count, range(8))) for first in range(0, len(banks), 8))


def new_patch(
    k: Builder,
    layer: Layer,
    part: Part,
    corner: Corner,
    width: int = 1,
    share: Share | None = None,
    is_held: bool = False,
) -> Patch:
    """For a layer that takes rows of `width` results. Epilogues may read it too."""
    shape, arithmetic = layer.image.shape, layer.arithmetic
    run, abreast = (share.run, share.abreast) if share else (1, 1)
    stride = run * layer.window.stride[0], abreast * layer.window.stride[1]
    # In vectors of 16 bytes. A warp reads one of each of 8 pixels at a time, or for multiply-adds two of 4.
    pitch, together = (part.chunks | 1, 8) if arithmetic is Arithmetic.FP16 else (2 * part.chunks + 1, 8)
    if layer.is_depthwise and arithmetic is Arithmetic.FMA:
        pitch, together = 2 * (part.chunks | 1) if stride[1] % 2 else pitch, 4

    def conflicts(row_pitch: int) -> int:
        return _conflicts(stride[0] * row_pitch % 8, stride[1] * pitch % 8, width // abreast, together)

    least, vector = part.across.padded * pitch, 16 // layer.dtype.itemsize
    row_pitch = min(range(least, least + 8), key=conflicts)
    size, rest = part.down.padded * row_pitch * vector, (part, corner, (row_pitch * vector, pitch * vector))
    if not arithmetic.splits:
        return Patch(shape, k.shared(layer.dtype, size), *rest)
    has_floats = is_held or not layer.is_bounded
    floats = k.shared(np.float32, size if has_floats else vector)
    return SplitPatch(shape, floats, *rest, k.shared(np.float16, 2 * size), has_floats)


class Copy:
    """Fills a patch from an image. The threads take a box at a time, so that most addresses are constants."""

    def __init__(self, k: Builder, image: View, patch: Patch, box: tuple[int, int, int], lanes: int) -> None:
        self._k, self._patch = k, patch
        corner, (down, across, chunks) = patch.corner, patch.part
        sizes, takes_part = (down.pixels, across.pixels, chunks * CHUNK // lanes), k.thread < math.prod(box)
        own = k.unravel(k.min(k.thread, math.prod(box) - 1), box)
        self._vectors = []
        for start in product(*(range(0, size, step) for size, step in zip(sizes, box, strict=True))):
            y, x, vector = map(operator.add, own, start)
            wanted = takes_part & (y < sizes[0]) & (x < sizes[1]) & (vector < sizes[2])
            at = corner.image, corner.y + y, corner.x + x
            inside = (
                wanted & (at[1] >= 0) & (at[1] < image.shape[1]) & (at[2] >= 0) & (at[2] < image.shape[2])
            )
            channels = (corner.channel + vector * lanes + lane for lane in range(lanes))
            values = [image.at(k, image.shape, (*at, c), inside & (c < image.shape[3])) for c in channels]
            self._vectors.append(((y, x, vector * lanes), values, wanted))
        self.needs = [x for _, values, _ in self._vectors for x in patch.registers(k, values)]

    def run(self) -> None:
        """Through registers, since asynchronous copies into padded rows take up to a quarter longer."""
        for at, values, wanted in self._vectors:
            self._patch.write(self._k, at, values, wanted)
        self._k.barrier()
