"""Writes small models of attention, of a norm and its dense layer, and of whole blocks, at many sizes."""

import sys
from pathlib import Path

from tests.support.compiling import build_model
from tests.support.layers import dense, layer_norm, matmul, reshape, softmax, transpose

# The batch, heads, queries, keys, a head's depth, and whether there is a mask.
ATTENTIONS = [
    (1, 4, 16, 16, 16, False),
    (1, 12, 32, 32, 64, True),
    (1, 8, 64, 64, 64, True),
    (1, 12, 128, 128, 32, True),
    (1, 6, 197, 197, 64, False),
    (1, 12, 197, 197, 64, False),
    (8, 12, 197, 197, 64, False),
    (4, 4, 256, 256, 36, False),
    (1, 12, 384, 384, 64, True),
    (1, 16, 577, 577, 64, False),
    (1, 8, 1024, 1024, 40, False),
    (1, 16, 1024, 1024, 128, True),
    (1, 1, 1024, 1024, 256, False),
    (1, 6, 1500, 1500, 64, False),
    (64, 3, 49, 49, 32, True),
    (1, 24, 49, 49, 32, True),
    (1, 2, 4096, 64, 32, False),
    (1, 2, 1024, 256, 32, False),
    (1, 8, 100, 850, 32, False),
    (1, 8, 1, 512, 64, True),
    (1, 8, 1, 2048, 128, True),
]
# The rows, the depth and the columns.
NORMS = [
    (1, 512, 1536),
    (1, 2048, 2048),
    (32, 768, 2304),
    (32, 768, 3072),
    (49, 768, 768),
    (64, 256, 1024),
    (64, 512, 2048),
    (128, 384, 1152),
    (128, 768, 3072),
    (197, 192, 576),
    (197, 384, 1152),
    (197, 384, 1536),
    (197, 768, 2304),
    (577, 1024, 3072),
    (784, 192, 768),
    (1024, 144, 288),
    (1500, 384, 1152),
    (3136, 96, 384),
    (4096, 32, 128),
    (6304, 384, 1536),
]
# The batch, the tokens, the width, and a head's depth.
BLOCKS = [
    (1, 16, 256, 64),
    (1, 32, 768, 64),
    (1, 64, 512, 64),
    (1, 77, 1024, 64),
    (1, 128, 128, 64),
    (1, 128, 384, 32),
    (1, 128, 768, 64),
    (1, 197, 192, 64),
    (1, 197, 768, 64),
    (1, 257, 384, 64),
    (1, 384, 512, 128),
    (1, 577, 384, 64),
    (1, 512, 768, 64),
    (1, 1024, 320, 40),
    (1, 1500, 384, 64),
    (1, 1500, 512, 64),
    (1, 3136, 96, 32),
    (4, 197, 384, 64),
    (16, 49, 192, 32),
]


def attention(g, batch, heads, queries, keys, depth, is_masked):
    def projected(x):
        return transpose(reshape(dense(x, heads * depth), batch, -1, heads, depth), 0, 2, 1, 3)

    x = g.input((batch, queries, 16))
    memory = x if keys == queries else g.input((batch, keys, 16))
    scores = matmul(projected(x), projected(memory), adj_y=True) * depth**-0.5
    scores = scores + g.input((batch, 1, queries, keys)) if is_masked else scores
    mixed = transpose(matmul(softmax(scores), projected(memory)), 0, 2, 1, 3)
    return dense(reshape(mixed, batch * queries, -1), 16)


def norm(g, rows, depth, columns):
    product = dense(layer_norm(dense(g.input((rows, 16)), depth)), columns)
    return dense(product.op("GELU") if columns % 3 else product, 16)


def block(g, batch, tokens, width, depth, layers=3):
    def projected(x):
        return transpose(reshape(dense(x, width), batch, tokens, -1, depth), 0, 2, 1, 3)

    x = dense(g.input((batch * tokens, 16)), width)
    for _ in range(layers):
        normed = layer_norm(x)
        scores = matmul(projected(normed), projected(normed), adj_y=True) * depth**-0.5
        mixed = transpose(matmul(softmax(scores), projected(normed)), 0, 2, 1, 3)
        x = x + dense(reshape(mixed, -1, width), width)
        x = x + dense(dense(layer_norm(x), 4 * width).op("GELU"), width)
    return dense(x, 16)


def write_models(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for build, shapes in ((attention, ATTENTIONS), (norm, NORMS), (block, BLOCKS)):
        for sizes in shapes:
            name = "_".join(map(str, (build.__name__, *sizes)))
            model = build_model(lambda g, build=build, sizes=sizes: build(g, *sizes))
            (folder / f"{name}.tflite").write_bytes(model)


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
