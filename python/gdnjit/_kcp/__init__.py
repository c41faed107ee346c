"""Context parallelism: a packed batch that is split over the ranks of a process group.

It is written once for both modes, and docs/context-parallel.md describes the method.

    spans, partition     who holds which tokens, and who computes them
    route, *_plans       which rows one rank sends and receives
    context              a rank's plans, once all ranks agree
    worker               memory, collectives and launches, or only their bytes
    stamp, sketch        whether a message, or what was kept of one, belongs to this call
    conv, rule           a rank's part in a forward and a backward
    heads                the rule's way for documents that are not cut into segments
    fetch, attention     rows with autograd, and a hybrid model's softmax attention on them
    *_entries, handle    arguments, autograd and checkpointing
"""

from .context import ContextDetKcp, ContextKcp, build_context_kcp
from .conv_entries import (
    causal_conv1d_comm_bytes_kcp,
    causal_conv1d_kcp,
    causal_conv1d_multi_kcp,
    causal_conv1d_workspace_bytes_kcp,
)
from .handle import RecomputeHandleDetKcp, RecomputeHandleKcp
from .partition import PartitionDetKcp, PartitionKcp, partition_kcp
from .rule_entries import (
    SavedDetKcp,
    SavedKcp,
    chunk_gdn_bwd_kcp,
    chunk_gdn_fwd_kcp,
    chunk_gdn_kcp,
    chunk_kda_kcp,
    gdn_comm_bytes_kcp,
    gdn_saved_bytes_kcp,
    gdn_workspace_bytes_kcp,
)
from .worker import WorkspaceDetKcp, WorkspaceKcp

__all__ = [
    "ContextDetKcp",
    "ContextKcp",
    "PartitionDetKcp",
    "PartitionKcp",
    "RecomputeHandleDetKcp",
    "RecomputeHandleKcp",
    "SavedDetKcp",
    "SavedKcp",
    "WorkspaceDetKcp",
    "WorkspaceKcp",
    "build_context_kcp",
    "causal_conv1d_comm_bytes_kcp",
    "causal_conv1d_kcp",
    "causal_conv1d_multi_kcp",
    "causal_conv1d_workspace_bytes_kcp",
    "chunk_gdn_bwd_kcp",
    "chunk_gdn_fwd_kcp",
    "chunk_gdn_kcp",
    "chunk_kda_kcp",
    "gdn_comm_bytes_kcp",
    "gdn_saved_bytes_kcp",
    "gdn_workspace_bytes_kcp",
    "partition_kcp",
]
