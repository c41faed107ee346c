"""gdn.gated_delta_rule_backward on both back ends, against float64 autograd."""

import pytest
import torch
from delta_rule_gradients import (
    LIMITS,
    PER_TOKEN,
    REQUIRED,
    backward_inputs,
    backward_ir,
    check_backward,
    differentiate,
)
from harness import assert_same_bits, each_dtype, relative_error
from programs import BF16, EDGE_LENGTHS, F16, F32, FUSED, before_activations, without
from sweeps import emulator_sweep, sweep
from torch.nn import functional

# Lengths and packing


@each_dtype
def test_packed_edge_lengths(gdn, device, dtype):
    inputs = backward_inputs(dtype, EDGE_LENGTHS)
    got = check_backward(gdn, inputs, device)
    empty = torch.tensor(EDGE_LENGTHS) == 0
    assert_same_bits(got["d_initial_state"][empty], inputs["d_final_state"][empty])


@pytest.mark.parametrize("length", [0, 1, 32, 33, 64, 97, 200])
def test_batch_of_each_length(gdn, device, length):
    inputs = backward_inputs(BF16, [length] * 3, packed=False, heads=(2, 2))
    check_backward(gdn, without(inputs, "d_final_state"), device)


@pytest.mark.parametrize("heads", [(1, 2), (2, 2)], ids=str)
@pytest.mark.parametrize("lengths", [(30, 60), (0,), ()], ids=str)
@emulator_sweep(heads=[(2, 2)])
def test_rows_after_the_last_boundary_get_zeros(gdn, device, lengths, heads):
    inputs = before_activations(backward_inputs(BF16, lengths, tail=80, heads=heads))
    want = differentiate(inputs, **FUSED)
    for name in PER_TOKEN:
        inputs[name][:, -80:] = torch.nan
    got = gdn.run(backward_ir(inputs, **FUSED), inputs, device)
    for name in want:
        assert relative_error(got[name], want[name]) <= LIMITS[BF16][0], name
    assert not any(got[f"d_{name}"][:, -80:].any() for name in REQUIRED)


def test_one_sequence_cannot_spoil_another(gdn, device):
    inputs = backward_inputs(BF16, (3, 60, 66, 40))
    clean = gdn.run(backward_ir(inputs), inputs, device)
    for name in PER_TOKEN:
        inputs[name][:, 3:63] = torch.nan
    inputs["initial_state"][1] = inputs["d_final_state"][1] = torch.inf
    got = gdn.run(backward_ir(inputs), inputs, device)
    others = [*range(3), *range(63, 169)]
    for name in REQUIRED:
        assert got[f"d_{name}"][:, 3:63].isnan().all()
        assert_same_bits(got[f"d_{name}"][:, others], clean[f"d_{name}"][:, others])
    assert_same_bits(got["d_initial_state"][[0, 2, 3]], clean["d_initial_state"][[0, 2, 3]])


# Options


@each_dtype
@emulator_sweep(dtype=[F16])
def test_all_activations_fused(gdn, device, dtype):
    inputs = before_activations(backward_inputs(dtype, (70, 1, 64)))
    inputs["g"][0, 5] = 100
    inputs["beta"][0, 7] = 30
    check_backward(gdn, inputs, device, **FUSED)


@emulator_sweep
def test_gate_without_bias_beta_up_to_two_and_a_scale(gdn, device):
    inputs = before_activations(backward_inputs(F32, (70, 30), heads=(2, 2)))
    inputs = without(inputs, "dt_bias", "initial_state") | {"scale": torch.tensor(0.7)}
    check_backward(gdn, inputs, device, **FUSED, allow_neg_eigval=True)


def test_state_v_first_and_mixed_types(gdn, device):
    inputs = before_activations(backward_inputs(F16, (70, 0, 30), sizes=(64, 128)))
    inputs |= {name: inputs[name].mT for name in ("initial_state", "d_final_state")}
    types = {"g": F32, "beta": BF16, "a_log": BF16, "initial_state": BF16}
    inputs |= {name: inputs[name].to(dtype) for name, dtype in types.items()}
    check_backward(gdn, inputs, device, **FUSED, state_v_first=True, mode="nondet")


@pytest.mark.parametrize(
    "wanted",
    [("q",), ("k",), ("v",), ("beta",), ("initial_state",), ("beta", "initial_state"), ("a_log",)],
    ids="+".join,
)
@emulator_sweep(wanted=[("k",), ("v",), ("beta",), ("initial_state",), ("a_log",)])
def test_a_gradient_alone_has_the_same_bits_for_less_work(gdn, device, wanted):
    inputs = before_activations(backward_inputs(BF16, (70, 1, 64)))
    everything = gdn.run(backward_ir(inputs, **FUSED), inputs, device)
    all_work = gdn.report
    got = gdn.run(backward_ir(inputs, wanted=wanted, **FUSED), inputs, device)
    assert got.keys() == {f"d_{name}" for name in wanted}
    for name in got:
        assert_same_bits(got[name], everything[name])
    if device != "cpu":
        work = gdn.report["emulator"]["tensor_core_flops"]
        assert work < all_work["emulator"]["tensor_core_flops"]


@pytest.mark.parametrize(
    ("device", "schedule"),
    [
        ("cpu", "simd, chunk = 16, slice = 32, stages = 1"),
        ("cpu", "simd, chunk = 64, slice = 32, stages = 1"),
        ("cpu", "simd, chunk = 32, slice = 16, stages = 1"),
        ("emu:sm_80", "mma, chunk = 16, slice = 16, stages = 1"),
        ("emu:sm_80", "mma, chunk = 32, slice = 32, stages = 3"),
    ],
)
@sweep(schedule=["mma, chunk = 16, slice = 16, stages = 1"])
def test_a_schedule_of_the_authors_own(gdn, device, schedule):
    check_backward(gdn, backward_inputs(BF16, EDGE_LENGTHS), device, schedule=schedule)


# Shapes and targets


@pytest.mark.parametrize(
    ("dtype", "heads", "sizes"),
    [(F16, (2, 6), (48, 80)), (BF16, (1, 1), (100, 60)), (F32, (1, 3), (7, 3))],
    ids=lambda value: str(value).removeprefix("torch."),
)
@emulator_sweep(sizes=[(100, 60), (7, 3)])
def test_head_shapes(gdn, device, dtype, heads, sizes):
    check_backward(gdn, backward_inputs(dtype, (67, 5), heads=heads, sizes=sizes), device)


@pytest.mark.parametrize("device", ["cpu", "emu:sm_80", "emu:sm_86", "emu:sm_90a"])
@sweep(device=["emu:sm_80"])
def test_heads_of_128(gdn, device):
    inputs = backward_inputs(BF16, (0, 1, 65, 130), tail=3, sizes=(128, 128))
    check_backward(gdn, before_activations(inputs), device, **FUSED)


@pytest.mark.parametrize("device", ["cpu", "emu:sm_86"])
@emulator_sweep
def test_the_largest_heads(gdn, device):
    check_backward(gdn, backward_inputs(F32, [70], heads=(1, 1), sizes=(256, 256)), device)


# Numerical edges


@each_dtype
def test_strong_weak_and_saturated_gates(gdn, device, dtype):
    inputs = backward_inputs(dtype, [200])
    inputs["g"][0, :130:3, 0] = -30
    inputs["g"][0, torch.arange(200) % 64 < 45, 1] = -99.3
    inputs["g"][0, [150, 191], 0] = torch.tensor([-torch.inf, -1e9])
    check_backward(gdn, inputs, device)


@pytest.mark.parametrize("a_log", [-9.0, 2.8])
def test_the_gates_parameters_from_no_decay_to_total(gdn, device, a_log):
    inputs = before_activations(backward_inputs(F32, (70, 1, 64)))
    inputs["a_log"].fill_(a_log)
    check_backward(gdn, inputs, device, **FUSED)


@pytest.mark.parametrize("dtype", [F16, F32], ids=["f16", "f32"])
def test_nearly_equal_keys(gdn, device, dtype):
    inputs = backward_inputs(dtype, [128])
    keys = torch.randn(inputs["k"].shape[3]) + 0.05 * torch.randn(inputs["k"].shape)
    inputs["k"] = functional.normalize(keys, dim=3).to(dtype)
    inputs["beta"].fill_(0.97)
    inputs["g"] /= 40
    check_backward(gdn, inputs, device)


@pytest.mark.parametrize("upstream", [1, 1e-16])
@pytest.mark.parametrize("beta", [0, 1e-36, 1e-29, 1e-25, 1e-17, 1e-4])
def test_tokens_that_write_little_or_nothing(gdn, device, beta, upstream):
    inputs = backward_inputs(BF16, (130, 3))
    quiet = [*range(0, 133, 3), *range(64, 80)]
    inputs["beta"][:, quiet] = beta
    for name in ("d_output", "d_final_state"):
        inputs[name] *= upstream  # Times beta, this may leave the range of f32.
    got, want = check_backward(gdn, inputs, device), differentiate(inputs)
    assert relative_error(got["d_beta"][:, quiet], want["d_beta"][:, quiet]) <= LIMITS[BF16][1]


@pytest.mark.parametrize(
    "factors",
    [
        {"initial_state": 1e5, "d_output": 1e-3, "d_final_state": 1e-4},
        {"initial_state": 1e-3, "v": 1e-3, "d_final_state": 1e5, "beta": 0.05},
    ],
    ids=["state", "gradient"],
)
def test_f16_holds_a_state_or_its_gradient_beyond_65504(gdn, device, factors):
    inputs = backward_inputs(F16, [130])
    for name, factor in (factors | {"g": 0.02}).items():
        inputs[name] *= factor
    check_backward(gdn, inputs, device)
