"""The gated delta rule: chunked, recurrent, in place on a pool, and its backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._launch import launch
from .._native import library
from .registration import Run, allocate_like, define_backward, define_forward, define_update

# lib/Python/Operators.cpp reads the arguments in this order.
_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? A_log, Tensor? dt_bias"
_OPTIONS = (
    "float? scale, bool qk_l2norm, bool beta_sigmoid, bool allow_neg_eigval, bool state_v_first"
)
_FORWARD = (
    f"{_INPUTS}, Tensor? initial_state, Tensor? cu_seqlens, {_OPTIONS}, bool output_final_state"
)
_UPDATE = f"{_INPUTS}, Tensor(a!) pool, Tensor? cu_seqlens, {_OPTIONS}, Tensor? slots"


def _allocate(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    cu_seqlens, state_v_first, output_final_state = rest[5], rest[10], rest[11]
    if not output_final_state:
        return [allocate_like(v)]
    batch, _, heads, values = v.shape
    count = batch if cu_seqlens is None else cu_seqlens.shape[0] - 1
    sizes = (values, k.shape[3]) if state_v_first else (k.shape[3], values)
    return [allocate_like(v), v.new_empty((count, heads, *sizes), dtype=torch.float32)]


def _run(function: Callable[..., int]) -> Run:
    return lambda arguments, results: launch(function, arguments[-1], arguments[:-1], results)


def _run_backward(arguments: Sequence[Any], results: list[Tensor]) -> None:
    *inputs, wanted, emulator = arguments
    launch(library.gated_delta_rule_backward, emulator, (*inputs, *wanted[:8]), results)


backward = define_backward("gated_delta_rule_backward_det", _FORWARD, _run_backward)
chunk = define_forward(
    "chunk_gated_delta_rule_det",
    _FORWARD,
    _allocate,
    _run(library.chunk_gated_delta_rule),
    backward,
)
recurrent = define_forward(
    "recurrent_gated_delta_rule_det",
    _FORWARD,
    _allocate,
    _run(library.recurrent_gated_delta_rule),
    backward,
)
update = define_update(
    "gated_delta_rule_update_det", _UPDATE, 2, _run(library.gated_delta_rule_update)
)
