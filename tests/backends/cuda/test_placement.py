"""The shared memory with which a CUDA graph keeps a kernel's groups apart."""

from types import SimpleNamespace

import numpy as np
import pytest

from litefuse.backends.cuda import graphs
from litefuse.backends.cuda.functions import HALF_BYTES, RESERVED_BYTES, WHOLE_BYTES, WHOLE_CARVEOUT
from litefuse.backends.cuda.placement import Launch, paddings
from tests.support.compare import assert_outputs_match
from tests.support.forcing import case_named
from tests.support.oracle import LiteRT
from tests.support.targets import Target

PLAIN = {
    "leaves_room": True,
    "may_start_early": True,
    "tensor_maps": [],
    "spreads": False,
    "carveout": None,
    "cluster": 1,
    "places": 132,
    "multiprocessors": 132,
    "shared_bytes": 5000,
    "device_bytes": 226 << 10,
    "threads": 128,
    "registers": 120,
}


def launch(groups, *after, **changes):
    return Launch(SimpleNamespace(**PLAIN | changes), groups, after)


def fitting(nbytes):
    return HALF_BYTES // (nbytes + RESERVED_BYTES)


@pytest.mark.parametrize(
    ("groups", "places", "depth"), [(7, 132, 1), (132, 132, 1), (128, 120, 2), (256, 132, 2), (300, 132, 3)]
)
def test_a_multiprocessor_holds_no_more_groups_than_it_must(groups, places, depth):
    assert fitting(paddings([launch(groups, places=places)])[0]) == depth


@pytest.mark.parametrize(
    "changes", [{"may_start_early": False}, {"leaves_room": False}, {"shared_bytes": 70_000}, {"places": 50}]
)
def test_other_kernels_keep_their_shared_memory(changes):
    assert not paddings([launch(200, **changes)])


@pytest.mark.parametrize(("groups", "depth"), [(128, 1), (256, 2)])
def test_between_bulk_copies_the_padding_is_for_their_carveout(groups, depth):
    bulk = {"leaves_room": False, "tensor_maps": [None], "carveout": WHOLE_CARVEOUT}
    found = paddings([launch(98, **bulk), launch(groups, 0, shared_bytes=70_000), launch(98, 1, **bulk)])
    assert WHOLE_BYTES // (found[1] + RESERVED_BYTES) == depth


def test_no_padding_outgrows_a_desktop_card():
    large = {"shared_bytes": 70_000, "carveout": WHOLE_CARVEOUT, "device_bytes": 98 << 10}
    found = paddings([launch(256, **large), launch(128, 0, device_bytes=98 << 10), launch(256, 1, **large)])
    assert 5000 < found[1] <= 98 << 10


def test_small_kernels_follow_suit_until_a_large_one():
    others = [launch(groups, n, leaves_room=False) for n, groups in enumerate((96, 60, 900, 60))]
    assert list(paddings([launch(112), *others])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("cluster", "registers", "guests"),
    [(8, 120, [1, 3]), (8, 255, []), (4, 80, [1, 3]), (4, 120, []), (1, 80, [])],
)
def test_every_other_cluster_starts_beside_the_kernel_before(cluster, registers, guests):
    own = {"cluster": cluster, "places": 120, "threads": 256, "registers": registers}
    found = paddings([launch(112, *range(n)[-1:], **own) for n in range(4)])
    assert [n for n, nbytes in found.items() if fitting(nbytes) > 1] == guests
    assert all(found[n - 1] + found[n] + 2 * RESERVED_BYTES <= HALF_BYTES for n in guests)


def test_a_thin_branch_leaves_the_multiprocessors_to_the_other():
    found = paddings([launch(48), launch(128, 0), launch(48, 0), launch(48, 1, 2)])
    assert [fitting(nbytes) == 1 for nbytes in found.values()] == [True, True, False, True]


def test_a_graph_of_chains_runs_with_its_paddings(driver, monkeypatch):
    found = []
    monkeypatch.setattr(graphs, "paddings", lambda launches: found.append(paddings(launches)) or found[-1])
    case = case_named("gated_block-convs")
    x = np.random.default_rng(0).uniform(-1, 1, (1, 7, 7, 3)).astype(np.float32)
    with Target("stand-in", lambda: driver.device, "fp16").open(case.model) as model:
        assert_outputs_match(model(x), LiteRT(case.model)(x), case.tolerance("fp16"))
    assert any(len(x) >= 2 for x in found)
