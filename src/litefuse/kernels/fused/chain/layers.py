"""Sees tasks as a chain of plain convolutions, each of the result of the one before."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from litefuse._support.numeric import DType, Shape
from litefuse.ir.formula import MAX_UNROLLED
from litefuse.ir.ops.elementwise import LOGISTIC, RELU6, RELU_0_TO_1, RELU_N1_TO_1, TANH, Elementwise
from litefuse.ir.ops.linear import Conv, Depthwise
from litefuse.ir.ops.movement import Pad
from litefuse.ir.ops.pooling import MaxPool
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import hint, is_fixed
from litefuse.kernels.candidate import FusionPattern, Refusal, Task, insist
from litefuse.kernels.epilogue import Destination, Epilogue, EpilogueOp, plain_epilogue
from litefuse.kernels.fused.chain.arithmetic import Arithmetic, dense_arithmetic
from litefuse.kernels.fused.excite import SqueezeAndExcite, image_shape
from litefuse.kernels.fused.parts import sole_result, substituted, unshaped, views_of, views_under
from litefuse.kernels.gemm.operands import FP16, TF32
from litefuse.kernels.views import Computed, Memory, Reshaped, View

MOST_DENSE_WEIGHTS = 100_000
DEEP_WEIGHTS, DEEP_PIXELS = range(50_000, 1_200_000), range(16, 400)
"""Other kernels read such a layer's floats many times over, where a cluster shares out its depth."""
MOST_READS = 4
"""For an element of the first layer's image."""
BOUNDED = RELU6, RELU_0_TO_1, RELU_N1_TO_1, LOGISTIC, TANH


class Layer(NamedTuple):
    task: Task
    """A `Conv` or a `Depthwise`, with no other in its prologue."""
    window: Window
    is_depthwise: bool
    held: tuple[int, ...] = ()
    """The layers whose images its epilogue reads too, and finds in shared memory."""
    is_bounded: bool = False
    """Whether its image is known to hold only small numbers, or NaN."""

    @property
    def dtype(self) -> DType:
        """Of its patch."""
        return _dtype(self.task)

    @property
    def arithmetic(self) -> Arithmetic:
        if self.task.fp16:
            return Arithmetic.FP16
        return Arithmetic.FMA if self.is_depthwise else dense_arithmetic(self.task, self.is_bounded)

    @property
    def is_deep(self) -> bool:
        is_float = not self.task.fp16 and self.window.taps == 1
        return (
            is_float
            and self.filters.size in DEEP_WEIGHTS
            and hint(math.prod(self.task.shape[:3])) in DEEP_PIXELS
        )

    @property
    def may_be_alone(self) -> bool:
        """In fp32, other kernels split or compute an input anew for each tap, and for each few columns."""
        return self.is_deep or (not self.task.fp16 and (self.window.taps > 1 or self.image.cost > 2))

    @property
    def image(self) -> View:
        return self.task.inputs[0]

    @property
    def filters(self) -> Memory:
        filters = self.task.inputs[1].constant
        assert filters
        return filters

    @property
    def depth(self) -> int:
        return self.image.shape[3]

    @property
    def channels(self) -> int:
        return self.task.shape[3]


class Gate(NamedTuple):
    """Of a squeeze-and-excite, whose result the first layer's prologue reads."""

    image: View
    """As images, pixels and channels."""
    squeeze: Layer
    excite: Layer
    result: Memory

    @property
    def pixels(self) -> int:
        return self.image.shape[1]


def _dtype(task: Task) -> DType:
    return (FP16 if task.fp16 else TF32).dtype


def gate_of(task: Task) -> Gate | None:
    """Raises Refusal."""
    first = task.op.parts[0] if isinstance(task.op, FusionPattern) else None
    if first is None or not isinstance(first.op, SqueezeAndExcite):
        return gate_of(first) if first else None
    mean, *parts = first.op.parts
    shape, image = image_shape(mean), layers_of(task)[0].image
    squeeze, excite = (_of_one_pixel(part, shape[0]) for part in parts)
    result = sole_result(parts[1])
    dtypes = {squeeze.dtype, excite.dtype, layers_of(task)[0].dtype}
    insist(result is not None and dtypes == {result.dtype}, "the gate has another precision")
    insist(is_fixed(shape[1]) and mean.inputs[0].cost == 1, "it assumes a fixed, stored image")
    assert result
    is_alike = (shape[0], shape[2], shape[2]) == (image.shape[0], image.shape[3], excite.channels)
    insist(is_alike and _only_scales(image, result), "the gate doesn't just scale the first image")
    others = (x for layer in layers_of(task) for x in views_of(replace(layer.task, inputs=[])))
    insist(result not in others, "an epilogue reads the gate")
    return Gate(Reshaped(shape, mean.inputs[0]), squeeze, excite, result)


def _of_one_pixel(task: Task, images: int) -> Layer:
    image, *others = task.inputs
    inputs = [Reshaped((images, 1, 1, image.shape[3]), image), *others]
    (layer,) = plain_layers(replace(task, inputs=inputs, shape=(images, 1, 1, task.shape[3]), notes={}))
    return layer


def _only_scales(view: View, gate: Memory) -> bool:
    """Whether each element of the view sees only its own channel of the gate."""
    if gate not in views_under(view):
        return True
    if not (isinstance(view, Computed) and isinstance(view.op, Elementwise)):
        return False
    shapes = (view.shape[0], 1, 1, view.shape[3]), (1, view.shape[3]), (1, 1, view.shape[3])
    return all(
        x.shape in shapes if unshaped(x) is gate else _only_scales(x, gate) if x.shape == view.shape
        else gate not in views_under(x)
        for x in view.inputs
    )  # fmt: skip


def layers_of(task: Task) -> list[Layer]:
    """Raises Refusal."""
    capabilities = task.capabilities
    insist(
        capabilities.fragments and capabilities.ldmatrix and capabilities.async_copy,
        "it needs Ampere's tensor cores",
    )
    if Layer not in task.notes:
        try:
            task.notes[Layer] = linked(plain_layers(task), _is_gated(task))
        except Refusal as refusal:
            task.notes[Layer] = str(refusal)
    layers: list[Layer] | str = task.notes[Layer]
    if isinstance(layers, str):
        raise Refusal(layers)
    return layers


class _Plain(NamedTuple):
    layers: list[Layer]


def plain_layers(task: Task) -> list[Layer]:
    """Raises Refusal. A block is weighed as a part of several chains."""
    if _Plain not in task.notes:
        task.notes[_Plain] = _Plain(list(_plain_layers(task)))
    known: _Plain = task.notes[_Plain]
    return known.layers


def _plain_layers(task: Task) -> Iterator[Layer]:
    if isinstance(task.op, FusionPattern):
        first, *others = task.op.parts
        for part in others if isinstance(first.op, SqueezeAndExcite) else task.op.parts:
            insist(part is first or not _is_gated(part), "only a chain's first layer can have a gate")
            yield from plain_layers(part)
    elif isinstance(task.op, Conv):
        image, filters, *_ = task.inputs
        gemm = (FP16 if task.fp16 else TF32).insist_on(task)
        insist(not gemm.is_exact_in_fp16 and gemm.weights is not None, "its weights aren't constant floats")
        insist(image.shape[3] == filters.shape[3], "it has groups")
        if _depthwise_in(image):
            between = Memory(image.shape, _dtype(task))
            yield _depthwise(task, image, plain_epilogue(between))
            task = replace(task, inputs=[between, *task.inputs[1:]], notes={})
        assert isinstance(task.op, Conv)
        yield _checked(Layer(task, task.op.window, False))
    else:
        insist(isinstance(task.op, Depthwise | Elementwise), "it is no convolution")
        assert isinstance(task.op, Depthwise | Elementwise)
        yield _depthwise(task, Computed(task.shape, task.op, task.inputs), task.outputs[0])


def _is_gated(task: Task) -> bool:
    op = task.op
    return isinstance(op, SqueezeAndExcite) or (isinstance(op, FusionPattern) and _is_gated(op.parts[0]))


def _checked(layer: Layer) -> Layer:
    insist(is_fixed(*layer.image.shape[1:], *layer.task.shape[1:]), "it assumes a fixed image")
    insist(layer.window.taps <= MAX_UNROLLED, "the window is too large to unroll")
    insist(layer.task.inputs[1].is_finite, "its weights aren't finite constants")
    insist(all(x.constant or x.cost == 0 for x in layer.task.inputs[2:]), "its bias isn't constant")
    return layer


def _depthwise_in(view: View) -> Computed | None:
    """The depthwise convolution of which the view is an elementwise function."""
    if not isinstance(view, Computed):
        return None
    if isinstance(view.op, Depthwise):
        return view
    operands = [x for x in view.inputs if x.shape == view.shape] if isinstance(view.op, Elementwise) else []
    return next(filter(None, map(_depthwise_in, operands)), None)


def _depthwise(task: Task, view: View, epilogue: Epilogue) -> Layer:
    """What the view does after its convolution goes before the epilogue's operators."""
    inner = _depthwise_in(view)
    insist(inner is not None, "it is no convolution")
    assert inner and isinstance(inner.op, Depthwise)
    image, filters, *_ = inner.inputs
    insist(image.shape[3] == inner.shape[3], "the depthwise convolution multiplies its channels")
    tensors = [x for each in (image, filters) for x in views_under(each) if isinstance(x, Memory)]
    insist(task.fp16 or task.capabilities.float_mma, "the device's tensor cores are too slow at floats")
    insist(all(x.dtype in (np.float16, _dtype(task)) for x in tensors), "its inputs have another type")
    ops: list[EpilogueOp] = []

    def operand(each: View) -> View | int:
        if each is inner:
            return 0
        if _depthwise_in(each) is not inner or each.shape != inner.shape:
            return each
        assert isinstance(each, Computed) and isinstance(each.op, Elementwise)
        ops.append(EpilogueOp(each.op, list(map(operand, each.inputs)), each.shape))
        return len(ops)

    operand(view)
    shift = len(ops)
    ops += [
        x._replace(inputs=[y + shift if isinstance(y, int) else y for y in x.inputs]) for x in epilogue.ops
    ]
    outputs = [Epilogue([Destination(x.result + shift, *x[1:]) for x in epilogue.destinations], ops)]
    own = replace(task, op=inner.op, inputs=inner.inputs, outputs=outputs, shape=inner.shape, notes={})
    return _checked(Layer(own, inner.op.window, True))


def linked(layers: Sequence[Layer], is_gated: bool) -> list[Layer]:
    """With what each finds in shared memory. Raises Refusal if they are no chain."""
    insist(layers[0].image.cost <= MOST_READS, "the input is costly to compute")
    has_windows = any(layer.window.taps > 1 and not layer.is_depthwise for layer in layers[1:])
    is_block = is_gated or any(layer.is_depthwise for layer in layers)
    is_light = (is_block and not has_windows) or sum(layer.filters.size for layer in layers) <= (
        MOST_DENSE_WEIGHTS // 2 if has_windows else MOST_DENSE_WEIGHTS
    )
    insist(is_light or (len(layers) == 1 and layers[0].is_deep), "large dense layers have quicker kernels")
    for before, layer in pairwise(layers):
        result = sole_result(before.task)
        is_plain = layer.image is result and result.shape == before.task.shape
        insist(is_plain, "a layer doesn't take the result of the one before as it is")
        assert result
        insist(before.dtype == result.dtype == layer.dtype, "the layers differ in precision")
    numbers = {layer.image: n for n, layer in enumerate(layers)}
    first = layers[0].image
    found = []
    for end, layer in enumerate(layers):
        views = (x for op in layer.task.outputs[0].ops for x in op.inputs if isinstance(x, View))
        wanted = sorted({numbers[x] for view in views for x in views_under(view) if x in numbers})
        held = [n for n in wanted if n <= end and _is_at_hand(layers[n : end + 1])]
        insist(set(wanted) <= {0, *held}, "an epilogue reads pixels that a group doesn't hold")
        is_copy = isinstance(first, Memory) and first.dtype == layer.dtype
        is_bounded = end > 0 and _is_bounded(layers[end - 1].task)
        found.append(layer._replace(held=tuple(n for n in held if n or is_copy), is_bounded=is_bounded))
    insist(not _shows_false_nans(found[-1]), "an infinity would make NaN of other channels of an output")
    return found


def _shows_false_nans(last: Layer) -> bool:
    """Tensor cores multiply an infinity by the zeros beside a depthwise tap. Only outputs stay float32."""
    is_output = any(x.memory.dtype == np.float32 for x in last.task.outputs[0].destinations)
    return last.task.fp16 and last.is_depthwise and is_output and not last.is_bounded


def _is_bounded(task: Task) -> bool:
    (epilogue,) = task.outputs
    result = epilogue.destinations[0].result
    return result > 0 and epilogue.ops[result - 1].op in BOUNDED


def _is_at_hand(layers: Sequence[Layer]) -> bool:
    """Whether the last one's epilogue reads only pixels of the first one's image that its sum needs too."""
    image, task = layers[0].image, layers[-1].task
    windows: list[Window | None] = []
    for op in task.outputs[0].ops:
        if not isinstance(op.op, Elementwise) or op.shape != task.shape:
            return False
        windows += [x for view in op.inputs if isinstance(view, View) for x in _windows(view, image, task)]
    reaches = tuple((layer.window, layer.image.shape[1:3]) for layer in layers)
    return _lie_under(tuple(windows), reaches, task.shape[1:3])


@functools.lru_cache(1024)
def _lie_under(
    windows: tuple[Window | None, ...], layers: tuple[tuple[Window, Shape], ...], size: Shape
) -> bool:
    """Each layer is its window, and its image's height and width. `size` is the result's."""
    for axis in range(2):
        own = first = last = np.arange(size[axis])
        for layer, image in reversed(layers):
            if (first > last).any():
                return False
            first, last = _under(layer, axis, first, last, image)
        for window in windows:
            low, high = _under(window or Window(), axis, own, own, layers[0][1])
            if window is None or ((low < first) | (high > last) | (low > high)).any():
                return False
    return True


def _under(window: Window, axis: int, first: np.ndarray, last: np.ndarray, image: Shape) -> list[np.ndarray]:
    """The first and last pixel of the image under the windows of some runs of pixels."""
    start, end = (x * window.stride[axis] - window.padding[axis][0] for x in (first, last))
    return [np.maximum(start, 0), np.minimum(end + window.extent(axis), image[axis]) - 1]


def _windows(view: View, image: View, task: Task) -> Iterator[Window | None]:
    """Through which a view of the task's pixels sees the image. None for any other way."""
    if image not in views_under(view):
        return
    if view.shape[:3] != task.shape[:3]:
        yield None
    elif view is image:
        yield Window()
    elif not isinstance(view, Computed):
        yield None
    elif isinstance(view.op, MaxPool) and view.inputs[0] is image:
        yield view.op.window
    elif isinstance(view.op, Elementwise) or (isinstance(view.op, Pad) and not np.any(view.op.amounts[:3])):
        for each in view.inputs:
            yield from _windows(each, image, task)
    else:
        yield None


def reading(task: Task, old: View, new: View) -> Task:
    """The same with another view in its epilogue."""
    (epilogue,) = task.outputs
    ops = [
        op._replace(inputs=[x if isinstance(x, int) else substituted(x, old, new) for x in op.inputs])
        for op in epilogue.ops
    ]
    return replace(task, outputs=[Epilogue(epilogue.destinations, ops)], notes={})
