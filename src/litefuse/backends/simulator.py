"""Runs kernels in the checking simulator, as if on a device with any capabilities. It is for tests."""

from collections.abc import Iterator, Sequence

import numpy as np

from litefuse._support.numeric import Array, round_up
from litefuse.backends.errors import CompileError
from litefuse.backends.interface import (
    ALIGNMENT,
    Binding,
    Buffer,
    Command,
    Copy,
    Dispatch,
    Function,
    KernelDevice,
    Queue,
    Recording,
)
from litefuse.backends.numpy import as_bytes
from litefuse.lang import Capabilities, Kernel, Space
from litefuse.lang.simulator import Fault, KernelArgument, simulate


class SimulatedDevice(KernelDevice):
    name = "simulator"
    backend = "simulator"
    is_gpu = False

    def __init__(self, capabilities: Capabilities) -> None:
        self.capabilities = capabilities

    def allocate(self, nbytes: int, on_host: bool = False) -> Buffer:
        return _Memory(nbytes, on_host, may_end_in_gap=nbytes >= self.capabilities.max_buffer_bytes)

    def new_queue(self) -> Queue:
        return _Queue()

    def compile(self, kernels: Sequence[Kernel]) -> list[Function]:
        limits = self.capabilities
        for kernel in kernels:
            shared_bytes = sum(buffer.nbytes for buffer in kernel.shared)
            fits = kernel.threads <= limits.max_threads and shared_bytes <= limits.shared_bytes
            if not fits or len(kernel.parameters) > limits.max_tensors:
                raise CompileError("it exceeds the device's limits", kernel)
        return [Function() for _ in kernels]

    def record(self, commands: Sequence[Command]) -> Recording:
        return _Recording(commands)


class _Memory(Buffer):
    """It tracks which tensors it holds, and which of their elements have a value, so any overlap shows."""

    def __init__(self, nbytes: int, on_host: bool, may_end_in_gap: bool) -> None:
        """A tensor that doesn't fit into the rest of a full buffer lies in the next one."""
        self.nbytes, self.contents = nbytes, np.full(nbytes, 0xFF, np.uint8)
        self.may_end_in_gap = may_end_in_gap
        self.array = self.contents if on_host else None
        self.copied = np.zeros(nbytes, bool)
        """The bytes that a copy wrote last."""
        self.stored: dict[tuple[int, int], Array] = {}
        """By a tensor's offset and size: which of its elements were written."""

    def take_over(self, start: int, nbytes: int, by_copy: bool) -> None:
        self.copied[start : start + nbytes] = by_copy
        self.stored = {key: x for key, x in self.stored.items() if not _overlap(key, (start, nbytes))}

    def require_written(self, start: int, nbytes: int) -> None:
        """Of a range that holds tensors one after the other, each with its padding."""
        written = self.copied[start : start + nbytes].copy()
        for (offset, size), mask in self.stored.items():
            if _overlap((offset, size), (start, nbytes)):
                if not mask.all():
                    raise Fault("part of an output is never written")
                written[max(0, offset - start) : round_up(offset + size, ALIGNMENT) - start] = True
        if self.may_end_in_gap and start + nbytes == self.nbytes:
            written = np.trim_zeros(written, "b")
        if not written[::ALIGNMENT].all():
            raise Fault("an output is never written")


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return max(a[0], b[0]) < min(sum(a), sum(b))


def _memory(binding: Binding) -> _Memory:
    assert isinstance(binding.buffer, _Memory)
    if not 0 <= binding.offset <= binding.offset + binding.nbytes <= binding.buffer.nbytes:
        raise Fault("a binding reaches past its buffer")
    return binding.buffer


def _is_alone(binding: Binding) -> bool:
    """As a state or a device array is in its buffer."""
    return round_up(binding.nbytes, ALIGNMENT) == binding.buffer.nbytes


def _bytes(binding: Binding) -> Array:
    return _memory(binding).contents[binding.offset : binding.offset + binding.nbytes]


class _Recording(Recording):
    def __init__(self, commands: Sequence[Command]) -> None:
        self.commands = list(commands)

    def rebind(self, command: int, slot: int, binding: Binding) -> None:
        old = self.commands[command]
        bindings = list(old if isinstance(old, Copy) else old.bindings)
        bindings[slot] = binding
        self.commands[command] = Copy(*bindings) if isinstance(old, Copy) else old._replace(bindings=bindings)


class _Queue(Queue):
    def write(self, target: Binding, source: Array) -> None:
        memory, data = _memory(target), as_bytes(source)
        _bytes(target)[...] = data
        # Poison gives no tensor a value. But a white image looks the same, so it counts for just its place.
        may_be_poison = bool((data == 0xFF).all())
        memory.take_over(target.offset, target.nbytes, by_copy=not may_be_poison)
        if may_be_poison:
            memory.stored[target[1:]] = np.ones(1, bool)

    def read(self, source: Binding, target: Array) -> None:
        if _is_alone(source):  # a tool may look into an arena at any time
            _memory(source).require_written(source.offset, source.nbytes)
        as_bytes(target)[...] = _bytes(source)

    def copy(self, source: Binding, target: Binding) -> None:
        if source.buffer.array is None:
            _memory(source).require_written(source.offset, source.nbytes)
        _bytes(target)[...] = _bytes(source)
        _memory(target).take_over(target.offset, target.nbytes, by_copy=True)

    def submit(self, recording: _Recording) -> None:
        commands = recording.commands
        dispatches = [x for x in commands if isinstance(x, Dispatch)]
        first = next((n for n, x in enumerate(commands) if isinstance(x, Dispatch)), 0)
        # What this submission writes holds nothing until then, but for a state that is read first.
        for dispatch in dispatches:
            for binding in _outputs(dispatch):
                if not (dispatch.writes_state and _is_alone(binding)):
                    _memory(binding).take_over(binding.offset, binding.nbytes, by_copy=False)
        has_branches = any(dispatch.after is not None for dispatch in dispatches)
        ordered = _latest_first(dispatches) if has_branches else dispatches
        _require_settled(dispatches)
        for command in (*commands[:first], *ordered, *commands[first + len(dispatches) :]):
            if isinstance(command, Copy):
                self.copy(*command)
                continue
            states = [x for x in _outputs(command) if command.writes_state and _is_alone(x)]
            arguments = _arguments(command)
            try:
                simulate(command.kernel, arguments, command.groups, command.uniforms)
            except Fault as fault:
                raise Fault(f"{command.label}: {fault}") from fault
            for state in states:  # what isn't written stays as it was
                _memory(state).stored[state[1:]][...] = True

    def wait(self) -> None:
        pass


def _outputs(dispatch: Dispatch) -> list[Binding]:
    pairs = zip(dispatch.kernel.parameters, dispatch.bindings, strict=True)
    return [binding for parameter, binding in pairs if parameter.space is Space.OUTPUT]


def _require_settled(dispatches: Sequence[Dispatch]) -> None:
    written: set[Binding] = set()
    for dispatch in dispatches:
        pairs = zip(dispatch.kernel.parameters, dispatch.bindings, strict=True)
        if any(parameter.is_settled and binding in written for parameter, binding in pairs):
            raise Fault(f"{dispatch.label}: it doesn't wait for a kernel that writes its input")
        written.update(_outputs(dispatch))


def _arguments(dispatch: Dispatch) -> list[KernelArgument]:
    tensors = []
    for parameter, binding in zip(dispatch.kernel.parameters, dispatch.bindings, strict=True):
        memory, key, data = _memory(binding), binding[1:], _bytes(binding).view(parameter.dtype)
        written = memory.stored.get(key)
        if parameter.space is Space.OUTPUT:
            sharers = [x for x in dispatch.bindings if x.buffer is memory and _overlap(key, x[1:])]
            is_updated = dispatch.writes_state and dispatch.groups == dispatch.kernel.cluster
            is_updated &= _is_alone(binding) and sharers == [binding] * 2
            if len(sharers) > 1 and not is_updated:
                raise Fault("an output shares memory with another argument")
            # A concat's result is written in parts. Anything else takes the memory over.
            if written is None or written.all():
                memory.take_over(*key, by_copy=False)
                written = memory.stored[key] = np.zeros(data.shape, bool)
        elif written is None:
            written = np.full(data.shape, memory.copied[key[0] : sum(key)].all())
        elif written.shape != data.shape:
            written = np.full(data.shape, written.all())
        tensors.append(
            KernelArgument(data) if parameter.space is Space.CONSTANT else KernelArgument(data, written)
        )
    return tensors


def _latest_first(dispatches: Sequence[Dispatch]) -> Iterator[Dispatch]:
    """As unlike the recorded order as the dependencies allow, so that a missing one shows."""
    waiting = dict(enumerate(dispatches))
    while waiting:
        yield waiting.pop(max(n for n, x in waiting.items() if not waiting.keys() & set(x.after or ())))
