"""Nothing from a file reaches kernel source as text: other names give the very same source."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import litefuse
from litefuse import extend
from litefuse._support.options import Options
from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.backends.metal.renderer import MetalRenderer
from litefuse.backends.opencl.renderer import OpenCLRenderer
from litefuse.backends.simulator import SimulatedDevice
from litefuse.frontend.site import LOWERINGS
from litefuse.lang import Capabilities
from litefuse.model import Model
from litefuse.tools import timing
from tests.support import layers
from tests.support.compare import assert_outputs_match
from tests.support.control import Program, assign, handle, read
from tests.support.editing import edited

HOSTILE = 'INTRUDER */ "); }\n#include </etc/passwd>\n#error \\\n{0} %s $x \0 \x1b[2J é /*'
RENDERERS = {
    "cuda": (CudaRenderer, cuda_capabilities((9, 0))),
    "opencl": (OpenCLRenderer, Capabilities()),
    "metal": (MetalRenderer, Capabilities()),
}


@pytest.fixture(autouse=True)
def registered():
    for name in ("plain", HOSTILE):
        extend.register_operator(name, lambda options: extend.Elementwise("twice", lambda m, x: x * 2.0))
    yield
    for name in ("plain", HOSTILE):
        del LOWERINGS[name, True]


def named(text):
    """A model in which every string is this text, or starts with it."""
    p = Program()
    g, x = p.main, p.main.input((1, 6, 6, 8))
    y = layers.depthwise(layers.conv(x, 8, 3, activation="RELU"))
    y = g.custom(text, y, options=bytes(flexbuffers.Dumps({"note": text})), reference=lambda x: [x * 2])
    y = layers.softmax(layers.dense(layers.mean(p.composite(g, lambda g, x: x + 1.0, y), (1, 2)), 5))
    p.initialise(g, **{text: np.zeros_like(y.value)})
    variable = handle(g, text)
    result = read(g, variable, y) + y
    assign(g, variable, result)

    def rename(table):
        table.description = text
        for number, subgraph in enumerate(table.subgraphs):
            subgraph.name = text
            for position, tensor in enumerate(subgraph.tensors):
                tensor.name = f"{text}{number}.{position}".encode() + b"\xff" * (text == HOSTILE)
            for options in (operator.builtinOptions2 for operator in subgraph.operators):
                if options:
                    options.name = text
        for entry in (*table.signatureDefs[0].inputs, *table.signatureDefs[0].outputs):
            entry.name = text

    return edited(p.finish(result, signature=text), rename), x.value, y.value


def sources(text, backend, precision):
    if backend not in RENDERERS:  # its source depends on how the device binds the tensors
        model = litefuse.load(named(text)[0], backend, precision=precision).signature(text)
        return [kernel.source for kernel in model.kernels]
    renderer, capabilities = RENDERERS[backend]
    model = Model(named(text)[0], SimulatedDevice(capabilities), Options(precision)).signature(text)
    return [renderer.source_of(x.kernel) for x in timing.launches(model)]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("backend", [*RENDERERS, "gles"])
def test_names_leave_the_source_unchanged(backend, precision):
    hostile = sources(HOSTILE, backend, precision)
    assert len(hostile) >= 3 or "mbarrier" in hostile[0]  # on Hopper, all are stages of one launch
    assert hostile == sources("plain", backend, precision)
    assert "INTRUDER" not in "".join(hostile)


def test_a_model_with_hostile_names_runs():
    data, x, expected = named(HOSTILE)
    model = litefuse.load(data, backend="opencl").signature(HOSTILE)
    assert_outputs_match(model(**{HOSTILE: x}), [expected])
    assert not any("INTRUDER" in kernel.source + kernel.name for kernel in model.kernels)


def test_an_unknown_operators_name_is_quoted():
    with pytest.raises(litefuse.UnsupportedError) as caught:
        litefuse.load(named("unknown" + HOSTILE)[0], backend="numpy")
    assert "INTRUDER" in str(caught.value)
    assert str(caught.value).isprintable()
