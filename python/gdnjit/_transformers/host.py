"""Questions about a batch's values, for a host that may be unable to read them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from .._checks import assert_on_device, refuse


def is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu and not is_tracing(tensor)


class Host(NamedTuple):
    #: Whether it may wait for the device.
    reads: bool

    def may_have(self, flags: Tensor) -> bool:
        return not self.reads or bool(flags.any())

    def forbid(self, flags: Any, name: str, problem: str) -> None:
        """Refuses the call if a flag is set. A GPU or a graph does so when it gets there."""
        if isinstance(flags, Tensor):
            flags = flags.any()
            if not self.reads:
                assert_on_device(~flags, f"'{name}' {problem}")
                return
        if flags:
            raise refuse(name, problem)


def find_previous(real: Tensor) -> Tensor:
    """For each of [B, T] tokens, the place of the last real one before it, or -1."""
    places = torch.arange(real.shape[1], device=real.device)
    latest = torch.where(real, places, -1).cummax(1).values
    return torch.nn.functional.pad(latest[:, :-1], (1, 0), value=-1)
