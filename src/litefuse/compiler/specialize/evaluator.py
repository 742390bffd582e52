"""Builds the graph of a module from a resume point on, as far as it can be known without running it.

Composites, branches whose condition is known, and short loops are inlined. The graph breaks where
what follows depends on data: at a condition, or at an operator whose shapes only a run can tell.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from litefuse._support.numeric import Shape
from litefuse.compiler.specialize.fault_word import fault_word, last_reached
from litefuse.compiler.specialize.frames import Binding, Frame, Frames
from litefuse.compiler.specialize.loops import Progress
from litefuse.compiler.specialize.lowered import Lowered
from litefuse.compiler.specialize.refusals import refuse, unknown_operators
from litefuse.errors import UnsupportedError
from litefuse.ir import Graph, Module, Origin, ShapeError, TensorType, Value
from litefuse.ir.instructions import (
    ABSENT,
    Apply,
    AssignVariable,
    Call,
    CallOnce,
    Case,
    GetHandle,
    If,
    Instruction,
    ReadVariable,
    While,
)
from litefuse.ir.op import require
from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.points import END, GraphBreak, Handle, Known, ResumePoint, Role
from litefuse.ir.questions import AskingGraph, Question, require_within_limits
from litefuse.ir.sizes import Sizes, hint

MAX_UNROLLED_OPERATORS = 2048
"""A loop that runs more operators than this stays a loop."""
MAX_UNROLLED_IN_ALL = 16 * MAX_UNROLLED_OPERATORS
"""After so many operators in one graph's loops, all further loops stay loops."""
_BRANCH = Elementwise("branch", lambda m, index, last: m.where((index < 0) | (index > last), last, index))


def lower(module: Module, shapes: Sequence[Shape] | None = None) -> Graph:
    """The graph of a model with no graph break, to analyse. It has no fault word, and zeros as state."""
    inputs = [module.function(0).tensors[number] for number in module.function(0).inputs]
    shapes = [x.shape for x in inputs] if shapes is None else shapes
    slots = tuple(TensorType(shape, x.outer_dtype) for shape, x in zip(shapes, inputs, strict=True))
    lowered = lower_from(module, ResumePoint(module.start(0), slots))
    if lowered.cut or not lowered.can_keep_variables:
        raise UnsupportedError("the model isn't one graph: its course or its shapes depend on its data")
    lowered.keep_variables()
    lowered.graph.outputs = lowered.results
    return lowered.graph


def lower_from(module: Module, point: ResumePoint, sizes: Sizes | None = None) -> Lowered:
    """Raises ShapeError, naming the operator, if the model can't take these shapes."""
    pairs = zip(point.place, point.place[1:], strict=False)
    rolled = {(outer.function, inner.caller) for outer, inner in pairs}
    wasted = 0
    module.require_unchanged()
    while True:
        lowerer = _Lowerer(module, point, rolled, sizes)
        try:
            with np.errstate(all="ignore"):  # whatever the program has asked of NumPy
                return replace(lowerer.lower(), unrolled=wasted + lowerer.unrolled)
        except _StaysALoop as failure:
            rolled.update(failure.loops)
            wasted += lowerer.unrolled


class OperatorError(ShapeError):
    def __init__(self, origin: Origin, cause: ShapeError) -> None:
        super().__init__(f"{origin}: {cause}", cause.clash)
        self.origin = origin


class _StaysALoop(Exception):
    """Unrolling was tried, and these loops are too long for it or depend on data."""

    def __init__(self, loops: list[tuple[int, int]]) -> None:
        self.loops = loops


def _allowed_constants(module: Module, point: ResumePoint) -> int:
    """Constants may also grow with what they are given, as the zeros for a large batch do."""
    given = [x.data if isinstance(x, Known) else x for x in point.slots]
    given_bytes = sum(hint(math.prod(x.shape)) * x.dtype.itemsize for x in given)
    return module.constant_bytes + 4 * given_bytes


class _Lowerer:
    def __init__(
        self, module: Module, point: ResumePoint, rolled: set[tuple[int, int]], sizes: Sizes | None
    ) -> None:
        self._module, self._rolled = module, rolled
        self._graph = AskingGraph(sizes, _allowed_constants(module, point))
        self._refusals = unknown_operators(module, point.place[0].function)
        self._frames = Frames(module, self._graph, point)
        self._stack = self._frames.stack
        self._questions: list[tuple[Origin, Question]] = []
        self._steps = 0
        self.unrolled = 0
        self._loop_starts: dict[tuple[int, int], int] = {}
        self._progress: dict[tuple[Frame, While], Progress] = {}

    def lower(self) -> Lowered:
        stack = self._stack
        while not self._questions and (stack[-1].pending or len(stack) > 1):
            if stack[-1].pending:
                self._advance(stack[-1])
            else:
                self._return()
        refuse(self._refusals)
        self._graph.origins = ()
        cut, results = self._cut() if self._questions else (None, self._results())
        return self._finish(cut, results)

    def _results(self) -> list[Value]:
        (frame,) = self._stack
        return [frame.function.tensors[n].leave(self._graph, self._value(frame, n)) for n in frame.results]

    def _cut(self) -> tuple[GraphBreak, list[Value]]:
        pairs = zip(self._stack, self._stack[1:], strict=False)
        loops = [(outer.number, inner.caller) for outer, inner in pairs if inner.role is not Role.CALLED]
        if not self._rolled.issuperset(loops):
            raise _StaysALoop(loops)
        reasons = {
            origin: f"the host needs its {question.role}, which only a run can tell"
            for origin, question in self._questions
            if question.role
        }
        asked = list(dict.fromkeys(question.values[0] for _, question in self._questions if question.role))
        place, slots = self._frames.save(asked)
        has_open_shapes = any(question.role is None for _, question in self._questions)
        return GraphBreak(place, frozenset(range(len(asked))), reasons, has_open_shapes), slots

    def _finish(self, cut: GraphBreak | None, results: list[Value]) -> Lowered:
        graph, frames = self._graph, self._frames
        after = {x: frames.latest(x) for x in frames.writes if cut or x not in frames.restarted}
        word = [fault_word(graph)] if graph.checks else []
        for variable, value in after.items():
            if frames.resources.get(variable) == value.type:  # what is only overwritten can stay in place too
                frames.before.setdefault(variable, Value(*value.type))
            before, writes = frames.before.get(variable), frames.writes[variable]
            if before and before.type == value.type and max(writes):
                after[variable] = last_reached(graph, word[0], before, list(writes.items()))
        graph.folding.close()
        graph.inputs += frames.before.values()
        graph.outputs = [*results, *after.values(), *word]
        shapes = {n: x.shape for n, x in self._stack[0].tensors.items() if isinstance(x, Value)}
        checks = tuple(check for check, _ in graph.checks)
        return Lowered(graph, list(frames.before), list(after), cut, shapes, checks)

    def _advance(self, frame: Frame) -> None:
        """Lower instructions until one calls a function.

        One that has a question is put off with all that follows from it, so that others can ask theirs
        in the same round trip.
        """
        put_off: deque[int] = deque()
        missing: set[int] = set()
        while frame.pending and frame is self._stack[-1]:
            position = frame.pending.popleft()
            instruction = frame.instructions[position]
            waits = put_off and (
                missing.intersection(instruction.inputs) or frame.function.keeps_its_turn(instruction)
            )
            if not waits:
                asked = len(self._questions)
                with self._lowering(frame, position, frame, position):
                    if isinstance(instruction, Apply):
                        self._apply(frame, instruction)
                    else:
                        self._structural(frame, position, instruction)
                waits = len(self._questions) > asked
            if waits:
                put_off.append(position)
                missing.update(instruction.outputs)
        frame.pending.extendleft(reversed(put_off))

    @contextmanager
    def _lowering(self, frame: Frame, position: int, asker: Frame, asked_at: int) -> Iterator[None]:
        """Attribute nodes, faults and questions to an operator."""
        instruction, stack = frame.instructions[position], self._stack
        is_inner = frame is not stack[0]
        inner = (frame.number, position) if is_inner else ()
        origin = Origin(stack[1].caller if is_inner else position, instruction.name, inner)
        self._graph.origins = (origin,)
        self._graph.begin_operator(asker.answers.get(asked_at, {}))
        self._steps += 1
        self.unrolled += any(each.role is not Role.CALLED for each in reversed(stack))
        try:
            yield
            asker.answers.pop(asked_at, None)
        except (Question, ShapeError, UnsupportedError) as event:
            # From Python 3.12 this frame refers to the caller of `throw`, which would tie all into a cycle.
            event.__traceback__ = event.__traceback__ and event.__traceback__.tb_next
            if isinstance(event, UnsupportedError):
                self._refusals[origin] = str(event)
            if self._refusals:  # go on with guesses, so that the error lists every operator at fault
                self._assume_declared_outputs(frame, instruction)
            elif isinstance(event, Question):
                # A copy, since the traceback would tie the callers' device memory into a cycle.
                self._questions.append((origin, Question(event.turn, event.values, event.role)))
                asker.answers.setdefault(asked_at, {})[event.turn] = event.values
            elif isinstance(event, ShapeError):
                raise OperatorError(origin, event) from event

    def _assume_declared_outputs(self, frame: Frame, instruction: Instruction) -> None:
        del self._stack[self._stack.index(frame) + 1 :]
        for number in instruction.outputs:
            tensor = frame.function.tensors[number]
            frame.tensors[number] = Value(tensor.shape, np.dtype(np.void))
            with suppress(UnsupportedError):
                frame.tensors[number] = Value(tensor.shape, tensor.inner_dtype)

    def _value(self, frame: Frame, number: int) -> Value:
        value = self._frames.get(frame, number)
        if isinstance(value, Handle):
            raise UnsupportedError(f"the variable {value.name!r} is used where a tensor belongs")
        return value

    def _apply(self, frame: Frame, instruction: Apply) -> None:
        if reason := instruction.refusal:
            raise UnsupportedError(reason)
        numbers, function = instruction.inputs, frame.function
        table = self._table(frame, numbers) if instruction.takes_table else None
        inputs: list[Value | None] = [self._frames.read_table(table)] if table else []
        inputs += [
            None if number == ABSENT else self._value(frame, number) for number in numbers[len(inputs) :]
        ]
        outputs, updates = instruction.lower(self._graph, inputs)
        self._bind(frame, instruction.outputs, outputs)
        for position, value in updates.items():
            number = numbers[position]
            if table and position == 0:
                self._frames.write(table, value)
            elif function.tensors[number].is_variable and number not in function.inputs:
                self._frames.put(frame, number, value)

    def _table(self, frame: Frame, numbers: Sequence[int]) -> Handle:
        handle = frame.tensors.get(numbers[0]) if numbers else None
        if not (isinstance(handle, Handle) and handle.is_table):
            raise UnsupportedError("its table must come from HASHTABLE")
        return handle

    def _bind(self, frame: Frame, numbers: Sequence[int], values: Sequence[Binding]) -> None:
        require(
            len(values) == len(numbers), f"it gives {len(values)} tensors, but the file has {len(numbers)}"
        )
        for number, value in zip(numbers, values, strict=True):
            tensor = frame.function.tensors[number]
            if isinstance(value, Value):
                require_within_limits(value.shape)
                if value.dtype != tensor.inner_dtype:
                    raise ShapeError(f"it gives {value.dtype}, but the file says {tensor.outer_dtype}")
                value.name = value.name or tensor.name
            self._frames.put(frame, number, value)

    def _structural(self, frame: Frame, position: int, instruction: Instruction) -> None:
        require(ABSENT not in instruction.inputs, "one of its inputs is missing")
        inputs = [self._frames.get(frame, number) for number in instruction.inputs]
        for number in instruction.callees:
            self._frames.restart(number)
        match instruction:
            case Call():
                self._call(instruction.function, Role.CALLED, position, inputs)
            case If():
                self._call(instruction.callees[self._holds(inputs[:1])], Role.CALLED, position, inputs[1:])
            case Case():
                self._call(self._branch(instruction, inputs[:1]), Role.CALLED, position, inputs[1:])
            case While():
                self._loop_starts[frame.number, position] = self._steps
                self._test_loop(frame, position, inputs)
            case GetHandle():
                self._bind(frame, instruction.outputs, [instruction.handle])
            case ReadVariable() | AssignVariable():
                self._use_variable(frame, instruction, inputs)
            case CallOnce():
                pass

    def _use_variable(self, frame: Frame, instruction: Instruction, inputs: list[Binding]) -> None:
        tensors, handle = frame.function.tensors, inputs[0] if inputs else None
        if not isinstance(handle, Handle) or handle.is_table:
            raise UnsupportedError("its variable must come from VAR_HANDLE")
        if isinstance(instruction, ReadVariable):
            require(len(instruction.outputs) == 1, "it must have 1 output")
            self._bind(
                frame, instruction.outputs, [self._frames.read(handle, tensors[instruction.outputs[0]])]
            )
        else:
            require(len(inputs) == 2, "it must have 2 inputs")
            number = instruction.inputs[1]
            self._frames.write(handle, tensors[number].leave(self._graph, self._value(frame, number)))

    def _branch(self, case: Case, index: Sequence[Binding]) -> int:
        require(len(case.branches) > 0, "it has no branches")
        match index:
            case [Value() as value] if value.size == 1 and value.dtype == np.int32:
                # Clamped in the graph, so that a stage is compiled for each branch and not for each index.
                chosen = self._graph.apply(
                    _BRANCH, value, self._graph.constant(len(case.branches) - 1, np.int32)
                )
                return case.branches[int(self._graph.contents(chosen, "branch", pins=False).item())]
        raise ShapeError("its index must be one int32")

    def _holds(self, condition: Sequence[Binding]) -> bool:
        match condition:
            case [Value() as value] if value.size == 1 and value.dtype == bool:
                return bool(self._graph.contents(value, "condition", pins=False).item())
        raise ShapeError("its condition must be one boolean")

    def _call(self, number: int, role: Role, caller: int, inputs: Sequence[Binding]) -> None:
        frame = self._frames.push(number, role, caller)
        self._bind(frame, frame.function.inputs, inputs)

    def _return(self) -> None:
        outer, inner = self._stack[-2:]
        caller = outer.instructions[inner.caller]
        with self._lowering(outer, inner.caller, inner, END):
            results = [self._frames.get(inner, number) for number in inner.results]
            repeats = inner.role is Role.CONDITION and self._repeats(outer, inner, results)
            self._stack.pop()
            if inner.role is Role.CALLED:
                self._bind(outer, caller.outputs, results)
                return
            assert isinstance(caller, While)
            if inner.role is Role.BODY:
                values = list(map(self._folded, results))
                self._require_progress(outer, caller, values)
                self._test_loop(outer, inner.caller, values)
            elif repeats:
                values = [self._frames.get(outer, number) for number in caller.outputs]
                self._call(caller.body, Role.BODY, inner.caller, values)

    def _test_loop(self, frame: Frame, position: int, values: Sequence[Binding]) -> None:
        loop, values = frame.instructions[position], list(map(self._folded, values))
        assert isinstance(loop, While)
        self._bind(frame, loop.outputs, values)
        self._call(loop.condition, Role.CONDITION, position, values)

    def _require_progress(self, frame: Frame, loop: While, values: Sequence[Binding]) -> None:
        if (frame, loop) not in self._progress:
            self._progress[frame, loop] = Progress(self._module, loop)
        self._progress[frame, loop].note_turn([frame.tensors.get(n) for n in loop.outputs], values)

    def _folded(self, value: Binding) -> Binding:
        """A counter as one constant, so that each step doesn't count from the start."""
        if not isinstance(value, Value) or not value.producer or (data := self._graph.known(value)) is None:
            return value
        return Value(value.shape, value.dtype, data=data, storage=value.storage)

    def _repeats(self, outer: Frame, condition: Frame, results: list[Binding]) -> bool:
        loop = outer.number, condition.caller
        if not self._holds(results):
            return False
        if loop not in self._rolled:
            is_long = self._steps - self._loop_starts[loop] > MAX_UNROLLED_OPERATORS
            if is_long or self.unrolled > MAX_UNROLLED_IN_ALL or self._graph.folding.is_half_spent:
                raise _StaysALoop([loop])
        elif not condition.answers:  # the step starts a graph of its own, though this one's outcome is known
            raise Question(0, [self._value(condition, condition.results[0])], "condition")
        return True
