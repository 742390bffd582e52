"""Prepares cells side by side, then times them one at a time while every other worker sleeps."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measure import TIMED_STEPS, cell_steps, reference_steps
from benchmarks.results import Cell, Results
from benchmarks.runtimes import Runtime
from benchmarks.worker import Worker, WorkerError

TIMED_STEP_TIMEOUT = 60


@dataclass
class Settings:
    batch: int | None
    jobs: int
    workers: int
    timeout: float
    deadline: float
    logs: Path
    json: Path | None
    caches: Path  # a scratch folder
    tuned_cache: Path | None


def waves(tasks: list, size: int) -> list[list]:
    """Split tasks, given slowest first, into groups that are alive together.

    The slowest share a wave, so that they overlap. It comes last, so that a deadline cuts only them.
    """
    return [tasks[start : start + size] for start in range(0, len(tasks), size)][::-1]


class Run:
    def __init__(self, models: dict[str, Path], runtimes: list[Runtime], settings: Settings):
        self._models, self._settings = models, settings
        self._runtimes = {runtime.name: runtime for runtime in runtimes}
        cells = [Cell(model, runtime.name, runtime.is_litefuse) for model in models for runtime in runtimes]
        self.results = Results(cells, settings.batch, settings.jobs)
        self._started = time.monotonic()

    def execute(self) -> None:
        cases = self._make_cases()
        cells = [cell for cell in self.results.cells if cell.model in cases]
        cells.sort(key=self._cost, reverse=True)
        for wave in waves(cells, self._settings.workers):
            workers = []
            for cell in wave:
                runtime, path = self._runtimes[cell.runtime], self._models[cell.model]
                steps = partial(cell_steps, runtime, path, cases[cell.model], self._cache(cell))
                workers.append(self._worker(steps, cell.model, cell.runtime))
            self._run_wave(wave, workers)

    def _cache(self, cell: Cell) -> Path:
        """An empty folder of the cell's own, so that it profits from no other's tuning or compiling."""
        runtime = self._runtimes[cell.runtime]
        if self._settings.tuned_cache and runtime.tune and runtime.winograd:
            return self._settings.tuned_cache
        return Path(tempfile.mkdtemp(dir=self._settings.caches))

    def _cost(self, cell: Cell) -> tuple[int, int]:
        return self._runtimes[cell.runtime].slowness, self._models[cell.model].stat().st_size

    def _make_cases(self) -> dict:
        workers = [
            self._worker(partial(reference_steps, path, self._settings.batch), model, "reference")
            for model, path in self._models.items()
        ]

        def make(worker: Worker):
            case = self._prepare(worker)
            worker.stop()
            return case

        cases = {}
        with self._pool(workers) as pool:
            for model, future in zip(self._models, [pool.submit(make, w) for w in workers], strict=True):
                try:
                    cases[model] = future.result()
                except WorkerError as error:
                    for cell in self.results.cells:
                        if cell.model == model:
                            cell.failure = f"no inputs or reference: {error}"
        self.results.notes += [f"{model}: {case.problem}" for model, case in cases.items() if case.problem]
        self._save()
        return cases

    def _run_wave(self, wave: list[Cell], workers: list[Worker]) -> None:
        pairs = list(zip(wave, workers, strict=True))
        with self._pool(workers) as pool:
            preparing = {pool.submit(self._prepare, worker): cell for cell, worker in pairs}
            for future in as_completed(preparing):
                cell = preparing[future]
                if self._record(cell, future.result):
                    self._announce(cell, f"ready in {cell.load:.1f} s")
            # Sorted by model, so that drift affects a model's runtimes alike.
            for cell, worker in sorted(pairs, key=lambda pair: pair[0].model):
                step = partial(worker.step, TIMED_STEP_TIMEOUT)
                if not cell.failure and all(self._record(cell, step) for _ in range(TIMED_STEPS)):
                    self._announce(cell, f"{cell.end_to_end * 1e6:.0f} µs" + " WRONG" * cell.is_wrong)

    @contextlib.contextmanager
    def _pool(self, workers: list[Worker]) -> Iterator[ThreadPoolExecutor]:
        """Workers end together, since a process that is leaving the GPU would disturb a timing."""
        pool = ThreadPoolExecutor(self._settings.jobs)
        try:
            yield pool
        finally:
            for worker in workers:
                worker.stop()
            pool.shutdown(cancel_futures=True)
            for worker in workers:
                worker.join()

    def _worker(self, steps, model: str, role: str) -> Worker:
        return Worker(steps, self._settings.logs / f"{model.replace('/', '_')}.{role}.log")

    def _prepare(self, worker: Worker):
        left = self._settings.deadline - self._elapsed()
        if left <= 0:
            raise WorkerError("not started before the deadline")
        return worker.step(min(self._settings.timeout, left))

    def _record(self, cell: Cell, step) -> bool:
        try:
            vars(cell).update(step())
        except WorkerError as error:
            cell.failure = str(error)
            self._announce(cell, f"failed: {error}")
        return not cell.failure

    def _save(self) -> None:
        if self._settings.json:
            self.results.save(self._settings.json)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _announce(self, cell: Cell, news: str) -> None:
        self._save()
        print(
            f"[{self._elapsed():4.0f} s] {cell.model} on {cell.runtime}: {news}", file=sys.stderr, flush=True
        )
