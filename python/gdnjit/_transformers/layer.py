"""The forward of a patched linear-attention layer."""

from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN
from transformers.integrations.accelerate import force_accelerate_hooks

from .. import det
from .._checks import refuse
from .samples import KEYWORD, Samples, find_samples, is_free_to_read

#: Before its activation, a gate that leaves nothing of a state at any rate of decay.
RESET = 1e30


# The convolution's module is never called, so its hook would not fetch offloaded weights.
@force_accelerate_hooks("conv1d")  # type: ignore[untyped-decorator]
def forward(
    self: Any,
    hidden_states: Tensor,
    cache_params: Any = None,
    attention_mask: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    if attention_mask is not None:
        # Padding then has zero keys and values, which write nothing into a state.
        hidden_states = (hidden_states * attention_mask[:, :, None]).to(hidden_states.dtype)
    batch, tokens, _ = hidden_states.shape
    past = None
    if cache_params is not None and cache_params.has_previous_state(self.layer_idx):
        past = cache_params.layers[self.layer_idx]
    samples = kwargs[KEYWORD] if KEYWORD in kwargs else _find(hidden_states, past, kwargs)

    x, z, b, a = _project(self, hidden_states)
    if past is not None and tokens == 1 and not past.record_past and not torch.is_grad_enabled():
        o = _decode(self, x, a, b, past)
    elif samples is None:
        o = _mix_rows(self, x, a, b, cache_params, past)
    else:
        o = _mix_samples(self, x, a, b, cache_params, samples)
    o = self.norm(o.reshape(-1, self.head_v_dim), z.reshape(-1, self.head_v_dim))
    return self.out_proj(o.reshape(batch, tokens, self.value_dim))


def _find(hidden: Tensor, past: Any, kwargs: dict[str, Any]) -> Samples | None:
    """For a layer that is called without its decoder."""
    if past is not None and not is_free_to_read(hidden):
        return None
    samples = find_samples(
        (hidden.shape[0], hidden.shape[1]),
        hidden.device,
        cu_seq_lens_q=kwargs.get("cu_seq_lens_q"),
        seq_idx=kwargs.get("seq_idx"),
        position_ids=kwargs.get("position_ids"),
    )
    if past is not None and samples is not None:
        raise refuse("cache_params", "holds earlier tokens, so a row cannot start a new sample")
    return samples


def _project(layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The convolution's input, the output's gate, and beta and the decay before activation."""
    if hasattr(layer, "in_proj_qkv"):
        x, z = layer.in_proj_qkv(hidden), layer.in_proj_z(hidden)
        return x, z, layer.in_proj_b(hidden), layer.in_proj_a(hidden)
    # Qwen3-Next orders its projection by head but its filters by role, so no view serves both.
    *qkv, z, b, a = layer.fix_query_key_value_ordering(
        layer.in_proj_qkvz(hidden), layer.in_proj_ba(hidden)
    )
    return torch.cat([part.flatten(2) for part in qkv], 2), z, b, a


def _decode(layer: Any, x: Tensor, a: Tensor, b: Tensor, past: Any) -> Tensor:
    """One token for each row. The cache's states are changed in place."""
    y = _convolve(layer, det.causal_conv1d_update_det, x, cache=past.conv_states[0])
    state = past.recurrent_states[0]
    rule = det.recurrent_gated_delta_rule_det
    return _apply_rule(layer, rule, y, a, b, initial_state=state, inplace_final_state=True)[0]


def _mix_rows(layer: Any, x: Tensor, a: Tensor, b: Tensor, cache: Any, past: Any) -> Tensor:
    """Each row is one sequence, which goes on from `past` if there is one."""
    width = layer.conv_kernel_size
    history = state = None
    if past is not None:
        # Both are copies, since the cache overwrites its states before the backward reads them.
        # A cache that records its past holds any number of tokens.
        history = past.conv_states[0][..., -width:]
        missing = history.new_zeros(*history.shape[:2], width - history.shape[2])
        history = torch.cat([missing, history], 2).to(x.dtype)
        state = past.recurrent_states[0].clone()
    y = _convolve(layer, det.causal_conv1d_det, x, initial_state=history)
    is_step = past is not None and x.shape[1] == 1
    rule = det.recurrent_gated_delta_rule_det if is_step else det.chunk_gated_delta_rule_det
    o, state = _apply_rule(
        layer, rule, y, a, b, initial_state=state, output_final_state=cache is not None
    )
    if cache is not None:
        _store(layer, cache, x, state)
    return o


def _mix_samples(
    layer: Any, x: Tensor, a: Tensor, b: Tensor, cache: Any, samples: Samples
) -> Tensor:
    """Rows hold several samples. A cache gets the states of each row's last one."""
    numbers, cu_seqlens, last, resets = samples.to(x.device)
    if resets is None:
        y = _convolve(layer, det.causal_conv1d_det, _join_rows(x), cu_seqlens=cu_seqlens)
    else:
        y = _join_rows(_convolve(layer, det.causal_conv1d_det, x, seq_idx=numbers))
        a = a.float().masked_fill(resets[..., None], RESET)
    o, states = _apply_rule(
        layer,
        det.chunk_gated_delta_rule_det,
        y,
        _join_rows(a),
        _join_rows(b),
        cu_seqlens=cu_seqlens,
        output_final_state=cache is not None,
    )
    if cache is not None:
        width = layer.conv_kernel_size
        is_earlier = numbers[:, -width:] != numbers[:, -1:]
        tail = x[:, -width:].masked_fill(is_earlier[..., None], 0)
        _store(layer, cache, tail, states.index_select(0, last))
    return o


def _join_rows(rows: Tensor) -> Tensor:
    return rows.flatten(0, 1)[None]


def _convolve(layer: Any, function: Any, x: Tensor, **options: Any) -> Tensor:
    fused = layer.activation in ("silu", "swish")
    weight, bias = layer.conv1d.weight.squeeze(1), layer.conv1d.bias
    y, _ = function(x, weight=weight, bias=bias, activation="silu" if fused else None, **options)
    return y if fused else ACT2FN[layer.activation](y).to(y.dtype)


def _apply_rule(layer: Any, rule: Any, qkv: Tensor, a: Tensor, b: Tensor, **options: Any) -> Any:
    q, k, v = qkv.split([layer.key_dim, layer.key_dim, layer.value_dim], 2)
    return rule(
        q.unflatten(2, (layer.num_k_heads, layer.head_k_dim)),
        k.unflatten(2, (layer.num_k_heads, layer.head_k_dim)),
        v.unflatten(2, (layer.num_v_heads, layer.head_v_dim)),
        a,
        b,
        use_qk_l2norm_in_kernel=True,
        use_beta_sigmoid_in_kernel=True,
        use_gate_in_kernel=True,
        A_log=layer.A_log,
        dt_bias=layer.dt_bias,
        **options,
    )


def _store(layer: Any, cache: Any, x: Tensor, state: Tensor) -> None:
    index, width = layer.layer_idx, layer.conv_kernel_size
    # A cache copies what it is given, and needs only the last tokens unless it records its past.
    if index < len(cache.layers) and not cache.layers[index].record_past:
        x = x[:, -width:]
    cache.update_conv_state(x.mT, index, conv_kernel_size=width)
    cache.update_recurrent_state(state, index)
