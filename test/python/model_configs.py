"""Configs for `gdn flops`: small ones of every family, and Qwen3.5-9B's dimensions."""

import json

#: No two sizes are equal, so that a mix-up of fields changes the count.
DENSE = {
    "vocab_size": 131,
    "pad_token_id": 0,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 20}
SHARED = {"shared_expert_intermediate_size": 28}
DELTA_NET = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
    "linear_conv_kernel_dim": 3,
}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 0]}}
LLAMA4 = DENSE | EXPERTS | {"intermediate_size_mlp": 56, "attention_chunk_size": 7}

QWEN_TOWER = {
    "depth": 3,
    "hidden_size": 32,
    "intermediate_size": 44,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 48,
    "num_position_embeddings": 16,
}
SIGLIP = {
    "hidden_size": 24,
    "intermediate_size": 44,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 24,
    "patch_size": 4,
}
LLAMA4_TOWER = {
    "hidden_size": 24,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 16,
    "patch_size": 4,
    "projector_input_dim": 40,
    "projector_output_dim": 40,
    "vision_output_dim": 40,
}
IMAGE_TOKEN = 130


def text_model(model_type, fields=DENSE, without=(), **more):
    config = {"model_type": model_type} | fields | more
    return {key: value for key, value in config.items() if key not in without}


def vision_model(model_type, text, vision, **more):
    tokens = {"image_token_id": IMAGE_TOKEN, "image_token_index": IMAGE_TOKEN}
    return {"model_type": model_type, "text_config": text, "vision_config": vision} | tokens | more


LLAMA = text_model("llama")
QWEN35 = vision_model("qwen3_5", DENSE | DELTA_NET | MROPE, QWEN_TOWER)
QWEN3_VL = vision_model(
    "qwen3_vl", DENSE | MROPE, QWEN_TOWER | {"deepstack_visual_indexes": [0, 2, 2, 7]}
)
GEMMA3 = vision_model(
    "gemma3",
    DENSE | {"sliding_window": 5, "sliding_window_pattern": 3},
    SIGLIP | {"vision_use_head": False},
    mm_tokens_per_image=9,
)
LLAMA4_VISION = vision_model("llama4", LLAMA4, LLAMA4_TOWER)

QWEN35_9B = {
    "model_type": "qwen3_5",
    "text_config": {
        "vocab_size": 248320,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "full_attention_interval": 4,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mtp_num_hidden_layers": 1,
    },
    "vision_config": {
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_heads": 16,
        "in_channels": 3,
        "patch_size": 16,
        "temporal_patch_size": 2,
        "spatial_merge_size": 2,
        "out_hidden_size": 4096,
    },
}


def write_config(gdn, config):
    (gdn.folder / "config.json").write_text(json.dumps(config, indent=2))
    return "config.json"


def row_options(lengths, images=()):
    options = ["--seq-lens", ",".join(map(str, lengths))]
    return options + (["--images", ",".join(f"{h}x{w}" for h, w in images)] if images else [])


def count(gdn, config, lengths, images=(), *options):
    """The JSON of `gdn flops` for one row."""
    return gdn.json("flops", write_config(gdn, config), *row_options(lengths, images), *options)
