"""Encodes a kernel's tensor maps, which follow its other arguments."""

import ctypes
import functools
from collections.abc import Sequence

from litefuse.backends.cuda.driver import check, cu
from litefuse.lang.tensor_maps import SWIZZLED_LINES, TensorMap

MAP_BYTES = 128
ELEMENTS = {1: "UINT8", 2: "UINT16", 4: "UINT32"}
SMALL_BYTES, LARGE_BIT = 128 << 10, 1 << 85
"""Drivers up to CUDA 13.1 may set that bit for a smaller tensor. NVIDIA's own libraries clear it."""


@functools.lru_cache(maxsize=1024)  # calls on device arrays come back to the same few addresses
def encoded(view: TensorMap, address: int, uniforms: tuple[int, ...]) -> bytes:
    """It needs the context current."""
    sizes = [size.given(uniforms) for size in reversed(view.sizes)]
    strides = [stride.given(uniforms) * view.itemsize for stride in reversed(view.strides)]
    tensor = (
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{ELEMENTS[view.itemsize]}"),
        len(sizes),
        address + view.start.given(uniforms) * view.itemsize,
        list(map(cu.cuuint64_t, sizes)),
        list(map(cu.cuuint64_t, strides)),
    )
    swizzle = f"{view.line_bytes}B" if view.line_bytes in SWIZZLED_LINES else "NONE"
    modes = (
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if view.im2col:
        lower, upper, stride = (list(reversed(pair)) for pair in view.im2col)
        steps = list(map(cu.cuuint32_t, (1, *stride, 1)))
        made = check(cu.cuTensorMapEncodeIm2col(*tensor, lower, upper, *view.box[::-1], steps, *modes))
    else:
        box, steps = list(map(cu.cuuint32_t, view.box[::-1])), [cu.cuuint32_t(1)] * len(sizes)
        made = check(cu.cuTensorMapEncodeTiled(*tensor, box, steps, *modes))
    bits = int.from_bytes(ctypes.string_at(made.getPtr(), MAP_BYTES), "little")
    span = sizes[0] * view.itemsize + sum((n - 1) * x for n, x in zip(sizes[1:], strides, strict=True))
    if span < SMALL_BYTES and check(cu.cuDriverGetVersion()) <= 13010:
        bits &= ~LARGE_BIT
    return bits.to_bytes(MAP_BYTES, "little")


class MapArguments:
    """One launch's maps, in memory that stays where it is."""

    def __init__(self, views: Sequence[TensorMap], tensors: int) -> None:
        self._views, self._tensors = views, tensors
        self._memory = [ctypes.create_string_buffer(MAP_BYTES) for _ in views]
        self.pointers = list(map(ctypes.addressof, self._memory))

    def encode(self, arguments: Sequence[int]) -> None:
        """From the tensors' addresses and the uniforms."""
        for view, memory in zip(self._views, self._memory, strict=True):
            memory.raw = encoded(view, arguments[view.parameter], tuple(arguments[self._tensors :]))
