"""A call's identity. Every row of a message carries it, and its receiver compares it with its own.

Ranks that are at different calls often have messages of equal size, which no transport objects to.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._checks import assert_on_device, can_read
from .context import Turn, hash_values

if TYPE_CHECKING:
    from .worker import Worker

#: What a rank is doing if that word of its stamp differs.
_WORDS = (
    "uses another context",
    "is at another call with this context",
    "is at a call with another operator, direction, heads, types, options or frozen parameters",
    "is at a call with other values in its parameters",
)
STAMP_BYTES = 8 * len(_WORDS)
_RULE = "All ranks must make the same calls in the same order, with one context and equal weights"


def make_stamp(
    worker: "Worker", turn: Turn, terms: Hashable, parameters: Sequence[Tensor | None]
) -> Tensor:
    """Its bytes. A CUDA graph can capture this, since nothing is copied from the host."""
    words = worker.take((len(_WORDS),), torch.int64)
    # An all-reduce adds the stamps, and there plain counts that are off both ways would cancel.
    hashes = (turn.context, hash_values(turn.number), hash_values(terms), 0)
    for word, value in zip(words, hashes, strict=True):
        worker.do(Tensor.fill_, word, value)

    # Only their parameters tell two layers apart, if a rank has taken them in another order.
    if given := [parameter for parameter in parameters if parameter is not None]:
        sizes = [parameter.numel() for parameter in given]
        with worker.frame():
            values, bits = (worker.take((sum(sizes),), t) for t in (torch.float32, torch.int64))
            for part, parameter in zip(values.split(sizes), given, strict=True):
                worker.do(Tensor.copy_, part.view(parameter.shape), parameter)
            worker.do(Tensor.copy_, bits, values.view(torch.int32))
            # Without the squares, changes of sign could cancel; without the running sums, a swap.
            worker.do(Tensor.mul_, bits, bits)
            worker.do(Tensor.cumsum_, bits, 0)
            worker.do(torch.sum, bits, 0, out=words[-1])
    return words.view(torch.uint8)


def check_stamps(
    worker: "Worker", theirs: Tensor, ours: Tensor, counts: Sequence[int] | None = None
) -> None:
    """`theirs` has `counts` rows from each rank in turn, or else is one sum over all the ranks."""
    with worker.frame():
        equal, all_equal = worker.take(theirs.shape, torch.bool), worker.take((), torch.bool)
        worker.do(torch.eq, theirs, ours, out=equal)
        worker.do(torch.all, equal, out=all_equal)
        worker.do(_insist, all_equal, equal, theirs, counts, worker.ctx.rank)


def _insist(
    all_equal: Tensor, equal: Tensor, theirs: Tensor, counts: Sequence[int] | None, rank: int
) -> None:
    if not can_read(all_equal):
        assert_on_device(all_equal, f"gdnjit: rank {rank} has a message of another call. {_RULE}")
    elif not all_equal:
        row, column = equal.logical_not().nonzero()[0].tolist()
        sender = "another rank"
        if counts is not None:
            sender = f"rank {sum(sum(counts[: r + 1]) <= row for r in range(len(counts)))}"
        difference = _WORDS[column * len(_WORDS) // equal.shape[1]]
        problem = difference if theirs[row].any() else "has sent less than is expected of it"
        raise RuntimeError(f"rank {rank} finds that {sender} {problem}. {_RULE}")
