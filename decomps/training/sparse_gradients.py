"""Sparse gradients, as dense ones together with the rows that they name.

For most optimizers a dense gradient leads to the same step. `SparseAdam` leaves the other rows
alone, moments included, so it must know which rows were looked up.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer, SparseAdam

from decomps.blocks.indexing import count
from decomps.training.errors import TrainingError

_ROWS = "rows_with_gradients"


class SparseLookups:
    """Each lookup reads its own leaf, whose gradient tells whether the loss depends on it."""

    def __init__(self, tables: Iterable[Tensor]) -> None:
        self._uses: dict[Tensor, list[tuple[Tensor, Tensor, int | None]]] = {t: [] for t in tables}

    def __call__(self, look_up: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        """For `F.embedding` and `F.embedding_bag`."""
        indices, table, *rest = args
        if kwargs.get("sparse") and table in self._uses:
            leaf = table.detach().requires_grad_()
            self._uses[table].append((leaf, indices, kwargs.get("padding_idx")))
            table = leaf
        return look_up(indices, table, *rest, **kwargs | {"sparse": False})

    def assign_gradients(self, tracks_rows: bool) -> set[Tensor]:
        """After the backward pass: give each table its gradient, and perhaps its rows.

        Returns the tables whose gradient would be sparse in eager.
        """
        sparse = set()
        for table, uses in self._uses.items():
            if tracks_rows and table.grad is not None:
                advice = "give it only the weights of embeddings with sparse=True"
                raise TrainingError(f"SparseAdam does not support dense gradients: {advice}")
            if used := [use for use in uses if use[0].grad is not None]:
                if table.grad is None:
                    sparse.add(table)
                table.backward(sum(leaf.grad for leaf, _, _ in used))  # type: ignore[misc]
                if tracks_rows:
                    counts = sum(_counts(table.shape[0], *use[1:]) for use in used)
                    setattr(table, _ROWS, counts[:, None] > 0)  # type: ignore[index]
        return sparse


def _counts(rows: int, indices: Tensor, padding_idx: int | None) -> Tensor:
    flat = indices.flatten().long()
    return count(
        rows, flat if padding_idx is None else flat.where(flat != padding_idx % rows, rows)
    )


class MaskedAdam(SparseAdam):
    """`SparseAdam`, on dense gradients. Its `eps` is not scaled by the bias correction."""

    @Optimizer.profile_hook_step
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    _step(parameter, parameter.grad, self.state[parameter], group)

    step.hooked = True  # type: ignore[attr-defined]


def _step(table: Tensor, gradient: Tensor, slots: dict[str, Any], group: dict[str, Any]) -> None:
    if not slots:
        slots["step"] = 0
        slots["exp_avg"], slots["exp_avg_sq"] = torch.zeros_like(table), torch.zeros_like(table)
    is_named = getattr(table, _ROWS, None)
    if is_named is None:  # the trial that finds the first slots
        is_named = torch.ones_like(table, dtype=torch.bool)
    gradient = -gradient if group.get("maximize") else gradient
    slots["step"] = step = slots["step"] + 1
    first, second = group["betas"]
    for name, new, beta in (("exp_avg", gradient, first), ("exp_avg_sq", gradient**2, second)):
        slots[name] = torch.where(is_named, slots[name].lerp(new, 1 - beta), slots[name])
    rate = group["lr"] * (1 - second**step) ** 0.5 / (1 - first**step)
    change = slots["exp_avg"] / (slots["exp_avg_sq"].sqrt() + group["eps"]) * rate
    table.sub_(torch.where(is_named, change, 0))
