"""One function that callers run: the model itself, or one of its signatures."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litefuse._support.numeric import Array, Shape
from litefuse.errors import InputError, UnsupportedError
from litefuse.ir import Origin, ResumePoint, ShapeError, TensorType, Variable, VariableTensor
from litefuse.runtime.arrays import DeviceArray, Tensor, fetched
from litefuse.runtime.context import Context, Route
from litefuse.runtime.executable import Outline
from litefuse.runtime.generators import Generators
from litefuse.runtime.stage import Stage
from litefuse.runtime.stages import LOST_SHARE, without_frames
from litefuse.runtime.survey import Survey, survey

NEVER = float("inf")


@dataclass(frozen=True)
class HostOperator:
    name: str
    reason: str


class _Route(Route):
    """What is known of the calls with one set of shapes. Past a graph break, a call corrects it."""

    def __init__(
        self, point: ResumePoint, stages: list[Stage], found: Survey, types: list[TensorType]
    ) -> None:
        super().__init__(stages)
        self.point, self.host_reasons, self.tensor_shapes = point, found.host_reasons, found.shapes
        self.output_types, self.resources = types, point.resources


class Entry:
    def __init__(self, context: Context, number: int) -> None:
        self._context, self.number = context, number
        self.function = context.module.function(number)
        self.shapes: tuple[Shape, ...] | None = None
        self._route: _Route | None = None
        self._found: dict[Variable, Tensor] | Stage | None = None
        """The variables as the last call found them, or the stage that has saved them."""
        self._last_shapes: dict[int, Shape] = {}
        """Of its tensors, if it has seeded random operators."""

    @property
    def stages(self) -> list[Stage]:
        """Those of the last call, or before one those that were compiled ahead."""
        return self._route.stages if self._route else []

    @property
    def host_reasons(self) -> dict[Origin, str]:
        return self._route.host_reasons if self._route else {}

    @property
    def host_operators(self) -> tuple[HostOperator, ...]:
        reasons = self.host_reasons
        return tuple(HostOperator(origin.name, reasons[origin]) for origin in sorted(reasons))

    @property
    def output_types(self) -> list[TensorType]:
        return self._route.output_types if self._route else self._declared(self.function.outputs)

    @property
    def tensor_shapes(self) -> dict[int, Shape]:
        return self._route.tensor_shapes if self._route else {}

    def resize(self, shapes: Sequence[Shape]) -> None:
        """Switch to the stage for these shapes. The state comes along; on an error nothing changes."""
        context, route = self._context, self._route
        context.require_open()
        if not route or tuple(shapes) != self.shapes or route.point.resources != context.variables.resources:
            context.options.renew_tuning_time()
            is_change = self.shapes not in (None, tuple(shapes))
            self._select(tuple(shapes))
            self._restart(self.function.restarting if is_change else ())

    def refuse_if_malformed(self) -> None:
        """Raises ModelError if no size of the open axes would do."""
        self._context.compiler.refuse_if_malformed(self.number, self._context.variables.resources)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs have the present shapes."""
        context = self._context
        first = self._first_stage()
        if not first.is_direct:
            return self._run_or_undo(first, inputs, stays=False)
        if first.allowance == NEVER:
            return first.call(inputs, context.variables)
        started = time.perf_counter()
        outputs = first.call(inputs, context.variables)
        first.allowance -= LOST_SHARE * (time.perf_counter() - started)
        return outputs

    def enqueue(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Like `run`, with the outputs on the device. It waits only for what the host has to compute."""
        context = self._context
        first, pool = self._first_stage(), context.pool
        if not first.is_direct:
            return self._run_or_undo(first, inputs, stays=True)
        started = time.perf_counter()
        arrays = [x if type(x) is DeviceArray else pool.copy_of(x) for x in inputs]
        outputs = first.enqueue(arrays, context.variables)
        first.allowance -= LOST_SHARE * (time.perf_counter() - started)
        return outputs

    def _first_stage(self) -> Stage:
        context, route = self._context, self._route
        if context.is_closed:
            context.require_open()
        assert route and self.shapes is not None
        resources = context.variables.resources
        if route.resources is not resources and route.resources == resources:
            route.resources = resources  # comparing a model's states takes microseconds
        if route.resources is not resources or route.stages[0].allowance < 0:
            try:
                route = self._select(self.shapes)
            except ShapeError as error:
                raise _refusal(error) from None
        first = route.stages[0]
        first.has_run = True
        if context.options.inspectable:
            self._found = first if first.is_direct or first.keeps_variables else context.variables.snapshot()
        return first

    def _run_or_undo(self, first: Stage, inputs: Sequence[Tensor], stays: bool) -> list[Any]:
        """A call that is cut short can be made again. After a model's own fault, its writes so far stand."""
        roll_back, shapes = self._context.variables.checkpoint(), dict(self._last_shapes)
        try:
            return self._run_stages(first, inputs, stays)
        except (MemoryError, KeyboardInterrupt) as error:
            # A plan that updates the state in place changes all of it at once.
            if not first.keeps_variables or isinstance(error, MemoryError):
                roll_back()
                self._last_shapes = shapes
            del roll_back
            if isinstance(error, MemoryError):
                raise without_frames(error) from None
            raise

    def _restart_after_changes(self, stage: Stage) -> None:
        self._restart(self._generators.after_change(self._last_shapes, stage.outline.shapes))
        self._last_shapes.update(stage.outline.shapes)

    @functools.cached_property
    def _generators(self) -> Generators:
        return Generators(self.function)

    def _restart(self, numbers: Sequence[int]) -> None:
        for variable in (VariableTensor(self.number, number) for number in numbers):
            self._context.variables.put(variable, self._context.module.initial_state(variable))

    def _run_stages(self, first: Stage, inputs: Sequence[Tensor], stays: bool) -> list[Tensor]:
        """The results are the caller's own."""
        route = self._route
        assert route
        before_each = self._restart_after_changes if self.function.restarting else None
        try:
            results, route.stages = self._context.run(
                first, inputs, self._context.variables, stays, before_each=before_each
            )
        except ShapeError as error:
            raise _refusal(error) from None
        if first.outline.graph_break:
            route.output_types = [TensorType(x.shape, x.dtype) for x in results]
            for stage in route.stages:
                route.host_reasons.update(stage.outline.host_reasons)
                route.tensor_shapes.update(stage.outline.shapes)
        copy_of = self._context.pool.copy_of
        return [
            copy_of(x) if stays and x.dtype != object else np.array(fetched(x), order="C") for x in results
        ]

    def variable(self, number: int) -> Array:
        """A variable tensor's present contents."""
        self._context.require_open()
        return np.array(fetched(self._context.variables.get(VariableTensor(self.number, number))))

    def write_variable(self, number: int, array: Array) -> None:
        self._context.require_open()
        self._context.variables.put(VariableTensor(self.number, number), array)

    def tensors(self, numbers: Sequence[int], inputs: Sequence[Array]) -> list[Tensor]:
        """Any tensors of the last call, given its inputs. One plan computes them all, on the device."""
        context, found = self._context, self._found
        context.require_open()
        if not isinstance(found, dict):
            found = context.variables.snapshot() | (found.variables_before_last_call() if found else {})
        variables = context.new_variables(found)
        slots = tuple(TensorType(array.shape, array.dtype) for array in inputs)
        point = ResumePoint(context.module.start(self.number, numbers), slots, variables.resources)
        try:
            return context.run(context.stages.get(point, is_first=False), inputs, variables, stays=True)[0]
        except ShapeError as error:
            raise _refusal(error) from None

    def close(self) -> None:
        self._found = None

    def _declared(self, numbers: Sequence[int]) -> list[TensorType]:
        return [self.function.tensors[number].type for number in numbers]

    def _select(self, shapes: tuple[Shape, ...]) -> _Route:
        context = self._context
        try:
            declared, resources = self._declared(self.function.inputs), context.variables.resources
        except UnsupportedError:
            context.compiler.refuse_unknown_operators(self.number)  # they say more than a tensor's type
            raise
        slots = tuple(TensorType(shape, x.dtype) for shape, x in zip(shapes, declared, strict=True))
        point = ResumePoint(context.module.start(self.number), slots, resources)
        stages = [context.stages.get(point, is_first=True)]

        def outline_of(later: ResumePoint, is_guess: bool) -> Outline:
            if is_guess:
                return context.compiler.outline(later)
            stages.append(context.stages.get(later, is_first=False))
            return stages[-1].outline

        found = survey(point, stages[0].outline, outline_of)
        types = self._declared(self.function.outputs) if found.result_types is None else found.result_types
        route = _Route(point, stages, found, types)
        context.routes.discard(self._route or route)
        context.routes.add(route)
        self._route, self.shapes, self._found = route, shapes, None
        context.stages.trim()
        return route


def _refusal(error: ShapeError) -> InputError:
    return InputError(f"the model can't take these inputs: {error}")
