"""Which rank holds which tokens of a packed batch, and which rank computes them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._checks import AUTO_SEGMENT, INTEGERS, Segment, check_segment, refuse
from .._modes import Mode
from .spans import Spans, get_offsets, locate, unroll

LAYOUTS = ("contiguous", "zigzag", "zigzag_per_document")
#: The tokens of a leaf of the convolution's gradients, as in CausalConv1dBackward.cpp.
CONV_LEAF = 256
#: A summary and its state weigh about as much as this many rows, with heads of 128.
_ROWS_PER_SUMMARY = 512


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """A packed batch, shared out over ranks. It is the same on all of them, and holds no group."""

    mode: ClassVar[Mode]
    #: The batch's boundaries, as int64 on the host.
    cu_seqlens: Tensor
    world_size: int
    #: One of the named layouts, or "explicit".
    layout: str
    #: The tokens of a segment. None is a whole document, and "auto" lets the cuts choose.
    segment: Segment
    shards: Spans

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {int(self.cu_seqlens[-1])} tokens, {self.layout} on "
            f"{self.world_size} ranks, segment={self.segment!r}>"
        )

    @property
    def fragments(self) -> Tensor:
        """Rows of (rank, start, end). A rank's tokens are in the order of its rows."""
        return torch.stack([self.shards.rank, self.shards.start, self.shards.end], dim=1)

    @property
    def token_counts(self) -> list[int]:
        """How many tokens each rank holds."""
        return self.shards.count_items(self.world_size).tolist()

    @property
    def loads(self) -> list[int]:
        """For how many tokens each rank computes the delta rule, unless heads are shared out."""
        with torch.device("cpu"):
            return self.segments.count_items(self.world_size).tolist()

    def token_indices(self, rank: int) -> Tensor:
        """The tokens that `rank` holds, in its order."""
        if not 0 <= take_integer("rank", rank) < self.world_size:
            raise refuse("rank", f"must be from 0 to {self.world_size - 1}, but is {rank}")
        with torch.device("cpu"):
            return self.shards.of(rank).list_items()

    @cached_property
    def edges(self) -> Tensor:
        """The boundaries of the documents that have tokens."""
        return self.cu_seqlens.unique_consecutive()

    @cached_property
    def runs(self) -> Spans:
        """The shards, as runs of one document's tokens."""
        return self.shards.merge().cut(self.edges)

    @cached_property
    def segments(self) -> Spans:
        """In the order of the batch, each with the rank that computes it."""
        if self.segment != "auto":
            return self.assign(cut_documents(self.edges, self.segment))
        cuts = len(self.runs) - (len(self.edges) - 1)
        if cuts * _ROWS_PER_SUMMARY <= self.edges[-1]:
            return self.runs.sort()
        share = int(self.edges[-1]) // self.world_size
        return self.assign(cut_documents(self.edges, max(share // 4, _ROWS_PER_SUMMARY)))

    def assign(self, edges: Tensor) -> Spans:
        """Gives a rank to each unit of work between `edges`. No bit depends on the choice."""
        start, end = edges[:-1], edges[1:]
        runs = self.runs[self.runs.find((start + end) // 2)]
        units = Spans(runs.rank, start, end)
        # The rank with a unit's midpoint takes it, unless most of the rows would have to move.
        in_place = torch.minimum(runs.end, end) - torch.maximum(runs.start, start)
        is_loose = 2 * in_place < units.lengths
        if not is_loose.any():
            return units

        # The loose units are poured, in order, into what room each rank has below a fair load.
        has_tokens = self.shards.count_items(self.world_size) > 0
        fair = -(-edges[-1] // has_tokens.sum())
        room = (fair - units[~is_loose].count_items(self.world_size)).clamp_(min=0) * has_tokens
        lengths = units.lengths[is_loose]
        middles = (lengths.cumsum(0) - (lengths + 1) // 2) * room.sum() // lengths.sum()
        rank = units.rank.masked_scatter(is_loose, locate(get_offsets(room), middles))
        return Spans(rank, start, end)


class PartitionDetKcp(Partition):
    """What `partition_det_kcp` gives."""

    mode = "det"


class PartitionKcp(Partition):
    """What `gdnjit.nondet.partition_kcp` gives."""

    mode = "nondet"


PARTITIONS: dict[Mode, type[Partition]] = {"det": PartitionDetKcp, "nondet": PartitionKcp}


def partition_kcp(
    mode: Mode,
    /,
    cu_seqlens: Sequence[int] | Tensor,
    world_size: int,
    layout: str = "contiguous",
    segment: Segment = "auto",
    *,
    fragments: Sequence[Sequence[int]] | Tensor | None = None,
    align: bool = False,
) -> Partition:
    """Shares a packed batch out over ranks. Every rank makes the same call, which sends nothing.

    Args:
        cu_seqlens: The boundaries of the whole batch's documents: a list, or a tensor on the CPU.
        layout: For W ranks, "contiguous" is W near-equal intervals. "zigzag" is 2 W of them, and
            rank r holds parts r and 2 W - 1 - r. "zigzag_per_document" does so in each document.
        segment: The tokens of a segment, a multiple of 64. "auto" is 4096 in the deterministic
            mode, and otherwise follows the cuts. With None, the ranks share out the heads.
        fragments: In place of a layout, rows of (rank, start, end) that cover each token once. A
            rank holds its fragments in the order of their rows.
        align: Moves each cut to the nearest edge of a segment, so that no row has to travel.
    """
    check_segment(segment)
    world_size = take_integer("world_size", world_size)
    if world_size < 1:
        raise refuse("world_size", f"must be at least 1, but is {world_size}")
    if segment is not None and segment != "auto":
        segment = int(segment)  # Ranks compare its text, which differs for NumPy's integers.
    length = AUTO_SEGMENT if segment == "auto" else segment

    with torch.device("cpu"):
        cu_seqlens = _take_boundaries(cu_seqlens)
        edges = cu_seqlens.unique_consecutive()
        if fragments is not None:
            if layout not in ("contiguous", "explicit"):
                raise refuse("fragments", f"cannot be given together with the layout {layout!r}")
            layout, shards = "explicit", _take_fragments(fragments, world_size, int(edges[-1]))
        elif layout in LAYOUTS:
            shards = _lay_out(layout, edges, world_size)
        else:
            raise refuse("layout", f"must be one of {LAYOUTS}, but is {layout!r}")
        if align and len(shards):
            allowed = cut_documents(edges, length)
            shards = Spans(shards.rank, _snap(shards.start, allowed), _snap(shards.end, allowed))
            shards = shards[shards.lengths > 0]
    return PARTITIONS[mode](
        cu_seqlens, world_size, layout, length if mode == "det" else segment, shards
    )


def cut_documents(edges: Tensor, length: int | None) -> Tensor:
    """`edges`, and an edge every `length` tokens from the start of each document."""
    if length is None:
        return edges
    counts = -(-edges.diff() // length)
    document, number = unroll(torch.zeros_like(counts), counts)
    return torch.cat([edges[document] + number * length, edges[-1:]])


def take_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"'{name}' must be an integer, but is {type(value).__name__}")
    return operator.index(value)


def _lay_out(layout: str, edges: Tensor, world_size: int) -> Spans:
    """Part p of P in a stretch of n tokens starts at token floor(p n / P)."""
    parts = world_size if layout == "contiguous" else 2 * world_size
    if layout != "zigzag_per_document":
        edges = edges[[0, -1]]
    # Only parts with tokens are listed: where there are fewer tokens than parts, one for each.
    counts = edges.diff().clamp(max=parts)
    stretch, number = unroll(torch.zeros_like(counts), counts)
    first, tokens = edges[stretch], edges.diff()[stretch]
    part = torch.where(tokens < parts, ((number + 1) * parts - 1) // tokens, number)
    rank = torch.minimum(part, 2 * world_size - 1 - part)
    return Spans(rank, first + part * tokens // parts, first + (part + 1) * tokens // parts)


def _snap(cuts: Tensor, edges: Tensor) -> Tensor:
    index = locate(edges, cuts).clamp_(max=len(edges) - 2)
    before, after = edges[index], edges[index + 1]
    return torch.where(cuts - before <= after - cuts, before, after)


def _take_integers(name: str, value: Any) -> Tensor:
    """A copy, so that the caller may reuse theirs."""
    if isinstance(value, Tensor) and not value.is_cpu:
        raise refuse(name, f"must be a list or on the CPU, but is on {value.device}")
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise refuse(name, f"must be a list or a tensor of integers: {error}") from None
    if tensor.dtype not in INTEGERS and tensor.numel():
        raise refuse(name, f"must hold int32 or int64, but holds {tensor.dtype}")
    return tensor.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def _take_boundaries(cu_seqlens: Any) -> Tensor:
    name = "cu_seqlens"
    edges = _take_integers(name, cu_seqlens)
    if edges.dim() != 1 or len(edges) == 0:
        raise refuse(name, f"must have the shape [N + 1], but has {list(edges.shape)}")
    if edges[0] != 0:
        raise refuse(name, f"must start at 0, but starts at {int(edges[0])}")
    if (i := _find_first(edges.diff() < 0)) is not None:
        before, after = edges[i : i + 2].tolist()
        raise refuse(name, f"must never decrease, but entry {i + 1} is {after} after {before}")
    if edges[-1] >= 2**31:
        raise refuse(name, f"must end below 2**31, but ends at {int(edges[-1])}")
    return edges


def _take_fragments(fragments: Any, world_size: int, tokens: int) -> Spans:
    name = "fragments"
    table = _take_integers(name, fragments)
    if table.numel() and (table.dim() != 2 or table.shape[1] != 3):
        raise refuse(name, f"must be rows of (rank, start, end), but is {list(table.shape)}")
    spans = Spans(*table.view(-1, 3).T.contiguous())
    for is_bad, rule in (
        ((spans.rank < 0) | (spans.rank >= world_size), f"a rank from 0 to {world_size - 1}"),
        ((spans.start < 0) | (spans.lengths < 0), "0 <= start <= end"),
        (spans.end > tokens, f"an end within the batch's {tokens} tokens"),
    ):
        if (i := _find_first(is_bad)) is not None:
            raise refuse(name, f"must have {rule}, but row {i} is {tuple(table[i].tolist())}")

    spans = spans[spans.lengths > 0]
    ordered = spans.sort()
    ends = torch.cat([torch.tensor([0]), ordered.end])
    starts = torch.cat([ordered.start, torch.tensor([tokens])])
    if (i := _find_first(starts != ends)) is not None:
        end, start = int(ends[i]), int(starts[i])
        if end < start:
            raise refuse(name, f"has a gap: no rank holds the tokens from {end} up to {start}")
        ranks = " and ".join(map(str, ordered.rank[i - 1 : i + 1].tolist()))
        raise refuse(name, f"has an overlap: token {start} is in fragments of ranks {ranks}")
    return spans


def _find_first(mask: Tensor) -> int | None:
    return int(mask.nonzero()[0]) if mask.any() else None
