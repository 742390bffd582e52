"""A separable filter as a table of int32, which the host makes and a kernel reads.

It holds whether the filter goes down first, and where the rows' weights start. Then come each column's and
each row's first tap, their counts of taps, and the columns' and the rows' weights as [tap, word, pixel].
"""

from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array

GOES_DOWN_FIRST, ROWS_WEIGHTS, HEADER = range(3)
WORDS, WORD_BITS = 3, 24
"""A weight is a fraction of so many words, the highest first. That holds any float64 from 2⁻¹⁹ to 1."""


class Filter(NamedTuple):
    """Along one axis: which of a frame's pixels make each of an image's. One without taps shows none."""

    first: Array
    length: Array
    weights: Array
    """float64, [tap, pixel]. Those past a pixel's length are 0."""


def table_of(across: Filter, down: Filter, goes_down_first: bool) -> Array:
    columns, rows = _words(across.weights), _words(down.weights)
    taps = [across.first, down.first, across.length, down.length]
    header = goes_down_first, HEADER + sum(map(len, taps)) + len(columns)
    return np.concatenate([header, *taps, columns, rows], dtype=np.int32, casting="unsafe")


def filters_in(table: Array, width: int, height: int) -> tuple[Filter, Filter]:
    """Across and down."""
    ends = np.cumsum([HEADER, width, height, width, height])
    _, left, top, across, down, columns, rows = np.split(table, [*ends, table[ROWS_WEIGHTS]])
    return Filter(left, across, _weights(columns, width)), Filter(top, down, _weights(rows, height))


def _words(weights: Array) -> Array:
    words = np.empty((len(weights), WORDS, weights.shape[1]), np.int32)
    for number in range(WORDS):
        weights, words[:, number] = np.modf(weights * 2.0**WORD_BITS)
    return words.ravel()


def _weights(words: Array, pixels: int) -> Array:
    places = 2.0 ** (-WORD_BITS * np.arange(1, WORDS + 1))
    weights: Array = (words.reshape(-1, WORDS, pixels) * places[:, None]).sum(axis=1)
    return weights
