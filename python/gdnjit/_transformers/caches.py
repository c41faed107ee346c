"""Keeps a call from going on from states that hold other tokens than it asks for.

Full attention can hide a cached token or drop it, but a state cannot give one back. So the first
linear-attention layer of a cache gets a record of what went into the states.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from .host import Host
from .samples import Samples


def find_cache(values: dict[Any, Any]) -> tuple[Any, Any]:
    """The key and the value. A cache is known by its type, since its keyword changes."""
    for key, value in values.items():
        if isinstance(value, Cache):
            return key, value
    return None, None


def has_states(cache: Any, index: int) -> bool:
    """Of the layer `index`. A cache may have room for more states than that layer fills."""
    return cache is not None and bool(cache.has_previous_state(index, state_idx=0))


def count_history(states: Any) -> int:
    """The earlier states that a layer of a cache keeps for `crop`. Some releases keep none."""
    history = getattr(states, "recurrent_states_history", None)
    return 0 if history is None else len(history[0])


def hash_places(flags: Tensor, first: Any = 0) -> Tensor:
    """For each row, a sum that tells which flags are set. Their places count from `first`.

    Unlike the flags, it keeps its size as a cache grows, and each call can add its own part.
    """
    prime = 2**31 - 1
    terms = (torch.arange(1, flags.shape[1] + 1, device=flags.device) + first) * 1103515245 % prime
    return (flags * ((terms ^ (terms >> 15)) * 1664525077 % prime)).sum(1)


def check_record(states: Any, name: str, past: Any, hidden_past: Tensor, host: Host) -> None:
    """`past` counts the cached tokens, and `hidden_past` [B] hashes those that this call hides."""
    if not hasattr(states, "gdnjit_record"):
        return
    (left_out, shortest), window = states.gdnjit_record
    if states.record_past:
        host.forbid(shortest > past, name, "was cropped further than its states can go back")
    left_out = left_out.to(hidden_past.device)
    if window is states.conv_states[0]:
        wrong = hidden_past != left_out
    else:  # Rows may have been reordered, repeated or dropped.
        wrong = (hidden_past[:, None] != left_out).all(1)
    host.forbid(
        wrong,
        "attention_mask",
        "must hide the cache's padding and earlier samples, and none of its other tokens",
    )


def write_record(
    cache: Any,
    states: Any,
    past: Any,
    hidden_past: Tensor,
    length: int,
    samples: Samples | None,
    new_history: int,
) -> None:
    """For each row: which tokens its states leave out, and the least it may be cropped to."""
    old = states.gdnjit_record[0] if hasattr(states, "gdnjit_record") else None
    shortest = torch.zeros_like(hidden_past) + past
    if new_history != length:
        # The call's first entry is the state before all its tokens, and `crop` takes it for one's.
        shortest = shortest + (length - max(new_history - 1, 0))
    elif old is not None:
        shortest = torch.minimum(shortest, old[1].amax())

    left_out = hidden_past
    if samples is not None:
        numbers = samples.numbers
        is_out = numbers != numbers[:, -1:]
        is_needed = is_out.roll(1, 1)
        if samples.real is not None:
            is_out = is_out | ~samples.real
        left_out = left_out + hash_places(is_out, past)
        ends = torch.arange(1, length + 1, device=numbers.device) + past
        shortest = torch.maximum(shortest, torch.where(is_out | is_needed, ends, 0).amax(1))

    record = torch.stack([left_out, shortest])
    # A CUDA graph reads and writes a static cache at fixed addresses.
    if cache.is_compileable and old is not None and old.shape == record.shape:
        record = old.copy_(record)
    elif cache.is_compileable and not torch.compiler.is_compiling():
        torch._dynamo.mark_static_address(record)
    states.gdnjit_record = record, states.conv_states[0]
