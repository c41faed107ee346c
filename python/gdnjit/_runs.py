"""From `seq_idx` to `cu_seqlens`."""

import torch
from torch import Tensor


def find_runs(seq_idx: Tensor, *, may_count: bool) -> Tensor:
    """The boundaries of the runs of equal values in `seq_idx` [B, T], as one packed row.

    Counting the runs waits for a GPU and breaks a graph. Without it there is room for one run a
    token, and those left over are empty.
    """
    starts = torch.ones_like(seq_idx, dtype=torch.bool, memory_format=torch.contiguous_format)
    starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    count = int(starts.sum()) if may_count else starts.numel()
    firsts = torch.arange(1, count + 2, device=seq_idx.device)
    return torch.searchsorted(starts.flatten().cumsum(0), firsts)
