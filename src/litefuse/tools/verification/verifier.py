"""Runs a model as users do, and comes to a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from litefuse._support.numeric import Array
from litefuse._support.options import Options
from litefuse.backends import Device
from litefuse.compiler.merging.tiny import STAGES
from litefuse.frontend import ModelFile, read_model
from litefuse.model import Model, TensorInfo, open_session
from litefuse.runtime.stage import Run
from litefuse.tools.peer import PeerError
from litefuse.tools.verification.findings import KernelChecks, Outcome, OutputCheck, outcome_of
from litefuse.tools.verification.inputs import generate_inputs
from litefuse.tools.verification.kernels import check_kernels
from litefuse.tools.verification.outputs import Comparison, number_format
from litefuse.tools.verification.references import Calls, LiteRtReference, NumpyReference, Reference

ROUNDING_LIMIT = 0.1
"""In fp16, the most that the rounding of right kernels may add up to in an output."""


@dataclass(frozen=True)
class Verdict:
    reference: Reference
    outputs: list[OutputCheck]
    kernels: KernelChecks
    notes: list[str]

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

    @property
    def outcome(self) -> Outcome:
        return "mismatch" if self.kernels.wrong or not self.kernels.repeats else outcome_of(self.outputs)


class Verifier:
    """Loads the model as `load` does. It serves one `verify`, and must be closed."""

    def __init__(
        self,
        path: Path,
        device: Device,
        precision: str,
        signature: str | None = None,
        file: ModelFile | None = None,
    ) -> None:
        """`file` is that of the path, if it has been read."""
        self._path, self._file, self._signature = path, file or read_model(path, check=False), signature
        self._options = Options(precision, resizable=False)  # only a baked plan has a graph to follow
        self._runs: list[Run] = []
        self._device = device
        self.model = self._open(self._options)
        self._apart: Model | None = None
        """For a tiny model: the same with a launch for each stage, so that their results can be read."""

    def _open(self, options: Options) -> Model:
        session = open_session(self._file, self._device, options, self._runs.append)
        return Model(self._file, self._device, options, self._signature, session)

    def _call(self, model: Model, calls: Calls) -> tuple[list[Sequence[Array]], list[list[Run]]]:
        got, runs = list[Sequence[Array]](), []
        for inputs in calls:
            got.append(model(*inputs))
            runs.append(self._runs[:])
            self._runs.clear()
        return got, runs

    def generate(
        self, seed: int, value_range: Sequence[float] | None = None, infos: Sequence[TensorInfo] = ()
    ) -> list[Array]:
        graphs = [x.graph for stage in self.model.entry.stages for x in stage.executable.segments if x.graph]
        return generate_inputs(self.model, seed, value_range, graphs, infos)

    def verify(self, calls: Calls, against: str = "auto", tolerance: float | None = None) -> Verdict:
        got, runs = self._call(self.model, calls)
        notes: list[str] = []
        comparison = self._compare(calls, against, notes)
        outputs = comparison.judge(got, tolerance)
        if any(x.choice.startswith(STAGES) for own in runs for run in own for x in run.program.plan.launches):
            self._apart = self._apart or self._open(replace(self._options, merges_tiny=False))
            runs = self._call(self._apart, calls)[1]
        # The last call has the most state behind it.
        worst = max((x for x in outputs if x.error > comparison.bound), key=lambda x: x.error, default=None)
        kernels = check_kernels(
            runs[worst.worst_run if worst else -1], self._file, self._options.fp16, self.model.entry.number
        )
        if self._options.fp16 and tolerance is None and kernels.launches and not kernels.wrong:
            outputs = [_with_rounding(output, kernels, notes) for output in outputs]
            notes += _near_ties(outputs, self.model.outputs)
        if isinstance(comparison.reference, NumpyReference) and not kernels.launches:
            notes.append("NumPy is compared with itself, which shows only that the model runs")
            outputs = [
                replace(x, allowed=None, problem="it is its own reference") if x.ok else x for x in outputs
            ]
        return Verdict(comparison.reference, outputs, kernels, notes)

    def _compare(self, calls: Calls, against: str, notes: list[str]) -> Comparison:
        outputs, form = self.model.outputs, number_format(self._file, self._options.precision)
        if against != "numpy":
            try:
                return Comparison(LiteRtReference(self._path, self._signature), calls, outputs, form)
            except PeerError as error:
                if against == "litert":
                    raise
                notes.append(f"NumPy is the reference, since {error}")
        return Comparison(NumpyReference(self._file, self._signature), calls, outputs, form)

    def close(self) -> None:
        self.model.close()
        if self._apart:
            self._apart.close()


def litert_judge(
    path: Path,
    inputs: Sequence[Array],
    outputs: Sequence[TensorInfo],
    precision: str,
    signature: str | None = None,
) -> Callable[[Sequence[Array]], list[OutputCheck]]:
    """Compares anyone's first outputs with those of LiteRT's CPU, and takes their kernels on trust."""
    form = number_format(read_model(path, check=False), precision)
    comparison = Comparison(LiteRtReference(path, signature), [inputs], outputs, form)

    def judge(got: Sequence[Array]) -> list[OutputCheck]:
        checks = comparison.judge([got])
        return [_with_rounding(x, KernelChecks(), []) for x in checks] if precision == "fp16" else checks

    return judge


def _with_rounding(output: OutputCheck, kernels: KernelChecks, notes: list[str]) -> OutputCheck:
    """All kernels are right, so the error is that of fp16 itself. Some is to be expected, but not any."""
    if output.error > ROUNDING_LIMIT:
        is_grave = any(trouble.error > ROUNDING_LIMIT for trouble in kernels.troubles)
        return (
            replace(output, allowed=ROUNDING_LIMIT, problem=output.problem * (output.allowed is not None))
            if is_grave
            else output
        )
    if output.outcome != "mismatch":
        return output
    notes.append(f"the rounding of fp16 adds up to an error of {output.error:.2g} in {output.name!r}")
    return replace(output, allowed=ROUNDING_LIMIT)


def _near_ties(outputs: Sequence[OutputCheck], infos: Sequence[TensorInfo]) -> list[str]:
    """Such an output still differs from the reference, so its verdict stands."""
    return [
        f"{info.name!r} holds whole numbers. If they are positions, fp16 may have swapped near ties"
        for output, info in zip(outputs, infos, strict=True)
        if output.outcome == "mismatch"
        and not output.problem
        and info.dtype.kind in "iu"
        and not info.quantization[0]
    ]
