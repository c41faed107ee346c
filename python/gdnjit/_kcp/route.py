"""How rows get from the ranks that hold them to the ranks that want them.

Both ends derive a message's contents from the same two tables, so only the rows themselves are
sent. Moving a row involves no arithmetic.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .spans import Spans, unroll

_SAMPLES = 1000


@dataclass(frozen=True)
class Place:
    """The rank for which a plan is made."""

    rank: int
    world_size: int
    device: torch.device
    #: Each table on a GPU, with the event that ends its copy.
    _uploads: list[tuple[Tensor, Any]] = field(default_factory=list, init=False, repr=False)
    #: For how many of them each stream has waited.
    _awaited: dict[Any, int] = field(default_factory=dict, init=False, repr=False)

    def upload(self, tensor: Tensor) -> Tensor:
        """A copy from pinned memory is only queued."""
        if self.device.type == "cpu":
            return tensor
        # The table would stay empty until a replay, which would read memory that is long freed.
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a context makes its tables when they are first needed, which a CUDA graph cannot "
                "capture. Run the same calls once with this context before the capture"
            )
        table = tensor.pin_memory().to(self.device, non_blocking=True)
        self._uploads.append((table, torch.cuda.current_stream(self.device).record_event()))
        return table

    def await_uploads(self) -> None:
        """Makes the tables safe to read on the current stream, whichever has copied them."""
        if torch.compiler.is_compiling() or not self._uploads:
            return
        # A capture may not wait for work outside it, and `torch.cuda.graph` already has.
        if torch.cuda.is_current_stream_capturing():
            return
        stream = torch.cuda.current_stream(self.device)
        for table, event in self._uploads[self._awaited.get(stream, 0) :]:
            stream.wait_event(event)
            table.record_stream(stream)
        self._awaited[stream] = len(self._uploads)


class Route:
    """One rank's part in filling the rows of `target` from those of `source`.

    An item is in `source` once, and in `target` any number of times. A message has the rows that
    its receiver lacks, in the receiver's order.
    """

    def __init__(self, source: Spans, target: Spans, place: Place) -> None:
        held = source.of(place.rank).list_items()
        wanted = target.of(place.rank).list_items()
        #: The rows of this rank's target.
        self.count = len(wanted)
        #: The source's tensor can stand for the target's.
        self.is_identity = torch.equal(held, wanted)
        held, held_rows = held.sort()

        first, last = torch.searchsorted(held, target.start), torch.searchsorted(held, target.end)
        asking = _group_by_rank(target.rank, (first < last) & (target.rank != place.rank))
        asked = Spans(target.rank, first, last)[asking]
        self.send_counts: list[int] = asked.count_items(place.world_size).tolist()
        #: The source's row for each row that is sent.
        self.send_rows = place.upload(held_rows[unroll(asked.start, asked.end)[1]])

        is_zero = wanted < 0
        holder = torch.full_like(wanted, place.rank)
        holder[~is_zero] = source.rank[source.find(wanted[~is_zero])]
        remote = _group_by_rank(holder, holder != place.rank)
        self.receive_counts: list[int] = holder[remote].bincount(None, place.world_size).tolist()
        #: The target's row for each row that is received.
        self.receive_rows = place.upload(remote)
        self.zero_rows = place.upload(is_zero.nonzero()[:, 0])
        #: A row of the source for every row of the target. The two lists above then overwrite some.
        self.local_rows: Tensor | None = None
        if len(remote) + len(self.zero_rows) < self.count and not self.is_identity:
            nearest = torch.searchsorted(held, wanted).clamp_(max=len(held) - 1)
            self.local_rows = place.upload(held_rows[nearest])

        #: No rank sends anything, as all of them know, so there is no collective.
        self.is_silent = not (len(asked) or len(remote) or _has_remote_items(source, target))


def _group_by_rank(ranks: Tensor, mask: Tensor) -> Tensor:
    """The indices where `mask` holds."""
    indices = mask.nonzero()[:, 0]
    return indices[ranks[indices].argsort(stable=True)]


def _has_remote_items(source: Spans, target: Spans) -> bool:
    # In a very long table nearly every row moves, so a sample usually settles it.
    sample = target[torch.arange(0, len(target), len(target) // _SAMPLES + 1)]
    sample = sample[sample.lengths > 0]
    if (source.rank[source.find(sample.start)] != sample.rank).any():
        return True
    source, target = source.sort().merge(), target[target.lengths > 0]
    holder = source[source.find(target.start)]
    return bool(((holder.rank != target.rank) | (holder.end < target.end)).any())
