"""Seeded draws of shapes, lengths, strides, options and gates, against the float64 recurrences.

A seed fixes what a program is compiled for, and then draws several calls of it.
"""

import random

import pytest
import torch
from judge import CHUNK, FUSED, RECURRENT, check_conv, check_rule, spread, with_raw_gates
from programs import BF16, F16, F32, conv_inputs, delta_rule_inputs, without
from sweeps import sweep

#: A compile for the emulator takes seconds.
SEEDS = [(name, seed) for name in ("cpu", "cuda") for seed in range(9)]
SEEDS += [("emu", seed) for seed in (9, 10, 11)]
pytestmark = [
    pytest.mark.parametrize(("backend", "seed"), SEEDS, indirect=["backend"]),
    sweep(backend=["cpu", "emu"], seed=[*range(3, 10), 11]),
]

#: The mean of -g, from no decay to a state that no token outlives.
STRENGTHS = (0, 1e-3, 0.05, 1, 8, 200)


def draw_lengths(draw, packed):
    """The lengths, and the rows after them."""
    choices = (0, 1, 2, 15, 16, 17, 63, 64, 65, draw.randint(3, 140))
    if not packed:
        return [draw.choice(choices[2:])] * draw.randint(1, 2), 0
    lengths = [draw.randint(20, 70), *draw.choices(choices, k=draw.randint(0, 3))]
    draw.shuffle(lengths)
    return lengths, draw.choice((0, 0, 5))


def with_outer_strides(tensor, draw):
    """A view of a larger tensor, or of one whose first dimensions are in another order."""
    if tensor.dim() < 3:
        return tensor
    if draw.random() < 0.3:
        return tensor.transpose(0, 1).contiguous().transpose(0, 1)
    room = tensor.new_full([2 * size for size in tensor.shape], torch.nan)
    return room[tuple(slice(size, None) for size in tensor.shape)].copy_(tensor)


def rearrange(inputs, draw, scattered):
    return {
        name: spread(tensor) if name in scattered else with_outer_strides(tensor, draw)
        for name, tensor in inputs.items()
    }


def test_the_delta_rule(backend, seed, request):
    draw = random.Random(seed)
    dtype, packed = (F32, BF16, F16)[seed % 3], draw.random() < 0.6
    key_heads = draw.randint(1, 2)
    heads = (key_heads, key_heads * draw.randint(1, 3))
    sizes = (draw.choice((8, 16, 24, 33, 64)), draw.choice((7, 16, 40, 64)))
    if request.node.get_closest_marker("gpu") and request.config.getoption("schedule") == "wgmma":
        sizes = (64, 128)[seed % 2], (64, 128)[seed // 2 % 2]
    options = {name: True for name in (*FUSED, "state_v_first") if draw.random() < 0.5}
    absent = ["initial_state"] * (draw.random() < 0.3)
    scattered = draw.sample(["q", "k", "v", "g", "beta"], draw.randint(0, 2))

    for call, strength in enumerate(STRENGTHS):
        lengths, tail = draw_lengths(draw, packed)
        inputs = delta_rule_inputs(
            dtype, lengths, packed=packed, tail=tail, heads=heads, sizes=sizes
        )
        raw = with_raw_gates(inputs)
        # A few tokens that do not decay keep the gates' gradients away from zero.
        inputs["g"] *= 50 * strength * (torch.rand_like(inputs["g"]) < 0.8)
        if "use_gate_in_kernel" in options:
            inputs |= {name: raw[name] for name in ("g", "dt_bias")}
            inputs["A_log"] = torch.full_like(raw["A_log"], min(strength, 16) + 1e-4).log()
        if "use_beta_sigmoid_in_kernel" in options:
            inputs["beta"] = raw["beta"]
        if "use_qk_l2norm_in_kernel" in options:
            inputs["q"], inputs["k"] = 7 * inputs["q"], 0.3 * inputs["k"]
        if "state_v_first" in options:
            inputs["initial_state"] = inputs["initial_state"].mT.contiguous()
        inputs = rearrange(without(inputs, *absent), draw, scattered)
        scale = draw.choice((None, draw.uniform(0.05, 2)))
        check_rule(RECURRENT if call % 3 == 2 else CHUNK, inputs, scale=scale, **options)


def test_the_convolution(backend, seed):
    draw = random.Random(seed)
    dtype, packed, width = (F32, BF16, F16)[seed % 3], draw.random() < 0.6, draw.randint(2, 8)
    shapes = {"channels": draw.choice((1, 7, 32, 100)), "width": width}
    shapes["state_length"] = width - 1 + draw.choice((0, 1, 5))
    absent = [name for name in ("bias", "initial_state") if draw.random() < 0.3]
    scattered = draw.sample(["x", "weight", "initial_state"], draw.randint(0, 1))
    activation = draw.choice((None, "silu", "swish"))

    for _ in range(4):
        lengths, tail = draw_lengths(draw, packed)
        inputs = conv_inputs(dtype, lengths, packed=packed, tail=tail, **shapes)
        if draw.random() < 0.3:
            inputs["residual"] = torch.randn_like(inputs["x"])
        check_conv(rearrange(without(inputs, *absent), draw, scattered), activation=activation)
