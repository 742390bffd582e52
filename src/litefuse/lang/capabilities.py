"""What a device allows a kernel to do. Kernels ask these, and never which API they run on."""

from dataclasses import dataclass
from typing import NamedTuple

from litefuse._support.numeric import DType, dtype_name
from litefuse.lang.ir import WARP


class MatrixShape(NamedTuple):
    """Of a subgroup's product A[rows, depth] × B[depth, columns]. Each size is 8 or 16."""

    rows: int
    columns: int
    depth: int


@dataclass(frozen=True)
class Capabilities:
    is_gpu: bool = True
    """False where a group's threads take turns on one core, so that barriers and sharing only cost."""
    compute_units: int = 1
    max_threads: int = 128
    """In one group."""
    shared_bytes: int = 16 * 1024
    max_buffer_bytes: int = 128 * 1024 * 1024
    max_tensors: int = 48
    """How many tensors one kernel may take as arguments."""
    max_loop_turns: int | None = None
    """Of all the loops of one thread together, if the driver limits them."""
    vector_bytes: int = 16
    int64: bool = False
    float64: bool = False
    subgroup_size: int = 1
    """Each run of so many threads can exchange registers. A power of two."""
    mma: bool = False
    """It has tensor cores, which multiply fp16 tiles into fp32: as `ir.Mma` has it, or else as `matrix`."""
    matrix: MatrixShape | None = None
    """The shape of its cooperative matrices, if their layout is opaque. They then take the place of `Mma`."""
    ldmatrix: bool = False
    """One instruction loads a warp's operands of `Mma` from shared memory."""
    float_mma: bool = False
    """Tensor cores multiply floats too, nearly as accurately as multiply-adds, and faster."""
    float_halves: bool = False
    """`float_mma` costs so much that three products in fp16 are faster, with the checks that they need."""
    integer_dot: bool = False
    """One instruction adds the products of four bytes to an int32: see `litefuse.lang.packed_bytes`."""
    integer_mma: bool = False
    """It has that, and its tensor cores multiply bytes too, as `ir.IntegerMma` has it."""
    floats_beat_bytes: bool = False
    """Those two were slower than floats through this driver, so they serve only sums that need int32."""
    only_signed_bytes: bool = False
    """Whether its dot products and MMAs can't multiply an unsigned byte by a signed one."""
    warpgroup_mma: bool = False
    """Four warps together multiply tiles of 64 rows that lie in shared memory, while they do other work."""
    async_copy: bool = False
    clusters: int = 0
    """The most groups in a cluster. With any, it has all of `litefuse.lang.clusters`."""
    branches: bool = False
    """Kernels that don't depend on each other can run side by side."""
    dependent_launch: bool = False
    """A kernel may start before the one before it has ended, and wait for it."""
    launch_microseconds: float = 5.0
    """What each launch costs in a model, beyond one in a CUDA graph that keeps repeating one kernel."""
    timed_on: str = "cuda"
    """Whose timings its kernels' estimates go by, of those in `litefuse.kernels.cost`."""

    @property
    def shuffle(self) -> bool:
        """Whether whole warps, which are runs of 32 threads, can exchange registers."""
        return self.subgroup_size >= WARP

    @property
    def fragments(self) -> bool:
        """Whether tensor cores take their operands from registers, as `ir.Mma` lays them out."""
        return self.mma and self.matrix is None

    @property
    def prefers_bytes(self) -> bool:
        """Whether 8-bit layers are fastest in integers. Tensor cores in fp16 beat dot products."""
        return not self.floats_beat_bytes and (self.integer_mma or (self.integer_dot and not self.mma))

    @property
    def byte_offset(self) -> int:
        """What an integer product takes off each unsigned byte first."""
        return 128 if self.integer_dot and self.only_signed_bytes else 0

    def holds(self, dtype: DType) -> bool:
        """Whether kernels can compute on tensors of this type."""
        return {"int64": self.int64, "uint64": self.int64, "float64": self.float64}.get(
            dtype_name(dtype), True
        )
