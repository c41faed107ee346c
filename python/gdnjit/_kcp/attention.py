"""Causal softmax attention across ranks, for the other layers of a hybrid model.

A rank fetches the keys and values that its queries may see. Each run of consecutive tokens then
attends to its own document's, in calls of torch's attention that store no matrix of scores.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention

from .calls import outside_graphs
from .context import Context
from .fetch import FetchPlan, fetch
from .spans import Spans, locate

#: The queries of a call with a mask. Such a call computes a hidden triangle of this size.
_BLOCK = 1024


class AttentionPlan:
    """The fetched keys lie in stretches, within which the keys of runs overlap."""

    def __init__(self, ctx: Context, window: int | None) -> None:
        part = ctx.partition
        order = part.runs.start.argsort()
        order = order[part.runs.rank[order].argsort(stable=True)]
        runs = part.runs[order]
        first = part.edges[locate(part.edges, runs.start)]
        if window is not None:
            first = torch.maximum(first, runs.start - window + 1)
        known = runs.end.roll(1) * (runs.rank == runs.rank.roll(1)) * (torch.arange(len(runs)) > 0)
        wanted = Spans(runs.rank, torch.maximum(first, known), runs.end)
        self.keys = FetchPlan(ctx, wanted)

        is_own = runs.rank == ctx.rank
        first, is_new = first[is_own], (first >= known)[is_own]
        stretch = is_new.cumsum(0) - 1
        origin, lengths = first[is_new][stretch], wanted.lengths[is_own]
        sizes = lengths.new_zeros(int(is_new.sum())).index_add_(0, stretch, lengths)
        self.stretches: list[int] = sizes.tolist()
        table = torch.stack([stretch, first - origin, runs.end[is_own] - origin], 1)
        #: For each run of the shard: its stretch, and where its keys start and end in that.
        self.reaches: list[list[int]] = table[order[is_own].argsort()].tolist()
        self.runs: list[int] = part.runs.of(ctx.rank).lengths.tolist()


@outside_graphs
def attend(
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    layer: Hashable,
    scale: float | None,
    window: int | None,
    dropout: float,
) -> Tensor:
    """The tensors are [1, heads, T, size], and the result is [1, T, heads, size].

    A query sees at most `window` tokens, with its own. All ranks must be at the same `layer`.
    """
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (t.to(torch.get_autocast_dtype(q.device.type)) for t in (q, k, v))
    plan, size = ctx.plan(AttentionPlan, window), v.shape[3]
    rows = fetch(ctx, plan.keys, ("attention", layer), [t[0].transpose(0, 1) for t in (k, v)])
    k, v = (t.transpose(0, 1)[None] for t in rows)
    if not plan.runs:
        # The other ranks wait for this one in the backward of the exchange.
        return (q[..., :1] + k.sum() + v.sum()).expand(-1, -1, -1, size).transpose(1, 2)

    options = {"scale": q.shape[3] ** -0.5 if scale is None else scale, "dropout_p": dropout}
    # The fused kernels want one size for all three, and zeros change no product.
    widest = max(size, q.shape[3])
    q, k, v = (pad(t, (0, widest - t.shape[3])) if t.shape[3] < widest else t for t in (q, k, v))
    # A slice's backward writes a gradient for all of its tensor, but a split's does not.
    keys, values = k.split(plan.stretches, 2), v.split(plan.stretches, 2)
    outputs = []
    for queries, (stretch, start, end) in zip(q.split(plan.runs, 2), plan.reaches, strict=True):
        seen = keys[stretch][:, :, start:end], values[stretch][:, :, start:end]
        outputs += _attend_run(queries, *seen, window, options)
    return torch.cat([o.transpose(1, 2)[..., :size] for o in outputs], 1)


def _attend_run(q: Tensor, k: Tensor, v: Tensor, window: int | None, options: Any) -> list[Tensor]:
    """The queries are those of the last of the tokens. The output comes in pieces."""
    count, total = q.shape[2], k.shape[2]
    window = min(window or total, total)
    if window == count == total:
        return [_call(q, k, v, is_causal=True, **options)]
    if window == total and has_causal_offsets(q):
        # Given the true sizes, its constructor would allocate a matrix of them.
        bias = causal_lower_right(1, 1)
        bias.seq_len_q, bias.seq_len_kv = count, total
        return [_call(q, k, v, attn_mask=bias, **options)]

    outputs, end = [], total - count
    for block in q.split(_BLOCK, 2):
        start, end = max(0, end - window + 1), end + block.shape[2]
        # With the queries reversed, an entry depends on its row plus its column, so the mask can
        # be a view of one vector.
        diagonals = q.new_full((block.shape[2] + end - start - 1,), -torch.inf)
        diagonals[max(0, end - start - window) : end - start] = 0
        mask = diagonals.as_strided((block.shape[2], end - start), (1, 1))
        seen = k[:, :, start:end], v[:, :, start:end]
        mask = mask if q.is_cpu else mask.contiguous()
        outputs.append(_call(block.flip(2), *seen, attn_mask=mask, **options).flip(2))
    return outputs


def has_causal_offsets(q: Tensor) -> bool:
    """Whether torch's kernels can start the causal diagonal at a later key."""
    return q.is_cuda


def _call(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    groups, is_masked = q.shape[1] // k.shape[1], type(options.get("attn_mask")) is Tensor
    # Of a GPU's fused kernels only flash attention shares keys between heads.
    if groups > 1 and q.is_cuda and (q.dtype == torch.float32 or q.shape[3] > 256 or is_masked):
        k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
    return scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] > k.shape[1], **options)
