"""The entries of the causal convolution."""

from typing import Any

import torch
from torch import Tensor

from .._checks import (
    INTEGERS,
    Segment,
    Shapes,
    check_host_boundaries,
    check_is_tensor,
    check_segment,
    is_silu,
    refuse,
    renamed,
)
from .._launch import ask, current
from .._modes import Mode
from .._ops.conv import ConvOperator
from .._ops.registration import Operator

CONV = ConvOperator.define("causal_conv1d")
UPDATE = Operator.define("causal_conv1d_update", in_place=True)
UPDATE_NAMES = {"slots": "conv_state_indices", "positions": "cache_seqlens"}


def causal_conv1d(
    mode: Mode,
    /,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    seq_idx: Tensor | None = None,
    segment: Segment = "auto",
) -> tuple[Tensor, Tensor | None]:
    """The depthwise convolution over the current and the W - 1 earlier tokens.

        y[t] = activation(bias + sum over w of weight[:, w] * x[t - (W - 1) + w]) + residual[t]

    Args:
        x, residual: [B, T, D].
        weight: [D, W], with W from 2 to 8. Its type and that of `bias` [D] may differ from x's.
        initial_state: [N, D, S] for N sequences: their last S >= W - 1 tokens, oldest first. It is
            not changed.
        activation: None, "silu" or "swish".
        cu_seqlens: The N + 1 boundaries of sequences that are packed into one row (B = 1).
        cu_seqlens_cpu: A copy on the host, which lets boundaries on a GPU be checked.
        seq_idx: [B, T], in place of `cu_seqlens` and without states. Each run of equal values is
            a sequence, and a negative value is padding that gives zeros.
        segment: As for the delta rule. The convolution's bits do not depend on it.

    Returns:
        y, which is like x, and the final state if `output_final_state`, else None. That is like
        `initial_state`, or without one [N, D, W] of x's type.
    """
    check_segment(segment)
    arguments = _name(x, weight, bias, initial_state, cu_seqlens, activation)
    try:
        if seq_idx is not None:
            _check_samples(x, seq_idx, cu_seqlens, initial_state, output_final_state)
        if residual is not None:
            check_residual(x, residual)
            residual = _zero_padding(residual, cu_seqlens, seq_idx=seq_idx)
        if cu_seqlens_cpu is not None:
            check_host_boundaries(cu_seqlens_cpu, cu_seqlens, x)
        if output_final_state:
            arguments["final_state"] = (x if initial_state is None else initial_state).dtype
            arguments["S"] = weight.shape[1]
        arguments["seq_idx"] = seq_idx
        results = CONV[mode].call(arguments)
    except Exception:
        CONV[mode].signature.explain(arguments)
        raise
    y = results[0] if residual is None else (results[0] + residual).to(x.dtype)
    return y, results[1] if output_final_state else None


def causal_conv1d_workspace_bytes(
    mode: Mode,
    /,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    cu_seqlens: Tensor | None = None,
    backward: bool = True,
) -> int:
    """The most that the convolution takes from torch's allocator beside its results.

    With `backward`, that includes a backward that gives every gradient. Nothing is launched, but
    the programs are compiled.
    """
    forward, arguments = CONV[mode], _name(x, weight, bias, initial_state, cu_seqlens, activation)
    forward.signature.explain(arguments)
    # Only the types and static sizes of results are read, so other tensors can stand in for most.
    results: dict[str, Any] = {"y": x}
    if output_final_state:
        results["final_state"] = initial_state
        if initial_state is None:
            count = len(x) if cu_seqlens is None else len(cu_seqlens) - 1
            results["final_state"] = x.new_empty((count, *weight.shape))
    calls = {forward: arguments | results}
    if backward:
        variables = {f.variable: arguments[f.variable] for f in forward.backward.signature.results}
        gradients = {f"d{name}": tensor for name, tensor in (results | variables).items()}
        calls[forward.backward] = arguments | gradients
    emulator = current.emulator
    return max(ask(op.kernel, emulator, *op.signature.arrange(call)) for op, call in calls.items())


def causal_conv1d_update(
    mode: Mode,
    /,
    x: Tensor,
    cache: Tensor,
    residual: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    conv_state_indices: Tensor | None = None,
    cache_seqlens: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    segment: Segment = "auto",
    fresh_at_zero: bool = False,
) -> tuple[Tensor, Tensor]:
    """The convolution on states that are changed in place. It has no gradient.

    With `det`, the output has the bits of the full convolution.

    Args:
        x: [N, T, D] for N sequences; or [N, D] or [1, N, D] for one token of each; or [1, T, D]
            with `cu_seqlens`.
        cache: [N, D, S]: each sequence's last S >= W - 1 tokens, oldest first.
        weight: [D, W]. It is required, and has a default only to keep FLA's order.
        conv_state_indices: [N]. `cache` is a pool, and these are the sequences' distinct places
            in it. The index -1 is padding, which gives zeros and touches no state.
        cache_seqlens: [N], the tokens that each sequence has had so far. A state is then a ring,
            and token t of this call goes to its column (cache_seqlens + t) % S.
            To take back up to S - (W - 1) tokens, pass a smaller number.
        fresh_at_zero: The tokens before a ring's first one are zero, whatever it holds.

    Returns:
        y, which is like x, and `cache`.
    """
    check_segment(segment)
    if fresh_at_zero and cache_seqlens is None:
        raise refuse("fresh_at_zero", "needs 'cache_seqlens'")
    slots = conv_state_indices
    arguments = {
        "weight": weight,
        "bias": bias,
        "cu_seqlens": cu_seqlens,
        "pool": cache,
        "slots": slots,
        "positions": cache_seqlens,
        "fresh_at_zero": fresh_at_zero,
        "silu": is_silu(activation),
    }
    is_column = False
    try:
        if residual is not None:
            check_residual(x, residual)
        shape = x.shape
        if len(shape) == 2:
            rows = x.unsqueeze(1)
        elif shape[0] == 1 and shape[1] != 1 and cu_seqlens is None:
            is_column = shape[1] == (cache if slots is None else slots).shape[0]
            rows = x.transpose(0, 1) if is_column else x
        else:
            rows = x
        if residual is not None:
            residual = _zero_padding(residual.view(rows.shape), cu_seqlens, slots=slots).view(shape)
        arguments["x"] = rows
        y = UPDATE[mode].call(arguments)
    except Exception as error:
        layout = "1, B, D" if is_column else "B, T, D"
        raise explain_update(error, arguments, x, layout, "cache") from None
    if rows is not x:
        y = y.view(shape)
    # The states have changed by now, so this must not need memory.
    return y if residual is None else y.add_(residual), cache


def _name(
    x: Any, weight: Any, bias: Any, initial_state: Any, cu_seqlens: Any, activation: Any
) -> dict[str, Any]:
    return {
        "x": x,
        "weight": weight,
        "bias": bias,
        "initial_state": initial_state,
        "cu_seqlens": cu_seqlens,
        "silu": is_silu(activation),
    }


def check_residual(x: Any, residual: Any) -> None:
    check_is_tensor("x", x)
    layout = "B, D" if x.dim() == 2 else "B, T, D"
    shapes = Shapes()
    shapes.check("x", x, layout)
    shapes.check("residual", residual, layout)


def _zero_padding(
    residual: Tensor, cu_seqlens: Any, *, seq_idx: Any = None, slots: Any = None
) -> Tensor:
    """Padding gives zeros and gets no gradient, whatever its residual [B, T, D] holds."""
    if cu_seqlens is None and slots is None:
        return residual if seq_idx is None else residual.masked_fill(seq_idx[..., None] < 0, 0)
    shapes = Shapes()
    shapes.check("x", residual, "B, T, D")
    shapes.check_sequences(cu_seqlens)
    shapes.check_optional(UPDATE_NAMES["slots"], slots, "N", INTEGERS)
    if cu_seqlens is None:
        return residual.masked_fill(slots[:, None, None] < 0, 0)
    tokens = torch.arange(residual.shape[1], device=residual.device)
    if slots is None:
        return residual.masked_fill(tokens[:, None] >= cu_seqlens[-1], 0)
    sequences = torch.searchsorted(cu_seqlens[1:].contiguous(), tokens, right=True)
    is_padding = torch.cat([slots < 0, slots.new_ones(1, dtype=torch.bool)])
    return residual.masked_fill(is_padding[sequences, None], 0)


def _check_samples(x: Any, seq_idx: Any, cu_seqlens: Any, state: Any, output_state: bool) -> None:
    shapes = Shapes()
    shapes.check("x", x, "B, T, D")
    shapes.check("seq_idx", seq_idx, "B, T", INTEGERS)
    if cu_seqlens is not None:
        raise refuse("seq_idx", "cannot be given together with 'cu_seqlens'")
    if state is not None or output_state:
        raise refuse("seq_idx", "allows no initial or final state, since it does not count them")


def explain_update(
    error: Exception, arguments: dict[str, Any], x: Any, layout: str, pool: str
) -> Exception:
    """`x` is the caller's, with `layout` or as [B, D], and `pool` is its name for the states."""
    check_is_tensor("x", x)
    shapes, names = Shapes(), {"pool": pool, **UPDATE_NAMES}
    shapes.check("x", x, "B, D" if x.dim() == 2 else layout)
    others = {name: value for name, value in arguments.items() if name != "x"}
    UPDATE["det"].signature.explain(others, shapes, names)
    return renamed(error, **names)
