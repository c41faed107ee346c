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

from .._modes import Mode
from .._ops import delta_rule as ops
from .._ops.counting import show
from .parameters import ParameterSums
from .rule_plans import FoldPlan, RowPlan, Run, Sweep
from .worker import Worker, split


class Rule(NamedTuple):
    #: q, k, v, g and beta, each [1, T, ...].
    tokens: tuple[Tensor, ...]
    #: A_log and dt_bias.
    gates: tuple[Tensor | None, ...]
    #: The binding's, from `scale` to `state_v_first`.
    options: tuple[Any, ...]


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
    plan, v = worker.ctx.plan(RowPlan), rule.tokens[2]
    if returned is None:
        _stamp(worker, rule, "forward")
    _show(worker, ops.chunk, rule)
    output = worker.new(v.shape, v.dtype)
    (walked,) = _take_results(worker, plan, [output])
    with worker.frame():
        pieces, received = _receive(worker, rule, received)
        if len(walked):
            states = _spread(worker, _get_folds(worker, rule).forward, received.states, v)
            arguments = _get_arguments(worker, pieces, states, plan.cu_seqlens)
            worker.launch("chunk_gated_delta_rule", arguments, [walked[None]])

    if returned is None:
        returned = worker.exchange(plan.outward, [walked], keep)
    _fill_results(worker, plan, [output], [walked], returned)
    return output, received, returned


def backward(
    worker: Worker, rule: Rule, d_output: Tensor, received: Received | None, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the tokens' five tensors, and of the gates' two where they are `wanted`."""
    plan, folds, v = worker.ctx.plan(RowPlan), _get_folds(worker, rule), rule.tokens[2]
    _stamp(worker, rule, "backward", received is None, wanted)
    _show(worker, ops.backward, rule, d_output, None, [*[True] * 5, *wanted, False, False])
    sums = ParameterSums(worker, [t for t, wants in zip(rule.gates, wanted, strict=True) if wants])
    gradients = [worker.new(t.shape, t.dtype) for t in rule.tokens]
    walked = _take_results(worker, plan, gradients)
    with worker.frame():
        pieces, received = _receive(worker, rule, received)
        d_walked = d_output[0]
        strays = split(worker.exchange(plan.inward, [d_walked]), [d_walked])
        d_walked = worker.assemble(plan.inward, d_walked, *strays)[None]
        d_states = worker.take(_get_state_shape(rule, folds.backward.states.count), torch.float32)
        _fold_backward(worker, pieces, d_walked, received.transitions, d_states)

        if plan.inward.count:
            if any(wanted):
                pieces = pieces._replace(gates=tuple(map(sums.prepare, rule.gates)))
            states = _spread(worker, folds.forward, received.states, v)
            arguments = (
                *_get_arguments(worker, pieces, states, plan.cu_seqlens),
                d_walked,
                _spread(worker, folds.backward, d_states, v),
                *(True for _ in gradients),
                *wanted,
                False,
                sums.are_exact and any(wanted),
            )
            results = [rows[None] for rows in walked] + sums.shares
            worker.launch("gated_delta_rule_backward", arguments, results)

    _fill_results(worker, plan, gradients, walked, worker.exchange(plan.outward, walked))
    totals = iter(sums.finish())
    return [*gradients, *(next(totals) if wants else None for wants in wanted)]


def _stamp(worker: Worker, rule: Rule, *terms: object) -> None:
    form = rule._replace(tokens=tuple(tensor[:, :0] for tensor in rule.tokens))
    worker.stamp(("delta rule", form, *terms), rule.gates)


def _show(worker: Worker, operators: dict[Mode, Any], rule: Rule, *more: Any) -> None:
    """A FLOP counter sees the shard as one device would compute it, so the ranks' counts add up."""
    arguments = (*rule.tokens, *rule.gates, None, None, *rule.options, False, 0, *more)
    worker.do(show, operators[worker.ctx.mode], *arguments, worker.emulator)


def _receive(worker: Worker, rule: Rule, received: Received | None) -> tuple[Rule, Received]:
    """The rule on this rank's row of pieces."""
    route, shards = worker.ctx.plan(RowPlan).inward, [t[0] for t in rule.tokens]
    rows = worker.exchange(route, shards, keep=True) if received is None else received.rows
    pairs = zip(shards, split(rows, shards), strict=True)
    pieces = rule._replace(tokens=tuple(worker.assemble(route, *pair)[None] for pair in pairs))
    if received is None:
        received = Received(rows, *_fold_forward(worker, pieces))
    return pieces, received


def _fold_forward(worker: Worker, pieces: Rule) -> tuple[Tensor, Tensor]:
    """The states and the transitions of a `Received`."""
    runs, folds = worker.ctx.plan(RowPlan).forward_runs, _get_folds(worker, pieces)
    keys = pieces.tokens[1].shape[3]
    states = worker.keep(_get_state_shape(pieces, folds.forward.states.count), torch.float32)
    transitions = worker.keep((folds.transitions.count, keys, keys), torch.float32)
    with worker.frame():
        summaries = _take_summaries(worker, pieces, runs)
        maps = worker.take((*summaries.shape[:3], keys), torch.float32)
        for run in runs:
            results = [maps[run.summaries], summaries[run.summaries]]
            worker.launch("delta_rule_summary", (*_select(pieces, run), True), results)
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
            arguments = (*_select(pieces, run), d_output[:, run.rows], None)
            worker.launch("delta_rule_summary_backward", arguments, [summaries[run.summaries]])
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
        inputs = (chains[None, :, None], transitions[None, :, None], None, folds.cu_seqlens)
        worker.launch("delta_rule_fold", (*inputs, reverse, False), [folded[None, :, None]])
    worker.move(sweep.states, folded, states)


def _get_folds(worker: Worker, rule: Rule) -> FoldPlan:
    return worker.ctx.plan(FoldPlan, rule.tokens[2].shape[2])


def _get_state_shape(rule: Rule, *counts: int) -> tuple[int, ...]:
    return (*counts, rule.tokens[1].shape[3], rule.tokens[2].shape[3])


def _get_arguments(
    worker: Worker, rule: Rule, states: Tensor, cu_seqlens: Tensor
) -> tuple[Any, ...]:
    """Those of the chunked form, which cuts a whole document into segments by itself."""
    segment = worker.ctx.partition.segment
    length = segment if isinstance(segment, int) else 0
    return (*rule.tokens, *rule.gates, states, cu_seqlens, *rule.options, False, length)


def _select(pieces: Rule, run: Run) -> tuple[Any, ...]:
    """The first arguments of a summary."""
    tokens = (tensor[:, run.rows] for tensor in pieces.tokens)
    return (*tokens, *pieces.gates, None, run.cu_seqlens, *pieces.options)


def _take_summaries(worker: Worker, pieces: Rule, runs: Sequence[Run]) -> Tensor:
    count, heads = runs[-1].summaries.stop if runs else 0, pieces.tokens[2].shape[2]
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
