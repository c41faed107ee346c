"""Keeps samples apart in Qwen4's embeddings of n-grams, and in the convolution after them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .kernels import KERNELS, Call, label_tokens, put_padding_first, set_window, take
from .rebinding import rebind
from .samples import KEYWORD

#: Which of a cached layer's windows holds the convolution's inputs, and which the tokens' ids.
_INPUTS, _IDS = 1, 2


def make_forward(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Stock follows `seq_idx`, but neither passes over padding nor tells its cache."""

    @functools.wraps(stock)
    def forward(self: Any, ids: Tensor, cache: Any, **keywords: Any) -> Any:
        if KEYWORD not in keywords:
            return stock(self, ids, cache, **keywords)
        if keywords[KEYWORD] is None:
            return stock(self, ids, cache)
        samples = keywords[KEYWORD].to(ids.device)
        earlier = None if cache is None else cache.get_conv_state(self.layer_idx, state_idx=_IDS)
        if earlier is None:
            earlier = ids.new_full((len(ids), self.context_len), self.eos_token_id)
        row = torch.cat([earlier, ids], 1)
        labels = label_tokens(samples, row.shape[1])
        order = put_padding_first(labels)
        row, labels = row.gather(1, order), labels.gather(1, order)
        if cache is not None:
            stock(self, ids, cache)  # It sets the window up.
            own = row.masked_fill(labels != samples.numbers[:, -1:], self.eos_token_id)
            states = cache.layers[self.layer_idx]
            set_window(states, _IDS, own[:, -states.conv_states[_IDS].shape[1] :])
        embeds = stock(self, row, None, seq_idx=labels)
        return take(embeds, order.argsort(dim=1)[:, -ids.shape[1] :])

    return forward


def make_convolution(stock: Callable[..., Any]) -> Callable[..., Any]:
    inner = rebind(stock, KERNELS)

    @functools.wraps(stock)
    def convolve(self: Any, x: Tensor, cache: Any, **keywords: Any) -> Any:
        if KEYWORD not in keywords:
            return stock(self, x, cache, **keywords)
        samples = None if keywords[KEYWORD] is None else keywords[KEYWORD].to(x.device)
        states = None if cache is None else cache.layers[self.layer_idx]
        return inner(self, x, cache, call=Call(samples, states, is_step=False, window=_INPUTS))

    return convolve
