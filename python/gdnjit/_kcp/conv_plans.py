"""Which rows the convolution fetches.

A rank convolves its shard in place. Each run of consecutive tokens is a sequence there, whose
initial state is its halo: the W - 1 rows before it, from however many ranks hold them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .context import Context
from .partition import CONV_LEAF, cut_documents
from .route import Route
from .spans import Spans, get_offsets, locate, unroll


class ForwardPlan:
    def __init__(self, ctx: Context) -> None:
        runs = ctx.partition.runs
        self.halos, self.cu_seqlens = _get_halos(ctx, runs), ctx.pack(runs)
        self.route = Route(runs, self.halos, ctx.place)


@dataclass(frozen=True)
class Section:
    """Sequences among the fetched rows of x and dy."""

    halos: slice
    rows: slice
    cu_seqlens: Tensor

    def __bool__(self) -> bool:
        return self.rows.start < self.rows.stop


class BackwardPlan:
    """One exchange of x and dy, for three purposes.

    `halos` serve the shard, as in the forward.

    The last W - 1 rows of dx before a cut need the W - 1 tokens after it. Their owner fetches those
    and computes the rows again, whole, in short sequences: the `patches`. Adding another rank's
    terms to its own would round twice.

    An exact gradient of the filter needs each leaf on one rank. If a cut falls inside a leaf, the
    `leaves` are copied together. Otherwise they are None, and the shard serves.
    """

    def __init__(self, ctx: Context, needs_leaves: bool) -> None:
        part = ctx.partition
        runs = part.runs
        self._ctx, self._fetched, self._count = ctx, list[Spans](), 0
        self.halos = self._fetch(ctx.plan(ForwardPlan).halos)

        reach = get_reach(ctx)
        document = locate(part.edges, runs.start)
        after = torch.minimum(runs.end + reach, part.edges[document + 1])
        is_cut = runs.end < after
        tails = Spans(runs.rank, torch.maximum(runs.start, runs.end - reach), runs.end)
        patches = Spans(runs.rank, tails.start, after)[is_cut]
        self.patches = self._fetch_section(patches)

        is_own = runs.rank == ctx.rank
        counts = tails.lengths[is_own & is_cut]
        ends = runs.lengths[is_own].cumsum(0)[is_cut[is_own]]
        starts = get_offsets(patches.of(ctx.rank).lengths)[:-1]
        #: The rows of dx that are replaced, and the rows of the patches that replace them.
        self.stale_rows = ctx.place.upload(unroll(ends - counts, ends)[1])
        self.fresh_rows = ctx.place.upload(unroll(starts, starts + counts)[1])

        self.leaves: Section | None = None
        if needs_leaves and ((runs.start - part.edges[document]) % CONV_LEAF).any():
            leaves = part.assign(cut_documents(part.edges, CONV_LEAF))
            self.leaves = self._fetch_section(leaves.merge().cut(part.edges))
        self.route = Route(runs, Spans.join(self._fetched), ctx.place)
        del self._ctx, self._fetched

    def _fetch(self, spans: Spans) -> slice:
        own, first = spans.of(self._ctx.rank), self._count
        self._count += int(own.lengths.sum()) + (0 if own.gap is None else int(own.gap.sum()))
        self._fetched.append(spans)
        return slice(first, self._count)

    def _fetch_section(self, sequences: Spans) -> Section:
        halos = self._fetch(_get_halos(self._ctx, sequences))
        return Section(halos, self._fetch(sequences), self._ctx.pack(sequences))


def get_reach(ctx: Context) -> int:
    """The rows of a halo."""
    assert ctx.conv_kernel_size is not None
    return ctx.conv_kernel_size - 1


def _get_halos(ctx: Context, sequences: Spans) -> Spans:
    """Zeros stand for the rows before a document."""
    edges, reach = ctx.partition.edges, get_reach(ctx)
    count = (sequences.start - edges[locate(edges, sequences.start)]).clamp_(max=reach)
    return Spans(sequences.rank, sequences.start - count, sequences.start, reach - count)
