"""Rewrites of the graph, and the transformer that applies them."""

from litefuse.compiler.passes.affine_into_conv import (
    AffineAfterConv,
    AffineBeforeConv,
    AffineBeforeMergedConv,
)
from litefuse.compiler.passes.attention import RecogniseAttention
from litefuse.compiler.passes.cache_updates import UpdateAlongOneAxis
from litefuse.compiler.passes.dead_nodes import DropDeadNodes
from litefuse.compiler.passes.fold_constants import FoldConstants
from litefuse.compiler.passes.global_pool import GlobalPoolToMean
from litefuse.compiler.passes.head_norms import MergeHeadNorms
from litefuse.compiler.passes.layer_norm import RecogniseLayerNorm
from litefuse.compiler.passes.merge_moves import MergeMoves
from litefuse.compiler.passes.no_ops import DropNoOps
from litefuse.compiler.passes.pad_into_conv import PadIntoConv
from litefuse.compiler.passes.pool_after_conv import PoolAfterConv
from litefuse.compiler.passes.projections import MergeProjections
from litefuse.compiler.passes.rotary import RecogniseRotary
from litefuse.compiler.passes.rounded_products import RoundProducts
from litefuse.compiler.passes.silu import RecogniseSilu
from litefuse.compiler.passes.transformer import LogEntry, Transformation, transform
from litefuse.compiler.passes.transposes import CancelTransposes, MergeTransposes
from litefuse.compiler.registered import REGISTERED
from litefuse.ir import Graph

__all__ = ["LogEntry", "rewrite"]

# Each round runs to its end before the next, so later rounds see constants folded and patterns whole.
ROUNDS: list[list[Transformation]] = [
    [DropDeadNodes(), FoldConstants(), DropNoOps(), MergeMoves(concats=False), MergeTransposes()],
    [RecogniseLayerNorm(), RecogniseSilu(), GlobalPoolToMean()],
    [
        DropNoOps(),
        MergeMoves(),
        MergeTransposes(),
        CancelTransposes(),
        PadIntoConv(),
        AffineAfterConv(),
        AffineBeforeConv(),
    ],
    [MergeProjections(), PoolAfterConv()],
    [AffineBeforeMergedConv()],
    [MergeHeadNorms(), RecogniseRotary(), UpdateAlongOneAxis()],
    [RoundProducts()],
]


def rewrite(graph: Graph) -> list[LogEntry]:
    rounds = list(ROUNDS)
    # Users' come last, so that they see the operators that kernels are named after.
    for transformation in REGISTERED.values():
        rounds += [[transformation], [FoldConstants()]]
    rounds.append([RecogniseAttention()])  # but a rewrite may look for its matmuls or its softmax
    return [entry for transformations in rounds for entry in transform(graph, transformations)]
