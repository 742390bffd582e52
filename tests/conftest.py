"""Fixtures for all tests.

target       each row of `tests.support.targets.TARGETS`
case         each operator case
random_case  each seeded random graph
"""

import gc
import sys
import uuid

import pytest

from litefuse.compiler.merging import dealing
from tests.operators.cases import all_cases
from tests.support import brief
from tests.support.case import Case
from tests.support.random_graphs import random_case
from tests.support.targets import TARGETS


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=30, help="how many random graphs to test")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random graph")
    parser.addoption("--brief", action="store_true", help="run a sample of the slow parameters")
    parser.addoption("--forbid-skips", action="store_true", help="fail what skips, unless it needs a GPU")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames and not _parametrizes(metafunc, "case"):
        metafunc.parametrize("case", all_cases(), ids=lambda case: case.name)
    if "random_case" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_seed")
        seeds = range(first, first + metafunc.config.getoption("seeds"))
        metafunc.parametrize("random_case", [random_case(seed) for seed in seeds], ids=lambda case: case.name)


def _parametrizes(metafunc, name):
    """Whether the test brings its own values for an argument."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        if name in (names.replace(" ", "").split(",") if isinstance(names, str) else names):
            return True
    return False


def pytest_collection_modifyitems(config, items):
    # Dropped, not skipped: a skip is kept to mean that a GPU is missing.
    items[:] = [item for item in items if _target_takes_case(item)]
    if config.getoption("brief"):
        items[:] = brief.sample(items)
        dealing.MOST_RANKS = 2  # the simulator runs a cluster's groups one by one


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or every later collection goes through ten thousand tests and their models


def _target_takes_case(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    target = parameters.get("target")
    cases = [value for value in parameters.values() if isinstance(value, Case)]
    return target not in TARGETS or all(target.takes(case) for case in cases)


def _forbid_skip(report, config):
    if report.skipped and config.getoption("forbid_skips"):
        reason = str(report.longrepr)
        if "needs a GPU" not in reason:
            report.outcome, report.longrepr = "failed", f"only a test that needs a GPU may skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_tests(tmp_path_factory):
    """No test, and no process that one starts, touches the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITEFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test's own cache folder, so that none depends on what another has compiled or tuned."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("LITEFUSE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def silent_validation_layer():
    yield
    if (vulkan := sys.modules.get("tests.support.vulkan")) and vulkan.messages:
        said, vulkan.messages[:] = vulkan.messages[:5], []
        pytest.fail("\n".join(said))


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    request.param.device()  # skips before any model is built, if this needs a GPU and there is none
    return request.param
