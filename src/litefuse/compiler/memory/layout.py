"""Gives every tensor of the launches its region, for any sizes of the inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from litefuse._support.numeric import Shape
from litefuse.compiler.memory.arena import Lifetime, largest_live_set, place_by_lifetime, place_in_turn
from litefuse.compiler.memory.branches import Order
from litefuse.compiler.memory.constants import pack_constants
from litefuse.errors import DeviceError, UnsupportedError
from litefuse.ir.sizes import hint
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Capabilities, Space
from litefuse.lang.types import INT_MAX
from litefuse.runtime.plan import Home, Launch, Plan, Region


class TensorTooLargeError(DeviceError, UnsupportedError):
    """No buffer of the device holds it, however much memory is free."""


class UnplacedLaunch(NamedTuple):
    """A launch whose tensors have no place yet, and whose sizes may be symbolic."""

    launch: Launch
    memories: list[Memory]

    @property
    def written(self) -> list[tuple[int, Memory]]:
        """With their positions among the kernel's parameters."""
        pairs = enumerate(zip(self.memories, self.launch.kernel.parameters, strict=True))
        return [(number, memory) for number, (memory, buffer) in pairs if buffer.space is Space.OUTPUT]


class Port(NamedTuple):
    """A tensor that keeps its place from call to call, and the shape that it is seen in."""

    memory: Memory
    shape: Shape


class Template:
    """Kernels and packed constants, from which a plan for particular sizes follows quickly."""

    def __init__(
        self, steps: Sequence[UnplacedLaunch], ports: Sequence[Sequence[Port]], capabilities: Capabilities
    ) -> None:
        """The ports are the inputs, the outputs and the states."""
        self._ports, self._segment = ports, capabilities.max_buffer_bytes
        order = order_of(steps) if capabilities.branches else None
        if order:
            steps = [
                UnplacedLaunch(replace(x.launch, after=after), x.memories)
                for x, after in zip(steps, order.after, strict=True)
            ]
        self._kept = list(dict.fromkeys(port.memory for side in ports[:2] for port in side))
        states = {port.memory: number for number, port in enumerate(ports[2])}
        constants = list(dict.fromkeys(x for step in steps for x in step.memories if x.contents))
        placed, self.weights = pack_constants({x: self._region(x, hint) for x in constants})
        self._states = states
        # Constants are held by their regions from here on, which lets go of the unpacked ones.
        self._steps = [(launch, [placed.get(x, x) for x in memories]) for launch, memories in steps]
        self._spans: dict[Memory, tuple[int, int, int]] = {}
        """A tensor's first and last launch, and the last that may run beside one of its own."""
        lasting = {*self._kept, *states, *constants}
        for number, step in enumerate(steps):
            for memory in (x for x in step.memories if x not in lasting):
                first, _, held = self._spans.get(memory, (number, 0, 0))
                self._spans[memory] = (
                    first,
                    number,
                    max(held, order.overlaps_until[number] if order else number),
                )

    def plan(self, value_of: Callable[[int], int] = hint) -> Plan:
        regions = {memory: self._region(memory, value_of) for memory in (*self._kept, *self._spans)}
        lifetimes = [Lifetime(regions[x].nbytes, first, held) for x, (first, _, held) in self._spans.items()]
        kept, reused_from = place_in_turn((regions[x].nbytes for x in self._kept), 0, self._segment)
        reused, arena_bytes = place_by_lifetime(lifetimes, reused_from, self._segment)
        for memory, offset in zip(regions, kept + reused, strict=True):
            regions[memory] = regions[memory]._replace(offset=offset)
        for memory, number in self._states.items():
            regions[memory] = self._region(memory, value_of)._replace(home=Home.STATE, offset=number)
        launches = [
            replace(
                launch,
                bindings=[regions[x] if isinstance(x, Memory) else x for x in tensors],
                groups=value_of(launch.kernel.groups),
                uniforms=tuple(map(value_of, launch.uniforms)),
                absorbed={name: tuple(map(value_of, shape)) for name, shape in launch.absorbed.items()},
            )
            for launch, tensors in self._steps
        ]
        inputs, outputs, states = (
            [regions[memory]._replace(shape=tuple(map(value_of, shape))) for memory, shape in side]
            for side in self._ports
        )
        live = reused_from + largest_live_set(
            [Lifetime(regions[x].nbytes, *span[:2]) for x, span in self._spans.items()]
        )
        return Plan(launches, inputs, outputs, states, self.weights, arena_bytes, reused_from, live)

    def drop_contents(self) -> None:
        """Later plans only name their weights."""
        self.weights = [weight._replace(contents=None) for weight in self.weights]

    def _region(self, memory: Memory, value_of: Callable[[int], int]) -> Region:
        region = Region(
            Home.WEIGHT if memory.contents else Home.ARENA,
            0,
            tuple(map(value_of, memory.shape)),
            memory.dtype,
        )
        if region.nbytes > self._segment or math.prod(region.shape) > INT_MAX // 2:
            raise TensorTooLargeError(f"a tensor of shape {region.shape} is larger than the device allows")
        return region


def order_of(steps: Sequence[UnplacedLaunch]) -> Order | None:
    reads, writes = (
        [
            [x for x, buffer in zip(memories, launch.kernel.parameters, strict=True) if buffer.space is space]
            for launch, memories in steps
        ]
        for space in (Space.INPUT, Space.OUTPUT)
    )
    order = Order(reads, writes)
    return order if order.is_worthwhile else None


def launch_of(name: str, builder: Builder, **details: Any) -> UnplacedLaunch:
    """`details` are further fields of the launch."""
    memories = [memory for memory in builder.parameters if isinstance(memory, Memory)]
    kernel = builder.finish()
    return UnplacedLaunch(Launch(name, kernel, uniforms=tuple(kernel.uniforms), **details), memories)
