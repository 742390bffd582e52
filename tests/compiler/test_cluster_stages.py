"""A small model's layers are spread over a cluster, whose groups send each other what they read."""

from contextlib import closing

import numpy as np
import pytest

from litefuse.compiler.merging import choice, dealing, exchange, timetable, tiny
from litefuse.ir.ops.linear import Conv
from litefuse.kernels.gemm.team_dot import TeamDot
from litefuse.lang.cluster_ir import RemoteStore
from litefuse.lang.ir import walk
from litefuse.lang.simulator import Fault
from tests.operators.cases.recurrent import cell_operands, cell_options
from tests.support.attention import variable
from tests.support.builder import Builder
from tests.support.case import Case
from tests.support.compiling import plan_of
from tests.support.control import assign
from tests.support.converter import convert
from tests.support.forcing import ForcedDevice
from tests.support.integer_layers import layers_named
from tests.support.layers import concat, conv, dense, depthwise, mean, softmax
from tests.support.oracle import LiteRT
from tests.support.random_quantized import random_quantized
from tests.support.targets import TARGETS, Target


def separable_blocks(g):
    """The rows don't divide among the ranks. One tensor's pixels aren't whole words."""
    x = conv(g.input((1, 21, 9, 1), -1.0, 3.0), 24, (5, 3), stride=(1, 2), activation="RELU")
    y = conv(depthwise(x, activation="RELU6"), 24) + x
    y = conv(y, 7, 3, stride=2) + conv(depthwise(y, stride=2), 7, activation="RELU")
    return dense(conv(conv(y, 16, 3), 8), 6)


def recurrent(g):
    x = dense(g.input((1, 57)), 40, activation="RELU")
    for cells in (75, 32):
        options, structure = cell_options(cells=cells)
        x = g.op("LSTM", x, *cell_operands(g, 1, x.shape[1], **structure), kernel_type="FULL", **options)
    return softmax(dense(dense(dense(x, 300, activation="RELU"), 64), 11)), x


def pooled_blocks(g):
    x = conv(g.input((1, 19, 7, 3)), 16, 3, activation="RELU")
    for channels in (24, 20, 32):
        x = concat([conv(depthwise(x, activation="RELU"), channels - 7, activation="RELU"), conv(x, 7)])
    return softmax(dense(mean(x, (1, 2), False), 5))


def last_frame(g):
    """Each rank overwrites rows that another reads, and needs nothing from that one."""
    own, old = variable(g, "frame", g.uniform((1, 48, 4, 16)).astype(np.float32))
    assign(g, own, g.input(old.shape).op("TANH"))
    return conv(old, 8, 3)


FLOATS = [Case(x.__name__, x, call_count=2) for x in (recurrent, pooled_blocks)]


@pytest.fixture
def spread(monkeypatch):
    """Every layer is a stage, and as many as can be are spread."""
    cycles = dealing.Deal.cycles
    monkeypatch.setattr(
        dealing.Deal, "cycles", lambda x, *work: cycles(x, *work) / (50 if x.ranks > 1 else 1)
    )
    monkeypatch.setattr(tiny, "FEWEST", 2)


def _device(target):
    """The simulator takes its time for each group."""
    device = target.device()
    if not device.capabilities.clusters:
        pytest.skip("needs a GPU with clusters")
    return ForcedDevice(device, **({} if target.needs_gpu else {"clusters": 3}))


def _sends(device):
    return any(
        isinstance(x, RemoteStore) for each in device.plans[-1].launches for x in walk(each.kernel.body)
    )


def on(*names):
    return pytest.mark.parametrize("own", [x for x in TARGETS if x.name in names], ids=lambda x: x.name)


@on("simulator_fp32", "cuda_fp32", "cuda_fp16")
@pytest.mark.parametrize("case", FLOATS, ids=lambda case: case.name)
def test_floats(own, case, spread):
    device = _device(own)
    Target("cluster", lambda: device, own.precision).check(case)
    assert len(device.plans[-1].launches) == 1
    assert _sends(device)


@on("simulator_fp32", "cuda_fp32")
def test_a_state_is_written_only_when_every_rank_has_read_it(own, spread):
    device = _device(own)
    Target("cluster", lambda: device).check(Case("last_frame", last_frame, call_count=3))
    (launch,) = device.plans[-1].launches
    assert launch.groups > 1


@on("simulator_fp32", "cuda_fp32")
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integers_are_litert_s_to_the_bit(own, dtype, spread):
    g, device = Builder(1), _device(own)
    content, inputs = g.finish(*convert(g, separable_blocks, dtype)), g.first_inputs()
    with closing(Target("cluster", lambda: device).open(content)) as model:
        np.testing.assert_array_equal(model(*inputs), LiteRT(content, xnnpack=True)(*inputs))
    assert len(device.plans[-1].launches) == 1
    assert _sends(device)


@on("simulator_fp32")
def test_a_keyword_spotter_is_one_launch_by_the_estimates(own, monkeypatch):
    def build(g):
        x = conv(g.input((1, 49, 10, 1)), 64, (10, 4), stride=2, activation="RELU")
        for _ in range(4):
            x = conv(depthwise(x, activation="RELU"), 64, activation="RELU")
        return softmax(dense(mean(x, (1, 2), False), 12))

    g = Builder(3)
    monkeypatch.setattr(dealing, "MOST_RANKS", 16)
    (launch,) = plan_of(g.finish(*convert(g, build, "int8")), own.device().capabilities).launches
    assert launch.groups == 16


@on("simulator_fp32")
def test_a_large_layer_whose_result_can_not_be_sent_is_a_launch(own, monkeypatch):
    def build(g):
        x = conv(g.input((1, 37, 37, 16)), 13, 3, activation="RELU")  # its bytes aren't whole words
        for _ in range(8):
            x = conv(x, 8, 3, stride=2, activation="RELU")
        return x

    g = Builder(2)
    monkeypatch.setattr(dealing, "MOST_RANKS", 16)
    plan = plan_of(g.finish(*convert(g, build, "int8")), own.device().capabilities)
    assert [x.choice.startswith(tiny.STAGES) for x in plan.launches] == [False, True]


@on("simulator_fp32", "cuda_fp32")
def test_random_quantised_graphs(own, spread):
    for seed in range(12 if own.needs_gpu else 1):
        graph, device = random_quantized(seed), _device(own)
        with closing(Target("cluster", lambda device=device: device).open(graph.open_model)) as model:
            assert graph.faults(model(*graph.inputs)) == [], seed


@on("simulator_fp32", "cuda_fp32")
@pytest.mark.parametrize(
    ("name", "team"), [("few_rows-int8", 8), ("few_rows-uint8", 64), ("saturated_row-uint8", 256)]
)
def test_a_team_for_each_result(own, name, team, spread, monkeypatch):
    monkeypatch.setitem(choice.FAMILIES, Conv, [TeamDot])
    monkeypatch.setattr(TeamDot, "propose", lambda task: [TeamDot(team)])
    monkeypatch.setattr(choice, "LEEWAY", 100)
    layers, device = layers_named(name), _device(own)
    with closing(Target("cluster", lambda: device).open(layers.open_model)) as model:
        assert layers.faults(model(*layers.inputs)) == []
    assert "".join(x.choice for x in device.plans[-1].launches).count("TeamDot") == 2


@on("simulator_fp32")
def test_the_simulator_sees_a_halo_that_is_not_sent(own, spread, monkeypatch):
    def without_the_last_row(reads, deal, ranks):
        found = exchange.by_rank(reads, deal, ranks)
        found[0, found.shape[1] - found[0, ::-1].argmax() - 16 :] = False
        return found

    monkeypatch.setattr(timetable, "by_rank", without_the_last_row)
    with pytest.raises(Fault, match=r"unwritten|race"):
        Target("cluster", lambda: _device(own)).check(FLOATS[1])


def test_a_rank_holds_its_rows_and_their_halo():
    rows = np.arange(32 * 64) // 64
    touched = np.array([(4 * rank - 1 <= rows) & (rows <= 4 * rank + 4) for rank in range(8)])
    assert exchange.Window.around(touched) == (-64, 4 * 64, 6 * 64)
