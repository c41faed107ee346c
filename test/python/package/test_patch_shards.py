"""A patched model with `cp_context`, on one rank that holds its tokens out of order."""

import copy

import pytest
import torch
import transformers
from harness import assert_same_bits
from small_models import (
    CACHE,
    assert_close,
    differentiate,
    make_cache,
    make_pair,
    make_samples,
    make_stock,
    pack,
    run_alone,
    torch_fallback,  # noqa: F401
)
from sweeps import sweep
from test_patch_families import CONFIGS, HAS_INDEXERS
from test_patch_families import make_stock as make_family
from test_patch_releases import alter  # noqa: F401

import gdnjit
from gdnjit import det, nondet
from gdnjit.training import shard_batch

SAMPLES = make_samples()
BATCH = pack(SAMPLES)


@pytest.fixture
def ctx():
    fragments = [(0, 40, 75), (0, 0, 9), (0, 75, 84), (0, 9, 40)]
    part = det.partition_det_kcp([0, 2, 72, 73, 84], 1, segment=64, fragments=fragments)
    return det.build_context_det_kcp(part, None, 0, "cpu")


def take(ctx):
    return {name: BATCH[name][:, ctx.token_indices] for name in BATCH} | {"cp_context": ctx}


def compare(stock, ctx):
    patched = gdnjit.patch_transformers(copy.deepcopy(stock))
    logits = patched(**take(ctx)).logits[0, ctx.token_indices.argsort()]
    assert_close(differentiate(patched, logits), differentiate(stock, run_alone(stock, SAMPLES)))


@pytest.mark.parametrize("family", ["vision_moe", "next"])
def test_qwens_families(family, ctx):
    compare(make_stock(family), ctx)


@pytest.mark.parametrize("family", CONFIGS)
def test_each_other_family_is_served_or_refused_by_name(family, ctx, monkeypatch):
    stock = make_family(monkeypatch, family)
    if not any("Indexer" in type(module).__name__ for module in stock.modules()):
        compare(stock, ctx)
    elif HAS_INDEXERS:
        with pytest.raises(ValueError, match=f"'cp_context' is not supported for '{family}"):
            gdnjit.patch_transformers(stock)(**take(ctx))


def test_lora(ctx):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["in_proj_a", "q_proj"], init_lora_weights=False)
    stock = peft.get_peft_model(make_stock(), config)
    compare(stock, ctx)
    with pytest.raises(ValueError, match="'labels' would be shifted"):
        gdnjit.patch_transformers(stock)(**take(ctx), labels=BATCH["input_ids"])


@sweep
def test_a_compiled_model(ctx):
    _, patched = make_pair()
    want = differentiate(patched, patched(**take(ctx)).logits)
    compiled = torch.compile(patched, backend="eager")
    assert_close(differentiate(patched, compiled(**take(ctx)).logits), want)


@torch.no_grad()
def test_positions_outputs_and_blocks(ctx):
    _, patched = make_pair()
    model, call = patched.model, take(ctx)
    want = model(**call, output_hidden_states=True)
    (got,) = model(call["input_ids"], cp_context=ctx, return_dict=False)
    assert_same_bits(got, want.last_hidden_state)
    rotation = model.rotary_emb(got, call["position_ids"].expand(3, 1, -1))
    for index in (0, 1):
        got = model.layers[index](want.hidden_states[index], rotation, cp_context=ctx)
        assert_same_bits(got, want.hidden_states[index + 1])


def test_what_does_not_fit_is_refused_and_changes_nothing(ctx):
    stock, patched = make_pair()
    call, cache = take(ctx), make_cache(stock)
    ids, before = call["input_ids"], patched(**call).logits.detach()
    other = nondet.build_context_kcp(
        nondet.partition_kcp([0, 84], 1), None, 0, "cpu", deterministic=False
    )
    for changes, message in [
        ({"input_ids": ids[:, 1:]}, "'input_ids' must have the 84 tokens of rank 0's shard"),
        ({"input_ids": ids.expand(2, -1)}, "'input_ids' must be one packed row"),
        ({"position_ids": BATCH["position_ids"]}, "'position_ids' must count from 0 in each"),
        ({"position_ids": torch.arange(84).expand(3, 1, -1)}, "'position_ids' must count"),
        ({CACHE: cache}, f"'{CACHE}' cannot be given together with 'cp_context'"),
        ({"use_cache": True}, "'use_cache' cannot be given together"),
        ({"attention_mask": ids > 0}, "'attention_mask' cannot be given together"),
        ({"seq_idx": 0 * ids}, "'seq_idx' cannot be given together"),
        ({"cu_seq_lens_q": torch.tensor([0, 84])}, "is neither the shard's nor the batch's"),
        ({"is_causal": False}, "'is_causal' cannot be False"),
        ({"labels": ids}, "'labels' would be shifted within this rank's tokens"),
        ({"cp_context": other}, "'cp_context' must be a ContextDetKcp"),
    ]:
        with pytest.raises(ValueError, match=message):
            patched(**call | changes)
    assert cache.get_seq_length() == 0
    assert_same_bits(patched(**call).logits.detach(), before)
    assert "_loss_function" not in vars(gdnjit.unpatch_transformers(patched))


def test_parts_that_would_see_only_the_shard_are_refused(ctx, alter):  # noqa: F811
    pooling = transformers.AutoModelForSequenceClassification.from_config(make_stock("next").config)
    with pytest.raises(ValueError, match="not supported by a Qwen3NextForSequenceClassification"):
        gdnjit.patch_transformers(pooling)(**take(ctx))

    tagger = transformers.AutoModelForTokenClassification.from_config(pooling.config)
    gdnjit.patch_transformers(tagger)(**take(ctx))
    with pytest.raises(ValueError, match="'labels' would be averaged within this rank's tokens"):
        tagger(**take(ctx), labels=BATCH["input_ids"] % 2)

    model = make_stock()
    model.model.layers[1].self_attn.forward = lambda hidden_states, **_: (hidden_states, None)
    with pytest.raises(ValueError, match="cannot reach an attention layer"):
        gdnjit.patch_transformers(model)(**take(ctx))

    # A release that computes something else on a shard still serves one device.
    scores = "query_states, key_states = apply_rotary_pos_emb(query_states, key_states, cos, sin)"
    changed = f"{scores}; key_states = key_states * (1 + (not kwargs.get('gdnjit_shard')))"
    alter(type(make_stock().model.layers[1].self_attn), scores, changed)
    patched = gdnjit.patch_transformers(make_stock())
    with pytest.raises(RuntimeError, match="a call with 'cp_context' is off by"):
        patched(**take(ctx))


@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_rotations_that_follow_a_calls_last_position_are_refused_once_they_would(ctx, kind):
    def make(limit):
        rope = {"rope_type": kind, "factor": 2.0, "partial_rotary_factor": 0.25}
        if kind == "dynamic":
            return make_stock("next", rope_parameters=rope, max_position_embeddings=limit)
        rope |= {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
        rope |= {"original_max_position_embeddings": limit}
        return make_stock("next", rope_parameters=rope, max_position_embeddings=2 * limit)

    compare(make(70), ctx)
    with pytest.raises(ValueError, match=f"more than 69 tokens, for which '{kind}' RoPE"):
        gdnjit.patch_transformers(make(69))(**take(ctx))


def test_a_count_of_labels_is_no_tensor_that_fsdp_would_round():
    batch = BATCH | {"labels": BATCH["input_ids"], "num_items_in_batch": torch.tensor(257)}
    count = shard_batch(batch)["num_items_in_batch"]
    assert (type(count), count) == (float, 257)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_becomes_one_row(side):
    stock, patched = make_pair()
    ids = torch.nn.utils.rnn.pad_sequence(SAMPLES, batch_first=True, padding_side=side)
    batch = {"input_ids": ids, "attention_mask": ids > 0, "labels": ids.where(ids > 0, -100)}
    output = patched(**shard_batch(batch, layout="contiguous"))
    assert_close(output.logits[0], run_alone(stock, SAMPLES))
    losses = [stock(s[None], labels=s[None]).loss * (len(s) - 1) for s in SAMPLES if len(s) > 1]
    assert output.loss.item() == pytest.approx(sum(losses).item() / 80, rel=1e-5)
    with pytest.raises(ValueError, match="'pixel_values' cannot be split"):
        shard_batch(batch | {"pixel_values": torch.ones(1)})
    with pytest.raises(ValueError, match="'labels' must have one for each token"):
        shard_batch(batch | {"labels": ids[:, 0]})
