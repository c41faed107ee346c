"""The operators of `gdnjit.det`, as accurate, but with no promise about bits.

An entry that computes requires `deterministic=False`, and raises RuntimeError under
`torch.use_deterministic_algorithms(True)`.
"""

from .. import _kcp
from .._entries import conv as _conv
from .._entries import delta_rule as _delta_rule
from .._entries import kda as _kda
from .._entries import norm as _norm
from .._kcp import ContextKcp, PartitionKcp, RecomputeHandleKcp, SavedKcp, WorkspaceKcp
from .._modes import bind_nondet as _bind
from .._modes import bind_nondet_query as _bind_query

__all__ = [
    "ContextKcp",
    "PartitionKcp",
    "RecomputeHandleKcp",
    "SavedKcp",
    "WorkspaceKcp",
    "build_context_kcp",
    "causal_conv1d",
    "causal_conv1d_comm_bytes_kcp",
    "causal_conv1d_kcp",
    "causal_conv1d_multi_kcp",
    "causal_conv1d_update",
    "causal_conv1d_workspace_bytes",
    "causal_conv1d_workspace_bytes_kcp",
    "chunk_gated_delta_rule",
    "chunk_gdn_bwd_kcp",
    "chunk_gdn_fwd_kcp",
    "chunk_gdn_kcp",
    "chunk_kda",
    "chunk_kda_kcp",
    "gated_rms_norm",
    "gdn_comm_bytes_kcp",
    "gdn_saved_bytes_kcp",
    "gdn_workspace_bytes_kcp",
    "partition_kcp",
    "recurrent_gated_delta_rule",
    "recurrent_kda",
]

causal_conv1d = _bind(_conv.causal_conv1d)
causal_conv1d_workspace_bytes = _bind_query(_conv.causal_conv1d_workspace_bytes)
causal_conv1d_update = _bind(_conv.causal_conv1d_update)
chunk_gated_delta_rule = _bind(_delta_rule.chunk_gated_delta_rule)
chunk_kda = _bind(_kda.chunk_kda)
gated_rms_norm = _bind(_norm.gated_rms_norm)
recurrent_gated_delta_rule = _bind(_delta_rule.recurrent_gated_delta_rule)
recurrent_kda = _bind(_kda.recurrent_kda)

build_context_kcp = _bind_query(_kcp.build_context_kcp)
causal_conv1d_comm_bytes_kcp = _bind_query(_kcp.causal_conv1d_comm_bytes_kcp)
causal_conv1d_kcp = _bind(_kcp.causal_conv1d_kcp)
causal_conv1d_multi_kcp = _bind(_kcp.causal_conv1d_multi_kcp)
causal_conv1d_workspace_bytes_kcp = _bind_query(_kcp.causal_conv1d_workspace_bytes_kcp)
chunk_gdn_bwd_kcp = _bind(_kcp.chunk_gdn_bwd_kcp)
chunk_gdn_fwd_kcp = _bind(_kcp.chunk_gdn_fwd_kcp)
chunk_gdn_kcp = _bind(_kcp.chunk_gdn_kcp)
chunk_kda_kcp = _bind(_kcp.chunk_kda_kcp)
gdn_comm_bytes_kcp = _bind_query(_kcp.gdn_comm_bytes_kcp)
gdn_saved_bytes_kcp = _bind_query(_kcp.gdn_saved_bytes_kcp)
gdn_workspace_bytes_kcp = _bind_query(_kcp.gdn_workspace_bytes_kcp)
partition_kcp = _bind_query(_kcp.partition_kcp)
