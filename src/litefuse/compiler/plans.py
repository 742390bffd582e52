"""Gives a graph its plan for a device: tuned if asked, and with kernels that the driver accepts."""

from collections.abc import Hashable
from concurrent.futures import Executor, Future, wait

from litefuse._support.options import Options
from litefuse.backends.interface import Function, KernelDevice
from litefuse.compiler.build import Chooser, build_template
from litefuse.compiler.fitting import Fit, fitted
from litefuse.compiler.memory.layout import Template
from litefuse.compiler.tuning.records import Records
from litefuse.ir import Graph
from litefuse.ir.sizes import Sizes
from litefuse.lang import Kernel
from litefuse.runtime.functions import functions_for


def tune(device: KernelDevice, graph: Graph, options: Options, records: Records) -> None:
    from litefuse.compiler.tuning.graphs import tune_graph  # its progress bar is slow to import

    tune_graph(device, graph, options, records)


def template_for(
    device: KernelDevice,
    graph: Graph,
    fp16: bool,
    choose: Chooser,
    sizes: Sizes,
    merges_tiny: bool,
    threads: Executor,
) -> tuple[Template, list[Function]]:
    """With its compiled kernels, if the driver might refuse one; or else the threads are still at them.

    Raises Specialized if one needs a size fixed.
    """

    def attempt(fit: Fit) -> tuple[Template, list[Function]]:
        jobs: dict[Hashable, Future[object]] = {}

        def on_kernel(kernel: Kernel) -> None:
            """A job's error comes again when the kernel is compiled for good."""
            job, key = device.precompiler(kernel), tuple(kernel.sources.values()) or kernel
            if job and key not in jobs:  # tasks that differ may still print the same source
                jobs[key] = threads.submit(job)

        template = build_template(
            graph, fit.capabilities, fp16, sizes, fit.chooser(choose), on_kernel, merges_tiny
        )
        if device.runs_every_kernel:
            return template, []
        wait(jobs.values())
        return template, functions_for(device, template.plan().launches)

    return fitted(device.capabilities, attempt)
