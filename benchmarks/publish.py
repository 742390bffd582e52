"""Turns a run's JSON into the tables and the chart of docs/performance.md."""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks.floor import floors

COLOURS = ["#0b7285", "#e8590c", "#868e96", "#5f3dc4"]
LABELS = {"compile": "torch.compile", "cudnn": "cuDNN"}


def _markdown(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def _times(end_to_end, on_device):
    return f"{end_to_end * 1e6:.0f}" + (f" / {on_device * 1e6:.0f}" if on_device else "")


def _mean(values):
    return statistics.geometric_mean(values) if all(values) else None


def times_table(cells, models, runtimes):
    rows = [
        [m, *(_times(cells[m, r]["end_to_end"], cells[m, r]["on_device"]) for r in runtimes)] for m in models
    ]
    means = [
        [_mean([cells[m, r][key] for m in models]) for key in ("end_to_end", "on_device")] for r in runtimes
    ]
    return _markdown(
        ["Model", *runtimes], [*rows, ["**geometric mean**", *(_times(*mean) for mean in means)]]
    )


def floors_table(cells, models, runtime, folder):
    rows = []
    for model in models:
        cell = cells[model, runtime]
        least = floors(cell["profile"], folder / f"{model}.tflite")
        figures = [f"{seconds * 1e6:.1f}" for seconds in (cell["on_device"], *least.values())]
        rows.append([model, *figures, f"{cell['on_device'] / max(least.values()):.1f}×"])
    return _markdown(["Model", "On device", "Launches", "Memory", "Arithmetic", "Above the floor"], rows)


def chart(cells, models, runtimes):
    """Bars of the time on the device."""
    left, width, bar = 200, 520, 9
    step = bar * len(runtimes) + 8
    scale = width / max(cells[m, r]["on_device"] for m in models for r in runtimes)
    parts = ['<rect width="100%" height="100%" fill="white"/>', '<text x="8" y="19">µs on the device</text>']
    for i, (runtime, colour) in enumerate(zip(runtimes, COLOURS, strict=False)):
        label = LABELS.get(runtime, runtime.replace("-", " "))
        parts.append(f'<text x="{left + 170 * i}" y="19" fill="{colour}" font-weight="bold">{label}</text>')
        for row, model in enumerate(models):
            seconds, y = cells[model, runtime]["on_device"], 32 + row * step + i * bar
            length = round(seconds * scale)
            parts.append(f'<rect x="{left}" y="{y}" width="{length}" height="{bar - 1}" fill="{colour}"/>')
            parts.append(
                f'<text x="{left + length + 4}" y="{y + 8}" font-size="9">{seconds * 1e6:.0f}</text>'
            )
    for row, model in enumerate(models):
        parts.append(
            f'<text x="{left - 8}" y="{32 + row * step + step // 2}" text-anchor="end">{model}</text>'
        )
    size = f'width="{left + width + 40}" height="{36 + len(models) * step}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
            *parts,
            "</svg>\n",
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("runtimes", help="joined by commas, with litefuse first")
    parser.add_argument("--models", type=Path, help="their folder, for the table of floors")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    runtimes = options.runtimes.split(",")
    found = json.loads(options.results.read_text())["cells"]
    cells = {(x["model"], x["runtime"]): x for x in found if x["error"] is not None and not x["is_wrong"]}
    models = [m for m in dict.fromkeys(x["model"] for x in found) if all((m, r) in cells for r in runtimes)]
    print(times_table(cells, models, runtimes))
    if options.models:
        print(floors_table(cells, models, runtimes[0], options.models))
    if options.chart:
        options.chart.write_text(
            chart(cells, models, [r for r in runtimes if cells[models[0], r]["on_device"]])
        )


if __name__ == "__main__":
    main()
