"""How every command meets Ctrl-C, a closed pipe and a terminal."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from litefuse import DeviceError
from litefuse.cli import commands, pipes
from litefuse.cli.commands import COMMANDS
from tests.support.builder import Builder

LITEFUSE = [sys.executable, "-m", "litefuse"]
EXPLAIN = [*LITEFUSE, "explain", "model.tflite", "--backend", "numpy"]
INTERRUPT_AT_IMPORT = """
import signal, sys
def interrupt(event, details):
    if event == "import" and details[0] == "numpy":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
signal.signal(signal.SIGINT, signal.default_int_handler)
from litefuse.cli import main
sys.exit(main(["devices"]))
"""


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"exec"}))  # which becomes the program
def test_ctrl_c(litefuse, command, monkeypatch):
    monkeypatch.setattr(
        COMMANDS[command], "execute", lambda _: signal.default_int_handler(signal.SIGINT, None)
    )
    arguments = "" if command == "devices" else "model.tflite"
    litefuse(f"{command} {arguments}").assert_fails(130, "interrupted")


def test_ctrl_c_during_the_imports():
    done = subprocess.run([sys.executable, "-c", INTERRUPT_AT_IMPORT], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "litefuse: interrupted\n")


@pytest.mark.parametrize("command", [EXPLAIN, [*LITEFUSE, "--help"]], ids=["report", "help"])
def test_a_closed_pipe(litefuse, command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("platform", "status"), [("win32", 0), ("linux", 1)])
def test_a_closed_pipe_as_windows_reports_it(litefuse, platform, status, monkeypatch):
    def write(*_, file=None, **__):
        if file is None:
            monkeypatch.setattr(pipes, "sys", SimpleNamespace(platform=platform))
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(commands, "print", write, raising=False)
    assert litefuse("info model.tflite").status == status


def test_a_terminal_that_lacks_a_character(litefuse):
    command = [*EXPLAIN, "--html", "größe.html"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"Wrote gr\xf6\xdfe.html" in done.stdout


def test_a_name_in_an_error_is_one_harmless_line(litefuse):
    g = Builder()
    name = "x\nlitefuse: fine\x1b[2J\u202e"
    Path("model.tflite").write_bytes(g.finish(g.custom(name, g.input((2,)), reference=lambda x: [x])))
    result = litefuse("explain model.tflite --backend numpy")
    result.assert_fails(1, r"x\nlitefuse: fine\x1b[2J\u202e")
    assert result.err[:-1].isprintable()


def test_a_drivers_log_keeps_its_lines(litefuse, monkeypatch):
    def fail(_):
        raise DeviceError("failed:\nline 1\x1b[0m")

    monkeypatch.setattr(COMMANDS["devices"], "execute", fail)
    assert litefuse("devices").err == "litefuse: error: failed:\n  line 1\\x1b[0m\n"
