"""gdn.causal_conv1d_backward on both back ends."""

import pytest
import torch
from conv_gradients import VARIABLES, backward_inputs, backward_ir, differentiate
from harness import assert_all_same_bits, assert_same_bits, each_dtype, relative_error
from programs import BF16, F16, F32, without
from sweeps import emulator_sweep

#: Sums are in f32 and rounded once, so the error is little more than that of the result's type.
LIMITS = {F32: 2e-6, F16: 2**-11, BF16: 2**-8}
#: Around the filter's width, the unrolling, and the 256 tokens of a program.
LENGTHS = (0, 1, 2, 3, 4, 5, 255, 256, 0, 257, 258, 515)


def run(gdn, inputs, device, *flags, **options):
    return gdn.run(backward_ir(inputs, **options), inputs, device, flags)


def check(gdn, inputs, device, silu=True, **options):
    got, want = run(gdn, inputs, device, silu=silu, **options), differentiate(inputs, silu)
    assert got.keys() == want.keys()
    for name, gradient in got.items():
        assert gradient.dtype == inputs[name.removeprefix("d_")].dtype
        assert relative_error(gradient, want[name]) <= LIMITS[gradient.dtype], name
    return got


@each_dtype
def test_packed_edge_lengths(gdn, device, dtype):
    check(gdn, backward_inputs(dtype, LENGTHS), device)


@pytest.mark.parametrize("length", [0, 1, 3, 256, 259])
def test_batch_of_each_length(gdn, device, length):
    check(gdn, backward_inputs(F32, [length] * 3, packed=False), device)


@pytest.mark.parametrize("width", range(2, 9))
@emulator_sweep(width=[3, 6, 7])
def test_every_width(gdn, device, width):
    inputs = backward_inputs(F32, (1, 6, 0, 260, 7), channels=10, width=width)
    check(gdn, inputs, device, silu=width != 5)


@pytest.mark.parametrize("channels", [1, 129, 1032])
def test_any_number_of_channels(gdn, device, channels):
    check(gdn, backward_inputs(F16, (30, 2), channels=channels), device)


@pytest.mark.parametrize(
    "absent",
    [("bias", "initial_state", "d_final_state"), ("initial_state",), ("d_final_state",)],
    ids="-".join,
)
def test_optional_operands(gdn, device, absent):
    check(gdn, without(backward_inputs(F32, (2, 0, 30)), *absent), device)


@pytest.mark.parametrize("length", [4, 64])
def test_the_final_states_gradient_goes_to_the_tokens_that_it_holds(gdn, device, length):
    lengths = (0, 2, length - 1, length, length + 1, 270)
    inputs = backward_inputs(F32, lengths, state_length=length)
    check(gdn, inputs, device)
    inputs["dy"].zero_()
    got, want = run(gdn, inputs, device, silu=True), differentiate(inputs, silu=True)
    for name in want:
        assert torch.equal(got[name].double(), want[name]), name


def test_each_operand_has_its_own_type(gdn, device):
    inputs = backward_inputs(F32, (70, 1, 30))
    types = {"x": BF16, "dy": BF16, "bias": F16, "initial_state": F16, "cu_seqlens": torch.int64}
    inputs |= {name: inputs[name].to(dtype) for name, dtype in types.items()}
    check(gdn, inputs, device, mode="nondet")


def test_dx_is_rounded_once_where_two_programs_meet(gdn, device):
    """In bf16, 256 + 1 is 256."""
    inputs = without(backward_inputs(BF16, [258]), "initial_state")
    inputs["dy"][0, 254:] = torch.tensor([256, 1, 1, -256]).view(4, 1)
    inputs["weight"].fill_(1)
    inputs["d_final_state"].fill_(0.5)
    dx = run(gdn, inputs, device, wanted=["x"])["d_x"]
    assert dx[0, 254:].T.unique(dim=0).tolist() == [[2, -254, -254, -256]]


def test_silu_of_large_sums_stays_finite(gdn, device):
    inputs = backward_inputs(BF16, [70])
    inputs["x"] *= 1000
    check(gdn, inputs, device)


@pytest.mark.parametrize("lengths", [(30, 60), (256,), (0,), ()], ids=str)
@pytest.mark.parametrize("tail", [2, 300])
def test_rows_after_the_last_boundary_count_for_nothing(gdn, device, lengths, tail):
    inputs = backward_inputs(BF16, lengths, tail=tail)
    inputs["x"][:, -tail:] = inputs["dy"][:, -tail:] = torch.nan
    assert not check(gdn, inputs, device)["d_x"][:, -tail:].any()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_one_sequence_cannot_spoil_another(gdn, device, poison):
    inputs = backward_inputs(BF16, (2, 60, 2, 40))
    clean = run(gdn, inputs, device, silu=True)
    inputs["x"][:, 2:62] = inputs["dy"][:, 2:62] = poison
    inputs["initial_state"][1] = inputs["d_final_state"][1] = poison
    got = run(gdn, inputs, device, silu=True)
    assert not got["d_x"][:, 2:62].isfinite().any()
    others = [0, 1, *range(62, 104)]
    assert_same_bits(got["d_x"][:, others], clean["d_x"][:, others])
    assert_same_bits(got["d_initial_state"][[0, 2, 3]], clean["d_initial_state"][[0, 2, 3]])


@pytest.mark.parametrize("token", [0, 255, 256, 261])
@pytest.mark.parametrize(("width", "silu"), [(4, True), (5, False)])
def test_a_nan_reaches_only_what_depends_on_it(gdn, device, token, width, silu):
    inputs = backward_inputs(F32, [262], channels=10, width=width)
    inputs["x"][0, token, 3] = inputs["dy"][0, token, 7] = torch.nan
    got = run(gdn, inputs, device, silu=silu)
    for name, want in differentiate(inputs, silu).items():
        assert torch.equal(got[name].isnan(), want.isnan()), name


@pytest.mark.parametrize("wanted", VARIABLES)
def test_a_gradient_alone_has_the_same_bits(gdn, device, wanted):
    inputs = backward_inputs(F32, (2, 0, 300), tail=3)
    alone = run(gdn, inputs, device, silu=True, wanted=[wanted])
    assert list(alone) == [f"d_{wanted}"]
    assert_same_bits(alone[f"d_{wanted}"], run(gdn, inputs, device, silu=True)[f"d_{wanted}"])


def test_the_schedule_changes_no_bit(gdn, device):
    inputs = backward_inputs(F32, (2, 0, 300), tail=3)
    schedule = f"{'simd' if device == 'cpu' else 'mma'}, chunk = 16, slice = 16, stages = 2"
    got = run(gdn, inputs, device, silu=True, schedule=schedule)
    assert_all_same_bits(got, run(gdn, inputs, device, silu=True))


@pytest.mark.parametrize(
    ("name", "part", "words"),
    [
        ("dy", (slice(None), slice(1, None)), "'dy' needs as many tokens as 'x'"),
        ("d_final_state", slice(1, None), "'d_final_state' needs one state for each sequence"),
        ("initial_state", slice(1, None), "'initial_state' needs one state for each sequence"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(gdn, name, part, words):
    inputs = backward_inputs(F32, (5, 6))
    program = gdn.write_program(backward_ir(inputs, silu=True))
    inputs[name] = inputs[name][part]
    gdn.refuses(program, "--device", "cpu", "--inputs", gdn.write_inputs(inputs), naming=[words])
