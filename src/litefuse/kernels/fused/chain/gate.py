"""A squeeze-and-excite gate before a chain. Every cluster works it out for itself, a slice in each group."""

import operator

from litefuse.kernels.fused.chain.floats import products_for
from litefuse.kernels.fused.chain.layers import Gate, Layer
from litefuse.kernels.fused.chain.patches import Patch, new_patch
from litefuse.kernels.fused.chain.results import Results, ToBoard, ToPatch
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.fused.chain.tiling import LANES, SIDE_BY_SIDE, Tiling, hidden_chunks, one_pixel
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

        def patch(layer: Layer, chunks: int, first: Expr) -> Patch:
            return new_patch(k, layer, one_pixel(chunks), Corner(corner.image, zero, zero, first))

        self._means = means = patch(gate.squeeze, tiling.images[0].chunks, corner.channel)
        plain = k.shared(gate.squeeze.dtype, means.part.chunks * CHUNK)
        self.result = Patch(means.shape, plain, means.part, means.corner, (0, 0))
        hidden = patch(gate.excite, hidden_chunks(gate), zero)
        (squeezing, exciting), cluster = tiling.gate_shares, cluster if tiling.gate_slices > 1 else None
        results: Results = ToPatch(k, gate.squeeze.task, hidden)
        if cluster or squeezing.split > 1:
            results = ToBoard(k, results, cluster, tiling.gate_slices, squeezing, is_copied=True)
        self.steps = [
            products_for(k, gate.squeeze, squeezing, self._means, results),
            products_for(k, gate.excite, exciting, hidden, ToPatch(k, gate.excite.task, self.result)),
        ]

        self._team, (_, count, channels) = tiling.gate_team, terms.shape
        self._stride = stride = max(WARP // self._team, SIDE_BY_SIDE)
        block, member, own = k.unravel(k.thread, (0, self._team, stride))
        vectors, self._vectors = tiling.images[0].chunks * CHUNK // LANES, []
        for first in range(0, vectors, WARP * tiling.warps // self._team):
            vector = first + block * stride + own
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

    def add_up(self) -> None:
        k, team = self._k, self._team
        for channel, values, is_own in self._vectors:
            sums = [pairwise(operator.add, each) for each in values]
            totals = combine_in_team(k, sums, operator.add, team, self._stride)
            self._means.write(k, (0, 0, channel), [total * self._share for total in totals], is_own)
        k.barrier()
