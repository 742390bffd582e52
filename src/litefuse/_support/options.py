"""The choices that shape a compilation."""

import math
from dataclasses import dataclass, field
from numbers import Real

from litefuse.errors import InputError

PRECISIONS = ("fp32", "fp16")
TUNING_SECONDS = 35.0


@dataclass
class TuningRun:
    """What the programs of one model share while they are tuned."""

    again: bool = False
    """Also measure the problems that have a result."""
    seconds_left: float = math.nan
    seconds_spent: float = 0.0
    trials: int = 0
    failures: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)
    """The problems that the time didn't suffice for."""


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    tune: bool | float = False
    """A number is the seconds that tuning may take."""
    resizable: bool | None = None
    fallback: bool = True
    poison: bool = False
    """Fill the arena with NaN before every call, so that a read of unwritten memory shows."""
    inspectable: bool = False
    """Keep the state that each call starts from, so that its inner tensors can be computed afterwards."""
    merges_tiny: bool = True
    """Whether tiny kernels become the stages of one, whose inner tensors can't be read."""
    tuning: TuningRun = field(default_factory=TuningRun, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.tune and not (isinstance(self.tune, Real) and 0 < self.tune < math.inf):
            raise InputError(f"tune must be True, False or a number of seconds, not {self.tune!r}")
        self.renew_tuning_time()
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be 'fp32' or 'fp16', not {self.precision!r}")

    def renew_tuning_time(self) -> None:
        """Each set of input shapes gets the whole budget."""
        self.tuning.seconds_left = self.tuning_seconds

    @property
    def tuning_seconds(self) -> float:
        return TUNING_SECONDS if self.tune is True else float(self.tune or 0)

    @property
    def fp16(self) -> bool:
        return self.precision == "fp16"
