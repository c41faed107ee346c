"""A patched model gives packed samples what stock transformers gives each of them alone."""

# ruff: noqa: F811
import copy

import pytest
import torch
import transformers
from harness import assert_same_bits, relative_error
from small_models import (
    CACHE,
    FAMILIES,
    IMAGE,
    LENGTHS,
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
    run,
    run_alone,
    torch_fallback,  # noqa: F401
    unread,
)
from torch.nn.attention import flex_attention as flex

import gdnjit

CROWDED = (3, 1, 5, 2) * 2 + (70, 4)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients(family):
    stock, patched = make_pair(family)
    samples = make_samples()
    want = differentiate(stock, run_alone(stock, samples))
    assert_close(differentiate(patched, run(patched, pack(samples))), want)
    # Without the patch, the same batch is far off.
    assert relative_error(run(stock, pack(samples), use_cache=False), want["logits"]) > 0.05


def test_on_each_back_end(backend):
    stock, patched = make_pair(**TWO_LAYERS)
    with torch.device("cpu"):
        samples = make_samples((5, 1, 20))
        want = differentiate(stock.cpu(), run_alone(stock, samples))
        batch = pack(samples)
    batch = {name: tensor.to(patched.device) for name, tensor in batch.items()}
    # Tensor cores round f32 operands to 11 bits.
    limit = 1e-4 if backend == "cpu" else 0.005
    with unread():
        assert_close(differentiate(patched, run(patched, batch, use_cache=False)), want, limit)


def test_a_cache_on_each_back_end(backend):
    """After a packed row with padding within and after its last sample."""
    stock, patched = make_pair(**TWO_LAYERS)
    numbers = torch.tensor([[1] * 5 + [2] * 3 + [0] + [2] * 2 + [0] * 2 + [2]])
    ids, real = torch.arange(1, 15)[None], numbers > 0
    positions, cache = real.cumsum(1) - 1, {CACHE: make_cache(stock)}
    with torch.no_grad(), unread():
        got = [
            patched(ids[:, a:b], numbers[:, :b], positions[:, a:b], **cache).logits
            for a, b in ((0, 13), (13, 14))
        ]
    samples = [ids[numbers == number].cpu() for number in (1, 2)]
    with torch.device("cpu"):
        want = run_alone(stock.cpu(), samples)
    assert_close(torch.cat(got, 1)[real], want.detach(), 1e-4 if backend == "cpu" else 0.005)


@pytest.mark.parametrize(
    ("family", "dtype", "autocast"),
    [
        *((family, torch.bfloat16, False) for family in ("dense", "moe", "next")),
        ("dense", torch.float16, False),
        ("dense", torch.bfloat16, True),
        ("next", torch.bfloat16, True),
    ],
    ids=str,
)
def test_16_bits_are_as_accurate_as_stock(family, dtype, autocast):
    """Most of the error is that of the layers around ours, so stock's own is the measure."""
    stock = make_stock(family) if autocast else make_stock(family).to(dtype)
    exact = copy.deepcopy(stock).float()
    patched = gdnjit.patch_transformers(copy.deepcopy(stock))
    # With few tokens, the error of a small parameter's gradient is a matter of luck.
    samples = make_samples(LENGTHS * 4)
    with torch.autocast("cpu", dtype, enabled=autocast):
        ours, theirs = run(patched, pack(samples), use_cache=False), run_alone(stock, samples)
    assert ours.dtype == dtype
    want = differentiate(exact, run_alone(exact, samples))
    ours, theirs = differentiate(patched, ours), differentiate(stock, theirs)
    errors = {name: relative_error(theirs[name], want[name]) for name in want}
    assert relative_error(ours["logits"], want["logits"]) <= 1.5 * errors["logits"]
    assert sum(relative_error(ours[name], want[name]) for name in want) <= 1.5 * sum(
        errors.values()
    )
    assert_close(ours, want, 2 * max(errors.values()))


def describe(samples, form):
    """One packed row, in each way that says where its samples begin."""
    batch = pack(samples)
    positions = batch["position_ids"]
    match form:
        case "offset":
            return pack(samples, position_ids_start=2)
        case "own offsets":
            starts = [torch.arange(len(s)) + 300 - 7 * i for i, s in enumerate(samples)]
            return batch | {"position_ids": torch.cat(starts)[None]}
        case "3 rows" | "4 rows":
            return batch | {"position_ids": positions.expand(int(form[0]), -1, -1)}
        case "full mask":
            return batch | {"attention_mask": torch.ones_like(positions)}
        case "seq_idx":
            return pack(samples, return_position_ids=False, return_seq_idx=True)
        case "cu_seq_lens_q":
            return pack(samples, return_position_ids=False, return_flash_attn_kwargs=True)
        case "cu_seqlens" | "cu_seqlens_q" | "cu_seq_lens_k" | "cu_seqlens_cpu":
            ends = torch.tensor([0, *map(len, samples)]).cumsum(0)
            return {"input_ids": batch["input_ids"], form: ends}
        case "numbers" | "blocks":
            numbers = (positions == 0).cumsum(1)
            blocks = (numbers == numbers.T).tril()[None, None]
            mask = numbers if form == "numbers" else blocks
            return {"input_ids": batch["input_ids"], "attention_mask": mask}
        case "causal mask":
            return batch | {"attention_mask": (positions + positions.T >= 0).tril()[None, None]}
        case "everything":
            return pack(samples, return_seq_idx=True, return_flash_attn_kwargs=True)
    return batch


FORMS = (
    "positions",
    "offset",
    "own offsets",
    "3 rows",
    "4 rows",
    "full mask",
    "seq_idx",
    "cu_seq_lens_q",
    "cu_seqlens",
    "cu_seqlens_q",
    "cu_seq_lens_k",
    "cu_seqlens_cpu",
    "numbers",
    "blocks",
    "causal mask",
    "everything",
)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@torch.no_grad()
def test_every_description_with_and_without_a_cache(attention, refusal):
    stock, patched = make_pair()
    patched.set_attn_implementation(attention)
    samples = make_samples()
    want = run_alone(stock, samples)
    got = {
        (form, use_cache): run(patched, describe(samples, form), use_cache=use_cache)
        for form in FORMS
        for use_cache in (None, False)
    }
    assert_close(got, dict.fromkeys(got, want))


@torch.no_grad()
def test_rows_that_share_their_positions(refusal):
    stock, patched = make_pair("next")
    first, second = make_samples(), make_samples(seed=1)
    batch = pack(first)
    batch["input_ids"] = torch.stack([torch.cat(first), torch.cat(second)])
    assert_close(run(patched, batch), run_alone(stock, first + second))


@torch.no_grad()
def test_what_follows_the_last_boundary_is_padding(refusal):
    stock, patched = make_pair()
    first, last, more = make_samples((5, 6, 2))
    embed, cache = stock.get_input_embeddings(), {CACHE: make_cache(stock)}
    x = torch.cat([embed(torch.cat([first, last])), torch.full((3, 32), torch.nan)])[None]
    got = patched(inputs_embeds=x, cu_seqlens=torch.tensor([0, 5, 11]), **cache).logits[0, :11]
    mask = torch.tensor([[0] * 5 + [1] * 6 + [0] * 3 + [1] * 2])
    after = patched(more[None], mask, torch.tensor([[11, 12]]), **cache).logits[0]
    assert_close(torch.cat([got, after]), run_alone(stock, [first, torch.cat([last, more])]))


@pytest.mark.parametrize("use_cache", [False, True])
def test_pads_with_the_position_zero_cost_no_states(use_cache, refusal):
    """Each of them looks like a sample of one token."""
    heads = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
    stock, patched = make_pair(**TWO_LAYERS, **heads)
    samples = make_samples((9, 7))
    batch = {name: torch.nn.functional.pad(t, (0, 240)) for name, t in pack(samples).items()}
    with torch.profiler.profile(profile_memory=True) as profile:
        logits = run(patched, batch, use_cache=use_cache)[:16]
        logits.sum().backward()
    assert_close(logits.detach(), run_alone(stock, samples).detach())
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    state = 4 * 64 * 64 * 4
    assert state < largest < 60 * state


@torch.no_grad()
def test_a_sample_keeps_its_bits_whatever_its_neighbours_are(refusal):
    _, patched = make_pair()
    samples, others = make_samples(), make_samples(seed=1)
    others[3] = samples[3]
    got, want = run(patched, pack(others)), run(patched, pack(samples))
    assert_same_bits(got[-LENGTHS[3] :], want[-LENGTHS[3] :])


@pytest.mark.parametrize("rows", [3, 4])
def test_samples_with_images(rows, refusal):
    stock, patched = make_pair("vision")
    samples, positions = [], []
    for text, (height, width) in zip(make_samples((7, 9)), [(4, 6), (6, 2)], strict=True):
        image = torch.tensor([VISION_START] + [IMAGE] * (height * width // 4))
        # The first sample ends with its image.
        ids = torch.cat([text[:3], image, text[3:] if samples else text[:0]])[None]
        sample = {
            "input_ids": ids,
            "mm_token_type_ids": (ids == IMAGE).int(),
            "image_grid_thw": torch.tensor([[1, height, width]]),
        }
        axes, _ = stock.model.get_rope_index(**sample)
        positions.append(torch.cat([torch.arange(ids.shape[1])[None, None], axes])[-rows:])
        samples.append(sample | {"pixel_values": torch.randn(height * width, 24)})
    batch = {
        name: torch.cat([sample[name] for sample in samples], int(name.endswith("ids")))
        for name in samples[0]
    }
    want = differentiate(stock, torch.cat([run(stock, s, use_cache=False) for s in samples]))
    got = run(patched, batch, position_ids=torch.cat(positions, 2))
    assert_close(differentiate(patched, got), want)


def attend_as_flash_does(module, query, key, value, mask, *, cu_seq_lens_q, max_length_q, **_):
    """Knows of samples only through their boundaries, which run through all rows."""
    assert mask is None
    assert cu_seq_lens_q.dtype == torch.int32
    assert max_length_q >= cu_seq_lens_q.diff().max()
    lengths = cu_seq_lens_q.diff().tolist()
    parts = (t.transpose(0, 1).flatten(1, 2).split(lengths, 1) for t in (query, key, value))
    attend = torch.nn.functional.scaled_dot_product_attention
    outputs = [attend(*qkv, is_causal=True, enable_gqa=True) for qkv in zip(*parts, strict=True)]
    return torch.cat(outputs, 1).transpose(0, 1).unflatten(0, (len(query), -1)), None


@torch.no_grad()
def test_flash_attention_gets_the_boundaries(refusal, monkeypatch):
    functions = transformers.AttentionInterface._global_mapping
    monkeypatch.setitem(functions, "flash_attention_2", attend_as_flash_does)
    stock, patched = make_pair()
    patched.config._attn_implementation = "flash_attention_2"
    samples = make_samples(CROWDED)
    want = run_alone(stock, samples)
    for form in ("3 rows", "seq_idx", "everything", "full mask"):
        assert_close(run(patched, describe(samples, form)), want)
    batch = {name: row.repeat(2, 1) for name, row in pack(samples).items()}
    assert_close(run(patched, batch), want.repeat(2, 1))

    def pad(before, after):
        return {name: torch.nn.functional.pad(t, (before, after)) for name, t in marks.items()}

    marks = describe(samples, "full mask")
    assert_close(run(patched, pad(2, 3))[2:-3], want)
    batch = describe(samples, "cu_seqlens")
    batch["input_ids"] = pad(0, 3)["input_ids"]
    assert_close(run(patched, batch)[:-3], want)
    batch = describe(samples[:4], "everything")  # Its `max_length_q` knows of no padding.
    batch["input_ids"] = torch.nn.functional.pad(batch["input_ids"], (0, 17))
    del batch["position_ids"], batch["seq_idx"]
    assert_close(run(patched, batch)[:11], want[:11])
    marks["attention_mask"][0, 30] = 0
    with pytest.raises(ValueError, match="cannot hide tokens within a packed sample"):
        run(patched, marks)


@torch.no_grad()
def test_an_attention_that_takes_no_mask_needs_the_boundaries(monkeypatch):
    monkeypatch.setitem(
        transformers.AttentionInterface._global_mapping, "own", attend_as_flash_does
    )
    stock, patched = make_pair()
    patched.config._attn_implementation = "own"
    samples = make_samples((3, 4))
    assert_close(run(patched, describe(samples, "cu_seq_lens_q")), run_alone(stock, samples))
    with pytest.raises(ValueError, match="takes no mask"):
        run(patched, pack(samples))


@torch.no_grad()
def test_a_block_mask_marks_samples(monkeypatch, refusal):
    def attend(module, query, key, value, mask, **_):
        """Flex attention itself would have to be compiled."""
        flags = flex.create_mask(mask.mask_mod, *mask.shape, "cpu")
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(query, key, value, flags, enable_gqa=True).transpose(1, 2), None

    def make_mask(numbers):
        def sees(row, head, query, key):
            return (key <= query) & (numbers[key] == numbers[query])

        return flex.create_block_mask(sees, 1, 1, 7, 7, "cpu")

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "flex_attention", attend)
    stock, patched = make_pair()
    patched.config._attn_implementation = "flex_attention"
    samples = make_samples((3, 4))
    got = patched(torch.cat(samples)[None], make_mask(torch.arange(7) // 3 > 0)).logits[0]
    assert_close(got, run_alone(stock, samples))
    with pytest.raises(refusal, match="BlockMask that joins marked samples"):
        run(patched, pack(samples), attention_mask=make_mask(torch.zeros(7)))


@pytest.mark.parametrize("form", ["positions", "3 rows", "seq_idx", "everything", "blocks"])
def test_no_tensor_on_a_device_is_read(form, monkeypatch):
    """Reading a meta tensor fails."""
    model = gdnjit.patch_transformers(make_stock(**TWO_LAYERS)).to("meta")
    batch = {
        name: value.to("meta") if isinstance(value, torch.Tensor) else value
        for name, value in describe(make_samples(), form).items()
    }
    # transformers' rotary embedding asks autocast about the device.
    monkeypatch.setattr(model.model.rotary_emb, "forward", lambda x, _: [x[..., :8]] * 2)
    cache = {CACHE: make_cache(model)}
    run(model, batch, **cache).sum().backward()
    assert model.model.layers[0].linear_attn.A_log.grad.is_meta
    with torch.no_grad():
        ids = batch["input_ids"][:, :3]
        assert run(model, {"input_ids": ids, "position_ids": ids}, **cache).shape == (3, 96)


SKIPPING = torch.tensor([[0, 1, 2, 3, 10, 11, 12, 20]])


@pytest.mark.parametrize(
    "positions",
    [SKIPPING, torch.arange(8)[None] * 3, torch.arange(8)[None] / 2, torch.arange(8)[None] // 2],
    ids=["skipping", "times 3", "halves", "each twice"],
)
@torch.no_grad()
def test_positions_do_not_cut_a_sample_that_stock_leaves_whole(positions, refusal):
    stock, patched = make_pair()
    batch = {"input_ids": make_samples([8])[0][None], "position_ids": positions}
    want = run(stock, batch, use_cache=True)
    assert_close(run(patched, batch, use_cache=True), want)
    for marks in (
        {"attention_mask": torch.ones(1, 8)},
        {"cu_seq_lens_q": torch.tensor([0, 8])},
        {"seq_idx": torch.zeros(1, 8, dtype=torch.int32)},
        {"position_ids": positions.expand(3, -1, -1)},
    ):
        assert_close(run(patched, batch | marks, use_cache=False), want)
    # Without gradients, checkpointing does not keep the newest stock from making a cache.
    patched.train().model.gradient_checkpointing = True
    assert_close(run(patched, batch, use_cache=True), want)


@torch.no_grad()
def test_positions_cut_all_layers_where_stock_cuts_full_attention(refusal):
    stock, patched = make_pair()
    samples = make_samples((4, 3, 1))
    got = run(patched, pack(samples) | {"position_ids": SKIPPING}, use_cache=False)
    assert_close(got, run_alone(stock, samples))


def test_the_kernels_get_views(monkeypatch):
    _, patched = make_pair(layer_types=["linear_attention"], num_hidden_layers=1)
    calls = {}
    for name in ("causal_conv1d_det", "chunk_gated_delta_rule_det"):

        def record(*arguments, name=name, function=getattr(gdnjit.det, name), **options):  # noqa: B008
            calls[name] = arguments, function(*arguments, **options)
            return calls[name][1]

        monkeypatch.setattr(gdnjit.det, name, record)
    layer = patched.model.layers[0].linear_attn
    layer.in_proj_qkv.register_forward_hook(lambda module, x, y: calls.update(projection=y))
    run(patched, pack(make_samples()), use_cache=False)
    (x,), (y, _) = calls["causal_conv1d_det"]
    _, _, v, _, _ = calls["chunk_gated_delta_rule_det"][0]
    assert x.data_ptr() == calls["projection"].data_ptr()
    assert v.untyped_storage().data_ptr() == y.data_ptr()


def make_4d(*rows):
    return torch.tensor([[int(flag) for flag in row] for row in rows]).bool()[None, None]


BAD_VALUES = [
    ("cu_seq_lens_q", [0, 3, 2], "never decrease"),
    ("cu_seq_lens_q", [0, 2, 9], "end within the tokens"),
    ("cu_seqlens", [1, 2, 4], "must start at 0"),
    ("attention_mask", [[2, 2, 1, 1]], "numbers that never fall"),
    ("attention_mask", [[0, 0, 0, -1e9]], "must hold 0 for padding"),
    ("attention_mask", make_4d("1000", "1100", "1110", "1111").float(), "0 and 1 hide nothing"),
    # Two answers to one prompt; a look into an earlier sample; no token sees itself.
    ("attention_mask", make_4d("1000", "1100", "1010", "1011"), "the one before it"),
    ("attention_mask", make_4d("1000", "1100", "0010", "1011"), "no other sample"),
    ("attention_mask", make_4d("0000", "1000", "1100", "1110"), "each token itself"),
]


def test_bad_values_are_refused(refusal):
    _, patched = make_pair()
    ids = torch.ones(1, 4, dtype=torch.int64)
    for name, value, message in BAD_VALUES:
        with pytest.raises(refusal, match=f"'{name}' .*{message}"):
            patched(ids, **{name: torch.as_tensor(value)})
    for rows, marks, message in [
        (1, {"cu_seq_lens_q": [0, 2, 4], "cu_seqlens": [0, 1, 4]}, "differs from 'cu_seq_lens_q'"),
        (1, {"cu_seq_lens_q": [0, 2, 4], "seq_idx": [[0, 1, 1, 1]]}, "lacks a boundary"),
        (2, {"cu_seq_lens_q": [0, 2, 4]}, "must count through all rows"),
        (1, {"cu_seq_lens_q": [0, 3], "attention_mask": [[0, 1, 1, 1]]}, "the padding within"),
        (1, {"position_ids": [[0, 0, 1, 1, 0, 0]]}, "their starts are unclear"),
        # As `generate` and the models with a vision tower derive them.
        (1, {"attention_mask": [[1, 1, 2, 2, 2, 0]], "position_ids": [[0, 1, 3, 5, 7, 0]]}, "sum"),
    ]:
        marks = {name: torch.tensor(value) for name, value in marks.items()}
        length = 6 if "position_ids" in marks else 4
        with pytest.raises(refusal, match=message):
            patched(ids[:, :1].expand(rows, length), **marks)


def test_a_routers_loss_is_not_weighed_by_the_numbers_of_samples(refusal):
    _, patched = make_pair("moe")
    ids = torch.ones(1, 4, dtype=torch.int64)
    patched(ids, torch.tensor([[1, 1, 1, 0]]), output_router_logits=True)
    with pytest.raises(refusal, match="would weigh the router's loss"):
        patched(ids, torch.tensor([[1, 1, 2, 2]]), output_router_logits=True)


@pytest.mark.parametrize("term", [-100.0, -1e3, -torch.inf])
@torch.no_grad()
def test_any_term_that_hides_a_key_marks_samples(term):
    stock, patched = make_pair()
    samples = make_samples((4, 5))
    sees = torch.block_diag(torch.ones(4, 4), torch.ones(5, 5)).tril().bool()
    got = patched(torch.cat(samples)[None], torch.where(sees, 0, term)[None, None]).logits[0]
    assert_close(got, run_alone(stock, samples))


def test_bad_shapes_types_and_names_are_refused():
    _, patched = make_pair()
    batch, edges = pack(make_samples()), torch.tensor([0, 5, 84])
    for name, value, message in [
        ("cu_seq_lens_q", edges.float(), "must be torch.int32"),
        ("seq_idx", torch.zeros(1, 5, dtype=torch.int32), "has the shape"),
        ("position_ids", torch.arange(84), "has the shape"),
        ("attention_mask", torch.ones(1, 80), "has the shape"),
        ("attention_mask", torch.ones(2, 84), "has the shape"),
        ("attention_mask", torch.ones(1, 84, 84), "has the shape"),
        ("attention_mask", torch.ones(1, 1, 84, 84).long(), "must be bool or floating"),
        ("cp_context", object(), "must be a ContextDetKcp"),
        ("cache", object(), "must be a transformers.Cache"),
        ("cu_seqlen", edges, "is not understood"),
        ("seq_lengths", edges.diff(), "is not understood"),
        ("query_start_loc", edges, "is not understood"),
        ("cumulative_seqlens_q", edges, "is not understood"),
    ]:
        with pytest.raises(ValueError, match=f"'{name}' {message}"):
            run(patched, batch | {name: value})
    for name in ("cu_seq_lens_q", "seq_idx", "position_ids", "attention_mask"):
        with pytest.raises(TypeError, match=f"'{name}' must be a tensor, but is list"):
            run(patched, batch | {name: [0, 84]})
