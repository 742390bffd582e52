import random

import pytest

from litefuse.backends.cuda.branches import longest_first
from litefuse.compiler.memory import branches
from litefuse.compiler.memory.branches import Order


@pytest.mark.parametrize("stretch", [1, 7, 256])
@pytest.mark.parametrize("seed", range(5))
def test_launches_wait_for_what_they_need_and_overlap_no_further_than_told(seed, stretch, monkeypatch):
    monkeypatch.setattr(branches, "STRETCH", stretch)
    draw, count = random.Random(seed), 50
    reads = [draw.sample(range(60), draw.randint(0, 2)) for _ in range(count)]
    writes = [[draw.randrange(60)] for _ in range(count)]
    order = Order(reads, writes)
    ancestors = []
    for after in order.after:
        indirect = set().union(*(ancestors[other] for other in after))
        assert indirect.isdisjoint(after)
        ancestors.append(indirect.union(after))
    for first in range(count):
        beside = [later for later in range(first, count) if first not in ancestors[later]]
        assert order.overlaps_until[first] == beside[-1] < first + stretch
        for later in beside[1:]:
            assert writes[first][0] not in reads[later] and writes[later][0] not in reads[first]


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_gets_each_kernel_after_all_that_it_needs(seed):
    draw = random.Random(seed)
    joins = [draw.sample(range(n), 2) for n in range(2, 40)]
    after = {
        n: draw.choice([draw.sample(range(n), 1), draw.choice(joins[: n - 2][-3:]), []]) for n in range(3, 40)
    }
    ancestors = {n: set() for n in range(3)}
    for number, waits in longest_first(after):
        assert number not in ancestors
        ancestors[number] = set(waits).union(*(ancestors[other] for other in waits))
        assert ancestors[number].issuperset(after[number])
    assert len(ancestors) == 40


def test_the_longest_branch_comes_first():
    after = {0: [], 1: [0], 2: [0], 3: [2], 4: [1, 3], 5: [1, 3], 6: [5]}
    expected = [(0, []), (2, [0]), (3, [2]), (1, [0]), (5, [1, 3]), (6, [5]), (4, [1, 3])]
    assert list(longest_first(after)) == expected
