from dataclasses import replace

import numpy as np
import pytest

from litefuse.backends.cuda.capabilities import cuda_capabilities
from litefuse.compiler.build import build_plan
from litefuse.compiler.memory.held import HeldWeights, OnHeldLayouts
from litefuse.compiler.passes import rewrite
from litefuse.compiler.specialize import lower
from litefuse.frontend import module_of, read_model
from litefuse.lang import Capabilities
from tests.support.compiling import build_model
from tests.support.forcing import FAMILIES, ForcedDevice
from tests.support.layers import conv
from tests.support.targets import Target, simulated_cuda_device


def network(batch):
    def build(g):
        x, random = g.input((1, 4, 4, 128)), np.random.default_rng(0)
        for channels in (128, 384, 128):
            x = conv(
                x, weights=random.uniform(-1, 1, (channels, 3, 3, x.shape[3])).astype(np.float32), bias=False
            )
        return x

    graph = lower(module_of(read_model(build_model(build))), [(batch, 4, 4, 128)])
    rewrite(graph)
    return graph


def plans_of(batches, capabilities, fp16=False):
    sizes, plans = {}, []
    held = HeldWeights(sizes)
    for batch in batches:
        plans.append(build_plan(network(batch), capabilities, fp16, held.chooser(lambda _, x: x[0])))
        sizes |= {weight.key: weight.nbytes for weight in plans[-1].weights}
    return plans, held.overruled


def nbytes(plans):
    return sum({weight.key: weight.nbytes for plan in plans for weight in plan.weights}.values())


def winograd_layers(plan):
    return sum(launch.choice.startswith("Winograd") for launch in plan.launches) // 3


@pytest.mark.parametrize(
    "capabilities", [cuda_capabilities((8, 0)), Capabilities(compute_units=132, max_buffer_bytes=1 << 32)]
)
def test_larger_batches_get_winograd_only_while_the_weights_less_than_double(capabilities):
    rising, overruled = plans_of([1, 2048, 4096], capabilities)
    assert list(map(winograd_layers, rising)) == [0, 1, 1]
    assert overruled >= 4
    assert nbytes(rising) < 2 * nbytes(rising[:1])

    falling, overruled = plans_of([4096, 2048, 1], capabilities)
    assert list(map(winograd_layers, falling)) == [3, 3, 0]
    assert not overruled
    assert nbytes(falling) < 2 * nbytes(falling[:1])


@pytest.mark.parametrize("batches", [[1, 512], [512, 1]])
def test_beyond_the_budget_a_kernel_reads_the_layout_that_is_held(batches):
    capabilities = replace(cuda_capabilities((9, 0)), clusters=0)
    plans, overruled = plans_of(batches, capabilities, fp16=True)
    alone = plans_of(batches[1:], capabilities, fp16=True)[0]
    assert nbytes(plans[:1]) < nbytes(plans) <= 1.75 * nbytes(plans[:1])
    assert overruled == 1
    assert [x.choice.split(" with")[0] for x in plans[1].launches] == [x.choice for x in alone[0].launches]


@pytest.mark.parametrize("batches", [[1, 8, 64, 512], [512, 64, 8, 1]])
def test_the_forms_of_bulk_copies_share_the_budget(batches):
    plans, overruled = plans_of(batches, cuda_capabilities((9, 0)), fp16=True)
    assert overruled and any(x.choice.startswith("BulkMma") for plan in plans for x in plan.launches)
    assert nbytes(plans) < 2 * nbytes(plans[:1])


def test_the_kernel_that_stands_in_for_winograd_keeps_to_the_budget_too():
    plans, overruled = plans_of([1, 8, 512], cuda_capabilities((9, 0)))
    assert overruled and any(x.choice.startswith("BulkFloatMma") for plan in plans for x in plan.launches)
    assert nbytes(plans) < 2 * nbytes(plans[:1])


@pytest.mark.parametrize("name", ["direct mma", "warpgroup mma", "winograd", "fused inverted residual"])
@pytest.mark.parametrize("wide", [False, True])
def test_either_layout_gives_the_right_answers(name, wide):
    class Device(ForcedDevice):
        def _choose(self, task, accepted):
            chosen = super()._choose(task, accepted)
            return OnHeldLayouts(chosen, (wide,) * 3) if chosen.name == name else chosen

    (family,) = (each for each in FAMILIES if each.name == name)
    device = Device(simulated_cuda_device((9, 0)), family)
    Target("held", lambda: device, "fp16").check(family.cases[-2 if "inverted" in name else 0])
    assert device.forced
