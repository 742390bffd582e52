"""Tunes what a graph needs."""

import os
from concurrent.futures import ThreadPoolExecutor

from litefuse._support.options import Options
from litefuse.backends.interface import KernelDevice
from litefuse.compiler.build import fuse
from litefuse.compiler.merging.tiny import may_merge, staging
from litefuse.compiler.registry import Unfused
from litefuse.compiler.tuning.layers import Layers
from litefuse.compiler.tuning.records import Records
from litefuse.compiler.tuning.tuner import tune_problems
from litefuse.ir import Graph
from litefuse.kernels.candidate import Task

MOST_THREADS = 16


def tune_graph(device: KernelDevice, graph: Graph, options: Options, records: Records) -> None:
    """Its shapes must be fixed."""
    run, threads = options.tuning, max(1, min(MOST_THREADS, (os.cpu_count() or 1) - 1))
    tasks = [x.task for x in fuse(graph, device.capabilities, options.fp16)[0] if all(x.task.shape)]
    pool = ThreadPoolExecutor(threads, "litefuse-tuner")
    try:
        layers = Layers(device, tasks, records.choose, pool)

        def is_open(task: Task) -> bool:
            name = layers.problems[task]
            return not (records.is_settled(name) and records.candidate(name, layers.accepted(task)))

        def may_run(task: Task) -> bool:
            return all(is_open(x) or layers.choice(x) == Unfused() for x in layers.patterns[task])

        staged = _staged(tasks, layers, device) if options.merges_tiny else set()
        wanted = [
            x for x in layers.patterns if x not in staged and (run.again or (is_open(x) and may_run(x)))
        ]
        if wanted and run.seconds_left > 0:
            tune_problems(device, layers, wanted, records, run, threads)
        in_use = {x for task in layers.running() for x in (task, *layers.patterns[task])}
        run.unfinished |= {layers.problems[x] for x in in_use - staged if is_open(x)}
    finally:
        pool.shutdown(cancel_futures=True)


def _staged(tasks: list[Task], layers: Layers, device: KernelDevice) -> set[Task]:
    """Those that will be stages of a cluster's launch. Their time as launches says little of that."""
    if not may_merge(tasks, device.capabilities):
        return set()
    outermost = staging({task: layers.estimate(task) for task in tasks}, device.capabilities)
    return {task for task, around in layers.patterns.items() if (*around, task)[0] in outermost}
