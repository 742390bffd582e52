"""A footprint has just the elements that plain loops over the groups, threads and turns would touch."""

import itertools

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.lang import Builder, Space
from litefuse.lang.footprints import NOBODY, footprint_of
from litefuse.lang.ir import WARP

GROUPS, THREADS, TURNS, SIZE = 3, 64, 2, 2048


def start():
    k = Builder(cuda_capabilities((9, 0)))
    (group,) = k.grid(THREADS, GROUPS)
    source = k.parameter("source", np.int32, SIZE, Space.INPUT)
    return k, group, source, k.parameter("target", np.int32, SIZE, Space.OUTPUT)


@pytest.mark.parametrize("seed", range(12))
def test_guarded_vectors_in_a_loop(seed):
    random = np.random.default_rng(seed)
    width, active = int(random.choice([1, 2, 4])), int(random.integers(1, THREADS))
    by_group, by_thread, by_turn = (int(random.integers(0, most)) for most in (200, 4, 50))

    def read_at(group, thread, turn):
        return width * (group * by_group + thread * by_thread + turn * by_turn - 5)

    def written_at(group, thread, turn):
        return width * ((turn * GROUPS + group) * THREADS + thread)

    k, group, source, target = start()
    with k.when(k.thread < active):
        for turn in k.range(TURNS):
            at = read_at(group, k.thread, turn)
            values = [k.load(source, at + lane, (at >= 0) & (at < SIZE)) for lane in range(width)]
            for lane, value in enumerate(values):
                k.store(target, written_at(group, k.thread, turn) + lane, value)

    reads, writers = np.zeros((GROUPS, SIZE), bool), np.full(SIZE, NOBODY)
    for group, thread, turn in itertools.product(range(GROUPS), range(active), range(TURNS)):
        if 0 <= (at := read_at(group, thread, turn)) < SIZE:
            reads[group, at : at + width] = True
        at = written_at(group, thread, turn)
        writers[at : at + width] = (group * THREADS + thread) // WARP
    footprint = footprint_of(k.finish(), [])
    np.testing.assert_array_equal(footprint.reads[source], reads)
    np.testing.assert_array_equal(footprint.writers[target], writers)


def test_every_group_reads_an_element_at_a_fixed_index():
    k, group, source, target = start()
    k.store(target, group * THREADS + k.thread, k.load(source, 7))
    assert np.argwhere(footprint_of(k.finish(), []).reads[source]).tolist() == [[n, 7] for n in range(GROUPS)]


def test_an_index_from_the_data_may_be_any():
    k, _, source, target = start()
    at = k.load(source, k.thread) & SIZE - 1
    k.store(target, at, k.load(source, at))
    footprint = footprint_of(k.finish(), [])
    assert footprint.reads[source].all()
    assert footprint.writers[target] is None
