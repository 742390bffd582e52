"""A group's part of an image in shared memory."""

from __future__ import annotations

import math
import operator
from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import Shape
from litefuse.ir.ops.window import Window
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.fused.chain.tiling import Part
from litefuse.kernels.fused.parts import Corner
from litefuse.kernels.views import Index, View
from litefuse.lang import Builder, Expr, Operand, Shared, Type


@dataclass(eq=False)
class Patch(View):
    """Its padding is zero, and so are its channels beyond the image's."""

    shape: Shape
    shared: Shared
    part: Part
    corner: Corner
    row_pitch: int

    def at_own(self, y: Operand, x: Operand, channel: Expr) -> Expr:
        """An element's place, by its coordinates from the corner."""
        y, x = y + self.part.down.before, x + self.part.across.before
        return channel + (y * self.row_pitch + x * self.part.pitch) * CHUNK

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
        is_inner = (y >= down.before) & (y + down.pixels + down.after <= height)
        is_inner &= (x >= across.before) & (x + across.pixels + across.after <= width)
        zero, chunks = k.constant(0, Type.HALF2), self.shared.buffer.size // CHUNK
        with k.when(~is_inner):
            for chunk in (first + k.thread for first in range(0, chunks, k.thread.high + 1)):
                for lane in range(0, CHUNK, 2):
                    k.store(self.shared.buffer, chunk * CHUNK + lane, zero, chunk < chunks)


def new_patch(
    k: Builder, shape: Shape, part: Part, corner: Corner, window: Window, width: int, run: int
) -> Patch:
    """For a reader with this window, which takes rows of `width` results, `run` rows apart."""
    least = part.across.padded * part.pitch

    def conflicts(row_pitch: int) -> int:
        steps = run * window.stride[0] * row_pitch, window.stride[1] * part.pitch
        banks = [sum(map(operator.mul, divmod(pixel, width), steps)) % 8 for pixel in range(32)]
        return sum(max(Counter(banks[first : first + 8]).values()) for first in range(0, 32, 8))

    row_pitch = min(range(least, least + 8), key=conflicts)
    return Patch(shape, k.shared(np.float16, part.down.padded * row_pitch * CHUNK), part, corner, row_pitch)


class Copy:
    """Fills a patch from an image. The threads take a box at a time, so that most addresses are constants."""

    def __init__(self, k: Builder, image: View, patch: Patch, box: tuple[int, int, int]) -> None:
        self._k, self._patch = k, patch
        corner, (down, across, chunks) = patch.corner, patch.part
        sizes, takes_part = (down.pixels, across.pixels, chunks), k.thread < math.prod(box)
        own = k.unravel(k.min(k.thread, math.prod(box) - 1), box)
        self._chunks = []
        for start in product(*(range(0, size, step) for size, step in zip(sizes, box, strict=True))):
            y, x, chunk = map(operator.add, own, start)
            wanted = takes_part & (y < sizes[0]) & (x < sizes[1]) & (chunk < chunks)
            at = corner.image, corner.y + y, corner.x + x
            inside = (
                wanted & (at[1] >= 0) & (at[1] < image.shape[1]) & (at[2] >= 0) & (at[2] < image.shape[2])
            )
            channels = (corner.channel + chunk * CHUNK + lane for lane in range(CHUNK))
            values = [image.at(k, image.shape, (*at, c), inside & (c < image.shape[3])) for c in channels]
            pairs = [k.half2(*values[lane : lane + 2]) for lane in range(0, CHUNK, 2)]
            self._chunks.append((patch.at_own(y, x, chunk * CHUNK), pairs, wanted))
        self.needs = [pair for _, pairs, _ in self._chunks for pair in pairs]

    def run(self) -> None:
        """Through registers, since asynchronous copies into padded rows take up to a quarter longer."""
        for index, pairs, wanted in self._chunks:
            for lane, pair in enumerate(pairs):
                self._k.store(self._patch.shared.buffer, index + 2 * lane, pair, wanted)
        self._k.barrier()
