"""A model's weights lie on its device once, and nowhere else."""

import gc
import tracemalloc

import numpy as np
import pytest

import litefuse
from litefuse import InputError
from litefuse.compiler import cache as plan_cache
from litefuse.compiler import pipeline
from litefuse.compiler.merging import tiny
from litefuse.frontend import contents
from tests.support.builder import Builder
from tests.support.compare import assert_outputs_match
from tests.support.control import Program, less
from tests.support.editing import edited
from tests.support.flows import floats
from tests.support.long_lives import counting, loaded
from tests.support.oracle import LiteRT
from tests.support.targets import simulated_cuda_device

WIDTH = 64
MATRIX = floats(WIDTH, WIDTH) / 8
SIMULATOR = simulated_cuda_device((9, 0))


def dense(x, matrix=MATRIX):
    return x.op("FULLY_CONNECTED", matrix, None).op("TANH")


def two_signatures():
    p = Program()
    one, many = p.main, p.subgraph("many")
    many.graph.outputs = [dense(many.input((5, WIDTH), name="rows")) * 2.0]
    return p.finish(dense(one.input((1, WIDTH), name="row")), signature="one")


def holds_one_matrix(model):
    return MATRIX.nbytes <= model.memory.weights < 1.25 * MATRIX.nbytes


@pytest.mark.parametrize("device", ["opencl_fp32", "gles_fp32", "cuda_fp32", "stand_in"], indirect=True)
def test_signatures_share_their_weights(device):
    with loaded(file := two_signatures(), device) as model:
        many, x = model.signature("many"), floats(5, WIDTH)
        expected = LiteRT(file).interpreter.get_signature_runner("many")(**{many.inputs[0].name: x})
        assert_outputs_match(many(x), tuple(expected.values()))
        assert holds_one_matrix(model) and many.memory == model.memory
    assert model.memory == (0, 0)


@pytest.mark.parametrize("resizable", [False, None, True])
def test_shapes_share_their_weights(resizable):
    file = two_signatures()
    model = loaded(file, SIMULATOR, resizable=resizable)
    for rows in (1, 2, 3, 8, 33):
        assert_outputs_match(model(floats(rows, WIDTH)), LiteRT(file).resized(floats(rows, WIDTH)))
    assert holds_one_matrix(model)


def test_unrolled_steps_share_their_weights_and_their_source(monkeypatch):
    monkeypatch.setattr(tiny, "MOST", 0)  # as if they were too many to be merged
    p = Program()
    x = p.main.input((1, WIDTH))
    file = p.finish(p.loop(p.main, lambda g, i, x: less(i, 12), lambda g, i, x: (i + 1, dense(x)), 0, x)[1])
    model = loaded(file, SIMULATOR)
    assert_outputs_match(model(x.value), LiteRT(file)(x.value))
    assert len(model.kernels) == 12 and holds_one_matrix(model)
    assert len(set(model.entry.stages[0].programs[0].functions)) <= 3


def test_a_table_that_is_also_the_output_layer_is_held_once():
    g = Builder()
    table = g.constant(MATRIX)
    file = g.finish(dense(table.op("GATHER", g.given([3])), table))
    model = loaded(file, SIMULATOR)
    assert_outputs_match(model(*g.first_inputs()), LiteRT(file)(*g.first_inputs()))
    assert holds_one_matrix(model)


def test_memory_is_what_the_driver_has_given(driver):
    room = driver.room["device"]
    with loaded(two_signatures(), driver.device) as model:
        for each, rows in ((model, 1), (model, 7), (model.signature("many"), 5)):
            each(floats(rows, WIDTH))
            each(each.to_device(floats(rows, WIDTH)))
            assert sum(model.memory) == room - driver.room["device"]


@pytest.mark.parametrize("resizable", [None, True])
def test_the_host_keeps_no_copy_after_a_cold_or_a_warm_load(driver, tmp_path, monkeypatch, resizable):
    monkeypatch.setattr(plan_cache, "FEWEST_NODES", 0)
    monkeypatch.setattr(contents, "MAPPED_FROM", 0)
    g, matrix = Builder(), floats(1024, 1024)
    (path := tmp_path / "model.tflite").write_bytes(g.finish(dense(g.input((1, 1024)), matrix)))
    for _ in range(2):
        tracemalloc.start()
        try:
            model = loaded(path, driver.device, resizable=resizable)
            gc.collect()
            held = sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.size > 1 << 16)
        finally:
            tracemalloc.stop()
        assert model.memory.weights == matrix.nbytes
        assert held - sum(model.memory) < matrix.nbytes / 4  # the stand-in's memory is the host's


def test_a_signatures_names_and_the_tensors_own_are_both_taken():
    def rename(model):
        for signature in model.signatureDefs:
            signature.inputs[0].name = b"given"

    file, x = edited(two_signatures(), rename), floats(1, WIDTH)
    for signature, name in ((None, "row"), ("one", "given")):
        model = litefuse.load(file, "numpy", signature=signature)
        assert model.inputs[0].name == name
        for alias in ("row", "given"):
            assert_outputs_match(model(**{alias: x}), LiteRT(file)(x))
        with pytest.raises(InputError, match="by name"):
            model(row=x, given=x)


def test_only_the_signature_that_is_asked_for_is_compiled(monkeypatch):
    lowerings, x = counting(monkeypatch, pipeline, "lower_from"), floats(5, WIDTH)
    model = litefuse.load(two_signatures(), "numpy", signature="many")
    assert [info.shape for info in model.inputs] == [x.shape] and len(lowerings) == 1
    np.testing.assert_allclose(model(x)[0], np.tanh(x @ MATRIX.T) * 2, atol=1e-5)
    with pytest.raises(InputError, match=r"\['many', 'one'\], but not 'few'"):
        litefuse.load(two_signatures(), "numpy", signature="few")
