"""`gdn flops` gives what transformers' own models compute, for every family and field."""

import json
import os
from pathlib import Path

import pytest
import transformers
from harness import ROOT
from measured_flops import Measurement, measure
from model_configs import (
    DELTA_NET,
    DENSE,
    EXPERTS,
    GEMMA3,
    LLAMA,
    LLAMA4,
    LLAMA4_TOWER,
    LLAMA4_VISION,
    MROPE,
    QWEN3_VL,
    QWEN35,
    QWEN_EXPERTS,
    QWEN_TOWER,
    SHARED,
    SIGLIP,
    count,
    row_options,
    text_model,
    vision_model,
    write_config,
)

from gdnjit._transformers.families import FAMILIES

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
HEADS = ("num_key_value_heads", "head_dim")
#: Enough heads for each family's default number of key heads.
WIDE = DENSE | {"hidden_size": 64, "num_attention_heads": 32}
NEXT = DENSE | DELTA_NET | QWEN_EXPERTS | SHARED
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
INDEXER = {
    "indexer_n_heads": 3,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 18,
    "indexer_budget": 6,
    "indexer_compress_ratio": 3,
}
QWEN4 = NEXT | INDEXER | {"hc_count": 3, "hc_lowrank": 7}
NGRAMS = {"ple_layer_ids": [3, 1, 3], "ngram_vocab_size_base": 11, "eos_token_id": 2}
LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 22,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 10,
    "v_head_dim": 9,
}
ROUTED = {"moe_intermediate_size": 20, "n_group": 1, "topk_group": 1}
DEEPSEEK = DENSE | ROUTED | EXPERTS | {"num_key_value_heads": 6, "num_hidden_layers": 5}
KDA = {"linear_num_heads": 3, "linear_head_dim": 14, "linear_conv_kernel_dim": 2}
#: As Kimi and Ling publish them.
KIMI = DENSE | LATENT | ROUTED | {"num_experts": 7, "num_shared_experts": 2}
KDA_LISTS = {"num_heads": 5, "head_dim": 7, "kda_layers": [1, 3, 4], "full_attn_layers": [2]}
GLM = DEEPSEEK | LATENT | KDA | {"qk_rope_head_dim": 0, "q_lora_rank": 26, "hc_mult": 3}
GLM |= {"index_n_heads": 5, "index_head_dim": 11, "index_topk": 8, "index_kpool": 4}
SHARING = GLM | {"layer_types": [LINEAR, FULL, "deepseek_sparse_attention", FULL, FULL]}

TEXT_MODELS = {
    "llama": LLAMA,
    "llama-defaults": text_model("llama", without=HEADS),
    "llama-nulls": text_model("llama", num_key_value_heads=None, head_dim=None),
    "llama-not-causal": text_model("llama", is_causal=False),
    "llama4": text_model("llama4_text", LLAMA4),
    "llama4-defaults": text_model("llama4_text", LLAMA4 | WIDE, (*HEADS, "attention_chunk_size")),
    "llama4-steps": text_model(
        "llama4_text", LLAMA4, interleave_moe_layer_step=3, no_rope_layer_interval=2
    ),
    "llama4-lists": text_model(
        "llama4_text", LLAMA4, moe_layers=[0, 3], no_rope_layers=[0, 0, 1, 0]
    ),
    "llama4-empty-lists": text_model("llama4_text", LLAMA4, moe_layers=[], no_rope_layers=[]),
    "llama4-layer-types": text_model(
        "llama4_text", LLAMA4, layer_types=[FULL, "chunked_attention", FULL, FULL]
    ),
    "mistral": text_model("mistral", sliding_window=5),
    "mistral-defaults": text_model("mistral", WIDE, HEADS),
    "mistral-no-window": text_model("mistral", sliding_window=None, head_dim=None),
    "mistral-not-causal": text_model("mistral", sliding_window=5, is_causal=False),
    "mistral-layer-types": text_model(
        "mistral", sliding_window=5, layer_types=[FULL, SLIDING, FULL, FULL]
    ),
    "ministral": text_model("ministral", sliding_window=5),
    "mixtral": text_model("mixtral", DENSE | EXPERTS, sliding_window=5),
    "mixtral-defaults": text_model("mixtral", WIDE | EXPERTS, HEADS, num_experts=7),
    "gpt-oss": text_model("gpt_oss", DENSE | EXPERTS, sliding_window=5, num_hidden_layers=3),
    "gpt-oss-defaults": text_model("gpt_oss", WIDE | EXPERTS, HEADS, experts_per_token=4),
    "gpt-oss-layer-types": text_model(
        "gpt_oss", DENSE | EXPERTS, sliding_window=5, layer_types=[FULL, SLIDING, FULL, FULL]
    ),
    "gemma3": text_model("gemma3_text", sliding_window=5, sliding_window_pattern=2),
    "gemma3-defaults": text_model(
        "gemma3_text",
        without=(*HEADS, "num_attention_heads", "vocab_size"),
        hidden_size=8,
        num_hidden_layers=7,
        sliding_window=5,
    ),
    "gemma3-bidirectional": text_model(
        "gemma3_text", sliding_window=7, sliding_window_pattern=2, use_bidirectional_attention=True
    ),
    "qwen3": text_model("qwen3", sliding_window=5, max_window_layers=1),
    "qwen3-defaults": text_model("qwen3", WIDE, HEADS),
    "qwen3-window": text_model("qwen3", DENSE | WINDOW, max_window_layers=1),
    "qwen3-moe": text_model("qwen3_moe", DENSE | QWEN_EXPERTS | WINDOW, max_window_layers=1),
    "qwen3-moe-defaults": text_model("qwen3_moe", WIDE | QWEN_EXPERTS, HEADS, num_local_experts=7),
    "qwen3-moe-sparse": text_model(
        "qwen3_moe", DENSE | QWEN_EXPERTS, decoder_sparse_step=2, mlp_only_layers=[0, 3]
    ),
    "qwen3-next": text_model("qwen3_next", NEXT, full_attention_interval=2, mlp_only_layers=[1]),
    "qwen3-next-defaults": text_model("qwen3_next", DENSE | QWEN_EXPERTS, HEADS),
    "qwen3-next-no-alias": text_model("qwen3_next", NEXT, num_local_experts=7),
    "qwen3-next-no-experts": text_model("qwen3_next", NEXT, num_experts=0),
    "qwen3.5-defaults": text_model("qwen3_5_text", WIDE, HEADS),
    "qwen3.5-layer-types": text_model(
        "qwen3_5_text", DENSE | DELTA_NET, layer_types=[FULL, "attention", LINEAR, FULL]
    ),
    "qwen3.5-moe": text_model("qwen3_5_moe_text", NEXT, mlp_only_layers=[1]),
    "qwen3.5-moe-defaults": text_model("qwen3_5_moe_text", DENSE | QWEN_EXPERTS, HEADS),
    "qwen2": text_model("qwen2", DENSE | WINDOW, max_window_layers=1),
    "qwen2-defaults": text_model("qwen2", WIDE, HEADS),
    "qwen4": text_model("qwen4_text", QWEN4, layer_types=[FULL, LINEAR, LINEAR, FULL]),
    "qwen4-defaults": text_model("qwen4_text", DENSE, HEADS),
    "qwen4-moe-defaults": text_model("qwen4_moe_text", DENSE | QWEN_EXPERTS | NGRAMS, HEADS),
    "qwen4-exp": text_model(
        "qwen4_exp_text", QWEN4 | NGRAMS, ple_embed_dim=32, ple_conv_kernel_size=5
    ),
    "olmo-hybrid": text_model("olmo_hybrid", DENSE | DELTA_NET, num_hidden_layers=3),
    "olmo-hybrid-defaults": text_model(
        "olmo_hybrid", without=HEADS, linear_num_key_heads=3, num_hidden_layers=5
    ),
    "lara-mini": text_model("lara_mini", NEXT, sliding_window=5, num_hidden_layers=7),
    "lara-mini-defaults": text_model("lara_mini", WIDE | QWEN_EXPERTS, HEADS),
    "deepseek": text_model(
        "deepseek_v3",
        DEEPSEEK | LATENT,
        ["head_dim"],
        q_lora_rank=None,
        first_k_dense_replace=1,
        n_shared_experts=2,
    ),
    "deepseek-defaults": text_model("deepseek_v3", DEEPSEEK, ["head_dim"], n_routed_experts=7),
    "kimi": text_model(
        "kimi_linear", KIMI | KDA | EXPERTS, linear_attn_config=KDA_LISTS, num_experts_per_token=3
    ),
    "kimi-lists": text_model(
        "kimi_linear",
        KIMI | KDA | EXPERTS,
        q_lora_rank=26,
        layer_types=[FULL, LINEAR, LINEAR, LINEAR],
        mlp_layer_types=["sparse", "dense", "sparse", "sparse"],
    ),
    "kimi-defaults": text_model("kimi_linear", DEEPSEEK),
    "bailing": text_model(
        "bailing_hybrid",
        KIMI,
        num_experts_per_tok=3,
        layer_group_size=2,
        short_conv_kernel_size=3,
        first_k_dense_replace=1,
    ),
    "bailing-defaults": text_model("bailing_hybrid", DEEPSEEK, ["head_dim"], num_hidden_layers=6),
}

TWO_IMAGES = [(24, 48), (24, 24)]
OTHER_PATCHES = {"spatial_merge_size": 3, "temporal_patch_size": 1, "in_channels": 2}
VISION_MODELS = {
    "qwen3.5": (QWEN35, TWO_IMAGES),
    "qwen3.5-moe": (
        # Only Qwen3-VL has DeepStack.
        vision_model("qwen3_5_moe", NEXT | MROPE, QWEN_TOWER | {"deepstack_visual_indexes": [1]}),
        TWO_IMAGES,
    ),
    "qwen3-vl": (QWEN3_VL, TWO_IMAGES),
    "qwen3-vl-defaults": (
        vision_model(
            "qwen3_vl",
            text_model("", WIDE | MROPE, HEADS),
            QWEN_TOWER | {"depth": 17, "out_hidden_size": 64},
        ),
        TWO_IMAGES,
    ),
    "qwen3-vl-moe": (
        vision_model(
            "qwen3_vl_moe",
            text_model("", WIDE | QWEN_EXPERTS | MROPE, HEADS, decoder_sparse_step=2),
            QWEN_TOWER | OTHER_PATCHES | {"out_hidden_size": 64},
        ),
        TWO_IMAGES,
    ),
    "gemma3": (GEMMA3, TWO_IMAGES),
    "llama4": (LLAMA4_VISION, [(32, 48), (16, 16)]),
    "llama4-no-shuffle": (
        vision_model(
            "llama4", LLAMA4, LLAMA4_TOWER | {"pixel_shuffle_ratio": 1.0, "intermediate_size": 24}
        ),
        [(16, 32)],
    ),
    "qwen4": (vision_model("qwen4", QWEN4 | MROPE, QWEN_TOWER), TWO_IMAGES),
    "glm": (vision_model("glm5_next", GLM, QWEN_TOWER), TWO_IMAGES),
    "glm-defaults": (vision_model("glm5_next", DEEPSEEK, QWEN_TOWER), []),
    "glm-no-tail": (
        vision_model(
            "glm5_next",
            SHARING | {"index_kpool_always_select_tail": False, "index_topk_pattern": "FFSFS"},
            QWEN_TOWER | OTHER_PATCHES | {"projection_intermediate_size": 36},
        ),
        TWO_IMAGES,
    ),
    "glm-period": (vision_model("glm5_next", SHARING | {"index_topk_freq": 2}, QWEN_TOWER), []),
    # transformers' default towers of these two cannot run, but their language models can.
    "llama4-text-only": (vision_model("llama4", LLAMA4, LLAMA4_TOWER | {"hidden_size": 12}), []),
    "gemma3-text-only": (vision_model("gemma3", DENSE, SIGLIP), []),
}


def finest_parts(report):
    cores = {key: n for key, n in report["forward"].items() if key.endswith(("core", "conv1d"))}
    parts = {key: n for key, n in (report["breakdown"] | cores).items() if n}
    assert sum(parts.values()) == report["forward"]["total"]
    return parts


@pytest.mark.parametrize("config", TEXT_MODELS.values(), ids=TEXT_MODELS)
def test_a_language_model_agrees_with_torch(gdn, config):
    lengths = [23, 3]
    assert finest_parts(count(gdn, config, lengths)) == measure(gdn.folder, lengths)


@pytest.mark.parametrize(("config", "images"), VISION_MODELS.values(), ids=VISION_MODELS)
def test_a_vision_model_agrees_with_torch(gdn, config, images):
    lengths = [61, 9]
    assert finest_parts(count(gdn, config, lengths, images)) == measure(gdn.folder, lengths, images)


@pytest.mark.parametrize(
    "config",
    [
        *(TEXT_MODELS[name] for name in ("kimi", "bailing", "deepseek")),
        VISION_MODELS["glm-period"][0],
    ],
    ids=lambda config: config["model_type"],
)
def test_a_config_counts_the_same_after_transformers_has_saved_it(gdn, config):
    """These save other fields than they are published with. The IR of each counts alike too."""
    want = count(gdn, config, [23, 0, 3])
    transformers.AutoConfig.from_pretrained(gdn.folder).save_pretrained(gdn.folder)
    (gdn.folder / "model.mlir").write_text(gdn("flops", "config.json", "--emit-ir").stdout)
    for file in ("config.json", "model.mlir"):
        report = gdn.json("flops", file, *row_options([23, 0, 3]))
        assert report["training_breakdown"] == want["training_breakdown"]
        assert report["training"] == want["training"]


def test_every_family_that_can_be_patched_is_counted():
    configs = [*TEXT_MODELS.values(), *(config for config, _ in VISION_MODELS.values())]
    assert FAMILIES.keys() <= {config["model_type"].removesuffix("_text") for config in configs}


def test_an_indexer_gets_no_gradient(gdn):
    report = count(gdn, TEXT_MODELS["qwen4"], [23])
    for part, forward in report["breakdown"].items():
        assert report["training_breakdown"][part] == (1 if "indexer" in part else 3) * forward
    assert report["training"]["attention_core"] == 3 * report["forward"]["attention_core"]


@pytest.mark.parametrize(
    ("config", "options", "naming"),
    [
        (TEXT_MODELS["qwen4"], ["--bidirectional"], "an indexer picks this model's keys"),
        (TEXT_MODELS["qwen4"], ["--mtp", "1"], "several residual streams"),
        (TEXT_MODELS["qwen4"] | {"indexer_budget": 7}, [], "'indexer_budget' must be a multiple"),
        (text_model("qwen4_exp_text", NEXT), [], "'indexer_n_heads' is missing"),
        (TEXT_MODELS["qwen4-exp"] | {"ple_layer_ids": [5]}, [], "'ple_layer_ids' must number"),
        (TEXT_MODELS["kimi"] | {"num_hidden_layers": 5}, [], "kda_layers' lacks layer 5"),
        (TEXT_MODELS["kimi"] | {"mlp_layer_types": ["dense"]}, [], "'mlp_layer_types' has 1"),
        (text_model("glm5_next_text", SHARING, index_topk_pattern="FF"), [], "an F or an S"),
        (text_model("olmo_hybrid", hidden_size=6000), [], "'linear_key_head_dim' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_counted_is_refused(gdn, config, options, naming):
    assert (
        naming
        in gdn("flops", write_config(gdn, config), "--seq-lens", "5", *options, status=2).stderr
    )


def test_siglips_pooling_head_counts_if_the_config_keeps_it(gdn):
    config = GEMMA3 | {"vision_config": SIGLIP}
    report = count(gdn, config, [30], TWO_IMAGES)
    measured = measure(gdn.folder, [30], TWO_IMAGES)
    assert report["forward"]["total"] == sum(measured.values())
    head = sum(n for part, n in report["breakdown"].items() if part.endswith("/head"))
    assert head == measured["vision_linear/head"]


@pytest.mark.parametrize(
    ("frozen", "parameters"),
    [
        ("vision", ["visual.blocks", "visual.patch_embed", "visual.pos_embed"]),
        ("vision,merger", ["visual"]),
        ("vision.patch_embed,language", ["visual.patch_embed", "language_model", "lm_head"]),
        ("vision,merger,language.embeddings,language.layers", ["model"]),
    ],
)
def test_training_with_frozen_parts_agrees_with_torchs_backward(gdn, frozen, parameters):
    config = vision_model("qwen3_vl", DENSE | MROPE, QWEN_TOWER | {"deepstack_visual_indexes": []})
    report = count(gdn, config, [40], TWO_IMAGES, "--freeze", frozen)

    measurement = Measurement(gdn.folder)
    for name, parameter in measurement.model.named_parameters():
        parameter.requires_grad_(not any(prefix in name for prefix in parameters))
    counts = measurement.run(40, TWO_IMAGES, backward=True).get_flop_counts()
    rotary = sum(sum(ops.values()) for path, ops in counts.items() if "rotary" in path)
    measured = sum(counts["Global"].values()) - rotary
    # A trained first stage counts three times, though torch skips the gradient of its input.
    skipped = report["breakdown"]["linear/logits"] if frozen.endswith("layers") else 0
    training = report["training"]
    assert training["linear"] + training["vision_linear"] == measured + skipped


#: Published configs, and what full-size models measured on them. They are not in this repository.
PUBLISHED = Path(os.environ.get("GDN_TEST_FLOPS", ROOT.parent / "shared/flops")) / "expected.json"


def published_cases():
    if not PUBLISHED.exists():
        reason = f"there is no {PUBLISHED}; GDN_TEST_FLOPS names a folder of published configs"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    return [pytest.param(case, id=case["name"]) for case in json.loads(PUBLISHED.read_text())]


@pytest.mark.parametrize("case", published_cases())
def test_a_published_config_is_exact_and_so_is_its_ir(gdn, case):
    config = PUBLISHED.parent / case["config"]
    row = row_options(case["seq_lens"], [image.split("x") for image in case["images"]])
    mask = ["--bidirectional"] if case["bidirectional"] else []
    (gdn.folder / "model.mlir").write_text(gdn("flops", config, *mask, "--emit-ir").stdout)
    for report in gdn.json("flops", config, *row, *mask), gdn.json("flops", "model.mlir", *row):
        assert report["forward"] == case["expected"]
        assert report["breakdown"] == case["breakdown"]
        assert report["training_total"] == 3 * case["expected"]["total"]
