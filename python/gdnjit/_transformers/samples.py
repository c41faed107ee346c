"""Finds the samples that are packed into a batch's rows.

The size of `cu_seqlens` is the number of samples, which the host cannot know without waiting for
the device. A size that is always enough, one entry for each token, would cost a state for each
token. So `cu_seqlens` gets room for a likely number, with empty sequences in what is left over.
Samples that find no room stay in one sequence, and a total decay separates them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from .._checks import INTEGERS, Shapes, check_is_tensor, refuse

#: The keyword that takes `Samples` from the decoder to its layers. Checkpointing keeps a layer's
#: keywords, so a recomputed forward sees its own batch.
KEYWORD = "gdnjit_samples"

#: The room for samples of an unknown number. The backward keeps a state for each sequence and for
#: each 64 tokens, so this adds about half to those.
SPARE_SEQUENCES, TOKENS_PER_SEQUENCE = 16, 128


class Samples(NamedTuple):
    """Of [B, T] tokens."""

    #: [B, T]: each token's sample, counted from 1 through all rows.
    numbers: Tensor
    #: The sequences of the B * T tokens. None of them crosses a row's end.
    cu_seqlens: Tensor
    #: [B]: the sequence with which each row ends.
    last: Tensor
    #: [B, T]: the first tokens of samples that `cu_seqlens` has no room for. None if it has.
    resets: Tensor | None

    def to(self, device: torch.device, non_blocking: bool = False) -> "Samples":
        """A model's layers may be spread over several devices."""
        moved: list[Any] = [
            t if t is None else t.to(device, non_blocking=non_blocking) for t in self
        ]
        return Samples(*moved)


def is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu and not is_tracing(tensor)


def find_samples(
    shape: tuple[int, int],
    device: torch.device,
    *,
    cu_seq_lens_q: Tensor | None,
    seq_idx: Tensor | None,
    position_ids: Tensor | None = None,
    padding_mask: Tensor | None = None,
    read: bool = False,
) -> Samples | None:
    """Uses the first of the three descriptions that is given. None means one sample in each row.

    With `read`, it waits for the device to count the samples.
    """
    batch, tokens = shape
    if batch == 0 or tokens <= 1:
        return None
    room = None
    if cu_seq_lens_q is not None:
        splits = _split_at_boundaries(cu_seq_lens_q, batch, tokens)
        room = max(len(cu_seq_lens_q) - 2, 0)
    elif seq_idx is not None:
        _check_rows("seq_idx", seq_idx, (2,), batch, tokens)
        splits = seq_idx[:, 1:] != seq_idx[:, :-1]
    elif position_ids is not None:
        _check_rows("position_ids", position_ids, (2, 3), batch, tokens)
        if padding_mask is not None:
            # It also covers the tokens in a cache, which come first.
            padding_mask = padding_mask[:, -tokens:]
            _check_rows("attention_mask", padding_mask, (2,), batch, tokens)
        splits = _split_at_positions(position_ids, padding_mask)
    else:
        return None

    splits = splits.expand(batch, -1)
    if read or is_free_to_read(splits):
        room = int(splits.sum())
    if room == 0:
        return None
    return _number(splits.to(device), room)


def _number(splits: Tensor, room: int | None) -> Samples:
    """`splits` [B, T - 1] tells whether a sample ends after a token. `room` bounds their number."""
    row_starts = splits.new_ones(len(splits), 1)
    numbers = sequences = _count(torch.cat([row_starts, splits], 1))
    resets = None
    if room is None:
        room = SPARE_SEQUENCES + splits.numel() // TOKENS_PER_SEQUENCE
        fits = _count(splits) <= room
        sequences = _count(torch.cat([row_starts, splits & fits], 1))
        resets = torch.cat([~row_starts, splits & ~fits], 1)
    wanted = torch.arange(1, len(splits) + room + 2, dtype=torch.int32, device=splits.device)
    cu_seqlens = torch.searchsorted(sequences.flatten(), wanted, out_int32=True)
    return Samples(numbers, cu_seqlens, sequences[:, -1] - 1, resets)


def _count(flags: Tensor) -> Tensor:
    return flags.flatten().cumsum(0, dtype=torch.int32).view(flags.shape)


def _split_at_boundaries(boundaries: Tensor, batch: int, tokens: int) -> Tensor:
    name, total = "cu_seq_lens_q", batch * tokens
    Shapes().check(name, boundaries, "N + 1", INTEGERS)
    if is_free_to_read(boundaries):
        edges = boundaries.tolist()
        if edges[:1] != [0] or edges != sorted(edges) or edges[-1] > total:
            raise refuse(name, f"must start at 0, never decrease, and end within {total} tokens")
    # What follows the last boundary is padding, which can harm no earlier token.
    starts = boundaries.new_zeros(total + 1, dtype=torch.bool)
    starts = starts.index_fill(0, boundaries[1:-1].clamp(0, total).long(), True)
    return starts[:total].view(batch, tokens)[:, 1:]


def _split_at_positions(positions: Tensor, padding_mask: Tensor | None) -> Tensor:
    """`positions` is [B, T], or [3, B, T] for time, height and width, or those after the text's."""
    if positions.dim() == 2:
        positions = positions[None]
    elif len(positions) == 4:
        positions = positions[:1]
    is_text = len(positions) == 1
    before, after = positions[..., :-1], positions[..., 1:]
    # An image repeats positions, but each of its tokens advances along some axis.
    splits = after[0] != before[0] + 1 if is_text else (after <= before).all(0)
    if padding_mask is None:
        return splits

    # Padding has any position. It joins the sample before it, or else the row's first.
    real = padding_mask.to(positions.device, torch.bool)
    places = torch.arange(real.shape[1], device=real.device)
    latest = torch.where(real, places, -1).cummax(1).values[:, :-1]
    positions = positions.expand(-1, len(real), -1)
    before = positions.gather(2, latest.clamp(min=0).expand(len(positions), -1, -1))
    restarts = (after <= before).all(0) & (latest >= 0)
    return real[:, 1:] & torch.where(real[:, :-1], splits, restarts)


def _check_rows(name: str, rows: Tensor, dims: tuple[int, ...], batch: int, tokens: int) -> None:
    check_is_tensor(name, rows)
    if rows.dim() not in dims or rows.shape[-2] not in (1, batch) or rows.shape[-1] != tokens:
        raise refuse(name, f"has the shape {list(rows.shape)}, but the input is {[batch, tokens]}")
