"""An inverted residual for large batches: each warp takes a strip of pixels through it, in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from litefuse._support.numeric import ceil_div, even_share, round_up
from litefuse.ir.sizes import hint
from litefuse.kernels.candidate import Task, insist
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.fused.inverted.shapes import Layers, insist_on_fit, layers_of
from litefuse.kernels.fused.inverted.strip import CHUNK, Strip, StripSettings, strip_width, weight_pitches
from litefuse.kernels.gemm.operands import INT8, TF32
from litefuse.kernels.gemm.problem import as_gemm
from litefuse.kernels.search_space import SearchSpace, combinations, minimum
from litefuse.lang import Builder
from litefuse.lang.ir import WARP

MOST_INSTRUCTIONS = 1900
"""Of one turn, so that it stays in the instruction cache."""


@dataclass(frozen=True)
class StreamedInvertedResidual(StripSettings, SearchSpace):
    name = "streamed inverted residual"

    @classmethod
    def settings(cls, task: Task) -> StreamedInvertedResidual:
        layers, capabilities = layers_of(task), task.capabilities
        insist(capabilities.ldmatrix and capabilities.async_copy, "the device lacks its instructions")
        is_whole = bool(layers.expand and layers.project)
        insist(is_whole and layers.kind is not TF32, "it takes whole blocks, of bytes or in fp16")
        insist_on_fit(layers)
        window, (_, filters, *bias) = layers.window, layers.convolved.inputs
        insist(layers.channels % CHUNK == 0, "the expanded channels aren't a multiple of 16")
        insist(max(window.stride) <= 2 and window.extent(1) <= 5, "the depthwise window is too wide")
        weights = [filters, *(part.inputs[1] for part in layers.matmuls)]
        insist(
            all(x.is_finite for x in weights), "zeros of the padding would meet weights that aren't finite"
        )
        insist(all(x.constant for x in (*bias, *layers.matmuls[0].inputs[2:])), "a bias isn't constant")
        heights = sorted({even_share(hint(layers.filtered.shape[1]), n) for n in (1, 2, 3, 4, 6, 8)})
        warps = [(split, strips) for split in (1, 2, 3, 4, 6, 8, 12) for strips in (1, 2, 3, 4, 6, 8, 12)]
        each = cls(*combinations(heights, [x for x in warps if x[0] * x[1] in (4, 6, 8, 12)]))
        work = each.work(task)
        return each.only(
            (work.registers + 24 <= minimum(255, 65536 // round_up(work.threads, 128)))
            & (work.shared_bytes <= capabilities.shared_bytes)
            & (each._turn(layers)[0] <= MOST_INSTRUCTIONS)
            & (each.split <= layers.channels // CHUNK)
        )

    def _fragments(self, layers: Layers) -> int:
        """Of 16 pixels each, that a warp expands."""
        window = layers.window
        return ((self.height - 1) * window.stride[0] + window.extent(0)) * window.stride[1]

    def _turn(self, layers: Layers) -> tuple[float, float, float]:
        """A thread's instructions, MMAs and loads."""
        assert layers.expand
        steps, across = ceil_div(as_gemm(layers.expand).k, layers.kind.step), ceil_div(layers.outputs, 8)
        expanded, taps = 2 * self._fragments(layers), layers.window.taps
        mmas, loads = expanded * steps + self.height * across, taps + 2 + steps + across
        shuffles = (
            expanded * 2 * (layers.window.extent(1) - layers.window.stride[1]) / layers.window.stride[1]
        )
        others = expanded * 4 * layers.expand.outputs[0].cost + self.height * 8 * (taps + 2)
        if layers.kind is INT8:  # both requantisations, with their constants, and any sums of rows
            others += expanded * 4 * 3 + self.height * 8 * 3
            if as_gemm(layers.expand).shift:
                mmas, others = mmas + expanded * steps, others + expanded * 8 + self.height * 4 * (across + 1)
        return 10 + mmas + loads + shuffles + others, mmas, loads + shuffles

    def work(self, task: Task) -> Work:
        layers = layers_of(task)
        assert layers.expand and layers.project
        gemm, (images, height, width, channels) = (
            as_gemm(layers.expand).hint,
            map(hint, layers.filtered.shape),
        )
        strips = images * ceil_div(height, self.height) * ceil_div(width, strip_width(layers))
        threads, turns = WARP * self.split * self.strips, ceil_div(channels // CHUNK, self.split)
        instructions, mmas, loads = self._turn(layers)
        held = self._fragments(layers) * round_up(gemm.k, layers.kind.step) // layers.kind.step * 4
        reads = 2 * held * gemm.a_cost / min(gemm.a_run, 8)
        outputs, (first, second) = round_up(layers.outputs, 8), weight_pitches(layers)
        sums, taps = self.height * outputs // 2, layers.window.taps
        weights = layers.kind.dtype.itemsize * (channels * first + outputs * second) + 4 * channels * (
            taps + 2
        )
        once = 100 + held + reads * (8 if gemm.taps > 1 else 4) + weights / 2 / threads
        once += sums * ((self.split > 1) + (1 + 2 * layers.project.outputs[0].cost) / self.split)
        return Work(
            groups=ceil_div(strips, self.strips),
            threads=threads,
            registers=held + sums + 2 * taps + 4 * self.height + 16,
            round_trips=1,
            loads=turns * loads + reads,
            instructions=turns * instructions + once,
            code=instructions + once,
            group_bytes=weights + 4 * WARP * held * self.strips / gemm.taps,
            mmas=turns * mmas,
            barriers=self.split > 1,
            shared_bytes=weights + (self.split > 1) * 4 * threads * sums,
        )

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def trace(self, task: Task) -> Sequence[Builder]:
        k = Builder(task.capabilities)
        Strip(k, layers_of(task), self).trace()
        return [k]
