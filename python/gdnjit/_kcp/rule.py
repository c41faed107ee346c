"""The delta rule on one rank, forward and backward.

    1. Rows that lie on another rank than their segment go to it. With aligned cuts there are none.
    2. Each rank summarises its segments of split documents.
    3. The summaries go to the ranks that fold them, and the states come back.
    4. Each rank walks its pieces from those states, and the stray rows' results return.

The backward mirrors this. Its folds stay on the same ranks, which have kept the transitions.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._entries.delta_rule import CHUNK
from .._ops.counting import show
from .heads import Heads
from .parameters import ParameterSums
from .rule_plans import FoldPlan, RowPlan, Run, Sweep
from .worker import Worker, split

#: The inputs that are [1, T, ...], and the parameters, by the ops' names.
TOKENS, GATES = ("q", "k", "v", "g", "beta"), ("A_log", "dt_bias")
#: Those and the options.
Rule = dict[str, Any]


class Received(NamedTuple):
    """What a forward gets from the other ranks, and its backward needs again."""

    #: The message with the stray rows of this rank's segments.
    rows: Tensor
    #: [pieces that have a past * HV, K, V].
    states: Tensor
    #: [rows of the chains that this rank folds, K, K].
    transitions: Tensor


def forward(
    worker: Worker, rule: Rule, received: Received | None, returned: Tensor | None, keep: bool
) -> tuple[Tensor, Received, Tensor]:
    """The output, and what was received for it, of which nothing that is given is fetched again.

    `returned` is the message with the output's stray rows. It outlives the call only with `keep`.
    """
    if returned is None:
        _stamp(worker, rule, "forward")
    # A FLOP counter sees the shard as one device would compute it, so the ranks' counts add up.
    worker.do(show, CHUNK[worker.ctx.mode], rule)
    output = worker.new(rule["v"].shape, rule["v"].dtype)
    heads, rule = _share_heads(worker, rule)
    stacked = heads.stack(output, is_result=True)
    with heads.in_use():
        return output, *_walk_forward(worker, rule, stacked, received, returned, keep)


def _walk_forward(
    worker: Worker,
    rule: Rule,
    output: Tensor,
    received: Received | None,
    returned: Tensor | None,
    keep: bool,
) -> tuple[Received, Tensor]:
    plan, v = worker.ctx.plan(RowPlan), rule["v"]
    (walked,) = _take_results(worker, plan, [output])
    with worker.frame():
        pieces, received = _receive(worker, rule, received)
        if len(walked):
            states = _spread(worker, _get_folds(worker, rule).forward, received.states, v)
            arguments = _get_arguments(worker, pieces, states)
            worker.launch("chunk_gated_delta_rule", arguments | {"o": walked[None]})

    if returned is None:
        returned = worker.exchange(plan.outward, [walked], keep)
    _fill_results(worker, plan, [output], [walked], returned)
    return received, returned


def backward(
    worker: Worker, rule: Rule, d_output: Tensor, received: Received | None, gates: Sequence[str]
) -> dict[str, Tensor]:
    """The gradients of the `TOKENS` and of these `gates`, by the names of the inputs."""
    _stamp(worker, rule, "backward", received is None, gates)
    types = {f"d{name}": rule[name].dtype for name in (*TOKENS, *gates)}
    worker.do(show, CHUNK[worker.ctx.mode].backward, rule | {"do": d_output} | types)
    sums = ParameterSums(worker, [rule[name] for name in gates])
    gradients = [worker.new(rule[name].shape, rule[name].dtype) for name in TOKENS]
    heads, rule = _share_heads(worker, rule)
    if gates:
        rule |= {name: sums.prepare(rule[name]) for name in GATES}
    stacked, d_output = [heads.stack(t, is_result=True) for t in gradients], heads.stack(d_output)
    shares = [heads.narrow_share(share, int(sums.are_exact)) for share in sums.shares]
    summed = dict(zip(gates, shares, strict=True))
    with heads.in_use():
        _walk_backward(worker, rule, d_output, received, stacked, summed)
    return dict(zip((*TOKENS, *gates), gradients + sums.finish(), strict=True))


def _walk_backward(
    worker: Worker,
    rule: Rule,
    d_output: Tensor,
    received: Received | None,
    gradients: Sequence[Tensor],
    shares: dict[str, Tensor],
) -> None:
    """`shares` are this rank's of the gates' gradients."""
    plan, folds, v = worker.ctx.plan(RowPlan), _get_folds(worker, rule), rule["v"]
    walked = _take_results(worker, plan, gradients)
    with worker.frame():
        pieces, received = _receive(worker, rule, received)
        d_walked = d_output[0]
        strays = split(worker.exchange(plan.inward, [d_walked]), [d_walked])
        d_walked = worker.assemble(plan.inward, d_walked, *strays)[None]
        d_states = worker.take(_get_state_shape(rule, folds.backward.states.count), torch.float32)
        _fold_backward(worker, pieces, d_walked, received.transitions, d_states)

        if plan.inward.count:
            states = _spread(worker, folds.forward, received.states, v)
            arguments = _get_arguments(worker, pieces, states)
            arguments["dfinal_state"] = _spread(worker, folds.backward, d_states, v)
            arguments |= {"do": d_walked, "limbs": worker.ctx.mode == "det" and bool(shares)}
            results = dict(zip(TOKENS, (rows[None] for rows in walked), strict=True)) | shares
            arguments |= {f"d{name}": result for name, result in results.items()}
            worker.launch("gated_delta_rule_backward", arguments)

    _fill_results(worker, plan, gradients, walked, worker.exchange(plan.outward, walked))


def _share_heads(worker: Worker, rule: Rule) -> tuple[Heads, Rule]:
    heads = Heads(worker, rule["k"].shape[2])
    stacked = {name: heads.stack(rule[name]) for name in TOKENS}
    return heads, rule | stacked | {name: heads.narrow(rule[name]) for name in GATES}


def _stamp(worker: Worker, rule: Rule, *terms: object) -> None:
    worker.stamp(("delta rule", _slice(rule, slice(0)), *terms), [rule[name] for name in GATES])


def _receive(worker: Worker, rule: Rule, received: Received | None) -> tuple[Rule, Received]:
    """The rule on this rank's row of pieces."""
    route, shards = worker.ctx.plan(RowPlan).inward, [rule[name][0] for name in TOKENS]
    rows = worker.exchange(route, shards, keep=True) if received is None else received.rows
    parts = zip(TOKENS, shards, split(rows, shards), strict=True)
    pieces = rule | {name: worker.assemble(route, own, strays)[None] for name, own, strays in parts}
    if received is None:
        received = Received(rows, *_fold_forward(worker, pieces))
    return pieces, received


def _fold_forward(worker: Worker, pieces: Rule) -> tuple[Tensor, Tensor]:
    """The states and the transitions of a `Received`."""
    runs, folds = worker.ctx.plan(RowPlan).forward_runs, _get_folds(worker, pieces)
    keys = pieces["k"].shape[3]
    states = worker.keep(_get_state_shape(pieces, folds.forward.states.count), torch.float32)
    transitions = worker.keep((folds.transitions.count, keys, keys), torch.float32)
    with worker.frame():
        summaries = _take_summaries(worker, pieces, runs)
        maps = worker.take((*summaries.shape[:3], keys), torch.float32)
        for run in runs:
            results = {"transition": maps[run.summaries], "state": summaries[run.summaries]}
            worker.launch("delta_rule_summary", _select(pieces, run) | results)
        worker.move(folds.transitions, maps.flatten(0, 1), transitions)
        _fold(worker, folds, summaries, transitions, states, reverse=False)
    return states, transitions


def _fold_backward(
    worker: Worker, pieces: Rule, d_output: Tensor, transitions: Tensor, d_states: Tensor
) -> None:
    runs = worker.ctx.plan(RowPlan).backward_runs
    with worker.frame():
        summaries = _take_summaries(worker, pieces, runs)
        for run in runs:
            gradients = {"do": d_output[:, run.rows], "dstate": summaries[run.summaries]}
            worker.launch("delta_rule_summary_backward", _select(pieces, run) | gradients)
        _fold(worker, _get_folds(worker, pieces), summaries, transitions, d_states, reverse=True)


def _fold(
    worker: Worker,
    folds: FoldPlan,
    summaries: Tensor,
    transitions: Tensor,
    states: Tensor,
    reverse: bool,
) -> None:
    """From this rank's `summaries` to its `states`. To the program, a chain has one head."""
    sweep = folds.backward if reverse else folds.forward
    shape = (sweep.summaries.count, *summaries.shape[2:])
    chains, folded = (worker.take(shape, torch.float32) for _ in range(2))
    worker.move(sweep.summaries, summaries.flatten(0, 1), chains)
    if len(chains):
        tensors = {"summaries": chains, "transitions": transitions, "states": folded}
        arguments = {name: tensor[None, :, None] for name, tensor in tensors.items()}
        options = {"cu_seqlens": folds.cu_seqlens, "reverse": reverse}
        worker.launch("delta_rule_fold", arguments | options)
    worker.move(sweep.states, folded, states)


def _get_folds(worker: Worker, rule: Rule) -> FoldPlan:
    return worker.ctx.plan(FoldPlan, rule["v"].shape[2])


def _get_state_shape(rule: Rule, *counts: int) -> tuple[int, ...]:
    return (*counts, rule["k"].shape[3], rule["v"].shape[3])


def _get_arguments(worker: Worker, pieces: Rule, states: Tensor) -> Rule:
    """Those of the chunked form, which cuts a whole document into segments by itself."""
    segment, edges = worker.ctx.partition.segment, worker.ctx.plan(RowPlan).cu_seqlens
    length = segment if isinstance(segment, int) else 0
    return pieces | {"initial_state": states, "cu_seqlens": edges, "segment": length}


def _slice(rule: Rule, rows: slice) -> Rule:
    return rule | {name: rule[name][:, rows] for name in TOKENS}


def _select(pieces: Rule, run: Run) -> Rule:
    """The inputs of a summary."""
    return _slice(pieces, run.rows) | {"cu_seqlens": run.cu_seqlens}


def _take_summaries(worker: Worker, pieces: Rule, runs: Sequence[Run]) -> Tensor:
    count, heads = runs[-1].summaries.stop if runs else 0, pieces["v"].shape[2]
    return worker.take(_get_state_shape(pieces, count, heads), torch.float32)


def _spread(worker: Worker, sweep: Sweep, states: Tensor, v: Tensor) -> Tensor:
    """[pieces, HV, K, V]."""
    return worker.assemble(sweep.spread, states).unflatten(0, (-1, v.shape[2]))


def _take_results(worker: Worker, plan: RowPlan, shards: Sequence[Tensor]) -> list[Tensor]:
    """Where the walk puts the rows of `shards`: straight into them, if it can."""
    if plan.outward.is_identity:
        return [shard[0] for shard in shards]
    return [worker.take((plan.inward.count, *t.shape[2:]), t.dtype) for t in shards]


def _fill_results(
    worker: Worker,
    plan: RowPlan,
    shards: Sequence[Tensor],
    walked: Sequence[Tensor],
    message: Tensor,
) -> None:
    if not plan.outward.is_identity:
        for shard, own, strays in zip(shards, walked, split(message, walked), strict=True):
            worker.fill(plan.outward, shard[0], own, strays)
