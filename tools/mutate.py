"""Spoil each entry in turn, and count how often its tests notice: `python -m tools.mutate [REGEX]`.

An entry is scaled by 1.001, loses each of its optional arguments, has two outputs swapped, and
declines everything. The tests are collected once, and run in this process.
"""

import dataclasses
import logging
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from _pytest.runner import runtestprotocol
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

import decomps
from decomps.core import registry
from decomps.core.tensors import tensors_in
from decomps.verify.calls import is_inexact

Function = Callable[..., Any]

# Patterns of the mutants that no test on a CPU can tell from the entry, with the reason.
EQUIVALENT = {
    r"drop (device|layout|pin_memory|non_blocking)$": "there is one device, and one layout",
    r"drop generator$": "with a generator the entry declines, and without one it has none",
    r"(empty|zero).* scale$": "the values are zeros, or undefined",
    r"aten\.embedding\.default drop": "only the backward uses it",
    r"_embedding_bag(_forward_only)?\.default drop (scale|sparse)": "only the backward uses it",
    r"_ctc_loss\.\w+ drop zero_infinity": "only the backward uses it",
    r"unique.* drop sorted$": "the result is always sorted",
    r"flash.* drop dropout_p|segment_reduce.* drop indices": "the kernel takes only the default",
    r"drop (unroll_dim|check_length)$|svd.* drop driver": "it changes no result",
    r"unique_dim.* drop return_": "the CPU's kernel always returns both",
    r"bin_edges.* drop (weight|density)": "it changes no result",
}


def _scaled(right: Function) -> Function:
    return lambda *args, **kwargs: tree_map_only(
        Tensor, lambda t: t * 1.001 if is_inexact(t) else t, right(*args, **kwargs)
    )


def _swapped(right: Function) -> Function:
    def wrong(*args: Any, **kwargs: Any) -> Any:
        outputs = right(*args, **kwargs)
        return type(outputs)([*outputs[1::-1], *outputs[2:]])

    return wrong


def _without(right: Function, place: int, argument: Any) -> Function:
    def wrong(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop(argument.name, None)
        if place < len(args) and not argument.kwarg_only:
            args = (*args[:place], argument.default_value, *args[place + 1 :])
        return right(*args, **kwargs)

    return wrong


def _declining(*_args: Any, **_kwargs: Any) -> None:
    raise decomps.Declined("spoiled")


def mutants(op: OpOverload) -> Iterator[tuple[str, Function]]:
    from tests.sampling import Maker, valid_calls

    right, first = registry.entries()[op].function, valid_calls(op, Maker())[0]
    outputs = registry.entries()[op](*first.args, **first.kwargs)
    if any(map(is_inexact, tensors_in(outputs))):
        yield "scale", _scaled(right)
    if isinstance(outputs, tuple | list) and len(outputs) > 1:
        yield "swap", _swapped(right)
    for place, argument in enumerate(op._schema.arguments):
        if argument.has_default_value():
            yield f"drop {argument.name}", _without(right, place, argument)
    yield "decline", _declining


@dataclasses.dataclass
class Campaign:
    """A pytest plugin that takes the place of the usual run."""

    pattern: str
    caught: int = 0
    missed: int = 0
    equivalent: int = 0

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        entries = registry.entries()
        for op in sorted((op for op in entries if re.search(self.pattern, str(op))), key=str):
            entry, tests = entries[op], _tests_of(op, session.items)
            assert not _any_fails(tests[:1]), f"{op} fails unspoiled"
            for kind, wrong in list(mutants(op)):
                if any(re.search(pattern, f"{op} {kind}") for pattern in EQUIVALENT):
                    self.equivalent += 1
                    continue
                entries[op] = dataclasses.replace(entry, function=wrong)
                is_caught = _any_fails(tests)
                entries[op] = entry
                self.caught, self.missed = self.caught + is_caught, self.missed + (not is_caught)
                if not is_caught:
                    print(f"missed: {op} {kind}", flush=True)
        return True


def _tests_of(op: OpOverload, items: list[Any]) -> list[Any]:
    """Those that take the op as a parameter. A graph's listing or size proves no value right."""
    own = [i for i in items if getattr(i, "callspec", None) and i.callspec.params.get("op") is op]
    return [item for item in own if not re.search("budget|traces|has_a_fault", item.name)]


def _any_fails(tests: list[Any]) -> bool:
    return any(report.failed for test in tests for report in runtestprotocol(test, log=False))


def main(pattern: str = "") -> int:
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)  # torch logs every invalid call that a meta refuses
    campaign = Campaign(pattern)
    files = ["tests/test_entries.py", "tests/test_invalid.py", "tests/ops/aten/random"]
    pytest.main(["--all", "-qs", "--tb=no", "-W", "ignore", *files], plugins=[campaign])
    total = campaign.caught + campaign.missed
    share = campaign.caught / max(total, 1)
    print(
        f"caught {campaign.caught} of {total} ({share:.1%}); {campaign.equivalent} are equivalent"
    )
    return int(share < 0.99)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
