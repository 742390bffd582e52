"""Atomics in shared memory give the same on every back end, and the simulator catches their races."""

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.interface import Binding, Dispatch
from litefuse.lang import Builder, Space, Type, clusters
from litefuse.lang.simulator import Fault, KernelArgument, simulate
from tests.support.fixtures import NAMES, device, driver  # noqa: F401

HOPPER = cuda_capabilities((9, 0))
THREADS, BINS, START = 64, 4, 1 << 31
VALUES = np.random.default_rng(0).integers(0, 1 << 32, 2 * THREADS, np.uint32)
BY_BIN = np.concatenate([VALUES.reshape(2, -1, BINS), np.full((2, 1, BINS), START, np.uint32)], axis=1)
EXPECTED = np.stack([BY_BIN.sum(1, np.uint32), BY_BIN.min(1), BY_BIN.max(1)], axis=1).ravel()


def histogram(capabilities, fault=None, in_cluster=False):
    """Each group gives the sums, minima and maxima of its bins, which it clears and reads as vectors."""
    k = Builder(capabilities)
    (group,) = k.grid(THREADS, 2)
    source = k.parameter("source", np.uint32, VALUES.size, Space.INPUT)
    target = k.parameter("target", np.uint32, EXPECTED.size, Space.OUTPUT)
    meet = clusters.Cluster(k, 2).barrier if in_cluster else k.barrier
    bins, value = k.shared(np.uint32, 3 * BINS), k.load(source, group * THREADS + k.thread)
    with k.when(k.thread < (2 if fault == "not_cleared" else 3)):
        for lane in range(BINS):
            bins[k.thread * BINS + lane] = START
    if fault != "updates_early":
        meet()
    if fault == "peeks":
        k.evaluate([bins[0]])
    for number, op in enumerate(("add", "min", "max")):
        bins.atomic(op, number * BINS * (fault != "mixes_ops") + k.thread % BINS, value)
    if fault == "overwrites":
        with k.when(k.thread < 1):
            bins[0] = 0
    if fault != "reads_early":
        meet()
    with k.when(k.thread < 3):
        for lane, result in enumerate([bins[k.thread * BINS + lane] for lane in range(BINS)]):
            k.store(target, (group * 3 + k.thread) * BINS + lane, result)
    return k.finish()


def simulated(kernel):
    result = np.zeros_like(EXPECTED)
    simulate(kernel, [KernelArgument(VALUES), KernelArgument(result, np.zeros(result.shape, bool))])
    return result


@pytest.mark.parametrize("in_cluster", [False, True])
def test_a_right_kernel_passes(in_cluster):
    np.testing.assert_array_equal(simulated(histogram(HOPPER, None, in_cluster)), EXPECTED)


@pytest.mark.parametrize("device", [*(x for x in NAMES if x != "numpy"), "vulkan_fp32"], indirect=True)
def test_every_back_end_runs_them(device):  # noqa: F811
    kernel, queue = histogram(device.capabilities), device.new_queue()
    source, target = (Binding(device.allocate(x.nbytes), 0, x.nbytes) for x in (VALUES, EXPECTED))
    (function,) = device.functions([kernel])
    recording = device.record([Dispatch(function, kernel, [source, target], kernel.groups)])
    queue.write(source, VALUES)
    queue.run(recording)
    queue.read(target, result := np.empty_like(EXPECTED))
    np.testing.assert_array_equal(result, EXPECTED)


@pytest.mark.parametrize("in_cluster", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("not_cleared", "read of unwritten memory"),
        ("updates_early", "race: shared0 is written"),
        ("peeks", "race: shared0 is written .* read"),
        ("mixes_ops", "race: shared0 is used after an atomic add"),
        ("overwrites", "race: shared0 is used after an atomic add"),
        ("reads_early", "race: shared0 is used after an atomic add"),
    ],
)
def test_planted_fault(fault, message, in_cluster):
    with pytest.raises(Fault, match=message):
        simulated(histogram(HOPPER, fault, in_cluster))


def test_other_types_and_operations_are_refused():
    k = Builder(HOPPER)
    with pytest.raises(TypeError, match="array of uint32, not of float32"):
        k.shared(np.float32, 4).atomic("add", 0, 1)
    with pytest.raises(TypeError, match="float32 stands where uint32"):
        k.shared(np.uint32, 4).atomic("add", 0, k.constant(1, Type.F32))
    with pytest.raises(ValueError, match="not 'xor'"):
        k.shared(np.uint32, 4).atomic("xor", 0, 1)
