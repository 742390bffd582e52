"""Loads and runs damaged versions of our own models. For a longer run than the tests':

python -m tests.support.mutants FIRST_SEED COUNT
"""

import functools
import math
import random
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager

import numpy as np

from litefuse import LitefuseError
from litefuse.model import Model
from litefuse.options import Options
from litefuse.tflite import read_model
from tests.operators.cases import all_cases
from tests.support import flows
from tests.support.capped import run_capped
from tests.support.mutations import mutate
from tests.support.targets import real_device, simulated_cuda_device

HANG_SECONDS = 30
"""Of the processor's time."""
MOST_ELEMENTS_RUN = 300_000
LARGEST_ORIGINAL = 30_000
"""Damage to a larger file mostly hits its weights."""


class OutOfTime(BaseException):
    pass


@contextmanager
def time_limit(seconds):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@functools.cache
def original(source):
    """A case's or a flow's bytes, and the inputs of its first call."""
    if not callable(source):
        return source.model, source.inputs
    model, calls = source()
    return model, calls[0]


def sources():
    return [*all_cases(), *[*flows.ON_THE_DEVICE, *flows.WITH_THE_HOST] * 3]


def mutant(seed):
    """Ten seeds in a row share an original, which takes longer to build than to damage."""
    choose = random.Random(seed // 10)
    while len((found := original(choose.choice(sources())))[0]) > LARGEST_ORIGINAL:
        pass
    return mutate(found[0], random.Random(seed)), found[1]


def examine(data, inputs, device, precision="fp32"):
    """What became of a file. Any exception that isn't one of ours is a fault."""
    try:
        with time_limit(HANG_SECONDS):
            file = read_model(data)
            model = Model(file, device, Options(precision))
            for key in model.signatures:
                model.signature(key)
    except LitefuseError as error:
        return type(error).__name__
    with model:
        shapes = [*model._entry.tensor_shapes.values(), *(x.shape for x in model.inputs)]
        if sum(map(math.prod, shapes)) > MOST_ELEMENTS_RUN:
            return "too large to run"
        may_loop = any(x.name == "WHILE" for subgraph in file.subgraphs for x in subgraph.operators)
        try:
            with time_limit(0.3 if may_loop else HANG_SECONDS):
                model(*_fitted(inputs, model.inputs))
        except LitefuseError:
            return "refused its inputs"
        except OutOfTime:
            if not may_loop:
                raise
            return "looped"
    return "ran"


def _fitted(inputs, wanted):
    given = [*inputs, *[np.ones(1)] * len(wanted)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [np.resize(x, info.shape).astype(info.dtype) for x, info in zip(given, wanted, strict=False)]


def examine_mutants(first, count):
    """The counts of the outcomes in the simulator, and each fault's traceback by seed."""
    warnings.simplefilter("error", RuntimeWarning)
    outcomes, faults = Counter(), {}
    for seed in range(first, first + count):
        data, inputs = mutant(seed)
        try:
            outcome = examine(data, inputs, real_device("numpy"))
            if outcome not in ("ModelError", "UnsupportedError"):
                outcome = examine(data, inputs, simulated_cuda_device((9, 0)), ("fp32", "fp16")[seed % 2])
            outcomes[outcome] += 1
        except (Exception, OutOfTime):
            faults[seed] = traceback.format_exc(-5)
    return outcomes, faults


if __name__ == "__main__":
    outcomes, faults = run_capped(examine_mutants, *map(int, sys.argv[1:]), timeout=None)
    for seed, fault in faults.items():
        print(f"seed {seed}: {fault}")
    sys.exit(f"{len(faults)} faults; {outcomes}" if faults else print(outcomes))
