"""A patched model generates what stock transformers does."""

# ruff: noqa: F811
import copy
import os
from unittest import mock

import pytest
import torch
import transformers
from small_models import (
    CACHE,
    CAN_CROP,
    FAMILIES,
    IMAGE,
    TWO_LAYERS,
    VISION_START,
    assert_close,
    differentiate,
    make_cache,
    make_pair,
    make_samples,
    make_stock,
    pack,
    refusal,  # noqa: F401
    run_alone,
    torch_fallback,  # noqa: F401
)

import gdnjit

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
    return torch.cat([model(ids[None], **{CACHE: cache}).logits[0] for model, ids in calls])


@pytest.mark.parametrize("record_past", [False, True])
@pytest.mark.parametrize("family", ["dense", "next"])
@torch.no_grad()
def test_a_text_in_pieces_of_any_length(family, record_past):
    stock, patched = make_pair(family)
    pieces = make_samples((1, 1, 2, 70, 1, 5))
    want = run_alone(stock, [torch.cat(pieces)])
    # Either model can go on from the other's cache.
    for models in ([patched] * 6, [stock, patched] * 3, [patched, stock] * 3):
        cache = make_cache(stock)
        if record_past:
            cache.activate_past_recording()
        assert_close(feed(models, pieces, cache), want)


def test_gradients_flow_through_a_cache():
    stock, patched = make_pair()
    pieces = make_samples((9, 1, 5))
    got = feed([patched] * 3, pieces, make_cache(stock))
    want = run_alone(stock, [torch.cat(pieces)])
    assert_close(differentiate(patched, got), differentiate(stock, want))


@pytest.mark.skipif(not CAN_CROP, reason="this transformers has no assisted generation for hybrids")
@pytest.mark.parametrize("way", ["lookup", "assistant", "itself"])
def test_drafts_give_the_greedy_text(way, refusal):
    stock, patched = make_pair()
    # Every word is in the prompt, so a lookup always has a draft.
    inputs = pad_left([torch.arange(1, 96)])
    want = generate(stock, inputs, 10)
    options = {"prompt_lookup_num_tokens": 3}
    if way != "lookup":
        assistant = gdnjit.patch_transformers(
            make_stock(**TWO_LAYERS if way == "assistant" else {})
        )
        assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0)
        options = {"assistant_model": assistant}
    crop = transformers.Cache.crop
    with mock.patch.object(transformers.Cache, "crop", autospec=True, side_effect=crop) as crops:
        got = generate(patched, inputs, 10, **options)
    assert any(call.args[1] for call in crops.call_args_list) == (way != "itself")
    assert got[0].tolist() == want[0].tolist()
    assert_close(got[1], want[1])


@pytest.mark.parametrize("keep", [0, 3])
@pytest.mark.parametrize("last", ["text", "padding", "sample"])
@torch.no_grad()
def test_a_cropped_cache_is_right_or_refused(last, keep, refusal):
    """The third token from the end is like the others, is hidden, or starts a sample."""
    stock, patched = make_pair(**TWO_LAYERS)
    (ids,) = make_samples([11])
    numbers = torch.tensor([1] * 7 + {"text": [1, 1], "padding": [0, 1], "sample": [2, 2]}[last])
    numbers = torch.cat([numbers, numbers[-1:]])
    right = []
    for count in range(6):
        cache = make_cache(stock)
        cache.activate_past_recording(**{"recurrent_states_to_keep": keep} if CAN_CROP else {})
        patched(ids[None, :10], numbers[None], (numbers > 0).cumsum(0)[None] - 1, **{CACHE: cache})
        kept = numbers[: 10 - count]
        kept = torch.cat([kept, kept.amax(0, True)])
        try:
            cache.crop(-count)
            position = (kept > 0).sum().view(1, 1) - 1
            got = patched(ids[None, 10:], kept[None], position, **{CACHE: cache}).logits[0]
        except IndexError:  # transformers has no state that old.
            continue
        except refusal as error:
            assert "was cropped further" in str(error)
            continue
        sample = torch.cat([ids[: 10 - count], ids[10:]])[kept == kept[-1]]
        assert_close(got, run_alone(stock, [sample])[-1:])
        right.append(count)
    assert right[:3] == ([0, 1, 2] if CAN_CROP and keep else [0])


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@torch.no_grad()
def test_a_call_that_the_states_do_not_fit_is_refused(kind, refusal):
    stock, patched = make_pair(**TWO_LAYERS)
    first, last, more = make_samples((4, 5, 3))
    cache = {CACHE: make_cache(stock, kind)}
    patched(**pack([first, last]), **cache)
    fitting = {"attention_mask": [[0] * 4 + [1] * 8], "position_ids": [[5, 6, 7]]}

    def go_on(**changes):
        marks = {name: torch.tensor(value) for name, value in (fitting | changes).items() if value}
        return patched(more[None], **marks, **cache).logits[0]

    for changes in (
        {"position_ids": [[5, 0, 1]]},
        {"position_ids": [[0, 1, 2]]},
        {"position_ids": [[0, 1, 2]], "cu_seq_lens_q": [0, 3]},
        {"seq_idx": [[0, 0, 1]]},
        {"attention_mask": [[1] * 4 + [2] * 6 + [3] * 2]},
    ):
        with pytest.raises(refusal, match=f"'{CACHE}' holds earlier tokens"):
            go_on(**changes)
    for mask in (
        None,
        [[1] * 12],
        [[0] * 5 + [1] * 7],
        [[1] * 4 + [2] * 5 + [3] * 3],
        # As many tokens are hidden as should be, but other ones.
        [[1] * 5 + [0] * 4 + [1] * 3],
    ):
        with pytest.raises(refusal, match="must hide the cache's padding and earlier samples"):
            go_on(attention_mask=mask)
    assert_close(go_on(), run_alone(stock, [torch.cat([last, more])])[5:])


@torch.no_grad()
def test_long_samples_fill_a_cache_in_one_pass():
    stock, patched = make_pair(**TWO_LAYERS)
    *samples, more = make_samples((5, 65, 67, 3, 1))
    batch = {name: row.view(2, 70) for name, row in pack(samples).items()}
    cache, rule = {CACHE: make_cache(stock)}, gdnjit.det.chunk_gated_delta_rule_det
    with mock.patch.object(gdnjit.det, rule.__name__, side_effect=rule) as passes:
        patched(**batch, **cache)
    assert passes.call_count == 1
    starts = torch.tensor([[5], [67]])
    got = patched(more.expand(2, 1), torch.arange(71) >= starts, 70 - starts, **cache).logits[:, 0]
    want = [run_alone(stock, [torch.cat([last, more])])[-1] for last in samples[1::2]]
    assert_close(got, torch.stack(want))


@torch.no_grad()
def test_a_graph_refuses_a_new_sample_after_a_cache():
    stock, patched = make_pair(**TWO_LAYERS)
    first, more = make_samples((4, 3))
    compiled = torch.compile(patched, backend="aot_eager", fullgraph=True)

    def go_on(*positions):
        cache = {CACHE: make_cache(stock)}
        patched(first[None], **cache)
        return compiled(more[None], position_ids=torch.tensor([positions]), **cache).logits[0]

    assert_close(go_on(4, 5, 6), run_alone(stock, [torch.cat([first, more])])[4:])
    with pytest.raises(RuntimeError, match="holds earlier tokens"):
        go_on(4, 0, 1)


@torch.no_grad()
def test_a_caches_rows_may_be_chosen_anew_and_a_cache_be_copied_or_reset():
    stock, patched = make_pair()
    *samples, more = make_samples((2, 6, 4, 1))
    inputs, rows, cache = pad_left(samples), torch.tensor([2, 0]), make_cache(stock)
    patched(**inputs, **{CACHE: cache})
    cache = copy.deepcopy(cache)
    cache.reorder_cache(rows)
    mask = torch.nn.functional.pad(inputs["attention_mask"][rows], (0, 1), value=1)
    got = patched(more.expand(2, 1), mask, **{CACHE: cache}).logits[:, 0]
    want = [run_alone(stock, [torch.cat([samples[row], more])])[-1] for row in rows]
    assert_close(got, torch.stack(want))

    cache = make_cache(stock, "static")
    for prompts in (samples, samples[::-1]):
        cache.reset()
        got = generate(patched, pad_left(prompts), 2, **{CACHE: cache})
        assert_close(got[1], generate(stock, pad_left(prompts), 2)[1])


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
