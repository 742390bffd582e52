"""Runs every family of kernels that a device has on small graphs, and compares with NumPy."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import Array
from litefuse.backends.interface import KernelDevice
from litefuse.compiler.build import Chooser, build_plan
from litefuse.compiler.fitting import fitted
from litefuse.compiler.registry import Unfused
from litefuse.ir import Graph, Value
from litefuse.ir.evaluate import evaluate
from litefuse.ir.ops.attention import Attention
from litefuse.ir.ops.dequantize import Dequantize, Integers
from litefuse.ir.ops.detection import Suppress, SuppressByQueue
from litefuse.ir.ops.elementwise import GELU, MUL, RELU, TANH, Elementwise, cast_to
from litefuse.ir.ops.filters import Filter, table_of
from litefuse.ir.ops.frames import CropFrame, ResizeFrame
from litefuse.ir.ops.indexed import UpdateSlice
from litefuse.ir.ops.linear import ByteOperands, Conv, Depthwise
from litefuse.ir.ops.movement import Concat, Reshape, Transpose
from litefuse.ir.ops.ordering import SortBlocks
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.quantized import Centre, Requantize
from litefuse.ir.ops.recurrent import Lstm
from litefuse.ir.ops.rows import LayerNorm, Reduce, Softmax
from litefuse.ir.ops.scatter import SUM, Scatter
from litefuse.ir.ops.state import StateWrite, WriteStates
from litefuse.ir.ops.window import Window
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.fused.chain.kernel import ConvolutionChain
from litefuse.kernels.resident.float_attention import FloatAttention
from litefuse.kernels.resident.float_dense import ResidentFloatMma
from litefuse.lang import Capabilities
from litefuse.runtime.plan import Plan
from litefuse.runtime.program import Program

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
"""Of an error, over the largest expected magnitude. Integers must be exact."""

_WINDOW = Window((3, 3), padding=((1, 1), (1, 1)))
_REQUANTIZE = Elementwise("requantize", lambda m, x: (x * 77 >> 6) - 3, dtype=np.int8)
_CENTRE = Centre("centre", lambda m, stored, zero: m.to_float(stored) - zero, dtype=np.float32)
_TO_STEPS = Requantize("requantize", lambda m, x: m.clip(m.call("rint", x / 512.0), 0.0, 255.0))
_AS_INT32 = cast_to(np.int32)


class Probe(NamedTuple):
    """A plan, with inputs and the right outputs."""

    precision: str
    plan: Plan
    inputs: list[Array]
    expected: dict[str, Array]


class _Sketch:
    """A graph of unconnected operators, whose inputs are drawn as it is built."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: dict[Value, Array] = {}
        self.outputs: dict[str, Value] = {}
        self._random = np.random.default_rng(0)

    def _draw(self, shape: tuple[int, ...], scale: float) -> Array:
        return self._random.uniform(-scale, scale, shape).astype(np.float32)

    def weights(self, *shape: int) -> Value:
        return self.graph.constant(self._draw(shape, 0.25))

    def input(self, *shape: int, scale: float = 1.0, dtype: type = np.float32) -> Value:
        value = Value(shape, np.dtype(dtype))
        self.graph.inputs.append(value)
        self.inputs[value] = self._draw(shape, scale).astype(dtype)
        return value

    def add_convolutions(self, count: int) -> None:
        for number in range(1, count + 1):
            image, weights, bias = self.input(1, 9, 7, 16), self.weights(32, 3, 3, 16), self.weights(32)
            product = self.graph.apply(Conv(_WINDOW), image, weights, bias)
            self.outputs[f"convolution {number}"] = self.graph.apply(RELU, product)

    def add_byte_convolutions(self, count: int) -> None:
        """They are deep, so that they are in integers on any device."""
        for number in range(1, count + 1):
            sums = self._byte_convolution(16, 32, ByteOperands(37, 0, is_deep=True))
            self.outputs[f"8-bit convolution {number}"] = self.graph.apply(_AS_INT32, sums)

    def add_first_layers_of_bytes(self) -> None:
        apply = self.graph.apply
        alone, pooled = (self._byte_convolution(3, 16, ByteOperands(37, 0)) for _ in range(2))
        self.outputs["8-bit first layer"] = apply(_AS_INT32, alone)
        self.outputs["8-bit stem"] = apply(MaxPool(Window((3, 3), (2, 2))), apply(_TO_STEPS, pooled))

    def _byte_convolution(self, channels: int, outputs: int, operands: ByteOperands) -> Value:
        graph, image = self.graph, self.input(1, 9, 7, channels, dtype=np.uint8)
        self.inputs[image] = self._random.integers(0, 256, image.shape, np.uint8)
        centred = graph.apply(_CENTRE, image, graph.constant(operands.zero, np.float32))
        weights = graph.constant(self._random.integers(-128, 128, (outputs, 3, 3, channels)), np.float32)
        return graph.apply(Conv(_WINDOW, exact_in_fp16=True, as_bytes=operands), centred, weights)

    def add_frames_and_detection(self) -> None:
        graph, apply = self.graph, self.graph.apply
        frame, layout = self.input(105, dtype=np.uint8), graph.constant([7, 5, 0, 21, 3, 1], np.int32)
        self.inputs[frame] = self._random.integers(0, 256, frame.shape, np.uint8)
        thirds = Filter(np.arange(3), np.full(3, 2), np.array([[1 / 3] * 3, [2 / 3] * 3]))
        filters = graph.constant(table_of(thirds, thirds, goes_down_first=False), np.int32)
        region = graph.constant([[3.5, 2.5, 1.5, 1.2, 0.8, 0.6]], np.float32)
        boxes = graph.constant([[0, 0, 2, 2], [0, 1, 2, 2], [5, 5, 6, 6]], np.float32)
        least, most, zero = (graph.constant(x, np.float32) for x in (-1, 0.4, 0))
        classes, doubt = graph.constant([0, 0, 0], np.int32), graph.constant(1, np.int32)
        by_queue = boxes, self.input(3), classes, doubt, least, most, zero
        self.outputs |= {
            "resizing": apply(ResizeFrame(3, 3, "RGB", 0, is_exact=True), frame, layout, filters),
            "cropping": apply(CropFrame(3, 2, "RGB", 0), frame, layout, region),
            "sorting": graph.add(SortBlocks(16, 5, np.dtype(np.float32)), self.input(2, 13)).outputs[1],
            "suppression": apply(Suppress(3), boxes, self.input(1, 3), classes, least, most),
            "suppression by a queue": apply(SuppressByQueue(3, may_be_soft=False), *by_queue),
        }

    def add_the_rest(self) -> None:
        apply, tensor = self.graph.apply, self.input
        filtered = apply(Depthwise(_WINDOW), tensor(1, 7, 5, 12, scale=8), self.weights(1, 3, 3, 12))
        gated = apply(MUL, tensor(1, 7, 5, 12), tensor(1, 1, 1, 12))
        lstm = Lstm(("gates", "recurrent", "output_state", "cell_state"), TANH, 0.0, 0.0)
        squeezed = apply(Reduce("mean", range(1, 3)), tensor(1, 5, 6, 16))
        write = WriteStates((StateWrite(UpdateSlice(), (3, 5), is_guarded=False),))
        # Gates this large reach where a careless tanh overflows.
        gates = tensor(2, 3, 4, 8, scale=60)
        recurrent = self.weights(8, 4, 8), tensor(2, 8), tensor(2, 8)
        updates, rows = (tensor(*shape, scale=5, dtype=np.int32) for shape in ((70, 1), (70,)))
        scatter, zero = Scatter(SUM, 5, 70, updates.dtype), self.graph.constant(0, np.int32)
        self.outputs |= {
            "depthwise convolution": apply(GELU, filtered),
            "gated convolution": apply(Conv(Window()), gated, self.weights(8, 1, 1, 12)),
            "aligned concatenation": apply(Concat(1), tensor(5, 8), tensor(5, 16)),
            "concatenation": apply(Concat(1), tensor(5, 3), tensor(5, 6)),
            "mean": apply(Reduce("mean", range(1, 2)), tensor(2, 300, 4)),
            "squeeze-and-excite": self._dense(self._dense(squeezed, 8), 16),
            "softmax": apply(Softmax(1.0), tensor(3, 201, scale=4)),
            "attention for one query": self._attention(1, 8, 24),
            "write of a state": apply(write, tensor(3, 5), tensor(3, 5), tensor(2, dtype=np.int32)),
            "LSTM": apply(lstm, gates, *recurrent),
            "LSTM by threads": apply(lstm, tensor(2, 3, 4, 8, scale=60), *recurrent),
            "step of an LSTM": apply(lstm, tensor(2, 1, 4, 8, scale=60), *recurrent),
            "scatter": apply(scatter, updates, rows, zero),
            "8-bit arithmetic": apply(_REQUANTIZE, tensor(3, 67, scale=100, dtype=np.int8)),
        }

    def add_tensor_core_blocks(self, capabilities: Capabilities) -> None:
        apply, tensor, image = self.graph.apply, self.input, self.input(1, 6, 5, 8)
        filtered = apply(Depthwise(_WINDOW), self._dense(image, 24), self.weights(1, 3, 3, 24))
        self.outputs |= {
            "attention": self._attention(20, 16, 40),
            "flash attention": self._attention(20, 16, 72),
            "inverted residual": self._dense(filtered, 8),
            "separable convolution": self._dense(
                apply(Depthwise(_WINDOW), image, self.weights(1, 3, 3, 8)), 8
            ),
            "layer norm and matmul": self._dense(apply(LayerNorm(1e-5), tensor(1, 1, 20, 64)), 16),
        }
        if capabilities.warpgroup_mma:
            self.outputs["attention by warpgroups"] = self._attention(20, 16, 72)
        if capabilities.fragments:
            normed = apply(LayerNorm(1e-5), self._dense(tensor(1, 1, 20, 8), 64))
            self.outputs["matmul and deferred norm"] = self._dense(normed, 16)
            self.outputs["attention for one query on tensor cores"] = self._attention(1, 8, 24)

    def add_layers_for_large_images(self, capabilities: Capabilities) -> None:
        apply, image = self.graph.apply, self.input(1, 9, 7, 4)
        if capabilities.ldmatrix and capabilities.async_copy:
            *blocks, filtered = (
                apply(Depthwise(_WINDOW), self._dense(each, 16), self.weights(1, 3, 3, 16))
                for each in [self.input(*image.shape) for _ in range(3)]  # or they would be siblings
            )
            for name, block in zip(("streamed", "chained"), blocks, strict=True):
                self.outputs[f"{name} inverted residual"] = self._dense(block, 8)
            means = apply(Reduce("mean", range(1, 3)), filtered)
            gate = apply(TANH, self._dense(apply(RELU, self._dense(means, 8)), 16))
            self.outputs["block with a gate"] = self._dense(apply(MUL, filtered, gate), 8)
        if capabilities.warpgroup_mma:
            stem = apply(Conv(_WINDOW), image, self.weights(16, 3, 3, 4))
            pooled = apply(MaxPool(Window((3, 3), (2, 2), padding=((1, 1), (1, 1)))), stem)
            self.outputs["stem and pool"] = pooled
            means = apply(Reduce("mean", range(1, 3)), self.input(1, 3, 5, 72))
            self.outputs["mean and dense layer"] = self._dense(means, 24)
            stored = self._dense(image, 16)
            self.outputs["convolution by bulk copies"] = apply(
                Conv(_WINDOW), stored, self.weights(8, 3, 3, 16)
            )

    def add_transformer_layers(self) -> None:
        """Their inputs are stored by another kernel, which bulk copies need."""
        apply, dense = self.graph.apply, Conv(Window(), "fully_connected")

        def stored(*shape: int) -> Value:
            return apply(Reshape(shape), self._dense(self.input(1, 1, math.prod(shape) // 64, 8), 64))

        rows, normed = stored(20, 1, 1, 64), apply(LayerNorm(1e-5), stored(20, 1, 1, 64))
        operands = stored(20, 64), apply(Transpose((1, 0)), stored(72, 64)), stored(72, 64)
        self.outputs |= {
            "dense layer by bulk copies": apply(dense, rows, self.weights(16, 1, 1, 64)),
            "norm and dense layer by bulk copies": apply(dense, normed, self.weights(16, 1, 1, 64)),
            "attention by bulk copies": apply(Attention((), 1.0, (20, 72)), *operands),
        }

    def add_packed_layers(self, *rows: int) -> None:
        for number, count in enumerate(rows, 1):
            stored = self.graph.constant(self._random.integers(0, 256, (24, 64), np.uint8))
            scales = self.graph.constant(self._draw((24, 4), 0.05), np.float16)
            weights = self.graph.apply(Dequantize((24, 1, 1, 128), Integers(4, True), 32), stored, scales)
            product = self.graph.apply(Conv(Window()), self.input(count, 1, 1, 128), weights)
            self.outputs[f"matmul by int4 weights {number}"] = product

    def _attention(self, rows: int, depth: int, keys: int) -> Value:
        operands = self.input(rows, depth), self.input(depth, keys), self.input(keys, depth)
        return self.graph.apply(Attention((), 1.0, (rows, keys)), *operands)

    def _dense(self, x: Value, outputs: int) -> Value:
        return self.graph.apply(Conv(Window()), x, self.weights(outputs, 1, 1, x.shape[3]))

    def plan(self, capabilities: Capabilities, fp16: bool, choose: Chooser) -> Plan:
        self.graph.outputs = list(self.outputs.values())
        return build_plan(self.graph, capabilities, fp16, choose=choose)


def _convolution_families(capabilities: Capabilities, fp16: bool, of_bytes: bool = False) -> set[str]:
    names: set[str] = set()

    def note_the_families(task: Task, accepted: Sequence[Candidate]) -> Candidate:
        names.update(each.name for each in accepted)
        return accepted[0]

    sketch = _Sketch()
    (sketch.add_byte_convolutions if of_bytes else sketch.add_convolutions)(1)
    sketch.plan(capabilities, fp16, note_the_families)
    return names


def probes(capabilities: Capabilities, used: set[str] | None = None) -> Iterator[Probe]:
    """One for each precision. The names of the families that they run are added to `used`."""
    families = set() if used is None else used

    def choose_a_new_family(task: Task, accepted: Sequence[Candidate]) -> Candidate:
        if isinstance(task.op, ConvolutionChain):  # its parts are there for other families
            return Unfused()
        accepted = [each for each in accepted if not isinstance(each, Unfused)] or accepted
        new = [each for each in accepted if each.name not in families] or accepted[:1]
        # Those that take no fp16 get no second chance.
        chosen = next((each for each in new if isinstance(each, FloatAttention | ResidentFloatMma)), new[0])
        families.add(chosen.name)
        return chosen

    for precision in TOLERANCES:
        fp16, sketch = precision == "fp16", _Sketch()
        sketch.add_convolutions(max(1, len(_convolution_families(capabilities, fp16) - families)))
        if precision == "fp32":
            sketch.add_packed_layers(1)
            sketch.add_byte_convolutions(len(_convolution_families(capabilities, fp16, of_bytes=True)))
            if capabilities.integer_mma:
                sketch.add_first_layers_of_bytes()
            sketch.add_frames_and_detection()
            sketch.add_the_rest()
        elif capabilities.mma:
            sketch.add_tensor_core_blocks(capabilities)
            sketch.add_layers_for_large_images(capabilities)
            sketch.add_packed_layers(1, 5, *[5] * capabilities.warpgroup_mma)
        if capabilities.clusters:
            sketch.add_transformer_layers()
        expected = dict(zip(sketch.outputs, evaluate([*sketch.outputs.values()], sketch.inputs), strict=True))
        plan = sketch.plan(capabilities, fp16, choose_a_new_family)
        yield Probe(precision, plan, list(sketch.inputs.values()), expected)


def _agrees(actual: Array, expected: Array, tolerance: float) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return bool(np.abs(actual - expected).max() <= tolerance * np.abs(expected).max())  # NaN fails


def wrong_answers(device: KernelDevice) -> list[str]:
    """What the device computes wrongly. Its driver's errors are raised."""
    return fitted(device.capabilities, lambda fit: _wrong_answers(device, fit.capabilities))


def _wrong_answers(device: KernelDevice, capabilities: Capabilities) -> list[str]:
    wrong = []
    for precision, plan, inputs, expected in probes(capabilities):
        program = Program(device, plan, poison=True)
        try:
            results = program.run(inputs)
        finally:
            program.close()
        for (name, right), actual in zip(expected.items(), results, strict=True):
            if not _agrees(actual, right, TOLERANCES[precision]):
                wrong.append(f"{name} in {precision}")
    return wrong
