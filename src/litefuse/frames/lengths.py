"""One baked plan serves frames of every size. No kernel knows their lengths, so only the arena changes."""

import math
import weakref
from dataclasses import replace

from litefuse._support.numeric import Shape, round_up
from litefuse._support.options import Options
from litefuse.backends.interface import ALIGNMENT, Device, KernelDevice
from litefuse.compiler.driver import ModuleCompiler
from litefuse.errors import InputError
from litefuse.ir import Module, ResumePoint, TensorType
from litefuse.runtime.entry import Entry
from litefuse.runtime.executable import Executable, Outline, Segment
from litefuse.runtime.plan import Home, Plan, Region
from litefuse.runtime.stage import Stage


class FrameCompiler(ModuleCompiler):
    def __init__(
        self, module: Module, device: Device, options: Options, functions: dict[int, dict[int, Shape]]
    ) -> None:
        """For the functions that take a frame first: the placeholders' shapes, by their inputs' positions."""
        super().__init__(module, device, options)
        self._functions = functions
        self._buffer_bytes = device.capabilities.max_buffer_bytes if isinstance(device, KernelDevice) else 0
        self._loaded = weakref.WeakValueDictionary[ResumePoint, Stage]()
        """A stage holds the weights and the kernels that its siblings need."""
        self._latest: dict[int, tuple[ResumePoint, Outline]] = {}
        """What each function was last given, which tells its stage from a resized one."""

    def note(self, entry: Entry) -> None:
        """Call it before an entry gets new shapes, so that they can use the plan that it has now."""
        point, outline = self._latest.get(entry.number, (None, None))
        if point and entry.stages and entry.stages[0].outline is outline:
            self._loaded[point] = entry.stages[0]

    def stored(self, point: ResumePoint, is_first: bool) -> Executable | None:
        if not (is_first and point.place[0].function in self._functions):
            return super().stored(point, is_first)
        general = self._with_placeholders(point)
        stage = self._loaded.get(general)
        executable = stage.executable if stage else super().stored(general, is_first)
        return executable and self._lengthened(executable, point)

    def baked(self, point: ResumePoint, is_first: bool) -> Executable:
        if not (is_first and point.place[0].function in self._functions):
            return super().baked(point, is_first)
        general = self._with_placeholders(point)
        stage = self._loaded.get(general)
        return self._lengthened(stage.executable if stage else super().baked(general, is_first), point)

    def _lengthened(self, executable: Executable, point: ResumePoint) -> Executable:
        function = point.place[0].function
        self._latest[function] = self._with_placeholders(point), executable.outline

        def lengthened(segment: Segment) -> Segment:
            plan = segment.plan
            for position in sorted(self._functions[function].keys() & segment.inputs, reverse=True):
                given = point.slots[position]
                assert isinstance(given, TensorType)
                number = segment.inputs.index(position)
                plan = plan and _with_shape(plan, plan.inputs[number], given.shape, self._buffer_bytes)
            return replace(segment, plan=plan)

        return replace(executable, segments=list(map(lengthened, executable.segments)))

    def _with_placeholders(self, point: ResumePoint) -> ResumePoint:
        shapes = self._functions[point.place[0].function]
        slots = (
            x._replace(shape=shapes[n]) if n in shapes and isinstance(x, TensorType) else x
            for n, x in enumerate(point.slots)
        )
        return point._replace(slots=tuple(slots))


def _with_shape(plan: Plan, frame: Region, shape: Shape, buffer_bytes: int) -> Plan:
    """All that lies after the input moves, and by whole buffers if the arena takes several."""
    length = math.prod(shape) * frame.dtype.itemsize
    if frame.offset % buffer_bytes + length > buffer_bytes:
        raise InputError(f"the frame takes {length:,} bytes, and the device allows {buffer_bytes:,}")
    regions = [*plan.inputs, *plan.outputs, *(x for launch in plan.launches for x in launch.bindings)]
    following = min(x.offset for x in regions if x.home is Home.ARENA and x.offset > frame.offset)
    shift = round_up(frame.offset + length, ALIGNMENT) - following
    if max(plan.arena_bytes, plan.arena_bytes + shift) > buffer_bytes:
        shift = round_up(max(0, shift), buffer_bytes)

    def moved(region: Region) -> Region:
        if region == frame:
            return region._replace(shape=shape)
        is_after = region.home is Home.ARENA and region.offset > frame.offset
        return region._replace(offset=region.offset + shift) if is_after else region

    return replace(
        plan,
        launches=[replace(x, bindings=list(map(moved, x.bindings))) for x in plan.launches],
        inputs=list(map(moved, plan.inputs)),
        outputs=list(map(moved, plan.outputs)),
        arena_bytes=plan.arena_bytes + shift,
        reused_from=plan.reused_from + shift,
        largest_live_set=plan.largest_live_set + shift,
    )
