"""Hard matrices, and what the tests of the factorisations share."""

import functools
import math

import torch
from torch import linalg

from decomps.core.diagnostics import recording
from decomps.testing.modes import Lowered
from tests.graphs import default_table

BATCH = 12


def widened(a):
    return a.to(torch.promote_types(a.dtype, torch.float64))


def normal(rows, columns, dtype):
    return widened(
        torch.randn(BATCH, rows, columns, dtype=torch.cfloat if dtype.is_complex else None)
    )


def with_singular_values(values, rows, dtype=torch.float64):
    u, v = (linalg.qr(normal(n, len(values), dtype))[0] for n in (rows, len(values)))
    return u * values @ v.mH


def hard_matrices(kind, rows, columns, dtype):
    limits, random = torch.finfo(dtype), normal(rows, columns, dtype)
    ladder = torch.linspace(0, 1, columns).double()
    with_values = functools.partial(with_singular_values, rows=rows, dtype=dtype)
    return {
        "random": lambda: random,
        "ill-conditioned": lambda: with_values((30 * limits.eps) ** ladder),
        "rank-deficient": lambda: with_values((ladder < 0.5).double()),
        "repeated": lambda: with_values(1 + (ladder < 0.5).double()),
        "nearly repeated": lambda: with_values(1 + 8 * limits.eps * ladder),
        "graded columns": lambda: random * 1e-12**ladder,
        "graded rows": lambda: random * 1e-12 ** torch.linspace(1, 0, rows)[:, None],
        "huge": lambda: random * limits.max**0.8,
        "tiny": lambda: random * limits.tiny**0.7,
        "whole": lambda: (
            random.real.round() + (1j * random.imag.round() if dtype.is_complex else 0)
        ),
    }[kind]()


def relative(difference, *scales):
    sizes = [t.abs().amax((-2, -1)).clamp(min=1e-300) for t in scales]
    return (difference.abs().amax((-2, -1)) / math.prod(sizes)).max()


def from_orthogonal(q):
    return relative(q.mH @ q - torch.eye(q.shape[-1]))


def symmetric(a):
    u, values, _ = linalg.svd(widened(a))
    return (u * (values * (-1) ** torch.arange(a.shape[-1]))[:, None] @ u.mH).to(a.dtype)


def definite(a, signs=1):
    u, values, _ = linalg.svd(widened(a))
    values = values + 100 * torch.finfo(a.dtype).eps * values[:, :1] + torch.finfo(a.dtype).tiny
    return (u * (values * signs)[:, None] @ u.mH).to(a.dtype)


def indefinite(a):
    return definite(a, (-1) ** torch.arange(a.shape[-1]))


def ones(a):
    return torch.ones_like(a[..., :1])


KINDS = ["random", "ill-conditioned", "rank-deficient", "repeated", "nearly repeated", "whole"]


def lowered(op, *arguments, unroll=None):
    with Lowered(default_table(unroll=unroll)), recording() as diagnostics:
        result = op(*arguments)
    assert not diagnostics.declined
    return result


def has_loop(graph):
    return any("while_loop" in str(node.target) for node in graph.graph.nodes)
