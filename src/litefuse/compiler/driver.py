"""Gets a module's executables for one device: from the cache on disk, or by compiling."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from litefuse._support.collector import collector_paused
from litefuse._support.options import TUNING_SECONDS, Options
from litefuse.backends.interface import Device, Function, KernelDevice
from litefuse.backends.numpy import NumpyDevice
from litefuse.compiler import cache, leftovers
from litefuse.compiler.tuning.records import Records
from litefuse.ir import Module, Resources, ResumePoint
from litefuse.ir.sizes import Sizes
from litefuse.runtime.executable import Executable, Outline, Resizable
from litefuse.runtime.plan import Plan

if TYPE_CHECKING:
    from litefuse.compiler.pipeline import Pipeline


class ModuleCompiler:
    """It is the runtime's `Compiler`."""

    def __init__(self, module: Module, device: Device, options: Options, keeps_graphs: bool = False) -> None:
        """With `keeps_graphs`, each baked plan comes with the graph that it was made from."""
        self._module, self._device, self._options, self._keeps_graphs = module, device, options, keeps_graphs
        self._has_read, self._compiled = False, list[Function]()
        self._weight_sizes: dict[str, int] = {}

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        from litefuse.compiler.memory.held import HeldWeights
        from litefuse.compiler.pipeline import Pipeline  # a load from the cache needs none of it

        held = HeldWeights(self._weight_sizes)
        return Pipeline(self._module, self._device, self._options, self._compiled, held)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._has_read = True
        self._module.require_unchanged()
        with collector_paused():
            yield
        self._module.require_unchanged()

    def stored(self, point: ResumePoint, is_first: bool) -> Executable | None:
        if not isinstance(device := self._device, KernelDevice):
            return None
        with self._reading():
            stored = cache.fetch(cache.key_for(self._module, point, is_first, device, self._options))
            return (
                self._usable(stored, point, is_first) if self._is_current(stored, Records(device)) else None
            )

    def baked(self, point: ResumePoint, is_first: bool) -> Executable:
        """The plan is stored, and its graph collected, while the last kernels compile."""
        with ExitStack() as compiling, collector_paused():
            return self._baked(point, is_first, compiling)

    def _baked(self, point: ResumePoint, is_first: bool, compiling: ExitStack) -> Executable:
        device, options = self._device, self._options
        with self._reading():
            if not isinstance(device, KernelDevice):
                return self._pipeline.draft(point, is_first)
            key, records = cache.key_for(self._module, point, is_first, device, options), Records(device)
            stored = cache.fetch(key)
            had_budget = bool(stored and stored.had_budget)
            # A program may keep `tune=True` for good, and pays for it at its first start alone.
            tunes = options.tune and (options.tuning.again or not (options.tune is True and had_budget))
            if stored and self._is_current(stored, records):
                has_work = tunes and (options.tuning.again or not records.are_settled(stored.choices))
                if not has_work and (executable := self._usable(stored, point, is_first)):
                    return executable
            draft = self._pipeline.draft(point, is_first)
            ports = cache.ports_of(draft)
            threads = compiling.enter_context(self._pipeline.compiling(draft))
            if tunes:
                self._pipeline.tune(draft, records)
            records.consulted.clear()
            overruled = self._pipeline.held.overruled
            executable = self._with_plans(
                draft, [x.plan() for x in self._pipeline.templates(draft, records, Sizes(), threads)]
            )
        had_budget |= options.tuning_seconds >= TUNING_SECONDS
        if key and cache.is_worth_storing(draft) and self._pipeline.held.overruled == overruled:
            cache.store(key, cache.Stored.of(executable, ports, records.consulted, had_budget))
        return executable

    def _is_current(self, stored: cache.Stored | None, records: Records) -> bool:
        return stored is not None and records.are_unchanged(stored.choices)

    def _usable(self, stored: cache.Stored | None, point: ResumePoint, is_first: bool) -> Executable | None:
        """What the host runs is code, which the cache doesn't hold. Such a model is lowered again."""
        assert stored
        self._weight_sizes.update((x.key, x.nbytes) for plan in stored.plans for x in plan.weights)
        if stored.executable and not self._keeps_graphs:
            return stored.executable
        draft = self._pipeline.draft(point, is_first)
        return self._with_plans(draft, stored.plans) if cache.ports_of(draft) == stored.ports else None

    def _with_plans(self, draft: Executable, plans: list[Plan]) -> Executable:
        planned = {
            segment: replace(segment, plan=plan, graph=graph if self._keeps_graphs else None)
            for (segment, graph), plan in zip(self._pipeline.graphs_to_plan(draft), plans, strict=True)
        }
        return replace(draft, segments=[planned.get(segment, segment) for segment in draft.segments])

    def resizable(self, point: ResumePoint, is_first: bool) -> Resizable:
        assert isinstance(self._device, KernelDevice)
        records = Records(self._device)
        with self._reading():
            if self._options.tune:  # kernels are measured at the sizes at hand
                self.baked(point, is_first)
            return self._pipeline.resizable(point, is_first, records)

    def outline(self, point: ResumePoint) -> Outline:
        with self._reading():
            return self._pipeline.outline(point)

    def refuse_unknown_operators(self, function: int) -> None:
        from litefuse.compiler.specialize import refuse_unknown_operators

        refuse_unknown_operators(self._module, function)

    def refuse_if_malformed(self, function: int, resources: Resources) -> None:
        from litefuse.compiler.specialize import refuse_if_malformed

        with self._reading():
            refuse_if_malformed(self._module, function, resources)

    def for_host(self) -> ModuleCompiler:
        return ModuleCompiler(self._module, NumpyDevice(), Options())

    def tidy(self) -> None:
        self._compiled.clear()
        if self._has_read:
            self._has_read = False
            self._module.release_pages()
        leftovers.sweep()
