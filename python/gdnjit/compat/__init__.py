"""Other libraries' signatures, on the `det` route."""

from . import causal_conv1d, fla
from ._install import install

__all__ = ["causal_conv1d", "fla", "install"]
