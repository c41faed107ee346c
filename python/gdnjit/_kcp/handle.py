"""Lets activation checkpointing repeat a forward without its exchanges."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from .._checks import refuse
from .._modes import Mode

_SAMPLED_ROWS = 8
#: A model's own layers need not repeat their last bits, so the samples only have to be close.
_TOLERANCE = 0.02
_ADVICE = "A handle serves one call of the delta rule and one of the convolution, on one batch"


@dataclass(frozen=True)
class _Record:
    signature: Hashable
    samples: Sequence[Tensor]
    received: Sequence[Tensor]


@dataclass(eq=False)
class RecomputeHandle:
    """Keeps the states and rows that a rank receives in a forward.

    Make one for each layer, outside the checkpointed function. The first call of the delta rule
    fills it, and later ones run no collective, until the backward empties it. The same holds,
    apart, for one call of the convolution.
    """

    mode: ClassVar[Mode]
    _records: dict[str, _Record] = field(default_factory=dict, init=False, repr=False)

    @property
    def nbytes(self) -> int:
        """Of what it has received."""
        return sum(t.nbytes for record in self._records.values() for t in record.received)

    def clear(self) -> None:
        """For a forward that will have no backward. All ranks must do alike."""
        self._records.clear()

    def _store(
        self, kind: str, signature: Hashable, inputs: Sequence[Tensor], kept: Sequence[Tensor]
    ) -> None:
        self._records[kind] = _Record(signature, list(map(_sample, inputs)), kept)

    def _recall(
        self, kind: str, signature: Hashable, inputs: Sequence[Tensor]
    ) -> Sequence[Tensor] | None:
        """What was received for other `inputs` would give a wrong result."""
        if (record := self._records.get(kind)) is None:
            return None
        if record.signature != signature:
            problem = "was filled by a call with another context, shapes or options"
            raise refuse("recompute_handle", f"{problem}. {_ADVICE}")
        pairs = zip(map(_sample, inputs), record.samples, strict=True)
        differs = torch.stack([(a - b).norm() > _TOLERANCE * b.norm() for a, b in pairs]).any()
        error = refuse("recompute_handle", f"was filled by a call with other inputs. {_ADVICE}")
        if not differs.is_cpu:
            torch._assert_async(~differs, str(error))
        elif differs:
            raise error
        return record.received

    def _release(self, kind: str) -> None:
        """Acts only within autograd's backward, and not if that retains its graph for another."""
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._drop(kind)

    def _drop(self, kind: str) -> None:
        self._records.pop(kind, None)


class RecomputeHandleDetKcp(RecomputeHandle):
    __doc__ = RecomputeHandle.__doc__
    mode = "det"


class RecomputeHandleKcp(RecomputeHandle):
    __doc__ = RecomputeHandle.__doc__
    mode = "nondet"


HANDLES: dict[Mode, type[RecomputeHandle]] = {
    "det": RecomputeHandleDetKcp,
    "nondet": RecomputeHandleKcp,
}


def _sample(tensor: Tensor) -> Tensor:
    """Some rows of a shard, or all of a gate's parameter."""
    if tensor.dim() > 1:
        tensor = tensor[0, :: tensor.shape[1] // _SAMPLED_ROWS + 1]
    return tensor.detach().to(torch.float32, copy=True)
