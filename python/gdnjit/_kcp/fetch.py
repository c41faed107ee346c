"""Copies rows to the ranks that read them, with autograd."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .calls import is_last_backward
from .context import Context, Turn, Turns
from .route import Route
from .spans import Spans
from .worker import Worker, perform, split


class FetchPlan:
    def __init__(self, ctx: Context, wanted: Spans) -> None:
        """A rank's `wanted` tokens ascend, and include its own."""
        runs = ctx.partition.runs
        self.route = route = Route(runs, wanted, ctx.place)
        #: The same messages in the other direction.
        self.back = back = copy.copy(route)
        back.send_rows, back.receive_rows = route.receive_rows, route.send_rows
        back.send_counts, back.receive_counts = route.receive_counts, route.send_counts
        tokens, own = (spans.of(ctx.rank).list_items() for spans in (wanted, runs))
        #: The fetched row for each row of the shard.
        self.own_rows = ctx.place.upload(torch.searchsorted(tokens, own))


def plan_whole_row(ctx: Context) -> FetchPlan:
    ranks = torch.arange(ctx.world_size)
    return FetchPlan(ctx, Spans(ranks, 0 * ranks, 0 * ranks + ctx.partition.edges[-1]))


def fetch(
    ctx: Context, plan: FetchPlan, label: Hashable, shards: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The rows of `shards` [T, ...] that this rank wants. All ranks must give one `label`."""
    return _Fetch.apply(ctx, plan, label, *shards)


class _Fetch(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, ctx: Context, plan: FetchPlan, label: Any, *shards: Tensor) -> Any:
        turn, route = ctx.plan(Turns).next, plan.route
        node.call = ctx, plan, label, turn
        received = _exchange(ctx, turn, route, (label, "forward"), shards)
        return tuple(
            Worker(ctx).fill(route, own.new_empty((route.count, *own.shape[1:])), own, others)
            for own, others in zip(shards, received, strict=True)
        )

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(node: Any, *d_fetched: Tensor) -> Any:
        ctx, plan, label, turn = node.call
        counts, gradients = plan.back.receive_counts, []
        received = _exchange(ctx, turn, plan.back, (label, "backward"), d_fetched)
        for own, others in zip(d_fetched, received, strict=True):
            total = own.index_select(0, plan.own_rows).float()
            # One rank's rows are distinct, so adding rank by rank fixes the order of each sum.
            for rows, terms in zip(
                plan.back.receive_rows.split(counts), others.split(counts), strict=True
            ):
                if len(rows):
                    total.index_add_(0, rows, terms.float())
            gradients.append(total.to(own.dtype))
        if is_last_backward():
            del node.call  # A loss that is kept must not keep the context.
        return None, None, None, *gradients


def _exchange(
    ctx: Context, turn: Turn, route: Route, label: Hashable, tensors: Sequence[Tensor]
) -> list[Tensor]:
    return split(perform(ctx, "", None, turn, _trade, route, label, tensors), tensors)


def _trade(worker: Worker, route: Route, label: Hashable, tensors: Sequence[Tensor]) -> Tensor:
    worker.stamp((label, [tensor[:0] for tensor in tensors]), [])
    return worker.exchange(route, tensors, keep=True)
