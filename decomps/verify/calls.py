"""One call of an op, seen as a function of its tensors."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from decomps.core.randomness import draws
from decomps.core.tensors import tensors_in
from metas.checks import INEXACT


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_plain(tensor: Tensor) -> bool:
    """Whether its storage holds its values as they are."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_lazy = tensor._is_zerotensor() or tensor.is_conj() or tensor.is_neg()
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_dense and not is_lazy


def storage_of(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def exact_copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy with the same strides and offset, which `clone` does not promise."""
    tensor = tensor.detach()
    if not is_plain(tensor):
        return tensor.to(dtype) if dtype and dtype != tensor.dtype else tensor.clone()
    whole = storage_of(tensor).to(dtype or tensor.dtype, copy=True)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclasses.dataclass(frozen=True)
class Call:
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def draws(self) -> bool:
        return draws(self.op, self.args, self.kwargs)

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Call":
        supply = iter(tensors)
        return Call(
            self.op, *tree_map_only(Tensor, lambda _: next(supply), (self.args, self.kwargs))
        )

    def __call__(self, *tensors: Tensor) -> Any:
        call = self.with_tensors(tensors)
        return self.op(*call.args, **call.kwargs)

    def widened(self, dtype: torch.dtype) -> "Call":
        """The same call on copies, with `dtype` in place of every narrower floating type."""

        def convert(value: Any) -> Any:
            if isinstance(value, Tensor):
                return exact_copy(value, convert(value.dtype))
            is_floating = isinstance(value, torch.dtype) and value in INEXACT
            return torch.promote_types(value, dtype) if is_floating else value

        return Call(self.op, *tree_map(convert, (self.args, self.kwargs)))

    def __str__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, Tensor):
                return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(show, value))}]"
            return repr(value)

        shown = [*map(show, self.args), *(f"{k}={show(v)}" for k, v in self.kwargs.items())]
        name = self.op if hasattr(self.op, "_schema") else getattr(self.op, "__name__", self.op)
        return f"{name}({', '.join(shown)})"
