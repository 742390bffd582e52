"""Judges each kernel on the values that the device gave it, so that none is blamed for an earlier error."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from litefuse._support.numeric import Array
from litefuse.frontend import ModelFile
from litefuse.ir import Value
from litefuse.ir.compose import unshaped
from litefuse.runtime.program import Program
from litefuse.runtime.stage import Run
from litefuse.tools.verification.agreement import Disagreement, first_disagreement
from litefuse.tools.verification.findings import KernelChecks, WrongKernel
from litefuse.tools.verification.fp16 import Drift
from litefuse.tools.verification.measures import relative_error
from litefuse.tools.verification.names import name_of
from litefuse.tools.verification.probe import read_after
from litefuse.tools.verification.units import Unit, keep, units_of

REPEAT_BOUND = 1e-4


def check_kernels(runs: Sequence[Run], file: ModelFile, fp16: bool, subgraph: int = 0) -> KernelChecks:
    """Follow one call's runs up to the first wrong kernel."""
    checks, walkers = KernelChecks(), dict[Program, _Walker]()
    for run in runs:
        if run.program not in walkers:
            walkers[run.program] = _Walker(run, file, fp16, checks, subgraph)
            checks.launches += len(run.program.plan.launches)
    for part in (part for run in runs for part in _parts_of(run)):
        if not checks.wrong:
            walkers[part.program].follow(part)
    return checks


def _parts_of(run: Run) -> Iterator[Run]:
    """A device may have planned one part of a large batch, which it runs so many times."""
    count = run.segment.parts
    for part in range(count):
        inputs, outputs = (
            [np.split(x, count)[part] if count > 1 else x for x in side] for side in (run.inputs, run.outputs)
        )
        yield run._replace(inputs=inputs, outputs=outputs)


class _Walker:
    def __init__(self, run: Run, file: ModelFile, fp16: bool, checks: KernelChecks, subgraph: int) -> None:
        """Its launches are numbered from those that `checks` has counted so far."""
        assert run.segment.graph
        self._file, self._fp16, self._checks = file, fp16, checks
        self._first_number, self._graph = checks.launches, run.segment.graph
        self._subgraph = subgraph
        self._units = units_of(run.program.plan, self._graph)

    def follow(self, run: Run) -> None:
        graph, checks = self._graph, self._checks
        sources = [*graph.inputs, *(state.before for state in graph.states)]
        on_device = dict(zip(sources, [*run.inputs, *run.state], strict=True))
        drift = Drift(on_device, self._file, checks.troubles, self._subgraph) if self._fp16 else None
        outputs = [unshaped(value) for value in graph.outputs]
        uses = Counter([*outputs, *(value for unit in self._units for value in unit.sources)])
        for unit in self._units:
            numbers = range(self._first_number + unit.numbers.start, self._first_number + unit.numbers.stop)
            got = self._results(unit, run)
            if not (drift and drift.has_spoilt(unit)):
                found = first_disagreement(unit, on_device, got, self._fp16)
                if found and not (drift and drift.explains(unit, numbers[-1], on_device, found)):
                    checks.wrong = _wrong_kernel(
                        unit, numbers, name_of(found.stored.value, self._file, self._subgraph), found
                    )
                    return
                checks.checked.update(numbers)
            if drift:
                drift.follow(unit, numbers[-1], got)
            keep(unit, got, on_device)
            uses.subtract(unit.sources)
            for value in (x for x in unit.sources if not uses[x]):
                del on_device[value]
                if drift:
                    drift.forget(value)
        checks.repeats &= _repeats(run, outputs, on_device)

    def _results(self, unit: Unit, run: Run) -> list[Array]:
        regions = [stored.region for stored in unit.stored]
        wholes = read_after(run.program, unit.numbers.stop, run.inputs, run.state, regions)
        return [
            stored.decoded(whole).reshape(stored.value.shape)
            for stored, whole in zip(unit.stored, wholes, strict=True)
        ]


def _repeats(run: Run, outputs: Sequence[Value], replayed: Mapping[Value, Array]) -> bool:
    pairs = zip(outputs, run.outputs, strict=True)
    return all(relative_error(array, replayed[value]) <= REPEAT_BOUND for value, array in pairs if value.size)


def _wrong_kernel(unit: Unit, numbers: range, tensor: str, found: Disagreement) -> WrongKernel:
    with np.errstate(all="ignore"):
        distances = np.abs(found.got.astype(np.complex128) - found.wanted)
    same = (found.got == found.wanted) | (np.isnan(found.got) & np.isnan(found.wanted))
    at = np.unravel_index(np.where(same, -1, np.nan_to_num(distances, nan=np.inf)).argmax(), same.shape)
    example = f"element {list(map(int, at))} is {found.got[at].item():.6g}, not {found.wanted[at].item():.6g}"
    return WrongKernel(numbers, unit.launch, tensor, found.error, found.allowed, example)
