"""Which kernels can run an operator, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from litefuse.errors import UnsupportedError
from litefuse.ir.formula import Formula
from litefuse.ir.ops.detection import Suppress, SuppressByQueue
from litefuse.ir.ops.frames import CropFrame, ResizeFrame
from litefuse.ir.ops.linear import Conv, MatMul
from litefuse.ir.ops.movement import Concat
from litefuse.ir.ops.ordering import SortBlocks
from litefuse.ir.ops.recurrent import Lstm
from litefuse.ir.ops.rows import Reduce, RowNorm
from litefuse.ir.ops.scatter import Scatter
from litefuse.ir.ops.state import WriteStates
from litefuse.kernels.attention.flash import FlashAttention
from litefuse.kernels.attention.problem import AttentionParts
from litefuse.kernels.attention.registers import FusedAttention
from litefuse.kernels.attention.split import SplitAttention
from litefuse.kernels.attention.split_mma import SplitMmaAttention
from litefuse.kernels.attention.warpgroup import WarpgroupAttention
from litefuse.kernels.candidate import Candidate, FusionPattern, Refusal, Task, by_preference, insist
from litefuse.kernels.cost import least_microseconds
from litefuse.kernels.frames import RotatedCrop, TableResize
from litefuse.kernels.fused.chain.kernel import ConvolutionChain, FusedChain, GatedChain
from litefuse.kernels.fused.chain.summed import ChainAndGate, SummedChain
from litefuse.kernels.fused.deferred_norm import DeferredNorm, SharedNormAndMatmul
from litefuse.kernels.fused.excite import FusedExcite, SqueezeAndExcite
from litefuse.kernels.fused.integer_stem import IntegerStem
from litefuse.kernels.fused.inverted.kernel import FusedInvertedResidual
from litefuse.kernels.fused.inverted.separable import FusedSeparable
from litefuse.kernels.fused.inverted.shapes import ExpandAndFilter, FilterAndProject, InvertedResidual
from litefuse.kernels.fused.inverted.streamed import StreamedInvertedResidual
from litefuse.kernels.fused.norm_matmul import FusedNormMatmul, NormAndMatmul
from litefuse.kernels.fused.parts import parts_of, plain_parts
from litefuse.kernels.fused.pooled_dense import MeanAndDense, PooledDense
from litefuse.kernels.fused.stem import FusedStem, StemAndPool
from litefuse.kernels.gemm.bulk.family import BulkMma
from litefuse.kernels.gemm.bulk.float_family import BulkFloatMma
from litefuse.kernels.gemm.bulk.head import ConvAndHead
from litefuse.kernels.gemm.families import MATMULS
from litefuse.kernels.gemm.first_layer import FirstLayerMma
from litefuse.kernels.gemm.pooling import ConvAndPool
from litefuse.kernels.gemm.transposed.family import WarpgroupHalvesMma
from litefuse.kernels.gemm.unfused import UnfusedPrologue
from litefuse.kernels.lstm import GroupLstm
from litefuse.kernels.lstm_teams import SequenceLstm, StepLstm
from litefuse.kernels.packed.fma_matvec import FmaMatvec
from litefuse.kernels.packed.layers import GatedMatmul, NormAndGatedMatmul
from litefuse.kernels.packed.matmul import PackedMma, PackedWarpgroupMma
from litefuse.kernels.packed.matvec import Matvec
from litefuse.kernels.pointwise import AlignedConcat, GeneralConcat, Pointwise
from litefuse.kernels.ranking import Ranking
from litefuse.kernels.reduce import TeamReduce
from litefuse.kernels.resident.attention import ClusterAttention
from litefuse.kernels.resident.dense import ResidentMma, ResidentNorm
from litefuse.kernels.resident.float_attention import FloatAttention
from litefuse.kernels.resident.float_dense import ResidentFloatMma, ResidentFloatNorm
from litefuse.kernels.row_norm import TeamRowNorm
from litefuse.kernels.scatter import AtomicScatter
from litefuse.kernels.sorting import BitonicSort
from litefuse.kernels.spill import spill_microseconds
from litefuse.kernels.state_writes import StateWrites
from litefuse.kernels.suppression import GreedySuppression
from litefuse.kernels.suppression_queue import QueueSuppression
from litefuse.kernels.winograd.convolution import Winograd
from litefuse.lang import Builder


@dataclass(frozen=True)
class Unfused(Candidate):
    """A fusion pattern's parts as kernels of their own. If it wins, each part's kernel is chosen anew."""

    name = "unfused"

    @classmethod
    def propose(cls, task: Task) -> Iterator[Unfused]:
        yield cls()

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        """Without its estimate, for which all the parts would be ranked."""
        return [cls()]

    def estimate(self, task: Task) -> float:
        assert isinstance(task.op, FusionPattern)
        spilled = max(0.0, sum(map(spill_microseconds, task.op.parts)) - spill_microseconds(task))
        return sum(candidates(x).microseconds for x in task.op.parts) + spilled

    def trace(self, task: Task) -> Sequence[Builder]:
        return [kernel for part in parts_of(task) for kernel in candidates(part).accepted[0].trace(part)]


FAMILIES: dict[type, list[type[Candidate]]] = {
    Conv: [
        *MATMULS,
        BulkMma,
        BulkFloatMma,
        FirstLayerMma,
        Matvec,
        FmaMatvec,
        PackedWarpgroupMma,
        PackedMma,
        Winograd,
        FusedSeparable,
        FusedChain,
        UnfusedPrologue,
        ResidentMma,
        ResidentFloatMma,
    ],
    MatMul: MATMULS,
    Reduce: [TeamReduce],
    RowNorm: [TeamRowNorm],
    Lstm: [StepLstm, SequenceLstm, GroupLstm],
    SortBlocks: [BitonicSort],
    Suppress: [GreedySuppression],
    SuppressByQueue: [QueueSuppression],
    ResizeFrame: [TableResize],
    CropFrame: [RotatedCrop],
    Concat: [AlignedConcat, GeneralConcat],
    Scatter: [Pointwise, AtomicScatter],
    Formula: [Pointwise],
    WriteStates: [StateWrites],
    AttentionParts: [
        Unfused,
        FusedAttention,
        FlashAttention,
        WarpgroupAttention,
        SplitAttention,
        SplitMmaAttention,
        ClusterAttention,
        FloatAttention,
    ],
    SqueezeAndExcite: [Unfused, FusedExcite],
    GatedMatmul: [Unfused, Matvec, FmaMatvec, PackedWarpgroupMma, PackedMma],
    NormAndGatedMatmul: [Unfused, Matvec, FmaMatvec],
    NormAndMatmul: [
        Unfused,
        FusedNormMatmul,
        DeferredNorm,
        ResidentNorm,
        ResidentFloatNorm,
        Matvec,
        FmaMatvec,
    ],
    SharedNormAndMatmul: [Unfused, DeferredNorm, ResidentNorm],
    StemAndPool: [Unfused, FusedStem, IntegerStem],
    ConvAndPool: [Unfused, BulkMma, BulkFloatMma, WarpgroupHalvesMma],
    ConvAndHead: [Unfused, BulkMma, BulkFloatMma],
    ExpandAndFilter: [Unfused, FusedInvertedResidual, FusedChain],
    InvertedResidual: [Unfused, FusedInvertedResidual, StreamedInvertedResidual, FusedChain],
    FilterAndProject: [Unfused, FusedSeparable, FusedChain],
    GatedChain: [Unfused, FusedChain],
    ConvolutionChain: [Unfused, FusedChain],
    ChainAndGate: [Unfused, SummedChain],
    MeanAndDense: [Unfused, PooledDense],
}
"""An operator has the families of its own class, or else of its nearest base."""


class Choices(NamedTuple):
    accepted: Sequence[Candidate]
    """In order of preference: by estimate and then as registered, but those that are no default last."""
    refusals: list[str]
    microseconds: float
    """The first one's estimate."""


Ranker: TypeAlias = Callable[[Task], Choices]


def candidates(task: Task, of_part: Ranker | None = None) -> Choices:
    """Raises UnsupportedError, with every family's reason, if none accepts. `of_part` may share answers."""
    if Choices not in task.notes:
        families, favourites, refusals = _favourites(task)
        if not favourites:
            raise UnsupportedError(f"no kernel accepts it ({'; '.join(refusals) or 'it has none'})")
        first = _far_ahead(task, of_part or candidates) or by_preference(favourites, task)[0]
        task.notes[Choices] = Choices(Ranking(first, families, task), refusals, first.estimate(task))
    choices: Choices = task.notes[Choices]
    return choices


def families_of(
    task: Task, table: Mapping[type, Sequence[type[Candidate]]] = FAMILIES
) -> Sequence[type[Candidate]]:
    return next((table[kind] for kind in type(task.op).__mro__ if kind in table), ())


def fused_favourite(task: Task) -> Candidate | None:
    """Of a fusion pattern: the first in order of preference, were it not for its parts."""
    if not isinstance(task.op, FusionPattern):
        return None
    fused = [x for x in _favourites(task).candidates if x != Unfused() and x.is_default(task)]
    return by_preference(fused, task)[0] if fused else None


class _Favourites(NamedTuple):
    families: list[type[Candidate]]
    candidates: list[Candidate]
    """The first of each family that could win."""
    refusals: list[str]


def _favourites(task: Task) -> _Favourites:
    if _Favourites not in task.notes:
        found = _Favourites([], [], [])
        for family in families_of(task):
            try:
                if not _is_beaten(family, found.candidates, task):
                    likeliest = family.likeliest(task, 1)
                    insist(bool(likeliest), "none of its settings fits the device")
                    found.candidates.append(likeliest[0])
                found.families.append(family)
            except Refusal as refusal:
                found.refusals.append(f"{family.name}: {refusal}")
        task.notes[_Favourites] = found
    favourites: _Favourites = task.notes[_Favourites]
    return favourites


def _is_beaten(family: type[Candidate], others: list[Candidate], task: Task) -> bool:
    least = family.least_estimate(task)
    return least > 0 and any(x.is_default(task) and x.estimate(task) < least for x in others)


def _far_ahead(task: Task, rank: Ranker) -> Candidate | None:
    """A pattern's fused kernel, if that wins whatever some of its parts take. The others have been ranked."""
    if not isinstance(task.op, FusionPattern):
        return None
    if fused := fused_favourite(task):
        microseconds = fused.estimate(task)
        for part in plain_parts(task):
            if microseconds < sum(map(_least_time, task.op.parts)):
                return fused
            rank(part)
    for part in task.op.parts:
        rank(part)
    return None


def _least_time(task: Task) -> float:
    if Choices in task.notes:
        return candidates(task).microseconds
    if not isinstance(task.op, FusionPattern):
        return least_microseconds(task.capabilities)
    apart, fused = sum(map(_least_time, task.op.parts)), fused_favourite(task)
    return min(apart, fused.estimate(task)) if fused else apart
