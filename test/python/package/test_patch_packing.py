"""A patched model gives packed samples what stock transformers gives each of them alone."""

import copy

import pytest
import torch
import transformers
from harness import assert_same_bits, relative_error
from small_models import (
    FAMILIES,
    IMAGE,
    LENGTHS,
    VISION_START,
    assert_close,
    differentiate,
    make_pair,
    make_samples,
    make_stock,
    pack,
    run,
    run_alone,
    torch_fallback,  # noqa: F401
)

import gdnjit
from gdnjit._transformers import samples as finder

#: More samples than `cu_seqlens` has room for when the host does not know their number.
CROWDED = (3, 1, 5, 2) * 6 + (70, 4)


@pytest.fixture(params=["counted", "uncounted"])
def counting(request, monkeypatch):
    """Uncounted, the host treats its tensors as it does a GPU's."""
    if request.param == "uncounted":
        monkeypatch.setattr(finder, "is_free_to_read", lambda tensor: False)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients(family):
    stock, patched = make_pair(family)
    samples = make_samples()
    want = differentiate(stock, run_alone(stock, samples))
    assert_close(differentiate(patched, run(patched, pack(samples))), want)
    # Without the patch, the same batch is far off.
    assert relative_error(run(stock, pack(samples), use_cache=False), want["logits"]) > 0.05


def test_on_each_back_end(backend):
    stock, patched = make_pair(
        layer_types=["linear_attention", "full_attention"], num_hidden_layers=2
    )
    with torch.device("cpu"):
        samples = make_samples((5, 20))
        want = differentiate(stock.cpu(), run_alone(stock, samples))
    batch = {name: tensor.to(patched.device) for name, tensor in pack(samples).items()}
    # Tensor cores round f32 operands to 11 bits.
    limit = 1e-4 if backend == "cpu" else 0.005
    assert_close(differentiate(patched, run(patched, batch, use_cache=False)), want, limit)


@pytest.mark.parametrize(
    ("family", "dtype", "autocast"),
    [
        *((family, torch.bfloat16, False) for family in ("dense", "moe", "vision", "next")),
        ("dense", torch.float16, False),
        ("dense", torch.bfloat16, True),
        ("next", torch.bfloat16, True),
    ],
    ids=str,
)
def test_16_bits_are_as_accurate_as_stock(family, dtype, autocast):
    # With few tokens, the error of a small parameter's gradient is a matter of luck.
    check_16_bits(family, dtype, autocast, LENGTHS * 4)


def test_16_bits_in_an_uncounted_crowd(monkeypatch):
    monkeypatch.setattr(finder, "is_free_to_read", lambda tensor: False)
    check_16_bits("dense", torch.bfloat16, True, CROWDED)


def check_16_bits(family, dtype, autocast, lengths):
    """Most of the error is that of the layers around ours, so stock's own is the measure."""
    stock = make_stock(family) if autocast else make_stock(family).to(dtype)
    exact = copy.deepcopy(stock).float()
    patched = gdnjit.patch_transformers(copy.deepcopy(stock))
    samples = make_samples(lengths)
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
            starts = [torch.arange(len(s)) + 30 * (i % 3) + 7 for i, s in enumerate(samples)]
            return batch | {"position_ids": torch.cat(starts)[None]}
        case "3 rows" | "4 rows":
            return batch | {"position_ids": positions.expand(int(form[0]), -1, -1)}
        case "full mask":
            return batch | {"attention_mask": torch.ones_like(positions)}
        case "seq_idx":
            return pack(samples, return_position_ids=False, return_seq_idx=True)
        case "cu_seq_lens_q":
            return pack(samples, return_position_ids=False, return_flash_attn_kwargs=True)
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
    "everything",
)


@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_every_description_with_and_without_a_cache(form, counting):
    stock, patched = make_pair()
    samples = make_samples()
    want = run_alone(stock, samples)
    for attention in ("sdpa", "eager"):
        patched.set_attn_implementation(attention)
        for use_cache in (None, False):
            assert_close(run(patched, describe(samples, form), use_cache=use_cache), want)


@pytest.mark.parametrize("family", ["dense", "next"])
def test_several_crowded_rows(family, counting):
    stock, patched = make_pair(family)
    rows = [make_samples(CROWDED), make_samples([sum(CROWDED)]), make_samples(CROWDED[::-1], 1)]
    batch = {name: torch.cat([pack(row)[name] for row in rows]) for name in pack(rows[0])}
    want = differentiate(stock, run_alone(stock, [sample for row in rows for sample in row]))
    assert_close(differentiate(patched, run(patched, batch, use_cache=False)), want)


@torch.no_grad()
def test_rows_that_share_their_positions(counting):
    stock, patched = make_pair("next")
    first, second = make_samples(), make_samples(seed=1)
    batch = pack(first)
    batch["input_ids"] = torch.stack([torch.cat(first), torch.cat(second)])
    assert_close(run(patched, batch), run_alone(stock, first + second))


@torch.no_grad()
def test_padding_before_between_and_after_samples(counting):
    stock, patched = make_pair()
    samples = make_samples((5, 9, 4))
    real = torch.tensor([[0] * 3 + [1] * 14 + [0] * 2 + [1] * 4 + [0] * 3])
    batch = {
        name: torch.ones_like(real).masked_scatter(real.bool(), values)
        for name, values in pack(samples).items()
    }
    logits = run(patched, batch, attention_mask=real)
    assert_close(logits[real[0].bool()], run_alone(stock, samples))


@torch.no_grad()
def test_a_sample_keeps_its_bits_whatever_its_neighbours_are(counting):
    _, patched = make_pair()
    samples, others = make_samples(), make_samples(seed=1)
    others[3] = samples[3]
    got, want = run(patched, pack(others)), run(patched, pack(samples))
    assert_same_bits(got[-LENGTHS[3] :], want[-LENGTHS[3] :])


@pytest.mark.parametrize("rows", [3, 4])
def test_samples_with_images(rows, counting):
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
def test_flash_attention_gets_the_boundaries(counting, monkeypatch):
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
    mask = torch.ones_like(batch["input_ids"]).index_fill(1, torch.tensor(0), 0)
    with pytest.raises(ValueError, match="'attention_mask' may only pad on the right"):
        run(patched, batch, attention_mask=mask)


@pytest.mark.parametrize("form", ["positions", "3 rows", "seq_idx", "cu_seq_lens_q"])
def test_no_tensor_on_a_device_is_read(form, monkeypatch):
    """Reading a meta tensor fails."""
    model = gdnjit.patch_transformers(make_stock()).to("meta")
    samples = make_samples([4] * 500)
    batch = {
        name: value.to("meta") if isinstance(value, torch.Tensor) else value
        for name, value in describe(samples, form).items()
    }
    seen = []
    model.model.layers[0].register_forward_pre_hook(
        lambda layer, arguments, keywords: seen.append(keywords[finder.KEYWORD]), with_kwargs=True
    )
    # transformers' rotary embedding asks autocast about the device.
    monkeypatch.setattr(model.model.rotary_emb, "forward", lambda x, _: [x[..., :8]] * 2)
    run(model, batch).sum().backward()
    sequences = len(seen[0].cu_seqlens) - 1
    assert sequences == 500 if form == "cu_seq_lens_q" else sequences <= 2000 // 64 + 1


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize(
    "description",
    [{"cu_seq_lens_q": torch.tensor([0, 19])}, {"seq_idx": torch.zeros(1, 19, dtype=torch.int32)}],
    ids=lambda description: next(iter(description)),
)
def test_one_described_sample_is_not_cut_where_its_positions_jump(description, use_cache):
    stock, patched = make_pair()
    positions = torch.cat([torch.arange(9), torch.arange(100, 110)])
    batch = {"input_ids": make_samples([19])[0][None], "position_ids": positions[None]}
    # With a cache, stock transformers looks for no samples.
    want = run(stock, batch, use_cache=True)
    assert_close(run(patched, batch | description, use_cache=use_cache), want)


def test_the_kernels_get_views_and_shared_heads(monkeypatch):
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
    q, k, v, _, _ = calls["chunk_gated_delta_rule_det"][0]
    assert x.data_ptr() == calls["projection"].data_ptr()
    assert {t.untyped_storage().data_ptr() for t in (q, k, v)} == {y.data_ptr()}
    assert [t.shape[2] for t in (q, k, v)] == [2, 2, 4]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("cu_seq_lens_q", torch.tensor([0, 9, 5]), "never decrease"),
        ("cu_seq_lens_q", torch.tensor([0, 5, 999]), "end within 84 tokens"),
        ("cu_seq_lens_q", torch.tensor([2, 5, 84]), "must start at 0"),
        ("cu_seq_lens_q", torch.tensor([0.0, 84.0]), "must be torch.int32"),
        ("seq_idx", torch.zeros(1, 5, dtype=torch.int32), "has the shape"),
        ("position_ids", torch.arange(84), "has the shape"),
        ("attention_mask", torch.ones(1, 80), "has the shape"),
        ("attention_mask", torch.ones(2, 84), "has the shape"),
    ],
)
def test_bad_descriptions_are_refused(name, value, message):
    _, patched = make_pair()
    with pytest.raises(ValueError, match=f"'{name}' .*{message}"):
        run(patched, pack(make_samples()) | {name: value})


@pytest.mark.parametrize("name", ["cu_seq_lens_q", "seq_idx", "position_ids"])
def test_a_description_must_be_a_tensor(name):
    _, patched = make_pair()
    with pytest.raises(TypeError, match=f"'{name}' must be a tensor, but is list"):
        run(patched, pack(make_samples()) | {name: [0, 84]})
