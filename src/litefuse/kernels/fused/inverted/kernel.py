"""A group expands the pixels under its tile into shared memory, filters them, and perhaps projects them.

Without the projection, groups share out the channels too. With it, each needs all the weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.fused.inverted.candidate import TiledCandidate
from litefuse.kernels.fused.inverted.shapes import Layers, insist_on_fit, layers_of
from litefuse.kernels.fused.inverted.stages import Expansion, Filtering, Projection
from litefuse.kernels.fused.inverted.tiling import Tiling, tiles_of
from litefuse.kernels.fused.parts import Corner
from litefuse.kernels.search_space import combinations
from litefuse.lang import Builder
from litefuse.lang.ir import WARP


@dataclass(frozen=True)
class FusedInvertedResidual(TiledCandidate):
    height: int
    """Of the group's tile of the result, as are `width` and the expanded `channels`."""
    width: int
    channels: int
    warps_down: int
    """Along the expansion's pixels."""
    warps_across: int
    name = "fused inverted residual"

    @classmethod
    def settings(cls, task: Task) -> FusedInvertedResidual:
        layers = layers_of(task)
        insist_on_fit(layers)
        count = layers.channels
        widths = [count] if layers.project else sorted({min(n, count) for n in (8, 16, 32, 64)})
        shares = [
            (channels, down, across)
            for channels in widths
            for across in sorted({ceil_div(channels // 8, n) for n in (1, 2, 3, 4, 6, 8, 12)})
            for down in (1, 2, 3, 4, 6, 8, 12, 16)
            if 2 <= down * across <= 16 and channels <= layers.widest_lanes * WARP * down * across
        ]
        insist(bool(shares), "none of its settings fits the device")
        return cls(*combinations(tiles_of(layers), shares))

    def _fits(self, tiling: Tiling, task: Task) -> bool:
        has_pixels = 16 * tiling.expansion.rows * (self.warps_down - 1) < math.prod(tiling.computed)
        return has_pixels & tiling.fits(task.capabilities)

    def _tiling(self, layers: Layers) -> Tiling:
        return Tiling(layers, **vars(self))

    def trace(self, task: Task) -> Sequence[Builder]:
        k, layers = Builder(task.capabilities, spends_registers=True), layers_of(task)
        tiling = self._tiling(layers)
        batch, *sizes = layers.filtered.shape
        steps = self.height, self.width, self.channels
        image, *numbers = k.grid(tiling.threads, batch, *map(ceil_div, sizes, steps))
        tile = Corner(image, *(number * step for number, step in zip(numbers, steps, strict=True)))

        expansion = Expansion(k, layers, tiling, tile)
        filtering = Filtering(k, layers, tiling, tile, expansion.filtered)
        projection = Projection(k, layers, tiling, tile, k.value(0)) if layers.project else None
        last_needs = projection.needs if projection else []
        k.prefetch([*expansion.needs, *filtering.needs, *last_needs])
        k.barrier()  # for the zeros, while the kernel before this one may still run
        k.start_loads([*expansion.needs, *last_needs])
        expansion.run()
        if projection:
            filtering.share(projection.source)
            projection.run()
        else:
            filtering.write()
        return [k]
