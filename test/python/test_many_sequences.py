"""Empty and short sequences cost no state, and their number changes no bit.

A caller who cannot count a row's sequences on the host passes one for each token, most of them
empty.
"""

import conv_gradients
import delta_rule_gradients as rule
import pytest
import recurrence
import torch
from harness import LIMITS, assert_all_same_bits, assert_same_bits, relative_error
from hopper import HOPPER, use_wgmma
from programs import BF16, F16, FUSED, before_activations, conv_ir, delta_rule_ir, without
from sweeps import emulator_sweep, sweep

STATES = ("initial_state", "d_final_state")
#: Around the sizes of chunks and of the leaves that are kept, and long enough to be cut.
LENGTHS = (1, 0, 200, 1, 31, 32, 0, 64, 3, 65)
TAIL, SIZE, CHANNELS = 70, 64, 320
CUT = "det, segment = 64"
#: More sequences than a GPU starts blocks for, so that some blocks take two in turn.
MANY = 560
on_each_schedule = pytest.mark.parametrize(
    ("device", "mode"), [("cpu", "det"), ("emu:sm_80", "det"), (HOPPER, CUT)]
)


@pytest.fixture
def gdn(gdn):
    return use_wgmma(gdn)


def with_empty_ones(inputs, count):
    edges = inputs["cu_seqlens"]
    return inputs | {"cu_seqlens": torch.cat([edges, edges[-1:].expand(count)])}


def rule_inputs(dtype, lengths, tail=0):
    inputs = rule.backward_inputs(dtype, lengths, tail=tail, sizes=(SIZE, SIZE))
    inputs = without(before_activations(inputs), *STATES)
    inputs["q"] += inputs["k"] / 2  # An orthogonal query takes a product that is not counted.
    return inputs


def conv_inputs(lengths, **shapes):
    inputs = conv_gradients.backward_inputs(BF16, lengths, channels=CHANNELS, **shapes)
    return without(inputs, *STATES)


def check(gdn, program, inputs, want, limit, device, most):
    """Thousands of empty sequences take a few bytes and instructions each, and change no bit.

    The workspace must stay below `most` bytes for each token.
    """
    got = gdn.run(program, inputs, device)
    reports = []
    for count in (2000, 4000):
        again = gdn.run(program, with_empty_ones(inputs, count), device)
        reports.append(gdn.report)
        if "<det" in program:
            assert_all_same_bits(again, got)
    for name in again:
        assert relative_error(again[name], want[name]) <= limit, name
    some, more = reports
    assert more["workspace_bytes"] - some["workspace_bytes"] <= 2000 * 24
    assert more["workspace_bytes"] <= most * (sum(LENGTHS) + TAIL)
    assert more["executed_flops"] == some["executed_flops"]
    if device != "cpu":
        added = more["emulator"]["warp_instructions"] - some["emulator"]["warp_instructions"]
        # They are checked, and each bisection takes a step more.
        assert added <= 2000 * 50
        assert more["tensor_core_flops"] == more["emulator"]["tensor_core_flops"]


@sweep(mode=["nondet, segment = 64"])
@pytest.mark.parametrize(
    ("device", "dtype", "mode"),
    [
        ("cpu", BF16, "det"),
        ("cpu", BF16, "nondet, segment = 64"),
        ("emu:sm_80", BF16, "det"),
        ("emu:sm_80", F16, "nondet, segment = 64"),
        (HOPPER, BF16, CUT),
    ],
    ids=str,
)
def test_the_delta_rule(gdn, device, dtype, mode):
    inputs = rule_inputs(dtype, LENGTHS, tail=TAIL)
    given = without(inputs, "d_output")
    half_a_state = 2 * SIZE * SIZE * 4 // 2
    program = delta_rule_ir(given, final_state=False, mode=mode, **FUSED)
    want = recurrence.delta_rule(**given, **FUSED)
    check(gdn, program, given, want, LIMITS[dtype], device, half_a_state)
    program = rule.backward_ir(inputs, mode=mode, **FUSED)
    want = rule.differentiate(inputs, **FUSED)
    check(gdn, program, inputs, want, rule.LIMITS[dtype][0], device, half_a_state)


@emulator_sweep(mode=["nondet"])
@pytest.mark.parametrize("mode", ["det", "nondet"])
def test_the_convolution(gdn, device, mode):
    """With few sequences every leaf is kept, and with many the short ones are found again."""
    inputs = conv_inputs(LENGTHS, tail=TAIL)
    given, half_a_leaf = without(inputs, "dy"), 5 * CHANNELS * 4 // 2
    program = conv_ir(given, silu=True, final_state=False, mode=mode)
    want = recurrence.conv(**given, silu=True)
    check(gdn, program, given, want, LIMITS[BF16], device, 80)
    program = conv_gradients.backward_ir(inputs, silu=True, mode=mode)
    want = conv_gradients.differentiate(inputs, silu=True)
    check(gdn, program, inputs, want, LIMITS[BF16], device, 8 * half_a_leaf)


@on_each_schedule
def test_the_delta_rule_with_a_sequence_for_each_token(gdn, device, mode):
    inputs = without(rule_inputs(BF16, [1] * MANY), "d_output")
    got = gdn.run(delta_rule_ir(inputs, final_state=False, mode=mode, **FUSED), inputs, device)
    want = recurrence.delta_rule(**inputs, **FUSED)
    assert relative_error(got["o"], want["o"]) <= LIMITS[BF16]


@emulator_sweep
@on_each_schedule
def test_its_backward_with_a_sequence_for_each_token(gdn, device, mode):
    count, few = MANY, 40
    inputs = rule_inputs(BF16, [1] * count)
    program = rule.backward_ir(inputs, mode=mode, **FUSED)
    got = gdn.run(program, inputs, device)
    assert gdn.report["workspace_bytes"] <= count * 2 * SIZE * SIZE * 4 // 4
    for part in (slice(few), slice(-few, None)):
        alone = {n: t[:, part] if t.dim() > 2 else t for n, t in inputs.items()}
        want = gdn.run(program, alone | {"cu_seqlens": inputs["cu_seqlens"][: few + 1]}, device)
        for name in ("d_q", "d_k", "d_v", "d_g", "d_beta"):
            assert_same_bits(got[name][:, part], want[name])


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "batch"])
def test_the_convolution_with_a_sequence_for_each_token(gdn, device, packed):
    inputs = conv_inputs([1] * 300, packed=packed)
    got = gdn.run(conv_gradients.backward_ir(inputs, silu=True), inputs, device)
    # A GPU also has the totals of up to 32 parts, which would hide the leaves.
    assert device != "cpu" or gdn.report["workspace_bytes"] <= 2 * inputs["x"].nbytes
    for name, want in conv_gradients.differentiate(inputs, silu=True).items():
        assert relative_error(got[name], want) <= LIMITS[BF16], name
