"""Which tokens of Megatron's micro-batch this rank holds, and the operators on them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import det
from .._checks import AUTO_SEGMENT, Segment, refuse
from .._kcp.context import Context
from .._kcp.partition import Partition

#: Contexts that all layers share: for a packed micro-batch while its `PackedSeqParams` lives, and
#: for unpacked ones by group. Building one is a collective, so a group's ranks must miss together.
_contexts: Any = WeakIdKeyDictionary()
_MOST_KEPT = 16


class Cuts(NamedTuple):
    """What a layer asks of a context, whatever the batch."""

    layout: str
    segment: Segment
    filter_width: int


@dataclass(frozen=True)
class Whole:
    """A rank that holds every token. Tensors are [B, T, ...]."""

    cu_seqlens: Tensor | None
    segment: Segment

    def convolve(self, x: Tensor, weight: Tensor, **options: Any) -> Tensor:
        return det.causal_conv1d_det(x, weight, cu_seqlens=self.cu_seqlens, **options)[0]

    def run_rule(self, tokens: dict[str, Any], is_kda: bool, **options: Any) -> Tensor:
        rule = det.chunk_kda_det if is_kda else det.chunk_gated_delta_rule_det
        # "auto" must mean here what it means across ranks.
        segment = AUTO_SEGMENT if self.segment == "auto" else self.segment
        return rule(**tokens, cu_seqlens=self.cu_seqlens, segment=segment, **options)[0]


@dataclass(frozen=True)
class Part:
    """One of several ranks. The operators see its B rows one after the other."""

    ctx: Context

    def convolve(self, x: Tensor, weight: Tensor, **options: Any) -> Tensor:
        return det.causal_conv1d_det_kcp(_as_row(x), weight, self.ctx, **options).view(x.shape)

    def run_rule(self, tokens: dict[str, Any], is_kda: bool, **options: Any) -> Tensor:
        rule = det.chunk_kda_det_kcp if is_kda else det.chunk_gdn_det_kcp
        row: dict[str, Any] = {name: _as_row(tensor) for name, tensor in tokens.items()}
        return rule(**row, ctx=self.ctx, **options).view(tokens["v"].shape)


def _as_row(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1).unsqueeze(0)


def find_shard(
    rows: int, length: int, device: torch.device, packed: Any, group: Any, cuts: Cuts
) -> Whole | Part:
    """For `rows` of which this rank holds `length` tokens each. `packed` is Megatron's, or None."""
    ranks = 1 if group is None else group.size()
    is_packed = packed is not None and packed.qkv_format == "thd"
    if is_packed:
        cu_seqlens, edges = _read_packed(packed, rows, length, ranks)
    else:
        cu_seqlens, edges = None, [row * length * ranks for row in range(rows + 1)]
    if ranks == 1:
        return Whole(None if cu_seqlens is None else cu_seqlens.to(device), cuts.segment)

    kept = _contexts.setdefault(packed if is_packed else group, {})
    key = (*edges, device, id(group), cuts)
    if key not in kept:
        if len(kept) == _MOST_KEPT:
            kept.clear()
        part = _partition(edges, rows, ranks, cuts)
        kept[key] = det.build_context_det_kcp(part, group, group.rank(), device, cuts.filter_width)
    return Part(kept[key])


def _read_packed(packed: Any, rows: int, length: int, ranks: int) -> tuple[Tensor, list[int]]:
    """The boundaries, and a copy on the host."""
    if rows != 1:
        raise refuse("hidden_states", f"must be one packed row, but has a batch of {rows}")
    cu_seqlens, for_keys = _get_boundaries(packed, "q"), _get_boundaries(packed, "kv")
    edges = cu_seqlens.tolist()
    if for_keys is not cu_seqlens and for_keys.tolist() != edges:
        raise refuse("packed_seq_params", "must have the same boundaries for queries and keys")
    if edges[:1] != [0] or edges[-1] != length * ranks or edges != sorted(edges):
        raise refuse(
            "packed_seq_params",
            f"must have boundaries that rise from 0 to {length * ranks}, since {ranks} ranks hold "
            f"{length} tokens each, but has {edges}",
        )
    return cu_seqlens, edges


def _get_boundaries(packed: Any, kind: str) -> Tensor:
    """The padding of a document follows its tokens, so it changes none of them."""
    padded = getattr(packed, f"cu_seqlens_{kind}_padded")
    boundaries = getattr(packed, f"cu_seqlens_{kind}") if padded is None else padded
    if boundaries is None:
        raise refuse("packed_seq_params", f"has the format 'thd', but no 'cu_seqlens_{kind}'")
    return boundaries


def _partition(edges: list[int], rows: int, ranks: int, cuts: Cuts) -> Partition:
    if cuts.layout == "contiguous":
        share = edges[-1] // rows // ranks
        fragments = [(i % ranks, i * share, (i + 1) * share) for i in range(rows * ranks)]
        return det.partition_det_kcp(edges, ranks, segment=cuts.segment, fragments=fragments)
    for start, end in pairwise(edges):
        if (end - start) % (2 * ranks):
            raise ValueError(
                f"Megatron's zigzag layout cuts a sequence into {2 * ranks} equal parts for "
                f"{ranks} ranks, but one has {end - start} tokens with its padding"
            )
    return det.partition_det_kcp(edges, ranks, "zigzag_per_document", cuts.segment)
