"""The tiers, `--family`, and the fixtures that all tests share."""

import os
import pkgutil

import pytest
import torch

pytest_plugins = ["tests.overhead"]

# The workers of pytest-xdist share the cores.
torch.set_num_threads(1)
# What `decomps tune` found on this machine must not decide what is tested.
os.environ["DECOMPS_POLICY"] = ""


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="the slow tests too")
    parser.addoption("--family", action="append", default=[], help="all tests of this family")
    parser.addoption(
        "--exhaustive", action="store_true", help="all tests, with every sample on every route"
    )


def is_quick(config):
    return not any(map(config.getoption, ["--all", "--family", "--exhaustive"]))


def pytest_collection():
    """Load the op libraries before any test module lists the ops.

    Only the workers of pytest-xdist collect, so its controller starts them without this delay.
    """
    from metas.registry import libraries

    for library in libraries:
        library.load(is_asked_for=True)


def pytest_ignore_collect(collection_path, config):
    """The quick tier does not even import a slow module, which can take seconds."""
    if is_quick(config) and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.slow\n" in collection_path.read_text("utf-8") or None


def families_of(item):
    """The names that `--family` finds a test by: its folders, its op's module and its marks."""
    from decomps.core import registry

    folders = item.path.relative_to(item.config.rootpath / "tests").parts[:-1]
    names = {*folders, *(name for mark in item.iter_markers("family") for name in mark.args)}
    op = getattr(item, "callspec", None) and item.callspec.params.get("op")
    if isinstance(op, torch._ops.OpOverload) and op in registry.entries():
        module = registry.source_function(registry.entries()[op].function).__module__
        return names | set(module.split(".")[1:])
    if folders[:1] == ("ops",):  # a test of no single op belongs to every family of its folder
        modules = pkgutil.iter_modules([str(item.config.rootpath.joinpath("decomps", *folders))])
        names |= {module.name for module in modules if not module.ispkg}
    return names


def pytest_collection_modifyitems(config, items):
    from tests import releases

    for item in items:
        releases.mark(item)
    wanted = set(config.getoption("--family"))
    if wanted:
        families = {item: families_of(item) for item in items}
        known = {name for names in families.values() for name in names}
        if unknown := wanted - known:
            raise pytest.UsageError(f"no family {min(unknown)}; choose from {sorted(known)}")
        chosen = [item for item in items if families[item] & wanted]
    elif not is_quick(config):
        return
    else:
        chosen = [item for item in items if not item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def own_registries():
    """Forget whatever the test registers."""
    from decomps.core import registry
    from metas import registry as meta_registry

    entries, records = dict(registry.entries()), set(meta_registry.records)
    yield
    registry.entries().clear()
    registry.entries().update(entries)
    for key in set(meta_registry.records) - records:
        meta_registry.records.pop(key).uninstall()


@pytest.fixture(autouse=True)
def _fresh_state():
    from tests.sampling import seed_torch

    seed_torch(0)
    torch._dynamo.reset()
