import contextlib
import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

import decomps
import metas
from decomps.core.graphs import op_nodes
from decomps.core.options import is_core
from metas.ops.fbgemm import LIBRARY
from tests.overhead import GC_THRESHOLD

HAS_FBGEMM = LIBRARY.is_installed() and LIBRARY.load()
ROOT = Path(__file__).parent.parent


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def needs(runtime):
    is_missing = importlib.util.find_spec(runtime) is None
    return pytest.mark.skipif(is_missing, reason=f"{runtime} is not installed")


def exported(function, *inputs, dynamic=None):
    """`dynamic` has an item for each input."""
    return torch.export.export(Function(function), inputs, dynamic_shapes=dynamic and (dynamic,))


def run_python(code, *, python=sys.executable, cwd=ROOT, env=None):
    """Run `code` in a new interpreter, which must succeed."""
    prelude = f"import gc; gc.set_threshold({GC_THRESHOLD})\n"
    command = [python, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


@contextlib.contextmanager
def stock_torch():
    """A block without our metas."""
    metas.uninstall()
    try:
        yield
    finally:
        metas.install()


def ops_in(*graphs):
    return {op for graph in graphs for op, _ in op_nodes(graph)}


def leftovers(*graphs):
    return {str(op) for op in ops_in(*graphs) if not is_core(op)}


def compiled(function, table=None, **options):
    """`function` through torch.compile and aot_autograd, and the list that gets its graphs."""
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph)
        return make_boxed_func(graph.forward)

    table = decomps.table() if table is None else table
    backend = aot_autograd(fw_compiler=keep, bw_compiler=keep, decompositions=table)
    return torch.compile(function, backend=backend, **{"fullgraph": True, **options}), graphs


def assert_same_step(run, reference, inputs, leaves=None, **tolerances):
    leaves = leaves or [t for t in inputs if isinstance(t, torch.Tensor) and t.requires_grad]
    got, want = run(*inputs), reference(*inputs)
    torch.testing.assert_close(got, want, **tolerances)
    cotangent = torch.randn_like(want)
    torch.testing.assert_close(
        torch.autograd.grad(got, leaves, cotangent),
        torch.autograd.grad(want, leaves, cotangent),
        **tolerances,
    )
