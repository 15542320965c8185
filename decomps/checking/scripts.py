"""A script that reproduces a fault. Every name and value enters it as a literal."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from decomps.core.entry import Entry
from decomps.verify import entries
from decomps.verify.entries import Fault
from metas.registry import libraries

_SMALL = 128

_HEAD = '''\
"""Reproduces a fault of one table entry: it fails for as long as the entry is wrong.

To test the entry of another table, name that: python THIS_FILE package.module:table
"""

import operator
import pkgutil
import sys
from math import inf, nan

import torch
from torch._decomp import core_aten_decompositions

import decomps
from decomps.testing import assert_entry_matches_kernel
'''

_TAIL = """\
if sys.argv[1:] and ":" in sys.argv[1]:
    table = pkgutil.resolve_name(sys.argv[1])
    entry = (table() if callable(table) else table)[op]
else:
    {entry}
assert_entry_matches_kernel(op, entry, *args, **kwargs)
"""


def script(fault: Fault, entry: Callable[..., Any]) -> str:
    """Large tensors are drawn at random, if the fault shows on those too."""
    op = fault.call.op
    assert isinstance(op, OpOverload)
    for draw in (True, False):
        body = (
            "noise = torch.Generator().manual_seed(0)\n"
            f"args = {literal(list(fault.call.args), draw)}\n"
            f"kwargs = {literal(fault.call.kwargs, draw)}\n"
        )
        if not draw or _reproduces(fault, entry):
            break
    providers = {each.namespace: each.provider for each in libraries} | {"fbgemm": "decomps.fbgemm"}
    imports = f"import {provider}\n" if (provider := providers.get(op.namespace)) else ""
    find = f"op = operator.attrgetter({str(op)!r})(torch.ops)\n"
    return f"{_HEAD}{imports}\n{find}{body}{_TAIL.format(entry=_finding(op, entry))}"


def _is_drawn(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.numel() > _SMALL


def _reproduces(fault: Fault, entry: Callable[..., Any]) -> bool:
    noise, call = torch.Generator().manual_seed(0), fault.call
    drawn = [
        torch.randn(t.shape, generator=noise).to(t.device, t.dtype) if _is_drawn(t) else t
        for t in call.tensors
    ]
    try:
        return entries.fault(call.with_tensors(drawn), entry) is not None
    except RuntimeError:  # the kernel refuses random values
        return False


def literal(value: Any, draw: bool) -> str:
    if isinstance(value, Tensor):
        shape, place = list(value.shape), f"{str(value.device)!r}, {value.dtype}"
        if draw and _is_drawn(value):
            return f"torch.randn({shape}, generator=noise).to({place})"
        values = literal(value.flatten().tolist(), draw)
        text = f"torch.tensor({values}, dtype={value.dtype}).reshape({shape}).to({place})"
        if value.is_contiguous() or 0 in value.stride():
            return text
        options = f"dtype={value.dtype}, device={str(value.device)!r}"
        return f"torch.empty_strided({shape}, {list(value.stride())}, {options}).copy_({text})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(literal(part, draw) for part in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{k!r}: {literal(v, draw)}' for k, v in value.items())}}}"
    if isinstance(value, complex) and not math.isfinite(abs(value)):
        return f"complex({value.real!r}, {value.imag!r})"
    return repr(str(value)) if isinstance(value, torch.device) else repr(value)


def _finding(op: OpOverload, entry: Callable[..., Any]) -> str:
    if entry is core_aten_decompositions().decomp_table.get(op):
        return "entry = core_aten_decompositions()[op]"
    if isinstance(entry, Entry):
        if entry.is_builtin:
            return "entry = decomps.table(lower=op)[op]"
        entry = entry.function
    module, name = getattr(entry, "__module__", ""), getattr(entry, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is entry:
        return f"entry = pkgutil.resolve_name({f'{module}:{name}'!r})"
    return 'sys.exit("This entry cannot be imported; name its table as package.module:table.")'
