"""Megatron Core's GDN and KDA layers on `gdnjit.det`: deterministic, packed and context-parallel.

Importing this package imports Megatron Core, and raises `RuntimeError` for another release.
"""

from megatron.core.package_info import __shortversion__ as _version

from .._checks import check_release

# The layers replace methods of Megatron's, which change from release to release.
check_release("megatron-core", _version, "0.21")

from ._layers import GatedDeltaNet, KimiDeltaAttention  # noqa: E402
from ._specs import convert_spec, gpt_block_spec, hybrid_stack_spec  # noqa: E402

__all__ = [
    "GatedDeltaNet",
    "KimiDeltaAttention",
    "convert_spec",
    "gpt_block_spec",
    "hybrid_stack_spec",
]
