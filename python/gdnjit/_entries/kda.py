"""The entries of Kimi Delta Attention: the delta rule with a gate for each key channel."""

from torch import Tensor

from .._checks import Segment
from .._modes import Mode
from .delta_rule import check_gate_rank, name_arguments, run_chunks, run_tokens


def chunk_kda(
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
    lower_bound: float | None = None,
    segment: Segment = "auto",
) -> tuple[Tensor, Tensor | None]:
    """Kimi Delta Attention, a chunk of tokens at a time: for training and prefill.

    It is the chunked gated delta rule, but row d of the state decays by exp(g[t, d]). These
    arguments differ:

    Args:
        g: [B, T, HV, K], from -inf to 0.
        use_gate_in_kernel: Replaces g by -exp(A_log) * softplus(g + dt_bias). `A_log` is [HV],
            and `dt_bias` [HV * K] or [HV, K]. Either is zero if None.
        lower_bound: A negative number, which makes that gate
            lower_bound * sigmoid(exp(A_log) * (g + dt_bias)). Each value is compiled anew.
    """
    check_gate_rank(g, 4)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    arguments = name_arguments(
        q, k, v, g, beta, scale, *flags, use_gate_in_kernel, A_log, dt_bias, lower_bound
    )
    states = initial_state, output_final_state, state_v_first
    return run_chunks(mode, arguments, *states, cu_seqlens, cu_seqlens_cpu, segment)


def recurrent_kda(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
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
    lower_bound: float | None = None,
    inplace_final_state: bool | None = None,
    ssm_state_indices: Tensor | None = None,
    segment: Segment = "auto",
) -> tuple[Tensor, Tensor | None]:
    """Kimi Delta Attention, token by token: for decoding.

    The gates are those of its chunked form, and all else is as in the recurrent gated delta rule.
    """
    check_gate_rank(g, 4)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    arguments = name_arguments(
        q, k, v, g, beta, scale, *flags, use_gate_in_kernel, A_log, dt_bias, lower_bound
    )
    if beta is None:
        arguments["beta"] = arguments["v"].new_ones(v.shape[:3])
    states = initial_state, output_final_state, state_v_first
    pools = inplace_final_state, ssm_state_indices
    return run_tokens(mode, arguments, *states, cu_seqlens, *pools, segment)
