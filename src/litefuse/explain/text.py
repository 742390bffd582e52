"""A report on how a model was compiled."""

from collections.abc import Sequence

from litefuse.compiler import Plan
from litefuse.execution import HostOperator, Stage


def explain(stages: Sequence[Stage], host_operators: Sequence[HostOperator]) -> str:
    entries = dict.fromkeys(str(entry) for stage in stages for entry in stage.log)  # a loop repeats them
    lines = ["Rewrites:", *(f"  {entry}" for entry in entries)]
    if host_operators:
        lines += ["On the host:", *(f"  {operator.name}: {operator.reason}" for operator in host_operators)]
    plans = [program.plan for stage in stages for program in stage.programs if program.plan]
    launches = 0
    for number, plan in enumerate(plans):
        lines += _describe(plan, f" of segment {number}" if len(plans) > 1 else "", launches)
        launches += len(plan.launches)
    return "\n".join(lines)


def _describe(plan: Plan, which: str, first: int) -> list[str]:
    lines = [f"Kernels{which}:"]
    for number, launch in enumerate(plan.launches, first):
        lines += [f"  {number}. {launch.describe()}", f"     {launch.choice}"]
        lines += [f"     absorbs {name!r} {shape}" for name, shape in launch.absorbed.items()]
        lines += [f"     refused by {refusal}" for refusal in launch.refusals]
    return [
        *lines,
        f"Memory{which}:",
        f"  arena: {plan.arena_bytes:,} bytes, for a largest live set of {plan.largest_live_set:,}",
        f"  constants: {plan.constants.nbytes:,} bytes",
    ]
