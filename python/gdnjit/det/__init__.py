"""The operators whose bits depend on a sequence alone: not on the run, the batch or the threads.

Layouts and argument names are FLA's.
"""

from ._conv import (
    causal_conv1d_det,
    causal_conv1d_det_workspace_bytes,
    causal_conv1d_update_det,
)
from ._delta_rule import chunk_gated_delta_rule_det, recurrent_gated_delta_rule_det

__all__ = [
    "causal_conv1d_det",
    "causal_conv1d_det_workspace_bytes",
    "causal_conv1d_update_det",
    "chunk_gated_delta_rule_det",
    "recurrent_gated_delta_rule_det",
]
