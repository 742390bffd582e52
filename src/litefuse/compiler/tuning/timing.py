"""Times rival kernels where they would run: between their neighbours, and on the same memory.

A kernel starts while the one before it still runs, finds its code cold, and holds up the one after it. Alone,
or after itself, it shows none of that.
"""

import statistics
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from litefuse.backends.interface import Binding, Dispatch, KernelDevice
from litefuse.compiler.memory.layout import Port, Template, UnplacedLaunch, order_of
from litefuse.compiler.tuning.layers import Traced
from litefuse.compiler.tuning.trial import sample_of
from litefuse.errors import DeviceError
from litefuse.kernels.views import Memory
from litefuse.lang import Space
from litefuse.runtime.arena import Arena, write
from litefuse.runtime.program import Program, replayer
from litefuse.runtime.queues import Queues
from litefuse.runtime.weights import WeightStore

FEWEST_LAUNCHES, LONGEST_CHAIN = 6, 24
"""Fewer launches are repeated up to so many, or the host would set the pace."""
SAMPLE_SECONDS = 1e-3
"""Long enough to hide the cost of waiting for the device."""
PATIENCE_SECONDS = 0.02
"""For each sample: slow kernels get fewer."""
STEADY, RETRIES = 1.01, 4
"""Samples agree if they lie within this factor. Until then, up to so many times as many are taken."""

Key = TypeVar("Key")
Replay: TypeAlias = Callable[[int], None]


class Stopwatch:
    def __init__(self, device: KernelDevice) -> None:
        self._device, self._queues, self._store = device, Queues(device), WeightStore()
        self._programs: WeakKeyDictionary[Traced, Program | None] = WeakKeyDictionary()

    def program(self, traced: Traced, poison: bool = False) -> Program:
        return Program(self._device, traced.plan.result(), poison, self._store, self._queues)

    def keeps(self, neighbour: Traced) -> bool:
        """Loads it for as long as it lives. One that the driver refuses is no fault of the rivals'."""
        if neighbour not in self._programs:
            self._programs[neighbour] = None
            with suppress(DeviceError):
                self._programs[neighbour] = self.program(neighbour)
        return self._programs[neighbour] is not None

    def microseconds(
        self, rows: Mapping[Key, Sequence[Traced]], neighbours: Container[Traced], count: int
    ) -> dict[Key | None, float]:
        """Of each row of tasks, and under None of the neighbours alone, from so many samples."""
        distinct = dict.fromkeys(x for row in rows.values() for x in row)
        programs = {x: self._programs.get(x) or self.program(x) for x in distinct}
        places = self._places([[step for x in row for step in x.steps] for row in rows.values()])
        lines: dict[Key | None, list[Dispatch]] = {
            key: self._ordered(row, [each for x in row for each in _dispatches(x, programs[x], places)])
            for key, row in rows.items()
        }
        first = next(iter(rows))
        lines[None] = _only(lines[first], [x in neighbours for x in rows[first] for _ in x.steps])
        longest = max(1, *map(len, lines.values()))
        is_repeated = self._device.is_gpu and longest < FEWEST_LAUNCHES
        repeats = max(1, LONGEST_CHAIN // longest) if is_repeated else 1
        if repeats > 1:
            lines = {key: [x._replace(after=None) for x in line] * repeats for key, line in lines.items()}
        replays = {key: replayer(self._device, self._queues, line) for key, line in lines.items() if line}
        seconds = in_turns(replays, count)
        return {key: seconds.get(key, 0.0) / repeats * 1e6 for key in lines}

    def _ordered(self, row: Sequence[Traced], line: list[Dispatch]) -> list[Dispatch]:
        order = self._device.capabilities.branches and order_of([step for x in row for step in x.steps])
        return [x._replace(after=y) for x, y in zip(line, order.after, strict=True)] if order else line

    def _places(self, rows: Sequence[Sequence[UnplacedLaunch]]) -> dict[Memory, Binding]:
        """Each tensor has memory of its own. What any row leaves unwritten is seeded."""
        memories = list(
            dict.fromkeys(x for row in rows for step in row for x in step.memories if not x.contents)
        )
        ports = [[Port(x, x.shape) for x in memories], [], []]
        plan = Template([], ports, replace(self._device.capabilities, branches=False)).plan()
        arena, queue = Arena(self._device, plan, [], []), self._queues.own()
        places = dict(zip(memories, map(arena.locate, plan.inputs), strict=True))
        for memory in {x for row in rows for x in _read_from_outside(row)}:
            write(queue, places[memory], sample_of(memory))
        queue.wait()
        return places


def _only(line: Sequence[Dispatch], kept: Sequence[bool]) -> list[Dispatch]:
    """What waited for one that is left out waits for what that did, so that no branches open."""
    result: list[Dispatch] = []
    stands_for: list[set[int]] = []
    for dispatch, is_kept in zip(line, kept, strict=True):
        after = {each for number in dispatch.after or () for each in stands_for[number]}
        stands_for.append({len(result)} if is_kept else after)
        if is_kept:
            result.append(
                dispatch if dispatch.after is None else dispatch._replace(after=tuple(sorted(after)))
            )
    return result


def _read_from_outside(row: Sequence[UnplacedLaunch]) -> Iterator[Memory]:
    """And what several launches write, since others still may fill the rest of a concat."""
    written: set[Memory] = set()
    for launch, memories in row:
        pairs = list(zip(memories, launch.kernel.parameters, strict=True))
        yield from (x for x, buffer in pairs if buffer.space is Space.INPUT and x not in written)
        outputs = {x for x, buffer in pairs if buffer.space is Space.OUTPUT}
        yield from outputs & written
        written |= outputs


def _dispatches(traced: Traced, program: Program, places: Mapping[Memory, Binding]) -> Iterator[Dispatch]:
    for step, launch, function in zip(traced.steps, program.plan.launches, program.functions, strict=True):
        pairs = zip(step.memories, launch.bindings, strict=True)
        bindings = [program.weights[region.offset] if x.contents else places[x] for x, region in pairs]
        yield Dispatch(function, launch.kernel, bindings, launch.groups, launch.uniforms, label=launch.choice)


def in_turns(replays: Mapping[Key, Replay], count: int) -> dict[Key, float]:
    """The median seconds of each one's `count` quickest samples. All replay equally often in a sample.

    Other work on the GPU or the host only adds time. So it takes further samples until those agree.
    """
    once = max((min(_seconds(x, 1) for _ in range(3)) for x in replays.values()), default=1.0)
    times = max(1, min(32, round(SAMPLE_SECONDS / once)))
    quickest: dict[Key, list[float]] = {key: [] for key in replays}
    for _ in range(max(1, int(count * min(RETRIES, PATIENCE_SECONDS / once)))):
        for key, replay in replays.items():
            quickest[key] = sorted([*quickest[key], _seconds(replay, times) / times])[:count]
        if all(len(x) == count and x[-1] <= STEADY * x[0] for x in quickest.values()):
            break
    return {key: statistics.median(x) for key, x in quickest.items()}


def _seconds(replay: Replay, times: int) -> float:
    started = time.perf_counter()
    replay(times)
    return max(1e-9, time.perf_counter() - started)
