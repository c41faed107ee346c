"""A drop-in gets a model's stray keywords, and must tell them from options that it lacks."""

from typing import Any

from .._checks import refuse

#: They change the result in some library that has functions of the same names.
_DELTA_RULE_OPTIONS = (
    "cp_context",
    "gk",
    "gv",
    "initial_state_indices",
    "inplace_final_state",
    "num_accepted_tokens",
    "return_intermediate_states",
    "segment",
    "ssm_state_indices",
)
_CONV_OPTIONS = (
    "cache_indices",
    "conv_states",
    "final_states_out",
    "has_initial_state",
    "initial_states",
    "query_start_loc",
    "return_final_states",
)
DELTA_RULE = frozenset(_DELTA_RULE_OPTIONS)
FLA_CONV = frozenset(_CONV_OPTIONS)
CONV = FLA_CONV | {"cp_context", "cu_seqlens", "initial_state", "output_final_state", "residual"}


def refuse_options(options: frozenset[str], keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name in options and value is not None and value is not False:
            raise refuse(name, "is not supported by this function")
