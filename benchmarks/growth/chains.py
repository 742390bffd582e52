"""Models of any length, each of a kind that strains another part of the compiler."""

import numpy as np

from tests.support.graph import Graph, Operator, Tensor
from tests.support.writer import write_model

CHANNELS = 16
WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}


class Chain:
    """Adds operators without running them, which the tests' own builder would."""

    def __init__(self, shape):
        self.input = _blank(shape, "input")
        self.graph = Graph([self.input])
        self._rng = np.random.default_rng(0)

    def random(self, shape, low, high):
        return Tensor(self._rng.uniform(low, high, shape).astype(np.float32), "constant")

    def op(self, name, *inputs, shape=None, **options):
        result = _blank(shape or inputs[0].shape, "result")
        self.graph.operators.append(Operator(name, list(inputs), [result], options))
        return result

    def scale(self, x):
        return self.op("MUL", x, self.random((CHANNELS,), 0.99, 1.01), activation="NONE")

    def add(self, x, y):
        return self.op("ADD", x, y, activation="NONE")

    def filters(self, size):
        limit = (3 / (size * size * CHANNELS)) ** 0.5
        return self.random((CHANNELS, size, size, CHANNELS), -limit, limit)

    def conv(self, x, filters, activation="RELU6"):
        bias = self.random((CHANNELS,), -0.5, 0.5)
        return self.op("CONV_2D", x, filters, bias, activation=activation, **WINDOW)

    def depthwise(self, x):
        weights, bias = self.random((1, 3, 3, CHANNELS), -0.3, 0.3), self.random((CHANNELS,), -0.5, 0.5)
        return self.op(
            "DEPTHWISE_CONV_2D", x, weights, bias, depth_multiplier=1, activation="RELU6", **WINDOW
        )

    def reshape(self, x, *shape):
        return self.op("RESHAPE", x, Tensor(np.array(shape, np.int32), "constant"), shape=shape)

    def transpose(self, x, *order):
        shape = tuple(x.shape[axis] for axis in order)
        return self.op("TRANSPOSE", x, Tensor(np.array(order, np.int32), "constant"), shape=shape)

    def concat(self, parts):
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        return self.op("CONCATENATION", *parts, shape=shape, axis=3)


def _blank(shape, role):
    return Tensor(np.broadcast_to(np.float32(0), shape), role)


def elementwise(chain, x, count):
    """All of it could fuse into one kernel."""
    for _ in range(count // 2):
        x = chain.op("TANH", chain.scale(x))
    return [x]


def convolutions(chain, x, count):
    for _ in range(count):
        x = chain.conv(x, chain.filters(3))
    return [x]


def residual_blocks(chain, x, count):
    for _ in range(count // 4):
        inner = chain.depthwise(chain.conv(x, chain.filters(1)))
        x = chain.add(x, chain.conv(inner, chain.filters(1), "NONE"))
    return [x]


def reshapes(chain, x, count):
    """Half of them follow each other, and half alternate with transposes."""
    batch, height, width, _ = x.shape
    for _ in range(count // 4):
        x = chain.reshape(chain.reshape(x, batch, height * width, CHANNELS), batch, height, width * CHANNELS)
    for _ in range(count // 4):
        x = chain.transpose(chain.reshape(x, batch, height, width * CHANNELS), 0, 2, 1)
    return [x]


def factors(chain, x, count):
    """Each could be folded into the convolution before it."""
    x = chain.conv(x, chain.filters(1), "NONE")
    for _ in range(count - 1):
        x = chain.scale(x)
    return [x]


def fan_out(chain, x, count):
    """Independent branches, and one concat of them all."""
    return [chain.concat([chain.scale(x) for _ in range(count - 1)])]


def nested_concats(chain, x, count):
    whole = x
    for _ in range(count // 2):
        whole = chain.concat([whole, chain.scale(x)])
    return [whole]


def long_skips(chain, x, count):
    """Every tensor of the way down is kept for the way up."""
    kept = []
    for _ in range(count // 2):
        kept.append(x := chain.op("TANH", x))
    for skip in reversed(kept):
        x = chain.add(x, skip)
    return [x]


def two_towers(chain, x, count):
    """Two long branches, which may run side by side."""
    towers = [x, x]
    for number in range(2):
        for _ in range(count // 2):
            towers[number] = chain.depthwise(towers[number])
    return [chain.add(*towers)]


def many_outputs(chain, x, count):
    outputs = []
    for _ in range(count // 2):
        outputs.append(x := chain.op("TANH", chain.reshape(x, *x.shape)))
    return outputs


KINDS = {
    kind.__name__: kind
    for kind in (
        elementwise,
        convolutions,
        residual_blocks,
        reshapes,
        factors,
        fan_out,
        nested_concats,
        long_skips,
        two_towers,
        many_outputs,
    )
}


def chain_model(kind: str, operators: int, batch: int = 1, side: int = 8) -> bytes:
    """A file of about so many operators, whose input is a batch of square images."""
    chain = Chain((batch, side, side, CHANNELS))
    chain.graph.outputs = KINDS[kind](chain, chain.input, operators)
    return write_model(chain.graph)
