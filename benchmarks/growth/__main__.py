"""Prints how load time and memory grow, as Markdown. Fails if any grows much faster than the model."""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.growth.chains import KINDS
from benchmarks.growth.footprint import SIMULATOR, Footprint, measure, write_chain
from litefuse.backends import BACKENDS

MIB = 1 << 20
SLACK = 1.5
"""For noise, and for the processor's caches, which hold less of a large model."""
FLOOR = Footprint("", seconds=0.1, host_bytes=4 * MIB, arena_bytes=1)
"""A smaller figure is mostly noise, so a ratio counts from here."""
BATCH_SIDE = 64
"""Batches are compared on larger images, so that the tensors outweigh the plan."""


def main(argv=None) -> int:
    arguments = _parser().parse_args(argv)
    (short, long), (few, many) = arguments.operators, arguments.batches
    rows = [
        (f"{kind}, {short:,} → {long:,} operators", long / short, (kind, short, 1, 8), (kind, long, 1, 8))
        for kind in arguments.kinds
    ]
    batches = [("residual_blocks", short, batch, BATCH_SIDE) for batch in (few, many)]
    rows.append((f"residual_blocks, batch {few} → {many}", many / few, *batches))
    print("| Model | Load, s | Peak host memory, MiB | Arena, MiB |\n|---|---|---|---|")
    too_steep = []
    for name, growth, *chains in rows:
        small, large = (_footprint(chain, arguments) for chain in chains)
        ratios = [b / max(a, least) for a, b, least in zip(small[1:], large[1:], FLOOR[1:], strict=True)]
        cells = [
            f"{a / unit:,.2f} → {b / unit:,.2f} ({ratio:.1f}×)"
            for a, b, ratio, unit in zip(small[1:], large[1:], ratios, (1, MIB, MIB), strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if max(ratios) > SLACK * growth:
            too_steep.append(name)
    print(f"\nOn {large.device}, in {arguments.precision}.")
    if too_steep:
        print(f"Faster than linear: {'; '.join(too_steep)}.")
    return int(bool(too_steep))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS, SIMULATOR])
    parser.add_argument("--precision", default="fp32", choices=["fp32", "fp16"])
    parser.add_argument("--kinds", nargs="*", default=list(KINDS), choices=list(KINDS), metavar="KIND")
    parser.add_argument("--operators", nargs=2, type=int, default=[500, 5000], metavar=("FEW", "MANY"))
    parser.add_argument("--batches", nargs=2, type=int, default=[1, 10], metavar=("FEW", "MANY"))
    parser.add_argument("--processor-time", action="store_true", help="for a machine that has other work")
    return parser


def _footprint(chain: tuple, arguments: argparse.Namespace) -> Footprint:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "chain.tflite"
        _apart(write_chain, path, *chain)
        return _apart(measure, path, arguments.backend, arguments.precision, arguments.processor_time)


def _apart(function, *arguments):
    # A spawned process would start with its parent's peak memory as its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    sys.exit(main())
