"""Executables on disk, keyed by the model's file, the resume point in it, the device and the options."""

import logging

from litefuse._support.cache import PLANS, code_version, key_of
from litefuse._support.options import Options
from litefuse.backends.interface import KernelDevice
from litefuse.compiler.cache.stored import Stored, from_bytes, to_bytes
from litefuse.compiler.registered import REGISTERED
from litefuse.ir import Known, Module, ResumePoint
from litefuse.runtime.executable import Executable

__all__ = ["Stored", "fetch", "is_worth_storing", "key_for", "ports_of", "store"]

FEWEST_NODES = 8
"""A smaller graph is quick to compile."""

_log = logging.getLogger("litefuse.cache")


def key_for(
    module: Module, point: ResumePoint, is_first: bool, device: KernelDevice, options: Options
) -> str | None:
    if any(isinstance(slot, Known) and slot.data.dtype != bool for slot in point.slots):
        return None  # a number from a run may have thousands of values
    digest = None if REGISTERED else module.digest
    if digest is None:
        _log.info("the plan can't be cached: no key can see all that a registered operator or rewrite reads")
        return None
    identity = device.backend, device.name, device.driver, device.capabilities, code_version()
    return key_of(*identity, options.fp16, options.inspectable, options.merges_tiny, digest, point, is_first)


def ports_of(draft: Executable) -> str:
    """A digest of where each segment's graph begins and ends, so that no plan is given to another graph."""
    graphs = [segment.graph for segment in draft.segments if segment.graph]
    sides = [(*x.inputs, *x.results, *(state.before for state in x.states)) for x in graphs]
    described = [[(x.name, x.type, x.producer and x.producer.origins) for x in side] for side in sides]
    return key_of(described, [len(graph.nodes) for graph in graphs])


def is_worth_storing(draft: Executable) -> bool:
    return sum(len(x.graph.nodes) for x in draft.segments if x.graph and not x.on_host) >= FEWEST_NODES


def fetch(key: str | None) -> Stored | None:
    contents = PLANS.get(key) if key else None
    try:
        return None if contents is None else from_bytes(contents)
    except (ValueError, LookupError, TypeError) as error:
        _log.info("a stored plan can't be read: %s", error)
        return None


def store(key: str, stored: Stored) -> None:
    try:
        PLANS.put(key, *to_bytes(stored))
    except (TypeError, MemoryError) as error:
        _log.info("the plan isn't stored: %s", error)
