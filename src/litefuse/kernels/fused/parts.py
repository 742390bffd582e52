"""How a fusion pattern's kernel takes over the views and epilogues of its parts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from litefuse.ir.ops.elementwise import Elementwise
from litefuse.ir.ops.linear import Conv
from litefuse.kernels.candidate import FusionPattern, Task
from litefuse.kernels.epilogue import Destination, Epilogue, OutputSlot
from litefuse.kernels.views import Computed, Index, Memory, Reshaped, View
from litefuse.lang import Builder, Expr


class Corner(NamedTuple):
    """The first element of a group's part of an image."""

    image: Expr
    y: Expr
    x: Expr
    channel: Expr


def parts_of(task: Task) -> tuple[Task, ...]:
    assert isinstance(task.op, FusionPattern)
    return task.op.parts


def plain_parts(task: Task) -> list[Task]:
    """Those that are no fusion pattern, at any depth; or else the task itself."""
    if not isinstance(task.op, FusionPattern):
        return [task]
    return [x for part in task.op.parts for x in plain_parts(part)]


def views_under(view: View) -> Iterator[View]:
    """The view itself, and all that it is made from."""
    yield view
    if isinstance(view, Reshaped):
        yield from views_under(view.inner)
    elif isinstance(view, Computed):
        for each in view.inputs:
            yield from views_under(each)


def views_of(task: Task) -> list[View]:
    linked = [
        x for epilogue in task.outputs for each in epilogue.ops for x in each.inputs if isinstance(x, View)
    ]
    return [each for view in (*task.inputs, *linked) for each in views_under(view)]


def read_by(task: Task) -> list[Memory]:
    """The tensors other than constants that it reads, once for each place where it does."""
    return [view for view in views_of(task) if isinstance(view, Memory) and not view.contents]


def written_by(task: Task) -> list[Memory]:
    return [destination.memory for epilogue in task.outputs for destination in epilogue.destinations]


def sole_result(task: Task) -> Memory | None:
    """The one tensor that it writes, if it fills it with each element in the place where it was computed."""
    if len(task.outputs) != 1 or len(written_by(task)) != 1:
        return None
    (epilogue,) = task.outputs
    in_place = all(isinstance(each.op, Elementwise) for each in epilogue.ops)
    return epilogue.destinations[0].memory if in_place and epilogue.destinations[0].part is None else None


def unshaped(view: View) -> View:
    """The view before any reshapes."""
    return unshaped(view.inner) if isinstance(view, Reshaped) else view


def is_result(view: View, task: Task) -> bool:
    """Whether the view is just that task's sole result, in any shape."""
    return unshaped(view) is sole_result(task)


def is_pointwise(task: Task) -> bool:
    """Whether it is a 1×1 convolution without stride, padding or groups."""
    if not isinstance(task.op, Conv):
        return False
    window, (image, filters, *_) = task.op.window, task.inputs
    is_plain = window.taps == 1 and window.stride == (1, 1) and not window.is_padded
    return is_plain and image.shape[3] == filters.shape[3]


def substituted(view: View, old: View, new: View) -> View:
    if view is old:
        return new
    if isinstance(view, Reshaped):
        return replace(view, inner=substituted(view.inner, old, new))
    if isinstance(view, Computed):
        return replace(view, inputs=[substituted(each, old, new) for each in view.inputs])
    return view


class Intercepted:
    """A task whose sole result stays in registers."""

    def __init__(self, task: Task) -> None:
        (epilogue,) = task.outputs
        ((result, memory, _),) = epilogue.destinations
        self._catch = Catch(memory.shape, memory.dtype)
        self.task = replace(
            task, outputs=[Epilogue([Destination(result, self._catch)], epilogue.ops)], notes={}
        )

    def through(self, slot: OutputSlot, value: Expr) -> Expr:
        """What this slot of the task would have stored, after any bias and epilogue."""
        slot.write(value)
        return self._catch.last


class Catch(Memory):
    last: Expr

    def write(self, k: Builder, index: Index, value: Expr, where: Expr) -> None:
        self.last = value
