"""The forward of a patched stack of layers: it finds the samples, and tells every layer."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import create_causal_mask, create_recurrent_attention_mask
from transformers.utils.generic import is_flash_attention_requested
from transformers.utils.import_utils import is_tracing

from .._checks import refuse
from .samples import KEYWORD, Samples, find_samples, is_free_to_read


def forward(
    self: Any,
    input_ids: Tensor | None = None,
    attention_mask: Any = None,
    position_ids: Tensor | None = None,
    past_key_values: Any = None,
    inputs_embeds: Tensor | None = None,
    use_cache: bool | None = None,
    **kwargs: Any,
) -> Any:
    tokens = inputs_embeds if input_ids is None else input_ids
    samples, needs_masks = None, False
    if tokens is not None and (input_ids is None or inputs_embeds is None):
        samples = _find(self.config, tokens, attention_mask, position_ids, past_key_values, kwargs)
        # transformers would cut a row's only sample where its positions jump.
        needs_masks = attention_mask is None and position_ids is not None and _is_described(kwargs)

    is_flash = is_flash_attention_requested(self.config)
    # A mask that is not a row of flags is the caller's own choice of who sees whom.
    if samples is not None and (attention_mask is None or _is_padding_mask(attention_mask)):
        if is_flash:
            attention_mask, kwargs = None, _describe_to_flash(samples, attention_mask, kwargs)
        needs_masks = not _is_masked_by_transformers(
            self, attention_mask, position_ids, past_key_values, use_cache, kwargs
        )
    if needs_masks and not is_flash:
        if inputs_embeds is None:
            input_ids, inputs_embeds = None, self.embed_tokens(input_ids)
        attention_mask = _make_masks(
            self.config, samples, inputs_embeds, attention_mask, past_key_values, kwargs
        )

    return self._stock_class.forward(
        self,
        input_ids=input_ids,
        attention_mask=attention_mask,
        position_ids=position_ids,
        past_key_values=past_key_values,
        inputs_embeds=inputs_embeds,
        use_cache=use_cache,
        **{**kwargs, KEYWORD: samples},
    )


def _find(
    config: Any, tokens: Tensor, mask: Any, positions: Any, cache: Any, kwargs: dict[str, Any]
) -> Samples | None:
    if "linear_attention" not in config.layer_types:
        return None
    first_layer = config.layer_types.index("linear_attention")
    continues = cache is not None and cache.has_previous_state(first_layer)
    if continues and not is_free_to_read(tokens):
        return None
    if isinstance(mask, dict):
        mask = mask.get("linear_attention")
    mask = mask if _is_padding_mask(mask) else None
    boundaries = kwargs.get("cu_seq_lens_q")
    # transformers reads a padding mask on the host anyway, and knowing that no row is packed
    # spares full attention a [T, T] mask. It also reads the positions for flash attention, which
    # needs every boundary.
    read = mask is not None and not is_tracing(mask)
    read = read or (boundaries is None and is_flash_attention_requested(config))
    samples = find_samples(
        (tokens.shape[0], tokens.shape[1]),
        tokens.device,
        cu_seq_lens_q=boundaries,
        seq_idx=kwargs.get("seq_idx"),
        position_ids=positions,
        padding_mask=mask,
        read=read,
    )
    if continues and samples is not None:
        raise refuse("past_key_values", "holds earlier tokens, so a row cannot start a new sample")
    return samples


def _is_padding_mask(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.dim() == 2


def _is_described(kwargs: dict[str, Any]) -> bool:
    """Whether the samples are given by something that counts for more than the positions."""
    return kwargs.get("cu_seq_lens_q") is not None or kwargs.get("seq_idx") is not None


def _is_masked_by_transformers(
    model: Any, mask: Any, positions: Any, cache: Any, use_cache: Any, kwargs: dict[str, Any]
) -> bool:
    """transformers separates samples by the text's positions, but only with no mask or cache."""
    if use_cache is None:
        use_cache = model.config.use_cache
    makes_cache = use_cache and not (model.gradient_checkpointing and model.training)
    if makes_cache or cache is not None or mask is not None or _is_described(kwargs):
        return False
    return _is_causal(model.config, kwargs) and (positions.dim() == 2 or len(positions) == 4)


def _is_causal(config: Any, kwargs: dict[str, Any]) -> bool:
    return kwargs.get("is_causal", getattr(config, "is_causal", None)) is not False


def _make_masks(
    config: Any,
    samples: Samples | None,
    embeds: Tensor,
    mask: Any,
    cache: Any,
    kwargs: dict[str, Any],
) -> dict[str, Any]:
    if kwargs.get("is_causal") is not None:
        config = copy.copy(config)
        config.is_causal = kwargs["is_causal"]
    arguments = (config, embeds, mask, cache)
    within = None if samples is None else _keep_apart(samples.numbers.to(embeds.device))
    return {
        "full_attention": create_causal_mask(*arguments, and_mask_function=within),
        "linear_attention": create_recurrent_attention_mask(*arguments),
    }


def _keep_apart(numbers: Tensor) -> Callable[..., Tensor]:
    end = numbers.shape[1] - 1

    def in_one_sample(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        # A static cache has more keys than there are tokens.
        return numbers[row, query.clamp(max=end)] == numbers[row, key.clamp(max=end)]

    return in_one_sample


def _describe_to_flash(samples: Samples, mask: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Flash attention takes boundaries in place of a mask, and finds only one row's by itself."""
    if mask is not None and not is_tracing(mask) and torch.any(mask[:, 1:] > mask[:, :-1]):
        raise refuse(
            "attention_mask", "may only pad on the right when flash attention gets packed samples"
        )
    if mask is None and kwargs.get("cu_seq_lens_q") is not None and kwargs.get("max_length_q"):
        return kwargs
    # A bound serves as well as the longest sample's length, which only the device knows.
    longest = samples.numbers.shape[1]
    return {
        **kwargs,
        "cu_seq_lens_q": samples.cu_seqlens,
        "cu_seq_lens_k": samples.cu_seqlens,
        "max_length_q": longest,
        "max_length_k": longest,
    }
