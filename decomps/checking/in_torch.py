"""Whether a program that `lower` returned gives the original's outputs, in torch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from decomps.checking.on_runtime import draws_random_numbers, outputs_of, precision_of
from decomps.checking.running import ModelRun
from decomps.core import selection
from decomps.passes.legalize.dtypes import substitutes_for
from decomps.verify import comparison
from decomps.verify.comparison import Results
from decomps.verify.rounding import EAGER, Rounding


def as_the_target_takes(values: Any, table: Mapping[Any, Any]) -> Any:
    """Inputs or outputs, in the dtypes that lowering gives them."""
    options = selection.options_of(table)
    target = options.target

    def convert(tensor: Tensor) -> Tensor:
        if tensor.is_complex() and not options.keeps_complex_signature:
            tensor = torch.view_as_real(tensor.resolve_conj())
        if target is None or tensor.is_complex():
            return tensor
        return tensor.to(
            substitutes_for(target.dtypes, [tensor.dtype]).get(tensor.dtype, tensor.dtype)
        )

    return tree_map_only(Tensor, convert, values)


def differences(
    lowered: ExportedProgram, original: ModelRun, table: Mapping[Any, Any]
) -> dict[str, str]:
    """`original` must have run in eager. Of random numbers, only shapes and dtypes count."""
    args, kwargs = as_the_target_takes((original.args, original.kwargs), table)
    got = ModelRun(lowered.module(), args, kwargs, backward=False).in_eager()

    def rerun(rounding: Rounding = EAGER) -> Results:
        return as_the_target_takes(outputs_of(original.as_reference(rounding, table)), table)

    want = rerun()
    if selection.options_of(table).target is not None:  # strides mean nothing to a runtime
        got, want = tree_map_only(Tensor, Tensor.contiguous, (got, want))
    (found,) = comparison.differences([got], want, rerun, precision_of(lowered))
    is_drawn = draws_random_numbers(lowered)
    return {
        name: text for name, text in found.items() if not (is_drawn and "values differ" in text)
    }
