"""The entries that serve with the chunked form's bits."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._checks import Shapes, check_flags, refuse, renamed
from .._launch import ask, current
from .._modes import Mode
from .._native import library
from .._ops.registration import FillingOperator, NoGradient, is_watched
from .delta_rule import NAMES, name_arguments

_EXTEND = FillingOperator("extend_delta_rule", "det", in_place=True)
_NAMES = {name: NAMES[name] for name in ("qk_l2norm", "beta_sigmoid")} | {"o": "out"}
_MAX_ROLLBACK = 256
_ALIGNMENT = 16


def delta_rule_slot_bytes(
    mode: Mode, /, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, max_rollback: int = 0
) -> int:
    """The bytes of one row of the pool that `extend_delta_rule_det` takes with such tensors.

    It reads only their types, head sizes and device, so they may have no tokens. The answer also
    depends on the schedule. Nothing is compiled.
    """
    arguments = name_arguments(q, k, v, g, beta)
    _EXTEND.signature.explain(arguments)
    return _count_slot_bytes(arguments, _check_rollback(max_rollback))


def extend_delta_rule(
    mode: Mode,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    pool: Tensor,
    slots: Tensor,
    positions: Tensor,
    cu_seqlens: Tensor | None = None,
    max_rollback: int = 0,
    out: Tensor | None = None,
    *,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
) -> Any:
    """The gated delta rule for serving: prefill, decoding and drafts, in any mixture.

    Each output has the bits of `chunk_gated_delta_rule_det` on the whole sequence, with no
    `segment`. The pool is changed in place, and there is no gradient. The other arguments are
    those of that function. A `g` of rank 4 gives the bits of `chunk_kda_det` instead.

    Args:
        pool: uint8 [P, `delta_rule_det_slot_bytes`]. Its rows start at multiples of 16 bytes. A
            copy of a row is a fork of its sequence.
        slots: [N], the sequences' distinct rows. The slot -1 is padding, which gives zeros.
        positions: [N], the tokens that each sequence has had before this call. Zero starts
            afresh, whatever the slot holds.
        max_rollback: How far a position may lie behind the furthest one reached, up to 256. A
            smaller position takes tokens back. Keep it the same in all calls on a slot.
        out: A dense tensor like v, which receives the output.
        initial_state: [N, HV, K, V]. What the sequences at position 0 start from.

    Returns:
        o, which is like v. With `output_final_state`, also the state after each sequence's last
        token, in float32. A call with no tokens so reads the states out of slots.
    """
    flags = use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval
    options = *flags, use_gate_in_kernel, A_log, dt_bias, lower_bound
    arguments = name_arguments(q, k, v, g, beta, scale, *options)
    arguments["pool"], arguments["slots"], arguments["positions"] = pool, slots, positions
    arguments["initial_state"], arguments["cu_seqlens"] = initial_state, cu_seqlens
    arguments["max_rollback"] = _check_rollback(max_rollback)
    arguments["state_v_first"] = state_v_first
    if output_final_state is not False:
        check_flags(output_final_state=output_final_state)
    try:
        tensors = (q, k, v, g, beta, A_log, dt_bias, initial_state, out)
        if not is_watched(tensors):
            return _run(arguments, out, output_final_state)
        if out is not None:
            raise refuse("out", "cannot be filled while a gradient is recorded")
        reason = "extend_delta_rule_det has no gradient. Train with chunk_gated_delta_rule_det"
        return NoGradient.apply(
            reason, lambda *_: _run(arguments, None, output_final_state), *tensors
        )
    except Exception as error:
        _explain(arguments, out)
        raise renamed(error, **_NAMES) from None


def _run(arguments: dict[str, Any], out: Tensor | None, output_final_state: bool) -> Any:
    v, state = arguments["v"], None
    o = torch.empty_like(v, memory_format=torch.contiguous_format) if out is None else out
    if output_final_state:
        sizes = arguments["k"].shape[3], v.shape[3]
        sizes = sizes[::-1] if arguments["state_v_first"] else sizes
        state = v.new_empty(len(arguments["slots"]), v.shape[2], *sizes, dtype=torch.float32)
    _EXTEND.call({**arguments, "o": o, "final_state": state})
    return o if state is None else (o, state)


def _check_rollback(value: Any) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"'max_rollback' must be an integer, but is {type(value).__name__}")
    if not 0 <= int(value) <= _MAX_ROLLBACK:
        raise refuse("max_rollback", f"must be from 0 to {_MAX_ROLLBACK}, but is {value}")
    return int(value)


def _count_slot_bytes(arguments: dict[str, Any], max_rollback: int) -> int:
    v = arguments["v"]
    indices = v.new_empty(0, dtype=torch.int32)
    named = {name: arguments[name] for name in ("q", "k", "v", "g", "beta")}
    named |= {"pool": v.new_empty(0, 0, dtype=torch.uint8), "slots": indices, "positions": indices}
    inputs, results = _EXTEND.signature.arrange(named | {"max_rollback": max_rollback, "o": v})
    return int(ask(library.size_slots["extend_delta_rule"], current.emulator, inputs, results))


def _explain(arguments: dict[str, Any], out: Tensor | None) -> None:
    """Raises for the first argument that is wrong."""
    shapes, pool = Shapes(), arguments["pool"]
    _EXTEND.signature.explain(arguments, shapes, _NAMES)
    shapes.check_optional("out", out, "B, T, HV, V", (arguments["v"].dtype,))
    if pool.is_meta or torch.compiler.is_compiling():
        return
    if pool.shape[1] != (size := _count_slot_bytes(arguments, arguments["max_rollback"])):
        cause = "these types and sizes, this device, schedule and 'max_rollback'"
        raise refuse("pool", f"must have rows of {size} bytes for {cause}, but has {pool.shape[1]}")
    apart = pool.stride(0) if len(pool) > 1 else 0
    if pool.stride(1) != 1 or apart % _ALIGNMENT or pool.data_ptr() % _ALIGNMENT:
        raise refuse("pool", f"must have dense rows that start at multiples of {_ALIGNMENT} bytes")
