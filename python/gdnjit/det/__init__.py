"""The operators whose bits depend on a sequence alone: not on the run, the batch or the threads.

Layouts and argument names are FLA's.
"""

from .. import _kcp
from .._entries import conv as _conv
from .._entries import delta_rule as _delta_rule
from .._entries import extend as _extend
from .._entries import kda as _kda
from .._entries import norm as _norm
from .._kcp import (
    ContextDetKcp,
    PartitionDetKcp,
    RecomputeHandleDetKcp,
    SavedDetKcp,
    WorkspaceDetKcp,
)
from .._modes import bind_det as _bind

__all__ = [
    "ContextDetKcp",
    "PartitionDetKcp",
    "RecomputeHandleDetKcp",
    "SavedDetKcp",
    "WorkspaceDetKcp",
    "build_context_det_kcp",
    "causal_conv1d_det",
    "causal_conv1d_det_comm_bytes_kcp",
    "causal_conv1d_det_kcp",
    "causal_conv1d_det_multi_kcp",
    "causal_conv1d_det_workspace_bytes",
    "causal_conv1d_det_workspace_bytes_kcp",
    "causal_conv1d_update_det",
    "chunk_gated_delta_rule_det",
    "chunk_gdn_det_bwd_kcp",
    "chunk_gdn_det_fwd_kcp",
    "chunk_gdn_det_kcp",
    "chunk_kda_det",
    "chunk_kda_det_kcp",
    "delta_rule_det_slot_bytes",
    "extend_delta_rule_det",
    "gated_rms_norm_det",
    "gdn_det_comm_bytes_kcp",
    "gdn_det_saved_bytes_kcp",
    "gdn_det_workspace_bytes_kcp",
    "partition_det_kcp",
    "recurrent_gated_delta_rule_det",
    "recurrent_kda_det",
]

causal_conv1d_det = _bind(_conv.causal_conv1d, "causal_conv1d_det")
causal_conv1d_det_workspace_bytes = _bind(
    _conv.causal_conv1d_workspace_bytes, "causal_conv1d_det_workspace_bytes"
)
causal_conv1d_update_det = _bind(_conv.causal_conv1d_update, "causal_conv1d_update_det")
chunk_gated_delta_rule_det = _bind(_delta_rule.chunk_gated_delta_rule, "chunk_gated_delta_rule_det")
chunk_kda_det = _bind(_kda.chunk_kda, "chunk_kda_det")
delta_rule_det_slot_bytes = _bind(_extend.delta_rule_slot_bytes, "delta_rule_det_slot_bytes")
extend_delta_rule_det = _bind(_extend.extend_delta_rule, "extend_delta_rule_det")
gated_rms_norm_det = _bind(_norm.gated_rms_norm, "gated_rms_norm_det")
recurrent_gated_delta_rule_det = _bind(
    _delta_rule.recurrent_gated_delta_rule, "recurrent_gated_delta_rule_det"
)
recurrent_kda_det = _bind(_kda.recurrent_kda, "recurrent_kda_det")

build_context_det_kcp = _bind(_kcp.build_context_kcp, "build_context_det_kcp")
causal_conv1d_det_comm_bytes_kcp = _bind(
    _kcp.causal_conv1d_comm_bytes_kcp, "causal_conv1d_det_comm_bytes_kcp"
)
causal_conv1d_det_kcp = _bind(_kcp.causal_conv1d_kcp, "causal_conv1d_det_kcp")
causal_conv1d_det_multi_kcp = _bind(_kcp.causal_conv1d_multi_kcp, "causal_conv1d_det_multi_kcp")
causal_conv1d_det_workspace_bytes_kcp = _bind(
    _kcp.causal_conv1d_workspace_bytes_kcp, "causal_conv1d_det_workspace_bytes_kcp"
)
chunk_gdn_det_bwd_kcp = _bind(_kcp.chunk_gdn_bwd_kcp, "chunk_gdn_det_bwd_kcp")
chunk_gdn_det_fwd_kcp = _bind(_kcp.chunk_gdn_fwd_kcp, "chunk_gdn_det_fwd_kcp")
chunk_gdn_det_kcp = _bind(_kcp.chunk_gdn_kcp, "chunk_gdn_det_kcp")
chunk_kda_det_kcp = _bind(_kcp.chunk_kda_kcp, "chunk_kda_det_kcp")
gdn_det_comm_bytes_kcp = _bind(_kcp.gdn_comm_bytes_kcp, "gdn_det_comm_bytes_kcp")
gdn_det_saved_bytes_kcp = _bind(_kcp.gdn_saved_bytes_kcp, "gdn_det_saved_bytes_kcp")
gdn_det_workspace_bytes_kcp = _bind(_kcp.gdn_workspace_bytes_kcp, "gdn_det_workspace_bytes_kcp")
partition_det_kcp = _bind(_kcp.partition_kcp, "partition_det_kcp")
