"""Tells the layers, for each step, where every request's tokens and page are."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionMetadataBuilder,
    max_decode_query_len,
)
from vllm.v1.attention.backends.utils import mamba_get_block_table_tensor


@dataclass(frozen=True)
class Step:
    """All tensors are on the device, at addresses that never change, as a CUDA graph needs."""

    cu_seqlens: Tensor
    #: Each request's block, less one. So block 0, with which vLLM pads, is our padding too.
    slots: Tensor
    #: The accepted tokens before this step. That is all it takes to drop rejected drafts.
    positions: Tensor


class StepBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        # A graph may be padded to more requests than the scheduler admits.
        rows = max(
            vllm_config.scheduler_config.max_num_seqs,
            vllm_config.compilation_config.max_cudagraph_capture_size or 0,
        )
        self._slots, self._positions = (
            torch.zeros(rows, dtype=torch.int32, device=device) for _ in range(2)
        )

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: Any, kv_cache_spec: Any) -> int:
        return max_decode_query_len(vllm_config)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Step:
        batch = common_attn_metadata
        caches_prefixes = self.vllm_config.cache_config.enable_prefix_caching
        blocks = mamba_get_block_table_tensor(
            batch.block_table_tensor, batch.seq_lens, self.kv_cache_spec, caches_prefixes, 0
        )
        slots, positions = self._slots[: batch.num_reqs], self._positions[: batch.num_reqs]
        torch.sub(blocks[:, 0], 1, out=slots)
        # The host's lengths will not do: it schedules a step before it knows what was accepted.
        torch.sub(batch.seq_lens, batch.query_start_loc.diff(), out=positions)
        return Step(batch.query_start_loc, slots, positions)


class Backend(AttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "GDNJIT"

    @staticmethod
    def get_builder_cls() -> type[StepBuilder]:
        return StepBuilder

    @classmethod
    def is_ssm(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return True
