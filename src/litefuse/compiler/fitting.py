"""Plans anew when a driver, once it has compiled a kernel, allows it fewer threads or turns than it takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from litefuse.backends.errors import LoopsTooLongError
from litefuse.compiler.build import Chooser
from litefuse.compiler.registry import candidates
from litefuse.errors import DeviceError, UnsupportedError
from litefuse.kernels.candidate import Candidate, Task
from litefuse.lang import Capabilities
from litefuse.runtime.functions import ThreadLimitError

T = TypeVar("T")


@dataclass(frozen=True)
class Fit:
    """What one attempt at a plan may use."""

    capabilities: Capabilities
    limits: Mapping[str, int] = field(default_factory=dict)
    """What the earlier attempts met with. It is empty for the first."""

    def chooser(self, choose: Chooser) -> Chooser:
        def choose_within_limits(task: Task, accepted: Sequence[Candidate]) -> Candidate:
            chosen = choose(task, accepted)
            if not self.limits or (limit := self.limits.get(repr(chosen))) is None:
                return chosen
            narrower = replace(task, capabilities=_narrowed(task.capabilities, limit), notes={})
            try:
                fitting = set(candidates(narrower).accepted)
            except UnsupportedError:
                return chosen
            return next((x for x in accepted if x in fitting and repr(x) not in self.limits), chosen)

        return choose_within_limits if self.limits else choose


def _narrowed(capabilities: Capabilities, threads: int) -> Capabilities:
    power_of_two = 1 << max(1, threads).bit_length() - 1
    return replace(capabilities, max_threads=min(capabilities.max_threads, power_of_two))


def fitted(capabilities: Capabilities, attempt: Callable[[Fit], T]) -> T:
    """The kernels at fault get other candidates. If that isn't enough, all are held to the lowest limit."""
    fit, refusal = Fit(capabilities), ""
    while True:
        try:
            return attempt(fit)
        except ThreadLimitError as error:
            narrowed = _narrowed(fit.capabilities, min(error.limits.values()))
            if fit.limits and narrowed == fit.capabilities:
                raise
            fit, refusal = Fit(narrowed if fit.limits else capabilities, error.limits), str(error)
        except LoopsTooLongError:
            if capabilities.is_gpu:
                raise
            return fitted(replace(capabilities, is_gpu=True), attempt)
        except UnsupportedError as error:
            if fit.capabilities == capabilities:
                raise
            raise DeviceError(f"{refusal}; no other kernel has so few") from error
