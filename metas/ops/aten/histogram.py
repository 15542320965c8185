"""Histograms."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.registry import meta


def _check_histogram(
    self: Tensor, counts: Sequence[Size], range: Sequence[float] | None, weight: Tensor | None
) -> None:
    if range is None:
        checks.kernel_dtype("self", self)
    require(self.ndim >= 2, "self must be at least 2-D")
    require(len(counts) == self.shape[-1], "bins must have one element for each coordinate")
    for count in counts:
        require(count > 0, "bins must give at least one bin")
    require(
        range is None or len(range) == 2 * len(counts), "range must have two bounds a coordinate"
    )
    checks.same_dtype(self=self, weight=weight)
    if weight is not None:
        checks.shape("weight", weight, self.shape[:-1])


@meta("aten._histogramdd_bin_edges")
def bin_edges(self: Tensor, bins: Sequence[int], **options: Any) -> list[Tensor]:
    _check_histogram(self, bins, options.get("range"), None)
    return [self.new_empty(count + 1) for count in bins]


@meta("aten._histogramdd_from_bin_cts")
def histogram_by_counts(self: Tensor, bins: Sequence[Size], **options: Any) -> Tensor:
    _check_histogram(self, bins, options.get("range"), options.get("weight"))
    return self.new_empty(bins)


@meta("aten._histogramdd_from_bin_tensors")
def histogram_by_edges(
    self: Tensor, bins: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    for edges in bins:
        checks.rank("bins", edges, 1)
        checks.same_dtype(self=self, bins=edges)
    return histogram_by_counts(self, [edges.shape[0] - 1 for edges in bins], weight=weight)


@meta("aten.histogram.bin_ct", "aten.histogram.bins_tensor")
def histogram(self: Tensor, bins: Tensor | int = 100, **options: Any) -> tuple[Tensor, Tensor]:
    points, weight = self.new_empty((self.numel(), 1)), options.get("weight")
    if weight is not None:
        checks.shape("weight", weight, self.shape)
        weight = weight.new_empty(self.numel())
    edges = [bins] if isinstance(bins, Tensor) else bin_edges(points, [bins], **options)
    return histogram_by_edges(points, edges, weight=weight), self.new_empty(edges[0].shape)
