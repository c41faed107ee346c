"""Where the delta rule's segments are computed, and where their summaries are folded.

A rank walks one packed row of pieces. A piece is a whole document, or one segment of a document
that is split over ranks. Only the latter have summaries.
"""

from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from .context import Context
from .route import Route
from .spans import Spans, get_offsets, locate


@dataclass(frozen=True)
class Run:
    """Consecutive pieces, which one launch summarises."""

    rows: slice
    cu_seqlens: Tensor
    #: Their places among the rank's summaries.
    summaries: slice


class RowPlan:
    """The part of the plan that does not depend on the heads."""

    def __init__(self, ctx: Context) -> None:
        part = ctx.partition
        segments, documents = part.segments, len(part.edges) - 1
        document = locate(part.edges, segments.start)
        changes = (segments.rank.diff() != 0) & (document.diff() == 0)
        is_split = document[1:][changes].bincount(None, documents)[document] > 0
        is_first = segments.start == part.edges[document]

        # The first segment of a document that is not split stands for all of it.
        last = part.edges[document + 1]
        pieces = Spans(segments.rank, segments.start, torch.where(is_split, segments.end, last))
        listed = (is_split | is_first).nonzero()[:, 0]
        # In the order of the shards, so that a shard with aligned cuts is the row of pieces.
        order = listed[part.runs.find(segments.start[listed]).argsort(stable=True)]
        self.pieces = pieces[order]
        self.has_past, self.has_future = ~is_first[order], self.pieces.end < last[order]

        self.cu_seqlens = ctx.pack(self.pieces)
        self.inward = Route(part.runs, self.pieces, ctx.place)
        self.outward = Route(self.pieces, part.runs, ctx.place)
        self.forward_runs = self._find_runs(ctx, self.has_future)
        self.backward_runs = self._find_runs(ctx, self.has_past)

    def _find_runs(self, ctx: Context, is_wanted: Tensor) -> list[Run]:
        is_own = self.pieces.rank == ctx.rank
        edges = get_offsets(self.pieces.lengths[is_own])
        runs, first, done = [], 0, 0
        for wanted, group in groupby(is_wanted[is_own].tolist()):
            count = len(list(group))
            if wanted:
                own = edges[first : first + count + 1]
                cu_seqlens = ctx.place.upload((own - own[0]).int())
                rows = slice(int(own[0]), int(own[-1]))
                runs.append(Run(rows, cu_seqlens, slice(done, done + count)))
                done += count
            first += count
        return runs


@dataclass(frozen=True)
class Sweep:
    """The routes of one direction's fold. A row is one head's matrix."""

    #: From the summaries that a rank has made, to the chains that it folds.
    summaries: Route
    #: From the folded chains, to the segments that wait for a state.
    states: Route
    #: From those, to all the rank's pieces. The others start from zero.
    spread: Route


class FoldPlan:
    """A chain is one head of one split document, and has a row for each of its segments.

    Chains are shared out by their length, so a rank folds about as many summaries as it makes,
    while there are enough chains. An item is `heads` times the number of a piece, plus a head.
    """

    def __init__(self, ctx: Context, heads: int) -> None:
        rows, place = ctx.plan(RowPlan), ctx.place
        past, future = rows.has_past, rows.has_future
        number = torch.arange(len(rows.pieces))
        pieces = Spans(rows.pieces.rank, number, number + 1)

        links = number[past | future]
        links = links[rows.pieces.start[links].argsort()]
        lengths = (future[links].logical_not().nonzero()[:, 0] + 1).diff(
            prepend=number.new_zeros(1)
        )
        lengths = lengths.repeat(heads)
        folders = ctx.partition.shards.rank.unique()
        share = (
            (lengths.cumsum(0) - (lengths + 1) // 2) * len(folders) // max(len(links) * heads, 1)
        )
        items = (links * heads + torch.arange(heads)[:, None]).flatten()
        chains = Spans(folders[share].repeat_interleave(lengths), items, items + 1)
        self.cu_seqlens = place.upload(get_offsets(lengths[folders[share] == ctx.rank]).int())

        def send(has_summary: Tensor, is_read: Tensor) -> Route:
            wanted = _blank(chains, is_read[links].repeat(heads))
            return Route(pieces[has_summary].scale(heads), wanted, place)

        def sweep(has_summary: Tensor, needs_state: Tensor) -> Sweep:
            waiting = pieces[needs_state].scale(heads)
            spread = Route(waiting, _blank(pieces, needs_state).scale(heads), place)
            return Sweep(send(has_summary, has_summary), Route(chains, waiting, place), spread)

        self.transitions = send(future, past & future)
        self.forward, self.backward = sweep(future, past), sweep(past, future)


def _blank(spans: Spans, is_kept: Tensor) -> Spans:
    """Puts zeros in the rows of the other intervals."""
    lengths = spans.lengths * is_kept
    return Spans(spans.rank, spans.start, spans.start + lengths, spans.lengths - lengths)
