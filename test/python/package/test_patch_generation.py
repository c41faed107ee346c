"""A patched model generates what stock transformers does."""

import copy
import os

import pytest
import torch
import transformers
from small_models import (
    FAMILIES,
    IMAGE,
    VISION_START,
    assert_close,
    differentiate,
    make_pair,
    make_samples,
    pack,
    run_alone,
    torch_fallback,  # noqa: F401
)

import gdnjit
from gdnjit._transformers import samples as finder

#: A name on the Hugging Face hub, or a folder.
MODEL = os.environ.get("GDN_TEST_MODEL", "Qwen/Qwen3.5-0.8B")


def generate(model, inputs, tokens=5, **options):
    output = model.eval().generate(
        **inputs,
        max_new_tokens=tokens,
        do_sample=False,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    return output.sequences[:, -len(output.logits) :], torch.stack(output.logits, 1)


def pad_left(samples):
    ids = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True, padding_side="left")
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_search_with_left_padding(family):
    stock, patched = make_pair(family)
    samples = make_samples((2, 70, 9))
    tokens, logits = generate(patched, pad_left(samples))
    for row, sample in enumerate(samples):
        want = generate(stock, pad_left([sample]))
        assert tokens[row].tolist() == want[0][0].tolist()
        assert_close(logits[row], want[1][0])


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"cache_implementation": "static"},
        {"use_cache": False},
        {"prefill_chunk_size": 4},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("family", ["dense", "next"])
def test_other_ways_to_generate(family, options):
    stock, patched = make_pair(family)
    inputs = pad_left(make_samples((3, 9)))
    with torch.inference_mode():
        got, want = generate(patched, inputs, **options), generate(stock, inputs, **options)
    assert got[0].tolist() == want[0].tolist()
    assert_close(got[1], want[1])


def test_a_prompt_with_an_image():
    stock, patched = make_pair("vision")
    first, second = make_samples((4, 15))
    inputs = pad_left(
        [torch.cat([first, torch.tensor([VISION_START] + [IMAGE] * 6), first]), second[:9]]
    )
    inputs["mm_token_type_ids"] = (inputs["input_ids"] == IMAGE).int()
    inputs |= {"image_grid_thw": torch.tensor([[1, 4, 6]]), "pixel_values": torch.randn(24, 24)}
    got, want = generate(patched, inputs), generate(stock, inputs)
    assert got[0].tolist() == want[0].tolist()
    assert_close(got[1], want[1])


def feed(models, pieces, cache):
    calls = zip(models, pieces, strict=True)
    return torch.cat([model(ids[None], past_key_values=cache).logits[0] for model, ids in calls])


@pytest.mark.parametrize("record_past", [False, True])
@pytest.mark.parametrize("family", ["dense", "next"])
@torch.no_grad()
def test_a_text_in_pieces_of_any_length(family, record_past):
    stock, patched = make_pair(family)
    pieces = make_samples((1, 1, 2, 70, 1, 5))
    want = run_alone(stock, [torch.cat(pieces)])
    # Either model can go on from the other's cache.
    for models in ([patched] * 6, [stock, patched] * 3, [patched, stock] * 3):
        cache = transformers.DynamicCache(config=stock.config)
        if record_past:
            cache.activate_past_recording()
        assert_close(feed(models, pieces, cache), want)


def test_gradients_flow_through_a_cache():
    stock, patched = make_pair()
    pieces = make_samples((9, 1, 5))
    got = feed([patched] * 3, pieces, transformers.DynamicCache(config=stock.config))
    want = run_alone(stock, [torch.cat(pieces)])
    assert_close(differentiate(patched, got), differentiate(stock, want))


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("counted", [True, False])
@torch.no_grad()
def test_a_packed_row_leaves_its_last_sample_in_the_cache(counted, static, monkeypatch):
    if not counted:
        monkeypatch.setattr(finder, "is_free_to_read", lambda tensor: False)
    stock, patched = make_pair()
    *earlier, last, more = make_samples((9, 7, 2, 6))
    cache = transformers.StaticCache(stock.config, max_cache_len=24) if static else None
    output = patched(**pack([*earlier, last]), past_key_values=cache)
    assert_close(output.logits[0], run_alone(stock, [*earlier, last]))
    got = patched(
        more[None],
        attention_mask=torch.tensor([[0] * 16 + [1] * 8]),
        position_ids=torch.arange(2, 8)[None],
        past_key_values=output.past_key_values,
    )
    assert_close(got.logits[0], run_alone(stock, [torch.cat([last, more])])[2:])


def test_no_sample_starts_in_a_row_that_goes_on_from_a_cache():
    _, patched = make_pair()
    samples = make_samples((4, 5))
    cache = patched(samples[0][None]).past_key_values
    with pytest.raises(ValueError, match="'past_key_values' holds earlier tokens"):
        patched(**pack(samples), past_key_values=cache)
    assert cache.get_seq_length() == 4


def test_trained_weights_give_the_same_greedy_text():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be loaded ({type(error).__name__}); set GDN_TEST_MODEL")
    inputs = tokenizer("A compiler is a program that", return_tensors="pt")
    want = generate(model, copy.copy(inputs), tokens=24)
    got = generate(gdnjit.patch_transformers(model), inputs, tokens=24)
    assert got[0].tolist() == want[0].tolist()
    assert_close(got[1], want[1])
