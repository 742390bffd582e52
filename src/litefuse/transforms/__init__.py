"""Rewrites of the graph, and the transformer that applies them."""

from litefuse.graph import Graph
from litefuse.transforms.affine_into_conv import AffineAfterConv, AffineBeforeConv
from litefuse.transforms.dead_nodes import DropDeadNodes
from litefuse.transforms.fold_constants import FoldConstants
from litefuse.transforms.global_pool import GlobalPoolToMean
from litefuse.transforms.layer_norm import RecogniseLayerNorm
from litefuse.transforms.merge_moves import MergeMoves
from litefuse.transforms.no_ops import DropNoOps
from litefuse.transforms.pad_into_conv import PadIntoConv
from litefuse.transforms.projections import MergeProjections
from litefuse.transforms.silu import RecogniseSilu
from litefuse.transforms.transformer import LogEntry, Transformation, transform
from litefuse.transforms.transposes import CancelTransposes, MergeTransposes

__all__ = ["REGISTERED", "LogEntry", "rewrite"]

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
    [MergeProjections()],
]

REGISTERED: dict[str, Transformation] = {}
"""Users' rewrites by name. They come last, so that they see the operators that kernels are named after."""


def rewrite(graph: Graph) -> list[LogEntry]:
    rounds = list(ROUNDS)
    for transformation in REGISTERED.values():
        rounds += [[transformation], [FoldConstants()]]
    return [entry for transformations in rounds for entry in transform(graph, transformations)]
