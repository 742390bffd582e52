"""Keeps a Ray cluster that this process starts on loopback, and from contacting anyone."""

import os
import sys
from contextlib import contextmanager
from unittest import mock

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name it holds on Linux too. Without it Ray replaces 127.0.0.1 by the address of
    # the route to 8.8.8.8, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def on_loopback():
    """Import Ray and start the cluster inside this."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its settings when it is imported, so import it inside on_loopback()")
    os.environ.update(SETTINGS)
    # Even with the dashboard and usage reports off, Ray starts the dashboard's process, which asks the
    # clouds' metadata addresses where it runs, and may report that reports are off. No setting prevents it.
    with mock.patch("ray._private.node.Node.start_api_server"):
        from ray.data import DataContext

        # One of them would wait for that process whenever a task is slow.
        DataContext.get_current().issue_detectors_config.detectors = []
        yield
