"""What one layer keeps for one request, in one block of vLLM's cache."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum
from vllm.v1.kv_cache_interface import MambaSpec

from .. import det

#: Of a slot's address, in bytes.
_ALIGNMENT = 16


@dataclass(frozen=True)
class Page:
    """A slot of `extend`, and then the convolution's ring. Sizes are one tensor-parallel rank's.

    Both are addressed by position, so a page needs no change when drafts are rejected.
    """

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    filter_width: int
    is_kda: bool
    dtype: torch.dtype
    max_rollback: int

    @classmethod
    def describe(cls, vllm_config: Any) -> "Page":
        model = vllm_config.model_config.hf_text_config
        if kda := getattr(model, "linear_attn_config", None):
            heads, sizes = (kda["num_heads"],) * 2, (kda["head_dim"],) * 2
            width = kda["short_conv_kernel_size"]
        else:
            heads = model.linear_num_key_heads, model.linear_num_value_heads
            sizes = model.linear_key_head_dim, model.linear_value_head_dim
            width = model.linear_conv_kernel_dim
        ranks = vllm_config.parallel_config.tensor_parallel_size
        return cls(
            *(heads[0] // ranks, heads[1] // ranks, *sizes, width),
            is_kda=bool(kda),
            dtype=vllm_config.model_config.dtype,
            max_rollback=vllm_config.num_spec_tokens_for_verification,
        )

    @property
    def channels(self) -> tuple[int, int, int]:
        """Of q, k and v."""
        keys = self.key_heads * self.key_size
        return keys, keys, self.value_heads * self.value_size

    @functools.cached_property
    def slot_bytes(self) -> int:
        device = current_platform.device_type
        x = torch.empty(1, 0, sum(self.channels), dtype=self.dtype, device=device)
        beta = x.new_empty(1, 0, self.value_heads)
        g = x.new_empty(*beta.shape, self.key_size) if self.is_kda else beta
        tokens = (*self.split_heads(x), g, beta)
        return det.delta_rule_det_slot_bytes(*tokens, max_rollback=self.max_rollback)

    @property
    def bytes(self) -> int:
        ring = (self.filter_width - 1 + self.max_rollback) * sum(self.channels)
        return _ALIGNMENT * -(-(self.slot_bytes + ring * self.dtype.itemsize) // _ALIGNMENT)

    def make_spec(self, block_size: int = -1, padded_bytes: int | None = None) -> MambaSpec:
        return MambaSpec(
            shapes=((self.bytes,),),
            dtypes=(torch.uint8,),
            block_size=block_size,
            page_size_padded=padded_bytes,
            block_stride_alignment=_ALIGNMENT,
            mamba_type=MambaAttentionBackendEnum.GDN_ATTN,
        )

    def split(self, pages: Tensor) -> tuple[Tensor, Tensor]:
        """The pool [P, bytes] and the rings [P, D, S] within `pages`."""
        rings = pages[:, self.slot_bytes :].view(self.dtype)
        width = sum(self.channels)
        return pages[:, : self.slot_bytes], rings.unfold(1, width, width).transpose(1, 2)

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = qkv.split(self.channels, dim=2)
        keys, values = (self.key_heads, self.key_size), (self.value_heads, self.value_size)
        return q.unflatten(2, keys), k.unflatten(2, keys), v.unflatten(2, values)
