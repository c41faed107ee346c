"""Each family beyond Qwen3.5, with every path by which its tokens reach each other."""

import copy
import io
import random
import re
from pathlib import Path

import pytest
import torch
import transformers
from harness import relative_error
from small_models import (
    CAN_CROP,
    DENSE,
    EXPERTS,
    TEXT,
    VISION,
    assert_close,
    differentiate,
    make_samples,
    pack,
    run,
    run_alone,
    unread,
    use_torch_fallback,
)
from sweeps import sweep
from test_patch_generation import generate, pad_left
from test_patch_property import check

import gdnjit
from gdnjit._transformers.families import FAMILIES

MODELS = Path(transformers.__file__).parent / "models"
HAS_INDEXERS = hasattr(transformers.masking_utils, "create_compression_mask")

BASE = TEXT | DENSE | EXPERTS | {"pad_token_id": None, "bos_token_id": None, "eos_token_id": 95}
# An indexer's score is zero if that of each head is negative. With many heads there are no ties.
QWEN4 = {
    "hc_count": 2,
    "hc_lowrank": 8,
    "indexer_n_heads": 32,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 6,
    "indexer_compress_ratio": 3,
}
NGRAMS = {"ple_layer_ids": [3], "heads_per_ngram": 2, "ngram_vocab_size_base": 101}
KDA = {
    "linear_num_heads": 2,
    "linear_head_dim": 16,
    "num_key_value_heads": 2,
    "num_local_experts": 2,
    "n_group": 1,
    "topk_group": 1,
    "mlp_layer_types": ["dense", "sparse", "dense"],
    "kv_lora_rank": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
GLM = {
    "q_lora_rank": 16,
    "index_n_heads": 32,
    "index_head_dim": 8,
    "index_topk": 6,
    "index_kpool": 3,
}
CONFIGS = {
    "olmo_hybrid": {},
    "lara_mini": {
        "layer_types": ["linear_attention", "sliding_attention", "full_attention"],
        "sliding_window": 4,
    },
    "qwen4": QWEN4 | {"output_gate_type": "sigmoid"},
    "qwen4_exp": QWEN4 | NGRAMS | {"ngram_size": 2},
    "qwen4_moe": QWEN4 | NGRAMS,
    "kimi_linear": KDA,
    "bailing_hybrid": KDA | {"kda_lower_bound": -0.3},
    "glm5_next": KDA | GLM | {"linear_lower_bound": -0.3},
}
INDEXED = ("qwen4", "qwen4_exp", "qwen4_moe", "glm5_next")


def make_stock(monkeypatch, family, **changes):
    if not (MODELS / family).is_dir():
        pytest.skip(f"this transformers has no {family}")
    use_torch_fallback(monkeypatch, [family])
    decoder = getattr(transformers, FAMILIES[family].decoder)
    config = decoder.config_class(**copy.deepcopy(BASE | CONFIGS[family] | changes))
    torch.manual_seed(0)
    if family == "glm5_next":  # It has no class for text alone.
        tower = VISION | {"projection_intermediate_size": 8}
        config = transformers.Glm5NextConfig(text_config=config, vision_config=tower)
        model = transformers.Glm5NextForConditionalGeneration(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-6, 0, parameter.numel()).view(parameter.shape)
        elif not parameter.any():  # Such as the n-grams' filter, which would hide their leaks.
            parameter.data.normal_(std=0.3)
    return model


@pytest.fixture
def make_pair(monkeypatch):
    def make(family, **changes):
        if family in INDEXED and not HAS_INDEXERS:
            pytest.skip("this transformers has an older indexer, which the patch refuses")
        stock = make_stock(monkeypatch, family, **changes)
        return stock, gdnjit.patch_transformers(copy.deepcopy(stock))

    return make


def test_every_installed_model_with_a_delta_rule_is_served():
    rule = re.compile(rb"delta_?(rule|net|att)|_kda\b")
    files = MODELS.glob("*/modeling_*.py")
    found = {file.parent.name for file in files if rule.search(file.read_bytes().lower())}
    assert found == {family for family in FAMILIES if (MODELS / family).is_dir()}
    assert FAMILIES.keys() == CONFIGS.keys() | {"qwen3_5", "qwen3_5_moe", "qwen3_next"}


@pytest.mark.skipif(HAS_INDEXERS, reason="this transformers has the indexer that the patch knows")
@pytest.mark.parametrize("family", INDEXED)
def test_an_older_indexer_is_refused(monkeypatch, family):
    model = make_stock(monkeypatch, family)
    with pytest.raises(RuntimeError, match=r"does not fit .*its indexer"):
        gdnjit.patch_transformers(model)
    assert "gdnjit" not in repr(model)


@pytest.mark.parametrize("family", CONFIGS)
def test_logits_and_gradients(make_pair, family):
    stock, patched = make_pair(family)
    samples = make_samples((2, 70, 1, 20))
    samples[3][8] = 95  # n-grams start anew after the end of a text.
    want = differentiate(stock, run_alone(stock, samples))
    assert_close(differentiate(patched, run(patched, pack(samples), use_cache=False)), want)
    assert relative_error(run(stock, pack(samples), use_cache=False), want["logits"]) > 0.05
    norms = [module for module in patched.modules() if "RMSNormGated" in type(module).__name__]
    assert norms
    assert all("gdnjit" in repr(norm) for norm in norms)


WAYS = {
    "dynamic": {},
    "static": {"cache_implementation": "static"},
    "beams": {"num_beams": 2},
    "pieces": {"prefill_chunk_size": 4},
    "drafts": {"prompt_lookup_num_tokens": 3},
}


@sweep(way=["beams", "pieces"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", CONFIGS)
def test_generation(make_pair, family, way):
    if way == "drafts" and not CAN_CROP:
        pytest.skip("this transformers has no assisted generation for hybrids")
    stock, patched = make_pair(family)
    # If every word is in the prompt, a lookup always has a draft.
    samples = [torch.arange(1, 95)] if way == "drafts" else make_samples((3, 14))
    tokens, logits = generate(patched, pad_left(samples), eos_token_id=None, **WAYS[way])
    options = WAYS[way] if way == "beams" else {}
    want = [generate(stock, pad_left([one]), eos_token_id=None, **options) for one in samples]
    assert tokens.tolist() == [each[0][0].tolist() for each in want]
    assert_close(logits, torch.cat([each[1] for each in want]))


def derive_ids(model):
    """Embeddings of n-grams need ids beside `inputs_embeds`."""

    def add(module, positional, keywords):
        ids = (keywords["inputs_embeds"][..., 0].nan_to_num() * 1000).long() % 96
        return positional, keywords | {"ple_input_ids": ids}

    if getattr(model.config, "ple_layer_ids", None):
        model.model.register_forward_pre_hook(add, with_kwargs=True)
    for name, module in model.named_modules():
        # Their gate is the root of these two's product, whose slope near 0 would amplify rounding.
        if name.endswith(("ple.norm_key", "ple.norm_query")):
            module.register_forward_hook(lambda module, inputs, output: output.abs())
    return model


CASES = [("positions", None), ("seq_idx", "dynamic"), ("cu_seqlens", "static"), ("numbers", None)]


@sweep(seed=range(1, 6))
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", CONFIGS)
def test_random_rows_and_caches(make_pair, family, seed):
    stock, patched = map(derive_ids, make_pair(family))
    # Stock counts padding towards a sliding window, and so do we.
    rng, has_holes = random.Random(f"{family} {seed}"), family != "lara_mini"
    for number, (form, kind) in enumerate(CASES):
        patched.set_attn_implementation(rng.choice(["sdpa", "eager"]))
        if (number + seed) % 2:
            check(stock, patched, patched, rng, form, kind, 2, has_holes)
        else:
            with unread():
                check(stock, patched, patched, rng, form, kind, 2, has_holes)


@torch.no_grad()
def test_a_graph_and_a_pickle_keep_all_parts(make_pair, monkeypatch):
    stock, patched = make_pair(
        "qwen4_moe",
        ple_layer_ids=[1],
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
    )
    samples = make_samples((5, 1, 14))
    want = run_alone(stock, samples)
    compiled = torch.compile(patched, backend="eager", fullgraph=True)
    assert_close(run(compiled, pack(samples), use_cache=False), want)
    model = make_stock(monkeypatch, "qwen4_moe")
    want = run_alone(model, samples)
    monkeypatch.undo()
    file = io.BytesIO()
    torch.save(gdnjit.patch_transformers(model), file)
    file.seek(0)
    assert_close(run(torch.load(file, weights_only=False), pack(samples)), want)


@torch.no_grad()
def test_each_mask_of_a_dict_marks_samples_for_all_layers(make_pair):
    stock, patched = make_pair("lara_mini")
    samples = make_samples((6, 9))
    ids, numbers = torch.cat(samples)[None], torch.tensor([1] * 6 + [2] * 9)
    causal = torch.ones(15, 15, dtype=torch.bool).tril()[None, None]
    masks = {"full_attention": causal, "sliding_attention": causal.triu(-3)}
    for kind, mask in masks.items():
        marked = masks | {kind: mask & (numbers[:, None] == numbers)}
        assert_close(patched(ids, marked).logits[0], run_alone(stock, samples))


@torch.no_grad()
def test_layers_that_share_an_indexer_which_leaves_queries_without_keys(make_pair):
    stock, patched = make_pair(
        "glm5_next",
        layer_types=["linear_attention", "full_attention", "full_attention"],
        indexer_types=["full", "full", "shared"],
        index_kpool_always_select_tail=False,
    )
    samples = make_samples((5, 1, 14))
    assert_close(run(patched, pack(samples)), run_alone(stock, samples))
    patched.set_attn_implementation("eager")
    with pytest.raises(ValueError, match="shows all samples to a query that has no key"):
        run(patched, pack(samples))


@sweep(family=["olmo_hybrid", "lara_mini", "qwen4", "qwen4_exp", "kimi_linear", "glm5_next"])
@pytest.mark.parametrize("family", CONFIGS)
@torch.no_grad()
def test_a_checkpoint_in_bf16_is_as_accurate_as_stock(make_pair, family, tmp_path):
    """Loading keeps some weights in f32. Indexers pick all keys, so rounding cannot sway them."""
    exact, _ = make_pair(family, indexer_budget=96, index_topk=96)
    exact.save_pretrained(tmp_path)
    stock = type(exact).from_pretrained(tmp_path, dtype=torch.bfloat16)
    samples = make_samples((2, 70, 20))
    want = run_alone(exact, samples)
    theirs = relative_error(run_alone(stock, samples), want)
    ours = run(gdnjit.patch_transformers(stock), pack(samples))
    assert relative_error(ours, want) <= 1.5 * theirs
    generate(stock, pad_left(samples[::2]), 2, eos_token_id=None)


@pytest.mark.parametrize("family", ["lara_mini", "qwen4"])
def test_one_4d_mask_cannot_replace_a_window_or_an_indexer(make_pair, family):
    _, patched = make_pair(family)
    mask = torch.ones(1, 1, 5, 5, dtype=torch.bool).tril()
    for given in (mask, {"full_attention": mask}):
        with pytest.raises(ValueError, match="'attention_mask' must be 2D, or a dict with"):
            patched(torch.ones(1, 5, dtype=torch.long), given)
