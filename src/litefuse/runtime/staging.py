"""Calls a plan on NumPy arrays, in one submission: a copy in, the kernels, and a copy out."""

from collections.abc import Sequence

from litefuse._support.numeric import Array, round_up
from litefuse.backends.interface import ALIGNMENT, Binding, Command, Copy, Queue
from litefuse.runtime.arena import Arena
from litefuse.runtime.commands import Commands
from litefuse.runtime.pinned import FEWEST_BYTES, InputPins, OutputPool
from litefuse.runtime.plan import Region

WRITTEN_BYTES = 1 << 20
"""An input of this size goes through the queue's `run_on`, where that overlaps staging with the transfer."""
MOST_IN_PLACE = 4
"""Each input that is read in place takes a copy of its own."""


class InPlace:
    """For an arena that the host can address."""

    nbytes = 0

    def __init__(self, arena: Arena, states: list[Binding]) -> None:
        self._arena = arena
        self._commands = Commands(arena.device, arena.dispatches(states), states)
        self._inputs, self._outputs = (
            [arena.locate(x).array.view(x.dtype).reshape(x.shape) for x in side]
            for side in (arena.plan.inputs, arena.plan.outputs)
        )

    def run(self, queue: Queue, inputs: Sequence[Array], states: list[Binding]) -> list[Array]:
        for view, array in zip(self._inputs, inputs, strict=True):
            view[...] = array
        self._commands.bind(states)
        queue.run(self._commands.recording)
        return [view.copy() for view in self._outputs]


class Staging:
    """A buffer on the host mirrors the arena's inputs and outputs."""

    def __init__(self, arena: Arena, states: list[Binding], pins: InputPins | None) -> None:
        self._arena, self._pins = arena, pins
        plan, device = arena.plan, arena.device
        self._inputs_end = _span(plan.inputs)[1]
        start, end = _span(plan.outputs)
        self._mirror = mirror = device.allocate(max(ALIGNMENT, self._inputs_end, end), on_host=True)
        assert mirror.array is not None
        views = [region.within(mirror.array) for region in plan.inputs]
        self._copiers = [region.within(mirror.array).copy for region in plan.outputs]
        self._downloads = [Copy(x.target, x.source) for x in self._uploads(start, end)]
        self._targets = [copy.target for copy in self._downloads]
        nbytes = end - start
        is_pooled = len(self._targets) == 1 and nbytes >= FEWEST_BYTES
        self._pool = OutputPool(device, plan.outputs, start, nbytes) if is_pooled else None

        by_size = sorted(range(len(plan.inputs)), key=lambda n: -plan.inputs[n].nbytes)
        large = [n for n in by_size if plan.inputs[n].nbytes >= FEWEST_BYTES]
        self._large = sorted(large) if pins and device.overlaps_copies and len(large) <= MOST_IN_PLACE else []
        self._in_place: Commands | None = None
        written = [n for n in large[:1] if device.pipelines_writes and plan.inputs[n].nbytes >= WRITTEN_BYTES]
        self._written = next(((n, arena.locate(plan.inputs[n])) for n in written), None)
        # The inputs that pass through the mirror: with the large ones read in place, and without.
        self._small = [(n, view) for n, view in enumerate(views) if n not in self._large]
        self._mirrored = [(n, view) for n, view in enumerate(views) if n not in written]
        self._staged = self._record(self._uploads_around(written), states, [])
        self._is_plain = not (self._pool or self._large or written)
        self._states: list[Binding] | None = states
        """Those that the plain commands are bound to."""

    @property
    def nbytes(self) -> int:
        """Of the host's memory."""
        return self._mirror.nbytes + (self._pool.nbytes if self._pool else 0)

    def _uploads(self, start: int, end: int) -> list[Copy]:
        pieces = self._arena.pieces(start, end)
        return [Copy(Binding(self._mirror, at, piece.nbytes), piece) for at, piece in pieces]

    def _uploads_around(self, skipped: Sequence[int]) -> list[Copy]:
        """Of all the inputs but these, which are in order."""
        uploads, start = list[Copy](), 0
        for region in map(self._arena.plan.inputs.__getitem__, skipped):
            uploads += self._uploads(start, region.offset)
            start = round_up(region.end, ALIGNMENT)
        return uploads + self._uploads(start, self._inputs_end)

    def _record(self, uploads: list[Copy], states: list[Binding], sources: list[Binding]) -> Commands:
        commands: list[Command] = [*uploads, *self._arena.dispatches(states), *self._downloads]
        return Commands(self._arena.device, commands, [*states, *self._targets, *sources])

    def _record_in_place(self, states: list[Binding]) -> Commands:
        # The mirror stands in at first, since one array may be given for several inputs.
        large = [self._arena.plan.inputs[number] for number in self._large]
        own = [Copy(Binding(self._mirror, x.offset, x.nbytes), self._arena.locate(x)) for x in large]
        return self._record(self._uploads_around(self._large) + own, states, [copy.source for copy in own])

    def run(self, queue: Queue, inputs: Sequence[Array], states: list[Binding]) -> list[Array]:
        if self._is_plain and states is self._states:  # a small model's call is mostly the host's work
            for number, view in self._mirrored:
                view[...] = inputs[number]
            queue.run(self._staged.recording)
            return [copy() for copy in self._copiers]
        self._states = None
        block = self._pool and self._pool.take()
        ports = [*states, block.binding] if block else states + self._targets
        count = len(ports)
        for number in self._large:  # each is looked up, since that counts its calls
            if source := self._pins.find(inputs[number]):  # type: ignore[union-attr]
                ports.append(source)
        if count < len(ports) == count + len(self._large):
            commands = self._in_place = self._in_place or self._record_in_place(states)
            copied, written = self._small, None
        else:
            commands, copied, written = self._staged, self._mirrored, self._written
            del ports[count:]
        commands.bind(ports)
        self._states = states
        for number, view in copied:
            view[...] = inputs[number]
        if written:
            queue.run_on(written[1], inputs[written[0]], commands.recording)
        else:
            queue.run(commands.recording)
        outputs = []
        for make in block.lenders if block else self._copiers:
            outputs.append(make())
        return outputs


def _span(regions: Sequence[Region]) -> tuple[int, int]:
    """From the first byte to past the last one's padding."""
    used = [region for region in regions if region.nbytes]
    return min((x.offset for x in used), default=0), round_up(
        max((x.end for x in used), default=0), ALIGNMENT
    )
