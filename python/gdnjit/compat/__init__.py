"""Other libraries' signatures, on the `det` route."""

from . import causal_conv1d, fla

__all__ = ["causal_conv1d", "fla"]
