"""What the entries of the convolution and of the delta rule have in common."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from .._checks import refuse
from .._modes import Mode, check_mode
from .context import CONTEXTS, Context
from .handle import HANDLES
from .worker import WORKSPACES, describe

_P = ParamSpec("_P")
_R = TypeVar("_R")


def outside_graphs(entry: Callable[_P, _R]) -> Callable[_P, _R]:
    """Breaks the graph of torch.compile, whose `disable` is too slow to import for everyone."""

    @functools.wraps(entry)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        run = torch.compiler.disable(entry) if torch.compiler.is_compiling() else entry
        return run(*args, **kwargs)

    return call


def check_objects(mode: Mode, ctx: Any, handle: Any = None, workspace: Any = None) -> None:
    check_mode(mode, "ctx", ctx, CONTEXTS)
    if handle is not None:
        check_mode(mode, "recompute_handle", handle, HANDLES)
    if workspace is not None:
        check_mode(mode, "workspace", workspace, WORKSPACES)


def check_has_data(name: str, tensor: Tensor) -> None:
    if tensor.is_meta:
        raise refuse(name, "is a meta tensor, which only the byte queries take")


def is_last_backward() -> bool:
    """Whether this is within autograd's backward, and that does not retain its graph."""
    return not torch._C._autograd._get_current_graph_task_keep_graph()


def end_backward(node: Any, kind: str) -> None:
    """As with its saved tensors, a loss that is kept must not keep a node's context and memory."""
    if is_last_backward():
        if node.call.handle:
            node.call.handle._drop(kind)
        del node.call


def sign(ctx: Context, arguments: Any) -> Hashable:
    """Equal for two calls only if what one has received could serve the other."""
    return ctx.digest, ctx.rank, ctx.device, describe(arguments)
