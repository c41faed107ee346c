"""The signatures of the causal-conv1d package, whose tensors are [B, D, T].

`x` may be in either memory order. Outputs have their channels adjacent in memory.
"""

from typing import Any

import torch
from torch import Tensor

from .. import det
from .._checks import INTEGERS, Shapes, is_silu, refuse, require
from .._entries.conv import CONV, UPDATE, explain_update
from ._keywords import check_keywords
from ._samples import merge_marks

__all__ = ["causal_conv1d_fn", "causal_conv1d_update", "causal_conv1d_varlen_states"]


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
    *,
    cu_seq_lens_q: Tensor | None = None,
    **kwargs: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """`det.causal_conv1d_det`, with states of the shape [B, D, W - 1].

    `final_states_out` receives the final states, and is what `return_final_states` then returns.
    `cu_seq_lens_q` is transformers' name for the boundaries of a packed row's samples.
    """
    check_keywords(kwargs, seq_idx, cu_seq_lens_q)
    shapes = Shapes()
    shapes.check("x", x, "B, D, T")
    if initial_states is not None or final_states_out is not None:
        CONV["det"].signature.explain({"weight": weight}, shapes)
        shapes.bind("W - 1", shapes["W"] - 1, "weight")
    shapes.check_optional("initial_states", initial_states, "B, D, W - 1")
    shapes.check_optional("final_states_out", final_states_out, "B, D, W - 1")
    if final_states_out is not None:
        _check_is_writable("final_states_out", final_states_out)
    has_final_states = bool(return_final_states) or final_states_out is not None
    edges, _ = merge_marks("x", x.mT, None, cu_seq_lens_q, seq_idx)
    if seq_idx is not None:
        edges = None
    elif edges is not None:
        _check_boundaries(edges, x, has_final_states or initial_states is not None)

    y, states = det.causal_conv1d_det(
        x.transpose(1, 2),
        weight,
        bias,
        initial_state=initial_states,
        output_final_state=has_final_states,
        activation=activation,
        cu_seqlens=edges,
        seq_idx=seq_idx,
    )
    if states is not None:
        states = states[..., 1:].contiguous() if initial_states is None else states
        states = states if final_states_out is None else final_states_out.copy_(states)
    return (y.transpose(1, 2), states) if return_final_states else y.transpose(1, 2)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """`det.causal_conv1d_update_det`, for `x` of the shape [B, D] or [B, D, T]."""
    arguments = {
        "weight": weight,
        "bias": bias,
        "pool": conv_state,
        "slots": conv_state_indices,
        "positions": cache_seqlens,
        "silu": is_silu(activation),
    }
    try:
        is_flat = x.dim() == 2
        arguments["x"] = x.unsqueeze(1) if is_flat else x.mT
        y = UPDATE["det"].call(arguments)
    except Exception as error:
        raise explain_update(error, arguments, x, "B, D, T", "conv_state") from None
    return y.squeeze(1) if is_flat else y.mT


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """[N, D, state_len]: the last tokens of each sequence in `x` [T, D], after zeros if too few."""
    shapes = Shapes()
    shapes.check("x", x, "T, D")
    shapes.check("cu_seqlens", cu_seqlens, "N + 1", INTEGERS)
    if not isinstance(state_len, int) or state_len < 0:
        raise refuse("state_len", f"must be an integer from 0, but is {state_len!r}")
    is_valid = (cu_seqlens.diff() >= 0).all() & ((cu_seqlens >= 0) & (cu_seqlens <= len(x))).all()
    require(is_valid, "cu_seqlens", "must never decrease, and lie within the tokens")
    places = cu_seqlens[1:, None] + torch.arange(-state_len, 0, device=x.device)
    if len(x) == 0:
        return x.new_zeros(*places.shape, x.shape[1]).mT
    is_earlier = places < cu_seqlens[:-1, None]
    return x[places.clamp(0, len(x) - 1)].masked_fill(is_earlier[..., None], 0).mT


def _check_boundaries(edges: Tensor, x: Tensor, has_states: bool) -> None:
    name, (batch, _, tokens) = "cu_seq_lens_q", x.shape
    if has_states:
        raise refuse(name, "allows no initial or final states, which are for whole rows here")
    if batch != 1:
        raise refuse(name, f"needs a batch of 1, but 'x' has a batch of {batch}")
    # transformers puts a cache's tokens before the row, and does not move the boundaries.
    problem = "must end with 'x', whose other tokens may be before or after. Use 'seq_idx'"
    require((edges[-1:] == tokens).any(), name, problem)


def _check_is_writable(name: str, tensor: Tensor) -> None:
    """Refuses what `copy_` would, but before the launch."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() > 0 and any(size > 1 and stride == 0 for size, stride in dims):
        raise refuse(name, "is written to, but its strides give two elements one address")
    base = tensor if tensor._base is None else tensor._base
    if torch.is_grad_enabled() and base.requires_grad and base.is_leaf:
        raise refuse(name, "is written to, but is a leaf that requires a gradient")
