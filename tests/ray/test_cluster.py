import json
from collections import Counter
from pathlib import Path

import numpy as np

import litefuse
from tests.support import layers
from tests.support.builder import Builder
from tests.support.compare import assert_outputs_match
from tests.support.oracle import LiteRT
from tests.support.ray_processes import assert_no_dashboard, run_with_ray

ROWS = 16 * 11  # so each block is two batches and a short one


def test_a_worker_is_killed_and_every_row_comes_out_once(tmp_path, cache):
    import pyarrow.parquet

    g = Builder()
    x = layers.dense(g.input((1, 6), name="x"), 3)
    for _ in range(4):  # a smaller model's plan isn't stored
        x = x.op("TANH") + x
    model = g.finish(x)
    rows = g.uniform((ROWS, 6))
    oracle = LiteRT(model)
    expected = np.concatenate([oracle(row[None])[0] for row in rows])
    (tmp_path / "model.tflite").write_bytes(model)
    np.save(tmp_path / "rows.npy", rows)

    done, logs = run_with_ray(Path(__file__).with_name("two_workers.py"), tmp_path)
    assert done.returncode == 0, done.stderr[-5000:]
    seen = json.loads((tmp_path / "seen.json").read_text())

    written = pyarrow.parquet.read_table(tmp_path / "scores").sort_by("id").to_pydict()
    assert list(written) == ["id", "name", "y"]
    assert written["id"] == list(range(ROWS))
    assert written["name"] == [f"row {number}" for number in range(ROWS)]
    assert_outputs_match([np.array(written["y"], np.float32)], [expected])

    def scored_on(node):
        return Counter(word for log in tmp_path.glob(f"scored-{node}-*") for word in log.read_text().split())

    doomed, survivor = scored_on(seen["doomed"]), scored_on(seen["survivor"])
    assert 0 < len(doomed) < ROWS, "the kill came midway"
    assert doomed & survivor, "what the dead worker hadn't delivered was scored again"
    assert len(list(tmp_path.glob("shared/plans/*"))) == 2, "the file's own shape, and a full batch"
    assert any(cache.glob("plans/*")), "without `cache_dir`, actors use their machine's cache"
    assert seen["predicted"]["id"] == [2**60 + 1, None, 0, 1, 2]
    assert_outputs_match([np.array(seen["predicted"]["y"], np.float32)], [expected[:5]])

    assert seen["nodes"] == ["127.0.0.1"] * 3
    assert {address.removeprefix("::ffff:") for address in seen["addresses"]} - {"::1"} == {"127.0.0.1"}
    assert not seen["reports_usage"]
    assert_no_dashboard(logs)

    with_a_gpu = seen["with_a_gpu"]
    if any(device.is_gpu for device in litefuse.devices()):
        assert with_a_gpu.get("is_gpu"), with_a_gpu
        assert_outputs_match([np.array(with_a_gpu["y"], np.float32)], [expected])
    else:
        assert "assigned this actor a GPU, but litefuse finds none" in with_a_gpu["error"]
