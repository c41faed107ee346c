"""Keeps samples apart in the layers of full and sliding attention."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import (
    ALL_MASK_ATTENTION_FUNCTIONS,
    LAYER_PATTERN_TO_MASK_FUNCTION_MAPPING,
)
from transformers.utils.generic import is_flash_attention_requested

from .._checks import refuse
from .host import Host
from .masks import Reading
from .samples import Samples, make_boundaries, number_runs


def make_mask(
    kind: str,
    config: Any,
    samples: Samples | None,
    embeds: Tensor,
    flags: Any,
    cache: Any,
    is_causal: Any,
) -> Any:
    """What transformers makes of a 2D mask, but with our samples in place of those it finds."""
    if is_causal is not None:
        config = copy.copy(config)
        config.is_causal = is_causal
    within = None if samples is None else _keep_apart(samples)
    create = LAYER_PATTERN_TO_MASK_FUNCTION_MAPPING[kind]
    mask = create(config, embeds, flags, cache, and_mask_function=within)
    if mask is None and samples is not None:
        raise refuse("attn_implementation", "takes no mask, so it needs 'cu_seq_lens_q'")
    return mask


def narrow_mask(mask: Any, reading: Reading, samples: Samples, host: Host) -> Any:
    """A 4D mask, which also keeps apart the samples that other arguments mark."""
    numbers = samples.numbers
    if not isinstance(mask, Tensor):
        real: Any = reading.real
        labels: Any = reading.labels
        is_more = (numbers.diff() > labels.diff()) & real[:, 1:]
        if samples.real is not None:
            is_more = is_more | (real & ~samples.real)[:, :-1] & samples.real[:, 1:]
        host.forbid(is_more, "attention_mask", "is a BlockMask that joins marked samples")
        return mask
    rows, queries, keys = (
        torch.arange(size, device=numbers.device) for size in (*numbers.shape, mask.shape[3])
    )
    within = _keep_apart(samples)(rows[:, None, None, None], None, queries[:, None], keys)
    hiding = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
    return torch.where(within.to(mask.device), mask, hiding)


def _keep_apart(samples: Samples) -> Callable[..., Tensor]:
    numbers, real = samples.numbers, samples.real
    end = numbers.shape[1] - 1

    def in_one_sample(row: Tensor, head: Any, query: Tensor, key: Tensor) -> Tensor:
        # A static cache has more keys than there are tokens.
        query, key = query.clamp(max=end), key.clamp(max=end)
        is_same = numbers[row, query] == numbers[row, key]
        return is_same if real is None else is_same & (real[row, key] | (query == key))

    return in_one_sample


def takes_boundaries(config: Any, arguments: dict[str, Any]) -> bool:
    """An attention of the user's own, with no mask, does if the user gives them."""
    if is_flash_attention_requested(config):
        return True
    has_mask = config._attn_implementation in ALL_MASK_ATTENTION_FUNCTIONS._global_mapping
    return not has_mask and arguments.get("cu_seq_lens_q") is not None


def describe_to_flash(
    samples: Samples | None, tokens: Tensor, cache: Any, longest: Any, host: Host
) -> dict[str, Any]:
    """Flash attention takes boundaries in place of a mask. Padding gets sequences of its own."""
    batch, length = tokens.shape[:2]
    if batch > 1 and cache is not None and cache.is_compileable:
        raise refuse("attn_implementation", "cannot take several packed rows with a static cache")
    # Its grid is the number of sequences times the longest. A bound serves if we lack that.
    longest = longest if isinstance(longest, int) and longest > 0 else length
    starts, most = tokens.new_zeros((batch, length), dtype=torch.bool), batch
    if samples is not None:
        numbers, real = samples.numbers, samples.real
        starts, most = numbers != numbers.roll(1, 1), (samples.most or batch) + 1
        if real is not None:
            resumes = real & ~real.roll(1, 1) & ~starts & (real.cumsum(1) > 1)
            problem = "cannot hide tokens within a packed sample from flash attention"
            host.forbid(resumes, "attention_mask", problem)
            is_cut = torch.arange(length, device=real.device) % longest == 0
            starts = starts | (real != real.roll(1, 1)) | (is_cut & ~real)
            most += length // longest
    runs = number_runs(starts)
    if host.reads:
        most = int(runs[-1, -1])
    else:
        host.forbid(runs[-1, -1] > most, "cu_seq_lens_q", "lacks the boundaries of the padding")
    boundaries = make_boundaries(runs, most)
    return {
        "cu_seq_lens_q": boundaries,
        "cu_seq_lens_k": boundaries,
        "max_length_q": longest,
        "max_length_k": longest,
    }
