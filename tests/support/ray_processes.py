"""Runs a script that starts Ray in a process of its own, so that pytest's never holds a cluster."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
HANG_SECONDS = 600


def run_with_ray(script, *arguments):
    """Returns the finished process, and the names of the logs that Ray's own processes left."""
    # Not under tmp_path, which is too long for the name of a socket.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")} | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")])),
            # Without bytecode each of Ray's processes takes seconds to start, and a node gives up on them.
            "PYTHONDONTWRITEBYTECODE": "",
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(),  # or Ray writes one into the home folder
            # Other tests share the cores and the memory.
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_worker_niceness": "0",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
        }
        command = [sys.executable, script, *map(str, arguments)]
        # Files, since a pipe would stay open for as long as any of Ray's processes.
        with open(f"{folder}/out", "w+") as out, open(f"{folder}/err", "w+") as err:
            process = subprocess.Popen(
                command, env=environment, stdout=out, stderr=err, start_new_session=True
            )
            try:
                process.wait(HANG_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        texts = [Path(folder, name).read_text(errors="replace") for name in ("out", "err")]
        logs = {path.name for path in Path(folder).glob("ray/session_2*/logs/*")}
    return subprocess.CompletedProcess(command, process.returncode, *texts), logs


def assert_no_dashboard(logs):
    """Its process is the one that reports usage, and that asks the clouds' metadata addresses."""
    assert "gcs_server.out" in logs
    assert not [name for name in logs if name.startswith("dashboard.")]
