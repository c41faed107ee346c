"""The convolution on one rank, forward and backward. Several convolutions share one exchange."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._entries.conv import CONV
from .._ops.counting import show
from .conv_plans import BackwardPlan, ForwardPlan, Section, get_reach
from .parameters import ParameterSums
from .worker import Worker, split


class Conv(NamedTuple):
    """Its members have the names of the op's inputs."""

    #: [1, T, D].
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    silu: bool


def forward(
    worker: Worker, convs: Sequence[Conv], message: Tensor | None, keep: bool
) -> tuple[list[Tensor], Tensor]:
    """The outputs, and the `message` with the halos. One that is given is not fetched again."""
    ctx, shards = worker.ctx, [conv.x[0] for conv in convs]
    plan = ctx.plan(ForwardPlan)
    route = plan.route
    if message is None:
        _stamp(worker, convs, "forward")
        message = worker.exchange(route, shards, keep)
    outputs = [worker.new(conv.x.shape, conv.x.dtype) for conv in convs]
    if ctx.num_tokens:
        for conv, received, y in zip(convs, split(message, shards), outputs, strict=True):
            worker.do(show, CONV[ctx.mode], conv._asdict())
            with worker.frame():
                state = _to_state(worker, worker.assemble(route, conv.x[0], received))
                more = {"initial_state": state, "cu_seqlens": plan.cu_seqlens, "y": y}
                worker.launch("causal_conv1d", conv._asdict() | more)
    return outputs, message


def backward(
    worker: Worker, convs: Sequence[Conv], d_outputs: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of x, weight and bias of each convolution in turn, where they are `wanted`."""
    ctx = worker.ctx
    inputs = [tensor for conv in convs for tensor in conv[:3]]
    summed = [i for i, wants in enumerate(wanted) if wants and i % 3]
    _stamp(worker, convs, "backward", summed)
    sums = ParameterSums(worker, [inputs[i] for i in summed])
    plan = ctx.plan(BackwardPlan, bool(summed) and sums.are_exact)
    shares = dict(zip(summed, sums.shares, strict=True))

    shards = [t[0] for conv, dy in zip(convs, d_outputs, strict=True) for t in (conv.x, dy)]
    received = split(worker.exchange(plan.route, shards), shards)
    gradients: list[Tensor | None] = [None] * len(inputs)
    for n, (conv, dy) in enumerate(zip(convs, d_outputs, strict=True)):
        dx = gradients[3 * n] = worker.new(dy.shape, dy.dtype) if wanted[3 * n] else None
        d_filter = {"dweight": shares.get(3 * n + 1), "dbias": shares.get(3 * n + 2)}
        if not (ctx.num_tokens and any(wanted[3 * n : 3 * n + 3])):
            continue
        types = {name: dy.dtype for name, t in (d_filter | {"dx": dx}).items() if t is not None}
        worker.do(show, CONV[ctx.mode].backward, conv._asdict() | {"dy": dy} | types)
        with worker.frame():
            conv = conv._replace(weight=sums.prepare(conv.weight), bias=sums.prepare(conv.bias))
            fetched = [
                worker.assemble(plan.route, shards[i], received[i]) for i in (2 * n, 2 * n + 1)
            ]
            _differentiate(worker, plan, conv, dy, fetched, dx, d_filter)

    for i, total in zip(summed, sums.finish(), strict=True):
        gradients[i] = total
    return gradients


def _stamp(worker: Worker, convs: Sequence[Conv], *terms: object) -> None:
    forms = [conv._replace(x=conv.x[:, :0]) for conv in convs]
    worker.stamp(("conv", forms, *terms), [tensor for conv in convs for tensor in conv[1:3]])


def _differentiate(
    worker: Worker,
    plan: BackwardPlan,
    conv: Conv,
    dy: Tensor,
    fetched: Sequence[Tensor],
    dx: Tensor | None,
    d_filter: dict[str, Tensor | None],
) -> None:
    """`fetched` are the plan's rows of x and of dy."""

    def launch(
        x: Tensor, dy: Tensor, halos: slice, edges: Tensor, **results: Tensor | None
    ) -> None:
        wanted = {name for name, result in results.items() if result is not None}
        if not wanted:
            return
        limbs = worker.ctx.mode == "det" and wanted != {"dx"}
        with worker.frame():
            state = _to_state(worker, fetched[0][halos])
            inputs = {"x": x, "dy": dy, "initial_state": state, "cu_seqlens": edges, "limbs": limbs}
            worker.launch("causal_conv1d_backward", conv._asdict() | inputs | results)

    def launch_on(section: Section, **results: Tensor | None) -> None:
        x, dy = (rows[None, section.rows] for rows in fetched)
        launch(x, dy, section.halos, section.cu_seqlens, **results)

    in_place = d_filter if plan.leaves is None else {}
    launch(conv.x, dy, plan.halos, worker.ctx.plan(ForwardPlan).cu_seqlens, dx=dx, **in_place)
    if plan.leaves:
        launch_on(plan.leaves, **d_filter)
    if plan.patches and dx is not None:
        patched = worker.take(fetched[0][plan.patches.rows].shape, dx.dtype)
        launch_on(plan.patches, dx=patched[None])
        fresh = worker.take((len(plan.fresh_rows), dx.shape[2]), dx.dtype)
        worker.do(torch.index_select, patched, 0, plan.fresh_rows, out=fresh)
        worker.do(Tensor.index_copy_, dx[0], 0, plan.stale_rows, fresh)


def _to_state(worker: Worker, halos: Tensor) -> Tensor:
    """From [N * (W - 1), D] to a dense [N, D, W - 1], which needs no variant of the program."""
    columns = halos.unflatten(0, (-1, get_reach(worker.ctx))).mT
    state = worker.take(columns.shape, halos.dtype)
    worker.do(Tensor.copy_, state, columns)
    return state
