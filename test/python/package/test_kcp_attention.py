"""Softmax attention on a shard, against one call with the whole mask."""

import pytest
import torch
from harness import relative_error
from judge import differentiate
from programs import BF16, F32

from gdnjit import det
from gdnjit._kcp import attention

each_window = pytest.mark.parametrize("window", [None, 1, 20])


def compare(window, device="cpu", dtype=F32):
    """One rank holds its tokens out of order. Heads are grouped, and the values are narrow."""
    fragments = [(0, 40, 75), (0, 0, 9), (0, 75, 84), (0, 9, 40)]
    part = det.partition_det_kcp([0, 2, 72, 73, 84], 1, fragments=fragments)
    ctx, rows = det.build_context_det_kcp(part, None, 0, device), part.token_indices(0)
    sees = torch.block_diag(*(torch.ones(n, n) for n in (2, 70, 1, 11))).tril().bool()
    sees = sees.triu(1 - (window or 84))[rows][:, rows]
    shapes = {"q": (1, 4, 84, 16), "k": (1, 2, 84, 16), "v": (1, 2, 84, 8)}
    inputs = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
    upstream = [torch.randn(1, 84, 4, 8).to(dtype)]

    def whole(q, k, v):
        o = torch.nn.functional.scaled_dot_product_attention(q, k, v, sees, enable_gqa=True)
        return [o.transpose(1, 2)]

    def split(**x):
        own = (tensor.to(device) for tensor in x.values())
        return [attention.attend(ctx, *own, layer=0, scale=None, window=window, dropout=0.0).cpu()]

    want = differentiate(whole, inputs, upstream, torch.float64)
    for name, got in differentiate(split, inputs, upstream).items():
        # With a window of one token, the scores have no gradient.
        if window != 1 or name not in ("q", "k"):
            assert relative_error(got, want[name]) <= (1e-5 if dtype == F32 else 2e-2), name


@each_window
@pytest.mark.parametrize("has_offsets", [False, True], ids=["cpu", "as on a GPU"])
def test_in_several_blocks(monkeypatch, window, has_offsets):
    monkeypatch.setattr(attention, "_BLOCK", 16)
    monkeypatch.setattr(attention, "has_causal_offsets", lambda _: has_offsets)
    compare(window)


@each_window
@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
def test_on_a_gpu(gpu, window, dtype):
    compare(window, gpu.device, dtype)


def test_it_stores_neither_a_mask_nor_scores():
    part = det.partition_det_kcp([0, 2048], 1, fragments=[(0, 1024, 2048), (0, 0, 1024)])
    ctx = det.build_context_det_kcp(part, None, 0, "cpu")
    q = torch.randn(1, 1, 2048, 8, requires_grad=True)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        o = attention.attend(ctx, q, q, q, layer=0, scale=None, window=None, dropout=0.0)
        o.sum().backward()
    sizes = [e.nbytes() for e in profile.kineto_results.events() if e.name() == "[memory]"]
    assert q.nbytes <= max(sizes) < 1024 * 2048
