"""Writes small models that multiply two run-time matrices, at even and odd sizes and in each order."""

import sys
from itertools import cycle
from pathlib import Path

from tests.support.compiling import build_model
from tests.support.layers import dense, matmul

# The batch, the rows, the columns and the depth.
SIZES = [
    (1, 64, 64, 64),
    (1, 77, 53, 101),
    (6, 196, 196, 64),
    (6, 197, 197, 64),
    (6, 196, 64, 196),
    (12, 197, 64, 197),
    (4, 50, 50, 36),
    (8, 100, 32, 850),
    (1, 512, 512, 512),
    (1, 511, 513, 509),
    (1, 1024, 1024, 256),
    (1, 999, 1001, 250),
    (16, 577, 64, 577),
    (16, 577, 577, 64),
    (64, 49, 49, 32),
    (64, 49, 32, 49),
    (8, 1, 64, 515),
    (8, 1, 515, 64),
    (1, 3, 4097, 33),
    (2, 400, 21, 1999),
]


def product(batch, rows, columns, depth, adj_x, adj_y):
    def build(g):
        def stored(lines, length):
            """A model's own inputs and outputs would be float32 in either precision."""
            return dense(g.input((batch, lines, 1)), length, keep_num_dims=True)

        left = stored(depth, rows) if adj_x else stored(rows, depth)
        right = stored(columns, depth) if adj_y else stored(depth, columns)
        return dense(matmul(left, right, adj_x, adj_y), 1, keep_num_dims=True)

    return build


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for sizes, other in zip(SIZES, cycle([(False, True), (False, True), (True, False)])):
        for adj_x, adj_y in (False, False), other:
            name = "x".join(map(str, sizes)) + f"_{'nt'[adj_x]}{'nt'[adj_y]}.tflite"
            (folder / name).write_bytes(build_model(product(*sizes, adj_x, adj_y)))


if __name__ == "__main__":
    main()
