"""The ways in which callers mark the samples of a row. Where they give several, all must agree."""

from typing import Any, cast

import torch
from torch import Tensor

from .._checks import INTEGERS, Shapes, can_read, check_is_tensor, refuse, require
from .._runs import find_runs

#: q, k, v, g and beta.
Tokens = tuple[Any, Any, Any, Any, Any]


def merge_marks(
    name: str, rows: Any, cu_seqlens: Any, cu_seq_lens_q: Any, seq_idx: Any
) -> tuple[Any, Any]:
    """The boundaries and `seq_idx`, of which at most one is left. `rows` is [B, T, ...]."""
    if cu_seq_lens_q is None and seq_idx is None:
        return cu_seqlens, None
    shapes = Shapes()
    shapes.check(name, rows, None)
    for dim, size in zip("BT"[: rows.dim()], rows.shape[:2], strict=True):
        shapes.bind(dim, size, name)
    shapes.check_optional("seq_idx", seq_idx, "B, T", INTEGERS)
    shapes.check_optional("cu_seqlens", cu_seqlens, "N + 1", INTEGERS)
    shapes.check_optional("cu_seq_lens_q", cu_seq_lens_q, "N + 1", INTEGERS)
    if cu_seqlens is None:
        cu_seqlens = cu_seq_lens_q
    elif cu_seq_lens_q is not None:
        require((cu_seq_lens_q == cu_seqlens).all(), "cu_seq_lens_q", "differs from 'cu_seqlens'")
    if cu_seqlens is None or seq_idx is None:
        return cu_seqlens, seq_idx

    tokens = torch.arange(seq_idx.numel(), device=seq_idx.device).view(seq_idx.shape)
    numbers = torch.searchsorted(cu_seqlens.contiguous(), tokens, right=True)
    # Padding may be cut up in any way, but it may not share a sequence with a sample.
    is_padding = seq_idx < 0
    agrees = (numbers.diff() == 0) == (seq_idx.diff() == 0)
    agrees |= (is_padding[:, :-1] & is_padding[:, 1:]) | (numbers[:, 1:] == len(cu_seqlens))
    require(agrees.all(), "seq_idx", "marks other samples than the boundaries that come with it")
    return cu_seqlens, None


def pack_runs(
    seq_idx: Tensor, tokens: Tokens, initial_state: Any, output_final_state: Any
) -> tuple[Tokens, Tensor]:
    """The tokens as one row with zeros in its padding, and the boundaries of its runs."""
    if initial_state is not None or output_final_state:
        raise refuse("seq_idx", "allows no initial or final state without 'cu_seqlens' beside it")
    packed = []
    for name, tensor in zip(("q", "k", "v", "g", "beta"), tokens, strict=True):
        if tensor is not None:
            check_is_tensor(name, tensor)
            if tensor.shape[:2] != seq_idx.shape:
                raise refuse(name, f"must start with the shape of 'seq_idx', {list(seq_idx.shape)}")
            is_padding = (seq_idx < 0).view(*seq_idx.shape, *[1] * (tensor.dim() - 2))
            tensor = tensor.masked_fill(is_padding, 0).flatten(0, 1)[None]
        packed.append(tensor)
    return cast(Tokens, tuple(packed)), find_runs(seq_idx, may_count=can_read(seq_idx))
