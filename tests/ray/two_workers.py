"""Scores FOLDER/rows.npy on a head and two worker nodes, kills one midway, and writes down what it saw."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from local_ray import on_loopback

BATCH_SIZE, BLOCKS = 4, 16


def wait_for(path, job=None):
    while not path.exists():
        if job and job.done():
            raise RuntimeError(f"the job ended before the kill, with {job.result()}")
        time.sleep(0.05)


def watched_predictor(folder, doomed_node):
    import ray

    from litefuse.ray import Predictor

    class Watched(Predictor):
        """The doomed actor stops in the middle of a block. The other holds still until that one is dead."""

        calls = 0

        def __call__(self, batch):
            node = ray.get_runtime_context().get_node_id()
            self.calls += 1
            result = super().__call__(batch)
            with open(folder / f"scored-{node}-{os.getpid()}", "a") as log:
                print(*batch["id"], file=log)
            if node == doomed_node and self.calls == 5:
                (folder / "pid").write_text(str(os.getpid()))
                (folder / "stopped").touch()
                signal.pause()
            if node != doomed_node:
                wait_for(folder / "killed")
            return result

    return Watched


def score_and_kill(cluster, doomed, spare_slot, folder):
    import ray

    rows = np.load(folder / "rows.npy")
    items = [{"id": number, "name": f"row {number}", "x": row} for number, row in enumerate(rows)]
    scored = ray.data.from_items(items, override_num_blocks=BLOCKS).map_batches(
        watched_predictor(folder, doomed.node_id),
        fn_constructor_args=[(folder / "model.tflite").read_bytes()],
        fn_constructor_kwargs={"outputs": "y", "batch_size": BATCH_SIZE, "backend": "opencl"},
        batch_size=BATCH_SIZE,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=0,
        resources={"slot": 1},
    )
    pool = ThreadPoolExecutor(1)
    job = pool.submit(scored.write_parquet, str(folder / "scores"))
    wait_for(folder / "stopped", job)
    addresses = addresses_in_use()
    os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
    cluster.remove_node(doomed, allow_graceful=False)  # SIGKILL for the processes that it started
    ray.util.remove_placement_group(spare_slot)
    (folder / "killed").touch()
    job.result()
    return addresses


def predict_five_rows(folder):
    import pyarrow as pa
    import ray

    from litefuse.ray import predict

    x = pa.array(np.load(folder / "rows.npy")[:5].tolist(), pa.list_(pa.float32()))
    dataset = ray.data.from_arrow(pa.table({"id": [2**60 + 1, None, 0, 1, 2], "x": x}))
    options = {"batch_size": BATCH_SIZE, "backend": "opencl", "num_gpus": 0, "cache_dir": folder / "shared"}
    rows = predict(dataset, folder / "model.tflite", outputs="y", **options).take_all()
    return {"id": [row["id"] for row in rows], "y": [row["y"].tolist() for row in rows]}


def addresses_in_use():
    """Both ends of every socket of this process and of those below it."""
    import psutil  # Ray brings it

    addresses, this = set(), psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        try:
            sockets = process.net_connections("inet")
        except psutil.NoSuchProcess:
            continue
        addresses.update(end.ip for each in sockets for end in (each.laddr, each.raddr) if end)
    return sorted(addresses)


def with_an_assigned_gpu(folder):
    """The node has one by Ray's count, whether or not the machine has."""
    import ray

    from litefuse import DeviceError
    from litefuse.ray import Predictor

    @ray.remote(num_gpus=1, num_cpus=0)
    def attempt():
        try:
            predictor = Predictor(folder / "model.tflite", outputs="y")
        except DeviceError as error:
            return {"error": str(error)}
        result = predictor({"x": np.load(folder / "rows.npy")})
        return {"is_gpu": predictor.model.device.is_gpu, "y": result["y"].tolist()}

    return ray.get(attempt.remote())


def main(folder):
    import ray
    from ray._common.usage.usage_lib import usage_stats_enabled
    from ray.cluster_utils import Cluster

    local = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
    # A dead node is noticed sooner, and no worker starts before it is needed.
    settings = {"health_check_period_ms": 1000, "prestart_worker_first_driver": False}
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, _system_config=settings, **local)
        survivor = cluster.add_node(num_cpus=1, num_gpus=1, resources={"slot": 2}, **local)
        ray.init(cluster.address)
        # Taken until the kill, so that each node gets one actor and the dead one has somewhere to restart.
        spare_slot = ray.util.placement_group([{"slot": 1}])
        assert spare_slot.wait(120)
        doomed = cluster.add_node(num_cpus=1, resources={"slot": 1}, **local)
        seen = {
            "addresses": score_and_kill(cluster, doomed, spare_slot, folder),
            "doomed": doomed.node_id,
            "survivor": survivor.node_id,
            "reports_usage": usage_stats_enabled(),
            "nodes": [node["NodeManagerAddress"] for node in ray.nodes()],
            "predicted": predict_five_rows(folder),
            "with_a_gpu": with_an_assigned_gpu(folder),
        }
        (folder / "seen.json").write_text(json.dumps(seen))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    with on_loopback():
        main(Path(sys.argv[1]))
