"""Times a call of small models, beside LiteRT on the CPU: below some size, no GPU repays its launch."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

import litefuse
from benchmarks.clock import median_seconds
from benchmarks.reference import THREADS, Arrays, make_case
from litefuse._support.text import table
from litefuse.tools.timing import device_seconds

HEADING = "model", "launches", "on device", "litefuse", "CPU, 1 thread", f"CPU, {THREADS}", "speed-up", ""


def on_cpu(path: Path, threads: int, inputs: Arrays) -> Callable[[], Arrays]:
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    given = list(zip([x["index"] for x in interpreter.get_input_details()], inputs, strict=True))
    outputs = [x["index"] for x in interpreter.get_output_details()]

    def call() -> Arrays:
        for number, array in given:
            interpreter.set_tensor(number, array)
        interpreter.invoke()
        return [interpreter.get_tensor(number) for number in outputs]

    return call


def measure(path: Path, options: argparse.Namespace) -> tuple:
    case = make_case(path, None)
    inputs = case.calls[0]

    def seconds(call: Callable) -> float:
        return statistics.median(median_seconds(call) for _ in range(options.rounds))

    with litefuse.load(path, options.backend, precision=options.precision) as model:
        error, limit = case.worst_error(0, list(model(*inputs)), options.precision)
        ours, kernels, launches = seconds(partial(model, *inputs)), device_seconds(model, 0.05), model.kernels
    peers = [seconds(on_cpu(path, threads, inputs)) for threads in (1, THREADS)]
    verdict = "WRONG" if error > limit else "the CPU wins" * (min(peers) < ours)
    times = [f"{1e6 * x:.1f}" for x in (kernels, ours, *peers)]
    return path.stem, len(launches), *times, f"{min(peers) / ours:.2f}×", verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--backend")
    parser.add_argument("--precision", default="fp32", choices=["fp16", "fp32"])
    parser.add_argument("--rounds", default=3, type=int)
    options = parser.parse_args()

    rows = [measure(path, options) for path in options.models]
    print("Times are in µs.", *table([HEADING, *rows]), sep="\n")
    return any(row[-1] == "WRONG" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
