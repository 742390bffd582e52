"""Floats on warpgroup MMAs, as three products of fp16 halves.

The product is transposed. The weights are A: they are split at load, and go from memory to registers.
The input is B: a group splits it once, on its way to shared memory, where all the taps of a window read it.
"""
