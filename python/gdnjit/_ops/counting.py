"""Tells torch's `FlopCounterMode` what the operators cost.

The library's analysis gives the FLOPs of one token from an operator's IR, so nothing is compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.utils import flop_counter
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._launch import ask
from .._native import library
from .._signatures import Arguments

_analyse = functools.lru_cache(maxsize=256)(lambda ir: library.count_token_flops(ir))


def register(operator: Any, count: Callable[[Sequence[Any], Any], Any]) -> None:
    """`count(arguments, output)` gives the FLOPs, which are symbolic if the lengths are."""
    decorate = flop_counter.register_flop_formula(operator.overloadpacket, get_raw=True)
    decorate(lambda *arguments, out_val: count(arguments, out_val))


def count_token_flops(name: str, inputs: Sequence[Any]) -> int:
    """For the binding's operator `name`. Its tensors may be anywhere, or have no data."""
    with no_dispatch():
        stand_ins = [_stand_in(value) if isinstance(value, Tensor) else value for value in inputs]
        return _analyse(str(ask(library.write_ir[name], "", stand_ins)))


def count_tokens(rows: Tensor, arguments: Arguments) -> Any:
    """Those of `rows` [B, T, ...] that are no padding. Integers without values hold none."""
    batch, length = rows.shape[:2]
    cu_seqlens, slots, seq_idx = map(arguments.get, ("cu_seqlens", "slots", "seq_idx"))
    with no_dispatch():
        if _has_values(seq_idx):
            return int((seq_idx >= 0).sum())
        if _has_values(cu_seqlens):
            lengths = cu_seqlens.diff()
            return int((lengths * (slots >= 0) if _has_values(slots) else lengths).sum())
        if cu_seqlens is None and _has_values(slots):
            return int((slots >= 0).sum()) * length
    return batch * length


def is_counting() -> bool:
    modes = _get_current_dispatch_mode_stack()
    return any(type(mode).__module__ == flop_counter.__name__ for mode in modes)


def show(operator: Any, arguments: Arguments) -> None:
    """Lets a counter see work that passes no dispatcher, as this call on meta tensors."""
    if is_counting():
        tensors = {name: t for name, t in arguments.items() if isinstance(t, Tensor)}
        operator.call(
            {**arguments, **{n: torch.empty_like(t, device="meta") for n, t in tensors.items()}}
        )


def _stand_in(tensor: Tensor) -> Tensor:
    # `int` would make a compiled graph hold for this one size.
    shape = [size if isinstance(size, int) else size.node.hint or 1 for size in tensor.shape]
    return torch.empty((), dtype=tensor.dtype, device="cpu").expand(shape)


def _has_values(tensor: Any) -> TypeGuard[Tensor]:
    """Reading waits for a GPU, as torch does to count packed attention. A capture cannot."""
    if type(tensor) is not Tensor or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
