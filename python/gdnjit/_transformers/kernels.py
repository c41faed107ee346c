"""What a patched layer calls in place of transformers' convolutions and delta rules.

They take only the keywords that they honour, so one that a new release adds is an error.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from .. import det
from .samples import Samples, make_boundaries

#: A final state for each sample is affordable if the samples have this many tokens on average.
TOKENS_PER_STATE = 64


class Call:
    """Of a layer. Its forward hands this on to the kernels, as it does all keywords."""

    def __init__(
        self,
        samples: Samples | None,
        states: Any,
        is_step: bool,
        window: int = 0,
        shard: Any = None,
    ) -> None:
        self.samples = samples
        #: The layer's part of the cache, or None.
        self.states = states
        #: Whether one token goes on from states that need not be kept.
        self.is_step = is_step
        #: Which of the states' windows is the convolution's.
        self.window = window
        #: This rank's `Shard`, if the row is split over ranks.
        self.shard = shard
        #: The tokens that the delta rule has had. For `crop`, the last ones come one by one.
        self.done = 0


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    activation: Any = None,
    dilation: int = 1,
    *,
    call: Call,
) -> Tensor:
    """`x` is [B, D, L]: a cache's window, if there is one, and then the new tokens."""
    rows, samples = x.mT.contiguous(), call.samples
    if call.shard is not None:
        return _filter(call.shard.convolve, rows, weight, bias, activation)[0].mT
    if samples is None:
        return _filter_rows(rows, None, dilation, weight, bias, activation).mT

    labels = label_tokens(samples, rows.shape[1])
    order: Any = None
    if samples.has_gaps or call.states is not None:
        order = put_padding_first(labels)
    if call.states is not None:
        # The cache has taken each row's last tokens. It needs the last sample's.
        tail = order[:, -call.states.conv_states[call.window].shape[2] :]
        is_foreign = labels.gather(1, tail) != samples.numbers[:, -1:]
        window = take(rows, tail).masked_fill(is_foreign[..., None], 0)
        set_window(call.states, call.window, window.mT)
    if samples.has_gaps:
        rows, labels = take(rows, order), labels.gather(1, order)
    y = _filter_rows(rows, labels, dilation, weight, bias, activation)
    return (take(y, order.argsort(dim=1)) if samples.has_gaps else y).mT


def label_tokens(samples: Samples, length: int) -> Tensor:
    """The samples' numbers, or -1 for padding, for rows of `length` that start with a window."""
    numbers, real = samples.numbers, samples.real
    earlier = numbers[:, :1].expand(-1, length - numbers.shape[1])
    return torch.cat([earlier, numbers if real is None else numbers.masked_fill(~real, -1)], 1)


def put_padding_first(labels: Tensor) -> Tensor:
    """An order of each row in which a sample's tokens are neighbours."""
    return (labels >= 0).to(torch.uint8).argsort(dim=1, stable=True)


def set_window(states: Any, index: int, window: Tensor) -> None:
    if states.record_past:
        states.conv_states[index] = window
    else:
        states.conv_states[index].copy_(window)


def take(rows: Tensor, places: Tensor) -> Tensor:
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[2]))


def _filter_rows(rows: Tensor, labels: Any, dilation: int, *filters: Any) -> Tensor:
    if dilation == 1:
        return _filter(det.causal_conv1d_det, rows, *filters, seq_idx=labels)[0]
    batch, length, channels = rows.shape

    def deal(tokens: Tensor) -> Tensor:
        """Tokens that lie `dilation` apart form a row of their own."""
        tokens = torch.nn.functional.pad(tokens, (0, 0, 0, -length % dilation))
        return torch.unflatten(tokens, 1, (-1, dilation)).transpose(1, 2).flatten(0, 1)

    labels = None if labels is None else deal(labels[..., None])[..., 0]
    y = _filter_rows(deal(rows), labels, 1, *filters)
    return y.view(batch, dilation, -1, channels).transpose(1, 2).flatten(1, 2)[:, :length]


def convolve_step(
    x: Tensor, window: Tensor, weight: Tensor, bias: Any = None, activation: Any = None
) -> Tensor:
    """`x` is [B, D, 1]. `window` is changed in place."""
    if not torch.is_grad_enabled():
        update = det.causal_conv1d_update_det
        return _filter(update, x.mT, weight, bias, activation, cache=window)[0].mT
    options = {"initial_state": window.clone(), "output_final_state": True}
    y, moved = _filter(det.causal_conv1d_det, x.mT, weight, bias, activation, **options)
    window.copy_(moved)
    return y.mT


def _filter(
    function: Any, x: Tensor, weight: Tensor, bias: Any, activation: Any, **options: Any
) -> tuple[Tensor, Any]:
    if activation in (None, "silu", "swish"):
        return function(x, weight=weight, bias=bias, activation=activation, **options)
    y, state = function(x, weight=weight, bias=bias, **options)
    return ACT2FN[activation](y).to(y.dtype), state


def _choose_rule(g: Tensor, is_chunked: bool) -> Callable[..., Any]:
    if g.dim() == 4:
        return det.chunk_kda_det if is_chunked else det.recurrent_kda_det
    return det.chunk_gated_delta_rule_det if is_chunked else det.recurrent_gated_delta_rule_det


def _make_rule(is_chunked: bool) -> Callable[..., Any]:
    def apply_rule(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        g: Tensor,
        beta: Tensor,
        *,
        initial_state: Any = None,
        output_final_state: bool = False,
        use_qk_l2norm_in_kernel: bool = False,
        cu_seqlens: None = None,
        call: Call,
    ) -> tuple[Tensor, Any]:
        state, samples, start = initial_state, call.samples, call.done
        call.done = end = start + value.shape[1]
        if start == end:
            return value, state
        if samples is not None and samples.real is not None:
            # Without a decay and a write, a state passes a token unchanged.
            is_padding = ~samples.real[:, start:end, None]
            g = g.masked_fill(is_padding if g.dim() == 3 else is_padding[..., None], 0)
            beta = beta.masked_fill(is_padding, 0)
        inputs = (query, key, value, g, beta)
        options: dict[str, Any] = {"use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel}
        if call.shard is not None:
            return call.shard.apply_rule(inputs, options)
        if samples is not None and samples.most is not None:
            numbers = samples.numbers
            if is_chunked:
                return _mix_samples(
                    inputs, numbers[:, :end], samples.most, output_final_state, options
                )
            if start > 0:
                is_new = numbers[:, start] != numbers[:, start - 1]
                state = state.masked_fill(is_new[:, None, None, None], 0)
        if torch.is_grad_enabled():
            # The cache overwrites its state before the backward reads it.
            state = None if state is None else state.clone()
        elif call.is_step and not is_chunked:
            options["inplace_final_state"] = True
        rule = _choose_rule(g, is_chunked)
        return rule(*inputs, initial_state=state, output_final_state=output_final_state, **options)

    return apply_rule


def _mix_samples(
    inputs: tuple[Tensor, ...], numbers: Tensor, most: int, wants_state: bool, options: Any
) -> tuple[Tensor, Any]:
    """Rows hold several samples. The state is that of each row's last one."""
    rule = _choose_rule(inputs[3], is_chunked=True)
    joined = [t.flatten(0, 1)[None] for t in inputs]
    boundaries = make_boundaries(numbers, most)
    if wants_state and (most - len(numbers)) * TOKENS_PER_STATE <= numbers.numel():
        o, states = rule(*joined, cu_seqlens=boundaries, output_final_state=True, **options)
        return torch.unflatten(o[0], 0, numbers.shape), states[numbers[:, -1] - 1]
    # torch.compile 2.11 cannot trace the method `unflatten` while a default device is set.
    o = torch.unflatten(rule(*joined, cu_seqlens=boundaries, **options)[0][0], 0, numbers.shape)
    if not wants_state:
        return o, None
    # A second pass, in which all samples but a row's last count as one.
    rows = torch.arange(len(numbers), device=numbers.device)[:, None]
    halves = make_boundaries(2 * rows + 1 + (numbers == numbers[:, -1:]), 2 * len(numbers))
    _, states = rule(*joined, cu_seqlens=halves, output_final_state=True, **options)
    return o, states[1::2]


#: By their names in transformers' modules.
KERNELS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": convolve,
    "causal_conv1d_update": convolve_step,
    "torch_chunk_gated_delta_rule": _make_rule(is_chunked=True),
    "torch_recurrent_gated_delta_rule": _make_rule(is_chunked=False),
    "chunk_kimi_delta_attention": _make_rule(is_chunked=True),
    "recurrent_kimi_delta_attention": _make_rule(is_chunked=False),
}
