"""Runs a function in a process of its own, with 2 GB of address space."""

import json
import os
import subprocess
import sys
from pathlib import Path

MEMORY_CAP = 2 * 10**9
_SCRIPT = f"""
import json, resource, runpy, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_CAP}, {MEMORY_CAP}))
print(json.dumps(runpy.run_path(sys.argv[1])[sys.argv[2]](*json.loads(sys.argv[3]))))
"""


def run_capped(function, *arguments, timeout=600):
    """Arguments and the result travel as JSON. The timeout only guards against a hang."""
    process = subprocess.run(
        [
            sys.executable,
            "-c",
            _SCRIPT,
            function.__code__.co_filename,
            function.__name__,
            json.dumps(arguments),
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves address space
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return json.loads(process.stdout.splitlines()[-1])
