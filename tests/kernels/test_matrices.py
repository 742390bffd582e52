"""The tensor-core families give LiteRT's answers on cooperative matrices, of any shape and subgroup size."""

import numpy as np
import pytest

from litefuse.backends.simulator import SimulatedDevice
from litefuse.kernels.winograd import convolution
from litefuse.lang import ir
from litefuse.llm import LanguageModel
from litefuse.selection.self_test import probes, wrong_answers
from tests.support import packed_layers
from tests.support.forcing import FAMILIES, Family, ForcedDevice, case_named
from tests.support.language import TinyLM
from tests.support.matrices import DEVICES, OPAQUE
from tests.support.targets import Target

BY_NAME = {family.name: family for family in FAMILIES}
ON_MATRICES = [
    *(BY_NAME[name] for name in ("staged mma", "direct mma", "fused attention", "flash attention")),
    *(BY_NAME[name] for name in ("fused inverted residual", "fused separable", "fused norm matmul")),
]
QUANTISED = Family("staged mma", packed_layers.MANY_ROWS)
"""Where the layout is opaque, weights are unpacked on their way to shared memory."""
WITHOUT_LDMATRIX = [BY_NAME[name] for name in ("staged mma", "flash attention", "packed mma")]
DRAWS = 2


def check(name, family, draws=DRAWS):
    """Returns the kinds of statements that ran."""
    kinds, first = set(), list(DEVICES).index(name) * draws
    for draw in range(first, first + draws):
        case = family.cases[draw % len(family.cases)]
        device = ForcedDevice(SimulatedDevice(DEVICES[name]), family, f"{name} {draw}")
        try:
            Target(name, lambda device=device: device, "fp16").check(case)
        except Exception as error:
            raise AssertionError(f"{case.name} fails with {device.forced}: {error}") from error
        assert device.forced, f"{family.name} accepts no task of {case.name}"
        kernels = [launch.kernel for plan in device.plans for launch in plan.launches]
        kinds |= {type(statement) for kernel in kernels for statement in ir.walk(kernel.body)}
    return kinds


@pytest.mark.parametrize(
    "family", [*ON_MATRICES, QUANTISED], ids=[*(x.label for x in ON_MATRICES), "quantised"]
)
@pytest.mark.parametrize("name", OPAQUE)
def test_family_on_opaque_matrices(name, family):
    kinds = check(name, family)
    assert ir.MatrixMultiplyAdd in kinds
    assert not kinds & {ir.Mma, ir.LoadMatrices}


@pytest.mark.parametrize("family", WITHOUT_LDMATRIX, ids=lambda family: family.label)
def test_family_on_fragments_with_plain_loads(family):
    kinds = check("fragments", family, draws=len(family.case_names))
    assert ir.Mma in kinds
    assert ir.LoadMatrices not in kinds


@pytest.mark.parametrize("name", ["16x16x16_of_64", "8x16x16_of_16"])
def test_winograd_multiplies_on_matrices(name, monkeypatch):
    monkeypatch.setattr(convolution, "MATMULS", [x for x in convolution.MATMULS if "mma" in x.name])
    assert ir.MatrixMultiplyAdd in check(name, Family("winograd", ["unpadded_3x3_conv_into_concat"]), 1)


@pytest.mark.parametrize("name", ["16x16x16_of_64", "8x8x16_of_8"])
@pytest.mark.parametrize("family", ["fma matvec", "split attention", "team row norm", "fused excite"])
def test_teams_shuffle_in_subgroups_of_any_size(name, family):
    assert ir.Shuffle in check(name, BY_NAME[family])


def test_one_table_serves_a_lookup_and_a_matmul():
    device = SimulatedDevice(DEVICES["16x16x16_of_32"])
    Target("opaque", lambda: device, "fp16").check(case_named("packed_tied_table-int4_blocks_3"))


@pytest.mark.parametrize("name", ["fragments", "16x16x16_of_64"])
def test_a_language_model_prefills_and_decodes(name):
    tiny, ids = TinyLM(layers=1, bits=8), list(range(3, 300, 17))
    lm = LanguageModel(tiny.model, SimulatedDevice(DEVICES[name]), precision="fp16", fallback=False)
    expected = tiny.logits(ids)[-1]
    assert np.linalg.norm(lm.logits(ids) - expected) < 1e-2 * np.linalg.norm(expected)


def test_the_self_test_passes_and_uses_the_matrices():
    capabilities, used = DEVICES["8x16x16_of_16"], set()
    assert not wrong_answers(SimulatedDevice(capabilities))
    assert list(probes(capabilities, used))
    assert {family.name for family in ON_MATRICES} <= used
