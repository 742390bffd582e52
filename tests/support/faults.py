"""Makes one launch of a plan go wrong."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from litefuse.runtime.plan import Home, Weight
from litefuse.runtime.program import Program


@contextmanager
def spoiling(spoil):
    """Every plan is changed by `spoil` on its way from the compiler or the cache to a device."""
    start = Program.__init__

    def start_spoilt(program, device, plan, *others, **named):
        start(program, device, spoil(plan), *others, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "__init__", start_spoilt)
        yield


def _weights_of(launch):
    return [region for region in launch.bindings if region.home is Home.WEIGHT]


def scaled_weights(name, factor=1.5, occurrence=0):
    """Scales the largest weight of the launch with this name, among those that have weights."""

    def spoil(plan):
        named = [launch for launch in plan.launches if launch.name == name and _weights_of(launch)]
        if not named:
            return plan
        region = max(_weights_of(named[occurrence]), key=lambda region: region.nbytes)
        weights = list(plan.weights)
        key, nbytes, contents = weights[region.offset]
        with np.errstate(invalid="ignore"):  # words of packed weights overflow, which spoils them too
            scaled = (contents.view(region.dtype) * factor).astype(region.dtype)
        weights[region.offset] = Weight(f"{key} scaled", nbytes, scaled.view(contents.dtype))
        return replace(plan, weights=weights)

    return spoil


def changed_launch(number, change):
    """`change` takes the launch and the plan, and gives another launch."""

    def spoil(plan):
        launches = list(plan.launches)
        launches[number] = change(launches[number], plan)
        return replace(plan, launches=launches)

    return spoil
