"""A program as text, with its weights and the inputs of several calls."""

import dataclasses
import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

Values = dict[str, Tensor]
_NAMESPACE = {"torch": torch, "F": torch.nn.functional, "math": math}


def evaluate(expression: str, values: Values) -> Tensor:
    """In eager, but without the compilation that `torch.cond` makes there."""
    branch = "(lambda test, then, otherwise, args: (then if test else otherwise)(*args))"
    return eval(expression.replace("torch.cond", branch), _NAMESPACE | values)


@dataclasses.dataclass(frozen=True)
class Program:
    statements: dict[str, str]
    """An expression for each name, in order."""
    outputs: list[str]
    weights: Values
    calls: list[Values]
    """The first is the example for export. A size that differs between calls is dynamic."""

    def evaluate(self, call: Values) -> Values:
        """Every value, in eager."""
        values = call | self.weights
        for name, expression in self.statements.items():
            values[name] = evaluate(expression, values)
        return values

    def pruned(self) -> "Program":
        """Without the statements, weights and inputs that no output needs."""
        needed = set(self.outputs)
        for name, expression in reversed(self.statements.items()):
            needed.update(re.findall(r"\w+", expression) if name in needed else ())

        def kept(named: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in named.items() if name in needed}

        calls = [kept(call) for call in self.calls]
        return Program(kept(self.statements), self.outputs, kept(self.weights), calls)

    def dynamic_sizes(self) -> list[dict[int, int]]:
        """For each input, the largest size of each dynamic dimension."""
        shapes = ([call[name].shape for call in self.calls] for name in self.calls[0])
        return [
            {d: max(sizes) for d, sizes in enumerate(zip(*each, strict=True)) if len({*sizes}) > 1}
            for each in shapes
        ]

    def source(self) -> str:
        """A class `Model`, which takes its weights as keywords."""
        lines = [f"{name} = self.{name}" for name in self.weights]
        lines += [f"{name} = {expression}" for name, expression in self.statements.items()]
        return "\n".join(
            [
                "class Model(torch.nn.Module):",
                "    def __init__(self, **weights):",
                "        super().__init__()",
                "        for name, weight in weights.items():",
                "            self.register_buffer(name, weight)",
                "",
                f"    def forward(self, {', '.join(self.calls[0])}):",
                *(f"        {line}" for line in lines),
                f"        return [{', '.join(self.outputs)}]",
            ]
        )

    def export(self) -> ExportedProgram:
        exec(self.source(), namespace := dict[str, Any](_NAMESPACE))
        shapes = [{d: Dim.AUTO(max=n) for d, n in each.items()} for each in self.dynamic_sizes()]
        model, example = namespace["Model"](**self.weights), tuple(self.calls[0].values())
        return torch.export.export(model, example, dynamic_shapes=shapes)
