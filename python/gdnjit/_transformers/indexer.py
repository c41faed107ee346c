"""Keeps samples apart in sparse attention, whose indexer picks the keys of each query.

An indexer scores groups of consecutive tokens. A query gets the best of the groups that are
complete, and the tokens since. So a sample's groups must count from its own first token.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils

from .._checks import refuse
from .caches import find_cache
from .kernels import take
from .masks import is_2d
from .rebinding import rebind
from .samples import KEYWORD, Samples


def read_counts(counts: Any) -> Tensor:
    """The 2D mask of which an indexer's is the running sum, after a static cache's free places."""
    if not is_2d(counts) or counts.is_floating_point() or counts.dtype == torch.bool:
        raise refuse("attention_mask", "must hold running sums [B, 1 + keys] for indexed attention")
    keys = counts.shape[1] - 1
    places = torch.arange(keys, device=counts.device) - counts[0, 0]
    return counts.diff().index_select(1, places.clamp(max=keys - 1)) * (places < keys)


def make_mask(config: Any, samples: Samples | None, embeds: Tensor, flags: Any, cache: Any) -> Any:
    """Of each row's last sample, which is what a cache goes on with."""
    if samples is not None:
        flags = samples.numbers == samples.numbers[:, -1:]
        flags = flags if samples.real is None else flags & samples.real
        may_lack_keys = not getattr(config, "index_kpool_always_select_tail", True)
        if samples.most is not None and may_lack_keys and config._attn_implementation == "eager":
            problem = "is 'eager', which shows all samples to a query that has no key; use 'sdpa'"
            raise refuse("attn_implementation", problem)
    return masking_utils.create_compression_mask(config, embeds, flags, cache)


def make_forward(stock: Callable[..., Any]) -> Callable[..., Any]:
    packed = rebind(stock, KERNELS)

    @functools.wraps(stock)
    def forward(self: Any, *positional: Any, **keywords: Any) -> Any:
        samples = keywords.get(KEYWORD)
        if samples is None or samples.most is None:
            return stock(self, *positional, **keywords)
        cache_name, cache = find_cache(keywords)
        with torch.no_grad():
            if cache is not None:
                stock(self, *positional, **keywords)  # It fills the cache.
                del keywords[cache_name]
            return packed(self, *positional, **keywords, samples=samples)

    return forward


class _Groups(NamedTuple):
    """Places in rows of T tokens, which hold at most G complete groups of S tokens."""

    #: [B, G, S]: each group's tokens.
    members: Tensor
    #: [B, G]: each group's last token, or T where the row has no more groups.
    ends: Tensor
    #: [B, T, S - 1]: the tokens since the last complete group of each token's sample, then -1.
    tails: Tensor


def _find_groups(samples: Samples, size: int) -> _Groups:
    numbers = samples.numbers
    length = numbers.shape[1]
    real = torch.ones_like(numbers) if samples.real is None else samples.real.to(numbers.dtype)
    places, steps = (torch.arange(count, device=numbers.device) for count in (length, size))
    count = real.cumsum(1)
    before_sample = torch.where(numbers != numbers.roll(1, 1), count - real, 0).cummax(1).values
    in_tail = (count - before_sample) % size

    back = (count[..., None] - 1 - steps).clamp(min=0)
    recent = (-real).argsort(dim=1, stable=True).gather(1, back.flatten(1)).view(back.shape)
    ends = torch.where((real > 0) & (in_tail == 0), places, length).sort(1).values
    ends = ends[:, : (length + size - 1) // size]
    members = take(recent, ends.clamp(max=length - 1)).flip(2)
    return _Groups(members, ends, recent.masked_fill(steps >= in_tail[..., None], -1)[..., :-1])


def _gather_groups(
    states: Tensor, mask: Tensor, group_size: int, *, samples: Samples, **_: Any
) -> tuple[Tensor, None]:
    members = _find_groups(samples.to(states.device), group_size).members
    return take(states, members.flatten(1)).view(*members.shape, -1), None


def _select(
    scores: Tensor,
    mask: Tensor,
    budget: int,
    group_size: int,
    include_tail: bool = True,
    *,
    samples: Samples,
    **_: Any,
) -> Tensor:
    """The places of each query's keys, or -1. `scores` is [B, T, G]."""
    samples = samples.to(scores.device)
    numbers, (members, ends, tails) = samples.numbers, _find_groups(samples, group_size)
    queries = torch.arange(numbers.shape[1], device=scores.device)[:, None]
    owners = numbers.gather(1, ends.clamp(max=numbers.shape[1] - 1))
    is_hidden = (ends[:, None] > queries) | (owners[:, None] != numbers[..., None])
    scores = scores.masked_fill(is_hidden, -torch.inf)
    best, chosen = scores.topk(min(budget // group_size, scores.shape[2]))
    keys = take(members, chosen.flatten(1)).view(*chosen.shape, group_size)
    keys = keys.masked_fill((best == -torch.inf)[..., None], -1).flatten(2)
    keys = torch.nn.functional.pad(keys, (0, budget - keys.shape[2]), value=-1)
    return (torch.cat([keys, tails], 2) if include_tail else keys).int()


#: By their names in transformers' modules.
KERNELS: dict[str, Callable[..., Any]] = {
    "prepare_compression_groups": _gather_groups,
    "select_compression_indices": _select,
}
