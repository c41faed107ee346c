"""Shares out the heads of documents that may not be cut into segments.

The key heads are cut into parts, and the parts are laid end to end, as further documents of a
batch with fewer heads. The delta rule then moves and walks that batch as it does any other.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .context import Context
from .partition import Partition
from .spans import Spans
from .worker import Worker

#: Nearly every row has to travel, so the busiest rank must be left at most this much of its work.
_WORTHWHILE = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class _Stack(Partition):
    #: The rank that computes each document.
    computers: Tensor

    def assign(self, edges: Tensor) -> Spans:
        return Spans(self.computers, edges[:-1], edges[1:])


class HeadPlan:
    """A team has a rank for each part. Several teams share out the documents."""

    def __init__(self, ctx: Context, heads: int) -> None:
        part = ctx.partition
        self.heads, self.width = heads, -(-heads // ctx.world_size)
        #: Of each part. The last may overlap the one before it, so that all are equally wide.
        self.firsts = [min(first, heads - self.width) for first in range(0, heads, self.width)]
        #: That of the stacked batch, or None if each document stays with one rank.
        self.ctx: Context | None = None
        edges, parts = part.edges, len(self.firsts)
        self.own = ctx.rank % parts
        if part.segment is not None or parts == 1 or len(part.runs) < len(edges):
            return
        teams, tokens = ctx.world_size // parts, edges[-1]
        team = (edges[:-1] + edges[1:]) // 2 * teams // tokens
        busiest = int(Spans(team, edges[:-1], edges[1:]).count_items(teams).max())
        if busiest * self.width > _WORTHWHILE * max(part.loads) * heads:
            return

        numbers = torch.arange(parts)[:, None]
        runs, offsets = part.runs, numbers * tokens
        starts, ends = ((offsets + column).flatten() for column in (runs.start, runs.end))
        boundaries = torch.cat([edges[:1], (offsets + edges[1:]).flatten()])
        shards, computers = Spans(runs.rank.repeat(parts), starts, ends), team * parts + numbers
        stack = _Stack(boundaries, ctx.world_size, "explicit", None, shards, computers.flatten())
        self.ctx = replace(ctx, partition=stack)
        vars(self.ctx)["place"] = ctx.place  # A stream then waits for the tables of both.

    def select(self, tensor: Tensor, dim: int, number: int, skip: int = 0) -> Tensor:
        """What belongs to a part, but for its first `skip` key heads."""
        size = tensor.shape[dim] // self.heads
        return tensor.narrow(dim, (self.firsts[number] + skip) * size, (self.width - skip) * size)


class Heads:
    """Turns a rank's tensors into those of the stacked batch, or leaves them if there is none."""

    def __init__(self, worker: Worker, heads: int) -> None:
        self._worker, self._plan = worker, worker.ctx.plan(HeadPlan, heads)
        #: The views of the caller's results, each with the view that is computed in its place.
        self._results: list[tuple[Tensor, Tensor]] = []

    def stack(self, shard: Tensor, is_result: bool = False) -> Tensor:
        """From [1, T, heads, ...] to [1, parts * T, a part's heads, ...]."""
        plan = self._plan
        if plan.ctx is None:
            return shard
        parts = [plan.select(shard[0], 1, number) for number in range(len(plan.firsts))]
        stacked = self._worker.take((len(parts), *parts[0].shape), shard.dtype)
        if is_result:
            self._results += zip(parts, stacked, strict=True)
        else:
            self._copy(list(zip(stacked, parts, strict=True)))
        return stacked.flatten(0, 1)[None]

    def narrow(self, parameter: Tensor | None) -> Tensor | None:
        if self._plan.ctx is None or parameter is None:
            return parameter
        own = self._plan.select(parameter, 0, self._plan.own)
        aligned = self._worker.take(own.shape, own.dtype)
        self._copy([(aligned, own)])
        return aligned

    def narrow_share(self, share: Tensor, dim: int) -> Tensor:
        """Of a parameter's gradient. A head that two parts have counts in the first."""
        plan = self._plan
        if plan.ctx is None:
            return share
        own = self._worker.take(plan.select(share, dim, plan.own).shape, share.dtype)
        self._worker.do(Tensor.zero_, own)
        fresh = plan.select(share, dim, plan.own, plan.own * plan.width - plan.firsts[plan.own])
        self._results.append((fresh, own.narrow(dim, -fresh.shape[dim], fresh.shape[dim])))
        return own

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, the worker follows the stacked batch. Then the caller's results are filled."""
        ctx = self._worker.ctx
        self._worker.ctx = self._plan.ctx or ctx
        yield
        self._worker.ctx = ctx
        self._copy(self._results)

    def _copy(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        for target, source in pairs:
            self._worker.do(Tensor.copy_, target, source)
