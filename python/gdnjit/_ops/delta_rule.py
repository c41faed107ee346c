"""The gated delta rule: chunked, recurrent, in place on a pool, and its backward."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._launch import launch
from .._modes import Mode
from .._native import kernels
from .counting import count_token_flops, count_tokens
from .registration import (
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


def _get_backward_inputs(arguments: Sequence[Any]) -> tuple[Any, ...]:
    *inputs, wanted, _ = arguments
    return (*inputs, *wanted[:8], False)  # No limbs.


def _run_backward(mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    inputs = _get_backward_inputs(arguments)
    launch(kernels[mode].gated_delta_rule_backward, arguments[-1], inputs, results)


def _count(name: str, inputs: Sequence[Any], slots: Any = None) -> Any:
    return count_token_flops(name, inputs) * count_tokens(inputs[0], inputs[8], slots=slots)


def _count_backward(arguments: Sequence[Any]) -> Any:
    return _count("gated_delta_rule_backward", _get_backward_inputs(arguments))


def _count_update(arguments: Sequence[Any]) -> Any:
    return _count("gated_delta_rule_update", arguments[:-1], slots=arguments[-2])


def _define_forward(form: str) -> dict[Mode, Any]:
    def count(arguments: Sequence[Any]) -> Any:
        return _count(form, arguments[:-1])

    return define_for_each_mode(
        form,
        lambda mode, name, run: define_forward(
            name, _FORWARD, _allocate, run, count, backward[mode]
        ),
        partial(_run, form),
    )


backward = define_for_each_mode(
    "gated_delta_rule_backward",
    lambda _, name, run: define_backward(name, _FORWARD, run, _count_backward),
    _run_backward,
)
chunk = _define_forward("chunk_gated_delta_rule")
recurrent = _define_forward("recurrent_gated_delta_rule")
update = define_for_each_mode(
    "gated_delta_rule_update",
    lambda _, name, run: define_update(name, _UPDATE, 2, run, _count_update),
    partial(_run, "gated_delta_rule_update"),
)
