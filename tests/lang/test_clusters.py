"""Kernels with roles and clusters give the right values, and the simulator catches each planted fault."""

from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda import nvrtc
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.functions import RESERVED_BYTES, _shared_bytes
from litefuse.backends.cuda.renderer import CudaRenderer, shared_layout
from litefuse.backends.interface import Binding, Dispatch
from litefuse.lang import Builder, Space, clusters
from litefuse.lang.cluster_ir import Element
from litefuse.lang.simulator import Fault, KernelArgument, simulate
from litefuse.lang.tensor_maps import Im2col
from tests.support.fixtures import device, driver  # noqa: F401

HOPPER = cuda_capabilities((9, 0))
TURNS, STAGES, LINE = 5, 2, 128
VALUES = np.arange(4096, dtype=np.float32) % 1000


def tensors(k, size):
    source = k.parameter("source", np.float32, VALUES.size, Space.INPUT)
    return source, k.parameter("target", np.float32, size, Space.OUTPUT)


def ring(fault=None):
    """Each of two groups fetches half of every line for both, and sums the lines times its number."""
    k = Builder(HOPPER)
    k.grid(LINE + 32, 2)
    source, target = tensors(k, 2 * LINE)
    cluster, stages = clusters.Cluster(k, 2), k.shared(np.float32, STAGES * LINE)
    full, empty = (
        clusters.Barriers(k, STAGES, 1),
        clusters.Barriers(k, STAGES, 9 if fault == "miscounts" else 8),
    )
    if fault == "starts_unannounced":
        k.barrier()
    else:
        cluster.barrier(releases=False)
    with clusters.role(k, 4, 1):
        if fault != "ignores_earlier_kernels":
            k.wait_for_earlier_kernels()
        for turn in k.range(TURNS):
            lap, stage = divmod(turn, STAGES)
            if fault != "refills_early":
                empty.wait(stage, lap - 1)
            full.arrive(stage, 4 * LINE + 16 * (fault == "expects_too_much"))
            half = cluster.rank * (LINE // 2)
            start = Element(source, turn * LINE + half)
            clusters.bulk_copy(k, stages, stage * LINE + half, start, LINE // 2, full[stage], ranks=3)
    with clusters.role(k, 0, 4):
        total = k.variable(0.0)
        for turn in k.range(TURNS):
            lap, stage = divmod(turn, STAGES)
            if fault != "reads_early":
                full.wait(stage, lap + 2 * (fault == "waits_laps_ahead"))
            for rank in range(2) if fault == "releases_early" else ():
                empty.arrive(stage, rank=rank)
            total.add(stages[stage * LINE + k.thread % LINE])
            for rank in range(2) if fault != "releases_early" else ():
                empty.arrive(stage, rank=rank)
        k.wait_for_earlier_kernels()
        k.store(target, k.group * LINE + k.thread, total.get() * k.cast(k.group + 1, total.type))
    if fault != "ends_early":
        cluster.barrier()
    return k.finish(), np.outer([1, 2], VALUES[: TURNS * LINE].reshape(TURNS, LINE).sum(0))


def exchange(fault=None):
    """Four groups pass their values on by a counted store, then by a plain one, and then by a load."""
    k = Builder(HOPPER)
    k.grid(64, 8)
    source, target = tensors(k, 8 * 256)
    cluster, (first, second) = clusters.Cluster(k, 4), (k.shared(np.float32, 256) for _ in range(2))
    arrived, own, following = clusters.Barriers(k, 1, 2), k.thread * 4, (cluster.rank + 1) % 4
    cluster.barrier(releases=False)
    arrived.arrive(0, 512)
    values = [k.load(source, k.group * 256 + own + i) for i in range(4)]
    cluster.store(first, own, following, values, arrived[0])
    if fault != "count_not_awaited":
        arrived.wait(0, 0)
    cluster.store(second, own, following, [first[own + i] for i in range(4)])
    cluster.barrier(releases=fault != "writes_not_released")
    before = (cluster.rank + 3) % 4 + 4 * (fault == "no_such_rank")
    for i, value in enumerate(cluster.load(second, own, before, 4)):
        k.store(target, k.group * 256 + own + i, value)
    with k.when(cluster.rank < (3 if fault == "one_group_stays_away" else 4)):
        if fault != "ends_while_read":
            cluster.barrier()
    return k.finish(), np.roll(VALUES[:2048].reshape(2, 4, 256), -1, axis=1)


def boxes(fault=None):
    """Doubles one tap of a padded, strided window. The copies swizzle, and clip at the tensors' ends."""
    k = Builder(HOPPER)
    k.grid(128, 1)
    source, target = tensors(k, 24 * 24)
    tile, full, walk = (
        k.shared(np.float32, 32 * 32),
        clusters.Barriers(k, 1, 1),
        Im2col((-1, 0), (-1, 0), (2, 1)),
    )
    image = clusters.Boxes(k, source, (2, 5, 4, 24), (480, 96, 24), (32, 32), im2col=walk)
    rows = clusters.Boxes(k, target, (24, 24), (24,), (32, 32))
    k.barrier()
    with k.when(k.thread < 32):
        full.arrive(0, 4096)
        image.load((0, -1, 0, 0), tile, 0, full[0], (0, 1))
    full.wait(0, 0)
    for i in range(8):
        tile[k.thread * 8 + i] = tile[k.thread * 8 + i] * 2.0
    if fault != "no_fence":
        clusters.async_fence(k)
    clusters.named_barrier(k, 1, 5 if fault == "too_few_come" else 4)
    with k.when(k.thread < 32):
        rows.store((0, 0), tile, 0)
        if fault == "overwrites_a_store":
            tile[k.thread] = 0.0
        if fault != "store_not_awaited":
            clusters.await_stores(k, 0)
    padded = np.pad(VALUES[:960].reshape(2, 5, 4, 24), ((0, 0), (1, 0), (0, 1), (0, 0)))
    return k.finish(), 2 * padded[:, ::2, 1:]


def simulated(kernel):
    result = np.zeros(kernel.parameters[1].size, np.float32)
    simulate(kernel, [KernelArgument(VALUES), KernelArgument(result, np.zeros(result.shape, bool))])
    return result


@pytest.mark.parametrize("make", [ring, exchange, boxes])
def test_a_right_kernel_passes_and_compiles(make):
    kernel, expected = make()
    np.testing.assert_array_equal(simulated(kernel), expected.ravel())
    assert nvrtc.compile_source(CudaRenderer.source_of(kernel), "sm_90a")


@pytest.mark.parametrize("make", [ring, exchange, boxes])
@pytest.mark.parametrize("device", ["stand_in", "cuda_fp32"], indirect=True)
def test_a_right_kernel_runs_in_a_graph_also_with_its_input_moved(make, device):  # noqa: F811
    kernel, expected = make()
    if not device.capabilities.clusters:
        pytest.skip("it needs a GPU with clusters")
    first, second, target = (Binding(device.allocate(VALUES.nbytes), 0, VALUES.nbytes) for _ in range(3))
    (function,), queue = device.functions([kernel]), device.new_queue()
    recording = device.record([Dispatch(function, kernel, [first, target], kernel.groups)])
    for source, factor in ((first, 1), (second, 3)):
        queue.write(source, VALUES * factor)
        recording.rebind(0, 0, source)
        queue.run(recording)
        queue.read(target, result := np.empty_like(VALUES))
        np.testing.assert_array_equal(result[: expected.size], factor * expected.ravel())


@pytest.mark.parametrize(
    ("make", "fault", "message"),
    [
        (ring, "miscounts", "deadlock"),
        (ring, "expects_too_much", "deadlock"),
        (ring, "starts_unannounced", "may not be initialised"),
        (ring, "ignores_earlier_kernels", "an earlier kernel may still run"),
        (ring, "refills_early", "more arrivals"),
        (ring, "reads_early", "no wait for the write before|unwritten"),
        (ring, "waits_laps_ahead", "an earlier phase"),
        (ring, "releases_early", "may read it"),
        (ring, "ends_early", "a group may end"),
        (exchange, "count_not_awaited", "no wait for the write before|unwritten"),
        (exchange, "writes_not_released", "no wait for the write before"),
        (exchange, "no_such_rank", "has no group"),
        (exchange, "one_group_stays_away", "deadlock"),
        (exchange, "ends_while_read", "a group may end"),
        (boxes, "no_fence", "no fence"),
        (boxes, "too_few_come", "deadlock"),
        (boxes, "overwrites_a_store", "may read it"),
        (boxes, "store_not_awaited", "still reads"),
    ],
)
def test_a_planted_fault_is_caught(make, fault, message):
    with pytest.raises(Fault, match=message):
        simulated(make(fault)[0])


def test_a_kernel_from_the_cache_has_its_shared_memory_laid_out_without_its_body():
    kernel, _ = boxes()
    kernel.shared.reverse()
    assert shared_layout(replace(kernel, body=None)) == [0, 1024, 5120]


@pytest.mark.parametrize(
    ("nbytes", "leaves_room", "carveout"), [(64, False, 32), (64, True, 228), (40_000, False, 228)]
)
def test_two_groups_that_spread_outgrow_the_carveout(nbytes, leaves_room, carveout):
    k = Builder(cuda_capabilities((9, 0)))
    k.shared(np.uint8, nbytes)
    k.leaves_room = leaves_room
    plain = k.finish()
    k.spreads = True
    taken = _shared_bytes(k.finish()) + RESERVED_BYTES
    assert carveout << 9 < taken < (carveout + 1) << 9
    assert CudaRenderer.source_of(plain) != CudaRenderer.source_of(k.finish())
