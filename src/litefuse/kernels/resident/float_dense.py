"""The families of a dense layer in fp32 with resident weights, and of a norm before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.fused.deferred_norm import Deferred
from litefuse.kernels.fused.parts import is_pointwise, unshaped
from litefuse.kernels.gemm.bulk.halves import STEP, are_even
from litefuse.kernels.gemm.operands import TF32
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.resident.float_matmul import (
    CRAMPED,
    LINE,
    ROOMY,
    STRIPS,
    WARPGROUPS,
    FloatMatmul,
    FloatTiling,
)
from litefuse.kernels.resident.float_norm import NormalisingFloatMatmul
from litefuse.kernels.resident.float_weights import MOST_COLUMNS, in_steps
from litefuse.kernels.resident.matmul import Placing
from litefuse.kernels.resident.units import (
    CYCLES_A_MICROSECOND,
    FEW_ROWS,
    SMALL_BUFFERS,
    clusters_at_once,
    insist_on_bulk_copies,
)
from litefuse.kernels.views import Memory
from litefuse.lang import Builder

MOST_REGISTERS, USUAL_COLUMNS = 232, 48
FEW_PRODUCTS = 10e6
"""With fewer, attention's output takes a direct kernel, which doesn't fill the device."""


@dataclass(frozen=True)
class ResidentFloatMma(FloatTiling, Candidate):
    spreads: bool
    name = "resident float mma"
    normalises: ClassVar[bool] = False

    @classmethod
    def _dense(cls, task: Task) -> Task:
        return Deferred.of(task, fp16=False).dense if cls.normalises else task

    @classmethod
    def propose(cls, task: Task) -> Iterator[ResidentFloatMma]:
        capabilities = task.capabilities
        insist_on_bulk_copies(capabilities)
        dense = cls._dense(task)
        insist(dense.op.name == "fully_connected" and is_pointwise(dense), "it takes only dense layers")
        gemm, stored = TF32.insist_on(dense), unshaped(dense.inputs[0])
        weights = gemm.weights
        insist(weights is not None and weights.dtype == np.float32, "the weights aren't constant float32")
        insist(dense.reads_wide is None, "the weights must keep the layout that other plans share")
        is_stored = type(stored) is Memory and stored.dtype == np.float32 and not stored.contents
        insist(is_stored, "the input isn't stored as float32")
        insist(is_fixed(as_gemm(dense).k), "it assumes a fixed depth")
        insist(gemm.k % 4 == 0 and gemm.k >= LINE, "its copies need whole vectors, and a whole line")
        insist(dense.inputs[1].fact(are_even), "some weights are so small that others' inputs would drown")
        for split, down in product((1, 2, 4), sorted({ceil_div(gemm.m, STRIPS * n) for n in (16, 8)})):
            across = max(1, clusters_at_once(capabilities, split) // down)
            least = round_up(ceil_div(gemm.n, across), 8)
            widths = (least, least + 8) if least < MOST_COLUMNS else (USUAL_COLUMNS, MOST_COLUMNS)
            for columns, steps, spreads in product(widths, (2, 4, 6), (False, True)):
                each = cls(ceil_div(gemm.m, STRIPS * down), columns, split, steps, spreads)
                is_idle = (split - 1) * each.turns(gemm.k) * WARPGROUPS * steps * STEP >= gemm.k
                fits = each.shared_bytes(gemm.k) + SMALL_BUFFERS <= capabilities.shared_bytes
                if fits and not is_idle and each._registers(gemm.k) <= MOST_REGISTERS:
                    yield each

    def _registers(self, depth: int) -> int:
        """For the sums and their totals, a turn's inputs, and the epilogue's operands."""
        return 32 + self.columns // 2 * min(2, self.turns(depth)) + 8 * self.steps + 6 * self.normalises

    def _waves(self, dense: Task) -> int:
        gemm = as_gemm(dense).hint
        tiles = ceil_div(gemm.m, STRIPS * self.rows) * ceil_div(gemm.n, self.columns)
        return ceil_div(tiles, clusters_at_once(dense.capabilities, self.split))

    def _should_spread(self, dense: Task) -> bool:
        """Two that spread don't overlap. So in a layer the MLP's don't, and those around attention do.

        Attention's output then fills the device, which keeps the MLP's groups apart too.
        """
        gemm = as_gemm(dense).hint
        is_kept_apart = bool(dense.outputs[0].ops) and gemm.m * gemm.k**2 >= FEW_PRODUCTS
        return gemm.n == gemm.k or (gemm.n > gemm.k and not is_kept_apart)

    def estimate(self, task: Task) -> float:
        """Among a transformer's other layers."""
        dense = self._dense(task)
        depth, waves = as_gemm(dense).k, self._waves(dense)
        turns, results = self.turns(depth), self.owned * self.columns / 1e3
        steps, sent = turns * WARPGROUPS * self.steps, (self.split - 1) * results
        # A group that fits beside one of the kernel before finds its weights there.
        is_early = 2 * self.shared_bytes(depth) < task.capabilities.shared_bytes and waves == 1
        is_late = not is_early or self._registers(depth) > CRAMPED
        each_wave = [
            1,
            steps * ceil_div(self.rows, 8) / 100,
            3 * steps * max(self.columns / 2, 16) / CYCLES_A_MICROSECOND,
            turns,
            (turns - 1) * (self.steps < 4),  # such a turn is shorter than the copy for the next
            self.columns / 100,
            self.split > 1,
            sent,
            results,
            results * (dense.outputs[0].cost - 1),
            ROOMY < self._registers(depth) <= CRAMPED,
            is_late,
            is_late * self.weight_bytes(depth) / 1e5,
        ]
        terms = [self.spreads != self._should_spread(dense), *(waves * x for x in each_wave)]
        return weighted(self.name, terms, task.capabilities)

    def is_default(self, task: Task) -> bool:
        dense = self._dense(task)
        return as_gemm(dense).hint.m >= FEW_ROWS and self._waves(dense) == 1

    def code_size(self, task: Task) -> float:
        return 200 + self.columns * (2 + task.outputs[0].cost)

    def own_weights(self, task: Task) -> Memory | None:
        return in_steps(as_gemm(self._dense(task)))

    def trace(self, task: Task) -> Sequence[Builder]:
        dense = self._dense(task)
        gemm, units = as_gemm(dense), task.capabilities.compute_units
        is_short = gemm.n <= gemm.k and self.turns(gemm.k) * self.steps <= 6
        may_fill = is_fixed(gemm.m) and self._waves(dense) == 1 and self.split <= 2 and units % 2 == 0
        placing = Placing(self.spreads, self.spreads and may_fill and gemm.n <= gemm.k, is_short)
        settings = self, placing, self._registers(gemm.k)
        if self.normalises:
            return [NormalisingFloatMatmul(Deferred.of(task, fp16=False), *settings).trace()]
        return [FloatMatmul(task, *settings).trace()]


class ResidentFloatNorm(ResidentFloatMma):
    name = "resident float norm"
    normalises = True
