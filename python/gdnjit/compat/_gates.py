"""FLA's gates as functions of their own, in torch. The delta rules can also fuse them."""

from typing import Any

import torch
from torch import Tensor

from .._checks import Shapes, refuse, to_number


def fused_gdn_gate(
    g: Tensor,
    A_log: Tensor,
    dt_bias: Tensor | None = None,
    output_dtype: torch.dtype = torch.float32,
) -> Tensor:
    """-exp(A_log) * softplus(g + dt_bias) in float32, for `g` [..., H]."""
    shapes = Shapes()
    shapes.check("g", g, None)
    if g.dim() == 0:
        raise refuse("g", "must have the shape [..., H]")
    rate = _as_shape("A_log", A_log, g.shape[-1:], shapes).exp()
    x = g.float() if dt_bias is None else g + _as_shape("dt_bias", dt_bias, g.shape[-1:], shapes)
    return (-rate * torch.nn.functional.softplus(x)).to(output_dtype)


def fused_kda_gate(
    g: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | int | None = None,
    lower_bound: float | None = None,
    output_dtype: torch.dtype = torch.float32,
    *,
    g_bias: Tensor | None = None,
) -> Tensor:
    """-exp(A_log) * softplus(g + dt_bias) in float32, for `g` [..., H, K].

    With `lower_bound`, it is lower_bound * sigmoid(exp(A_log) * (g + dt_bias)). Kimi Linear's own
    code calls an earlier form, with `g` [..., H * K], K in the place of `dt_bias`, and `g_bias`.
    """
    shapes = Shapes()
    shapes.check("g", g, None)
    if isinstance(dt_bias, int):
        if dt_bias < 1 or g.dim() == 0 or g.shape[-1] % dt_bias:
            raise refuse("g", f"must have the shape [..., H * K] with K = {dt_bias}")
        g, dt_bias = torch.unflatten(g, -1, (-1, dt_bias)), g_bias
    elif g_bias is not None:
        raise refuse("g_bias", "needs the size of a head as the third argument; use 'dt_bias'")
    if g.dim() < 2:
        raise refuse("g", "must have the shape [..., H, K]")
    rate = 1 if A_log is None else _as_shape("A_log", A_log, (g.shape[-2], 1), shapes).exp()
    x = g.float() if dt_bias is None else g + _as_shape("dt_bias", dt_bias, g.shape[-2:], shapes)
    if lower_bound is None:
        return (-rate * torch.nn.functional.softplus(x)).to(output_dtype)
    if not to_number("lower_bound", lower_bound) < 0:
        raise refuse("lower_bound", f"must be negative, but is {lower_bound}")
    return (lower_bound * torch.sigmoid(rate * x)).to(output_dtype)


def fused_beta_sigmoid(x: Tensor, scale: float = 1.0) -> Tensor:
    """scale * sigmoid(x), in float32."""
    Shapes().check("x", x, None)
    return scale * torch.sigmoid(x.float())


def _as_shape(name: str, parameter: Any, shape: tuple[int, ...], shapes: Shapes) -> Tensor:
    """Models keep these flat, or with dimensions of size 1 around them."""
    shapes.check(name, parameter, None)
    sizes, count = [size for size in parameter.shape if size != 1], torch.Size(shape).numel()
    if parameter.numel() != count or (len(sizes) > 1 and sizes != list(shape)):
        raise refuse(name, f"must have {count} values, but has the shape {list(parameter.shape)}")
    return parameter.float().reshape(shape)
