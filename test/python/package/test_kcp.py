"""Context parallelism in real processes. A function that takes `group` runs on every rank."""

import contextlib
import functools
import io
import os
import re
import runpy
import sys
from dataclasses import fields, replace
from itertools import accumulate
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from gpus import Gpu
from harness import EXAMPLES, assert_all_same_bits, assert_same_bits
from judge import FUSED, PER_TOKEN, differentiate, leaves
from programs import BF16, F16, F32
from ranks import Died, Ranks, watch_collectives
from shards import LENGTHS, OPERATORS, Case, check, differentiate_shard, get_api
from sweeps import sweep
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from gdnjit import det
from gdnjit._kcp.worker import Worker
from gdnjit.compat import fla

LAYOUTS = ("contiguous", "zigzag", "zigzag_per_document", "explicit")
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
each_mode = pytest.mark.parametrize("mode", ["det", "nondet"])


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    with Ranks(tmp_path_factory.mktemp("ranks")) as processes:
        yield processes


@each_layout
@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
@sweep(dtype=[BF16], size=[1, 2, 4, 8])
def test_the_bits_are_those_of_one_device(ranks, dtype, size, layout):
    check(ranks, size, Case(layout, dtype))


@each_layout
@pytest.mark.parametrize("size", [3, 8])
def test_aligned_cuts(ranks, size, layout):
    check(ranks, size, Case(layout, align=True))
    # No cut is inside a leaf of the filter's gradient.
    check(ranks, size, Case(layout, segment=256, align=True), operators=["conv"])


@pytest.mark.parametrize("segment", [None, "auto"])
def test_other_segments(ranks, segment):
    check(ranks, 3, Case("zigzag", lengths=(9000, 50), segment=segment), in_float64=False)


def count_walked_heads(group, case):
    """The tokens times the key heads of this rank's forward launches."""
    ctx, counts, launch = case.join(group), [], Worker.launch

    def watch(worker, name, arguments):
        if name == "chunk_gated_delta_rule" and not arguments["k"].is_meta:
            counts.append(arguments["k"].shape[1] * arguments["k"].shape[2])
        launch(worker, name, arguments)

    with mock.patch.object(Worker, "launch", watch):
        case.call("rule", ctx)(**case.shard("rule", ctx)[0])
    return sum(counts)


@pytest.mark.parametrize(
    ("size", "layout", "heads", "lengths", "walked"),
    [
        (2, "zigzag", 2, (300, 0, 9), [309, 309]),
        (2, "contiguous", 3, (300,), [600, 600]),  # Both have the middle head.
        (3, "explicit", 2, (300, 9), [309, 309, 0]),
        (4, "zigzag_per_document", 2, (300, 280), [300, 300, 280, 280]),
        (2, "contiguous", 2, (150, 5, 152), [310, 304]),  # Whole documents are as fair.
    ],
)
def test_without_segments_the_ranks_share_out_heads(ranks, size, layout, heads, lengths, walked):
    case = Case(layout, lengths=lengths, segment=None, shape=(24, (heads, 2 * heads), (32, 16)))
    check(ranks, size, case, operators=["rule"])
    assert ranks.run(size, count_walked_heads, case) == walked
    ranks.run(size, compare_explicit_calls, case)
    if heads == 3:
        ranks.run(size, compare_rule_queries, case)
        check(ranks, size, replace(case, mode="nondet"), operators=["rule"])


def share_out_kdas_heads(group):
    """Its `dt_bias` has a row for each head, and both ranks compute the middle head."""
    ctx = Case("zigzag", lengths=(100, 9), segment=None).join(group)
    rows, edges = ctx.token_indices, ctx.partition.cu_seqlens
    torch.manual_seed(0)
    q, k, v, g, upstream = torch.randn(5, 1, 109, 3, 16)
    tokens = {"q": q, "k": k, "v": v, "g": g, "beta": torch.randn(1, 109, 3)}
    gates = {"A_log": torch.randn(3) - 3, "dt_bias": torch.randn(48)}
    whole = functools.partial(det.chunk_kda_det, cu_seqlens=edges, **FUSED)
    want = differentiate(lambda **x: whole(**x)[:1], tokens | gates, [upstream])
    own = {name: tensor[:, rows] for name, tensor in tokens.items()} | gates
    split = functools.partial(det.chunk_kda_det_kcp, ctx=ctx, **FUSED)
    for name, got in differentiate(lambda **x: [split(**x)], own, [upstream[:, rows]]).items():
        if name in gates:
            dist.all_reduce(got, group=group)
        assert_same_bits(got, want[name] if name in gates else want[name][:, rows])


def test_kdas_heads_are_shared_out_too(ranks):
    ranks.run(2, share_out_kdas_heads)


def test_f16_and_odd_sizes(ranks):
    """No row or state is a multiple of 16 bytes."""
    check(ranks, 2, Case("zigzag_per_document", F16, (300, 5, 300), shape=(7, (1, 3), (5, 3))))


@each_layout
@pytest.mark.parametrize("lengths", [(5,), (0, 2, 0, 1), (0,)], ids=str)
def test_fewer_tokens_than_ranks(ranks, layout, lengths):
    check(ranks, 8, Case(layout, lengths=lengths), in_float64=any(lengths))


def test_through_the_emulator(ranks):
    """The first rank has no token, and the first document has segments on both the others."""
    check(ranks, 3, Case("explicit", BF16, (262, 0, 3), gpu=Gpu("sm_80", "mma")))


@each_layout
@pytest.mark.parametrize("size", [1, 3])
def test_the_other_mode(ranks, size, layout):
    check(ranks, size, Case(layout, BF16, mode="nondet", segment="auto"))
    if layout == "zigzag":
        check(ranks, size, Case(layout, F32, mode="nondet"))


def list_collectives(group, case, operator):
    ctx = case.join(group)
    inputs, upstream = case.shard(operator, ctx)
    with watch_collectives(group) as seen:
        differentiate(case.call(operator, ctx), inputs, [upstream])
    return [(name, dtype) for name, dtype, *_ in seen]


@pytest.mark.parametrize(
    ("case", "operator", "exchanges", "summed"),
    [
        (Case("explicit"), "conv", 2, torch.int64),
        (Case("explicit"), "rule", 9, torch.int64),
        # Transitions, summaries and states, and the last two again in the backward.
        (Case(align=True), "rule", 5, torch.int64),
        (Case(lengths=(200, 200, 200)), "rule", 0, torch.int64),
        (Case(lengths=(200, 200, 200)), "conv", 0, torch.int64),
        # It cuts where the shards end, so no row moves either.
        (Case("contiguous", BF16, (1500,), "auto", mode="nondet"), "rule", 5, F32),
    ],
)
def test_every_rank_joins_the_same_collectives(ranks, case, operator, exchanges, summed):
    expected = [("all_to_all", torch.uint8)] * exchanges + [("all_reduce", summed)]
    assert ranks.run(3, list_collectives, case, operator) == [expected] * 3


def compare_several_convolutions(group, case):
    ctx = case.join(group)
    inputs, upstream = case.shard("conv", ctx)
    x, weight, bias = inputs.values()
    tensors = {"x0": x, "x1": x[..., 1:8].bfloat16(), "x2": x[..., 8:]}
    tensors |= {"w0": weight, "w1": weight[:7, :2].contiguous(), "b0": bias}
    upstreams = [upstream, upstream[..., :7], upstream[..., :16]]
    activations = ["silu", None, "silu"]

    def listed(x0, x1, x2, w0, w1, b0):
        return [x0, x1, x2], [w0, w1, weight[:16]], [b0, None, None]

    def run(function):
        variables = leaves(tensors)
        outputs = function(*listed(**variables))
        dys = [dy.to(y.dtype) for dy, y in zip(upstreams, outputs, strict=True)]
        return [*outputs, *torch.autograd.grad(outputs, list(variables.values()), dys)]

    with watch_collectives(group) as seen:
        together = run(lambda x, w, b: det.causal_conv1d_det_multi_kcp(x, w, ctx, b, activations))
    assert [name for name, *_ in seen] == ["all_to_all", "all_to_all", "all_reduce"]
    contexts = [ctx] * 3
    apart = run(
        lambda x, w, b: list(map(det.causal_conv1d_det_kcp, x, w, contexts, b, activations))
    )
    for got, want in zip(together, apart, strict=True):
        assert_same_bits(got.detach(), want.detach())

    # The narrow filter has a longer halo than it needs.
    whole = case.inputs("conv")[0]["x"][..., 1:8].bfloat16()
    y, _ = det.causal_conv1d_det(whole, tensors["w1"], cu_seqlens=ctx.partition.cu_seqlens)
    assert_same_bits(together[1].detach(), y[:, ctx.token_indices])


def test_several_convolutions_share_their_collectives(ranks):
    ranks.run(2, compare_several_convolutions, Case("zigzag"))


def compare_with_frozen_inputs(group, case):
    ctx = case.join(group)
    for operator, choices in (("conv", ["x", "weight"]), ("rule", ["k", "dt_bias"])):
        inputs, upstream = case.shard(operator, ctx)
        want = differentiate(case.call(operator, ctx), inputs, [upstream])
        for name in choices:
            leaf = inputs[name].detach().requires_grad_()
            with watch_collectives(group) as seen:
                case.call(operator, ctx)(**inputs | {name: leaf})[0].backward(upstream)
            assert_same_bits(leaf.grad, want[name])
            assert (seen[-1][0] == "all_reduce") == (name != choices[0])


def test_frozen_inputs(ranks):
    ranks.run(2, compare_with_frozen_inputs, Case("zigzag"))


def compare_explicit_calls(group, case):
    ctx, api = case.join(group), case.api
    inputs, upstream = case.shard("rule", ctx)
    want = differentiate(case.call("rule", ctx), inputs, [upstream])
    arguments = inputs | FUSED | {"ctx": ctx}
    # What a workspace held before must not matter.
    workspace = api.WorkspaceKcp(torch.full((1 << 23,), 255, dtype=torch.uint8))
    output, saved = api.chunk_gdn_fwd_kcp(**arguments, workspace=workspace)
    for kept in (saved, saved, None):
        workspace.buffer.fill_(255)
        gradients = api.chunk_gdn_bwd_kcp(**arguments, do=upstream, saved=kept, workspace=workspace)
        names = ("q", "k", "v", "beta", "g", "A_log", "dt_bias")
        assert_all_same_bits({"output": output} | dict(zip(names, gradients, strict=True)), want)


@each_layout
def test_saved_and_recomputed_backwards(ranks, layout):
    ranks.run(4, compare_explicit_calls, Case(layout))


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_kda_has_the_bits_of_one_device(ranks, size):
    check(ranks, size, Case("explicit", kda=True), operators=["rule"])


def compare_kda_checkpoints(group, case):
    ctx = case.join(group)
    inputs, upstream = case.shard("rule", ctx)
    del inputs["A_log"]
    plain = case.call("rule", ctx, lower_bound=-0.01)
    layer = case.call("rule", ctx, lower_bound=-0.01, recompute_handle=det.RecomputeHandleDetKcp())
    with watch_collectives(group) as once:
        want = differentiate(plain, inputs, [upstream])
    with watch_collectives(group) as twice:
        got = differentiate(
            lambda **x: checkpoint(layer, **x, use_reentrant=False), inputs, [upstream]
        )
    assert_all_same_bits(got, want)
    assert len(twice) == len(once)


def test_kda_has_all_the_rules_entries(ranks):
    case = Case("zigzag", kda=True)
    for compare in (compare_explicit_calls, compare_rule_queries, compare_kda_checkpoints):
        ranks.run(3, compare, case)
    check(ranks, 3, replace(case, mode="nondet"), operators=["rule"])


@sweep
def test_kda_through_the_emulator(ranks):
    case = Case("explicit", BF16, (262, 0, 3), gpu=Gpu("sm_80", "mma"), kda=True)
    check(ranks, 3, case, operators=["rule"])


def make_layer(group, case, ctx, handle):
    """A convolution whose output the rule reads through views. It notes its collectives."""
    rule, _ = case.shard("rule", ctx)
    conv, _ = case.shard("conv", ctx)
    x = torch.cat([rule[name].flatten(2) for name in "qkv"], dim=2)
    inputs = {"x": x, "weight": conv["weight"].repeat(4, 1)}
    inputs |= {name: rule[name] for name in ("g", "beta", "A_log", "dt_bias")}
    counts = []

    def layer(x, weight, g, beta, A_log, dt_bias):
        with watch_collectives(group) as seen:
            counts.append(seen)
            y = det.causal_conv1d_det_kcp(x, weight, ctx, recompute_handle=handle)
            q, k, v = y.unflatten(2, (3, 32)).split(1, dim=2)
            v = v[:, :, 0].unflatten(2, (2, 16))
            gates = {"A_log": A_log, "dt_bias": dt_bias}
            return det.chunk_gdn_det_kcp(q, k, v, g, beta, ctx, handle, **FUSED, **gates).square()

    return layer, inputs, counts


def train_once(function, inputs):
    variables = leaves(inputs)
    output = function(*variables.values())
    output.sum().backward()
    return {"output": output.detach()} | {name: t.grad for name, t in variables.items()}


def compare_checkpoints(group, case, reentrant, has_handle):
    ctx = case.join(group)
    handle = det.RecomputeHandleDetKcp() if has_handle else None
    plain, inputs, _ = make_layer(group, case, ctx, None)
    layer, _, counts = make_layer(group, case, ctx, handle)
    # The backward has emptied the handle by the second step, which has other inputs.
    for factor in (1, -2):
        inputs["x"] = inputs["x"] * factor
        counts.clear()
        got = train_once(lambda *x: checkpoint(layer, *x, use_reentrant=reentrant), inputs)
        assert_all_same_bits(got, train_once(plain, inputs))
        assert [len(seen) for seen in counts] == [6, 0 if has_handle else 6]


@pytest.mark.parametrize("has_handle", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_gives_the_same_bits_and_a_handle_saves_its_collectives(
    ranks, reentrant, has_handle
):
    ranks.run(3, compare_checkpoints, Case("explicit"), reentrant, has_handle)


def count_allocations(function):
    """What `function` gives, and the bytes that it takes from torch, but for oneDNN's own."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        result = function()
    events = profile.kineto_results.events()
    products = [(e.start_ns(), e.end_ns()) for e in events if e.name() == "aten::mm"]
    return result, sum(
        max(e.nbytes(), 0)
        for e in events
        if e.name() == "[memory]" and not any(a <= e.start_ns() <= b for a, b in products)
    )


def count_traffic(seen):
    return [sum(entry[column] for entry in seen) for column in (2, 3)]


def compare_rule_queries(group, case):
    ctx, api = case.join(group), case.api
    inputs, upstream = case.shard("rule", ctx)
    tokens = [inputs.pop(name) for name in PER_TOKEN]
    options = inputs | FUSED

    def ask(query, **more):
        gates = {name: tensor.to("meta") for name, tensor in inputs.items()}
        return query(ctx, *(t.to("meta") for t in tokens), **FUSED, **gates, **more)

    def forward(**more):
        return api.chunk_gdn_fwd_kcp(*tokens, ctx, **options, **more)

    def backward(saved, **more):
        return api.chunk_gdn_bwd_kcp(*tokens, ctx, upstream, saved, **options, **more)

    scratch = ask(api.gdn_workspace_bytes_kcp, backward=False)
    whole, kept = ask(api.gdn_workspace_bytes_kcp), ask(api.gdn_saved_bytes_kcp)
    with watch_collectives(group) as seen:
        (output, saved), allocated = count_allocations(forward)
        sent = count_traffic(seen)
        gradients, with_saved = count_allocations(lambda: backward(saved))
    assert (allocated, saved.nbytes) == (output.nbytes + kept + scratch, kept)
    for has_backward, traffic in ((False, sent), (True, count_traffic(seen))):
        query = api.gdn_comm_bytes_kcp
        assert traffic == [ask(query, backward=has_backward, received=r) for r in (False, True)]

    results = sum(gradient.nbytes for gradient in gradients)
    recomputed = count_allocations(lambda: backward(None))[1] - kept
    assert whole == max(scratch, with_saved - results, recomputed - results)
    workspace = api.WorkspaceKcp(torch.empty(whole, dtype=torch.uint8))
    assert count_allocations(lambda: forward(workspace=workspace))[1] == output.nbytes + kept
    assert count_allocations(lambda: backward(saved, workspace=workspace))[1] == results

    handle = api.RecomputeHandleKcp()
    forward(recompute_handle=handle)
    assert handle.nbytes == ask(api.gdn_saved_bytes_kcp, recompute_handle=True)
    return kept


def compare_conv_queries(group, case):
    ctx, api = case.join(group), case.api
    inputs, upstream = case.shard("conv", ctx)
    meta = [tensor.to("meta") for tensor in inputs.values()]
    scratch = api.causal_conv1d_workspace_bytes_kcp(ctx, *meta, backward=False)
    whole = api.causal_conv1d_workspace_bytes_kcp(ctx, *meta)
    (y,), allocated = count_allocations(lambda: case.call("conv", ctx)(**inputs))
    assert allocated == y.nbytes + scratch

    workspace = api.WorkspaceKcp()
    function = case.call("conv", ctx, workspace=workspace)
    with watch_collectives(group) as seen:
        differentiate(function, inputs, [upstream])
    assert workspace.nbytes == whole
    traffic = [api.causal_conv1d_comm_bytes_kcp(ctx, *meta, received=r) for r in (False, True)]
    assert traffic == count_traffic(seen)
    found, allocated = count_allocations(lambda: differentiate(function, inputs, [upstream]))
    assert allocated == sum(tensor.nbytes for tensor in found.values())


@pytest.mark.parametrize(
    "case",
    [
        Case("explicit", BF16),
        Case("zigzag", align=True),
        Case("contiguous", BF16, mode="nondet", segment="auto"),
    ],
    ids=["explicit", "aligned", "nondet"],
)
def test_the_queries_equal_what_is_allocated_and_sent(ranks, case):
    assert any(ranks.run(3, compare_rule_queries, case))
    ranks.run(3, compare_conv_queries, replace(case, segment=256) if case.align else case)


def count_flops(group, case, operator):
    ctx = case.join(group)
    inputs, upstream = case.shard(operator, ctx)
    with FlopCounterMode(display=False) as counter:
        differentiate(case.call(operator, ctx), inputs, [upstream])
    return counter.get_total_flops()


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_ranks_flops_add_up_to_those_of_one_device(ranks, operator):
    case = Case("explicit")
    with FlopCounterMode(display=False) as counter:
        case.differentiate_whole(operator)
    assert sum(ranks.run(3, count_flops, case, operator)) == counter.get_total_flops() > 0


def compare_flas_entries(group, layout):
    case = Case(layout, segment="auto")
    cu_seqlens = torch.tensor([0, *accumulate(LENGTHS)], dtype=torch.int32)
    ctx = fla.build_cp_context(cu_seqlens, group, conv1d_kernel_size=4, layout=layout)
    assert torch.equal(ctx.token_indices, case.partition(2).token_indices(group.rank()))
    local = {"cu_seqlens": ctx.cu_seqlens, "cp_context": ctx}
    whole = {"cu_seqlens": cu_seqlens, "cp_context": ctx}  # As Megatron calls.
    functions = {
        "conv": lambda **x: fla.causal_conv1d(**x, activation="silu", **local)[:1],
        "rule": lambda **x: fla.chunk_gated_delta_rule(**x, **FUSED, **whole)[:1],
    }
    for operator, function in functions.items():
        inputs, upstream = case.shard(operator, ctx)
        want = differentiate(case.call(operator, ctx), inputs, [upstream])
        assert_all_same_bits(differentiate(function, inputs, [upstream]), want)

    inputs, residual = case.shard("conv", ctx)
    for stale in (cu_seqlens[:4], cu_seqlens.clamp(max=1000), ctx.cu_seqlens // 2):
        with pytest.raises(ValueError, match="'cu_seqlens' is neither the shard's nor the batch's"):
            fla.causal_conv1d(**inputs, cu_seqlens=stale, cp_context=ctx)
    with pytest.raises(ValueError, match="'cu_seqlens_cpu' differs"):
        fla.build_cp_context(cu_seqlens, group, cu_seqlens_cpu=cu_seqlens // 2)
    y, state = fla.causal_conv1d(**inputs, residual=residual, cp_context=ctx)
    assert state is None
    assert_same_bits(y, det.causal_conv1d_det_kcp(**inputs, ctx=ctx, activation=None) + residual)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_flas_entries(ranks, layout):
    ranks.run(2, compare_flas_entries, layout)


def disagree(group, change):
    """The last rank differs from the others."""
    settings = {"case": Case(), "size": 3, "rank": group.rank(), "width": 4}
    if group.rank() == 2:
        settings |= change
    case, size, rank, width = settings.values()
    case.api.build_context_kcp(case.partition(size), group, rank, "cpu", width)


@pytest.mark.parametrize(
    ("change", "theirs", "its"),
    [
        ({"case": Case(lengths=(1199, 1))}, "disagree.*'cu_seqlens' differs", None),
        ({"case": Case("zigzag")}, "disagree.*the layout differs", None),
        ({"case": Case(segment=128)}, "disagree.*'segment' differs", None),
        ({"case": Case(mode="nondet")}, "disagree.*the mode differs", None),
        ({"width": 3}, "disagree.*'conv_kernel_size' differs", None),
        ({"width": 9}, "disagree.*and rank 2", "'conv_kernel_size' must be None or from 2 to 8"),
        ({"size": 4}, "disagree.*and rank 2", "'part' is for 4 ranks, but 'group' has 3"),
        ({"rank": 5}, "rank 2 could not build its context", "'rank' must be 2"),
    ],
)
def test_ranks_that_disagree_all_fail(ranks, change, theirs, its):
    errors = ranks.run(3, disagree, change, must_succeed=False)
    for error, message in zip(errors, [theirs, theirs, its or theirs], strict=True):
        assert isinstance(error, ValueError)
        assert re.search(message, str(error))


def build_for_the_cpu_in_a_group_for_gpus(group):
    """Like NCCL, this group has no back end for the CPU."""
    members = dist.get_process_group_ranks(group)
    for_gpus = dist.new_group(members, backend="cuda:gloo", use_local_synchronization=True)
    try:
        det.build_context_det_kcp(Case().partition(2), for_gpus, group.rank(), "cpu")
    finally:
        dist.barrier(group)
        dist.destroy_process_group(for_gpus)


def test_the_group_must_reach_the_device(ranks):
    for error in ranks.run(2, build_for_the_cpu_in_a_group_for_gpus, must_succeed=False):
        assert isinstance(error, ValueError)
        assert "'device' is cpu, but 'group' has only the back end cuda:gloo" in str(error)


def add_what_only_gloo_would(group):
    dist.all_reduce(torch.ones(4, 4)[:, :2], group=group)


def test_the_ranks_are_held_to_the_rules_of_nccl(ranks):
    (error,) = ranks.run(1, add_what_only_gloo_would, must_succeed=False)
    assert "NCCL needs contiguous tensors" in str(error)


def differentiate_another_forward_on_each_rank(group):
    case = Case(lengths=(200, 200, 200))
    ctx = case.join(group)
    inputs, upstream = case.shard("conv", ctx)
    outputs = [case.call("conv", ctx)(**leaves(inputs))[0] for _ in range(3)]
    outputs[group.rank()].backward(upstream)


def test_a_rank_that_is_behind_and_one_that_is_ahead_do_not_cancel_in_a_sum(ranks):
    for error in ranks.run(3, differentiate_another_forward_on_each_rank, must_succeed=False):
        assert "is at another call with this context" in str(error)


def compare_two_layers(group, case):
    """Each rank freezes another input, and torch's flag is set."""
    ctx = case.join(group)
    layers = [make_layer(group, case, ctx, det.RecomputeHandleDetKcp())[0] for _ in range(2)]
    plain, inputs, _ = make_layer(group, case, ctx, None)
    frozen = ("x", "g", "beta")[group.rank()]

    def train(first, second, variables):
        others = variables | {"x": -variables["x"]}
        output = first(*variables.values()) + second(*others.values())
        output.sum().backward()
        return {name: t.grad for name, t in variables.items() if name != frozen}

    want = train(plain, plain, leaves(inputs))
    layers = [functools.partial(checkpoint, layer, use_reentrant=False) for layer in layers]
    torch.use_deterministic_algorithms(True)  # It also fills new memory with NaNs.
    try:
        got = train(*layers, leaves(inputs) | {frozen: inputs[frozen]})
    finally:
        torch.use_deterministic_algorithms(False)
    assert_all_same_bits(got, want)


def test_two_layers_on_one_context_with_other_inputs_frozen_on_each_rank(ranks):
    ranks.run(3, compare_two_layers, Case("explicit"))


def mix_the_modes(group, mode):
    other = "nondet" if mode == "det" else "det"
    api, theirs, case = get_api(mode), get_api(other), Case(mode=mode)
    ctx, foreign = case.join(group), Case(mode=other).join(group)
    inputs, upstream = case.shard("rule", ctx)
    arguments = inputs | FUSED | {"ctx": ctx}
    _, saved = api.chunk_gdn_fwd_kcp(**arguments)
    twin = theirs.SavedKcp(*(getattr(saved, f.name) for f in fields(saved)))

    def refused(kind):
        return pytest.raises(ValueError, match=f"must be a {kind.__name__} in the mode '{mode}'")

    with watch_collectives(group) as seen:
        for kind, wrong in (
            (api.SavedKcp, {"saved": twin}),
            (api.WorkspaceKcp, {"workspace": theirs.WorkspaceKcp()}),
            (api.ContextKcp, {"ctx": foreign}),
        ):
            with refused(kind):
                api.chunk_gdn_bwd_kcp(**arguments | {"do": upstream, "saved": saved} | wrong)
        for operator in OPERATORS:
            inputs, _ = case.shard(operator, ctx)
            with refused(api.ContextKcp):
                case.call(operator, foreign)(**inputs)
            with refused(api.RecomputeHandleKcp):
                case.call(operator, ctx, recompute_handle=theirs.RecomputeHandleKcp())(**inputs)
        with refused(api.PartitionKcp):
            api.build_context_kcp(foreign.partition, group, group.rank(), "cpu")
    assert seen == []


@each_mode
def test_the_other_modes_objects_are_refused_before_any_exchange(ranks, mode):
    ranks.run(2, mix_the_modes, mode)


def fail_on_the_last_rank(group, operator, fault):
    case = Case()
    ctx = case.join(group)
    inputs, upstream = case.shard(operator, ctx)
    function = case.call(operator, ctx)
    if group.rank() != 2:
        return differentiate(function, inputs, [upstream])
    if fault == "shard":
        return function(**{n: t[:, 1:] if t.dim() > 2 else t for n, t in inputs.items()})
    if fault == "death in the backward":
        function(**inputs)
    os._exit(1)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("fault", ["shard", "death in the forward", "death in the backward"])
def test_if_a_rank_fails_the_others_return_nothing(ranks, tmp_path, fault, operator):
    ranks.run(3, differentiate_shard, Case(), operator)  # No compile runs against the timeout.
    with Ranks(tmp_path, {3: [0, 1, 2]}, timeout=3 if fault == "shard" else 60) as few:
        *others, last = few.run(3, fail_on_the_last_rank, operator, fault, must_succeed=False)
    assert all(isinstance(error, RuntimeError) for error in others), others
    if fault == "shard":
        assert "must have the 400 tokens of rank 2's shard, but has 399" in str(last)
    else:
        assert isinstance(last, Died)


def train_the_example(group, *options):
    """The manual's test starts it with torchrun."""
    example = runpy.run_path(str(EXAMPLES / "train_context_parallel.py"))
    sys.argv[1:] = ["--device=cpu", "--steps=6", "--tokens=1000", "--check", *options]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if group.size() == 1:
            example["main"]()
        else:
            example["train"](example["parse_options"](), group.rank(), 2, torch.device("cpu"))
    return output.getvalue()


def test_the_example(tmp_path):
    def train(size, *options):
        with Ranks(tmp_path, {size: list(range(size))}) as few:
            output = few.run(size, train_the_example, *options)[0]
        assert "the mixer has the bits of one device" in output
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]

    alone = train(1)
    assert len(alone) == 6
    assert alone[-1] < alone[0] - 0.5
    assert train(2, "--layout=zigzag", "--checkpointing") == pytest.approx(alone, abs=1e-3)
