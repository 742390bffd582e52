"""The pipeline for floats, whose warpgroups split the input into halves on its way to the tensor cores.

Tensor cores round sums towards zero, so each turn's start from zero and are added outside. Each warpgroup
has one block, and the teams share out a tile's turns.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.kernels.gemm.bulk.float_inputs import InPatches, InRegisters, patch_bytes
from litefuse.kernels.gemm.bulk.halves import STEP, three_products
from litefuse.kernels.gemm.bulk.inputs import Input
from litefuse.kernels.gemm.bulk.results import UNIT, OwnResults, SplitResults, Unit, units_of
from litefuse.kernels.gemm.bulk.schedule import WARPGROUP, Pipeline, Product, Schedule
from litefuse.kernels.gemm.bulk.weights import RUN
from litefuse.kernels.teams import pairwise
from litefuse.lang import Builder, Expr, Variable, clusters
from litefuse.lang.ir import WARP, Lines

SPARE_REGISTERS = 24


@dataclass(frozen=True)
class FloatSchedule(Schedule):
    def registers(self, source: Input) -> int:
        held = source.channels // 2
        if source.taps > 1:  # whole pixels, and their addresses
            held = ceil_div(source.block_lines, WARPGROUP) * source.channels + 20
        return 2 * self.sums + held + SPARE_REGISTERS

    def own_bytes(self, source: Input) -> int:
        """Of shared memory, for the teams' sums and the warpgroups' patches."""
        shares = (self.teams > 1) * self.teams * self.rows * self.columns
        return 4 * shares + self.consumers * patch_bytes(source)

    def shared_bytes(self, source: Input) -> int:
        return super().shared_bytes(source) + self.own_bytes(source)


class FloatPipeline(Pipeline):
    _schedule: FloatSchedule

    def __init__(self, k: Builder, schedule: FloatSchedule, product: Product, grown: float) -> None:
        """`grown` is a factor for each turn's sums."""
        self._grown = grown
        self._alternates = product.input.taps == 1 and schedule.warpgroups > 1
        """Whether warpgroups take turns at the tensor cores. In step, all would leave them idle at once."""
        source, half = product.input, k.capabilities.shared_bytes // 2
        budget = 512 // (2 * schedule.consumers + 1) // 8 * 8
        self._leaves_room = schedule.shared_bytes(source) <= half and schedule.registers(source) <= budget
        """Whether another such group fits beside it."""
        super().__init__(k, schedule, product)
        if self._leaves_room:
            self._registers = budget
        self._halves = InPatches(k, source, schedule.consumers) if source.taps > 1 else InRegisters(k, source)

    def _wanted_registers(self) -> float:
        return 0 if self._leaves_room else self._schedule.registers(self._input) + 32

    def _declare_teams(self) -> None:
        s = self._schedule
        self._shares = self._k.shared(np.float32, s.teams * s.rows * s.columns)

    def _consume(self) -> None:
        k, s = self._k, self._schedule
        own = clusters.uniform(k, k.thread // WARP, self._warps)
        team, block, warp = k.unravel(own, (s.teams, s.warpgroups, 4))
        if self._alternates:
            with k.when(block.equals(s.warpgroups - 1)):
                clusters.named_barrier(k, 2, 8, waits=False)
        for number in self._repeat(self._count()):
            slots = partial(self._slot, *self._tile(number))
            totals = [k.variable(0.0) for _ in range(s.sums)]
            units = shares = units_of([totals], block, warp)
            if s.teams > 1:
                units = self._dealt_out(shares, team)
            k.wait_for_earlier_kernels()
            results: SplitResults | OwnResults
            if s.split > 1:
                results = SplitResults(k, slots, units, self._board, own, self._warps)
            else:
                spare = max(0, self._registers - s.registers(self._input))
                early = int(spare / (16 + 16 * self._product.operand_registers))
                results = OwnResults(k, slots, units, early, constants=True)
            for lap in self._repeat((self._turns - team + s.teams - 1) // s.teams):
                self._take_turn(number * self._turns, lap * s.teams + team, totals, own)
            if s.teams > 1:
                self._add_up(shares, units, team)
            results.write()

    def _take_turn(self, start: Expr, turn: Expr, totals: Sequence[Variable], own: Expr) -> None:
        """The tile's turns are from `start` on in the ring. `own` is this warp's number."""
        k, s = self._k, self._schedule
        (lap, stage), block = divmod(start + turn, s.stages), own // 4 % s.warpgroups
        self._full.wait(stage, lap)
        for halves in self._halves.batches(stage, block, turn if s.resident else stage, own):
            products = three_products(halves.steps, self._weight_lines(halves.weights))
            sums = [k.variable(0.0) for _ in totals]
            if self._alternates:
                clusters.named_barrier(k, 2 + block, 8)
            k.warpgroup_mma(sums, products, adds=False)
            if self._alternates:
                clusters.named_barrier(k, 2 + (block + 1) % s.warpgroups, 8, waits=False)
            k.warpgroup_wait(0, sums)
            factors = [x if self._grown == 1 else x * self._grown for x in halves.factors]
            for i, (total, part) in enumerate(zip(totals, sums, strict=True)):
                total.set(part.get() * factors[i // 2 % 2] + total.get())
        if self._refills:
            self._release(stage)

    def _weight_lines(self, place: Expr) -> list[list[Lines]]:
        """For each step, the high parts and the low ones."""
        first, steps = place * (self._schedule.columns * self._column), self._column // STEP
        starts = [[first + (step * 8 * STEP + part) for part in (0, STEP // 2)] for step in range(steps)]
        return [[Lines(self._b.buffer, x, False, 4 * STEP, 8 * steps) for x in pair] for pair in starts]

    def _dealt_out(self, shares: list[Unit], team: Expr) -> list[Unit]:
        """The units that this warp adds up, of those that the same warp of each team has a share of."""
        k, s, units = self._k, self._schedule, []
        for first in range(0, s.columns // RUN, s.teams):
            run, sums = team + first, [k.variable(0.0) for _ in shares[0].sums]
            units.append(Unit(shares[0].strip, run, sums, run < s.columns // RUN))
        return units

    def _add_up(self, shares: list[Unit], units: list[Unit], team: Expr) -> None:
        k, s = self._k, self._schedule

        def index(unit: Unit, sender: Expr | int, number: int) -> Expr:
            place = (unit.strip * (s.columns // RUN) + unit.run) * s.teams + sender
            return place * UNIT + (number // 4 * WARP + k.thread % WARP) * 4 + number % 4

        for unit in shares:
            for number, value in enumerate([variable.get() for variable in unit.sums]):
                self._shares[index(unit, team, number)] = value
        clusters.named_barrier(k, 1, self._warps)
        for unit in units:
            with k.when(k.value(unit.exists)):
                for number, variable in enumerate(unit.sums):
                    parts = [k.load(self._shares.buffer, index(unit, n, number)) for n in range(s.teams)]
                    variable.set(pairwise(operator.add, parts))
