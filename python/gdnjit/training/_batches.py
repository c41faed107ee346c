"""Finds the samples of a collated batch, and shares them out over ranks."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import det
from .._checks import Segment, check_is_tensor, refuse
from .._kcp.context import gather, hash_values
from .._transformers.host import Host
from .._transformers.masks import read_mask
from .._transformers.samples import BOUNDARIES, KEY_BOUNDARIES, check_keywords, find_samples
from .._transformers.shard import count_positions

#: The label of a token that has no loss.
IGNORED = -100
#: They describe the whole batch, which the context does instead.
_MARKS = (*BOUNDARIES, *KEY_BOUNDARIES, "attention_mask", "seq_idx", "max_length_q", "max_length_k")


def shard_batch(
    batch: Mapping[str, Any],
    group: Any = None,
    *,
    layout: str = "zigzag",
    segment: Segment = "auto",
    align: bool = False,
    device: torch.device | str | None = None,
    conv_kernel_size: int = 4,
    pad_token_id: int | None = None,
) -> dict[str, Any]:
    """This rank's arguments for a patched model. All ranks of `group` call it, with one batch.

    The batch's rows are joined into one without their padding, and `cp_context.token_indices`
    counts in that. The labels are shifted before they are cut. The loss is so weighted that its
    mean over the ranks is the whole batch's, since DDP and FSDP average gradients.

    Args:
        batch: What a collator gives, packed or padded. With "num_items_in_batch", the summed loss
            is divided by that, and not by the number of labels.
        group: A process group, or None for the default one.
        layout, segment, align: As for `det.partition_det_kcp`.
        device: Where the result goes. By default, where the batch is.
        pad_token_id: A sample that has no other token is padding too, as TRL makes it.
    """
    check_keywords(dict(batch))
    for name, value in batch.items():
        if name.startswith("pixel_values") and value is not None:
            raise refuse(name, "cannot be split over ranks; give 'inputs_embeds' with the images")
    for name in ("cp_context", "logits_to_keep"):
        if batch.get(name) is not None:
            raise refuse(name, "cannot be in a batch that is to be split over ranks")
    real, lengths = read_samples(batch, pad_token_id)
    for name in ("labels", "shift_labels"):
        if batch.get(name) is not None:
            check_is_tensor(name, batch[name])
            if batch[name].shape != real.shape:
                raise refuse(name, f"must have one for each token, in the shape {list(real.shape)}")
    size, rank = (
        (dist.get_world_size(group), dist.get_rank(group)) if dist.is_initialized() else (1, 0)
    )
    part = det.partition_det_kcp([0, *accumulate(lengths)], size, layout, segment, align=align)
    ctx = det.build_context_det_kcp(part, group, rank, device or real.device, conv_kernel_size)
    # Rows of one length have one partition, whatever their tokens are.
    integers = [batch[name] for name in ("input_ids", "labels") if batch.get(name) is not None]
    digests = gather(ctx, [hash_values(*(t.cpu().contiguous() for t in integers))])
    if any(digest != digests[0] for digest in digests):
        raise refuse("batch", "differs between the ranks of 'group', which must all have the same")

    whole = {name: value for name, value in batch.items() if name not in _MARKS}
    if whole.get("shift_labels") is None and whole.get("labels") is not None:
        whole["shift_labels"] = torch.nn.functional.pad(whole["labels"], (-1, 1), value=IGNORED)
    if (targets := whole.get("shift_labels")) is not None:
        # A model computes a loss only if it has labels, though it does not read them. Code that
        # shifts them within the shard would get a wrong loss, so it gets none.
        whole["labels"] = torch.full_like(targets, IGNORED)
        count = whole.get("num_items_in_batch")
        if count is None:
            count = max(1, int((targets[real] != IGNORED).sum()))
        # FSDP would round a tensor of floats to the type of its mixed precision.
        whole["num_items_in_batch"] = float(count) / size
    places = real.flatten().nonzero()[:, 0][part.token_indices(rank).to(real.device)]

    def take(name: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if name == "position_ids":
            value = value.expand(*value.shape[:-2], *real.shape).flatten(-2)[..., None, places]
        elif value.shape[:2] == real.shape:
            value = value.flatten(0, 1)[None, places]
        return value.to(ctx.device)

    shard = {name: take(name, value) for name, value in whole.items()}
    if shard.get("position_ids") is None:
        shard["position_ids"] = ctx.plan(count_positions)
    return shard | {"cp_context": ctx}


def read_samples(batch: Mapping[str, Any], pad_token_id: int | None) -> tuple[Tensor, list[int]]:
    """The flags [B, T] of the tokens that are no padding, and the lengths of the samples."""
    ids = batch.get("input_ids")
    tokens: Any = batch.get("inputs_embeds") if ids is None else ids
    check_is_tensor("input_ids", tokens)
    if tokens.dim() != (3 if ids is None else 2):
        raise refuse("input_ids", f"must be rows of tokens, but has the shape {list(tokens.shape)}")
    host, real = Host(True), tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    reading = read_mask(batch.get("attention_mask"), tokens, 0, host)
    samples = find_samples(tokens, dict(batch), reading, host, cache_name=None)
    rows = torch.arange(len(real), device=real.device)[:, None].expand_as(real)
    numbers = rows if samples is None else samples.numbers
    if samples is not None and samples.real is not None:
        real = samples.real
    if ids is not None and pad_token_id is not None:
        real = real & torch.isin(numbers, numbers[real & (ids != pad_token_id)].unique())
    return real, numbers[real].unique_consecutive(return_counts=True)[1].tolist()


def find_pad_token(processor: Any) -> int | None:
    """That of a `Trainer`'s `processing_class`."""
    return getattr(getattr(processor, "tokenizer", processor), "pad_token_id", None)
