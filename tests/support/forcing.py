"""Makes the compiler use one family of kernels, with settings that it wouldn't choose by itself."""

import dataclasses
import functools
import random
import uuid

import numpy as np

from litefuse.backends.interface import KernelDevice
from litefuse.compiler import pipeline
from litefuse.compiler.registry import Unfused
from tests.operators.cases import all_cases
from tests.operators.cases.rewrites import rms_norm
from tests.support import bulk_layers, chain_layers, packed_layers, resident_layers, tail_layers
from tests.support.attention import cached_attention, updated, variable
from tests.support.case import CaseList, args
from tests.support.control import assign
from tests.support.layers import (
    concat,
    conv,
    dense,
    depthwise,
    layer_norm,
    matmul,
    mean,
    pad_image,
    softmax,
    transpose,
)
from tests.support.stablehlo import scatter

cases = CaseList()


@cases.add
def large_odd_conv_with_followers(g):
    """No size is a multiple of any tile's."""
    product = conv(g.input((2, 7, 9, 13)), 37, 3, dilation=(1, 2))
    return (product + g.input(product.shape)).op("RELU"), product


@cases.add
def large_grouped_conv_into_concat(g):
    x = g.input((1, 9, 9, 48))
    return concat([conv(x, 48, 2, groups=2, activation="RELU6"), conv(x, 72)])


@cases.add
def odd_3x3_conv_with_followers(g):
    """The tiles overhang the image."""
    product = conv(g.input((2, 7, 9, 17)), 19, 3)
    return (product + g.input(product.shape)).op("RELU"), product


@cases.add
def unpadded_3x3_conv_into_concat(g):
    product = conv(g.input((1, 22, 18, 40)), 24, 3, padding="VALID", activation="RELU6", bias=False)
    return concat([product, conv(g.input((1, 20, 16, 4)), 8)])


@cases.each(
    {
        "3x3": args(shape=(2, 5, 7, 88), outputs=40, kernel=3),
        "2x5": args(shape=(1, 6, 13, 40), outputs=70, kernel=(2, 5), padding="VALID"),
    }
)
def deep_window(g, shape, outputs, kernel, **window):
    """It has channels for several stages, and the last is not full."""
    product = conv(g.input(shape), outputs, kernel, **window)
    return product + g.input(product.shape)


@cases.add
def unevenly_padded_3x3_conv(g):
    return conv(pad_image(g.input((3, 1, 3, 16)), (2, 0), (1, 3)), 32, 3, padding="VALID")


@cases.each(
    {
        "aligned": args(queries=40, keys=80, depth=64, width=64),
        "odd": args(queries=19, keys=139, depth=21, width=43, beta=0.7),
        "causal": args(queries=70, keys=70, depth=16, width=8, masked=-np.inf),
        "one_query": args(queries=1, keys=50, depth=48, width=32, masked=np.finfo(np.float32).min),
    }
)
def attention_block(g, queries, keys, depth, width, beta=1.0, masked=None):
    """The heads share their keys. A mask hides all the keys of some warps."""
    q, k, v = g.input((2, 3, queries, depth)), g.input((2, 1, keys, depth)), g.input((2, 3, keys, width))
    scores = matmul(q, k, adj_y=True) * (4 / depth**0.5)
    if masked is not None:
        scores = scores + np.triu(np.full((queries, keys), masked, np.float32), 5)
    return transpose(matmul(softmax(scores, beta), v), 0, 2, 1, 3)


cases.each(
    {
        "decode": args(tokens=1, cache=160, start=70, depth=32, stored=np.float16),
        "prefill": args(tokens=24, cache=200, start=77, stale=np.nan),
        "odd": args(tokens=1, cache=139, start=138, depth=21, cap=1.5, stale=np.inf),
        "older_window": args(tokens=5, cache=150, start=101, depth=24, older=True, window=30, hidden=-np.inf),
        "padded_rows": args(tokens=7, cache=90, start=0, groups=1, sharing=2, padded=2),
    }
)(cached_attention)


@cases.add(call_count=3)
def caches_in_variables(g):
    """They are held in fp16, whose new rows are whole numbers so that no rounding shows."""
    start, caches = g.input((), 0, 8, np.int32), []
    for name, shape, axis in (("keys", (3, 9, 5), 1), ("values", (3, 5, 9), 2)):
        own, old = variable(g, name, g.uniform(shape).astype(np.float16))
        rows = g.drawn(lambda shape=shape: g.uniform([1 if n == 9 else n for n in shape], -2, 2).round())
        caches.append(updated(old.op("CAST", outputs=[g.result(np.float32)]), rows, start, axis))
        assign(g, own, caches[-1].op("CAST", outputs=[g.result(np.float16)]))
    return matmul(softmax(matmul(g.input((3, 2, 5)), caches[0], adj_y=True)), caches[1], adj_y=True)


@cases.each(
    {
        "5x5": args(shape=(2, 7, 9, 20), channels=72, kernel=5),
        "strided": args(shape=(1, 18, 13, 40), channels=24, stride=2),
        "dilated_stem": args(shape=(1, 11, 12, 3), channels=16, stem=3, dilation=2, padding="VALID"),
    }
)
def expand_and_filter(g, shape, channels, stem=1, **window):
    filtered = depthwise(conv(g.input(shape), channels, stem).op("HARD_SWISH"), **window)
    return filtered, (filtered + g.input(filtered.shape)).op("RELU")


@cases.each(
    {
        "narrow": args(shape=(2, 9, 7, 16), channels=40, outputs=16),
        "wide": args(shape=(1, 7, 7, 24), channels=144, outputs=24),
        "strided_odd": args(shape=(1, 13, 18, 7), channels=136, outputs=13, kernel=5, stride=2),
    }
)
def whole_inverted_residual(g, shape, channels, outputs, **window):
    x = g.input(shape)
    projected = conv(depthwise(conv(x, channels, activation="RELU6"), activation="RELU6", **window), outputs)
    return projected + x if projected.shape == x.shape else projected


@cases.each(
    {
        "aligned": args(shape=(1, 16, 16, 32), hidden=8, outputs=32),
        "odd": args(shape=(3, 5, 7, 13), hidden=5, outputs=13),
        "wide": args(shape=(2, 3, 3, 200), hidden=70, outputs=200),
        "large": args(shape=(1, 37, 41, 6), hidden=18, outputs=90),
    }
)
def excite_gate(g, shape, hidden, outputs):
    x = g.input(shape)
    squeezed = mean(x + g.input((shape[0], 1, 1, shape[3])), [1, 2])
    return conv(conv(squeezed, hidden).op("HARD_SWISH"), outputs).op("LOGISTIC")


@cases.each(
    {
        "aligned": args(shape=(1, 40, 128), units=64),
        "odd": args(shape=(2, 9, 77), units=21),
        "rms": args(shape=(1, 19, 90), units=40, norm=rms_norm),
    }
)
def norm_and_dense(g, shape, units, norm=layer_norm):
    """The activation between them keeps the norm's scale from being folded into the weights."""
    normed = (norm(g.input(shape) + 3.0, [-1]) * g.random(shape[-1:], 0.5, 2)).op("TANH")
    product = dense(normed, units, keep_num_dims=True)
    return product + g.input(product.shape)


@cases.each(
    {
        "aligned": args(shape=(1, 70, 128), units=64),
        "odd": args(shape=(2, 19, 77), units=21),
        "rms": args(shape=(1, 19, 90), units=40, norm=rms_norm),
        "deep_with_residual": args(shape=(1, 40, 520), units=530, residual=True),
        "odd_with_residual": args(shape=(3, 7, 13), units=13, residual=True),
    }
)
def stored_norm_and_dense(g, shape, units, norm=layer_norm, residual=False):
    """The rows lie off zero. A residual takes the norm's result on a scale of its own."""
    normed = norm(dense(g.input((*shape[:-1], 8)), shape[-1], keep_num_dims=True) + 3.0, [-1])
    product = dense(normed, units, keep_num_dims=True).op("GELU")
    if not residual:
        return product
    return dense(product, shape[-1], keep_num_dims=True) + normed * g.random(shape[-1:], 0.5, 2)


@cases.each(
    {
        "inlined": args(shape=(2, 9, 7, 16), outputs=16),
        "5x5_wide": args(shape=(1, 6, 6, 136), outputs=72, kernel=5),
        "strided_odd": args(shape=(1, 13, 18, 42), outputs=13, stride=2),
        "dilated": args(shape=(1, 11, 12, 20), outputs=40, dilation=2, padding="VALID"),
    }
)
def filter_and_project(g, shape, outputs, **window):
    x = g.input(shape)
    projected = conv(depthwise(x, **window).op("HARD_SWISH"), outputs)
    return (projected + x).op("RELU") if projected.shape == x.shape else projected


@cases.each({kind.lower(): args(kind=kind) for kind in ("SUM", "MAX", "MIN")})
def many_segments(g, kind):
    """Sums wrap around, some rows get no update, and negative segments are dropped."""
    name, dropped = f"UNSORTED_SEGMENT_{kind}", g.given(np.int32([-(2**31), -1, 299, 0] * 20))
    return (
        g.input((331, 19), -2e9, 2e9, np.int32).op(name, g.input((331,), -9, 270, np.int32), 283),
        g.input((2047,), -2e9, 2e9, np.int32).op(name, g.input((2047,), 0, 3, np.int32), 3),
        g.input((80, 3), -99, 99, np.int32).op(name, dropped, 300),
    )


@cases.add
def many_overlapping_updates(g):
    """The last one stays."""

    def spread(count, rows, dtype):
        places, values = g.input((count,), 0, rows, np.int32), g.input((count,), -99, 99, dtype)
        return g.op("SPARSE_TO_DENSE", places, [rows], values, dtype(7), outputs=[g.result(dtype)])

    return spread(700, 301, np.float32), spread(90, 33, np.int8)


@cases.each({"set": args(body=None), "add": args(body="STABLEHLO_ADD")})
def many_scattered_rows(g, body):
    """Some fall outside. The operand and a follower are fused."""
    x, updates = g.input((70, 5), -99, 99, np.int32), g.input((300, 5), -99, 99, np.int32)
    return scatter(x, g.input((300, 1), -3, 75, np.int32), updates, body, 1, [0], [1], [0]) + x


def variants(name):
    return [case.name for case in cases if case.name.startswith(f"{name}-")]


@cases.add
def convs_that_compute_their_inputs(g):
    x = g.input((2, 5, 7, 12))
    gated = conv(x * g.input((2, 1, 1, 12)), 12, activation="RELU") + x
    return gated, conv(depthwise(x), 10), conv(transpose(x, 0, 3, 1, 2), 6, 3)


MATMULS = [
    "large_odd_conv_with_followers",
    "conv-3x3_aligned",
    "fully_connected-deep_odd_many_rows",
    "large_grouped_conv_into_concat",
    "batch_matmul-deep_many_rows",
    "transpose_conv-4x4_deep",
]
WITH_WEIGHTS = [x for x in MATMULS if "batch_matmul" not in x]
ATTENTIONS = variants("cached_attention") + variants("attention_block")
FEW_QUERIES = [
    *(f"cached_attention-{x}" for x in ("decode", "odd", "older_window")),
    "attention_block-one_query",
]
SMALL_MATMULS = ["conv-groups_odd", "fully_connected-deep_one_row", "detection_heads"]


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    case_names: list[str]  # the family accepts a task of each
    tensor_cores: bool = False
    floats_too: bool = False  # it runs in fp32 as well, where the tensor cores take floats
    needs: str | None = None  # a further capability
    thinning: int = 1  # without a GPU it gets one in so many draws

    for_gpus: bool = False  # it takes no task on a CPU, nor in fp16 where there are tensor cores

    only_floats: bool = False  # it needs `float_mma` too, and takes no task in fp16

    def suits(self, capabilities):
        return self.needs is None or getattr(capabilities, self.needs)

    @property
    def precisions(self):
        if self.needs == "float_mma" or self.only_floats or self.for_gpus:
            return ["fp32"]
        return ["fp16"] if self.tensor_cores and not self.floats_too else ["fp32", "fp16"]

    @property
    def label(self):
        return self.name.replace(" ", "_")

    @property
    def cases(self):
        return [case_named(name) for name in self.case_names]


FAMILIES = [
    Family(
        "warpgroup mma",
        [x for x in MATMULS if "batch_matmul" not in x],
        tensor_cores=True,
        needs="warpgroup_mma",
    ),
    Family("bulk mma", bulk_layers.CONVOLUTIONS, tensor_cores=True, needs="warpgroup_mma", thinning=4),
    *(
        Family(name, resident_layers.variants(case), tensor_cores=True, needs="warpgroup_mma", thinning=2)
        for name, case in [
            ("resident mma", "stored_dense"),
            ("resident norm", "stored_norm"),
            ("cluster attention", "stored_attention"),
        ]
    ),
    *(
        Family(name, case_names, needs="warpgroup_mma", only_floats=True, thinning=9)
        for name, case_names in [
            ("resident float mma", resident_layers.FLOAT_LAYERS),
            ("resident float norm", resident_layers.FLOAT_NORMS),
            ("float attention", resident_layers.variants("stored_attention") + variants("attention_block")),
        ]
    ),
    Family("staged mma", MATMULS, tensor_cores=True),
    Family("direct mma", MATMULS + SMALL_MATMULS, tensor_cores=True),
    Family("warpgroup float mma", WITH_WEIGHTS, needs="warpgroup_mma", only_floats=True, thinning=3),
    Family("bulk float mma", bulk_layers.CONVOLUTIONS, needs="warpgroup_mma", only_floats=True, thinning=7),
    Family(
        "warpgroup halves mma",
        [
            *variants("deep_window"),
            *bulk_layers.CONVOLUTIONS,
            "large_grouped_conv_into_concat",
            "transpose_conv-4x4_deep",
        ],
        needs="warpgroup_mma",
        only_floats=True,
        thinning=7,
    ),
    Family("staged float mma", MATMULS, needs="float_mma"),
    Family("direct float mma", MATMULS + SMALL_MATMULS, needs="float_mma"),
    Family("direct halves mma", WITH_WEIGHTS, needs="float_halves", only_floats=True),
    Family("staged fma", MATMULS),
    Family("direct fma", MATMULS + SMALL_MATMULS),
    Family(
        "winograd",
        ["odd_3x3_conv_with_followers", "unpadded_3x3_conv_into_concat", "unevenly_padded_3x3_conv"],
    ),
    Family("fused attention", ATTENTIONS, tensor_cores=True, floats_too=True),
    Family("flash attention", ATTENTIONS, tensor_cores=True),
    Family("warpgroup attention", variants("attention_block"), tensor_cores=True, needs="warpgroup_mma"),
    Family("split attention", ATTENTIONS, thinning=3),
    Family("split mma attention", FEW_QUERIES, tensor_cores=True, needs="fragments", thinning=2),
    Family(
        "fused inverted residual",
        variants("expand_and_filter") + variants("whole_inverted_residual"),
        tensor_cores=True,
        floats_too=True,
    ),
    Family(
        "streamed inverted residual", bulk_layers.BLOCKS, tensor_cores=True, needs="async_copy", thinning=2
    ),
    Family("fused stem", bulk_layers.STEMS, tensor_cores=True, needs="warpgroup_mma", thinning=2),
    Family("fused separable", variants("filter_and_project"), tensor_cores=True, floats_too=True),
    Family(
        "fused chain", chain_layers.CHAINS, tensor_cores=True, floats_too=True, needs="async_copy", thinning=2
    ),
    Family(
        "summed chain", chain_layers.GATES, tensor_cores=True, floats_too=True, needs="async_copy", thinning=3
    ),
    Family("unfused", ["convs_that_compute_their_inputs"]),
    Family("pooled dense", tail_layers.TAILS, floats_too=True, needs="warpgroup_mma", thinning=2),
    Family("fused excite", variants("excite_gate")),
    Family("fused norm matmul", variants("norm_and_dense"), tensor_cores=True, floats_too=True),
    Family("deferred norm", variants("stored_norm_and_dense"), tensor_cores=True, thinning=2),
    Family("matvec", packed_layers.ONE_ROW, tensor_cores=True, needs="fragments"),
    Family("fma matvec", packed_layers.ONE_QUANTISED_ROW, for_gpus=True),
    Family("packed mma", packed_layers.MANY_ROWS, tensor_cores=True, needs="fragments"),
    Family("packed warpgroup mma", packed_layers.MANY_ROWS, tensor_cores=True, needs="warpgroup_mma"),
    Family("state writes", ["caches_in_variables"], thinning=9),
    Family(
        "atomic scatter",
        [*variants("many_segments"), *variants("many_scattered_rows"), "many_overlapping_updates"],
        thinning=2,
    ),
    Family("pointwise", ["depthwise-3x3_strided", "depthwise-multiplier", "upsample_and_add"]),
    Family("aligned concat", ["concat-channels_aligned"]),
    Family("general concat", ["concat-channels_odd"]),
    Family("team reduce", ["mean-image_aligned", "mean-long_rows", "mean-image_odd"]),
    Family("team row norm", ["softmax-classes", "layer_norm-plain", "softmax-short_rows", "layer_norm-rms"]),
    Family("step lstm", ["lstm-cifg_peephole", "sequence_lstm-wide_one_step"], for_gpus=True, thinning=2),
    Family(
        "sequence lstm",
        ["sequence_lstm-time_major_peephole", "sequence_lstm-many_cells"],
        needs="shuffle",
        thinning=2,
    ),
    Family("group lstm", ["sequence_lstm-cifg_projection", "lstm-layer_norm"]),
]


@functools.cache
def case_named(name):
    (case,) = (
        case
        for case in (
            *cases,
            *packed_layers.cases,
            *bulk_layers.cases,
            *chain_layers.cases,
            *resident_layers.cases,
            *tail_layers.cases,
            *all_cases(),
        )
        if case.name == name
    )
    return case


class ForcedDevice(KernelDevice):
    """`device`, on which a family takes every task that it accepts, with settings drawn by a seed.

    `changes` are capabilities to pretend. It keeps the plans that it makes.
    """

    def __init__(self, device, family=None, seed=0, **changes):
        for name in ("name", "backend", "is_gpu", "vendor", "memory_bytes", "overlaps_copies"):
            setattr(self, name, getattr(device, name))
        self.capabilities = dataclasses.replace(device.capabilities, **changes)
        self.forced = []
        self.plans = []
        self._device, self._random = device, random.Random(seed)
        self._forced_name = family and family.name

    def _choose(self, task, accepted):
        own = sorted((each for each in accepted if each.name == self._forced_name), key=repr)
        if not own:  # a block's parts may be the family's
            return Unfused() if self._forced_name and Unfused() in accepted else accepted[0]
        self.forced.append(self._random.choice(own))
        return self.forced[-1]

    @property
    def driver(self):
        """Never the same, so that no plan comes from the cache."""
        return uuid.uuid4().hex

    @property
    def shared_queue(self):
        return self._device.shared_queue

    def allocate(self, nbytes, on_host=False):
        return self._device.allocate(nbytes, on_host)

    def new_queue(self):
        return self._device.new_queue()

    def compile(self, kernels):
        return self._device.compile(kernels)

    def record(self, commands):
        return self._device.record(commands)

    def admit(self, kernel, uniforms):
        self._device.admit(kernel, uniforms)


def _template_for(device, graph, fp16, choose, sizes, merges_tiny, *others, unforced=pipeline.template_for):
    """A forced device's choices take the place of tuning's, and of the kernels that suit stages."""
    if not isinstance(device, ForcedDevice):
        return unforced(device, graph, fp16, choose, sizes, merges_tiny, *others)
    merges_tiny &= not device._forced_name
    template, functions = unforced(device, graph, fp16, device._choose, sizes, merges_tiny, *others)
    device.plans.append(template.plan())
    return template, functions


pipeline.template_for = _template_for
