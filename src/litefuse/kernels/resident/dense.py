"""The families of a dense layer with resident weights, and of a norm before it: their settings and times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np

from litefuse._support.numeric import ceil_div, round_up
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import running, weighted
from litefuse.kernels.fused.deferred_norm import Deferred
from litefuse.kernels.fused.parts import is_pointwise, unshaped
from litefuse.kernels.gemm.operands import FP16
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.resident.matmul import Matmul, Placing, Tiling
from litefuse.kernels.resident.norm import NormalisingMatmul, helpers_for
from litefuse.kernels.resident.units import (
    CYCLES_A_MICROSECOND,
    FEW_ROWS,
    SMALL_BUFFERS,
    clusters_at_once,
    insist_on_bulk_copies,
)
from litefuse.kernels.resident.weights import LINE, Squares, Strips, form_for, in_squares
from litefuse.kernels.views import Memory, View
from litefuse.lang import Builder

WARPGROUPS = (1, 1), (2, 1), (3, 1), (1, 2), (2, 2)
"""Down and across."""
MOST_ROWS, MOST_STAGES, FEWEST_STAGES = 128, 12, 3
HEIGHTS_OFFERED = 3
"""The least bands that leave each group a compute unit."""
NEARLY_FULL = 0.85
SHORT_MICROSECONDS = 1.5
"""The next kernel takes as long to start and to fetch its weights."""


@dataclass(frozen=True)
class ResidentMma(Tiling, Candidate):
    name = "resident mma"
    splits: ClassVar[Sequence[int]] = (1, 2, 4)

    @classmethod
    def _dense(cls, task: Task) -> Task:
        return task

    @classmethod
    def propose(cls, task: Task) -> Iterator[ResidentMma]:
        insist_on_bulk_copies(task.capabilities)
        dense = cls._dense(task)
        insist(dense.op.name == "fully_connected" and is_pointwise(dense), "it takes only dense layers")
        gemm, stored = FP16.insist_on(dense), unshaped(dense.inputs[0])
        insist(gemm.weights is not None, "the weights aren't constant floats")
        is_stored = type(stored) is Memory and stored.dtype == np.float16 and not stored.contents
        insist(is_stored, "the input isn't stored as fp16")
        insist(is_fixed(as_gemm(dense).k), "it assumes a fixed depth")
        insist(gemm.k % 8 == 0 and gemm.k >= LINE, "its copies need whole vectors, and a whole line")
        insist(gemm.n % 16 == 0 or form_for(gemm) is not Strips, "its copies need pairs of whole strips")
        for (down, across), split in product(WARPGROUPS, cls.splits):
            most = clusters_at_once(task.capabilities, split) // ceil_div(gemm.n, LINE * across)
            if most and ceil_div(gemm.k, LINE) % split == 0:
                least = round_up(ceil_div(gemm.m, most * down), 8)
                heights = (x for x in range(least, MOST_ROWS + 1, 8) if (x - 8) * down < gemm.m)
                for rows in list(heights)[:HEIGHTS_OFFERED]:
                    yield from cls(rows, down, across, split, 1, 1)._staged(dense)

    def _staged(self, dense: Task) -> Iterator[ResidentMma]:
        """With all of the depth at once if that fits, and with rings in all or half of the shared memory."""
        if not self._has_registers(dense):
            return
        depth, whole = as_gemm(dense).k, dense.capabilities.shared_bytes
        for lines in (1, 2, 3):
            each = replace(self, lines=lines)
            if lines > 1 and depth % (lines * LINE * self.split):
                continue
            room = [(x - SMALL_BUFFERS - self.board_bytes) // each.stage_bytes for x in (whole, whole // 2)]
            for stages in sorted({min(x, MOST_STAGES, each.turns(depth)) for x in room}):
                if stages >= min(max(FEWEST_STAGES, lines + 1), each.turns(depth)):
                    yield replace(each, stages=stages)

    @property
    def _all_warps(self) -> int:
        return self.warps + 1

    def _has_registers(self, dense: Task) -> bool:
        """For the sums and the epilogue's operands. Each of four schedulers has a quarter of them."""
        operands = [x for each in dense.outputs[0].ops for x in each.inputs if isinstance(x, View)]
        loads = sum(x.cost for x in operands if np.prod(x.shape[:-1]) != 1)
        wanted = 32 + self.rows / 2 * (1 + loads / 2 / self.split)
        return self._all_warps <= 32 and wanted <= min(255, 512 // ceil_div(self._all_warps, 4) // 8 * 8)

    def estimate(self, task: Task) -> float:
        """Among a transformer's other layers."""
        dense, capabilities = self._dense(task), task.capabilities
        turns, weights = self.turns(as_gemm(dense).k), 2 * LINE * LINE * self.across * self.lines
        # A group that fits beside one of the kernel before finds its first weights there.
        early = self.stages * (2 * self.shared_bytes < capabilities.shared_bytes)
        fetched = [turns * self.stage_bytes / 1e5, -early * weights / 1e5]
        cycles = max(self.rows / 2, 16 + self.rows / 4)  # few rows wait for the weights to be read
        multiplying = turns * self.lines * self.warps * cycles / CYCLES_A_MICROSECOND
        fetching = running("resident fetch", fetched, capabilities)
        if self.stages < turns:  # a stage is away for a round trip, and while it is multiplied
            waits = [turns, turns / self.stages, multiplying / self.stages]
            fetching = max(
                running("resident ring", [*fetched, turns], capabilities),
                running("resident ring's waits", waits, capabilities),
            )
        shorter, longer = sorted((fetching, multiplying))
        results = self.rows * self.warps / 800 / self.split / self.down**0.4
        terms = [
            1,
            not early or self.stages < turns,
            longer,
            shorter,
            shorter / turns,
            self.warps / 10,
            min(turns, 4),
            turns,
            self.split > 1,
            self.board_bytes / 1e5,
            results,
            results * len(dense.outputs[0].ops),
        ]
        return weighted(self.name, terms, capabilities)

    def is_default(self, task: Task) -> bool:
        return as_gemm(self._dense(task)).hint.m >= FEW_ROWS

    def own_weights(self, task: Task) -> Memory | None:
        gemm = as_gemm(self._dense(task))
        return in_squares(gemm) if form_for(gemm) is Squares else None

    def _placing(self, task: Task) -> Placing:
        """Two kernels that spread do not overlap, so only one that widens its rows does."""
        gemm, capabilities = as_gemm(self._dense(task)), task.capabilities
        widens = gemm.n > gemm.k
        groups = ceil_div(gemm.hint.m, self.rows * self.down) * ceil_div(gemm.n, LINE * self.across)
        # An MLP's second layer has as many groups as its first. Of nearly a full grid, few may double up.
        is_first = widens and bool(self._dense(task).outputs[0].ops) and self.split == 1
        overlaps = 2 * self.shared_bytes < capabilities.shared_bytes
        is_nearly_full = is_fixed(gemm.m) and groups > NEARLY_FULL * capabilities.compute_units
        fills = is_first and overlaps and is_nearly_full
        length = self.estimate(task) - capabilities.launch_microseconds
        is_short = not widens and self.split == 1 and length < SHORT_MICROSECONDS
        return Placing(widens, fills, is_short)

    def trace(self, task: Task) -> Sequence[Builder]:
        return [Matmul(task, self, self._placing(task)).trace()]


class ResidentNorm(ResidentMma):
    name = "resident norm"
    splits = (1,)

    @classmethod
    def _dense(cls, task: Task) -> Task:
        return Deferred.of(task).dense

    @property
    def _all_warps(self) -> int:
        return super()._all_warps + self.down * helpers_for(self)

    def trace(self, task: Task) -> Sequence[Builder]:
        return [NormalisingMatmul(Deferred.of(task), self, self._placing(task)).trace()]
