"""Inputs that the device reads in place, and outputs that it writes in place."""

import gc
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

from litefuse.runtime import pinned, staging
from litefuse.runtime.pinned import OUTPUT_BLOCKS, SIGHTINGS
from tests.support.compiling import build_model
from tests.support.flows import floats
from tests.support.long_lives import loaded, run_script

SHAPE = (pinned.FEWEST_BYTES // 512, 128)
CALLS = SIGHTINGS + 2
DOUBLE = build_model(lambda g: g.input(SHAPE) * 2.0)
on_cuda = pytest.mark.parametrize("device", ["stand_in", "cuda_fp32"], indirect=True)


def pins(model):
    return sum(bool(each.binding) for each in model.session._context._shared.pins._watched.values())


def check(model, array):
    np.testing.assert_array_equal(model(array)[0], array * 2)


def refill_and_check(model, array, calls=CALLS):
    for seed in range(calls):
        array[...] = floats(*array.shape, seed=seed)
        check(model, array)


def test_an_array_that_is_refilled_is_read_anew(device):
    with loaded(DOUBLE, device) as model:
        refill_and_check(model, array := floats(*SHAPE))
        assert pins(model) == (device.backend == "cuda")
        for seed in range(3):
            check(model, floats(*SHAPE, seed=seed + 9))
            refill_and_check(model, array, 1 + seed)


@on_cuda
def test_a_dropped_array_is_unpinned_before_another_takes_its_address(device):
    with loaded(DOUBLE, device) as model:
        for seed in range(3):
            array = floats(*SHAPE, seed=seed + 9)
            check(model, array)
            refill_and_check(model, array)
            assert pins(model) == 1
            del array
            assert pins(model) == 0


@on_cuda
def test_views_of_a_pinned_array_are_read_as_what_they_show(device):
    file = build_model(lambda g: g.input((128, 128)) * 2.0)
    with loaded(file, device) as model:
        refill_and_check(model, array := floats(128, 128))
        assert pins(model) == 1
        repeated = np.broadcast_to(array[0], array.shape)
        for view in (array[...], array.T, array[::-1], array.T.T, repeated, array[64:], array[:64], array):
            check(model, view)


@on_cuda
def test_parts_of_one_array_and_memory_of_other_owners(device):
    frames, memory = floats(2, *SHAPE), bytearray(floats(*SHAPE).tobytes())
    with loaded(DOUBLE, device) as model:
        for array in (frames[0], frames[1], np.frombuffer(memory, np.float32).reshape(SHAPE)):
            refill_and_check(model, array)
        assert pins(model) == 0


@on_cuda
def test_two_models_share_an_array_and_either_may_close(device):
    array, models = floats(*SHAPE), [loaded(DOUBLE, device) for _ in range(2)]
    for model in models:
        refill_and_check(model, array)
    models[0].close()
    refill_and_check(models[1], array, 2)


@on_cuda
def test_inputs_may_be_one_array_or_change_places(device):
    file = build_model(lambda g: g.input(SHAPE) * 2.0 - (g.input((128,)) + g.input(SHAPE)))
    a, b, small = floats(*SHAPE), floats(*SHAPE, seed=1), floats(128)
    with loaded(file, device) as model:
        for x, y in [(a, a)] * 3 + [(a, b)] * SIGHTINGS + [(b, a), (b, b), (a.copy(), b), (a, b)]:
            small += 1
            np.testing.assert_allclose(model(x, small, y)[0], x * 2 - (small + y), atol=1e-5)
        assert pins(model) == 2


@on_cuda
def test_a_pinned_array_may_change_once_it_is_on_the_device(device):
    with loaded(DOUBLE, device) as model:
        refill_and_check(model, array := floats(*SHAPE))
        for source in (array, model(array)[0]):
            expected = source.copy()
            results = [model(model.to_device(expected)) for _ in range(4)]  # so that the queue is busy
            resident = model.to_device(source)
            source[...] = 0
            np.testing.assert_array_equal(resident, expected)
            np.testing.assert_array_equal(results[-1][0], expected * 2)


@on_cuda
def test_a_large_input_is_written_by_the_driver_whatever_its_layout(device, monkeypatch):
    monkeypatch.setattr(staging, "WRITTEN_BYTES", 1024)
    file = build_model(lambda g: (g.input((3,)) * 3.0, g.input((67, 131)) * 2.0, g.input((5,)) * 4.0))
    with loaded(file, device) as model:
        for seed, order in enumerate("CFC"):
            inputs = floats(3, seed=seed), floats(67, 131, seed=seed).copy(order), floats(5, seed=seed)
            for output, array, factor in zip(model(*inputs), inputs, (3, 2, 4), strict=True):
                np.testing.assert_array_equal(output, array * np.float32(factor))


@on_cuda
@pytest.mark.parametrize("are_idle", [True, False])
def test_other_threads_copy_parts_of_a_large_input_if_they_come_in_time(device, are_idle, monkeypatch):
    monkeypatch.setattr(staging, "WRITTEN_BYTES", 1024)
    monkeypatch.setattr("litefuse.backends.cuda.memory.SHARED_BYTES", 1024)
    if not are_idle:
        monkeypatch.setattr("litefuse.backends.cuda.copiers.waiting", SimpleQueue)
    with loaded(build_model(lambda g: g.input((99, 131)) * 2.0), device) as model:
        for seed in range(3):
            array = floats(99, 131, seed=seed)
            np.testing.assert_array_equal(model(array)[0], array * 2)
            alive = weakref.ref(array)
            del array
            assert alive() is None


@on_cuda
def test_rows_of_a_refilled_array_are_sent_from_where_they_lie(device, monkeypatch):
    monkeypatch.setattr(staging, "WRITTEN_BYTES", 1024)
    whole = floats(2 * SHAPE[0] - 1, SHAPE[1] + 3)
    with loaded(DOUBLE, device) as model:
        for view in [whole[::2, 3:]] * (SIGHTINGS + 3) + [whole[::-2, 3:], whole[::2, :2:-1]]:
            whole += 1
            np.testing.assert_array_equal(model(view)[0], view * 2)
        assert pins(model) == 1


def test_outputs_and_views_of_them_are_kept_beyond_the_pool(device):
    keepers = [lambda x: x, lambda x: x[1:].T, memoryview, np.from_dlpack]
    with loaded(DOUBLE, device) as model:
        kept = []
        for seed in range(SIGHTINGS + 2 * OUTPUT_BLOCKS):
            keep, array = keepers[seed % len(keepers)], floats(*SHAPE, seed=seed)
            kept.append((keep(model(array)[0]), keep(array * 2)))
    del model
    gc.collect()
    for actual, expected in kept:
        np.testing.assert_array_equal(actual, expected)


@on_cuda
def test_an_output_is_an_ordinary_array_and_may_be_the_next_input(device):
    def build(g):
        y = g.input(SHAPE) * 2.0
        return y, y, g.input((0,)) * 2.0, y.op("SLICE", [1, 0], [1, 3])

    with loaded(build_model(build), device) as model:
        x, expected = floats(*SHAPE), floats(*SHAPE)
        for _ in range(CALLS):
            (x, twin, empty, part), expected = model(x, floats(0)), expected * 2
            assert all(type(y) is np.ndarray and y.flags.carray for y in (x, twin, empty, part))
            np.testing.assert_array_equal(twin, expected)
            np.testing.assert_array_equal(part, expected[1:2, :3])
            twin[...] = part[...] = 0
            np.testing.assert_array_equal(x, expected)
        assert not x.flags.owndata  # so the pool was in use


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_pins_are_few_and_go_with_the_model(driver, ending):
    model, array = loaded(DOUBLE, driver.device), floats(*SHAPE)
    refill_and_check(model, array)
    assert driver.count("registered") == 2
    kept = [model(array)[0] for _ in range(OUTPUT_BLOCKS + 2)]
    assert driver.count("registered") == 1 + OUTPUT_BLOCKS
    if ending == "close":
        model.close()
    else:
        del model
    assert driver.count("registered") == 0
    np.testing.assert_array_equal(kept, [array * 2] * len(kept))


def test_what_can_not_be_pinned_is_copied(driver):
    driver.room["registered"] = 0
    with loaded(DOUBLE, driver.device) as model:
        refill_and_check(model, floats(*SHAPE))
        assert pins(model) == 0


FORKED = """
    import os, sys, warnings
    import pytest
    from tests.runtime.test_pinned import DOUBLE, SHAPE, floats, loaded, pins, refill_and_check
    from tests.support.cuda_stand_in import Driver
    from tests.support.targets import real_device

    warnings.simplefilter("ignore")
    is_real = sys.argv[1] == "True"
    model = loaded(DOUBLE, real_device("cuda") if is_real else Driver().install(pytest.MonkeyPatch()))
    refill_and_check(model, array := floats(*SHAPE))
    (output,), expected = model(array), array.copy()
    assert pins(model) == 1 and not output.flags.owndata
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.read(reader, 1)
        assert (array == expected).all() and (output == expected * 2).all()
        array[...] = output[...] = 0
        del array, output
        os._exit(0)
    del output
    refill_and_check(model, array, 3)
    (output,), expected = model(array), array.copy()
    os.write(writer, b"!")
    assert os.waitpid(child, 0)[1] == 0
    assert (array == expected).all() and (output == expected * 2).all()
    refill_and_check(model, array, 2)
    print("right")
"""


@on_cuda
def test_a_forked_child_has_its_own_inputs_and_outputs(device):
    assert run_script(FORKED, "stand-in" not in device.name) == ["right"]


@pytest.mark.parametrize("device", ["cuda_fp32"], indirect=True)
def test_pytorch_copies_pinned_arrays_and_their_neighbours(device):
    torch = pytest.importorskip("torch", reason="needs a GPU, and PyTorch on it")
    heap = [floats(*SHAPE, seed=seed) for seed in range(12)]  # so small that they share pages
    with loaded(DOUBLE, device) as model:
        for number in (2, 5, 6, 8):
            refill_and_check(model, heap[number])
        assert pins(model)
        for array in (*heap, model(heap[2])[0]):
            for part in (array, array[:1], array[-1:]):
                tensor, expected = torch.from_numpy(part), part + 1
                tensor.copy_(tensor.cuda() + 1)
                np.testing.assert_array_equal(part, expected)
                np.testing.assert_array_equal(tensor.pin_memory(), expected)
                np.testing.assert_array_equal(model.to_device(part), expected)
        for array in heap:
            check(model, array)


def test_temporaries_are_seldom_watched_and_a_lasting_array_is_pinned_after_them(driver, monkeypatch):
    watched, watch = [], pinned.InputPins._watch
    monkeypatch.setattr(pinned, "IGNORED_ARRAYS", 8)
    monkeypatch.setattr(pinned.InputPins, "_watch", lambda pins, x: (watched.append(1), watch(pins, x)))
    with loaded(DOUBLE, driver.device) as model:
        array = floats(*SHAPE)
        for _ in range(18):
            model(array.copy())
        assert len(watched) <= 2
        refill_and_check(model, array, 8 + CALLS)
        assert pins(model) == 1
