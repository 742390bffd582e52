"""From a resume point of a module to an executable: specialise, rewrite, partition, and plan each segment."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from litefuse._support.background import compiling_threads
from litefuse._support.options import Options
from litefuse.backends.interface import Device, Function, KernelDevice
from litefuse.compiler import leftovers
from litefuse.compiler.memory.held import HeldWeights
from litefuse.compiler.memory.layout import Template
from litefuse.compiler.partition import outline_of, partition
from litefuse.compiler.partition.batching import in_parts
from litefuse.compiler.partition.segments import with_sizes
from litefuse.compiler.plans import template_for, tune
from litefuse.compiler.specialize import Lowered, describe_refusals, lower_from
from litefuse.compiler.specialize.open_sizes import Assumptions, with_open_sizes
from litefuse.compiler.tuning.records import Records
from litefuse.errors import UnsupportedError
from litefuse.ir import Graph, Module, ResumePoint
from litefuse.ir.limits import is_too_large
from litefuse.ir.sizes import Sizes, hint
from litefuse.runtime.executable import Executable, Outline, Segment
from litefuse.runtime.survey import survey

MANY_NODES = 24


class Pipeline(NamedTuple):
    module: Module
    device: Device
    options: Options
    compiled: list[Function]
    """Held until the runtime has loaded them, so that it compiles none again."""
    held: HeldWeights

    def outline(self, point: ResumePoint) -> Outline:
        return outline_of(self._noted(lower_from(self.module, point)), self.device)

    def draft(self, point: ResumePoint, is_first: bool) -> Executable:
        """For just these shapes, with graphs in place of plans."""
        executable = self._partition(point, lower_from(self.module, point), is_first)
        if not (self.device.overlaps_copies and executable.is_direct):
            return executable
        (whole,) = executable.segments
        batches = in_parts(whole.graph) if whole.graph and not executable.checks else None
        segment = replace(whole, graph=batches.graph, parts=batches.parts) if batches else whole
        return replace(executable, segments=[segment])

    def _noted(self, lowered: Lowered) -> Lowered:
        leftovers.note(lowered.graph)
        return lowered

    def _partition(self, point: ResumePoint, lowered: Lowered, is_first: bool) -> Executable:
        executable = partition(self._noted(lowered), self.device, is_first, self.options.inspectable)
        for graph in filter(None, (segment.graph for segment in executable.segments)):
            leftovers.note(graph)  # the rewrites have made constants of their own
        if executable.outline.host_reasons and not self.options.fallback:
            found = survey(point, executable.outline.at(hint), lambda later, _: self.outline(later))
            reasons = describe_refusals(found.host_reasons)
            raise UnsupportedError(f"the model needs the host, but fallback=False: {reasons}")
        return executable

    def graphs_to_plan(self, draft: Executable) -> Iterator[tuple[Segment, Graph]]:
        if isinstance(self.device, KernelDevice):
            yield from ((x, x.graph) for x in draft.segments if x.graph and not x.on_host)

    def tune(self, draft: Executable, records: Records) -> None:
        for _, graph in self.graphs_to_plan(draft):
            assert isinstance(self.device, KernelDevice)
            tune(self.device, graph, self.options, records)

    def compiling(self, draft: Executable) -> AbstractContextManager[Executor]:
        """The threads for `templates`. It waits for them at its end, and doesn't keep the graphs alive."""
        assert isinstance(self.device, KernelDevice)
        return _compiling(self.device, sum(len(graph.nodes) for _, graph in self.graphs_to_plan(draft)))

    def templates(
        self, draft: Executable, records: Records, sizes: Sizes, threads: Executor
    ) -> list[Template]:
        templates = []
        for _, graph in self.graphs_to_plan(draft):
            assert isinstance(self.device, KernelDevice)
            choose = self.held.chooser(records.choose)
            template, functions = template_for(
                self.device, graph, self.options.fp16, choose, sizes, self.options.merges_tiny, threads
            )
            self.held.sizes.update((x.key, x.nbytes) for x in template.weights)
            templates.append(template)
            self.compiled.extend(functions)
        return templates

    def resizable(self, point: ResumePoint, is_first: bool, records: Records) -> "ResizableExecutable":
        def finish(lowered: Lowered, sizes: Sizes) -> tuple[Executable, list[Template]]:
            draft = self._partition(point, lowered, is_first)
            for segment in (x for x in draft.segments if x.on_host and x.graph):
                assert segment.graph
                with_sizes(segment.graph, hint)  # whatever may fix a size comes before a driver compiles
            with self.compiling(draft) as threads:
                return draft, self.templates(draft, records, sizes, threads)

        (draft, templates), assumptions = with_open_sizes(self.module, point, finish)
        return ResizableExecutable(draft, templates, assumptions)


@contextmanager
def _compiling(device: KernelDevice, nodes: int) -> Iterator[Executor]:
    with device.compiling_many() if nodes >= MANY_NODES else nullcontext(), compiling_threads() as threads:
        yield threads


class ResizableExecutable:
    def __init__(self, draft: Executable, templates: Sequence[Template], assumptions: Assumptions) -> None:
        segments = [x if x.on_host else replace(x, graph=None) for x in draft.segments]
        self._draft, self._templates = replace(draft, segments=segments), templates
        self._assumptions = assumptions

    def broken_by(self, point: ResumePoint) -> list[str]:
        return self._assumptions.broken_by(point)

    def at(self, point: ResumePoint) -> Executable | None:
        value_of, templates = self._assumptions.values(point), iter(self._templates)
        outline = self._draft.outline.at(value_of)
        if any(map(is_too_large, outline.shapes.values())):
            return None
        segments = [_sized(x, templates, value_of) for x in self._draft.segments]
        for template in self._templates:
            template.drop_contents()
        return replace(self._draft, segments=segments, outline=outline)


def _sized(segment: Segment, templates: Iterator[Template], value_of: Callable[[int], int]) -> Segment:
    if segment.graph:
        return replace(segment, graph=with_sizes(segment.graph, value_of))
    return replace(segment, plan=next(templates).plan(value_of))
