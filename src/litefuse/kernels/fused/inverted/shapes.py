"""The chains of tasks that count as an inverted residual, or as its first or last two layers."""

from collections.abc import Sequence
from typing import NamedTuple

from litefuse.ir.formula import MAX_UNROLLED
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.linear import Conv, Depthwise
from litefuse.ir.ops.window import Window
from litefuse.ir.sizes import common_divisor, is_fixed
from litefuse.kernels.byte_memory import ByteMemory
from litefuse.kernels.candidate import FusionPattern, Refusal, Task, insist
from litefuse.kernels.fused.parts import is_pointwise, parts_of, sole_result
from litefuse.kernels.gemm.operands import FP16, INT8, Operands, operands_for
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.views import Computed, Memory, View

MAX_DEPTH = 256


class Layers(NamedTuple):
    expand: Task | None
    convolved: Computed
    """The depthwise convolution, of the expansion's result if there is one."""
    filtered: View
    """The same after any elementwise operators in the same prologue."""
    depthwise: Task | None
    """None if it is the projection's prologue."""
    project: Task | None

    @property
    def window(self) -> Window:
        assert isinstance(self.convolved.op, Depthwise)
        return self.convolved.op.window

    @property
    def image(self) -> View:
        return self.convolved.inputs[0]

    @property
    def matmuls(self) -> list[Task]:
        return [part for part in (self.expand, self.project) if part]

    @property
    def kind(self) -> Operands:
        return operands_for(self.matmuls[0])

    @property
    def floats(self) -> Operands:
        """What the depthwise convolution works on."""
        return _floats_beside(self.kind)

    @property
    def channels(self) -> int:
        return self.filtered.shape[3]

    @property
    def widest_lanes(self) -> int:
        return common_divisor(self.channels, self.floats.vector)

    @property
    def outputs(self) -> int:
        return self.matmuls[-1].shape[3]


def _floats_beside(kind: Operands) -> Operands:
    return FP16 if kind is INT8 else kind


def layers_of(task: Task) -> Layers:
    """Of one of the blocks below, or of a projection with the depthwise convolution as its prologue."""
    if Layers not in task.notes:
        if isinstance(task.op, FusionPattern):
            match = _separable if isinstance(task.op, FilterAndProject) else _expanding
            task.notes[Layers] = match(*parts_of(task))
        else:
            task.notes[Layers] = _projecting(task)
    layers: Layers | None = task.notes[Layers]
    if layers is None:
        raise Refusal("it is no 1×1 convolution of a depthwise one")
    return layers


def insist_on_fit(layers: Layers) -> None:
    for part in layers.matmuls:
        layers.kind.insist_on(part)
        insist(is_fixed(as_gemm(part).k, as_gemm(part).n), "it assumes fixed channels")
    insist(layers.window.taps <= MAX_UNROLLED, "the depthwise window is too large to unroll")
    first = layers.expand.inputs[0] if layers.expand else layers.image
    insist(first.cost <= 2, "the input is costly to compute")
    insist(layers.channels % 2 == 0, "the channels are odd")
    insist(layers.kind is not INT8 or layers.channels % 4 == 0, "the channels don't fill whole words")
    if layers.expand:
        insist(layers.channels % 8 == 0, "the expanded channels aren't a multiple of 8")
        insist(as_gemm(layers.expand).k <= MAX_DEPTH, "the expansion is too deep for the registers")


def _expanding(first: Task, second: Task) -> Layers | None:
    if isinstance(first.op, ExpandAndFilter):
        pair = _expanding(*parts_of(first))
        return pair._replace(project=second) if pair and _projects(second, first) else None
    expanded = _shared_result(first, first) if isinstance(first.op, Conv) else None
    if expanded is None or as_gemm(first).batch != 1:
        return None
    rest = _projecting(second, expanded) if is_pointwise(second) else _filtering(second, expanded)
    return rest and rest._replace(expand=first)


def _separable(first: Task, second: Task) -> Layers | None:
    rest = _filtering(first) if _projects(second, first) else None
    return rest and rest._replace(project=second)


def _filtering(task: Task, image: Memory | None = None) -> Layers | None:
    if not isinstance(task.op, Depthwise | Elementwise):
        return None
    filtered = Computed(task.shape, task.op, task.inputs)
    inner = _convolution_in(filtered, image)
    return Layers(None, inner, filtered, task, None) if inner else None


def _projecting(task: Task, image: Memory | None = None) -> Layers | None:
    inner = _convolution_in(task.inputs[0], image) if is_pointwise(task) else None
    return Layers(None, inner, task.inputs[0], None, task) if inner else None


def _projects(project: Task, producer: Task) -> bool:
    return is_pointwise(project) and project.inputs[0] is _shared_result(producer, project)


def _shared_result(task: Task, matmul: Task) -> Memory | None:
    """Shared memory holds the matmul's operands, which must round just as the tensor would."""
    result, floats = sole_result(task), _floats_beside(operands_for(matmul))
    is_exact = result and (result.dtype == floats.dtype or isinstance(result, ByteMemory))
    return result if result and is_exact and result.shape == task.shape else None


def _convolution_in(view: View, image: Memory | None) -> Computed | None:
    """The depthwise convolution through which each element of the view sees that image, or any."""
    if not isinstance(view, Computed):
        return None
    if isinstance(view.op, Depthwise):
        source = view.inputs[0]
        return view if (image is None or source is image) and view.shape[3] == source.shape[3] else None
    operands = [x for x in view.inputs if x.shape == view.shape] if isinstance(view.op, Elementwise) else []
    return next(filter(None, (_convolution_in(operand, image) for operand in operands)), None)


class ExpandAndFilter(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return not isinstance(parts[1].op, Conv) and _expanding(*parts) is not None


class InvertedResidual(FusionPattern):
    """The block above and a projection; or an expansion, and a projection with a depthwise prologue."""

    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return isinstance(parts[1].op, Conv) and _expanding(*parts) is not None


class FilterAndProject(FusionPattern):
    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return _separable(*parts) is not None
