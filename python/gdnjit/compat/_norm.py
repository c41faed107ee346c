"""FLA's gated RMSNorm."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import det
from .._checks import Shapes, refuse


def rms_norm_gated(
    x: Tensor,
    g: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    activation: str = "swish",
    residual: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    eps: float = 1e-6,
) -> Tensor | tuple[Tensor, Tensor]:
    """(rms_norm(x + residual) * weight + bias) * activation(g), by `det.gated_rms_norm_det`.

    With `prenorm`, it also returns x + residual.
    """
    shapes = Shapes()
    shapes.check("x", x, None)
    shapes.check("g", g, None)
    if g.shape[-1:] == x.shape[-1:] and g.numel() == x.numel():
        g = g.reshape(x.shape)
    total, kept = x, torch.float32 if residual_in_fp32 else x.dtype
    if residual is not None:
        shapes.check("residual", residual, None)
        if residual.shape != x.shape:
            raise refuse("residual", f"must have the shape of 'x', {list(x.shape)}")
        total, kept = x.float() + residual, residual.dtype
    if weight is None:
        weight = x.new_ones(x.shape[-1:])
    y = det.gated_rms_norm_det(total if bias is None else total.float(), g, weight, eps, activation)
    if bias is not None:
        shapes.bind("D", x.shape[-1], "x")
        shapes.check("bias", bias, "D")
        activate = torch.sigmoid if activation == "sigmoid" else nn.functional.silu
        y = y + bias * activate(g.float())
    return (y.to(x.dtype), total.to(kept)) if prenorm else y.to(x.dtype)


class FusedRMSNormGated(nn.Module):
    """`rms_norm_gated` with its weight."""

    def __init__(
        self,
        hidden_size: int,
        elementwise_affine: bool = True,
        eps: float = 1e-5,
        activation: str = "swish",
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("silu", "swish", "sigmoid"):
            problem = f"must be 'silu', 'swish' or 'sigmoid', but is {activation!r}"
            raise refuse("activation", problem)
        self.hidden_size, self.elementwise_affine = hidden_size, elementwise_affine
        self.eps, self.activation = eps, activation
        ones = torch.ones(hidden_size, device=device, dtype=dtype)
        self.register_parameter("weight", nn.Parameter(ones) if elementwise_affine else None)
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            nn.init.ones_(self.weight)

    def extra_repr(self) -> str:
        return f"{self.hidden_size}, eps={self.eps}, activation={self.activation}"

    def forward(
        self,
        x: Tensor,
        g: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        options = (self.activation, residual, prenorm, residual_in_fp32, self.eps)
        return rms_norm_gated(x, g, self.weight, self.bias, *options)
