"""One row by a matrix, as in decoding a token. Its time is that of reading the weights, and of a launch.

A group takes a few strips of 16 columns, and its warps share out the depth. They load their first weights
while the kernel before still runs. The row goes from memory to the tensor cores with no staging: each lane
holds two of 64 depths, and offers them to the step that they belong to, in a column of its own. The eight
columns' sums are added at the end.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div, power_of_two_from, round_up
from litefuse.ir.ops.rows import LayerNorm
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.problem import Gemm
from litefuse.kernels.packed.layers import Layers
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.lang import Builder, Expr, Type
from litefuse.lang.ir import WARP

STRIP, RUN = 16, 2 * WARP
"""Columns, and depths."""
MOST_RUNS = 32
"""Of one warp, counted for each of its strips. Its code is unrolled."""
SPREAD_WARPS = 16
"""From so many on, two groups that share a compute unit slow each other down."""


def _turn(gemm: Gemm) -> int:
    """The depths that a warp takes at a time."""
    return max(RUN, gemm.packed.layout.depths) if gemm.packed else RUN


def _bits(gemm: Gemm) -> int:
    return gemm.packed.layout.integers.bits if gemm.packed else 16


def _first_depth(gemm: Gemm, register: Expr, quarter: Expr) -> Expr:
    """Which two of a run's depths a thread has in one of its 8 registers, as the weights' layout has it."""
    if gemm.packed:
        return register * 8 + quarter * 2
    return register // 4 * 32 + quarter * 8 + register % 4 * 2


@dataclass(frozen=True)
class Matvec(SearchSpace):
    strips: int
    """Of each matmul."""
    split: int
    """Warps along the depth."""
    ahead: int
    """Turns whose weights are in flight."""
    name = "matvec"

    @classmethod
    def settings(cls, task: Task) -> Matvec:
        layers = Layers(task)
        gemm, *others = layers.gemms
        insist(is_fixed(gemm.m) and gemm.m == 1 and gemm.batch == 1, "it takes one row")
        for x in layers.gemms:
            FP16.insist_on(x.task)
            insist(x.has_weights, "the weights aren't constant")
        insist(task.capabilities.fragments, "it loads weights as fragments, whose layout is opaque here")
        insist(all(_bits(x) == _bits(gemm) for x in others), "the two layers' weights differ in type")
        insist(gemm.k >= RUN, "the matmul is too shallow")
        count = ceil_div(gemm.k, _turn(gemm))
        splits = sorted({ceil_div(count, ceil_div(count, n)) for n in (1, 2, 4, 8, 10, 16, 32)})
        strips, split, most = combinations((1, 2, 4), splits, (2, 4, 8, 16))
        turns = ceil_div(count, split)
        each = cls(strips, split, minimum(most, turns))
        runs = turns * strips * len(layers.gemms) * _turn(gemm) // RUN
        return each.only(
            ((most == 2) | (most < 2 * turns))  # or it is the same twice
            & (runs <= MOST_RUNS)
            & (STRIP * strips <= minimum(WARP * split, 2 * gemm.n + STRIP))
            & (WARP * split <= task.capabilities.max_threads)
            & (each._registers(layers) <= minimum(168, 65536 // round_up(WARP * split, 128)))
        )

    def _turns(self, gemm: Gemm) -> int:
        return ceil_div(gemm.k, _turn(gemm) * self.split)

    def _registers(self, layers: Layers) -> int:
        gemm, strips = layers.gemms[0], self.strips * len(layers.gemms)
        runs = _turn(gemm) // RUN
        weights = self.ahead * strips * runs * (_bits(gemm) + 2 * (_bits(gemm) < 8))
        return 28 + weights + 4 * strips + self._turns(gemm) * runs * (3 if layers.norm else 1)

    def is_default(self, task: Task) -> bool:
        """A classifier's last layer in floats stays with the general families."""
        layers = Layers(task)
        gemm, norm = layers.gemms[0], layers.norm and layers.norm.op
        is_rms = isinstance(norm, LayerNorm) and not norm.centres
        is_narrow = gemm.packed is not None or (gemm.weights is not None and gemm.weights.dtype == np.float16)
        return is_narrow or is_rms or len(layers.gemms) > 1

    def work(self, task: Task) -> Work:
        layers = Layers(task)
        gemm, strips = layers.gemms[0], self.strips * len(layers.gemms)
        turns, bits = self._turns(gemm), _bits(gemm)
        runs, has_blocks = turns * _turn(gemm) // RUN, bool(gemm.packed and gemm.packed.has_blocks)
        each_run = 12 + 14 * bool(layers.norm) + strips * (4 + 40 * (bits < 16) + 16 * has_blocks)
        instructions = 50 + 10 * strips + (40 + self.split) * bool(layers.norm) + runs * each_run
        return Work(
            groups=ceil_div(gemm.n, STRIP * self.strips),
            threads=WARP * self.split,
            registers=self._registers(layers) - 24,
            round_trips=turns / self.ahead,
            loads=runs * (1 + bool(layers.norm) + strips * (bits / 4 + has_blocks)),
            instructions=instructions,
            code=instructions,
            group_bytes=strips * STRIP * gemm.k * bits / 8,
            mmas=4 * runs * strips,
            barriers=1 + bool(layers.norm),
        )

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def trace(self, task: Task) -> Sequence[Builder]:
        layers = Layers(task)
        gemm, width = layers.gemms[0], STRIP * self.strips
        # The projections around attention are too short to hide the next kernel's start. The others end the
        # queue of kernels that have started, which would else crowd onto a few units.
        is_short = len(layers.gemms) == 1 and gemm.k <= gemm.n
        k = Builder(task.capabilities, streams_constants=True, launches_early=is_short)
        zero = k.value(0)
        (group,) = k.grid(WARP * self.split, ceil_div(gemm.n, width))
        warp, line, quarter = k.unravel(k.thread, (self.split, 8, 4))
        turn, turns = _turn(gemm), self._turns(gemm)
        starts = [(i * self.split + warp) * turn + run for i in range(turns) for run in range(0, turn, RUN)]
        strips = [(each.b(), group * width + i * STRIP) for each in layers.gemms for i in range(self.strips)]

        def fragments(start: Expr) -> list[list[Expr]]:
            """For each strip, the registers of a run's four steps."""
            depths = [start + _first_depth(gemm, k.value(register), quarter) for register in range(8)]
            return [
                [
                    k.half2(*(b(k, zero, left + lower + line, depth + odd) for odd in range(2)))
                    for depth, lower in product(depths, (0, 8))
                ]
                for b, left in strips
            ]

        weights = list(map(fragments, starts))
        by_run = [[x for strip in run for x in strip] for run in weights]
        ahead = self.ahead * turn // RUN
        result = layers.result(k, zero, group * width + k.thread % width, k.thread < width)
        k.prefetch([*(x for run in by_run[:ahead] for x in run), *result.operands])
        depths = [start + _first_depth(gemm, line, quarter) + odd for start in starts for odd in range(2)]
        row = layers.row(k, depths, result.operands)

        # A lone strip takes turns between two sets of sums, since each MMA waits for the one before.
        chains = 2 if len(strips) == 1 else 1
        sums = [[[k.variable(0.0) for _ in range(4)] for _ in range(chains)] for _ in strips]
        for number, run in enumerate(weights):
            pair = k.half2(*row[2 * number : 2 * number + 2])
            for step in range(4):
                own = [k.select(line.equals(2 * step + i), pair, k.constant(0, Type.HALF2)) for i in range(2)]
                for totals, registers in zip(sums, run, strict=True):
                    k.mma(totals[step % chains], registers[4 * step : 4 * step + 4], own)
            k.start_loads(x for later in by_run[number + ahead : number + ahead + 1] for x in later)

        shares = [
            pairwise(operator.add, [x.get() for chain in totals for x in chain[lower : lower + 2]])
            for totals, lower in product(sums, (0, 2))
        ]
        pitch = power_of_two_from(self.split) if self.split <= 4 else round_up(self.split, 8) + 4
        k.spreads = is_short and self.split >= SPREAD_WARPS and k.group.high < k.capabilities.compute_units
        board = k.shared(np.float32, len(strips) * STRIP * pitch)
        for number, share in enumerate(combine_in_team(k, shares, operator.add, 4)):
            k.store(board.buffer, (number * 8 + line) * pitch + warp, share, quarter < 1)
        k.barrier()
        with k.when(k.thread < width):
            firsts = [(i * width + k.thread % width) * pitch for i in range(len(layers.gemms))]
            parts = [[k.load(board.buffer, first + i) for i in range(self.split)] for first in firsts]
            result.write([pairwise(operator.add, each) for each in parts])
        return [k]
