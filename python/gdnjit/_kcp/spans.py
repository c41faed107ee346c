"""Tables of intervals, in which every plan is written.

Nothing here loops over ranks or intervals in Python: a batch may have a million of them. All
tensors are int64 and on the host.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def get_offsets(lengths: Tensor) -> Tensor:
    """Where each of `lengths` starts when they are laid end to end, and then their sum."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def unroll(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """For all the numbers in all the intervals: which interval it is in, and the number."""
    lengths = end - start
    which = torch.repeat_interleave(lengths)
    return which, torch.arange(len(which)) + (end - lengths.cumsum(0))[which]


def locate(edges: Tensor, items: Tensor) -> Tensor:
    """The index of the last of the sorted `edges` that is not after each item."""
    return torch.searchsorted(edges, items, right=True) - 1


@dataclass(frozen=True, eq=False)
class Spans:
    """Intervals of items, such as tokens, each with a rank.

    A rank keeps its intervals' items as the rows of one tensor, in the order of the table.
    """

    rank: Tensor
    start: Tensor
    end: Tensor
    #: How many rows of zeros come before each interval's.
    gap: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, index: Tensor) -> "Spans":
        if index.dtype == torch.bool:
            index = index.nonzero()[:, 0]
        gap = None if self.gap is None else self.gap[index]
        return Spans(self.rank[index], self.start[index], self.end[index], gap)

    @staticmethod
    def join(tables: "list[Spans]") -> "Spans":
        gaps = [torch.zeros_like(t.rank) if t.gap is None else t.gap for t in tables]
        columns = zip(*((t.rank, t.start, t.end) for t in tables), strict=True)
        rank, start, end = map(torch.cat, columns)
        return Spans(rank, start, end, torch.cat(gaps))

    @property
    def lengths(self) -> Tensor:
        return self.end - self.start

    def of(self, rank: int) -> "Spans":
        return self[self.rank == rank]

    def count_items(self, world_size: int) -> Tensor:
        """For each rank."""
        return self.rank.new_zeros(world_size).index_add_(0, self.rank, self.lengths)

    def list_items(self) -> Tensor:
        """The item in each row, or -1 in a row of zeros."""
        if self.gap is None:
            return unroll(self.start, self.end)[1]
        which, items = unroll(self.start - self.gap, self.end)
        return items.masked_fill_(items < self.start[which], -1)

    def scale(self, factor: int) -> "Spans":
        """Makes `factor` items of each one."""
        gap = None if self.gap is None else self.gap * factor
        return Spans(self.rank, self.start * factor, self.end * factor, gap)

    # The rest is for intervals that have no gaps, are not empty and do not overlap.

    @cached_property
    def _order(self) -> Tensor | None:
        return self.start.argsort() if (self.start.diff() < 0).any() else None

    def sort(self) -> "Spans":
        return self if self._order is None else self[self._order]

    def find(self, items: Tensor) -> Tensor:
        """The index of the interval that holds each item."""
        if self._order is None:
            return locate(self.start, items)
        return self._order[locate(self.start[self._order], items)]

    def merge(self) -> "Spans":
        """Joins each interval to the one before it in the table, if it goes on with that one."""
        is_first = torch.ones(len(self), dtype=torch.bool)
        is_first[1:] = (self.rank[1:] != self.rank[:-1]) | (self.start[1:] != self.end[:-1])
        firsts = self[is_first]
        return Spans(firsts.rank, firsts.start, self.end[is_first.roll(-1)])

    def cut(self, edges: Tensor) -> "Spans":
        """Splits intervals at `edges`, which ascend from the first item to past the last."""
        which, edge = unroll(locate(edges, self.start), torch.searchsorted(edges, self.end))
        start = torch.maximum(self.start[which], edges[edge])
        return Spans(self.rank[which], start, torch.minimum(self.end[which], edges[edge + 1]))
