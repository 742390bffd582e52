"""Times a 720p NumPy frame to boxes: litefuse's Detector, beside LiteRT with OpenCV and NumPy around it."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.clock import median_seconds
from litefuse._support.text import table
from litefuse.vision import Detector

SIZE, THRESHOLD, ROUNDS = (1280, 720), 0.25, 3
LEAST_IOU, LEAST_SHARE, MARGIN = 0.9, 0.9, 0.05
"""So many of the objects whose score is clear of the threshold must be found again."""


def camera_frame(path: Path | None) -> np.ndarray:
    if path:
        return np.asarray(Image.open(path).convert("RGB").resize(SIZE))
    from skimage import data

    return np.asarray(Image.fromarray(data.astronaut()[:288]).resize(SIZE))


def seconds(call: Callable, frame: np.ndarray) -> float:
    """Each call gets a fresh frame, as from a camera."""
    return float(np.median([median_seconds(call, lambda: (frame.copy(),)) for _ in range(ROUNDS)]))


def agreement(found: tuple, wanted: tuple) -> float:
    """The share of either side's clear objects that the other has too."""
    from benchmarks.runtimes.detectors import overlaps

    matched = []
    for (boxes, scores, classes), (others, _, kinds) in ((found, wanted), (wanted, found)):
        clear = scores > THRESHOLD + MARGIN
        is_equal = (
            np.abs(boxes[clear, None] - others).max(axis=2) < 1
        )  # a box in the bars is clipped to no area
        same = (is_equal | (overlaps(boxes[clear], others) >= LEAST_IOU)) & (classes[clear, None] == kinds)
        matched += same.any(axis=1).tolist()
    return float(np.mean(matched)) if matched else 0.0


def measure(path: Path, frame: np.ndarray, options: argparse.Namespace) -> list[tuple]:
    """For each runtime: its name, its seconds, its objects and its agreement with LiteRT on the CPU."""
    from benchmarks.runtimes import detectors

    rows = []
    for precision in options.precisions:
        with Detector(path, THRESHOLD, backend=options.backend, precision=precision) as detector:
            pipeline, found = detectors.PIPELINES[detector.head], detector(frame)
            reference = pipeline(detectors.on_cpu(path), THRESHOLD)
            share = agreement((found.boxes, found.scores, found.classes), reference(frame, as_litefuse=True))
            rows.append((f"litefuse {precision}", seconds(detector, frame), len(found), share))
    wanted = reference(frame)
    for precision in options.precisions:
        try:
            peer = pipeline(detectors.on_gpu(path, precision), THRESHOLD)
        except RuntimeError as error:
            print(f"{path.name}: LiteRT's GPU doesn't run it in {precision}: {error}", file=sys.stderr)
            continue
        found = peer(frame)
        rows.append(
            (f"LiteRT GPU {precision}", seconds(peer, frame), len(found[0]), agreement(found, wanted))
        )
    return [*rows, ("LiteRT CPU", seconds(reference, frame), len(wanted[0]), 1.0)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="+", type=Path, help="MediaPipe's short-range face detector, SSD or YOLO"
    )
    parser.add_argument("--photo", type=Path, help="default: a portrait of an astronaut")
    parser.add_argument("--backend")
    parser.add_argument("--precisions", nargs="+", default=["fp16", "fp32"], choices=["fp16", "fp32"])
    options = parser.parse_args()

    frame, status = camera_frame(options.photo), 0
    for path in options.models:
        rows, lines = measure(path, frame, options), [(path.name, "ms", "of ours", "objects", "agreement")]
        for name, taken, count, share in rows:
            verdict = f"{share:.0%}" + " WRONG" * (share < LEAST_SHARE)
            lines.append((name, f"{1000 * taken:.3f}", f"{taken / rows[0][1]:.1f}×", count, verdict))
            status |= name.startswith("litefuse") and share < LEAST_SHARE
        print(*table(lines), "", sep="\n", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
