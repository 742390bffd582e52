"""Writes a timeline in Chrome's trace-event format, which Perfetto opens."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from litefuse.errors import InputError
from litefuse.timing import Span

MOST_CALLS = 2000
"""On one track. A fast model makes tens of thousands a second."""
GAP = 0.002
"""In microseconds. Perfetto drops a slice that rounding has made overlap its neighbour."""
SHORTEST = 1e-8
"""In seconds. Perfetto nests slices that start together."""


class Slice(NamedTuple):
    name: str
    span: Span
    details: dict[str, Any] | None = None


def call_slices(spans: Sequence[Span]) -> list[Slice]:
    return [Slice("call", span) for span in spans[:MOST_CALLS]]


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Before anything is measured."""
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise InputError(f"can't write {path}: it must be a file in a folder that exists")
    if os.path.exists(path) and any(os.path.exists(x) and path.samefile(x) for x in sources):
        raise InputError(f"won't write the trace over {path}, which the command reads")


def write_trace(path: Path, title: str, tracks: dict[str, list[Slice]], about: dict[str, Any]) -> None:
    origin = min(each.span.start for slices in tracks.values() for each in slices)
    events = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}]
    for track, (name, slices) in enumerate(tracks.items(), start=2):  # a thread 1 would be the main one
        place = {"pid": 1, "tid": track}
        events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": name}})
        for label, span, details in slices:
            start, length = (span.start - origin) * 1e6, max(0.0, span.seconds * 1e6 - GAP)
            times = {"ts": round(start, 3), "dur": round(length, 3)}
            events.append(
                {"ph": "X", "name": label, "cat": "litefuse", **place, **times, "args": details or {}}
            )
    try:
        path.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}))
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
