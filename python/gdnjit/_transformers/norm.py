"""The forward of a patched gated norm. It is stock's wherever ours would give something else."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .. import det
from .._checks import FLOATS

#: Ours for each value of the module's `activation`. Older releases have no such attribute.
_ACTIVATIONS = {None: "silu", "silu": "silu", "swish": "silu", "sigmoid": "sigmoid"}


def make_forward(stock: Any) -> Callable[..., Tensor]:
    """`stock` is the norm's class."""
    tried = stock.forward
    # A new thread has none of the caller's modes: no autocast, default device or emulator.
    with ThreadPoolExecutor(1) as pool:
        agreed = {n: a for n, a in _ACTIVATIONS.items() if pool.submit(_agrees, tried, n).result()}

    @functools.wraps(tried)
    def forward(self: Any, *positional: Any, **keywords: Any) -> Tensor:
        name = getattr(self, "activation", None)
        is_known = (
            stock.forward is tried and (name is None or isinstance(name, str)) and name in agreed
        )
        if is_known and not keywords and len(positional) == 2 and _fits(*positional, self.weight):
            x, gate = positional
            return det.gated_rms_norm_det(x, gate, self.weight, self.variance_epsilon, agreed[name])
        return stock.forward(self, *positional, **keywords)

    return forward


def _fits(x: Any, gate: Any, weight: Any) -> bool:
    """Stock also takes float64, and broadcasts."""
    return (
        all(isinstance(t, Tensor) and t.dtype in FLOATS for t in (x, gate, weight))
        and gate.shape == x.shape
        and weight.shape == x.shape[-1:]
    )


def _agrees(forward: Callable[..., Tensor], name: str | None) -> bool:
    """A forward that reads any other attribute of its module fails here, and so stays."""
    x, gate, weights = torch.randn(3, 4, 32, generator=torch.Generator().manual_seed(0)).float()
    module = SimpleNamespace(weight=weights[0], variance_epsilon=0.5)
    if name is not None:
        module.activation = name
    # The large inputs would show a clamp.
    x, gate = torch.cat([x, 30 * x]), torch.cat([gate, 30 * gate])
    got = det.gated_rms_norm_det(x, gate, weights[0], 0.5, _ACTIVATIONS[name])
    try:
        return torch.allclose(got, forward(module, x, gate), rtol=1e-4, atol=1e-5)
    except Exception:
        return False
