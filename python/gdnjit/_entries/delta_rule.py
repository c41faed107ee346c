"""The entries of the gated delta rule."""

from typing import Any

import torch
from torch import Tensor

from .._checks import (
    AUTO_SEGMENT,
    INTEGERS,
    Segment,
    Shapes,
    check_flags,
    check_host_boundaries,
    check_is_tensor,
    check_segment,
    refuse,
    renamed,
)
from .._launch import current, runs_gpu_code
from .._modes import Mode
from .._ops import delta_rule as ops

MAX_HEAD_SIZE = 256


def chunk_gated_delta_rule(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    segment: Segment = "auto",
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule, a chunk of tokens at a time: for training and prefill.

    For each sequence and value head, with a state S of the shape [K, V]:

        S = exp(g[t]) * S
        S = S + beta[t] * outer(k[t], v[t] - k[t] S)
        o[t] = scale * q[t] S

    Args:
        q, k: [B, T, H, K].
        v: [B, T, HV, V], of the same type. HV is a multiple of H.
        g, beta: [B, T, HV]. `g` is a natural logarithm.
        scale: K ** -0.5 if None.
        initial_state: [N, HV, K, V] for N sequences. It is not changed.
        use_qk_l2norm_in_kernel: Normalises q and k.
        use_beta_sigmoid_in_kernel: Replaces beta by its sigmoid, or by twice that with
            `allow_neg_eigval`.
        state_v_first: States are [N, HV, V, K].
        cu_seqlens: The N + 1 boundaries of sequences that are packed into one row (B = 1).
        cu_seqlens_cpu: A copy on the host, which lets boundaries on a GPU be checked.
        use_gate_in_kernel: Replaces g by -exp(A_log) * softplus(g + dt_bias). Both are [HV].
        segment: Each sequence is cut, from its first token, into segments of this many tokens, a
            multiple of 64, which are computed in parallel. With `det`, the bits of a sequence
            of more than two segments depend on it; None is no cut, and "auto" is 4096 on a GPU
            or the emulator and None on a CPU. `nondet` chooses a length for each call, as a
            multiple of this one if it is a number.

    Returns:
        o, which is like v, and the final state in float32 if `output_final_state`, else None.
    """
    check_segment(segment)
    gates = get_gates(use_gate_in_kernel, A_log, dt_bias)
    options = get_options(
        scale, use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first
    )
    inputs = (*agree(q, k, v), g, beta, *gates, initial_state, cu_seqlens)
    try:
        if cu_seqlens_cpu is not None:
            check_host_boundaries(cu_seqlens_cpu, cu_seqlens, v)
        length = _get_segment_length(mode, segment, v)
        results = ops.chunk[mode](*inputs, *options, output_final_state, length, current.emulator)
    except Exception:
        explain(inputs, options, output_final_state)
        raise
    return results[0], results[1] if output_final_state else None


def recurrent_gated_delta_rule(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    inplace_final_state: bool | None = None,
    ssm_state_indices: Tensor | None = None,
    segment: Segment = "auto",
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule, token by token: for decoding, and for a trainer that needs its bits.

    With `det` and float32 states, the bits do not depend on how a sequence is shared out over
    calls. The arguments are those of the chunked form, and:

    Args:
        g, beta: Zeros and ones if None.
        inplace_final_state: `initial_state` is changed in place, and is returned as the final
            state. Such a call has no gradient. If None, it is whether there are indices.
        ssm_state_indices: [N]. `initial_state` is a pool, and these are the sequences' distinct
            places in it. The index -1 is padding, which gives zeros and touches no state.
        segment: For the backward, which is that of the chunked form.
    """
    check_segment(segment)
    gates = get_gates(use_gate_in_kernel, A_log, dt_bias)
    options = get_options(
        scale, use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first
    )
    q, k, v = agree(q, k, v)
    if g is None:
        if use_gate_in_kernel:
            raise refuse("g", "is needed with 'use_gate_in_kernel'")
        g = v.new_zeros(v.shape[:3], dtype=torch.float32)
    if beta is None:
        beta = v.new_ones(v.shape[:3])
    if inplace_final_state is not True:
        check_flags(inplace_final_state=inplace_final_state)
    if ssm_state_indices is not None:
        if inplace_final_state is not None and not inplace_final_state:
            raise refuse("inplace_final_state", "cannot be False with 'ssm_state_indices'")
        inplace_final_state = True
    if inplace_final_state and initial_state is None:
        raise refuse("initial_state", "is needed, since it is to be changed in place")

    inputs = (q, k, v, g, beta, *gates, initial_state, cu_seqlens)
    try:
        if inplace_final_state:
            return ops.update[mode](
                *inputs, *options, ssm_state_indices, current.emulator
            ), initial_state
        length = _get_segment_length(mode, segment, v)
        results = ops.recurrent[mode](
            *inputs, *options, output_final_state, length, current.emulator
        )
    except Exception as error:
        explain(inputs, options, output_final_state, ssm_state_indices)
        raise renamed(error, pool="initial_state", slots="ssm_state_indices") from None
    return results[0], results[1] if output_final_state else None


def _get_segment_length(mode: Mode, segment: Segment, v: Tensor) -> int:
    """Zero is none for `det`, and leaves `nondet` a free choice."""
    if not isinstance(segment, str):
        return segment or 0
    return AUTO_SEGMENT if mode == "det" and runs_gpu_code(v, current.emulator) else 0


def get_gates(fused: bool, A_log: Any, dt_bias: Any) -> tuple[Any, Any]:
    if fused:
        if A_log is None:
            raise refuse("A_log", "is needed with 'use_gate_in_kernel'")
    elif A_log is not None or dt_bias is not None:
        name = "dt_bias" if A_log is None else "A_log"
        raise refuse(name, "would have no effect without 'use_gate_in_kernel'")
    return A_log, dt_bias


def get_options(
    scale: Any, l2norm: bool, sigmoid: bool, negative: bool, v_first: bool
) -> tuple[Any, ...]:
    # A tensor would have to be waited for, and would get no gradient.
    if scale is not None and not isinstance(scale, (float, int, torch.SymFloat)):
        if isinstance(scale, Tensor) or not hasattr(scale, "__float__"):
            raise TypeError(f"'scale' must be a number, but is {type(scale).__name__}")
        scale = float(scale)
    if negative and not sigmoid:
        raise refuse("allow_neg_eigval", "needs 'use_beta_sigmoid_in_kernel'")
    return scale, l2norm, sigmoid, negative, v_first


def agree(q: Any, k: Any, v: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Autocast leaves some results in float32, such as a norm's. They then follow the others."""
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        for name, value in (("q", q), ("k", k), ("v", v)):
            check_is_tensor(name, value)
    if q.dtype is k.dtype is v.dtype or not (v.is_cpu or v.is_cuda):
        return q, k, v
    if not torch.is_autocast_enabled(v.device.type):
        return q, k, v
    dtype = torch.get_autocast_dtype(v.device.type)
    q, k, v = (t.to(dtype) if t.is_floating_point() else t for t in (q, k, v))
    return q, k, v


def explain(inputs: Any, options: Any, output_final_state: Any, indices: Any = None) -> None:
    _, l2norm, sigmoid, negative, state_v_first = options
    check_flags(
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=l2norm,
        use_beta_sigmoid_in_kernel=sigmoid,
        allow_neg_eigval=negative,
        state_v_first=state_v_first,
    )
    q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens = inputs
    shapes = Shapes()
    shapes.check("q", q, "B, T, H, K")
    shapes.check("k", k, "B, T, H, K", (q.dtype,))
    shapes.check("v", v, "B, T, HV, V", (q.dtype,))
    for dim in ("K", "V"):
        shapes.check_range(dim, 1, MAX_HEAD_SIZE)
    if 0 in (shapes["H"], shapes["HV"]) or shapes["HV"] % shapes["H"] != 0:
        raise refuse(
            "v", f"has {shapes['HV']} heads, not a multiple of the {shapes['H']} of 'q' and 'k'"
        )
    shapes.check("g", g, "B, T, HV")
    shapes.check("beta", beta, "B, T, HV")
    shapes.check_optional("A_log", A_log, "HV")
    shapes.check_optional("dt_bias", dt_bias, "HV")
    shapes.check_sequences(cu_seqlens)
    shapes.check_optional("ssm_state_indices", indices, "N", INTEGERS)
    layout = ("N" if indices is None else "P") + (", HV, V, K" if state_v_first else ", HV, K, V")
    shapes.check_optional("initial_state", initial_state, layout)
