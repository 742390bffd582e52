"""The last two stages alone: a group filters its tile straight from memory, and projects it.

Groups may share out the projection's columns. Each of them then filters the tile again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div, round_up
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.fused.inverted.candidate import TiledCandidate
from litefuse.kernels.fused.inverted.shapes import Layers, insist_on_fit, layers_of
from litefuse.kernels.fused.inverted.stages import Filtering, Projection
from litefuse.kernels.fused.inverted.tiling import Tiling, tiles_of
from litefuse.kernels.fused.parts import Corner
from litefuse.kernels.search_space import combinations
from litefuse.lang import Builder
from litefuse.lang.ir import WARP


@dataclass(frozen=True)
class FusedSeparable(TiledCandidate):
    height: int
    """Of the group's tile of the result, as are `width` and `columns`."""
    width: int
    columns: int
    warps: int
    name = "fused separable"

    @classmethod
    def settings(cls, task: Task) -> FusedSeparable:
        layers = layers_of(task)
        insist_on_fit(layers)
        widths = sorted({round_up(ceil_div(layers.outputs, parts), 8) for parts in (1, 2, 3, 4, 8)})
        warps = [n for n in (2, 4, 8, 12, 16) if layers.channels <= layers.widest_lanes * WARP * n]
        insist(bool(warps), "none of its settings fits the device")
        return cls(*combinations(tiles_of(layers), widths, warps))

    def _tiling(self, layers: Layers) -> Tiling:
        return Tiling(layers, self.height, self.width, layers.channels, self.warps, 1, self.columns)

    def trace(self, task: Task) -> Sequence[Builder]:
        k, layers = Builder(task.capabilities, spends_registers=True), layers_of(task)
        tiling = self._tiling(layers)
        batch, height, width, _ = layers.filtered.shape
        steps = self.height, self.width, self.columns
        image, *numbers = k.grid(
            tiling.threads, batch, *map(ceil_div, (height, width, layers.outputs), steps)
        )
        y, x, column = (number * step for number, step in zip(numbers, steps, strict=True))
        tile = Corner(image, y, x, k.value(0))

        filtering = Filtering(k, layers, tiling, tile, layers.filtered)
        projection = Projection(k, layers, tiling, tile, column)
        needs = [*filtering.needs, *projection.needs]
        k.prefetch(needs)
        k.barrier()  # for the zeros, while the kernel before this one may still run
        k.start_loads(needs)
        filtering.share(projection.source)
        projection.run()
        return [k]
