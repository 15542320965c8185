"""The grouped product that expert layers trace to, for every dtype but bfloat16."""

from torch import Tensor

from decomps.blocks.groups import grouped_matmul, grouped_outer_products
from decomps.core.registry import decomposition
from metas import checks


def _check(input: Tensor, weight: Tensor, offs: Tensor) -> None:
    checks.rank("input", input, 2)
    checks.rank("offs", offs, 1)
    checks.shape("weight", weight, (offs.shape[0], input.shape[1], weight.shape[-1]))
    checks.dtype("offs", offs, checks.INDICES)
    checks.same_dtype(input=input, weight=weight)


@decomposition("transformers.grouped_mm_fallback", upcast=False)
def grouped_mm(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    """`input[start:end] @ weight[expert]`, where `offs` ends the rows of each expert."""
    _check(input, weight, offs)
    return grouped_matmul(input, weight, offs)


@decomposition("transformers.grouped_mm_fallback_backward", upcast=False)
def grouped_mm_backward(
    input: Tensor, weight: Tensor, offs: Tensor, grad_output: Tensor
) -> tuple[Tensor, Tensor]:
    _check(input, weight, offs)
    checks.shape("grad_output", grad_output, (input.shape[0], weight.shape[2]))
    checks.same_dtype(input=input, grad_output=grad_output)
    grad_input = grouped_matmul(grad_output, weight.transpose(1, 2), offs)
    return grad_input, grouped_outer_products(input, grad_output, offs)
