import numpy as np
import pytest

from litefuse.compiler.partition.batching import in_parts, part_of
from litefuse.compiler.passes import rewrite
from litefuse.compiler.specialize import lower
from litefuse.errors import LitefuseError
from litefuse.frontend import module_of, read_model
from litefuse.ir.evaluate import evaluate
from tests.operators.cases import all_cases
from tests.support.case import CaseList
from tests.support.layers import conv
from tests.support.targets import TARGETS

cases = CaseList()


@cases.add
def large_batch(g):
    x = g.input((96, 96, 96, 8))
    y = conv(x, 8, 3, stride=4, activation="RELU")
    return y + g.input(y.shape), conv(y, 3)


def graph_of(case):
    file = read_model(case.model)
    graph = lower(module_of(file), [np.shape(array) for array in case.inputs])
    rewrite(graph)
    return graph


def test_wherever_a_graph_is_cut_its_parts_give_the_whole():
    cut = whole_only = 0
    for case in all_cases():
        arrays = [np.asarray(array) for array in case.inputs]
        if not arrays or any(not array.ndim or len(array) % 2 for array in arrays):
            continue
        try:
            graph = graph_of(case)
        except LitefuseError:  # its course depends on its data
            continue
        part = None if graph.states else part_of(graph, 2)
        whole_only += part is None
        if part:
            cut += 1
            halves = zip(*(np.split(array, 2) for array in arrays), strict=True)
            results = [evaluate(part.outputs, dict(zip(part.inputs, half, strict=True))) for half in halves]
            expected = evaluate(graph.outputs, dict(zip(graph.inputs, arrays, strict=True)))
            for *got, want in zip(*results, expected, strict=True):
                np.testing.assert_allclose(np.concatenate(got), want, 1e-4, 1e-5, err_msg=case.name)
    assert cut > 50 and whole_only > 20


def test_only_a_large_batch_is_cut():
    (large,) = cases
    assert in_parts(graph_of(large)).parts == 3
    assert in_parts(graph_of(next(case for case in all_cases() if case.name == "conv-3x3_aligned"))) is None


@pytest.mark.parametrize("target", [x for x in TARGETS if x.name.startswith("cuda")], ids=lambda x: x.name)
def test_a_pipelined_batch_gives_litert_answers(target):
    (large,) = cases
    with target.open(large.model) as model:
        large.check(model, target.precision)
        torch = pytest.importorskip("torch", reason="needs a GPU, and PyTorch on it")
        resident = model(*(torch.tensor(array).cuda() for array in large.inputs))
        for got, want in zip(resident, model(*large.inputs), strict=True):
            np.testing.assert_array_equal(np.asarray(got), want)
