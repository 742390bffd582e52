"""Fits the weights to the timings, by least squares on the relative error."""

import dataclasses
import json
from collections import defaultdict

import numpy as np
from scipy.optimize import nnls

from benchmarks.calibrate.slopes import slopes
from benchmarks.calibrate.trial import describe, tasks_of
from litefuse.compiler.registry import candidates
from litefuse.kernels.cost import FITTED
from litefuse.lang import Capabilities, MatrixShape

LEVEL_WEIGHT = 0.6
"""Choosing needs the differences within a task to be right, more than the task's level."""
PULL = 0.02
"""Towards the present weights. It decides those that the timings leave open."""


def fitted_weights(timed, table):
    """By name, and the times that they give. Each row has a task, a candidate and its microseconds."""
    levels, found = zip(*(slopes(candidate, task) for task, candidate, _ in timed), strict=True)
    keys, times = sorted({key for each in found for key in each}), np.array([row[2] for row in timed])
    present = np.array([dict(enumerate(table[name])).get(place, 0) for name, place in keys])
    terms = np.array([[each.get(key, 0) for key in keys] for each in found])
    unfitted = levels - terms @ present
    scaled, rivals = np.column_stack([terms, times - unfitted]) / times[:, None], defaultdict(list)
    for number, (task, candidate, _) in enumerate(timed):
        rivals[task, candidate.name].append(number)
    for rows in rivals.values():
        scaled[rows] -= (1 - LEVEL_WEIGHT) * scaled[rows].mean(0)
    pulls = PULL * np.abs(scaled[:, :-1]).max(0)
    values, _ = nnls(np.vstack([scaled[:, :-1], np.diag(pulls)]), np.append(scaled[:, -1], pulls * present))
    weights = {name: list(table[name]) for name, _ in keys}
    for (name, place), value in zip(keys, values, strict=True):
        weights[name] += [0] * (place + 1 - len(weights[name]))
        weights[name][place] = value
    return weights, terms @ values + unfitted


def _settings(row):
    return json.dumps(
        {key: x for key, x in row.items() if key not in ("model", "task", "microseconds", "agrees")}
    )


def fit(paths, timings):
    device, *rows = map(json.loads, timings.read_text().splitlines())
    capabilities = Capabilities(**device | {"matrix": device["matrix"] and MatrixShape(*device["matrix"])})
    tasks = {
        describe(x): x for path in paths for fp16 in (True, False) for x in tasks_of(path, capabilities, fp16)
    }
    proposed = {
        (key, _settings({"family": each.name, **dataclasses.asdict(each)})): each
        for key in tasks.keys() & {row["task"] for row in rows}
        for each in candidates(tasks[key]).accepted
    }
    timed = [
        (tasks[row["task"]], candidate, row["microseconds"])
        for row in rows
        if (candidate := proposed.get((row["task"], _settings(row))))
    ]
    weights, estimates = fitted_weights(timed, FITTED[capabilities.timed_on])
    for name, values in weights.items():
        print(f'"{name}": ({", ".join(f"{round(value, 5):.3g}" for value in values)},),')
    by_task = defaultdict(list)
    for (task, candidate, microseconds), estimate in zip(timed, estimates, strict=True):
        by_task[task].append((candidate.estimate(task), estimate, microseconds))
    for fp16 in {task.fp16 for task in by_task}:
        chosen = [np.array(own) for task, own in by_task.items() if task.fp16 == fp16]
        for column, label in enumerate(("present", "fitted")):
            loss = np.mean([own[own[:, column].argmin(), 2] / own[:, 2].min() for own in chosen])
            print(f"fp{16 if fp16 else 32}, {label} weights: the choice takes {loss:.3f}× the fastest timed")
