"""Tells whether a call has the inputs for which something was received, without keeping them.

A row's sketch is its norm, and a few sums of its elements with random signs. Two sketches are about
as far apart as their rows. A checksum would not do, since a model's own layers need not repeat
their last bits when they are recomputed.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._checks import require
from .context import Context
from .worker import Worker

#: With this many, the odds are under 1e-9 that a row passes which is off by half its size, or
#: that one fails which is off by a unit in the last place of bf16 throughout.
_SUMS = 16
#: Of a row's norm.
_TOLERANCE = 0.02
#: Stands for an infinity, such as a saturated gate, and fits float16.
_HUGE = 2.0**15


def make_sketches(worker: Worker, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Of shards [1, T, ...], and of parameters: the sums and the norms of each in turn."""
    sketches = []
    for tensor in inputs:
        count = tensor.shape[1] if tensor.dim() > 2 else 1
        sums, norms = (worker.keep(shape, tensor.dtype) for shape in ((count, _SUMS), (count,)))
        worker.do(_sketch, tensor, _get_signs(worker.ctx, tensor), sums, norms)
        sketches += [sums, norms]
    return sketches


def check_sketches(
    worker: Worker, inputs: Sequence[Tensor], sketches: Sequence[Tensor], name: str, problem: str
) -> None:
    """Refuses the argument `name` if any row of `inputs` is not the one that was sketched."""
    with worker.frame():
        close, all_close = worker.take((len(inputs),), torch.bool), worker.take((), torch.bool)
        for tensor, old, norms, flag in zip(
            inputs, sketches[::2], sketches[1::2], close, strict=True
        ):
            with worker.frame():
                _compare(worker, tensor, old, norms, flag)
        worker.do(torch.all, close, out=all_close)
        worker.do(require, all_close, name, problem)


def _compare(worker: Worker, tensor: Tensor, old: Tensor, norms: Tensor, flag: Tensor) -> None:
    """Sets `flag` if no row is further off than rounding explains."""
    signs = _get_signs(worker.ctx, tensor)
    new, distances = worker.take(old.shape, old.dtype), worker.take(norms.shape, norms.dtype)
    sizes, excess = worker.take((2, len(norms)), torch.float32)
    typical, count = worker.take((2,), torch.float32)
    is_close = worker.take(norms.shape, torch.bool)

    def compare() -> None:
        _sketch(tensor, signs, new)
        torch.linalg.vector_norm(new.sub_(old), dim=1, out=distances)
        # A narrow row, such as a token's gates, may be small by cancellation, and is then rounded
        # at the size of a typical element. A mean of logarithms pays little heed to huge rows.
        torch.sum(torch.log1p(sizes.copy_(norms), out=excess), 0, out=typical)
        sizes.add_(typical.div_(count.fill_(len(norms))).expm1_(), alpha=len(signs) ** -0.5)
        excess.copy_(distances).sub_(sizes, alpha=_TOLERANCE * (_SUMS / len(signs)) ** 0.5)
        torch.all(torch.logical_not(excess.relu_(), out=is_close), out=flag)

    worker.do(compare)


def _get_signs(ctx: Context, tensor: Tensor) -> Tensor:
    width = math.prod(tensor.shape[2:] if tensor.dim() > 2 else tensor.shape)
    return ctx.plan(_make_signs, width, tensor.dtype)


def _make_signs(ctx: Context, width: int, dtype: torch.dtype) -> Tensor:
    """[width, sums], so scaled that a sum is about as large as an element."""
    signs = 2 * torch.randint(2, (_SUMS, width), generator=torch.Generator().manual_seed(0)) - 1
    return ctx.place.upload((signs * width**-0.5).to(dtype)).T


def _sketch(tensor: Tensor, signs: Tensor, sums: Tensor, norms: Tensor | None = None) -> None:
    rows = tensor.detach().reshape(len(sums), len(signs))
    torch.mm(rows, signs, out=sums).nan_to_num_(0, _HUGE, -_HUGE)
    if norms is not None:
        torch.linalg.vector_norm(rows, dim=1, out=norms).nan_to_num_(0, _HUGE)
