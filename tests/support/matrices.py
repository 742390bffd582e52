"""The capabilities of devices whose tensor cores are reached through cooperative matrices."""

from dataclasses import replace

from litefuse.lang import Capabilities, MatrixShape

PLAIN = Capabilities(compute_units=32, max_threads=1024, shared_bytes=48 * 1024, mma=True)
OPAQUE = {
    "16x16x16_of_32": replace(PLAIN, subgroup_size=32, matrix=MatrixShape(16, 16, 16)),
    "16x16x16_of_64": replace(
        PLAIN, subgroup_size=64, matrix=MatrixShape(16, 16, 16), shared_bytes=32 * 1024
    ),
    "16x16x16_of_16": replace(PLAIN, subgroup_size=16, matrix=MatrixShape(16, 16, 16)),
    "16x8x16_of_32": replace(PLAIN, subgroup_size=32, matrix=MatrixShape(16, 8, 16)),
    "8x16x16_of_16": replace(PLAIN, subgroup_size=16, matrix=MatrixShape(8, 16, 16)),
    "8x8x16_of_8": replace(PLAIN, subgroup_size=8, matrix=MatrixShape(8, 8, 16)),
    "8x8x8_of_8": replace(PLAIN, subgroup_size=8, matrix=MatrixShape(8, 8, 8)),
}
DEVICES = {"fragments": replace(PLAIN, subgroup_size=32), **OPAQUE}
FLOATS = replace(DEVICES["fragments"], float_mma=True, float_halves=True, timed_on="vulkan")
