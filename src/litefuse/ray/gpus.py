"""Finds the device that Ray assigned to an actor."""

import warnings

import ray

from litefuse.backends import BACKENDS, Device, fault_of, find_device, survey
from litefuse.errors import DeviceError


def assigned_gpus() -> int | None:
    """How many this process has, or None if it is no worker of Ray's."""
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return None
    return len(ray.get_gpu_ids())


def choose_device(backend: str, device: int | str | None, assigned: int | None) -> Device:
    if assigned:
        return _assigned_gpu(backend, device, assigned)
    if assigned is None or backend != "auto" or device is not None:
        return find_device(backend, device)
    # Ray leaves the machine's GPUs visible, but they belong to other actors.
    processors = (each for name in ("opencl", "numpy") for each in survey(name).devices if not each.is_gpu)
    processor = next(each for each in processors if not fault_of(each))
    message = f"Ray assigned this actor no GPU, so litefuse runs on {processor.name}; num_gpus=1 asks for one"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return processor


def _assigned_gpu(backend: str, device: int | str | None, assigned: int) -> Device:
    """Ray assigns a GPU by hiding the others, as with CUDA_VISIBLE_DEVICES, which not every driver obeys."""
    if backend != "auto" or device is not None:
        named = find_device(backend, device)
        if not named.is_gpu:
            raise DeviceError(f"Ray assigned this actor a GPU, but {named.name} ({named.backend}) is none")
        if isinstance(device, int):
            return named

    problems = []
    for name in BACKENDS if backend == "auto" else [backend]:
        found = survey(name)
        gpus = [
            each for each in found.devices if each.is_gpu and str(device or "").lower() in each.name.lower()
        ]
        if len(gpus) > assigned:
            raise DeviceError(
                f"Ray assigned this actor {assigned} GPU, but the {name} back end sees {len(gpus)}:"
                f" {', '.join(each.name for each in gpus)}. Let Ray set CUDA_VISIBLE_DEVICES and install"
                " the extra litefuse[cuda], or give a part of the GPU's name as `device`"
            )
        fault = fault_of(gpus[0]) if gpus and backend == "auto" else ""
        if gpus and not fault:
            return gpus[0]
        if fault or found.problem:
            problems.append(f" The {name} back end: {fault or found.problem}.")
    raise DeviceError(
        f"Ray assigned this actor a GPU, but litefuse finds none that works.{''.join(problems)}"
    )
