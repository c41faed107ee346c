"""An assertion on the device that no compiler drops.

Before torch 2.9, Inductor replaces `torch._assert_async` with nothing. So graphs get it there
within an operator of ours, which is marked as having an effect.
"""

import torch
from torch import Tensor

_IS_DROPPED = torch.__version__ < "2.9"

if _IS_DROPPED:
    from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

    _library = torch.library.Library("gdnjit", "FRAGMENT")
    _library.define("assert_async(Tensor holds, str message) -> ()")
    _library.impl("assert_async", torch._assert_async, "CompositeExplicitAutograd")
    torch.library.register_fake("gdnjit::assert_async", lambda holds, message: None, lib=_library)
    _register_effectful_op(torch.ops.gdnjit.assert_async.default, _EffectType.ORDERED)
    # A graph without gradients would else lose all its effects as dead code.
    torch.fx.node.has_side_effect(torch.ops.prims._sink_tokens.default)


def assert_async(holds: Tensor, message: str) -> None:
    if _IS_DROPPED and torch.compiler.is_compiling():
        torch.ops.gdnjit.assert_async.default(holds, message)
    else:
        torch._assert_async(holds, message)
