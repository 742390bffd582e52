"""Finds a model's tasks, and times one candidate: after itself, or among the model's other kernels."""

from contextlib import closing

import numpy as np

from litefuse.compiler.build import build_plan, fuse
from litefuse.compiler.fusion.fused_ops import with_parts
from litefuse.compiler.memory.layout import launch_of
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import candidates
from litefuse.compiler.specialize import lower
from litefuse.compiler.tuning.timing import LONGEST_CHAIN, in_turns
from litefuse.compiler.tuning.trial import inputs_of, plan_alone
from litefuse.frontend import module_of, read_model
from litefuse.kernels.candidate import FusionPattern
from litefuse.runtime.program import Program

SAMPLES = 4


def _graph_of(model):
    """The model is a path, perhaps followed by @ and a batch size."""
    path, _, batch = str(model).partition("@")
    file = read_model(path)
    shapes = [file.main.tensors[number].shape for number in file.main.inputs]
    graph = lower(module_of(file), [(int(batch), *shape[1:]) for shape in shapes] if batch else shapes)
    rewrite(graph)
    return graph


def describe(task):
    """What tells one task from another, as far as speed goes."""
    if isinstance(task.op, FusionPattern):
        return f"{type(task.op).__name__} of {' | '.join(map(describe, task.op.parts))}"
    inputs = [(view.shape, view.cost) for view in task.inputs]
    window = getattr(task.op, "window", "")
    return f"{task.op.name} {window} {inputs} {task.shape} {task.outputs[0].cost} {task.fp16}"


def tasks_of(model, capabilities, fp16):
    tasks = [piece.task for piece in with_parts(fuse(_graph_of(model), capabilities, fp16)[0])]
    return [*tasks, *(inner for task in tasks for inner in _inner_tasks(task))]


def _inner_tasks(task):
    """Those that a family hands on to others."""
    families = {type(each): each for each in candidates(task).accepted}
    return [inner for each in families.values() for inner in each.inner_tasks(task)]


def _microseconds(program):
    with program.replayer(len(program.plan.launches)) as replay:
        return 1e6 * in_turns({program: replay}, SAMPLES)[program]


def run_trial(device, task, candidate, lock):
    """The candidate's outputs on seeded inputs, and its microseconds. The lock guards the GPU."""
    steps = [launch_of(task.op.name, builder, choice=repr(candidate)) for builder in candidate.trace(task)]
    plan, inputs = plan_alone(task, steps * LONGEST_CHAIN), inputs_of(task)
    with closing(Program(device, plan, poison=True)) as program, lock:
        return program.run(inputs), _microseconds(program) / LONGEST_CHAIN


def run_in_model(device, model, task, candidate, lock):
    """The whole model's microseconds with this candidate, and how many of its tasks took it."""
    wanted, taken = describe(task), []

    def choose(each, accepted):
        if describe(each) != wanted or candidate not in accepted:
            return accepted[0]
        taken.append(each)
        return candidate

    plan = build_plan(_graph_of(model), device.capabilities, task.fp16, choose)
    with closing(Program(device, plan)) as program, lock:
        program.run([np.ones(x.shape, x.dtype) for x in plan.inputs])
        return _microseconds(program), len(taken)
