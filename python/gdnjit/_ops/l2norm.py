"""The L2 norm, as tile programs: torch's own sums change their order with the number of rows."""

import functools
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import torch
from torch import Tensor

from .._launch import choose_device, launch
from .._native import TYPE_NAMES, library
from .registration import define_backward, define_forward

_FORWARD = "Tensor x, float eps, ScalarType output_dtype"


@functools.cache
def _compile(name: str, size: int, dtypes: tuple[Any, Any], device: str, schedule: str) -> Any:
    fields = {"size": str(size), "width": "16" if size <= 16 else "32" if size <= 32 else "64"}
    for role, dtype in zip(("input", "output"), dtypes, strict=True):
        is_wide = dtype == torch.float32
        fields[role] = TYPE_NAMES[dtype]
        fields[f"widen_{role}"] = "arith.bitcast" if is_wide else "arith.extf"
        fields[f"narrow_{role}"] = "arith.bitcast" if is_wide else "arith.truncf"
    template = Template((Path(__file__).parent / f"{name}.mlir").read_text())
    return library.compile(template.substitute(fields), device, schedule)["run"]


def _as_heads(tensor: Tensor) -> Tensor:
    """[rows, heads, size], which a slice of a fused projection can be without a copy."""
    tensor = tensor if tensor.stride(-1) == 1 else tensor.contiguous()
    return tensor.reshape(-1, tensor.shape[-2] if tensor.dim() > 2 else 1, tensor.shape[-1])


def _launch(name: str, arguments: Sequence[Any], result: Tensor, *d_output: Tensor) -> None:
    x, eps, dtype, *_, emulator = arguments
    if x.numel() > 0:
        run = _compile(name, x.shape[-1], (x.dtype, dtype), *choose_device(x, emulator))
        launch(run, emulator, (_as_heads(x), eps, *map(_as_heads, d_output)), [_as_heads(result)])


def _count(arguments: Sequence[Any]) -> int:
    """Only contractions count."""
    return 0


backward = define_backward(
    "l2norm_backward_det",
    _FORWARD,
    lambda arguments, results: _launch("l2norm_backward", arguments, results[0], arguments[3]),
    _count,
)
forward = define_forward(
    "l2norm_det",
    _FORWARD,
    lambda x, eps, dtype, emulator: [x.new_empty(x.shape, dtype=dtype)],
    lambda arguments, results: _launch("l2norm", arguments, results[0]),
    _count,
    backward,
)
