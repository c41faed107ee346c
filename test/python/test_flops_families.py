"""`gdn flops` gives what transformers' own models compute, for every family and field."""

import json
import os
from pathlib import Path

import pytest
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
)

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
HEADS = ("num_key_value_heads", "head_dim")
#: Enough heads for each family's default number of key heads.
WIDE = DENSE | {"hidden_size": 64, "num_attention_heads": 32}
NEXT = DENSE | DELTA_NET | QWEN_EXPERTS | SHARED
WINDOW = {"use_sliding_window": True, "sliding_window": 5}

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
