"""The signatures of flash-linear-attention. `gdnjit.det` describes the arguments.

FLA's hints for its own kernels (`backend`, `chunk_indices`, `chunk_size`, `disable_recompute`,
`max_num_seqs`, `use_graph`) do not change the mathematics, and so are accepted. `cu_seq_lens_q` and
`seq_idx` are transformers' marks of samples, and it passes them only to a function that names them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .. import det
from .._checks import FLOATS, Segment, Shapes, check_is_tensor, is_silu, refuse, require
from .._entries import norm
from .._entries.conv import check_residual
from .._entries.delta_rule import agree, check_lower_bound
from .._kcp.context import join
from ._context import CpContext, check_context, upload_boundaries
from ._gates import fused_beta_sigmoid, fused_gdn_gate, fused_kda_gate
from ._keywords import check_keywords
from ._norm import FusedRMSNormGated, rms_norm_gated
from ._samples import Tokens, merge_marks, pack_runs

__all__ = [
    "FusedRMSNormGated",
    "ShortConvolution",
    "build_cp_context",
    "causal_conv1d",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_beta_sigmoid",
    "fused_gdn_gate",
    "fused_kda_gate",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "l2norm",
    "rms_norm_gated",
]


def build_cp_context(
    cu_seqlens: Tensor,
    group: Any,
    conv1d_kernel_size: int | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    use_tf32x3_affine_chain: bool = True,
    layout: str = "contiguous",
    *,
    segment: Segment = "auto",
    **kwargs: Any,
) -> CpContext:
    """`det.build_context_det_kcp`, on the device of `cu_seqlens`. All ranks call it together.

    The boundaries are the whole batch's. The context also has the fields of FLA's. States are
    always folded in float32, whatever `use_tf32x3_affine_chain` says.
    """
    if kwargs:
        raise TypeError(f"build_cp_context has no option '{next(iter(kwargs))}'")
    check_is_tensor("cu_seqlens", cu_seqlens)
    edges = cu_seqlens.cpu() if cu_seqlens_cpu is None else cu_seqlens_cpu
    size, rank = torch.distributed.get_world_size(group), torch.distributed.get_rank(group)
    part = det.partition_det_kcp(edges, size, layout, segment)
    ctx = join(CpContext, part, group, rank, cu_seqlens.device, conv1d_kernel_size)
    if cu_seqlens_cpu is not None:
        problem = "differs from 'cu_seqlens'"
        if cu_seqlens.shape != part.cu_seqlens.shape:
            raise refuse("cu_seqlens_cpu", problem)
        require((cu_seqlens == ctx.plan(upload_boundaries)).all(), "cu_seqlens_cpu", problem)
    return ctx


def chunk_gated_delta_rule(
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
    chunk_indices: Tensor | None = None,
    cp_context: det.ContextDetKcp | None = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool | None = None,
    head_first: bool = False,
    cu_seq_lens_q: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """`det.chunk_gated_delta_rule_det`. With mixed types, the output has that of `q`."""
    kwargs.update(return_intermediate_states=return_intermediate_states)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    return _run_chunks(
        (det.chunk_gated_delta_rule_det, det.chunk_gdn_det_kcp),
        (q, k, v, g, beta),
        _name_options(scale, *flags, use_gate_in_kernel, A_log, dt_bias),
        {"initial_state": initial_state, "output_final_state": output_final_state},
        _is_v_first(state_v_first, transpose_state_layout, head_first),
        (cu_seqlens, cu_seq_lens_q, seq_idx),
        cu_seqlens_cpu,
        cp_context,
        chunk_size,
        kwargs,
    )


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: None = None,
    gv: None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    inplace_final_state: bool | None = None,
    ssm_state_indices: Tensor | None = None,
    transpose_state_layout: bool | None = None,
    head_first: bool = False,
    cu_seq_lens_q: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """`det.recurrent_gated_delta_rule_det`. Unlike FLA's, it has a backward and takes pools.

    With mixed types, the output has that of `v`.
    """
    if gk is not None or gv is not None:
        raise refuse("gv" if gk is None else "gk", "is not supported: a head has one gate, 'g'")
    if kwargs:
        check_keywords(kwargs, cu_seqlens, cu_seq_lens_q, seq_idx)
    q, k, v = agree(q, k, v)
    cu_seqlens, runs = merge_marks("v", v, cu_seqlens, cu_seq_lens_q, seq_idx)
    tokens = _widen(q, k, v, g, beta)
    if runs is not None:
        tokens, cu_seqlens = pack_runs(runs, tokens, initial_state, output_final_state)
    o, state = det.recurrent_gated_delta_rule_det(
        *tokens,
        scale,
        initial_state,
        output_final_state,
        use_qk_l2norm_in_kernel,
        use_beta_sigmoid_in_kernel,
        allow_neg_eigval,
        _is_v_first(state_v_first, transpose_state_layout, head_first),
        cu_seqlens,
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        inplace_final_state=inplace_final_state,
        ssm_state_indices=ssm_state_indices,
    )
    return _restore(o, v, v), state


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: det.ContextDetKcp | None = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = 64,
    chunk_indices: Tensor | None = None,
    transpose_state_layout: bool | None = None,
    cu_seq_lens_q: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """`det.chunk_kda_det`. With mixed types, the output has that of `q`.

    `safe_gate`, and `lower_bound` for a gate that is not fused, promise a bound that is not needed.
    """
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise refuse("lower_bound", "is needed with 'safe_gate' and 'use_gate_in_kernel'")
    kwargs.update(return_intermediate_states=return_intermediate_states)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    options = _name_options(scale, *flags, use_gate_in_kernel, A_log, dt_bias)
    return _run_chunks(
        (det.chunk_kda_det, det.chunk_kda_det_kcp),
        (q, k, v, g, beta),
        options | {"lower_bound": _get_bound(lower_bound, use_gate_in_kernel)},
        {"initial_state": initial_state, "output_final_state": output_final_state},
        _is_v_first(state_v_first, transpose_state_layout, False),
        (cu_seqlens, cu_seq_lens_q, seq_idx),
        cu_seqlens_cpu,
        cp_context,
        chunk_size,
        kwargs,
    )


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    inplace_final_state: bool | None = None,
    ssm_state_indices: Tensor | None = None,
    transpose_state_layout: bool | None = None,
    cu_seq_lens_q: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """`det.recurrent_kda_det`. Unlike FLA's, it has a backward and takes pools.

    With mixed types, the output has that of `v`.
    """
    if kwargs:
        check_keywords(kwargs, cu_seqlens, cu_seq_lens_q, seq_idx)
    q, k, v = agree(q, k, v)
    cu_seqlens, runs = merge_marks("v", v, cu_seqlens, cu_seq_lens_q, seq_idx)
    tokens = _widen(q, k, v, g, beta)
    if runs is not None:
        tokens, cu_seqlens = pack_runs(runs, tokens, initial_state, output_final_state)
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    o, state = det.recurrent_kda_det(
        *tokens,
        **_name_options(scale, *flags, use_gate_in_kernel, A_log, dt_bias),
        lower_bound=_get_bound(lower_bound, use_gate_in_kernel),
        initial_state=initial_state,
        output_final_state=output_final_state,
        state_v_first=_is_v_first(state_v_first, transpose_state_layout, False),
        cu_seqlens=cu_seqlens,
        inplace_final_state=inplace_final_state,
        ssm_state_indices=ssm_state_indices,
    )
    return _restore(o, v, v), state


def causal_conv1d(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool | None = False,
    activation: str | None = None,
    backend: str | None = "triton",
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: det.ContextDetKcp | None = None,
    *,
    cu_seq_lens_q: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """`det.causal_conv1d_det`, with states of the shape [N, D, W]."""
    if backend not in (None, "triton", "cuda", "mix"):
        raise refuse("backend", f"must be 'triton', 'cuda' or 'mix', but is {backend!r}")
    check_keywords(kwargs, cu_seqlens, cu_seq_lens_q, seq_idx, cp_context)
    cu_seqlens, seq_idx = merge_marks("x", x, cu_seqlens, cu_seq_lens_q, seq_idx)
    if cp_context is not None:
        check_context(
            cp_context,
            cu_seqlens,
            initial_state=initial_state,
            output_final_state=output_final_state,
            seq_idx=seq_idx,
        )
        if residual is not None:
            check_residual(x, residual)
        y = det.causal_conv1d_det_kcp(x, weight, cp_context, bias, activation)
        return y if residual is None else (y + residual).to(x.dtype), None
    if initial_state is not None:
        _check_state("initial_state", initial_state, weight)
    return det.causal_conv1d_det(
        x,
        weight,
        bias,
        residual,
        initial_state,
        bool(output_final_state),
        activation,
        cu_seqlens,
        cu_seqlens_cpu,
        seq_idx=seq_idx,
    )


def causal_conv1d_update(
    x: Tensor,
    cache: Tensor,
    residual: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`det.causal_conv1d_update_det`. The channels of `x` may be split into heads."""
    if not (isinstance(x, Tensor) and x.dim() > 3):
        return det.causal_conv1d_update_det(x, cache, residual, weight, bias, activation)
    if isinstance(residual, Tensor) and residual.shape == x.shape:
        residual = residual.flatten(2)
    y, _ = det.causal_conv1d_update_det(x.flatten(2), cache, residual, weight, bias, activation)
    return y.view(x.shape), cache


class ShortConvolution(nn.Conv1d):
    """`causal_conv1d` with its weight [D, 1, W] and its bias."""

    def __init__(
        self,
        hidden_size: int,
        kernel_size: int,
        bias: bool = False,
        activation: str | None = "silu",
        backend: str | None = "triton",
        device: Any = None,
        dtype: torch.dtype | None = None,
        **kwargs: Any,  # FLA ignores these too.
    ) -> None:
        is_silu(activation)
        options = {"groups": hidden_size, "bias": bias, "device": device, "dtype": dtype}
        super().__init__(hidden_size, hidden_size, kernel_size, padding=kernel_size - 1, **options)
        self.hidden_size, self.activation, self.backend = hidden_size, activation, backend

    @property
    def state_size(self) -> int:
        return int(self.hidden_size * self.kernel_size[0])

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Tensor | None = None,
        output_final_state: bool = False,
        cu_seqlens: Tensor | None = None,
        chunk_indices: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """With as many tokens as sequences and no gradients, `cache` is changed in place."""
        shapes = Shapes()
        shapes.check("x", x, "B, T, D")
        if mask is not None:
            if cu_seqlens is not None:
                raise refuse("mask", "cannot be given together with 'cu_seqlens'")
            check_is_tensor("mask", mask)
            shapes.check("mask", mask, "B, T", (mask.dtype,))
            x = x * mask[..., None].to(x.dtype)
        shapes.check_optional("cache", cache, "N, D, W")
        is_step = cache is not None and not torch.is_grad_enabled()
        is_step = is_step and len(cache) == x.shape[0] * x.shape[1]  # type: ignore[arg-type]
        if is_step and cu_seqlens is None and x.shape[1] == 1 and not kwargs:
            return self.step(x, residual, cache, output_final_state)
        y, state = causal_conv1d(
            *(x, self.weight[:, 0], self.bias, residual, cache, output_final_state or is_step),
            activation=self.activation,
            cu_seqlens=cu_seqlens,
            **kwargs,
        )
        if is_step and cache is not None:
            state = cache.copy_(state)
        return y, state if output_final_state else None

    def step(
        self,
        x: Tensor,
        residual: Tensor | None,
        cache: Tensor | None,
        output_final_state: bool = False,
        cu_seqlens: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """One token of each sequence. `cache` is changed in place."""
        weight = self.weight[:, 0]
        if cache is None:
            cache = x.new_zeros(
                len(x) if cu_seqlens is None else len(cu_seqlens) - 1, *weight.shape
            )
        y, _ = det.causal_conv1d_update_det(
            x, cache, residual, weight, self.bias, self.activation, cu_seqlens=cu_seqlens
        )
        return y, cache if output_final_state else None


def l2norm(x: Tensor, eps: float = 1e-6, output_dtype: torch.dtype | None = None) -> Tensor:
    """x / sqrt(sum(x^2) + eps) along the last dimension, in float32 and rounded once."""
    return norm.l2norm("det", x, eps, output_dtype)


def _name_options(
    scale: Any, l2norm: bool, sigmoid: bool, negative: bool, gate: bool, A_log: Any, dt_bias: Any
) -> dict[str, Any]:
    return {
        "scale": scale,
        "use_qk_l2norm_in_kernel": l2norm,
        "use_beta_sigmoid_in_kernel": sigmoid,
        "allow_neg_eigval": negative,
        "use_gate_in_kernel": gate,
        "A_log": A_log,
        "dt_bias": dt_bias,
    }


def _get_bound(lower_bound: Any, use_gate_in_kernel: bool) -> float | None:
    bound = None if lower_bound is None else check_lower_bound(lower_bound)
    return bound if use_gate_in_kernel else None


def _run_chunks(
    entries: tuple[Any, Any],
    tokens: Tokens,
    options: dict[str, Any],
    states: dict[str, Any],
    state_v_first: bool,
    marks: tuple[Any, Any, Any],
    cu_seqlens_cpu: Tensor | None,
    cp_context: Any,
    chunk_size: int,
    keywords: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    """`entries` are those on one device and across ranks, and `marks` as in `merge_marks`."""
    if chunk_size not in (16, 32, 64):
        raise refuse("chunk_size", f"must be 16, 32 or 64, but is {chunk_size!r}")
    check_keywords(keywords, *marks, cp_context)
    q, k, v = agree(*tokens[:3])
    cu_seqlens, runs = merge_marks("v", v, *marks)
    tokens = _widen(q, k, v, *tokens[3:])
    if cp_context is not None:
        check_context(cp_context, cu_seqlens, **states, seq_idx=runs)
        return _restore(entries[1](*tokens, cp_context, **options), v, q), None
    if runs is not None:
        tokens, cu_seqlens = pack_runs(runs, tokens, **states)
    edges = {"cu_seqlens": cu_seqlens, "cu_seqlens_cpu": cu_seqlens_cpu}
    o, state = entries[0](*tokens, **options, **states, **edges, state_v_first=state_v_first)
    return _restore(o, v, q), state


def _widen(q: Tensor, k: Tensor, v: Tensor, g: Any, beta: Any) -> Tokens:
    """Only float32 holds both of any two types."""
    if not (q.dtype is k.dtype is v.dtype):
        q, k, v = (t.float() if t.dtype in FLOATS else t for t in (q, k, v))
    return q, k, v, g, beta


def _restore(o: Tensor, v: Tensor, typed: Tensor) -> Tensor:
    """Undoes `pack_runs` and `_widen`. The conditions spare a decode step two calls of torch."""
    o = o if o.shape == v.shape else o.view(v.shape)
    return o if o.dtype is typed.dtype else o.to(typed.dtype)


def _is_v_first(state_v_first: bool, old_name: bool | None, head_first: bool) -> bool:
    if head_first:
        raise refuse("head_first", "is not supported: tensors are [B, T, H, ...]")
    if old_name is None:
        return state_v_first
    if state_v_first and not old_name:
        raise refuse("transpose_state_layout", "contradicts 'state_v_first', its newer name")
    return old_name


def _check_state(name: str, state: Any, weight: Any) -> None:
    shapes = Shapes()
    shapes.check("weight", weight, "D, W")
    shapes.check(name, state, "N, D, W")
