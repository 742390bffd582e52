"""All plans of a model pack its weights into the same bytes."""

import dataclasses

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import build_plan, fuse
from litefuse.compiler.memory.held import HeldWeights
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import candidates
from litefuse.kernels.gemm.packing import Layout
from litefuse.lang import Capabilities, Space, ir
from tests.support.case import Case
from tests.support.compiling import build_model, graph_of
from tests.support.layers import conv, dense, depthwise, layer_norm, mean

HOPPER = cuda_capabilities((9, 0))
GPU = Capabilities(compute_units=132, max_threads=256, shared_bytes=47 * 1024)
DEVICES = {"hopper": HOPPER, "gpu": GPU, "cpu": dataclasses.replace(GPU, is_gpu=False, compute_units=2)}
everywhere = pytest.mark.parametrize(
    ("capabilities", "fp16"),
    [(each, fp16) for each in DEVICES.values() for fp16 in (False, True)],
    ids=[f"{name}-{precision}" for name in DEVICES for precision in ("fp32", "fp16")],
)


def tasks_of(build, capabilities, fp16):
    graph = graph_of(build_model(build))
    rewrite(graph)
    return [piece.task for piece in fuse(graph, capabilities, fp16)[0]]


def packed_by(task, candidate):
    memories = {x for kernel in candidate.trace(task) for x in kernel.parameters if x.contents}
    return {np.asarray(x.contents(), x.dtype).tobytes() for x in memories}


def held(builds, capabilities, fp16):
    """The distinct bytes of the constants of these models' plans."""
    tasks = [task for build in builds for task in tasks_of(build, capabilities, fp16)]
    return sum(map(len, set().union(*(packed_by(task, candidates(task).accepted[0]) for task in tasks))))


def weights(*shape):
    return np.random.default_rng(shape).uniform(-0.1, 0.1, shape).astype(np.float32)


def layer(x, kind, *shape, **options):
    return kind(x, weights=x.builder.constant(weights(*shape)), bias=False, **options)


def language_model(length, gather="GATHER"):
    def build(g):
        table, tokens = g.constant(weights(400, 64)), g.input((length,), 0, 399, np.int32)
        x = table.op(gather, tokens, axis=0) if gather == "GATHER" else tokens.op(gather, table)
        x = x * 8.0
        x = x + layer(layer(layer_norm(x).op("TANH"), dense, 256, 64, activation="RELU"), dense, 64, 256)
        return dense(x, weights=table, bias=False)

    return build


def classifier(batch):
    def build(g):
        x = layer(g.input((batch, 14, 14, 32)), conv, 96, 1, 1, 32, activation="RELU6")
        x = layer(layer(x, depthwise, 1, 3, 3, 96), conv, 64, 1, 1, 96)
        x = layer(x, conv, 128, 3, 3, 64, stride=2)
        return layer(mean(x, [1, 2], keep_dims=False), dense, 100, 128)

    return build


@everywhere
@pytest.mark.parametrize("gather", ["GATHER", "EMBEDDING_LOOKUP"])
def test_prefill_and_decode_hold_each_weight_and_the_tied_table_once(gather, capabilities, fp16):
    once = (400 * 64 + 2 * 256 * 64) * (2 if fp16 else 4)
    assert held([language_model(length, gather) for length in (1, 200)], capabilities, fp16) < 1.05 * once


@everywhere
@pytest.mark.parametrize("batches", [(1, 5, 16, 128), (128, 16, 5, 1)], ids=["rising", "falling"])
def test_batch_sizes_less_than_double_a_model_s_weights(batches, capabilities, fp16):
    sizes, totals = {}, []
    forms = HeldWeights(sizes)
    for batch in batches:
        rewrite(graph := graph_of(build_model(classifier(batch))))
        plan = build_plan(graph, capabilities, fp16, forms.chooser(lambda _, accepted: accepted[0]))
        sizes |= {weight.key: weight.nbytes for weight in plan.weights}
        totals.append(sum(sizes.values()))
    assert totals[-1] < (2 if capabilities.mma else 1.05) * totals[0]


@pytest.mark.parametrize(("capabilities", "fp16"), [(HOPPER, False), (HOPPER, True), (GPU, False)])
def test_every_family_reads_the_same_bytes_in_whole_vectors(capabilities, fp16):
    """No tile divides its columns or its depth."""
    (task,) = tasks_of(lambda g: layer(g.input((200, 328)), dense, 72, 328), capabilities, fp16)
    sample = {(each.name, number % 3): each for number, each in enumerate(candidates(task).accepted)}
    chosen = [each for each in sample.values() if not (capabilities.mma and "fma" in each.name)]
    chosen = [each for each in chosen if not each.own_weights(task) or each.is_default(task)]
    chosen = [each for each in chosen if each.name != "resident float mma"]  # it declines shared weights
    assert len({frozenset(packed_by(task, each)) for each in chosen}) == 1
    for each in chosen:
        (kernel,) = each.trace(task)
        loads = [x.lanes for x in ir.walk(kernel.finish().body) if isinstance(x, ir.Load)]
        widths = {
            len(lanes) * ir.elements(lanes[0]) * lanes[0].value.buffer.dtype.itemsize
            for lanes in loads
            if lanes[0].value.buffer.space is Space.CONSTANT
        }
        is_copied = (
            capabilities.async_copy and "direct" not in each.name and "warpgroup float" not in each.name
        )
        assert widths == (set() if is_copied else {16}), each


@pytest.mark.parametrize("gather", ["GATHER", "EMBEDDING_LOOKUP"])
def test_a_tied_table_gives_the_right_answers(target, gather):
    target.check(Case("tied", language_model(5, gather)))


def test_a_tied_table_of_odd_sizes_that_is_read_along_both_axes(target):
    def build(g):
        table = g.weights((13, 21), 21)
        rows, columns = (table.op("GATHER", g.input((4,), 0, 12, np.int32), axis=axis) for axis in (0, 1))
        return rows, columns, dense(rows, weights=table)

    target.check(Case("tied_odd", build))


def test_weights_that_need_no_padding_are_not_copied():
    values = weights(16, 64)
    assert np.shares_memory(Layout(1, 16, 64, np.dtype(np.float16), 8, 32).pack(values), values)
