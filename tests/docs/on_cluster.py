"""Runs FOLDER/example.py on a Ray cluster of its own, which stays on loopback."""

import os
import runpy
import sys

from local_ray import on_loopback

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with on_loopback():
        import ray

        # An actor without a GPU holds one CPU, and writing needs another.
        with ray.init("local", num_cpus=2, include_dashboard=False):
            runpy.run_path("example.py")
