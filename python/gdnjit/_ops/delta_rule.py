"""The gated delta rule: chunked, recurrent, in place on a pool, and its backward."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._launch import launch
from .._modes import Mode
from .._native import kernels
from .registration import (
    Run,
    allocate_like,
    define_backward,
    define_for_each_mode,
    define_forward,
    define_update,
)

# lib/Python/Operators.cpp reads the arguments in this order. A `segment` of zero is none.
_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? A_log, Tensor? dt_bias"
_OPTIONS = (
    "float? scale, bool qk_l2norm, bool beta_sigmoid, bool allow_neg_eigval, bool state_v_first"
)
_FORWARD = (
    f"{_INPUTS}, Tensor? initial_state, Tensor? cu_seqlens, {_OPTIONS}, "
    "bool output_final_state, int segment"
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


def _run(name: str, mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    launch(getattr(kernels[mode], name), arguments[-1], arguments[:-1], results)


def _run_backward(mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    *inputs, wanted, emulator = arguments
    inputs += (*wanted[:8], False)  # No limbs.
    launch(kernels[mode].gated_delta_rule_backward, emulator, inputs, results)


def _define_forward(mode: Mode, name: str, run: Run) -> Any:
    return define_forward(name, _FORWARD, _allocate, run, backward[mode])


backward = define_for_each_mode(
    "gated_delta_rule_backward",
    lambda _, name, run: define_backward(name, _FORWARD, run),
    _run_backward,
)
chunk, recurrent = (
    define_for_each_mode(name, _define_forward, partial(_run, name))
    for name in ("chunk_gated_delta_rule", "recurrent_gated_delta_rule")
)
update = define_for_each_mode(
    "gated_delta_rule_update",
    lambda _, name, run: define_update(name, _UPDATE, 2, run),
    partial(_run, "gated_delta_rule_update"),
)
