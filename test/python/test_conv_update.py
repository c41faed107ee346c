"""gdn.causal_conv1d_update on both back ends. It must have the bits of gdn.causal_conv1d."""

import pytest
import torch
from harness import assert_same_bits
from pools import SCHEDULE, as_rings, integers, packed_step, pooled, put, silenced
from programs import BF16, F16, F32, conv_inputs, conv_ir, conv_update_ir

# Shorter than a state, and longer than a chunk.
LENGTHS = (1, 0, 2, 130, 5, 64)
SLOTS = integers(5, 3, -1, 0, 6, 2)
each_kind = pytest.mark.parametrize("ring", [False, True], ids=["shifted", "ring"])


def convolve(gdn, inputs, device, **options):
    """The full convolution, checked against float64."""
    return gdn.check_conv(inputs, device, state_length=inputs["initial_state"].shape[2], **options)


def test_the_pool_holds_the_last_tokens(gdn, device):
    inputs = conv_inputs(F16, LENGTHS, tail=3, channels=520, width=2, state_length=64)
    full = convolve(gdn, inputs, device)
    inputs = pooled(inputs, SLOTS)
    got = gdn.run(conv_update_ir(inputs), inputs, device, ["--check"])
    assert_same_bits(got["y"], silenced(full["y"], inputs))
    assert_same_bits(got["pool"], put(inputs["pool"], SLOTS, full["final_state"]))


@pytest.mark.parametrize(("width", "length"), [(4, 3), (8, 11)])
def test_a_ring_holds_each_token_at_its_position(gdn, device, width, length):
    inputs = conv_inputs(F32, LENGTHS, channels=10, width=width, state_length=length)
    full = convolve(gdn, inputs, device, silu=True)
    positions = integers(0, 4, 1, 2**63 - 1, 2**32 + 1, 13, dtype=torch.int64)
    inputs["initial_state"] = as_rings(inputs["initial_state"], positions)
    inputs = pooled(inputs, SLOTS) | {"positions": positions}
    got = gdn.run(conv_update_ir(inputs, silu=True), inputs, device)
    assert_same_bits(got["y"], silenced(full["y"], inputs))
    rings = as_rings(full["final_state"], positions % length + torch.tensor(LENGTHS))
    assert_same_bits(got["pool"], put(inputs["pool"], SLOTS, rings))


@pytest.mark.parametrize("length", [0, 1, 3, 70])
def test_a_batch_without_slots(gdn, device, length):
    inputs = conv_inputs(BF16, [length] * 3, packed=False, state_length=4)
    inputs["initial_state"] = inputs["initial_state"].float()
    full = convolve(gdn, inputs, device, silu=True)
    got = gdn.run(conv_update_ir(pooled(inputs), silu=True), pooled(inputs), device)
    assert_same_bits(got["y"], full["y"])
    assert_same_bits(got["pool"], full["final_state"])


@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
@each_kind
def test_decoding_in_any_grouping_has_the_bits_of_one_call(gdn, device, dtype, ring):
    batch = conv_inputs(dtype, (12, 12), packed=False)
    whole = gdn.run(conv_ir(batch, silu=True), batch, device)

    slots = integers(4, 1)
    batch = pooled(batch, slots)
    for spans in SCHEDULE:
        rows, begins, _ = zip(*spans, strict=True)
        step = packed_step(batch, spans) | {"slots": slots[list(rows)]}
        step |= {"positions": integers(*begins)} if ring else {}
        got = gdn.run(conv_update_ir(step, silu=True), step, device)
        assert_same_bits(got["y"], packed_step({"x": whole["y"]}, spans)["x"])
        batch["pool"] = got["pool"]
    # After 12 tokens, a ring of 3 is in order again.
    assert_same_bits(batch["pool"][slots], whole["final_state"])


@pytest.mark.parametrize(
    ("name", "values"),
    [("slots", (1, 1)), ("slots", (7, 1)), ("positions", (0, -1)), ("positions", (0, 1, 2))],
    ids=str,
)
def test_bad_slots_and_positions_are_refused(gdn, name, values):
    inputs = pooled(conv_inputs(F32, (1, 2)), integers(0, 1)) | {"positions": integers(0, 0)}
    inputs[name] = integers(*values)
    program = gdn.write_program(conv_update_ir(inputs))
    gdn.refuses(program, "--device", "cpu", "--inputs", gdn.write_inputs(inputs), naming=[name])


def test_a_pool_without_slots_needs_one_state_for_each_sequence(gdn):
    inputs = pooled(conv_inputs(F32, (1, 2))) | {"pool": torch.zeros(1, 48, 3)}
    program = gdn.write_program(conv_update_ir(inputs))
    naming = ["'pool' needs one state for each sequence"]
    gdn.refuses(program, "--device", "cpu", "--inputs", gdn.write_inputs(inputs), naming=naming)
