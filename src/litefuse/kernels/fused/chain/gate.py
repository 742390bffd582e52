"""A squeeze-and-excite gate before a chain. Every cluster works it out for itself, a slice in each group."""

import operator

from litefuse._support.numeric import ceil_div
from litefuse.ir.ops.window import Window
from litefuse.kernels.fused.chain.layers import Gate
from litefuse.kernels.fused.chain.patches import Patch, new_patch
from litefuse.kernels.fused.chain.products import Dense
from litefuse.kernels.fused.chain.results import Results, ToBoard, ToPatch
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.fused.chain.tiling import LANES, Tiling, one_pixel
from litefuse.kernels.fused.parts import Corner
from litefuse.kernels.teams import combine_in_team, pairwise
from litefuse.kernels.views import View
from litefuse.lang import Builder, Expr
from litefuse.lang.clusters import Cluster
from litefuse.lang.ir import WARP


class Gating:
    def __init__(
        self, k: Builder, gate: Gate, terms: View, tiling: Tiling, corner: Corner, cluster: Cluster | None
    ) -> None:
        """The `terms` of the sums are [images, any number, channels]: the pixels, or sums of some."""
        self._k, self._share, zero = k, 1 / gate.pixels, k.value(0)

        def patch(channels: int, chunks: int, first: Expr) -> Patch:
            shape, own = (terms.shape[0], 1, 1, channels), Corner(corner.image, zero, zero, first)
            return new_patch(k, shape, one_pixel(chunks), own, Window(), 1, 1)

        self._means, self.result = (
            patch(terms.shape[2], tiling.images[0].chunks, corner.channel) for _ in range(2)
        )
        hidden = patch(gate.squeeze.channels, ceil_div(gate.squeeze.channels, CHUNK), zero)
        (squeezing, exciting), cluster = tiling.gate_shares, cluster if tiling.gate_slices > 1 else None
        results: Results = ToPatch(k, gate.squeeze.task, hidden)
        if cluster or squeezing.split > 1:
            results = ToBoard(k, results, cluster, tiling.gate_slices, squeezing, is_copied=True)
        self.steps = [
            Dense(k, gate.squeeze, squeezing, self._means, results),
            Dense(k, gate.excite, exciting, hidden, ToPatch(k, gate.excite.task, self.result)),
        ]

        self._team, (_, count, channels) = tiling.gate_team, terms.shape
        warp, member, own = k.unravel(k.thread, (tiling.warps, self._team, WARP // self._team))
        vectors, self._vectors = tiling.images[0].chunks * CHUNK // LANES, []
        for first in range(0, vectors, WARP * tiling.warps // self._team):
            vector = first + warp * (WARP // self._team) + own
            rows = [member + row for row in range(0, count, self._team)]
            values = [
                [
                    terms.at(
                        k,
                        terms.shape,
                        (corner.image, n, c),
                        (vector < vectors) & (n < count) & (c < channels),
                    )
                    for n in rows
                ]
                for c in (corner.channel + vector * LANES + lane for lane in range(LANES))
            ]
            self._vectors.append((vector * LANES, values, (vector < vectors) & (member < 1)))
        self.terms = [x for _, values, _ in self._vectors for each in values for x in each]

    def run(self) -> None:
        k, team = self._k, self._team
        for channel, values, is_own in self._vectors:
            sums = [pairwise(operator.add, each) for each in values]
            for lane, total in enumerate(combine_in_team(k, sums, operator.add, team, WARP // team)):
                k.store(self._means.shared.buffer, channel + lane, total * self._share, is_own)
        k.barrier()
        for step in self.steps:
            step.run()
