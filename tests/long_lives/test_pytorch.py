"""In one process with PyTorch, on one GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from litefuse import DeviceError
from litefuse.backends.cuda.driver import check, cu
from tests.support.long_lives import PATIENCE, PLAIN, SPLIT, loaded, run_script

pytestmark = pytest.mark.parametrize("device", ["cuda_fp32"], indirect=True)


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch", reason="needs a GPU, and PyTorch on it")
    torch.ones(1, device="cuda")
    return torch


def live_a_little(device):
    for sample in (PLAIN, SPLIT):
        with loaded(sample.file, device, resizable=True) as model:
            sample.check(model, 1)
            sample.check(model, 2)


EITHER_ORDER = """
    import sys

    def ours(rows):
        import litefuse
        from tests.support.long_lives import PLAIN

        PLAIN.check(litefuse.load(PLAIN.file, "cuda"), rows)

    def theirs(rows):
        import torch.cuda.jiterator

        # It compiles with its own NVRTC.
        source = f"template <typename T> T add{rows}(T x) {{ return x + {rows}; }}"
        kernel = torch.cuda.jiterator._create_jit_fn(source)
        assert kernel(torch.ones(4, device="cuda")).tolist() == [1 + rows] * 4

    for rows in (1, 2):
        for name in sys.argv[1:]:
            globals()[name](rows)
    print("right")
"""


@pytest.mark.parametrize("order", [("ours", "theirs"), ("theirs", "ours")], ids="_then_".join)
def test_either_may_come_first(torch, order):
    assert run_script(EITHER_ORDER, *order) == ["right"]


FORKED = """
    import os, torch, litefuse
    from tests.support.long_lives import PLAIN

    torch.ones(1, device="cuda")
    if os.fork() == 0:
        for backend in ("auto", "cuda"):
            try:
                litefuse.load(PLAIN.file, backend)
            except litefuse.DeviceError as error:
                print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_fork_after_pytorch_started_cuda_is_told_to_spawn(torch):
    assert run_script(FORKED) == ["True", "True"]


def test_the_context_is_shared_and_the_thread_is_left_as_it_was(torch, device):
    def surroundings():
        mode = check(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode(0)))
        context = int(check(cu.cuCtxGetCurrent()))
        return context, mode, torch.cuda.current_device(), torch.cuda.current_stream()

    assert surroundings()[0] == int(device.context)
    with torch.cuda.device(torch.cuda.device_count() - 1), torch.cuda.stream(torch.cuda.Stream()):
        before = surroundings()
        live_a_little(device)
        assert surroundings() == before


def test_calls_between_pytorchs_own(torch, device):
    total = torch.zeros(1 << 20, device="cuda")
    with loaded(PLAIN.file, device) as model:
        for seed in range(20):
            total += 1
            PLAIN.check(model, 1, seed)
            (output,) = model(torch.from_numpy(PLAIN.input(1, seed)).cuda())
            np.testing.assert_allclose(torch.from_dlpack(output).cpu(), PLAIN.expected(1, seed)[0], atol=1e-5)
    assert total.unique().tolist() == [20]


def test_pytorchs_capture_in_another_thread_is_not_spoilt(torch, device):
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    x * 2 + 1  # so that its kernels are loaded
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        doubled = x * 2
        pool.submit(live_a_little, device).result(PATIENCE)
        y = doubled + 1
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [7] * 8


def test_pytorch_may_wait_for_the_device_while_models_load(torch, device):
    is_done = threading.Event()

    def keep_waiting():
        while not is_done.is_set():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(keep_waiting)
        try:
            for _ in range(3):
                live_a_little(device)
        finally:
            is_done.set()
        waiting.result(PATIENCE)


def test_memory_that_pytorch_holds_is_an_error_until_it_lets_go(torch, device):
    rows = 1 << 24  # 512 MiB in, and as much out
    with loaded(PLAIN.file, device, resizable=True) as model:
        held = torch.empty(torch.cuda.mem_get_info()[0] - (512 << 20), dtype=torch.uint8, device="cuda")
        try:
            with pytest.raises(DeviceError, match=r"out of device memory: [\d,]+ bytes"):
                model(np.zeros((rows, 8), np.float32))
            PLAIN.check(model)
        finally:
            del held
            torch.cuda.empty_cache()
        assert model(np.zeros((rows, 8), np.float32))[0].shape == (rows, 8)
