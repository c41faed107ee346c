"""What context parallelism decides and refuses before any rank talks to another."""

from itertools import accumulate, pairwise, product

import pytest
import torch
from harness import assert_same_bits
from judge import FUSED, PER_TOKEN
from programs import BF16
from shards import LENGTHS, Case
from torch.utils.checkpoint import checkpoint

from gdnjit import det, nondet
from gdnjit._kcp.stamp import STAMP_BYTES
from gdnjit.compat import fla

MIB = 2**20


def list_shards(*arguments, **options):
    part = det.partition_det_kcp(*arguments, **options)
    return [part.token_indices(rank).tolist() for rank in range(part.world_size)]


def test_the_layouts():
    assert list_shards([0, 3, 7], 3) == [[0, 1], [2, 3], [4, 5, 6]]
    assert list_shards([0, 3, 8], 2, "zigzag") == [[0, 1, 6, 7], [2, 3, 4, 5]]
    per_document = list_shards(torch.tensor([0, 4, 4, 12]), 2, "zigzag_per_document")
    assert per_document == [[0, 3, 4, 5, 10, 11], [1, 2, 6, 7, 8, 9]]
    fragments = [(2, 3, 5), (0, 1, 3), (1, 4, 4), (2, 0, 1)]
    assert list_shards([0, 5], 3, fragments=fragments) == [[1, 2], [], [3, 4, 0]]
    assert list_shards([0], 2) == list_shards([0, 0], 2, fragments=[], align=True) == [[], []]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 40, 900])
def test_the_layouts_against_their_definitions(size):
    edges = [0, *accumulate(LENGTHS)]
    for layout, parts, stretches in (
        ("contiguous", size, [(0, edges[-1])]),
        ("zigzag", 2 * size, [(0, edges[-1])]),
        ("zigzag_per_document", 2 * size, list(pairwise(edges))),
    ):
        want = [[] for _ in range(size)]
        for start, end in stretches:
            cuts = [start + part * (end - start) // parts for part in range(parts + 1)]
            for part, ends in enumerate(pairwise(cuts)):
                want[min(part, 2 * size - 1 - part)] += range(*ends)
        assert list_shards(edges, size, layout) == want


@pytest.mark.parametrize("layout", ["contiguous", "zigzag", "zigzag_per_document", "explicit"])
def test_aligned_cuts_are_edges_of_segments(layout):
    part = Case(layout, segment=128, align=True).partition(3)
    edges = part.cu_seqlens.tolist()
    allowed = {edges[-1]}.union(*(range(start, end, 128) for start, end in pairwise(edges)))
    assert set(part.fragments[:, 1:].flatten().tolist()) <= allowed
    assert sorted(torch.cat([part.token_indices(r) for r in range(3)])) == list(range(edges[-1]))
    assert part.loads == part.token_counts


def test_a_segment_goes_to_its_midpoint_unless_most_rows_would_move_anyway():
    assert det.partition_det_kcp([0, 600], 2, segment=256).loads == [256, 344]
    part = det.partition_det_kcp([0, 512, 1024, 1536, 2048], 8, "zigzag_per_document", 256)
    assert part.loads == [256] * 8
    scattered = Case("explicit").partition(8)
    assert scattered.loads[0] == scattered.token_counts[0] == 0


def test_the_default_segments():
    assert det.partition_det_kcp([0, 5], 2).segment == 4096
    assert nondet.partition_kcp([0, 10000], 3).loads == [3333, 3333, 3334]


def test_a_partition_keeps_its_own_boundaries_and_stays_on_the_host():
    edges = torch.tensor([0, 4])
    with torch.device("meta"):
        part = det.partition_det_kcp(edges, 2)
        edges[1] = 9
        assert (part.token_indices(1).tolist(), part.cu_seqlens.tolist()) == ([2, 3], [0, 4])


def ask(query, part, rank, **options):
    """For Qwen3.5-9B's heads."""
    ctx = det.ContextDetKcp(part, None, rank, torch.device("cpu"))
    with torch.device("meta"):
        q, v = (torch.empty(1, ctx.num_tokens, heads, 128, dtype=BF16) for heads in (16, 32))
        g = torch.empty(1, ctx.num_tokens, 32)
    return query(ctx, q, q, v, g, g, **options)


def test_a_ranks_traffic_and_memory_do_not_grow_with_the_ranks():
    """Four segments on each rank. A matrix for each of the heads takes 2 MiB."""
    for size in (8, 32):
        part = det.partition_det_kcp([0, 16384 * size], size)
        # Two matrices for each own segment, and its heads of the state of each other but the first.
        matrices = (2 * 4 * (size - 1) + 4 * (size - 1) - 1) / size
        sent = ask(det.gdn_det_comm_bytes_kcp, part, 3, backward=False)
        assert sent == matrices * (2 * MIB + 32 * STAMP_BYTES)
        # A sketch has 17 numbers, and a token has three inputs in bf16 and two in f32.
        assert ask(det.gdn_det_saved_bytes_kcp, part, 3) == 8 * 2 * MIB + 16384 * 17 * 14


def test_with_aligned_cuts_no_row_is_copied():
    def ask_scratch(tokens):
        part = det.partition_det_kcp([0, tokens], 2)
        return ask(det.gdn_det_workspace_bytes_kcp, part, 0, backward=False)

    # The first rank computes the same two segments either way, and copies q, k, v and o in one.
    rows = 8192 * (16 + 16 + 32 + 32) * 128 * 2
    assert ask_scratch(16384 - 2) - ask_scratch(16384) >= rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cu_seqlens": []}, r"'cu_seqlens' must have the shape \[N \+ 1\]"),
        ({"cu_seqlens": [1, 9]}, "must start at 0, but starts at 1"),
        ({"cu_seqlens": [0, 9, 4]}, "must never decrease, but entry 2 is 4 after 9"),
        ({"cu_seqlens": [0, 9.5]}, "must hold int32 or int64"),
        ({"cu_seqlens": [0, 2**31]}, "must end below"),
        ({"cu_seqlens": "0,9"}, "must be a list or a tensor of integers"),
        ({"cu_seqlens": torch.zeros(2, device="meta")}, "must be a list or on the CPU"),
        ({"world_size": 0}, "'world_size' must be at least 1"),
        ({"layout": "striped"}, "'layout' must be one of"),
        ({"segment": 100}, "'segment' must be"),
        ({"fragments": [(0, 0, 4), (1, 6, 9)]}, "gap: no rank holds the tokens from 4 up to 6"),
        ({"fragments": [(0, 1, 9)]}, "gap: no rank holds the tokens from 0 up to 1"),
        ({"fragments": [(0, 0, 8)]}, "gap: no rank holds the tokens from 8 up to 9"),
        ({"fragments": [(1, 4, 9), (0, 0, 5)]}, "overlap: token 4 is in .* ranks 0 and 1"),
        ({"fragments": [(0, 0, 9), (0, 0, 9)]}, "overlap: token 0"),
        ({"fragments": [(0, 0, 4), (2, 4, 9)]}, r"a rank from 0 to 1, but row 1 is \(2, 4, 9\)"),
        ({"fragments": [(0, 9, 0)]}, "0 <= start <= end"),
        ({"fragments": [(0, 0, 10)]}, "within the batch's 9 tokens"),
        ({"fragments": [(0, 9)]}, r"rows of \(rank, start, end\)"),
        ({"fragments": [(0, 0, 9)], "layout": "zigzag"}, "cannot be given together"),
    ],
)
def test_bad_partitions(options, message):
    with pytest.raises(ValueError, match=message):
        det.partition_det_kcp(**{"cu_seqlens": [0, 9], "world_size": 2} | options)


@pytest.fixture
def alone():
    """One rank needs no process group."""
    case = Case()
    ctx = det.build_context_det_kcp(case.partition(1), None, 0, "cpu")
    (conv, _), (rule, do) = case.shard("conv", ctx), case.shard("rule", ctx)
    return ctx, conv | {"ctx": ctx}, rule | FUSED | {"ctx": ctx}, do


def refused(message, kind=ValueError):
    return pytest.raises(kind, match=message)


def test_bad_contexts(alone):
    ctx, conv, *_ = alone
    with refused("torch.distributed has not been initialised"):
        det.build_context_det_kcp(Case().partition(2), None, 0, "cpu")
    with refused("'device' must be the CPU or an available CUDA device"):
        det.build_context_det_kcp(ctx.partition, None, 0, "meta")
    with refused("'rank' must be an integer", TypeError):
        det.build_context_det_kcp(ctx.partition, None, 0.0, "cpu")
    with refused("'ctx' must be a ContextDetKcp", TypeError):
        det.causal_conv1d_det_kcp(**conv | {"ctx": ctx.partition})
    for width in (3, None):
        narrow = det.build_context_det_kcp(ctx.partition, None, 0, "cpu", width)
        with refused(f"'weight' has 4 taps, but .* a kernel size of {width}"):
            det.causal_conv1d_det_kcp(**conv | {"ctx": narrow})
    planned = det.ContextDetKcp(Case().partition(2), None, 0, torch.device("cpu"))
    with refused("'ctx' has no group"):
        det.causal_conv1d_det_kcp(conv["x"][:, :600], conv["weight"], planned)


def test_a_graph_cannot_capture_the_making_of_tables(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    ctx = det.ContextDetKcp(Case().partition(2), None, 0, torch.device("cuda", 0))
    with refused("Run the same calls once with this context before the capture", RuntimeError):
        _ = ctx.token_indices


def test_bad_arguments(alone):
    ctx, conv, rule, do = alone
    x, weight = conv["x"], conv["weight"]
    with refused("'x' must have the 1200 tokens of rank 0's shard, but has 1199"):
        det.causal_conv1d_det_kcp(x[:, 1:], weight, ctx)
    with refused("'x' must be one packed row, but has a batch of 2"):
        det.causal_conv1d_det_kcp(x.expand(2, -1, -1), weight, ctx)
    with refused("'x' is a meta tensor"):
        det.causal_conv1d_det_kcp(x.to("meta"), weight.to("meta"), ctx)
    with refused("'weights' must have 2 items"):
        det.causal_conv1d_det_multi_kcp([x, x], [weight], ctx)
    with refused("in convolution 1, 'weight' must have the shape"):
        det.causal_conv1d_det_multi_kcp([x, x], [weight, weight[1:]], ctx)
    with refused("'g' must have the shape"):
        det.chunk_gdn_det_kcp(**rule | {"g": rule["g"][:, 1:]})
    with refused("'do' must have the shape"):
        det.chunk_gdn_det_bwd_kcp(**rule, do=do[:, 1:])
    _, saved = det.chunk_gdn_det_fwd_kcp(**rule)
    with refused("'saved' comes from a forward with another"):
        det.chunk_gdn_det_bwd_kcp(**rule, do=do, saved=saved, scale=0.5)


def test_bad_workspaces(alone):
    _, _, rule, _ = alone
    needed = det.gdn_det_workspace_bytes_kcp(**rule, backward=False)
    memory = torch.empty(needed + 1, dtype=torch.uint8)
    for buffer, message in (
        (memory[:-2], f"has {needed - 1} bytes, but the call needs {needed}"),
        (memory[1:], "start at a multiple of 16"),
        (torch.from_numpy(memory.numpy()[1:]), "start at a multiple of 16"),
        (memory.float(), "must be torch.uint8"),
    ):
        with refused(message):
            det.chunk_gdn_det_kcp(**rule, workspace=det.WorkspaceDetKcp(buffer))


def test_a_handle_refuses_another_call(alone):
    _, conv, rule, _ = alone
    handle = det.RecomputeHandleDetKcp()
    for function, arguments, name, option in (
        (det.causal_conv1d_det_kcp, conv, "x", {"activation": None}),
        (det.chunk_gdn_det_kcp, rule, "v", {"scale": 0.5}),
    ):
        arguments = arguments | {"recompute_handle": handle}
        assert_same_bits(function(**arguments), function(**arguments))
        with refused("filled by a call with another context, shapes or options"):
            function(**arguments, **option)
        arguments[name] = -arguments[name]
        with refused("filled by a call with other inputs"):
            function(**arguments)
        handle.clear()
        function(**arguments)


def test_a_handle_looks_at_every_input(alone):
    ctx, conv, rule, _ = alone
    handle, x, weights = det.RecomputeHandleDetKcp(), conv["x"], [conv["weight"]] * 2
    det.chunk_gdn_det_kcp(**rule, recompute_handle=handle)
    for name in (*PER_TOKEN, "A_log", "dt_bias"):
        with refused("filled by a call with other inputs"):
            det.chunk_gdn_det_kcp(**rule | {name: rule[name] / 2}, recompute_handle=handle)
    det.causal_conv1d_det_multi_kcp([x, x], weights, ctx, recompute_handle=handle)
    with refused("filled by a call with other inputs"):
        det.causal_conv1d_det_multi_kcp([x, -x], weights, ctx, recompute_handle=handle)


def test_a_handle_serves_the_next_step_of_a_frozen_layer_and_of_explicit_calls(alone):
    _, conv, rule, do = alone
    conv["recompute_handle"] = handle = det.RecomputeHandleDetKcp()
    gain = torch.ones((), requires_grad=True)

    def layer(gain, x, v):
        y = det.causal_conv1d_det_kcp(**conv | {"x": x})
        o = det.chunk_gdn_det_kcp(**rule | {"v": v}, recompute_handle=handle)
        return gain * (y.sum() + o.sum())

    for reentrant, factor in product((False, True), (1, -1)):
        inputs = (gain, factor * conv["x"], factor * rule["v"])
        checkpoint(layer, *inputs, use_reentrant=reentrant).backward()
        assert not handle._records

    _, saved = det.chunk_gdn_det_fwd_kcp(**rule, recompute_handle=handle)
    assert handle._records
    det.chunk_gdn_det_bwd_kcp(**rule, do=do, saved=saved)
    assert not handle._records


def test_flas_entries_take_no_states_with_a_context(alone):
    ctx, conv, rule, _ = alone
    del conv["ctx"], rule["ctx"]
    for function, arguments in ((fla.causal_conv1d, conv), (fla.chunk_gated_delta_rule, rule)):
        for option in ({"initial_state": torch.zeros(1)}, {"output_final_state": True}):
            with refused("cannot be given together with 'cp_context'"):
                function(**arguments, cp_context=ctx, **option)


def test_inference_mode_and_a_compiled_caller(alone):
    ctx, conv, _, _ = alone
    with torch.inference_mode():
        want = det.causal_conv1d_det_kcp(**conv) * 2

    @torch.compile(backend="eager")
    def layer(x):
        return det.causal_conv1d_det_kcp(**conv | {"x": x[:, ctx.token_indices]}) * 2

    y = layer(conv["x"].requires_grad_())
    assert_same_bits(y.detach(), want)
    (gradient,) = torch.autograd.grad(y.sum(), conv["x"], create_graph=True)
    with refused("no second derivative", RuntimeError):
        gradient.sum().backward()
