"""Random mixes of packing, padding, marks, caches and compilation, against each sample alone."""

import random

import pytest
import torch
from small_models import (
    CACHE,
    TWO_LAYERS,
    assert_close,
    differentiate,
    make_cache,
    make_pair,
    torch_fallback,  # noqa: F401
    unread,
)
from sweeps import sweep

MARKS = ("positions", "seq_idx", "cu_seqlens", "numbers", "flags", "terms", "dict")
#: The tokens of a row in each call. Without a cache there is only the first.
CALLS = (24, 1, 5, 1)
ROOM = sum(CALLS) + 2


def draw_row(rng, is_packed, is_padded, has_holes):
    """Each token's sample, counted from 1, or 0 for padding. Only the first call starts any."""
    rate, holes = is_packed * rng.choice([0, 0.1, 0.6]), is_padded * rng.choice([0, 0.1, 0.4])
    left, right = (is_padded * rng.choice([0, 0, 2, 7]) for _ in range(2))
    holes, right = holes * has_holes, right * has_holes
    row, number = [], 1
    for place in range(sum(CALLS)):
        number += 8 < place < CALLS[0] and rng.random() < rate
        is_hole = place < left or CALLS[0] - right <= place < CALLS[0] or rng.random() < holes
        row.append(0 if is_hole and place != 8 else number)
    last = max(row[: CALLS[0]])
    return [min(number, last) for number in row]


def mark(labels, start, end, form, room):
    """The arguments for the tokens from `start` to `end`. Full attention has `room` keys."""
    real, seen = labels > 0, labels[:, :end]
    same = labels[:, :, None] == labels[:, None]
    # Positions that run on from sample to sample mark nothing, and change no distance.
    positions = (same.tril().sum(2) if form == "positions" else real.cumsum(1)) - 1
    marks = {"position_ids": positions.masked_fill(~real, 0)[:, start:end]}
    flags = seen == seen.amax(1, keepdim=True) if start else seen > 0
    if form == "numbers":
        return marks | {"attention_mask": seen}
    if form in ("flags", "terms", "dict"):
        mask = (same.tril() & real[:, None])[:, None, start:end, :end]
        # Padding may see what came before it.
        mask = mask | (~real[:, start:end, None] & flags[:, None]).tril(start)[:, None]
        mask = torch.nn.functional.pad(mask, (0, (room or end) - end))
        if form == "terms":
            mask = torch.where(mask, 0, torch.finfo(torch.float32).min)
        if form == "dict":
            mask = {"full_attention": mask, "linear_attention": real[:, start:end]}
        return marks | {"attention_mask": mask}
    if form == "seq_idx" and not start:
        return marks | {"seq_idx": seen.int() - 1}
    if form == "cu_seqlens" and not start:
        numbers = seen.cummax(1).values.clamp(min=1) + end * torch.arange(len(seen))[:, None]
        ends = numbers.unique_consecutive(return_counts=True)[1].cumsum(0)
        # Empty sequences keep the size constant.
        marks["cu_seqlens"] = torch.cat([ends.new_zeros(seen.numel() + 1 - len(ends)), ends])
    return marks | {"attention_mask": flags}


def check(stock, patched, run, rng, form, kind, rows, has_holes=True):
    is_packed, is_padded = rng.random() < 0.8, rng.random() < 0.8
    labels = torch.tensor([draw_row(rng, is_packed, is_padded, has_holes) for _ in range(rows)])
    calls = CALLS if kind else CALLS[:1]
    labels = labels[:, : sum(calls)]
    x = torch.randn(*labels.shape, 32, generator=torch.Generator().manual_seed(rng.getrandbits(31)))
    x[labels == 0] = torch.nan

    cache, start, got = make_cache(stock, kind, ROOM), 0, []
    with torch.set_grad_enabled(not kind):
        for length in calls:
            marks = mark(labels, start, start + length, form, ROOM if kind == "static" else None)
            tokens = x[:, start : start + length].clone()
            got.append(run(inputs_embeds=tokens, **marks, **{CACHE: cache}, use_cache=bool(kind)))
            start += length
        got = torch.cat([output.logits for output in got], 1)[labels > 0]
        samples = [
            row[each == number]
            for row, each in zip(x, labels, strict=True)
            for number in each[each > 0].unique()
        ]
        # Samples of one length share a call, a row each.
        want = {}
        for length in {len(sample) for sample in samples}:
            group = {i: sample for i, sample in enumerate(samples) if len(sample) == length}
            logits = stock(inputs_embeds=torch.stack([*group.values()]), use_cache=False).logits
            want.update(zip(group, logits, strict=True))
        want = torch.cat([want[i] for i in range(len(samples))])
    if not kind:
        got, want = differentiate(patched, got), differentiate(stock, want)
    assert_close(got, want)


@pytest.mark.parametrize("kind", [None, "dynamic", "static"])
@pytest.mark.parametrize("form", MARKS)
def test_eagerly(form, kind):
    rng = random.Random(f"{form} {kind}")
    for family, attention in (("dense", "sdpa"), ("next", "eager")):
        stock, patched = make_pair(family)
        patched.set_attn_implementation(attention)
        check(stock, patched, patched, rng, form, kind, rng.randint(1, 3))
        with unread():
            check(stock, patched, patched, rng, form, kind, rng.randint(1, 3))


@sweep(compiler=["inductor"])
@pytest.mark.parametrize("compiler", ["eager", "inductor"])
@pytest.mark.parametrize(("form", "kind"), [("numbers", "dynamic"), ("terms", "static")])
def test_compiled(form, kind, compiler):
    torch._dynamo.reset()
    rng = random.Random(f"{form} {kind}")
    stock, patched = make_pair(**TWO_LAYERS)
    compiled = torch.compile(patched, backend=compiler, fullgraph=True, dynamic=False)
    for _ in range(4):
        check(stock, patched, compiled, rng, form, kind, 2)
