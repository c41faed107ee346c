"""The entries of the norms along the last dimension."""

from typing import Any

import torch
from torch import Tensor

from .._checks import FLOATS, Shapes, refuse, to_number
from .._modes import Mode
from .._ops.registration import Operator

_GATED = Operator.define("gated_rms_norm")
_L2NORM = Operator.define("l2norm")
#: For a result that nothing else holds. Autograd would forbid some changes in place to a view.
_with_shape = torch.ops.aten._unsafe_view.default


def gated_rms_norm(
    mode: Mode,
    /,
    x: Tensor,
    gate: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    activation: str = "silu",
) -> Tensor:
    """The RMS norm over the last dimension, times a weight and an activated gate.

        y = x / sqrt(mean(x ** 2) + eps) * weight * activation(gate)

    It is computed in float32 and rounded once, and only the inputs are saved for the backward.
    With `det`, a row's bits depend on that row alone. The gradient of `weight` is an exact sum over
    the rows, so it depends on neither their order nor the shape that holds them.

    Args:
        x, gate: [..., D], of one shape. Their types and that of `weight` [D] may all differ.
        activation: "silu", "swish" or "sigmoid".

    Returns:
        y, which is like x.
    """
    if not isinstance(activation, str) or activation not in ("silu", "swish", "sigmoid"):
        raise refuse("activation", f"must be 'silu', 'swish' or 'sigmoid', but is {activation!r}")
    shapes = _check_rows(x=x, gate=gate)
    options = {"eps": to_number("eps", eps), "sigmoid": activation == "sigmoid"}
    try:
        arguments = {"x": _as_rows(x), "gate": _as_rows(gate), "weight": weight, **options}
        return _with_shape(_GATED[mode].call(arguments)[0], x.shape)
    except Exception:
        shapes.bind("D", x.shape[-1], "x")
        _GATED[mode].signature.check_limit(shapes, "D")
        _GATED[mode].signature.explain({"weight": weight}, shapes)
        raise


def l2norm(mode: Mode, x: Tensor, eps: float, output_dtype: torch.dtype | None) -> Tensor:
    _check_rows(x=x)
    if output_dtype is not None and output_dtype not in FLOATS:
        raise refuse("output_dtype", f"must be one of {FLOATS}, but is {output_dtype}")
    eps, dtype = to_number("eps", eps), output_dtype or x.dtype
    if x.shape[-1] == 0:
        return x.to(dtype, copy=True)
    return _with_shape(_L2NORM[mode].call({"x": _as_rows(x), "eps": eps, "y": dtype})[0], x.shape)


def _check_rows(**tensors: Any) -> Shapes:
    """They have one shape, of any rank."""
    shapes, (first, model) = Shapes(), next(iter(tensors.items()))
    for name, tensor in tensors.items():
        shapes.check(name, tensor, None)
        if tensor.dim() == 0:
            raise refuse(name, "must have at least one dimension")
        if tensor.shape != model.shape:
            expected = f"the shape of '{first}', {list(model.shape)}"
            raise refuse(name, f"must have {expected}, but has {list(tensor.shape)}")
    return shapes


def _as_rows(tensor: Tensor) -> Tensor:
    """[B, T, 1, D], which a slice of a fused projection can be without a copy.

    The ops compile for each H, so T takes the dimension before the last, which may be a length.
    """
    rows = tensor.flatten(0, -3) if tensor.dim() > 2 else tensor.reshape(1, -1, tensor.shape[-1])
    return rows.unsqueeze(2)
