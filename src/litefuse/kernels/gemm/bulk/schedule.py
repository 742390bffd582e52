"""The kernel: a producer warp fills a ring of stages, and teams of warpgroups take the tiles in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from litefuse._support.numeric import ceil_div
from litefuse.ir.sizes import smaller
from litefuse.kernels.gemm.bulk.boxed import ResultBoxes, Tensors
from litefuse.kernels.gemm.bulk.inputs import BLOCK, Input
from litefuse.kernels.gemm.bulk.results import (
    Board,
    OwnResults,
    SplitResults,
    UnitSlot,
    board_bytes,
    own_columns,
    units_of,
)
from litefuse.kernels.search_space import where
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space, Variable, clusters
from litefuse.lang.cluster_ir import Element
from litefuse.lang.ir import WARP, Lines

STEP_BYTES = 32
"""The depth of one MMA."""
WARPGROUP = 4 * WARP
PRODUCER_REGISTERS, SPARE_REGISTERS = 40, 40
"""The second are what a thread needs beside its sums."""
EARLY_BYTES = 16 << 10


@dataclass(frozen=True)
class Schedule:
    rows: int
    """Of a tile, as are `columns`."""
    columns: int
    warpgroups: int
    """Of one team. They share out a tile's rows."""
    teams: int
    """While one multiplies, the others write their results."""
    stages: int
    resident: int
    """Whether a group loads all its weights once, and keeps to their columns."""
    split: int
    """The groups of a cluster that share out one tile's turns."""
    sharing: int
    """The groups of a cluster that each fetch a part of the weights for all."""
    per_unit: int
    """The groups on each compute unit, which then take several tiles. With none, each tile has a group."""
    box_bytes: int
    """Of each result, if they leave through shared memory."""

    @property
    def sums(self) -> int:
        """Of one thread."""
        return self.rows * self.columns // (self.warpgroups * WARPGROUP)

    @property
    def consumers(self) -> int:
        return self.warpgroups * self.teams

    @property
    def even_registers(self) -> int:
        """Each thread's, if the producer has as many. Each of four schedulers has a quarter of them."""
        return where(self.consumers == 1, 248, 512 // (self.consumers + 1) // 8 * 8)

    @property
    def most_registers(self) -> int:
        """Each consumer thread's, if a warpgroup of producers gives up most of its own."""
        handed = ((self.consumers + 1) * self.even_registers - PRODUCER_REGISTERS) // self.consumers // 8 * 8
        return where(self.consumers == 1, 248, handed)

    def shared_bytes(self, source: Input) -> int:
        weights = (
            where(self.resident, source.turns, self.stages) * self.columns * source.taps * source.line_bytes
        )
        results = board_bytes(self.rows, self.columns, self.split)
        results += self.box_bytes * self.teams * self.rows * self.columns
        return self.stages * source.stage_bytes + weights + results


class Product(NamedTuple):
    """What is multiplied. Only this knows the operands' type."""

    input: Input
    weights: Memory
    """In a `SwizzledLayout`."""
    start: Callable[[Expr], Expr]
    """What a column's sums start from. As a bias, it is loaded long before the epilogue would need it."""
    slot: Callable[[Expr, Expr, Expr, Expr], UnitSlot]
    """By the tile of rows, a thread's first row in it, its first column, and whether it is wanted."""
    operand_registers: float
    """What the epilogue loads from tensors for each sum."""
    boxed: Tensors | None = None
    """If the copy engine is to write the results."""


class Pipeline:
    def __init__(self, k: Builder, schedule: Schedule, product: Product) -> None:
        self._k, self._schedule, self._product, self._input = k, schedule, product, product.input
        s, weights = schedule, product.weights
        self._across, size = weights.shape[1] * 8 // s.columns, s.split * s.sharing
        self._jobs = ceil_div(self._input.tiles, s.sharing) * self._across
        """Each is one tile for every group that shares."""
        self._clusters = clusters_for(s, self._jobs, self._across, k.capabilities.compute_units)
        wanted = self._wanted_registers()
        self._moves_registers = wanted > s.even_registers < s.most_registers and s.per_unit < 2
        self._registers = (
            s.most_registers if self._moves_registers else s.even_registers // max(1, s.per_unit)
        )
        self._warps = 4 * s.consumers
        threads = WARP * self._warps + (WARPGROUP if self._moves_registers else WARP)
        self._first_job, rank = k.grid(threads, self._clusters, size)
        self._cluster = clusters.Cluster(k, size)
        self._sharer, part = divmod(rank, s.split)
        each, extra = divmod(self._input.turns, s.split)
        self._fewest_turns, self._first_turn = each, part * each + k.min(part, extra)
        self._turns = k.select(part < extra, k.value(each + 1), each) if extra else k.value(each)

        self._input.declare(k, s.stages)
        self._weights = k.parameter(weights, weights.dtype, weights.size, Space.CONSTANT)
        self._column = self._input.taps * self._input.channels
        """One column's weights in a turn."""
        self._b = k.shared(weights.dtype, (each if s.resident else s.stages) * s.columns * self._column)
        self._full = clusters.Barriers(k, s.stages, 1)
        self._refills = bool(s.per_unit or s.sharing > 1 or s.stages < each + bool(extra))
        if self._refills:
            self._empty = clusters.Barriers(k, s.stages, 4 * s.warpgroups * s.sharing)
        if s.teams > 1:
            self._declare_teams()
        if s.split > 1:
            self._board = Board(k, self._cluster, product.start(k.value(0)).type.dtype, s.rows, s.columns)
        self._boxes = product.boxed and ResultBoxes(
            k, product.boxed, s.teams * s.rows, s.columns, self._warps
        )

    def _wanted_registers(self) -> float:
        return self._schedule.sums * (1 + self._product.operand_registers) + SPARE_REGISTERS

    def _declare_teams(self) -> None:
        self._may_start = clusters.Barriers(self._k, self._schedule.teams, 4 * self._schedule.warpgroups)

    def trace(self, has_company: bool) -> None:
        """Without other branches' kernels to share it with, a group takes a compute unit for itself.

        Groups are placed while earlier kernels still hold some units, and would else crowd onto the rest.
        """
        k, s, moves = self._k, self._schedule, self._moves_registers
        if not has_company:
            k.start_next_kernel()
            k.spreads = True
        if s.sharing > 1:
            self._cluster.barrier(releases=False)
        else:
            k.barrier()
        if s.split > 1:
            self._cluster.arrive(releases=False)
        with clusters.role(k, self._warps, 4 if moves else 1, PRODUCER_REGISTERS if moves else None):
            with k.when(
                clusters.uniform(k, k.thread // WARP).equals(self._warps) if moves else k.value(True)
            ):
                self._produce(has_company)
            if s.split > 1:
                self._cluster.wait()
        with clusters.role(k, 0, self._warps, self._registers if moves else None):
            if s.split > 1:
                self._cluster.wait()
            self._consume()

    def _count(self) -> Expr:
        """This group's tiles."""
        if not self._schedule.per_unit:
            return self._k.value(1)
        return (self._k.value(self._jobs) - self._first_job + self._clusters - 1) // self._clusters

    def _tile(self, number: Expr) -> tuple[Expr, Expr]:
        """Which tile of rows this group's so manyth is, and its first column."""
        down, across = divmod(self._first_job + number * self._clusters, self._across)
        return down * self._schedule.sharing + self._sharer, across * self._schedule.columns

    def _repeat(self, count: Expr) -> Iterator[Expr]:
        return self._k.range(count.value) if count.is_constant else self._k.repeat(count)

    def _load_weights(self, left: Expr, turn: Expr, place: Expr, barrier: Element) -> None:
        s, strips = self._schedule, self._product.weights.shape[1]
        count = s.columns * self._column // s.sharing
        start = Element(self._weights, (turn * strips * 8 + left) * self._column + self._sharer * count)
        ranks = (1 << s.sharing) - 1 if s.sharing > 1 else None
        index = (place * s.sharing + self._sharer) * count
        clusters.bulk_copy(self._k, self._b, index, start, count, barrier, ranks)

    def _produce(self, has_company: bool) -> None:
        k, s, source, full = self._k, self._schedule, self._input, self._full
        weight_bytes = s.columns * source.taps * source.line_bytes
        input_bytes, (_, left) = source.copied_lines * source.line_bytes, self._tile(k.value(0))
        # Most groups start only as the last kernel's end, and a large ring's weights would delay the input.
        is_large = s.shared_bytes(source) > k.capabilities.shared_bytes // 2
        early = min(
            s.stages, self._fewest_turns, ceil_div(EARLY_BYTES, weight_bytes) if is_large else s.stages
        )
        for turn in k.range(early):  # while an earlier kernel still runs
            full.arrive(turn, input_bytes + weight_bytes)
            self._load_weights(left, self._first_turn + turn, turn, full[turn])
        k.wait_for_earlier_kernels()
        if has_company:  # a kernel that only waits would keep the other branches off its units
            k.start_next_kernel()
        for number in self._repeat(self._count()):
            tile, left = self._tile(number)
            for turn in self._repeat(self._turns):
                position = number * self._turns + turn
                lap, stage = divmod(position, s.stages)
                with k.when(position >= early):
                    if self._refills:
                        self._empty.wait(stage, lap - 1)
                    needs_weights = number < 1 if s.resident else k.value(True)
                    with k.when(needs_weights):
                        full.arrive(stage, input_bytes + weight_bytes)
                        place = turn if s.resident else stage
                        self._load_weights(left, self._first_turn + turn, place, full[stage])
                    with k.when(~needs_weights):
                        full.arrive(stage, input_bytes)
                source.load(tile, self._first_turn + turn, stage, full[stage])
        if s.sharing > 1:  # the group must live until the others' last arrivals have come
            for later in k.range(s.stages):
                lap, stage = divmod(self._count() * self._turns + later, s.stages)
                self._empty.wait(stage, lap - 1)

    def _consume(self) -> None:
        k, s = self._k, self._schedule
        own = clusters.uniform(k, k.thread // WARP, self._warps)
        team, warpgroup, warp = k.unravel(own, (s.teams, s.warpgroups, 4))
        count, blocks = self._count(), s.rows // s.warpgroups // BLOCK
        for lap in self._repeat((count - team + s.teams - 1) // s.teams):
            number = lap * s.teams + team
            tile, left = self._tile(number)

            slots = partial(self._slot, tile, left)
            starts = [self._product.start(left + column) for column in own_columns(k, s.columns)]
            k.start_loads(starts)
            starts = [k.select(self._first_turn < 1, x, 0) for x in starts]
            sums = [[k.variable(x) for x in starts] for _ in range(blocks)]
            k.wait_for_earlier_kernels()
            units = units_of(sums, warpgroup * blocks, warp)
            results: SplitResults | OwnResults | ResultBoxes
            if self._boxes:
                results = self._boxes
                results.start((tile * s.rows, left), team * s.rows, own, lap, units)
            elif s.split > 1:
                results = SplitResults(k, slots, units, self._board, own, self._warps)
            else:
                spare = self._registers - s.sums - SPARE_REGISTERS
                results = OwnResults(
                    k, slots, units, int(spare / max(16 * self._product.operand_registers, 1))
                )
            if s.teams > 1:
                self._may_start.wait(team, k.select(team < 1, lap - 1, lap))
            self._multiply(number * self._turns, warpgroup * blocks, sums, team)
            results.write()
        if self._boxes:
            self._boxes.finish()

    def _slot(self, tile: Expr, left: Expr, row: Expr, column: Expr, wanted: Expr) -> UnitSlot:
        return self._product.slot(tile, row, left + column, wanted)

    def _multiply(
        self, start: Expr, first_block: Expr, sums: Sequence[Sequence[Variable]], team: Expr
    ) -> None:
        """One tile's turns, from this position in the ring on."""
        k, s, source = self._k, self._schedule, self._input
        step = STEP_BYTES // self._b.buffer.dtype.itemsize
        for turn in self._repeat(self._turns):
            lap, stage = divmod(start + turn, s.stages)
            self._full.wait(stage, lap)
            place = (turn if s.resident else stage) * (s.columns * self._column)
            for block, own in enumerate(sums):
                pairs = []
                for tap in range(source.taps):
                    a, at = source.lines(stage, first_block + block, tap), place + tap * 8 * source.channels
                    for depth in range(0, source.channels, step):
                        b = Lines(self._b.buffer, at + depth, False, source.line_bytes, 8 * source.taps)
                        pairs.append((a._replace(start=a.start + depth), b))
                k.warpgroup_mma(own, pairs)
            if self._refills and not (is_later := turn > 0).is_false:
                k.warpgroup_wait(len(sums), [])
                with k.when(is_later):
                    self._release((start + turn - 1) % s.stages)
        if s.teams > 1:
            self._may_start.arrive((team + 1) % s.teams)
        k.warpgroup_wait(0, [variable for own in sums for variable in own])
        if s.per_unit or s.sharing > 1:
            self._release((start + self._turns - 1) % s.stages)

    def _release(self, stage: Expr) -> None:
        sharing = self._schedule.sharing
        for rank in range(sharing):
            self._empty.arrive(stage, rank=rank if sharing > 1 else None)


def clusters_for(schedule: Schedule, jobs: int, across: int, compute_units: int) -> int:
    """A group that takes several tiles keeps to its columns."""
    if not schedule.per_unit:
        return jobs
    most = max(1, schedule.per_unit * compute_units // schedule.sharing // across)
    return smaller(most, jobs // across) * across
