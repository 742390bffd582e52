"""How a group's threads share out each stage of its tile, and what that costs."""

import functools
import math
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import ceil_div, even_share, round_up
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import Work
from litefuse.kernels.fused.inverted.shapes import Layers
from litefuse.kernels.fused.register_mma import fits, mma_counts
from litefuse.kernels.gemm.matrices import blocks, with_matrices
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import cheapest, maximum, minimum, options, power_of_two_from
from litefuse.lang import Capabilities
from litefuse.lang.ir import WARP

MAX_INSTRUCTIONS = 2000
"""Of one thread. Everything is unrolled, so more would be slow to compile and to fetch."""
TILES = [(2, 2), (2, 4), (2, 8), (4, 4), (4, 8), (4, 16), (8, 8), (8, 16), (16, 16)]


def tiles_of(layers: Layers) -> list[tuple[int, int]]:
    _, height, width, _ = map(hint, layers.filtered.shape)
    return sorted({(even_share(height, down), even_share(width, across)) for down, across in TILES})


class Warps(NamedTuple):
    """A matmul's warps along its three axes, and the fragments and depths of each."""

    down: int
    across: int
    split: int
    rows: int
    columns: int
    depth: int


class Crews(NamedTuple):
    """Each crew of threads covers the group's channels, for `run` pixels in each turn."""

    lanes: int
    run: int
    crews: int
    turns: int

    def loads(self, window: Window) -> int:
        across = minimum(self.run * window.size[1], (self.run - 1) * window.stride[1] + window.extent(1))
        return self.turns * window.size[0] * across

    def instructions(self, window: Window) -> int:
        outputs = self.turns * self.run * self.lanes
        return 20 * self.turns + self.loads(window) * (1 + self.lanes) + outputs * (window.taps + 5)


def _crews(window: Window, height: int, width: int, channels: int, threads: int, widest: int) -> Crews:
    lanes, run = options((lanes, run) for lanes in (2, 4, 8) if lanes <= widest for run in range(1, 9))
    crews = threads // (channels // lanes)
    each = Crews(lanes, run, crews, ceil_div(height * width // run, maximum(crews, 1)))
    costs = each.instructions(window) + window.taps * lanes
    return Crews(*cheapest(each, costs, (width % run == 0) & (crews > 0), threads))


def _projection(pixels: int, outputs: int, channels: int, warps: int, turn: int) -> Warps:
    rows, columns, turns = ceil_div(pixels, 16), ceil_div(outputs, 8), ceil_div(channels, turn)
    most, tallest = int(np.max(warps)), int(np.max(rows))
    down, across = options((i, j) for i in range(1, min(tallest, most) + 1) for j in range(1, most // i + 1))
    depth = ceil_div(turns, maximum(1, warps // (down * across)))
    x = Warps(
        down, across, ceil_div(turns, depth), ceil_div(rows, down), ceil_div(columns, across), depth * turn
    )
    costs = 4 * x.rows * (x.columns + 1) * depth + 2 * x.split + 4 * x.rows * x.columns
    return Warps(*cheapest(x, costs, (down <= rows) & (across <= columns) & (down * across <= warps), warps))


class _Cost(NamedTuple):
    """Of one stage: for one thread, but for the last two."""

    loads: float
    mmas: float
    instructions: float
    registers: float
    fetched_bytes: float
    shared_bytes: int


class Tiling:
    def __init__(
        self,
        layers: Layers,
        height: int,
        width: int,
        channels: int,
        warps_down: int,
        warps_across: int,
        outputs: int | None = None,
    ) -> None:
        """`outputs` are a group's columns of the projection, if it hasn't all."""
        down, across, kind = warps_down, warps_across, layers.kind
        self._layers, window, warps = layers, layers.window, down * across
        self.height, self.width, self.channels = height, width, channels
        self.pixels, self.threads = height * width, WARP * warps
        self.outputs = layers.outputs if outputs is None else minimum(outputs, layers.outputs)
        self.spans = [
            (n - 1) * window.stride[axis] + window.extent(axis) for axis, n in enumerate((height, width))
        ]
        self.computed = [
            minimum(span, size) if is_fixed(size) else span
            for span, size in zip(self.spans, layers.image.shape[1:3], strict=True)
        ]
        # The pitches keep the rows that a warp touches at once on different banks.
        if layers.expand:
            rows, columns = ceil_div(math.prod(self.computed), 16 * down), ceil_div(channels, 8 * across)
            self.expansion = Warps(
                down, across, 1, rows, columns, round_up(as_gemm(layers.expand).k, kind.step)
            )
            self.patch_pitch = 8 * columns * across + 8
            self.patch_size = math.prod(self.spans) * self.patch_pitch
        self.filtering = _crews(window, height, width, channels, self.threads, layers.widest_lanes)
        self.projection: Warps | None = None
        if layers.project:
            depth = channels // kind.channels
            self.projection = grid = _projection(self.pixels, self.outputs, depth, warps, kind.turn)
            self.filtered_pitch = kind.turn * (grid.split * grid.depth // kind.turn | 1)
            self.board_pitch = 8 * (grid.columns * grid.across | 1)
            self.board_size = grid.split * self.pixels * self.board_pitch
            results = power_of_two_from(ceil_div(self.pixels * self.outputs, self.threads))
            self.result_lanes = minimum(layers.floats.vector, results)

    def fits(self, capabilities: Capabilities) -> bool:
        return (self.work.instructions <= MAX_INSTRUCTIONS) & fits(self.work, capabilities)

    @functools.cached_property
    def work(self) -> Work:
        layers = self._layers
        batch, height, width, channels = map(hint, layers.filtered.shape)
        tiles = batch * ceil_div(height, self.height) * ceil_div(width, self.width)
        stages = [self._filtering_cost()]
        stages += [self._expansion_cost(layers.expand)] if layers.expand else []
        stages += [self._projection_cost(layers.project)] if layers.project else []
        total = _Cost(*map(sum, zip(*stages, strict=True)))
        work = Work(
            groups=tiles * ceil_div(channels, self.channels) * ceil_div(layers.outputs, self.outputs),
            threads=self.threads,
            registers=total.registers,
            round_trips=1,
            loads=total.loads,
            instructions=total.instructions,
            code=total.instructions,
            group_bytes=total.fetched_bytes,
            mmas=total.mmas,
            barriers=bool(layers.expand) + 2 * bool(layers.project),
            shared_bytes=total.shared_bytes,
        )
        grids = (self.expansion if layers.expand else None, self.projection)
        moved = sum(sum(blocks(x.rows, x.columns, x.depth)) for x in grids if x)
        return with_matrices(work, layers.matmuls[0].capabilities, moved)

    def _expansion_cost(self, task: Task) -> _Cost:
        gemm, grid, kind = as_gemm(task).hint, self.expansion, self._layers.kind
        run, sums = min(gemm.a_run, kind.vector), 4 * grid.rows * grid.columns
        input_loads = grid.rows * grid.depth * gemm.a_cost / run / 2
        mmas, instructions = mma_counts(kind, grid.rows, grid.columns, grid.depth)
        instructions += 24 * grid.rows + input_loads * (8 if gemm.taps > 1 else 2)
        instructions += sums * (1 + 1.5 * task.outputs[0].cost)
        registers = grid.rows * grid.depth * gemm.a_cost / 2 / min(run, kind.packed)
        registers += grid.columns * (grid.depth / kind.vector + 2) + maximum(0, sums - self._filtered_each)
        elements = math.prod(self.computed) * gemm.k / gemm.taps + self.channels * gemm.k
        loads = input_loads + grid.columns * grid.depth / kind.turn
        patch_bytes = self._layers.floats.dtype.itemsize * self.patch_size
        return _Cost(loads, mmas, instructions, registers, kind.dtype.itemsize * elements, patch_bytes)

    @property
    def _filtered_each(self) -> int:
        return self.filtering.turns * self.filtering.run * self.filtering.lanes

    def _filtering_cost(self) -> _Cost:
        layers, crews = self._layers, self.filtering
        window, packed = layers.window, layers.floats.packed
        loads, instructions = crews.loads(window) / 2, 40.0 + crews.instructions(window)
        registers = window.taps * crews.lanes * (0.5 + 0.5 / packed) + self._filtered_each
        elements = self.channels * window.taps
        if not layers.expand:  # the image comes from memory, all at once and with checks
            loads *= 2 * layers.image.cost
            instructions += 3 * loads
            registers += loads * crews.lanes / packed
            elements = elements + self.channels * math.prod(self.computed)
        return _Cost(
            window.taps + loads, 0, instructions, registers, layers.floats.dtype.itemsize * elements, 0
        )

    def _projection_cost(self, task: Task) -> _Cost:
        grid, kind = self.projection, self._layers.kind
        assert grid
        results = ceil_div(self.pixels * self.outputs, self.threads * self.result_lanes) * self.result_lanes
        reads = (2 * grid.rows + grid.columns) * grid.depth / kind.turn
        mmas, instructions = mma_counts(kind, grid.rows, grid.columns, grid.depth)
        instructions += 60 + 2 * reads + 6 * grid.rows * grid.columns
        instructions += results * (2 * grid.split + 2 * task.outputs[0].cost)
        registers = grid.columns * grid.depth / kind.vector + 2 * results
        shared_bytes = kind.dtype.itemsize * self.pixels * self.filtered_pitch + 4 * self.board_size
        fetched = kind.dtype.itemsize * self.channels // kind.channels * self.outputs
        return _Cost(reads, mmas, instructions, registers, fetched, shared_bytes)
