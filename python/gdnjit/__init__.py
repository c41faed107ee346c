"""Causal conv1d and Gated DeltaNet for PyTorch, compiled at run time for the GPU or the CPU."""

from . import compat, det, testing
from ._flops import flops
from ._native import library as _library
from ._program import CacheInfo, Program, TensorSpec, cache_info, compile

__version__: str = str(_library.version)

__all__ = [
    "CacheInfo",
    "Program",
    "TensorSpec",
    "__version__",
    "cache_info",
    "compat",
    "compile",
    "det",
    "flops",
    "testing",
]
