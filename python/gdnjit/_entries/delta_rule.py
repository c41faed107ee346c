"""The entries of the gated delta rule."""

from typing import Any

import torch
from torch import Tensor

from .._checks import (
    Segment,
    check_flags,
    check_host_boundaries,
    check_is_tensor,
    check_segment,
    refuse,
    renamed,
    to_number,
)
from .._modes import Mode
from .._ops.registration import Operator

CHUNK = Operator.define("chunk_gated_delta_rule")
_RECURRENT = Operator.define("recurrent_gated_delta_rule")
_UPDATE = Operator.define("recurrent_gated_delta_rule", in_place=True)
#: The callers' names, where they are not the ops'.
NAMES = {
    "qk_l2norm": "use_qk_l2norm_in_kernel",
    "beta_sigmoid": "use_beta_sigmoid_in_kernel",
    "pool": "initial_state",
    "slots": "ssm_state_indices",
}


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
            of more than two segments depend on it, and None and "auto" make no cut. `nondet`
            chooses a length for each call, as a multiple of this one if it is a number.

    Returns:
        o, which is like v, and the final state in float32 if `output_final_state`, else None.
    """
    check_gate_rank(g, 3)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    arguments = name_arguments(q, k, v, g, beta, scale, *flags, use_gate_in_kernel, A_log, dt_bias)
    states = initial_state, output_final_state, state_v_first
    return run_chunks(mode, arguments, *states, cu_seqlens, cu_seqlens_cpu, segment)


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
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    arguments = name_arguments(q, k, v, g, beta, scale, *flags, use_gate_in_kernel, A_log, dt_bias)
    if g is None:
        if use_gate_in_kernel:
            raise refuse("g", "is needed with 'use_gate_in_kernel'")
        arguments["g"] = v.new_zeros(v.shape[:3], dtype=torch.float32)
    elif getattr(g, "ndim", 3) != 3:
        check_gate_rank(g, 3)
    if beta is None:
        arguments["beta"] = arguments["v"].new_ones(v.shape[:3])
    states = initial_state, output_final_state, state_v_first
    pools = inplace_final_state, ssm_state_indices
    return run_tokens(mode, arguments, *states, cu_seqlens, *pools, segment)


def run_chunks(
    mode: Mode,
    arguments: dict[str, Any],
    initial_state: Tensor | None,
    output_final_state: bool,
    state_v_first: bool,
    cu_seqlens: Tensor | None,
    cu_seqlens_cpu: Tensor | None,
    segment: Segment,
) -> tuple[Tensor, Tensor | None]:
    """The chunked form, for `arguments` from `name_arguments`."""
    check_segment(segment)
    arguments["initial_state"], arguments["cu_seqlens"] = initial_state, cu_seqlens
    arguments["state_v_first"] = state_v_first
    arguments["final_state"] = _get_state_type(output_final_state)
    try:
        if cu_seqlens_cpu is not None:
            check_host_boundaries(cu_seqlens_cpu, cu_seqlens, arguments["v"])
        arguments["segment"] = _get_segment_length(segment)
        results = CHUNK[mode].call(arguments)
    except Exception:
        CHUNK[mode].signature.explain(arguments, names=NAMES)
        raise
    return results[0], results[1] if output_final_state else None


def run_tokens(
    mode: Mode,
    arguments: dict[str, Any],
    initial_state: Tensor | None,
    output_final_state: bool,
    state_v_first: bool,
    cu_seqlens: Tensor | None,
    inplace_final_state: bool | None,
    ssm_state_indices: Tensor | None,
    segment: Segment,
) -> tuple[Tensor, Tensor | None]:
    """The same for the recurrent form."""
    check_segment(segment)
    if inplace_final_state is not None and inplace_final_state is not True:
        check_flags(inplace_final_state=inplace_final_state)
    if ssm_state_indices is not None:
        if inplace_final_state is not None and not inplace_final_state:
            raise refuse("inplace_final_state", "cannot be False with 'ssm_state_indices'")
        inplace_final_state = True
    if inplace_final_state and initial_state is None:
        raise refuse("initial_state", "is needed, since it is to be changed in place")

    arguments["cu_seqlens"], arguments["state_v_first"] = cu_seqlens, state_v_first
    try:
        if inplace_final_state:
            arguments["pool"], arguments["slots"] = initial_state, ssm_state_indices
            return _UPDATE[mode].call(arguments), initial_state
        arguments["initial_state"] = initial_state
        arguments["final_state"] = _get_state_type(output_final_state)
        arguments["segment"] = _get_segment_length(segment)
        results = _RECURRENT[mode].call(arguments)
    except Exception as error:
        _RECURRENT[mode].signature.explain(arguments, names=NAMES)
        raise renamed(error, **NAMES) from None
    return results[0], results[1] if output_final_state else None


def _get_segment_length(segment: Segment) -> int:
    """Zero is none for `det`, and leaves `nondet` a free choice."""
    return 0 if isinstance(segment, str) else segment or 0


def _get_state_type(output_final_state: Any) -> torch.dtype | None:
    if isinstance(output_final_state, Tensor) or not hasattr(output_final_state, "__bool__"):
        check_flags(output_final_state=output_final_state)
    return torch.float32 if output_final_state else None


def name_arguments(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    scale: Any = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Any = None,
    dt_bias: Any = None,
    lower_bound: Any = None,
) -> dict[str, Any]:
    """What all the rule's entries take, by the ops' names. A `g` of rank 4 makes it KDA."""
    if lower_bound is not None:
        lower_bound = check_lower_bound(lower_bound)
    if use_gate_in_kernel:
        if getattr(g, "ndim", 3) == 4:
            A_log, dt_bias = _shape_parameters(q, k, v, g, A_log, dt_bias)
        elif A_log is None:
            raise refuse("A_log", "is needed with 'use_gate_in_kernel'")
    elif A_log is not None or dt_bias is not None or lower_bound is not None:
        name = "A_log" if A_log is not None else "lower_bound" if dt_bias is None else "dt_bias"
        raise refuse(name, "would have no effect without 'use_gate_in_kernel'")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise refuse("allow_neg_eigval", "needs 'use_beta_sigmoid_in_kernel'")
    q, k, v = agree(q, k, v)
    return {
        "q": q,
        "k": k,
        "v": v,
        "g": g,
        "beta": beta,
        "scale": None if scale is None else to_number("scale", scale),
        "A_log": A_log,
        "dt_bias": dt_bias,
        "lower_bound": lower_bound,
        "qk_l2norm": use_qk_l2norm_in_kernel,
        "beta_sigmoid": use_beta_sigmoid_in_kernel,
        "allow_neg_eigval": allow_neg_eigval,
    }


def check_gate_rank(g: Any, rank: int) -> None:
    """The ops take either rank, but an entry is named for one rule."""
    check_is_tensor("g", g)
    if g.ndim != rank:
        layout = "B, T, HV, K" if rank == 4 else "B, T, HV"
        raise refuse("g", f"must have the shape [{layout}], but has {list(g.shape)}")


def check_lower_bound(lower_bound: Any) -> float:
    """It is compiled in, as a float32."""
    number, limits = float(to_number("lower_bound", lower_bound)), torch.finfo(torch.float32)
    if not limits.min <= number <= -limits.tiny:
        raise refuse("lower_bound", f"must be negative and finite, but is {lower_bound!r}")
    return number


def _shape_parameters(q: Any, k: Any, v: Any, g: Tensor, A_log: Any, dt_bias: Any) -> Any:
    """As the ops take those of KDA: `A_log` always, and `dt_bias` as [HV, K]."""
    heads, size = g.shape[2:]
    if isinstance(dt_bias, Tensor) and dt_bias.shape != (heads, size):
        if dt_bias.shape != (heads * size,):
            CHUNK["det"].signature.explain({"q": q, "k": k, "v": v, "g": g})
            shapes = f"[HV * K] or [HV, K] with HV = {heads} and K = {size}"
            raise refuse("dt_bias", f"must have the shape {shapes}, but has {list(dt_bias.shape)}")
        dt_bias = dt_bias.unflatten(0, (heads, size))
    return g.new_zeros(heads, dtype=torch.float32) if A_log is None else A_log, dt_bias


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
