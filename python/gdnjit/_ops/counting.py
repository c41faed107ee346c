"""Tells torch's `FlopCounterMode` what the operators cost.

The library's analysis gives the FLOPs of one token from an operator's IR, so nothing is compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._native import library

#: From an operator's arguments to its FLOPs, which are symbolic if its lengths are.
Count = Callable[[Sequence[Any]], Any]

_analyse = functools.lru_cache(maxsize=256)(lambda ir: library.count_token_flops(ir))


def register(operator: Any, count: Count) -> None:
    decorate = flop_counter.register_flop_formula(operator.overloadpacket, get_raw=True)
    decorate(lambda *arguments, out_val: count(arguments))


def count_token_flops(name: str, inputs: Sequence[Any]) -> int:
    """For the binding's operator `name`. Its tensors may be anywhere, or have no data."""
    with no_dispatch():
        stand_ins = [_stand_in(value) if isinstance(value, Tensor) else value for value in inputs]
        return _analyse(str(library.write_ir[name]("", "", 0, 0, *stand_ins)))


def count_tokens(
    rows: Tensor, cu_seqlens: Any = None, *, slots: Any = None, seq_idx: Any = None
) -> Any:
    """Those of `rows` [B, T, ...] that are no padding. Integers without values hold none."""
    batch, length = rows.shape[:2]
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


def show(operator: Any, *arguments: Any) -> None:
    """Lets a counter see work that passes no dispatcher, as this call on meta tensors."""
    if is_counting():
        operator(
            *(torch.empty_like(a, device="meta") if isinstance(a, Tensor) else a for a in arguments)
        )


def _stand_in(tensor: Tensor) -> Tensor:
    # `int` would make a compiled graph hold for this one size.
    shape = [size if isinstance(size, int) else size.node.hint or 1 for size in tensor.shape]
    return torch.empty((), dtype=tensor.dtype, device="cpu").expand(shape)


def _has_values(tensor: Any) -> bool:
    """Reading waits for a GPU, as torch does to count packed attention. A capture cannot."""
    if type(tensor) is not Tensor or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
