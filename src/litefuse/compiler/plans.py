"""Gives a graph its plan for a device: tuned if asked, and with kernels that the driver accepts."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from litefuse._support.options import Options
from litefuse.backends.interface import Function, KernelDevice
from litefuse.compiler.build import Chooser, KernelCallback, build_template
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
    device: KernelDevice, graph: Graph, fp16: bool, choose: Chooser, sizes: Sizes, merges_tiny: bool
) -> tuple[Template, list[Function]]:
    """With its compiled kernels. Raises Specialized if one needs a size fixed."""

    def attempt(fit: Fit) -> tuple[Template, list[Function]]:
        with _compiling_meanwhile(device) as on_kernel:
            template = build_template(
                graph, fit.capabilities, fp16, sizes, fit.chooser(choose), on_kernel, merges_tiny
            )
        return template, functions_for(device, template.plan().launches)

    return fitted(device.capabilities, attempt)


@contextmanager
def _compiling_meanwhile(device: KernelDevice) -> Iterator[KernelCallback]:
    """A job's error comes again when the kernel is compiled for good."""
    pool = ThreadPoolExecutor(os.cpu_count(), "litefuse-compile")

    def on_kernel(kernel: Kernel) -> None:
        if job := device.precompiler(kernel):
            pool.submit(job)

    try:
        yield on_kernel
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C, those under way end by themselves
