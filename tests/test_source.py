"""The rules of CONTRIBUTING.md that no linter knows."""

import ast
import re

import pytest

from decomps.core import registry
from metas.registry import records
from tests.helpers import ROOT

SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for package in ("decomps", "metas")
    for path in sorted((ROOT / package).rglob("*.py"))
}
DECORATORS = {"decomposition", "meta", "composite", "derivative", "flops", "validates"}
DECORATORS |= {"gradient_check"}
PRIVATE_STATE = re.compile(
    r"torch(\.| import .*\b)(_C|_inductor)\b"
    r"|\b(meta_table|decomposition_table|py_kernels|meta_path|_getframe)\b"
    r"|config\.patch|unittest|torch\.__version__ *[<>]"
)


@pytest.mark.parametrize("package", ["decomps", "metas"])
def test_a_search_for_an_op_s_name_finds_its_code(package):
    text = "".join(source for name, source in SOURCES.items() if name.startswith(package))
    ops = registry.entries() if package == "decomps" else [op for op, _ in records]
    assert [str(op) for op in ops if not re.search(rf'"{op.overloadpacket}[."]', text)] == []


def test_ops_are_registered_by_decorators_with_their_names_in_sight():
    strays = []
    for name, source in SOURCES.items():
        nodes = list(ast.walk(ast.parse(source)))
        decorators = [d for node in nodes for d in getattr(node, "decorator_list", [])]
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            is_plain = call in decorators and all(isinstance(a, ast.Constant) for a in call.args)
            if getattr(call.func, "id", None) in DECORATORS and not is_plain:
                strays.append(f"{name}:{call.lineno}")
    assert [place for place in strays if not place.startswith("metas/registry.py")] == []


@pytest.mark.parametrize(
    "line",
    [
        "from torch._inductor.lowering import lowerings",
        "import torch._inductor",
        "from torch import Tensor, _inductor",
        "torch._C._DisableAutocast()",
    ],
)
def test_the_pattern_finds_each_way_to_torch_s_private_state(line):
    assert PRIVATE_STATE.search(line)


def test_torch_s_private_state_is_used_in_two_folders_only():
    users = [name for name, source in SOURCES.items() if PRIVATE_STATE.search(source)]
    allowed = ("metas/compat/", "decomps/inductor/codegen/")
    assert [name for name in users if not name.startswith(allowed)] == []


def test_the_registries_name_no_op_library():
    for name in ("metas/registry.py", "decomps/core/registry.py"):
        assert not re.search(r"aten|fbgemm", SOURCES[name], re.IGNORECASE), name
