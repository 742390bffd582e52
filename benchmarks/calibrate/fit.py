"""Fits each family's weights to the timings, by least squares on the relative error."""

import dataclasses
import json
from collections import defaultdict

import numpy as np
from scipy.optimize import nnls

from benchmarks.calibrate.sweep import describe
from benchmarks.calibrate.trial import tasks_of
from litefuse.compiler.registry import FAMILIES
from litefuse.kernels.cost import terms, traffic_microseconds
from litefuse.kernels.spill import spill_microseconds
from litefuse.lang import Capabilities, MatrixShape

LEVEL_WEIGHT = 0.6
"""Choosing needs the differences within a task to be right, more than the task's level."""


def _fit_family(tasks):
    blocks = []
    for rows in tasks:
        scaled = np.array([[*row["terms"], row["microseconds"] - row["unfitted"]] for row in rows])
        scaled /= np.array([[row["microseconds"]] for row in rows])
        scaled -= (1 - LEVEL_WEIGHT) * scaled.mean(0)
        blocks.append((scaled[:, :-1], scaled[:, -1]))
    return nnls(*(np.concatenate(side) for side in zip(*blocks, strict=True)))[0]


def fit(paths, timings):
    device, *timed = map(json.loads, timings.read_text().splitlines())
    capabilities = Capabilities(**device | {"matrix": device["matrix"] and MatrixShape(*device["matrix"])})
    tasks = {
        describe(x): x for path in paths for fp16 in (True, False) for x in tasks_of(path, capabilities, fp16)
    }
    families = {family.name: family for listed in FAMILIES.values() for family in listed}
    by_task, by_family = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for row in timed:
        if row["task"] in tasks:
            family = families[row["family"]]
            candidate = family(*(row[field.name] for field in dataclasses.fields(family)))
            task = tasks[row["task"]]
            own = candidate.terms(task) if hasattr(candidate, "terms") else None
            row["terms"] = own or terms(candidate.work(task), capabilities)
            row["before"], row["unfitted"] = candidate.estimate(task), spill_microseconds(task)
            row["unfitted"] += 0 if own else traffic_microseconds(candidate.work(task), capabilities)
            if hasattr(candidate, "fitted_as"):
                row["family"] = candidate.fitted_as(task)
            by_task[row["task"]].append(row)
            by_family[row["family"]][row["task"]].append(row)

    weights = {name: _fit_family(rows.values()) for name, rows in by_family.items()}
    for name, values in weights.items():
        print(f'"{name}": ({", ".join(f"{value:.3g}" for value in values)}),')
    for fp16 in {tasks[key].fp16 for key in by_task}:
        chosen = [rows for key, rows in by_task.items() if tasks[key].fp16 == fp16]
        for label, key in [
            ("present weights", lambda row: row["before"]),
            ("fitted weights", lambda row: weights[row["family"]] @ row["terms"] + row["unfitted"]),
        ]:
            losses = [
                min(rows, key=key)["microseconds"] / min(x["microseconds"] for x in rows) for rows in chosen
            ]
            print(
                f"fp{16 if fp16 else 32}, {label}: the choice takes {np.mean(losses):.3f}× the fastest timed"
            )
