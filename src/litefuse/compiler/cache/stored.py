"""An executable as bytes: the length of a JSON header, the header, the weights, and any kernels' bodies.

The format is private to one version of the code, which is part of every key.
"""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from litefuse.compiler.cache.codec import Decoder, Encoder, fields_of
from litefuse.lang import Kernel, ir
from litefuse.runtime.executable import Executable
from litefuse.runtime.plan import Plan

LENGTH_BYTES = 8


class Stored(NamedTuple):
    plans: list[Plan]
    executable: Executable | None
    """Around those plans, unless the host has a part in it."""
    ports: str
    choices: Mapping[str, str | None]
    """What tuning had found for each problem when the plans were made."""
    had_budget: bool
    """Whether it has been tuned with the usual budget or more, even if that didn't suffice."""

    @staticmethod
    def of(executable: Executable, ports: str, choices: Mapping[str, str | None], had_budget: bool) -> Stored:
        plans = [segment.plan for segment in executable.segments if segment.plan]
        is_data = len(plans) == len(executable.segments) and not (
            executable.constants or executable.outline.graph_break
        )
        whole = replace(executable, segments=[replace(x, graph=None) for x in executable.segments])
        return Stored(plans, whole if is_data else None, ports, choices, had_budget)


class _StoredKernel(Kernel):
    """It has its source, or else a body that is decoded on demand."""

    def __init__(self, fields: dict[str, Any], has_grid_dependency_wait: bool, body: bytes) -> None:
        """`body` is a copy, since a view would keep the weights beside it."""
        vars(self).update(fields)
        self._has_grid_dependency_wait, self._body = has_grid_dependency_wait, body

    @property
    def has_grid_dependency_wait(self) -> bool:
        return self._has_grid_dependency_wait

    @functools.cached_property
    def body(self) -> list[ir.Statement]:  # type: ignore[override]
        assert self._body, "only its source was stored"
        expressions, statements = json.loads(self._body)
        body: list[ir.Statement] = Decoder([*self.parameters, *self.shared], expressions).decode(statements)
        return body


def to_bytes(stored: Stored) -> list[bytes | memoryview]:
    """The parts, to be joined. Raises TypeError if a kernel holds something unknown."""
    twins = _first_twins(launch.kernel for plan in stored.plans for launch in plan.launches)
    kernels = list(dict.fromkeys(twins.values()))
    plans = [
        replace(plan.without_contents(), launches=[replace(x, kernel=twins[x.kernel]) for x in plan.launches])
        for plan in stored.plans
    ]
    weights = {
        x.key: x.contents.data for plan in stored.plans for x in plan.weights if x.contents is not None
    }
    sections: list[bytes | memoryview] = [*weights.values(), *map(_body_bytes, kernels)]
    header = {
        "ports": stored.ports,
        "choices": stored.choices,
        "had_budget": stored.had_budget,
        "weights": list(weights),
        "sections": [len(section) for section in sections],
        "kernels": [[_encoded_head(kernel), kernel.has_grid_dependency_wait] for kernel in kernels],
        "plans": Encoder(kernels).encode(plans),
        "executable": Encoder(stored.plans).encode(stored.executable),
    }
    text = _json(header)
    return [len(text).to_bytes(LENGTH_BYTES, "little"), text, *sections]


def from_bytes(contents: memoryview) -> Stored:
    end = LENGTH_BYTES + int.from_bytes(contents[:LENGTH_BYTES], "little")
    header = json.loads(bytes(contents[LENGTH_BYTES:end]))
    sections = (contents[a:b] for a, b in pairwise(accumulate(header["sections"], initial=end)))
    weights = {key: np.frombuffer(next(sections), np.uint8) for key in header["weights"]}
    kernels = [
        _StoredKernel(Decoder().decode(head), has_grid_dependency_wait, bytes(body))
        for (head, has_grid_dependency_wait), body in zip(header["kernels"], sections, strict=True)
    ]
    plans = [
        replace(plan, weights=[weight._replace(contents=weights[weight.key]) for weight in plan.weights])
        for plan in Decoder(kernels).decode(header["plans"])
    ]
    executable = Decoder(plans).decode(header["executable"])
    return Stored(plans, executable, header["ports"], header["choices"], header["had_budget"])


def _first_twins(kernels: Iterable[Kernel]) -> dict[Kernel, Kernel]:
    """Equal layers print the same source, and so need only one body. Those without a source stay apart."""
    by_sources: dict[tuple[str, ...], list[Kernel]] = defaultdict(list)
    twins = {}
    for kernel in dict.fromkeys(kernels):
        alike = by_sources[tuple(kernel.sources.values())] if kernel.sources else []
        twins[kernel] = next((x for x in alike if _encoded_head(x) == _encoded_head(kernel)), kernel)
        if twins[kernel] is kernel:
            alike.append(kernel)
    return twins


def _encoded_head(kernel: Kernel) -> Any:
    return Encoder().encode({name: value for name, value in fields_of(kernel).items() if name != "body"})


def _body_bytes(kernel: Kernel) -> bytes:
    if kernel.sources:
        return b""
    encoder = Encoder([*kernel.parameters, *kernel.shared])
    statements = encoder.encode(kernel.body)
    return _json([encoder.expressions(), statements])


def _json(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), check_circular=False).encode()
