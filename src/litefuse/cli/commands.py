"""Parses a command line, and prints what its command reports. Each is a module with `add_arguments` and
`execute`, but for `exec`, which reports nothing."""

import argparse
import contextlib
import json
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from PIL import Image

from litefuse import __version__
from litefuse._support.text import printable
from litefuse.cli import bench, chat, devices, explain, info, program, run, tune, verify
from litefuse.cli.pipes import reader_left
from litefuse.cli.report import Report
from litefuse.errors import DeviceError, LitefuseError
from litefuse.selection.defaults import chosen_precision

COMMANDS = {
    "info": info,
    "run": run,
    "exec": program,
    "chat": chat,
    "bench": bench,
    "verify": verify,
    "explain": explain,
    "tune": tune,
    "devices": devices,
}
FAILURE, WRONG_USAGE = 1, 2
LARGEST_PHOTO = 1 << 28
"""In pixels. Pillow warns above it and refuses twice as many. Its default refuses a phone's 200 million."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(WRONG_USAGE, f"{self.prog}: error: {printable(message)} (see {self.prog} --help)\n")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    # In two steps, since argparse's subparsers can't take options between positional arguments.
    parser = _Parser(
        prog="litefuse",
        description="Compile and run TensorFlow Lite (LiteRT) models on a GPU.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{module.__doc__}" for name, module in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"litefuse {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=", ".join(COMMANDS))
    parser.add_argument(
        "rest", nargs="...", metavar="...", help="see litefuse COMMAND --help"
    ).required = False
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["--"]:
        del arguments[0]
    if arguments[:1] == ["exec"]:  # argparse would take a `--` out of the program's arguments
        program.become_program(_Parser(prog="litefuse exec", description=program.__doc__), arguments[1:])
    chosen = parser.parse_args(arguments)

    module = COMMANDS[chosen.command]
    parser = _Parser(prog=f"litefuse {chosen.command}", description=module.__doc__)
    module.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.set_defaults(execute=module.execute)
    return parser.parse_intermixed_args(chosen.rest)


def _complain(kind: str, message: object) -> None:
    # Only a driver's log has several lines. In anything else a line break comes from a name.
    lines = str(message).split("\n") if isinstance(message, DeviceError) else [str(message)]
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        print(f"litefuse: {kind}:", "\n  ".join(map(printable, lines)), file=sys.stderr)


def _show_warning(message: Warning | str, *_where: object, **_more: object) -> None:
    _complain("warning", message)


def run_command(arguments: Sequence[str] | None) -> int:
    options = _parse(arguments)
    Image.MAX_IMAGE_PIXELS = LARGEST_PHOTO
    for decoder in ("imagecodecs", "tifffile"):  # they log every odd tag, with the file's own text
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    try:
        if "precision" in options:
            options.precision = chosen_precision(options.precision)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            report: Report = options.execute(options)
    except LitefuseError as error:
        _complain("error", error)
        return FAILURE
    except MemoryError:
        _complain("error", "out of memory")
        return FAILURE
    try:
        print(json.dumps(report.data, indent=2) if options.json else report.text, flush=True)
    except OSError as error:
        if not reader_left(error):
            _complain("error", f"can't write the report: {error.strerror}")
            return FAILURE
    return report.status
