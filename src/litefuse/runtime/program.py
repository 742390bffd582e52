"""A plan on a device: its weights uploaded, its kernels compiled, and its calls recorded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from litefuse._support.numeric import Array, round_up
from litefuse.backends.errors import out_of_memory
from litefuse.backends.interface import ALIGNMENT, Binding, Dispatch, KernelDevice
from litefuse.runtime.arena import Arena, write
from litefuse.runtime.commands import Commands
from litefuse.runtime.functions import functions_for
from litefuse.runtime.pinned import InputPins
from litefuse.runtime.plan import Plan
from litefuse.runtime.queues import Queues
from litefuse.runtime.staging import InPlace, Staging
from litefuse.runtime.weights import WeightStore

NO_STATES: list[Binding] = []


def replayer(device: KernelDevice, queues: Queues, dispatches: Sequence[Dispatch]) -> Callable[[int], None]:
    """A function that runs them so many times, and then waits."""
    recording, queue = device.record(dispatches), queues.own()

    def replay(times: int) -> None:
        for _ in range(times):
            queue.submit(recording)
        queue.wait()

    return replay


class Program:
    """Inputs have the plan's shapes and types. It is not safe to share between threads."""

    def __init__(
        self,
        device: KernelDevice,
        plan: Plan,
        poison: bool = False,
        store: WeightStore | None = None,
        queues: Queues | None = None,
        pins: InputPins | None = None,
    ) -> None:
        """With `poison`, the arena is full of NaN before each call. The rest is shared within a model."""
        self.device, self.plan, self._poison, self._pins = device, plan.without_contents(), poison, pins
        self.queues = queues or Queues(device)
        if plan.arena_bytes + plan.weight_bytes > device.memory_bytes:
            raise out_of_memory(plan.arena_bytes + plan.weight_bytes)
        self.functions = functions_for(device, plan.launches)
        self.sources = [function.source for function in self.functions]
        self.weights = (store or WeightStore()).bind(device, self.queues.own(), plan.weights)
        self._arena: Arena | None = None
        self._staging: Staging | InPlace | None = None
        self._commands: Commands | None = None

    @property
    def arena(self) -> Arena:
        if self._arena is None:
            self._arena = Arena(self.device, self.plan, self.functions, self.weights)
        return self._arena

    @property
    def device_bytes(self) -> int:
        """Without the weights."""
        return self._arena.nbytes if self._arena else 0

    @property
    def host_bytes(self) -> int:
        return self._staging.nbytes if self._staging else 0

    def release(self) -> None:
        """Free all that the next call can make again without compiling."""
        self._arena = self._staging = self._commands = None

    def prepare(self, states: list[Binding] = NO_STATES) -> Staging | InPlace:
        """What the first `run` would do."""
        arena = self.arena
        self._staging = InPlace(arena, states) if arena.is_on_host else Staging(arena, states, self._pins)
        return self._staging

    def run(self, inputs: Sequence[Array], states: list[Binding] = NO_STATES) -> list[Array]:
        """The inputs may have any layout, and the outputs belong to the caller."""
        staging, queue = self._staging or self.prepare(states), self.queues.own()
        if self._poison:
            self.arena.poison(queue)
        outputs = staging.run(queue, inputs, states)
        self.queues.busy = None
        return outputs

    def enqueue(
        self, inputs: list[Binding], outputs: list[Binding], states: list[Binding] = NO_STATES
    ) -> None:
        """The kernels read and write these buffers themselves, on the shared queue. It doesn't wait."""
        commands, queue = self._commands or self._record(states), self.queues.shared()
        if self._poison:
            self.arena.poison(queue)
        commands.bind([*inputs, *outputs, *states])
        queue.submit(commands.recording)
        for first, again in self._twins:
            queue.copy(outputs[first], outputs[again])

    def _record(self, states: list[Binding]) -> Commands:
        arena, plan = self.arena, self.plan
        outputs = list(map(arena.locate, plan.outputs))
        self._twins = [(outputs.index(x), n) for n, x in enumerate(outputs) if x.nbytes and x in outputs[:n]]
        for _, again in self._twins:  # an output that is another's tensor gets a copy of that
            outputs[again] = outputs[again].part(0, 0)
        ports = [*map(arena.locate, plan.inputs), *outputs, *states]
        self._commands = Commands(self.device, arena.dispatches(states), ports)
        return self._commands

    def scratch_states(self, contents: Sequence[Array] = ()) -> list[Binding]:
        """Buffers that stand in for the variables, with these contents or with zeros."""
        regions, queue = self.plan.states, self.queues.own()
        states = [
            Binding(self.device.allocate(round_up(x.nbytes or 1, ALIGNMENT)), 0, x.nbytes) for x in regions
        ]
        for state, array in zip(
            states, contents or [np.zeros(x.shape, x.dtype) for x in regions], strict=True
        ):
            write(queue, state, array)
        return states

    @contextmanager
    def replayer(self, launches: int, states: list[Binding] | None = None) -> Iterator[Callable[[int], None]]:
        """A function that runs the first launches so many times on the last NumPy inputs, and then waits."""
        dispatches = self.arena.dispatches(self.scratch_states() if states is None else states, launches)
        yield replayer(self.device, self.queues, dispatches)

    def close(self) -> None:
        self.release()
        self.weights, self.functions = [], []
