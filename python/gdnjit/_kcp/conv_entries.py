"""The entries of the convolution across ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._checks import Shapes, is_silu, refuse
from .._entries.conv import CONV
from .._launch import current
from .._modes import Mode, check_allowed
from .._ops.registration import differentiate_once, with_dense_rows
from . import conv
from .calls import (
    check_has_data,
    check_objects,
    end_backward,
    is_last_backward,
    outside_graphs,
    sign,
)
from .context import Context, Turns
from .conv import Conv
from .handle import RecomputeHandle, Record
from .sketch import make_sketches
from .worker import Usage, Worker, Workspace, measure, perform

_KIND = "conv"


@outside_graphs
def causal_conv1d_kcp(
    mode: Mode,
    /,
    x: Tensor,
    weight: Tensor,
    ctx: Context,
    bias: Tensor | None = None,
    activation: str | None = "silu",
    *,
    recompute_handle: RecomputeHandle | None = None,
    workspace: Workspace | None = None,
) -> Tensor:
    """The causal convolution of this rank's shard. All the context's ranks call it together.

    The group's first rank gets the whole gradients of `weight` and `bias`, and the others zeros.

    Args:
        x: [1, T, D], with the tokens of `ctx.token_indices`.
        weight: [D, W], with W at most the context's `conv_kernel_size`.
        activation: None, "silu" or "swish".
        recompute_handle: Keeps the halos for a checkpoint's second forward.
        workspace: Scratch memory for this call and its backward.
    """
    check_objects(mode, ctx, recompute_handle, workspace)
    convs = [_take_conv(ctx, x, weight, bias, activation)]
    return _convolve(ctx, convs, recompute_handle, workspace)[0]


@outside_graphs
def causal_conv1d_multi_kcp(
    mode: Mode,
    /,
    xs: Sequence[Tensor],
    weights: Sequence[Tensor],
    ctx: Context,
    biases: Sequence[Tensor | None] | None = None,
    activation: str | Sequence[str | None] | None = "silu",
    *,
    recompute_handle: RecomputeHandle | None = None,
    workspace: Workspace | None = None,
) -> list[Tensor]:
    """Several convolutions, with the bits of separate calls and the collectives of one.

    They may differ in their channels, widths and types. `activation` is one for all, or a list.
    """
    check_objects(mode, ctx, recompute_handle, workspace)
    convs = _take_convs(ctx, xs, weights, biases, activation)
    return _convolve(ctx, convs, recompute_handle, workspace) if convs else []


def causal_conv1d_workspace_bytes_kcp(
    mode: Mode,
    /,
    ctx: Context,
    x: Tensor | Sequence[Tensor],
    weight: Tensor | Sequence[Tensor],
    bias: Tensor | Sequence[Tensor | None] | None = None,
    activation: str | Sequence[str | None] | None = "silu",
    *,
    backward: bool = True,
) -> int:
    """The workspace that this rank needs for one convolution, or for lists of them.

    With `backward`, that includes a backward that gives every gradient. The tensors may be on the
    meta device. Nothing is sent or launched, but the programs are compiled.
    """
    usages = _measure(mode, ctx, x, weight, bias, activation, backward)
    return max(usage.workspace for usage in usages)


def causal_conv1d_comm_bytes_kcp(
    mode: Mode,
    /,
    ctx: Context,
    x: Tensor | Sequence[Tensor],
    weight: Tensor | Sequence[Tensor],
    bias: Tensor | Sequence[Tensor | None] | None = None,
    activation: str | Sequence[str | None] | None = "silu",
    *,
    backward: bool = True,
    received: bool = False,
) -> int:
    """What this rank sends, or has `received`. The other arguments are the workspace query's."""
    usages = _measure(mode, ctx, x, weight, bias, activation, backward)
    return sum(usage.received if received else usage.sent for usage in usages)


@dataclass(frozen=True)
class _Call:
    ctx: Context
    silus: list[bool]
    handle: RecomputeHandle | None
    workspace: Workspace | None
    emulator: str

    def group(self, tensors: Sequence[Any]) -> list[Conv]:
        """`tensors` are x, weight and bias of each convolution in turn."""
        return list(map(Conv, tensors[::3], tensors[1::3], tensors[2::3], self.silus))

    def perform(self, *call: Any) -> Any:
        return perform(self.ctx, self.emulator, self.workspace, *call)


class CausalConv1dKcp(torch.autograd.Function):
    """Saves its inputs alone: the backward's one exchange brings the halos again."""

    @staticmethod
    def forward(node: Any, call: _Call, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        node.call = call
        node.save_for_backward(*tensors)
        ctx, handle, convs = call.ctx, call.handle, call.group(tensors)
        signature, xs = sign(ctx, convs), [each.x for each in convs]
        kept = handle._recall(_KIND, ctx, signature, xs) if handle else None
        node.turn, message = (kept.turn, kept.received[0]) if kept else (ctx.plan(Turns).next, None)
        outputs, message = call.perform(node.turn, conv.forward, convs, message, bool(handle))
        if handle and not kept:
            sketches = make_sketches(Worker(ctx), xs)
            handle._store(_KIND, Record(signature, node.turn, [message], sketches))
        if handle and not any(node.needs_input_grad) and is_last_backward():
            handle._drop(_KIND)  # A frozen call has no backward that would.
        return tuple(outputs)

    @staticmethod
    def backward(node: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, dys = node.saved_tensors, list(map(with_dense_rows, d_outputs))
        call = node.call
        check_allowed(call.ctx.mode, "causal_conv1d_kcp")
        arguments = (call.group(inputs), dys, node.needs_input_grad[1:])
        gradients = differentiate_once(
            lambda *_: call.perform(node.turn, conv.backward, *arguments), *inputs, *dys
        )
        end_backward(node, _KIND)
        return None, *gradients


def _convolve(
    ctx: Context, convs: list[Conv], handle: RecomputeHandle | None, workspace: Workspace | None
) -> list[Tensor]:
    for each in convs:
        check_has_data("x", each.x)
    call = _Call(ctx, [each.silu for each in convs], handle, workspace, current.emulator)
    return list(CausalConv1dKcp.apply(call, *(tensor for each in convs for tensor in each[:3])))


def _measure(
    mode: Mode, ctx: Context, x: Any, weight: Any, bias: Any, activation: Any, backward: bool
) -> list[Usage]:
    check_objects(mode, ctx)
    if isinstance(x, Tensor):
        convs = [_take_conv(ctx, x, weight, bias, activation)]
    elif not (convs := _take_convs(ctx, x, weight, bias, activation)):
        return [Usage()]
    usages = [measure(ctx, current.emulator, conv.forward, convs, None, False)]
    if backward:
        wanted = [tensor is not None for each in convs for tensor in each[:3]]
        dys = [torch.empty(each.x.shape, dtype=each.x.dtype, device="meta") for each in convs]
        usages.append(measure(ctx, current.emulator, conv.backward, convs, dys, wanted))
    return usages


def _take_conv(ctx: Context, x: Any, weight: Any, bias: Any, activation: Any) -> Conv:
    shapes = Shapes()
    shapes.check("x", x, "B, T, D")
    ctx.check_shard("x", x)
    CONV[ctx.mode].signature.explain({"weight": weight, "bias": bias}, shapes)
    if shapes["W"] > (ctx.conv_kernel_size or 0):
        built = f"the context was built for a kernel size of {ctx.conv_kernel_size}"
        raise refuse("weight", f"has {shapes['W']} taps, but {built}")
    return Conv(x, weight, bias, is_silu(activation))


def _take_convs(ctx: Context, xs: Any, weights: Any, biases: Any, activation: Any) -> list[Conv]:
    _check_list("xs", xs, xs)
    biases = [None] * len(xs) if biases is None else biases
    activations = activation if isinstance(activation, (list, tuple)) else [activation] * len(xs)
    for name, values in (("weights", weights), ("biases", biases), ("activation", activations)):
        _check_list(name, values, xs)
    convs = []
    for number, arguments in enumerate(zip(xs, weights, biases, activations, strict=True)):
        try:
            convs.append(_take_conv(ctx, *arguments))
        except (TypeError, ValueError) as error:
            raise type(error)(f"in convolution {number}, {error}") from None
    return convs


def _check_list(name: str, values: Any, xs: Any) -> None:
    if not isinstance(values, (list, tuple)):
        raise TypeError(f"'{name}' must be a list, but is {type(values).__name__}")
    if len(values) != len(xs):
        raise refuse(name, f"must have {len(xs)} items as 'xs' has, but has {len(values)}")
