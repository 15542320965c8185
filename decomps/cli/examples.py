"""The graph that an op lowers to, on an example that is found from its schema.

Candidates are tried on fake tensors, so only their shapes matter and no kernel runs.
"""

import itertools
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from decomps.core.graphs import as_text, trace
from decomps.verify.calls import Call
from metas.outputs import infer_outputs

_INDEX = re.compile(
    r"ind(ex|ices)|offset|lengths|permute|pivots|bag_size|start$|csr_seg|t_in|targets"
)
_SHAPES = [(2, 2), (2,), (2, 2, 2), (2, 2, 2, 2), (), (3,), (1,), (2, 2, 2, 2, 2), (2, 2, 2, 2, 3)]
_SECONDS = 10


def _tensors(name: str) -> list[torch.Tensor]:
    dtypes = [torch.float32, torch.int64]
    if _INDEX.search(name):
        shapes = [(2,), (3,), *_SHAPES[:1], *_SHAPES[2:4]]
        return [torch.empty(s, dtype=d) for d in (torch.int64, torch.int32) for s in shapes]
    if name in ("mask", "condition"):
        dtypes = [torch.bool]
    return [torch.empty(shape, dtype=dtype) for shape in _SHAPES for dtype in dtypes]


def _candidates(argument: Any) -> list[Any]:
    kind = str(argument.real_type)
    inner = (
        kind.removeprefix("Optional[").removesuffix("]") if kind.startswith("Optional") else kind
    )
    first = [None] if kind != inner else []
    if argument.has_default_value() and inner != "Tensor":
        return [argument.default_value]
    if inner == "Tensor":
        return first + _tensors(argument.name)
    if "Tensor" in inner:
        return [[tensor] for tensor in _tensors(argument.name)]
    options: dict[str, list[Any]] = {
        "int": [0, 2, 1],
        "float": [2.0, 0.0],
        "number": [2],
        "bool": [False],
        "str": ["sum", "mean", "none"],
        "ScalarType": [torch.float64],
        "List[int]": [[2, 2], [2], [0], [1, 1], [2, 2, 2], [1, 1, 1], [2, 2, 2, 2], [0, 1]],
        "List[bool]": [[True] * (argument.N or 1)],
        "List[number]": [[2]],
    }
    return first or options.get(inner.replace("SymInt", "int"), [None])


def _accepted(op: OpOverload) -> Iterator[Call]:
    """Calls that the meta accepts. The search changes the argument that an error names."""
    schema = op._schema.arguments
    choices = [_candidates(a) for a in schema]
    # Best first: few changes from the first choices, and tensors that share one shape.
    starts = [
        tuple(
            next((i for i, c in enumerate(cs) if getattr(c, "shape", 0) == shape), 0)
            if not _INDEX.search(a.name)
            else 0
            for a, cs in zip(schema, choices, strict=True)
        )
        for shape in _SHAPES
    ]
    pending, seen, deadline = list(dict.fromkeys(starts)), set(starts), time.monotonic() + _SECONDS
    while pending and time.monotonic() < deadline:
        pick = pending.pop(0)
        values = {a: cs[i] for a, cs, i in zip(schema, choices, pick, strict=True)}
        args = tuple(v for a, v in values.items() if not a.kwarg_only)
        kwargs = {a.name: v for a, v in values.items() if a.kwarg_only}
        try:
            infer_outputs(op, args, kwargs)
        except Exception as error:
            text = str(error).partition(": ")[2]
            named = [i for i, a in enumerate(schema) if re.search(rf"\b{a.name}\b", text)]
            for place in named or range(len(schema)):
                for choice in range(len(choices[place])):
                    other = (*pick[:place], choice, *pick[place + 1 :])
                    if other not in seen:
                        seen.add(other)
                        pending.append(other)
        else:
            yield Call(op, args, kwargs)


def example_graph(op: OpOverload, table: Mapping[Any, Any]) -> str:
    with FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False):
        calls = list(itertools.islice(_accepted(op), 5))
    for call in calls:
        try:
            return f"# {call}\n{as_text(trace(call, call.tensors, table))}"
        except Exception:  # torch's own metas accept some calls that its entries refuse
            continue
    return "(no example of its arguments was found)"
