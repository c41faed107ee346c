"""`gdn.attention` against a dense mask in float64, and that mask against transformers'."""

import re
import subprocess
from itertools import pairwise

import pytest
import torch
from dense import Mask, attend, attention, attention_inputs, attention_ir, schedule_for
from harness import BUILD, EXAMPLES, LIMITS, assert_same_bits, each_dtype, relative_error
from programs import BF16, EDGE_LENGTHS, F16, F32, boundaries, without

CAUSAL, BIDIRECTIONAL = Mask(), Mask("bidirectional")
WINDOW, CHUNKED = Mask(window=40), Mask(chunk=50)
MASKS = [CAUSAL, BIDIRECTIONAL, WINDOW, CHUNKED, Mask("bidirectional", window=20, chunk=90)]
#: Over the lengths (100, 190): one token, two that touch, one that is empty, one across the
#: boundary, one longer than a window or a tile, and one at the very end.
SPANS = [(0, 1), (5, 20), (20, 70), (80, 80), (90, 110), (120, 260), (280, 290)]


def run(gdn, device, mask, inputs, *flags):
    return gdn.run(attention_ir(mask, inputs), inputs, device, flags)["o"]


def check(gdn, device, mask, inputs, schedule=None):
    want, limit = attention(mask, **inputs), LIMITS[inputs["q"].dtype]
    got = gdn.check(attention_ir(mask, inputs, schedule), inputs, {"o": want}, limit, device)["o"]
    # One wrong row would be lost in the error of the whole.
    errors = (got.double() - want).flatten(2).norm(dim=2)
    assert (errors <= 2 * limit * want.flatten(2).norm(dim=2)).all()
    return got


def cut(inputs, begin, end):
    return inputs | {name: inputs[name][:, begin:end] for name in "qkv"}


# Results


@each_dtype
def test_packed_sequences_and_padding(gdn, device, dtype):
    got = check(gdn, device, CAUSAL, attention_inputs(dtype, EDGE_LENGTHS, tail=70))
    assert not got[:, -70:].any()


@pytest.mark.parametrize("mask", MASKS[1:], ids=str)
def test_masks(gdn, device, mask):
    check(gdn, device, mask, attention_inputs(F32, (1, 0, 65, 200)))


@pytest.mark.parametrize("mask", [CAUSAL, MASKS[-1]], ids=str)
@pytest.mark.parametrize(("tokens", "past"), [(70, 0), (70, 45), (1, 130)])
def test_a_batch_with_more_keys_than_queries(gdn, device, mask, tokens, past):
    check(gdn, device, mask, attention_inputs(F32, [tokens] * 2, packed=False, past=past))


@pytest.mark.parametrize("mask", [CAUSAL, Mask(window=40, chunk=150)], ids=str)
@pytest.mark.parametrize("spans", [SPANS, []], ids=["spans", "none"])
def test_spans(gdn, device, mask, spans):
    check(gdn, device, mask, attention_inputs(F32, (100, 190), spans=spans))


def test_spans_name_rows_of_the_keys(gdn, device):
    inputs = attention_inputs(BF16, [90], packed=False, past=200, spans=SPANS)
    check(gdn, device, CAUSAL, inputs | {"spans": inputs["spans"].long()})


@pytest.mark.parametrize(
    ("dtype", "heads", "sizes"),
    [(BF16, (6, 2), (72, 72)), (F16, (2, 2), (37, 5)), (BF16, (2, 1), (300, 264))],
    ids=["grouped", "odd", "wider than a tile"],
)
def test_head_sizes(gdn, device, dtype, heads, sizes):
    check(gdn, device, CAUSAL, attention_inputs(dtype, (70, 3), heads=heads, sizes=sizes))


@pytest.mark.parametrize("mask", [Mask(window=1), Mask("bidirectional", 2**62, 2**63 - 1)], ids=str)
def test_extreme_windows(gdn, device, mask):
    inputs = attention_inputs(BF16, [70], packed=False)
    check(gdn, device, mask, inputs, schedule_for(device, 16, 32, stages=3))


@pytest.mark.parametrize("scale", [0.0, -0.7])
def test_scale(gdn, device, scale):
    inputs = attention_inputs(F16, [70], packed=False) | {"scale": torch.tensor(scale)}
    check(gdn, device, CAUSAL, inputs)


@pytest.mark.parametrize("lengths", [(), (0, 0)])
def test_no_tokens(gdn, device, lengths):
    assert run(gdn, device, CAUSAL, attention_inputs(BF16, lengths)).shape == (1, 0, 2, 16)


def test_example(gdn, device):
    flags = ["--device", device, "--random", "--seq-lens", "20,7", "--check"]
    report = gdn.json("run", EXAMPLES / "attention.mlir", *flags)
    assert 0 < report["check"]["results"]["y"]["error"] <= LIMITS[BF16]


# The range of f16


def test_scores_far_below_the_range_of_f16_still_beat_the_mask(gdn, device):
    """Allowed scores are near -4e6, and later ones are higher: an added mask would lose."""
    inputs = attention_inputs(F16, [100])
    inputs["q"][:] = 1000
    inputs["k"][0] = torch.arange(-1000, -900).view(100, 1, 1)
    assert torch.equal(run(gdn, device, CAUSAL, inputs), inputs["v"].expand(1, 100, 2, 16))


def test_many_weights_below_the_range_of_f16_add_up(gdn, device):
    """The first key takes nearly all the weight, and each of the others 1.5e-8."""
    inputs = attention_inputs(F16, [1], packed=False, past=200) | {"scale": torch.tensor(1.0)}
    inputs["q"][:], inputs["k"][:], inputs["v"][:] = 1, 0, 60000
    inputs["k"][0, 0, 0, 0], inputs["v"][0, 0] = 18, 0
    assert (check(gdn, device, CAUSAL, inputs) > 0.18).all()


# The same bits


@pytest.mark.parametrize("mask", [BIDIRECTIONAL, WINDOW, CHUNKED], ids=str)
def test_alone_or_between_sequences_of_nan(gdn, device, mask):
    inputs = attention_inputs(F32, (37, 150, 9), tail=5)
    alone = run(gdn, device, mask, cut(inputs, 37, 187) | {"cu_seqlens": boundaries(150)})
    for name in "qkv":
        inputs[name][:, :37] = inputs[name][:, 187:] = torch.nan
    packed = run(gdn, device, mask, inputs)
    assert alone.isfinite().all()
    assert_same_bits(packed[:, 37:187], alone)
    assert not packed[:, 196:].any()


def test_spans_keep_their_bits_at_any_offset(gdn, device):
    inputs = attention_inputs(F32, (100, 190), spans=SPANS)
    own = {"cu_seqlens": boundaries(190), "spans": (inputs["spans"] - 100).clamp_min(0)}
    alone = run(gdn, device, CAUSAL, cut(inputs, 100, 290) | own)
    assert_same_bits(run(gdn, device, CAUSAL, inputs)[:, 100:], alone)


def test_packed_or_in_a_batch_in_any_order(gdn, device):
    inputs = attention_inputs(F32, (70, 70, 70))
    rows = {name: inputs[name][0].unflatten(0, (3, 70)) for name in "qkv"}
    batch = run(gdn, device, CAUSAL, rows).flatten(0, 1)
    for number in (1, 3):
        flag = "--threads" if device == "cpu" else "--emulator-seed"
        assert_same_bits(run(gdn, device, CAUSAL, inputs, flag, number)[0], batch)


@pytest.mark.parametrize("mask", [CAUSAL, MASKS[-1]], ids=str)
@pytest.mark.parametrize("count", [1, 77])
def test_the_last_queries_alone_keep_their_bits(gdn, device, mask, count):
    inputs = attention_inputs(F32, [150], packed=False)
    last = run(gdn, device, mask, inputs | {"q": inputs["q"][:, -count:]})
    assert_same_bits(last, run(gdn, device, mask, inputs)[:, -count:])


# Skipped tiles


@pytest.mark.parametrize(
    ("mask", "spans"),
    [*((mask, None) for mask in MASKS), (WINDOW, SPANS)],
    ids=lambda x: f"{x}"[:40],
)
def test_tensor_cores_work_only_on_tiles_with_an_allowed_pair(gdn, mask, spans):
    queries, keys, size = 16, 32, 16
    inputs = attention_inputs(BF16, (100, 190), tail=40, heads=(1, 1), spans=spans)
    program = attention_ir(mask, inputs, schedule_for("emu:sm_80", queries, keys))
    gdn.run(program, inputs, "emu:sm_80")

    seen = mask.dense(330, 330, inputs["cu_seqlens"], spans or ())
    needed = [
        tile.any().item()
        for start, end in pairwise(inputs["cu_seqlens"])
        for rows in seen[start:end, start:end].split(queries)
        for tile in rows.split(keys, dim=1)
    ]
    assert all(needed) == (mask == BIDIRECTIONAL)
    assert gdn.report["emulator"]["tensor_core_flops"] == sum(needed) * 4 * queries * keys * size


# Bad input

BAD_SPANS = {
    "negative": [(-3, 5)],
    "reversed": [(9, 5)],
    "past the end": [(60, 71)],
    "overlapping": [(0, 10), (9, 20)],
    "descending": [(30, 40), (0, 10), (50, 60)],
    "huge": [(-(2**31), 2**31 - 1)],
}


def refuses(gdn, inputs, *naming):
    program = gdn.write_program(attention_ir(CAUSAL, inputs))
    gdn.refuses(program, "--device", "cpu", "--inputs", gdn.write_inputs(inputs), naming=naming)


@pytest.mark.parametrize("spans", BAD_SPANS.values(), ids=BAD_SPANS)
def test_bad_spans_are_refused(gdn, spans):
    refuses(gdn, attention_inputs(F32, (30, 40), spans=spans), "'spans'")


def test_sizes_that_do_not_fit_are_refused(gdn):
    batch = attention_inputs(F32, (9, 9), packed=False)
    refuses(gdn, cut(batch, 0, 8) | {"q": batch["q"]}, "'q' cannot have more tokens than 'k'")
    refuses(gdn, batch | {"v": batch["v"][:, :8]}, "'v' needs as many tokens as 'k'")
    refuses(gdn, batch | {"q": batch["q"][:1]}, "'k' needs the same batch size as 'q'")
    refuses(gdn, batch | {"spans": torch.tensor([[0, 2]])}, "'q' needs a batch of 1", "'spans'")
    refuses(gdn, attention_inputs(F32, [9], past=1), "'k' needs as many tokens as 'q'")


def test_bad_values_that_the_host_cannot_read_give_nan(gdn, device):
    """The program is stripped of the host's checks. The emulator reports any stray access."""
    inputs = attention_inputs(F32, (30, 40), spans=[(5, 20)])
    target = device.removeprefix("emu:")
    command = [BUILD / "bin/gdn-opt", "-", f"--target={target}", "--emit=tile"]
    tiles = subprocess.check_output(command, input=attention_ir(CAUSAL, inputs), text=True)
    program, checks = re.subn(r"tile\.require_(boundaries|spans) .*", "", tiles)
    assert checks == 2
    got = gdn.run(program, inputs, device)["o"]
    assert relative_error(got, attention(CAUSAL, **inputs)) <= LIMITS[F32]

    faults = [("spans", spans) for spans in BAD_SPANS.values()]
    faults += [("cu_seqlens", edges) for edges in ([0, 50, 40], [0, 30, 2**31 - 1], [-9, 30, 70])]
    for name, values in faults:
        bad = inputs | {name: torch.tensor(values, dtype=torch.int32)}
        assert gdn.run(program, bad, device)["o"].isnan().all(), values


# The meaning of the masks


def transformers_masks(create, config, lengths, **extra):
    """What a model builds for a packed row, whose positions start again with each sequence."""
    config._attn_implementation = "eager"
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    return create(
        config=config,
        inputs_embeds=torch.zeros(1, sum(lengths), 1),
        attention_mask=None,
        cache=None,
        position_ids=positions,
        **extra,
    )


def test_gemma3_with_images_in_a_packed_row(gdn):
    from transformers import Gemma3TextConfig
    from transformers.models.gemma3 import modeling_gemma3 as gemma

    lengths, images = (100, 190), [(5, 20), (21, 90), (120, 260)]
    token_types = torch.zeros(1, sum(lengths), dtype=torch.int64)
    for start, end in images:
        token_types[0, start:end] = 1
    # Each sample alone: in a packed row, transformers 5.27 misplaces a window's images.
    masks = [
        transformers_masks(
            gemma.create_masks_for_vision_model,
            Gemma3TextConfig(sliding_window=WINDOW.window),
            [types.shape[1]],
            block_sequence_ids=gemma.get_block_sequence_ids_for_mask(types),
        )
        for types in token_types.split(lengths, 1)
    ]
    inputs = attention_inputs(F32, lengths, spans=images)
    for mask, layer in [(CAUSAL, "full_attention"), (WINDOW, "sliding_attention")]:
        seen = torch.block_diag(*(each[layer][0, 0] == 0 for each in masks))
        assert torch.equal(seen, mask.dense(290, 290, inputs["cu_seqlens"], images))
        want = attend(seen, **without(inputs, "cu_seqlens", "spans"))
        assert relative_error(run(gdn, "cpu", mask, inputs), want) <= LIMITS[F32]


def test_llama4_chunks_and_mistral_windows():
    from transformers import Llama4TextConfig, MistralConfig, masking_utils

    llama = Llama4TextConfig(attention_chunk_size=CHUNKED.chunk)
    added = transformers_masks(masking_utils.create_chunked_causal_mask, llama, [170])
    assert torch.equal(added[0, 0] == 0, CHUNKED.dense(170, 170))

    mistral = MistralConfig(sliding_window=WINDOW.window)
    added = transformers_masks(masking_utils.create_sliding_window_causal_mask, mistral, [70, 100])
    assert torch.equal(added[0, 0] == 0, WINDOW.dense(170, 170, boundaries(70, 100)))
