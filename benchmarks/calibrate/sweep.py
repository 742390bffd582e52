"""Times a sample of the candidates for every distinct task of some models, and checks their outputs."""

import dataclasses
import functools
import json
import multiprocessing
import random
import re
import time
from collections import defaultdict

from benchmarks.calibrate.slopes import consulted, level
from benchmarks.calibrate.trial import describe, run_in_model, run_trial, tasks_of
from litefuse.compiler.registry import Unfused, candidates
from litefuse.compiler.tuning.agreement import agree
from litefuse.kernels import resident
from litefuse.selection import find_device

_shared = {}


def _sample(task, count, rng):
    """The favourite, and then candidates of each plausible family, the likelier the better they rank."""
    accepted = candidates(task).accepted
    kinds = {type(each): each for each in accepted if not isinstance(each, Unfused)}
    fitted = {kind for kind, each in kinds.items() if not each.inner_tasks(task) and consulted(each, task)}
    weighed = [candidate for candidate in accepted if type(candidate) in fitted]
    by_family = defaultdict(list)
    for candidate in weighed:
        is_rival = not (task.fp16 and "fma" in candidate.name and "mma" in accepted[0].name)
        if is_rival and candidate.estimate(task) < 3 * weighed[0].estimate(task):
            by_family[candidate.name].append(candidate)
    chosen = [family[0] for family in by_family.values()]
    for _ in range(count if len(accepted) > 40 else count // 2):
        if by_family:
            family = rng.choice(list(by_family.values()))
            chosen.append(family[int(len(family) * rng.random() ** 2.5)])
    return list(dict.fromkeys(chosen))


@functools.lru_cache(maxsize=64)
def _tasks(path, fp16):
    return tasks_of(path, find_device(_shared["backend"], None).capabilities, fp16)


def _capabilities():
    return dataclasses.asdict(find_device(_shared["backend"], None).capabilities)


def _list(job):
    return [(describe(task), (*job, number)) for number, task in enumerate(_tasks(*job))]


def _measure(job):
    path, fp16, number = job
    task, device = _tasks(path, fp16)[number], find_device(_shared["backend"], None)
    rows, expected, default = [], None, candidates(task).accepted[0]
    in_model = functools.cache(lambda each: run_in_model(device, path, task, each, _shared["lock"]))
    for candidate in _sample(task, _shared["count"], random.Random()):
        if time.time() > _shared["deadline"]:
            break
        row = {
            "model": path,
            "task": describe(task),
            "family": candidate.name,
            **dataclasses.asdict(candidate),
        }
        outputs, row["microseconds"] = run_trial(device, task, candidate, _shared["lock"])
        # Only a model shows what the neighbours of these hide.
        if type(candidate).__module__.startswith(resident.__name__):
            (before, _), (after, count) = in_model(default), in_model(candidate)
            if not count:
                continue
            row["microseconds"] = level(default, task) + (after - before) / count
        expected = expected or outputs
        row["agrees"] = agree(outputs, expected, task.fp16)
        rows.append(row)
    return rows


def sweep(paths, out, backend, count, seconds, fp16_flags, only):
    _shared.update(backend=backend, count=count, deadline=time.time() + seconds, lock=multiprocessing.Lock())
    with multiprocessing.get_context("fork").Pool() as pool, open(out, "w") as file:
        print(json.dumps(pool.apply(_capabilities)), file=file)  # a parent with a device couldn't fork
        listed = pool.map(_list, [(str(path), fp16) for path in paths for fp16 in fp16_flags], 1)
        jobs = list({key: job for jobs in listed for key, job in jobs if re.search(only, key)}.values())
        # In runs from one model, so that a worker loads few; shuffled, so that a deadline cuts evenly.
        runs = [jobs[start : start + 4] for start in range(0, len(jobs), 4)]
        random.shuffle(runs)
        for rows in pool.imap_unordered(_measure, [job for run in runs for job in run], 4):
            for row in rows:
                print(json.dumps(row), file=file, flush=True)
                if not row["agrees"]:
                    print("WRONG", row)
