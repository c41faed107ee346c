"""The families of models that can be patched, and the parts of them that are."""

from typing import Any, NamedTuple


class Family(NamedTuple):
    #: The class of the stack of layers.
    decoder: str
    #: What the trial needs beyond `trial.MINIATURE`, to have every part that mixes tokens.
    miniature: dict[str, Any] = {}  # noqa: RUF012


_SLIDING = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "sliding_attention"],
    # Padding counts towards it, so it must hold the trial's padded sample.
    "sliding_window": 8,
}
_INDEXER = {
    "hc_lowrank": 8,
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 2,
    "indexer_compress_ratio": 2,
}
_NGRAMS = {"ple_layer_ids": [1], "ngram_vocab_size_base": 11, "eos_token_id": 7}
_KDA = {
    "linear_num_heads": 2,
    "linear_head_dim": 16,
    "mlp_layer_types": ["dense", "dense"],
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "v_head_dim"), 8),
}
# With the usual bound, these gates would leave a state too little to show.
_BAILING = {"kda_lower_bound": -0.2}
_GLM = {
    "linear_lower_bound": -0.2,
    "index_n_heads": 16,
    "index_head_dim": 8,
    "index_topk": 2,
    "index_kpool": 2,
}

#: By their folders in `transformers.models`.
FAMILIES = {
    "qwen3_5": Family("Qwen3_5TextModel"),
    "qwen3_5_moe": Family("Qwen3_5MoeTextModel"),
    "qwen3_next": Family("Qwen3NextModel"),
    "qwen4": Family("Qwen4TextModel", _INDEXER),
    "qwen4_exp": Family("Qwen4ExpTextModel", _INDEXER | _NGRAMS),
    "qwen4_moe": Family("Qwen4MoeTextModel", _INDEXER | _NGRAMS),
    "olmo_hybrid": Family("OlmoHybridModel"),
    "lara_mini": Family("LaraMiniModel", _SLIDING),
    "kimi_linear": Family("KimiLinearModel", _KDA),
    "bailing_hybrid": Family("BailingHybridModel", _KDA | _BAILING),
    "glm5_next": Family("Glm5NextTextModel", _KDA | _GLM),
}

#: By how the names of their classes end.
_PARTS = {
    "layer": ("GatedDeltaNet", "DeltaAttention", "TextLinearAttention"),
    "norm": ("RMSNormGated",),
    "attention": ("Attention",),
    "indexer": ("Indexer",),
    "ngrams": ("NGramEmbedding",),
    "ngram_layer": ("PLELayer",),
}


def get_family(cls: type) -> Family | None:
    """That of a class which transformers defines."""
    package, _, rest = cls.__module__.partition(".models.")
    return FAMILIES.get(rest.partition(".")[0]) if package == "transformers" else None


def get_part(cls: type) -> str | None:
    """For a class which transformers defines: "decoder", a key of `_PARTS`, or None."""
    if (family := get_family(cls)) is None or "Vision" in cls.__name__:
        return None
    if cls.__name__ == family.decoder:
        return "decoder"
    return next((part for part, ends in _PARTS.items() if cls.__name__.endswith(ends)), None)
