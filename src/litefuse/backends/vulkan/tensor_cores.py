"""How kernels reach a device's tensor cores.

Vulkan doesn't say which thread holds which element of a cooperative matrix. Where a probe shows that they
lie as `ir.Mma` has them, kernels fill them from their registers. Elsewhere they load them from shared memory.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import permutations

import numpy as np

from litefuse._support.numeric import Array
from litefuse.backends.interface import Binding, Dispatch, Function, KernelDevice
from litefuse.lang import Builder, Capabilities, Kernel, MatrixShape, Space, Type
from litefuse.lang.halves import LOW_SCALE, split
from litefuse.lang.ir import WARP
from litefuse.lang.simulator import KernelArgument, simulate

FRAGMENTS, WIDE = MatrixShape(16, 8, 16), MatrixShape(16, 16, 16)
OF_BYTES = 16, 8, 32
OPAQUE = [MatrixShape(m, n, k) for k in (16, 8) for m in (16, 8) for n in (16, 8)]
"""In order of preference."""
AS_GIVEN = (0, 1, 2, 3)
ELEMENTS = 8 + 4 + 4
"""Of one thread: those of A, of B and of the sums."""


def with_tensor_cores(
    plain: Capabilities, shapes: Collection[tuple[int, ...]], fragments: bool
) -> Capabilities:
    if fragments:
        return replace(plain, mma=True)
    shape = next((each for each in OPAQUE if each in shapes), None)
    return replace(plain, mma=True, matrix=shape) if shape and 8 <= plain.subgroup_size <= 2 * WARP else plain


def may_have_fragments(plain: Capabilities, shapes: Collection[tuple[int, ...]]) -> bool:
    return FRAGMENTS in shapes and plain.subgroup_size == WARP


def probe(floats: bool = False) -> Kernel:
    """One MMA, on elements that each thread reads side by side."""
    k = Builder(Capabilities(subgroup_size=WARP, mma=True, float_mma=True))
    k.grid(WARP, 1)
    source = k.parameter("source", np.float32 if floats else np.float16, WARP * ELEMENTS, Space.INPUT)
    target = k.parameter("target", np.float32, WARP * 4, Space.OUTPUT)
    own = [k.load(source, k.thread * ELEMENTS + i) for i in range(ELEMENTS)]
    words = own[:12] if floats else list(map(k.half2, own[:12:2], own[1:12:2]))
    sums, of_a = list(map(k.variable, own[12:])), len(words) * 2 // 3
    k.mma(sums, words[:of_a], words[of_a:])
    for i, value in enumerate([variable.get() for variable in sums]):
        k.store(target, k.thread * 4 + i, value)
    return k.finish()


def fragment_order(run: Callable[[Kernel, Array], Array]) -> tuple[int, ...]:
    """Which of the MMA's registers of A each pair of a matrix's elements is; empty if the layout is another.

    `run` gives the probe's result with the registers `AS_GIVEN`. NVIDIA's drivers differ in that order.
    """
    kernel, elements = probe(), _whole_numbers(255).astype(np.float16)
    actual, pairs = run(kernel, elements), elements.reshape(WARP, -1, 2)
    for order in permutations(AS_GIVEN):
        moved = pairs.copy()
        moved[:, list(order)] = pairs[:, :4]
        if np.array_equal(actual, _simulated(kernel, moved.ravel())):
            return order
    return ()


def multiplies_floats(run: Callable[[Kernel, Array], Array]) -> bool:
    """Whether matrices of bfloat16 lie as those of fp16 do."""
    kernel, elements = probe(floats=True), _whole_numbers(1019).astype(np.float32)
    return np.array_equal(run(kernel, elements), _simulated(kernel, elements))


def splits_floats(run: Callable[[Kernel, Array], Array]) -> bool:
    """Whether the driver's compiler keeps every rounding that `split` relies on."""
    k = Builder(Capabilities(subgroup_size=WARP, mma=True))
    k.grid(WARP, 1)
    source = k.parameter("source", np.float32, WARP * 4, Space.INPUT)
    target = k.parameter("target", np.float16, WARP * 8, Space.OUTPUT)
    own = [k.load(source, k.thread * 4 + i) for i in range(4)]
    for i, word in enumerate([*split(k, *own[:2]), *split(k, *own[2:])]):
        k.store(target, k.thread * 8 + 2 * i, word)
    elements = np.geomspace(1e-9, 6e4, WARP * 4, dtype=np.float32)
    elements[::3] *= -1
    halves = run(k.finish(), elements).view(np.float16).astype(np.float64)
    high, low = halves.reshape(-1, 2, 2).swapaxes(0, 1)
    return np.allclose((high + low / LOW_SCALE).ravel(), elements, 2.0**-21, 2.0**-35)


def multiplies_bytes(run: Callable[[Kernel, Array], Array]) -> bool:
    """Whether matrices of int8 lie as those of fp16 do, with four in place of a pair."""
    capabilities = Capabilities(
        subgroup_size=WARP, integer_dot=True, integer_mma=True, only_signed_bytes=True
    )
    k, count = Builder(capabilities), 4 + 2 + 4
    k.grid(WARP, 1)
    source = k.parameter("source", np.uint32, WARP * count, Space.INPUT)
    target = k.parameter("target", np.float32, WARP * 4, Space.OUTPUT)
    words = [k.load(source, k.thread * count + i) for i in range(count)]
    sums = [k.variable(k.cast(word & 0xFF, Type.I32)) for word in words[6:]]
    k.mma(sums, words[:4], words[4:6])
    for i, value in enumerate([variable.get() for variable in sums]):
        k.store(target, k.thread * 4 + i, k.cast(value, Type.F32))
    kernel, elements = k.finish(), np.random.default_rng(0).integers(0, 2**32, WARP * count, np.uint32)
    return np.array_equal(run(kernel, elements), _simulated(kernel, elements))


def _whole_numbers(count: int) -> Array:
    """Their sums are exact, and so unlike that no other layout gives the same ones."""
    return np.arange(WARP * ELEMENTS) ** 3 % 1019 % count - count // 2


def _simulated(kernel: Kernel, elements: Array) -> Array:
    result = KernelArgument(np.zeros(WARP * 4, np.float32), np.zeros(WARP * 4, bool))
    simulate(kernel, [KernelArgument(elements), result])
    return result.data


def run_probe(device: KernelDevice, function: Function, kernel: Kernel, elements: Array) -> Array:
    result, queue = np.full(WARP * 4, np.nan, np.float32), device.new_queue()
    bindings = [Binding(device.allocate(x.nbytes), 0, x.nbytes) for x in (elements, result)]
    queue.write(bindings[0], elements)
    queue.write(bindings[1], result)
    queue.run(device.record([Dispatch(function, kernel, bindings, 1)]))
    queue.read(bindings[1], result)
    return result
