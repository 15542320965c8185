"""Sequences that lie end to end, padded to a common length and packed again."""

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.blocks.indexing import add_rows, arange, floor_div, or_spare, take_rows
from metas.checks import Size


class Sequences:
    def __init__(self, lengths: Tensor, longest: Size, total: Size) -> None:
        raise_if_any(outside(lengths, longest + 1), "a length is negative or above the longest")
        self.lengths, self.total = lengths.long(), total
        self.places = arange(longest, lengths)
        self.exists = self.places < self.lengths[:, None]

    def _at(self, rows: Tensor) -> "Sequences":
        raise_if_any(self.exists & outside(rows, self.total), "a sequence lies outside the tensor")
        self.rows = or_spare(rows, self.exists, self.total)
        return self

    def starting_at(self, starts: Tensor) -> "Sequences":
        return self._at(starts.long()[:, None] + self.places)

    def in_pages(self, pages: Tensor, page_size: Size) -> "Sequences":
        """`pages` has a row of page numbers for each sequence."""
        page = pages.long().index_select(1, floor_div(self.places, page_size))
        return self._at(page * page_size + torch.remainder(self.places, page_size))

    def padded(self, packed: Tensor) -> Tensor:
        """From (total, ...) to (sequences, longest, ...), with zeros."""
        return take_rows(packed, self.rows)

    def packed(self, padded: Tensor) -> Tensor:
        return add_rows(self.total, self.rows.flatten(), padded.flatten(0, 1))
