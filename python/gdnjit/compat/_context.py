"""A context with the fields that callers read from FLA's, such as for a convolution of their own.

FLA cuts the row into parts. A contiguous rank holds one, and has the fields that end in `_rank`,
`_ranks` or `_tokens`. A zigzag rank holds two, and has pairs. The other layout's fields are None.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._checks import INTEGERS, Shapes, refuse, require
from .._kcp import ContextDetKcp
from .._kcp.calls import outside_graphs


class _Part(NamedTuple):
    #: Of the documents within it, from zero to its length.
    edges: list[int]
    #: How many earlier parts its first document reaches back over, and how many tokens.
    pre_num_ranks: int = 0
    pre_num_conv_tokens: int = 0
    #: How many later parts its last document reaches over.
    post_num_ranks: int = 0

    @property
    def is_first(self) -> bool:
        return self.pre_num_ranks == 0

    @property
    def is_last(self) -> bool:
        return self.post_num_ranks == 0


def _of_the_part(name: str) -> Any:
    return property(lambda ctx: getattr(ctx._parts[0], name) if len(ctx._parts) == 1 else None)


def _by_part(name: str) -> Any:
    def get(ctx: "CpContext") -> Any:
        return tuple(getattr(part, name) for part in ctx._parts) if len(ctx._parts) == 2 else None

    return property(get)


class CpContext(ContextDetKcp):
    """What `build_cp_context` gives."""

    is_first_rank, is_first_by_part = _of_the_part("is_first"), _by_part("is_first")
    is_last_rank, is_last_by_part = _of_the_part("is_last"), _by_part("is_last")
    pre_num_ranks, pre_num_ranks_by_part = _of_the_part("pre_num_ranks"), _by_part("pre_num_ranks")
    post_num_ranks = _of_the_part("post_num_ranks")
    post_num_ranks_by_part = _by_part("post_num_ranks")
    pre_num_conv_tokens = _of_the_part("pre_num_conv_tokens")
    pre_num_conv_tokens_by_part = _by_part("pre_num_conv_tokens")
    pre_num_ranks_dev = post_num_ranks_dev = None

    @property
    def layout(self) -> str:
        return self.partition.layout

    @property
    def conv1d_kernel_size(self) -> int | None:
        return self.conv_kernel_size

    @property
    def is_cp_enabled(self) -> bool:
        return self.group is not None

    @property
    def num_seqs(self) -> int:
        return len(self.cu_seqlens_cpu) - 1

    @property
    def part_len(self) -> int | None:
        """That of the front part, since the two may differ here."""
        return self._parts[0].edges[-1] if len(self._parts) == 2 else None

    @property
    def front_num_seqs(self) -> int | None:
        return len(self._parts[0].edges) - 1 if len(self._parts) == 2 else None

    @cached_property
    def cu_seqlens_cpu(self) -> Tensor:
        """A zigzag has a boundary between its parts, even on the rank where they are adjacent."""
        if self.layout != "zigzag":
            return super().cu_seqlens_cpu
        front, back = (part.edges for part in self._parts)
        edges = front + [front[-1] + edge for edge in back[1:]]
        return torch.tensor(edges, dtype=torch.int32, device="cpu")

    def copy_for_backward(self) -> "CpContext":
        """Itself, since it never changes."""
        return self

    @cached_property
    def _parts(self) -> list[_Part]:
        if self.layout not in ("contiguous", "zigzag"):
            raise AttributeError(f"FLA's fields cannot describe the layout {self.layout!r}")
        edges = self.partition.edges.tolist()
        count = self.world_size * (2 if self.layout == "zigzag" else 1)
        cuts = [number * edges[-1] // count for number in range(count + 1)]
        numbers = [self.rank, count - 1 - self.rank][: count // self.world_size]
        return [_describe_part(edges, cuts, number) for number in numbers]


def _describe_part(edges: list[int], cuts: list[int], number: int) -> _Part:
    start, end = cuts[number : number + 2]
    if start == end:
        return _Part([0])
    first, *inner, last = edges[bisect_right(edges, start) - 1 : bisect_left(edges, end) + 1]
    return _Part(
        [edge - start for edge in (start, *inner, end)],
        pre_num_ranks=number - (bisect_right(cuts, first) - 1),
        pre_num_conv_tokens=start - first,
        post_num_ranks=bisect_left(cuts, last) - 1 - number,
    )


@outside_graphs
def check_context(ctx: Any, cu_seqlens: Any, **options: Any) -> None:
    """It excludes `options`. Callers pass the shard's boundaries with it, or the batch's."""
    if not isinstance(ctx, ContextDetKcp):
        expected = "a ContextDetKcp of the mode 'det', as this module's build_cp_context gives"
        raise refuse("cp_context", f"must be {expected}, but is {type(ctx).__name__}")
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise refuse(name, "cannot be given together with 'cp_context'")
    if cu_seqlens is None or cu_seqlens is ctx.cu_seqlens:
        return

    Shapes().check("cu_seqlens", cu_seqlens, "N + 1", INTEGERS)
    known = [ctx.cu_seqlens_cpu, ctx.partition.cu_seqlens]
    if not cu_seqlens.is_cpu:
        known = [ctx.cu_seqlens, ctx.plan(upload_boundaries)]
    problem = "is neither the shard's nor the batch's of 'cp_context'"
    matches = [(cu_seqlens == edges).all() for edges in known if edges.shape == cu_seqlens.shape]
    if not matches:
        raise refuse("cu_seqlens", problem)
    require(torch.stack(matches).any(), "cu_seqlens", problem)


def upload_boundaries(ctx: ContextDetKcp) -> Tensor:
    return ctx.place.upload(ctx.partition.cu_seqlens)
