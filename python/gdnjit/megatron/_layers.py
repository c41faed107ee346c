"""Subclasses of Megatron's layers. They keep its parameters, and replace the training forward."""

import copy
from contextlib import nullcontext
from typing import Any
from unittest import mock

from megatron.core import tensor_parallel
from megatron.core.fp8_utils import get_fp8_disabled_context
from megatron.core.inference.utils import InferenceMode
from megatron.core.packed_seq_params import resolve_cp_group
from megatron.core.ssm.gated_delta_net import common, gdn, kda
from megatron.core.ssm.gdn_layer_config import GDNLayerConfig
from megatron.core.ssm.kda_layer_config import KDALayerConfig
from megatron.core.utils import ensure_params_ready
from torch import Tensor

from .. import det
from .._checks import Segment, check_segment
from ._shard import Cuts, Part, Whole, find_shard


class _Mixer(common._GDNBase):
    """What GDN and KDA share. Activations are [tokens, batch, ...], as everywhere in Megatron."""

    config: Any

    def __init__(self, *arguments: Any, segment: Segment = None, **options: Any) -> None:
        check_segment(segment)
        # Megatron insists on FLA, which only the forward that we replace would call.
        with (
            mock.patch.multiple(common, HAVE_FLA=True),
            mock.patch.multiple(kda, HAVE_FLA=True, HAVE_FLA_KDA=True),
        ):
            super().__init__(*arguments, **options)
        self.segment = segment

    def _project(self, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The convolution's input, the raw g and beta, and the output's gate."""
        raise NotImplementedError

    def _gate(self, o: Tensor, gate: Tensor) -> Tensor:
        """The gated norm. Both are [tokens, batch, heads, V]."""
        raise NotImplementedError

    def _get_gate_options(self) -> dict[str, Any]:
        return {}

    def _validate_runtime_cp_size(self, cp_size: int) -> None:
        """Any number of ranks can share any number of heads."""

    def forward_pre_attn_and_core_attn(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None,
        inference_context: Any = None,
        packed_seq_params: Any = None,
        sequence_len_offset: int | None = None,
        *,
        inference_params: Any = None,
        pg_collection: Any = None,
        **_: Any,
    ) -> Tensor:
        """All of the layer but its output projection."""
        if (
            inference_context is not None
            or inference_params is not None
            or InferenceMode.is_active()
        ):
            raise NotImplementedError(f"this forward of {type(self).__name__} keeps no state")
        group = resolve_cp_group((pg_collection or self.pg_collection).cp, packed_seq_params)
        # Only a hybrid stack, whose layers have configs of their own, converts between layouts.
        is_hybrid = isinstance(self.config, GDNLayerConfig | KDALayerConfig)
        layout = self.config.linear_cp_layout if is_hybrid else self.config.attention_cp_layout
        length, rows, _width = hidden_states.shape
        cuts = Cuts(layout, self.segment, self.conv_kernel_dim)
        shard = find_shard(
            rows, length * self.sp_size, hidden_states.device, packed_seq_params, group, cuts
        )

        *tokens, gate = self._project(hidden_states)
        # We call neither module, so no hook waits for an overlapped gather of their parameters.
        ensure_params_ready([*self.conv1d.parameters(), *self.out_norm.parameters()])
        o = self._mix(shard, *(tensor.transpose(0, 1) for tensor in tokens)).transpose(0, 1)

        def normalise(o: Tensor, gate: Tensor) -> Tensor:
            return self._gate(o, gate.unflatten(2, o.shape[2:])).reshape(gate.shape)

        if not self.recompute_norm_out:
            return normalise(o, gate)
        self.norm_out_checkpoint = tensor_parallel.CheckpointWithoutOutput()
        return self.norm_out_checkpoint.checkpoint(normalise, o, gate)

    def _mix(self, shard: Whole | Part, qkv: Tensor, g: Tensor, beta: Tensor) -> Tensor:
        """The core, on [batch, tokens, ...]. Its bits do not depend on the number of ranks."""
        weight, bias = self.conv1d.weight.squeeze(1), self.conv1d.bias
        if self._uses_silu():
            qkv = shard.convolve(qkv, weight, bias=bias, activation="silu")
        else:
            qkv = self.act_fn(shard.convolve(qkv, weight, bias=bias, activation=None))
        q, k, v = qkv.split([self.qk_dim_local_tp, self.qk_dim_local_tp, self.v_dim_local_tp], 2)
        q, k = (tensor.unflatten(2, (-1, self.key_head_dim)) for tensor in (q, k))
        v = v.unflatten(2, (-1, self.value_head_dim))
        return shard.run_rule(
            {"q": q, "k": k, "v": v, "g": g, "beta": beta},
            is_kda=g.dim() == 4,
            use_qk_l2norm_in_kernel=self.use_qk_l2norm,
            use_beta_sigmoid_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=self.A_log,
            dt_bias=self.dt_bias,
            **self._get_gate_options(),
        )

    def _uses_silu(self) -> bool:
        return self.activation in ("silu", "swish")

    def _has_rms_norm(self) -> bool:
        """Torch's and Transformer Engine's have this name."""
        return type(self.out_norm).__name__ == "RMSNorm"

    def _gate_fused(self, o: Tensor, gate: Tensor, activation: str) -> Tensor:
        weight = self.out_norm.weight
        if self.config.layernorm_zero_centered_gamma:
            weight = weight.float() + 1
        return det.gated_rms_norm_det(o, gate, weight, self.config.layernorm_epsilon, activation)


class GatedDeltaNet(_Mixer, gdn.GatedDeltaNet):
    """Megatron's `GatedDeltaNet`, with the further keyword `segment` of `convert_spec`.

    Megatron's own inference engine still runs its own kernels on these parameters.
    """

    def _setup_variant_attrs(self) -> None:
        # The choice of Megatron's training kernels no longer matters, so none of them is refused.
        config, self.config = self.config, copy.copy(self.config)
        self.config.gdn_kernel_backend, self.config.gdn_pre_gated_delta_rule_fusion = "torch", False
        super()._setup_variant_attrs()
        self.config, self.gdn_backend = config, config.gdn_kernel_backend

    def _project(self, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        qkv, gate, beta, g = self.in_proj(hidden_states)[0].split(self._get_feat_dim_split(1), 2)
        return qkv, g, beta, gate

    def _gate(self, o: Tensor, gate: Tensor) -> Tensor:
        if self._has_rms_norm() and self._uses_silu():
            return self._gate_fused(o, gate, "silu")
        return self._apply_gated_norm_unfused(o, gate)


class KimiDeltaAttention(_Mixer, kda.KimiDeltaAttention):
    """Megatron's `KimiDeltaAttention`, with the further keyword `segment` of `convert_spec`."""

    # The one that calls the two stages, and recomputes them if the config says so.
    forward = common._GDNBase.forward

    def _setup_variant_attrs(self) -> None:
        super()._setup_variant_attrs()
        self.gated_delta_rule = det.chunk_kda_det  # Megatron checks that there is one.

    def _project(self, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        def project(*projections: Any) -> Tensor:
            x = hidden_states
            for projection in projections:
                x, _ = self._proj(projection, x)
            return x

        qkv, beta = project(self.in_proj), project(self.beta_proj)
        if self.two_stage_gates:
            g, gate = project(self.f_a_proj, self.f_b_proj), project(self.g_a_proj, self.g_b_proj)
        else:
            qkv, g, gate = qkv.split(self._get_feat_dim_split(1), 2)
        return qkv, g.unflatten(2, (-1, self.key_head_dim)), beta, gate

    def _get_gate_options(self) -> dict[str, Any]:
        return {"lower_bound": self.config.kda_lower_bound}

    def _gate(self, o: Tensor, gate: Tensor) -> Tensor:
        # With gates in two stages, Megatron takes any norm's weight as that of an RMS norm.
        if self._has_rms_norm() or self.two_stage_gates:
            return self._gate_fused(o, gate, "sigmoid")
        return self._apply_gated_norm(o, gate)

    def forward_post_core_attn(self, norm_out: Tensor) -> tuple[Tensor, Tensor | None]:
        with (
            get_fp8_disabled_context(self.config) if self.config.kda_disable_fp8 else nullcontext()
        ):
            return super().forward_post_core_attn(norm_out)
