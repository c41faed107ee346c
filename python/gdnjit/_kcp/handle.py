"""Lets activation checkpointing repeat a forward without its exchanges."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from torch import Tensor

from .._checks import refuse
from .._modes import Mode
from .context import Context, Turn
from .sketch import check_sketches
from .worker import Worker

_ADVICE = "A handle serves one call of the delta rule and one of the convolution, on one batch"


class Record(NamedTuple):
    """What a forward has received, and what says for which call."""

    signature: Hashable
    turn: Turn
    received: Sequence[Tensor]
    sketches: Sequence[Tensor]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.received, *self.sketches))


@dataclass(eq=False)
class RecomputeHandle:
    """Keeps the states and rows that a rank receives in a forward.

    Make one for each layer, outside the checkpointed function. The first call of the delta rule
    fills it, and later ones run no collective, until the backward empties it. The same holds,
    apart, for one call of the convolution.
    """

    mode: ClassVar[Mode]
    _records: dict[str, Record] = field(default_factory=dict, init=False, repr=False)

    @property
    def nbytes(self) -> int:
        """Of what it has received, and of the sketches that tell for which inputs."""
        return sum(record.nbytes for record in self._records.values())

    def clear(self) -> None:
        """For a forward that will have no backward. All ranks must do alike."""
        self._records.clear()

    def _store(self, kind: str, record: Record) -> None:
        self._records[kind] = record

    def _recall(
        self, kind: str, ctx: Context, signature: Hashable, inputs: Sequence[Tensor]
    ) -> Record | None:
        """What was received for other `inputs` would give a wrong result."""
        if (record := self._records.get(kind)) is None:
            return None
        if record.signature != signature:
            problem = "was filled by a call with another context, shapes or options"
            raise refuse("recompute_handle", f"{problem}. {_ADVICE}")
        problem = f"was filled by a call with other inputs. {_ADVICE}"
        check_sketches(Worker(ctx), inputs, record.sketches, "recompute_handle", problem)
        return record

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
