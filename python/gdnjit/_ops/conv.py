"""The causal convolution, its backward, and its update in place."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._launch import ask, launch, runs_gpu_code
from .._modes import Mode
from .._native import kernels
from .counting import count_token_flops, count_tokens
from .registration import (
    allocate_like,
    define_backward,
    define_for_each_mode,
    define_forward,
    define_update,
)

# lib/Python/Operators.cpp reads the arguments in this order, but never sees `seq_idx`.
# A `state_length` of zero asks for no final state.
_FORWARD = (
    "Tensor x, Tensor weight, Tensor? bias, Tensor? initial_state, Tensor? cu_seqlens, "
    "Tensor? seq_idx, bool silu, int state_length"
)
_UPDATE = (
    "Tensor x, Tensor weight, Tensor? bias, Tensor(a!) pool, Tensor? cu_seqlens, bool silu, "
    "Tensor? slots, Tensor? positions"
)


class _Samples:
    """The runs of equal values in `seq_idx` [B, T], as the sequences of one packed row."""

    def __init__(self, seq_idx: Tensor, emulator: str) -> None:
        starts = torch.ones_like(seq_idx, dtype=torch.bool, memory_format=torch.contiguous_format)
        starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
        numbers = starts.flatten().cumsum(0)
        self.padding: Tensor | None = (seq_idx < 0).reshape(1, -1, 1)
        count = len(numbers)
        # To count the runs a GPU would have to be waited for, so it gets room for one a token,
        # and so does the emulator that stands in for it. Those left over are empty.
        self.are_counted = not runs_gpu_code(seq_idx, emulator)
        if self.are_counted:
            count = int(starts.sum())
            self.padding = self.padding if self.padding.any() else None
        firsts = torch.arange(1, count + 2, device=seq_idx.device)
        self.cu_seqlens = torch.searchsorted(numbers, firsts)

    @staticmethod
    def pack(tokens: Tensor) -> Tensor:
        return tokens.flatten(0, 1)[None]

    def pack_without_padding(self, tokens: Tensor) -> Tensor:
        packed = self.pack(tokens)
        return packed if self.padding is None else packed.masked_fill(self.padding, 0)


def _allocate(x: Tensor, weight: Tensor, bias: Any, state: Any, *rest: Any) -> list[Tensor]:
    cu_seqlens, _, _, state_length, _ = rest
    batch, _, channels = x.shape
    if not state_length:
        return [allocate_like(x)]
    count = batch if cu_seqlens is None else cu_seqlens.shape[0] - 1
    like = x if state is None else state
    return [allocate_like(x), like.new_empty((count, channels, state_length))]


def _run_forward(mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    x, weight, bias, state, cu_seqlens, seq_idx, silu, state_length, emulator = arguments
    if seq_idx is None:
        inputs = (x, weight, bias, state, cu_seqlens, silu, state_length)
        launch(kernels[mode].causal_conv1d, emulator, inputs, results)
        return
    samples = _Samples(seq_idx, emulator)
    y = samples.pack(results[0])
    inputs = (samples.pack(x), weight, bias, None, samples.cu_seqlens, silu, 0)
    launch(kernels[mode].causal_conv1d, emulator, inputs, [y])
    if samples.padding is not None:
        y.masked_fill_(samples.padding, 0)


def _run_backward(mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    x, weight, bias, state, cu_seqlens, seq_idx, silu, state_length, *rest = arguments
    dy, d_state, wanted, emulator = rest
    kernel, limbs = kernels[mode].causal_conv1d_backward, False
    if seq_idx is None:
        inputs = (x, weight, bias, state, cu_seqlens, silu, state_length, dy, d_state, *wanted[:4])
        launch(kernel, emulator, (*inputs, limbs), results)
        return

    samples = _Samples(seq_idx, emulator)
    # A zero gradient would not keep a NaN in the padding from that of the weight.
    x, dy = samples.pack_without_padding(x), samples.pack_without_padding(dy)
    dx = [samples.pack(results[0])] if wanted[0] else []
    d_filter = results[len(dx) :]

    def run(channels: slice, wants: Sequence[bool], gradients: list[Tensor]) -> None:
        if gradients:
            inputs = (x[..., channels], weight[channels], None if bias is None else bias[channels])
            rest = (None, samples.cu_seqlens, silu, 0, dy[..., channels], None, *wants, False)
            launch(kernel, emulator, (*inputs, *rest, limbs), gradients)

    # The exact sum takes W + 1 floats for each channel and sequence, empty or not. So
    # where there is a sequence for each token, the channels take turns in a smaller workspace.
    channels = x.shape[2]
    fits = samples.are_counted or mode == "nondet"
    turns = 1 if fits or channels % 8 else math.gcd(channels // 8, 8)
    if turns == 1:
        run(slice(None), wanted[:3], dx + d_filter)
        return
    run(slice(None), (True, False, False), dx)
    for first in range(0, channels, channels // turns):
        part = slice(first, first + channels // turns)
        run(part, (False, *wanted[1:3]), [gradient[part] for gradient in d_filter])


def _run_update(mode: Mode, arguments: Sequence[Any], results: list[Tensor]) -> None:
    launch(kernels[mode].causal_conv1d_update, arguments[-1], arguments[:-1], results)


def _count(name: str, arguments: Sequence[Any], *more_inputs: Any) -> Any:
    x, weight, bias, state, cu_seqlens, seq_idx, silu, state_length = arguments[:8]
    inputs = (x, weight, bias, state, cu_seqlens, silu, state_length, *more_inputs)
    return count_token_flops(name, inputs) * count_tokens(x, cu_seqlens, seq_idx=seq_idx)


def _count_backward(arguments: Sequence[Any]) -> Any:
    dy, d_state, wanted = arguments[8:11]
    return _count("causal_conv1d_backward", arguments, dy, d_state, *wanted[:4], False)


def _count_update(arguments: Sequence[Any]) -> Any:
    tokens = count_tokens(arguments[0], arguments[4], slots=arguments[6])
    return count_token_flops("causal_conv1d_update", arguments[:-1]) * tokens


def count_workspace_bytes(
    mode: Mode,
    inputs: Sequence[Any],
    silu: bool,
    state_length: int,
    emulator: str,
    with_backward: bool,
) -> int:
    """`inputs` are the tensors before `seq_idx`. The backward gives every gradient."""
    arguments = (*inputs, silu, state_length)
    needed = ask(kernels[mode].causal_conv1d, emulator, arguments)
    if not with_backward:
        return needed
    dy, d_state, *_ = *_allocate(*inputs, None, silu, state_length, emulator), None
    arguments = (*arguments, dy, d_state, *(tensor is not None for tensor in inputs[:4]))
    return max(needed, ask(kernels[mode].causal_conv1d_backward, emulator, (*arguments, False)))


backward = define_for_each_mode(
    "causal_conv1d_backward",
    lambda _, name, run: define_backward(name, _FORWARD, run, _count_backward),
    _run_backward,
)
forward = define_for_each_mode(
    "causal_conv1d",
    lambda mode, name, run: define_forward(
        name, _FORWARD, _allocate, run, partial(_count, "causal_conv1d"), backward[mode]
    ),
    _run_forward,
)
update = define_for_each_mode(
    "causal_conv1d_update",
    lambda _, name, run: define_update(name, _UPDATE, 0, run, _count_update),
    _run_update,
)
