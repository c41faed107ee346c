"""The forward of a patched stack of layers: it finds the samples, and tells every layer."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import is_flash_attention_requested
from transformers.utils.import_utils import is_tracing

from .._checks import refuse
from . import attention, caches, indexer
from .host import Host, is_free_to_read
from .masks import Reading, is_2d, read_mask
from .samples import (
    KEYWORD,
    Samples,
    check_goes_on,
    check_keywords,
    find_samples,
    get_boundaries,
    get_positions,
    is_described,
)
from .shard import find_shard, run_decoder

LINEAR, FULL = "linear_attention", "full_attention"
SLIDING, INDEXED = "sliding_attention", "indexed_attention"


def make_forward(stock: Callable[..., Any]) -> Callable[..., Any]:
    names = list(inspect.signature(stock).parameters)[1:]

    @functools.wraps(stock)
    def forward(self: Any, *positional: Any, **keywords: Any) -> Any:
        arguments = dict(zip(names, positional), **keywords)  # noqa: B905
        check_keywords(arguments)
        ids, embeds = arguments.get("input_ids"), arguments.get("inputs_embeds")
        is_plain = LINEAR not in self.config.layer_types and arguments.get("cp_context") is None
        if (ids is None) == (embeds is None) or is_plain:
            return stock(self, *positional, **keywords)
        if embeds is None:
            embeds = self.get_input_embeddings()(ids)
            if "ple_input_ids" in names and arguments.get("ple_input_ids") is None:
                arguments["ple_input_ids"] = ids
        if (shard := find_shard(embeds, arguments)) is not None:
            return run_decoder(stock, self, embeds, arguments, shard)
        return _run(stock, self, embeds, arguments)

    return forward


def _run(stock: Callable[..., Any], model: Any, embeds: Tensor, arguments: dict[str, Any]) -> Any:
    config, first = model.config, model.config.layer_types.index(LINEAR)
    cache_name, cache = caches.find_cache(arguments)
    past = _count_past(config, cache, first, embeds.device)
    continues = isinstance(past, Tensor) or past > 0
    cuts_at_skips = cache is None and _cuts_at_skips(model, arguments)
    host = Host(is_free_to_read(embeds) or _waits_anyway(config, embeds, arguments, cuts_at_skips))

    _check_mask_fits(config, arguments.get("attention_mask"))
    reading = _read_masks(arguments.get("attention_mask"), embeds, past, continues, host)
    samples = find_samples(
        embeds,
        arguments,
        reading,
        host,
        cache_name=cache_name if continues else None,
        cuts_at_skips=cuts_at_skips,
    )
    _check_numbered_mask(config, arguments, reading, host)
    hidden = reading.hidden_past
    if hidden is None:
        hidden = embeds.new_zeros((len(embeds), 1), dtype=torch.bool)
    hidden_past, history = caches.hash_places(hidden), 0
    if caches.has_states(cache, first):
        check_goes_on(embeds, arguments, reading, hidden.sum(1) < past, cache_name, host)
        caches.check_record(cache.layers[first], cache_name, past, hidden_past, host)
        history = caches.count_history(cache.layers[first])

    if samples is not None and samples.real is not None:
        # Full attention gives padding the weight zero, which does not remove a NaN.
        embeds = embeds.masked_fill(~(samples.real[..., None] | embeds.isfinite()), 0)
    changes = _direct_attention(config, embeds, arguments, reading, samples, continues, host)
    changes |= {"input_ids": None, "inputs_embeds": embeds, KEYWORD: samples}
    output = stock(model, **(arguments | changes))

    if cache is None:
        _, cache = caches.find_cache(
            output if isinstance(output, dict) else dict(enumerate(output))
        )
    # Checkpointing keeps a cache from the layers.
    if caches.has_states(cache, first):
        states = cache.layers[first]
        history = caches.count_history(states) - history
        caches.write_record(cache, states, past, hidden_past, embeds.shape[1], samples, history)
    return output


def _count_past(config: Any, cache: Any, first: int, device: torch.device) -> Any:
    if cache is None:
        return 0
    kinds = config.layer_types
    counter = next((kinds.index(kind) for kind in (FULL, INDEXED, SLIDING) if kind in kinds), 0)
    past = cache.get_seq_length(counter)
    if not isinstance(past, Tensor):
        return past
    # A static cache counts in place.
    return past.to(device, copy=True) if caches.has_states(cache, first) else 0


def _cuts_at_skips(model: Any, arguments: dict[str, Any]) -> bool:
    """Whether transformers starts a sample wherever a position is not one more than the last."""
    if arguments.get("attention_mask") is not None or is_flash_attention_requested(model.config):
        return False
    if INDEXED in model.config.layer_types:
        return False
    positions, use_cache = arguments.get("position_ids"), arguments.get("use_cache")
    if not isinstance(positions, Tensor) or is_described(arguments):
        return False
    if use_cache is None:
        use_cache = model.config.use_cache
    recomputes = model.gradient_checkpointing and model.training and torch.is_grad_enabled()
    return (recomputes or not use_cache) and (positions.dim() == 2 or len(positions) == 4)


def _waits_anyway(config: Any, embeds: Tensor, arguments: dict[str, Any], cuts: bool) -> bool:
    """Whether transformers reads these marks on the host, or has done so to make its masks.

    Knowing that no row is packed spares full attention a [T, T] mask.
    """
    mask, cache = arguments.get("attention_mask"), caches.find_cache(arguments)[1]
    if embeds.shape[1] == 1:
        skips_masks = config._attn_implementation != "eager" and not is_tracing(embeds)
        skips_masks = skips_masks and INDEXED not in config.layer_types
        return skips_masks and is_2d(mask) and not (cache is not None and cache.is_compileable)
    is_marked = arguments.get("position_ids") is not None or is_described(arguments) or is_2d(mask)
    if is_marked and is_flash_attention_requested(config) and not get_boundaries(arguments):
        return True  # It needs the number of samples, even at the price of a graph break.
    return (cuts or is_2d(mask) or isinstance(mask, dict)) and not is_tracing(embeds)


def _check_mask_fits(config: Any, mask: Any) -> None:
    for kind in (SLIDING, INDEXED):
        if kind not in config.layer_types or mask is None or is_2d(mask):
            continue
        # One 4D mask would take the place of the window, or of the indexer's choice.
        if not isinstance(mask, dict) or kind not in mask:
            raise refuse("attention_mask", f"must be 2D, or a dict with a mask for '{kind}'")


def _read_masks(mask: Any, embeds: Tensor, past: Any, continues: bool, host: Host) -> Reading:
    if not isinstance(mask, dict):
        return read_mask(mask, embeds, past, host)
    whole = indexer.read_counts(mask[INDEXED]) if INDEXED in mask else mask.get(FULL)
    reading, linear = read_mask(whole, embeds, past, host), mask.get(LINEAR)
    if linear is not None:
        reading = _merge(reading, read_mask(linear[..., -embeds.shape[1] :], embeds, 0, host))
    if mask.get(SLIDING) is not None and not continues:
        reading = _merge(reading, read_mask(mask[SLIDING], embeds, 0, host))
    return reading


def _merge(full: Reading, own: Any) -> Reading:
    real = own.real if full.real is None else full.real & own.real
    if full.labels is None or own.labels is None:
        return full._replace(real=real, labels=own.labels if full.labels is None else full.labels)
    return full._replace(real=real, labels=full.labels + own.labels)


def _check_numbered_mask(
    config: Any, arguments: dict[str, Any], reading: Reading, host: Host
) -> None:
    """Outside the text model, transformers takes the numbers of samples for flags and adds them."""
    numbers, positions = reading.labels, arguments.get("position_ids")
    if numbers is None or reading.flags is None:
        return
    routes = arguments.get("output_router_logits")
    if getattr(config, "output_router_logits", False) if routes is None else routes:
        problem = "would weigh the router's loss by its numbers; mark samples with 'seq_idx'"
        host.forbid(numbers > 1, "attention_mask", problem)
    if positions is not None and numbers.shape[1] > 1:
        steps, later = get_positions(positions, numbers).diff(), numbers[:, 1:]
        inside = (later > 0) & (later == numbers[:, :-1])
        is_sum = ((steps == later).all(0) | ~inside).all(1)
        problem = "are the running sum of a mask that numbers the samples; give the true ones"
        host.forbid(is_sum & (inside & (later > 1)).any(1), "position_ids", problem)


def _direct_attention(
    config: Any,
    embeds: Tensor,
    arguments: dict[str, Any],
    reading: Reading,
    samples: Samples | None,
    continues: bool,
    host: Host,
) -> dict[str, Any]:
    """The arguments with which all attention sees the samples that the other layers see."""
    if INDEXED in config.layer_types:
        new, cache = None if continues else samples, caches.find_cache(arguments)[1]
        mask = indexer.make_mask(config, new, embeds, reading.flags, cache)
        return {"attention_mask": {INDEXED: mask, LINEAR: None}}
    call = (config, embeds, arguments, reading, samples, continues, host)
    changes = direct_layers(FULL, *call)
    if SLIDING in config.layer_types and isinstance(changes["attention_mask"], dict):
        changes["attention_mask"] |= direct_layers(SLIDING, *call)["attention_mask"]
    return changes


def direct_layers(
    kind: str,
    config: Any,
    embeds: Tensor,
    arguments: dict[str, Any],
    reading: Reading,
    samples: Samples | None,
    continues: bool,
    host: Host,
) -> dict[str, Any]:
    given, cache = arguments.get("attention_mask"), caches.find_cache(arguments)[1]
    mask: Any = given.get(kind) if isinstance(given, dict) else given
    is_4d = mask is not None and not is_2d(mask)
    # A sliding layer's cache has dropped keys, and so has its mask.
    mask = mask if is_4d or (kind == SLIDING and continues) else reading.flags
    # With a dict, transformers makes no masks of its own.
    is_final = is_4d or isinstance(given, dict)
    changes: dict[str, Any] = {}
    is_packed = samples is not None and samples.most is not None
    # Left to itself, transformers may cut a sample that the other layers keep whole.
    may_cut = mask is None and cache is None and arguments.get("position_ids") is not None
    if not continues and embeds.shape[1] > 1 and (is_packed or may_cut or is_described(arguments)):
        if is_4d:
            if isinstance(given, dict) and not isinstance(mask, Tensor):
                reading = read_mask(mask, embeds, 0, host)  # What this BlockMask alone marks.
            mask = mask if samples is None else attention.narrow_mask(mask, reading, samples, host)
        elif attention.takes_boundaries(config, arguments):
            longest = arguments.get("max_length_q") if get_boundaries(arguments) else None
            mask, changes = None, attention.describe_to_flash(samples, embeds, cache, longest, host)
        else:
            is_causal = arguments.get("is_causal")
            mask = attention.make_mask(kind, config, samples, embeds, mask, cache, is_causal)
            is_final = True
    if is_4d and config._attn_implementation == "eager" and mask.dtype == torch.bool:
        # Eager attention would add the flags to its scores.
        mask = embeds.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(embeds.dtype).min)
    return changes | {"attention_mask": {kind: mask, LINEAR: None} if is_final else mask}
