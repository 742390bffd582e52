"""The launches that are merged, and what becomes of their descriptions."""

from collections.abc import Sequence
from typing import NamedTuple

from litefuse.kernels.views import Memory, StateMemory
from litefuse.lang import Kernel, Space
from litefuse.runtime.plan import Launch


class Step(NamedTuple):
    number: int
    launch: Launch
    memories: list[Memory]

    def tensors(self, space: Space) -> list[Memory]:
        pairs = zip(self.memories, self.launch.kernel.parameters, strict=True)
        return [memory for memory, buffer in pairs if buffer.space is space]


class NewState(Memory):
    """What a launch writes into a state, as a tensor apart from what it has read there."""

    def __init__(self, old: StateMemory) -> None:
        super().__init__(old.shape, old.dtype)
        self.old = old


def with_new_states(step: Step) -> Step:
    written = step.tensors(Space.OUTPUT)
    memories = [NewState(x) if isinstance(x, StateMemory) and x in written else x for x in step.memories]
    return step._replace(memories=memories)


def described(kind: str, steps: Sequence[Step], kernel: Kernel, memories: Sequence[Memory]) -> Launch:
    launches, bindings = [step.launch for step in steps], {x: n for n, x in enumerate(memories)}
    results = (
        result._replace(binding=bindings[memory])
        for step in steps
        for result in step.launch.results
        if (memory := step.memories[result.binding]) in bindings
    )
    return Launch(
        "+".join(x.name for x in launches),
        kernel,
        origins=tuple(dict.fromkeys(origin for x in launches for origin in x.origins)),
        absorbed={name: shape for x in launches for name, shape in x.absorbed.items()},
        choice=f"{kind}({', '.join(x.choice for x in launches)})",
        results=tuple(results),
    )
