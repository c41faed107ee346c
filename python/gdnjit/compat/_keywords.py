"""transformers hands a model's keywords on to its kernels. Any other may change the result."""

from typing import Any

from .._checks import INTEGERS, Shapes, refuse, require

#: They are for the loss, the model's outputs, its cache or its attention layers.
_IDLE = frozenset(
    (
        *("num_items_in_batch", "shift_labels", "logits_to_keep", "return_dict"),
        *("output_attentions", "output_hidden_states", "output_router_logits"),
        *("use_cache", "cache_position", "past_key_values"),
        *("max_length_q", "max_length_k", "position_embeddings", "prev_topk_indices"),
        *("input_ids", "token_type_ids", "mm_token_type_ids"),
        "deterministic",  # A drop-in always is.
    )
)
#: With these values, they ask for what is done anyway.
_NEUTRAL = {
    "is_causal": True,
    "dilation": 1,
    "inplace_final_state": False,
    "output_final_state": False,
    "return_final_states": False,
    "return_intermediate_states": False,
}


def check_keywords(keywords: dict[str, Any], *marks: Any) -> None:
    """`marks` are the call's own arguments that can keep samples apart. None is no value."""
    is_marked = any(mark is not None for mark in marks)
    for name, value in keywords.items():
        if value is None or name in _IDLE:
            continue
        if name in ("cu_seq_lens_k", "position_ids") and is_marked:
            continue
        if name == "position_ids":
            Shapes().check(name, value, None, INTEGERS)
            problem = "do not rise along a row. Mark its samples with 'cu_seq_lens_q' or 'seq_idx'"
            require((value.diff() > 0).all(), name, problem)
        elif name == "cu_seq_lens_k":
            raise refuse(name, "needs 'cu_seq_lens_q' beside it")
        elif not (isinstance(value, int) and value == _NEUTRAL.get(name)):
            raise refuse(name, "is not supported by this function, and may change the result")
