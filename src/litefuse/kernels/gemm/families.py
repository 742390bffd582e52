"""The schedules of a matmul."""

from litefuse.kernels.candidate import Candidate
from litefuse.kernels.gemm.float_warpgroup import WarpgroupFloatMma
from litefuse.kernels.gemm.fma_direct import DirectDot, DirectFma
from litefuse.kernels.gemm.fma_staged import StagedDot, StagedFma
from litefuse.kernels.gemm.mma_direct import DirectFloatMma, DirectIntegerMma, DirectMma
from litefuse.kernels.gemm.mma_halves import DirectHalvesMma
from litefuse.kernels.gemm.mma_staged import StagedFloatMma, StagedIntegerMma, StagedMma
from litefuse.kernels.gemm.mma_warpgroup import IntegerWarpgroupMma, WarpgroupMma
from litefuse.kernels.gemm.transposed.family import WarpgroupHalvesMma

MATMULS: list[type[Candidate]] = [
    WarpgroupMma,
    StagedMma,
    DirectMma,
    WarpgroupHalvesMma,
    WarpgroupFloatMma,
    StagedFloatMma,
    DirectFloatMma,
    DirectHalvesMma,
    StagedFma,
    DirectFma,
    IntegerWarpgroupMma,
    StagedIntegerMma,
    DirectIntegerMma,
    StagedDot,
    DirectDot,
]
