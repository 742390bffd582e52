"""A group takes a tile of the result through all layers, and keeps their images in shared memory.

It computes the halos again, and loads all its weights into registers before it waits for the kernel before.
Groups may share out the last channels that a depthwise layer filters, or that a dense one sums over. A
cluster of them then adds up its partial sums.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from litefuse.kernels.candidate import Candidate, FusionPattern, Task, by_preference, insist
from litefuse.kernels.fused.chain.estimates import FAMILY, fitted, microseconds, starts_late
from litefuse.kernels.fused.chain.floats import products_for
from litefuse.kernels.fused.chain.gate import Gating
from litefuse.kernels.fused.chain.layers import gate_of, layers_of, reading
from litefuse.kernels.fused.chain.patches import Copy, new_patch
from litefuse.kernels.fused.chain.products import Products
from litefuse.kernels.fused.chain.results import Results, ToBoard, ToMemory, ToPatch
from litefuse.kernels.fused.chain.settings import Search, Setting, estimates, estimates_for, wider_estimates
from litefuse.kernels.fused.chain.shares import CHUNK
from litefuse.kernels.fused.chain.sums import ToMemoryAndSums
from litefuse.kernels.fused.chain.tiling import Tiling, chain_for
from litefuse.kernels.fused.chain.weights import dense_form
from litefuse.kernels.fused.excite import SqueezeAndExcite
from litefuse.kernels.fused.parts import Corner, substituted
from litefuse.kernels.views import Memory
from litefuse.lang import Builder, Expr, Space
from litefuse.lang.clusters import Cluster
from litefuse.lang.ir import WARP
from litefuse.lang.schedule import postorder


class ConvolutionChain(FusionPattern):
    """Blocks of convolutions in a row, as many as are faster together."""

    length = 0

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return False


class GatedChain(FusionPattern):
    """A squeeze-and-excite, and the block whose first image it scales."""

    length = 2

    @classmethod
    def matches(cls, parts: Sequence[Task]) -> bool:
        return isinstance(parts[0].op, SqueezeAndExcite)


@dataclass(frozen=True)
class FusedChain(Candidate):
    height: int
    """Of the group's tile of the result, as is `width`."""
    width: int
    slices: int
    """Groups that share out the channels of the last depthwise layer, or the depth of the last layer."""
    parts: int
    """Groups that share out a last dense layer's columns."""
    warps: int
    name = FAMILY

    @classmethod
    def propose(cls, task: Task) -> Iterable[Candidate]:
        return cls._suited(task, wider_estimates)

    @classmethod
    def likeliest(cls, task: Task, count: int) -> list[Candidate]:
        return by_preference(cls._suited(task, estimates), task)[:count]

    @classmethod
    def _suited(cls, task: Task, search: Search) -> list[FusedChain]:
        first, *others = layers_of(task)
        is_block = bool(others or gate_of(task))
        insist(is_block or first.may_be_alone, "a layer alone has quicker kernels")
        settings = [cls(*setting) for setting in search(chain_for(task), task.capabilities)]
        if not is_block:
            settings = [x for x in settings if x.tiling(task).groups <= 2 * task.capabilities.compute_units]
            insist(bool(settings), "a large layer alone has quicker kernels")
        return settings

    def is_default(self, task: Task) -> bool:
        return Setting(**vars(self)) in estimates_for(task)

    def tiling(self, task: Task) -> Tiling:
        return Tiling(chain_for(task), **vars(self))

    def estimate(self, task: Task) -> float:
        known = estimates_for(task).get(Setting(**vars(self)))
        return microseconds(self.tiling(task), task.capabilities) if known is None else known

    def terms(self, task: Task) -> list[float]:
        return fitted(self.tiling(task), task.capabilities)[1]

    def fitted_as(self, task: Task) -> str:
        return fitted(self.tiling(task), task.capabilities)[0]

    def code_size(self, task: Task) -> float:
        return self.tiling(task).cost.instructions

    def own_weights(self, task: Task) -> Memory | None:
        gate = gate_of(task)
        dense = [gate.squeeze] if gate else [x for x in layers_of(task) if not x.is_depthwise]
        return dense_form(dense[0]) if dense else None

    def trace(self, task: Task) -> Sequence[Builder]:
        return [trace_chain(task, self.tiling(task))]


def trace_chain(
    task: Task, tiling: Tiling, sums: Memory | None = None, leaves: tuple[int, Memory] | None = None
) -> Builder:
    """Its gate may read sums in place of the pixels. It may leave such sums of one of its destinations."""
    is_late = starts_late(tiling, task.capabilities)
    k = Builder(task.capabilities, spends_registers=True, launches_early=not is_late)
    k.starts_late, k.leaves_room, layers, gate = is_late, True, layers_of(task), gate_of(task)
    corners, own, tile = _corners(k, tiling, layers[-1].task.shape[0])
    cluster = Cluster(k, tiling.cluster) if tiling.cluster > 1 else None
    held, images = {n for layer in layers for n in layer.held}, tiling.images
    patches = [
        new_patch(k, layer, images[n], corners[n], images[n + 1].across.pixels, share, n in held)
        for n, (layer, share) in enumerate(zip(layers, tiling.shares, strict=True))
    ]
    steps: list[Products] = []
    for number, (layer, share) in enumerate(zip(layers, tiling.shares, strict=True)):
        own_task = layer.task
        for n in layer.held:
            if tiling.slices == 1 or n not in tiling.chain.sliced:
                own_task = reading(own_task, layers[n].image, patches[n])
        results: Results
        if layer is not layers[-1]:
            results = ToPatch(k, own_task, patches[number + 1])
        else:
            results = last = ToMemory(k, own_task, tiling.images[-1], corners[-1], own)
            if leaves:
                results = ToMemoryAndSums(last, *leaves, tile, tiling)
            elif tiling.sources > 1:
                results = ToBoard(k, last, cluster, tiling.cluster, share)
        steps.append(products_for(k, layer, share, patches[number], results))

    image, gating = layers[0].image, None
    if gate:
        gating = Gating(k, gate, sums or gate.image, tiling, corners[0], cluster)
        image = substituted(image, gate.result, gating.result)
    copy = Copy(k, image, patches[0], tiling.copiers, tiling.chain.lanes)
    _run(k, cluster, gating, copy, steps)
    return k


def _run(
    k: Builder, cluster: Cluster | None, gating: Gating | None, copy: Copy, steps: list[Products]
) -> None:
    """A group that starts late asks for its input first, and prepares the rest while that is under way."""
    every = [*(gating.steps if gating else ()), *steps]
    needs = [*(gating.terms if gating else ()), *copy.needs]
    needs += [x for step in every for x in (*step.weights, *step.results.needs)]
    if cluster:
        cluster.arrive(releases=False)
    k.prefetch(needs)
    inputs = [x for x in postorder(needs) if x.op == "load" and x.value.buffer.space is Space.INPUT]
    if k.starts_late:
        k.evaluate(inputs)
    elif cluster:
        cluster.wait()
        cluster = None
    for step in every:
        step.results.prepare()
    k.evaluate(inputs)
    if gating:
        gating.add_up()
    for step in every:
        if step is steps[0]:
            copy.run()
        if cluster and isinstance(step.results, ToBoard):
            cluster.wait()  # only now, since it would also wait for the loads
            cluster = None
        step.run()


def _corners(k: Builder, tiling: Tiling, batch: int) -> tuple[list[Corner], tuple[Expr, Expr], Expr]:
    """Of the group's part of each image; the result's first row and column that are its own; and its tile."""
    chain = tiling.chain
    image, *tile, part, slice = k.grid(WARP * tiling.warps, batch, *tiling.grid)
    starts, own = [], []
    for axis, reaches in enumerate(chain.reaches):
        *sizes, pixels = ((x.across if axis else x.down).pixels for x in tiling.images)
        along = [k.min(tile[axis] * pixels, chain.shape[1 + axis] - pixels)]
        own.append(tile[axis] * pixels - along[0])
        for n in reversed(range(len(reaches))):
            first = along[-1] * reaches[n].stride - reaches[n].padding
            along.append(k.min(k.max(first, 0), reaches[n].size - sizes[n]) if n else first)
        starts.append(along[::-1])
    numbers = [slice if n in chain.sliced else k.value(0) for n in range(len(tiling.images))]
    numbers[-1] += part
    channels = (number * (x.chunks * CHUNK) for number, x in zip(numbers, tiling.images, strict=True))
    corners = [Corner(image, *each) for each in zip(*starts, channels, strict=True)]
    return corners, (own[0], own[1]), tile[0] * tiling.grid[1] + tile[1]
