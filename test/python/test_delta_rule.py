"""gdn.chunk_gated_delta_rule on both back ends: options, shapes, lengths and numerical edges."""

import pytest
import recurrence
import torch
from harness import GPU_TARGETS, LIMITS, assert_same_bits, each_dtype, relative_error
from programs import (
    BF16,
    EDGE_LENGTHS,
    F16,
    F32,
    FUSED,
    PER_TOKEN,
    before_activations,
    delta_rule_inputs,
    delta_rule_ir,
    without,
)
from sweeps import emulator_sweep, sweep
from torch.nn import functional

# Lengths and packing


@each_dtype
def test_packed_edge_lengths(gdn, device, dtype):
    gdn.check_delta_rule(delta_rule_inputs(dtype, EDGE_LENGTHS), device)


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 63, 64, 65, 128, 257])
def test_batch_of_each_length(gdn, device, length):
    gdn.check_delta_rule(delta_rule_inputs(BF16, [length] * 3, packed=False), device)


def test_empty_batch(gdn, device):
    inputs = delta_rule_inputs(BF16, [5], packed=False)
    gdn.check_delta_rule({name: tensor[:0] for name, tensor in inputs.items()}, device)


@pytest.mark.parametrize("lengths", [(0, 70, 0, 0, 30, 0), (0, 0)], ids=["some", "all"])
def test_empty_sequences_hand_their_state_through(gdn, device, lengths):
    inputs = delta_rule_inputs(BF16, lengths)
    got = gdn.check_delta_rule(inputs, device)
    empty = torch.tensor(lengths) == 0
    assert_same_bits(got["final_state"][empty], inputs["initial_state"][empty])


@pytest.mark.parametrize("lengths", [(30, 60), (64,), (0,), ()], ids=str)
@pytest.mark.parametrize("tail", [10, 150])
def test_rows_after_the_last_boundary_give_zeros(gdn, device, lengths, tail):
    inputs = delta_rule_inputs(BF16, lengths, tail=tail)
    for name in inputs.keys() & PER_TOKEN:
        inputs[name][:, -tail:] = torch.nan
    assert not gdn.check_delta_rule(inputs, device)["o"][:, -tail:].any()


def test_many_short_sequences(gdn, device):
    gdn.check_delta_rule(delta_rule_inputs(BF16, [n % 4 for n in range(70)]), device)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_one_sequence_cannot_spoil_another(gdn, device, poison):
    inputs = delta_rule_inputs(BF16, (3, 60, 66, 40))
    clean = gdn.run(delta_rule_ir(inputs), inputs, device)
    for name in inputs.keys() & PER_TOKEN:
        inputs[name][:, 3:63] = poison
    inputs["initial_state"][1] = poison
    got = gdn.run(delta_rule_ir(inputs), inputs, device)
    assert got["o"][:, 3:63].isnan().all()
    others = [*range(3), *range(63, 169)]
    assert_same_bits(got["o"][:, others], clean["o"][:, others])
    assert_same_bits(got["final_state"][[0, 2, 3]], clean["final_state"][[0, 2, 3]])


@pytest.mark.parametrize("name", ["k", "v", "g", "beta"])
def test_a_nan_reaches_later_tokens_and_no_earlier_chunk(gdn, device, name):
    inputs = delta_rule_inputs(BF16, [200])
    clean = gdn.run(delta_rule_ir(inputs), inputs, device)
    inputs[name][:, 70] = torch.nan
    got = gdn.run(delta_rule_ir(inputs), inputs, device)
    assert_same_bits(got["o"][:, :64], clean["o"][:, :64])
    assert got["o"][:, 70:].isnan().all()
    assert got["final_state"].isnan().all()


def test_more_than_65535_sequence_heads(gdn):
    count = 2100
    inputs = delta_rule_inputs(BF16, [1] * count, heads=(16, 32), sizes=(16, 16))
    inputs = without(inputs, "initial_state")
    got = gdn.run(delta_rule_ir(inputs, final_state=False), inputs)["o"]
    # One token on a zero state gives scale * beta * (q . k) * v.
    q, k, v, beta = (inputs[name].double() for name in ("q", "k", "v", "beta"))
    want = (16**-0.5 * beta * (q * k).sum(3).repeat_interleave(2, dim=2)).unsqueeze(3) * v
    assert relative_error(got, want) <= LIMITS[BF16]
    assert relative_error(got[:, -1], want[:, -1]) <= LIMITS[BF16]


# Options


def test_no_optional_operand_or_result(gdn, device):
    inputs = without(delta_rule_inputs(F16, [70, 70], packed=False), "initial_state")
    gdn.check_delta_rule(inputs, device, final_state=False)


@each_dtype
@emulator_sweep(dtype=[F16, F32])
def test_all_activations_fused(gdn, device, dtype):
    inputs = before_activations(delta_rule_inputs(dtype, (70, 1, 64)))
    inputs["g"][0, 5] = 100  # log(1 + exp(x)) would overflow in f32.
    inputs["q"][0, 9] = inputs["k"][0, 9] = 0  # Only the 1e-6 keeps this norm finite.
    gdn.check_delta_rule(inputs, device, **FUSED)


def test_gate_without_bias_and_beta_up_to_two(gdn, device):
    inputs = without(before_activations(delta_rule_inputs(F32, (70, 30))), "dt_bias")
    gdn.check_delta_rule(inputs, device, **FUSED, allow_neg_eigval=True)


@pytest.mark.parametrize("fused", ["qk_l2norm", "beta_sigmoid", "a_log"])
def test_one_activation_alone(gdn, fused):
    inputs = delta_rule_inputs(F32, (70, 30))
    raw = before_activations(inputs)
    names = {"qk_l2norm": ("q", "k"), "beta_sigmoid": ("beta",), "a_log": ("g", "a_log", "dt_bias")}
    inputs |= {name: raw[name] for name in names[fused]}
    gdn.check_delta_rule(inputs, "cpu", **{name: name == fused for name in FUSED})


def test_scale_and_state_v_first_and_i64_boundaries(gdn, device):
    inputs = delta_rule_inputs(F16, (70, 0, 30), sizes=(64, 128))
    inputs["initial_state"] = inputs["initial_state"].mT
    inputs["cu_seqlens"] = inputs["cu_seqlens"].long()
    gdn.check_delta_rule(inputs | {"scale": torch.tensor(0.7)}, device, state_v_first=True)


def test_each_operand_has_its_own_type(gdn, device):
    inputs = before_activations(delta_rule_inputs(F32, (70, 30)))
    types = {"g": BF16, "beta": F16, "a_log": BF16, "dt_bias": F16, "initial_state": BF16}
    inputs |= {name: inputs[name].to(dtype) for name, dtype in types.items()}
    # At the limit for f32: nothing may be rounded through the narrow types.
    gdn.check_delta_rule(inputs, device, **FUSED)


def test_nondet_is_as_accurate(gdn, device):
    gdn.check_delta_rule(delta_rule_inputs(BF16, (70, 30)), device, mode="nondet")


@pytest.mark.parametrize(
    ("device", "schedule"),
    [
        ("cpu", "simd, chunk = 32, slice = 16, stages = 1"),
        ("emu:sm_80", "mma, chunk = 16, slice = 16, stages = 1"),
        ("emu:sm_80", "mma, chunk = 32, slice = 32, stages = 3"),
    ],
)
def test_a_schedule_of_the_authors_own(gdn, device, schedule):
    inputs = delta_rule_inputs(BF16, EDGE_LENGTHS)
    gdn.check_delta_rule(inputs, device, schedule=f"#gdn.schedule<{schedule}>")


# Shapes and targets


@pytest.mark.parametrize(
    ("dtype", "heads", "sizes"),
    [
        (F16, (2, 6), (48, 80)),
        (BF16, (1, 1), (100, 60)),
        (F32, (1, 3), (7, 3)),
        (F16, (3, 3), (1, 1)),
        (BF16, (1, 2), (64, 64)),
        (F16, (1, 1), (128, 128)),
        (BF16, (1, 1), (256, 256)),
        (F16, (1, 1), (33, 255)),
        (F32, (1, 1), (255, 129)),
    ],
    ids=lambda value: str(value).removeprefix("torch."),
)
@emulator_sweep(sizes=[(100, 60), (1, 1), (64, 64), (128, 128), (256, 256), (255, 129)])
def test_head_shapes(gdn, device, dtype, heads, sizes):
    gdn.check_delta_rule(delta_rule_inputs(dtype, (67, 5), heads=heads, sizes=sizes), device)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_every_gpu_target(gdn, target):
    inputs = delta_rule_inputs(BF16, (0, 1, 63, 64, 65, 130), tail=3, sizes=(128, 128))
    gdn.check_delta_rule(before_activations(inputs), f"emu:{target}", **FUSED)
    assert gdn.report["emulator"]["tensor_core_flops"] > 0


@pytest.mark.parametrize("dtype", [BF16, F32], ids=["bf16", "f32"])
@sweep(dtype=[F32])
def test_the_largest_heads_fit_a_small_shared_memory(gdn, dtype):
    inputs = delta_rule_inputs(dtype, [70], heads=(1, 1), sizes=(256, 256))
    gdn.check_delta_rule(inputs, "emu:sm_86")


# Numerical edges


@each_dtype
def test_strong_and_weak_gates_in_one_chunk(gdn, device, dtype):
    inputs = delta_rule_inputs(dtype, [150])
    inputs["g"][0, ::3, 0] = -30
    # After these, one f32 holds the running sum too coarsely for the weak gates that follow.
    inputs["g"][0, torch.arange(150) % 64 < 45, 1] = -99.3
    gdn.check_delta_rule(inputs, device)


@each_dtype
@pytest.mark.parametrize("gate", [-1e9, -torch.inf])
def test_a_saturated_gate_resets_the_state(gdn, device, dtype, gate):
    inputs = delta_rule_inputs(dtype, [140])
    inputs["g"][0, [0, 10, 63, 64, 100]] = gate
    got = gdn.check_delta_rule(inputs, device)
    rest = {name: inputs[name][:, 100:] for name in inputs.keys() & PER_TOKEN}
    assert relative_error(got["o"][:, 100:], recurrence.delta_rule(**rest)["o"]) <= LIMITS[dtype]


@pytest.mark.parametrize("dtype", [F16, F32], ids=["f16", "f32"])
def test_nearly_equal_keys(gdn, device, dtype):
    """The matrix to invert is then nearly all ones, which a power series cannot take."""
    inputs = delta_rule_inputs(dtype, [128])
    keys = torch.randn(inputs["k"].shape[3]) + 0.05 * torch.randn(inputs["k"].shape)
    inputs["k"] = functional.normalize(keys, dim=3).to(dtype)
    inputs["beta"].fill_(0.97)
    inputs["g"] /= 40
    gdn.check_delta_rule(inputs, device)


def test_an_f16_program_may_hold_a_state_beyond_65504(gdn, device):
    inputs = delta_rule_inputs(F16, [130])
    for name, factor in {"initial_state": 1e5, "q": 0.1, "beta": 0.05, "g": 0.02}.items():
        inputs[name] *= factor
    assert gdn.check_delta_rule(inputs, device)["final_state"].abs().max() > 65504


def test_an_f16_program_keeps_a_tiny_state(gdn, device):
    inputs = delta_rule_inputs(F16, [130])
    inputs["initial_state"] *= 1e-9
    inputs["v"].zero_()
    got = gdn.run(delta_rule_ir(inputs), inputs, device)
    want = recurrence.delta_rule(**inputs)
    assert relative_error(got["final_state"], want["final_state"]) <= LIMITS[F16]


def test_an_f16_output_that_overflows_is_infinite(gdn, device):
    inputs = delta_rule_inputs(F16, [8])
    inputs["initial_state"] *= 1e7
    want = recurrence.delta_rule(**inputs)["o"]
    got = gdn.run(delta_rule_ir(inputs), inputs, device)["o"]
    beyond = want.abs() > 1e5
    assert beyond.any()
    assert torch.equal(got[beyond].double(), want[beyond].sign() * torch.inf)


def test_a_long_sequence_with_no_decay_does_not_drift(gdn):
    inputs = delta_rule_inputs(F32, [4000])
    inputs["g"].zero_()
    gdn.check_delta_rule(inputs, "cpu")
