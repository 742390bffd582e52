"""Time cold and warm loads, with the imports done and the driver started."""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks.__main__ import find_models
from benchmarks.worker import Worker

TIMEOUT = 600


def steps(caches: dict[Path, Path], starter: Path, source: Path | None, options: dict) -> Iterator:
    """It loads each model with its cache. A load counts up to the end of the first call."""
    if source:
        sys.path.insert(0, str(source))
    litefuse = importlib.import_module("litefuse")

    def load(file: Path, cache: Path) -> float:
        os.environ["LITEFUSE_CACHE_DIR"] = str(cache)
        started = time.perf_counter()
        model = litefuse.load(file, **options)
        model(*(np.zeros(info.shape, info.dtype) for info in model.inputs))
        seconds = time.perf_counter() - started
        model.close()
        return seconds

    own = Path(tempfile.mkdtemp(dir=next(iter(caches.values())).parent))
    os.environ["CUDA_CACHE_PATH"] = str(own / "cuda")  # or NVRTC would find what earlier processes compiled
    yield load(starter, own)
    yield [load(file, cache) for file, cache in caches.items()]


def time_loads(jobs: dict, logs: Path) -> dict:
    """As many processes as there are cores start side by side, and then load one at a time."""
    keys, at_once, seconds = list(jobs), os.cpu_count(), {}
    for first in range(0, len(keys), at_once):
        some = enumerate(keys[first : first + at_once])
        workers = {key: Worker(jobs[key], logs / f"{number}.log") for number, key in some}
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(at_once) as pool:
            for worker in workers.values():
                stack.callback(worker.stop)
            list(pool.map(lambda worker: worker.step(TIMEOUT), workers.values()))
            seconds |= {key: worker.step(TIMEOUT) for key, worker in workers.items()}
    return seconds


def time_precision(models: dict[str, Path], starter: Path, sources: dict, options: dict, rounds: int) -> dict:
    """Each model's seconds, by the heading of their column. A cold load's are the median of the rounds'."""
    with tempfile.TemporaryDirectory() as scratch:

        def job(name: str, files: list[Path], turn: int = 0) -> partial:
            caches = {file: Path(scratch, f"{name}{paths.index(file)}-{turn}") for file in files}
            return partial(steps, caches, starter, sources[name], options)

        paths = list(models.values())
        jobs = {(x, name, n): job(name, [x], n) for n, x, name in product(range(rounds), paths, sources)}
        cold = time_loads(jobs, Path(scratch))
        warm = time_loads({name: job(name, paths) for name in sources}, Path(scratch))
    columns = {
        f"cold, {name}": [median(cold[path, name, n][0] for n in range(rounds)) for path in paths]
        for name in sources
    }
    if "baseline" in sources:
        columns["cold, ratio"] = list(np.divide(columns["cold, this"], columns["cold, baseline"]))
    return columns | {f"warm, {name}": warm[name] for name in sources}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loads", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="MODEL_OR_FOLDER")
    parser.add_argument("--starter", type=Path, required=True, help="a tiny model, which starts the driver")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another commit to compare with")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", nargs="+", default=["fp16", "fp32"])
    parser.add_argument("--rounds", type=int, default=3, help="cold loads of each model")
    arguments = parser.parse_args()
    models = find_models(arguments.paths)
    sources = {"this": None} | ({"baseline": arguments.baseline / "src"} if arguments.baseline else {})
    for precision in arguments.precision:
        options = {"backend": arguments.backend, "precision": precision}
        columns = time_precision(models, arguments.starter, sources, options, arguments.rounds)
        rows = dict(zip(models, zip(*columns.values(), strict=True), strict=True))
        rows["geometric mean"] = tuple(map(geometric_mean, columns.values()))
        print(f"{f'Seconds in {precision}':28}", *(f"{heading:>15}" for heading in columns))
        for model, row in rows.items():
            print(f"{model:28}", *(f"{seconds:15.3f}" for seconds in row), flush=True)


if __name__ == "__main__":
    main()
