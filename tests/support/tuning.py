"""A device for the tuner on which time is made up, so that no test depends on a clock."""

import dataclasses
import zlib

from litefuse._support.options import Options, TuningRun
from litefuse.backends.simulator import SimulatedDevice
from litefuse.compiler.tuning import graphs, timing, tuner
from litefuse.model import Model
from litefuse.runtime.program import Program
from tests.support.compiling import programs_of
from tests.support.targets import simulated_cuda_device


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    perf_counter = monotonic


def arbitrary_microseconds(choice):
    return 2 + zlib.crc32(choice.encode()) % 100 / 100


class ScriptedDevice(SimulatedDevice):
    """The simulator, where `microseconds(choice)` is the time of a launch. `rows` has all that were timed.

    Opening a trial takes a second, and calls `on_trial(choice, program)`, which may raise or meddle.
    """

    is_gpu = True

    def __init__(self, monkeypatch, **changes):
        super().__init__(dataclasses.replace(simulated_cuda_device((8, 0)).capabilities, **changes))
        self.clock, self.trials, self.rows = Clock(), [], []
        self.microseconds, self.on_trial = arbitrary_microseconds, lambda choice, program: None
        for module in (timing, tuner):
            monkeypatch.setattr(module, "time", self.clock)
        self.row_microseconds = lambda row: sum(map(self.microseconds, row))
        monkeypatch.setattr(timing, "Program", self._open)
        monkeypatch.setattr(timing, "replayer", self._replayer)
        monkeypatch.setattr(timing, "LONGEST_CHAIN", 1)
        monkeypatch.setattr(graphs, "MOST_THREADS", 1)

    def _open(self, device, plan, is_checked, *others):
        program = Program(device, plan, is_checked, *others)
        if device is self and is_checked:
            choice = plan.launches[0].choice
            self.trials.append(choice)
            self.clock.now += 1
            self.on_trial(choice, program)
        return program

    def _replayer(self, device, queues, dispatches):
        row = [each.label for each in dispatches]
        self.rows.append(row)

        def replay(times):
            self.clock.now += times * self.row_microseconds(row) / 1e6

        return replay

    def model(self, model_bytes, tune=False, again=False, **options):
        options = Options(tune=tune, tuning=TuningRun(again), **options)
        self.run = options.tuning
        return Model(model_bytes, self, options)


def choices(model):
    return [launch.choice for program in programs_of(model) for launch in program.plan.launches]
