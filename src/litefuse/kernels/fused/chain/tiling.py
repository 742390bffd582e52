"""What each group of a chain's kernel does for one setting, and what that costs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

from litefuse._support.numeric import Shape, ceil_div, power_of_two_from, round_up
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task
from litefuse.kernels.fused.chain.arithmetic import Arithmetic
from litefuse.kernels.fused.chain.geometry import Reach, Run, runs_of
from litefuse.kernels.fused.chain.layers import Gate, Layer, gate_of, layers_of
from litefuse.kernels.fused.chain.shares import (
    CHUNK,
    Cost,
    Share,
    dense_share,
    depthwise_share,
    float_depthwise_share,
)
from litefuse.kernels.views import Memory, View
from litefuse.lang.ir import WARP

INSTRUCTIONS = {"relu": 0, "relu6": 0.5, "add": 1, "mul": 1, "prelu": 3, "hard_swish": 5}
"""For one element of an epilogue. Any other operator counts as a logistic."""
LOGISTIC = 7
SPLITTING = 4.5
FEW_PIXELS = 64
"""A larger separable block has tiles enough, and a cluster's exchange costs it more than filtering again."""
LANES = 4
"""The channels that a thread adds up for a gate."""
SIDE_BY_SIDE = 4
"""At least so many threads read neighbouring channels for it."""
MANY_SUMS = 48
"""For more of each channel, warps add up theirs behind a barrier."""


class Stage(NamedTuple):
    window: Window
    is_depthwise: bool
    ending: float
    """The instructions that take a fragment's sums to memory."""
    arithmetic: Arithmetic
    patch_bytes: int
    """For an element of its image."""

    def shared_bytes(self, part: Part) -> int:
        """Of its patch, at most."""
        pitch, slack = (part.chunks | 1, 7) if self.arithmetic is Arithmetic.FP16 else (part.chunks + 1, 4)
        return CHUNK * self.patch_bytes * part.down.padded * (part.across.padded * pitch + slack)


class GateSizes(NamedTuple):
    terms: int
    """Of each channel's sum."""
    hidden: int
    """In chunks."""
    endings: tuple[float, float]
    arithmetics: tuple[Arithmetic, Arithmetic]


class Chain(NamedTuple):
    """All that the settings and their costs depend on."""

    stages: tuple[Stage, ...]
    shape: Shape
    reaches: tuple[tuple[Reach, ...], ...]
    """For the height and for the width."""
    chunks: tuple[int, ...]
    """Of each layer's image, and then of the result."""
    sliced: range
    """Those of them whose channels groups may share out."""
    may_slice: bool
    load_cost: float
    """Instructions for a vector of the first image."""
    gate: GateSizes | None
    lanes: int
    """The channels of such a vector."""

    @property
    def is_float(self) -> bool:
        return self.stages[0].arithmetic is not Arithmetic.FP16

    @property
    def element_bytes(self) -> int:
        return 4 if self.is_float else 2

    @property
    def ends_dense(self) -> bool:
        return not self.stages[-1].is_depthwise

    def slice_of(self, slices: int) -> int:
        """In chunks. A last dense layer takes them in pairs."""
        chunks = self.chunks[self.sliced[0]]
        return chunks if slices == 1 else round_up(ceil_div(chunks, slices), 1 + self.ends_dense)


def chain_for(task: Task) -> Chain:
    """Raises Refusal."""
    if Chain not in task.notes:
        task.notes[Chain] = _chain_of(layers_of(task), gate_of(task))
    chain: Chain = task.notes[Chain]
    return chain


def _chain_of(layers: Sequence[Layer], gate: Gate | None) -> Chain:
    last = first = len(layers) - (not layers[-1].is_depthwise)
    while first and layers[first - 1].is_depthwise:
        first -= 1
    image, is_separable = layers[0].image, [x.is_depthwise for x in layers] == [True, False]
    lanes = 16 // layers[0].dtype.itemsize if image.shape[3] > 4 else CHUNK
    is_copied = isinstance(image, Memory) and image.dtype == layers[0].dtype and image.shape[3] % lanes == 0
    arithmetics, held = [x.arithmetic for x in layers], {n for layer in layers for n in layer.held}
    splitting = [SPLITTING * x.splits for x in arithmetics] + [0]
    stages = []
    for n, (x, arithmetic) in enumerate(zip(layers, arithmetics, strict=True)):
        copies = 1 + (arithmetic.splits and (n in held or not x.is_bounded))
        ending = _ending(x) + 4 * splitting[n + 1]
        stages.append(Stage(x.window, x.is_depthwise, ending, arithmetic, copies * x.dtype.itemsize))
    loading = 1 if is_copied else 8 + max(1, image.cost) * 3 * lanes / math.gcd(image.shape[3], 4)
    return Chain(
        tuple(stages),
        tuple(map(hint, layers[-1].task.shape)),
        tuple(tuple(_reach(x, axis) for x in layers) for axis in range(2)),
        tuple(ceil_div(n, CHUNK) for n in (layers[0].depth, *(x.channels for x in layers))),
        range(first, last + 1),
        not any(n and first <= n <= last for layer in layers for n in layer.held)
        and not (gate and first == 0 and layers[-1].is_depthwise)
        and not (is_separable and layers[0].task.fp16 and math.prod(layers[-1].task.shape[1:3]) > FEW_PIXELS),
        loading + 4 * splitting[0],
        gate
        and GateSizes(
            gate.pixels,
            hidden_chunks(gate),
            (_ending(gate.squeeze), _ending(gate.excite)),
            (gate.squeeze.arithmetic, gate.excite.arithmetic),
        ),
        lanes,
    )


def hidden_chunks(gate: Gate) -> int:
    """In pairs, since a cluster exchanges less than 64 bytes at half the speed."""
    chunks = ceil_div(gate.squeeze.channels, CHUNK)
    return round_up(chunks, 2) if chunks > 4 else chunks


def _reach(layer: Layer, axis: int) -> Reach:
    window = layer.window
    return Reach(
        layer.image.shape[1 + axis], window.stride[axis], window.padding[axis][0], window.extent(axis)
    )


def _ending(layer: Layer) -> float:
    (epilogue,) = layer.task.outputs
    reads = sum(x.cost for op in epilogue.ops for x in op.inputs if isinstance(x, View) and not x.constant)
    arithmetic = sum(INSTRUCTIONS.get(op.op.name, LOGISTIC) for op in epilogue.ops)
    return 4 * len(epilogue.destinations) + 4 * arithmetic + 7 * reads


class Part(NamedTuple):
    """A group's part of an image."""

    down: Run
    across: Run
    chunks: int

    @property
    def pixels(self) -> int:
        return self.down.pixels * self.across.pixels


def one_pixel(chunks: int) -> Part:
    return Part(Run(1), Run(1), chunks)


class Tiling:
    def __init__(self, chain: Chain, height: int, width: int, slices: int, parts: int, warps: int) -> None:
        self.chain, self.slices, self.warps = chain, slices, warps
        self.grid = ceil_div(chain.shape[1], height), ceil_div(chain.shape[2], width), parts, slices
        self.groups = chain.shape[0] * math.prod(self.grid)
        self.cluster = slices if chain.ends_dense else 1
        chunks, sliced = list(chain.chunks), chain.sliced
        chunks[sliced.start : sliced.stop] = [chain.slice_of(slices)] * len(sliced)
        chunks[-1] = ceil_div(chunks[-1], parts)
        runs = map(runs_of, chain.reaches, chain.shape[1:3], (height, width))
        self.images: list[Part] = list(map(Part, *runs, chunks))
        """Each layer's, and then the result."""
        splits = [0] * (len(chain.stages) - 1) + [slices]
        layers = map(_layer, chain.stages, self.images, self.images[1:], splits, repeat(warps))
        shares, costs, sums, patches = zip(*layers, strict=True)
        self.shares: Sequence[Share] = shares
        gating = self._gate(chain.gate) if chain.gate else ()
        self.cost = Cost(*map(sum, zip(self._loading(), *costs, *gating, strict=True)))
        self.sources: int = self.cluster * self.shares[-1].split
        """How many partial sums each of the last layer's has."""
        self.board_bytes = self._board_bytes()
        self.shared_bytes = sum(patches) + self.board_bytes + self._gate_bytes() + 1024
        self.registers = self.cost.weights + max(*sums, 4 * self.turns) + 8 * len(self.shares)

    def _gate(self, gate: GateSizes) -> list[Cost]:
        own, self.gate_slices = self.images[0].chunks, self.slices if 0 in self.chain.sliced else 1
        squeezing = dense_share(
            1, gate.hidden, own, 1, 1, self.warps, gate.endings[0], self.gate_slices, gate.arithmetics[0]
        )
        exciting = dense_share(1, own, gate.hidden, 1, 1, self.warps, gate.endings[1], 0, gate.arithmetics[1])
        self.gate_shares = squeezing[0], exciting[0]
        vectors, threads = own * CHUNK // LANES, WARP * self.warps
        most = (threads & -threads if gate.terms > MANY_SUMS else WARP) // SIDE_BY_SIDE
        self.gate_team = min(
            most, power_of_two_from(ceil_div(gate.terms, 2)), 1 << max(1, threads // vectors).bit_length() - 1
        )
        """The threads that share a vector's terms."""
        turns, loads = ceil_div(vectors * self.gate_team, threads), ceil_div(gate.terms, self.gate_team)
        instructions = 40 + turns * (8 * loads + 14 * math.log2(self.gate_team))
        summing = Cost(
            instructions, self.warps * instructions, gate.terms * vectors / 4, 0, 2 * turns * loads
        )
        return [summing, squeezing[1], exciting[1]]

    def _loading(self) -> Cost:
        down, across, chunks = first = self.images[0]
        vectors = chunks * CHUNK // self.chain.lanes
        self.copiers, self.turns = _copiers(down.pixels, across.pixels, vectors, self.warps)
        instructions = self.turns * (3 + self.chain.load_cost)
        passes = first.pixels * chunks * self.chain.stages[0].patch_bytes / 16
        return Cost(instructions, self.warps * instructions, passes)

    def _board_bytes(self) -> int:
        if self.sources == 1:
            return 0
        result = self.images[-1]
        return self.sources * (32 * result.pixels * result.chunks // self.cluster + 64)

    def _gate_bytes(self) -> int:
        if not (gate := self.chain.gate):
            return 0
        own, sources = self.images[0].chunks, self.gate_slices * self.gate_shares[0].split
        widening = 48 * (self.chain.element_bytes - 2) * (own + gate.hidden)
        return 3072 + widening + 32 * (own + gate.hidden * (1 + sources))

    @property
    def sums(self) -> int:
        """Of each channel of the result: one for each row of warps, or for each tile."""
        return self.grid[0] * self.grid[1] * (1 if self.joins_sums else self.shares[-1].down)

    @property
    def joins_sums(self) -> bool:
        down = self.shares[-1].down
        return down > 1 and self.grid[0] * self.grid[1] * down > MANY_SUMS

    @property
    def input_bytes(self) -> int:
        first, (down, across) = self.images[0], (x[0].size for x in self.chain.reaches)
        return (
            CHUNK
            * self.chain.element_bytes
            * min(first.down.pixels, down)
            * min(first.across.pixels, across)
            * first.chunks
        )


@functools.lru_cache(1 << 14)
def _layer(stage: Stage, image: Part, result: Part, splits: int, warps: int) -> tuple[Share, Cost, int, int]:
    """Its share and cost, its sums' registers and its patch's bytes. Chains that end alike have the same."""
    window, is_depthwise, ending, arithmetic, _ = stage
    if is_depthwise:
        sharing = depthwise_share if arithmetic is Arithmetic.FP16 else float_depthwise_share
        share, cost = sharing(result.down.pixels, result.across.pixels, result.chunks, window, warps, ending)
    else:
        sizes = result.pixels, result.chunks, image.chunks
        share, cost = dense_share(*sizes, window.taps, window.stride[1], warps, ending, splits, arithmetic)
    registers = (8 if arithmetic.splits else 4) * share.rows_at_once * share.columns * share.places
    return share, cost, registers, round_up(stage.shared_bytes(image), 1024)


@functools.lru_cache(4096)
def _copiers(rows: int, columns: int, vectors: int, warps: int) -> tuple[tuple[int, int, int], int]:
    """Those of the first image that the threads take in one turn, and the turns."""
    left, box = WARP * warps, []
    for size in (vectors, columns, rows):
        box.append(ceil_div(size, ceil_div(size, left)))
        left //= box[-1]
    return (box[2], box[1], box[0]), math.prod(map(ceil_div, (vectors, columns, rows), box))
