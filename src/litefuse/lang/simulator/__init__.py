"""Runs a kernel's IR in NumPy, all threads at once, and checks what a device would let pass."""

from litefuse.lang.simulator.launch import simulate
from litefuse.lang.simulator.memory import Fault, KernelArgument

__all__ = ["Fault", "KernelArgument", "simulate"]
