"""The family's settings, and what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from litefuse._support.numeric import ceil_div
from litefuse.ir.sizes import is_fixed
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.gemm.bulk.cost import CYCLES, usable_units
from litefuse.kernels.gemm.bulk.halves import STEP
from litefuse.kernels.gemm.halo import COLUMNS, WIDTH, Halo
from litefuse.kernels.gemm.operands import TF32
from litefuse.kernels.gemm.pooling import ConvAndPool, Pooling
from litefuse.kernels.gemm.problem import as_gemm, earns_a_form
from litefuse.kernels.gemm.transposed.schedule import Schedule, Turns
from litefuse.kernels.gemm.transposed.weights import HeldHalves, Layout
from litefuse.kernels.search_space import SearchSpace, combinations, maximum, minimum, where
from litefuse.kernels.views import Memory
from litefuse.lang import Builder

MOST_STEPS, MOST_VECTORS, MOST_LINES = 9, 10, 16
"""A thread holds a turn's weights, its share of a patch, and two sums for each line of the tile."""
CHUNKS, RANKS = (1, 2, 3, 4, 6, 8), (1, 2, 3, 4, 5, 6, 8)
WARPGROUPS = (1, 1), (1, 2), (1, 3), (2, 1), (3, 1)
"""Along the columns, and along the depth."""
MOST_OFFERED = 64
"""Of thousands of settings, which would take long to list."""


def _conv(task: Task) -> Task:
    return task.op.parts[0] if isinstance(task.op, ConvAndPool) else task


def _heights(conv: Task, run: int) -> list[tuple[int, int]]:
    """Rows, and whether they are flat. Only the fewest that reach each count of tiles are of use."""
    found = set[tuple[int, int]]()
    for flat in (0, 1) if run == 1 and Halo(conv, MOST_STEPS).may_be_flat else (0,):
        halo = Halo(conv, MOST_STEPS, flat)
        runs = ceil_div(halo.extent(halo.hint)[0], run)
        fewest = (ceil_div(runs, ceil_div(runs, n)) for n in range(2, MOST_LINES // run + 1))
        found.update((max(2, n * run) * WIDTH, flat) for n in fewest)
    return sorted(found)


@dataclass(frozen=True)
class WarpgroupHalvesMma(Schedule, SearchSpace):
    placed: int
    """Whether the back end is told how its groups start: beside the last kernel's, or only as those end."""
    name = "warpgroup halves mma"

    @classmethod
    def settings(cls, task: Task) -> WarpgroupHalvesMma:
        conv, capabilities = _conv(task), task.capabilities
        insist(capabilities.warpgroup_mma, "the device has no warpgroup MMAs")
        gemm, run = TF32.insist_on(conv), 1 if conv is task else 2
        insist(gemm.k > 2 * STEP and gemm.m > 16 and gemm.n >= 16, "the matmul is too small to stage")
        insist(is_fixed(as_gemm(conv).k), "it assumes a fixed depth")
        insist(gemm.a_cost <= 2, "the input is costly to compute")
        insist(gemm.a_run >= 4, "the input's channels aren't whole vectors")
        insist(as_gemm(conv).is_even, "the weights aren't constant floats of like sizes")
        halo = Halo(conv, MOST_STEPS)
        insist(run == 1 or (halo.window.taps > 1 and gemm.batch == 1), "it pools only after a plain window")
        chunks = ceil_div(halo.channels, STEP)
        most = min(MOST_STEPS // halo.taps, chunks) if halo.taps == halo.window.taps else 1
        turns = chunks * halo.window.taps // halo.taps
        each = cls(
            *combinations(
                _heights(conv, run),
                (COLUMNS, COLUMNS // 2) if 0 < gemm.n % COLUMNS <= COLUMNS // 2 else (COLUMNS,),
                [
                    (across, split, ranks, count)
                    for count, ranks, (across, split) in product(CHUNKS, RANKS, WARPGROUPS)
                    if count <= most
                    and ranks <= max(1, capabilities.clusters)
                    and split * ranks <= ceil_div(turns, count)
                    and (across - 1) * COLUMNS // 2 < gemm.n
                ],
                (0, 1),
            )
        )
        halo = each._halo(task)
        each = each.only(
            ((each.across - 1) * each.columns < gemm.n)
            & ((each.columns == COLUMNS) | (each.split * each.ranks == 1))
            & (each.ranks <= each.rows // (WIDTH * run) + 2)
            & (each.vectors(halo) <= MOST_VECTORS)
            & (each.registers(halo) <= each.most_registers)
            & (each.shared_bytes(halo, run) <= capabilities.shared_bytes)
        )
        return each.only(np.argsort(each.microseconds(task), kind="stable")[:MOST_OFFERED])

    def _halo(self, task: Task) -> Halo:
        return Halo(_conv(task), MOST_STEPS, self.flat)

    def terms(self, task: Task) -> list[float]:
        conv, halo, units = _conv(task), self._halo(task), task.capabilities.compute_units
        gemm, steps, all_turns = as_gemm(conv).hint, halo.taps * self.chunks, self.turns(halo)
        shares, warpgroups, vectors = self.split * self.ranks, self.split * self.across, self.vectors(halo)
        tiles = gemm.batch * halo.tiles(self.rows) * ceil_div(gemm.n, self.columns * self.across)
        per_unit = ceil_div(tiles, maximum(1, usable_units(self.ranks, units) // self.ranks))
        # A grid that seems to fit the device gets shared memory for one group a unit.
        room = where(tiles * self.ranks > units, 512 // (warpgroups * (self.registers(halo) + 40)), 1)
        resident = minimum(
            per_unit, maximum(where(warpgroups > 1, 1, 1 + (tiles * self.ranks > units)), room)
        )
        waves, turns = ceil_div(per_unit, resident), ceil_div(all_turns, shares)
        unit_turns = per_unit * self.across * ceil_div(all_turns, self.ranks)
        multiplying = steps * (0.5 + self.columns / COLUMNS) * maximum(self.rows, 32) / CYCLES
        loading = gemm.a_cost * (3 if gemm.taps > halo.window.taps else 1)
        working = (
            80 + vectors * (32 + 3 * loading) + self.rows * self.columns / COLUMNS + 9 * steps
        ) / CYCLES
        fetched = 4 * STEP * (steps * COLUMNS * self.across + halo.pixels(self.rows) * self.chunks) / 1e5
        # A warpgroup's own work takes twice as long while another's MMAs run.
        slowed = working * where(warpgroups * resident > 1, 3.5, 2)
        busy, alone = unit_turns * (multiplying + working), waves * turns * (multiplying + slowed + 0.25)
        from_cache, results = tiles * all_turns * fetched / 54, self.rows * self.columns * self.across / 1e4
        weights = gemm.batch * gemm.n * gemm.k / 1e6
        return [
            1,
            (busy**4 + alone**4 + from_cache**4 + weights**4) ** 0.25,
            unit_turns * multiplying,
            unit_turns * working,
            waves * turns,
            from_cache,
            weights,
            per_unit * self.split * fetched,
            waves - 1,
            working,
            per_unit * results / self.ranks,
            waves * results / (shares * self.across) * (2 + conv.outputs[0].cost + self.flat),
            shares > 1,
            per_unit * results * self.split * (shares > 1),
            self.ranks > 1,
            per_unit * results * self.split * (self.ranks > 1),
            (self.across > 1) * waves * turns * working,
            tiles * results / 100 * (self.across > 1),
            warpgroups == 1,
            self.placed != (warpgroups == 1),
            conv.has_company * tiles * self.ranks * warpgroups / units,
        ]

    def microseconds(self, task: Task) -> float:
        return weighted(self.name, self.terms(task), task.capabilities)

    def is_default(self, task: Task) -> bool:
        return earns_a_form(_conv(task))

    def code_size(self, task: Task) -> float:
        return 600 + 5 * self.rows

    def _weights(self, task: Task) -> HeldHalves:
        gemm, halo = as_gemm(_conv(task)), self._halo(task)
        assert gemm.weights
        layout = Layout(gemm.batch, gemm.n, halo.window.taps, halo.channels, self.columns // 4)
        return HeldHalves(gemm.weights, layout)

    def own_weights(self, task: Task) -> Memory:
        return self._weights(task).memory

    def trace(self, task: Task) -> Sequence[Builder]:
        k = Builder(task.capabilities, spends_registers=True)
        if self.placed:
            k.leaves_room, k.starts_late = self.across * self.split == 1, self.across * self.split > 1
        pooling = Pooling(*task.op.parts) if isinstance(task.op, ConvAndPool) else None
        Turns(k, self, _conv(task), self._halo(task), self._weights(task), pooling).trace()
        return [k]
