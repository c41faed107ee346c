"""The forward of a patched linear-attention layer: stock's own code, which calls our kernels.

So the projections, the gates and the upkeep of a cache are whatever the release has.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.accelerate import force_accelerate_hooks

from .caches import find_cache, has_states
from .host import Host, is_free_to_read
from .kernels import KERNELS, Call
from .masks import is_2d, read_mask
from .rebinding import rebind
from .samples import KEYWORD, Samples, check_goes_on, check_keywords, find_samples
from .shard import find_shard


def make_forward(stock: Callable[..., Any]) -> Callable[..., Any]:
    inner = rebind(stock, KERNELS)
    names = list(inspect.signature(inner).parameters)[1:]

    # The convolution's module is never called, so its hook would not fetch offloaded weights.
    @force_accelerate_hooks("conv1d")  # type: ignore[untyped-decorator]
    @functools.wraps(stock)
    def forward(self: Any, *positional: Any, **keywords: Any) -> Tensor:
        arguments = dict(zip(names, positional), **keywords)  # noqa: B905
        hidden = arguments[names[0]]
        cache_name, cache = find_cache(arguments)
        continues = has_states(cache, self.layer_idx)
        states: Any = None if cache is None else cache.layers[self.layer_idx]
        shard = find_shard(hidden, arguments)
        if KEYWORD in arguments or shard is not None:
            samples: Any = arguments.get(KEYWORD)
        else:
            samples = find_alone(hidden, arguments, cache_name if continues else None)
        samples = None if samples is None else samples.to(hidden.device)
        is_step = continues and hidden.shape[1] == 1 and not states.record_past

        window = None
        if samples is not None and samples.real is not None:
            hidden = hidden.masked_fill(~samples.real[..., None], 0)
            # A step moves every row's window, and that kernel gets no keywords.
            window = states.conv_states[0].clone() if is_step else None
        named = {name: arguments[name] for name in names if name in arguments}
        named |= {names[0]: hidden, names[1]: cache, "attention_mask": None}
        call = Call(samples, states, is_step, shard=shard)
        if shard is not None:
            named[names[0]] = shard.round_up(hidden)
            return inner(self, **named, call=call)[:, : hidden.shape[1]]
        output = inner(self, **named, call=call)
        if window is not None:
            moved = states.conv_states[0]
            moved.copy_(torch.where(samples.real[..., None], moved, window))
        return output

    return forward


def find_alone(hidden: Tensor, arguments: dict[str, Any], cache_name: str | None) -> Samples | None:
    """For a layer that is called without its decoder."""
    check_keywords(arguments)
    host = Host(is_free_to_read(hidden))
    mask: Any = arguments.get("attention_mask")
    reading = read_mask(mask[:, -hidden.shape[1] :] if is_2d(mask) else mask, hidden, 0, host)
    if cache_name is not None:
        check_goes_on(hidden, arguments, reading, True, cache_name, host)
    return find_samples(hidden, arguments, reading, host, cache_name=cache_name)
