"""vLLM's layers, with its parameters and projections around our convolution, rule and norm."""

from typing import Any
from unittest import mock

import torch
from torch import Tensor
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.gdn import kimi_gdn_linear_attn as kimi
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
from vllm.v1.core.single_type_kv_cache_manager import MambaManager

from .. import det
from .backend import Backend, Step
from .page import Page

_LONGEST_CHUNK = 64


class Layer(MambaBase):
    """Comes before vLLM's class among a layer's bases."""

    def __init__(self, config: Any, vllm_config: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(config, vllm_config, *arguments, **options)
        self.page = Page.describe(vllm_config)
        self.max_requests = vllm_config.scheduler_config.max_num_seqs

    def get_attn_backend(self) -> type[Backend]:
        return Backend

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        cache = vllm_config.cache_config
        return self.page.make_spec(cache.mamba_block_size, cache.mamba_page_size_padded)

    def bind_kv_cache(self, kv_cache: Tensor) -> None:
        # If vLLM saw two states here, it would warm up its own kernels on them.
        self.kv_cache = self.page.make_spec(block_size=1).split_states(kv_cache)

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        """No blocks for drafts. A prefill may end anywhere, and does where a prefix is cached."""
        caches_prefixes = vllm_config.cache_config.enable_prefix_caching
        spec = self.get_kv_cache_spec(vllm_config)
        return MambaManager.layer_config(spec, enable_prefix_caching=caches_prefixes)

    def get_cache_checkpoint_alignment(self) -> None:
        return None

    def _extend(self, qkv: Tensor, g: Tensor, beta: Tensor, out: Tensor, **options: Any) -> None:
        """One call for prefills, single tokens and drafts alike. Tensors are [1, T, ...]."""
        steps = get_forward_context().attn_metadata
        if isinstance(steps, dict) and self.prefix in steps:
            step, pages = steps[self.prefix], self.kv_cache[0][1:]
        else:
            step, pages = self._make_empty_step(qkv)
        pool, rings = self.page.split(pages)
        # On some CPUs vLLM reorders the filters for its own kernel, and keeps this copy.
        weight = getattr(self.conv1d, "_cpu_unpacked_conv_weight", self.conv1d.weight)
        y, _ = det.causal_conv1d_update_det(
            qkv,
            rings,
            weight=weight.flatten(1),
            activation="silu",
            conv_state_indices=step.slots,
            cache_seqlens=step.positions,
            fresh_at_zero=True,
            cu_seqlens=step.cu_seqlens,
        )
        det.extend_delta_rule_det(
            *(*self.page.split_heads(y), g, beta),
            *(pool, step.slots, step.positions, step.cu_seqlens),
            max_rollback=self.page.max_rollback,
            out=out,
            use_qk_l2norm_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=self.A_log,
            dt_bias=self.dt_bias,
            **options,
        )

    def _make_empty_step(self, qkv: Tensor) -> tuple[Step, Tensor]:
        """vLLM measures a step's memory before it has a cache, and our scratch must count in that.

        Scratch depends on sizes alone. It is largest for many requests beside a chunk of prefill.
        """
        fitting = (qkv.shape[1] - _LONGEST_CHUNK) // (1 + self.page.max_rollback)
        requests = max(1, min(fitting, self.max_requests))
        zeros = torch.zeros(requests + 1, dtype=torch.int32, device=qkv.device)
        pages = torch.empty(1, self.page.bytes, dtype=torch.uint8, device=qkv.device)
        return Step(zeros, zeros[:-1] - 1, zeros[:-1]), pages


class QwenLayer(Layer, QwenGatedDeltaNetAttention):
    # vLLM counts its own states for drafts here, and refuses them in batch-invariant mode.
    num_spec = property(lambda _: 0, lambda *_: None)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Of vLLM's forwards this one alone always calls the two methods below, if nothing is fused.
        self._forward_method = self.forward_cuda
        self.enable_fused_gdn_spec_decode, self._fused_gdn_gated_rms_norm = False, None

    def _forward_core(self, mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor) -> None:
        tokens = (tensor.unsqueeze(0) for tensor in (mixed_qkv, a, b, core_attn_out))
        self._extend(*tokens, allow_neg_eigval=self.beta_scale == 2)

    def _output_projection(self, core_attn_out: Tensor, z: Tensor) -> Tensor:
        norm = self.norm
        y = det.gated_rms_norm_det(core_attn_out, z, norm.weight, norm.eps, norm.activation)
        return self.out_proj(y.flatten(1))[0]


class KimiLayer(Layer, kimi.KimiGatedDeltaNetAttention):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # It would set aside a state for each request, for kernels that we do not run.
        with mock.patch.object(kimi, "reserve_triton_kda_checkpoint_buffer", lambda *_: None):
            super().__init__(*arguments, **options)

    @eager_break_during_capture  # type: ignore[untyped-decorator]
    def _forward(
        self, mixed_qkv: Tensor, g1: Tensor, g2: Tensor, beta: Tensor, core_attn_out: Tensor
    ) -> None:
        self._extend(mixed_qkv[None], g1, beta, core_attn_out, lower_bound=self.gate_lower_bound)
        o, weight = core_attn_out[0], self.o_norm.weight
        o.copy_(det.gated_rms_norm_det(o, g2, weight, self.layer_norm_epsilon, "sigmoid"))


#: Ours, by the name of vLLM's class.
REPLACEMENTS = {
    QwenGatedDeltaNetAttention.__name__: QwenLayer,
    kimi.KimiGatedDeltaNetAttention.__name__: KimiLayer,
}
