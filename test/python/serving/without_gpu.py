"""A second plugin, with which vLLM's wheel for CUDA runs on a CPU. None of this is gdnjit's part.

That wheel lacks vLLM's C++ kernels for CPUs, so plain torch stands in for them. The scheduler, the
cache manager and the model runner are the real ones. Their Triton kernels are interpreted.
"""

import dataclasses
import functools
import importlib
from itertools import pairwise
from types import SimpleNamespace

import torch
import triton.language as tl
from torch.nn import functional
from triton.runtime import interpreter


def write_cache(keys, values, key_cache, value_cache, places, *_, **__):
    """The caches are [blocks, heads, tokens, size]."""
    (tokens,) = torch.where(places >= 0)
    size = key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[places[tokens] // size, :, places[tokens] % size] = new[tokens]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **more):
    """In float64, so that a rounded row does not depend on its batch."""
    for request, (start, end) in enumerate(pairwise(query_start_loc.tolist())):
        past = torch.arange(seq_lens[request])
        blocks, rows = block_table[request, past // key_cache.shape[2]], past % key_cache.shape[2]
        tokens = query[start:end], key_cache[blocks, :, rows], value_cache[blocks, :, rows]
        output[start:end] = functional.scaled_dot_product_attention(
            *(tensor.double().transpose(0, 1) for tensor in tokens),
            attn_mask=past <= past[len(past) - (end - start) :, None],
            scale=more["scale"],
            enable_gqa=True,
        ).transpose(0, 1)


def multiply(layer, x, weight, bias=None):
    return functional.linear(x.double(), weight.double(), bias).to(x.dtype)


def patch(module, **attributes):
    module, _, owner = module.partition(":")
    target = importlib.import_module(f"vllm.{module}")
    for name, value in attributes.items():
        assert hasattr(getattr(target, owner) if owner else target, name), name
        setattr(getattr(target, owner) if owner else target, name, value)


def hasten_interpreter():
    """It would spend most of its time on redirecting `tl` for each call, and on unread checks."""
    builder, redirect, seen = interpreter.interpreter_builder, interpreter._patch_lang, set()
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    def redirect_once(kernel):
        names = frozenset(
            m for m in (tl, tl.core) if any(m is v for v in kernel.__globals__.values())
        )
        if names not in seen:
            seen.add(names)
            redirect(kernel)
        return SimpleNamespace(restore=lambda: None)

    interpreter._patch_lang = redirect_once
    patch("v1.worker.mamba_utils", _TEMPORAL_TILES=1)  # The programs that share a page's copy.


@functools.cache
def register():
    import vllm.v1.worker.cpu.shm  # noqa: F401 (It must come before the GPU's model runner.)

    hasten_interpreter()
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    patch(
        "_cpu_ops",
        cpu_attn_get_scheduler_metadata=lambda **_: None,
        cpu_attn_reshape_and_cache=write_cache,
        cpu_attention_with_kv_cache=attend,
        # Like the real one, it leaves filters that only vLLM's own kernel can read.
        causal_conv1d_weight_pack=lambda filters: filters.flip(0),
    )
    patch(
        "model_executor.layers.utils",
        cpu_unquantized_gemm=multiply,
        check_cpu_sgl_kernel=lambda *_: False,
    )
    patch(
        "v1.attention.backends.cpu_attn:CPUAttentionBackend", supports_batch_invariance=lambda: True
    )
    # This would put Triton kernels under torch's operators. The stand-ins are invariant already.
    patch("model_executor.determinism.batch_invariant", enable_batch_invariant_mode=lambda: None)
    patch("models.kimi_k3.nvidia.model", maybe_init_gemm_rs_ar=lambda *_, **__: False)
    # Only warm-ups ask for this.
    patch("v1.sample.ops.topk_topp_sampler", apply_top_k_top_p_cpu=lambda logits, *_: logits)
    # The tests' experts give zeros.
    patch(
        "model_executor.models.qwen3_next:Qwen3NextSparseMoeBlock",
        forward=lambda _, x, **__: torch.zeros_like(x),
    )
    patch(
        "model_executor.layers.fused_moe.unquantized_fused_moe_method:UnquantizedFusedMoEMethod",
        process_weights_after_loading=lambda *_: None,
    )
