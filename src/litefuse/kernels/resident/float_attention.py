"""The family of attention in fp32 on warpgroup MMAs: its settings and times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from litefuse._support.numeric import ceil_div, even_share, round_up
from litefuse.ir.sizes import hint
from litefuse.kernels.attention.problem import Heads, heads_of
from litefuse.kernels.candidate import Candidate, Task, insist
from litefuse.kernels.cost import weighted
from litefuse.kernels.fused.parts import parts_of
from litefuse.kernels.gemm.operands import TF32
from litefuse.kernels.resident.attention import mask_loads
from litefuse.kernels.resident.float_heads import (
    MOST_REGISTERS,
    ROWS,
    STAGING_REGISTERS,
    STEP,
    WARPGROUP,
    Blocking,
    FloatKernel,
    padded,
)
from litefuse.kernels.resident.units import (
    FEW_ROWS,
    SMALL_BUFFERS,
    clusters_at_once,
    insist_on_bulk_copies,
)
from litefuse.lang import Builder

ROOMY = 116
"""Up to so many registers, half of a unit's will do."""


@dataclass(frozen=True)
class FloatAttention(Blocking, Candidate):
    name = "float attention"

    @classmethod
    def propose(cls, task: Task) -> Iterator[FloatAttention]:
        heads, capabilities = heads_of(task), task.capabilities
        insist_on_bulk_copies(capabilities)
        TF32.insist_on(parts_of(task)[0])
        heads.insist_on_small_heads()
        is_plain = all(x.inputs[1].cost == 1 for x in parts_of(task)[::2])
        insist(is_plain, "the keys or the values must be computed")
        length, queries = hint(heads.length), hint(heads.rows)
        for split in (1, 2, 3, 4, 8):
            share, room = ceil_div(length, split), clusters_at_once(capabilities, split) // hint(heads.batch)
            tiles = {ceil_div(queries, n * ROWS) for n in MOST_REGISTERS}
            tiles |= {min(room, ceil_div(queries, 16))} if room > max(tiles) else set()
            sizes = {round_up(even_share(share, most), STEP) for most in (32, 48, 56, 64, 104)}
            for keys, rows in product(sorted(sizes), sorted({ceil_div(queries, count) for count in tiles})):
                each = cls(keys, split, rows)
                is_idle = (split - 1) * hint(each.blocks(heads)) * keys >= length
                is_idle |= (split - 1) * ceil_div(rows, split) >= rows
                fits = each._has_registers(heads) and each._shared_bytes(heads) <= capabilities.shared_bytes
                if fits and not is_idle:
                    yield each

    def _registers(self, heads: Heads) -> float:
        depth, width = padded(heads)
        scoring, mixing = self.keys * (1 + mask_loads(heads)) / 2, self.keys + width / 2
        if self.stages(heads) == 1:
            return 24 + max(depth + scoring, mixing)
        return 24 + depth + width / 2 + max(scoring, mixing)

    def _has_registers(self, heads: Heads) -> bool:
        most = MOST_REGISTERS[self.warpgroups]
        staged = self.keys * sum(padded(heads)) / WARPGROUP
        return self._registers(heads) <= most and 32 + staged <= (STAGING_REGISTERS if most < 255 else most)

    def _shared_bytes(self, heads: Heads) -> int:
        depth, width = padded(heads)
        board = (self.split > 1) * 4 * round_up(self.rows, self.split) * (width + 2)
        return 8 * self.stages(heads) * (self.keys + 1) * (depth + width) + board + 2 * SMALL_BUFFERS

    def estimate(self, task: Task) -> float:
        """Among a transformer's other layers."""
        heads = heads_of(task)
        blocks, across = hint(self.blocks(heads)), sum(padded(heads)) / 128
        tiles, keys = hint(heads.batch) * ceil_div(hint(heads.rows), self.rows), blocks * self.keys / 100
        waves = ceil_div(tiles, clusters_at_once(task.capabilities, self.split))
        each_wave = [
            1,
            blocks,
            keys * across,
            keys * across * (self.warpgroups > 1),
            keys * self.warpgroups * mask_loads(heads),
            mask_loads(heads) > 0,
            (self.split > 1) * self.rows * heads.width / 1e4,
            self.split > 4,
            not self._leaves_registers(heads),
        ]
        return weighted(self.name, [waves * x for x in each_wave], task.capabilities)

    def _leaves_registers(self, heads: Heads) -> bool:
        return self.warpgroups == 1 and self._registers(heads) <= ROOMY

    def is_default(self, task: Task) -> bool:
        """It reads all that a mask hides."""
        heads = heads_of(task)
        return heads.margins is None and hint(heads.rows) >= FEW_ROWS

    def code_size(self, task: Task) -> float:
        return 20 * self.keys

    def trace(self, task: Task) -> Sequence[Builder]:
        return [FloatKernel(task, self, self._leaves_registers(heads_of(task))).trace()]
