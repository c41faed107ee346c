"""The entries of the delta rule across ranks."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._checks import Shapes, refuse
from .._entries.delta_rule import CHUNK, NAMES, check_gate_rank, name_arguments
from .._launch import current
from .._modes import Mode, check_allowed, check_mode
from .._ops.registration import differentiate_once, with_dense_rows
from . import rule as steps
from .calls import (
    check_has_data,
    check_objects,
    end_backward,
    is_last_backward,
    outside_graphs,
    sign,
)
from .context import Context, Turns
from .handle import RecomputeHandle, Record
from .rule import GATES, TOKENS, Received, Rule
from .sketch import check_sketches, make_sketches
from .worker import Meter, Usage, Worker, Workspace, measure, perform

_KIND = "delta rule"
_INPUTS = (*TOKENS, *GATES)
#: The parameters that are those of the entries on one device.
_SHARED = tuple(inspect.signature(name_arguments).parameters)


@dataclass(frozen=True, eq=False, repr=False)
class Saved:
    """What a forward has received and its backward needs. It holds none of the inputs."""

    mode: ClassVar[Mode]
    _record: Record
    emulator: str
    #: The forward's, which the backward empties.
    handle: RecomputeHandle | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.nbytes} bytes>"

    @property
    def nbytes(self) -> int:
        return self._record.nbytes


class SavedDetKcp(Saved):
    """What `chunk_gdn_det_fwd_kcp` gives for `chunk_gdn_det_bwd_kcp`."""

    mode = "det"


class SavedKcp(Saved):
    """What `gdnjit.nondet.chunk_gdn_fwd_kcp` gives for `chunk_gdn_bwd_kcp`."""

    mode = "nondet"


SAVED_SETS: dict[Mode, type[Saved]] = {"det": SavedDetKcp, "nondet": SavedKcp}


@outside_graphs
def chunk_gdn_kcp(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    ctx: Context,
    recompute_handle: RecomputeHandle | None = None,
    *,
    workspace: Workspace | None = None,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
) -> Tensor:
    """The gated delta rule on this rank's shard. All the context's ranks call it together.

    The tensors are [1, T, ...], with the tokens of `ctx.token_indices`. They and the options are
    otherwise those of the chunked form on one device. The group's first rank gets the whole
    gradients of `A_log` and `dt_bias`, and the others zeros.

    Args:
        recompute_handle: Keeps what this rank receives, for a checkpoint's second forward.
        workspace: Scratch memory for this call and its backward.
    """
    return _apply(locals(), gate_rank=3)


@outside_graphs
def chunk_kda_kcp(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    ctx: Context,
    recompute_handle: RecomputeHandle | None = None,
    *,
    workspace: Workspace | None = None,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
) -> Tensor:
    """Kimi Delta Attention on this rank's shard: the gated delta rule's entry, with KDA's gates.

    That rule's byte queries, and its forward and backward without autograd, take them too.
    """
    return _apply(locals(), gate_rank=4)


def _apply(given: dict[str, Any], gate_rank: int) -> Tensor:
    ctx, handle, workspace = given["ctx"], given["recompute_handle"], given["workspace"]
    check_objects(given["mode"], ctx, handle, workspace)
    check_gate_rank(given["g"], gate_rank)
    rule = _take_rule(ctx, given)
    check_has_data("q", rule["q"])
    call = _Call(ctx, handle, workspace, current.emulator)
    options = rule | dict.fromkeys(_INPUTS)
    return ChunkGdnKcp.apply(call, options, *(rule[name] for name in _INPUTS))


@outside_graphs
def chunk_gdn_fwd_kcp(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    ctx: Context,
    workspace: Workspace | None = None,
    *,
    recompute_handle: RecomputeHandle | None = None,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
) -> tuple[Tensor, Saved]:
    """The forward without autograd. It gives the output, and the saved set for the backward."""
    check_objects(mode, ctx, recompute_handle, workspace)
    rule = _take_rule(ctx, locals())
    check_has_data("q", q)
    call = _Call(ctx, recompute_handle, workspace, current.emulator)
    output, record = call.forward(rule, is_explicit=True)
    return output, SAVED_SETS[mode](record, call.emulator, recompute_handle)


@outside_graphs
def chunk_gdn_bwd_kcp(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    ctx: Context,
    do: Tensor,
    saved: Saved | None = None,
    workspace: Workspace | None = None,
    *,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
) -> tuple[Any, ...]:
    """The backward without autograd, for the forward's inputs and options.

    Args:
        do: The output's gradient.
        saved: The forward's, which is not changed. With None on all ranks it is made again, and
            the bits are the same.

    Returns:
        dq, dk, dv, dbeta and dg. With `use_gate_in_kernel` also dA_log and ddt_bias, or None.
    """
    check_objects(mode, ctx, None, workspace)
    if saved is not None:
        check_mode(mode, "saved", saved, SAVED_SETS)
    rule = _take_rule(ctx, locals())
    check_has_data("q", q)
    shapes = Shapes()
    shapes.check("v", v, "B, T, HV, V")
    shapes.check("do", do, "B, T, HV, V", (rule["v"].dtype,))
    if saved is not None and saved._record.signature != sign(ctx, rule):
        raise refuse("saved", "comes from a forward with another context, shapes or options")

    if saved is None:
        emulator, turn, received, sketches = current.emulator, ctx.plan(Turns).next, None, None
    else:
        _, turn, tensors, sketches = saved._record
        emulator, received = saved.emulator, Received(*tensors)
    call = (_differentiate, rule, with_dense_rows(do), received, sketches)
    gradients = perform(ctx, emulator, workspace, turn, *call)
    if saved and saved.handle:
        saved.handle._drop(_KIND)
    if A_log is None:
        gradients.pop("A_log", None)
    if dt_bias is not None:
        gradients["dt_bias"] = gradients["dt_bias"].view(dt_bias.shape)
    names = ("q", "k", "v", "beta", "g", *(("A_log", "dt_bias") if use_gate_in_kernel else ()))
    return tuple(map(gradients.get, names))


def gdn_workspace_bytes_kcp(
    mode: Mode,
    /,
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    backward: bool = True,
    **options: Any,
) -> int:
    """The workspace that this rank needs.

    The tensors may be on the meta device, and `options` are the call's, from `scale` on. With
    `backward`, the answer includes a backward, with or without a saved set. Nothing is sent or
    launched, but the programs are compiled.
    """
    rule = _take_query(mode, ctx, q=q, k=k, v=v, g=g, beta=beta, **options)
    usages = [_measure_forward(ctx, rule, False)]
    if backward:
        usages += [_measure_backward(ctx, rule, saved) for saved in (True, False)]
    return max(usage.workspace for usage in usages)


def gdn_saved_bytes_kcp(
    mode: Mode,
    /,
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    recompute_handle: bool = False,
    **options: Any,
) -> int:
    """What this rank keeps from a forward beside its inputs, or what a `recompute_handle` does.

    The other arguments are the workspace query's.
    """
    rule = _take_query(mode, ctx, q=q, k=k, v=v, g=g, beta=beta, **options)
    sketches = measure(ctx, current.emulator, make_sketches, _list_inputs(rule))
    return _measure_forward(ctx, rule, bool(recompute_handle)).saved + sketches.saved


def gdn_comm_bytes_kcp(
    mode: Mode,
    /,
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    backward: bool = True,
    received: bool = False,
    **options: Any,
) -> int:
    """What this rank sends, or has `received`, in a forward and a `backward` with a saved set.

    The other arguments are the workspace query's.
    """
    rule = _take_query(mode, ctx, q=q, k=k, v=v, g=g, beta=beta, **options)
    usages = [_measure_forward(ctx, rule, False)]
    if backward:
        usages.append(_measure_backward(ctx, rule, True))
    return sum(usage.received if received else usage.sent for usage in usages)


@dataclass(frozen=True)
class _Call:
    ctx: Context
    handle: RecomputeHandle | None
    workspace: Workspace | None
    emulator: str

    def perform(self, *call: Any) -> Any:
        return perform(self.ctx, self.emulator, self.workspace, *call)

    def forward(self, rule: Rule, is_explicit: bool = False) -> tuple[Tensor, Record]:
        """The record has a `Received`. Autograd keeps that with its inputs, and needs no sketch."""
        ctx, handle, signature = self.ctx, self.handle, sign(self.ctx, rule)
        inputs = _list_inputs(rule)
        if handle and (kept := handle._recall(_KIND, ctx, signature, inputs)):
            received, returned = Received(*kept.received[:-1]), kept.received[-1]
            output, *_ = self.perform(kept.turn, steps.forward, rule, received, returned, True)
            return output, kept._replace(received=received)

        turn = ctx.plan(Turns).next
        call = (steps.forward, rule, None, None, bool(handle))
        output, received, returned = self.perform(turn, *call)
        sketches = make_sketches(Worker(ctx), inputs) if handle or is_explicit else []
        if handle:
            handle._store(_KIND, Record(signature, turn, [*received, returned], sketches))
        return output, Record(signature, turn, received, sketches)


class ChunkGdnKcp(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, call: _Call, options: Rule, *inputs: Any) -> Tensor:
        output, record = call.forward(options | dict(zip(_INPUTS, inputs, strict=True)))
        node.call, node.options, node.turn = call, options, record.turn
        node.save_for_backward(*inputs, *record.received)
        if call.handle and not any(node.needs_input_grad) and is_last_backward():
            call.handle._drop(_KIND)  # A frozen call has no backward that would.
        return output

    @staticmethod
    def backward(node: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        saved, do = node.saved_tensors, with_dense_rows(d_output)
        call = node.call
        check_allowed(call.ctx.mode, "chunk_gdn_kcp")
        inputs, received = saved[: len(_INPUTS)], Received(*saved[len(_INPUTS) :])
        rule = node.options | dict(zip(_INPUTS, inputs, strict=True))
        needed = dict(zip(_INPUTS, node.needs_input_grad[2:], strict=True))
        arguments = (rule, do, received, [name for name in GATES if needed[name]])
        gradients = differentiate_once(
            lambda *_: [*map(call.perform(node.turn, steps.backward, *arguments).get, _INPUTS)],
            *inputs,
            do,
        )
        end_backward(node, _KIND)
        return None, None, *gradients


def _list_inputs(rule: Rule) -> list[Tensor]:
    return [rule[name] for name in _INPUTS if rule[name] is not None]


def _differentiate(
    worker: Worker,
    rule: Rule,
    do: Tensor,
    received: Received | None,
    sketches: Sequence[Tensor] | None,
) -> dict[str, Tensor]:
    """The explicit backward, whose caller may have taken another layer's saved set."""
    if sketches is not None:
        problem = "comes from a forward with other inputs"
        check_sketches(worker, _list_inputs(rule), sketches, "saved", problem)
    return steps.backward(worker, rule, do, received, [n for n in GATES if rule[n] is not None])


def _take_rule(ctx: Context, given: dict[str, Any]) -> Rule:
    """`given` are an entry's arguments, by their names."""
    signature = CHUNK[ctx.mode].signature
    rule = name_arguments(**{name: given[name] for name in _SHARED if name in given})
    signature.explain(rule, names=NAMES)
    ctx.check_shard("q", rule["q"])
    # Ranks compare the options' text.
    rule |= {f.name: bool(rule.get(f.name)) for f in signature.inputs if f.kind == "flag"}
    return rule | {"scale": None if rule["scale"] is None else float(rule["scale"])}


def _take_query(mode: Mode, ctx: Context, **given: Any) -> Rule:
    check_objects(mode, ctx)
    for name in given.keys() - _SHARED:
        raise TypeError(f"'{name}' is no option of the delta rule across ranks")
    return _take_rule(ctx, given)


def _measure_forward(ctx: Context, rule: Rule, keep: bool) -> Usage:
    return measure(ctx, current.emulator, steps.forward, rule, None, None, keep)


def _measure_backward(ctx: Context, rule: Rule, is_saved: bool) -> Usage:
    meter = Meter(ctx, current.emulator)
    d_output, received, _ = steps.forward(meter, rule, None, None, False)
    saved = (received, make_sketches(meter, _list_inputs(rule))) if is_saved else (None, None)
    return measure(ctx, current.emulator, _differentiate, rule, d_output, *saved)
