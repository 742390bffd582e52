"""The stored form of tuning results, which later releases must go on reading.

The files in `format_2` are users' data as this format's first release wrote it. Never write them anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from litefuse._support.cache import folder
from litefuse.compiler import cache as plan_cache
from litefuse.compiler.build import fuse
from litefuse.compiler.fusion.fused_ops import with_parts
from litefuse.compiler.passes import rewrite
from litefuse.compiler.registry import FAMILIES, candidates
from litefuse.compiler.tuning.choices import FAMILY_NAMES, choice_of, proposed, setting_names
from litefuse.compiler.tuning.problems import problem_of
from litefuse.compiler.tuning.records import Records
from litefuse.compiler.tuning.store import hardware_name
from tests.support.case import Case
from tests.support.compiling import graph_of
from tests.support.layers import concat, conv, depthwise, matmul, mean, softmax
from tests.support.tuning import choices

WRITTEN = Path(__file__).with_name("format_2")
LONG = 1000
LAYER = Case("layer", lambda g: conv(g.input((1, 6, 6, 16)), 16, activation="RELU"))


def _layers(g):
    image = g.input((1, 8, 8, 16))
    return (
        conv(image, 16, 3) + image,
        conv(image * g.input((1, 1, 1, 16)), 8),
        concat([depthwise(image, stride=2), g.input((1, 4, 4, 4))]),
        mean(image, [1, 2]),
        matmul(softmax(matmul(g.input((2, 16, 8)), g.input((2, 8, 16)))), g.input((2, 16, 8))),
    )


LAYERS = Case("layers", _layers)


def tasks_of(case, device, fp16=False):
    graph = graph_of(case.model)
    rewrite(graph)
    return [piece.task for piece in with_parts(fuse(graph, device.capabilities, fp16)[0])]


def tune(device, case):
    """Any other choice beats the untuned ones. It returns both."""
    untuned = choices(device.model(case.model))
    device.microseconds = lambda choice: 3 if choice in untuned else 2
    tuned = choices(device.model(case.model, tune=LONG))
    assert tuned != untuned
    device.trials.clear()
    return untuned, tuned


def test_a_record_of_format_2_is_used(device, cache):
    untuned = choices(device.model(LAYER.model))
    shutil.copytree(WRITTEN, cache / "tuning")
    (task,) = tasks_of(LAYER, device)
    record = Records(device).get(problem_of(task))
    assert record[1:] == (pytest.approx(2), pytest.approx(3), True)
    assert (
        choices(device.model(LAYER.model))
        == [repr(proposed(record.choice, candidates(task).accepted))]
        != untuned
    )


def test_problems_are_described_as_format_2_did(device, cache):
    shutil.copytree(WRITTEN, cache / "tuning")
    problems = [problem_of(task) for task in tasks_of(LAYERS, device, fp16=True)]
    assert [problem for problem in problems if not Records(device).get(problem)] == []


def test_a_record_is_written_as_format_2_did(device, cache):
    tune(device, LAYER)
    (path,) = (cache / "tuning").iterdir()
    ours, written = (json.loads(x.read_bytes()) for x in (path, WRITTEN / path.name))
    assert ours.keys() == written.keys()
    assert all(ours[key] == written[key] for key in ("format", "device", "problem"))


STORED_NAMES = {
    "aligned_concat": "lanes pixels threads",
    "atomic_scatter": "rows columns",
    "bitonic_sort": "threads",
    "bulk_float_mma": "rows columns warpgroups teams stages resident split sharing per_unit box_bytes input "
    "line_bytes",
    "bulk_mma": "rows columns warpgroups teams stages resident split sharing per_unit box_bytes input "
    "line_bytes",
    "cluster_attention": "keys split warpgroups",
    "deferred_norm": "matmul",
    "direct_dot": "rows columns threads_down threads_across split",
    "direct_integer_mma": "rows columns warps split",
    "direct_fma": "rows columns threads_down threads_across split",
    "direct_halves_mma": "rows columns warps split",
    "direct_mma": "rows columns warps split",
    "direct_tf32_mma": "rows columns warps split",
    "first_layer_mma": "height width columns warps_down",
    "flash_attention": "keys split warps rows columns stages",
    "fused_attention": "keys split warps columns",
    "float_attention": "keys split rows",
    "fma_matvec": "strips threads",
    "fused_chain": "height width slices parts warps",
    "summed_chain": "first second",
    "fused_inverted_residual": "height width channels warps_down warps_across",
    "fused_norm_matmul": "rows columns warps split",
    "fused_separable_conv": "height width columns warps",
    "fused_squeeze_excite": "threads vectors slices split",
    "fused_stem": "height",
    "general_concat": "lanes pixels threads",
    "greedy_suppression": "threads",
    "integer_stem": "height strips columns",
    "integer_warpgroup_mma": "rows columns depth warps_down warps_across split stages",
    "lstm": "threads",
    "matvec": "strips split ahead",
    "packed_mma": "rows columns depth split stages parts",
    "packed_warpgroup_mma": "rows columns depth split stages parts",
    "pointwise": "lanes pixels threads",
    "pooled_dense": "slices columns threads",
    "queue_suppression": "",
    "reduce": "threads_per_row rows lanes parts",
    "resident_float_mma": "rows columns split steps spreads",
    "resident_float_norm": "rows columns split steps spreads",
    "resident_mma": "rows down across split lines stages",
    "resident_norm": "rows down across split lines stages",
    "rotated_crop": "threads",
    "row_norm": "threads_per_row rows lanes",
    "sequence_lstm": "team threads",
    "split_attention": "team teams keys rows columns parts",
    "split_mma_attention": "team teams keys rows columns parts",
    "state_writes": "threads",
    "step_lstm": "team threads",
    "streamed_inverted_residual": "height split strips",
    "staged_dot": "rows columns depth thread_rows thread_columns split stages",
    "staged_integer_mma": "rows columns depth warps_down warps_across split stages",
    "staged_fma": "rows columns depth thread_rows thread_columns split stages",
    "staged_mma": "rows columns depth warps_down warps_across split stages",
    "staged_tf32_mma": "rows columns depth warps_down warps_across split stages",
    "table_resize": "threads taps",
    "unfused": "",
    "unfused_prologue": "prologue matmul",
    "warpgroup_attention": "keys split rows stages",
    "warpgroup_float_mma": "rows across split ranks depth ahead",
    "warpgroup_halves_mma": "rows flat columns across split ranks chunks placed",
    "warpgroup_mma": "rows columns depth warps_down warps_across split stages",
    "winograd": "input_threads input_lanes output_threads output_lanes matmul",
}
"""Add new families and settings. Take one out only if it is gone, not if it is renamed."""


def test_families_and_settings_keep_their_stored_names():
    """After a renaming, `FAMILY_NAMES` and `SETTING_NAMES` must lead to the old names."""
    ours = {x for families in FAMILIES.values() for x in families if x.__module__.startswith("litefuse.")}
    assert ours <= FAMILY_NAMES.keys()
    found = {name: set(setting_names(family).values()) for family, name in FAMILY_NAMES.items()}
    assert {name: found.get(name, set()) & set(x.split()) for name, x in STORED_NAMES.items()} == {
        name: set(x.split()) for name, x in STORED_NAMES.items()
    }
    assert found.keys() == STORED_NAMES.keys()


def test_every_candidate_is_found_by_what_is_stored_of_it(device):
    seen = set()
    for task in tasks_of(LAYERS, device, fp16=True):
        accepted = candidates(task).accepted
        for candidate in {type(each): each for each in accepted}.values():
            text = json.dumps(choice_of(candidate))
            assert proposed(json.loads(text), accepted) == candidate
            assert text == text.lower()  # it holds no class's name
            seen.add(choice_of(candidate)["family"])
    assert seen >= {"winograd", "unfused_prologue", "unfused"}


def test_results_outlive_upgrades_and_print_options(device, monkeypatch):
    _, tuned = tune(device, LAYER)
    device.driver = "newer"
    for module in (folder, plan_cache):
        monkeypatch.setattr(module, "code_version", lambda: "newer")
    with np.printoptions(legacy="1.13"):
        assert choices(device.model(LAYER.model, tune=LONG)) == tuned
    assert not device.trials


@pytest.mark.parametrize(
    ("name", "hardware"),
    [
        (
            "AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.7, DRM 3.49, 6.2.0-26-generic)",
            "AMD Radeon RX 6800",
        ),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "llvmpipe"),
        ("pthread-haswell-AMD EPYC", "AMD EPYC"),
        ("cpu-skylake-avx512-Intel(R) Xeon(R) CPU @ 2.00GHz", "Intel(R) Xeon(R) CPU @ 2.00GHz"),
        ("Mesa Intel(R) UHD Graphics 620 (KBL GT2)", "Mesa Intel(R) UHD Graphics 620 (KBL GT2)"),
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3"),
    ],
)
def test_a_devices_name_holds_no_version(name, hardware):
    assert hardware_name(name) == hardware


def edit(cache, change):
    for path in (cache / "tuning").iterdir():
        record = json.loads(path.read_bytes())
        change(record["choice"])
        path.write_text(json.dumps(record))


def test_a_setting_that_a_family_has_lost_or_gained_does_not_count(device, cache):
    _, tuned = tune(device, LAYER)
    edit(cache, lambda choice: choice["settings"].update(gone=1))
    assert choices(device.model(LAYER.model)) == tuned
    edit(cache, lambda choice: choice.update(family="direct_fma", settings={}))
    assert choices(device.model(LAYER.model))[0].startswith(
        next(family.__name__ for family, name in FAMILY_NAMES.items() if name == "direct_fma")
    )


def test_a_choice_that_is_no_longer_proposed_is_ignored_and_tuned_again(device, cache, monkeypatch):
    monkeypatch.setattr(plan_cache, "FEWEST_NODES", 1)
    untuned, tuned = tune(device, LAYER)
    edit(cache, lambda choice: choice.update(family="gone"))
    assert choices(device.model(LAYER.model)) == untuned
    assert choices(device.model(LAYER.model, tune=LONG)) == tuned


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace(b'"format": 2', b'"format": 3'),
        lambda text: text.replace(b'"conv"', b'"matmul"'),
        lambda text: text.replace(b'"family"', b'"kind"'),
        lambda text: text[:-9],
        lambda text: b"[" * 100_000,
        lambda text: b"\xff",
        lambda text: b"",
    ],
)
def test_a_damaged_or_newer_record_is_passed_over_and_kept(device, cache, spoil):
    untuned, tuned = tune(device, LAYER)
    (path,) = (cache / "tuning").iterdir()
    spoilt = spoil(path.read_bytes())
    path.write_bytes(spoilt)
    assert choices(device.model(LAYER.model)) == untuned
    device.model(LAYER.model, tune=LONG)
    assert choices(device.model(LAYER.model)) == tuned
    assert path.read_bytes() == spoilt
