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
    sample: Tensor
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

    def _store(self, kind: str, signature: Hashable, rows: Tensor, kept: Sequence[Tensor]) -> None:
        self._records[kind] = _Record(signature, _sample(rows), kept)

    def _recall(self, kind: str, signature: Hashable, rows: Tensor) -> Sequence[Tensor] | None:
        """`rows` is one of the call's inputs. Another call's states would give a wrong result."""
        if (record := self._records.get(kind)) is None:
            return None
        if record.signature != signature:
            problem = "was filled by a call with another context, shapes or options"
            raise refuse("recompute_handle", f"{problem}. {_ADVICE}")
        differs = (_sample(rows) - record.sample).norm() > _TOLERANCE * record.sample.norm()
        error = refuse("recompute_handle", f"was filled by a call with other inputs. {_ADVICE}")
        if not differs.is_cpu:
            torch._assert_async(~differs, str(error))
        elif differs:
            raise error
        return record.received

    def _release(self, kind: str) -> None:
        """In a backward. A graph that is retained may be recomputed once more."""
        if not torch._C._autograd._get_current_graph_task_keep_graph():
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


def _sample(rows: Tensor) -> Tensor:
    step = rows.shape[1] // _SAMPLED_ROWS + 1
    return rows.detach()[0, ::step].to(torch.float32, copy=True)
