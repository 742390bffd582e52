"""Keeps a model's later plans from multiplying its weights.

As the batch grows, more layers want Winograd's form, which needs five times as much again, the wide layout,
or that of bulk copies. Such second forms share a budget. Beyond it, a layer does without Winograd, and reads
a layout that is held.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from litefuse.compiler.build import Chooser
from litefuse.compiler.memory.constants import pack_constants, tag_of
from litefuse.compiler.registry import Unfused
from litefuse.ir.ops.linear import Conv
from litefuse.kernels.candidate import Candidate, FusionPattern, Task
from litefuse.kernels.fused.parts import plain_parts
from litefuse.kernels.gemm.packing import packed
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.views import Memory
from litefuse.kernels.winograd.convolution import Winograd, terms_of, weight_bytes
from litefuse.lang import Builder
from litefuse.runtime.plan import Home, Region

MOST_GROWTH = 0.95
"""What second forms may add to a model's weights. The first layers get it, where it buys the most time."""
WORTH_A_FORM = 1.1
"""After one plan with second forms, a kernel must be so much faster than the best on a form that is held."""


@dataclass(frozen=True, repr=False)
class OnHeldLayouts(Candidate):
    """Another candidate, with `Task.reads_wide` set for each of the task's parts."""

    inner: Candidate
    reads_wide: tuple[bool | None, ...]
    name = "on held layouts"

    def __repr__(self) -> str:
        return f"{self.inner!r} with reads_wide={self.reads_wide}"

    @classmethod
    def propose(cls, task: Task) -> Sequence[Candidate]:
        return ()

    def code_size(self, task: Task) -> float:
        return self.inner.code_size(task)

    def trace(self, task: Task) -> Sequence[Builder]:
        wishes = iter(self.reads_wide)

        def told(each: Task) -> Task:
            if isinstance(each.op, FusionPattern):
                return replace(each, op=replace(each.op, parts=tuple(map(told, each.op.parts))), notes={})
            return replace(each, reads_wide=next(wishes), notes={})

        return self.inner.trace(told(task))


class HeldWeights:
    def __init__(self, sizes: dict[str, int]) -> None:
        """`sizes` has the bytes of each weight of one model's plans, by its key. The caller adds to it."""
        self.sizes = sizes
        self._held: set[str] = set()
        """The keys, their tags, and the tags without their sizes."""
        self._held_layers: set[str] = set()
        """The starts of those tags, which tell whose weights they are."""
        self._second_forms: dict[str, int] = {}
        """The bytes that each was granted, by the key or the tag that tells of it."""
        self._has_spent = False
        """Whether a plan before this one has taken second forms."""
        self.overruled = 0
        """How many choices it has changed. A plan with any is of no use to another process."""

    def chooser(self, choose: Chooser) -> Chooser:
        """For the next plan. It leaves alone a layer that is new, and the kernels that tuning has found."""
        self._held = {x for key in self.sizes for x in (key, key.partition(":")[2])}
        self._held |= {" ".join(tag.split()[:2]) for tag in self._held}
        self._held_layers, self._has_spent = set(map(_layer_of, self._held)), bool(self._second_forms)

        def choose_within_room(task: Task, accepted: Sequence[Candidate]) -> Candidate:
            chosen = choose(task, accepted)
            if not self.sizes or isinstance(chosen, Unfused):
                return chosen
            if isinstance(chosen, Winograd) and chosen is accepted[0] and not self._grants_winograd(task):
                self.overruled += 1
                accepted = [each for each in accepted if not isinstance(each, Winograd)] or accepted
                chosen = accepted[0]
            if chosen is accepted[0] and (other := self._in_held_form(task, accepted)):
                self.overruled += 1
                chosen = other
            if isinstance(chosen, Unfused) or chosen.own_weights(task):
                return chosen
            wide, layers = chosen.wants_wide(task), plain_parts(task)
            matmuls = chosen.inner_tasks(task) if isinstance(chosen, Winograd) else layers
            wishes = tuple(
                each.reads_wide if self._grants_layout(matmul, wide) else not wide
                for each, matmul in zip(layers, matmuls, strict=True)
            )
            if wishes == tuple(each.reads_wide for each in layers):
                return chosen
            self.overruled += 1
            return OnHeldLayouts(chosen, wishes)

        return choose_within_room

    def _is_new(self, task: Task) -> bool:
        return self._held_layers.isdisjoint(_layer_of(tag_of(x)) for x in _layouts(task))

    def _grants_winograd(self, task: Task) -> bool:
        return self._is_new(task) or self._grants({_key_of(terms_of(task)): weight_bytes(task)})

    def _missing(self, task: Task, candidate: Candidate) -> dict[str, int]:
        """The forms that it would add to layers that are held, in bytes by their marks."""
        own, missing = candidate.own_weights(task), {}
        for layer in (each for each in plain_parts(task) if not self._is_new(each)):
            layouts = _layouts(layer)
            form = layouts[candidate.wants_wide(task)]
            marks, nbytes = [tag_of(form), *map(tag_of, layouts)], form.nbytes
            if own and (whose := _layer_of(marks[0])) == _layer_of(tag_of(own)):
                marks, nbytes = [tag_of(own)], own.nbytes
            elif own:  # a fusion pattern's other layers have the same kind of form
                marks = [" ".join([whose, *tag_of(own).split()[1:2]])]
            if self._held.isdisjoint(marks):
                missing[marks[0]] = nbytes
        return missing

    def _reads_held(self, task: Task, candidate: Candidate) -> bool:
        if isinstance(candidate, Unfused | Winograd):
            return isinstance(candidate, Unfused)
        return not self._missing(task, candidate)

    def _in_held_form(self, task: Task, accepted: Sequence[Candidate]) -> Candidate | None:
        """In place of the first, if that needs a family's own form beside any other, or the reverse."""
        chosen = accepted[0]
        if isinstance(chosen, Winograd) or not (missing := self._missing(task, chosen)):
            return None
        other = next((each for each in accepted if self._reads_held(task, each)), None)
        if other and self._has_spent and other.estimate(task) <= WORTH_A_FORM * chosen.estimate(task):
            return other
        return None if self._grants(missing) else other

    def _grants_layout(self, task: Task, wide: bool) -> bool:
        layouts = _layouts(task)
        if not layouts or task.reads_wide is not None or tag_of(layouts[not wide]) not in self._held:
            return True
        return self._grants({tag_of(layouts[wide]): layouts[wide].nbytes})

    def _grants(self, forms: dict[str, int]) -> bool:
        """All of them, or none."""
        held_again = sum(size for each, size in self._second_forms.items() if each in self._held)
        room = MOST_GROWTH * (sum(self.sizes.values()) - held_again) - sum(self._second_forms.values())
        new = {x: size for x, size in forms.items() if x not in self._held and x not in self._second_forms}
        if fits := sum(new.values()) <= max(0, room):
            self._second_forms |= new
        return fits


def _layer_of(tag: str) -> str:
    return tag.partition(" ")[0]


def _layouts(task: Task) -> list[Memory]:
    """Its float weights, narrow and wide. They may be one."""
    gemm = as_gemm(task) if isinstance(task.op, Conv) else None
    return [packed(gemm.weights, gemm.layout_for(x)) for x in (False, True)] if gemm and gemm.weights else []


def _key_of(memory: Memory) -> str:
    _, (weight,) = pack_constants({memory: Region(Home.WEIGHT, 0, memory.shape, memory.dtype)})
    return weight.key
