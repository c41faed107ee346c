"""Context parallelism gives no result for what belongs to another call, and holds on to nothing."""

import contextlib
import gc
import re
import weakref
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import torch
import torch.distributed as dist
from harness import assert_same_bits
from judge import CHUNK, FUSED, PER_TOKEN, differentiate, leaves
from programs import BF16, F16, F32
from ranks import Died, Ranks
from shards import OPERATORS, Case, check
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from gdnjit import _checks, det
from gdnjit._kcp import stamp
from gdnjit._kcp.route import Place
from gdnjit.compat import fla

#: Both of two ranks receive in the first exchange of every call.
CROSSED = Case("zigzag", lengths=(152,))
#: No row moves, so only the gradients of parameters are exchanged.
APART = Case(lengths=(70, 70))
each_operator = pytest.mark.parametrize("operator", OPERATORS)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Ranks(tmp_path_factory.mktemp("pair"), {2: [0, 1]}) as ranks:
        yield ranks


def assert_all_fail(errors, message):
    for error in errors:
        assert isinstance(error, RuntimeError), getattr(error, "trace", error)
        assert re.search(message, str(error)), error.trace


# Ranks at different calls.


def mix_up(group, case, operator, fault):
    """The second rank is at fault. The messages have the sizes that their receivers expect."""
    ctx, is_wrong = case.join(group), group.rank() == 1
    inputs, upstream = case.shard(operator, ctx)
    options, name = {}, "weight" if operator == "conv" else "A_log"
    if fault == "batch":
        ctx = (ctx, case.join(group))[is_wrong]
    elif fault == "options" and is_wrong:
        options = {"activation": None} if operator == "conv" else {"scale": 0.5}
    elif fault == "layer" and is_wrong:
        inputs[name] = inputs[name].flip(0)
    function = case.call(operator, ctx, **options)
    with case.backend():
        outputs = [function(**leaves(inputs))[0] for _ in range(2)]
    outputs[fault == "backward" and is_wrong].backward(upstream)
    return outputs[0].sum().item()


@each_operator
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("batch", "uses another context"),
        ("backward", "is at another call with this context"),
        ("options", "is at a call with another operator"),
        ("layer", "other values in its parameters"),
    ],
)
def test_ranks_at_different_calls_fail(pair, operator, fault, message):
    errors = pair.run(2, mix_up, CROSSED, operator, fault, must_succeed=False)
    for rank, error in enumerate(errors):
        assert_all_fail([error], f"rank {rank} finds that rank {1 - rank} .*{message}")
    errors = pair.run(2, mix_up, APART, operator, fault, must_succeed=False)
    assert_all_fail(errors, f"finds that another rank .*{message}")


def test_the_other_modes_sum_has_the_stamp_too(pair):
    case = replace(APART, dtype=BF16, mode="nondet", segment="auto")
    errors = pair.run(2, mix_up, case, "conv", "backward", must_succeed=False)
    assert_all_fail(errors, "is at another call with this context")


def swap_saved_sets(group):
    """The inputs are the same, so only the order tells the two forwards apart."""
    ctx = CROSSED.join(group)
    inputs, upstream = CROSSED.shard("rule", ctx)
    saved = [det.chunk_gdn_det_fwd_kcp(**inputs, **FUSED, ctx=ctx)[1] for _ in range(2)]
    det.chunk_gdn_det_bwd_kcp(**inputs, **FUSED, ctx=ctx, do=upstream, saved=saved[group.rank()])


def test_explicit_backwards_of_different_forwards_fail(pair):
    assert_all_fail(pair.run(2, swap_saved_sets, must_succeed=False), "is at another call")


def convolve_fewer_rows_on_the_first_rank(group, difference):
    """The only message is the second rank's halo."""
    parts = (det.partition_det_kcp(edges, 2) for edges in ([0, 100], [0, 49, 100]))
    ctx, other = (det.build_context_det_kcp(part, group, group.rank(), "cpu") for part in parts)
    x, weight = torch.ones(1, 50, 24), torch.ones(24, 4)
    if group.rank() == 1:
        return det.causal_conv1d_det_kcp(x, weight, ctx)
    if difference == "nothing":
        return dist.all_to_all_single(*torch.empty(2, 0, dtype=torch.uint8), group=group)
    x, ctx = (x.bfloat16(), ctx) if difference == "type" else (x, other)
    return det.causal_conv1d_det_kcp(x, weight, ctx)


@pytest.mark.parametrize(
    ("difference", "message"),
    [("type", "types"), ("context", "uses another context"), ("nothing", "has sent less")],
)
def test_a_short_message_gives_no_result(pair, difference, message):
    _, error = pair.run(2, convolve_fewer_rows_on_the_first_rank, difference, must_succeed=False)
    assert_all_fail([error], f"rank 1 finds that rank 0 .*{message}")


def call_again_after_a_refusal(group):
    ctx = CROSSED.join(group)
    inputs, _ = CROSSED.shard("conv", ctx)
    if group.rank() == 0:
        small = det.WorkspaceDetKcp(torch.empty(16, dtype=torch.uint8))
        with pytest.raises(ValueError, match="'workspace' has 16 bytes"):
            CROSSED.call("conv", ctx, workspace=small)(**inputs)
    (y,) = CROSSED.call("conv", ctx)(**inputs)
    assert_same_bits(y, CROSSED.on_one_device("conv")["output"][:, ctx.token_indices])


def test_a_refused_call_leaves_the_ranks_in_step(pair):
    pair.run(2, call_again_after_a_refusal)


# What was kept for other inputs.


def keep_for(case, operator, inputs):
    """Gives `again(inputs)`, which uses what one rank has kept from a call with `inputs`."""
    ctx = det.build_context_det_kcp(case.partition(1), None, 0, case.device)
    if operator == "saved":
        output, saved = det.chunk_gdn_det_fwd_kcp(**inputs, **FUSED, ctx=ctx)
        return lambda x: det.chunk_gdn_det_bwd_kcp(**x, **FUSED, ctx=ctx, do=output, saved=saved)
    function = case.call(operator, ctx, recompute_handle=det.RecomputeHandleDetKcp())
    function(**inputs)
    return lambda x: function(**x)


@pytest.mark.parametrize("operator", [*OPERATORS, "saved"])
@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
def test_every_row_of_every_input_is_checked(operator, dtype):
    case = Case(dtype=dtype, lengths=(30, 7))
    inputs, _ = case.inputs("conv" if operator == "conv" else "rule")
    again = keep_for(case, operator, inputs)
    for name in inputs.keys() & {"x", *PER_TOKEN}:
        for row in range(37):
            # A row keeps its sum and its norm if its elements change places.
            changed = inputs[name].clone()
            changed[0, row] = changed[0, row].flip(-1) if changed.shape[-1] > 2 else 9
            with pytest.raises(ValueError, match=r"'(recompute_handle|saved)' .* other inputs"):
                again(inputs | {name: changed})


@each_operator
def test_rounding_passes_and_huge_rows_hide_no_other(operator):
    case = Case(dtype=BF16)
    inputs = {name: tensor.clone() for name, tensor in case.inputs(operator)[0].items()}
    names = inputs.keys() & {"x", *PER_TOKEN}
    for name in names:
        inputs[name][0, 3], inputs[name][0, 4] = -1e9, 0
        inputs[name][0, 5].view(-1)[:2] = torch.tensor([-torch.inf, torch.nan])
    again = keep_for(case, operator, inputs)

    def move_by_a_unit(tensor):
        ends = torch.where(torch.rand(tensor.shape) < 0.5, torch.inf, -torch.inf).to(tensor.dtype)
        return torch.where(tensor.isfinite(), tensor.nextafter(ends), tensor)

    again(inputs | {name: move_by_a_unit(inputs[name]) for name in names})
    for name in names:
        for row, value in ((4, 0.5), (5, 1.0), (700, torch.nan), (700, torch.inf)):
            changed = inputs[name].clone()
            changed[0, row] = value
            with pytest.raises(ValueError, match="other inputs"):
                again(inputs | {name: changed})


def test_a_row_near_the_limit_of_f16_is_checked():
    x = torch.full((1, 4, 7), 6e4, dtype=F16)
    inputs = {"x": x, "weight": torch.ones(7, 4, dtype=F16), "bias": torch.ones(7, dtype=F16)}
    again = keep_for(Case(lengths=(4,)), "conv", inputs)
    again(inputs)
    with pytest.raises(ValueError, match="other inputs"):
        again(inputs | {"x": -x})


# On a GPU.


class NoReads(TorchDispatchMode):
    """Fails at what would wait for a GPU."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.__name__.partition(".")[0]
        assert name not in ("_local_scalar_dense", "is_nonzero", "nonzero", "equal"), name
        if name == "_assert_async":
            assert len(arguments[1]) < 255, "torch takes no longer message to a GPU"
        return function(*arguments, **options or {})


def fail_as_on_a_gpu(group, operator, fault):
    ctx = CROSSED.join(group)
    inputs, upstream = CROSSED.shard(operator, ctx)
    function = CROSSED.call(operator, ctx, recompute_handle=det.RecomputeHandleDetKcp())

    def step(inputs):
        function(**inputs)
        differentiate(function, inputs, [upstream])

    step(inputs)  # The plans are made on the host.
    with contextlib.ExitStack() as stack:
        for module in (_checks, stamp):
            stack.enter_context(patch.object(module, "can_read", lambda _: False))
        stack.enter_context(NoReads())
        step(inputs)
        if fault == "handle":
            function(**inputs)
        function(**{n: -t if group.rank() or fault == "handle" else t for n, t in inputs.items()})


@each_operator
@pytest.mark.parametrize(
    ("fault", "message"), [("handle", "other inputs"), ("layer", "a message of another call")]
)
def test_the_checks_need_not_read_the_device(pair, operator, fault, message):
    assert_all_fail(pair.run(2, fail_as_on_a_gpu, operator, fault, must_succeed=False), message)


def test_another_stream_waits_for_the_tables_and_the_workspace(monkeypatch):
    first, second = Mock(), Mock()
    now = SimpleNamespace(stream=first)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: now.stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    place, workspace, memory = Place(0, 1, torch.device("cuda", 0)), det.WorkspaceDetKcp(), Mock()
    monkeypatch.setattr(workspace, "_find_memory", lambda *_: memory)
    table = place.upload(Mock())
    for now.stream in (first, second, second):
        place.await_uploads()
        workspace.reserve(16, place.device)
    second.wait_event.assert_called_once_with(first.record_event.return_value)
    second.wait_stream.assert_called_once_with(first)
    for tensor in (table, memory):
        tensor.record_stream.assert_called_with(second)


def recompute_on_two_streams(group, case):
    """One rank, since gloo itself waits for the device."""
    ctx = det.build_context_det_kcp(case.partition(1), None, 0, case.device)
    options = {"recompute_handle": det.RecomputeHandleDetKcp(), "workspace": det.WorkspaceDetKcp()}
    inputs, _ = case.shard("conv", ctx)
    function, is_real = case.call("conv", ctx, **options), case.device == "cuda"
    with case.backend(), contextlib.ExitStack() as stack:
        (want,) = function(**inputs)
        if is_real:
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
            stack.callback(torch.cuda.synchronize)
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
            torch.cuda.set_sync_debug_mode("error")
        (got,) = function(**inputs)
    assert_same_bits(got.cpu(), want.cpu())


def test_ranks_that_share_a_gpu(gpu, tmp_path):
    """Over gloo, since NCCL wants a GPU for each rank. The mix-up ends CUDA, and so is last."""
    lengths, segment = ((262, 0, 3), 64) if gpu.target else ((9000, 0, 3, 2100, 64), 1024)
    case = Case("zigzag", BF16, lengths, segment, gpu=gpu, shape=(64, (1, 2), (64, 64)))
    with Ranks(tmp_path, {1: [0], 2: [0, 1], 3: [0, 1, 2]}, method="spawn") as ranks:
        check(ranks, 3, case)
        by_heads = replace(case, segment=None, shape=(64, (2, 4), (64, 64)))
        check(ranks, 2, by_heads, in_float64=False, operators=["rule"])
        ranks.run(1, recompute_on_two_streams, case)
        errors = ranks.run(2, convolve_another_batch, case, must_succeed=False)
    if gpu.target:
        assert_all_fail(errors, "uses another context")
    else:
        # After an assertion on the device, torch may abort a process where it frees a tensor.
        assert_all_fail([error for error in errors if not isinstance(error, Died)], "assert")


def convolve_another_batch(group, case):
    ctx = [case.join(group) for _ in range(2)][group.rank()]
    with case.backend():
        return case.call("conv", ctx)(**case.shard("conv", ctx)[0])[0].cpu()


# Lifetimes.


@contextlib.contextmanager
def no_cycles():
    """Fails if the collector is needed to free a tensor, or any object of ours."""
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        kinds = {type(item) for item in gc.garbage}
        assert not {k for k in kinds if k is torch.Tensor or k.__module__.startswith("gdnjit")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


def use_everything(group):
    """Gives a loss whose backward has run, and weak references to what went into it."""
    ctx = CROSSED.join(group)
    kept = {"recompute_handle": det.RecomputeHandleDetKcp(), "workspace": det.WorkspaceDetKcp()}
    loss = 0
    for operator in OPERATORS:
        inputs, upstream = CROSSED.shard(operator, ctx)
        loss = loss + CROSSED.call(operator, ctx, **kept)(**leaves(inputs))[0].sum()
    with contextlib.suppress(ValueError):
        CROSSED.call("rule", ctx, **kept)(**inputs | {"v": -inputs["v"]})
    loss.backward()

    function = CROSSED.call("rule", ctx, **kept)
    (o,) = checkpoint(function, **leaves(inputs), use_reentrant=False)
    o.backward(upstream)
    _, saved = det.chunk_gdn_det_fwd_kcp(**inputs, **FUSED, ctx=ctx)
    det.chunk_gdn_det_bwd_kcp(**inputs, **FUSED, ctx=ctx, do=upstream, saved=saved)
    det.gdn_det_workspace_bytes_kcp(ctx, **inputs, **FUSED)
    with contextlib.suppress(ValueError):
        det.build_context_det_kcp(ctx.partition, group, 5, "cpu")
    with contextlib.suppress(RuntimeError):
        mix_up(group, CROSSED, "conv", "batch")

    theirs = fla.build_cp_context(torch.tensor([0, 152]), group, layout="zigzag")
    CHUNK(**inputs, **FUSED, cp_context=theirs, cu_seqlens=theirs.cu_seqlens)
    differentiate(lambda **x: CHUNK(**x, **FUSED)[:1], inputs)
    with contextlib.suppress(ValueError):
        CHUNK(**inputs | {"g": inputs["g"][0]}, **FUSED)
    return loss, list(map(weakref.ref, (ctx, ctx.token_indices, theirs, saved, *kept.values())))


def drop_everything(group):
    use_everything(group)  # Imports make cycles of their own.
    with no_cycles():
        loss, references = use_everything(group)
        assert [reference() for reference in references] == [None] * len(references)
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()


def test_all_goes_with_its_last_reference(pair):
    pair.run(2, drop_everything)


def destroy_the_group(_):
    gc.disable()
    try:
        group = dist.new_group()
        ctx, reference = CROSSED.join(group), weakref.ref(group)
        inputs, _ = CROSSED.shard("conv", ctx)
        CROSSED.call("conv", ctx)(**inputs)
        assert ctx.group is group
        dist.barrier(group)
        dist.destroy_process_group(group)
        del group
        assert reference() is None
        with pytest.raises(ValueError, match="'ctx' has no group, or a destroyed one"):
            CROSSED.call("conv", ctx)(**inputs)
    finally:
        gc.enable()


def test_a_context_does_not_keep_a_destroyed_group(pair):
    pair.run(2, destroy_the_group)
