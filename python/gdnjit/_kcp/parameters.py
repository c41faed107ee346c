"""The gradients of parameters, which every rank has a share in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._native import LIMB_COUNT
from .stamp import STAMP_BYTES
from .worker import Worker


class ParameterSums:
    """Adds the ranks' shares in one all-reduce.

    A deterministic share is the integer limbs of an exact sum, so the order does not matter, and
    the total is rounded once. The other mode adds float32.
    """

    def __init__(self, worker: Worker, parameters: Sequence[Tensor]) -> None:
        self._worker, self._parameters = worker, parameters
        self.are_exact = worker.ctx.mode == "det"
        limbs, dtype = ((LIMB_COUNT,), torch.int64) if self.are_exact else ((), torch.float32)
        shapes = [torch.Size((*limbs, *parameter.shape)) for parameter in parameters]
        sizes = [shape.numel() for shape in shapes]
        self._all = worker.take((STAMP_BYTES + sum(sizes),), dtype)
        worker.do(Tensor.zero_, self._all)
        parts = self._all[STAMP_BYTES:].split(sizes)
        #: For a backward kernel to fill. They stay zero on a rank that launches none.
        self.shares = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def prepare(self, parameter: Tensor | None) -> Tensor | None:
        """What the kernel must get, since a float share has its parameter's type."""
        if parameter is None or self.are_exact or parameter.dtype == torch.float32:
            return parameter
        wide = self._worker.take(parameter.shape, torch.float32)
        self._worker.do(Tensor.copy_, wide, parameter)
        return wide

    def finish(self) -> list[Tensor]:
        """Frameworks add gradients over ranks again, so all but the first rank get zeros."""
        worker = self._worker
        if self._parameters and worker.ctx.world_size > 1:
            worker.add_over_ranks(self._all)
        totals = [worker.new(parameter.shape, parameter.dtype) for parameter in self._parameters]
        for total, share in zip(totals, self.shares, strict=True):
            if worker.ctx.rank != 0:
                worker.do(Tensor.zero_, total)
            elif self.are_exact:
                worker.launch("round_limbs", {"limbs": share.flatten(1), "sum": total.view(-1)})
            else:
                worker.do(Tensor.copy_, total, share)
        return totals
