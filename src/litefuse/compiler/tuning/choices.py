"""A candidate as it is stored: its family's lasting name, and its settings by theirs."""

import dataclasses
import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from litefuse.compiler.registry import Unfused
from litefuse.kernels.attention.flash import FlashAttention
from litefuse.kernels.attention.registers import FusedAttention
from litefuse.kernels.attention.split import SplitAttention
from litefuse.kernels.attention.split_mma import SplitMmaAttention
from litefuse.kernels.attention.warpgroup import WarpgroupAttention
from litefuse.kernels.candidate import Candidate
from litefuse.kernels.frames import RotatedCrop, TableResize
from litefuse.kernels.fused.chain.kernel import FusedChain
from litefuse.kernels.fused.chain.summed import SummedChain
from litefuse.kernels.fused.deferred_norm import DeferredNorm
from litefuse.kernels.fused.excite import FusedExcite
from litefuse.kernels.fused.integer_stem import IntegerStem
from litefuse.kernels.fused.inverted.kernel import FusedInvertedResidual
from litefuse.kernels.fused.inverted.separable import FusedSeparable
from litefuse.kernels.fused.inverted.streamed import StreamedInvertedResidual
from litefuse.kernels.fused.norm_matmul import FusedNormMatmul
from litefuse.kernels.fused.pooled_dense import PooledDense
from litefuse.kernels.fused.stem import FusedStem
from litefuse.kernels.gemm.bulk.family import BulkMma
from litefuse.kernels.gemm.bulk.float_family import BulkFloatMma
from litefuse.kernels.gemm.first_layer import FirstLayerMma
from litefuse.kernels.gemm.float_warpgroup import WarpgroupFloatMma
from litefuse.kernels.gemm.fma_direct import DirectDot, DirectFma
from litefuse.kernels.gemm.fma_staged import StagedDot, StagedFma
from litefuse.kernels.gemm.mma_direct import DirectFloatMma, DirectIntegerMma, DirectMma
from litefuse.kernels.gemm.mma_halves import DirectHalvesMma
from litefuse.kernels.gemm.mma_staged import StagedFloatMma, StagedIntegerMma, StagedMma
from litefuse.kernels.gemm.mma_warpgroup import IntegerWarpgroupMma, WarpgroupMma
from litefuse.kernels.gemm.transposed.family import WarpgroupHalvesMma
from litefuse.kernels.gemm.unfused import UnfusedPrologue
from litefuse.kernels.lstm import GroupLstm
from litefuse.kernels.lstm_teams import SequenceLstm, StepLstm
from litefuse.kernels.packed.fma_matvec import FmaMatvec
from litefuse.kernels.packed.matmul import PackedMma, PackedWarpgroupMma
from litefuse.kernels.packed.matvec import Matvec
from litefuse.kernels.pointwise import AlignedConcat, GeneralConcat, Pointwise
from litefuse.kernels.reduce import TeamReduce
from litefuse.kernels.resident.attention import ClusterAttention
from litefuse.kernels.resident.dense import ResidentMma, ResidentNorm
from litefuse.kernels.resident.float_attention import FloatAttention
from litefuse.kernels.resident.float_dense import ResidentFloatMma, ResidentFloatNorm
from litefuse.kernels.row_norm import TeamRowNorm
from litefuse.kernels.scatter import AtomicScatter
from litefuse.kernels.sorting import BitonicSort
from litefuse.kernels.state_writes import StateWrites
from litefuse.kernels.suppression import GreedySuppression
from litefuse.kernels.suppression_queue import QueueSuppression
from litefuse.kernels.winograd.convolution import Winograd

Choice: TypeAlias = Mapping[str, Any]
"""Its keys are "family" and "settings". A setting may be a choice itself."""

FAMILY_NAMES: dict[type[Candidate], str] = {
    AlignedConcat: "aligned_concat",
    AtomicScatter: "atomic_scatter",
    BitonicSort: "bitonic_sort",
    BulkFloatMma: "bulk_float_mma",
    BulkMma: "bulk_mma",
    ClusterAttention: "cluster_attention",
    DeferredNorm: "deferred_norm",
    DirectDot: "direct_dot",
    DirectFloatMma: "direct_tf32_mma",
    DirectFma: "direct_fma",
    DirectHalvesMma: "direct_halves_mma",
    DirectIntegerMma: "direct_integer_mma",
    DirectMma: "direct_mma",
    FirstLayerMma: "first_layer_mma",
    FlashAttention: "flash_attention",
    FloatAttention: "float_attention",
    FusedAttention: "fused_attention",
    FmaMatvec: "fma_matvec",
    FusedChain: "fused_chain",
    SummedChain: "summed_chain",
    FusedExcite: "fused_squeeze_excite",
    FusedInvertedResidual: "fused_inverted_residual",
    FusedNormMatmul: "fused_norm_matmul",
    FusedSeparable: "fused_separable_conv",
    FusedStem: "fused_stem",
    GeneralConcat: "general_concat",
    GreedySuppression: "greedy_suppression",
    GroupLstm: "lstm",
    IntegerStem: "integer_stem",
    IntegerWarpgroupMma: "integer_warpgroup_mma",
    Matvec: "matvec",
    PackedMma: "packed_mma",
    PackedWarpgroupMma: "packed_warpgroup_mma",
    Pointwise: "pointwise",
    PooledDense: "pooled_dense",
    QueueSuppression: "queue_suppression",
    ResidentFloatMma: "resident_float_mma",
    ResidentFloatNorm: "resident_float_norm",
    ResidentMma: "resident_mma",
    ResidentNorm: "resident_norm",
    RotatedCrop: "rotated_crop",
    SequenceLstm: "sequence_lstm",
    SplitAttention: "split_attention",
    SplitMmaAttention: "split_mma_attention",
    WarpgroupHalvesMma: "warpgroup_halves_mma",
    StagedDot: "staged_dot",
    StagedFloatMma: "staged_tf32_mma",
    StagedFma: "staged_fma",
    StagedIntegerMma: "staged_integer_mma",
    StagedMma: "staged_mma",
    StateWrites: "state_writes",
    StepLstm: "step_lstm",
    StreamedInvertedResidual: "streamed_inverted_residual",
    TableResize: "table_resize",
    TeamReduce: "reduce",
    TeamRowNorm: "row_norm",
    Unfused: "unfused",
    UnfusedPrologue: "unfused_prologue",
    WarpgroupAttention: "warpgroup_attention",
    WarpgroupFloatMma: "warpgroup_float_mma",
    WarpgroupMma: "warpgroup_mma",
    Winograd: "winograd",
}
"""The names are in users' records, and never change. A family from outside is stored by its `name`."""

_TEAMS = {"team": "threads_per_row", "teams": "rows"}
SETTING_NAMES: dict[type[Candidate], dict[str, str]] = {
    TeamReduce: _TEAMS,
    TeamRowNorm: _TEAMS,
}
"""From a field to its stored name, where they differ. A field that is renamed gets an entry."""


def family_name(family: type[Candidate]) -> str:
    return FAMILY_NAMES.get(family) or str(getattr(family, "name", family.__name__))


def setting_names(family: type[Candidate]) -> dict[str, str]:
    fields: list[str] = [x.name for x in dataclasses.fields(family)]  # type: ignore[arg-type]
    return {field: SETTING_NAMES.get(family, {}).get(field, field) for field in fields}


def choice_of(candidate: Candidate) -> Choice:
    family = type(candidate)
    settings = {name: _setting(getattr(candidate, field)) for field, name in setting_names(family).items()}
    return {"family": family_name(family), "settings": settings}


def _setting(value: object) -> object:
    match value:
        case Candidate():
            return choice_of(value)
        case enum.Enum():
            return value.name
        case str():
            return choice_of(inner) if (inner := _from_repr(value)) else value
        case np.generic():
            return _setting(value.item())
        case tuple() | list():
            return [_setting(each) for each in value]
    return value if value is None or isinstance(value, int | float) else str(value)


def _from_repr(text: str) -> Candidate | None:
    """Winograd holds its matmul's candidate in that form."""
    family = next((each for each in FAMILY_NAMES if text.startswith(f"{each.__name__}(")), None)
    return family(**{key: int(x) for key, x in re.findall(r"(\w+)=(\d+)", text)}) if family else None


def proposed(choice: Choice, accepted: Sequence[Candidate]) -> Candidate | None:
    """The first that agrees with it. A setting that the family has gained or lost since doesn't count."""
    alike = (each for each in accepted if family_name(type(each)) == choice["family"])
    return next((each for each in alike if _agree(choice_of(each), choice)), None)


def _agree(a: object, b: object) -> bool:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return all(_agree(a[key], b[key]) for key in a.keys() & b.keys())
    return a == b
