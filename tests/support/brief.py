"""Chooses the tests of `--brief`. Every test function stays, with a sample of its slow parameters."""

import re
from collections import defaultdict

SLOW_DRIVERS = ["opencl", "gles", "metal", "lavapipe"]
"""Compiling takes most of a test's time on these, so each takes a different share of its parameters."""
MANY = 32
"""Of so many parameters each takes half a share."""
ONE_IN = {
    "test_a_deep_model_neither_shrinks_nor_grows": 2,
    "test_an_outlier_costs_other_windows_no_digits": 3,
    "test_any_setting_gives_litert_s_answers": 7,
    "test_the_forms_of_bulk_copies_share_the_budget": 2,
    "test_families_with_special_inputs": 3,
    "test_cases_with_special_inputs": 2,
    "test_each_operator_is_within_a_step": 2,
    "test_family_compiles": 3,
    "test_generated_graph": 2,
    "test_family_on_opaque_matrices": 2,
    "test_fused_kernels_round_every_tensor": 2,
    "test_integer_family_in_the_simulator": 7,
    "test_nvrtc_compiles_them": 3,
    "test_resizable_kernels_give_the_same_bytes": 2,
    "test_with_only_signed_bytes": 2,
    "test_no_function_works_more_than_in_proportion": 2,
    "test_operator_cases": 2,
    "test_a_team_for_each_result": 4,
    "test_integers_are_litert_s_to_the_bit": 4,
    "test_outliers_keep_their_digits_and_leave_the_others_theirs": 3,
    "test_tiny_values_keep_their_digits": 2,
    "test_weights_may_undo_the_scales_of_the_channels": 2,
}
"""Other tests that are slow in all."""
ON_LAVAPIPE = {
    "lavapipe_fp32": "operators special_values signed_zero flows resizable plan_cache generation",
    "lavapipe_card_fp16": "operators device_arrays",
    "lavapipe_least_fp32": "operators rebinding",
}
"""The files that test a back end more than they do the compiler."""
_TARGET = re.compile(rf"\b({'|'.join(SLOW_DRIVERS)})\w*")


def sample(items):
    groups = defaultdict(list)
    for item in items:
        function, _, parameters = item.nodeid.partition("[")
        found = None if "backends" in item.path.parts else _TARGET.search(parameters)
        target, driver = found.group(0, 1) if found else (None, None)
        groups[function, target, driver].append(item)
    kept = {item for (_, target, driver), group in groups.items() for item in _share(group, target, driver)}
    return [item for item in items if item in kept]


def _share(group, target, driver):
    if driver is None:
        return group[:: ONE_IN.get(getattr(group[0], "originalname", None), 1)]
    file = group[0].path.stem.removeprefix("test_")
    is_on_every_target = "target" in group[0].callspec.params
    if (
        driver == "lavapipe"
        and is_on_every_target
        and file not in ON_LAVAPIPE.get(target, "operators").split()
    ):
        return []
    step = min(len(group), len(SLOW_DRIVERS)) * (2 if len(group) >= MANY else 1)
    return group[SLOW_DRIVERS.index(driver) % step :: step]
