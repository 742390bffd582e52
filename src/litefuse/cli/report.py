"""What a command prints."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from litefuse.backends import Device
from litefuse.explain import printable, size

__all__ = ["Report", "device_data", "device_text", "duration", "printable", "size", "table"]


class Report(NamedTuple):
    data: dict[str, Any]
    """For `--json`."""
    lines: list[str]
    status: int = 0
    """The command's exit status."""

    @property
    def text(self) -> str:
        """Names come from files, and must not steer the terminal."""
        return "\n".join(map(printable, self.lines))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def device_data(device: Device) -> dict[str, Any]:
    return {"name": device.name, "backend": device.backend, "is_gpu": device.is_gpu}


def device_text(device: Device) -> str:
    return f"{device.name} ({device.backend}, {'GPU' if device.is_gpu else 'no GPU'})"


def duration(seconds: float) -> str:
    if abs(seconds) < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if abs(seconds) < 1 else f"{seconds:.2f} s"
