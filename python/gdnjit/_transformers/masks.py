"""Reads from an `attention_mask` which tokens it hides, and which samples it marks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask

from .._checks import check_is_tensor, refuse
from .host import Host, find_previous

NAME = "attention_mask"

#: A term of the scores below this hides a key, whose weight is then lost in rounding.
HIDING = -80


class Reading(NamedTuple):
    """Of a mask for [B, T] new tokens."""

    #: [B, T]: the tokens that it shows. None if all.
    real: Tensor | None = None
    #: [B, T]: equal within a sample. None if it marks no samples.
    labels: Tensor | None = None
    #: [B, keys]: the cached tokens that it hides from the new ones. None if none.
    hidden_past: Tensor | None = None
    #: A 2D mask as full attention needs it, with flags in place of numbers.
    flags: Tensor | None = None


def is_2d(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.dim() == 2


def read_mask(mask: Any, tokens: Tensor, past: Any, host: Host) -> Reading:
    """`tokens` is [B, T, ...]. `past` counts the cached ones, as a tensor for a static cache."""
    if mask is None:
        return Reading()
    if not isinstance(mask, BlockMask):
        check_is_tensor(NAME, mask)
    batch, length = tokens.shape[:2]
    shape = mask.shape
    fits = len(shape) == 2 or (len(shape) == 4 and shape[2] in (1, length))
    # A mask for a static cache may be as long as that.
    needed = length if isinstance(past, Tensor) else past + length
    if not fits or shape[0] not in (1, batch) or shape[-1] < needed:
        raise refuse(NAME, f"has the shape {list(shape)}, but the input is {[batch, needed]}")
    if isinstance(past, Tensor):
        host.forbid(past + length > shape[-1], NAME, "must cover the cached tokens too")
    read = _read_rows if len(shape) == 2 else _read_pairs
    if isinstance(mask, BlockMask):
        mask = _expand_blocks(mask)
    places = torch.arange(length, device=tokens.device) + past
    return read(mask.to(tokens.device), batch, places.clamp(max=shape[-1] - 1), past, host)


def _read_rows(mask: Tensor, batch: int, places: Tensor, past: Any, host: Host) -> Reading:
    mask = mask.expand(batch, -1)
    keys = torch.arange(mask.shape[1], device=mask.device)
    flags, new, labels = mask != 0, mask.index_select(1, places), None
    if mask.dtype != torch.bool and host.may_have(flags & (mask != 1)):
        wrong = (mask < 0) | (flags & (mask != mask.cummax(1).values))
        host.forbid(wrong, NAME, "must hold 0 for padding, and else 1 or numbers that never fall")
        labels = new
        last = mask.masked_fill(keys > places[-1], 0).amax(1, keepdim=True)
        flags = flags & ((keys >= past) | (mask == last))
    return Reading(new != 0, labels, ~flags & (keys < past), flags)


def _read_pairs(mask: Tensor, batch: int, places: Tensor, past: Any, host: Host) -> Reading:
    if mask.is_floating_point():
        is_flags = (mask.amin() == 0) & (mask.amax() == 1)
        host.forbid(is_flags, NAME, "is added to the scores, so 0 and 1 hide nothing; use bool")
        mask = mask > HIDING
    elif mask.dtype != torch.bool:
        raise refuse(NAME, f"must be bool or floating if it is 4D, but is {mask.dtype}")
    sees = mask.any(1).expand(batch, len(places), -1)
    keys, places = torch.arange(mask.shape[3], device=mask.device), places.expand(batch, -1)
    real = sees.gather(2, places[..., None])[..., 0]
    sees = sees & (keys < places[..., None])
    is_seen = sees.any(1)
    hidden_past = ~is_seen & (keys < past)
    if places.shape[1] == 1:
        return Reading(real, None, hidden_past)

    # A recurrence can follow a mask only if each sample is a chain, which no other one sees.
    starts = real & ~sees.any(2)
    start = torch.where(starts, places, 0).cummax(1).values
    previous = find_previous(real)
    sees_previous = sees.gather(2, places.gather(1, previous.clamp(min=0))[..., None])[..., 0]
    strays = (sees.to(torch.uint8).argmax(2) < start) | ((previous >= 0) & ~sees_previous)
    host.forbid(
        torch.where(real, strays & ~starts, is_seen.gather(1, places)),
        NAME,
        "must show each token itself and the one before it in its sample, and no other sample",
    )
    return Reading(real, starts.cumsum(1), hidden_past)


def _expand_blocks(mask: BlockMask) -> Tensor:
    """Flex attention applies `mask_mod` within the blocks that are listed."""
    batch, heads, queries, keys = mask.shape
    blocks = mask.to_dense().bool()
    rows, columns = mask.BLOCK_SIZE
    listed = blocks.repeat_interleave(rows, 2).repeat_interleave(columns, 3)[..., :queries, :keys]
    return listed & create_mask(mask.mask_mod, batch, heads, queries, keys, blocks.device)
