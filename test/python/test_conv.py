"""gdn.causal_conv1d on both back ends."""

import pytest
import torch
from harness import GPU_TARGETS, assert_same_bits, each_dtype
from programs import BF16, EDGE_LENGTHS, F16, F32, conv_inputs, conv_ir, without


@each_dtype
def test_packed_edge_lengths(gdn, device, dtype):
    gdn.check_conv(conv_inputs(dtype, (*EDGE_LENGTHS, 2, 3, 4)), device, silu=True)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 63, 64, 65, 257])
def test_batch_of_each_length(gdn, device, length):
    gdn.check_conv(conv_inputs(BF16, [length] * 3, packed=False), device, silu=True)


@pytest.mark.parametrize("width", range(2, 9))
def test_every_width(gdn, device, width):
    gdn.check_conv(conv_inputs(F32, (1, 6, 0, 70, 7), channels=10, width=width), device)


@pytest.mark.parametrize("channels", [1, 129, 520])
def test_any_number_of_channels(gdn, device, channels):
    gdn.check_conv(conv_inputs(F16, (70, 2), channels=channels), device, silu=True)


def test_no_optional_operand_or_result(gdn, device):
    inputs = without(conv_inputs(BF16, [70, 70], packed=False), "bias", "initial_state")
    gdn.check_conv(inputs, device, final_state=False)


@pytest.mark.parametrize("length", [4, 17, 64])
@pytest.mark.parametrize("initial", [True, False], ids=["initial", "zeros"])
def test_a_state_holds_the_last_tokens_exactly(gdn, device, length, initial):
    inputs = conv_inputs(BF16, (0, 2, 70, 16), state_length=length)
    inputs = inputs if initial else without(inputs, "initial_state")
    gdn.check_conv(inputs, device, state_length=length)
    assert gdn.report["check"]["results"]["final_state"]["error"] == 0


def test_each_operand_has_its_own_type(gdn, device):
    inputs = conv_inputs(F32, (70, 1, 30))
    types = {"x": BF16, "bias": F16, "cu_seqlens": torch.int64}
    inputs |= {name: inputs[name].to(dtype) for name, dtype in types.items()}
    gdn.check_conv(inputs, device, silu=True, mode="nondet")


def test_the_sum_is_rounded_once(gdn, device):
    """In bf16, 256 + 1 is 256."""
    inputs = conv_inputs(BF16, [4])
    inputs["x"][0] = torch.tensor([256, 1, 1, -256]).view(4, 1)
    inputs["weight"].fill_(1)
    inputs["bias"].fill_(0.5)
    assert (gdn.run(conv_ir(inputs), inputs, device)["y"][0, 3] == 2.5).all()


def test_silu_of_large_sums_stays_finite(gdn, device):
    inputs = conv_inputs(F32, [70])
    inputs["x"] *= 1000
    gdn.check_conv(inputs, device, silu=True)


@pytest.mark.parametrize("lengths", [(30, 60), (64,), (0,), ()], ids=str)
@pytest.mark.parametrize("tail", [5, 150])
def test_rows_after_the_last_boundary_give_zeros(gdn, device, lengths, tail):
    inputs = conv_inputs(BF16, lengths, tail=tail)
    inputs["x"][:, -tail:] = torch.nan
    assert not gdn.check_conv(inputs, device, silu=True)["y"][:, -tail:].any()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_one_sequence_cannot_spoil_another(gdn, device, poison):
    inputs = conv_inputs(BF16, (3, 60, 2, 40))
    program = conv_ir(inputs, silu=True)
    clean = gdn.run(program, inputs, device)
    inputs["x"][:, 3:63] = inputs["initial_state"][1] = poison
    got = gdn.run(program, inputs, device)
    assert not got["y"][:, 3:63].isfinite().any()
    others = [*range(3), *range(63, 105)]
    assert_same_bits(got["y"][:, others], clean["y"][:, others])
    assert_same_bits(got["final_state"][[0, 2, 3]], clean["final_state"][[0, 2, 3]])


def test_a_nan_reaches_only_the_filters_width(gdn, device):
    inputs = conv_inputs(BF16, [100])
    inputs["x"][0, 62, 7] = torch.nan
    got = gdn.run(conv_ir(inputs, silu=True), inputs, device)["y"]
    assert got[0].isnan().nonzero().tolist() == [[t, 7] for t in range(62, 66)]


def test_more_than_65535_sequences(gdn):
    inputs = without(conv_inputs(F32, [1] * 70_000, channels=4), "initial_state")
    got = gdn.run(conv_ir(inputs), inputs)
    torch.testing.assert_close(got["y"], inputs["bias"] + inputs["x"] * inputs["weight"][:, -1])
    assert_same_bits(got["final_state"][:, :, -1], inputs["x"][0])


def test_a_huge_batch_of_no_tokens_takes_no_time_to_check(gdn):
    inputs = without(conv_inputs(F32, [0, 0], packed=False), "initial_state")
    inputs["x"] = inputs["x"].new_empty(2**40, 0, inputs["x"].shape[2])
    got = gdn.run(conv_ir(inputs, final_state=False), inputs, flags=["--check"])
    assert got["y"].shape == inputs["x"].shape


@pytest.mark.parametrize("target", GPU_TARGETS[1:])
def test_every_gpu_target(gdn, target):
    gdn.check_conv(conv_inputs(BF16, EDGE_LENGTHS, tail=3), f"emu:{target}", silu=True)
