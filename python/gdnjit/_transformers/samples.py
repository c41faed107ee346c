"""Finds the samples and the padding in a batch's rows, from whatever marks them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from .._checks import INTEGERS, Shapes, check_is_tensor, refuse
from .host import Host, find_previous
from .masks import Reading

#: The keyword that takes `Samples` from the decoder to its layers. Checkpointing keeps a layer's
#: keywords, so a recomputed forward sees its own batch.
KEYWORD = "gdnjit_samples"

#: The names of the boundaries. Those of the keys also count a cache's tokens.
BOUNDARIES = ("cu_seq_lens_q", "cu_seqlens", "cu_seqlens_q", "cu_seq_lens", "cu_seqlens_cpu")
KEY_BOUNDARIES = ("cu_seq_lens_k", "cu_seqlens_k", "cu_seqlens_kv")
#: Other libraries' marks, which stock transformers would pass over.
FOREIGN_MARKS = (
    *("seq_lens", "seqlens", "seq_lengths", "packed_seq_lengths", "packed_seq_params", "doc_lens"),
    *("sequence_lengths", "packed_seq_lens", "document_lengths", "attention_mask_in_length"),
    *("seq_ids", "sequence_id", "sequence_ids", "segment_ids", "doc_ids", "document_ids"),
    *("query_start_loc", "qo_indptr", "seq_offsets"),
)

NO_NEW_SAMPLE = "holds earlier tokens, so a row cannot start a new sample"


class Samples(NamedTuple):
    """Of [B, T] tokens."""

    #: [B, T]: each token's sample, counted from 1 through all rows. Padding has the number of the
    #: sample before it, or else of its row's first.
    numbers: Tensor
    #: At least the number of samples. None if each row holds one.
    most: int | None
    #: [B, T]: the tokens that are no padding. None if all.
    real: Tensor | None
    #: Whether padding may lie between two tokens of one sample.
    has_gaps: bool

    def to(self, device: torch.device, non_blocking: bool = False) -> "Samples":
        """A model's layers may be spread over several devices."""
        real = None if self.real is None else self.real.to(device, non_blocking=non_blocking)
        numbers = self.numbers.to(device, non_blocking=non_blocking)
        return Samples(numbers, self.most, real, self.has_gaps)


def make_boundaries(numbers: Tensor, most: int) -> Tensor:
    """`cu_seqlens` for the rows end to end. Numbers that no token has get empty sequences."""
    wanted = torch.arange(1, most + 2, dtype=numbers.dtype, device=numbers.device)
    return torch.searchsorted(numbers.flatten().contiguous(), wanted, out_int32=True)


def number_runs(starts: Tensor) -> Tensor:
    """Counts on at each flag of [B, T], and with each row."""
    # Inductor cannot pad flags on a CPU.
    starts = starts | (torch.arange(starts.shape[1], device=starts.device) == 0)
    return starts.flatten().cumsum(0, dtype=torch.int32).view(starts.shape)


def get_boundaries(arguments: dict[str, Any], continues: bool = False) -> dict[str, Any]:
    names = BOUNDARIES if continues else BOUNDARIES + KEY_BOUNDARIES
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def is_described(arguments: dict[str, Any]) -> bool:
    """Whether something marks the samples that counts for more than the positions."""
    return bool(get_boundaries(arguments)) or arguments.get("seq_idx") is not None


def check_keywords(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if value is None or name in BOUNDARIES + KEY_BOUNDARIES:
            continue
        if name in ("cache", "cache_params", "past_key_values") and not isinstance(value, Cache):
            raise refuse(name, f"must be a transformers.Cache, but is {type(value).__name__}")
        if name.startswith(("cu_", "cum_seq", "cumulative_seq")) or name in FOREIGN_MARKS:
            raise refuse(name, "is not understood; mark samples with 'cu_seq_lens_q' or 'seq_idx'")


def find_samples(
    tokens: Tensor,
    arguments: dict[str, Any],
    mask: Reading,
    host: Host,
    *,
    cache_name: str | None,
    cuts_at_skips: bool = False,
) -> Samples | None:
    """None means one sample in each row of `tokens` [B, T, ...], and no padding.

    `cache_name` is the argument that holds earlier tokens, if one does.
    """
    batch, length = tokens.shape[:2]
    continues = cache_name is not None
    real, labels, most = _read_marks(tokens, arguments, mask, host, continues)
    if real is not None and not host.may_have(~real):
        real = None
    if length == 1:
        if real is None:
            return None
        return Samples(number_runs(real), None, real, False)

    shown = tokens.new_ones((batch, length), dtype=torch.bool) if real is None else real
    previous = find_previous(shown)
    follows, previous = shown & (previous >= 0), previous.clamp(min=0)
    changes = [follows & (each != each.gather(1, previous)) for each in labels]
    if arguments.get("position_ids") is not None and not is_described(arguments):
        axes = get_positions(arguments["position_ids"], tokens)
        changes.append(_find_restarts(axes, previous, follows, host, continues, cuts_at_skips))
    starts = torch.stack(changes).any(0) if changes else torch.zeros_like(shown)
    if most is not None and len(changes) > 1:
        host.forbid(starts & ~changes[0], "cu_seq_lens_q", "lacks a boundary that is marked too")

    numbers = number_runs(starts)
    if cache_name is not None:
        host.forbid(starts, cache_name, NO_NEW_SAMPLE)
    if continues or not changes or not host.may_have(starts):
        most = None
    elif host.reads:
        most = int(numbers[-1, -1])
    elif most is None:
        most = batch * length
    if real is None:
        return None if most is None else Samples(numbers, most, None, False)
    goes_on = real if continues else follows & ~starts
    is_tail_only = mask.real is None and arguments.get("seq_idx") is None
    has_gaps = not is_tail_only and host.may_have(goes_on[:, 1:] & ~real[:, :-1])
    return Samples(numbers, most, real, has_gaps)


def check_goes_on(
    tokens: Tensor, arguments: dict[str, Any], mask: Reading, rows: Any, name: str, host: Host
) -> None:
    """Refuses the position 0 in the `rows` [B] for which the cache `name` holds a sample."""
    if arguments.get("position_ids") is not None:
        restarts = (get_positions(arguments["position_ids"], tokens) == 0).all(0)
        restarts = restarts if mask.real is None else restarts & mask.real
        host.forbid(restarts.any(1) & rows, name, NO_NEW_SAMPLE)


def _read_marks(
    tokens: Tensor, arguments: dict[str, Any], mask: Reading, host: Host, continues: bool
) -> tuple[Tensor | None, list[Tensor], int | None]:
    """The real tokens, labels that are equal within a sample, and a bound on the samples."""
    batch, length = tokens.shape[:2]
    real, labels, most = mask.real, [], None
    shown = []
    if length > 1 and (given := get_boundaries(arguments, continues)):
        name, boundaries = _agree(given, tokens, host)
        places = torch.arange(batch * length, device=tokens.device).view(batch, length)
        labels.append(torch.searchsorted(boundaries, places, right=True))
        shown.append(places < boundaries[-1])
        most = len(boundaries) + batch - 2
        # Boundaries for one row, or for the tokens without their padding, would end early too.
        wrong = ~shown[0][1:, 0].all()
        if real is not None:
            wrong = (real & ~shown[0]).any() & (wrong | (~real & shown[0]).any())
        host.forbid(wrong, name, "must count through all rows, and the padding within them")
    if length > 1 and (seq_idx := arguments.get("seq_idx")) is not None:
        _check_rows("seq_idx", seq_idx, (2,), tokens)
        labels.append(seq_idx.to(tokens.device).expand(batch, -1))
        shown.append(labels[-1] >= 0)
    for flags in shown:
        if continues:
            hides = ~flags if real is None else real & ~flags
            host.forbid(hides, "attention_mask", "must hide the padding that follows a cache")
        else:
            real = flags if real is None else real & flags
    return real, labels if mask.labels is None else [*labels, mask.labels], most


def _agree(given: dict[str, Any], tokens: Tensor, host: Host) -> tuple[str, Tensor]:
    """The first name that the boundaries are given under, and their values."""
    name, total = next(iter(given)), tokens.shape[0] * tokens.shape[1]
    first = given[name]
    for other, values in given.items():
        Shapes().check(other, values, "N + 1", INTEGERS)
        host.forbid(values.shape != first.shape, other, f"differs from '{name}'")
        if other != name and values.device == first.device:
            host.forbid(values != first, other, f"differs from '{name}'")
    problem = "must start at 0, never decrease, and end within the tokens"
    host.forbid(len(first) < 2, name, problem)
    host.forbid((first[0] != 0) | (first.diff() < 0).any() | (first[-1] > total), name, problem)
    return name, first.to(tokens.device, torch.int64).contiguous()


def get_positions(positions: Any, tokens: Tensor) -> Tensor:
    """[1, B, T] for the text's, or [3, B, T] for time, height and width."""
    _check_rows("position_ids", positions, (2, 3), tokens)
    if positions.dim() == 2:
        positions = positions[None]
    elif len(positions) == 4:
        positions = positions[:1]
    return positions.to(tokens.device).expand(-1, len(tokens), -1)


def _find_restarts(
    axes: Tensor, previous: Tensor, follows: Tensor, host: Host, continues: bool, at_skips: bool
) -> Tensor:
    before = axes.gather(2, previous.expand(len(axes), -1, -1))
    if at_skips and len(axes) == 1:
        return follows & (axes != before + 1)[0]
    # An image repeats positions, but each of its tokens advances along some axis.
    repeats = follows & (axes == before).all(0)
    falls = follows & (axes <= before).all(0) & ~repeats
    if continues:
        return falls
    # A sample of one token repeats the row's lowest position. Stretched ones repeat others too.
    lowest = torch.where(follows, torch.minimum(axes[0], before[0]), axes.amax()).amin(1, True)
    singles = repeats & (axes[0] == lowest)
    is_stretched = (repeats & ~singles).any(1, keepdim=True)
    host.forbid(
        is_stretched & singles & falls.any(1, keepdim=True),
        "position_ids",
        "repeats within samples, so their starts are unclear; give 'cu_seq_lens_q' or 'seq_idx'",
    )
    return falls | (singles & ~is_stretched)


def _check_rows(name: str, rows: Any, dims: tuple[int, ...], tokens: Tensor) -> None:
    check_is_tensor(name, rows)
    batch, length = tokens.shape[:2]
    if rows.dim() not in dims or rows.shape[-2] not in (1, batch) or rows.shape[-1] != length:
        raise refuse(name, f"has the shape {list(rows.shape)}, but the input is {[batch, length]}")
