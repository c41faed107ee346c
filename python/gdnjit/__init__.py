"""Causal conv1d and Gated DeltaNet for PyTorch, compiled at run time for the GPU or the CPU."""

from . import compat, det, nondet, testing
from ._flops import flops
from ._native import library as _library
from ._program import CacheInfo, Program, TensorSpec, cache_info, compile
from ._transformers import patch_transformers, unpatch_transformers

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
    "nondet",
    "patch_transformers",
    "testing",
    "unpatch_transformers",
]
